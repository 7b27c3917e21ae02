"""Forward passes on stock transformers modules that run only the layers and rows they need."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar
from unittest.mock import patch

import numpy as np
import torch
from torch import Tensor, nn

from evoker.engine import attention, fusion, hardware, matmul
from evoker.engine.batches import Batch, Ints, padded_batches, tree_batches
from evoker.engine.graphs import NODES, Graphs, bucket
from evoker.engine.head import Head
from evoker.errors import EvokerError
from evoker.model import FINAL, Ids, Model, Site
from evoker.model.network import FAMILIES, Network
from evoker.model.taps import Tap, capture

T = TypeVar("T")


@dataclass(frozen=True)
class Resume:
    """The residual stream entering block `layer`, from which a pass can carry on."""

    layer: int
    residual: Tensor  # [nodes, width]


class Engine:
    """Runs one model in one dtype. Prefixes are shared if the model passes a check that it allows that."""

    def __init__(self, model: Model, dtype: torch.dtype | None = None, share: bool = True) -> None:
        self.model, self.device = model, model.device
        self.dtype = dtype or hardware.search_dtype(model)
        self.budget = hardware.token_budget(model)
        casts = self.dtype != model.network.dtype
        self.network = Network(model.network.module, dtype=self.dtype if casts else None)
        if casts:
            self.network.centre_head(model.network.head.weight)
        fusion.fuse(self.network.module)
        matmul.route_linears(self.network.blocks)
        self.head = Head(self.network)
        self.shares = share and self._try_sharing()
        if not self.shares:
            self.network.config._attn_implementation = "eager"
        self.graphs = Graphs() if self.shares and hardware.suits_graphs(model) else None

    @cached_property
    def unit_scales(self) -> tuple[Tensor, Tensor]:
        """The embedding table's mean row, and one over each row's distance from it."""
        table = self.network.embedding.weight
        mean = table.mean(0, dtype=torch.float32)
        return mean, 1 / torch.cat([(part - mean).norm(dim=1) for part in table.split(2048)]).clamp(min=1e-6)

    def tensor(self, values: Any) -> Tensor:
        return torch.as_tensor(values).to(self.device, non_blocking=True)

    def batches(self, prompts: Sequence[Ids], shareable: Sequence[int] | None = None, cost: int = 1) -> Iterator[Batch]:
        """`cost` is how many times more memory a token takes than in a bare forward pass."""
        budget = max(1, self.budget // cost)
        return tree_batches(prompts, budget, shareable) if self.shares else padded_batches(prompts, budget)

    def run(self, batch: Batch, sites: Sequence[Site], resume: Resume | None = None) -> list[Tensor]:
        """Each site's tensor, [nodes, width]. Stops at the last site."""
        if not self.shares:
            return self._pass(sites, input_ids=self.tensor(batch.ids))
        return self._tree_pass([self.tensor(x) for x in (*_row(batch), *attention.lay_out(batch))], sites, resume)

    def read(
        self, batch: Batch, sites: Sequence[Site], resume: Resume | None = None, at_last: Sequence[Site] = ()
    ) -> list[Tensor]:
        """`run`, where nothing is edited and no gradient taken. The sites `at_last` matter only at last tokens."""
        if self.graphs and self.graphs.works and len(batch.position) <= NODES:
            return self._replayed(self.graphs, batch, sites, resume)
        with self.only_last_tokens(batch, at_last) if at_last else nullcontext():
            return self.run(batch, sites, resume)

    def last_layer(self, sites: Sequence[Site]) -> int:
        """The deepest block that has to run for `sites`."""
        return max(0, *((self.network.layer_of(site) or 0) - (site.kind == "resid_pre") for site in sites))

    @contextmanager
    def only_last_tokens(self, batch: Batch, sites: Sequence[Site]) -> Iterator[None]:
        """In the deepest block, earlier tokens matter only through their keys and values: skip the rest."""
        layer = self.last_layer(sites)
        known = self.shares and self.network.config.model_type in FAMILIES
        safe = all(
            not site.path and (site.kind in ("resid_pre", "resid_post") or site.layer != layer) for site in sites
        )
        with ExitStack() as stack:
            if known and safe:
                rows = self.tensor(np.unique(batch.last))
                for kind in ("attn_z", "mlp_in"):
                    module = self.network.tap(Site(kind, layer)).module
                    stack.enter_context(_only_rows(module, rows, len(batch.position)))
            yield

    def fitting(self, work: Callable[[], T]) -> T:
        """Do `work`, in smaller passes each time that memory runs out."""
        while True:
            try:
                return work()
            except RuntimeError as error:
                if not hardware.is_out_of_memory(error):
                    raise
                if self.budget <= 1:
                    raise EvokerError(f"{self.device} is out of memory even for one prompt at a time.") from None
                self.budget //= 2

    def _replayed(self, graphs: Graphs, batch: Batch, sites: Sequence[Site], resume: Resume | None) -> list[Tensor]:
        """`run`, padded to one of a few shapes."""
        tiles, count = attention.lay_out(batch, bucket), len(batch.position)
        extra = tiles[0].size - count
        inputs = [self.tensor(x) for x in (*(np.pad(row, (0, extra)) for row in _row(batch)), *tiles)]
        inputs += [nn.functional.pad(resume.residual, (0, 0, 0, extra))] if resume else []
        layer = resume.layer if resume else None

        def forward(*given: Tensor) -> list[Tensor]:
            return self._tree_pass(given[:5], sites, None if layer is None else Resume(layer, given[5]))

        return [x[:count] for x in graphs.run((tuple(sites), layer), forward, inputs)]

    def _tree_pass(self, inputs: Sequence[Tensor], sites: Sequence[Site], resume: Resume | None) -> list[Tensor]:
        ids, positions, *tiles = inputs
        with self._resuming(resume) if resume else nullcontext():
            return self._pass(sites, input_ids=ids[None], position_ids=positions[None], tiles=attention.Tiles(*tiles))

    def _pass(self, sites: Sequence[Site], **inputs: Any) -> list[Tensor]:
        taps = [self.network.tap(site) for site in sites]
        return [x.to(self.device) for x in capture(lambda: self.network(**inputs), taps)]

    @contextmanager
    def _resuming(self, resume: Resume) -> Iterator[None]:
        with ExitStack() as stack:
            # Putting a bound `forward` back would tie the block in a cycle, and keep its weights until a collection.
            for block in self.network.blocks[: resume.layer]:
                stack.enter_context(patch.object(block, "forward", lambda *_args, **_kwargs: resume.residual[None]))
            yield

    @torch.no_grad()
    def _try_sharing(self) -> bool:
        """Do two prompts give the same result as a tree, whole and resumed, as they do alone?"""
        ids = np.flatnonzero(self.model.tokens.ordinary)[::7][:12].tolist()
        prompts = [tuple(ids[:9]), (*ids[:2], *ids[9:])]
        self.shares, self.network.config._attn_implementation = False, "eager"
        (alone,) = self.batches(prompts)
        expected = self.run(alone, [FINAL])[0][alone.last[alone.members.argsort()]].float()
        self.shares, self.network.config._attn_implementation = True, attention.NAME
        (tree,) = self.batches(prompts)
        try:
            actual, residual = self.run(tree, [FINAL, Site("resid_post", 0)])
            resumed = self.run(tree, [FINAL], Resume(1, residual))[0]
        except (TypeError, ValueError, KeyError, IndexError, AttributeError, RuntimeError):
            return False
        tolerance = (2e-3 if self.dtype == torch.float32 else 0.04) * expected.norm()
        last = tree.last[tree.members.argsort()]
        return all((x[last].float() - expected).norm() <= tolerance for x in (actual, resumed))


def _row(batch: Batch) -> tuple[Ints, Ints]:
    """A tree's tokens and positions, as one row."""
    return batch.ids[batch.owner, batch.position], batch.position if batch.position_ids is None else batch.position_ids


@contextmanager
def _only_rows(module: nn.Module, rows: Tensor, count: int) -> Iterator[None]:
    """Run a module that treats tokens one by one on `rows` alone; it gives zero for the others."""

    def spread(x: Tensor) -> Tensor:
        return x.new_zeros(1, count, x.shape[-1]).index_copy(1, rows.to(x.device), x)

    with Tap(module, "input").editing(lambda x: x[:, rows.to(x.device)]), Tap(module, "output").editing(spread):
        yield
