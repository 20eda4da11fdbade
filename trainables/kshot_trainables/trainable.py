"""The trial function as a Ray Tune Trainable."""

import logging
import time
from logging.handlers import QueueHandler
from pathlib import Path
from queue import SimpleQueue
from typing import Any

from ray import tune

from kshot_trainables.job import Job
from kshot_trainables.result import Result
from kshot_trainables.trial import run_trial

_SECONDS_IN_A_STEP = 2.0


class FewShotTrainable(tune.Trainable):
    """One Tune trial is one job. Its result, and any warning, travel to the driver in Tune's reports."""

    def setup(self, config: dict[str, Any]) -> None:
        self.warnings: SimpleQueue[logging.LogRecord] = SimpleQueue()
        logging.getLogger("kshot").addHandler(QueueHandler(self.warnings))
        self.reset_config(config)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self.trial = run_trial(Job.model_validate_json(new_config["job"]), Path(new_config["stages"]))
        return True

    def step(self) -> dict[str, Any]:
        report: dict[str, Any] = {"work": 0.0, "done": False}
        # The first report comes at once, which tells the driver that the job has a worker.
        deadline = time.monotonic() + (_SECONDS_IN_A_STEP if self.iteration else 0)
        while time.monotonic() < deadline and not report["done"]:
            event = next(self.trial)
            if isinstance(event, Result):
                report |= {"result": event.model_dump_json(), "done": True}
            else:
                report["work"] += event
        report["warnings"] = [self.warnings.get().getMessage() for _ in range(self.warnings.qsize())]
        return report
