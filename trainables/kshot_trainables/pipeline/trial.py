"""The one trial function, which Ray Tune and the in-process runner both drive."""

import math
import time
from collections.abc import Callable, Generator
from pathlib import Path
from typing import Any

from kshot_trainables.core import hardware, tracebacks
from kshot_trainables.core.files import disk_is_full
from kshot_trainables.core.optimisation import Diverged
from kshot_trainables.core.remote_cache import RemoteCache, RemoteCacheLost
from kshot_trainables.core.result import Cost, Details, Result
from kshot_trainables.core.tasks import Test
from kshot_trainables.metrics.catalogue import PER_CLASS, ROC
from kshot_trainables.model import part_checks
from kshot_trainables.pipeline import stage_list
from kshot_trainables.pipeline.job import Job
from kshot_trainables.pipeline.stage_cache import StageCache
from kshot_trainables.pipeline.stages import Stages, Working
from kshot_trainables.pipeline.thresholds import for_predicting
from kshot_trainables.pipeline.watchdog import Stalled
from kshot_trainables.tasks import catalogue as tasks


def run_trial(
    job: Job, stages: Path, remote: RemoteCache | None = None, on_crash: Callable[[BaseException], None] | None = None
) -> Generator[float | Result, None, None]:
    """Yields the work done as it goes, and last the result. A failure is one too, unless of the disk or network."""
    started, cache = time.time(), StageCache(stages, hardware.environment(job.machine.device), remote)
    found: dict[str, Any] = {"rungs": []}
    try:
        with hardware.repeatable(job.machine.device):
            part_checks.check_model(job.method, job.dimensions)
            found["state"] = yield from _run(job, cache, found)
    except Diverged as error:
        found |= {"state": "diverged", "cause": str(error)}
    except (Exception, SystemExit, Stalled) as error:
        if disk_is_full(error) or isinstance(error, RemoteCacheLost) or tracebacks.ends_the_process(error):
            raise
        found |= {"state": "crashed", "cause": tracebacks.cause(error), "traceback": tracebacks.text(error) or None}
        if on_crash:
            on_crash(error)
    for key in job.backbone_keys if found["state"] != "crashed" else ():
        cache.drop_checkpoint(key)
    # A cached stage may come from other versions or hardware.
    every = [cache.environment, *cache.environments_read]
    environment = {name: "; ".join(dict.fromkeys(each.get(name, "?") for each in every)) for name in cache.environment}
    yield result_of(job, started, environment=environment, **found)


def result_of(job: Job, started: float, **found: Any) -> Result:
    return Result(key=job.key, job=job.document(), started=started, seconds=time.time() - started, **found)


def _run(job: Job, cache: StageCache, found: dict[str, Any]) -> Working[str]:
    trainer = None
    for rung in job.rungs:
        assert job.objective
        stages = Stages(job, cache, rung.step, trainer)
        score = (yield from _score(stages, found))[job.objective]
        found["rungs"].append(score)
        if rung.floor is not None and score < rung.floor:
            found["cause"] = f"{score:.2%} at episode {rung.step}, where {rung.floor:.2%} was needed"
            return "pruned"
        trainer = stages.trainer
    stages = Stages(job, cache, job.method.train.episodes, trainer)
    found["metrics"] = yield from _score(stages, found)
    if job.split == "test":
        found["costs"] = _costs(job, cache)
    found["thresholds"] = yield from for_predicting(stages)
    return "complete"


def _costs(job: Job, cache: StageCache) -> dict[str, Cost]:
    """From the time that the cache recorded for each stage that a test needs."""
    costs = {}
    for goal in stage_list.goals(job, job.method.train.episodes):
        if goal.test is None:
            continue
        before = stage_list.to_compute(goal.parents)
        preparing = sum(cache.read_seconds(stage.key) for stage in before if stage.kind != "pretrain")
        episodes = goal.test.episodes if isinstance(goal.test, Test) else goal.test.draws
        episode = cache.read_seconds(goal.key) / episodes
        costs[str(goal.test.metric("episodes"))] = Cost(preparing=_if_known(preparing), episode=_if_known(episode))
    return costs


def _if_known(seconds: float) -> float | None:
    return None if math.isnan(seconds) else seconds


def _score(stages: Stages, found: dict[str, Any]) -> Working[dict[str, float]]:
    job, step = stages.job, stages.step
    for stage in stage_list.to_compute(stage_list.goals(job, step), stages.cache_has):
        yield from stages.compute(stage)
    found |= (yield from stages.trained()).notes
    found["stages"] = {"train": job.train_key(step), "fit": job.fit_key(step)}
    means: dict[str, float] = {}
    details = Details()
    for test in job.tests:
        values = dict((yield from stages.evaluated(test)))
        if (per_class := values.pop(PER_CLASS, None)) is not None:
            details.classes[str(test.metric(tasks.task_of(test).per_class_metric))] = per_class.tolist()
        if (roc := values.pop(ROC, None)) is not None:
            details.roc[str(test.metric("auroc"))] = roc.tolist()
        details.episodes |= {str(test.metric(name)): values[name].tolist() for name in sorted(values)}
        means |= {str(test.metric(name)): float(values[name].numpy().mean()) for name in sorted(values)}
        found["stages"][str(test.metric("episodes"))] = job.evaluate_key(step, test)
    if job.split == "test" and job.method.augmenter:
        details.illustration = yield from stages.illustrated()
    found["details"] = details if job.split == "test" else None
    return means
