"""Which model a result belongs to."""

import json
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import Any, TypeVar

import torch
import transformers
import xxhash
from torch import Tensor

from evoker.cache import cached
from evoker.engine.self_checks import probe_prompts
from evoker.engine.tensor_cache import cached_tensor
from evoker.model import Model, offload
from evoker.model.precision import is_16_bit

T = TypeVar("T")

_INCIDENTAL = ("_name_or_path", "transformers_version")
_PIECE = 2**24  # weights that go to the CPU at a time
_SAME = 1e-4  # the difference between two probes that the order of additions alone can make


def probe(model: Model) -> Tensor:
    """Some log-probabilities after a fixed text. They show hooks and adapters without knowing any of their kinds."""
    _, log_probs = model.forward(probe_prompts(model)[0])
    return log_probs[:, :: max(1, log_probs.shape[1] // 8)].flatten().clamp(min=-1e4).cpu()


class Identity:
    """Of a model as it is now. Each part is worked out once, when it is first needed."""

    def __init__(self, model: Model, probed: Tensor | None = None) -> None:
        self._model = model
        self._probed = probed

    @cached_property
    def weights(self) -> str:
        """A hash of the config and every weight. It is the same on any device."""
        return _digest(self._model, _weights(self._model))

    @cached_property
    def probed(self) -> Tensor:
        return probe(self._model) if self._probed is None else self._probed

    def for_cache(self) -> object | None:
        """Names the model in the cache on disk. Nothing can name what a user's code does on other texts."""
        if self._model.snapshot.user_code:
            return None
        return self.weights, self.remembered("behaviour", self._behaviour)

    def remembered(self, name: str, find: Callable[[], T]) -> T:
        """A fact about the model that JSON can hold. It is kept on disk if the model's tensors say all about it."""
        model = self._model
        has_other_state = model.snapshot.user_code or model.snapshot.has_adapters
        if model.is_passed_in or has_other_state or model.network.is_spread_or_quantised:
            return find()
        key = name, self.weights, self._buffers, model.device.type, torch.__version__, transformers.__version__
        return json.loads(cached("facts", key, lambda: json.dumps(find()).encode()))

    def to_dict(self) -> dict[str, Any]:
        """For a run's manifest."""
        return {
            "model_weights": self.weights,
            "dtype": self._model.dtype,
            "user_code": self._model.snapshot.user_code,
            "passed_in": self._model.is_passed_in,
            "probe": self.probed.tolist(),
        }

    def difference(self, stored: dict[str, Any]) -> str | None:
        """How the model of a stored `to_dict` differs from this one. The first run folders have only two fields."""
        model = self._model
        if stored.get("dtype") != model.dtype:
            return f"its dtype is {stored.get('dtype')!r}, not {model.dtype!r}"
        if stored.get("model_weights") != self.weights and not self._is_first_format(stored):
            return "its model_weights are another model's"
        theirs, ours = stored.get("user_code", []), model.snapshot.user_code
        if theirs != ours:
            return f"its model had {_listed(theirs)}, and this one has {_listed(ours)}"
        may_differ = "probe" in stored and (stored.get("passed_in") or model.is_passed_in)
        if may_differ and _distance(self.probed, torch.tensor(stored["probe"])) > self._tolerance():
            return "its model gave other outputs with the same weights, as when a hook or adapter is changed"
        return None

    @cached_property
    def _buffers(self) -> str:
        return _digest(self._model, self._model.network.module.buffers())

    def _behaviour(self) -> str:
        """A hash of the probe. The first probe of these weights stands for any that is the same but for rounding."""
        first = cached_tensor("probes", (self.weights, self._model.device.type), lambda: self.probed)
        stand_in = first if _distance(self.probed, first) <= _SAME else self.probed
        return xxhash.xxh3_64_hexdigest(stand_in.numpy().tobytes())

    def _tolerance(self) -> float:
        """A run may resume on another device, which rounds otherwise, unless something could have been switched."""
        snapshot = self._model.snapshot
        if snapshot.user_code or snapshot.has_adapters:
            return _SAME
        return 0.1 if is_16_bit(snapshot.network.dtype) else 5e-3

    def _is_first_format(self, stored: dict[str, Any]) -> bool:
        """Run folders with no probe hashed a model that is not in float32 with its output head centred."""
        network = self._model.network
        if "probe" in stored or network.dtype == torch.float32 or network.logit_cap:
            return False
        return stored.get("model_weights") == _digest(self._model, _weights(self._model, centred_head=True))


def _digest(model: Model, weights: Iterable[Tensor]) -> str:
    config = {key: value for key, value in model.network.config.to_dict().items() if key not in _INCIDENTAL}
    digest = xxhash.xxh3_128(repr((sorted(config.items()), model.tokens.start)).encode())
    digest.update(model.tokens.ordinary.data)
    for weight in weights:
        for piece in weight.detach().contiguous().flatten().split(_PIECE):
            digest.update(piece.cpu().view(torch.uint8).numpy().data)
    return digest.hexdigest()


def _weights(model: Model, centred_head: bool = False) -> Iterator[Tensor]:
    """Every parameter once."""
    network = model.network
    seen = set()
    for path, module in network.module.named_modules():
        for name, weight in module.named_parameters(path, recurse=False):
            if centred_head and module is network.head and weight is module.weight and weight.is_floating_point():
                mean = weight.mean(0, dtype=torch.float32)
                yield from ((rows - mean).to(network.dtype) for rows in weight.split(4096))
            elif id(weight) not in seen:
                seen.add(id(weight))
                yield offload.value_of(network.module, name, weight)


def _distance(ours: Tensor, theirs: Tensor) -> float:
    if ours.shape != theirs.shape:
        return torch.inf
    return ((ours - theirs).norm() / (theirs - theirs.mean()).norm().clamp(min=1e-12)).item()


def _listed(user_code: list[str]) -> str:
    if not user_code:
        return "no hooks or modules of your own"
    return user_code[0] + (f" and {len(user_code) - 1} more" if len(user_code) > 1 else "")
