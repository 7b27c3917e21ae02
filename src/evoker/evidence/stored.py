"""The examples file that lies beside an SAE."""

import gzip
import logging
import zlib
from dataclasses import dataclass, replace
from itertools import islice

from pydantic import TypeAdapter, ValidationError

from evoker.errors import EvokerError, first_line
from evoker.evidence.examples import Evidence, Example, agrees, replay
from evoker.latents import Dictionary, Latent

_PROBES = 3
log = logging.getLogger("evoker")


@dataclass
class _Key:
    latent: int


class StoredExamples:
    """A source's examples, offered only if this model reproduces them."""

    def __init__(self, source: Dictionary) -> None:
        self.source = source
        self._parse = TypeAdapter(Evidence).validate_json
        self._lines = self._read() if source.examples else {}
        if self._lines and not self._reproduced():
            log.warning(
                "%s does not reproduce %s, so there are no examples or ratios.", source.model.name, source.examples
            )
            self._lines = {}

    def stored(self, index: int) -> Evidence | None:
        """A latent's examples as the file has them, best first."""
        if index not in self._lines:
            return None
        try:
            evidence = self._parse(self._lines[index])
        except ValidationError as error:
            raise EvokerError(f"{self.source.examples}, latent {index}: {error.errors()[0]['msg']}.") from None
        if any(len(example.values) != len(example.token_ids) for example in evidence.examples):
            raise EvokerError(f"{self.source.examples}, latent {index}: an example needs one value for each token.")
        return replace(evidence, examples=sorted(evidence.examples, key=lambda example: -example.peak))

    def best(self, index: int, count: int) -> Evidence | None:
        """The top `count` examples, ready to show. Uncut ones carry this model's own activations."""
        if (evidence := self.stored(index)) is None:
            return None
        latent, pieces = Latent(self.source, index), self.source.model.tokens.pieces
        examples = [e if e.start or not e.token_ids else replay(latent, e) for e in evidence.examples[:count]]
        examples = [replace(example, tokens=pieces(example.token_ids)) for example in examples]
        return replace(evidence, examples=sorted(examples, key=lambda example: -example.peak))

    def _read(self) -> dict[int, bytes]:
        key = TypeAdapter(_Key).validate_json
        try:
            with gzip.open(str(self.source.examples), "rt", encoding="utf-8-sig") as lines:
                return {key(line).latent: line.encode() for line in lines if line.strip()}
        except (OSError, EOFError, ValueError, zlib.error) as error:
            raise EvokerError(f"Cannot read {self.source.examples}: {first_line(error)}") from None

    def _reproduced(self) -> bool:
        """Do a few uncut examples, of different latents, give their stored peaks here?"""
        firsts = ((index, self._first_uncut(index)) for index in self._lines if index < len(self.source.encoder))
        probes = list(islice(((index, example) for index, example in firsts if example), _PROBES))
        rows = self.source.model.tokens.rows
        return bool(probes) and all(
            max(example.token_ids) < rows and agrees(example, replay(Latent(self.source, index), example))
            for index, example in probes
        )

    def _first_uncut(self, index: int) -> Example | None:
        evidence = self.stored(index)
        return next((e for e in (evidence.examples if evidence else ()) if not e.start and e.peak > 0), None)
