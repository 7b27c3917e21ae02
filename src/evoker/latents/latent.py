"""One latent, a selection of them, and the dictionary they come from."""

import operator
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, overload

import torch
import torch.nn.functional as F
import xxhash
from torch import Tensor

from evoker.errors import EvokerError
from evoker.latents.encoder import Encoder
from evoker.model import Ids, Model, Site


@dataclass(frozen=True, eq=False)
class Dictionary:
    """All the latents of one source, and how they attach to the model."""

    name: str
    model: Model
    site: Site  # where they read
    encoder: Encoder
    output_site: Site  # where they write
    decoder: Tensor | None  # [latents, width]; None for neurons, whose rows are in the model
    prepend_bos: bool = True
    examples: Any = None  # a path, or results of `evoker.examples`; else Neuronpedia's are used
    neuronpedia: str | None = None

    @property
    def start(self) -> Ids:
        """What comes before every text."""
        return (self.model.tokens.start,) if self.prepend_bos else ()

    @property
    def lead(self) -> Ids:
        """What comes before searched tokens. Position 0 is unlike any other, so without BOS a newline takes it."""
        return self.start or self.model.tokens.encode("\n")

    def tokenise(self, text: str) -> Ids:
        """The ids that the model reads for `text`, with one start token even if the text has its own."""
        ids = self.model.tokens.encode(text)
        if max(ids, default=0) >= self.model.tokens.rows:
            raise EvokerError(f"The text has a token that {self.model.name} has no embedding for.")
        return ids if ids[:1] == self.start else self.start + ids

    def directions(self, indices: Sequence[int]) -> Tensor:
        """Unit vectors that the latents write, [latents, width]."""
        index = torch.tensor(indices)
        if self.decoder is None:
            rows = self.model.network.neuron_outputs(self.site.layer or 0, index)
        else:
            rows = self.decoder[index]
        return F.normalize(rows.to(self.model.device).float(), dim=-1)

    def fingerprint(self) -> str:
        digest = xxhash.xxh3_128(repr((self.site, self.output_site, self.prepend_bos)).encode())
        for part in (*vars(self.encoder).values(), self.decoder):
            data = part.float().cpu().contiguous().numpy().data if isinstance(part, Tensor) else repr(part).encode()
            digest.update(data)
        return digest.hexdigest()


@dataclass(frozen=True)
class Latent:
    dictionary: Dictionary
    index: int

    def pre_activation(self, hidden: Tensor) -> Tensor:
        return self.dictionary.encoder.pre_activation(hidden, self.index)

    def activation(self, hidden: Tensor) -> Tensor:
        return self.dictionary.encoder.activation(hidden, self.index)

    def __repr__(self) -> str:
        return f"<latent {self.index} of {self.dictionary.name}>"


class Latents:
    """Latents of one source. Index by number, slice, list, or text such as "3,7,10-20"."""

    def __init__(self, dictionary: Dictionary, indices: Sequence[int] | None = None) -> None:
        self.dictionary = dictionary
        self.indices = range(len(dictionary.encoder)) if indices is None else indices

    @property
    def all(self) -> "Latents":
        """Every latent of the source."""
        return Latents(self.dictionary)

    def with_examples(self, examples: Any) -> "Latents":
        """These latents with other dataset examples: results of `evoker.examples`, their folder or file, or None."""
        return Latents(replace(self.dictionary, examples=() if examples is None else examples), self.indices)

    def __len__(self) -> int:
        return len(self.indices)

    def __iter__(self) -> Iterator[Latent]:
        return (Latent(self.dictionary, index) for index in self.indices)

    @overload
    def __getitem__(self, key: int) -> Latent: ...
    @overload
    def __getitem__(self, key: slice | str | Iterable[int]) -> "Latents": ...
    def __getitem__(self, key: int | slice | str | Iterable[int]) -> "Latent | Latents":
        if isinstance(key, slice):
            return Latents(self.dictionary, self.indices[key])
        if isinstance(key, str):
            spans = parse_selection(key)
            for span in spans:  # before a mistyped range is expanded
                self._at(span[-1])
            key = [position for span in spans for position in span]
        if not isinstance(key, Iterable) or getattr(key, "ndim", 1) == 0:
            return Latent(self.dictionary, self._at(operator.index(key)))  # type: ignore[arg-type]
        return Latents(self.dictionary, list(dict.fromkeys(self._at(operator.index(i)) for i in key)))

    def __repr__(self) -> str:
        source = self.dictionary
        return f"<{len(self):,} latents of {source.name}, at {source.site} of {source.model.name}>"

    def _at(self, position: int) -> int:
        if not -len(self) <= position < len(self):
            whole = len(self) == len(self.dictionary.encoder)
            holder = f"{self.dictionary.name} has" if whole else "a selection is indexed by position, here"
            raise EvokerError(f"Latent {position} is out of range: {holder} 0-{len(self) - 1}.")
        return self.indices[position]


def parse_selection(text: str) -> list[range]:
    """The ranges in `12`, `0-63` (inclusive) or `3,7,10-20`."""
    spans = []
    for part in text.strip(" ,").split(","):
        match = re.fullmatch(r"\s*(\d{1,12})\s*(?:[-\N{EN DASH}]\s*(\d{1,12})\s*)?", part)
        if not match or int(match[2] or match[1]) < int(match[1]):
            raise EvokerError(f"Cannot read the latents {text!r}; write them like 12, 0-63 or 3,7,10-20.")
        spans.append(range(int(match[1]), int(match[2] or match[1]) + 1))
    return spans
