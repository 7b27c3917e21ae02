"""Files of arrays, and the sources that are no more than that: the demo, and directions."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from evoker import limits
from evoker.errors import EvokerError, first_line
from evoker.latents.checkpoint import Checkpoint
from evoker.latents.encoder import Encoder
from evoker.textfiles import read_config

_DEMO = Path(__file__).with_name("demo")


def read_demo() -> Checkpoint:
    """Read directly, since importing SAELens would take longer than loading GPT-2."""
    encoder, decoder = jumprelu(read_arrays(_DEMO / "sae_weights.safetensors"), _DEMO)
    site = read_config(_DEMO / "cfg.json")["metadata"]["hook_name"]
    return Checkpoint(encoder, decoder, "openai-community/gpt2", site, examples=examples_in(_DEMO))


def examples_in(folder: Path) -> Path | None:
    return next((path for name in ("examples.jsonl.gz", "examples.jsonl") if (path := folder / name).is_file()), None)


def from_directions(rows: Any) -> Checkpoint:
    """A direction's activation is its dot product with the site, unscaled and not clamped."""
    rows = torch.atleast_2d(torch.as_tensor(rows).detach().to(torch.float32, copy=True))
    if rows.ndim != 2 or not rows.numel():
        raise EvokerError(f"Directions must be a vector or a matrix with one a row, not of shape {list(rows.shape)}.")
    return Checkpoint(Encoder(rows, torch.zeros(len(rows))), rows)


def read_arrays(path: Path) -> dict[str, Tensor]:
    limits.check_file(path, limits.WEIGHT_BYTES)
    try:
        if path.suffix == ".safetensors":
            return load_file(path)
        if path.suffix not in (".npy", ".npz"):
            raise EvokerError(f"Cannot read {path}: give a .npy, .npz or .safetensors file. Pickles are not opened.")
        loaded = np.load(path, mmap_mode="r", allow_pickle=False)
        if not isinstance(loaded, np.ndarray):
            limits.check(sum(part.file_size for part in loaded.zip.filelist), limits.WEIGHT_BYTES, f"bytes in {path}")
        arrays = {"": loaded} if isinstance(loaded, np.ndarray) else loaded
        return {name: torch.from_numpy(x.astype(np.float32, casting="same_kind")) for name, x in arrays.items()}
    except (OSError, ValueError, TypeError, EOFError, BadZipFile, SafetensorError) as error:
        raise EvokerError(f"Cannot read {path}: {first_line(error)}") from None


def pick(arrays: Mapping[str, Tensor], shapes: Mapping[str, str], where: Path) -> list[Tensor]:
    """The arrays that `shapes` names, in any case. A shape has a letter for each axis, and equal letters must agree."""
    by_name, sizes = {name.lower(): x for name, x in arrays.items()}, dict[str, int]()
    for name, axes in shapes.items():
        if (x := by_name.get(name.lower())) is None:
            raise EvokerError(f"{where} has no array {name}.")
        if x.ndim != len(axes) or any(sizes.setdefault(a, n) != n for a, n in zip(axes, x.shape, strict=True)):
            raise EvokerError(f"In {where}, {name} has the shape {list(x.shape)}, which does not fit the rest.")
    return [by_name[name.lower()] for name in shapes]


def jumprelu(arrays: Mapping[str, Tensor], where: Path) -> tuple[Encoder, Tensor]:
    """The encoder and decoder of an SAE that does not subtract b_dec from its input."""
    weight, bias, threshold, decoder = pick(
        arrays, {"W_enc": "in", "b_enc": "n", "threshold": "n", "W_dec": "no"}, where
    )
    return Encoder(weight.T.contiguous(), bias, threshold), decoder
