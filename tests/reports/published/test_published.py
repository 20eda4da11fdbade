"""The built-in studies' real settings, with made-up results."""

import math
import zlib
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from kshot.execution.scheduler import Scheduler
from kshot.experiment.study import prepare
from kshot.reporting.comparison import compare
from kshot.storage.index import SearchRecord, TrialRecord
from kshot.storage.merging import Entry
from kshot.storage.store import Store
from kshot_reports.findings import Row
from kshot_reports.published.papers import cell_of, papers
from kshot_reports.published.verdicts import half_width
from kshot_reports.tables import published
from kshot_trainables.data.benchmarks import cub
from tests.study.built_in import outlined

THESIS, ROY = papers()
ONE_SHOT = "closed_set/5way-1shot/accuracy"
WHOLE = "CUB's images are whole."


@pytest.fixture
def entries(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def of(name, note=WHOLE, **changes):
        study = prepare(name, None, changes, planning=True) if changes else outlined(name)
        store = Store(tmp_path / "out")
        index = Scheduler(study, store, Forgetful(), tmp_path).index()
        for record in index.datasets.values():
            record.note = note
        for variant, record in zip(study.variants, index.variants, strict=True):
            if variant.search:  # as if it had finished
                params = variant.space.corners[0]
                trial = TrialRecord(number=0, params=params, state="complete", score=0.5, cause=None, runs=[])
                ended = {"trials": [trial] * variant.search.trials, "best": 0, "finished": True}
                record.search = SearchRecord(**dict(record.search) | ended)
                record.settings = variant.method(params).document()
        return [Entry(store, index, record, dict.fromkeys(index.seeds)) for record in index.variants]

    return of


class Forgetful:
    def recall(self, key):
        return None

    def remember(self, key, params):
        pass


def compared(entries, means=None, spread=0.002):
    """`means` is by label, or by label and metric. Seeds differ much, and rows within a seed little."""
    means, rows = means or {}, []
    for entry in entries:
        variant, values = entry.variant, {}
        for metric in (metric for metric, reason in variant.cells.items() if not reason):
            mean = means.get((variant.label, metric), means.get(variant.label, 0.5))
            own = np.random.default_rng(zlib.crc32(variant.label.encode())).normal(0, spread, len(entry.results))
            shared = np.linspace(-0.02, 0.02, len(own)) if len(own) > 1 else 0
            values[cell_of(metric)] = dict(
                zip(entry.results, map(float, mean + shared + own - own.mean()), strict=True)
            )
        rows.append(Row(variant.dataset, variant.method, variant.label, variant.label, {}, values, {}, {}))
    return compare(entries, rows)


def verdict(comparison, method, metric=ONE_SHOT, source="Table 4.1"):
    key = method, cell_of(metric), source, False
    [found] = [v for v in comparison.verdicts if (v.figure.method, v.figure.cell, v.source, v.best) == key]
    return found


def ruling(comparison, start, dataset="mini"):
    [found] = [each for each in comparison.rulings if each.claim.startswith(start) and each.dataset == dataset]
    return found


def test_figures_are_those_that_the_papers_prose_repeats():
    """From the sentences beside the tables, and so a second reading of them."""
    for paper, table, method, metric, value in [
        (THESIS, "3.1", "OCML", "one_class/1way-1shot/accuracy", 0.6971),
        (THESIS, "3.1", "Meta-BCE", "one_class/1way-5shot/f1", 0.793),
        (THESIS, "3.2", "OCML", "one_class/1way-5shot/auroc", 0.868),
        (THESIS, "3.4", "Distance", "one_class/1way-5shot/accuracy", 0.6492),
        (THESIS, "4.1", "Gaussian + CPH", "closed_set/5way-5shot/accuracy", 0.6756),
        (THESIS, "4.2", "ProtoNet + CPH on ResNet-12", ONE_SHOT, 0.6429),
        (THESIS, "4.3", "OCML ensemble", "closed_set/5way-5shot/accuracy", 0.6698),
        (THESIS, "4.4", "ProtoNet + CPH", "closed_set/15way-1shot/accuracy", 0.2883),
        (THESIS, "4.6", "RelationNet + CPH", ONE_SHOT, 0.5951),
        (THESIS, "5.1", "ProtoNet + CPH + Meta-BCE_C", "open_set/5way-1shot/normalized_accuracy_precision", 0.4178),
        (THESIS, "5.1", "RelationNet + CPH + threshold", "open_set/5way-5shot/f1_open", 0.444),
        (THESIS, "5.2", "ProtoNet + CPH + OCML", "open_set/5way-5shot/normalized_accuracy_precision", 0.6521),
        (THESIS, "5.3", "RelationNet + CPH + threshold", "open_set/5way-5shot/auroc", 0.772),
    ]:
        figures = {(f.method, f.cell): f.value for f in paper.figures(paper.tables[f"thesis-table-{table}"])}
        assert figures[method, cell_of(metric)] == value


@pytest.mark.parametrize(
    ("paper", "name"), [(p, name) for p in papers() for name in p.tables], ids=lambda v: getattr(v, "name", v)
)
def test_a_tables_study_meets_each_of_its_figures_as_an_equal(paper, name, entries):
    table, verdicts = paper.tables[name], compared(entries(name)).verdicts
    ours = [each for each in verdicts if (each.paper, each.source, each.best) == (paper.name, table.source, False)]
    figures = [figure for figure in paper.figures(table) if "Snell" not in figure.method]
    assert [each.figure[:3] for each in ours] == [figure[:3] for figure in figures]
    assert all(0 <= figure.value <= 1 for figure in figures)
    assert all(each.label.partition(" (")[0] == each.figure.method.partition(" at σ")[0] for each in ours)
    unlike = {departure.text for each in ours for departure in each.departures}
    assert unlike == ({THESIS.benchmarks["cub"].unknown} if table.benchmark == "cub" else set())


def test_the_interval_is_welchs():
    ours, theirs = [0.51, 0.54, 0.52, 0.50, 0.53, 0.52], [0.41, 0.42, 0.415, 0.40, 0.419]
    low, high = stats.ttest_ind(ours, theirs, equal_var=False).confidence_interval()
    assert half_width(ours, stats.t.ppf(0.975, 4) * stats.sem(theirs), "seeds") == pytest.approx((high - low) / 2)


def test_two_seeds_give_a_difference_no_surer_than_their_own_mean():
    assert half_width([0.355, 0.362], 0.0103, "seeds") > stats.t.ppf(0.975, 1) * stats.sem([0.355, 0.362])


@pytest.mark.parametrize("over", ["seeds", "episodes", "nothing"])
def test_a_true_reproduction_agrees_95_times_in_100(over):
    chance, agreed = np.random.default_rng(0), []
    for ours, theirs in chance.normal(0.5, 0.01, (3000, 2, 5)):
        ci95 = 2.776 * theirs.std(ddof=1) / 5**0.5
        value, ci95 = {"seeds": (theirs.mean(), ci95), "episodes": (theirs[0], 0.006)}.get(over, (theirs[0], math.nan))
        agreed.append(abs(ours.mean() - value) <= half_width(list(ours), ci95, over))
    assert 0.935 < np.mean(agreed) < 0.97


def test_a_row_agrees_or_is_higher_or_lower(entries):
    means = {"ProtoNet": 0.42, "ProtoNet + CPH": 0.56, "Gaussian": 0.43, "RelationNet": math.nan}
    comparison = compared(entries("thesis-table-4.1"), means)
    assert [verdict(comparison, label).word for label in means] == ["agrees", "higher", "lower", "incomplete"]
    assert verdict(comparison, "ProtoNet").difference == pytest.approx(0.42 - 0.4146)
    assert {each.source for each in comparison.verdicts} == {"Table 4.1"}


@pytest.mark.parametrize(
    ("changes", "kind", "text"),
    [
        ({"train.episodes": 600}, "budget", "train.episodes is 600 of 20,000"),
        ({"seeds": 1}, "budget", "seeds is 1 of 5"),
        ({"test.episodes": 100}, "budget", "test.episodes is 100 of 1,000"),
        ({"datasets.mini.image_size": 48}, "data", "image_size is 48 in place of 84"),
        ({"datasets": {"d": {"type": "glyphs", "per_class": 20}}}, "data", "the paper's result is on miniImageNet"),
        ({"test.query": 5}, "metric", "test.query is 5 in place of 15"),
        ({"train.shot": 3}, "settings", "train.shot is 3 in place of 5"),
        ({"backbone.pool": "second_order"}, "settings", "backbone.pool is second_order in place of flatten"),
        ({"backbone.average_flips": True}, "settings", "backbone.average_flips is true in place of false"),
        ({"methods.ProtoNet + CPH.prototypes.frozen": True}, "settings", "prototypes.frozen is true in place of false"),
    ],
)
def test_any_other_condition_is_not_comparable(changes, kind, text, entries):
    comparison = compared(entries("thesis-table-4.1", methods=["ProtoNet", "ProtoNet + CPH"], **changes))
    found, [claim] = verdict(comparison, "ProtoNet + CPH"), comparison.rulings
    assert (found.word, found.departures) == ("not comparable", [(kind, text)])
    assert [departure.kind for departure in claim.departures] == [kind]


def test_cropped_birds_and_a_part_of_a_data_set_are_named(entries):
    assert cub.NOTES["none"] == WHOLE
    for note, text in [
        ("CUB's images were supplied cropped to the bird.", "are cropped"),
        ("", "may be cropped"),
        (cub.NOTES["already"], "are cropped"),
        (cub.NOTES["boxes"], "are cropped"),
        (cub.NOTES[None], "may be cropped"),
    ]:
        found = verdict(compared(entries("thesis-table-4.6", note)), "ProtoNet", source="Table 4.6")
        assert text in dict(found.departures)["crop"]
    fewer = entries("thesis-table-4.1")
    fewer[0].dataset.splits["test"].images = 2000
    assert "38,400 / 9,600 / 2,000 in place of" in dict(verdict(compared(fewer), "ProtoNet").departures)["data"]


@pytest.mark.parametrize("named", ["{}", "{} (nematode)"])
def test_another_split_of_the_same_size_is_not_the_benchmark(named, entries):
    rows, usual = entries("thesis-table-4.1"), THESIS.benchmarks["mini_imagenet"].wordnet_ids
    splits = rows[0].dataset.splits
    for split, ids in usual.items():
        splits[split].classes = [named.format(each) for each in reversed(ids)]
    assert verdict(compared(rows), "ProtoNet").departures == []
    splits["test"].classes[:2] = [named.format(each) for each in ("n01532829", "n01558993")]  # training classes
    comparison = compared(rows)
    expected = [("data", "2 of the 20 classes in test are not those of the usual split")]
    assert verdict(comparison, "ProtoNet").departures == comparison.rulings[0].departures == expected


@pytest.mark.parametrize(
    ("table", "method", "slot", "metric"),
    [
        ("4.1", "Model Regression Networks", "head", ONE_SHOT),
        ("3.1", "CLEAR", "rejector", "one_class/1way-1shot/auroc"),
    ],
)
def test_a_frozen_parts_budget_counts(table, method, slot, metric, entries):
    changes = {f"methods.{method}.{slot}": {"frozen": {"episodes": 10}, "svm_images": 100}}
    found = verdict(compared(entries(f"thesis-table-{table}", **changes)), method, metric, f"Table {table}")
    assert found.departures == [
        ("budget", f"{slot}.frozen.episodes is 10 of 2,000"),
        ("budget", f"{slot}.svm_images is 100 of 6,400"),
    ]


def test_a_calibration_matters_to_decisions_alone(entries):
    comparison = compared(entries("thesis-table-3.1", **{"methods.OCML.rejector.calibration": "validation"}))
    accuracy, auroc = (
        verdict(comparison, "OCML", f"one_class/1way-1shot/{m}", "Table 3.1") for m in ("accuracy", "auroc")
    )
    assert ([departure.kind for departure in accuracy.departures], auroc.departures) == (["metric"], [])


def test_a_row_is_known_by_its_settings_and_not_by_its_label(entries):
    methods = {"ProtoNet": {"head": "cosine"}, "Joint": {"rejector": "ocml"}, "Mine": {"rejector": "threshold"}}
    comparison = compared(entries("thesis-table-4.1", methods=methods))
    assert verdict(comparison, "ProtoNet").label == "Mine"
    best = {(each.label, each.figure.method, each.figure.value) for each in comparison.verdicts if each.best}
    assert best == {(label, "ProtoNet + CPH", value) for label in ("ProtoNet", "Joint") for value in (0.5286, 0.7022)}


def test_the_papers_point_of_a_grid_is_taken_and_not_the_best(entries):
    comparison = compared(entries("thesis-figure-4.5"), {"ProtoNet (train.shot=1)": 0.9})
    assert verdict(comparison, "ProtoNet").label == "ProtoNet (train.shot=5)"


def test_other_data_has_no_verdicts(entries):
    comparison = compared(entries("quickstart"))
    assert (comparison.verdicts, comparison.rulings, published.section(comparison).tables) == ([], [], [])


AS_CLAIMED = {
    "ProtoNet + CPH + threshold": 0.6,
    "Tuned CPH": 0.62,
    "Shot-matched ProtoNet for 1-shot": 0.61,
    ("OCML", "one_class/1way-1shot/accuracy"): 0.7,
    ("Meta-BCE", "one_class/1way-5shot/accuracy"): 0.7,
    "ProtoNet at k_train 1": 0.55,
    "ProtoNet at N_train 20": 0.51,
    ("ProtoNet + CPH + GC + threshold", "closed_set/5way-5shot/accuracy"): 0.61,
}


def test_results_as_the_thesis_claims_support_it_and_their_mirror_image_does_not(entries):
    rows = entries("thesis-claims")
    on_mini = [each for each in compared(rows, AS_CLAIMED).rulings if each.dataset == "mini"]
    assert [(each.claim, each.word, each.departures) for each in on_mini] == [
        (claim.text, "supported", []) for claim in THESIS.claims
    ]
    mirrored = compared(rows, {key: 1 - mean for key, mean in AS_CLAIMED.items()}).rulings
    assert [each.word[:4] for each in mirrored if each.dataset == "mini"] == ["cont", "cont", "cont", "supp", "cont"]
    assert {each.word for each in compared(rows).rulings} == {"inconclusive"}
    assert [bool(each.departures) for each in mirrored if each.dataset == "cub"] == [False, False, True, True]


def test_a_claims_test_is_the_paired_t_test(entries):
    rows = entries("thesis-table-4.1")
    [contrast] = ruling(compared(rows, {"ProtoNet + CPH": 0.505}), "CPH helps").contrasts
    noise = [np.random.default_rng(zlib.crc32(label)).normal(0, 0.002, 5) for label in (b"ProtoNet + CPH", b"ProtoNet")]
    expected = stats.ttest_rel(0.005 + noise[0] - noise[0].mean(), noise[1] - noise[1].mean())
    assert (contrast.text, contrast.difference.p) == ("ProtoNet + CPH − ProtoNet", pytest.approx(expected.pvalue))


@pytest.mark.parametrize(
    ("by_way", "word"), [(0.51, "supported"), (0.6, "contradicted"), (0.4, "contradicted"), (0.45, "inconclusive")]
)
def test_effects_are_compared_by_size_across_studies(by_way, word, entries):
    means = {"ProtoNet (train.shot=1)": 0.55, "ProtoNet (train.way=20)": by_way}
    found = ruling(compared(entries("thesis-figure-4.5") + entries("thesis-figure-4.6"), means), "k_train")
    assert (found.word, found.departures) == (word, [])
    assert found.contrasts[0].text == "(train.shot 1 − 7) − (train.way 20 − 30)"


def test_half_of_a_claim_does_not_support_it(entries):
    means = {"ProtoNet + CPH + GC": 0.6}
    found = ruling(compared(entries("thesis-figure-4.4"), means), "The global")
    assert (found.words, found.word) == (["supported", "inconclusive"], "inconclusive")
    both = entries("thesis-figure-4.4") + entries("thesis-figure-5.8")
    means["ProtoNet + CPH + GC + threshold"] = 0.4
    assert ruling(compared(both, means), "The global").word == "supported"


def test_rows_that_differ_in_more_than_the_claim_do_not_test_it(entries):
    assert not compared(entries("thesis-table-4.1", **{"methods.ProtoNet.train.lr": 0.1})).rulings
    assert not compared(entries("thesis-figure-4.5") + entries("thesis-figure-4.6", **{"train.episodes": 9})).rulings[
        1:
    ]


def test_a_missing_seed_or_rival_or_search_weakens_a_claim(entries):
    rows = entries("thesis-claims", datasets="mini", search=None, **{"methods.CLEAR": None})
    comparison = compared(rows, AS_CLAIMED | {"ProtoNet + threshold": math.nan})
    assert ruling(comparison, "CPH helps").word == "inconclusive"
    assert ruling(comparison, "CPH still").departures == [("budget", "search.trials is 0 of 24")]
    assert ruling(comparison, "In one-class").departures == [("budget", "CLEAR is not among the rivals")]
    shifted = [replace(rows[0], results=dict.fromkeys(range(2, 7))), *rows[1:]]
    assert ruling(compared(shifted), "CPH helps").departures == [("budget", "the rows share only 3 of their seeds")]


def test_roys_claim_is_final_on_his_benchmark_alone(entries):
    means = {"Transfer": 0.52}
    found = ruling(compared(entries("roy-table-2"), means), "Superclass", "imagenet")
    assert (found.word, found.departures) == ("supported", [])
    linear = {f"methods.{label}.head": "linear" for label in ("Hallucinator", "Transfer")}
    found = ruling(compared(entries("roy-table-1", **linear), means), "Superclass")
    assert (found.word, {"data", "metric"} <= set(dict(found.departures))) == ("supported", True)


def test_the_tables_say_each_verdict_and_why(entries):
    changes = {"methods": ["ProtoNet + threshold", "ProtoNet + CPH + threshold", "Posterior"], "train.episodes": 600}
    comparison = compared(entries("thesis-claims", datasets="mini", **changes), AS_CLAIMED, spread=1e-6)
    tables = {table.title: table for table in published.section(comparison).tables}
    claims, figures = tables["mini: the papers' claims"], tables["mini: Table 4.1 of Kozerawski's thesis"]
    assert claims.blocks[0][0] == "CPH helps at one shot: supported (provisional)"
    assert claims.notes == ["All are provisional: train.episodes is 600 of 20,000."]
    line = [
        "ProtoNet, as ProtoNet + threshold",
        "41.46 ± 0.77",
        "50.00 ± 1.96",
        "+8.54 ± 1.93",
        "not comparable: budget",
    ]
    assert figures.blocks[0][1][0] == line
    assert "mini: the best of Kozerawski's thesis, beside methods that it lacks" in tables


def test_other_groups_of_a_long_tail_are_not_comparable(entries):
    verdicts = compared(entries("roy-table-3", **{"datasets.imagenet-lt.tail.few": 50})).verdicts
    assert {tuple(each.departures) for each in verdicts} == {(("data", "tail.few is 50 in place of 20"),)}
