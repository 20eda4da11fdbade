"""A data set whose models train on another."""

import shutil

import numpy as np
import pytest
from PIL import Image

import kshot
from kshot.experiment.study import prepare
from tests import helpers, layouts

pytestmark = pytest.mark.usefixtures("lean")


@pytest.fixture
def birds(tmp_path):
    root = helpers.write_photos(tmp_path / "birds", seed=1)
    for folder in root.glob("*/*"):
        folder.rename(folder.with_name(f"bird-{folder.name}"))
    return root


@pytest.fixture
def across(study, birds):
    study["datasets"]["birds"] = {"type": "folder", "path": str(birds), "image_size": 16, "train_on": "photos"}
    return study | {"seeds": 1}


def test_it_is_the_study_of_one_folder_with_the_splits_of_both(across, shared_photos, birds, tmp_path, steps_trained):
    across["methods"]["ProtoNet"] = {"head": "cosine", "rejector": "threshold"}
    across["test"]["tasks"] = ["closed_set", "open_set"]
    results = helpers.run(across, tmp_path / "out")
    assert len(steps_trained) == 8
    mixed = shutil.copytree(shared_photos, tmp_path / "mixed", ignore=lambda *_: ["test"])
    shutil.copytree(birds / "test", mixed / "test")
    by_hand = across | {"datasets": {"birds": {"type": "folder", "path": str(mixed), "image_size": 16}}}
    expected = helpers.run(by_hand, tmp_path / "by-hand").seeds.value.tolist()
    assert results.seeds.query("dataset == 'birds'").value.tolist() == expected
    assert results.seeds.query("dataset == 'photos'").value.tolist() != expected

    shutil.rmtree(tmp_path / "out/stages")
    assert kshot.verify(tmp_path / "out", progress=False).exact
    exported = kshot.export(tmp_path / "out", to=tmp_path / "m.safetensors", dataset="birds", mlflow=False)
    inputs = {"support": birds / "test", "images": birds / "val"}
    assert (
        kshot.load(exported.path)
        .predict(**inputs)
        .equals(kshot.load(tmp_path / "out", dataset="photos").predict(**inputs))
    )

    shutil.copytree(shared_photos, tmp_path / "moved/photos")
    birds.rename(tmp_path / "moved/birds")
    assert kshot.verify(tmp_path / "out", progress=False, data=tmp_path / "moved").exact


def test_test_images_that_the_models_have_seen_are_left_out(across, shared_photos, birds):
    shutil.copy(shared_photos / "train/train0/0.png", birds / "test/bird-test0/same.png")
    Image.open(shared_photos / "val/val1/3.png").save(birds / "test/bird-test1/saved-again.bmp")
    shutil.copy(shared_photos / "test/test0/0.png", birds / "test/bird-test2/never-trained-on.png")
    photos, source = prepare(across, None, {}).sources
    assert source.contents.splits["test"].counts == [8, 8, 9, 8, 8, 8]
    assert "copies of those of photos, and are left out: 2." in source.contents.note
    assert source.data.without_test() == photos.data.without_test()


def test_a_class_that_the_models_have_seen_is_refused(across, shared_photos, birds):
    shutil.copytree(shared_photos / "val/val2", birds / "test/VAL2")
    with pytest.raises(kshot.InputError, match=r"birds.train_on: .*would not be new: 'VAL2'"):
        prepare(across, None, {})
    (birds / "test/VAL2").rename(birds / "test/disguised")
    with pytest.raises(kshot.InputError, match=r"birds.train_on: most images .* 'disguised'"):
        prepare(across, None, {})


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"datasets.birds.train_on": "fotos"}, "Did you mean 'photos'"),
        ({"datasets.birds.train_on": "birds"}, "trains its own models anyway"),
        ({"datasets.photos.train_on": "birds"}, "has a train_on too"),
        ({"datasets.more": {"type": "glyphs", "train_on": "birds"}}, "more.train_on: 'birds' has a train_on too"),
        ({"datasets.birds.image_size": 20}, "Set image_size: 16 here"),
        ({"datasets.more": {"type": "glyphs", "image_size": 16, "train_on": "photos"}}, "colour .* grey images"),
        ({"datasets": ["birds"]}, "no data set has the label 'photos'"),
        ({"test.tasks": "low_shot"}, "low_shot tests on the training classes too"),
    ],
)
def test_what_cannot_work_is_refused(across, changes, message):
    with pytest.raises(kshot.InputError, match=message):
        prepare(across, None, changes)


