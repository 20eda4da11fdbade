"""Each mistake gives one message with the file, the key or class, and a remedy, and nothing is trained."""

import os
import shutil

import pytest

import kshot
from kshot.experiment import memory
from kshot.experiment.study import prepare
from kshot_spaces import paths
from tests import helpers

pytestmark = pytest.mark.usefixtures("lean")
SEARCH = {"trials": 3, "maximize": "closed_set/3way-1shot/accuracy"}
OPEN_SET = {"test.tasks": ["closed_set", "open_set"], "methods.ProtoNet.rejector": "threshold"}


def searching(space, **more):
    return {"search": SEARCH | {"space": space} | more}


def refusal(path, out, **options):
    with pytest.raises(kshot.InputError) as caught:
        helpers.run(path, out, **options)
    assert not [*out.glob("results/*"), *out.glob("stages/train/*"), *out.glob("study.json")]
    assert "\n" not in str(caught.value)
    return str(caught.value)


@pytest.mark.parametrize(
    ("changes", "fragments"),
    [
        ({"seed": 5}, ["seed: unknown key", "Did you mean 'seeds'?"]),
        ({"train.epsiodes": 5}, ["train.epsiodes", "Did you mean 'episodes'?"]),
        ({"methods.ProtoNet.haed": "x"}, ["methods.ProtoNet.haed", "'head'"]),
        ({"methods.ProtoNet.train": {"wya": 3}}, ["methods.ProtoNet.train.wya", "'way'"]),
        ({"methods.ProtoNet.head": "protnet"}, ["methods.ProtoNet.head", "'protonet'"]),
        ({"methods.ProtoNet.rejector": {"layers": 2}}, ["methods.ProtoNet.rejector", "type: name", "ocml"]),
        ({"methods.ProtoNet.prototypes": {"type": "cph", "alfa": 1}}, ["prototypes.alfa", "'alpha'"]),
        ({"methods.ProtoNet.prototypes": {"type": "cph", "alpha": 1.5}}, ["prototypes.alpha", "1.5", "at most 1"]),
        ({"methods.ProtoNet.prototypes": {"type": "cph", "layers": 3}}, ["prototypes.layers", "at most 2"]),
        ({"methods.ProtoNet": "protonet"}, ["methods.ProtoNet", "keys with values"]),
        ({"methods": {}}, ["methods", "empty"]),
        ({"train.lr": 0}, ["train.lr", "above 0"]),
        ({"train.lr": "0,001"}, ["train.lr", "0,001", "a number"]),
        ({"train.way": 1}, ["train.way", "at least 2"]),
        ({"train.shot": 1.5}, ["train.shot", "whole number"]),
        ({"train.shot": True}, ["train.shot", "not a number"]),
        ({"train.optimizer": "lion"}, ["train.optimizer", "'nesterov' or 'muon'"]),
        ({"train.schedule": {"every": 5}}, ["train.schedule.every", "type: step"]),
        ({"test.shot": [1, 1]}, ["test.shot", "listed twice"]),
        ({"test.tasks": ["openset"]}, ["test.tasks", "open_set"]),
        ({"seeds": 0}, ["seeds", "1 to 1000"]),
        ({"seeds": [-1, 2]}, ["seeds", "at least 0"]),
        ({"datasets.photos.type": "folders"}, ["datasets.photos", "'folder'"]),
        ({"datasets.photos.image_size": 8}, ["datasets.photos.image_size", "at least 16"]),
        ({"datasets.photos.path": "nowhere"}, ["datasets.photos.path", "nowhere does not exist", "--data"]),
        ({"datasets.photos.val_classes": 3}, ["datasets.photos", "already split"]),
        # Parts that cannot go together.
        ({"methods.ProtoNet": {"head": "matching", "prototypes": "cph"}}, ["ProtoNet.prototypes", "head: protonet"]),
        ({"methods.ProtoNet.rejector": "ocml", "train.episodes": 0}, ["ProtoNet.rejector", "never learn"]),
        ({"methods.ProtoNet.losses": ["global_classifier"] * 2}, ["ProtoNet.losses", "twice"]),
        ({"test.tasks": "one_class"}, ["ProtoNet.rejector", "no task", "closed_set"]),
        ({"train.validation.maximize": "one_class/1way-1shot/auroc"}, ["validation.maximize", "no rejector"]),
        ({"methods.ProtoNet.head": {"weight": 0}}, ["ProtoNet.head.weight", "no loss is left"]),
        (
            {"methods.ProtoNet": {"head": "ocml", "rejector": {"type": "ocml", "layers": 2}}},
            ["rejector", "to the head"],
        ),
        (
            {"methods.ProtoNet.rejector": {"type": "openmax", "calibration": "training"}},
            ["rejector.calibration", "validation"],
        ),
        ({"methods.ProtoNet.rejector": {"type": "meta_bce", "frozen": True}}, ["rejector.frozen", "unknown key"]),
        ({"methods.ProtoNet.rejector": "none"}, ["rejector", "null"]),
        ({"methods.ProtoNet.rejector": {"type": "ocml", "frozen": "maybe"}}, ["rejector.frozen", "true, false"]),
        ({"methods.ProtoNet.prototypes": {"type": "cph", "width": "banana"}}, ["prototypes.width", "whole number"]),
        ({"methods.ProtoNet": None}, ["methods.ProtoNet", "empty value"]),
        ({"datasets.photos.path": "~nobody-at-all/" + "x" * 300}, ["does not exist"]),
        # Settings that would do nothing.
        ({"methods.ProtoNet.rejector": {"type": "svdd", "gamma": 1}}, ["rejector.gamma", "kernel: rbf"]),
        ({"methods.ProtoNet.losses": "global_classifier", "train.episodes": 0}, ["losses", "do nothing"]),
        (
            {
                "methods.ProtoNet": {
                    "prototypes": {"type": "cph", "weight": 0},
                    "head": {"weight": 0},
                    "rejector": "ocml",
                }
            },
            ["prototypes", "never learn"],
        ),
        (
            searching({"head.dimensions": [4, 8]}, maximize="one_class/1way-1shot/auroc")
            | {"methods.ProtoNet": {"head": "posterior", "rejector": "ocsvm"}},
            ["head.dimensions", "cannot change"],
        ),
        (searching({"train.classes": ["train", "train+val"]}), ["space.train.classes", "grid"]),
        (
            searching({"rejector.nu": [0.1, 0.5]}) | {"methods.ProtoNet.rejector": "ocsvm"},
            ["maximize", "cannot change"],
        ),
        (
            searching({"prototypes.alpha": [0, 1]}) | {"grid": {"prototypes": [{"type": "cph", "alpha": 0.2}]}},
            ["grid.prototypes", "search sets"],
        ),
        (
            searching(
                {
                    "train.optimizer": ["adam", "sgd"],
                    "train.lr": {"choices": [1, 2], "when": {"train.optimizer": ["adam", "SGD"]}},
                }
            ),
            ["SGD", "choices"],
        ),
        ({"grid": {"test.unknown": [1, 2]}}, ["grid.test.unknown", "open_set"]),
        ({"grid": {"test.nosie": [1]}}, ["grid.test.nosie", "'noise'"]),
        # Too large.
        ({"grid": {f"train.{key}": [*range(2, 99)] for key in ("way", "shot", "query")}}, ["912,673 rows", "2,000"]),
        (searching({"train.shot": [1, 2]}, trials=10**9), ["search.trials", "2,000,000,002 runs", "200,000"]),
        ({"datasets.photos.image_size": 5000}, ["image_size", "at most 1024"]),
        # More than the data has.
        ({"methods.ProtoNet.losses": "open_set_entropy"}, ["3 known and 5 unknown", "open_set_entropy"]),
        ({"test.noise": {"sigma": 1, "patch": 17}}, ["test.noise.patch", "larger than the images"]),
        (OPEN_SET | {"grid": {"test.unknown": [1, 4]}}, ["grid.test.unknown", "3 known and 4 unknown"]),
        ({"train.way": 7}, ["train.way", "needs 7 classes", "'photos' has 6", "Lower train.way"]),
        ({"test.way": [3, 7]}, ["test.way", "test split", "Lower test.way"]),
        (OPEN_SET | {"test.unknown": 4}, ["3 known and 4 unknown", "test.unknown"]),
        ({"train.shot": 7}, ["train.shot", "needs 9 images", "'train0' has 8", "train.query"]),
        ({"methods.ProtoNet.train": {"way": 9}}, ["methods.ProtoNet.train.way", "needs 9 classes"]),
        ({"train.validation.maximize": "closed_set/9way-1shot/accuracy"}, ["train.validation", "needs 9 classes"]),
        # Grids and searches, at every extreme.
        ({"grid": {"train.wya": [2, 3]}}, ["grid.train.wya", "'train.way'"]),
        ({"grid": {"train.way": [3, 30]}}, ["grid.train.way", "needs 30 classes"]),
        ({"grid": {"test.shot": [1, 2]}}, ["grid.test.shot", "List them under test"]),
        (
            {"grid": {"train.way": [2, 3]}} | searching({"train.way": [2, 3]}),
            ["grid.train.way", "search sets this too"],
        ),
        (searching({"prototypes.alpha": {"low": 0, "high": 1}}), ["search.space.prototypes.alpha", "no method"]),
        (searching({"train.way": {"low": 2, "high": 20}}), ["search.space.train.way", "needs 20 classes"]),
        (searching({"train.way": {"low": 2.5, "high": 4}}), ["search.space.train.way", "whole number"]),
        (searching({"train.lr": {"low": 0, "high": 1}}), ["search.space.train.lr", "above 0"]),
        (searching({"train.lr": {"low": 1, "hihg": 2}}), ["search.space.train.lr.hihg", "high"]),
        (searching({"train.lr": {"low": 0, "high": 1, "log": True}}), ["search.space.train.lr", "Raise low"]),
        (searching({"train.lr": {"choices": [1, 2], "when": {"train.optimiser": "sgd"}}}), ["train.lr", "conditions"]),
        (
            searching({"head": ["protonet", "matching"], "prototypes": ["mean", "cph"]}),
            ["space.prototypes", "do nothing"],
        ),
        (searching({"train.lr": {"low": 0.1, "high": 1}}, sampler="grid"), ["search.trials", "a step"]),
        (searching("tesis"), ["search.space", "'thesis'"]),
        (searching({}), ["search.space", "nothing to search"]),
        (searching({"train.shot": [1, 2]}, maximize="accuracy"), ["search.maximize", "closed_set/5way-1shot/accuracy"]),
        (searching({"train.shot": [1, 2]}, maximize="one_class/1way-1shot/f1"), ["search.maximize", "no rejector"]),
        (
            searching({"train.shot": [1, 2]}, maximize="closed_set/9way-1shot/accuracy"),
            ["maximize", "validation split"],
        ),
        (searching({"train.shot": [1, 2]}) | {"methods.ProtoNet.search": {"trials": 9}}, ["ProtoNet.search.trials"]),
    ],
)
def test_a_bad_study_is_refused(changes, fragments, study, tmp_path):
    for path in sorted(changes):
        study = paths.put(study, path.split("."), changes[path])
    message = refusal(helpers.save(study, tmp_path), tmp_path / "out")
    assert message.startswith(f"{tmp_path / 'study.yaml'}, line ")
    assert [fragment for fragment in fragments if fragment not in message] == [], message


