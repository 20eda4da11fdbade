from pathlib import Path

from kshot_trainables.data import images
from kshot_trainables.data.classes import class_folders, read_classes
from kshot_trainables.data.source import Images, OnDisk, Undivided
from kshot_trainables.data.splits import SPLIT_WORDS, SPLITS, Contents, SplitName
from kshot_trainables.settings import Refusal


class SplitFolders(OnDisk, Images):
    """Class folders inside `train/`, `val/` and `test/`."""

    def read(self) -> Contents:
        folders = self.split_folders()
        for split in SPLITS:
            if split not in folders:
                raise Refusal(
                    f"{self.path} has no {split}/ folder. It needs train/, val/ and test/, each with one folder "
                    "of images for each of its classes.",
                    "path",
                )
        others = (Path(entry.path) for entry in images.entries(self.path) if entry.is_dir())
        ignored = [folder for folder in others if folder not in folders.values()]
        return Contents(
            read_classes(self, {split: class_folders(folders[split], ignored) for split in SPLITS}), ignored
        )

    def split_folders(self) -> dict[SplitName, Path]:
        found: dict[SplitName, Path] = {}
        for entry in images.entries(self.root()):
            if entry.is_dir() and (split := SPLIT_WORDS.get(entry.name.lower())):
                if split in found:
                    raise Refusal(f"{found[split]} and {entry.path} are both the {split} split. Keep one.", "path")
                found[split] = Path(entry.path)
        return found


class Folder(SplitFolders, Undivided):
    """Split folders, or plain class folders that a seed divides."""

    def read(self) -> Contents:
        # A lone train/ among other folders is a class: photographs of trains.
        folders = self.split_folders()
        if len(folders) > 1 or (folders and sum(entry.is_dir() for entry in images.entries(self.path)) == 1):
            self.refuse_to_deal()
            return super().read()
        ignored: list[Path] = []
        classes = class_folders(self.path, ignored)
        files = {split: {name: classes[name] for name in names} for split, names in self.deal(list(classes)).items()}
        return Contents(read_classes(self, files), ignored, dealt=True)
