"""A tiny study in the shape of a leaderboard: imbalance on a grid, a second domain, methods' own tests, a ranking."""

import csv
import json
import shutil

import pytest

import kshot
from benchmarks import results_page
from kshot_trainables.evaluation import episodic
from tests import helpers
from tests.reports import printed
from tests.study.own_parts import write_parts
from tests.study.plugins.test_transductive import PARTS

pytestmark = pytest.mark.usefixtures("lean")

NOTE = "=C4 <b>50%</b> & *_a_* [x]"
UNSEARCHED = {"search": {"space": {}}}
STUDY = {
    "name": "board",
    "datasets": {
        "near": {"type": "glyphs", "image_size": 16, "per_class": 14, "distortion": 0.4},
        "far": {"type": "glyphs", "image_size": 16, "per_class": 12, "distortion": 0.8, "train_on": "near"},
    },
    "train": {"episodes": 2, "way": 3, "shot": 2, "query": 2, "validation": {"count": 1}},
    "methods": {
        "ProtoNet": {
            "rejector": "threshold",
            **UNSEARCHED,
            "published": [
                {"dataset": "near", "way": 3, "shots": {1: 49.42, 2: 68.2}, "note": NOTE},
                {"dataset": "near", "way": 3, "imbalance": 2, "shots": {1: 41.5}},
                {"dataset": "near", "way": 3, "task": "open_set", "shots": {2: 55.5}},
                {"dataset": "near", "way": 20, "shots": {1: 11.1}},
                {"dataset": "far", "way": 3, "shots": {1: 99.9}},
                {"dataset": "far", "way": 3, "train_on": "near", "shots": {2: 62.02}},
                {"dataset": "elsewhere", "way": 3, "shots": {1: 88.8}},
            ],
        },
        "KMeans": {"head": "mine:KMeans", **UNSEARCHED},
        "CPH": {"prototypes": {"type": "cph", "frozen": {"episodes": 2}}},
        "Costly": {
            "prototypes": {"type": "cph", "frozen": {"episodes": 2}},
            "test": {"episodes": 5, "imbalance": None},
        },
        "Softmax": {"rejector": "max_probability", "test": {"tasks": "open_set"}, **UNSEARCHED},
    },
    "test": {"tasks": ["closed_set", "open_set"], "way": 3, "shot": [1, 2], "query": 3, "episodes": 20},
    "grid": {"test.imbalance": [None, 2]},
    "search": {
        "trials": 2,
        "seeds": 1,
        "sampler": "grid",
        "prune_below": 0,
        "maximize": "closed_set/3way-1shot/accuracy",
        "space": {"prototypes.alpha": [0.2, 0.8]},
    },
    "seeds": 2,
    "ranking": True,
}
IMBALANCED = "imbalanced (Dirichlet 2)"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("board")
    write_parts(folder, PARTS)
    with helpers.leaving_out("mlflow", "figures"):
        helpers.run(helpers.save(STUDY, folder), folder / "out")
    return folder


def tables_of(out):
    return results_page.tables((out / "report/tables.md").read_text())


def lines(out, title):
    return {label: entries for label, _, entries in printed.rows(tables_of(out)[title])}


def stage_files(out):
    return {path: path.stat().st_mtime_ns for path in out.glob("stages/*/*")}


def test_every_figure_of_every_table_follows_from_the_seeds(folder):
    tables = {title: table for title, table in tables_of(folder / "out").items() if "between seeds" not in title}
    seeds = printed.Seeds(folder / "out/report/seeds.csv")
    rankings = [
        f"closed-set ranking, {kind}{how}" for how in ("", f", {IMBALANCED}") for kind in ("inductive", "transductive")
    ]
    expected = [f"{data}: {name}" for data in ("near", "far") for name in [*rankings, "open-set ranking, inductive"]]
    assert [title for title in tables if "ranking" in title] == expected
    for title, table in tables.items():
        assert printed.can_be_checked(title)
        assert printed.check(title, table, seeds) == {2}
    with pytest.raises(AssertionError):
        printed.check("far: closed-set ranking, inductive", tables["near: closed-set ranking, inductive"], seeds)


