"""Every fast path against plain eager transformers."""

import copy

import numpy as np
import pytest
import torch
from conftest import FAMILIES, ROWS, assert_close, blocks, directions, first, hooked, plain
from hypothesis import given
from hypothesis import strategies as st

import evoker
from evoker.engine import ApproximateRead, Bound, Engine, Gradient, Predict, PrefixCache, Rank, Read, Splice
from evoker.engine.batches import padded_batches, unpadded_batches
from evoker.engine.prefix_tree import tree_batches
from evoker.latents import maximise
from evoker.model import Site

PARENT = (0, 262, 318, 257, 290, 286, 284, 287, 326)
PROMPTS = [
    PARENT,
    (*PARENT[:3], 345, *PARENT[4:]),  # a swap
    (*PARENT[:5], 351, *PARENT[5:]),  # an insert
    (*PARENT[:-1], 339),
    PARENT[:4],
    (0, 373),
    PARENT,
]
NONE_BANNED = torch.zeros(0, dtype=torch.long)


def serve(engine, request):
    with torch.no_grad():
        return type(request).serve(engine, [request])[0]


def oracle(model, layer, direction, ids):
    """The activation, each token's surprise, and the gradient at the embedding output."""
    embedded = []
    with model.get_input_embeddings().register_forward_hook(lambda _m, _i, out: embedded.append(out)):
        hidden, logits = hooked(model, blocks(model)[layer], ids)
    activation = hidden[-1].float() @ direction
    surprise = -logits.log_softmax(-1)[range(len(ids) - 1), list(ids[1:])]
    return activation.detach(), surprise.detach(), torch.autograd.grad(activation, embedded)[0][0]


@pytest.mark.parametrize("last", [False, True], ids=["first-layer", "last-layer"])
@pytest.mark.parametrize("name", FAMILIES)
def test_values_equal_eager_transformers(name, last):
    if name == "pythia" and last:  # in float32, padding alone moves a plain pass there by 2e-3
        name = "pythia-float64"
    model = plain(name)[0]
    layer = len(blocks(model)) - 1 if last else 0
    latents = directions(name, layer)
    objective, engine = maximise(latents[0]), Engine(latents.dictionary.model, model.dtype)
    assert engine.shares == (name != "bloom")
    direction = latents.dictionary.encoder.weight[0]
    activations, surprises, gradients = zip(*(oracle(model, layer, direction, p) for p in PROMPTS), strict=True)

    reading = serve(engine, Read(PROMPTS, objective.sites, keep_residuals=True))
    assert_close(objective(reading.hidden), torch.stack(activations))
    for actual, expected in zip(serve(engine, Gradient(PROMPTS, objective, 1)), gradients, strict=True):
        assert_close(actual, expected[1:])
    for traces in (None, reading.residuals if engine.shares else None):
        replies = serve(engine, Predict(PROMPTS, [0] * len(PROMPTS), traces, NONE_BANNED, 128))
        bounds = serve(engine, Bound(PROMPTS, [0] * len(PROMPTS), traces))
        for (_, actual), bound, expected in zip(replies, bounds, surprises, strict=True):
            assert_close(actual.mean(), expected.mean())
            assert 0.5 * expected.sum() < bound <= expected.sum() * (1 + 1e-4)


@pytest.mark.parametrize("name", ["tiny-gpt2", "gemma2", "bloom"])
def test_many_prompts_in_small_passes_score_as_they_do_alone(name):
    latents, rng = directions(name), np.random.default_rng(0)
    model = latents.dictionary.model
    prompts = [(0, *rng.integers(2, 5, rng.integers(1, 40)).tolist()) for _ in range(60)]
    engine = Engine(model, torch.float32)
    engine.budget.most_tokens = 150
    sites = (Site("neurons", 0), Site("resid_pre", 2))
    together = serve(engine, Read(prompts, sites)).hidden
    for i, prompt in enumerate(prompts):
        for actual, expected in zip(together, model.read(prompt, sites), strict=True):
            assert_close(actual[i], expected[-1])


