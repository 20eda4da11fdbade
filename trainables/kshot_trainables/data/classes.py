"""Classes that are lists of image files."""

from collections import Counter
from functools import partial
from pathlib import Path

from kshot_trainables.data import images
from kshot_trainables.data.source import Contents, DataSet, Split, SplitName, canonical, refuse_shared_classes
from kshot_trainables.settings import Refusal

Classes = dict[str, list[str]]  # a class's name to its image files, or to their hashes


def class_folders(folder: Path, ignored: list[Path]) -> Classes:
    classes = {}
    for entry in images.entries(folder):
        if not entry.is_dir():
            ignored.append(Path(entry.path))
        elif paths := images.find_images(entry.path, ignored):
            classes[canonical(entry.name)] = paths
        else:
            raise Refusal(f"the class folder {entry.path} holds no images. Fill it or remove it.", "path")
    if not classes:
        raise Refusal(f"{folder} holds no class folders. Put each class's images in a folder of its own.", "path")
    return classes


def read_classes(
    dataset: DataSet,
    files: dict[SplitName, Classes],
    ignored: list[Path],
    boxes: dict[str, images.Box] | None = None,
    note: str = "",
) -> Contents:
    refuse_shared_classes({split: list(classes) for split, classes in files.items()})
    hashes = {
        split: {name: [images.hash_file(path) for path in paths] for name, paths in classes.items()}
        for split, classes in files.items()
    }
    _refuse_renamed_copies(hashes)
    splits = {}
    for split, classes in files.items():
        paths = [path for members in classes.values() for path in members]
        crops = [boxes[path] for path in paths] if boxes else None
        splits[split] = Split(
            names=list(classes),
            counts=[len(members) for members in classes.values()],
            fingerprint=dataset.fingerprint("files", images.VERSION, list(hashes[split].values()), crops),
            decode=partial(images.decode_files, paths, boxes=crops),
        )
    every = [file for classes in hashes.values() for members in classes.values() for file in members]
    return Contents(splits, ignored, note, duplicates=len(every) - len(set(every)))


def _refuse_renamed_copies(hashes: dict[SplitName, Classes]) -> None:
    """A class in two splits under two names. A few shared images pass: miniImageNet itself has some."""
    owner: dict[str, tuple[SplitName, str]] = {}
    for split, classes in hashes.items():
        for name, members in classes.items():
            shared = Counter(owner[file] for file in members if owner.setdefault(file, (split, name))[0] != split)
            for (other_split, other), count in shared.items():
                if 2 * count > min(len(members), len(hashes[other_split][other])):
                    raise Refusal(
                        f"{count} images of class {name!r} in {split} are also those of {other!r} in {other_split}. "
                        "Keep each class in one split.",
                        "path",
                    )
