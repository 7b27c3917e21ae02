"""Lazy fluency selects what knowing every cross-entropy would select."""

from collections import Counter

import pytest
import torch
from conftest import BRIEF, directions, plain
from hypothesis import given
from hypothesis import strategies as st

import evoker
from evoker.engine import Engine, complete
from evoker.latents import maximise
from evoker.options import Constraints
from evoker.search import PromptTemplate, Search, adapt, epo, gcg, proposals
from evoker.search.fluency import Certainty
from evoker.search.selection import Member, Slots, select, varied


def start(latent, length=6):
    engine = Engine(latent.dictionary.model, torch.float32)
    return Search(maximise(latent), PromptTemplate(Constraints(length=length), latent.dictionary), engine, seed=0)


def family(search, parents, count):
    def steps():
        prompts = yield from proposals.starting_prompts(search, parents, search.template.length, sampled=1.0)
        yield from search.fluency.predictions(prompts)
        families = yield from proposals.gradient_swaps(search, prompts, count, 64)
        scored = yield from search.score([child for children in families for child in children], keep_residuals=True)
        return [Member(prompt, i % 3) for i, prompt in enumerate(prompts + scored)]

    return complete(search.engine, steps())


def full_selection(search, pool, slots, model):
    pool = [member for member in pool if search.template.legal(member.prompt)]
    with torch.no_grad():
        rows = [torch.tensor([search.template.head + member.prompt]) for member in pool]
        entropies = [model(ids, labels=ids).loss.item() for ids in rows]
    scores = {}
    for member, entropy in zip(pool, entropies, strict=True):
        gain = search.values[member.prompt] - (slots.baselines or {}).get(member.group, 0)
        scores[member] = gain - slots.weight * max(0, entropy - slots.threshold)
    taken, winners = Counter(), []
    for member in sorted(pool, key=lambda m: -scores[m]):
        taken[member.group] += 1
        winners += [member] * (taken[member.group] <= slots.cap)
    return winners[: slots.count]


def test_on_gpt2_it_selects_the_same_with_less_work(demo):
    search = start(demo[12])
    pool, slots = family(search, 3, 20), Slots(5, 2, weight=1.5, baselines={0: 0.0, 1: 1.0, 2: -1.0})
    assert complete(search.engine, select(search, pool, slots)) == full_selection(search, pool, slots, plain("gpt2")[0])
    assert sum(search.fluency.lower_bound(m.prompt)[1] == Certainty.EXACT for m in pool) < len(pool) / 2


@given(st.integers(0, 3), st.integers(0, 8), st.integers(1, 4), st.floats(0, 20), st.floats(0, 8))
def test_it_selects_the_same_for_any_slots(latent, count, cap, weight, threshold):
    search = start(directions("llama")[latent], length=4)
    pool, slots = family(search, 2, 12), Slots(count, cap, weight, threshold)
    assert complete(search.engine, select(search, pool, slots)) == full_selection(
        search, pool, slots, plain("llama")[0]
    )


@pytest.mark.parametrize(("name", "module"), [("adapt", adapt), ("gcg", gcg), ("epo", epo)])
def test_every_selection_of_a_whole_search_is_the_full_one(name, module, monkeypatch):
    checked = []

    def checking(search, pool, slots):
        winners = yield from select(search, pool, slots)
        checked.append(winners == full_selection(search, pool, slots, plain("llama")[0]))
        return winners

    monkeypatch.setattr(module, "select", checking)
    evoker.visualize(directions("llama", dtype="float32")[0], name, length=6, **BRIEF[name])
    assert len(checked) >= 3
    assert all(checked)


@given(st.lists(st.lists(st.integers(0, 9), min_size=1, max_size=6).map(tuple), min_size=1), st.integers(1, 5))
def test_varied_prompts_keep_the_best_and_share_at_most_half(prompts, count):
    chosen = varied(prompts, count)
    assert chosen[0] == prompts[0]
    assert len(chosen) <= count
    for i, a in enumerate(map(set, chosen)):
        assert all(2 * len(a & set(b)) <= min(len(a), len(set(b))) for b in chosen[:i])
