from pathlib import Path

from kshot_trainables.data import images
from kshot_trainables.data.classes import Classes, class_folders, read_classes
from kshot_trainables.data.source import SPLITS, Contents, OnDisk, SplitName, split_classes
from kshot_trainables.settings import Count, Refusal, Whole

_SPLIT_FOLDERS: dict[str, SplitName] = {split: split for split in SPLITS} | {"valid": "val", "validation": "val"}


class SplitFolders(OnDisk):
    """Class folders inside `train/`, `val/` and `test/`."""

    def scan(self) -> Contents:
        ignored: list[Path] = []
        return read_classes(self, self.find(ignored), ignored)

    def find(self, ignored: list[Path]) -> dict[SplitName, Classes]:
        folders = self.split_folders()
        for split in SPLITS:
            if split not in folders:
                raise Refusal(
                    f"{self.path} has no {split}/ folder. It needs train/, val/ and test/, each with one folder "
                    "of images for each of its classes.",
                    "path",
                )
        others = (Path(entry.path) for entry in images.entries(self.path) if entry.is_dir())
        ignored += [folder for folder in others if folder not in folders.values()]
        return {split: class_folders(folders[split], ignored) for split in SPLITS}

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
        classes = class_folders(self.path, ignored)
        val, test = (given or max(2, len(classes) // 5) for given in (self.val_classes, self.test_classes))
        if val + test >= len(classes):
            raise Refusal(
                f"{self.path} has {len(classes)} class folders, which leaves none to train on beside {val} for "
                f"validation and {test} for testing. Add classes, or point path at the folder that holds them.",
                "path",
            )
        dealt = split_classes(list(classes), val, test, self.split_seed)
        return {split: {name: classes[name] for name in names} for split, names in dealt.items()}
