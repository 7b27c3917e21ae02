"""The plain forms: whole, batched transformers passes. Each is timed on a sample of the work and scaled up."""

from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from meter import seconds
from transformers import AutoModelForCausalLM

from evoker.effects.prompts import identification
from evoker.engine.batches import pad


def load(name: str, device: torch.device, dtype: torch.dtype):
    return AutoModelForCausalLM.from_pretrained(name, dtype=dtype).to(device).requires_grad_(False)


def search(model, layer: int, prompts: dict[str, list], batches: int) -> float:
    """Every prompt that a search scored, through the whole model and its logits. Batches are of like lengths."""
    total, size = 0.0, 32 if model.device.type == "cpu" else 480  # on a CPU, larger batches of logits are no faster
    for kind, own in ((kind, sorted(own, key=len)) for kind, own in prompts.items() if own):
        starts = np.unique(((np.arange(batches) + 0.5) / batches * max(0, len(own) - size)).astype(int))
        sample = [torch.from_numpy(pad(own[i : i + size])[0]).to(model.device) for i in starts]
        took = sum(seconds(partial(_pass, model, kind, ids, layer)) for ids in sample)
        total += took * sum(map(len, own)) / sum(ids.numel() for ids in sample)
    return total


@torch.no_grad()
def scan(model, latents, layer: int, batch: int = 16, batches: int = 2) -> float:
    """Every prompt through every layer, with a hook, and with logits for its last token only."""
    ids, lengths = (torch.from_numpy(x).to(model.device) for x in pad(identification(latents.dictionary)))
    block = next(m for m in model.base_model.children() if isinstance(m, torch.nn.ModuleList))[layer]
    sample = latents.dictionary.directions(latents.indices[: batch * batches])

    def one(directions):
        last = torch.arange(len(directions) * len(ids)), lengths.repeat(len(directions)) - 1
        vectors = 200 * directions.repeat_interleave(len(ids), 0)
        noisy = (vectors + torch.randn_like(vectors)).to(model.dtype)
        with block.register_forward_hook(lambda _module, _args, out: out.index_put(last, noisy)):
            hidden = model.base_model(ids.repeat(len(directions), 1), use_cache=False).last_hidden_state[last]
        model.get_output_embeddings()(hidden).float().softmax(-1).unflatten(0, (-1, len(ids))).mean(1).max(-1)

    one(sample[:1])
    return sum(seconds(partial(one, part)) for part in sample.split(batch)) * len(latents) / len(sample)


def steer(model, prompt: tuple[int, ...], tokens: int) -> float:
    """`generate` twice, with its cache."""
    ids = torch.tensor([prompt], device=model.device)
    options = {"attention_mask": torch.ones_like(ids), "do_sample": False, "pad_token_id": prompt[0]}
    return 2 * seconds(lambda: model.generate(ids, min_new_tokens=tokens, max_new_tokens=tokens, **options))


@torch.no_grad()
def corpus(model, tokens: int) -> float:
    """Contexts of 128 tokens through every layer, with no logits."""
    ids = torch.randint(1000, (8, 128), device=model.device)
    return seconds(lambda: model.base_model(ids, use_cache=False)) * tokens / (ids.numel() - len(ids))


def _pass(model, kind: str, ids: torch.Tensor, layer: int) -> None:
    with torch.set_grad_enabled(kind == "gradient"):
        embedded = model.get_input_embeddings()(ids).requires_grad_(kind == "gradient")
        out = model(inputs_embeds=embedded, output_hidden_states=True, use_cache=False)
        activation = out.hidden_states[layer + 1][:, -1].sum()
        if kind == "gradient":
            (torch.autograd.grad(activation, embedded)[0] @ model.get_input_embeddings().weight.T).topk(512)
        if kind == "fluency":
            F.cross_entropy(out.logits.flatten(0, 1), ids.roll(-1, 1).flatten(), reduction="none")
        activation.item()
