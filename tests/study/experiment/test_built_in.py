import logging

import pandas as pd
import pytest

import kshot
from kshot.commands.planning import make_plan
from kshot.config import extends
from kshot.execution import estimate
from kshot.storage.store import Store
from kshot_reports.published.papers import papers
from kshot_spaces import paths
from tests import helpers
from tests.study.built_in import NAMES, OF_THE_PAPERS, outlined


@pytest.fixture(autouse=True)
def nowhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("name", NAMES)
def test_each_is_planned_without_its_data(name, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(estimate, "measure_pace", lambda job: 1.0)
    plan = make_plan(outlined(name), Store(tmp_path / "out"), tmp_path / "stages", 1)
    assert plan.name == name
    assert (plan.work["runs to do"] >= 5).all()
    assert len(plan.notes) == (0 if name == "quickstart" else plan.data["dataset"].nunique())
    assert not [record for record in caplog.records if record.levelno >= logging.WARNING]
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("name", "earlier", "new"),
    [
        ("thesis-table-3.1", [], 3),
        ("thesis-figure-3.7", ["thesis-table-3.1"], 3),
        ("thesis-figure-3.8", ["thesis-table-3.1"], 4),
        ("thesis-figure-3.9", ["thesis-table-3.1"], 9),
        ("thesis-figure-3.11", ["thesis-table-3.1"], 6),
        ("thesis-table-4.1", [], 7),
        ("thesis-table-4.4", ["thesis-table-4.1"], 0),
        ("thesis-figure-4.9", ["thesis-table-4.1"], 0),
        ("thesis-figure-4.3", ["thesis-table-4.1"], 3),
        ("thesis-figure-4.4", ["thesis-table-3.1", "thesis-table-4.1"], 1),
        ("thesis-figure-4.5", ["thesis-table-4.1"], 6),
        ("thesis-figure-4.6", ["thesis-table-4.1"], 4),
        ("thesis-table-5.1", ["thesis-table-4.1"], 10),
        ("thesis-figure-5.3", ["thesis-table-5.1"], 0),
        ("thesis-figure-5.6", ["thesis-table-5.1"], 0),
        ("thesis-figure-5.8", ["thesis-table-5.1", "thesis-figure-4.4"], 3),
        ("thesis-claims", [f"thesis-{each}" for each in ("table-3.1", "table-5.1", "figure-4.4", "figure-4.5")], 1),
        ("thesis-cpu-mini", [], 7),
        ("thesis-cpu-cub", [], 5),
        ("posterior-contest", ["thesis-cpu-mini"], 0),
        ("roy-table-2", [], 1),
        ("roy-figure-3", ["roy-table-2"], 0),
        ("roy-figure-6", ["roy-table-2"], 0),
    ],
)
def test_a_study_trains_only_the_backbones_that_earlier_ones_lack(name, earlier, new):
    def trained(name):
        jobs = [
            variant.final_jobs({})[0]
            for variant in outlined(name).variants
            if variant.source is outlined(name).sources[0]
        ]
        return {job.training_key if job.method.train.episodes else job.pretraining_key for job in jobs}

    assert len(trained(name) - {key for other in earlier for key in trained(other)}) == new


@pytest.mark.parametrize(("joined", "plain"), [("3.2", "3.1"), ("4.3", "4.1"), ("5.2", "5.1")])
def test_training_on_the_validation_classes_starts_from_the_plain_tables_runs(joined, plain):
    pilots = [variant.final_jobs({})[0].pilot.key for variant in outlined(f"thesis-table-{joined}").variants]
    assert pilots == [variant.final_jobs({})[0].key for variant in outlined(f"thesis-table-{plain}").variants]


def test_a_label_means_the_same_in_every_study():
    meanings = {}
    for name in (name for name in OF_THE_PAPERS if "-cpu-" not in name):  # those have a budget of their own
        for variant in outlined(name).variants:
            assert meanings.setdefault((variant.source.label, variant.label), variant.method({})) == variant.method(
                {}
            ), (
                name,
                variant.label,
            )


@pytest.mark.parametrize("name", ["thesis-cpu-mini", "thesis-cpu-cub"])
def test_a_cut_down_study_changes_only_the_training_of_a_label(name):
    others = ("thesis-claims", "thesis-table-4.1", "thesis-table-5.1")
    full = {variant.label: variant.method({}) for other in others for variant in outlined(other).variants}
    shared = [variant for variant in outlined(name).variants if variant.label in full]
    assert shared
    for variant in shared:
        assert list(variant.method({}).parts()) == list(full[variant.label].parts()), variant.label


def test_every_published_table_has_a_study():
    assert {name for paper in papers() for name in paper.tables} <= set(OF_THE_PAPERS)


