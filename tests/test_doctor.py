"""`evoker doctor` passes on a sound machine, and fails on each fault that we put in."""

import json

import pytest
import torch
from conftest import directions
from test_kernels import traced

import evoker
from evoker.engine import attention, compiling, fusion, graphs, hardware, interventions, prefix_cache, runtime_of
from evoker.model import loading

PATHS = ["prefix sharing", "16-bit search", "fused kernels", "graphs", "compiling", "interventions"]


@pytest.fixture
def everything_on(monkeypatch):
    """With traces for graphs and a compiler that only traces."""
    monkeypatch.setattr("evoker.model.precision.has_fast_bfloat16", lambda _: True)
    monkeypatch.setattr(hardware, "why_no_graphs", lambda _: None)
    monkeypatch.setattr(graphs.Graphs, "_record", traced)
    monkeypatch.setattr(compiling, "why_off", lambda *_: None)
    monkeypatch.setattr(compiling, "_compile", lambda function: function)
    monkeypatch.setattr("evoker.engine.checkup._rate", lambda *_: 1.0)


def failing(checkup):
    return [check.name for check in checkup.checks if not check.holds]


def test_with_no_source_it_downloads_nothing_and_says_why_paths_are_off(run, monkeypatch):
    monkeypatch.setattr(loading, "fetch", None)
    monkeypatch.delenv(compiling.VARIABLE, raising=False)
    code, out, _ = run("doctor", "--device", "cpu", "--dtype", "float32")
    lines = {line[:16].strip(): line[16:].split(None, 1) for line in out.splitlines()}
    assert code == 0
    assert [lines[name][0] for name in PATHS] == ["on", "off", "on", "off", "off", "on"]
    assert (lines["16-bit search"][1], lines["graphs"][1]) == ("you chose float32", "they need a CUDA device")
    assert "prompts of 10 tokens a second" in out
    assert "Memory: weights 0.05 GB" in out


def test_every_path_holds_when_it_is_on(everything_on):
    checkup = evoker.doctor(directions("gemma2"))
    assert [(check.name, check.on, check.holds) for check in checkup.checks] == [(name, True, True) for name in PATHS]
    assert all(check.error is not None for check in checkup.checks)


@pytest.mark.parametrize("name", ["gpt2", "pythia", "smollm2"])
def test_it_holds_on_real_models(name, monkeypatch):
    monkeypatch.setattr("evoker.engine.checkup._rate", lambda *_: 1.0)
    assert not failing(evoker.doctor(directions(name, layer=4)))


def test_a_model_that_bfloat16_spoils_is_searched_in_float32(everything_on):
    model = directions("pythia").dictionary.model
    runtime = runtime_of(model)
    assert runtime.engine("search").dtype == torch.float32
    assert "activations are off by" in runtime.describe()["16-bit search"]


def test_a_model_that_cannot_share_prefixes_is_no_fault():
    checkup = evoker.doctor(directions("bloom"))
    assert checkup.holds
    assert (checkup.checks[0].on, checkup.checks[0].error < 1e-4) == (False, True)


def stale(_, function, buffers):
    outputs = function(*buffers)
    return lambda: outputs


def scaled(function, factor):
    return lambda *args, **kwargs: function(*args, **kwargs) * factor


def unmasked(tree, window, like, mask=attention.Tree.mask):
    return torch.zeros_like(mask(tree, window, like))


def shuffled(states, nodes, at=prefix_cache.States.at):
    return at(states, nodes[::-1])


def only_in_16_bits(function):
    return lambda q, *rest: function(q, *rest) * (-1 if q.dtype == torch.bfloat16 and len(q) > 1 else 1)


FAULTS = {
    "a mask that hides nothing": ("prefix sharing", attention.Tree, "mask", unmasked),
    "cached keys out of order": ("prefix sharing", prefix_cache.States, "at", shuffled),
    "a wrong 16-bit kernel": (
        "16-bit search",
        attention,
        "explicit_attention",
        only_in_16_bits(attention.explicit_attention),
    ),
    "a wrong norm": ("fused kernels", fusion, "_fused_norm", lambda norm: scaled(norm.forward, 1.05)),
    "a graph that ignores its inputs": ("graphs", graphs.Graphs, "_record", stale),
    "a miscompiled function": ("compiling", compiling, "_compile", lambda function: scaled(function, 1.5)),
    "a residual from the wrong layer": (
        "interventions",
        interventions,
        "Resume",
        lambda layer, residual, make=interventions.Resume: make(layer, residual.flip(0)),
    ),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_an_injected_fault_is_found(fault, everything_on, monkeypatch):
    path, *patch = FAULTS[fault]
    if path == "prefix sharing":
        monkeypatch.setattr(hardware, "why_no_graphs", lambda _: "they would replace the prefix cache")
    monkeypatch.setattr(*patch)
    assert path in failing(evoker.doctor(directions("gemma2")))


def test_a_mismatch_exits_with_1(run, tiny, monkeypatch):
    monkeypatch.setattr(*FAULTS["a wrong norm"][1:])
    code, out, messages = run("doctor", "neurons", *tiny, "--json")
    assert (code, json.loads(out)["holds"]) == (1, False)
    assert "fused kernels" in messages.splitlines()[-1]
    assert "fused kernels   MISMATCH" in run("doctor", "neurons", *tiny)[1]