@pytest.mark.parametrize("site", ["resid_post", "resid_pre", "neurons", "attn_z"])
@pytest.mark.parametrize("name", ["tiny-gpt2", "neox", "qwen3", "gemma2", "gemma3"])
def test_children_that_reuse_their_parents_keys_score_as_they_do_alone(name, site):
    latents, rng = directions(name), np.random.default_rng(0)
    model, parents, run = latents.dictionary.model, PrefixCache(), []
    width = model.read(PARENT, [Site(site, 1)])[0].shape[1]
    objective = maximise(evoker.load(torch.ones(1, width), latents, layer=1, site=site)[0])
    engine = Engine(model, torch.float32)
    engine.budget.most_tokens = 20  # several passes of each kind
    older = [(0, *rng.integers(2, 4, rng.integers(2, 9)).tolist()) for _ in range(8)]
    prompts = PROMPTS + older + [(*prompt[:-2], 9, prompt[-1]) for prompt in older]
    splices = [Splice(PARENT, p, token, growth) for p in (1, 3) for token in (9, PARENT[p]) for growth in (-1, 0, 1)]
    for group in (older, [PARENT]):
        parents.forget_oldest()
        serve(engine, Gradient(group, objective, 1, parents))
    engine.network.embedding.register_forward_hook(lambda _m, _i, out: run.append(out.shape[1]))

    reading = serve(engine, Read(prompts, objective.sites, True, parents))
    assert sum(run) < len({prompt[:n] for prompt in prompts for n in range(1, len(prompt) + 1)})
    assert_close(reading.hidden[0], torch.stack([model.read(p, objective.sites)[0][-1] for p in prompts]))
    replies = serve(engine, Predict(prompts, [0] * len(prompts), reading.residuals, NONE_BANNED, 8))
    for (_, surprise), prompt in zip(replies, prompts, strict=True):
        assert_close(surprise, -model.forward(prompt)[1][range(len(prompt) - 1), list(prompt[1:])])
    assert_close(*(serve(engine, ApproximateRead(splices, objective.sites, own))[0] for own in (parents, None)))


@pytest.mark.parametrize("name", ["tiny-gpt2", "gemma3"])
def test_a_glance_is_exact_where_no_token_lies_between(name):
    """At or next to the last token an edit has no other path to the latent, nor has a swap in the first layer."""
    model = directions(name).dictionary.model
    engine = Engine(model, torch.float32)
    swaps = [Splice(parent, p, 300 + p, 0) for p in range(1, 8) for parent in (PARENT, PROMPTS[1])]
    at_end = (2, -1), (2, 0), (1, 0), (1, 1), (0, 1)  # the distance from the end, and the growth
    near = [
        Splice(parent, len(parent) - back, 300, growth) for back, growth in at_end for parent in (PARENT, PARENT[:4])
    ]
    for layer, splices in ((0, swaps), (2, near)):
        (hidden,) = serve(engine, ApproximateRead(splices, (Site("resid_post", layer),)))
        assert_close(hidden, torch.stack([model.read(s.prompt, [Site("resid_post", layer)])[0][-1] for s in splices]))


def test_a_glance_at_a_deletion_equals_a_pass_whose_last_token_cannot_see_it():
    sees = torch.ones(len(PARENT), len(PARENT), dtype=torch.bool).tril()
    sees[-1, 3] = False
    mask = torch.where(sees, 0.0, -torch.inf)[None, None]
    with torch.no_grad():
        passed = copy.deepcopy(plain("llama")[0])(torch.tensor([PARENT]), mask, output_hidden_states=True)
    engine = Engine(directions("llama").dictionary.model, torch.float32)
    (hidden,) = serve(engine, ApproximateRead([Splice(PARENT, 3, 0, -1)], (Site("resid_post", 1),)))
    assert_close(hidden[0], passed.hidden_states[2][0, -1])


@pytest.mark.parametrize("inserts", [False, True])
def test_a_glance_equals_a_pass_with_the_parents_stale_keys(inserts):
    model, position, token = plain("llama")[0], 3, 400
    ids = torch.tensor([[*PARENT[:-1], token, PARENT[-1]]])  # the new token sits next to last, whatever its position
    told = torch.tensor([[*range(8), position - inserts, 8]])
    sees = torch.ones(10, 10, dtype=torch.bool).tril()
    sees[8, position:8] = False
    sees[9, position] = inserts
    mask = torch.where(sees, 0.0, -torch.inf)[None, None]
    with torch.no_grad():
        expected = copy.deepcopy(model)(ids, mask, told, output_hidden_states=True).hidden_states[2][0, -1]
    engine = Engine(directions("llama").dictionary.model, torch.float32)
    assert_close(
        serve(engine, ApproximateRead([Splice(PARENT, position, token, inserts)], (Site("resid_post", 1),)))[0][0],
        expected,
    )


