"""The study's data sets: where they lie, and what they hold."""

import logging
import os
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import torch

from kshot.config.document import Document
from kshot.config.schema import StudyFile
from kshot_reports.words import count
from kshot_trainables.augmenters import hierarchy
from kshot_trainables.core.settings import ConfigError, some
from kshot_trainables.core.tasks import Protocol
from kshot_trainables.data import across_domains, cache
from kshot_trainables.data.across_domains import Scanned
from kshot_trainables.data.base import images
from kshot_trainables.data.base.splits import SPLITS, Contents, Split, SplitName
from kshot_trainables.data.benchmark import Benchmark
from kshot_trainables.data.benchmarks.downloads import Downloadable
from kshot_trainables.data.cache import Data
from kshot_trainables.data.dataset import DataSet, OnDisk
from kshot_trainables.data.formats import layouts
from kshot_trainables.data.formats.features import feature_files
from kshot_trainables.metrics.metric import Quantity
from kshot_trainables.metrics.top_k import Classes, TopK
from kshot_trainables.tasks.catalogue import TASKS

log = logging.getLogger("kshot")


@dataclass(frozen=True)
class Source:
    """A data set of the study, scanned but not yet decoded."""

    label: str
    dataset: DataSet
    protocol: Protocol | None
    contents: Contents
    assumed: bool = False  # whether the files are absent, and the contents only their published counts
    _lineages: dict[Path, list[hierarchy.Lineage]] = field(default_factory=dict)
    _cuts: dict[tuple[Path, int], tuple[int, ...]] = field(default_factory=dict)

    @property
    def trains_on_every_class(self) -> bool:
        """Whether its splits divide the images of the same classes, some of which have few."""
        return self.protocol is not None and TASKS[self.protocol].trains_on_every_class

    @cached_property
    def data(self) -> Data:
        return Data.of(self.contents, self.dataset.tail if self.trains_on_every_class else None)

    def decode(self, stages: Path, names: Collection[SplitName]) -> None:
        """Fill the data cache with these splits."""
        wanted = {split: name for name, split in self.contents.with_union.items() if name in names}
        lacking = {split.fingerprint: split for split in wanted if not cache.holds(stages, split.fingerprint)}

        def starting(split: Split) -> None:
            examples = count(sum(split.counts), "example" if self.data.features else "image")
            log.info("Decoding %s of %s (%s).", examples, self.label, wanted[split])

        cache.store_all(stages, [*lacking.values()], starting)

    def undefined(self, metric: Quantity, half: SplitName) -> str | None:
        """Why a metric would mean nothing on these classes, if so."""
        if not isinstance(metric, TopK):
            return None
        scored = self.data.splits[self.data.read_by_protocol(half)[0]]
        base = torch.tensor(self.contents.splits["train"].counts)[list(scored.base)]
        return metric.undefined(Classes(base, scored.classes - len(base), self.data.groups))

    def superclasses(self, path: Path, number: int) -> tuple[int, ...]:
        if self.assumed:  # the classes have no names to look up
            classes = {name for split in SPLITS for name in self.contents.splits[split].names}
            return tuple(at % number for at in range(len(classes)))
        if path not in self._lineages:
            names = dict.fromkeys(name for split in SPLITS for name in self.contents.splits[split].names)
            self._lineages[path] = hierarchy.lineages(path, list(names))
        if (path, number) not in self._cuts:
            self._cuts[path, number] = hierarchy.cut(self._lineages[path], self.data.splits["train"].classes, number)
        return self._cuts[path, number]


def located(document: Document, file: StudyFile, data: Path | None) -> dict[str, DataSet]:
    """The study's data sets, with absolute paths."""
    on_disk = {label: dataset for label, dataset in file.datasets.items() if isinstance(dataset, OnDisk)}
    if data and not on_disk:
        raise document.error(("datasets",), "no data set here reads a folder. Leave out --data, or use type: folder.")
    datasets = dict(file.datasets)
    for label, dataset in on_disk.items():
        with document.blame("datasets", label):
            path = locate(dataset, document.folder_of("datasets", label, "path"), data, alone=len(on_disk) == 1)
        datasets[label] = dataset.model_copy(update={"path": path.absolute()})
    return datasets


