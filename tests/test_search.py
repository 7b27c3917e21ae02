"""What every method promises, and what each does in particular."""

import copy
import json
import math
import random
from itertools import pairwise
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from conftest import BRIEF, WIDTH, assert_close, blocks, directions, hooked, our_hooks, plain
from hypothesis import given
from hypothesis import strategies as st

import evoker
from evoker import progress
from evoker.engine import complete, runtime_of
from evoker.latents import maximise
from evoker.options import Constraints
from evoker.search import METHODS, PromptTemplate, Search, dissect
from evoker.search.adapt import Adapt
from evoker.search.epo import Epo
from evoker.search.evoke import Evoke
from evoker.search.evoke.edits import DELETE, INSERT, SWAP, Edit, edited
from evoker.search.evoke.ranking import Positions, offers_at, slopes_of
from evoker.search.evoke.vocabulary import vocabulary_for
from evoker.search.measure import measure
from evoker.search.state import RecentValues

every_method = pytest.mark.parametrize("method", BRIEF)


def search(target, method, **settings):
    return evoker.visualize(target, method, **BRIEF[method] | settings)


def assert_as_claimed(result, latent, name):
    model, tokenizer = plain(name)
    start = tokenizer.encode(result.start_token or "", add_special_tokens=False)
    assert result.prompts == sorted(result.prompts, key=lambda prompt: -prompt.objective)
    for prompt in result.prompts:
        assert tokenizer.encode(prompt.text, add_special_tokens=False) == prompt.token_ids
        ids = start + prompt.token_ids
        with torch.no_grad():
            hidden, logits = hooked(model, blocks(model)[latent.dictionary.site.layer], ids)
        assert_close(prompt.values, latent.activation(hidden)[len(start) :])
        assert_close(prompt.pre_activation, latent.pre_activation(hidden)[-1])
        free = torch.arange(*prompt.free) + len(start)
        assert_close(prompt.cross_entropy, torch.nn.functional.cross_entropy(logits[free - 1], torch.tensor(ids)[free]))
        assert all(ids[i] < len(tokenizer) and ids[i] not in tokenizer.all_special_ids for i in free)


@every_method
@pytest.mark.parametrize("fixed", [{}, {"before": "He said:", "after": " and then"}], ids=["bare", "framed"])
@pytest.mark.parametrize("name", ["qwen3", "gemma2", "bloom"])
def test_the_printed_text_gives_the_reported_figures(name, method, fixed):
    latent = directions(name)[0]
    result = search(latent, method, length=5, **fixed)
    assert_as_claimed(result, latent, name)
    assert result.start_token == ("</s>" if name == "qwen3" else "<s>")
    for prompt in result.prompts:
        assert prompt.text.startswith(fixed.get("before", ""))
        assert prompt.text.endswith(fixed.get("after", ""))
        assert 1 <= prompt.free[1] - prompt.free[0] <= 5


@every_method
def test_a_search_improves_on_its_start_and_can_record_how(method):
    result = search(directions("llama")[1], method, trajectory=True)
    best = [max(step.values) for step in result.trajectory]
    assert result.prompts[0].activation > best[0]
    assert result.trajectory[-1].candidates == result.candidates


@every_method
def test_a_result_depends_on_the_seed_and_not_on_companions_or_global_state(method):
    latents = directions("llama", dtype="float32")
    states = random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()
    alone, together, reseeded = search(latents[2], method), search(latents, method), search(latents[2], method, seed=1)
    assert [p.text for p in alone.prompts] == [p.text for p in together[2].prompts]
    assert [p.text for p in alone.prompts] != [p.text for p in reseeded.prompts]
    assert states == (random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist())


@pytest.mark.parametrize("name", ["mistral", "multimodal", "granite", "mamba"])
def test_other_architectures_search_on_the_values_that_a_plain_pass_gives(name):
    result = evoker.explain(directions(name, dtype="float32")[0], steps=1, fluency="off", trajectory=True)
    assert_close(result.trajectory[-1].values[0], result.prompts[0].activation)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float64"])
