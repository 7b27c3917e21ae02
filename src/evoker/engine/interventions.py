"""Replacing a site's tensor at the last token of some prompts, for many vectors at once."""

from collections.abc import Sequence
from copy import copy
from typing import NamedTuple

import torch
from torch import Tensor

from evoker.engine.batches import WHOLE, Batch
from evoker.engine.engine import Engine
from evoker.engine.skipping import Resume
from evoker.errors import EvokerError
from evoker.model import FINAL, Ids, Site


class _Layout(NamedTuple):
    batch: Batch
    members: Tensor
    last: Tensor  # each member's last node
    resume: Resume | None


class Intervener:
    """Each replacement costs one token, run from the site on. The prompts' earlier tokens are shared."""

    @torch.no_grad()
    def __init__(self, engine: Engine, prompts: Sequence[Ids], site: Site) -> None:
        check_writable(site)
        if not engine.reproduces_logits:
            raise EvokerError(
                f"{engine.model.name} changes its logits after its output head, as a hook or adapter there does, "
                "so Evoker cannot measure effects on them."
            )
        self.engine = engine
        self.prompts = list(prompts)
        self.site = site
        self._first_block = (engine.network.layer_of(site) or 0) + (site.kind == "resid_post")
        self._clean: tuple[Batch, Tensor] | None = None  # the prompts' tree, and its residual before the first block
        self._layouts: dict[int, list[_Layout]] = {}
        self.baseline = engine.retry_on_oom(self._run_clean)

    def fresh(self) -> "Intervener":
        """Another on the same clean pass. Its layouts, which can be large, go when it does."""
        other = copy(self)
        other._layouts = {}
        return other

    @property
    def chunk(self) -> int:
        """How many latents to pass at a time: enough that the prompts' earlier tokens are a small part of the work."""
        tokens = sum(map(len, self.prompts))
        budget = self.engine.budget.tokens
        if not self.engine.shares:
            return max(1, budget // tokens)
        nodes = min(max(budget, 8 * tokens), 16 * budget)
        return max(1, nodes // len(self.prompts))

    @torch.no_grad()
    def run(self, vectors: Tensor) -> Tensor:
        """The output head's input for each replacement. Both are [latents, prompts, width]."""
        count = len(vectors)
        if count not in self._layouts:
            self._layouts = {count: self._lay_out(count)}
        layouts = self._layouts[count]
        rows = vectors.flatten(0, 1)
        final = torch.cat([self._run_replaced(layout, rows[layout.members]) for layout in layouts])
        order = torch.cat([layout.members for layout in layouts]).argsort()
        return final[order].unflatten(0, vectors.shape[:2])

    def _run_replaced(self, layout: _Layout, rows: Tensor) -> Tensor:
        def replace(x: Tensor) -> Tensor:
            return x.flatten(0, -2).index_copy(0, layout.last.to(x.device), rows.to(x)).view_as(x)

        with self.engine.network.hook_point(self.site).hooked(replace):
            (final,) = self.engine.run(layout.batch, [FINAL], layout.resume)
        return final[layout.last]

    def _run_clean(self) -> Tensor:
        """The mean next-token probabilities with no replacement."""
        engine = self.engine
        resumes = self._first_block > 0 and engine.resumes_at(self._first_block)
        sites = [FINAL, Site("resid_post", self._first_block - 1)] if resumes else [FINAL]
        finals = []
        for batch in self._batches(copies=1):
            final, *residual = engine.run(batch, sites)
            finals.append(final[engine.tensor(batch.last)])
            self._clean = (batch, *residual) if resumes else None  # type: ignore[assignment]
        return engine.head.mean_probabilities(torch.cat(finals)[None], engine.budget.logit_rows)[0]

    def _batches(self, copies: int) -> list[Batch]:
        """One tree, in which every copy of a prompt has a last token of its own; or else ordinary batches."""
        prompts = self.prompts * copies
        shareable = [len(prompt) - 1 for prompt in prompts]
        return list(self.engine.batches(prompts, shareable, WHOLE if self.engine.shares else None))

    def _lay_out(self, copies: int) -> list[_Layout]:
        tensor = self.engine.tensor
        batches = self._batches(copies)
        return [_Layout(batch, tensor(batch.members), tensor(batch.last), self._resume(batch)) for batch in batches]

    def _resume(self, batch: Batch) -> Resume | None:
        if self._clean is None:
            return None
        clean, residual = self._clean
        nodes_by_prompt = clean.nodes[clean.members.argsort()]
        prompt = batch.members[batch.owner] % len(self.prompts)
        return Resume(self._first_block, residual[self.engine.tensor(nodes_by_prompt[prompt, batch.position])])


def check_writable(site: Site) -> None:
    if site.kind == "mlp_norm":
        raise EvokerError(f"Nothing can be written to {site}: no module of the model emits it.")