def test_each_row_stands_with_its_like_and_only_where_it_was_tested(folder):
    tables = tables_of(folder / "out")
    assert [(block, label) for label, block, _ in printed.rows(tables["near: closed-set accuracy"])] == [
        ("Inductive", "ProtoNet"),
        ("Inductive", "CPH"),
        ("Inductive", "Costly (5 episodes)"),
        ("Transductive", "KMeans (transductive)"),
        (f"Inductive, {IMBALANCED}", "ProtoNet (test.imbalance=2)"),
        (f"Inductive, {IMBALANCED}", "CPH (test.imbalance=2)"),
        (f"Transductive, {IMBALANCED}", "KMeans (test.imbalance=2) (transductive)"),
    ]
    assert set(lines(folder / "out", "near: open-set")) == {"ProtoNet", "Softmax"}
    assert set(lines(folder / "out", "far: closed-set ranking, inductive")) == {
        "ProtoNet",
        "CPH",
        "Costly (5 episodes)",
    }
    assert len({(block, label) for label, block, _ in printed.rows(tables["Methods by data sets"])}) == 7 + 2


def test_captions_say_what_is_unusual(folder):
    captions = kshot.report(folder / "out").findings.captions
    assert "Dirichlet distribution of concentration 2" in captions["near", "closed_set"]
    assert "20 or 5 test episodes" in captions["near", "closed_set"]
    assert "Dirichlet" not in captions["near", "open_set"]
    assert "trained, validated and searched on near" in captions["far", "open_set"]
    assert "searched on" not in captions["near", "open_set"]


def test_models_train_once_and_share_their_searches(folder):
    out = folder / "out"
    assert len(list(out.glob("stages/train/*"))) == 2 + 1  # the seeds, and the search's
    trials = [result["job"] for result in helpers.stored_results(out).values() if result["job"]["split"] == "val"]
    assert sorted(job["tests"][0]["episodes"] for job in trials) == [5, 5, 20, 20]
    assert not any("imbalance" in job["tests"][0] for job in trials)


def test_a_plan_counts_a_shared_search_once(folder, tmp_path):
    plan = kshot.plan(folder / "study.yaml", out=tmp_path, runner="local")
    assert plan.work["runs to do"].sum() == len(helpers.stored_results(folder / "out"))


def test_fewer_episodes_are_the_first_of_the_same(folder):
    def queries(method):
        frame = kshot.predictions(folder / "out", method=method, dataset="far")
        return frame.query("episode < 5")[["shot", "episode", "image", "class"]].to_numpy().tolist()

    assert len(queries("Costly")) == 2 * 5 * 9
    assert queries("Costly") == queries("CPH") != queries("CPH (test.imbalance=2)")


def test_a_published_figure_stands_only_beside_its_own_protocol(folder):
    def figures(title):
        entries = lines(folder / "out", title)["ProtoNet"]
        return [entries.get(f"Published {shot}-shot") for shot in (1, 2)]

    assert figures("near: closed-set ranking, inductive") == ["49.42", "68.20"]
    assert figures(f"near: closed-set ranking, inductive, {IMBALANCED}") == ["41.5", "–"]
    assert figures("near: open-set ranking, inductive") == ["–", "55.5"]
    assert figures("far: closed-set ranking, inductive") == ["–", "62.02"]
    assert figures("far: open-set ranking, inductive") == [None, None]


def test_a_note_stays_text_and_every_format_has_the_new_tables(folder):
    texts = {path.name: path.read_text() for path in (folder / "out/report").glob("*.*")}
    assert "=C4 &lt;b&gt;50%&lt;/b&gt; &amp; *_a_* [x]" in texts["index.html"]
    assert r"50\%\textless{}/b\textgreater{} \& {*}\_a\_{*} {[}x]" in texts["tables.tex"]
    assert r"=C4 \<b\>50%\</b\> \& \*\_a\_\* \[x\]" in texts["tables.md"]
    assert any(f"'{NOTE}" in line for line in csv.reader(texts["tables.csv"].splitlines()))
    for name in ("index.html", "tables.tex", "tables.md", "tables.csv"):
        assert texts[name].count("Methods by data sets") == 1 + (name == "tables.tex")
        assert "far: open-set ranking, inductive" in texts[name]


