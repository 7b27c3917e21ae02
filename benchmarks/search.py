"""Time the search methods on some SAEs, and ADAPT beside its plain form.

    python benchmarks/search.py SAE_FOLDER... --latents 0-3 --methods adapt quick normal

The plain form is the same search, with every candidate sent through the whole model and its logits in
batches. It is timed by replaying the very passes that ADAPT asked for: one prompt in `--every`, scaled up.
"""

import argparse
import json
import resource
import time
from collections import defaultdict
from pathlib import Path
from statistics import fmean

import torch
import torch.nn.functional as F
from transformers import AutoModelForCausalLM

import evoker
from evoker.engine import Gradient, Read
from evoker.search.adapt import Adapt as FastAdapt

SETTINGS = {
    "quick": {"method": "evoke", "effort": "quick"},
    "normal": {"method": "evoke"},
    "fluent": {"method": "evoke", "fluency": "high"},
    "thorough": {"method": "evoke", "effort": "thorough"},
    **{name: {"method": name} for name in ("adapt", "gcg", "beast", "epo")},
}
BATCH = 32  # on a CPU, larger batches of logits are no faster
asked: dict[tuple[str, int], list[tuple[int, ...]]] = defaultdict(list)  # (kind of pass, length) -> prompts


class Adapt(FastAdapt):
    """Notes each prompt that it has scored or differentiated."""

    def run(self, search):
        steps, reply = super().run(search), None
        while True:
            try:
                request = steps.send(reply)
            except StopIteration:
                return
            if isinstance(request, Read | Gradient):
                kind = "gradient" if isinstance(request, Gradient) else "fluency" if request.trace else "score"
                for prompt in request.prompts:
                    asked[kind, len(prompt)].append(prompt)
            reply = yield request


def plain_pass(model, kind: str, ids: torch.Tensor, layer: int) -> None:
    with torch.set_grad_enabled(kind == "gradient"):
        embedded = model.get_input_embeddings()(ids).requires_grad_(kind == "gradient")
        out = model(inputs_embeds=embedded, output_hidden_states=True, use_cache=False)
        activation = out.hidden_states[layer + 1][:, -1].sum()
        if kind == "gradient":
            (torch.autograd.grad(activation, embedded)[0] @ model.get_input_embeddings().weight.T).topk(512)
        if kind == "fluency":
            F.cross_entropy(out.logits.flatten(0, 1), ids.roll(-1, 1).flatten(), reduction="none")
        activation.item()


def plain_seconds(model, layer: int, passes, every: int) -> float:
    """Prompts are batched by length, so that the plain form pays for no padding."""
    total = 0.0
    for (kind, _), prompts in passes.items():
        count = min(len(prompts), BATCH * max(1, round(len(prompts) / every / BATCH)))
        began = time.perf_counter()
        for ids in torch.tensor(prompts[:count], device=model.device).split(BATCH):
            plain_pass(model, kind, ids, layer)
        total += (time.perf_counter() - began) * len(prompts) / count
    return total


def timed(latents, name: str):
    settings = SETTINGS[name] | ({"method": Adapt()} if name == "adapt" else {})
    if settings["method"] == "evoke":
        evoker.visualize(latents[:1], **settings, steps=0)  # warms the seed cache
    began = time.perf_counter()
    results = evoker.visualize(latents, **settings)
    return results, time.perf_counter() - began


def describe(name: str, results, seconds: float) -> str:
    best = [result.prompts[0] for result in results]
    return (
        f"{name:9} {seconds:8.1f} s  {seconds / len(best):6.1f} s a latent"
        f"  activation {fmean(p.activation for p in best):.2f}"
        f"  ratio {fmean(p.ratio or 0 for p in best):.3f}  cross-entropy {fmean(p.cross_entropy for p in best):.1f}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sources", nargs="+")
    parser.add_argument("--model")
    parser.add_argument("--latents", default="0-3")
    parser.add_argument("--methods", nargs="+", choices=SETTINGS, default=["adapt", "quick", "normal"])
    parser.add_argument("--every", type=int, default=100, help="1 replays the whole plain run, and 0 none of it")
    parser.add_argument("--out", type=Path, help="a folder for each method's results, as JSON Lines")
    args = parser.parse_args()

    sources = [evoker.load(args.sources[0], args.model)[args.latents]]
    sources += [evoker.load(source, sources[0])[args.latents] for source in args.sources[1:]]
    seconds, found, passes = defaultdict(float), defaultdict(list), []
    for name in args.methods:
        for latents in sources:
            results, took = timed(latents, name)
            seconds[name] += took
            found[name] += results
            print(describe(name, results, took), f" {latents.dictionary.site}", flush=True)
            if name == "adapt":
                passes.append((latents.dictionary.site.layer, dict(asked)))
                asked.clear()
            if args.out:
                args.out.mkdir(parents=True, exist_ok=True)
                lines = "".join(json.dumps(result.to_dict()) + "\n" for result in results)
                (args.out / f"{name}-{Path(latents.dictionary.name).name}.jsonl").write_text(lines)
        share = f"  {seconds[name] / seconds['adapt']:.3f} of adapt's time" if "adapt" in seconds else ""
        print(describe(name, found[name], seconds[name]) + share, " in all", flush=True)
        print(f"peak memory so far {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20:.2f} GiB", flush=True)
        if name == "adapt" and args.every:
            compare_plain(found[name][0], sources[0].dictionary.model.device, passes, seconds[name], args.every)


def compare_plain(result, device: torch.device, passes, fast: float, every: int) -> None:
    model = AutoModelForCausalLM.from_pretrained(result.model, dtype=result.search_dtype)
    model = model.to(device).requires_grad_(False)
    plain = sum(plain_seconds(model, layer, prompts, every) for layer, prompts in passes)
    print(f"plain adapt in {result.search_dtype}: {plain:.0f} s, {plain / fast:.2f} times as long", flush=True)


if __name__ == "__main__":
    main()
