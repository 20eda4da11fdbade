"""One `run`, from a checked study to its report."""

import logging
from pathlib import Path

import torch
from rich.console import Console

from kshot.driver import Driver
from kshot.progress import Display
from kshot.results import Results, write_report
from kshot.runners import local
from kshot.runners.private_ray import private_ray
from kshot.schedule import Schedule
from kshot.store import Store, make_folder
from kshot.study import Study
from kshot.tracking import Tracker
from kshot_reports.words import count

log = logging.getLogger("kshot")


def execute(study: Study, store: Store, stages: Path, runner: str, workers: int, console: Console) -> Results:
    with store.hold():
        make_folder(stages, "--cache")
        schedule = Schedule(study, store, store, stages)
        if not schedule.finished:
            study.decode(stages)
        store.save_index(schedule.index())
        with Tracker(store) as tracker:
            try:
                if schedule.finished:
                    log.info("All %d runs of %s are done already.", schedule.done, study.file.name)
                else:
                    where = (
                        "in this process" if runner == "local" else f"on Ray Tune, {count(workers, 'run')} at a time"
                    )
                    machine = f"{study.machine.device}, {study.machine.precision}"
                    log.info("Running %s %s (%s), into %s.", study.file.name, where, machine, store.folder)
                    with Display(console) as display:
                        _drive(Driver(schedule, workers, display, tracker), runner)
            finally:
                # Also after an interruption, so that an older report cannot pass for this study's.
                schedule.taken.clear()
                store.save_index(schedule.index())
                results = write_report([store], store.report)
    return results


def _drive(driver: Driver, runner: str) -> None:
    if runner == "local":
        local.run(driver)
        return
    gpus = torch.cuda.device_count() if driver.schedule.study.machine.device == "cuda" else 0
    with private_ray(driver.workers, gpus) as scratch:
        from kshot.runners import tune  # only now, since Ray reads its settings on import

        tune.run(driver, scratch, gpus)