def test_a_cost_is_the_time_of_the_stages_whoever_computed_them(folder, tmp_path):
    """With every time set by hand, another folder on the same cache must add them up."""
    stages = shutil.copytree(folder / "out/stages", tmp_path / "stages")
    for kind, seconds in [("train", 100), ("embed", 10), ("fit", 40), ("evaluate", 0.5)]:
        for path in stages.glob(f"{kind}/*"):
            assert float((stages / f"seconds/{path.stem}.txt").read_text()) >= 0
            (stages / f"seconds/{path.stem}.txt").write_text(str(seconds))
    helpers.run(folder / "study.yaml", tmp_path / "timed", cache=stages)
    found = lines(tmp_path / "timed", "far: closed-set ranking, inductive")
    costs = {label: (entries["Preparing (s)"], entries["Episode (ms)"]) for label, entries in found.items()}
    assert costs == {"ProtoNet": ("110", "25"), "CPH": ("170", "25"), "Costly (5 episodes)": ("170", "100")}

    shutil.rmtree(stages / "seconds")
    helpers.run(folder / "study.yaml", tmp_path / "untimed", cache=stages)
    entries = lines(tmp_path / "untimed", "far: closed-set ranking, inductive")["CPH"]
    assert (entries["Preparing (s)"], entries["Episode (ms)"]) == ("–", "–")
    assert helpers.seeds_csv(tmp_path / "untimed") == helpers.seeds_csv(folder / "out")


@pytest.mark.parametrize("shares", ["folder", "cache"])
def test_a_study_that_extends_it_computes_only_its_own_row(folder, tmp_path, monkeypatch, steps_trained, shares):
    out = shutil.copytree(folder / "out", tmp_path / "out")
    mine = {"extends": str(folder / "study.yaml"), "methods": {"Mine": {"head": "cosine", **UNSEARCHED}}}
    heads = []
    predictions = episodic.predictions
    monkeypatch.setattr(
        episodic,
        "predictions",
        lambda model, *args, **more: (
            heads.append(model.parts["head"].settings.type) or predictions(model, *args, **more)
        ),
    )
    before = stage_files(out)
    new = out if shares == "folder" else tmp_path / "new"
    helpers.run(helpers.save(mine, tmp_path), new, cache=out / "stages")
    assert heads == ["cosine"] * 16  # for each data set, imbalance, number of shots and seed
    assert not steps_trained
    assert before.items() <= stage_files(out).items()
    assert {path.parent.name for path in stage_files(out).keys() - before.keys()} == {"fit", "evaluate", "seconds"}
    ranking = lines(new, "near: closed-set ranking, inductive")
    assert set(ranking) == {"ProtoNet", "CPH", "Costly (5 episodes)", "Mine"}
    assert ranking["ProtoNet"]["Published 1-shot"] == "49.42"


def test_the_winners_file_gives_the_same_rows_again(folder, tmp_path, monkeypatch):
    monkeypatch.chdir(folder)
    stages = shutil.copytree(folder / "out/stages", tmp_path / "stages")
    helpers.run(folder / "out/report/winners-far.yaml", tmp_path / "again", cache=stages)
    assert helpers.seeds_csv(tmp_path / "again") == helpers.seeds_csv(folder / "out")
    title = "far: closed-set ranking, inductive"
    assert lines(tmp_path / "again", title) == lines(folder / "out", title)


def test_results_without_times_still_make_a_ranking(folder, tmp_path):
    out = shutil.copytree(folder / "out", tmp_path / "out")
    for path in out.glob("results/*.json"):
        path.write_text(
            json.dumps({key: value for key, value in json.loads(path.read_text()).items() if key != "costs"})
        )
    kshot.report(out)
    assert lines(out, "near: open-set ranking, inductive")["Softmax"]["Episode (ms)"] == "–"
