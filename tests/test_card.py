import copy
import re

import pytest
import torch
from conftest import assert_close, directions, objects, plain

import evoker
from evoker.effects.prompts import VALIDATION
from evoker.engine import Read, complete, contexts, runtime_of, seeds
from evoker.engine.grafts import Graft, ReadGrafts
from evoker.search.evoke import Evoke

BRIEF = {"steps": 1, "seed_blocks": 1}


@pytest.fixture(autouse=True)
def little_seed_text(monkeypatch):
    monkeypatch.setattr("evoker.engine.seeds.ROWS", 96)


def sae(name="llama", **encoder):
    """Directions with a gate, and no bias."""
    source = directions(name, count=16, dtype="float32").dictionary
    gated = evoker.latents.encoder.Encoder(source.encoder.weight, source.encoder.bias, **encoder)
    return evoker.latents.Latents(type(source)(**vars(source) | {"encoder": gated}))


def neurons(name):
    model, tokenizer = plain(name)
    return evoker.load("neurons:1", model, tokenizer=tokenizer)


def check_card(latent, result):
    assert 0 < len(result.triggers) <= 12
    assert 0 < len(result.near_misses) <= 8
    assert all(text.activation > result.fires_above for text in result.triggers)
    assert all(text.activation <= result.fires_above for text in result.near_misses)
    for texts in (result.triggers, result.near_misses):
        assert [text.activation for text in texts] == sorted((text.activation for text in texts), reverse=True)
        for text in texts:
            scores = evoker.score(latent, text.text)
            assert (text.token_ids, text.tokens) == (scores.token_ids, scores.tokens)
            assert_close(text.values, scores.values)
            assert text.activation == text.values[-1]
            assert text.free[1] - text.free[0] <= 24


def free_texts(result):
    return ["".join(text.tokens[slice(*text.free)]) for text in result.triggers + result.near_misses]


@pytest.mark.parametrize("name", ["tiny-gpt2", "qwen3", "gemma2", "bloom"])
def test_a_directions_card_has_the_values_that_score_gives(name):
    latent = directions(name)[0]
    result = evoker.explain(latent, **BRIEF)
    check_card(latent, result)
    texts = result.triggers + result.near_misses
    assert len({tuple(text.token_ids[:-1]) for text in texts}) == len(texts)
    assert max(len(text.token_ids) for text in texts) <= 24


def test_a_neuron_fires_above_a_share_of_its_peak_in_the_seed_text():
    latent = neurons("llama")[3]
    result = evoker.explain(latent, **BRIEF)
    check_card(latent, result)
    assert result.fires_above / result.seed_peak == pytest.approx(0.4, abs=0.02)


@pytest.mark.parametrize("gate", [{"threshold": torch.full((16,), 4.0)}, {"k": 2}], ids=["threshold", "top-k"])
def test_an_sae_latents_near_misses_are_at_zero(gate):
    latent = sae(**gate)[0]
    result = evoker.explain(latent, **BRIEF)
    check_card(latent, result)
    assert (result.fires_above, result.seed_peak) == (0, None)
    assert {text.activation for text in result.near_misses} == {0}


def test_a_dead_latent_has_no_triggers():
    result = evoker.explain(sae(threshold=torch.full((16,), 1e6))[0], **BRIEF)
    assert not result.triggers
    assert {text.activation for text in result.near_misses} == {0}


def test_bans_and_ascii_hold_on_the_card():
    latent = directions("llama")[0]
    result = evoker.explain(latent, ban=["the", "re:[0-9]"], ascii=True, **BRIEF)
    check_card(latent, result)
    for text in free_texts(result):
        assert text.isascii()
        assert not re.search(r"\bthe\b|[0-9]", text, re.IGNORECASE)


def test_a_ban_that_leaves_no_seed_text_leaves_the_card_empty():
    result = evoker.explain(directions("llama")[0], ban="re:[^e]", **BRIEF)
    assert result.prompts
    assert (result.triggers, result.near_misses) == ([], [])


