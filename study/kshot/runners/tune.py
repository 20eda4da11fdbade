"""Jobs on Ray Tune. One Tune trial is one job; the search itself is in the schedule, and Tune keeps no state."""

import logging
import math
import os
import time
from pathlib import Path
from typing import Any
from unittest import mock

from ray import tune
from ray.tune.experiment import Trial

from kshot.driver import Driver
from kshot_trainables.job import Job
from kshot_trainables.result import Result
from kshot_trainables.trainable import FewShotTrainable
from kshot_trainables.trial import result_of

log = logging.getLogger("kshot")

_RETRIES = 2  # of a job whose worker died; it goes on from its checkpoint


class _Unsaved:
    """Tune pickles its searcher and callbacks for `Tuner.restore`, which kshot does not use."""

    def __getstate__(self) -> dict[str, Any]:
        return {}


class _Searcher(_Unsaved, tune.search.Searcher):
    """Feeds Tune from the schedule."""

    def __init__(self, driver: Driver) -> None:
        super().__init__()
        self.driver = driver
        self.jobs: dict[str, Job] = {}

    def suggest(self, trial_id: str) -> Any:
        if job := self.driver.schedule.take():
            self.jobs[trial_id] = job
            return {"job": job.model_dump_json(), "stages": str(self.driver.stages)}
        return self.FINISHED if self.driver.schedule.finished else None

    def on_trial_complete(self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False) -> None:
        """`_Listener` hears of it, with the cause of an error."""

    def save(self, checkpoint_path: str) -> None:
        """The result files are the only state."""


class _Listener(_Unsaved, tune.Callback):
    def __init__(self, searcher: _Searcher) -> None:
        self.driver, self.jobs = searcher.driver, searcher.jobs

    def on_step_end(self, iteration: int, trials: list[Trial], **info: Any) -> None:
        self.driver.tick()

    def on_trial_result(
        self, iteration: int, trials: list[Trial], trial: Trial, result: dict[str, Any], **info: Any
    ) -> None:
        for warning in result["warnings"]:
            log.warning("%s", warning)
        self.driver.worked(self.jobs[trial.trial_id], result["work"])
        if "result" in result:
            del self.jobs[trial.trial_id]
            self.driver.finish(Result.model_validate_json(result["result"]))

    def on_trial_error(self, iteration: int, trials: list[Trial], trial: Trial, **info: Any) -> None:
        if job := self.jobs.pop(trial.trial_id, None):
            last_words = (trial.get_error() and str(trial.get_error()).strip().splitlines()[-1]) or "no cause is known"
            cause = f"its worker died {_RETRIES + 1} times, perhaps for lack of memory ({last_words})"
            self.driver.finish(
                result_of(job, trial.run_metadata.start_time or time.time(), state="crashed", cause=cause)
            )


def run(driver: Driver, scratch: Path, gpus: int) -> None:
    resources = {"cpu": 1.0, "gpu": math.floor(100 / math.ceil(driver.workers / gpus)) / 100 if gpus else 0.0}
    environment = {
        "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
        "TUNE_DISABLE_SIGINT_HANDLER": "1",  # with it, Ctrl-C would return as if all were done
        "TUNE_GLOBAL_CHECKPOINT_S": str(10**9),
        "TUNE_MAX_PENDING_TRIALS_PG": str(driver.workers),
        "RAY_AIR_NEW_OUTPUT": "0",
    }
    searcher = _Searcher(driver)
    # To count its users' callbacks, Tune would import MLflow and other trackers here, with their telemetry on.
    with mock.patch.dict(os.environ, environment), mock.patch("ray.air._internal.usage.tag_callbacks"):
        tune.Tuner(
            tune.with_resources(FewShotTrainable, resources),
            tune_config=tune.TuneConfig(
                search_alg=searcher,
                num_samples=-1,
                reuse_actors=True,
                trial_dirname_creator=lambda trial: trial.trial_id,
            ),
            run_config=tune.RunConfig(
                name="tune",
                storage_path=str(scratch),
                verbose=0,
                callbacks=[_Listener(searcher)],
                failure_config=tune.FailureConfig(max_failures=_RETRIES),
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            ),
        ).fit()
