"""What a scan finds in a data set, before any image is decoded for a study.

A `Library` numbers all the images, and an image's number is called an item. A `Split` names classes, each with its
items. `Contents` holds the splits, and what a user should know about them.
"""

import hashlib
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from kshot_trainables.core.files import digest
from kshot_trainables.core.settings import ConfigError
from kshot_trainables.data.base.depth import Bits

# The last four are those of `low_shot`: where novel classes' examples are drawn from, and the images that it scores.
SplitName = Literal["train", "val", "test", "train+val", "val_support", "val_scored", "test_support", "test_scored"]
SPLITS: tuple[SplitName, ...] = ("train", "val", "test")
SPLIT_WORDS: dict[str, SplitName] = {split: split for split in SPLITS} | {"valid": "val", "validation": "val"}
SPLIT_WORDS |= {"training": "train", "testing": "test"}
SPLIT_WORDS |= {f"meta{mark}{split}": split for mark in "-_" for split in SPLITS}
BASE_AND_NOVEL: dict[str, SplitName] = {"base": "train", "novel": "test"}
SPLIT_NAMES = SPLIT_WORDS | BASE_AND_NOVEL  # for lists, where base and novel are never classes
SUPPORT: dict[SplitName, SplitName] = {"val": "val_support", "test": "test_support"}
SCORED: dict[SplitName, SplitName] = {"val": "val_scored", "test": "test_scored"}

Pixels = NDArray[Any]  # uint8 [images, height, width, channels], or float32 [examples, 1, 1, features]
Items = NDArray[np.int64]  # positions in a library


@dataclass(frozen=True, eq=False)
class Library:
    """All of a data set's images, in any order: a hash of each, and a way to decode them."""

    hashes: NDArray[np.bytes_]  # of each item's content
    decoder: str  # a digest of all else that decides the pixels
    shape: tuple[int, int, int]  # height, width and channels
    decode: Callable[[Items, Pixels], None]  # fills an array with these items' pixels
    dtype: type = np.uint8
    origin: Callable[[int], str] = "example {}".format  # where a user finds an item
    # The files into which this process has decoded items, so that splits that overlap decode each image once.
    stored: list[tuple[Path, Items]] = field(default_factory=list)
    source: object = None  # of features, the `FeatureRows` that it reads

    @property
    def bytes_of_an_item(self) -> int:
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize

    @cached_property
    def content(self) -> Items:
        """A number for each image, which only identical images share."""
        return np.unique(self.hashes, return_inverse=True)[1]


def hash_array(hashes: Iterable[str]) -> NDArray[np.bytes_]:
    return np.fromiter(hashes, "S32")


def number(sizes: dict[str, int]) -> dict[str, Items]:
    """Return each class's items, for classes of these sizes that follow each other in a library."""
    ends = np.cumsum(list(sizes.values()))
    return {name: np.arange(end - size, end) for (name, size), end in zip(sizes.items(), ends, strict=True)}


@dataclass(frozen=True, eq=False)
class Split:
    """Some classes, each with its images in a library."""

    library: Library
    classes: dict[str, Items]
    draws: int = 0  # if not 0, each class's items are this many published draws of a support, one after another

    @property
    def names(self) -> list[str]:
        return list(self.classes)

    @cached_property
    def counts(self) -> list[int]:
        return [len(items) for items in self.classes.values()]

    @property
    def items(self) -> Items:
        return np.concatenate(list(self.classes.values()))

    @cached_property
    def fingerprint(self) -> str:
        """A digest of all that decides this split's pixels and their classes. Paths and names are no part of it."""
        content = hashlib.sha256(self.library.hashes[self.items].data).hexdigest()
        return digest(self.library.decoder, self.counts, content)

    def decode(self, into: Pixels) -> None:
        """Fill the array, one class after another."""
        self.library.decode(self.items, into)

    def of(self, classes: dict[str, Items]) -> Self:
        """Return a split of other classes from the same library."""
        return replace(self, classes=classes, draws=0)


class ClassMember(NamedTuple):
    """An image, with the split and the class that it is in."""

    split: SplitName
    name: str  # of the class
    item: int


class Copy(NamedTuple):
    """An image that shows the same picture as another."""

    place: ClassMember
    of: ClassMember
    left_out: bool


@dataclass(frozen=True)
class Contents:
    """A data set's splits, and what its captions and `kshot data check` say about them."""

    splits: dict[SplitName, Split]
    ignored: Sequence[Path] = ()  # files that are no image of any class
    note: str = ""  # what a reader of the results must know of the images
    dealt: bool = False  # whether a seed divided the classes
    layout: str = ""  # how the images are stored
    copies: Sequence[Copy] = ()
    bits: Bits | None = None  # how many bits its 16-bit files use, if it has any
    warning: str = ""  # the part of the note that the terminal shows too, since the user may have meant otherwise

    @property
    def copies_note(self) -> str:
        """A sentence for messages that give a class's size, which may be less than its folder shows."""
        if any(copy.left_out for copy in self.copies):
            return " Copies of an image count once, and `kshot data check` names them."
        return ""

    @property
    def divides_images(self) -> bool:
        """Whether the splits have classes in common."""
        return any(self.splits["train"].classes.keys() & self.splits[name].classes.keys() for name in ("val", "test"))

    @property
    def library(self) -> Library:
        return self.splits["train"].library

    @cached_property
    def with_union(self) -> dict[SplitName, Split]:
        """The splits, and also `train+val`, which has the classes of both."""
        train = self.splits["train"]
        return self.splits | {"train+val": train.of(train.classes | self.splits["val"].classes)}

    def noting(self, note: str, splits: dict[SplitName, Split]) -> Self:
        """Return a copy that has these splits, with `note` added to its own."""
        return replace(self, splits=splits, note=f"{self.note} {note}".strip())


def shuffled(names: Iterable[str], *seed: object) -> list[str]:
    """Shuffle the names by a hash of each with the seed, so that the order in which they come does not matter."""
    return sorted(names, key=lambda name: digest(*seed, name))


def split_classes(names: Sequence[str], val: int, test: int, seed: int) -> dict[SplitName, list[str]]:
    """Deal `val` of the classes to validation, `test` of them to the test, and the rest to training."""
    dealt = shuffled(names, seed)
    return {"train": sorted(dealt[val + test :]), "val": sorted(dealt[:val]), "test": sorted(dealt[val : val + test])}


def refuse_shared_classes(names: dict[SplitName, list[str]], other_remedy: str = "") -> None:
    """Refuse a class that is in two splits, in any case of its name. `other_remedy` is offered besides moving it."""
    remedy = "keep each class in one split"
    if other_remedy:
        remedy += f", or {other_remedy}"
    split_of_class: dict[str, SplitName] = {}
    for split, members in names.items():
        for name in members:
            first = split_of_class.setdefault(name.casefold(), split)
            if first != split:
                raise ConfigError(
                    f"class {name!r} is in both {first} and {split}. Few-shot splits divide classes, not images: "
                    f"{remedy}.",
                    "path",
                )