def test_features_need_the_same_length_and_lose_their_copies(tmp_path):
    rng = np.random.default_rng(0)
    seen = rng.normal(size=(300, 8)).astype("f4")

    def sources(values):
        datasets = {}
        for label, features in [("a", seen), ("b", values)]:
            labels = [f"{label}{row // 10}" for row in range(300)]
            np.savez(tmp_path / f"{label}.npz", features=features, labels=labels)
            datasets[label] = {"type": "features", "path": str(tmp_path / f"{label}.npz")}
        datasets["b"]["train_on"] = "a"
        return prepare({"datasets": datasets, "methods": {"A": {}}, "test": {"query": 2}}, None, {}).sources

    with pytest.raises(kshot.InputError, match=r"a.npz has 8 features and .*b.npz has 9"):
        sources(rng.normal(size=(300, 9)).astype("f4"))
    values = rng.normal(size=(300, 8)).astype("f4")
    first, _ = sources(values)
    values[::10] = seen[first.contents.splits["train"].items[:30]]
    assert sources(values)[1].contents.splits["test"].counts == [9] * 6


@pytest.mark.parametrize("constant_in_b", [[], [7]])
def test_the_tested_features_are_the_columns_that_the_model_was_trained_on(constant_in_b, tmp_path):
    rng = np.random.default_rng(0)
    datasets = {}
    for label, constant in [("a", [0]), ("b", constant_in_b)]:
        features = rng.normal(size=(300, 8)).astype("f4")
        features[:, constant] = 0
        np.savez(tmp_path / f"{label}.npz", features=features, labels=[f"{label}{row // 10}" for row in range(300)])
        datasets[label] = {"type": "features", "path": str(tmp_path / f"{label}.npz")}
    datasets["b"]["train_on"] = "a"
    _, tested = prepare({"datasets": datasets, "methods": {"A": {}}, "test": {"query": 2}}, None, {}).sources
    test = tested.contents.splits["test"]
    found = np.empty((len(test.items), 1, 1, tested.data.channels), "f4")
    test.decode(found)
    assert np.array_equal(found[:, 0, 0], features[test.items, 1:])


def test_benchmarks_are_planned_without_their_files_and_an_extending_study_keeps_it(tmp_path):
    study = {
        "datasets": {
            "mini": {"type": "mini_imagenet", "path": "absent"},
            "cub": {"type": "cub", "path": "absent-too", "train_on": "mini"},
        },
        "methods": {"A": {}},
        "grid": {"test.imbalance": [None, 2]},
    }
    child = {"extends": str(helpers.save(study, tmp_path)), "methods": {"B": {"head": "cosine"}}}
    found = prepare(child, None, {}, planning=True)
    assert [split.classes for split in found.sources[1].data.splits.values()] == [64, 16, 50, 80]
    assert len({variant.final_job({}, 0).training_key for variant in found.variants}) == 1
    alone = prepare(child, None, {"datasets.cub.train_on": None}, planning=True)
    assert alone.sources[1].data.splits["train"].classes == 100


def test_no_paper_is_set_beside_a_row_across_domains_or_with_imbalanced_queries(study, tmp_path):
    cub = {"type": "cub", "path": str(layouts.cub(tmp_path / "cub", layouts.sample((10, 5, 5)))), "image_size": 16}
    study["datasets"] |= {"cub": cub, "far": cub | {"train_on": "photos"}}
    study["train"] = {"episodes": 1, "way": 2, "shot": 1, "query": 1, "validation": {"count": 1}}
    study |= {"test": {"way": 5, "shot": 1, "query": 1, "episodes": 2}, "seeds": 1}
    published = helpers.run(study | {"grid": {"test.imbalance": [None, 1000]}}, tmp_path / "out").published
    assert set(zip(published.dataset, published.method, strict=True)) == {("cub", "ProtoNet")}
