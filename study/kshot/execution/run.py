"""One `run`, from a checked study to its report."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import get_args

from rich.console import Console

from kshot.errors import Halted, InputError
from kshot.execution import succession
from kshot.execution.driver import Driver
from kshot.execution.progress import Display
from kshot.execution.runners.site import Site
from kshot.execution.scheduler import Scheduler
from kshot.experiment.study import Study
from kshot.reporting import report_folder
from kshot.reporting.results import Results, write_report
from kshot.storage import destinations
from kshot.storage.index import Index
from kshot.storage.mirror import Mirror
from kshot.storage.origin import Origin
from kshot.storage.saved_models import Saver
from kshot.storage.store import SUBFOLDERS, Store, make_folder
from kshot.tracking import Tracker
from kshot_reports.words import count
from kshot_trainables.core.files import disk_is_full, disk_message
from kshot_trainables.core.result import Result
from kshot_trainables.data.dataset import OnDisk
from kshot_trainables.pipeline import stage_list

log = logging.getLogger("kshot")

_IN_A_CACHE = ("data", "files", "checkpoints", "seconds", *get_args(stage_list.Kind))


def check_folders(study: Study, store: Store, stages: Path) -> None:
    """Refuse an --out or a --cache that would change the study's data."""
    data = [source.dataset.path for source in study.sources if isinstance(source.dataset, OnDisk)]
    destinations.check_study_folder(store.folder, data, worked_in=[Path.cwd(), study.document.folder])
    destinations.check_holds_no_data(store.folder, SUBFOLDERS, "--out", data)
    # What lies in the study's folder, or beside it in runs/, is passed over with it.
    own = store.folder.parent if store.folder.parent.name == destinations.RUNS else store.folder
    if not stages.resolve().is_relative_to(own.resolve()):
        destinations.check_outside_data(stages, "--cache", data)
    destinations.check_holds_no_data(stages, _IN_A_CACHE, "--cache", data)


class _SavingDriver(Driver):
    """Saves a run's model before its result, so that no result is ever without one."""

    def __init__(self, scheduler: Scheduler, workers: int, display: Display, tracker: Tracker) -> None:
        super().__init__(scheduler, workers, display, tracker)
        self._saver = Saver(scheduler.store, self.stages)

    def finish(self, result: Result) -> None:
        self._saver.save(self.scheduler.taken[result.key].job, result)
        super().finish(result)


@dataclass(frozen=True)
class Execution:
    study: Study
    origin: Origin
    store: Store
    stages: Path
    site: Site

    def run(self, console: Console, mirror: str | None) -> Results:
        try:
            with self.store.hold():
                if not mirror:
                    return self._run(console, mirrored=None)
                with Mirror(mirror, self.store, self.study.file.name) as s3:
                    return self._run(console, s3.index)
        except OSError as error:
            if disk_is_full(error):
                raise Halted(disk_message(error)) from None
            raise

    def _run(self, console: Console, mirrored: Index | None) -> Results:
        study = self.study
        store = self.store
        succession.refuse_another_study(study, store, self.origin)
        self._refuse_a_silent_change_of_machine()
        make_folder(self.stages, "--cache")
        scheduler = Scheduler(study, store, store, self.stages)
        self._take_over(scheduler, mirrored)
        with Tracker(store) as tracker:
            try:
                if scheduler.finished:
                    log.info("All %d runs of %s are done already.", scheduler.done, study.file.name)
                else:
                    self._train(scheduler, console, tracker)
            finally:  # also after an interruption
                scheduler.taken.clear()
                store.save_index(scheduler.index())
                results = write_report([store], store.report)
        return results

    def _take_over(self, scheduler: Scheduler, mirrored: Index | None) -> None:
        """Make the folder this study's. Wherever the process dies, no older report is left to pass for its own."""
        store = self.store
        old = store.stored_index()
        new = scheduler.index()
        if old != new:
            report_folder.withdraw(store.report)
        try:
            if not scheduler.finished:
                self.study.decode(self.stages)
        except (InputError, OSError):  # the folder stays the old study's
            if old and old != new:
                write_report([store], store.report)
            raise
        for replaced in filter(None, [old, mirrored]):
            succession.keep_earlier(store, replaced, new)
        store.save_origin(self.origin)
        store.save_index(new)

    def _train(self, scheduler: Scheduler, console: Console, tracker: Tracker) -> None:
        workers = self.site.allocation.workers
        machine = self.study.machine
        where = "in this process" if self.site.place == "process" else f"on Ray Tune, {count(workers, 'run')} at a time"
        hardware = f"{machine.device}, {machine.precision}"
        log.info("Running %s %s (%s), into %s.", self.study.file.name, where, hardware, self.store.folder)
        with Display(console, live=not self.site.debug) as display:
            self.site.run(_SavingDriver(scheduler, workers, display, tracker))

    def _refuse_a_silent_change_of_machine(self) -> None:
        """Every key holds the device and precision, so a resume without the GPUs would train everything again."""
        index = self.store.stored_index()
        if not index or not any(self.store.folder.glob("results/*.json")):
            return
        for key, before in index.machine.items():
            now = getattr(self.study.machine, key)
            if now == before:
                continue
            if getattr(self.study.file, key) != "auto":  # the user asked for the change
                return
            raise InputError(
                f"{self.store.folder} ran with {key} {before}, and auto now gives {now}. Resume it where it ran, "
                f"or add --set {key}={now} to compute it all again."
            )
