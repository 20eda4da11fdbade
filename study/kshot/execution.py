"""One `run`, from a checked study to its report."""

import logging
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import torch
from rich.console import Console

from kshot.allocation import Allocation
from kshot.driver import Driver
from kshot.errors import Halted
from kshot.mirror import Mirror
from kshot.progress import Display
from kshot.results import Results, write_report
from kshot.runners import local
from kshot.runners.private_ray import private_ray, scratch_folder
from kshot.schedule import Schedule
from kshot.store import Store, make_folder
from kshot.study import Study
from kshot.tracking import Tracker
from kshot_reports.words import count
from kshot_trainables.files import disk_is_full, disk_message

log = logging.getLogger("kshot")


@dataclass(frozen=True)
class Execution:
    study: Study
    store: Store
    stages: Path
    place: Literal["process", "machine", "cluster"]
    allocation: Allocation

    def run(self, console: Console, mirror: str | None) -> Results:
        try:
            with self.store.hold(), Mirror(mirror, self.store) if mirror else nullcontext():
                return self._run(console)
        except OSError as error:
            if disk_is_full(error):
                raise Halted(disk_message(error)) from None
            raise

    def _run(self, console: Console) -> Results:
        study, store = self.study, self.store
        make_folder(self.stages, "--cache")
        schedule = Schedule(study, store, store, self.stages)
        if not schedule.finished:
            study.decode(self.stages)
        store.save_index(schedule.index())
        with Tracker(store) as tracker:
            try:
                if schedule.finished:
                    log.info("All %d runs of %s are done already.", schedule.done, study.file.name)
                else:
                    workers, machine = self.allocation.workers, f"{study.machine.device}, {study.machine.precision}"
                    where = (
                        "in this process"
                        if self.place == "process"
                        else f"on Ray Tune, {count(workers, 'run')} at a time"
                    )
                    log.info("Running %s %s (%s), into %s.", study.file.name, where, machine, store.folder)
                    with Display(console) as display:
                        self._drive(Driver(schedule, workers, display, tracker))
            finally:
                # Also after an interruption, so that an older report cannot pass for this study's.
                schedule.taken.clear()
                store.save_index(schedule.index())
                results = write_report([store], store.report)
        return results

    def _drive(self, driver: Driver) -> None:
        if self.place == "process":
            local.run(driver)
            return
        with ExitStack() as undo:
            scratch = Path(undo.enter_context(scratch_folder()))
            if self.place == "machine":
                gpus = torch.cuda.device_count() if self.allocation.gpu else 0
                undo.enter_context(private_ray(scratch, driver.workers, gpus))
            from kshot.runners import tune  # only now, since Ray reads its settings on import

            tune.run(driver, self.allocation, scratch, several_nodes=self.place == "cluster")