def tiny(name):
    """The same methods, grid and tests, with every size cut down."""
    values = extends.load(name).values
    changes = {"seeds": 1, "datasets": {"d": {"type": "glyphs", "image_size": 16, "per_class": 26}}}
    changes |= {"train.query": 1, "train.validation": {"count": 1, "episodes": 2, "query": 1}}
    changes |= {"train.episodes": min(1, values["train"]["episodes"]), "test.episodes": 2, "test.query": 1}
    if "train.way" not in (values.get("grid") or {}):
        changes["train.way"] = 2
    if values["train"].get("pretrain"):
        changes["train.pretrain"] = {"epochs": 0.002, "batch": 4}
    if name.startswith("roy-"):
        changes |= {"datasets": {"d": {"type": "folder", "path": "many", "image_size": 16, "val_classes": 6}}}
        changes |= {"test.draws": 1}
    if name == "roy-table-3":
        changes["datasets"] = {"d": {"type": "folder", "path": "many", "image_size": 16, "tail": {"many": 3, "few": 3}}}
    if values.get("search"):
        changes |= {"search.trials": 1, "search.seeds": 1, "search.sampler": "random"}
    for label, own in values["methods"].items():
        for slot, part in own.items():
            kind = part.get("type") if isinstance(part, dict) else part
            if kind in ("clear", "model_regression"):
                changes[f"methods.{label}.{slot}"] = {"frozen": {"episodes": 1}, "svm_images": 100}
            if isinstance(part, dict) and part.get("frozen") is True:
                changes[f"methods.{label}.{slot}.frozen"] = {"episodes": 1}
            if slot == "augmenter":
                changes[f"methods.{label}.augmenter"] = {"n_aug": 4, "frozen": {"episodes": 1, "way": 2}}
            if kind == "intra_class_transfer":
                changes[f"methods.{label}.augmenter.superclasses"] = max(2, part["superclasses"] // 16)
                if paths.get(part, ["regressor"]) is not False:
                    changes[f"methods.{label}.augmenter.regressor"] = {"episodes": 1}
    return changes


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    """One cache for all studies."""
    folder = tmp_path_factory.mktemp("built-in")
    helpers.write_photos(folder, splits=["many"], classes=30, images=26)
    return folder


@pytest.mark.parametrize("name", OF_THE_PAPERS)
def test_each_runs_at_a_tiny_budget(name, shared, tmp_path, lean, monkeypatch):
    monkeypatch.chdir(shared)
    results = helpers.run(name, tmp_path, set=tiny(name), cache=shared / "cache")
    assert results.complete
    assert set(results.summary["method"]) == set(outlined(name).file.methods)
    assert results.summary["mean"].between(0, 1).all()
    if any(name in paper.tables for paper in papers()):
        assert set(results.published["verdict"]) == {"not comparable"}
        assert results.published["why"].str.contains("the paper's result is on .*seeds is 1 of 5").all()


@pytest.mark.parametrize(("name", "backbones"), [("fast-mini", 1), ("fast-ablation", 4), ("fast-untuned", 2)])
def test_the_fast_studies_train_each_backbone_once(name, backbones):
    jobs = [variant.final_jobs({})[0] for variant in outlined(name).variants]
    assert len({job.pretraining_key or job.training_key for job in jobs}) == backbones


def test_merged_folders_test_a_claim_that_neither_does_alone(shared, tmp_path, lean):
    names = ["thesis-table-4.1", "thesis-figure-4.4", "thesis-figure-5.8"]
    labels = [["ProtoNet", "ProtoNet + CPH"], ["ProtoNet + CPH", "ProtoNet + CPH + GC"]]
    labels.append([f"{label} + threshold" for label in labels[1]])
    for name, methods in zip(names, labels, strict=True):
        changes = {key: value for key, value in tiny(name).items() if not key.startswith("methods.")}
        changes |= {"seeds": 2, "methods": methods, "test.shot": [1, 5] if name == names[0] else [5, 7]}
        helpers.run(name, tmp_path / name, set=changes, cache=shared / "cache")
    merged = kshot.report(*(tmp_path / name for name in names), out=tmp_path / "all")

    claims = pd.read_csv(tmp_path / "all" / "claims.csv")
    assert list(claims["comparison"]) == [
        "ProtoNet + CPH − ProtoNet",
        "ProtoNet + CPH + GC − ProtoNet + CPH",
        "ProtoNet + CPH + threshold − ProtoNet + CPH + GC + threshold",
    ]
    means = merged.summary.query("metric == 'auroc' and shot == 5").set_index("method")["mean"]
    assert claims["difference"].iloc[2] == pytest.approx(means[labels[2][0]] - means[labels[2][1]], abs=1e-6)
    assert claims["provisional"].all()
    figures = pd.read_csv(tmp_path / "all" / "published.csv")
    assert list(figures["published"]) == [0.4146, 0.6823, 0.5286, 0.7022]
    for file in ("index.html", "tables.md", "tables.tex"):
        text = (tmp_path / "all" / file).read_text(encoding="utf-8")
        assert all(words in text for words in ("41.46", "CPH helps at one shot", "(provisional)", "not comparable"))


def test_each_is_listed_with_its_own_description():
    listed = kshot.list().query("kind == 'study'")
    assert set(NAMES) <= set(listed["name"])
    assert listed["description"].is_unique
