"""One job after another in this process, without Ray."""

from contextlib import closing

from kshot.runners import Dispatcher
from kshot_trainables.result import Result
from kshot_trainables.trial import run_trial


def run(driver: Dispatcher) -> None:
    while job := driver.take():
        driver.worked(job, 0.0)
        with closing(run_trial(job, driver.stages)) as trial:
            for event in trial:
                if isinstance(event, Result):
                    driver.finish(event)
                else:
                    driver.worked(job, event)
