from collections import Counter
from functools import partial
from pathlib import Path

from kshot_trainables.data import images
from kshot_trainables.data.source import (
    SPLITS,
    Contents,
    OnDisk,
    Split,
    SplitName,
    canonical,
    refuse_shared_classes,
    split_classes,
)
from kshot_trainables.settings import Count, Refusal, Whole

_SPLIT_FOLDERS: dict[str, SplitName] = {split: split for split in SPLITS} | {
    "valid": "val",
    "validation": "val",
}

Classes = dict[str, list[str]]  # a class's name to its image files, or to their hashes


class SplitFolders(OnDisk):
    """Class folders inside `train/`, `val/` and `test/`."""

    def scan(self) -> Contents:
        ignored: list[Path] = []
        files = self.find(ignored)
        refuse_shared_classes({split: list(classes) for split, classes in files.items()})
        hashes = {
            split: {name: [images.hash_file(path) for path in paths] for name, paths in classes.items()}
            for split, classes in files.items()
        }
        _refuse_renamed_copies(hashes)
        splits = {
            split: Split(
                names=list(classes),
                counts=[len(paths) for paths in classes.values()],
                fingerprint=self.fingerprint("files", images.VERSION, list(hashes[split].values())),
                decode=partial(images.decode_files, [path for paths in classes.values() for path in paths]),
            )
            for split, classes in files.items()
        }
        return Contents(splits, ignored)

    def find(self, ignored: list[Path]) -> dict[SplitName, Classes]:
        folders = self.split_folders()
        for split in SPLITS:
            if split not in folders:
                raise Refusal(
                    f"{self.path} has no {split}/ folder. It needs train/, val/ and test/, each with one folder "
                    "of images for each of its classes.",
                    "path",
                )
        return {split: _classes(folders[split], ignored) for split in SPLITS}

    def split_folders(self) -> dict[SplitName, Path]:
        found: dict[SplitName, Path] = {}
        for entry in images.entries(self.root()):
            if entry.is_dir() and (split := _SPLIT_FOLDERS.get(entry.name.lower())):
                if split in found:
                    raise Refusal(f"{found[split]} and {entry.path} are both the {split} split. Keep one.", "path")
                found[split] = Path(entry.path)
        return found


class Folder(SplitFolders):
    """Split folders, or plain class folders that a seed divides."""

    val_classes: Count | None = None
    test_classes: Count | None = None
    split_seed: Whole = 0

    def find(self, ignored: list[Path]) -> dict[SplitName, Classes]:
        # A lone train/ among other folders is a class: photographs of trains.
        folders = self.split_folders()
        if len(folders) > 1 or (folders and sum(entry.is_dir() for entry in images.entries(self.path)) == 1):
            if self.val_classes or self.test_classes or self.split_seed:
                raise Refusal(
                    f"{self.path} is already split into folders. Remove val_classes, test_classes and split_seed."
                )
            return super().find(ignored)
        classes = _classes(self.path, ignored)
        val, test = (given or max(2, len(classes) // 5) for given in (self.val_classes, self.test_classes))
        if val + test >= len(classes):
            raise Refusal(
                f"{self.path} has {len(classes)} class folders, which leaves none to train on beside {val} for "
                f"validation and {test} for testing. Add classes, or point path at the folder that holds them.",
                "path",
            )
        dealt = split_classes(list(classes), val, test, self.split_seed)
        return {split: {name: classes[name] for name in names} for split, names in dealt.items()}


def _classes(folder: Path, ignored: list[Path]) -> Classes:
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


def _refuse_renamed_copies(hashes: dict[SplitName, Classes]) -> None:
    """A class in two splits under two names. A few shared images pass: miniImageNet itself has some."""
    owner: dict[str, tuple[SplitName, str]] = {}
    for split, classes in hashes.items():
        for name, members in classes.items():
            shared = Counter(owner[file] for file in members if owner.setdefault(file, (split, name))[0] != split)
            for (other_split, other), count in shared.most_common(1):
                if 2 * count > len(members):
                    raise Refusal(
                        f"{count} of the {len(members)} images of class {name!r} in {split} are also those of "
                        f"{other!r} in {other_split}. Keep each class in one split.",
                        "path",
                    )
