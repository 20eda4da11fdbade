"""Which tests each row gets from `test.imbalance`, `variable_shape`, a grid and a method's own `test`."""

import pytest

import kshot
from kshot.experiment.study import prepare
from tests import helpers
from tests.study.own_parts import on_features, write_parts

pytestmark = pytest.mark.usefixtures("lean")

BOTH = {"tasks": ["closed_set", "open_set"], "way": 3, "shot": 2, "query": 3, "episodes": 30}
REJECTS = {"rejector": "threshold"}
SEARCH = {"maximize": "closed_set/3way-2shot/accuracy", "space": {"head.temperature": [1, 2]}}


def variants(folder, methods, **changes):
    return prepare(on_features(folder, methods, **{"test": BOTH} | changes), None, {}).variants


def rows(folder, methods, **changes):
    found = variants(folder, methods, **changes)
    return {each.label: [(test.task, test.imbalance) for test in each.asked_tests] for each in found}


def test_imbalance_changes_only_the_keys_of_closed_set_tests(tmp_path):
    plain, imbalanced = (
        variants(tmp_path, {"A": REJECTS}, test=BOTH | more)[0].final_job({}, 0) for more in ({}, {"imbalance": 2})
    )
    same = [
        plain.evaluate_key(0, one) == imbalanced.evaluate_key(0, other)
        for one, other in zip(plain.tests, imbalanced.tests, strict=True)
    ]
    assert same == [False, True]
    assert set(plain.tests[0].document()) == {"task", "way", "shot", "query", "unknown", "episodes", "noise"}


def test_a_grid_without_balanced_queries_tests_other_tasks_once(tmp_path):
    methods = {"A": REJECTS, "B": {}, "C": {"head": "cosine", "test": {"imbalance": 2.0}}}
    assert rows(tmp_path, methods, grid={"test.imbalance": [0.5, 2]}) == {
        "A": [("open_set", None)],
        "A (test.imbalance=0.5)": [("closed_set", 0.5)],
        "A (test.imbalance=2)": [("closed_set", 2)],
        "B (test.imbalance=0.5)": [("closed_set", 0.5)],
        "B (test.imbalance=2)": [("closed_set", 2)],
        "C (test.imbalance=2)": [("closed_set", 2)],
    }


def test_a_method_that_departs_from_the_studys_imbalance_says_so_and_is_searched_so(tmp_path):
    methods = {"A": {}, "B": {"test": {"imbalance": None}}}
    found = variants(tmp_path, methods, test=BOTH | {"tasks": "closed_set", "imbalance": 2}, search=SEARCH)
    assert [(each.label, each.asked_tests[0].imbalance, each.objective_test.imbalance) for each in found] == [
        ("A", 2, 2),
        ("B (test.imbalance=null)", None, None),
    ]


def test_a_methods_episodes_are_never_more_than_the_studys(tmp_path, caplog):
    [variant] = variants(tmp_path, {"A": {"test": {"episodes": 50}}})
    assert variant.asked_tests[0].episodes == 30
    assert "methods.A.test.episodes: this is above test.episodes" in caplog.text


OPEN = {"test": BOTH | {"tasks": "open_set"}}
VARIABLE = {"tasks": ["closed_set", "variable_shape"], "way": 3, "shot": 2, "query": 3, "episodes": 6}
FIGURES = {"dataset": "d", "shots": {1: 50}}


@pytest.mark.parametrize(
    ("method", "changes", "message"),
    [
        (REJECTS, {"test": OPEN["test"] | {"imbalance": 2}}, "test.imbalance: only closed_set"),
        (REJECTS, OPEN | {"grid": {"test.imbalance": [None, 2]}}, "grid.test.imbalance: .*only closed_set"),
        ({}, {"grid": {"test.imbalance": [None, 0]}}, "grid.test.imbalance: "),
        ({}, {"test": BOTH | {"query": 15, "imbalance": 2}}, "more queries than it has images.*Lower test.shot or"),
        (REJECTS | {"test": {"tasks": "open_set", "imbalance": 2}}, {}, "A.test.imbalance: only closed_set"),
        ({"test": {"tasks": "one_class"}}, {}, "A.test.tasks: the study's test.tasks has no 'one_class'"),
        ({"test": {"tasks": "open_set"}}, {}, "no task can be tested"),
        ({"test": {"shot": 1}}, {}, "A.test.shot: unknown key"),
        ({"published": [FIGURES, FIGURES]}, {}, "two entries are for the same test"),
        ({"published": FIGURES | {"task": "openset"}}, {}, "Did you mean 'open_set'"),
        ({"published": {"dataset": "d"}}, {}, "published.0.shots"),
        ({"train": {"shot": "matched"}}, {"test": VARIABLE}, "variable_shape has no number of shots"),
        ({}, {"train": {"validation": {"maximize": "variable_shape/accuracy"}}}, "episodes of one shape"),
        (
            {},
            {"test": VARIABLE, "datasets": {"d": {"type": "features", "path": "features.npz", "test_classes": 4}}},
            "needs 5 classes.*leave out variable_shape.$",
        ),
    ],
)
def test_what_cannot_work_is_refused(tmp_path, method, changes, message):
    with pytest.raises(kshot.InputError, match=message):
        variants(tmp_path, {"A": method}, **changes)


COUNTING = """
class Counting(Head):
    class Settings(HeadSettings):
        transductive = True
    def forward(self, outputs):
        query = outputs.inputs.query
        if query.shape[1] > 5:  # not a probe of the part
            with open(__file__ + ".log", "a") as log:
                log.write(f"{query.shape[1]} {len(query[0].unique(dim=0))}\\n")
        return nearest(outputs)
"""


def test_variable_shapes_are_searched_reported_verified_and_listed(tmp_path):
    write_parts(tmp_path, COUNTING)
    methods = {"A": {}, "Mine": {"head": "mine:Counting", "search": {"space": {}}}}
    datasets = {"d": {"type": "features", "path": "features.npz", "test_classes": 12}}
    test = VARIABLE | {"tasks": "variable_shape", "metrics": "ece"}
    search = SEARCH | {"maximize": "variable_shape/accuracy", "sampler": "grid"}
    study = on_features(tmp_path, methods, datasets=datasets, test=test, search=search, ranking=True)
    results = helpers.run(study, tmp_path / "out")
    seen = [tuple(map(int, line.split())) for line in (tmp_path / "mine.py.log").read_text().splitlines()]

    frame = kshot.predictions(tmp_path / "out", method="Mine")
    sizes = frame.groupby("episode").size().tolist()
    assert len(set(sizes)) > 1
    assert seen[-6:] == [(size, size) for size in sizes]
    right = (frame["class"] == frame.predicted).groupby(frame.episode).mean()
    [row] = results.seeds.query("method == 'Mine' and metric == 'accuracy'").itertuples()
    assert (row.way, row.shot, row.value) == (0, 0, pytest.approx(right.mean()))
    assert "5 to 50 classes" in results.findings.captions["d", "variable_shape"]
    assert "d: variable-shape ranking, transductive" in (tmp_path / "out/report/tables.md").read_text()
    assert kshot.verify(tmp_path / "out", progress=False).exact
