"""From a stored run back to its job and its data, for `verify`, `predict` and `export`."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from kshot.config import messages
from kshot.errors import InputError
from kshot.experiment.datasets import locate
from kshot.storage import released_keys, saved_models
from kshot.storage.merging import Entry
from kshot.storage.store import Store
from kshot_trainables.core import plugins, software
from kshot_trainables.core.result import Result
from kshot_trainables.core.settings import ConfigError
from kshot_trainables.core.tasks import ProtocolTest
from kshot_trainables.data import across_domains
from kshot_trainables.data import cache as data_cache
from kshot_trainables.data.across_domains import Scanned
from kshot_trainables.data.base.splits import Split, SplitName
from kshot_trainables.data.dataset import DataSet, OnDisk
from kshot_trainables.model import catalogue
from kshot_trainables.pipeline.job import Job


def look_for_parts(store: Store, named: Path | None = None) -> list[Path]:
    """Let the study's own parts be found, in the folder that is `named` or where the study found them."""
    folders = [named] if named else []
    for folder in store.origin().part_folders:
        folders += [place for place in store.places(folder) if place.is_dir()]
    folders = list(dict.fromkeys([*folders, Path.cwd()]))
    plugins.look_in(*folders)
    return folders


def changed_parts(store: Store, stored: Result, job: Job, folders: list[Path]) -> list[str]:
    """Those of a run's own parts that may not be as they were. `folders` is what `look_for_parts` gave."""
    now = saved_models.own_parts(job.method)
    if not now or job.key == stored.key:
        return []
    saved = store.model(stored.key)
    if saved and saved.own_parts is not None:
        return [part for part in now if now[part] != saved.own_parts.get(part)]
    return [] if released_keys.parts_are_unchanged(stored, folders) else list(now)


def changed(job: Job, **fields: Any) -> Job:
    """The job with other values for some fields. `model_copy` would carry over the keys that it has computed."""
    return Job(**{name: getattr(job, name) for name in Job.model_fields} | fields)


def job_of(stored: Result, name: str) -> Job:
    """The job that gave a result. `name` is the run's name in messages."""
    try:
        return Job.model_validate(stored.job)
    except ValidationError as error:
        raise InputError(f"{name} cannot be rebuilt: {messages.explain(error)[1]}") from None


def dataset_of(entry: Entry, label: str | None = None) -> DataSet:
    """The data set that a variant ran on, or its study's of this `label`, with its recorded settings and path."""
    label = label or entry.variant.dataset
    settings = entry.index.datasets[label].settings
    try:
        dataset = catalogue.settings_of("data set", settings["type"]).model_validate(settings)
    except (ValidationError, ConfigError) as error:
        raise InputError(f"The data set {label!r}: {messages.explain(error)[1]}") from None
    assert isinstance(dataset, DataSet)
    return dataset


def provide_data(
    entry: Entry, stored: Result, job: Job, names: Iterable[SplitName], stages: Path, data: Path | None
) -> Job:
    """Decode the splits that the cache lacks from the data set's own files, and give the job that reads them.

    That is `job` itself, unless it was stored by another version of kshot, which gave other fingerprints.
    """
    needed = [name for name in names if not data_cache.holds(stages, job.data.splits[name].fingerprint)]
    if not needed:
        return job
    same_code = stored.environment.get("code") == software.versions()["code"]
    references = dict(job.data.splits)
    try:
        splits = scan_again(entry, data)
        for name in needed:
            if splits[name].fingerprint != references[name].fingerprint:
                if same_code:
                    raise ConfigError(f"its {name} split is not what the study ran on. Name the original with --data.")
                if not _looks_the_same(entry, job, name, splits[name]):
                    raise ConfigError(
                        f"its {name} split is not what the study ran on. Name the original with --data. If this is "
                        "the original, kshot now reads it differently: run the study again."
                    )
                references[name] = references[name].model_copy(update={"fingerprint": splits[name].fingerprint})
            if not data_cache.holds(stages, splits[name].fingerprint):
                data_cache.store(stages, splits[name])
    except ConfigError as error:
        raise InputError(f"The data set {entry.variant.dataset!r}: {error}") from None
    if references == job.data.splits:
        return job
    return changed(job, data=job.data.model_copy(update={"splits": references}))


def scan_again(entry: Entry, data: Path | None) -> dict[SplitName, Split]:
    """The splits of a stored variant's data set, from its files as they are now. `data` is where they have moved to."""
    protocol = next((test.task for test in entry.variant.tests if isinstance(test, ProtocolTest)), None)
    dataset = _where_it_is(entry, entry.variant.dataset, data)
    contents = dataset.scan(protocol)
    if dataset.train_on is not None:
        trainer = _where_it_is(entry, dataset.train_on, data)
        contents = across_domains.joined(Scanned(trainer, trainer.scan()), Scanned(dataset, contents))
    return contents.with_union


def _where_it_is(entry: Entry, label: str, data: Path | None) -> DataSet:
    """A data set with its path of today: as `--data` gives it, as recorded, or moved with the study's folder."""
    dataset = dataset_of(entry, label)
    if not isinstance(dataset, OnDisk):
        return dataset
    if data:
        path = locate(dataset, Path(), data, alone=True)
    else:
        path = next(filter(Path.exists, entry.store.places(str(dataset.path))), dataset.path)
    return dataset.model_copy(update={"path": path})


def _looks_the_same(entry: Entry, job: Job, name: SplitName, split: Split) -> bool:
    """Whether a split has the classes and the number of images that the study's had."""
    record = entry.dataset.splits.get(name)
    return sum(split.counts) == job.data.splits[name].images and (record is None or record.classes == split.names)