def test_a_model_in_another_dtype_is_reported_in_it(dtype):
    model, tokenizer = copy.deepcopy(plain("gemma2")[0]).to(getattr(torch, dtype)), plain("gemma2")[1]
    result = evoker.explain(evoker.load("neurons:1", model, tokenizer=tokenizer)[0], steps=1)
    assert (result.dtype, result.search_dtype, result.effect.dtype) == (dtype,) * 3
    assert result.prompts[0].activation > 0


def test_it_works_inside_the_callers_inference_mode():
    expected = search(directions("llama")[0], "evoke").prompts
    with torch.inference_mode():
        assert search(directions("llama")[0], "evoke").prompts == expected


def test_the_callers_model_is_left_as_it_was():
    model, tokenizer = copy.deepcopy(plain("tiny-gpt2")[0]).train(), plain("tiny-gpt2")[1]
    model.set_attn_implementation("sdpa")
    weights, layout = copy.deepcopy(model.state_dict()), repr(model)
    result = evoker.explain(evoker.load("neurons", model, tokenizer=tokenizer, layer=1)[3], steps=1)
    assert result.prompts[0].activation > 0
    assert (model.training, model.config._attn_implementation, repr(model)) == (True, "sdpa", layout)
    assert all(p.requires_grad and p.grad is None for p in model.parameters())
    assert not our_hooks(model)
    assert all(torch.equal(weights[name], x) for name, x in model.state_dict().items())


@every_method
def test_a_step_with_no_legal_candidate_keeps_its_prompts(method, monkeypatch):
    latent = directions("llama")[0]
    only = latent.dictionary.model.tokens.encode(" the the the")
    monkeypatch.setattr(PromptTemplate, "_legal", lambda _, prompt: prompt == only)
    assert [prompt.text for prompt in search(latent, method, start=" the the the").prompts] == [" the the the"]


@every_method
def test_when_no_prompt_is_legal_it_says_so(method, monkeypatch):
    monkeypatch.setattr(PromptTemplate, "_legal", lambda *_: False)
    with pytest.raises(evoker.EvokerError, match="No prompt meets the constraints"):
        search(directions("llama")[0], method)


@every_method
def test_banned_words_and_non_ascii_stay_out(method):
    latent = directions("llama")[0]
    obvious = [token.strip() for token in search(latent, method, ascii=True).prompts[0].tokens if token.strip()]
    for prompt in search(latent, method, ascii=True, ban=obvious).prompts:
        assert prompt.text.isascii()
        assert not {token.strip().lower() for token in prompt.tokens} & {word.lower() for word in obvious}


@every_method
def test_one_token_prompts(method):
    assert {len(prompt.token_ids) for prompt in search(directions("llama")[0], method, length=1).prompts} == {1}


@every_method
def test_without_bos_position_zero_is_never_searched(method):
    latent = directions("llama", bos=False)[0]
    result = search(latent, method, length=4)
    assert result.start_token is None
    assert result.prompts[0].free[0] == 1
    assert_as_claimed(result, latent, "llama")


def test_chat_prompts_have_the_tokenisers_own_ids():
    latent, tokenizer = directions("smollm2")[0], plain("smollm2")[1]
    result = search(latent, "gcg", chat=True, before="Say:", length=3, iterations=1, penalty=0, starts="random")
    prompt = result.prompts[0]
    message = "Say:" + tokenizer.decode(prompt.token_ids[slice(*prompt.free)])
    own = tokenizer.apply_chat_template([{"role": "user", "content": message}], add_generation_prompt=True)
    assert [tokenizer.bos_token_id, *prompt.token_ids] == own["input_ids"]
    assert_as_claimed(result, latent, "smollm2")