@pytest.mark.parametrize(
    ("text", "fragments"),
    [
        (b"seeds: 5\ntrain: {}\nseeds: 3\n", ["line 3: seeds", "repeated from line 1"]),
        (b"methods:\n  A: {head: protonet, head: matching}\n", ["line 2: methods.A.head", "repeated"]),
        (b"train:\n\tway: 5\n", ["line 2", "tabs"]),
        (b"train: {way: 5\n", ["not valid YAML"]),
        (b"name: caf\xe9\n", ["UTF-8"]),
        (b"", ["holds no study"]),
        (b"a: &a [*a]\n", ["alias"]),
        (b"name: !!python/object/apply:os.getcwd []\n", ["not valid YAML"]),
        (b"methods: {A: {}}\n", ["datasets", "missing"]),
    ],
)
def test_a_bad_file_is_refused(text, fragments, tmp_path):
    (tmp_path / "study.yaml").write_bytes(text)
    message = refusal(tmp_path / "study.yaml", tmp_path / "out")
    assert [fragment for fragment in ["study.yaml", *fragments] if fragment not in message] == [], message


def empty(folder):
    shutil.rmtree(folder)
    folder.mkdir()


@pytest.mark.parametrize(
    ("spoil", "fragments"),
    [
        (lambda root: (root / "test/test0").rename(root / "test/train3"), ["'train3' is in both train and test"]),
        (
            lambda root: shutil.copytree(root / "train/train1", root / "val/copy"),
            ["'copy' in val", "'train1' in train"],
        ),
        (lambda root: [path.unlink() for path in root.glob("test/test4/[0-3].png")], ["'test4' has 4", "test.shot"]),
        (lambda root: empty(root / "val/val2"), ["val2 holds no images"]),
        (lambda root: empty(root / "test"), ["test holds no class folders"]),
        (lambda root: shutil.rmtree(root / "val"), ["has no val/ folder"]),
        (empty, ["photos holds no class folders"]),
        (lambda root: (root / "test/test1/2.png").write_text("<html>"), ["1 of 144 images", "test1/2.png"]),
        (lambda root: [path.write_bytes(b"") for path in root.glob("*/*0/0.png")], ["3 of 144 images", "is empty"]),
        (lambda root: os.mkfifo(root / "val/val1/9.png"), ["9.png cannot be read", "no ordinary file"]),
        (lambda root: (root / "val/val1/9.png").symlink_to("gone"), ["val1/9.png cannot be read"]),
        (lambda root: (root / "val/val1/loop").symlink_to("loop"), ["val1 cannot be listed"]),
    ],
)
def test_bad_data_is_refused(spoil, fragments, photos, tmp_path):
    spoil(photos)
    message = refusal(helpers.save(helpers.tiny_study(photos), tmp_path), tmp_path / "out")
    assert [fragment for fragment in ["study.yaml", *fragments] if fragment not in message] == [], message


