"""The seed text as contexts: what the model expects after each of its prefixes, and their keys and values.

With the head's input kept, the log-probability of a token after every context is one product. With the keys and
values kept, reading that token there costs one token, not the whole text. See `grafts`.
"""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cache, partial

import numpy as np
import torch
import xxhash
from torch import Tensor, nn

from evoker import progress
from evoker.engine import seeds
from evoker.engine.attention import KeysAndValues
from evoker.engine.batches import Batch, Ints
from evoker.engine.engine import Engine
from evoker.engine.runtime import runtime_of
from evoker.engine.tensor_cache import cached_tensor
from evoker.model import FINAL, Ids, memory

KEY_BYTES = 900_000_000  # of keys and values at most; a large model keeps those of fewer rows
_HOST_ROWS = 512
_ROOM = 4  # they stay on a GPU that has this many times their size free
_RECIPE = 2  # raise it when the same key would make different tensors

Tensors = dict[str, Tensor]


@dataclass(frozen=True, eq=False)
class Contexts:
    """A *place* numbers the text's tokens row by row. Its context is its row up to and including that token."""

    lead: Ids  # read before each row
    text: Ints  # [rows, tokens]
    nll: Tensor  # [rows, tokens] of the text's own tokens, on the CPU
    final: Tensor  # [hosts, width] the head's input. Hosts are the first places: those that can take a graft
    log_totals: Tensor  # [hosts] a logit minus this is a log-probability
    keys_and_values: dict[nn.Module, Tensor]  # by attention layer, [host rows, lead + tokens, 2, heads, width]
    devices: dict[nn.Module, torch.device]  # where each of those layers runs

    def prompt(self, place: int) -> Ids:
        row, column = divmod(place, self.text.shape[1])
        return tuple(self.text[row, : column + 1].tolist())

    def log_probs(self, engine: Engine, tokens: list[int]) -> Tensor:
        """[tokens, hosts]: of each token after each context."""
        logits = engine.head.logits(self.final, engine.tensor(tokens).to(engine.head.weight.device))
        return logits.to(self.log_totals.device).T - self.log_totals


def contexts_of(engine: Engine, lead: Ids, text: Tensor) -> Contexts:
    """Kept by the runtime, and in the cache on disk. `engine` is the search's, and `text` its seed text."""
    runtime = runtime_of(engine.model)
    name = "contexts", engine.dtype, lead, tuple(text.shape)
    return runtime.kept(name, lambda: _load(engine, lead, text.numpy(), runtime.identity.for_cache()))


