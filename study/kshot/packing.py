"""From a study's folder to one model's file. No test image and no test result has any part in it."""

import logging
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import torch

from kshot import reruns
from kshot.errors import InputError
from kshot.pooling import Entry, entries_of
from kshot.store import Store
from kshot_trainables import hardware, model_file, plugins, thresholds
from kshot_trainables.data.source import Images
from kshot_trainables.files import digest
from kshot_trainables.hardware import Gpus, Machine
from kshot_trainables.job import Job
from kshot_trainables.model_file import Provenance
from kshot_trainables.scorer import Scorer
from kshot_trainables.settings import Refusal, choose_from, some
from kshot_trainables.stage_cache import StageCache
from kshot_trainables.stages import Stages, Working

log = logging.getLogger("kshot")

T = TypeVar("T")


@dataclass(frozen=True)
class Choice:
    """Which of a study's final runs to take, and where its files are. None leaves it to the default."""

    method: str | None = None
    dataset: str | None = None
    seed: int | None = None
    cache: Path | None = None
    data: Path | None = None
    parts: Path | None = None


def pack(store: Store, choice: Choice) -> Path:
    """The model's file in the stage cache, made if it is not there."""
    index = store.index()
    plugins.look_in(*filter(None, [choice.parts]), Path(index.source), Path.cwd())
    entry = _row(list(entries_of(store, index)), choice)
    seed = _seed(entry, choice.seed)
    stored, name = entry.results[seed], f"{entry.name}, seed {seed}"
    assert stored
    job, dataset = reruns.job_of(stored, name), reruns.dataset_of(entry)
    if not isinstance(dataset, Images):
        raise InputError(f"{entry.name} ran on features, so it has no backbone for images. Choose another --dataset.")
    if job.superclasses:
        raise InputError(f"{entry.name} uses a hierarchy, which has no place for new classes. Choose another --method.")
    if job.key != stored.key:
        raise InputError(f"A part of {entry.name}, or kshot, has changed since it ran. Run the study again.")
    shared = Path(index.cache) if index.cache and Path(index.cache).is_dir() else None
    root = choice.cache or shared or store.folder / "stages"
    provenance = Provenance(
        study=index.name, dataset=entry.arm.dataset, method=entry.arm.label, seed=seed, result=job.key
    )
    path = root / "models" / f"{digest(model_file.FORMAT, thresholds.VERSION, provenance.model_dump())}.safetensors"
    try:
        model_file.read_card(path)
        return path
    except Refusal:
        log.info("Preparing %s.", name)
    step, moved = job.method.train.episodes, job.machine.device == "cuda" and not Gpus.here().present
    if job.method.trains and not StageCache(root).read("train", job.train_key(step)):
        if moved:
            raise InputError(f"{root} lacks the weights of {name}, which ran on a GPU. Name its cache with --cache.")
        log.warning("%s lacks its weights, so it is trained again. If they are elsewhere, use --cache.", root)
    reruns.provide_data(entry, job, {"train", "val", job.method.train.classes}, root, choice.data)
    machine = Machine(device="cpu", precision="float32") if moved else job.machine
    with hardware.repeatable(machine.device), _without_its_gpu(job, root) if moved else _as_it_ran(job, root) as stages:
        model, table = _done(stages.fitted()), _done(thresholds.calibrate(stages))
        scorer = Scorer(model, job.method, machine, dataset.preprocessing, table)
        model_file.write(path, scorer, job, provenance)
    return path


def _row(entries: list[Entry], choice: Choice) -> Entry:
    """By default the study's first row that can tell unknown images, or else its first."""
    datasets = list(dict.fromkeys(entry.arm.dataset for entry in entries))
    if choice.dataset is None and len(datasets) > 1:
        raise InputError(f"The study has several data sets. Name one with --dataset: {', '.join(datasets)}.")
    if (dataset := datasets[0] if choice.dataset is None else choice.dataset) not in datasets:
        raise InputError(f"The study has no data set {dataset!r}. {choose_from(dataset, datasets)}")
    rows = {entry.arm.label: entry for entry in entries if entry.arm.dataset == dataset}
    if choice.method is None:
        return next((row for row in rows.values() if _decides(row)), next(iter(rows.values())))
    if choice.method in rows:
        return rows[choice.method]
    if within := [repr(label) for label, row in rows.items() if row.arm.method == choice.method]:
        raise InputError(f"Method {choice.method!r} has these rows. Name one with --method: {some(within, 20)}.")
    raise InputError(f"The study has no method {choice.method!r}. {choose_from(choice.method, rows)}")


def _decides(row: Entry) -> bool:
    stored = next((result for result in row.results.values() if result and result.state == "complete"), None)
    return bool(stored and reruns.job_of(stored, row.name).method.decides)


def _seed(entry: Entry, asked: int | None) -> int:
    """By default the first. The best on the test classes would score less on new ones than the report says."""
    complete = [seed for seed, result in entry.results.items() if result and result.state == "complete"]
    if not complete:
        raise InputError(f"{entry.name} has no complete final run. Run the study to its end.")
    if asked is not None and asked not in complete:
        raise InputError(f"{entry.name} has no complete run with seed {asked}. Choose from: {some(complete, 20)}.")
    return complete[0] if asked is None else asked


def _done(working: Working[T]) -> T:
    try:
        while True:
            next(working)
    except StopIteration as end:
        return end.value


@contextmanager
def _as_it_ran(job: Job, root: Path) -> Iterator[Stages]:
    yield Stages(job, StageCache(root, hardware.environment(job.machine.device)), job.method.train.episodes)


class _OnTheCpu(Machine):
    """A GPU in the cache keys alone."""

    @property
    def torch_device(self) -> torch.device:
        return torch.device("cpu")

    def autocast(self) -> torch.autocast:
        return torch.autocast("cpu", enabled=False)


@dataclass(frozen=True)
class _ReadOnly:
    node_folder: Path

    def fetch(self, name: str, to: Path) -> None:
        if (self.node_folder / name).exists():
            to.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(self.node_folder / name, to)

    def send(self, path: Path, name: str) -> None:
        """What a CPU computes must not be kept under a GPU's keys."""

    def remove(self, name: str) -> None:
        """Nothing is kept."""


@contextmanager
def _without_its_gpu(job: Job, root: Path) -> Iterator[Stages]:
    job = Job(**{name: getattr(job, name) for name in Job.model_fields} | {"machine": _OnTheCpu(**vars(job.machine))})
    with tempfile.TemporaryDirectory(prefix="kshot-") as folder:
        yield Stages(job, StageCache(Path(folder), home=_ReadOnly(root)), job.method.train.episodes)
