"""One `run`, from a checked study to its report."""

import logging
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

from rich.console import Console

from kshot.driver import Driver
from kshot.errors import Halted, InputError
from kshot.mirror import Mirror
from kshot.progress import Display
from kshot.results import Results, write_report
from kshot.runners.site import Site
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
    site: Site

    def run(self, console: Console, mirror: str | None) -> Results:
        try:
            with self.store.hold(), Mirror(mirror, self.store, self.study.file.name) if mirror else nullcontext():
                return self._run(console)
        except OSError as error:
            if disk_is_full(error):
                raise Halted(disk_message(error)) from None
            raise

    def _run(self, console: Console) -> Results:
        study, store = self.study, self.store
        self._refuse_a_silent_change_of_machine()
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
                    workers, machine = (
                        self.site.allocation.workers,
                        f"{study.machine.device}, {study.machine.precision}",
                    )
                    where = (
                        "in this process"
                        if self.site.place == "process"
                        else f"on Ray Tune, {count(workers, 'run')} at a time"
                    )
                    log.info("Running %s %s (%s), into %s.", study.file.name, where, machine, store.folder)
                    with Display(console) as display:
                        self.site.run(Driver(schedule, workers, display, tracker))
            finally:
                # Also after an interruption, so that an older report cannot pass for this study's.
                schedule.taken.clear()
                store.save_index(schedule.index())
                results = write_report([store], store.report)
        return results

    def _refuse_a_silent_change_of_machine(self) -> None:
        """Every key holds the device and precision, so a resume without the GPUs would train everything again."""
        index = self.store.stored_index() if any(self.store.folder.glob("results/*.json")) else None
        for key, before in index.machine.items() if index else ():
            if (now := getattr(self.study.machine, key)) != before and getattr(self.study.file, key) == "auto":
                raise InputError(
                    f"{self.store.folder} ran with {key} {before}, and auto now gives {now}. Resume it where it ran, "
                    f"or add --set {key}={now} to compute it all again."
                )
            if now != before:
                return
