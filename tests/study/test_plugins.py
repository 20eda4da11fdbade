"""Users' own parts, named module:Class."""

import importlib
import sys

import pytest

import kshot
from tests import helpers

pytestmark = pytest.mark.usefixtures("lean")
HEAD = """
from kshot_trainables.parts import Head
from my_lab.distances import power

class Nearest(Head):
    def forward(self, outputs):
        return -(outputs.inputs.query[:, :, None] - outputs.prototypes[:, None]).abs().pow(power).sum(3) / 8
"""


@pytest.fixture
def own_study(study, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "my_lab").mkdir()
    for name, text in [("__init__", ""), ("heads", HEAD), ("distances", "power = 2")]:
        (tmp_path / f"my_lab/{name}.py").write_text(text)
    study["methods"]["Mine"] = {"head": "my_lab.heads:Nearest"}
    yield helpers.save(study | {"seeds": 1}, tmp_path)
    for name in [name for name in sys.modules if name.startswith("my_lab")]:
        del sys.modules[name]


@pytest.mark.parametrize("place", ["beside", "without __init__", "installed", "imported earlier"])
def test_a_part_runs_and_an_edit_to_what_it_imports_is_never_served_from_the_cache(
    place, own_study, tmp_path, steps_trained
):
    if place == "without __init__":
        (tmp_path / "my_lab/__init__.py").unlink()
    if place in ("installed", "imported earlier"):
        sys.path.insert(0, str(tmp_path))
        (tmp_path / "elsewhere").mkdir()
        own_study = own_study.rename(tmp_path / "elsewhere/study.yaml")
    if place == "imported earlier":
        importlib.import_module("my_lab.heads").power = 99

    def scores():
        steps_trained.clear()
        return {
            label: values.tolist()
            for label, values in helpers.run(own_study, tmp_path / "out").seeds.groupby("method").value
        }

    first = scores()
    assert first["Mine"] == pytest.approx(first["ProtoNet"], abs=0.05)
    assert (scores(), len(steps_trained)) == (first, 0)
    (tmp_path / "my_lab/distances.py").write_text("power = 1.0")
    assert (scores()["Mine"] != first["Mine"], len(steps_trained)) == (True, 8)


@pytest.mark.parametrize(
    ("name", "text", "complaint"),
    [
        ("lost:Nearest", HEAD, "No module named 'lost'"),
        ("my_lab.heads:Farthest", HEAD, "no attribute 'Farthest'"),
        ("my_lab.heads:Nearest", "import not_installed", "No module named 'not_installed'"),
        ("my_lab.heads:Nearest", "class Nearest(:", "SyntaxError"),
        ("my_lab.heads:Nearest", "class Nearest: ...", "is no head. Derive it from Head"),
        ("__main__:Nearest", HEAD, "running script"),
    ],
)
def test_a_part_that_cannot_be_used_is_refused_with_the_cause(name, text, complaint, own_study, tmp_path):
    (tmp_path / "my_lab/heads.py").write_text(text)
    with pytest.raises(kshot.InputError, match=f"methods.Mine.head: .*{complaint}"):
        helpers.run(own_study, tmp_path / "out", set={"methods.Mine.head": name})