@pytest.mark.parametrize("name", ["llama", "gemma3"])
def test_ranked_tokens_are_those_of_the_one_hot_gradient(name):
    model, latents = plain(name)[0], directions(name)
    embedding = model.get_input_embeddings()
    one_hot = torch.nn.functional.one_hot(torch.tensor(PARENT), ROWS).float().requires_grad_()
    table = embedding(torch.arange(ROWS))
    with embedding.register_forward_hook(lambda *_: (one_hot @ table)[None]):
        hidden, _ = hooked(model, blocks(model)[1], PARENT)
    (expected,) = torch.autograd.grad(hidden[-1] @ latents.dictionary.encoder.weight[0], one_hot)
    banned = expected[1:].argmax(-1)
    engine = Engine(latents.dictionary.model, torch.float32)
    (gradient,) = serve(engine, Gradient([PARENT], maximise(latents[0]), 1))
    tokens, _ = serve(engine, Rank(gradient, banned, 5))
    assert tokens.tolist() == expected[1:].index_fill(1, banned, -torch.inf).topk(5).indices.tolist()


def test_gpt2_probabilities_survive_bfloat16(demo):
    ids = demo.dictionary.tokenise("The capital of France is the city of")
    expected = plain("gpt2")[0](torch.tensor([ids])).logits[0].log_softmax(-1)
    engine = Engine(demo.dictionary.model, torch.bfloat16)
    ((predictions, _),) = serve(engine, Predict([ids], [0], None, NONE_BANNED, 5))
    errors = [
        abs(p.log_probs - row[p.tokens].detach().numpy()).mean() for p, row in zip(predictions, expected, strict=True)
    ]
    assert engine.shares
    assert np.mean(errors) < 0.06  # uncentred logits step by 0.5
    assert plain("gpt2")[0].dtype == torch.float32


def test_running_out_of_memory_halves_the_pass_and_changes_nothing():
    latents = directions("llama")
    engine, request = Engine(latents.dictionary.model, torch.float32), Read(PROMPTS, (Site("resid_post", 1),))
    expected = serve(engine, request).hidden[0]

    def limit(_module, _args, output):
        if first(output).shape[1] > 12:
            raise torch.OutOfMemoryError

    engine.network.embedding.register_forward_hook(limit)
    assert_close(engine.retry_on_oom(lambda: serve(engine, request)).hidden[0], expected)
    assert engine.budget.tokens <= 12
    with pytest.raises(evoker.EvokerError, match="Out of memory"):
        engine.retry_on_oom(lambda: serve(engine, Read([tuple(range(20))], request.sites)))


prompt_lists = st.lists(st.lists(st.integers(0, 2), min_size=1, max_size=6).map(tuple), min_size=1, max_size=20)


@given(prompt_lists, st.integers(1, 40))
def test_batches_hold_each_prompt_once_and_spell_it(prompts, budget):
    for layout in (tree_batches, padded_batches, unpadded_batches):
        spelled = []
        for batch in layout(prompts, budget):
            tokens = batch.ids[batch.owner, batch.position]
            for member, nodes, length in zip(batch.members, batch.nodes, batch.lengths, strict=True):
                spelled.append((member, tuple(tokens[nodes[:length]])))
                assert batch.position[nodes[:length]].tolist() == list(range(length))
        assert sorted(spelled) == list(enumerate(prompts))


@given(prompt_lists, st.integers(0, 6))
def test_a_tree_has_one_node_for_each_prefix_that_may_be_shared(prompts, shareable):
    (batch,) = tree_batches(prompts, 1000, [min(shareable, len(p)) for p in prompts])
    shared = {p[:n] for p in prompts for n in range(1, min(shareable, len(p)) + 1)}
    assert len(batch.owner) == len(shared) + sum(max(0, len(p) - shareable) for p in prompts)
