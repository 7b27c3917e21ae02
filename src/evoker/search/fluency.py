"""What the model predicts inside prompts, and their cross-entropy, worked out only as needed."""

from collections import ChainMap
from collections.abc import Iterable, Iterator
from enum import IntEnum
from itertools import pairwise

from cachetools import LRUCache
from torch import Tensor

from evoker.engine import Bound, CachedResidual, Predict, Predicted, Prediction, ReadHeadInputs, Steps
from evoker.model import Ids
from evoker.search.template import PromptTemplate

TOP = 128  # likeliest tokens kept at each position
_PREDICTED_PROMPTS = 256  # about how many prompts' predictions are held


class Certainty(IntEnum):
    """How near a lower bound is to the true cross-entropy."""

    LOOSE = 0  # from prefixes seen before; free
    CLOSE = 1  # from every layer, but a small part of the output head
    EXACT = 2


class Fluency:
    """One search's memory of predictions.

    A prompt's NLL is the sum of its free tokens' negative log-likelihoods, and its cross-entropy
    is their mean. Children share prefixes with their parents, so everything is held by prefix.
    """

    def __init__(self, template: PromptTemplate, top: int = TOP) -> None:
        self.template = template
        self.top = min(top, len(template.choices))
        self._residuals: ChainMap[Ids, CachedResidual | None] = ChainMap()
        self._after: LRUCache[Ids, Prediction] = LRUCache(_PREDICTED_PROMPTS * template.length)
        self._nll: dict[Ids, float] = {(): 0.0}  # exact; holds every prefix of a key
        self._close_nll: dict[Ids, float] = {}  # lower bounds of `Certainty.CLOSE`

    def keep_residuals(self, residuals: dict[Ids, CachedResidual | None]) -> None:
        """Cached residuals are large, so only those of the last two scoring passes stay."""
        self._residuals = ChainMap(residuals, self._residuals.maps[0])

    def forget_all_but(self, prompts: Iterable[Ids]) -> None:
        """Free memory. Those of `prompts` whose cross-entropy is known exactly keep it."""
        known = [prompt for prompt in prompts if prompt in self._nll]
        prefixes = {prompt[:n] for prompt in known for n in range(len(prompt) + 1)}
        self._nll = {(): 0.0} | {prefix: self._nll[prefix] for prefix in prefixes}
        self._close_nll.clear()
        self._after.clear()
        self._residuals = ChainMap()

    def predictions(self, prompts: list[Ids]) -> Steps[list[list[Prediction]]]:
        """For each prompt, the prediction after each prefix, from the empty one to the whole."""
        found = {prompt: self._known_predictions(prompt) for prompt in prompts}
        incomplete = [prompt for prompt in found if len(found[prompt]) <= len(prompt)]
        for part, residuals in self._by_residual(incomplete):
            # The last known prediction is made again, for the NLL of the token that follows it.
            skipped = [max(0, len(found[prompt]) - 1) for prompt in part]
            since = self._positions(skipped)
            banned = self.template.banned
            replies = yield from Predict(self._headed(part), since, residuals, banned, self.top)
            for prompt, first, predicted in zip(part, skipped, replies, strict=True):
                found[prompt][first:] = predicted.predictions
                self._remember(prompt, first, predicted)
        return [found[prompt] for prompt in prompts]

    def head_inputs(self, prompts: list[Ids]) -> Steps[list[Tensor]]:
        """For each prompt, the head's input before each of its tokens. It costs far less than `predictions`."""
        all_but_last = [whole[:-1] for whole in self._headed(prompts)]
        (since,) = self._positions([0])
        return (yield from ReadHeadInputs(all_but_last, since, list(map(self._residuals.get, prompts))))

    def cross_entropies(self, prompts: list[Ids]) -> Steps[list[float]]:
        yield from self.predictions([prompt for prompt in prompts if prompt not in self._nll])
        return [self.known_cross_entropy(prompt) for prompt in prompts]

    def known_cross_entropy(self, prompt: Ids) -> float:
        """Of a prompt that has been through `predictions`. It is never a bound."""
        return self._nll[prompt] / len(prompt)

    def known_nlls(self, prompt: Ids) -> list[float]:
        """Of each token of a prompt that has been through `predictions`."""
        totals = [self._nll[prompt[:length]] for length in range(len(prompt) + 1)]
        return [after - before for before, after in pairwise(totals)]

    def tighten(self, prompts: list[Ids]) -> Steps[None]:
        """Raise these prompts' bounds to `Certainty.CLOSE`."""
        for part, residuals in self._by_residual(prompts):
            prefixes = [self._known_prefix(prompt) for prompt in part]
            since = self._positions(map(len, prefixes))
            bounds = yield from Bound(self._headed(part), since, residuals)
            for prompt, prefix, rest in zip(part, prefixes, bounds, strict=True):
                self._close_nll[prompt] = self._nll[prefix] + rest

    def lower_bound(self, prompt: Ids) -> tuple[float, Certainty]:
        """The least that a prompt's cross-entropy can be."""
        if prompt in self._nll:
            return self._nll[prompt] / len(prompt), Certainty.EXACT
        if prompt in self._close_nll:
            return self._close_nll[prompt] / len(prompt), Certainty.CLOSE
        nll, certainty = self._nll_from_prefix(prompt)
        return nll / len(prompt), certainty

    def _nll_from_prefix(self, prompt: Ids) -> tuple[float, Certainty]:
        """A lower bound: the NLL of the known prefix, and the least that the next token adds."""
        prefix = self._known_prefix(prompt)
        nll = self._nll[prefix]
        prediction = self._after.get(prefix)
        if prediction is None:
            return nll, Certainty.LOOSE
        (ranks,) = (prediction.tokens == prompt[len(prefix)]).nonzero()
        if not len(ranks):  # then it is no likelier than the last of the likeliest
            return nll - float(prediction.log_probs[-1]), Certainty.LOOSE
        is_last_token = len(prefix) == len(prompt) - 1
        certainty = Certainty.CLOSE if is_last_token else Certainty.LOOSE
        return nll - float(prediction.log_probs[ranks[0]]), certainty

    def _known_prefix(self, prompt: Ids) -> Ids:
        """The longest one whose NLL is known."""
        while prompt not in self._nll:
            prompt = prompt[:-1]
        return prompt

    def _known_predictions(self, prompt: Ids) -> list[Prediction]:
        """After each prefix in turn, up to the first that is not held."""
        found = []
        for length in range(len(prompt) + 1):
            prediction = self._after.get(prompt[:length])
            if prediction is None:
                break
            found.append(prediction)
        return found

    def _remember(self, prompt: Ids, first: int, predicted: Predicted) -> None:
        """`predicted` begins after the prefix of `first` tokens."""
        for length, prediction in enumerate(predicted.predictions, first):
            self._after[prompt[:length]] = prediction
        for length, nll in enumerate(predicted.nll.tolist(), first):
            self._nll.setdefault(prompt[: length + 1], self._nll[prompt[:length]] + nll)

    def _headed(self, prompts: list[Ids]) -> list[Ids]:
        return [self.template.head + prompt for prompt in prompts]

    def _positions(self, prefix_lengths: Iterable[int]) -> list[int]:
        """Where each prefix ends, counted from the start of the head."""
        return [len(self.template.head) - 1 + length for length in prefix_lengths]

    def _by_residual(
        self,
        prompts: list[Ids],
    ) -> Iterator[tuple[list[Ids], list[CachedResidual] | None]]:
        """Prompts that can resume from the latent's layer, then those that start again."""
        resumable = {}
        fresh = []
        for prompt in dict.fromkeys(prompts):
            residual = self._residuals.get(prompt)
            if residual is None:
                fresh.append(prompt)
            else:
                resumable[prompt] = residual
        if resumable:
            yield list(resumable), list(resumable.values())
        if fresh:
            yield fresh, None