@every_method
def test_every_objective_works_with_every_method(method):
    early = directions("llama", layer=0)
    a, b = early[0], evoker.load("neurons:2", early)[5]
    assert search(evoker.negative(a), method).prompts[0].activation < 0 < search(a, method).prompts[0].activation
    difference = search(evoker.weighted([a, b], [1, -0.5]), method)
    best = difference.prompts[0]
    assert difference.latent == [0, 5]
    assert_close(best.activation, best.activations[0] - 0.5 * best.activations[1])
    assert_close(best.activations, [evoker.score(latent, best.text).activation for latent in (a, b)])
    assert min(search(evoker.joint([a, b]), method).prompts[0].activations) > 0
    assert abs(search(evoker.Objective([a], lambda x: -((x[:, 0] - 1) ** 2)), method).prompts[0].activation - 1) < 0.5


def test_the_joint_objective_has_a_slope_while_a_latent_is_off(demo):
    objective = evoker.joint(demo[:2])
    pre = torch.tensor([[30.0, -40.0], [300.0, 200.0]], requires_grad=True)
    values = objective.function(pre)
    assert (torch.autograd.grad(values.sum(), pre)[0] > 0).all()
    assert values[1].item() == pytest.approx((300**0.1 + 200**0.1) ** 10 / 2**10, rel=1e-3)


@every_method
def test_a_time_limit_returns_the_best_so_far(method):
    latent = directions("llama")[0]
    stopped = search(latent, method, seconds=1e-9, trajectory=True)
    assert len(stopped.trajectory) == 1
    assert not stopped.interrupted
    assert_as_claimed(stopped, latent, "llama")


def interrupt_at(share):
    def listener(task, done, total):
        if task == "Searching" and done >= share * total:
            raise KeyboardInterrupt

    return progress.listening(listener)


def test_ctrl_c_keeps_the_best_so_far_and_the_run_resumes(tmp_path):
    latents = directions("llama")[:2]
    with interrupt_at(0.4):
        partial = search(latents, "adapt", out=tmp_path)
    assert partial.interrupted
    assert [result.interrupted for result in evoker.load_run(tmp_path).results] == [True, True]
    assert_as_claimed(partial[0], latents[0], "llama")
    finished = search(latents, "adapt", out=tmp_path)
    assert [result.interrupted for result in finished] == [False, False]
    assert evoker.load_run(tmp_path).results == finished
    assert not (tmp_path / "unfinished.jsonl").exists()


def test_adapt_on_gpt2_fires_a_latent_and_reports_its_ratio(demo):
    result = search(demo[0], "adapt", length=3, iterations=1, start=" Warriors had Jay")
    assert_as_claimed(result, demo[0], "gpt2")
    assert result.top_example == pytest.approx(40.44, rel=0.01)
    assert result.prompts[0].ratio == result.prompts[0].activation / result.top_example > 0
    assert len({prompt.text for prompt in result.prompts}) > 1


def test_adapts_penalty_follows_the_papers_sigmoid():
    assert Adapt().weight(20) == pytest.approx(3 / (1 + math.exp(-0.1 * (20 - 12.5))))
    assert Adapt(midpoint=4).weight(4) == 1.5
    assert Adapt(steepness=0).weight(0) == 3


@pytest.mark.parametrize(("gradient", "merge_at", "size"), [(1, None, 10), (0, None, 20), (0, 0, 20)])
def test_adapts_slots(gradient, merge_at, size, monkeypatch):
    populations, children = [], Adapt._children

    def spy(self, search, parents, by_gradient):
        populations.append([member.group for member in parents])
        return children(self, search, parents, by_gradient)

    monkeypatch.setattr(Adapt, "_children", spy)
    search(directions("llama")[0], "adapt", gradient_probability=gradient, merge_at=merge_at)
    assert [len(groups) for groups in populations] == [size] * 4
    for groups in populations:
        if merge_at is None:
            assert all(2 <= groups.count(group) <= 2 + math.ceil(2 * (size - 6) / 3) for group in range(3))
        else:
            assert set(groups) == {0}


