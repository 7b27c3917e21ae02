"""What shortens a start gives what the long way gives."""

import json
import subprocess
import sys
from types import SimpleNamespace

import huggingface_hub
import pytest
import safetensors.torch
import torch
from huggingface_hub import constants
from sae_lens.loading.pretrained_saes_directory import get_pretrained_saes_directory
from test_sources import make_sae
from transformer_lens.tools.model_registry.registry_io import resolve_model_alias

from evoker import cache
from evoker.engine import runtime_of
from evoker.engine.tensor_cache import cached_tensor
from evoker.latents import saelens, saelens_plain
from evoker.model import Model, load_model
from evoker.model.downloaded import cache_options

COMMIT = "0" * 40


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("EVOKER_CACHE", str(tmp_path / "cache"))


def printed_by(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout


def test_the_quick_import_gives_the_same_transformers_and_leaves_scipy_usable():
    show = "import transformers.models as m; print(sorted(dir(m)))"
    quick = "import gc, sys; from evoker.cli.startup import import_libraries; import_libraries()"
    check = "assert gc.isenabled() and 'scipy' not in sys.modules; import scipy.stats, sae_lens"
    assert printed_by(f"{quick}; {show}; {check}") == printed_by(show)


@pytest.mark.parametrize("tensor", [torch.randn(3, 5).bfloat16().T, torch.arange(7), torch.ones(0, 2), torch.ones(())])
def test_a_cached_tensor_is_safetensors_and_outlives_edits_and_damage(tensor, empty_cache):
    path = cache.path_of("shelf", 1)
    cached_tensor("shelf", 1, tensor.clone)
    assert torch.equal(safetensors.torch.load(path.read_bytes()[cache.DIGEST :])["tensor"], tensor)
    cached_tensor("shelf", 1, pytest.fail).zero_()
    again = cached_tensor("shelf", 1, pytest.fail)
    assert torch.equal(again, tensor) and again.dtype == tensor.dtype and again.data_ptr() % 64 == 0
    for damaged in (b"", path.read_bytes()[:-1]):
        path.write_bytes(damaged)
        assert torch.equal(cached_tensor("shelf", 1, tensor.clone), tensor)
        assert torch.equal(cached_tensor("shelf", 1, pytest.fail), tensor)


def test_remembered_tables_equal_their_packages_own(empty_cache):
    expected = {name: vars(entry) for name, entry in get_pretrained_saes_directory().items()}
    for _ in range(2):
        saelens.directory.cache_clear()
        assert {name: vars(entry) for name, entry in saelens.directory().items()} == expected
    assert list(cache.folder().glob("tables/*"))
    assert saelens.hub_id("gemma-2-2b") == resolve_model_alias("gemma-2-2b") == "google/gemma-2-2b"


@pytest.mark.parametrize("kind", ["standard", "gated", "jumprelu", "topk", "rescaled"])
def test_only_a_plain_sae_is_read_without_saelens(kind, tmp_path):
    """`test_activations_equal_saelens` holds its values."""
    make_sae(kind).save_model(tmp_path)
    config = json.loads((tmp_path / "cfg.json").read_text())
    weights = tmp_path / saelens.WEIGHTS
    assert saelens_plain.load(config, weights)
    for change in ({"new": 1}, {"d_sae": 5}, {"metadata": {}}, {"normalize_activations": "expected_average_only_in"}):
        assert saelens_plain.load(config | change, weights) is None


def test_a_fact_is_remembered_only_for_the_same_tensors(tiny_folder, empty_cache):
    def recall(model, fresh):
        with model.in_use():
            return runtime_of(model).identity.remembered("fact", lambda: fresh)

    first, same, other_buffer, other_weight = (load_model(tiny_folder) for _ in range(4))
    other_buffer.network.module.register_buffer("scale", torch.ones(1))
    other_weight.network.embedding.weight.data = other_weight.network.embedding.weight + 1
    passed_in = Model(first.network.module, first.tokens.tokenizer, "tiny", exact=False)
    models = first, same, other_buffer, other_weight, passed_in
    assert [recall(model, i) for i, model in enumerate(models)] == [0, 0, 2, 3, 4]


def test_the_hub_is_left_alone_only_if_its_newest_files_are_all_here(tmp_path, monkeypatch):
    root = tmp_path / "models--a--b"
    (root / "refs").mkdir(parents=True)
    (root / "refs/main").write_text(COMMIT)
    (root / "snapshots" / COMMIT).mkdir(parents=True)
    here = ["config.json", "model.safetensors", "tokenizer.json"]
    for file in here:
        (root / "snapshots" / COMMIT / file).touch()
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert cache_options("a/b") == {}

    def options(commit, *others):
        info = SimpleNamespace(sha=commit, siblings=[SimpleNamespace(rfilename=file) for file in [*here, *others]])
        monkeypatch.setattr(huggingface_hub, "model_info", lambda *_, **__: info)
        return cache_options("a/b")

    assert options(COMMIT, "README.md", "onnx/config.json") == {"revision": COMMIT, "local_files_only": True}
    assert options(COMMIT, "chat_template.jinja") == {}
    assert options("1" * 40) == {}