def _host_rows(bytes_a_row: int) -> int:
    return max(1, min(_HOST_ROWS, KEY_BYTES // max(1, bytes_a_row)))


def _load(engine: Engine, lead: Ids, text: Ints, model_key: Hashable | None) -> Contexts:
    one_row = _record_one(engine, (*lead, *text[0].tolist()))
    bytes_a_row = sum(keys.nbytes + values.nbytes for keys, values in one_row.values())
    hosts = min(len(text), _host_rows(bytes_a_row))
    read = cache(partial(engine.retry_on_oom, partial(_read, engine, lead, text, hosts)))
    text_key = text.shape, xxhash.xxh3_128_hexdigest(text.tobytes())

    def stored(name: str) -> Tensor:
        if model_key is None:
            return read().pop(name)
        key = _RECIPE, model_key, engine.dtype, engine.device.type, lead, text_key, hosts, name
        return cached_tensor("contexts", key, lambda: read().pop(name))  # popped, so as not to hold two copies

    free = memory.free_bytes(engine.device)
    home = engine.device if free and free > _ROOM * hosts * bytes_a_row else torch.device("cpu")
    return Contexts(
        lead=lead,
        text=text,
        nll=stored("nll"),
        final=stored("final").flatten(0, 1).to(engine.device),
        log_totals=stored("log totals").flatten().to(engine.device),
        keys_and_values={layer: stored(f"layer {i}").to(home) for i, layer in enumerate(one_row)},
        devices={layer: keys.device for layer, (keys, _) in one_row.items()},
    )


@torch.no_grad()
def _record_one(engine: Engine, prompt: Ids) -> KeysAndValues:
    """It shows the attention layers and their sizes. A model that cannot share prefixes records none."""
    recorded: KeysAndValues = {}
    engine.run(next(engine.batches([prompt])), [FINAL], recorded=recorded)
    return recorded


@torch.no_grad()
def _read(engine: Engine, lead: Ids, text: Ints, hosts: int) -> Tensors:
    """Each tensor of `Contexts` by row, on the CPU."""
    sample = _as_sampled(engine, lead, text)
    states = _states(engine, lead, text[:hosts] if sample else text, hosts)
    final = states["final"]  # [rows, 1 + tokens, width], from the lead's last token on
    sample = sample or _scored(engine, final[:, :-1], text)
    after_last = _log_totals(engine, final[:hosts, -1:])
    log_totals = torch.cat([sample.log_totals[:hosts, 1:], after_last], 1)
    return states | {"nll": sample.nll, "final": final[:hosts, 1:], "log totals": engine.model.check_finite(log_totals)}


def _as_sampled(engine: Engine, lead: Ids, text: Ints) -> seeds.Sample | None:
    """Sampling has already paid for the output head, if it read the text as we do and `engine.head` is all of it."""
    model = engine.model
    has_known_head = engine.network.is_tested_family and model.snapshot.has_plain_head and not model.snapshot.user_code
    if lead != (model.tokens.start,) or not has_known_head:
        return None
    sample = runtime_of(model).seed_bank().sample(max(1, len(text) // seeds.ROWS))
    return sample if np.array_equal(sample.text.numpy(), text) else None


def _scored(engine: Engine, before: Tensor, text: Ints) -> seeds.Sample:
    """`before` is the head's input before each token."""
    tokens = torch.from_numpy(text)
    log_totals = _log_totals(engine, before)
    logits = engine.head.chosen_logits(before.flatten(0, 1), tokens.reshape(-1, 1))
    return seeds.Sample(tokens, log_totals - logits.cpu().view_as(log_totals), log_totals)


def _log_totals(engine: Engine, final: Tensor) -> Tensor:
    """[rows, tokens, width] -> [rows, tokens]"""
    parts = final.flatten(0, 1).split(engine.budget.logit_rows)
    return torch.cat([engine.head.logits(part).logsumexp(-1) for part in parts]).cpu().view(final.shape[:2])


def _states(engine: Engine, lead: Ids, text: Ints, hosts: int) -> Tensors:
    """The head's input for every row, and each layer's keys and values for the hosts."""
    whole: Tensors = {}
    done = 0
    for batch in engine.batches([(*lead, *row) for row in text.tolist()], tokens=max(1, engine.budget.tokens // 4)):
        progress.report("Keeping the seed text's contexts, once for this model", done, len(text))
        for name, part in _read_batch(engine, batch, len(lead)).items():
            rows = len(text) if name == "final" else hosts
            if name not in whole:
                whole[name] = torch.empty(rows, *part.shape[1:], dtype=part.dtype)
            wanted = np.flatnonzero(batch.members < rows)
            whole[name][batch.members[wanted]] = part[wanted]
        done += len(batch.members)
    progress.report("Keeping the seed text's contexts, once for this model", done, len(text))
    return whole


def _read_batch(engine: Engine, batch: Batch, lead: int) -> Tensors:
    recorded: KeysAndValues = {}
    (final,) = engine.run(batch, [FINAL], recorded=recorded)
    tensors = {"final": final.cpu()[batch.nodes[:, lead - 1 :]]}
    for i, pair in enumerate(recorded.values()):
        tensors[f"layer {i}"] = torch.stack(pair, 1).cpu()[batch.nodes]
    return tensors
