"""Each fast path beside plain passes of the same prompts, on the machine at hand."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from evoker.engine import compiling, graphs, matmul, self_checks
from evoker.engine.attention import explicit_attention
from evoker.engine.batches import WHOLE, Batch
from evoker.engine.engine import Engine
from evoker.engine.gradients import Gradient
from evoker.engine.head import summed_softmax
from evoker.engine.interventions import Intervener
from evoker.engine.predictions import Predict
from evoker.engine.prefix_cache import PrefixCache
from evoker.engine.reads import Read
from evoker.engine.runtime import runtime_of
from evoker.engine.scheduler import complete
from evoker.engine.self_checks import typical_error
from evoker.latents import Latent, maximise
from evoker.model import Ids
from evoker.model.precision import is_16_bit
from evoker.model.sites import EMBEDDING

_TEXT = "The old bridge over the river was closed last week, and nobody knows when it will open"
_LENGTH = 10
_TIMED = 256  # prompts in a timed pass


@dataclass(frozen=True)
class Check:
    name: str
    on: bool
    why_off: str | None
    error: float | None  # the typical relative difference from plain passes; None if there was nothing to run
    limit: float | None
    holds: bool


class Examination:
    """Use it inside `Model.in_use`."""

    def __init__(self, latent: Latent) -> None:
        self.source = latent.dictionary
        self.model = self.source.model
        self.objective = maximise(latent)
        self.direction = self.source.directions([latent.index])[0]
        self.runtime = runtime_of(self.model)
        self.exact = self.runtime.engine("exact")
        self.search = self.runtime.engine("search")
        self.parent = self._parent()
        self.prompts = self._children(12)

    def checks(self) -> list[Check]:
        """Measuring can turn a path off, as when a graph fails, so the reasons are asked for afterwards."""
        measures = {
            "prefix sharing": (self._sharing, self.exact),
            "16-bit search": (self._search, self.search),
            "fused kernels": (self._fused, self.exact),
            "graphs": (self._graphs, self.search),
            "compiling": (self._compiling, self.search),
            "interventions": (self._interventions, self.exact),
        }
        before = self.runtime.describe()
        # Ordinary batches stand in for prefix sharing, so they are measured in its place.
        run = [name for name in measures if before[name] is None or name == "prefix sharing"]
        errors = {name: measures[name][0]() for name in run}
        after = self.runtime.describe()
        return [self._judged(name, after[name], errors.get(name), measures[name][1]) for name in measures]

    def fast_rate(self) -> float:
        """Prompts a second that a search scores."""
        prompts = self._children(_TIMED)
        return _rate(len(prompts), lambda: complete(self.search, Read(prompts, self.objective.sites)).hidden[0])

    def plain_rate(self) -> float:
        """The same for an ordinary batch that also stops at the site."""
        rows = np.array(self._children(_TIMED // 4))
        return _rate(len(rows), lambda: self.model.read(rows, self.objective.sites)[0])

    def _judged(self, name: str, why_off: str | None, error: float | None, engine: Engine) -> Check:
        limit = 0.15 if is_16_bit(engine.dtype) else 0.005
        # A path that turned itself off gives no wrong number. But where it should work, the machine is at fault.
        is_faulty = why_off == graphs.MISMATCH or (why_off == self_checks.MISMATCH and engine.network.is_tested_family)
        holds = not is_faulty and (error is None or error <= limit)
        return Check(name, why_off is None, why_off, error, None if error is None else limit, holds)

    def _sharing(self) -> float:
        """Activations, gradients and NLLs, with cached prefixes and residuals where the engine has them."""
        engine, cache = self.exact, PrefixCache()
        (gradient,) = complete(engine, Gradient([self.parent], self.objective, 1, cache))
        values = complete(engine, Read(self.prompts, self.objective.sites, True, cache))
        errors = [
            typical_error(values.hidden[0], self._plain_hidden),
            typical_error(gradient.flatten(), self._plain_gradient().flatten()),
        ]
        if engine.reproduces_logits:
            residuals = [residual for residual in values.residuals if residual] or None
            nothing = engine.tensor(np.zeros(0, np.int64))
            replies = complete(engine, Predict(self.prompts, [0] * len(self.prompts), residuals, nothing, 1))
            errors.append(typical_error(torch.tensor(np.stack([reply.nll for reply in replies])), self._plain_nll()))
        return max(errors)

    def _search(self) -> float:
        values = complete(self.search, Read(self.prompts, self.objective.sites))
        return typical_error(values.hidden[0], self._plain_hidden)

    @torch.no_grad()
    def _fused(self) -> float:
        """Often enough that layers pack their weights."""
        (tiny,) = self.exact.rows([self.parent[:2]], WHOLE)
        for _ in range(matmul.before_packing(self.exact.dtype)):
            self.exact.run(tiny, self.objective.sites)
        (batch,) = self.exact.rows(self.prompts, WHOLE)
        (hidden,) = self.exact.run(batch, self.objective.sites)
        return self._error_at_last(hidden, batch)

    @torch.no_grad()
    def _graphs(self) -> float:
        (batch,) = self.search.batches(self.prompts, tokens=WHOLE)
        for _ in range(graphs.SEEN + 1):
            (hidden,) = self.search.read(batch, self.objective.sites)
        return self._error_at_last(hidden, batch)

    @torch.no_grad()
    def _compiling(self) -> float:
        generator = torch.Generator().manual_seed(0)
        shapes = [3, 4, 32, 64], [3, 2, 40, 64], [3, 2, 40, 64], [3, 1, 32, 40], [5, 10, 1000]
        q, k, v, mask, logits = (
            torch.randn(shape, generator=generator).to(self.search.device, self.search.dtype) for shape in shapes
        )
        outputs = []
        for compiles in (True, False):
            with compiling.forcing(compiles):
                outputs.append(
                    [explicit_attention(q, k, v, mask, 0.125, 5.0), summed_softmax(logits.clone(), 1.0, 3.0)]
                )
        return max(map(typical_error, *outputs))

    @torch.no_grad()
    def _interventions(self) -> float | None:
        site = self.source.output_site
        if site.kind == "mlp_norm":
            return None
        prompts = [self.parent, self.parent[:4], self.prompts[0]]
        vector = self.direction * self.model.read(self.parent, [site])[0][-1].float().norm()
        final = Intervener(self.exact, prompts, site).run(vector.expand(2, len(prompts), -1))[1]

        def replace(x: Tensor) -> Tensor:
            rows = x.flatten(0, -2).clone()
            rows[-1] = vector
            return rows.view_as(x)

        with self.model.network.hook_point(site).hooked(replace):
            expected = torch.stack([self.model.forward(prompt)[1][-1] for prompt in prompts])
        actual = self.exact.head.logits(final).to(expected.device)
        return typical_error(actual - actual.mean(-1, keepdim=True), expected - expected.mean(-1, keepdim=True))

    @cached_property
    def _plain_hidden(self) -> Tensor:
        return torch.stack([self.model.read(prompt, self.objective.sites)[0][-1] for prompt in self.prompts])

    def _plain_nll(self) -> Tensor:
        rows = [-self.model.forward(prompt)[1][range(len(prompt) - 1), list(prompt[1:])] for prompt in self.prompts]
        return torch.stack(rows).cpu()

    @torch.enable_grad()
    def _plain_gradient(self) -> Tensor:
        network = self.model.network
        embedded: list[Tensor] = []

        def as_leaf(x: Tensor) -> Tensor:
            embedded.append(x.detach().requires_grad_())
            return embedded[0].clone()

        with network.hook_point(EMBEDDING).hooked(as_leaf):
            hidden = network.read(self.objective.sites, self.exact.tensor([self.parent]))
        return torch.autograd.grad(self.objective([x[-1:] for x in hidden]), embedded)[0][0, 1:]

    def _error_at_last(self, hidden: Tensor, batch: Batch) -> float:
        return typical_error(hidden[self.exact.tensor(batch.last[batch.members.argsort()])], self._plain_hidden)

    def _parent(self) -> Ids:
        """Real text where the tokeniser has words for it, since models round worse on noise."""
        tokens = self.model.tokens
        ids = [token for token in tokens.encode(_TEXT) if token < tokens.rows and tokens.ordinary[token]]
        ids += np.flatnonzero(tokens.ordinary)[:_LENGTH].tolist()
        return (*self.source.lead, *ids[:_LENGTH])

    def _children(self, count: int) -> list[Ids]:
        """One-token swaps of the parent, as in a step of a search."""
        rng = np.random.default_rng(0)
        rows = np.tile(self.parent, (count, 1))
        positions = rng.integers(len(self.source.lead), len(self.parent), count)
        rows[np.arange(count), positions] = rng.choice(np.flatnonzero(self.model.tokens.ordinary), count)
        return list(map(tuple, rows.tolist()))


def _rate(count: int, work: Callable[[], Tensor]) -> float:
    """From the best of a few rounds. On a GPU the first ones record graphs."""
    seconds: list[float] = []
    while len(seconds) < 2 or (len(seconds) < graphs.SEEN + 3 and sum(seconds) < 2):
        began = time.perf_counter()
        work().sum().item()  # waits for the device
        seconds.append(time.perf_counter() - began)
    return count / min(seconds)
