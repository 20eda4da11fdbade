"""A data set's files of features, in any format, as one library of float32 rows that are read a block at a time."""

import copy
import hashlib
import math
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kshot_trainables.core.settings import ConfigError, some
from kshot_trainables.data.base import hashing
from kshot_trainables.data.base.splits import Items, Library, Pixels, hash_array
from kshot_trainables.data.formats.arrays import array_files, array_folders, labelled_arrays
from kshot_trainables.data.formats.arrays.array_folders import ExampleFile
from kshot_trainables.data.formats.arrays.examples import Examples
from kshot_trainables.data.formats.features import feature_rows
from kshot_trainables.data.formats.features.feature_columns import NamedColumns

SUFFIXES = (*array_files.SUFFIXES, *feature_rows.SUFFIXES)
# Features this many times further from zero than they vary have cosines that float32 can hardly tell apart.
_LARGE_OFFSET = 100
_WIDEST_RANGE = 1e15  # beyond it and its inverse, sums of squares overflow or vanish, and every method is at chance


def is_table(path: Path) -> bool:
    return path.name.lower().endswith(feature_rows.SUFFIXES)


def in_folder(folder: Path) -> list[ExampleFile]:
    """Tables beside arrays may be lists of classes or images. Hugging Face keeps its files in `data`."""
    arrays = array_folders.in_folder(folder, array_files.SUFFIXES)
    files = array_folders.in_folder(folder, SUFFIXES)
    tables = (file.path for file in files if is_table(file.path))
    if len({file.split for file in arrays}) > 1 or (arrays and not any(map(feature_rows.holds_features, tables))):
        return arrays
    if not files and (folder / "data").is_dir():
        return array_folders.in_folder(folder / "data", feature_rows.PARQUET_SUFFIXES)
    return files


class FeatureFile:
    """What a first pass through a file finds. It keeps neither the file open nor its features in memory."""

    def __init__(self, file: ExampleFile, choice: NamedColumns, names: list[str] | None = None) -> None:
        self.path = file.path
        self.paths = file.paths
        self._stamps = hashing.stamps(file.paths)
        self._open: Callable[[], Examples]
        if is_table(file.path):
            table = feature_rows.read(file.path, choice, names).within(file.split)
            self._open = lambda: table
        else:
            self._open = lambda: labelled_arrays.read(file, names)
        examples = self._open()
        if examples.kind == "images":
            raise ConfigError(f"{self.path} holds images. Use type: folder, or name its array features.", "path")
        self.parts = examples.parts
        self.rows = examples.rows
        self.columns = examples.columns
        self.left_out = examples.left_out
        self.says_features = examples.kind == "features"
        self.width = math.prod(examples.shape)
        self.lowest = np.full(self.width, np.inf)
        self.highest = np.full(self.width, -np.inf)
        for start, block in self._blocks(examples):
            lowest = block.min(0).astype(np.float64)
            highest = block.max(0).astype(np.float64)
            if not (np.maximum(-lowest, highest) <= np.finfo(np.float32).max).all():
                usable = (np.abs(block.astype(np.float64)) <= np.finfo(np.float32).max).all(1)
                raise ConfigError(
                    f"row {start + usable.argmin():,} of {self.path}, counting from 0, is not finite. Compute its "
                    "features again: half precision overflows easily.",
                    "path",
                )
            self.lowest = np.minimum(self.lowest, lowest)
            self.highest = np.maximum(self.highest, highest)

    def _blocks(self, examples: Examples) -> Iterator[tuple[int, NDArray[Any]]]:
        start = 0
        for block in examples.blocks():
            if block.dtype.kind not in "fiub" or not examples.shape:
                raise ConfigError(
                    f"the features in {self.path} are not rows of numbers. Save one row of numbers and one label for "
                    "each example.",
                    "path",
                )
            if block.dtype == np.float16:  # on which NumPy is slow
                block = block.astype(np.float32)
            yield start, block.reshape(len(block), -1)
            start += len(block)

    def blocks(self) -> Iterator[tuple[int, NDArray[Any]]]:
        """[rows, features] as they are stored, each with the number of its first row."""
        self._refuse_if_changed()
        yield from self._blocks(self._open())
        self._refuse_if_changed()

    def _refuse_if_changed(self) -> None:
        if not np.array_equal(hashing.stamps(self.paths), self._stamps):
            raise ConfigError(f"{self.path} changed while it was being read. Run this again.", "path")


