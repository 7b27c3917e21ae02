"""Time `scan` beside a plain hooked forward pass, and see how it grows with the number of latents.

    python benchmarks/scan.py               GPT-2, layer 8
    python benchmarks/scan.py --gemma       16,384 latents at layer 22 of Gemma 2 2B's shape, with random weights

Latents are random directions: a scan does the same work for any. `--gemma` downloads nothing.
"""

import argparse
import resource
import time

import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers

import evoker
from evoker.effects.prompts import identification
from evoker.engine.batches import pad

BATCH = 16  # latents, and so 160 prompts, in a plain pass


def gpt2(device: str):
    name = "openai-community/gpt2"
    return transformers.AutoModelForCausalLM.from_pretrained(name).to(
        device
    ), transformers.AutoTokenizer.from_pretrained(name)


def gemma_shape(device: str):
    config = transformers.Gemma2Config()
    with torch.device(device):
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16, attn_implementation="eager")
    words = Tokenizer(models.WordLevel({f"w{i}": i for i in range(config.vocab_size)}, unk_token="w3"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()  # about as many tokens a prompt as Gemma's own
    return model.eval(), transformers.PreTrainedTokenizerFast(tokenizer_object=words, bos_token="w2", unk_token="w3")


@torch.no_grad()
def plain_scan(model, latents, layer: int, strength: float) -> None:
    """Every prompt through every layer, with logits for its last token only."""
    ids, lengths = (torch.from_numpy(x).to(model.device) for x in pad(identification(latents.dictionary)))
    block = next(m for m in model.base_model.children() if isinstance(m, torch.nn.ModuleList))[layer]
    for directions in latents.dictionary.directions(latents.indices).split(BATCH):
        last = torch.arange(len(directions) * len(ids)), lengths.repeat(len(directions)) - 1
        vectors = strength * directions.repeat_interleave(len(ids), 0)
        noisy = (vectors + torch.randn_like(vectors)).to(model.dtype)
        with block.register_forward_hook(lambda _m, _i, out, last=last, noisy=noisy: out.index_put(last, noisy)):
            hidden = model.base_model(ids.repeat(len(directions), 1), use_cache=False).last_hidden_state[last]
        model.lm_head(hidden).float().softmax(-1).unflatten(0, (-1, len(ids))).mean(1).max(-1).values.tolist()


def seconds(work) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def peak_memory(device: str) -> float:
    used = (
        torch.cuda.max_memory_allocated()
        if device == "cuda"
        else 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    )
    return used / 2**30


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--gemma", action="store_true")
    parser.add_argument("--latents", type=int, help="in the larger scan; the smaller has a tenth")
    args = parser.parse_args()

    device = "cuda" if torch.cuda.is_available() else "cpu"
    (model, tokenizer), layer = (gemma_shape(device), 22) if args.gemma else (gpt2(device), 8)
    count = args.latents or (16384 if args.gemma else 2560)
    directions = torch.randn(count, model.config.hidden_size, generator=torch.Generator().manual_seed(0))
    latents = evoker.load(directions, model, tokenizer=tokenizer, layer=layer)
    strength = evoker.scan(latents[:64])[0].strength  # also warms up
    rates = {}
    for size in (count // 10, count):
        took = seconds(lambda size=size: evoker.scan(latents[:size]))
        rates[size] = took / size
        print(f"scan of {size:,} latents: {took:.2f} s, peak memory {peak_memory(device):.2f} GiB", flush=True)
    sample = latents[: (64 if device == "cuda" else 6) * BATCH]
    plain_scan(model, sample[:BATCH], layer, strength)
    plain = seconds(lambda: plain_scan(model, sample, layer, strength)) / len(sample)
    ratios = " and ".join(f"{plain / rate:.1f}" for rate in rates.values())
    print(f"plain, on {len(sample)} latents in {model.dtype}: {1000 * plain:.1f} ms a latent, {ratios} times as long")


if __name__ == "__main__":
    main()
