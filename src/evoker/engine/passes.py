"""Forward passes on stock transformers modules that run only the layers and rows they need."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor, nn
from transformers.activations import NewGELUActivation

from evoker.engine import attention, hardware
from evoker.engine.batches import Batch, padded_batches, tree_batches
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
        _fuse_gelu(self.network.module)
        self.head = Head(self.network)
        self.shares = share and self._try_sharing()
        if not self.shares:
            self.network.config._attn_implementation = "eager"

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
        inputs, taps = self._inputs(batch), [self.network.tap(site) for site in sites]
        with self._resuming(resume) if resume and self.shares else nullcontext():
            return [x.to(self.device) for x in capture(lambda: self.network(**inputs), taps)]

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

    def _inputs(self, batch: Batch) -> dict[str, Any]:
        if not self.shares:
            return {"input_ids": self.tensor(batch.ids)}
        return {
            "input_ids": self.tensor(batch.ids[batch.owner, batch.position])[None],
            "position_ids": self.tensor(batch.position if batch.position_ids is None else batch.position_ids)[None],
            "tiles": attention.Tiles(batch, self.device),
        }

    @contextmanager
    def _resuming(self, resume: Resume) -> Iterator[None]:
        skipped = {block: block.forward for block in self.network.blocks[: resume.layer]}
        for block in skipped:
            block.forward = lambda *_args, **_kwargs: resume.residual[None]
        try:
            yield
        finally:
            for block, forward in skipped.items():
                block.forward = forward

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


class _Gelu(nn.Module):
    """The tanh GELU. GPT-2 spells it out in eight operations, and torch's float32 tanh is slow on a CPU."""

    def forward(self, x: Tensor) -> Tensor:
        if x.requires_grad or not x.is_cpu or x.dtype != torch.float32:
            return nn.functional.gelu(x, approximate="tanh")
        slope = 2 * (2 / torch.pi) ** 0.5  # (1 + tanh(u)) / 2 is sigmoid(2u)
        return torch.addcmul(x.new_tensor(slope), x, x, value=0.044715 * slope).mul_(x).sigmoid_().mul_(x)


def _fuse_gelu(module: nn.Module) -> None:
    for parent in module.modules():
        for name, child in parent.named_children():
            if isinstance(child, NewGELUActivation):
                setattr(parent, name, _Gelu())


@contextmanager
def _only_rows(module: nn.Module, rows: Tensor, count: int) -> Iterator[None]:
    """Run a module that treats tokens one by one on `rows` alone; it gives zero for the others."""

    def spread(x: Tensor) -> Tensor:
        return x.new_zeros(1, count, x.shape[-1]).index_copy(1, rows.to(x.device), x)

    with Tap(module, "input").editing(lambda x: x[:, rows.to(x.device)]), Tap(module, "output").editing(spread):
        yield
