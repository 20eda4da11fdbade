"""What a data set is: three splits of classes, known by their content before any image is decoded."""

import os
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, ClassVar, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from kshot_trainables.files import digest
from kshot_trainables.settings import Count, Refusal, Settings

SplitName = Literal["train", "val", "test", "train+val"]
SPLITS: tuple[SplitName, ...] = ("train", "val", "test")
Pixels = NDArray[np.uint8]  # [images, height, width, channels]
ImageSize = Annotated[Count, Field(le=1024)]


@dataclass(frozen=True)
class Split:
    names: list[str]
    counts: list[int]
    fingerprint: str  # changes with anything that changes the pixels or their classes, and with no other split
    decode: Callable[[Pixels], None]  # fills the array, one class after another


@dataclass(frozen=True)
class Contents:
    splits: dict[SplitName, Split]
    ignored: Sequence[Path] = ()  # files that are no image of any class
    note: str = ""  # what a reader of the results must know of the images
    duplicates: int = 0  # files that repeat another, byte for byte

    def with_union(self) -> dict[SplitName, Split]:
        """The splits, and also training and validation classes as one."""
        train, val = self.splits["train"], self.splits["val"]

        def decode(into: Pixels) -> None:
            train.decode(into[: sum(train.counts)])
            val.decode(into[sum(train.counts) :])

        union = Split(
            train.names + val.names, train.counts + val.counts, digest(train.fingerprint, val.fingerprint), decode
        )
        return self.splits | {"train+val": union}


class DataSet(Settings):
    version: ClassVar[int] = 1  # raise it whenever the same files would give other pixels
    channels: ClassVar[int] = 3
    type: str
    image_size: ImageSize = 84

    def scan(self) -> Contents:
        raise NotImplementedError

    def fingerprint(self, *content: object) -> str:
        return digest(self.version, self.image_size, self.channels, content)


class OnDisk(DataSet):
    path: Path

    def root(self) -> Path:
        if not os.path.isdir(self.path):  # noqa: PTH112 (Path raises if the name is too long)
            problem = "is not a folder" if os.path.exists(self.path) else "does not exist"  # noqa: PTH110
            raise Refusal(f"{self.path} {problem}. Point path, or --data, at the data set's folder.", "path")
        return self.path


def canonical(name: str) -> str:
    """macOS and Linux store the same accented name as different code points."""
    return unicodedata.normalize("NFC", name)


def some(items: Sequence[object], most: int = 3) -> str:
    """The first few of a list, for a message."""
    rest = f" and {len(items) - most} more" if len(items) > most else ""
    return ", ".join(str(item) for item in items[:most]) + rest


def split_classes(names: Sequence[str], val: int, test: int, seed: int) -> dict[SplitName, list[str]]:
    """Deal out classes by a hash of their names, so the order of a listing does not matter."""
    dealt = sorted(names, key=lambda name: digest(seed, name))
    return {"train": sorted(dealt[val + test :]), "val": sorted(dealt[:val]), "test": sorted(dealt[val : val + test])}


def refuse_shared_classes(names: dict[SplitName, list[str]]) -> None:
    home: dict[str, SplitName] = {}
    for split, members in names.items():
        for name in members:
            if home.setdefault(name.casefold(), split) != split:
                raise Refusal(
                    f"class {name!r} is in both {home[name.casefold()]} and {split}. Few-shot splits divide "
                    "classes, not images: keep each class in one split.",
                    "path",
                )