@pytest.mark.parametrize("fixed", [{"before": "Say:"}, {"before": "Say: "}, {"after": " the"}], ids=str)
def test_fixed_text_is_in_every_text_and_counts_towards_its_length(fixed):
    latent = neurons("llama")[3]
    result = evoker.explain(latent, **fixed, **BRIEF)
    check_card(latent, result)
    for text in result.triggers + result.near_misses:
        assert text.text.startswith(fixed.get("before", ""))
        assert text.text.endswith(fixed.get("after", ""))
        assert len(text.token_ids) <= 24


def test_a_card_in_a_chat():
    model, tokenizer = plain("llama")[0], copy.deepcopy(plain("llama")[1])
    tokenizer.chat_template = "{% for m in messages %}<s>{{ m.content }}</s>{% endfor %}"
    latent = evoker.load("neurons:1", model, tokenizer=tokenizer)[3]
    result = evoker.explain(latent, chat=True, **BRIEF)
    texts = result.triggers + result.near_misses
    assert texts
    for text in texts:
        assert text.text.endswith("</s>")
        assert_close(text.activation, evoker.score(latent, text.text).activation)


def test_a_card_without_a_start_token():
    latent = directions("llama", bos=False)[0]
    check_card(latent, evoker.explain(latent, **BRIEF))


@pytest.mark.parametrize("before", ["", "Say:"])
def test_cross_entropy_is_the_models_own(before):
    model, _ = plain("llama")
    result = evoker.explain(directions("llama", dtype="float32")[0], before=before, **BRIEF)
    for text in result.triggers + result.near_misses:
        with torch.no_grad():
            logits = model(torch.tensor([[0, *text.token_ids]])).logits[0]
        free = slice(*text.free)
        assert_close(
            text.cross_entropy, torch.nn.functional.cross_entropy(logits[free], torch.tensor(text.token_ids[free]))
        )


def test_a_card_does_not_depend_on_the_other_latents_of_the_call():
    latents = directions("llama", dtype="float32")
    assert free_texts(evoker.explain(latents[:2], **BRIEF)[1]) == free_texts(evoker.explain(latents[1], **BRIEF))


@pytest.mark.parametrize("name", ["tiny-gpt2", "neox", "gemma2"])
def test_a_graft_reads_what_its_whole_text_does(name):
    source = directions(name, dtype="float32").dictionary
    with source.model.in_use():
        runtime = runtime_of(source.model)
        engine = runtime.engine("search")
        kept = contexts.contexts_of(engine, source.lead, runtime.seeds(source.lead, (source.site,), 1).text)
        grafts = [Graft(place, tuple(range(7, 8 + place % 3))) for place in (500, 0, 23, 24, 77, 78, 500)]
        wholes = [source.lead + kept.prompt(place) + ending for place, ending in grafts]
        (actual,) = complete(engine, ReadGrafts(grafts, kept, (source.site,)))
        (expected,) = complete(engine, Read(wholes, (source.site,))).hidden
    assert_close(actual, expected)


@pytest.mark.parametrize(("name", "bos"), [("llama", True), ("llama", False), ("gemma2", True), ("bloom", True)])
def test_contexts_give_the_models_own_log_probabilities(name, bos):
    source = directions(name, dtype="float32", bos=bos).dictionary
    with source.model.in_use(), torch.no_grad():
        runtime = runtime_of(source.model)
        engine = runtime.engine("search")
        text = runtime.seeds(source.lead, (source.site,), 1).text
        kept = contexts.contexts_of(engine, source.lead, text)
        ids = torch.cat([torch.tensor(source.lead).expand(len(text), -1), text], 1)
        expected = plain(name)[0](ids).logits[:, len(source.lead) - 1 :].log_softmax(-1)
        assert_close(kept.log_probs(engine, [9])[0], expected[:, 1:, 9].flatten())
    assert_close(kept.nll, -expected[:, :-1].gather(2, text[..., None])[..., 0])


