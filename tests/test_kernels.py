"""The paths that depend on the hardware. A GPU's are followed as far as a CPU allows."""

import copy
from importlib import import_module
from pathlib import Path

import pytest
import torch
from conftest import BRIEF, assert_close, directions, plain
from torch.fx.experimental.proxy_tensor import make_fx

import evoker
from evoker.engine import Engine, attention, compiling, fusion, graphs, hardware, head, matmul, runtime_of, skipping
from evoker.model import FINAL, Site


@pytest.mark.parametrize(("rows", "outputs"), [(1, 512), (128, 512), (129, 512), (200, 2**14)])
@pytest.mark.parametrize("transposed", [False, True])
def test_either_back_end_gives_the_same_product_and_gradient(rows, outputs, transposed):
    generator = torch.Generator().manual_seed(0)
    x, weight, bias = (torch.randn(shape, generator=generator) for shape in ([1, rows, 512], [outputs, 512], [outputs]))
    weight = weight.T.contiguous().T if transposed else weight
    ours, theirs = (
        product(x.requires_grad_(), weight, bias) for product in (matmul.linear, torch.nn.functional.linear)
    )
    assert_close(ours, theirs, 1e-5)
    assert_close(*(torch.autograd.grad(y.square().sum(), x)[0] for y in (ours, theirs)), 1e-5)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("name", ["llama", "gemma2", "qwen3"])
def test_fused_norms_keep_each_familys_gain(name, dtype):
    model, generator = copy.deepcopy(plain(name)[0]).to(dtype).requires_grad_(False), torch.Generator().manual_seed(0)
    norms = [part for part in model.modules() if type(part).__name__.endswith("RMSNorm")]
    for norm in norms:
        norm.weight.copy_(torch.randn(norm.weight.shape, generator=generator))
    inputs = [torch.randn(2, 3, len(norm.weight), generator=generator).to(dtype) for norm in norms]
    expected = [norm(x) for norm, x in zip(norms, inputs, strict=True)]
    fusion.fuse(model)
    for norm, x, y in zip(norms, inputs, expected, strict=True):
        assert "forward" in vars(norm)
        assert_close(norm(x), y, 4 * torch.finfo(dtype).eps)


@pytest.mark.parametrize("name", ["tiny-gpt2", "neox", "llama", "mistral", "qwen2", "qwen3", "gemma2", "gemma3"])
def test_no_pass_waits_for_the_device(name):
    """A tensor on the meta device has no values, so any step that would read one back raises."""
    engine = Engine(directions(name).dictionary.model, torch.float32)
    (batch,) = engine.batches([(0, 5, 6, 7), (0, 5, 8)])
    engine.network.inner_sites(1)
    engine.network.module.to("meta")
    for part in engine.network.module.modules():
        vars(part).pop("forward", None)
    engine.device = engine.network.device = torch.device("meta")
    (hidden,) = engine.read(batch, [Site("resid_post", 1)], at_last=[Site("resid_post", 1)])
    assert engine.read(batch, [FINAL], skipping.Resume(2, hidden))[0].shape == (5, 32)


def traced(_, function, buffers):
    """Like a CUDA graph, a trace fixes everything that does not come from its input buffers."""
    graph = make_fx(lambda *inputs: function(*inputs))(*buffers)
    return lambda: graph(*buffers)


def found(name):
    results = evoker.visualize(
        directions(name, dtype="float32")[0], "gcg", trajectory=True, **BRIEF["gcg"] | {"iterations": 6}
    )
    return [value for step in results.trajectory for value in step.values]


@pytest.mark.parametrize("name", ["tiny-gpt2", "gemma2"])
def test_recorded_passes_give_the_same_search(name, monkeypatch):
    expected, latents = found(name), directions(name, dtype="float32")
    evoker.release(latents)
    monkeypatch.setattr(hardware, "why_no_graphs", lambda _: None)
    monkeypatch.setattr(graphs.Graphs, "_record", traced)
    assert_close(found(name), expected)
    recorded = runtime_of(latents.dictionary.model).engine("search").graphs
    assert recorded.replays > 0
    assert recorded.failure is None


def test_a_graph_that_ignores_its_inputs_is_not_used(monkeypatch, caplog):
    def stale(_, function, buffers):
        outputs = function(*buffers)
        return lambda: outputs

    expected = found("llama")
    monkeypatch.setattr(hardware, "why_no_graphs", lambda _: None)
    monkeypatch.setattr(graphs.Graphs, "_record", stale)
    assert_close(found("llama"), expected)
    assert "without CUDA graphs: a recorded pass gave other values" in caplog.text


def test_compiled_functions_are_whole_graphs_with_the_same_values(monkeypatch):
    latents, compiled = directions("gemma2"), {}
    expected = [effect.ace for effect in evoker.scan(latents)]

    def compile_(function):
        return compiled.setdefault(function, torch.compile(function, dynamic=True, fullgraph=True, backend="eager"))

    monkeypatch.setenv(compiling.VARIABLE, "1")
    monkeypatch.setattr(compiling, "_compile", compile_)
    assert_close([effect.ace for effect in evoker.scan(latents)], expected)
    assert len(compiled) == 2
    assert not attention.explicit_attention.failure
    assert not head.summed_softmax.failure


def test_packed_weights_give_the_same_product_and_gradient():
    layer = copy.deepcopy(plain("gpt2")[0].transformer.h[0].mlp.c_fc).requires_grad_(False)
    x = torch.randn(1, 7, 768, generator=torch.Generator().manual_seed(0), requires_grad=True)
    expected = layer(x)
    matmul.route_linears(layer)
    actual = [layer(x) for _ in range(matmul.before_packing(torch.float32) + 1)][-1]
    assert_close(actual, expected, 1e-5)
    assert_close(*(torch.autograd.grad(y.square().sum(), x)[0] for y in (actual, expected)), 1e-5)


@pytest.mark.parametrize("key_heads", [1, 2, 4])
def test_the_gpus_form_of_grouped_attention_gives_the_same(key_heads):
    generator = torch.Generator().manual_seed(0)
    shapes = [3, 4, 5, 8], [3, key_heads, 7, 8], [3, key_heads, 7, 6], [3, 1, 5, 7]
    q, k, v, mask = (torch.randn(shape, generator=generator) for shape in shapes)
    expected = torch.nn.functional.scaled_dot_product_attention(q, k, v, mask, scale=0.3, enable_gqa=True)
    assert_close(attention.attention_without_gqa(q, k, v, mask, 0.3), expected, 1e-6)


def test_the_gpu_benchmark_runs_at_a_small_size(monkeypatch, capsys):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "benchmarks")
    shape = {"vocab_size": 600, "hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 3, "head_dim": 8}
    import_module("gemma_shape").run("cpu", shape, layers=(1, 1), sizes=(2, 2, 8), rounds=2, brief=BRIEF)
    lines = capsys.readouterr().out.splitlines()
    searches = "adapt", "evoke", "evoke:effort=instant"
    assert [line.split()[0] for line in lines[1:]] == ["scoring,", "scoring,", "seeds:", *searches, "scan"]
