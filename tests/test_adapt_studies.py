"""The ADAPT paper's measures against cases worked out by hand, and its studies from end to end."""

import json
import math
import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from conftest import BRIEF, assert_close, blocks, directions, hooked, plain
from hypothesis import given
from hypothesis import strategies as st
from test_examples import prose
from test_report import Page
from test_sources import load, make_sae
from test_views import Cut

import evoker
from evoker import studies
from evoker.engine import complete, runtime_of
from evoker.latents import maximise
from evoker.options import Constraints
from evoker.report.wording import visible
from evoker.results.examples import Example
from evoker.search import PromptTemplate, Search
from evoker.search.gcg import Gcg
from evoker.search.measure import measure
from evoker.studies import comparison, gradient_signal, metrics, raters, sampling

GCG = {"iterations": 2, "candidates": 4, "length": 4}


def evidenced(latents):
    return latents.with_examples(evoker.examples(latents, prose(0, 30)))


@pytest.fixture(scope="module")
def sources():
    return [evidenced(directions("llama", layer, count=3)) for layer in (0, 2)]


def test_locality_diversity_and_hardness():
    examples = [Example([1, 2, 3], [1, 3, 0]), Example([1, 2, 3], [-5, 2, 2])]
    assert metrics.locality(examples) == (3 / 4 + 2 / 4) / 2
    assert metrics.diversity([" Cat", " cat", "cat", " dog"]) == 3 / 4
    assert metrics.hardness([[0, 2], [-4, 6]], top=10) == 1 / ((2 + 6) / (2 * 10 * 2))
    assert metrics.hardness([[0, -1]], top=10) == math.inf


def test_wilcoxon_equals_the_exact_count():
    # Of the 32 ways to sign the ranks 1 to 5, three have a negative sum of 2 or less.
    assert metrics.wilcoxon([1, -2, 3, 4, 5, 0], [0] * 6) == pytest.approx(2 * 3 / 32)
    assert metrics.wilcoxon([1, 2], [1, 2]) == 1


def test_alpha_equals_krippendorffs_own_example():
    """Four observers and twelve units with missing data, from "Computing Krippendorff's Alpha-Reliability" (2011)."""
    observers = ["123321412...", "1233224125.3", ".3332342251.", "12332441251."]
    ratings = [(o, unit, int(v)) for o, line in enumerate(observers) for unit, v in enumerate(line) if v != "."]
    assert metrics.krippendorff_alpha(ratings) == pytest.approx(0.815, abs=5e-4)
    assert metrics.krippendorff_alpha(ratings, ordinal=False) == pytest.approx(0.849, abs=5e-4)
    assert math.isnan(metrics.krippendorff_alpha(ratings[:9]))


@given(st.lists(st.floats(0, 9) | st.just(math.inf), min_size=1))
def test_bins_keep_order_and_the_infinite_are_hardest(values):
    bins = metrics.percentile_bins(values, 5)
    assert (np.diff(bins[np.argsort(values)]) >= 0).all()
    assert 1 <= bins.min() <= bins.max() <= 5
    assert (bins[np.isinf(values)] == 5).all()


def test_many_equal_values_do_not_empty_the_lowest_bin():
    assert metrics.percentile_bins([0, 0, 0, 0, 1, 2, 3, 4, 5], 3).tolist() == [1, 1, 1, 1, 2, 2, 3, 3, 3]


