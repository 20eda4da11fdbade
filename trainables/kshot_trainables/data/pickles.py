"""The pickles in which miniImageNet, tieredImageNet and CIFAR-100 go round."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from kshot_trainables.data import images, unpickling
from kshot_trainables.data.packs import Opened, Pack, told_apart
from kshot_trainables.data.splits import SPLITS, Pixels, SplitName, split_in_name
from kshot_trainables.data.unpickling import text
from kshot_trainables.settings import Refusal, one_line, some

SUFFIXES = (".pkl", ".pickle")
CIFAR = "cifar-100-python"


@contextmanager
def _expecting(path: Path, content: str) -> Iterator[Any]:
    loaded = unpickling.load(path)
    try:
        yield loaded
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise Refusal(f"{path} does not hold {content} ({one_line(error)[:200]}). Use another copy.", "path") from None


def _pixels(values: Any) -> Pixels:
    pixels = np.asarray(values)
    if pixels.dtype != np.uint8 or pixels.ndim != 4 or 3 not in pixels.shape[1::2]:
        raise ValueError(f"its images are {pixels.dtype} of shape {pixels.shape}, and not 8-bit colour")
    return pixels if pixels.shape[3] == 3 else pixels.transpose(0, 2, 3, 1)


def _numbers(values: Any) -> list[int]:
    numbers = np.asarray(values).ravel()
    if len(numbers) and (numbers.dtype.kind not in "iu" or numbers.min() < 0):
        raise ValueError("its labels or rows are not whole numbers from 0")
    return numbers.tolist()


def _one_for_each_split(folder: Path, paths: list[Path]) -> dict[SplitName, Path]:
    # Beside train_phase_train lie train_phase_val and train_phase_test: further images of the training classes.
    named = {path: split_in_name(path.stem.replace("train_phase_train", "train")) for path in paths}
    found = {split: [path for path in paths if named[path] == split] for split in SPLITS}
    for split, each in found.items():
        if len(each) != 1:
            has = f"{len(each)} pickles ({some([path.name for path in each])})" if each else "no pickle"
            raise Refusal(f"{folder} has {has} for the {split} split. Keep one for each split.", "path")
    return {split: each[0] for split, each in found.items()}


def _open_arrays(path: Path, split: SplitName) -> Opened:
    with _expecting(path, "image_data and class_dict, or data and labels") as content:
        if "class_dict" in content:
            pixels = _pixels(content["image_data"])
            labels = [""] * len(pixels)
            for name, rows in content["class_dict"].items():
                for row in _numbers(rows):
                    if labels[row]:
                        raise ValueError(f"row {row} is listed twice")
                    labels[row] = name
            return Opened(labels, pixels)
        names = {int(number): name for name, number in content.get("catname2label", {}).items()}
        labels = [names[number] if names else f"{split} {number:03}" for number in _numbers(content["labels"])]
        return Opened(labels, _pixels(content["data"]))


def of_arrays(folder: Path) -> list[Pack]:
    """The caches of Ren et al., and those of Gidaris and Komodakis."""
    if not (paths := images.files(folder, *SUFFIXES)):
        return []
    paths = [path for path in paths if "-labelsplit-" not in path.name]  # which Ren et al.'s code leaves beside them
    return [Pack(s, (path,), partial(_open_arrays, path, s)) for s, path in _one_for_each_split(folder, paths).items()]


def _open_pngs(path: Path, labels: Path, names: list[str]) -> Opened:
    with _expecting(labels, "label_specific") as content:
        named = [names[number] for number in _numbers(content["label_specific"])]
    with _expecting(path, "a list of encoded images") as files:
        if not (isinstance(files, list) and all(isinstance(file, bytes | np.ndarray) for file in files)):
            raise TypeError(f"it is a {type(files).__name__} of other things")
        return Opened(named, (file if isinstance(file, bytes) else file.tobytes() for file in files))


def of_pngs(folder: Path) -> list[Pack]:
    """tieredImageNet as Ren et al. published it. Each split counts its classes from 0."""
    paths = images.files(folder, *SUFFIXES)
    if not any(path.stem.endswith(("_images_png", "_labels")) for path in paths):
        return []
    pngs, labels = (
        _one_for_each_split(folder, [path for path in paths if path.stem.endswith(end)])
        for end in ("_images_png", "_labels")
    )
    names: dict[SplitName, list[str]] = {}
    for split, path in labels.items():
        with _expecting(path, "label_specific") as content:
            numbered = (f"{split} {number:03}" for number in range(max(_numbers(content["label_specific"])) + 1))
            names[split] = [*map(text, content.get("label_specific_str", numbered))]
    distinct = iter(told_apart([name for split in SPLITS for name in names[split]]))
    names = {split: [next(distinct) for _ in names[split]] for split in SPLITS}
    return [Pack(s, (pngs[s], labels[s]), partial(_open_pngs, pngs[s], labels[s], names[s]), names[s]) for s in SPLITS]


def _open_cifar(path: Path, meta: Path) -> Opened:
    with _expecting(meta, "fine_label_names") as content:
        names = [*map(text, content["fine_label_names"])]
    with _expecting(path, "data and fine_labels") as content:
        return Opened(
            [names[number] for number in _numbers(content["fine_labels"])],
            _pixels(content["data"].reshape(-1, 3, 32, 32)),
            [*map(text, content.get("filenames", []))],
        )


def of_cifar(folder: Path) -> list[Pack]:
    """CIFAR-100 as Krizhevsky published it, and as torchvision keeps it. Its two files divide images."""
    folder = folder if folder.name == CIFAR else folder / CIFAR
    parts, meta = [folder / "train", folder / "test"] if folder.is_dir() else [], folder / "meta"
    return [Pack(None, (path, meta), partial(_open_cifar, path, meta)) for path in parts]
