"""Sources that are plain arrays: the demo, and directions."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from evoker.errors import EvokerError, first_line
from evoker.latents.checkpoint import Checkpoint
from evoker.latents.encoder import Encoder

EXAMPLES_FILE = "examples.jsonl.gz"
_DEMO = Path(__file__).with_name("demo")


def read_demo() -> Checkpoint:
    """Read directly, since importing SAELens would take longer than loading GPT-2."""
    encoder, decoder = _jumprelu(load_file(_DEMO / "sae_weights.safetensors"))
    site = json.loads((_DEMO / "cfg.json").read_text())["metadata"]["hook_name"]
    return Checkpoint(encoder, decoder, "openai-community/gpt2", site, examples=_DEMO / EXAMPLES_FILE)


def read_file(path: Path) -> Checkpoint:
    arrays = _arrays(path)
    if len(arrays) != 1:
        raise EvokerError(f"{path} holds {len(arrays)} arrays; directions are one array, and an SAE is its folder.")
    return from_directions(*arrays.values())


def from_directions(rows: Any) -> Checkpoint:
    """A direction's activation is its dot product with the site, unscaled and not clamped."""
    rows = torch.atleast_2d(torch.as_tensor(rows).detach().to(torch.float32, copy=True))
    if rows.ndim != 2 or not rows.numel():
        raise EvokerError(f"Directions must be a vector or a matrix with one a row, not of shape {list(rows.shape)}.")
    return Checkpoint(Encoder(rows, torch.zeros(len(rows))), rows)


def _arrays(path: Path) -> dict[str, Tensor]:
    try:
        if path.suffix == ".safetensors":
            return load_file(path)
        if path.suffix not in (".npy", ".npz"):
            raise EvokerError(
                f"Cannot read {path}: directions are a .npy or .safetensors file. Pickles are not opened."
            )
        loaded = np.load(path, allow_pickle=False)
        arrays = {"": loaded} if isinstance(loaded, np.ndarray) else loaded
        return {name: torch.from_numpy(x.astype(np.float32, casting="same_kind")) for name, x in arrays.items()}
    except (OSError, ValueError, TypeError, EOFError, BadZipFile, SafetensorError) as error:
        raise EvokerError(f"Cannot read {path}: {first_line(error)}") from None


def _jumprelu(arrays: Mapping[str, Tensor]) -> tuple[Encoder, Tensor]:
    return Encoder(arrays["W_enc"].T.contiguous(), arrays["b_enc"], arrays["threshold"]), arrays["W_dec"]
