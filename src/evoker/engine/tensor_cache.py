"""Tensors in the cache on disk. A file is laid out as safetensors, and is mapped into memory, not copied."""

import json
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor

from evoker import cache

_DTYPES = {
    "F64": torch.float64,
    "F32": torch.float32,
    "F16": torch.float16,
    "BF16": torch.bfloat16,
    "I64": torch.int64,
    "I32": torch.int32,
    "I16": torch.int16,
    "I8": torch.int8,
    "U8": torch.uint8,
    "BOOL": torch.bool,
}
_NAMES = {dtype: name for name, dtype in _DTYPES.items()}
_LENGTH = 8  # bytes that give the header's length
_ALIGNMENT = 64  # as torch aligns its own tensors, so that kernels treat both alike


def cached_tensor(shelf: str, key: object, make: Callable[[], Tensor]) -> Tensor:
    """On the CPU. Changing it does not change the file."""
    path = cache.path_of(shelf, key)
    if (stored := cache.read(path, _mapped)) is not None:
        return _decoded(stored)
    tensor = make().detach().cpu().contiguous()
    cache.write(path, _header(tensor), tensor.flatten().view(torch.uint8).numpy().data)
    return tensor


def _mapped(path: Path) -> memoryview:
    """Unlike Python's `mmap`, this keeps no file open."""
    size = path.stat().st_size
    try:
        return torch.from_file(str(path), shared=False, size=size, dtype=torch.uint8).numpy().data
    except RuntimeError:  # some file systems cannot map
        return memoryview(bytearray(path.read_bytes()))


def _header(tensor: Tensor) -> bytes:
    entry = {"dtype": _NAMES[tensor.dtype], "shape": tensor.shape, "data_offsets": (0, tensor.nbytes)}
    text = json.dumps({"tensor": entry}).encode()
    text += b" " * (-(cache.DIGEST + _LENGTH + len(text)) % _ALIGNMENT)
    return len(text).to_bytes(_LENGTH, "little") + text


def _decoded(stored: memoryview) -> Tensor:
    start = _LENGTH + int.from_bytes(stored[:_LENGTH], "little")
    entry = json.loads(bytes(stored[_LENGTH:start]))["tensor"]
    dtype = _DTYPES[entry["dtype"]]
    if start == len(stored):
        return torch.empty(entry["shape"], dtype=dtype)
    return torch.frombuffer(stored[start:], dtype=dtype).view(entry["shape"])
