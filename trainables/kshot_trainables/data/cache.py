"""Decoded splits on disk, named by fingerprint. Trials map the files, so they share one copy in memory."""

import logging
from pathlib import Path
from typing import Self

import numpy as np
import torch

from kshot_trainables import mapped
from kshot_trainables.data.arrangement import Tail
from kshot_trainables.data.splits import SCORED, SUPPORT, Contents, Split, SplitName
from kshot_trainables.episodes import Rows
from kshot_trainables.settings import Settings

log = logging.getLogger("kshot")


class SplitRef(Settings):
    fingerprint: str
    classes: int
    images: int
    base: tuple[int, ...] = ()  # for a split that a protocol scores: the training classes with which it starts
    draws: int = 0


class Groups(Settings):
    """A class of a long tail has many shots above `many`, and few below `few`."""

    many: int
    few: int


class Data(Settings):
    """A data set as a trial knows it: by content, not by path."""

    channels: int
    image_size: int
    features: bool = False  # if so, each is an image of one pixel with many channels
    groups: Groups | None = None  # for a long tail
    splits: dict[SplitName, SplitRef]

    @classmethod
    def of(cls, contents: Contents, tail: Tail | None = None) -> Self:
        numbers = {name: at for at, name in enumerate(contents.splits["train"].names)}
        splits = {
            name: SplitRef(
                fingerprint=split.fingerprint,
                classes=len(split.counts),
                images=sum(split.counts),
                base=tuple(numbers[each] for each in split.names if each in numbers and not name.startswith("train")),
                draws=split.draws,
            )
            for name, split in contents.with_union.items()
        }
        size, _, channels = contents.library.shape
        groups = Groups(many=tail.many, few=tail.few) if tail else None
        features = contents.library.dtype is not np.uint8
        return cls(channels=channels, image_size=size, features=features, groups=groups, splits=splits)

    def without_test(self) -> Self:
        kept = {name: ref for name, ref in self.splits.items() if not name.startswith("test")}
        return self.model_copy(update={"splits": kept})

    def read_by_protocol(self, half: SplitName) -> tuple[SplitName, ...]:
        """The split that is scored and, for low_shot, the one that examples are drawn from."""
        return (half,) if self.groups else (SCORED[half], SUPPORT[half])

    def first_class(self, split: SplitName) -> int:
        """Classes are numbered through the training, the validation and then the test split."""
        if self.groups or split.startswith("train"):
            return 0
        return self.splits["train" if split.startswith("val") else "train+val"].classes


def paths(stages: Path, fingerprint: str) -> tuple[Path, Path]:
    return stages / "data" / f"{fingerprint}.images.npy", stages / "data" / f"{fingerprint}.counts.npy"


def load(stages: Path, fingerprint: str, device: torch.device) -> Rows:
    values, counts = map(mapped.read, paths(stages, fingerprint))
    return Rows(mapped.resident(values, device), counts.to(device, copy=True))


def holds(stages: Path, fingerprint: str) -> bool:
    try:
        load(stages, fingerprint, torch.device("cpu"))
    except FileNotFoundError:
        return False
    except mapped.DAMAGED:
        log.warning("%s is damaged, and will be decoded again.", paths(stages, fingerprint)[0])
        return False
    return True


def store(stages: Path, split: Split) -> None:
    images, counts = paths(stages, split.fingerprint)
    dtype = torch.uint8 if split.library.dtype is np.uint8 else torch.float32
    with mapped.writing(images, (sum(split.counts), *split.library.shape), dtype) as pixels:
        split.decode(pixels.numpy())
    with mapped.writing(counts, (len(split.counts),), torch.int64) as table:
        table[:] = torch.tensor(split.counts)
