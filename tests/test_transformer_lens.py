"""Sites and SAE conventions against TransformerLens, on which most published SAEs were trained."""

import copy
import functools
from unittest.mock import patch

import pytest
import torch
from conftest import LAYERS, REAL, assert_close, plain
from test_sources import KINDS, TEXT, load, make_sae, values
from transformer_lens.model_bridge import TransformerBridge

import evoker
from evoker.model.sites import HOOKS

PROCESSING = ("center_writing_weights", "fold_ln", "fold_value_biases", "center_unembed")


@functools.cache
def activations(name, bos=True, processing=()):
    """Every hook's tensor on TEXT, [tokens, width]."""
    model, tokenizer = plain(name)
    model, ids = copy.deepcopy(model), [tokenizer.bos_token_id or tokenizer.eos_token_id * (name == "qwen3")] * bos
    model.config.architectures = [type(model).__name__]
    # For a multimodal model it would run pip, to install an image library and with it another torch.
    with torch.no_grad(), patch("transformer_lens.model_bridge.sources.transformers.source.load_modality_processor"):
        bridge = TransformerBridge.boot_transformers(
            REAL.get(name, name), hf_model=model, tokenizer=copy.deepcopy(tokenizer), device="cpu"
        )
        options = {option: option in processing for option in PROCESSING}
        bridge.enable_compatibility_mode(disable_warnings=True, no_processing=not processing, **options)
        cache = bridge.run_with_cache(torch.tensor([ids + tokenizer.encode(TEXT, add_special_tokens=False)]))[1]
    return {hook: x[0].flatten(1) for hook, x in cache.items() if x.ndim > 2}


def check_on_gpt2(sae, bos=True, processing=()):
    hidden = activations("gpt2", bos, processing)[sae.cfg.metadata.hook_name]
    sae.W_enc.data /= len(sae.W_enc) ** 0.5
    expected = sae.encode(hidden)[int(bos) :].detach()
    assert 0 < expected.count_nonzero() < expected.numel()
    torch.testing.assert_close(values(load(sae, "gpt2")), expected, rtol=0, atol=1e-3)


@pytest.mark.parametrize("normalise", ["none", "layer_norm", "constant_norm_rescale"])
@pytest.mark.parametrize("subtract", [False, True])
@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_and_convention_on_gpt2(kind, subtract, normalise):
    hooks = {"hook_name": "blocks.2.ln2.hook_normalized", "hook_name_out": "blocks.2.hook_mlp_out"}
    hooks = hooks if "transcoder" in kind else {}
    check_on_gpt2(make_sae(kind, hooks, 768, apply_b_dec_to_input=subtract, normalize_activations=normalise))


def test_no_bos_on_gpt2():
    check_on_gpt2(make_sae("topk", {"prepend_bos": False}, 768, normalize_activations="layer_norm"), bos=False)


@pytest.mark.parametrize("processing", [PROCESSING[:1], PROCESSING])
@pytest.mark.parametrize("kind", [kind for kind in HOOKS if kind != "mlp_in"])
def test_weight_processing_on_gpt2(kind, processing):
    metadata = {"hook_name": f"blocks.7.{HOOKS[kind]}", "model_from_pretrained_kwargs": dict.fromkeys(processing, True)}
    check_on_gpt2(make_sae("standard", metadata, 3072 if kind == "neurons" else 768), processing=processing)


def test_a_model_without_layer_norm_is_not_centred():
    sae = make_sae(metadata={"model_from_pretrained_kwargs": {"center_writing_weights": True}})
    hidden = activations("llama", processing=PROCESSING[:1])["blocks.1.hook_resid_post"]
    assert_close(values(load(sae)), sae.encode(hidden)[1:].detach())


FAMILIES = ["tiny-gpt2", "neox", "serial-neox", "llama", "mistral", "qwen2", "qwen3", "gemma2", "gemma3", "multimodal"]


@pytest.mark.parametrize("name", FAMILIES)
def test_each_site_at_the_first_and_last_layer(name):
    hooks = ["hook_embed", *(f"blocks.{layer}.{hook}" for layer in (0, LAYERS - 1) for hook in HOOKS.values())]
    for hook in hooks:
        if name == "neox" and "resid_mid" in hook:
            with pytest.raises(evoker.EvokerError, match="no known site resid_mid"):
                load(torch.eye(32), name, site=hook)
            continue
        expected = activations(name)[hook][1:]
        assert_close(values(load(torch.eye(expected.shape[1]), name, site=hook)), expected)
