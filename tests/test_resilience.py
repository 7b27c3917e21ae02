"""Long runs that are killed, fill their disk, lose workers, or run on models that are offloaded or quantised."""

import gc
import json
import multiprocessing
import os
import random
import resource
import signal
import socket
import subprocess
import sys
import time
import tracemalloc
from itertools import count
from pathlib import Path
from unittest.mock import Mock

import psutil
import pytest
import ray
import torch
import transformers as tf
from conftest import assert_close, directions, objects, plain

import evoker
from evoker import limits
from evoker.engine import runtime_of, seeds
from evoker.model import loading
from evoker.runs import cluster
from evoker.search.gcg import Gcg

SEARCH = {"method": "gcg", "iterations": 4, "slots": 2, "candidates": 4, "length": 4}


def on_folder(folder, count=64):
    rows = torch.randn(count, 32, generator=torch.Generator().manual_seed(1))
    return evoker.load(rows, folder, layer=1, device="cpu", dtype="float32")


def texts(results):
    return [[prompt.text for prompt in result.prompts] for result in results]


def whole_lines(folder):
    path = folder / "results.jsonl"
    return [line for line in (path.read_bytes() if path.exists() else b"").splitlines(True) if line.endswith(b"\n")]


def search_in_child(model, out, started, room=None):
    torch.set_num_threads(1)
    latents = on_folder(model)
    if room:  # writing past it fails, as on a full disk
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))
    started.set()
    try:
        evoker.visualize(latents, out=out, on_result=lambda _: time.sleep(0.03), **SEARCH)
    except evoker.EvokerError as error:
        os._exit(3 if "Finished results are kept" in str(error) else 1)


def test_ten_kills_and_a_full_disk_lose_and_change_nothing(tiny_folder, tmp_path):
    context, rng, kept = multiprocessing.get_context("forkserver"), random.Random(0), []
    context.set_forkserver_preload(
        ["evoker.report.views", "evoker.verbs.explain", "conftest", "ray", "transformers.models.llama.modeling_llama"]
    )
    for attempt in range(11):
        started, room = context.Event(), sum(map(len, kept)) + 4000 if attempt == 5 else None
        child = context.Process(target=search_in_child, args=(tiny_folder, tmp_path, started, room))
        child.start()
        started.wait()
        if not room:
            target = len(kept) + rng.choice([0, 1, 2, 3, 4])  # 0 falls before the first result
            while len(whole_lines(tmp_path)) < target and child.is_alive():
                time.sleep(0.001)
            time.sleep(rng.random() * 0.04)
            child.kill()
        child.join()
        assert child.exitcode == (3 if room else -signal.SIGKILL)
        assert whole_lines(tmp_path)[: len(kept)] == kept
        kept = whole_lines(tmp_path)
    assert 0 < len(kept) < 64
    resumed = evoker.visualize(on_folder(tiny_folder), out=tmp_path, **SEARCH)
    assert whole_lines(tmp_path)[: len(kept)] == kept
    assert sorted(json.loads(line)["latent"] for line in whole_lines(tmp_path)) == list(range(64))
    assert texts(resumed) == texts(evoker.visualize(on_folder(tiny_folder), **SEARCH))


def mortal(notes):
    """A local class, so that it is sent to workers whole."""

    class Mortal(Gcg):
        notes: str

        def run(self, search):
            latent, marker = search.objective.latents[0].index, Path(self.notes, "killed")
            Path(self.notes, f"worker {os.getpid()} {id(search.engine.model)}").touch()
            if latent == 9 and not marker.exists():
                marker.touch()
                os.kill(os.getpid(), signal.SIGKILL)
            return super().run(search)

    return Mortal(notes=str(notes))


