"""The seed text under one template and at one site: what every latent's grafts there start from."""

import operator
from functools import cached_property
from itertools import takewhile

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from evoker.engine import Engine, runtime_of
from evoker.engine.batches import Ints
from evoker.engine.contexts import contexts_of
from evoker.latents import Objective
from evoker.model import Ids
from evoker.search.card.candidate import ENDING
from evoker.search.evoke import Evoke
from evoker.search.method import Method
from evoker.search.template import PromptTemplate

LENGTH = 24  # the most tokens in a natural text
_SHORTEST = 3  # tokens of a context; fewer tell a reader nothing
_MEMORISED = 2.5  # an NLL below this earns nothing, or boilerplate would be on every card
_SAMPLE = 2048  # states that give the mean and the spread
_BLOCKS = {"instant": 1, "quick": 3, "normal": 3, "thorough": 6}


def blocks_for(method: Method) -> int:
    """Blocks of seed text. A method that samples none itself gets the fewest."""
    if not isinstance(method, Evoke):
        return 1
    return method.seed_blocks or _BLOCKS.get(method.effort, 1)


class Bank:
    """Arrays here have an entry for each place of the `contexts`."""

    def __init__(self, engine: Engine, objective: Objective, template: PromptTemplate, blocks: int) -> None:
        lead = objective.dictionary.lead
        self.engine = engine
        self.template = template
        self.seeds = runtime_of(engine.model).seeds(lead, objective.sites, blocks)
        self.contexts = contexts_of(engine, lead, self.seeds.text)
        text = self.contexts.text
        self.tokens = text.ravel()
        self.nll: NDArray[np.float32] = self.contexts.nll.numpy().ravel()
        self.row, column = np.divmod(np.arange(text.size), text.shape[1])
        self.hosts = len(self.contexts.final)
        name = "spans", engine.dtype, text.shape, template.head, template.tail, template.constraints.before
        self._first, stop = runtime_of(engine.model).kept(name, lambda: _legal_spans(template, text))
        self.length = column + 1 - self._first[self.row]  # of the context
        is_allowed = np.logical_and.accumulate(template.mask[text], 1).ravel() & (column < stop[self.row])
        shortest = max(1, min(_SHORTEST, template.length - 1, text.shape[1] // 2))
        self.is_usable = is_allowed & (shortest <= self.length) & (self.length <= template.length)
        # Fixed text changes every state, so that what was kept is then only a guide.
        self.has_own_lead = template.head == lead and not self._first.any()
        self.is_exact = self.has_own_lead and not template.tail
        self.has_keys = self.has_own_lead and bool(self.contexts.keys_and_values)

    @cached_property
    def usual_embedding(self) -> Tensor:
        """The mean in running text. Common tokens all lie this way, which does not make them alike."""
        return self.unit_embeddings(self.tokens[:_SAMPLE]).mean(0)

    def prompt(self, place: int) -> Ids:
        return self.contexts.prompt(place)[self._first[self.row[place]] :]

    @cached_property
    def oddness(self) -> Tensor:
        """[hosts]: how much higher than usual the NLL is of the tokens that a graft there would follow."""
        nll = self.contexts.nll.clamp(min=_MEMORISED)
        excess = F.pad(nll - nll.mean(), (ENDING - 2, 0))
        return excess.unfold(1, ENDING - 1, 1).sum(-1).flatten()[: self.hosts]

    def hidden(self, places: Ints) -> Tensor:
        """[places, width] at the first site."""
        block, within = np.divmod(places, len(self.seeds.blocks[0][0]))
        parts = [own[0][self.engine.tensor(within[block == i])] for i, own in enumerate(self.seeds.blocks)]
        return torch.cat(parts)[self.engine.tensor(block.argsort(kind="stable").argsort())]

    def unit_states(self, hidden: Tensor) -> Tensor:
        """Standardised and of unit length, so that a product of two says how alike the model finds their texts."""
        mean, spread = self._moments
        return F.normalize((hidden.float() - mean) / spread, dim=-1)

    def unit_embeddings(self, tokens: Ints) -> Tensor:
        mean, scale = self.engine.unit_scales
        index = self.engine.tensor(tokens)
        return ((self.engine.network.embedding.weight[index] - mean) * scale[index, None]).float()

    def likeness(self, states: Tensor) -> Tensor:
        """[states, places]: the product of unit states with each place's own."""
        mean, spread = self._moments
        scaled = states / spread
        products = torch.cat([scaled.to(own[0]) @ own[0].T for own in self.seeds.blocks], 1).float()
        return (products - (scaled @ mean)[:, None]) / self._norms

    def token_likeness(self, tokens: Ints) -> Tensor:
        """[tokens, places]: the cosine of each token's embedding with that of each place's own."""
        distinct, index = np.unique(self.tokens, return_inverse=True)
        table = self.engine.network.embedding.weight
        mean, scale = self.engine.unit_scales
        units = self.unit_embeddings(tokens)
        own = self.engine.tensor(distinct)
        products = (units.to(table) @ table[own].T).float() - (units @ mean)[:, None]
        return (products * scale[own])[:, self.engine.tensor(index)]

    @cached_property
    def _moments(self) -> tuple[Tensor, Tensor]:
        sample = self.seeds.blocks[0][0][:_SAMPLE].float()
        spread = sample.std(0)
        return sample.mean(0), spread + 0.1 * spread.mean() + 1e-12

    @cached_property
    def _norms(self) -> Tensor:
        mean, spread = self._moments
        pieces = (piece for own in self.seeds.blocks for piece in own[0].split(_SAMPLE))
        return torch.cat([((piece - mean) / spread).norm(dim=1) for piece in pieces]).clamp(min=1e-12)


def _legal_spans(template: PromptTemplate, text: Ints) -> tuple[Ints, Ints]:
    """For each row, the start and stop of the tokens that read the same once they are printed in the template.

    A row opens a document, with no space. After the user's own words it begins at its second word instead.
    """
    follows_words = template.constraints.before[-1:] not in ("", "\n")
    spans = []
    for row in text.tolist():
        start = _second_word(template.tokens.spell(row)) if follows_words else 0
        again = template.fixed.prompt(template.fixed.free_text(tuple(row[start:])))
        same = takewhile(bool, map(operator.eq, row[start:], again))
        spans.append((start, start + sum(same)))
    starts, stops = np.array(spans).T
    return starts, stops


def _second_word(tokens: list[str]) -> int:
    return next((i for i, token in enumerate(tokens) if token.startswith(" ")), 0)
