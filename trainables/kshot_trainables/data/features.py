import os
from functools import partial
from pathlib import Path

import numpy as np

from kshot_trainables.data import feature_files, images, low_shot_lists
from kshot_trainables.data.feature_files import SUFFIXES, FeatureFile
from kshot_trainables.data.low_shot_lists import CLASS_LIST, ClassLists
from kshot_trainables.data.source import Undivided
from kshot_trainables.data.splits import (
    BASE_AND_NOVEL,
    SPLIT_WORDS,
    SPLITS,
    Contents,
    Items,
    Library,
    Pixels,
    Split,
    SplitName,
)
from kshot_trainables.settings import Refusal, some
from kshot_trainables.tasks import Protocol

_FILE_WORDS: dict[str, SplitName] = SPLIT_WORDS | BASE_AND_NOVEL


class Features(Undivided):
    """Embeddings with labels, in npz, safetensors or HDF5. They take the place of a backbone."""

    lists: Path | None = None

    def read(self) -> Contents:
        if os.path.isfile(self.path) and not self.lists:  # noqa: PTH113 (Path raises if the name is too long)
            if self.path.suffix.lower() not in SUFFIXES:
                raise Refusal(f"{self.path} is not a file of features. Save them as {' or '.join(SUFFIXES)}.", "path")
            [every] = self._splits([feature_files.read(self.path)])
            dealt = self.deal(every.names).items()
            return Contents(
                {split: every.of({n: every.classes[n] for n in names}) for split, names in dealt}, dealt=True
            )
        self.refuse_to_deal()
        if self.lists:
            return self._with_lists(self.root() / self.lists)
        files = [feature_files.read(self._file(split)) for split in SPLITS]
        return Contents(dict(zip(SPLITS, self._splits(files), strict=True)))

    def arrange(self, contents: Contents, protocol: Protocol | None) -> Contents:
        if not self.lists:
            if contents.divides_images and protocol != "long_tail":
                raise Refusal(
                    f"the files in {self.path} have labels in common, and few-shot splits divide classes. If each "
                    "file counts its own classes from 0, give it an array of names.",
                    "path",
                )
            return super().arrange(contents, protocol)
        if protocol == "long_tail":
            raise Refusal("these are the lists of low_shot. For long_tail, remove this.", "lists")
        self.refuse_idle("the lists divide the examples", "scored", "split_seed")
        return contents

    def _file(self, split: SplitName) -> Path:
        paths = (Path(entry.path) for entry in images.entries(self.root()))
        found = [p for p in paths if _FILE_WORDS.get(p.stem.lower()) == split and p.suffix.lower() in SUFFIXES]
        if len(found) != 1:
            raise Refusal(
                f"{self.path} has {len(found)} files for the {split} split. Point path at one file of features, or "
                "at a folder with train.npz, val.npz and test.npz, or the same in safetensors or HDF5.",
                "path",
            )
        return found[0]

    def _splits(self, files: list[FeatureFile]) -> list[Split]:
        """One for each file."""
        if odd := next((file for file in files if file.width != files[0].width), None):
            raise Refusal(
                f"{files[0].path} has {files[0].width} features and {odd.path} has {odd.width}. Compute all with "
                "one network.",
                "path",
            )
        starts = np.cumsum([0, *(len(file.hashes) for file in files)])
        hashes, shape = np.concatenate([file.hashes for file in files]), (1, 1, files[0].width)
        library = Library(hashes, self.decoder("features"), shape, partial(_copy, files, starts), np.float32)
        return [
            Split(library, {name: start + rows for name, rows in file.classes.items()})
            for file, start in zip(files, starts, strict=False)
        ]

    def _with_lists(self, folder: Path) -> Contents:
        """ImageNetFewShot, from the features of ImageNet's training and validation images."""
        lists = low_shot_lists.read_json(folder / CLASS_LIST, ClassLists)
        files = [feature_files.read(self._file(split), lists.label_names) for split in SPLITS[:2]]
        names = [name for base, novel in lists.halves.values() for name in base + novel]
        for file in files:
            if missing := [name for name in names if name not in file.classes]:
                raise Refusal(f"{file.path} lacks these listed classes: {some(missing)}. Add their features.", "path")
        train, val = self._splits(files)
        support, published = train.classes, (folder / "experiment_cfgs").exists()
        if published:
            draws = low_shot_lists.read_draws(folder, lists, len(train.items))
            support = {name: np.array(rows) for name, rows in draws.items()}
            class_of_row = np.repeat(train.names, train.counts)[train.items.argsort()]
            for name in names:
                low_shot_lists.refuse_strangers(name, class_of_row[support[name]].tolist())
        arranged = lists.splits(train.classes.__getitem__, support.__getitem__, val.classes.__getitem__)
        return low_shot_lists.contents({name: train.of(each) for name, each in arranged.items()}, lists, published, [])


def _copy(files: list[FeatureFile], starts: Items, items: Items, into: Pixels) -> None:
    for file, start, stop in zip(files, starts, starts[1:], strict=False):
        if len(places := np.flatnonzero((start <= items) & (items < stop))):
            file.copy(items[places] - start, into[:, 0, 0], places)
