"""Tensors that are slow to make and safe to lose."""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from uuid import uuid4

import xxhash
from platformdirs import user_cache_path
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor

LIMIT = 4 * 2**30  # bytes; past it the files used longest ago go


def folder() -> Path:
    return Path(os.environ.get("EVOKER_CACHE") or user_cache_path("evoker"))


def cached(key: object, make: Callable[[], Tensor]) -> Tensor:
    """`key` must name everything that the tensor depends on. A cache that cannot be used only costs time."""
    path = folder() / "seeds" / f"{xxhash.xxh3_128_hexdigest(repr(key).encode())}.safetensors"
    with suppress(OSError, SafetensorError):
        tensor = load_file(path)["tensor"]
        with suppress(OSError):
            path.touch()
        return tensor
    tensor = make().cpu().contiguous()
    with suppress(OSError, SafetensorError):
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_name(f"{uuid4().hex}.safetensors")
        save_file({"tensor": tensor}, partial)
        partial.replace(path)
        _trim(path.parent)
    return tensor


def _trim(directory: Path) -> None:
    total = 0
    for path in sorted(directory.glob("*.safetensors"), key=lambda path: -path.stat().st_mtime):
        total += path.stat().st_size
        if total > LIMIT:
            path.unlink()