def test_epo_returns_a_pareto_front():
    front = search(directions("llama", dtype="float32")[0], "epo", iterations=12).prompts
    entropies = [prompt.cross_entropy for prompt in front]
    assert len(front) > 1
    assert entropies == sorted(entropies, reverse=True)
    assert all(3 <= len(prompt.token_ids) <= 6 for prompt in front)


def test_epos_front_is_the_same_when_a_long_search_forgets(monkeypatch):
    latent = directions("llama", dtype="float32")[0]
    expected = search(latent, "epo", iterations=30, trajectory=True)
    monkeypatch.setattr("evoker.search.state.MEMORY", 100)
    assert [p.text for p in search(latent, "epo", iterations=30).prompts] == [p.text for p in expected.prompts]

    model, figures = plain("llama")[0], {}
    for step in expected.trajectory:
        for prompt, value in zip(step.token_ids, step.values, strict=True):
            ids = torch.tensor([[0, *prompt]])
            figures[prompt] = value, model(ids, labels=ids).loss.item()
    front = {p for p, (v, e) in figures.items() if not any(w > v and f < e for w, f in figures.values())}
    assert {tuple(prompt.token_ids) for prompt in expected.prompts} == front


def test_epo_drops_a_prompt_that_exact_figures_show_to_be_off_the_front():
    measured = [SimpleNamespace(cross_entropy=entropy) for entropy in (9.0, 7.0, 7.1, 5.0)]
    assert [prompt.cross_entropy for prompt in Epo().reported(measured)] == [9.0, 7.0, 5.0]


def test_asking_whether_a_value_is_held_does_not_keep_it():
    values = RecentValues()
    values.update({(1,): 1.0, (2,): 2.0, (3,): 3.0})
    values.age(kept=[])
    assert (1,) in values
    assert values[2,] == 2.0
    values.age(kept=[(3,)])
    assert [(token,) in values for token in (1, 2, 3)] == [False, True, True]


def test_defaults_are_the_values_in_effect():
    defaults = Evoke(effort="quick", steps=2).defaults()
    assert list(defaults) == list(Evoke.model_fields)
    assert None not in defaults.values()
    assert (defaults["effort"], defaults["climbers"], defaults["steps"]) == ("quick", 2, 2)
    assert Adapt().defaults()["midpoint"] == 12.5


@every_method
@pytest.mark.parametrize("late", [False, True])
def test_checking_legality_early_or_late_as_on_a_gpu_returns_only_legal_prompts(method, late, monkeypatch):
    monkeypatch.setattr("evoker.engine.hardware.outruns_tokeniser", lambda _: late)
    latent = directions("qwen3")[0]
    result = search(latent, method, trajectory=True)
    assert_as_claimed(result, latent, "qwen3")
    tokens = latent.dictionary.model.tokens
    assert all(tokens.encode(tokens.decode(ids)) == ids for step in result.trajectory for ids in step.token_ids)


def test_the_polish_follows_the_same_climb_and_goes_on_with_stalled_climbers():
    latent, settings = directions("llama")[0], {"fluency": "off", "survivors": 2, "patience": 1, "trajectory": True}
    climbed = search(latent, "evoke", steps=30, polish=0, **settings).trajectory
    polished = search(latent, "evoke", steps=40, polish=0.25, **settings).trajectory
    assert [step.token_ids for step in polished[:31]] == [step.token_ids for step in climbed]
    assert all(after.candidates > before.candidates for before, after in pairwise(polished[30:]))
    assert polished[-1].values[0] > climbed[-1].values[0]


def test_a_spare_start_takes_over_when_every_climber_has_stalled():
    settings = {"climbers": 1, "patience": 1, "polish": 0, "steps": 40, "length": 2, "trajectory": True}
    steps = search(directions("llama")[0], "evoke", **settings).trajectory
    improved = set(steps[-1].token_ids) - set(steps[0].token_ids)
    assert len(improved) > 1


