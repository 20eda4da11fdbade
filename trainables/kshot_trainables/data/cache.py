"""Decoded splits on disk, named by fingerprint. Trials map the files, so they share one copy in memory."""

import logging
from pathlib import Path
from typing import Self

import numpy as np
import torch

from kshot_trainables.data.source import Contents, DataSet, Split, SplitName
from kshot_trainables.episodes import Rows
from kshot_trainables.files import atomic
from kshot_trainables.settings import Settings

log = logging.getLogger("kshot")


class SplitRef(Settings):
    fingerprint: str
    classes: int
    images: int


class Data(Settings):
    """A data set as a trial knows it: by content, not by path."""

    channels: int
    image_size: int
    splits: dict[SplitName, SplitRef]

    @classmethod
    def of(cls, dataset: DataSet, contents: Contents) -> Self:
        splits = {
            name: SplitRef(fingerprint=split.fingerprint, classes=len(split.counts), images=sum(split.counts))
            for name, split in contents.with_union().items()
        }
        return cls(channels=dataset.channels, image_size=dataset.image_size, splits=splits)

    def without_test(self) -> Self:
        return self.model_copy(update={"splits": {name: ref for name, ref in self.splits.items() if name != "test"}})


def _paths(stages: Path, fingerprint: str) -> tuple[Path, Path]:
    return stages / "data" / f"{fingerprint}.images.npy", stages / "data" / f"{fingerprint}.counts.npy"


def load(stages: Path, fingerprint: str, device: torch.device) -> Rows:
    # Copy-on-write, because torch warns of read-only memory; nothing writes to it.
    return Rows(*(torch.from_numpy(np.load(path, mmap_mode="c")).to(device) for path in _paths(stages, fingerprint)))


def holds(stages: Path, fingerprint: str) -> bool:
    try:
        load(stages, fingerprint, torch.device("cpu"))
    except FileNotFoundError:
        return False
    except (ValueError, EOFError):
        log.warning("%s is damaged, and will be decoded again.", _paths(stages, fingerprint)[0])
        return False
    return True


def store(stages: Path, dataset: DataSet, split: Split) -> None:
    images, counts = _paths(stages, split.fingerprint)
    with atomic(images) as partial:
        shape = (sum(split.counts), dataset.image_size, dataset.image_size, dataset.channels)
        pixels = np.lib.format.open_memmap(partial, "w+", np.uint8, shape)
        split.decode(pixels)
        pixels.flush()
    with atomic(counts) as partial, partial.open("wb") as file:
        np.save(file, np.array(split.counts, np.int64))
