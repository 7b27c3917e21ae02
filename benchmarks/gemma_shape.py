"""Gemma 2 2B's shape with random weights, for a GPU. It downloads nothing and needs no SAELens.

Random weights time the engine truly, but not lazy fluency, which depends on real activations.
"""

import numpy as np
import plain
import torch
import transformers
from meter import matmul_rate, metered, peak_gib, seconds

import evoker
from evoker.engine import Job, Read, runtime_of, schedule
from evoker.model.stand_in import numbered_words


def build(device: str, **shape):
    config = transformers.Gemma2Config(**shape)
    with torch.device(device):
        dtype = torch.bfloat16 if device == "cuda" else torch.float32
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=dtype, attn_implementation="eager")
    return model.eval().requires_grad_(False), numbered_words(config.vocab_size)


def one_step(rng: np.random.Generator, vocabulary: int) -> list[tuple[int, ...]]:
    """As many candidates as a step of ADAPT: 32 one-token swaps of each of 15 parents."""
    prompts = rng.integers(4, vocabulary, (15, 10)).repeat(32, 0)
    prompts[np.arange(len(prompts)), rng.integers(10, size=len(prompts))] = rng.integers(4, vocabulary, len(prompts))
    return [(2, *prompt) for prompt in prompts.tolist()]


def scoring(model, latents, layer: int, count: int, rounds: int) -> str:
    engine = runtime_of(latents.dictionary.model).engine("search")
    sites = (latents.dictionary.site,)
    rng = np.random.default_rng(0)
    for _ in range(2):  # the first is a warm-up
        steps = [one_step(rng, model.config.vocab_size) for _ in range(count * rounds)]
        took = seconds(lambda steps=steps: list(schedule(engine, (Job(iter(Read(p, sites))) for p in steps), count)))
    candidates = [prompt for step in steps for prompt in step]
    slow = plain.search(model, layer, {"fluency": candidates}, batches=3)
    graphs = f", graphs {engine.graphs.failure or 'on'}" if engine.graphs else ""
    return f"{count} latents: {len(candidates) / took:,.0f} candidates/s (plain {len(candidates) / slow:,.0f}){graphs}"


def run(device: str = "cuda", shape=(), layers=(12, 22), sizes=(32, 64, 16_384), rounds=20, brief=()) -> None:
    """The other arguments shrink it, so that the tests can follow it on a CPU."""
    model, tokenizer = build(device, **dict(shape))
    rows = torch.randn(sizes[2], model.config.hidden_size, generator=torch.Generator().manual_seed(0))
    middle = evoker.load(torch.nn.functional.normalize(rows), model, tokenizer=tokenizer, layer=layers[0])
    late, rate = evoker.load(rows, middle, layer=layers[1]), matmul_rate(model.device, model.dtype)
    print(f"{torch.cuda.get_device_name() if device == 'cuda' else device}: {rate / 1e12:.3g} TFLOP/s in {model.dtype}")
    for count in (1, sizes[0]):
        print("scoring,", scoring(model, middle, layers[0], count, max(2, rounds // count)), flush=True)

    def report(name: str, work, count: int, slow) -> None:
        with metered() as meter:
            work()
        figures = (
            f"{meter.seconds:.2f} s, {meter.seconds / count:.3g} s a latent, {slow(meter) / meter.seconds:.1f}x plain"
        )
        print(
            f"{name} of {count:,}: {figures}, {meter.flops / meter.seconds / rate:.0%} of matmul, {peak_gib():.1f} GiB"
        )

    def searching(method: str, count: int) -> None:
        settings = dict(brief).get(method.partition(":")[0], {})
        replayed = lambda meter: plain.search(model, layers[0], meter.prompts, batches=3)  # noqa: E731
        report(method, lambda: evoker.visualize(middle[:count], method, **settings), count, replayed)

    print(f"seeds: {seconds(lambda: evoker.visualize(middle[0], **dict(brief).get('evoke', {}) | {'steps': 0})):.1f} s")
    searching("adapt", sizes[0])
    searching("evoke", sizes[1])
    searching("evoke:effort=instant", sizes[2])
    evoker.scan(late[: sizes[1]])
    report("scan", lambda: evoker.scan(late), len(late), lambda _: plain.scan(model, late, layers[1], 256))
