"""Classes that are lists of image files."""

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from kshot_trainables.data import images
from kshot_trainables.data.source import Images, canonical
from kshot_trainables.data.splits import Items, Library, Pixels, Split, SplitName, hash_array
from kshot_trainables.files import digest
from kshot_trainables.settings import Refusal, some

Classes = dict[str, list[str]]  # a class's name to its image files


def class_folder(folder: Path | str, ignored: list[Path]) -> list[str]:
    if not (paths := images.find_images(folder, ignored)):
        raise Refusal(f"the class folder {folder} holds no images. Fill it or remove it.", "path")
    return paths


def class_folders(folder: Path, ignored: list[Path]) -> Classes:
    entries = images.entries(folder)
    ignored += [Path(entry.path) for entry in entries if not entry.is_dir()]
    classes = {canonical(entry.name): class_folder(entry.path, ignored) for entry in entries if entry.is_dir()}
    if not classes:
        raise Refusal(f"{folder} holds no class folders. Put each class's images in a folder of its own.", "path")
    return classes


def refuse_missing(paths: Sequence[Path | str], what: str) -> None:
    if missing := [path for path in paths if not os.path.exists(path)]:  # noqa: PTH110 (Path raises if a name is too long)
        raise Refusal(
            f"{len(missing):,} of the {len(paths):,} listed {what} do not exist: {some(missing)}. Point path at the "
            "folder that holds train/ and val/, each with a folder for every class.",
            "path",
        )


def read_classes(
    dataset: Images, files: dict[SplitName, Classes], boxes: dict[str, images.Box] | None = None
) -> dict[SplitName, Split]:
    paths = list({path: None for classes in files.values() for members in classes.values() for path in members})
    hashes = images.hash_files(paths)
    if boxes:
        hashes = [digest(content, boxes[path]) for content, path in zip(hashes, paths, strict=True)]

    def decode(items: Items, into: Pixels) -> None:
        chosen = [paths[item] for item in items]
        images.decode_files(chosen, into, [boxes[path] for path in chosen] if boxes else None)

    library = Library(hash_array(hashes), dataset.decoder("files", images.VERSION), dataset.shape, decode)
    item_of = {path: item for item, path in enumerate(paths)}
    return {
        split: Split(
            library, {name: np.array([item_of[path] for path in members]) for name, members in classes.items()}
        )
        for split, classes in files.items()
    }
