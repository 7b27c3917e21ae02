"""Interventions against a plain hooked forward pass."""

import copy

import pytest
import torch
from conftest import FAMILIES, REAL, assert_close, blocks, directions, first, our_hooks, plain

import evoker
from evoker.effects.clusters import Clusterer
from evoker.effects.prompts import identification, read_prompts

TEXTS = ("He said", "The door creaked open, revealing", "He said that")


def plain_probabilities(model, ids, module, side, change):
    def edit(x):
        x = x.clone()
        change(x[0])
        return x

    if side == "input":
        handle = module.register_forward_pre_hook(lambda _, args: (edit(args[0]), *args[1:]))
    else:
        handle = module.register_forward_hook(
            lambda _m, _i, out: (edit(first(out)), *out[1:]) if isinstance(out, tuple) else edit(out)
        )
    with handle, torch.no_grad():
        return model(torch.tensor([ids]), use_cache=False).logits[0, -1].softmax(-1)


def neuron_direction(block, index):
    mlp = block.mlp
    down = next(getattr(mlp, name) for name in ("c_proj", "dense_4h_to_h", "down_proj") if hasattr(mlp, name))
    row = down.weight[:, index] if isinstance(down, torch.nn.Linear) else down.weight[index]
    if hasattr(block, "post_feedforward_layernorm"):
        row = row * (1 + block.post_feedforward_layernorm.weight)
    return row.detach() / row.norm().item()


@pytest.mark.parametrize("site", ["resid_pre", "resid_post", "neurons"])
@pytest.mark.parametrize("name", FAMILIES)
def test_effects_equal_a_plain_hooked_pass(name, site):
    model, tokenizer = plain(name)
    for layer in (0, len(blocks(model)) - 1):
        block = blocks(model)[layer]
        if site == "neurons":
            latents, direction = (
                evoker.load("neurons", model, tokenizer=tokenizer, layer=layer),
                neuron_direction(block, 1),
            )
        else:
            latents = directions(name, layer, site=site)
            direction = latents.dictionary.decoder[1]
        effect = evoker.scan(latents[:2], strength=30, noise=0, prompts=TEXTS)[1]
        prompts, side = list(map(latents.dictionary.tokenise, TEXTS)), "input" if site == "resid_pre" else "output"
        changes = (lambda x, d=direction: x[-1].copy_(30 * d)), (lambda x: None)
        ace, baseline = (
            torch.stack([plain_probabilities(model, p, block, side, c) for p in prompts]).mean(0) for c in changes
        )
        ids = [token.token_id for token in effect.top]
        assert_close(effect.ace, ace.max())
        assert_close([token.ace for token in effect.top], ace[ids])
        assert_close([token.baseline for token in effect.top], baseline[ids])
        assert effect.net == effect.ace - effect.baseline


def test_an_effect_inside_a_block():
    model, latents = plain("gemma2")[0], directions("gemma2", site="mlp_out")
    module, direction = blocks(model)[1].post_feedforward_layernorm, latents.dictionary.decoder[0]
    ids = latents.dictionary.tokenise(TEXTS[0])
    expected = plain_probabilities(model, ids, module, "output", lambda x: x[-1].copy_(9 * direction))
    assert_close(evoker.scan(latents[0], strength=9, noise=0, prompts=TEXTS[:1]).ace, expected.max())


def test_the_sampled_estimate_converges_on_the_exact_one():
    latents = directions("llama", count=16)
    exact = evoker.scan(latents)
    errors = [
        sum(
            abs(estimate.ace - effect.ace)
            for estimate, effect in zip(evoker.scan(latents, samples=m), exact, strict=True)
        )
        / 16
        for m in (10, 300, 10_000)
    ]
    assert errors == sorted(errors, reverse=True)
    assert errors[-1] < 0.002


def test_an_effect_depends_on_the_seed_and_not_on_companions():
    latents = directions("llama", count=200)
    assert evoker.scan(latents)[150].ace == pytest.approx(evoker.scan(latents[150]).ace, abs=1e-5)
    assert evoker.scan(latents[150], seed=1).ace != pytest.approx(evoker.scan(latents[150]).ace, abs=1e-5)


@pytest.mark.parametrize("name", REAL)
def test_a_planted_latent_is_found_at_the_default_strength(name):
    model, tokenizer = plain(name)
    (token,) = tokenizer.encode(" black", add_special_tokens=False)
    row = model.get_output_embeddings().weight[token]
    effects = evoker.scan(
        evoker.load(row, model, tokenizer=tokenizer, layer=len(blocks(model)) - (1 if name == "pythia" else 2))
    )
    assert (effects[0].token_id, effects[0].token, effects[0].generation_feature) == (token, " black", "single")
    assert effects.saying("Black") == effects.saying(token) == effects
    assert not effects.saying("bird")


