"""Starting points that need no data set: text that the model wrote itself, read once at each site."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
import xxhash
from cachetools import LRUCache
from torch import Tensor

from evoker import progress
from evoker.engine.engine import Engine
from evoker.engine.sampling import draw, generate
from evoker.engine.tensor_cache import cached_tensor
from evoker.latents import Objective
from evoker.model import Ids, Site

ROWS, ROW = 256, 24  # a block of text. Blocks are kept one by one, so more effort only adds to them
_PIECE = 1024  # tokens whose float32 copy stays in a CPU's cache
_IN_MEMORY = 2**28  # bytes of blocks that stay on the device between calls
_CPU_ROWS = 16  # of logits, which stay in the cache while a token is drawn from each
_GROUP = 256  # tokens; a draw picks a group first, which spares it a running sum over the vocabulary
_RECIPE = 4  # raise it when the same key would make different seeds


@dataclass(frozen=True)
class Seeds:
    text: Tensor  # [rows, tokens]
    blocks: list[list[Tensor]]  # for each block and site, [tokens of the block, width]

    def pre_activations(self, objective: Objective) -> Tensor:
        """[tokens, latents]"""
        parts = []
        for block in self.blocks:
            for hidden in zip(*(x.split(_PIECE) for x in block), strict=True):
                parts.append(objective.pre_activations(hidden))
        return torch.cat(parts)

    def windows(self, values: Tensor, count: int, length: int) -> list[Ids]:
        """The text, up to `length` tokens, that ends at each of the highest `values`."""
        peaks = values.nan_to_num(-torch.inf, neginf=-torch.inf).topk(count).indices.tolist()
        ends = (divmod(peak, self.text.shape[1]) for peak in peaks)
        return [tuple(self.text[row, : column + 1][-length:].tolist()) for row, column in ends]


class Sample(NamedTuple):
    """Seed text, with what the model's logits said as it was drawn. Each is [rows, tokens], on the CPU."""

    text: Tensor
    nll: Tensor
    log_totals: Tensor  # a logit for that token minus this is a log-probability


class SeedBank:
    """One engine's seeds. They depend on the model alone: not on the latent, the random seed or the cache.

    `model_key` names the model in the cache on disk. With none, they are only kept in memory.
    """

    def __init__(self, engine: Engine, model_key: Hashable | None) -> None:
        self._engine = engine
        self._model_key = model_key
        self._kept: LRUCache[Hashable, Tensor] = LRUCache(_IN_MEMORY, lambda x: x.nbytes)

    def seeds(self, lead: Ids, sites: tuple[Site, ...], count: int) -> Seeds:
        """`count` blocks, each read at `sites` after the tokens `lead`."""
        texts = self.sample(count).text.split(ROWS)
        blocks = []
        for i, text in enumerate(texts):
            progress.report("Reading seed text", i, count)
            blocks.append([self._at_site(text, lead, site) for site in sites])
        progress.report("Reading seed text", count, count)
        return Seeds(torch.cat(texts), blocks)

    def sample(self, count: int) -> Sample:
        """`count` blocks, as they were written after the start token."""
        blocks = [self._block(i, partial(_sample, self._engine, i, count), "cpu") for i in range(count)]
        text, nll, log_totals = torch.cat(blocks).unbind(-1)
        return Sample(text.long(), nll.contiguous(), log_totals.contiguous())

    def _at_site(self, text: Tensor, lead: Ids, site: Site) -> Tensor:
        name = xxhash.xxh3_64_hexdigest(text.numpy().tobytes()), lead, site
        return self._block(name, partial(_read, self._engine, lead, text, site), self._engine.device)

    def _block(self, name: Hashable, make: Any, device: torch.device | str) -> Tensor:
        engine = self._engine
        key = _RECIPE, ROWS, ROW, name
        if key in self._kept:
            return self._kept[key]
        make = partial(engine.retry_on_oom, make)
        if self._model_key is None:
            block = make().to(device)
        else:
            block = cached_tensor("seeds", (self._model_key, engine.dtype, engine.device.type, key), make).to(device)
        if block.nbytes <= _IN_MEMORY:
            self._kept[key] = block
        return block


def _sample(engine: Engine, block: int, count: int) -> Tensor:
    """[rows, tokens, 3]: the fields of `Sample`. float32 holds a token's id exactly."""
    length = min(ROW, engine.model.window - 2)
    uniform = torch.from_numpy(np.random.default_rng(block).random((ROWS, length, 2)))
    rows = max(1, min(engine.budget.tokens // 6, engine.budget.logit_rows))
    parts = uniform.split(rows)  # a row's text does not depend on its companions

    def report(part: int, done: float) -> None:
        progress.report("Sampling seed text, once for this model", block + (part + done) / len(parts), count)

    return torch.cat([_write(engine, part, partial(report, i)) for i, part in enumerate(parts)])


def _write(engine: Engine, uniform: Tensor, report: Callable[[float], None]) -> Tensor:
    rows, length, _ = uniform.shape
    special = engine.tensor(np.flatnonzero(~engine.model.tokens.ordinary))
    columns = []

    def choose(step: int, logits: Tensor) -> Tensor:
        report((step + 1) / length)
        size = _CPU_ROWS if logits.is_cpu else rows
        pieces = zip(logits.split(size), uniform[:, step].split(size), strict=True)
        columns.append(torch.cat([_draw_ordinary(*piece, special.to(logits.device)) for piece in pieces]))
        return columns[-1][:, 0].long()

    list(generate(engine, (engine.model.tokens.start,), rows, length, choose))
    return torch.stack(columns, 1).cpu()


def _draw_ordinary(logits: Tensor, uniform: Tensor, special: Tensor) -> Tensor:
    """[rows, 3]: a token that is not `special`, its NLL, and the log of the softmax's denominator."""
    logits = logits.float()
    allowed = F.pad(logits, (0, -logits.shape[1] % _GROUP), value=-torch.inf).index_fill(1, special, -torch.inf)
    highest = allowed.amax(1, keepdim=True)
    weights = allowed.sub_(highest).exp_().unflatten(1, (-1, _GROUP))  # [rows, groups, tokens]
    group_weights = weights.sum(2)
    group = draw(group_weights, uniform[:, :1])
    within = weights.take_along_dim(group[..., None], 1)[:, 0]
    token = group * _GROUP + draw(within, uniform[:, 1:])

    of_allowed = highest + group_weights.sum(1, keepdim=True).log()
    log_total = torch.cat([of_allowed, logits[:, special]], 1).logsumexp(1, keepdim=True)
    return torch.cat([token.float(), log_total - logits.gather(1, token), log_total], 1)


@torch.no_grad()
def _read(engine: Engine, lead: Ids, text: Tensor, site: Site) -> Tensor:
    """The site at every token, in bfloat16: it only has to rank them."""
    rows: dict[int, Tensor] = {}
    for batch in engine.batches([(*lead, *row) for row in text.tolist()]):
        (hidden,) = engine.run(batch, [site])
        own = hidden[engine.tensor(batch.nodes[:, len(lead) :])]
        rows.update(zip(batch.members, own.bfloat16(), strict=True))
    return engine.model.check_finite(torch.cat([rows[i] for i in range(len(text))]))
