"""Getting a model from the Hugging Face hub, a folder or memory."""

import os
import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from pickle import UnpicklingError
from typing import Any
from weakref import WeakValueDictionary

import torch
from huggingface_hub.errors import GatedRepoError
from safetensors import SafetensorError
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer
from transformers.utils import cached_file

from evoker.errors import EvokerError, first_line
from evoker.model import memory, precision
from evoker.model.downloaded import cache_options
from evoker.model.language_model import Model
from evoker.model.precision import DTYPES
from evoker.model.wrappers import unwrapped
from evoker.patching import environment
from evoker.textfiles import read_config

LOADING = threading.RLock()  # transformers changes global state while it builds a model
_PASSED_IN: WeakValueDictionary[tuple[int, int, bool], Model] = WeakValueDictionary()


def load_model(
    model: Any, tokenizer: Any = None, device: str | None = None, dtype: str | None = None, allow_pickle: bool = False
) -> Model:
    """`model` is a hub id, a folder, or a model in memory, which is used where and as it is."""
    check_dtype(dtype)
    if isinstance(model, Model):
        return model
    with LOADING, torch.inference_mode(False):
        if isinstance(model, str | Path):
            return _by_name(os.path.expanduser(model), tokenizer, placement(device), dtype, allow_pickle)  # noqa: PTH111
        return _passed_in(model, tokenizer, device, dtype)


def check_dtype(dtype: str | None) -> None:
    if dtype is not None and dtype not in DTYPES:
        raise EvokerError(f"Unknown dtype {dtype!r}; choose from {', '.join(DTYPES)}.")


def _by_name(name: str, tokenizer: Any, device: str, dtype: str | None, allow_pickle: bool) -> Model:
    checkpoint = _Checkpoint.find(name, allow_pickle)
    reload = partial(checkpoint.load, device)
    module = reload(dtype or checkpoint.default_dtype(device))
    model = Model(module, tokenizer or checkpoint.tokenizer(), name, dtype is not None, reload)
    model.allows_pickle = allow_pickle
    return model


def _passed_in(given: Any, tokenizer: Any, device: str | None, dtype: str | None) -> Model:
    """Sources on one object share one `Model`, and so its lock and runtime."""
    module = unwrapped(given)
    if device or (dtype and DTYPES[dtype] != module.dtype):
        raise EvokerError("A model in memory is never moved or cast; do that first, and leave out device and dtype.")
    key = id(module), id(tokenizer), dtype is not None
    if model := _PASSED_IN.get(key):
        with model.in_use():
            return model
    name = module.config.name_or_path
    if tokenizer is None and not name:
        raise EvokerError("This model has no name to find its tokeniser by; pass tokenizer=.")
    tokenizer = tokenizer or fetch(AutoTokenizer.from_pretrained, name)
    model = _PASSED_IN[key] = Model(module, tokenizer, name or module.config.model_type, dtype is not None)
    return model


def placement(device: str | None) -> str:
    """CUDA when present. Never MPS unasked: it has given wrong numbers silently."""
    if device in (None, "auto"):
        return (device or "cuda") if torch.cuda.is_available() else "cpu"
    try:
        torch.zeros(1, device=device).item()
    except (RuntimeError, AssertionError, ImportError) as error:
        raise EvokerError(f"Cannot use the device {device!r}: {first_line(error)}") from None
    return str(device)


