"""From a study file to its arms. Everything that can be refused without decoding an image is refused here."""

import glob
import logging
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kshot import checks, idle
from kshot import document as documents
from kshot.arm import Arm, Source
from kshot.document import Document
from kshot.recipe import recipes
from kshot.schema import StudyFile
from kshot_reports.words import count
from kshot_spaces import paths
from kshot_trainables.data import cache as data_cache
from kshot_trainables.data.source import OnDisk, some
from kshot_trainables.hardware import Machine
from kshot_trainables.settings import Refusal

log = logging.getLogger("kshot")


@dataclass(frozen=True)
class Study:
    document: Document
    file: StudyFile
    machine: Machine
    sources: list[Source]
    arms: list[Arm]

    @property
    def default_folder(self) -> Path:
        return Path("runs", re.sub(r"[^\w.+-]+", "-", self.file.name).strip("-.") or "study")

    def decode(self, stages: Path) -> None:
        """Fill the data cache, once for all trials."""
        for source in self.sources:
            needed = {"train", "val", "test", *(arm.method({}).train.classes for arm in self.arms)}
            for name, split in source.contents.with_union().items():
                if name in needed and not data_cache.holds(stages, split.fingerprint):
                    log.info("Decoding %s images of %s (%s).", f"{sum(split.counts):,}", source.label, name)
                    with self.document.blame("datasets", source.label):
                        data_cache.store(stages, source.dataset, split)


def prepare(study: str | Path | Mapping[str, Any], data: Path | None, changes: Mapping[str, Any]) -> Study:
    document = documents.load(study)
    for path, value in changes.items():
        document.set(path, value)
    if changes.get("search", ...) is None and isinstance(document.values.get("methods"), dict):
        for label in document.values["methods"]:  # with no search, a method's own has nothing to change
            document.values = paths.put(document.values, ["methods", label, "search"], None)
    document.values = {key: value for key, value in document.values.items() if value is not None}  # emptied sections
    with document.blame():
        file = StudyFile.model_validate(document.values)
        machine = Machine.choose(file.device, file.precision)
    points = [(recipe, point) for recipe in recipes(document, file) for point in recipe.grid_points()]
    idle.check(document, file, points)
    sources = _scan(document, file, data)
    arms = [Arm(source, recipe, point, machine) for source in sources for recipe, point in points]
    for arm in arms:
        checks.check_arm(arm)
    return Study(document, file, machine, sources, arms)


def _scan(document: Document, file: StudyFile, data: Path | None) -> list[Source]:
    on_disk = {label: dataset for label, dataset in file.datasets.items() if isinstance(dataset, OnDisk)}
    if data and not on_disk:
        raise document.error(("datasets",), "no data set here reads a folder. Leave out --data, or use type: folder.")
    sources = []
    for label, dataset in file.datasets.items():
        if isinstance(dataset, OnDisk):
            with document.blame("datasets", label):
                path = _locate(Path(os.path.expanduser(dataset.path)), document.folder, data, alone=len(on_disk) == 1)
            dataset = dataset.model_copy(update={"path": path})
        with document.blame("datasets", label):
            sources.append(Source(label, dataset, dataset.scan()))
    for source in sources:
        _say_what_was_found(source)
    return sources


def _say_what_was_found(source: Source) -> None:
    contents, label = source.contents, source.label
    if isinstance(source.dataset, OnDisk):
        classes = " / ".join(f"{len(split.names):,}" for split in contents.splits.values())
        log.info("%s: %s classes for training, validation and test, in %s.", label, classes, source.dataset.path)
    if contents.ignored:
        log.warning("%s: left out what is no image of a class: %s.", label, some(contents.ignored))
    if contents.duplicates:
        log.warning("%s: found %s whose bytes are those of another.", label, count(contents.duplicates, "image file"))


def _locate(path: Path, beside: Path, data: Path | None, *, alone: bool) -> Path:
    """`data` is the folder that holds the data sets or, if there is only one, may be that data set itself."""
    if data is None:
        return beside / path
    inside = not path.is_absolute() and ".." not in path.parts
    if alone:
        within = data / (path if inside else path.name)
        return within if glob.glob("*/", root_dir=within) else data  # noqa: PTH207 (never raises; a folder with no folders in it is a class)
    if not inside:
        raise Refusal("--data cannot move this path. Make it relative, or change it with --set.", "path")
    return data / path
