"""What is left to do, and how long it will take."""

import heapq
import math
import random
import statistics
import time
import timeit
from collections.abc import Iterable
from dataclasses import dataclass

import torch

from kshot.execution.scheduler import Scheduler
from kshot.execution.variant_search import VariantSearch
from kshot.experiment.variant import Variant
from kshot_trainables.core import hardware
from kshot_trainables.core.episodes import Rows
from kshot_trainables.evaluation.embedding import embed
from kshot_trainables.model.model import Model
from kshot_trainables.pipeline import cost, stage_list
from kshot_trainables.pipeline.job import Job
from kshot_trainables.pipeline.stage_cache import StageCache
from kshot_trainables.pipeline.stage_list import Stage
from kshot_trainables.training.trainer import Trainer

_SETTINGS_SAMPLED = 16

Samples = list[list[list[Stage]]]  # a job's goals, for each sampled setting and each seed


@dataclass(frozen=True)
class PlannedRun:
    """One run that is still to do."""

    work: float
    trains: bool


class RemainingWork:
    def __init__(self, scheduler: Scheduler) -> None:
        self.scheduler = scheduler
        self._samples = {search: _sample_jobs(search.variant) for search in scheduler.variant_searches}
        # Rows that differ only in their tests, or in where they are tested, have one search between them.
        first_with: dict[object, VariantSearch] = {}
        self._leader = {
            search: first_with.setdefault((search.variant.config.label, _keys(samples[0][:1])), search)
            for search, samples in self._samples.items()
            if search.variant.search
        }

    def runs(self) -> dict[VariantSearch, list[PlannedRun]]:
        """Each variant's remaining runs, were nothing pruned. A stage counts once, and not at all if it is cached."""
        tally = _Tally(self.scheduler.cache)
        runs: dict[VariantSearch, list[PlannedRun]] = {search: [] for search in self.scheduler.variant_searches}
        for run in [*self.scheduler.taken.values(), *self.scheduler.waiting.values()]:
            runs[run.variant_search].append(tally.plan(run.goals, under_way=run.work))
        for search, planned in runs.items():
            leader = self._leader.get(search, search)
            if leader is search:
                for count, samples in zip(search.runs_to_come(), self._samples[search], strict=True):
                    planned += _runs_to_come(count, samples, search.variant, tally)
            elif final_runs := search.runs_to_come()[1]:
                planned += [_beyond(self._samples[search][1], self._samples[leader][1])] * final_runs
        return runs


def _keys(samples: Samples) -> frozenset[str]:
    """Of every stage that these jobs need."""
    return frozenset(stage.key for seeds in samples for goals in seeds for stage in stage_list.to_compute(goals))


def _beyond(own: Samples, leaders: Samples) -> PlannedRun:
    """A final run whose model another row's final run trains."""
    shared = _keys(leaders[:1])
    stages = stage_list.to_compute(own[0][0], lambda stage: stage.is_kept and stage.key in shared)
    return PlannedRun(sum(stage.cost for stage in stages), trains=any(stage.kind == "train" for stage in stages))


class _Tally:
    """Gives each stage to the first run that needs it."""

    def __init__(self, cache: StageCache) -> None:
        self._cache = cache
        self._counted: set[str] = set()

    def _is_done(self, stage: Stage) -> bool:
        return stage.is_kept and (stage.key in self._counted or stage.is_in(self._cache))

    def plan(self, goals: list[Stage], under_way: float = 0.0) -> PlannedRun:
        """`under_way` is the work that the run has reported. It went into the stages that are now cached, and then
        into the next."""
        stages = stage_list.to_compute(goals, self._is_done)
        self._counted.update(stage.key for stage in stages)
        left = sum(stage.cost for stage in stages)
        if under_way:
            all_of_it = sum(stage.cost for stage in stage_list.to_compute(goals))
            left = max(0.0, min(left, all_of_it - under_way))
        return PlannedRun(left, trains=any(stage.kind == "train" for stage in stages))


