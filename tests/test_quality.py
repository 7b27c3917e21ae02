"""Searches find strong prompts. Each bar lies about midway between a sound search and a broken one."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from conftest import blocks, directions, hooked, plain

import evoker
from evoker.engine import complete, runtime_of
from evoker.latents import maximise
from evoker.options import Constraints
from evoker.search import PromptTemplate, Search
from evoker.search.evoke import Evoke
from evoker.search.evoke.children import Breeder
from evoker.search.evoke.climber import as_climbers
from evoker.search.evoke.edits import DELETE, INSERT, SWAP, Edit, edited
from evoker.search.evoke.step import Climb

SMALL = {"effort": "quick", "fluency": "off", "windows": 4, "climbers": 1, "length": 6, "prompts": 1}


def mean_ratio(results):
    """By pre-activation, which still tells prompts apart where the latent is off."""
    return np.mean([result.prompts[0].pre_activation / result.top_example for result in results])


def test_seeds_alone_fire_latents_that_need_context(demo):
    """About 0.8, and 0.2 with the seed text shuffled: no single token fires these."""
    assert mean_ratio(evoker.visualize(demo[[14, 16, 23, 24, 29, 32]], steps=0, **SMALL)) > 0.45


def test_the_snippets_reach_a_kind_of_text_that_the_models_own_lacks(demo):
    """A direction for recipes: the model's own text has none, so its best window is far weaker."""
    model, tokenizer = plain("gpt2")
    texts = "Melt the butter in a pan, add the flour and stir", "The minister met the press and spoke"
    with torch.no_grad():
        ends = [hooked(model, blocks(model)[8], [50256, *tokenizer.encode(text)])[0][-1] for text in texts]
    objective = maximise(evoker.load((ends[0] - ends[1])[None], demo, layer=8)[0])
    with demo.dictionary.model.in_use():
        seeds = Evoke(effort="quick").prepare(runtime_of(demo.dictionary.model).engine("search"), objective)
    in_own_text, in_snippets = seeds.pre_activations(objective)[:, 0].tensor_split([seeds.text.numel()])
    assert in_snippets.topk(5).values.mean() > 1.2 * in_own_text.topk(5).values.mean()


def test_the_gradient_leads_from_random_tokens_to_the_trigger(demo):
    """About 0.7, and -0.2 with the gradient's sign flipped."""
    settings = {"starts": "random", "slots": 1, "candidates": 8, "top": 8, "iterations": 4, "length": 4}
    assert mean_ratio(evoker.visualize(demo[[0, 1, 2, 4, 6, 7]], "gcg", prompts=1, **settings)) > 0.2


def test_four_steps_of_the_default_method_come_near_the_top_examples(demo):
    """About 1.05, and 0.7 with the gradient's sign flipped."""
    assert mean_ratio(evoker.visualize(demo[[0, 1, 5, 6, 7]], steps=4, **SMALL)) > 0.85


def test_screening_many_edits_beats_scoring_a_few_unscreened():
    latents = directions("llama", count=32, dtype="float32")

    def mean_gain(glances):
        results = evoker.visualize(latents, steps=3, glances=glances, checks=3, **SMALL | {"length": 10})
        return np.mean([result.curve[-1].best - result.curve[0].best for result in results])

    assert mean_gain(60) > 1.2 * mean_gain(3)


def lone_climb(index, weight, steps=4):
    """Where a climber was after each step, its best prompts then, and every prompt's value."""
    latent = directions("llama", count=8)[index]
    template = PromptTemplate(Constraints(length=8, start=" the team could see the stars"), latent.dictionary)
    engine = runtime_of(latent.dictionary.model).engine("exact")
    search = Search(maximise(latent), template, engine, seed=0)
    complete(engine, search.score(template.starts))
    (climber,) = complete(engine, as_climbers(search, template.starts, penalised=True))
    climb = Climb(search, Evoke(penalty=0.005).plan, weight)
    path, bests = [climber.at.prompt], [climber.best.prompt]
    for _ in range(steps):
        complete(engine, climb.step([climber]))
        path.append(climber.at.prompt)
        bests.append(climber.best.prompt)
    return path, bests, search.values


def one_edit_apart(before, after):
    kinds, places = (SWAP, INSERT, DELETE), range(len(before) + 1)
    edits = (Edit(kind, place, token) for kind in kinds for place in places for token in after)
    return any(edited(before, [edit], 8) == after for edit in edits)


def test_a_step_can_take_several_edits_at_once():
    paths = [lone_climb(index, weight=0.0, steps=1)[0] for index in range(8)]
    assert any(before != after and not one_edit_apart(before, after) for before, after in paths)


@pytest.mark.parametrize("weight", [0.0, 5.0])
@pytest.mark.parametrize("index", range(3))
def test_a_climbers_best_only_gains_in_value_minus_penalty(index, weight):
    _, bests, values = lone_climb(index, weight)
    rows = [torch.tensor([[0, *prompt]]) for prompt in bests]
    cross_entropies = [plain("llama")[0](ids, labels=ids).loss.item() for ids in rows]
    fitness = np.array([values[prompt] for prompt in bests]) - weight * np.array(cross_entropies)
    assert (np.diff(fitness) > -1e-3).all()
    assert fitness[-1] > fitness[0] + 1


@pytest.mark.parametrize("index", range(3))
def test_a_climber_goes_through_shallow_dips_and_never_back(index):
    path, bests, values = lone_climb(index, weight=0.0, steps=40)
    dips = [(here, best) for here, best in zip(path, bests, strict=True) if here != best]
    assert dips
    assert all(0.9 * values[best] <= values[here] <= values[best] for here, best in dips)
    assert len({here for here, _ in dips}) == len(dips)


def test_instant_effort_matches_the_top_examples_with_no_dataset(demo):
    """About 1.05, and 0.8 from its starts alone."""
    assert mean_ratio(evoker.visualize(demo[:12], effort="instant", prompts=1)) > 0.92


def test_an_insert_into_a_full_prompt_pushes_out_the_token_that_does_least():
    search = SimpleNamespace(template=SimpleNamespace(length=4, legal=bool), is_worth_scoring=bool)
    deletions = {Edit(DELETE, 0): -3.0, Edit(DELETE, 1): -0.1, Edit(DELETE, 2): -1.0}
    gains = {Edit(INSERT, 3, 50): 2.0, Edit(SWAP, 1, 60): 1.0, Edit(INSERT, 0, 70): 0.05}
    family = Breeder(search, (10, 11, 12, 13), gains, deletions, weight=0.0).family(checks=1)
    assert list(family) == [(10, 12, 50, 13), (10, 60, 50, 13)]
