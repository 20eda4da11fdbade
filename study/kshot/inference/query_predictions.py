"""The answer to each query of a final run's test episodes. No study stores these: they are computed when asked for."""

import logging
import math
from collections.abc import Iterable, Iterator

import numpy as np
import pandas as pd
import torch

from kshot.errors import InputError
from kshot.experiment import restore
from kshot.inference.packing import Choice, chosen_row, chosen_seed, finish
from kshot.storage.merging import Entry, entries_of
from kshot.storage.store import Store
from kshot_trainables.core import hardware
from kshot_trainables.core.episodes import Episodes
from kshot_trainables.core.hardware import Gpus
from kshot_trainables.core.result import Result
from kshot_trainables.core.settings import ConfigError
from kshot_trainables.core.tasks import Test
from kshot_trainables.evaluation.measuring import measure
from kshot_trainables.metrics import Predictions
from kshot_trainables.pipeline.job import Job
from kshot_trainables.pipeline.stage_cache import StageCache
from kshot_trainables.pipeline.stages import Stages
from kshot_trainables.tasks import catalogue as tasks

log = logging.getLogger("kshot")

Group = tuple[Episodes, Predictions]


def of_a_run(store: Store, choice: Choice) -> pd.DataFrame:
    """A row for each query of each episode of each test. It trains nothing."""
    index = store.index()
    restore.look_for_parts(store, choice.parts)
    entry = chosen_row(list(entries_of(store, index)), choice)
    seed = chosen_seed(entry, choice.seed)
    stored = entry.complete[seed]
    name = f"{entry.name}, seed {seed}"
    job = restore.job_of(stored, name)
    tests = [test for test in job.tests if isinstance(test, Test)]
    if not tests:
        raise InputError(f"{name} was not tested on episodes. Read each class's accuracy from kshot.report().classes.")
    if job.machine.device == "cuda" and not Gpus.here().present:
        raise InputError(f"{name} ran on a GPU, and torch finds none here. Ask for its predictions where there is one.")
    cache = StageCache(choice.cache or store.stages_of(index), hardware.environment(job.machine.device))
    step = job.method.train.episodes
    if job.method.trains and not cache.read("train", job.train_key(step)):
        raise InputError(
            f"{cache.root} has no weights for {name} as its code is now. Name the cache that has them, or run the "
            "study again."
        )
    job = restore.provide_data(entry, stored, job, job.splits, cache.root, choice.data)
    stages = Stages(job, cache, step)
    classes = np.array(entry.dataset.splits["test"].classes, dtype=object)
    images = _image_names(entry, job, choice)
    frames = []
    with hardware.repeatable(job.machine.device):
        for test in tests:
            pieces: list[pd.DataFrame] = []
            groups = _tabulated(finish(stages.predictions(test)), classes, images, into=pieces)
            _refuse_other_numbers(measure(test, groups, len(classes)), test, stored, name)
            frames.append(_with_its_test(pd.concat(pieces, ignore_index=True), test))
    frame = pd.concat(frames, ignore_index=True)
    frame.insert(0, "dataset", entry.variant.dataset)
    frame.insert(1, "method", entry.variant.label)
    frame.insert(2, "seed", seed)
    return frame


def _image_names(entry: Entry, job: Job, choice: Choice) -> np.ndarray:
    """Of each row of the test split. They are None if the data set's own files are no longer at hand."""
    reference = job.data.splits["test"]
    try:
        split = restore.scan_again(entry, choice.data)["test"]
    except ConfigError as error:
        problem = str(error)
    else:
        if split.fingerprint == reference.fingerprint:
            return np.array([split.library.origin(item) for item in split.items.tolist()], dtype=object)
        problem = "its test split has changed."
    log.warning("The images of %s cannot be named: %s", entry.variant.dataset, problem)
    return np.full(reference.images, None)


def _tabulated(
    groups: Iterable[Group], classes: np.ndarray, images: np.ndarray, into: list[pd.DataFrame]
) -> Iterator[Group]:
    """Passes the groups on, and keeps a frame of each. The logits of a whole test might not fit in memory."""
    done = 0
    for episodes, predictions in groups:
        count, queries_in_each = episodes.query.shape
        queries = episodes.query.numel()
        scores, accepted = predictions.scores, predictions.accepted
        columns = {
            "episode": np.arange(done, done + count).repeat(queries_in_each),
            "image": images[_flat(episodes.query)],
            "class": classes[_flat(episodes.query_classes)],
            "known": _flat(predictions.known),
            "predicted": classes[_flat(episodes.classes.gather(1, predictions.predicted))],
            "probability": _flat(predictions.probabilities.amax(2)),
            "score": math.nan if scores is None else _flat(scores.double()),
            "accepted": pd.array([None] * queries if accepted is None else _flat(accepted), dtype="boolean"),
        }
        into.append(pd.DataFrame(columns))
        done += count
        yield episodes, predictions


def _flat(values: torch.Tensor) -> np.ndarray:
    return values.flatten().cpu().numpy()


def _with_its_test(frame: pd.DataFrame, test: Test) -> pd.DataFrame:
    if "logits" not in tasks.episode_task(test).gives:  # the softmax over one class is always 1
        frame["probability"] = math.nan
    task, way, shot, _ = test.metric("")
    first = pd.DataFrame({"task": task, "way": way, "shot": shot}, index=frame.index)
    return pd.concat([first, frame], axis=1)


def _refuse_other_numbers(values: dict[str, torch.Tensor], test: Test, stored: Result, name: str) -> None:
    """The predictions must be those behind the report. Only the task's own metrics count: others may be edited."""
    for metric in tasks.episode_task(test).metrics:
        column = str(test.metric(metric.name))
        if column not in stored.metrics:
            continue
        again = float(values[metric.name].mean()) if metric.name in values else math.nan
        if not math.isclose(again, stored.metrics[column], rel_tol=1e-9, abs_tol=1e-12):
            raise InputError(
                f"{name} now gives {again:.6f} for {column}, where {stored.metrics[column]:.6f} is stored, so these "
                "would not be its predictions. Its code or the processor has changed. Run the study again here."
            )
