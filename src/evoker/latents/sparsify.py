"""Folders written by EleutherAI's sparsify. Each is named for the module that it reads."""

import re
from pathlib import Path

import torch

from evoker.errors import EvokerError
from evoker.latents.checkpoint import Checkpoint, unsupported
from evoker.latents.encoder import Encoder
from evoker.latents.files import examples_in, pick, read_arrays
from evoker.textfiles import read_config

WEIGHTS = "sae.safetensors"
_HOOKPOINT = re.compile(r"(\w+\.)*(layers|h|blocks)\.\d+(\.\w+)*|embed_tokens|embed_in|wte")
_SHAPES = {"encoder.weight": "ni", "encoder.bias": "n", "W_dec": "no", "b_dec": "o"}


def read(folder: Path) -> Checkpoint:
    config, name = read_config(folder / "cfg.json"), folder.absolute().name
    training = folder.absolute().with_name("config.json")
    model = read_config(training).get("model") if training.is_file() else None
    if config.get("activation", "topk") != "topk" or config.get("signed"):
        raise unsupported(f"sparsify's {'signed TopK' if config.get('signed') else config['activation']} activation")
    weight, bias, decoder, b_dec = (x.float() for x in pick(read_arrays(folder / WEIGHTS), _SHAPES, folder / WEIGHTS))
    if not isinstance(k := config.get("k"), int) or not 0 < k <= len(bias):
        raise EvokerError(f"{folder / 'cfg.json'} needs a k from 1 to {len(bias)}.")
    site, output_site = _sites(name, bool(config.get("transcode")))
    if output_site is None:
        bias = bias - weight @ b_dec
    encoder = Encoder(weight, bias, torch.zeros_like(bias), k)
    return Checkpoint(encoder, decoder, model, site, output_site, examples=examples_in(folder))


def _sites(name: str, transcodes: bool) -> tuple[str | None, str | None]:
    if _HOOKPOINT.fullmatch(name):
        return (f"{name}.input", f"{name}.output") if transcodes else (f"{name}.output", None)
    if transcodes:
        raise EvokerError(f"A sparsify transcoder's folder is named for its module, such as layers.6.mlp, not {name}.")
    return None, None
