"""Users' metrics and tasks, through the examples of docs/own-tasks.md, and each query's prediction."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import kshot
from kshot.config import schema
from kshot.experiment import task_facts
from kshot_reports.released_tasks import RELEASED_TASKS
from kshot_trainables.core import plugins
from tests import helpers

PAGE = (Path(__file__).parents[3] / "docs" / "own-tasks.md").read_text(encoding="utf-8")
BLOCKS = re.findall(r"```\w+\n(.*?)```", PAGE, re.DOTALL)
TASK = {"type": "imbalanced:Imbalanced", "concentration": 0.5}
OTHERS = """
from kshot_trainables.metrics import Metric
from kshot_trainables.tasks import ClosedSet

class Sure(Metric):
    def compute(self, predictions):
        return predictions.probabilities.amax(2).mean(1)

class Accepted(Metric):
    reads = ("accepted",)
    def compute(self, predictions):
        return predictions.accepted.double().mean(1)

class Accuracy(Sure): ...
class Spaced(Sure): name = "a b"
class Misread(Sure): reads = "logits"
class Unfinished(Metric): ...
class Classes(ClosedSet): metrics = (Sure,)
class OpenSet(ClosedSet): ...
"""

pytestmark = pytest.mark.usefixtures("lean")


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """With the files of the page."""
    for block in BLOCKS:
        if block.startswith("# "):
            (tmp_path / block.split()[1]).write_text(block, encoding="utf-8")
    (tmp_path / "others.py").write_text(OTHERS)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def with_test(study, **test):
    return study | {"test": study["test"] | {"shot": 1, "query": 2} | test}


def test_the_page_runs_and_its_report_needs_no_module(folder, capsys):
    results = helpers.run("study.yaml", "runs/study")
    assert {"brier", "imbalanced"} <= plugins.in_use().keys()  # which is what Ray's workers are sent
    assert set(zip(results.seeds.task, results.seeds.metric, strict=True)) == {
        (task, metric) for task in ("closed_set", "imbalanced") for metric in ("accuracy", "ece", "log_loss", "brier")
    }
    example = {}
    exec(BLOCKS[-1], example)
    assert "predicted" in capsys.readouterr().out
    of_a_class = example["frame"].groupby(["task", "episode", "class"]).size()
    assert set(of_a_class["closed_set"]) == {3}
    assert of_a_class["imbalanced"].max() > 6
    assert kshot.verify("runs/study", runs=1, progress=False).exact

    tables = (folder / "runs/study/report/tables.md").read_text()
    assert "Dirichlet distribution of concentration 2.0." in tables
    assert "Lower is better for ECE, Log-loss and Brier." in tables
    for module in ("brier.py", "imbalanced.py"):
        (folder / module).unlink()
    plugins.look_in(folder)
    kshot.report("runs/study", out="again")
    assert (folder / "again/tables.md").read_text() == tables


def test_adding_or_editing_a_metric_repeats_only_the_tests(study, folder, steps_trained):
    def files():
        every = (folder / "out/stages").glob("*/*")
        return {path: path.stat().st_mtime_ns for path in every if path.parent.name not in ("evaluate", "seconds")}

    rejector = {"type": "ocml", "frozen": {"episodes": 2}, "calibration": "validation"}
    study = with_test(study, tasks=["closed_set", "open_set"]) | {"methods": {"A": {"rejector": rejector}}, "seeds": 1}
    plain = helpers.run(study, "out").seeds
    before = files(), len(steps_trained)
    study = with_test(study, metrics=["others:Sure", "others:Accepted"])
    added = helpers.run(study, "out").seeds
    assert added[~added.metric.isin(["sure", "accepted"])].reset_index(drop=True).equals(plain)
    assert added[added.metric == "accepted"].task.tolist() == ["open_set"]
    (folder / "others.py").write_text(OTHERS.replace("amax(2).mean(1)", "amax(2).mean(1) / 2"))
    edited = helpers.run(study, "out").seeds
    assert (2 * edited[edited.metric == "sure"].value).tolist() == added[added.metric == "sure"].value.tolist()
    assert (files(), len(steps_trained)) == before


def test_a_search_maximises_a_users_metric_on_a_users_task(study, folder):
    study = with_test(study, tasks=[TASK], metrics="others:Sure") | {"seeds": 1}
    study["methods"] = {"A": {"head": "cosine"}}
    space = {"head.temperature": [1, 0.01, 10]}
    study["search"] = {
        "trials": 3,
        "seeds": 1,
        "sampler": "grid",
        "maximize": "imbalanced/3way-1shot/sure",
        "space": space,
    }
    trials = helpers.run(study, "out").trials
    assert trials[trials.winner]["head.temperature"].tolist() == [0.01]
    again = helpers.run("out/report/winners.yaml", "again")
    assert again.seeds.equals(kshot.report("out").seeds)


def test_the_predictions_are_those_behind_the_report(study, photos, folder):
    study = with_test(study, tasks=["closed_set", "one_class", "open_set"]) | {"seeds": [3]}
    study["datasets"]["photos"]["path"] = str(photos)
    study["methods"] = {"A": {"rejector": "threshold"}}
    reported = helpers.run(study, "out").episodes.set_index(["task", "metric"]).sort_index().value
    frame = kshot.predictions("out")
    assert [Path(image).parent.name for image in frame.image] == frame["class"].tolist()
    closed, one, open_set = (frame[frame.task == task] for task in study["test"]["tasks"])
    right = closed["class"] == closed.predicted
    assert right.groupby(closed.episode).mean().tolist() == pytest.approx(reported["closed_set", "accuracy"].tolist())
    decided = (one.accepted == one.known).groupby(one.episode).mean()
    assert decided.tolist() == pytest.approx(reported["one_class", "accuracy"].tolist())
    areas = [roc_auc_score(episode.known, episode.score) for _, episode in open_set.groupby("episode")]
    assert areas == pytest.approx(reported["open_set", "auroc"].tolist())
    assert closed.probability.between(1 / 3, 1).all()
    assert closed.score.isna().all()

    shutil.rmtree(photos)
    pd.testing.assert_frame_equal(kshot.predictions("out").drop(columns="image"), frame.drop(columns="image"))
    [result] = (folder / "out/results").glob("*.json")
    stored = json.loads(result.read_text())
    stored["metrics"]["closed_set/3way-1shot/accuracy"] += 0.01
    result.write_text(json.dumps(stored))
    with pytest.raises(kshot.InputError, match="would not be its predictions"):
        kshot.predictions("out")
    shutil.rmtree(folder / "out/stages")
    with pytest.raises(kshot.InputError, match="has no weights"):
        kshot.predictions("out")


def test_a_protocol_gives_its_logits_to_added_metrics(study, folder):
    (folder / "hits.py").write_text(
        "from kshot_trainables.metrics import Metric\n"
        "class Hits(Metric):\n"
        "    def compute(self, p):\n"
        "        return p.correct.double().mean(1)\n"
    )
    study = with_test(study, tasks="low_shot", metrics="hits:Hits", draws=2) | {"seeds": 1}
    results = helpers.run(study, "out")
    classes = results.classes
    hits = results.seeds.set_index("metric").value["hits"]
    assert hits == pytest.approx(np.average(classes.value, weights=classes.queries))


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"test.metrics": "logloss"}, "test.metrics.*Did you mean 'log_loss'"),
        ({"test.metrics": "imbalanced:Imbalanced"}, "is no metric"),
        ({"test.metrics": "others:Accuracy"}, "as a built-in metric is"),
        ({"test.metrics": "others:Spaced"}, "cannot have the name 'a b'"),
        ({"test.metrics": "others:Misread"}, "Write a tuple"),
        ({"test.metrics": "others:Unfinished"}, "Give it a method compute"),
        ({"test.metrics": "others:Accepted"}, "which no task here gives"),
        ({"test.tasks": "openset"}, "Did you mean 'open_set'"),
        ({"test.tasks": "brier:Brier"}, "is no task"),
        ({"test.tasks": "others:Classes"}, "Mind the brackets"),
        ({"test.tasks": "others:OpenSet"}, "as a built-in task is"),
        ({"test.tasks": [TASK | {"concentraton": 1}]}, "Did you mean 'concentration'"),
        ({"test.tasks": [TASK, "imbalanced:Imbalanced"]}, "two tasks are named imbalanced"),
        ({"test.tasks": [TASK]}, "test.query.*a class needs 10 images, but in the test split of 'photos'"),
        ({"grid": {"test.metrics": ["ece"]}}, "columns of their own"),
        ({"test.metrics": "ece", "search.maximize": "closed_set/3way-1shot/ece"}, "better when it is lower"),
        ({"train.validation.maximize": "closed_set/3way-1shot/ece"}, "a built-in task's own metrics alone"),
    ],
)
def test_what_cannot_work_is_refused_before_any_training(changes, words, study, folder, steps_trained):
    with pytest.raises(kshot.InputError, match=words):
        helpers.run(study, "out", set=changes)
    assert not steps_trained


@pytest.mark.parametrize("task", RELEASED_TASKS)
def test_a_released_folder_is_reported_as_a_new_one_is(task):
    assert task_facts.of(schema.TestSection(tasks=[task])) == {task: RELEASED_TASKS[task]}