def test_the_samples_by_hardness_have_the_papers_counts():
    pool = pd.DataFrame({"hardness": np.arange(100.0)})
    for counts in ((10,) * 5, (5, 8, 10, 12, 15)):
        drawn = sampling.by_quintile(pool, counts, np.random.default_rng(0))
        assert np.bincount(np.array(drawn) // 20).tolist() == list(counts)


def test_the_comparisons_tables():
    ratios = {"a": [1.2, 0.5, 1.0, 0.1, None], "b": [1.1, 0.9, 1.0, 0.4, None]}
    ranks = {"a": [1, 16, 2, 16, None], "b": [1, 5, 2, 6, None]}
    about = {"source": "s", "layer": [2, 2, 5, 5, 5], "latent": range(5), "top_example": [4, 6, 8, 8, None]}
    about |= {"cross_entropy": 1, "seconds": 1}
    frames = (pd.DataFrame(about | {"method": m, "ratio": ratios[m], "rank": ranks[m]}) for m in "ab")
    tables, notes = comparison.analyse(pd.concat(frames))
    assert tables["wins"].fillna(-1).to_numpy().tolist() == [["a", -1, 0.25], ["b", 0.5, -1]]
    assert tables["wilcoxon"].iloc[0].tolist() == ["a", "b", 1, 1, 2, 0.5]
    assert_close(tables["by_layer"].to_numpy(float), [[2, 0.85, 1.0, 5], [5, 0.55, 0.7, 8]])
    assert tables["quadrants"].to_numpy()[:, 2:].tolist() == [[2, 1, 0, 1, 0], [5, 1, 0, 0, 1]]
    assert tables["ranks"].to_numpy()[:, 2:].tolist() == [[1, 1, 1], [2, 2, 1], [16, 5, 1], [16, 6, 1]]
    assert tables["summary"][["above_top", "success"]].to_numpy().tolist() == [[0.25, 0.5], [0.25, 0.75]]
    assert notes[0].endswith(": 1.")


class Mine(Gcg):
    iterations: int = 1


@pytest.fixture(scope="module")
def compared(sources, tmp_path_factory):
    folder = tmp_path_factory.mktemp("comparison")
    return studies.compare(sources, ["gcg:iterations=2", Mine()], out=folder, candidates=4), folder


def test_compare_takes_a_users_method_and_resumes(compared, sources):
    study, folder = compared
    table, alone = study.to_frame(), evoker.visualize(sources[1][2], Mine(), candidates=4)
    assert len(table) == 2 * 3 * 2
    assert table.iloc[-1][["method", "layer", "latent", "prompt"]].tolist() == ["mine", 2, 2, alone.prompts[0].text]
    assert studies.compare(sources, ["gcg:iterations=2", Mine()], out=folder, candidates=4).to_frame().equals(table)
    for _, curve in study.tables["time"].groupby("method"):
        assert curve["ratio"].is_monotonic_increasing
    assert curve["ratio"].iloc[-1] == pytest.approx(table[table["method"] == "mine"]["ratio"].mean(), rel=1e-3)
    page = evoker.write_study(study, folder)
    assert {path.stem for path in folder.glob("*.png")} == {"by_layer", "time", "ranks", "quadrants"}
    assert page.read_text("utf-8").count("<img") == study._repr_html_().count("<img") == 4
    assert {path.stem for path in folder.glob("*.svg")} == {path.stem for path in folder.glob("*.pdf")} != set()
    text = Page(page.read_text("utf-8")).text
    assert "blocks.2.hook_resid_post: 3 latents (0-2) of 3" in text
    assert all(visible(prompt) in text for prompt in table["prompt"])
    mine = table[table["method"] == "mine"]["ratio"]
    assert study.tables["summary"]["ratio_sem"][1] == pytest.approx(np.std(mine, ddof=1) / 6**0.5)
    assert evoker.load_study(folder).tables["wins"].equals(study.tables["wins"])


def forget_versions(folder):
    """As the results were stored before they had one."""
    for path in folder.rglob("results.jsonl"):
        results = [json.loads(line) for line in path.read_text("utf-8").splitlines()]
        for result in results:
            del result["search_version"]
        path.write_text("".join(json.dumps(result) + "\n" for result in results), "utf-8")


@pytest.fixture
def resumed(sources, tmp_path):
    """A comparison whose first latent the older search did, and the ids that it had on a sheet then."""
    methods = {"evoke": "evoke:effort=quick:steps=1", "gcg": "gcg:iterations=1:candidates=4"}
    studies.compare(sources[0][:1], methods, out=tmp_path)
    forget_versions(tmp_path)
    ids = [item.id for item in studies.rating_sheet(tmp_path)[0].items]
    return studies.compare(sources[0], methods, out=tmp_path), ids


def test_a_comparison_never_pools_two_versions_of_a_search(resumed, tmp_path):
    study, _ = resumed
    assert study.to_frame()["search_version"].tolist() == [1, 3, 3, 1, 1, 1]
    sizes = study.tables["summary"].set_index("method")["latents"]
    assert sizes.to_dict() == {"evoke v1": 1, "evoke v3": 2, "gcg": 3}
    assert set(study.tables["time"]["method"]) == set(sizes.index)
    tests = study.tables["wilcoxon"].set_index(["method", "other"])
    paired = tests[["wins", "ties", "losses"]].sum(axis=1)
    assert paired.to_dict() == {("evoke v1", "gcg"): 1, ("evoke v3", "gcg"): 2}
    wins = study.tables["wins"].set_index("method")
    assert math.isnan(wins.loc["evoke v1", "evoke v3"])
    assert wins.loc["evoke v3", "gcg"] == tests.loc[("evoke v3", "gcg"), "wins"] / 2
    assert "1 by v1, 2 by v3" in evoker.write_study(study, tmp_path).read_text("utf-8")


def test_ratings_never_pool_two_versions_of_a_search(resumed, tmp_path, caplog):
    _, early_ids = resumed
    sheet = studies.rating_sheet(tmp_path, methods="evoke,gcg")
    assert [len(task.items) for task in sheet] == [2, 2, 2]
    assert "1 by v1, 2 by v3" in caplog.text
    ids = [item.id for task in sheet for item in task.items]
    assert set(early_ids) < set(ids)
    (tmp_path / "a.csv").write_text("rater,item,rating\n" + "".join(f"A,{item},3\n" for item in ids))
    by_method = studies.ratings(tmp_path, tmp_path / "a.csv").tables["by_method"].set_index("method")
    assert by_method["3"].to_dict() == {"evoke v1": 1, "evoke v3": 2, "gcg": 3}


def test_compare_from_the_command_line(run, tiny, tmp_path):
    (tmp_path / "corpus.txt").write_text(" ".join(prose(0, 20)))
    (tmp_path / "own.py").write_text("from evoker.search.gcg import Gcg\nclass Own(Gcg):\n    slots: int = 1\n")
    options = "--methods", "gcg:slots=2,own.py:Own", "--set", "iterations=1", "--corpus", "corpus.txt", "--out", "c"
    code, out, _ = run("study", "compare", "neurons:0@0,1", "neurons:1", "--latents", 5, *tiny[:2], *options)
    assert code == 0
    assert max(map(len, out.splitlines())) <= 80
    assert pd.read_csv(tmp_path / "c/results.csv")["latent"].tolist() == [0, 1, 0, 1, 5, 5]
    assert "already has" in run("study", "sample", "demo", "--out", "c")[2]
    assert "has other files" in run("study", "sample", "demo", "--out", ".")[2]


def test_samples_of_latents(tmp_path):
    sae = make_sae("jumprelu")
    sae.b_enc.data[0] = -1e4
    latents = evidenced(load(sae, dtype="float32"))  # in bfloat16, a search alone may part from one in a batch
    study = studies.sample(latents, per_bin=1, hardness=True, out=tmp_path, **GCG)
    table, drawn = study.to_frame(), study.to_frame().query("stratified")
    assert table["locality"][1] == metrics.locality(latents.dictionary.examples[1].examples)
    assert not table["stratified"][0]
    assert len(drawn) == len(table.dropna(subset="density_bin").filter(like="_bin").drop_duplicates())
    latent = latents[drawn["latent"].iloc[0]]
    result, decode = evoker.visualize(latent, "gcg", trajectory=True, **GCG), latents.dictionary.model.tokens.decode
    fired = [evoker.score(latent, decode(ids)).activation for step in result.trajectory[1:] for ids in step.token_ids]
    assert 1 / drawn["hardness"].iloc[0] == pytest.approx(np.mean(fired) / result.top_example, abs=1e-4)
    assert set(study.tables["samples"]["sample"]) == {"stratified", "balanced", "weighted"}
    assert evoker.write_study(study, tmp_path).with_name("traits.png").exists()


def test_gradient_ranks_and_gains_equal_plain_passes(monkeypatch):
    model, latent, prompt, drawn = plain("llama")[0], directions("llama")[0], (50, 60, 70), []
    source, real = latent.dictionary, gradient_signal.swap
    search = Search(
        maximise(latent), PromptTemplate(Constraints(), source), runtime_of(source.model).engine("exact"), 0
    )
    monkeypatch.setattr(gradient_signal, "swap", lambda *edit: drawn.append(edit[1:]) or real(*edit))
    rows = complete(
        search.engine, gradient_signal.improvements(search, prompt, gradient_signal.Signal(swaps=6, gradient_top=9))
    )

    def value(ids):
        return hooked(model, blocks(model)[1], [0, *ids])[0][-1] @ source.decoder[0]

    embedded = []
    with model.get_input_embeddings().register_forward_hook(lambda *call: embedded.append(call[2])):
        scores = torch.autograd.grad(value(prompt), embedded[0])[0][0, 1:] @ model.get_input_embeddings().weight.T
    gains = [(p, token, (value(real(prompt, p, token)) - value(prompt)).item()) for p, token in drawn]
    expected = [
        (1 + (scores[p, search.template.choices] > scores[p, t]).sum().item(), g) for p, t, g in gains if g > 1e-6
    ]
    assert expected
    assert_close([(row["rank"], row["gain"]) for row in rows], expected, 1e-6)
    assert all(row["rank"] <= 9 for row in rows if row["proposal"] == "gradient")


def test_the_diagnostics_write_their_tables_and_figures(sources, tmp_path):
    signal = studies.gradients(sources[0], swaps=8, **GCG)
    assert signal.tables["summary"]["swaps"].tolist() == [3 * 2 * 3 * 8] * 3
    assert signal.tables["bins"]["improvements"].sum() == len(signal.to_frame()) > 0
    starts = studies.consistency(sources, **GCG)
    own = starts.to_frame().query("layer == 0 and latent == 0 and start == 'random'")["ratio"]
    assert (len(own), starts.tables["by_latent"]["range"][1]) == (3, own.max() - own.min())
    sweep = studies.fluency(sources[0], [0, 1000], **BRIEF["gcg"])
    assert sweep.tables["summary"]["cross_entropy"].is_monotonic_decreasing
    for study in (signal, starts, sweep):
        assert "<img" in evoker.write_study(study, tmp_path / study.name).read_text("utf-8")


def test_the_rating_page_is_blind_and_shuffled(compared, tmp_path):
    (tmp_path / "e.csv").write_text("Latent;Explanation\n0;ambiguous\n")
    with pytest.raises(evoker.EvokerError, match="several latents"):
        studies.rating_sheet(compared[1], explanations=tmp_path / "e.csv")
    (tmp_path / "e.csv").write_text("site,latent,explanation\nblocks.0.hook_resid_post,1,words for weather\n")
    sheet = studies.rating_sheet(compared[1], explanations=tmp_path / "e.csv")
    assert {task.items[0].method for task in sheet} == {"gcg:iterations=2", "mine"}
    page = evoker.write_rating_page(sheet, tmp_path / "rate.html").read_text("utf-8")
    assert page.count("words for weather") == 1
    assert not re.search(r"gcg|\bmine\b", page)


def test_raters_files_are_joined_to_their_prompts(compared, tmp_path):
    items = [item for task in studies.rating_sheet(compared[1]) for item in task.items]
    score = {item.id: 4 + item.result.latent % 2 if item.method == "mine" else 1 for item in items}
    (tmp_path / "a.csv").write_text("rater,item,rating\n" + "".join(f"A,{i},{r}\n" for i, r in score.items()))
    resaved = "Item;Rating \r\n" + "".join(f"{i};{r},0\r\n" for i, r in score.items()) + ";\r\n"
    (tmp_path / "b.csv").write_text(resaved, "utf-8-sig")
    study = studies.ratings(compared[1], [tmp_path / name for name in ("a.csv", "b.csv", "a.csv")])
    assert study.tables["agreement"].iloc[0].tolist() == [2, 12, 24, 1, 1]
    assert study.tables["by_method"]["mean"].tolist() == pytest.approx([1, 13 / 3])
    assert study.tables["wilcoxon"].iloc[0].tolist()[2:] == [0, 0, 6, pytest.approx(2 / 64)]
    assert study.tables["rank_by_rating"]["ratings"].sum() == 24
    assert evoker.write_study(study, tmp_path / "out").with_name("rank_by_rating.png").exists()
    for line, cause in (
        (f"A,{items[0].id},3", "already rated"),
        ("B,p0,3", "not a prompt"),
        (f"B,{items[0].id},4.5", "1 to 5"),
    ):
        (tmp_path / "c.csv").write_text(f"rater,item,rating\n{line}\n")
        with pytest.raises(evoker.EvokerError, match=cause):
            studies.ratings(compared[1], [tmp_path / "a.csv", tmp_path / "c.csv"])


def test_one_persons_unnamed_exports_of_an_earlier_release_count_once(compared, tmp_path):
    items = [item.id for task in studies.rating_sheet(compared[1]) for item in task.items]
    exports = {"early.csv": [5, 4], "late.csv": [5, 4, 3], "other.csv": [5, 1]}
    for name, own in exports.items():
        lines = (f'"",{item},{rating}\r\n' for item, rating in zip(items, own, strict=False))
        (tmp_path / name).write_text("rater,item,rating\r\n" + "".join(lines), "utf-8-sig")
    study = studies.ratings(compared[1], [tmp_path / name for name in exports])
    assert study.to_frame()["rater"].value_counts().to_dict() == {"late.csv": 3, "other.csv": 2}


def test_interrupted_searches_are_not_rated(compared, tmp_path, monkeypatch):
    def interrupted(folder):
        run = evoker.load_run(folder)
        return replace(run, results=[replace(one, interrupted=one.latent == 1) for one in run.results])

    items = [item.id for task in studies.rating_sheet(compared[1]) for item in task.items]
    (tmp_path / "a.csv").write_text("rater,item,rating\n" + "".join(f"A,{item},3\n" for item in items))
    monkeypatch.setattr("evoker.studies.sheet.load_run", interrupted)
    assert {task.items[0].result.latent for task in studies.rating_sheet(compared[1])} == {0, 2}
    study = studies.ratings(compared[1], tmp_path / "a.csv")
    assert set(study.to_frame()["latent"]) == {0, 2}
    assert study.notes[0].endswith("interrupted: 4.")


@pytest.mark.parametrize("name", ["compare", "fluency", "consistency", "sample", "generation"])
def test_examples_from_part_of_a_corpus_are_refused(name, sources, monkeypatch):
    monkeypatch.setattr("evoker.evidence.stored.StoredExamples.stored", lambda _, latent: Cut(latent, []))
    with pytest.raises(evoker.EvokerError, match="part of a corpus"):
        getattr(studies, name)(sources)


def test_the_correlation_is_pearsons():
    about = {"rater": "a", "item": range(3), "source": "s", "site": "x", "latent": range(3), "method": "m", "rank": 1}
    table = pd.DataFrame(about | {"rating": [1, 3, 2], "ratio": [1.0, 2.0, 3.0]})
    assert raters.analyse(table)["correlation"]["r"][0] == pytest.approx(0.5)


def test_a_band_takes_the_strongest_held_prompt_inside_it(sources, tmp_path):
    latents, settings = sources[0][:1], GCG | {"iterations": 4}
    result = evoker.visualize(latents[0], "gcg", trajectory=True, **settings)
    template = PromptTemplate(Constraints(length=4), latents.dictionary)
    held = {ids for step in result.trajectory for ids in step.token_ids}
    engine = runtime_of(latents.dictionary.model).engine("exact")
    measured = [measure(engine, maximise(latents[0]), template, ids) for ids in held]
    high = result.prompts[0].cross_entropy - 1e-3
    expected = max((one for one in measured if one.cross_entropy <= high), key=lambda one: one.activation)
    (row,) = studies.compare(latents, ["gcg"], band=(0, high), **settings).to_frame().itertuples()
    assert (row.prompt, row.ratio) == (expected.text, pytest.approx(expected.activation / result.top_example))

    empty = studies.compare(sources, ["gcg", "gcg:penalty=1"], band=(0, 0.01), **GCG)
    assert set(zip(empty.to_frame()["ratio"], empty.to_frame()["rank"], strict=True)) == {(0, 16)}
    assert "6 for gcg" in evoker.write_study(empty, tmp_path).read_text("utf-8")


@pytest.mark.parametrize("band", [(9, 3), (3,), (-1, 2), "39", (3, float("nan"))])
def test_a_band_is_two_rising_numbers(band, sources):
    with pytest.raises(evoker.EvokerError, match="A band"):
        studies.compare(sources, ["gcg"], band=band)
