"""Time every feature, in Python and on the command line.

    python benchmarks/run.py [FEATURE...]     a sample of models, layers, latents and lengths
    python benchmarks/run.py --gemma          Gemma 2 2B's shape with random weights, on a GPU

Each case has a process of its own. A Python time leaves out loading; a command's time is the whole process.
"""

import argparse
import multiprocessing
import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

# As the command line sets them, before torch is imported.
os.environ |= {"THP_MEM_ALLOC_ENABLE": "1", "HF_HUB_DISABLE_PROGRESS_BARS": "1", "TRANSFORMERS_VERBOSITY": "error"}
os.environ |= {"LRU_CACHE_CAPACITY": "64", "ONEDNN_PRIMITIVE_CACHE_CAPACITY": "64"}


def in_python(case, folder: Path):
    from cases import SEARCHES
    from meter import matmul_rate, metered, peak_gib

    from evoker.engine import runtime_of

    latents = case.load(folder)
    model = latents.dictionary.model
    searches = case.feature in (*SEARCHES, "edit", "elicit", "explain")
    dtype = runtime_of(model).search_dtype if searches else model.network.dtype
    with metered() as meter:
        case.in_python(latents, folder)
    memory, slow = peak_gib(), case.plain_seconds(latents, meter, dtype)
    return meter.seconds, memory, slow, meter.flops / matmul_rate(model.device, dtype)


def run_command(arguments: list[str], output=subprocess.DEVNULL):
    """`evoker` in a process of its own. Gives the resources that it used."""
    process = subprocess.Popen([sys.executable, "-m", "evoker", *arguments], stdout=output, stderr=subprocess.PIPE)
    messages = process.stderr.read()
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(messages.decode())
    return usage


def as_command(arguments: list[str]) -> tuple[float, float]:
    began = time.perf_counter()
    usage = run_command(arguments)
    return time.perf_counter() - began, usage.ru_maxrss / 2**20


def show(name: str, interface: str, took: float, memory: float, slow: float | None = None, at_limit: float = 0) -> None:
    """`at_limit` is the time that the matmul work would take at the machine's measured rate."""
    ratio, share = f"{slow / took:.1f}x" if slow else "", f"{at_limit / took:.0%}" if at_limit else ""
    print(f"{name:38} {interface:8}{took:8.2f}{ratio:>8}{share:>7}{memory:6.1f}", flush=True)


def grid(features: list[str]) -> None:
    print(
        f"{'feature  model   layer latents tokens':38} {'through':8}{'seconds':>8}{'plain':>8}{'matmul':>7}{'GiB':>6}"
    )
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["cases", "meter", "evoker.report.views"])
    with context.Pool(1, maxtasksperchild=1) as pool:  # this process stays small, since a child's peak counts it
        start_up, cases = pool.apply(listed, [features])
        for arguments in start_up:
            show(f"start-up {arguments[0]}", "command", *as_command(arguments))
        for place, name, also_command in cases:
            with TemporaryDirectory() as folder:
                figures, arguments = pool.apply(measured, [place, Path(folder)])
                show(name, "Python", *figures)
                if also_command:
                    show(name, "command", *as_command(arguments), *figures[2:])


def listed(features: list[str]):
    from cases import CASES, START_UP

    cases = [
        (i, str(case), case.also_command) for i, case in enumerate(CASES) if not features or case.feature in features
    ]
    return START_UP if not features or "start-up" in features else [], cases


def measured(place: int, folder: Path):
    from cases import CASES

    return in_python(CASES[place], folder), CASES[place].command(folder)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("features", nargs="*", help="such as quick, gcg, scan or start-up; all by default")
    parser.add_argument("--gemma", action="store_true")
    args = parser.parse_args()
    sys.path += [
        str(Path(__file__).parents[1] / name) for name in ("src", ".gpu-packages")
    ]  # it runs from a bare clone
    os.environ["PYTHONPATH"] = os.pathsep.join(sys.path)
    if args.gemma:
        import gemma_shape

        gemma_shape.run()
    else:
        grid(args.features)