def test_seed_tokens_follow_the_softmax_without_the_special_ones():
    logits = torch.full((600,), -torch.inf)
    logits[[0, 255, 256, 599]] = torch.tensor([5.0, 0.1, 0.3, 0.1]).log()
    uniform = torch.rand(20_000, 2, generator=torch.Generator().manual_seed(0))
    tokens = seeds._draw_ordinary(logits.expand(len(uniform), -1), uniform, torch.tensor([0]))[:, 0]
    drawn, counts = tokens.unique(return_counts=True)
    assert drawn.tolist() == [255, 256, 599]
    assert_close(counts / len(uniform), [0.2, 0.6, 0.2], 0.02)


def test_a_large_model_keeps_the_keys_of_fewer_rows(monkeypatch):
    monkeypatch.setattr(contexts, "KEY_BYTES", 200_000)
    latent = directions("llama", dtype="float32")[0]
    check_card(latent, evoker.explain(latent, **BRIEF))
    source = latent.dictionary
    with source.model.in_use():
        runtime = runtime_of(source.model)
        text = runtime.seeds(source.lead, (source.site,), 1).text
        kept = contexts.contexts_of(runtime.engine("search"), source.lead, text)
    assert 150_000 < sum(layer.nbytes for layer in kept.keys_and_values.values()) <= 200_000


def test_dataset_triggers_are_marked_change_no_prompt_and_go_with_their_examples(tmp_path):
    latents = directions("llama", dtype="float32")[:1]
    examples = evoker.examples(latents, corpus=list(VALIDATION))
    (alone,) = evoker.explain(latents, **BRIEF)
    (seeded,) = evoker.explain(latents.with_examples(examples), out=tmp_path, **BRIEF)
    check_card(latents[0], seeded)
    marked = [text.text for text in seeded.triggers if text.from_dataset]
    assert marked
    assert all(any(text in line for line in VALIDATION) for text in marked)
    assert [prompt.text for prompt in seeded.prompts] == [prompt.text for prompt in alone.prompts]
    (again,) = evoker.explain(latents.with_examples(None), out=tmp_path, **BRIEF)
    assert again.triggers == alone.triggers


@pytest.mark.parametrize("name", ["llama", "bloom"])
def test_natural_prompts_score_as_printed(name):
    latent = directions(name)[0]
    natural = evoker.visualize(latent, fluency="natural", **BRIEF)
    assert natural.method == "evoke"
    for prompt in natural.prompts:
        assert_close(prompt.activation, evoker.score(latent, prompt.text).activation)


def test_natural_takes_an_objective_of_several_latents():
    latents = [directions("llama")[0], directions("llama", layer=2)[1]]
    best = evoker.visualize(evoker.weighted(latents), fluency="natural", **BRIEF).prompts[0]
    assert_close(best.activation, sum(evoker.score(latent, best.text).activation for latent in latents))


def test_natural_keeps_to_a_length_and_bans(run, tiny):
    options = "--fluency", "natural", "--length", 6, "--ban", "re:e", "--set", "steps=1", "--json"
    code, out, _ = run("visualize", "neurons", 3, *tiny, *options)
    (result,) = objects(out)
    assert code == 0
    assert result["prompts"]
    assert all(len(prompt["token_ids"]) <= 6 and "e" not in prompt["text"] for prompt in result["prompts"])


def test_natural_as_a_method_object_and_under_a_time_limit():
    latent = directions("llama")[0]
    result = evoker.visualize(latent, Evoke(fluency="natural", **BRIEF), seconds=1e-6)
    assert result.prompts[0].activation > 0


def test_a_natural_search_takes_a_start_as_long_as_its_own_prompts():
    latent = directions("llama")[0]
    start = "The weather today seems very bright, and the road is dry"
    assert 10 < len(latent.dictionary.model.tokens.encode(start)) <= 24
    assert evoker.visualize(latent, fluency="natural", effort="quick", steps=1, start=start).prompts
