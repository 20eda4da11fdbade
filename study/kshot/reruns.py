"""From a stored run back to its job and its data, for `verify`, `predict` and `export`."""

from collections.abc import Iterable
from pathlib import Path

from pydantic import ValidationError

from kshot import complaints
from kshot.errors import InputError
from kshot.pooling import Entry
from kshot.sources import locate
from kshot_trainables import catalogue
from kshot_trainables.data import cache as data_cache
from kshot_trainables.data.source import DataSet, OnDisk
from kshot_trainables.data.splits import SplitName
from kshot_trainables.job import Job
from kshot_trainables.result import Result
from kshot_trainables.settings import Refusal
from kshot_trainables.tasks import PROTOCOLS


def job_of(stored: Result, name: str) -> Job:
    try:
        return Job.model_validate(stored.job)
    except ValidationError as error:
        raise InputError(f"{name} cannot be rebuilt: {complaints.explain(error)[1]}") from None


def dataset_of(entry: Entry) -> DataSet:
    settings = entry.dataset.settings
    try:
        dataset = catalogue.settings_of("data set", settings["type"]).model_validate(settings)
    except (ValidationError, Refusal) as error:
        raise InputError(f"The data set {entry.arm.dataset!r}: {complaints.explain(error)[1]}") from None
    assert isinstance(dataset, DataSet)
    return dataset


def provide_data(entry: Entry, job: Job, names: Iterable[SplitName], stages: Path, data: Path | None) -> None:
    """Decode the splits that the cache lacks from the data set's own files."""
    if not (needed := [name for name in names if not data_cache.holds(stages, job.data.splits[name].fingerprint)]):
        return
    dataset = dataset_of(entry)
    if data and isinstance(dataset, OnDisk):
        dataset = dataset.model_copy(update={"path": locate(dataset, Path(), data, alone=True)})
    try:
        splits = dataset.scan(
            next((p for p in PROTOCOLS for test in entry.arm.tests if test.task == p), None)
        ).with_union
        for name in needed:
            if splits[name].fingerprint != job.data.splits[name].fingerprint:
                raise Refusal(f"its {name} split is not what the study ran on. Name the original with --data.")
            data_cache.store(stages, splits[name])
    except Refusal as error:
        raise InputError(f"The data set {entry.arm.dataset!r}: {error}") from None
