from dataclasses import replace

from kshot_trainables.data import layouts
from kshot_trainables.data.layouts import AnyLayout
from kshot_trainables.data.source import Undivided
from kshot_trainables.data.splits import SPLITS, Contents, refuse_two_spellings, split_in_name
from kshot_trainables.tasks import Protocol


class Folder(AnyLayout, Undivided):
    """Your own images: class folders, split folders, CSV lists or parquet. Without a split, a seed makes one."""

    resplit: bool | None = None

    def read(self) -> Contents:
        found = self.find()
        lists = self.class_lists(found) if self.lists or found.undivided else None
        # A train.txt that nobody asked for may list anything.
        if lists and (self.lists or {*lists["train"]} & {*found.pooled().names}):
            self.refuse_idle("the lists divide its classes", "resplit", "val_classes", "test_classes")
            others = [path for path in found.ignored if path.suffix != ".txt" or not split_in_name(path.stem)]
            return replace(found, ignored=others).divided(lists)
        if found.undivided:
            self.refuse_idle("it has no split", "resplit")
            return found.divided(self.deal(found.pooled().names), dealt=True)
        # On Hugging Face, splits divide images as a rule. Split folders that do are more likely a mistake.
        if self.resplit or (self.resplit is None and found.layout == layouts.PARQUET and not found.by_class):
            note = "Its own splits were pooled, and its classes divided by a seed."
            return found.divided(self.deal(found.pooled().names), note, dealt=True)
        self.refuse_to_deal()
        return found.as_stored(f", or {self.against_shared_classes}")

    def arrange(self, contents: Contents, protocol: Protocol | None) -> Contents:
        arranged = super().arrange(contents, protocol)
        refuse_two_spellings(name for split in SPLITS for name in contents.splits[split].names)
        return arranged

    @property
    def against_shared_classes(self) -> str:
        return "set resplit: true, which pools the images and divides the classes by a seed"