def scan(document: Document, file: StudyFile, data: Path | None, *, planning: bool = False) -> list[Source]:
    """A plan downloads nothing, and takes a benchmark whose files are absent to be as published."""
    sources = []
    protocol = file.test.protocol
    for label, dataset in located(document, file, data).items():
        with document.blame("datasets", label):
            to_fetch = isinstance(dataset, Downloadable) and dataset.download and dataset.lacking()
            if planning and isinstance(dataset, Benchmark) and (to_fetch or (dataset.absent and not data)):
                sources.append(Source(label, dataset, protocol, dataset.outline(protocol), assumed=True))
            else:
                contents = dataset.scan(protocol)
                sources.append(Source(label, dataset.as_found(contents), protocol, contents))
    for source in sources:
        if not source.assumed:
            _say_what_was_found(source)
    return [_with_its_trainer(document, source, sources) for source in sources]


def _with_its_trainer(document: Document, source: Source, sources: list[Source]) -> Source:
    """A data set with `train_on` takes the training and validation classes of the one that it names."""
    if source.dataset.train_on is None:
        return source
    trainer = next(other for other in sources if other.label == source.dataset.train_on)
    assumed = trainer.assumed or source.assumed
    with document.blame("datasets", source.label):
        contents = across_domains.joined(
            Scanned(trainer.dataset, trainer.contents), Scanned(source.dataset, source.contents), has_images=not assumed
        )
    return replace(source, contents=contents)


def _say_what_was_found(source: Source) -> None:
    contents = source.contents
    label = source.label
    if isinstance(source.dataset, OnDisk) and source.dataset.train_on:
        classes = f"{len(contents.splits['test'].names):,}"
        log.info("%s: %s classes for the test, in %s.", label, classes, source.dataset.path)
    elif isinstance(source.dataset, OnDisk):
        classes = " / ".join(f"{len(contents.splits[split].names):,}" for split in SPLITS)
        log.info("%s: %s classes for training, validation and test, in %s.", label, classes, source.dataset.path)
    if contents.ignored:
        log.warning(
            "%s: left out what is no image of a class (%d): %s.", label, len(contents.ignored), some(contents.ignored)
        )
    if contents.bits:
        log.info("%s: its 16-bit files are read as using %d bits.", label, contents.bits)
    if left_out := [copy for copy in contents.copies if copy.left_out]:
        examples = [contents.library.origin(copy.place.item) for copy in left_out]
        log.warning(
            "%s: left out %s as copies: %s. `kshot data check` names them all.",
            label,
            count(len(left_out), "example" if source.data.features else "image"),
            some(examples),
        )


def _could_be_a_data_set(path: Path) -> bool:
    """A folder of nothing but images is a class."""
    if not os.path.isdir(path):  # noqa: PTH112 (Path raises if the name is too long)
        return os.path.exists(path)  # noqa: PTH110
    return bool(images.subfolders(path) or images.files(path, *layouts.DATA_FILES, *feature_files.SUFFIXES))


def locate(dataset: OnDisk, beside: Path, data: Path | None, *, alone: bool) -> Path:
    """`data` is the folder that holds the data sets or, if there is only one, may be that data set itself."""
    path = Path(os.path.expanduser(dataset.path))
    if data is None:
        return beside / path
    inside = not path.is_absolute() and ".." not in path.parts
    if alone:
        within = data / (path if inside else path.name)
        return within if _could_be_a_data_set(within) else data
    if not inside:
        raise ConfigError("--data cannot move this path. Make it relative, or change it with --set.", "path")
    return data / path