@pytest.mark.parametrize("name", REAL)
def test_clusters_join_related_tokens_only(name):
    model, tokenizer = plain(name)
    words = [".", " year", " years", " the", " of", " is", " particularly", " said"]
    tokens = torch.tensor([[tokenizer.encode(word, add_special_tokens=False)[0] for word in words]])
    mass = torch.tensor([[0.25, 0.2, 0.15, 0.1, 0.1, 0.1, 0.05, 0.05]])
    (joined,) = Clusterer(model.get_input_embeddings().weight.detach()).heaviest(tokens, mass, 0.5)
    assert [word for word, member in zip(words, joined, strict=True) if member] == [" year", " years"]


def test_a_saved_scan_is_read_again_under_another_threshold(tmp_path, monkeypatch):
    latents = directions("llama", count=8)
    scanned = evoker.scan(latents, out=tmp_path)
    monkeypatch.setattr("evoker.verbs.scan.Scanner", None)
    middle = sorted(effect.ace for effect in scanned)[3]
    again = evoker.scan(latents, out=tmp_path, threshold=middle)
    assert not scanned.features()
    assert len(again.features(multi=False)) == 4
    assert evoker.load_run(tmp_path).results.features(middle) == again.features()


def test_the_papers_first_prompt_is_unknown_tokens_after_one_bos(demo):
    prompts = identification(demo.dictionary)
    assert prompts[0] == (50256,) * 5
    assert [prompt.count(50256) for prompt in prompts[1:]] == [1] * 9


def test_prompt_files_as_people_save_them(tmp_path):
    path = tmp_path / "prompts.txt"
    path.write_bytes("\ufeffHe said \r\n\r\nCafé,\xa0then\r\n".encode())
    assert read_prompts(path) == ("He said", "Café, then")
    for content, message in (
        (b"\n \n", "no prompts"),
        ("He".encode("utf-16"), "UTF-8"),
        ("He".encode("utf-16-le"), "UTF-8"),
    ):
        path.write_bytes(content)
        with pytest.raises(evoker.EvokerError, match=message):
            read_prompts(path)


@pytest.mark.parametrize("every_step", [False, True])
@pytest.mark.parametrize("mode", ["replace", "add"])
@pytest.mark.parametrize("name", ["pythia", "gemma3", "bloom"])
def test_greedy_steering_equals_an_uncached_loop(name, mode, every_step):
    model, latents = plain(name)[0], directions(name)
    prompt, vector = latents.dictionary.tokenise(TEXTS[1]), 12 * latents.dictionary.decoder[0]
    at = slice(len(prompt) - 1, None if every_step else len(prompt))

    def loop(change):
        ids = list(prompt)
        for _ in range(6):
            ids.append(plain_probabilities(model, ids, blocks(model)[1], "output", change).argmax().item())
        return ids[len(prompt) :]

    result = evoker.steer(latents[0], TEXTS[1], mode=mode, every_step=every_step, strength=12, noise=0, tokens=6)
    assert result.original.token_ids == loop(lambda x: None)
    assert result.steered.token_ids == loop(lambda x: x[at].add_(vector) if mode == "add" else x[at].copy_(vector))


@pytest.mark.parametrize("temperature", [0, 1])
def test_adding_nothing_is_no_steering(temperature):
    settings = {"mode": "add", "every_step": True, "strength": 0, "temperature": temperature}
    result, again, other = (evoker.steer(directions("llama")[0], TEXTS[0], seed=seed, **settings) for seed in (0, 0, 1))
    assert result.steered == result.original == again.original
    assert (other.original == result.original) == (temperature == 0)


def test_nan_is_an_error_that_suggests_another_dtype():
    latents, model = directions("llama"), plain("llama")[0]
    with blocks(model)[1].mlp.register_forward_hook(lambda _m, _i, out: out * torch.nan):
        for verb in (evoker.scan, evoker.visualize, lambda x: evoker.score(x, "a"), lambda x: evoker.steer(x, "a")):
            with pytest.raises(evoker.EvokerError, match="bfloat16 or float32"):
                verb(latents[0])
    assert not our_hooks(model)


def test_a_later_scan_reuses_the_clean_pass_until_the_model_changes():
    model, tokenizer = copy.deepcopy(plain("llama")[0]), plain("llama")[1]
    latents = evoker.load("neurons:1", model, tokenizer=tokenizer)
    first = evoker.scan(latents[0])
    evoker.scan(latents[:5])
    assert evoker.scan(latents[0]) == first
    with torch.no_grad():
        model.model.layers[0].mlp.up_proj.weight.mul_(2)
    anew = evoker.load("neurons:1", copy.deepcopy(model), tokenizer=tokenizer)
    assert evoker.scan(latents[0]) == evoker.scan(anew[0]) != first
