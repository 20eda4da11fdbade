"""Files of features, as users save them."""

import h5py
import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from kshot_trainables.data import cache, feature_files
from kshot_trainables.data.features import Features
from kshot_trainables.settings import Refusal
from tests import imagenet
from tests.trainables import test_imagenet
from tests.trainables.cases import CPU

FEATURES, LABELS = imagenet.families(12, 5, 6)
FEATURES = torch.from_numpy(FEATURES).bfloat16().float().numpy()  # exact in every precision below


def scan(path, protocol=None, **settings):
    return Features(type="features", path=path, **settings).scan(protocol)


def save(path, **arrays):
    if path.suffix == ".npz":
        np.savez_compressed(path, **arrays)
    elif path.suffix == ".safetensors":
        save_file({name: torch.as_tensor(array) for name, array in arrays.items()}, path)
    else:
        with h5py.File(path, "w") as file:
            file.update(arrays)
    return path


def by_class(split, stages):
    cache.store(stages, split)
    rows = cache.load(stages, split.fingerprint, CPU)
    return {name: each[:, 0, 0].tolist() for name, each in zip(split.names, rows.classes(), strict=True)}


@pytest.mark.parametrize(
    ("name", "arrays"),
    [
        ("a.npz", {"features": FEATURES, "labels": LABELS}),
        ("a.npz", {"features": np.asfortranarray(FEATURES, ">f8"), "labels": LABELS[:, None].astype(float)}),
        ("a.npz", {"features": FEATURES[..., None, None], "labels": LABELS.astype(str), "paths": np.array([None])}),
        ("a.npz", {"features": FEATURES, "labels": 11 - LABELS, "names": np.arange(12)[::-1].astype(str)}),
        ("a.safetensors", {"features": torch.from_numpy(FEATURES).bfloat16(), "labels": LABELS.astype(np.uint8)}),
        ("a.H5", {"all_features": FEATURES, "all_labels": LABELS.astype("S")}),
        (
            "a.hdf5",
            {"all_feats": np.pad(FEATURES, [(0, 4), (0, 0)]), "all_labels": np.pad(LABELS, (0, 4)), "count": [60]},
        ),
    ],
)
def test_each_class_has_its_own_rows_however_they_were_saved(name, arrays, tmp_path, monkeypatch):
    monkeypatch.setattr(feature_files, "_VALUES_IN_A_BLOCK", 42)
    splits = scan(save(tmp_path / name, **arrays)).splits.values()
    found = {name: rows for split in splits for name, rows in by_class(split, tmp_path).items()}
    assert found == {str(label): FEATURES[label == LABELS].tolist() for label in range(12)}
    clean = scan(save(tmp_path / "clean.npz", features=FEATURES, labels=LABELS)).splits.values()
    assert [split.fingerprint for split in splits] == [split.fingerprint for split in clean]


def test_a_folder_has_a_file_for_each_split(tmp_path):
    for name, rest in [("base.npz", 0), ("val.safetensors", 1), ("novel.hdf5", 2)]:
        save(tmp_path / name, features=FEATURES[rest == LABELS % 3], labels=LABELS[rest == LABELS % 3])
    assert by_class(scan(tmp_path).splits["test"], tmp_path) == {
        str(label): FEATURES[label == LABELS].tolist() for label in (2, 5, 8, 11)
    }
    save(tmp_path / "base.npz", features=FEATURES + 1, labels=LABELS)
    with pytest.raises(Refusal, match="labels in common"):
        scan(tmp_path)
    save(tmp_path / "base.npz", features=FEATURES[:, 1:], labels=LABELS)
    with pytest.raises(Refusal, match=r"has 5 features and .* has 6"):
        scan(tmp_path)


def test_with_the_published_lists_features_are_imagenet_fewshot(tmp_path):
    imagenet.write_lists(tmp_path)
    labels = np.repeat(np.arange(20), imagenet.PER_CLASS)
    for name, first in [("train", 0), ("val", 1000)]:
        save(tmp_path / f"{name}.hdf5", all_feats=first + np.arange(160.0)[:, None], all_labels=labels, count=[160])
    contents = scan(tmp_path, "low_shot", lists=".")
    test_imagenet.assert_has_the_classes_of(imagenet.CLASS_LISTS, contents)
    assert by_class(contents.splits["test_support"], tmp_path)["n01"] == [
        [r] for d in range(5) for r in imagenet.drawn(3, d)
    ]
    assert by_class(contents.splits["test_scored"], tmp_path)["n07"] == [[1000 + row] for row in range(8, 16)]
    save(tmp_path / "train.hdf5", all_feats=np.arange(160.0)[:, None], all_labels=labels[::-1])
    with pytest.raises(Refusal, match="published order"):
        scan(tmp_path, "low_shot", lists=".")


def test_a_files_own_names_count_before_the_order_of_the_published_list(tmp_path):
    imagenet.write_lists(tmp_path, draws=False)
    for name, first in [("train", 0), ("val", 1000)]:
        features = first + np.arange(20.0)[:, None]
        save(tmp_path / f"{name}.npz", features=features, labels=np.arange(20), names=sorted(imagenet.NAMES))
    base = by_class(scan(tmp_path, "low_shot", lists=".").splits["train"], tmp_path)
    assert base == {f"n{number:02}": [[number]] for number in (0, 3, 4, 7, 8, 15, 16)}


@pytest.mark.parametrize(
    ("arrays", "complaint"),
    [
        ({"x": FEATURES, "y": LABELS}, "one array named features .* and has x, y"),
        ({"features": FEATURES.T, "labels": LABELS}, r"shape \(6, 60\) and labels of shape \(60,\)"),
        ({"features": FEATURES, "labels": np.eye(12)[LABELS]}, "one label for each"),
        ({"features": FEATURES.astype(str), "labels": LABELS}, "one row of numbers"),
        (
            {"features": np.where(np.arange(60)[:, None] == 7, 1e300, FEATURES.astype(float)), "labels": LABELS},
            "row 7 .* not finite",
        ),
        ({"features": FEATURES, "labels": LABELS / 2}, "not whole numbers"),
        ({"features": FEATURES, "labels": LABELS - 1}, "label -1"),
        ({"features": FEATURES, "labels": LABELS, "count": [61]}, "count"),
        ({"features": FEATURES, "labels": LABELS + 1, "names": np.arange(12)}, "Count them from 0"),
        ({"features": FEATURES, "labels": LABELS, "names": ["crane", "crane", *"abcdefghij"]}, "name crane"),
        ({"features": FEATURES, "labels": LABELS.astype(object)}, "cannot be read"),
    ],
)
def test_unusable_arrays_are_refused_with_the_cause(arrays, complaint, tmp_path):
    with pytest.raises(Refusal, match=complaint):
        scan(save(tmp_path / "a.npz", **arrays))


@pytest.mark.parametrize("suffix", feature_files.SUFFIXES)
@pytest.mark.parametrize("damage", [lambda whole: whole[:-99], lambda _: b"", lambda _: b"<html>Not found</html>"])
def test_a_damaged_file_is_refused(suffix, damage, tmp_path):
    path = save(tmp_path / f"a{suffix}", features=FEATURES, labels=LABELS)
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(Refusal, match="cannot be read"):
        scan(path)
