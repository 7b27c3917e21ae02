"""The search methods' activation ratios and times on some SAEs, with ADAPT beside its plain form.

python benchmarks/quality.py SAE_FOLDER... --latents 0-3 --methods adapt quick normal
"""

import argparse
import json
from pathlib import Path
from statistics import fmean

import plain
from meter import matmul_rate, metered, peak_gib

import evoker
from evoker.engine import runtime_of

SETTINGS = {
    "instant": "evoke:effort=instant",
    "quick": "evoke:effort=quick",
    "normal": "evoke",
    "fluent": "evoke:fluency=high",
    "thorough": "evoke:effort=thorough",
}


def timed(latents, method: str, prompts: int):
    if method.startswith("evoke"):
        evoker.visualize(latents[:1], f"{method}:steps=0", prompts=1)  # warms the seed cache
    with metered() as meter:
        results = evoker.visualize(latents, method, prompts=prompts)
    return results, meter


def plain_adapt(latents, meter, batches: int) -> float:
    """Seconds that plain passes would take over the candidates that `meter` saw ADAPT score."""
    model = latents.dictionary.model
    whole = plain.load(model.name, model.device, runtime_of(model).search_dtype)
    return plain.search(whole, latents.dictionary.site.layer, meter.prompts, batches)


def describe(name: str, results, meters, rate: float) -> str:
    best, took = [result.prompts[0] for result in results], sum(meter.seconds for meter in meters)
    return (
        f"{name:9} {took / len(best):6.2f} s a latent ({fmean(r.seconds for r in results):.2f} searching)"
        f"  {sum(r.candidates for r in results) / took:.0f} candidates/s"
        f"  {sum(meter.flops for meter in meters) / took / rate:.0%} of matmul"
        f"  activation {fmean(p.activation for p in best):.2f}  ratio {fmean(p.ratio or 0 for p in best):.3f}"
        f"  cross-entropy {fmean(p.cross_entropy for p in best):.1f}  {peak_gib():.1f} GiB"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sources", nargs="+")
    parser.add_argument("--model")
    parser.add_argument("--latents", default="0-3")
    parser.add_argument("--methods", nargs="+", default=["adapt", "quick", "normal"], help=f"or {', '.join(SETTINGS)}")
    parser.add_argument("--prompts", type=int, default=4, help="returned for each latent, each after a plain pass")
    parser.add_argument("--batches", type=int, default=5, help="of each kind of pass, to time plain ADAPT on")
    parser.add_argument("--out", type=Path, help="a folder for each method's results, as JSON Lines")
    args = parser.parse_args()

    sources = [evoker.load(args.sources[0], args.model)[args.latents]]
    sources += [evoker.load(source, sources[0])[args.latents] for source in args.sources[1:]]
    model = sources[0].dictionary.model
    rate = matmul_rate(model.device, runtime_of(model).search_dtype)
    print(f"{rate / 1e12:.3g} TFLOP/s", flush=True)
    for name in args.methods:
        found, meters = zip(
            *(timed(latents, SETTINGS.get(name, name), args.prompts) for latents in sources), strict=True
        )
        print(describe(name, [result for results in found for result in results], meters, rate), flush=True)
        for latents, results in zip(sources, found, strict=True) if args.out else ():
            args.out.mkdir(parents=True, exist_ok=True)
            lines = "".join(json.dumps(result.to_dict()) + "\n" for result in results)
            (args.out / f"{name}-{Path(latents.dictionary.name).name}.jsonl").write_text(lines)
        if name == "adapt" and args.batches:
            slow = sum(plain_adapt(*pair, args.batches) for pair in zip(sources, meters, strict=True))
            fast = sum(meter.seconds for meter in meters)
            print(
                f"plain adapt {slow / sum(map(len, sources)):.0f} s a latent, {slow / fast:.2f} times as long",
                flush=True,
            )


if __name__ == "__main__":
    main()
