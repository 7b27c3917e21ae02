"""What a search maximises: a function of some latents at a prompt's last token, and of what might follow it."""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, partial
from itertools import groupby

import torch
from torch import Tensor

from evoker.errors import EvokerError
from evoker.latents.encoder import Encoder, Index
from evoker.latents.latent import Latent
from evoker.latents.phrases import phrase_latent
from evoker.model import Model

Combine = Callable[[Tensor], Tensor]  # [prompts, latents] -> [prompts]


class Objective:
    """A differentiable `function` of the latents' pre-activations, which may be in different layers.

    Results apply it to the true activations as well, or apply `reported` if that is given.
    """

    def __init__(
        self, latents: Iterable["Term"], function: Combine, name: str = "custom", reported: Combine | None = None
    ) -> None:
        self.latents = tuple(map(_as_latent, latents))
        self.function = function
        self.name = name
        self.reported = reported or function
        if not self.latents:
            raise EvokerError("An objective needs at least one latent.")
        self.dictionary = self.latents[0].dictionary
        sources = [latent.dictionary for latent in self.latents]
        if len({(source.model, source.prepend_bos) for source in sources}) > 1:
            raise EvokerError("An objective's latents must share a model and BOS rule; load with model=other_latents.")
        self.sites = tuple(dict.fromkeys(source.site for source in sources))

    def __call__(self, hidden: Sequence[Tensor]) -> Tensor:
        """The value for each row of `hidden`, which has a [prompts, width] tensor for each of `sites`."""
        pre = self.pre_activations(hidden)
        values = self.function(pre)
        if not isinstance(values, Tensor) or values.shape != hidden[0].shape[:-1]:
            raise EvokerError("An objective's function must map a [prompts, latents] tensor to a [prompts] tensor.")
        if pre.requires_grad and not values.requires_grad:
            raise EvokerError("An objective's function must be differentiable.")
        return values

    def pre_activations(self, hidden: Sequence[Tensor]) -> Tensor:
        return self._each(Encoder.pre_activation, hidden)

    def activations(self, hidden: Sequence[Tensor]) -> Tensor:
        return self._each(Encoder.activation, hidden)

    def _each(self, read: Callable[[Encoder, Tensor, Index], Tensor], hidden: Sequence[Tensor]) -> Tensor:
        parts = [read(encoder, hidden[site], index) for encoder, site, index in self._runs]
        return parts[0] if len(parts) == 1 else torch.cat(parts, -1)

    @cached_property
    def _runs(self) -> list[tuple[Encoder, int, Index]]:
        """Neighbouring latents of one source, which one product reads: their encoder, site and rows."""
        runs: list[tuple[Encoder, int, Index]] = []
        for source, own in groupby(self.latents, lambda latent: latent.dictionary):
            first, *others = (latent.index for latent in own)
            rows: Index = [first, *others] if others else slice(first, first + 1)  # a slice copies nothing
            runs.append((source.encoder, self.sites.index(source.site), rows))
        return runs


class LogProbability(Objective):
    """How likely the model is to say `text` next. It can stand wherever an objective takes a latent."""

    def __init__(self, model: Model, text: str, bos: bool) -> None:
        latent = phrase_latent(model, text, bos)
        super().__init__([latent], partial(_weigh, [1.0]), latent.dictionary.name)


Term = Latent | LogProbability


def _as_latent(term: Term) -> Latent:
    if isinstance(term, LogProbability):
        return term.latents[0]
    if not isinstance(term, Latent):
        raise EvokerError(f"An objective is made of latents and log-probabilities, not of {term!r:.80}.")
    return term


def maximise(latent: Latent) -> Objective:
    return Objective([latent], partial(_weigh, [1.0]), "maximise")


def negative(latent: Term) -> Objective:
    """Drive a latent as low as it goes."""
    return Objective([latent], partial(_weigh, [-1.0]), "negative")


def weighted(latents: Iterable[Term], weights: Sequence[float] | None = None) -> Objective:
    """A weighted sum; equal weights by default."""
    latents = list(latents)
    weights = [1.0] * len(latents) if weights is None else [float(weight) for weight in weights]
    if len(weights) != len(latents):
        raise EvokerError(f"{len(latents)} latents need {len(latents)} weights, not {len(weights)}.")
    if not torch.tensor(weights).isfinite().all():
        raise EvokerError(f"Weights must be finite numbers, not {', '.join(f'{w:g}' for w in weights)}.")
    if weights and not any(weights):
        raise EvokerError("Every weight is zero, so there is nothing to maximise.")
    return Objective(latents, partial(_weigh, weights), f"sum({', '.join(f'{w:g}' for w in weights)})")


def joint(latents: Iterable[Latent], p: float = 0.1) -> Objective:
    """The paper's L0.1 norm, high only when every latent fires. Scaled to stay in activation units."""
    if not 0 < p < math.inf:
        raise EvokerError(f"The power of a joint objective must be a positive number, not {p:g}.")
    latents = list(latents)
    if any(isinstance(latent, LogProbability) for latent in latents):
        raise EvokerError("A log-probability never fires; combine it with `weighted`, or an Objective of your own.")
    gates = [latent.dictionary.encoder.threshold for latent in latents]
    thresholds = [0.0 if t is None else max(t[one.index].item(), 0) for one, t in zip(latents, gates, strict=True)]
    return Objective(latents, partial(_soft_power_mean, p, thresholds), f"l{p:g}", partial(_power_mean, p))


def _weigh(weights: list[float], x: Tensor) -> Tensor:
    return x @ x.new_tensor(weights)


def _power_mean(p: float, x: Tensor) -> Tensor:
    return x.relu().pow(p).mean(-1).pow(1 / p)


def _soft_power_mean(p: float, thresholds: list[float], pre: Tensor) -> Tensor:
    """The norm of a smooth JumpReLU, whose tail falls slowly enough to keep a slope while a latent is off."""
    threshold = pre.new_tensor(thresholds)
    softness = (threshold / 4).clamp(min=0.1)
    above = (pre - threshold) / softness
    return _power_mean(p, softness * (above / 2).asinh().exp() + threshold * above.sigmoid())
