"""Starting points that need no data set: text the model wrote itself, read once at each site."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from evoker import progress
from evoker.cache import cached
from evoker.engine import Engine
from evoker.engine.sampling import draw, generate
from evoker.latents import Objective
from evoker.model import Ids, Site

ROW = 32  # tokens in a row of text
BLOCK = 128  # rows sampled and cached together, so that more effort only adds blocks
_RECIPE = 1  # raise it when the same key would make different seeds


@dataclass(frozen=True)
class Seeds:
    text: Tensor  # [rows, ROW]
    hidden: dict[Site, list[Tensor]]  # for each block, [BLOCK * ROW, width]

    def pre_activations(self, objective: Objective) -> Tensor:
        """[rows * ROW, latents]"""
        blocks = zip(*(self.hidden[site] for site in objective.sites), strict=True)
        return torch.cat([objective.pre_activations(block) for block in blocks])

    def window(self, end: int, length: int) -> Ids:
        """Up to `length` tokens of text that end at token number `end`."""
        row, column = divmod(end, self.text.shape[1])
        return tuple(self.text[row, max(0, column + 1 - length) : column + 1].tolist())


def load_seeds(engine: Engine, objective: Objective, blocks: int) -> Seeds:
    """From the cache where it has them. They depend on the model alone, not on the latent or the random seed."""
    key = _RECIPE, engine.model.fingerprint(), engine.dtype, engine.device.type, ROW, BLOCK
    start = objective.dictionary.start
    texts = [cached((key, i), lambda i=i: _sample(engine, i, blocks)) for i in range(blocks)]  # type: ignore[misc]
    hidden: dict[Site, list[Tensor]] = {site: [] for site in objective.sites}
    for i, text in enumerate(texts):
        for site, parts in hidden.items():

            def read(site: Site = site, text: Tensor = text, i: int = i) -> Tensor:
                progress.report("Reading seed text", i, blocks)
                return engine.fitting(lambda: _read(engine, start, text, site))

            parts.append(cached((key, i, start, site), read).to(engine.device))
    progress.report("Reading seed text", blocks, blocks)
    return Seeds(torch.cat(texts), hidden)


def _sample(engine: Engine, block: int, blocks: int) -> Tensor:
    length = min(ROW, engine.model.window - 2)
    uniform = torch.from_numpy(np.random.default_rng(block).random((BLOCK, length)))
    special = engine.tensor(np.flatnonzero(~engine.model.tokens.ordinary))

    def choose(step: int, logits: Tensor) -> Tensor:
        return draw(logits.index_fill_(1, special.to(logits.device), -torch.inf).softmax(-1), uniform[:, step, None])[:, 0]

    columns = []
    for column in generate(engine, (engine.model.tokens.start,), BLOCK, length, choose):
        columns.append(column)
        progress.report("Sampling seed text", block + len(columns) / length, blocks)
    return torch.stack(columns, 1)


@torch.no_grad()
def _read(engine: Engine, start: Ids, text: Tensor, site: Site) -> Tensor:
    head = start or engine.model.tokens.encode("\n")
    rows = {}
    for batch in engine.batches([(*head, *row) for row in text.tolist()]):
        (hidden,) = engine.run(batch, [site])
        rows.update(zip(batch.members, hidden[engine.tensor(batch.nodes[:, len(head) :])].bfloat16(), strict=True))
    return torch.cat([rows[i] for i in range(len(text))])
