"""Each effort of `evoke` as whole commands on one thread: its quality, and its CPU time beside plain ADAPT's.

    python benchmarks/efforts.py SAE_FOLDER... --out results
    python benchmarks/efforts.py --host

With --host, the model is so small that nearly all the time is Python's, which a GPU would have to wait for.
"""

import argparse
import json
import os
import subprocess
import time
from pathlib import Path
from statistics import fmean, stdev
from tempfile import TemporaryDirectory
from unittest.mock import patch

from run import run_command

os.environ["OMP_NUM_THREADS"] = "1"  # before torch is imported

CALLS = {"instant": 64, "quick": 16, "normal": 16}  # latents in a command
TINY = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 3, "num_attention_heads": 4}
TINY_VOCABULARY = 480


def cpu_seconds(source: Path, latents: range, effort: str, output) -> float:
    usage = run_command(["visualize", str(source), f"{latents[0]}-{latents[-1]}", "--effort", effort, "--json"], output)
    return usage.ru_utime + usage.ru_stime


def search(source: Path, judged: range, effort: str, out: Path) -> tuple[list[float], list[dict]]:
    """Each call's CPU seconds a latent, and the judged latents' results. Other latents fill up a call."""
    size = CALLS[effort]
    run_command(["visualize", str(source), "0", "--effort", effort, "--set", "steps=0"])  # makes the seeds
    path = out / f"{effort}-{source.name}.jsonl"
    with path.open("w") as output:
        firsts = range(judged[0] - judged[0] % size, judged.stop, size)
        seconds = [cpu_seconds(source, range(first, first + size), effort, output) / size for first in firsts]
    results = [result for result in map(json.loads, path.read_text().splitlines()) if result["latent"] in judged]
    path.write_text("".join(json.dumps(result) + "\n" for result in results))
    return seconds, results


def cold_seconds(source: Path, effort: str) -> float:
    """What an empty cache adds to a command."""
    with TemporaryDirectory() as cache, patch.dict(os.environ, EVOKER_CACHE=cache):
        cold, warm = (cpu_seconds(source, range(1), effort, subprocess.DEVNULL) for _ in range(2))
    return cold - warm


def plain_adapt_seconds(sources: list[Path], latent: int, batches: int) -> list[float]:
    """For one latent of each source. ADAPT scores about as many candidates for any."""
    from quality import plain_adapt, timed

    import evoker

    seconds = []
    for source in sources:
        latents = evoker.load(source)[[latent]]
        _, meter = timed(latents, "adapt", prompts=1)
        seconds.append(plain_adapt(latents, meter, batches))
    return seconds


def with_error(values: list[float]) -> str:
    error = stdev(values) / len(values) ** 0.5 if len(values) > 1 else float("nan")
    return f"{fmean(values):.3f} ± {error:.3f}"


def compare(args: argparse.Namespace) -> None:
    args.out.mkdir(parents=True, exist_ok=True)
    judged = range(args.first, args.first + args.count)
    plain = fmean(plain_adapt_seconds(args.sources, args.first, args.batches)) if args.batches else float("nan")
    print(f"plain ADAPT: {plain:.0f} s a latent", flush=True)
    for effort in args.efforts:
        seconds, best = [], []
        for source in args.sources:
            own_seconds, results = search(source, judged, effort, args.out)
            seconds += own_seconds
            best += [result["prompts"][0] for result in results]
        figures = [
            f"{fmean(seconds):.3f} s a latent",
            f"{plain / fmean(seconds):.0f} times as fast",
            f"ratio {with_error([prompt['ratio'] or 0 for prompt in best])}",
            f"cross-entropy {with_error([prompt['cross_entropy'] for prompt in best])}",
        ]
        if args.cold:
            figures.append(f"cold +{cold_seconds(args.sources[-1], effort):.0f} s")
        print(f"{effort}: {', '.join(figures)}", flush=True)


def host(efforts: list[str]) -> None:
    import torch
    import transformers

    import evoker
    from evoker.model.stand_in import numbered_words

    torch.manual_seed(0)
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=TINY_VOCABULARY, **TINY)).eval()
    directions = torch.randn(1024, TINY["hidden_size"])
    latents = evoker.load(directions, model, tokenizer=numbered_words(TINY_VOCABULARY), layer=2, dtype="float32")
    for effort in efforts:
        count = 8 * CALLS[effort]
        evoker.visualize(latents[0], effort=effort)
        began = time.process_time()
        evoker.visualize(latents[:count], effort=effort)
        print(f"{effort}: {(time.process_time() - began) / count:.4f} s a latent, for {count} latents", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sources", nargs="*", type=Path, help="SAE folders with their top examples")
    parser.add_argument("--efforts", nargs="+", choices=CALLS, default=list(CALLS))
    parser.add_argument("--first", type=int, default=32, help="the first latent that is judged")
    parser.add_argument("--count", type=int, default=32, help="of judged latents in each source")
    parser.add_argument("--batches", type=int, default=6, help="of each kind of pass, to time plain ADAPT on")
    parser.add_argument("--cold", action="store_true", help="also time a first call, on the last source")
    parser.add_argument("--out", type=Path, default=Path("results"), help="a folder for the results, as JSON Lines")
    parser.add_argument("--host", action="store_true")
    arguments = parser.parse_args()
    if arguments.host:
        host(arguments.efforts)
    elif arguments.sources:
        compare(arguments)
    else:
        parser.error("give SAE folders, or --host")
