"""Scans of whole SAEs, beside plain passes and the matmul rate.

python benchmarks/scan.py SAE_FOLDER...
"""

import argparse

import plain
from meter import matmul_rate, metered, peak_gib

import evoker


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sources", nargs="+")
    names = parser.parse_args().sources
    sources = [evoker.load(names[0])]
    sources += [evoker.load(name, sources[0]) for name in names[1:]]
    model = sources[0].dictionary.model
    rate = matmul_rate(model.device, model.network.dtype)
    with metered() as meter:
        for latents in sources:
            evoker.scan(latents)
    memory, whole = peak_gib(), plain.load(model.name, model.device, model.network.dtype)
    slow = sum(plain.scan(whole, latents, latents.dictionary.site.layer) for latents in sources)
    print(
        f"{sum(map(len, sources)):,} latents: {meter.seconds:.1f} s, {slow / meter.seconds:.1f}x plain,"
        f" {meter.flops / meter.seconds / rate:.0%} of matmul ({rate / 1e12:.3g} TFLOP/s), {memory:.1f} GiB"
    )


if __name__ == "__main__":
    main()