def test_a_run_that_would_fill_the_memory_is_refused_but_can_be_planned(study, tmp_path, monkeypatch):
    monkeypatch.setattr(memory, "available", lambda: 7 * 10**9)
    monkeypatch.setattr(memory, "of_this_process", lambda: 10**9)
    large = {"datasets.photos.image_size": 1024, "device": "cpu"}
    assert "only 8.0 GB is free here. Lower image_size" in refusal(study, tmp_path / "out", set=large)
    assert not (tmp_path / "out").exists()
    assert prepare(study, None, large, planning=True).variants
    assert prepare(study, None, {}).variants


def test_a_bad_value_from_the_command_line_is_not_blamed_on_a_line(study, tmp_path):
    message = refusal(helpers.save(study, tmp_path), tmp_path / "out", set={"train.way": 0})
    assert "as changed by --set: train.way: 0 is out of range" in message


def test_data_is_not_ignored_where_nothing_reads_it(study, tmp_path):
    assert "Leave out --data" in refusal(study | {"datasets": {"toy": "glyphs"}}, tmp_path / "out", data=tmp_path)


def test_a_folder_with_someone_elses_report_is_left_alone(study, tmp_path):
    (tmp_path / "report").mkdir()
    (tmp_path / "results").mkdir()
    (tmp_path / "report/index.html").write_text("mine")
    assert "Choose another --out" in refusal(study, tmp_path)
    assert (tmp_path / "report/index.html").read_text() == "mine"


@pytest.mark.parametrize(
    ("study_changes", "change", "fragment"),
    [
        (searching({"train.lr": [0.1, 0.2]}), {"train.lr": 0.5}, "the search replaces this"),
        ({"grid": {"train.way": [2, 3]}}, {"train.way": 4}, "the grid replaces this"),
        ({"methods": {"A": {"train": {"episodes": 4}}}}, {"train.episodes": 2}, "own value replaces this"),
        ({}, {"methods.protonet.train.lr": 0.1}, "Did you mean 'ProtoNet'?"),
    ],
)
def test_a_change_that_would_reach_nothing_is_refused(study_changes, change, fragment, study, tmp_path):
    assert fragment in refusal(study | study_changes, tmp_path / "out", set=change)