def test_two_workers_finish_when_one_is_killed_and_listen_on_loopback_only(tiny_folder, tmp_path, caplog):
    def look(_):
        family = [psutil.Process(), *psutil.Process().children(recursive=True)]
        ours = {process.pid for process in family}
        listening.update(c.laddr.ip for c in psutil.net_connections() if c.status == "LISTEN" and c.pid in ours)
        commands.update(
            " ".join(process.info["cmdline"] or ())
            for process in psutil.process_iter(["cmdline"])
            if process.pid in ours
        )

    latents, listening, commands = on_folder(tiny_folder, 16), set(), set()
    settings = SEARCH | {"method": mortal(tmp_path)}
    results = evoker.visualize(latents, out=tmp_path / "run", workers=2, on_result=look, **settings)
    assert "A worker was lost" in caplog.text
    assert len(whole_lines(tmp_path / "run")) == 16
    assert texts(results) == texts(evoker.visualize(latents, **SEARCH))
    models = [path.name.split()[1] for path in tmp_path.glob("worker *")]
    assert 2 <= len(models) == len(set(models))  # no process had a second model
    assert listening <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}
    assert not any("dashboard.py" in command for command in commands)
    assert not ray.is_initialized()


def test_an_address_with_no_cluster_is_refused_at_once(tiny_folder):
    with socket.socket() as ours:  # bound and not listening
        ours.bind(("127.0.0.1", 0))
        for address in (f"127.0.0.1:{ours.getsockname()[1]}", "local"):
            with pytest.raises(evoker.EvokerError, match="Cannot join"):
                evoker.scan(on_folder(tiny_folder), ray_address=address)


def test_joining_a_running_ray_and_a_changed_model_is_refused(tiny_folder):
    latents = evoker.load("neurons:1", tiny_folder, device="cpu")[:8]
    address = cluster.start_local(2).address_info["gcs_address"]
    try:
        command = [sys.executable, "-m", "evoker", "scan", "neurons:1", "0-7", "--model", tiny_folder, "--json"]
        loopback = os.environ | {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "CUDA_VISIBLE_DEVICES": ""}
        joined = subprocess.run([*command, "--ray-address", address], env=loopback, capture_output=True, text=True)
        assert joined.returncode == 0, joined.stderr
        assert_close([line["ace"] for line in objects(joined.stdout)], [e.ace for e in evoker.scan(latents)])
        latents.dictionary.model.network.head.weight.data.mul_(2)
        with pytest.raises(evoker.EvokerError, match="differs from this one"):
            evoker.scan(latents, workers=1)
        assert ray.is_initialized()
    finally:
        ray.shutdown()
    with pytest.raises(evoker.EvokerError, match="load the model by name"):
        evoker.scan(directions("gemma2"), workers=1)


def growth(search):
    """Bytes that our own code holds at step 295 beyond step 75. Python's free lists and other threads are left out."""
    steps, held, ours = count(1), [], tracemalloc.Filter(True, f"{evoker.__path__[0]}/*")

    def note(*_):
        if next(steps) in (75, 295):
            gc.collect()
            held.append(sum(trace.size for trace in tracemalloc.take_snapshot().filter_traces([ours]).traces))

    tracemalloc.start()
    with evoker.progress.listening(note):
        search()
    tracemalloc.stop()
    return held[1] - held[0]


def test_memory_is_flat_over_300_steps_and_forgetting_changes_nothing(monkeypatch):
    latent = directions("llama", layer=0)[0]
    settings = SEARCH | {"iterations": 300, "slots": 1, "candidates": 16, "length": 6}
    expected = evoker.visualize(latent, **settings | {"iterations": 40, "penalty": 0.1})
    remembering = growth(lambda: evoker.visualize(latent, **settings))
    monkeypatch.setattr("evoker.search.state.MEMORY", 200)
    monkeypatch.setattr("evoker.search.template.REMEMBERED", 200)
    assert texts([evoker.visualize(latent, **settings | {"iterations": 40, "penalty": 0.1})]) == texts([expected])
    # A step leaves only its line of the trajectory.
    assert growth(lambda: evoker.visualize(latent, **settings)) < 200 * 1000 < remembering


def check_against_its_own_forward_pass(model, tolerance):
    tokenizer, before = plain("llama")[1], {name: (x.device, x.dtype) for name, x in model.named_parameters()}
    ids = torch.tensor([[0, *tokenizer.encode("The weather")]])
    logits = model(ids).logits
    latents = evoker.load(torch.eye(model.config.hidden_size)[:2], model, tokenizer=tokenizer, layer=1)
    result = evoker.explain(latents[0], steps=2)
    hidden = model(torch.tensor([[0, *result.prompts[0].token_ids]]), output_hidden_states=True).hidden_states[2]
    assert_close(result.prompts[0].activation, hidden[0, -1, 0], tolerance)
    assert_close(result.curve[-1].best, result.prompts[0].activation, 0.1)
    assert before == {name: (x.device, x.dtype) for name, x in model.named_parameters()}
    assert torch.equal(model(ids).logits, logits)
    return latents, result


