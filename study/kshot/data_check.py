"""What a data set holds, and what is wrong with it. Every image is decoded, as a study would decode it."""

import itertools
import logging
import math
import os
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pandas as pd
from pydantic import TypeAdapter, ValidationError

from kshot import complaints, contact_sheet
from kshot.errors import InputError
from kshot_spaces import paths
from kshot_trainables import catalogue, mapped, plugins
from kshot_trainables.data import detection, hashing
from kshot_trainables.data.decoding import Unreadable
from kshot_trainables.data.source import DataSet
from kshot_trainables.data.splits import SPLITS, Contents, Items, Library, Pixels
from kshot_trainables.settings import Refusal
from kshot_trainables.tasks import Protocol

log = logging.getLogger("kshot")

_BYTES_AT_A_TIME = 2**28


@dataclass(frozen=True)
class DataCheck:
    """What `check_data` returns."""

    path: Path
    type: str
    layout: str
    note: str
    split_seed: int | None  # if a seed divided the classes
    splits: pd.DataFrame  # each split's classes, images, smallest and largest class, and fingerprint
    classes: pd.DataFrame  # each class's split and images
    duplicates: pd.DataFrame  # each further copy of an image in another split, beside the first
    repeats: int  # further copies within a split
    unreadable: list[str]
    ignored: list[Path]
    problems: list[str]  # what a study would refuse
    sheet: Path | None

    @property
    def usable(self) -> bool:
        return not self.problems


def _dataset(path: Path, kind: str | None, changes: Mapping[str, Any]) -> DataSet:
    plugins.look_in(Path.cwd())
    settings = paths.put_all({"type": kind or detection.type_at(path), "path": path}, dict(changes))
    if settings["type"] == "glyphs":
        raise Refusal("glyphs are drawn, and have no files to check. Name another type.")
    return TypeAdapter(Annotated[DataSet, catalogue.named("data set")]).validate_python(settings)


def _decoded(library: Library, items: Items, failures: dict[int, str]) -> Iterator[tuple[int, Pixels]]:
    """Through a mapped file, so that all cores help and memory does not grow with the data set."""
    size = max(1, _BYTES_AT_A_TIME // (math.prod(library.shape) * np.dtype(library.dtype).itemsize))
    with (
        tempfile.TemporaryDirectory(prefix="kshot-check-") as folder,
        mapped.writing_array(Path(folder, "pixels"), (min(size, len(items)), *library.shape), library.dtype) as pixels,
    ):
        for block in (items[start : start + size] for start in range(0, len(items), size)):
            try:
                library.decode(block, pixels[: len(block)])
            except Unreadable as error:
                failures |= {int(block[row]): cause for row, cause in error.failures.items()}
            rows = zip(block.tolist(), np.asarray(pixels), strict=False)
            yield from ((item, row) for item, row in rows if item not in failures)


def _duplicates(contents: Contents, seen: dict[int, bytes]) -> tuple[pd.DataFrame, int]:
    copies: dict[bytes, list[tuple[str, str, int]]] = defaultdict(list)
    for split in SPLITS:
        for name, items in contents.splits[split].classes.items():
            for item in filter(seen.__contains__, items.tolist()):
                copies[seen[item]].append((split, name, item))
    pairs, repeats, origin = [], 0, contents.library.origin
    for first, *others in copies.values():
        repeats += sum(other[0] == first[0] for other in others)
        pairs += [
            (*first[:2], origin(first[2]), *other[:2], origin(other[2])) for other in others if other[0] != first[0]
        ]
    return pd.DataFrame(
        pairs, columns=["split", "class", "image", "other split", "other class", "other image"]
    ), repeats


def _tables(contents: Contents) -> tuple[pd.DataFrame, pd.DataFrame]:
    classes = pd.DataFrame(
        [
            (split, *each)
            for split in SPLITS
            for each in zip(contents.splits[split].names, contents.splits[split].counts, strict=True)
        ],
        columns=["split", "class", "images"],
    )
    counts = classes.groupby("split", sort=False)["images"]
    splits = counts.agg(classes="count", images="sum", smallest="min", largest="max").reset_index()
    return splits.assign(fingerprint=[contents.splits[split].fingerprint for split in SPLITS]), classes


def _refusal(dataset: DataSet, contents: Contents) -> list[str]:
    protocol: Protocol | None = "long_tail" if dataset.type == "imagenet_lt" else None
    try:
        dataset.arranged(lambda: contents, protocol)
    except Refusal as error:
        return [str(error)]
    return []


def check(path: Path, kind: str | None, changes: Mapping[str, Any], sheet: Path | None) -> DataCheck:
    if sheet and (sheet.suffix.lower() != ".png" or os.path.isdir(sheet)):  # noqa: PTH112 (Path may raise)
        raise InputError(f"--sheet {sheet} is no name for a PNG file. End it in .png.")
    try:
        return _check(path, _dataset(path, kind, changes), sheet)
    except (Refusal, ValidationError) as error:
        keys, message = complaints.explain(error)
        setting = ".".join(map(str, keys))
        raise InputError(message if setting in ("", "path") else f"{setting}: {message}") from None


def _check(path: Path, dataset: DataSet, sheet: Path | None) -> DataCheck:
    contents = dataset.stored()
    library, failures = contents.library, dict[int, str]()
    items = np.unique(np.concatenate([split.items for split in contents.splits.values()]))
    rows = contact_sheet.choose(contents) if sheet and library.dtype is np.uint8 else []
    shown, tiles, seen = {*itertools.chain(*(row.items for row in rows))}, {}, {}
    log.info("Reading %s images in %s.", f"{len(items):,}", path)
    for item, pixels in _decoded(library, items, failures):
        seen[item] = hashing.content_hash(pixels)
        if item in shown:
            tiles[item] = contact_sheet.tile(pixels)
    if sheet and rows:
        contact_sheet.write(sheet, rows, tiles)
    splits, classes = _tables(contents)
    duplicates, repeats = _duplicates(contents, seen)
    return DataCheck(
        path=path,
        type=dataset.type,
        layout=contents.layout,
        note=contents.note,
        split_seed=dataset.split_seed if contents.dealt else None,
        splits=splits,
        classes=classes,
        duplicates=duplicates,
        repeats=repeats,
        unreadable=[*failures.values()],
        ignored=[*contents.ignored],
        problems=_refusal(dataset, contents) + ([str(Unreadable(failures, len(items)))] if failures else []),
        sheet=sheet if rows else None,
    )