@dataclass(frozen=True)
class _Checkpoint:
    """A model's files: those of `base`, with those of a PEFT `adapter` on top if there is one."""

    base: str
    adapter: str | None
    allow_pickle: bool
    from_cache: dict[str, Any]  # options for reading `base`

    @classmethod
    def find(cls, name: str, allow_pickle: bool) -> "_Checkpoint":
        from_cache = cache_options(name)
        is_whole = from_cache or _has_file(name, "config.json")
        if not is_whole and (config := _has_file(name, "adapter_config.json")):
            base = read_config(Path(config)).get("base_model_name_or_path")
            if not isinstance(base, str) or not base:
                raise EvokerError(f"The adapter {name} does not name its base model in adapter_config.json.")
            return cls(base, name, allow_pickle, cache_options(base))
        return cls(name, None, allow_pickle, from_cache)

    def tokenizer(self) -> Any:
        if self.adapter and _has_file(self.adapter, "tokenizer_config.json"):
            return fetch(AutoTokenizer.from_pretrained, self.adapter)
        return fetch(AutoTokenizer.from_pretrained, self.base, **self.from_cache)

    def default_dtype(self, device: str) -> str:
        """From the config alone, so that the weights are loaded once."""
        config = fetch(AutoConfig.from_pretrained, self.base, **self.from_cache)
        if getattr(config, "quantization_config", None):
            return "auto"
        stored = config.dtype or torch.float32
        free, fast_bfloat16 = _room(device)
        if free is None and stored == torch.float32:  # with no GPU, at any size
            return "float32"
        with torch.device("meta"):
            shape = fetch(lambda _, **options: AutoModelForCausalLM.from_config(config, **options), self.base)
        chosen = precision.default_dtype(shape.num_parameters(), stored, free, fast_bfloat16)
        return precision.name_of(chosen) if chosen != stored or chosen == torch.float32 else "auto"

    def load(self, device: str, dtype: str) -> Any:
        options: dict[str, Any] = {"dtype": dtype, "output_loading_info": True, "weights_only": True}
        options |= self.from_cache
        if device != "cpu":
            options["device_map"] = device
        self._check_format(self.base, "model.safetensors", "pytorch_model.bin")
        # Otherwise transformers asks a web service to convert pickled weights.
        with LOADING, environment(DISABLE_SAFETENSORS_CONVERSION="1"):
            safe_only = None if self.allow_pickle else True
            module, info = fetch(AutoModelForCausalLM.from_pretrained, self.base, use_safetensors=safe_only, **options)
        if missing := sorted(info["missing_keys"]):
            raise EvokerError(f"{self.base} lacks weights that a causal language model needs, such as {missing[0]}.")
        return self._adapted(module, self.adapter) if self.adapter else module

    def _adapted(self, module: Any, adapter: str) -> Any:
        try:
            from peft import PeftModel
        except ImportError:
            raise EvokerError(f"{adapter} is an adapter: install Evoker with its `peft` extra.") from None
        self._check_format(adapter, "adapter_model.safetensors", "adapter_model.bin")
        wrapped = fetch(lambda name, **_: PeftModel.from_pretrained(module, name), adapter)
        loaded = wrapped.load_adapter(adapter, "default")  # again, since only this says what did not fit
        if unfit := [*loaded.missing_keys, *loaded.unexpected_keys]:
            raise EvokerError(f"The adapter {adapter} lacks weights or has others than its config says: {unfit[0]}.")
        return unwrapped(wrapped)

    def _check_format(self, name: str, safe: str, pickled: str) -> None:
        """On the hub, transformers itself refuses a whole model that has no safetensors."""
        if self.allow_pickle or not (Path(name).is_dir() or name == self.adapter):
            return
        has_safe = _has_file(name, safe) or _has_file(name, f"{safe}.index.json")
        if not has_safe and (_has_file(name, pickled) or _has_file(name, f"{pickled}.index.json")):
            raise EvokerError(f"{name} has pickled weights and no safetensors; they open only with --allow-pickle.")


def _room(device: str) -> tuple[int | None, bool]:
    """The free bytes of the GPUs that `device` names, and whether they are fast in bfloat16."""
    gpus = [f"cuda:{i}" for i in range(torch.cuda.device_count())] if device == "auto" else [device]
    devices = list(map(torch.device, gpus))
    free = [size for size in map(memory.free_bytes, devices) if size is not None]
    return sum(free) if free else None, all(map(precision.has_fast_bfloat16, devices))


def _has_file(name: str, file: str) -> str | None:
    """Its path, if a folder or repository has it. Any other fault is met again, and named, by the real load."""
    try:
        return cached_file(name, file)
    except (OSError, ValueError):
        return None


def fetch(load: Callable[..., Any], name: str, **options: Any) -> Any:
    try:
        return load(name, trust_remote_code=False, **options)
    except (OSError, ValueError, KeyError, RuntimeError, ImportError, MemoryError, SafetensorError) as error:
        raise EvokerError(_loading_problem(name, error)) from None
    except (UnpicklingError, EOFError):
        raise EvokerError(f"Cannot load the model {name}: its pickle is damaged, or holds more than weights.") from None


def _loading_problem(name: str, error: Exception) -> str:
    if memory.is_out_of_memory(error):
        return f"Out of memory while loading {name}. {memory.REMEDY}"
    problem = download_problem(f"the model {name}", error)
    if "safetensors" in str(error) and isinstance(error, OSError):
        return f"{problem} Pickled weights open only with --allow-pickle."
    may_be_mistyped = isinstance(error, OSError) and not _is_gated(error) and not Path(name).is_dir()
    return problem + " (Is that its name on the hub?)" * may_be_mistyped


def download_problem(what: str, error: BaseException) -> str:
    """One line on why something could not be loaded from the hub or a folder."""
    if _is_gated(error):
        return f"Cannot load {what}: it is gated. Accept its licence on huggingface.co, then run `hf auth login`."
    return f"Cannot load {what}: {first_line(error)}"


def _is_gated(error: BaseException) -> bool:
    return isinstance(error, GatedRepoError) or isinstance(error.__cause__, GatedRepoError)