def _runs_to_come(count: int, samples: Samples, variant: Variant, tally: _Tally) -> list[PlannedRun]:
    """Runs whose settings a search has yet to choose. They share the stages that all sampled settings share."""
    if not count:
        return []
    if variant.searches_training:
        lists = [stage_list.to_compute(seeds[0]) for seeds in samples]
        shared = set.intersection(*({stage.key for stage in stages} for stages in lists))
        typical = statistics.fmean(sum(stage.cost for stage in stages if stage.key not in shared) for stages in lists)
        return [PlannedRun(typical, trains=True)] * count
    seeds = samples[0]
    first_trial = [tally.plan(goals) for goals in seeds[:count]]
    # Later trials have the backbones and their features, and fit and test anew.
    again = (stage for stage in stage_list.to_compute(seeds[0]) if stage.kind in ("fit", "evaluate", "thresholds"))
    later = PlannedRun(sum(stage.cost for stage in again), trains=False)
    return first_trial + [later] * (count - len(first_trial))


def _sample_jobs(variant: Variant) -> tuple[Samples, Samples]:
    """Of the search jobs and of the final jobs, for some settings that stand for those not yet chosen."""
    corners = variant.space.corners if variant.search else []
    settings = random.Random(0).sample(corners, min(len(corners), _SETTINGS_SAMPLED))
    searching = [list(map(stage_list.all_goals, variant.search_jobs(params, {}))) for params in settings]
    final = [list(map(stage_list.all_goals, variant.final_jobs(params))) for params in settings]
    return searching, final


def makespan(runs: Iterable[PlannedRun], workers: int) -> float:
    """The work on the busiest worker, if each run goes to whichever is free first."""
    loads = [0.0] * workers
    for run in runs:
        heapq.heapreplace(loads, loads[0] + run.work)
    return max(loads)


def _noise(job: Job, classes: int, each: int) -> Rows:
    data = job.data
    device = job.machine.torch_device
    size = (classes * each, data.image_size, data.image_size, data.channels)
    noise = torch.randint(256, size, dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    return Rows((noise / 255 if data.features else noise).to(device), torch.full((classes,), each, device=device))


def _embedding_pace(job: Job) -> float:
    model, images = Model(job.method, job.dimensions, job.seed, job.machine.torch_device), _noise(job, 1, 8)
    with hardware.repeatable(job.machine.device):
        seconds = min(timeit.repeat(lambda: embed(model, images, job.machine).values.cpu(), number=1, repeat=2))
    return seconds / len(images.values) / (cost.embedding(job, "val") / job.data.splits["val"].images)


def measure_pace(job: Job) -> float:
    """Seconds for a unit of work on this machine, from a few throwaway steps on noise."""
    if job.machine.device == "cuda" and not torch.cuda.is_available():
        return math.nan  # a cluster's head cannot time its workers
    if not job.method.trains:
        return _embedding_pace(job) if job.shares_features else 1.0
    if job.machine.device == "cpu":  # where time is in proportion to the images, so a small episode will do
        train = job.method.train
        small = job.method.with_train(way=min(train.way, 4), shot=min(train.shot, 2), query=min(train.query, 4))
        job = job.model_copy(update={"method": small})
    method = job.method.with_train(lr=0.0, adamw_lr=None, episodes=1000)
    rows = _noise(job, classes=method.shape.way + method.shape.unknown, each=method.shape.shot + method.shape.query)
    with hardware.repeatable(job.machine.device):
        trainer = Trainer.on_episodes(method, job.dimensions, job.machine, job.seed, rows)
        trainer.loop.run(0, 2 if job.machine.device == "cpu" else 5, trainer.loss)  # past a graph's capture
        steps = 0
        started = time.perf_counter()
        while (elapsed := time.perf_counter() - started) < 0.5:
            steps += len(trainer.loop.run(steps, 2 * steps + 1, trainer.loss))
    return elapsed / (steps * cost.step(job))