@pytest.mark.parametrize("name", ["llama", "mamba"])
def test_every_token_of_the_seed_text_has_its_own_window_and_value(name):
    latent = directions(name, dtype="float32")[0]
    source, model = latent.dictionary, plain(name)[0]
    with source.model.in_use():
        seeds = Evoke(effort="quick").prepare(runtime_of(source.model).engine("search"), maximise(latent))
    values = seeds.pre_activations(maximise(latent))[:, 0]
    assert len(seeds.tokens) == len(values) > seeds.text.numel()
    assert source.model.tokens.ordinary[seeds.tokens].all()
    for place in (5, seeds.text.numel() - 1, seeds.text.numel(), len(values) // 2, len(values) - 1):
        (window,) = seeds.windows(torch.arange(len(values)).eq(place).float(), 1, 64)
        hidden = hooked(model, blocks(model)[source.site.layer], [*source.lead, *window])[0]
        assert window[-1] == seeds.tokens[place]
        rounding = 0.01 * hidden[-1].norm().item() * source.decoder[0].norm().item()
        assert values[place].item() == pytest.approx(latent.pre_activation(hidden)[-1].item(), abs=rounding)


def deep_search():
    """At the tiny model's last block, after the early residuals."""
    latent = directions("llama", layer=2, dtype="float32")[0]
    engine = runtime_of(latent.dictionary.model).engine("exact")
    template = PromptTemplate(Constraints(before="He", after=" and"), latent.dictionary)
    return Search(maximise(latent), template, engine, seed=0)


def test_both_gradients_equal_those_of_a_plain_pass():
    state, model = deep_search(), plain("llama")[0]
    prompts = [(50, 60, 70), (50, 61)]
    for prompt, slopes in zip(prompts, complete(state.engine, slopes_of(state, prompts)), strict=True):
        seen = []
        with (
            model.get_input_embeddings().register_forward_hook(lambda *call, seen=seen: seen.append(call[2])),
            blocks(model)[2].register_forward_pre_hook(lambda _, args, seen=seen: seen.append(args[0])),
        ):
            hidden = hooked(model, blocks(model)[2], list(state.template.whole(prompt)))[0]
        expected = torch.autograd.grad(state.objective([hidden[-1:]]).sum(), seen)
        for ours, theirs in zip(slopes.chunk(2, 1), expected, strict=True):
            assert_close(ours, theirs[0, len(state.template.head) :][: len(prompt)])


def test_closeness_favours_the_token_that_is_there():
    state, prompt = deep_search(), (50, 60, 70)
    (slopes,) = complete(state.engine, slopes_of(state, [prompt]))

    def favourites(closeness):
        positions = Positions([slopes], list(prompt), [closeness] * 3, [2, 1], [])
        return tuple(complete(state.engine, offers_at(state, positions, 1)).tokens[:, 0].tolist())

    assert favourites(0) != favourites(100) == prompt


def test_offers_have_the_logits_of_a_plain_pass_and_a_strong_prior_follows_them():
    state, prompts = deep_search(), [(50, 60, 70), (50, 61)]
    complete(state.engine, state.score(prompts[:1], keep_residuals=True))  # the other's pass starts again
    slopes = complete(state.engine, slopes_of(state, prompts))
    hidden = complete(state.engine, state.fluency.head_inputs(prompts))
    positions = Positions(slopes, [*prompts[0], *prompts[1]], [0.0] * 5, [2, 1, 2], hidden)
    offers = complete(state.engine, offers_at(state, positions, 8, prior=1e6))
    head = state.template.head
    with torch.no_grad():
        logits = [plain("llama")[0](torch.tensor([head + prompt])).logits[0, len(head) - 1 : -1] for prompt in prompts]
    assert_close(offers.logits, torch.cat(logits).gather(1, torch.from_numpy(offers.tokens)))
    assert (np.diff(offers.logits) < 1e-4).all()


def test_a_pools_scores_are_those_of_the_whole_vocabulary():
    state = deep_search()
    vocabulary = vocabulary_for(state.engine, state.objective.sites)
    generator = torch.Generator().manual_seed(0)
    directions = vocabulary.standard(torch.randn(6, 2 * WIDTH, generator=generator))
    pools = torch.randint(400, (2, 9), generator=generator)
    whole = vocabulary.scores(directions)
    expected = whole.view(2, 3, -1).take_along_dim(pools[:, None], 2)
    assert_close(vocabulary.scores_among(directions.view(2, 3, -1), pools), expected)
    assert_close(whole.std(1), torch.ones(6), 0.2)


@pytest.mark.parametrize("name", ["llama", "bloom"])
@pytest.mark.parametrize("effort", ["instant", "quick"])
def test_a_latents_result_does_not_depend_on_the_others_in_its_call(name, effort):
    latents = directions(name, count=8, dtype="float32")
    together = evoker.visualize(latents, effort=effort)
    for latent, result in zip(latents[:3], together, strict=False):
        assert_as_claimed(result, latent, name)
        assert [one.text for one in evoker.visualize(latent, effort=effort).prompts] == [
            one.text for one in result.prompts
        ]


def test_tokens_beyond_the_early_residuals_are_still_offered(monkeypatch):
    covered = 100
    monkeypatch.setattr("evoker.search.evoke.vocabulary._EARLY_BYTES", covered * WIDTH * 4)
    model, tokenizer = copy.deepcopy(plain("llama")[0]), plain("llama")[1]
    latents = evoker.load("neurons:2", model, tokenizer=tokenizer, dtype="float32")[:3]
    source = latents.dictionary
    state = Search(
        maximise(latents[0]), PromptTemplate(Constraints(), source), runtime_of(source.model).engine("exact"), 0
    )
    (slopes,) = complete(state.engine, slopes_of(state, [(50, 200)]))
    offered = complete(
        state.engine, offers_at(state, Positions([slopes], [50, 200], [0.5, 0.5], [1, 1], []), 40)
    ).tokens
    assert len(vocabulary_for(state.engine, (source.site,)).early.table) == covered
    assert all(row.min() < covered <= row.max() for row in offered)


def test_a_run_of_the_older_search_resumes_with_todays(tmp_path):
    latents = directions("llama", dtype="float32")[:2]
    settings = {"steps": 1, "length": 4, "prompts": 1, "trajectory": True, "out": tmp_path}
    evoker.visualize(latents[0], **settings)
    older = json.loads((Path(__file__).with_name("runs-format-1") / "visualize/run.json").read_text("utf-8"))
    manifest = json.loads((tmp_path / "run.json").read_text("utf-8"))
    (tmp_path / "run.json").write_text(json.dumps(manifest | {"settings": older["settings"]}))
    stored = json.loads((tmp_path / "results.jsonl").read_text("utf-8"))
    del stored["search_version"]
    (tmp_path / "results.jsonl").write_text(json.dumps(stored) + "\n")
    assert [result.search_version for result in evoker.visualize(latents, **settings)] == [1, 3]
    assert {name for name, method in METHODS.items() if method.version > 1} == {"evoke"}


def test_more_fluency_lowers_cross_entropy():
    latents = directions("llama", count=8)
    off, high = (search(latents, "evoke", fluency=level, steps=6) for level in ("off", "high"))
    assert sum(r.prompts[0].cross_entropy for r in high) < sum(r.prompts[0].cross_entropy for r in off)


def test_seeds_are_cached_under_the_weights_and_never_change_a_result(tmp_path, monkeypatch):
    monkeypatch.setenv("EVOKER_CACHE", str(tmp_path))
    model, tokenizer = copy.deepcopy(plain("llama")[0]), plain("llama")[1]
    latent = evoker.load("neurons:1", model, tokenizer=tokenizer)[0]
    cold = search(latent, "evoke").prompts
    files = list(tmp_path.glob("seeds/*"))
    assert search(latent, "evoke").prompts == cold
    files[0].write_bytes(b"damaged")
    assert search(latent, "evoke").prompts == cold
    assert len(list(tmp_path.glob("seeds/*"))) == len(files) == 3
    with torch.no_grad():
        model.model.layers[0].mlp.up_proj.weight[0, 0] += 1
    search(latent, "evoke")
    assert len(list(tmp_path.glob("seeds/*"))) == 6


def test_why_it_fires_matches_plain_passes():
    latent, (model, _) = directions("llama")[0], plain("llama")
    result = evoker.explain(latent, steps=3)
    best, anatomy = result.prompts[0], result.anatomy
    ids = [0, *best.token_ids]
    words = [token.strip().lower() or token for token in latent.dictionary.model.tokens.spell(ids)]
    ablated = [[i for i, word in zip(ids, words, strict=True) if word != deleted] for deleted in words[1:]]
    with torch.no_grad():
        without = [hooked(model, blocks(model)[1], rest)[0][-1] for rest in ablated]
        likeliest = model(torch.tensor([ids])).logits[0, -1].softmax(-1).topk(3)
    assert_close(anatomy.importance, best.activation - latent.activation(torch.stack(without)))
    assert evoker.score(latent, anatomy.shortest.text).activation >= 0.9 * best.activation
    assert len(anatomy.shortest.token_ids) <= len(best.token_ids)
    assert [token.token_id for token in best.next_tokens] == likeliest.indices.tolist()
    assert_close([token.probability for token in best.next_tokens], likeliest.values)


@pytest.mark.parametrize("text", ["Photo 7 posted by by", "Photo 7 posted By by", " by by"])
def test_a_repeated_trigger_loses_most_when_deleted(demo, text):
    objective, template = maximise(demo[35]), PromptTemplate(Constraints(start=text), demo.dictionary)
    engine = runtime_of(demo.dictionary.model).engine("exact")
    best = measure(engine, objective, template, template.starts[0])
    own = Search(objective, template, engine, seed=0)
    importance = dissect(own, own, best).importance
    assert importance[-1] == max(importance)
    assert 0.7 * best.activation < importance[-1] < 2 * best.activation


@given(st.dictionaries(st.integers(0, 5), st.sampled_from([SWAP, INSERT, DELETE])))
def test_merged_edits_each_land_where_they_would_alone(kinds):
    outcome = {
        SWAP: lambda i: [100 + i],
        INSERT: lambda i: [100 + i, i],
        DELETE: lambda i: [],
        None: lambda i: [i],
    }
    expected = [token for i in range(6) for token in outcome[kinds.get(i)](i)]
    assert edited(tuple(range(6)), [Edit(kind, i, 100 + i) for i, kind in kinds.items()], 7) == tuple(expected[-7:])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"method": "best"}, "Unknown method 'best'; choose from evoke"),
        ({"method": "adapt", "effort": "quick"}, "Adapt has no setting 'effort'"),
        ({"effort": "hard"}, "effort='hard'"),
        ({"length": 10_000}, "less than or equal to 64"),
        ({"seconds": float("nan")}, "seconds"),
        ({"before": "word " * 3000}, "reads at most 2,048"),
        ({"start": "a b c d e f g h", "length": 3}, "the length is 3"),
        ({"start": "the", "ban": "The"}, "not allowed"),
        ({"chat": True}, "no chat template"),
    ],
)
def test_bad_settings_name_their_cause(settings, message):
    with pytest.raises(evoker.EvokerError, match=message):
        evoker.visualize(directions("llama")[0], **settings)
