"""Replacing a site's tensor at the last token of some prompts, for many vectors at once."""

from collections.abc import Sequence

import torch
from torch import Tensor

from evoker.engine.batches import WHOLE, Batch, padded_batches, tree_batches
from evoker.engine.passes import Engine, Resume
from evoker.errors import EvokerError
from evoker.model import FINAL, Ids, Site


class Intervener:
    """Each replacement costs one token, run from the site on. The prompts' earlier tokens are shared."""

    @torch.no_grad()
    def __init__(self, engine: Engine, prompts: Sequence[Ids], site: Site) -> None:
        if site.kind == "mlp_norm":
            raise EvokerError(f"Nothing can be written to {site}: no module of the model emits it.")
        self.engine, self.prompts, self.site = engine, list(prompts), site
        self.layer = (engine.network.layer_of(site) or 0) + (site.kind == "resid_post")  # the first block to run
        self._layouts: dict[int, tuple[Batch, Tensor, Resume | None]] = {}
        self._clean = self._batch(1)
        final, self._residual = engine.run(self._clean, [FINAL, Site("resid_post", max(0, self.layer - 1))])
        self.baseline = engine.head.probabilities(final[self._leaves(self._clean)]).mean(0)
        self._check_head()

    @property
    def chunk(self) -> int:
        """How many latents to pass at a time: enough that the prompts' earlier tokens are a small part of the work."""
        tokens, budget = sum(map(len, self.prompts)), self.engine.budget
        if not self.engine.shares:
            return max(1, budget // tokens)
        return max(1, min(max(budget, 8 * tokens), 16 * budget) // len(self.prompts))

    @torch.no_grad()
    def run(self, vectors: Tensor) -> Tensor:
        """The output head's input for each replacement. Both are [latents, prompts, width]."""
        if (count := len(vectors)) not in self._layouts:
            self._layouts = {count: self._lay_out(count)}
        batch, leaves, resume = self._layouts[count]

        def replace(x: Tensor) -> Tensor:
            rows = x.flatten(0, -2).index_copy(0, leaves.to(x.device), vectors.flatten(0, 1).to(x))
            return rows.view_as(x)

        with self.engine.network.tap(self.site).editing(replace):
            (final,) = self.engine.run(batch, [FINAL], resume)
        return final[leaves].unflatten(0, vectors.shape[:2])

    def _batch(self, copies: int) -> Batch:
        prompts = self.prompts * copies
        if self.engine.shares:
            return next(tree_batches(prompts, WHOLE, [len(prompt) - 1 for prompt in prompts]))
        return next(padded_batches(prompts, WHOLE))

    def _leaves(self, batch: Batch) -> Tensor:
        return self.engine.tensor(batch.last[batch.members.argsort()])

    def _lay_out(self, copies: int) -> tuple[Batch, Tensor, Resume | None]:
        batch = self._batch(copies)
        if not self.engine.shares:
            return batch, self._leaves(batch), None
        clean = self._clean.nodes[self._clean.members.argsort()]
        nodes = clean[batch.members[batch.owner] % len(self.prompts), batch.position]
        return batch, self._leaves(batch), Resume(self.layer, self._residual[self.engine.tensor(nodes)])

    def _check_head(self) -> None:
        """A model may reshape its logits in a way that `Head` does not know."""
        model = self.engine.model
        hidden, expected = model.forward(self.prompts[0], [FINAL])
        actual = self.engine.head.logits(hidden[0][-1]).log_softmax(-1)
        if (actual.cpu() - expected[-1].cpu()).abs().mean() > 0.05 * expected[-1].std().item():
            raise EvokerError(f"Evoker cannot reproduce {model.name}'s logits, so it cannot measure effects on them.")
