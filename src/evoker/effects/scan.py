"""Generation features: the average causal effect of each latent on the next token."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from evoker import progress
from evoker.effects import prompts
from evoker.effects.clusters import FLOOR, Clusterer
from evoker.effects.intervention import Vectors
from evoker.engine import runtime_of
from evoker.engine.interventions import Intervener
from evoker.engine.sampling import draw
from evoker.latents import Dictionary
from evoker.model import Ids
from evoker.options import Scan
from evoker.results.effects import Effect, TokenEffect

_CANDIDATES = 64  # tokens that can join a cluster
_SHOWN = 10


def prompt_texts(settings: Scan) -> tuple[str, ...] | None:
    """The user's own prompts, if there are any."""
    if isinstance(settings.prompts, str | Path):
        return prompts.read_prompts(Path(settings.prompts).expanduser())
    return settings.prompts


class Scanner:
    """Measures effects in the model's own dtype, a chunk of latents at a time."""

    def __init__(self, source: Dictionary, settings: Scan) -> None:
        self.source = source
        self.settings = settings
        runtime = runtime_of(source.model)
        self.engine = runtime.engine("exact")
        self.vectors = Vectors(settings, source, self.engine)
        texts = prompt_texts(settings)
        self.prompts = prompts.identification(source) if texts is None else prompts.tokenised(source, texts)
        make = partial(Intervener, self.engine, self.prompts, source.output_site)
        if texts is None:  # the paper's prompts are few, so their clean pass can stay for the next call
            name = "clean pass", self.engine.dtype, source.output_site, tuple(self.prompts)
            self._intervener = runtime.kept(name, make).fresh()
        else:
            self._intervener = make()
        self._clusterer = runtime.kept("clusterer", partial(Clusterer, self.engine.network.embedding.weight))

    def effects(self, indices: Sequence[int]) -> Iterator[Effect]:
        for chunk, ace in self._average_effects(self._intervener, indices, "Scanning", stream=0):
            yield from self._describe(chunk, ace, self._intervener.baseline)

    def probability_of(self, targets: Mapping[int, Sequence[Ids]], texts: Sequence[str]) -> Iterator[list[float]]:
        """For each latent, the mean probability of each of its sets of tokens on other texts, under fresh noise."""
        intervener = Intervener(self.engine, prompts.tokenised(self.source, texts), self.source.output_site)
        for chunk, ace in self._average_effects(intervener, list(targets), "Validating", stream=1):
            for index, row in zip(chunk, ace, strict=True):
                yield [row[list(tokens)].sum().item() for tokens in targets[index]]

    def _average_effects(
        self, intervener: Intervener, indices: Sequence[int], task: str, stream: int
    ) -> Iterator[tuple[Sequence[int], Tensor]]:
        """Chunks of latents with their effects on every token, [latents, vocabulary]."""
        retry = self.engine.retry_on_oom
        done = 0
        while done < len(indices):
            hidden = retry(partial(self._intervene, intervener, indices, done, stream))
            while len(hidden):
                ace = retry(partial(self._average, indices[done : done + len(hidden)], hidden, stream))
                chunk = indices[done : done + len(ace)]
                hidden = hidden[len(ace) :]
                done += len(ace)
                progress.report(task, done, len(indices))
                yield chunk, ace

    def _intervene(self, intervener: Intervener, indices: Sequence[int], done: int, stream: int) -> Tensor:
        return intervener.run(self.vectors(indices[done : done + intervener.chunk], len(intervener.prompts), stream))

    def _average(self, indices: Sequence[int], hidden: Tensor, stream: int) -> Tensor:
        """The effects of the first few latents only: logits are by far the largest tensor."""
        rows = self.engine.budget.logit_rows
        count = max(1, rows // hidden.shape[1])
        if self.settings.samples:
            return self._sampled(indices[:count], self.engine.head.probabilities(hidden[:count]), stream)
        return self.engine.head.mean_probabilities(hidden[:count], rows)

    def _sampled(self, chunk: Sequence[int], probabilities: Tensor, stream: int) -> Tensor:
        """Equation 13: each token's share of the samples."""
        shape = probabilities.shape[1], self.settings.samples or 1
        uniform = np.stack([np.random.default_rng([self.settings.seed, i, stream]).random(shape) for i in chunk])
        tokens = draw(self.source.model.check_finite(probabilities), torch.from_numpy(uniform)).flatten(1)
        counts = torch.zeros_like(probabilities[:, 0]).scatter_add_(1, tokens, torch.ones_like(tokens).float())
        return counts / tokens.shape[1]

    def _describe(self, chunk: Sequence[int], ace: Tensor, baseline: Tensor) -> Iterator[Effect]:
        mass, tokens = ace.topk(min(_CANDIDATES, ace.shape[1]))
        self.source.model.check_finite(mass)
        width = max(_SHOWN, int((mass >= FLOOR).sum(1).max()))
        mass, tokens = mass[:, :width], tokens[:, :width]
        joined = self._clusterer.heaviest(tokens, mass, self.settings.similarity).tolist()
        self.source.model.tokens.spell(tokens.flatten().tolist())  # in one call, which is remembered
        for row in zip(chunk, tokens.tolist(), mass.tolist(), baseline[tokens].tolist(), joined, strict=True):
            yield self._effect(*row)

    def _effect(
        self, index: int, ids: list[int], ace: list[float], baseline: list[float], joined: list[bool]
    ) -> Effect:
        rows = zip(ids, self.source.model.tokens.spell(ids), ace, baseline, strict=True)
        top = [TokenEffect(i, token, p, q, p - q) for i, token, p, q in rows]
        cluster = [token for token, member in zip(top, joined, strict=True) if member]
        return Effect(
            latent=index,
            **vars(top[0]),
            cluster_ids=[token.token_id for token in cluster],
            cluster=[token.token for token in cluster],
            cluster_ace=min(1.0, sum(token.ace for token in cluster)),
            top=top[:_SHOWN],
            site=str(self.source.output_site),
            strength=self.vectors.strength,
            noise=self.vectors.noise,
            dtype=self.source.model.dtype,
        )
