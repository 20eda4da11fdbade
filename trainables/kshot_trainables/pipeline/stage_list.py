"""The one list of a job's stages. The runner works through it, the scheduler sees in it what two jobs share, and the
estimate adds up its costs.

To add a stage, give it a key in `job.py`, an entry here, and a function in `stages.py` that computes it.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from kshot_trainables.core.tasks import AnyTest, ProtocolTest
from kshot_trainables.data.base.splits import SplitName
from kshot_trainables.pipeline import cost
from kshot_trainables.pipeline.job import Job
from kshot_trainables.pipeline.stage_cache import Folder, StageCache

Kind = Literal[Folder, "embed"]  # features are a table, which the cache stores in another way


@dataclass(frozen=True, eq=False)
class Stage:
    """One piece of a job's work. Stages with the same key give the same output."""

    kind: Kind
    key: str
    cost: float  # in the unit of `cost.py`
    parents: tuple["Stage", ...] = ()  # what it reads, if it has to be computed
    is_kept: bool = True  # whether the cache keeps its output
    split: SplitName | None = None  # of an embed stage
    test: AnyTest | None = None  # of an evaluate stage
    earlier_job: Job | None = None  # the job's pilot or teacher, if the stage belongs to one of those

    def path(self, cache: StageCache) -> Path:
        if self.kind == "embed":
            return cache.table_path(self.key)
        return cache.path(self.kind, self.key)

    def is_in(self, cache: StageCache) -> bool:
        return self.is_kept and self.path(cache).exists()


def goals(job: Job, step: int) -> list[Stage]:
    """The stages whose outputs a job's result holds, for the best checkpoint up to `step`."""
    trained = _training(job, step)

    def features(splits: Iterable[SplitName]) -> tuple[Stage, ...]:
        if job.data.features:
            return ()
        return tuple(_embedding(job, step, split, trained) for split in splits)

    model = trained
    if job.method_is_fitted:
        tables = features([job.method.train.classes, job.method.held_out])
        model = (Stage("fit", job.fit_key(step), cost.fitting(job), trained + tables),)
    found = list(trained)
    for test in job.tests:
        splits = [*job.splits_for(test), *job.calibration_splits(test)]
        if isinstance(test, ProtocolTest):
            splits.append("train")
        key = job.evaluate_key(step, test)
        found.append(Stage("evaluate", key, cost.evaluation(job, test), model + features(splits), test=test))
    if job.needs_thresholds and step == job.method.train.episodes:
        tables = features(job.calibration_splits())
        found.append(Stage("thresholds", job.thresholds_key, cost.thresholds(job), model + tables))
    return found


def all_goals(job: Job) -> list[Stage]:
    """At each rung of a search, and at the end."""
    return [stage for step in job.steps for stage in goals(job, step)]


def to_compute(wanted: Iterable[Stage], is_done: Callable[[Stage], bool] = lambda _: False) -> list[Stage]:
    """The stages that are not done, each after those that it reads. One that is done needs none of its parents."""
    found: dict[str, Stage] = {}
    for stage in wanted:
        _add(stage, found, is_done)
    return list(found.values())


def _add(stage: Stage, found: dict[str, Stage], is_done: Callable[[Stage], bool]) -> None:
    if stage.key in found or is_done(stage):
        return
    for parent in stage.parents:
        _add(parent, found, is_done)
    found[stage.key] = stage


def total_cost(job: Job) -> float:
    """If nothing is cached or shared."""
    return sum(stage.cost for stage in to_compute(all_goals(job)))


def _training(job: Job, step: int, *, is_earlier: bool = False) -> tuple[Stage, ...]:
    """The train stage, unless the method has nothing to train."""
    if not job.method.trains:
        return ()
    parents: tuple[Stage, ...] = ()
    if job.pilot:
        parents += _training(job.pilot, step, is_earlier=True)
    parents += _pretraining(job, is_earlier=is_earlier)
    start = max((earlier for earlier in job.steps if earlier < step), default=0)
    work = cost.training(job, start, step)
    return (Stage("train", job.train_key(step), work, parents, earlier_job=job if is_earlier else None),)


def _pretraining(job: Job, *, is_earlier: bool) -> tuple[Stage, ...]:
    if not job.pretraining_key:
        return ()
    parents = _pretraining(job.teacher, is_earlier=True) if job.teacher else ()
    work = cost.pretraining(job)
    return (Stage("pretrain", job.pretraining_key, work, parents, earlier_job=job if is_earlier else None),)


def _embedding(job: Job, step: int, split: SplitName, trained: tuple[Stage, ...]) -> Stage:
    comes_from_training = split == "val" and bool(trained) and job.method.train.chooses and not job.pilot
    comes_from_training = comes_from_training and not job.method.backbone.uses_flips
    return Stage(
        "embed",
        job.embed_key(step, split),
        0.0 if comes_from_training else cost.embedding(job, split),
        () if job.shares_features else trained,
        is_kept=job.keeps_features(step),
        split=split,
    )