@pytest.mark.parametrize("offloaded", [["model.layers.1"], ["model.embed_tokens", "model.layers.0", "lm_head"]])
def test_a_model_spread_by_device_map(offloaded, tiny_folder, tmp_path):
    parts = [
        "model.embed_tokens",
        *(f"model.layers.{i}" for i in range(3)),
        "model.norm",
        "model.rotary_emb",
        "lm_head",
    ]
    places = {part: "disk" if part in offloaded else "cpu" for part in parts}
    model = tf.AutoModelForCausalLM.from_pretrained(tiny_folder, device_map=places, offload_folder=tmp_path)
    latents, result = check_against_its_own_forward_pass(model, 1e-4)
    whole = evoker.load(torch.eye(32)[:2], tiny_folder, layer=1, device="cpu")
    assert_close(result.effect.ace, evoker.scan(whole[0]).ace)
    assert [one.token_id for one in result.lens] == plain("llama")[0].lm_head.weight[:, 0].topk(5).indices.tolist()
    assert runtime_of(latents.dictionary.model).identity.weights == runtime_of(whole.dictionary.model).identity.weights


@pytest.mark.parametrize("bits", ["load_in_4bit", "load_in_8bit"])
def test_a_quantised_model(bits, tiny_folder, tmp_path):
    config = tf.BitsAndBytesConfig(**{bits: True}, bnb_4bit_quant_type="nf4")
    model = tf.AutoModelForCausalLM.from_pretrained(tiny_folder, quantization_config=config, device_map="cpu")
    check_against_its_own_forward_pass(model, 0.02)
    for part in (model, plain("llama")[1]):
        part.save_pretrained(tmp_path)
    assert evoker.scan(evoker.load("neurons:1", tmp_path, device="cpu")[0]).ace > 0


def test_mps_is_never_chosen_unasked(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    assert [loading.placement(device) for device in (None, "auto")] == ["cpu", "cpu"]


def test_work_past_a_limit_is_refused(monkeypatch):
    latents = directions("llama")
    for name in ("SEARCHED_LATENTS", "SCANNED_LATENTS"):
        monkeypatch.setattr(limits, name, 3)
    for work, cause in (
        (lambda: evoker.visualize(latents), "4, and the limit is 3"),
        (lambda: evoker.scan(latents), "4, and the limit is 3"),
        (lambda: evoker.examples(latents[0], ["text"], context=10**6), "reads at most 2,048"),
        (lambda: evoker.score(latents, "word " * 3000), "reads at most 2,048"),
    ):
        with pytest.raises(evoker.EvokerError, match=cause):
            work()


def test_seed_text_is_sampled_in_smaller_batches_when_memory_runs_out(monkeypatch, tmp_path):
    def generate(engine, prompt, rows, *rest):
        if rows > 100:
            raise torch.OutOfMemoryError
        return real(engine, prompt, rows, *rest)

    def text():
        source = directions("llama").dictionary
        evoker.release(directions("llama"))
        return runtime_of(source.model).seeds(source.lead, (source.site,), 1).text

    real, expected = seeds.generate, text()
    monkeypatch.setenv("EVOKER_CACHE", str(tmp_path))
    monkeypatch.setattr(seeds, "generate", generate)
    actual = text()
    assert (actual == expected).all(1).float().mean() > 0.95  # rounding may tip a draw


def test_memory_that_cannot_be_saved_is_one_line(run, tiny, monkeypatch):
    monkeypatch.setattr(evoker.model.Model, "forward", Mock(side_effect=torch.OutOfMemoryError))
    code, _, messages = run("scan", "neurons", 0, *tiny)
    assert (code, messages.splitlines()[-1][:21]) == (1, "Error: Out of memory.")
