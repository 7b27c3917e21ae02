"""The real graphs, kernels and allocator. These are skipped without a CUDA device, and download nothing."""

import copy

import pytest
import torch
from conftest import assert_close, plain
from torch.nn.attention import SDPBackend

import evoker
from evoker.engine import attention, compiling, graphs, runtime_of
from evoker.latents import encoder

pytestmark = pytest.mark.cuda
FAMILIES = ["tiny-gpt2", "neox", "llama", "qwen3", "gemma2", "gemma3"]
ROWS = torch.randn(16, 32, generator=torch.Generator().manual_seed(1))


def on(device, name, dtype=torch.float32, **options):
    model, tokenizer = plain(name)
    return evoker.load(ROWS, copy.deepcopy(model).to(device, dtype), tokenizer=tokenizer, layer=1, **options)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("name", FAMILIES)
def test_graphs_are_recorded_and_every_check_holds(name, dtype, monkeypatch):
    monkeypatch.setenv(compiling.VARIABLE, "0")
    latents = on("cuda", name, dtype)
    checks = {check.name: check for check in evoker.doctor(latents).checks}
    assert all(check.holds for check in checks.values())
    assert checks["graphs"].on
    assert runtime_of(latents.dictionary.model).engine("search").graphs.replays > 0


def test_compiled_kernels_hold(monkeypatch):
    monkeypatch.setenv(compiling.VARIABLE, "1")
    checkup = evoker.doctor(on("cuda", "gemma2", torch.bfloat16))
    assert checkup.holds
    assert not attention.explicit_attention.failure


@pytest.mark.parametrize("name", FAMILIES)
def test_every_verb_gives_what_a_cpu_gives(name):
    gpu, cpu = (on(device, name, dtype=torch.float32) for device in ("cuda", "cpu"))
    best = evoker.explain(gpu[0], steps=4).prompts[0]
    assert_close(best.activation, evoker.score(cpu[0], best.text).activation, 1e-3)
    assert_close(*([effect.ace for effect in evoker.scan(x, strength=9)] for x in (gpu, cpu)), 1e-3)
    assert_close(*([one.top or 0 for one in evoker.examples(x, ["The weather today"])] for x in (gpu, cpu)), 1e-3)
    assert runtime_of(gpu.dictionary.model).identity.weights == runtime_of(cpu.dictionary.model).identity.weights


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_grouped_masked_attention_has_a_fused_kernel(dtype, monkeypatch):
    monkeypatch.setattr(attention, "_GPU_KERNELS", [SDPBackend.EFFICIENT_ATTENTION])
    shapes = [3, 8, 32, 64], [3, 2, 45, 64], [3, 2, 45, 64], [3, 1, 32, 45]
    inputs = [torch.randn(shape, generator=torch.Generator().manual_seed(0)).to(dtype) for shape in shapes]
    actual = attention._fused_attention(*(x.cuda() for x in inputs), 0.125)
    assert_close(actual.cpu(), attention._fused_attention(*inputs, 0.125), 0.02)


def test_a_failed_capture_puts_the_stream_back():
    recorder, stream, x = graphs.Graphs(), torch.cuda.current_stream(), torch.ones(3, device="cuda")
    for _ in range(graphs.SEEN + 1):
        (doubled,) = recorder.run("waits", lambda x: [x * (x.sum().item() / 1.5)], [x])
    assert recorder.failure.startswith("recording failed")
    assert torch.cuda.current_stream() == stream
    assert doubled.tolist() == [2, 2, 2]


def test_a_real_out_of_memory_shrinks_the_passes():
    engine = runtime_of(on("cuda", "llama").dictionary.model).engine("exact")
    most, total = engine.budget.tokens, torch.cuda.mem_get_info()[1]
    engine.retry_on_oom(lambda: torch.empty(2 * total if engine.budget.tokens == most else 1, device="cuda"))
    assert engine.budget.tokens == most // 2


def test_an_sae_stays_on_the_cpu_and_release_gives_memory_back(monkeypatch):
    monkeypatch.setattr(encoder, "_ON_DEVICE", 1024)  # so that all of it goes through in pieces
    latents = on("cuda", "llama")
    expected = [one.values for one in evoker.score(on("cpu", "llama"), "The weather")]
    assert_close([one.values for one in evoker.score(latents, "The weather")], expected, 1e-3)
    assert latents.dictionary.encoder.weight.is_cpu
    evoker.explain(latents[0], steps=2)
    held = torch.cuda.memory_allocated()
    evoker.release(latents)
    assert torch.cuda.memory_allocated() < held
