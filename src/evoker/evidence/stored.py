"""Examples that were found before: in a file beside the SAE, in a run folder, or in memory."""

import logging
import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path

from pydantic import ValidationError

from evoker import limits, textfiles
from evoker.errors import EvokerError
from evoker.evidence.examples import Examples, replay
from evoker.latents import Dictionary
from evoker.results import archive
from evoker.results.examples import SHOWN, Evidence, Example

TOLERANCE = 0.05  # of the peak: room for 16-bit passes, far less than another scale or layer gives
_PROBES = 3
_SPARE = 64  # lines kept beyond the wanted ones, which may have no uncut example to probe with
_KEY = re.compile(r'\{"latent": ?(\d+),')
log = logging.getLogger("evoker")


class StoredExamples(Examples):
    """Offered only if this model reproduces them."""

    def __init__(self, source: Dictionary, wanted: Collection[int], also: Collection[int] = ()) -> None:
        super().__init__(source)
        is_file = isinstance(source.examples, str | Path)
        self._name = str(source.examples) if is_file else "the given examples"
        self._parse = archive.Reader(Path(self._name).expanduser().parent)
        self._records: dict[int, str | Evidence]
        self._records = dict(self._read({*wanted, *also})) if is_file else _by_latent(source.examples)
        if not self._reproduced():
            log.warning("%s does not reproduce %s, so there are no examples or ratios.", source.model.name, self._name)
            self._records = {}
        elif missing := len(set(wanted) - self._records.keys()):
            log.warning("%d of these latents are not in %s, so they have no examples or ratios.", missing, self._name)

    def stored(self, index: int) -> Evidence | None:
        if (record := self._records.get(index)) is None:
            return None
        evidence = self._parsed(record, f"latent {index}") if isinstance(record, str) else record
        if any(len(example.values) != len(example.token_ids) for example in evidence.examples):
            raise EvokerError(f"In {self._name}, latent {index}: an example needs one value for each token.")
        return evidence.having(evidence.examples)

    def rescored(self, index: int) -> Evidence | None:
        if (evidence := self.listed(index)) is None:
            return None
        replayed = replay(self.source, [(index, example) for example in evidence.examples[:SHOWN]])
        return evidence.having(replayed + evidence.examples[SHOWN:])

    def listed(self, index: int) -> Evidence | None:
        if (evidence := self.stored(index)) is None:
            return None
        if not all(map(self._is_readable, evidence.examples)):
            raise EvokerError(f"In {self._name}, latent {index}: an example does not fit {self.source.model.name}.")
        return replace(evidence, examples=self.spelled(evidence.examples))

    def _read(self, wanted: set[int]) -> Iterator[tuple[int, str]]:
        path, size = Path(self._name).expanduser(), 0
        limits.check_file(path, limits.EXAMPLE_FILE_BYTES)
        for number, line in enumerate(textfiles.lines(path), 1):
            limits.check(size := size + len(line), limits.EXAMPLE_FILE_BYTES, f"bytes in {path}")
            if line.strip():
                latent = int(key[1]) if (key := _KEY.match(line)) else self._parsed(line, f"line {number}").latent
                if latent in wanted or number <= _SPARE:
                    yield latent, line

    def _parsed(self, line: str, where: str) -> Evidence:
        try:
            return self._parse(line)
        except ValidationError as error:
            fault = error.errors()[0]
            raise EvokerError(f"In {self._name}, {where}: {'.'.join(map(str, fault['loc']))} {fault['msg']}.") from None

    def _reproduced(self) -> bool:
        """Do a few uncut examples, of different latents, give their stored peaks here?"""
        known = [index for index in self._records if 0 <= index < len(self.source.encoder)]
        uncut = (next(((i, e) for e in self._examples(i) if not e.start), None) for i in known)
        probes = list(islice(filter(None, uncut), _PROBES))
        return self._agree(probes) if probes else not any(map(self._examples, known))

    def _examples(self, index: int) -> list[Example]:
        return evidence.examples if (evidence := self.stored(index)) else []

    def _agree(self, probes: list[tuple[int, Example]]) -> bool:
        if not all(self._is_readable(example) for _, example in probes):
            return False
        cut = [(index, _up_to_peak(example)) for index, example in probes]
        pairs = zip(probes, replay(self.source, cut), strict=True)
        return all(abs(ours.values[e.peak_at] - e.peak) <= TOLERANCE * e.peak for (_, e), ours in pairs)

    def _is_readable(self, example: Example) -> bool:
        model, ids = self.source.model, example.token_ids
        return min(ids) >= 0 and max(ids) < model.tokens.rows and len(self.source.start) + len(ids) <= model.window


def _up_to_peak(example: Example) -> Example:
    end = example.peak_at + 1
    return replace(example, token_ids=example.token_ids[:end], values=example.values[:end])


def _by_latent(given: Evidence | Iterable[Evidence]) -> dict[int, str | Evidence]:
    members = list(given) if isinstance(given, Iterable) else [given]
    if not all(isinstance(member, Evidence) for member in members):
        raise EvokerError("Examples are the results of `evoker.examples`, or the path of their run folder or file.")
    return {member.latent: member for member in members}
