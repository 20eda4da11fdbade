from kshot_trainables.data import layouts
from kshot_trainables.data.layouts import AnyLayout
from kshot_trainables.data.source import Undivided
from kshot_trainables.data.splits import Contents


class Folder(AnyLayout, Undivided):
    """Your own images: class folders, split folders, CSV lists or parquet. Without a split, a seed makes one."""

    resplit: bool | None = None

    def read(self) -> Contents:
        found = self.find()
        if self.lists and (lists := self.class_lists(found)):
            self.refuse_idle("the lists divide its classes", "resplit", "val_classes", "test_classes")
            return found.divided(lists)
        if found.undivided:
            self.refuse_idle("it has no split", "resplit")
            return found.divided(self.deal(found.pooled().names), dealt=True)
        # On Hugging Face, splits divide images as a rule. Split folders that do are more likely a mistake.
        if self.resplit or (self.resplit is None and found.layout == layouts.PARQUET and not found.by_class):
            note = "Its own splits were pooled, and its classes divided by a seed."
            return found.divided(self.deal(found.pooled().names), note, dealt=True)
        self.refuse_to_deal()
        return found.as_stored(f", or {self.against_shared_classes}")

    @property
    def against_shared_classes(self) -> str:
        return "set resplit: true, which pools the images and divides the classes by a seed"