class FeatureRows:
    """The rows of all files, one after another, without the features that are the same in all of them."""

    def __init__(self, files: Sequence[FeatureFile]) -> None:
        _refuse_unlike(files)
        self.files = files
        self.starts = np.cumsum([0, *(file.rows for file in files)])
        lowest = np.min([file.lowest for file in files], 0)
        highest = np.max([file.highest for file in files], 0)
        middle = (lowest + highest) / 2
        offsets = np.where(np.abs(middle) > _LARGE_OFFSET * (highest - lowest), middle, 0)
        varies = (lowest - offsets).astype(np.float32) < (highest - offsets).astype(np.float32)
        if not varies.any():
            raise ConfigError(f"every example in {files[0].path} has the same features. Compute them again.", "path")
        widest = (highest - lowest).max()
        if not 1 / _WIDEST_RANGE < widest < _WIDEST_RANGE:
            raise ConfigError(
                f"the features in {files[0].path} vary by up to {widest:.0e}, and float32 cannot hold their squares. "
                "Multiply them all by one number, so that they vary by about 1.",
                "path",
            )
        self.kept = np.flatnonzero(varies)
        self.offsets = offsets[varies]

    @property
    def note(self) -> str:
        """What a reader of the results must know."""
        width = self.files[0].width
        sentences = []
        if left_out := {name or "the one without a name": None for file in self.files for name in file.left_out}:
            sentences.append(f"Columns that are not taken as features: {some([*left_out], 6)}.")
        if len(self.kept) < width:
            sentences.append(
                f"Left out as the same in every example: {width - len(self.kept):,} of {width:,} features."
            )
        if centred := np.count_nonzero(self.offsets):
            sentences.append(f"Centred, as too far from zero for float32: {centred:,} of {width:,} features.")
        return " ".join(sentences)

    def _prepared(self, block: NDArray[Any]) -> NDArray[np.float32]:
        if len(self.kept) < block.shape[1]:
            block = block.take(self.kept, axis=1)
        if self.offsets.any():
            block = block - self.offsets
        return np.ascontiguousarray(block, np.float32)

    def library(self, decoder: str) -> Library:
        blocks = (self._prepared(block) for file in self.files for _, block in file.blocks())
        hashes = hash_array(hashlib.sha256(row).hexdigest() for block in blocks for row in block)
        return Library(hashes, decoder, (1, 1, len(self.kept)), self._copy, np.float32, self._origin, source=self)

    def prepared_like(self, other: "FeatureRows") -> "FeatureRows":
        """The same rows, with the features and the centring of `other`, so that one model can read both."""
        _refuse_unlike([other.files[0], self.files[0]])
        alike = copy.copy(self)
        alike.kept = other.kept
        alike.offsets = other.offsets
        return alike

    def _origin(self, item: int) -> str:
        at = int(self.starts.searchsorted(item, "right")) - 1
        return f"{self.files[at].path}, row {item - self.starts[at]}"

    def _copy(self, items: Items, into: Pixels) -> None:
        """`into[:] = features[items]`, in one pass through each file that has any of them."""
        places = items.argsort()
        items = items[places]
        for file, first in zip(self.files, self.starts, strict=False):
            if not ((first <= items) & (items < first + file.rows)).any():
                continue
            for start, block in file.blocks():
                within = slice(*items.searchsorted([first + start, first + start + len(block)]))
                into[places[within], 0, 0] = self._prepared(block[items[within] - first - start])


def _refuse_unlike(files: Sequence[FeatureFile]) -> None:
    first = files[0]
    for file in files[1:]:
        if file.width != first.width:
            raise ConfigError(
                f"{first.path} has {first.width} features and {file.path} has {file.width}. Compute all with one "
                "network.",
                "path",
            )
        if min(len(file.columns), len(first.columns)) > 1 and file.columns != first.columns:
            raise ConfigError(
                f"{first.path} and {file.path} differ in their columns or their order. Match them.", "path"
            )
