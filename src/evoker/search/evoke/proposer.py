"""Drawing the edits that a climber tries next."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from evoker.engine import Prediction
from evoker.search.evoke.climber import Climber
from evoker.search.evoke.edits import INSERT, SWAP, Edit, signature
from evoker.search.evoke.survey import Survey
from evoker.search.state import Search

Offer = tuple[int, float]  # a token, and its NLL at its position

_FULL_SIZE = 4  # a shorter prompt has fewer places to edit, and gets fewer edits in proportion

# How likely each place is to be edited, where the average swap is 1.
_INSERT_WITH_ROOM = 1.2
_INSERT_WHEN_FULL = 0.5
_APPEND = 0.2
_SWAP_RANGE = 0.4, 2.0  # from the token that does most work to the one that does least
_SWAP_LAST = 14.0, 7.0, 3.0, 1.2  # by the climber's steps: the last token decides what kind of prompt it becomes
_LATE = 4.0  # further weight just before the last token, where an estimate is exact; it falls with the distance


@dataclass
class Proposer:
    """Draws swaps and inserts that a climber has not tried: by gradient, or from the model."""

    search: Search
    model_share: float

    def edits(self, climber: Climber, survey: Survey, count: int) -> list[Edit]:
        rng = self.search.rng
        size = len(climber.at.prompt)
        weights = np.concatenate([self._swap_weights(climber, survey), self._insert_weights(size)])
        full_size = min(_FULL_SIZE, self.search.template.length)
        counts = rng.multinomial(count * min(size, full_size) // full_size, weights / weights.sum())
        sampled = rng.binomial(counts, self.model_share)
        places = [(SWAP, position) for position in range(size)] + [(INSERT, position) for position in range(size + 1)]
        edits: list[Edit] = []
        for (kind, position), ranked, likely in zip(places, (counts - sampled).tolist(), sampled.tolist(), strict=True):
            if ranked:
                # An insert has no gradient, and borrows that of the token that it moves.
                offers = self._ranked(survey, min(position, size - 1))
                edits += islice(self._untried(climber, survey, kind, position, offers), ranked)
            if likely:
                samples = self._sampled(survey.predictions[position])
                edits += islice(self._untried(climber, survey, kind, position, samples), likely)
        return edits

    def _swap_weights(self, climber: Climber, survey: Survey) -> NDArray[np.float64]:
        """A token whose deletion costs little is the likeliest to be bettered."""
        ranks = np.argsort(list(survey.deletions.values())).argsort()
        least, most = _SWAP_RANGE
        weights = least * (most / least) ** (ranks / max(1, len(ranks) - 1))
        weights *= _lateness(len(ranks))
        return np.append(weights, _SWAP_LAST[min(climber.steps, len(_SWAP_LAST) - 1)])

    def _insert_weights(self, size: int) -> NDArray[np.float64]:
        has_room = size < self.search.template.length
        return np.append(_lateness(size) * (_INSERT_WITH_ROOM if has_room else _INSERT_WHEN_FULL), _APPEND)

    def _untried(
        self, climber: Climber, survey: Survey, kind: int, position: int, offers: Iterable[Offer]
    ) -> Iterator[Edit]:
        """The offers that make a new prompt here. Those passed over count as tried."""
        prompt = climber.at.prompt
        size = len(prompt)
        # A swap takes one token's NLL out of the mean. An insert is set against the mean itself.
        replaced_nll = survey.nll[position] if kind == SWAP else sum(survey.nll) / size
        before = prompt[:position]
        after = prompt[position + (kind == SWAP) :]
        for token, nll in offers:
            name = signature(prompt, kind, position, token)
            if name not in climber.tried:
                climber.tried.add(name)
                child = (*before, token, *after)
                if child != prompt and self.search.is_worth_scoring(child):
                    yield Edit(kind, position, token, (nll - replaced_nll) / size)

    def _ranked(self, survey: Survey, position: int) -> Iterable[Offer]:
        log_total = survey.predictions[position].log_total if survey.predictions else 0.0
        tokens, logits = survey.offers
        return zip(tokens[position].tolist(), (log_total - logits[position]).tolist(), strict=True)

    def _sampled(self, prediction: Prediction) -> Iterable[Offer]:
        """The model's likeliest tokens, in the order of sampling at a temperature of 2."""
        nll = -prediction.log_probs
        order = np.argsort(nll / 2 - self.search.rng.gumbel(size=len(nll)))
        return zip(prediction.tokens[order].tolist(), nll[order].tolist(), strict=True)


def _lateness(count: int) -> NDArray[np.float64]:
    """For the last `count` places before the last token."""
    return 1 + _LATE / np.arange(count, 0, -1)
