"""The verbs of the command line, for Python. Each imports what it needs when called, so `import kshot` is instant."""

from __future__ import annotations

import importlib.util
import os
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from kshot.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

    from kshot.planning import Plan
    from kshot.results import Results
    from kshot.standing import Status
    from kshot.store import Store
    from kshot.study import Study

Runner = Literal["ray", "local"]


class IncompleteStudyWarning(UserWarning):
    """Something that the study asks for is not in its results. `Results.problems` says what."""


def run(
    study: str | Path | Mapping[str, Any],
    *,
    out: str | Path | None = None,
    data: str | Path | None = None,
    set: Mapping[str, Any] | None = None,
    cache: str | Path | None = None,
    runner: Runner = "ray",
    workers: int | None = None,
    progress: bool = True,
) -> Results:
    """Run a study, or what is left of it, and write its report.

    `study` is a YAML file, a built-in name or a mapping; `set` maps dotted keys to the values that replace the
    file's. Bad input raises `InputError` before anything is trained.
    """
    from kshot import terminal

    with terminal.messages(progress) as console:
        prepared, store, stages, workers = _prepare(study, out, data, set, cache, runner, workers)
        if runner == "ray" and importlib.util.find_spec("ray") is None:
            raise InputError("Ray is not installed. Install ray[tune], or use --runner local.")
        from kshot.execution import execute

        return _checked(execute(prepared, store, stages, runner, workers, console))


def plan(
    study: str | Path | Mapping[str, Any],
    *,
    out: str | Path | None = None,
    data: str | Path | None = None,
    set: Mapping[str, Any] | None = None,
    cache: str | Path | None = None,
    runner: Runner = "ray",
    workers: int | None = None,
) -> Plan:
    """What `run` would do with the same arguments, and about how long it would take."""
    from kshot.planning import make_plan

    return make_plan(*_prepare(study, out, data, set, cache, runner, workers))


def status(folder: str | Path) -> Status:
    """A study's done, running, failed and missing work, and its best trials so far."""
    from kshot.standing import standing
    from kshot.store import Store

    return standing(Store(Path(folder)))


def report(folder: str | Path, *more: str | Path, out: str | Path | None = None) -> Results:
    """Rebuild the report from stored results. Several folders merge into one, by default in the first."""
    from kshot.results import write_report
    from kshot.store import Store

    stores = [Store(Path(each)) for each in (folder, *more)]
    return _checked(write_report(stores, _absolute(out) if out else stores[0].report))


def ui(folder: str | Path, *, port: int = 5000) -> None:
    """Serve MLflow's UI for a study on 127.0.0.1, until interrupted."""
    from kshot import terminal
    from kshot.store import Store
    from kshot.tracking.server import serve

    with terminal.messages(True):
        serve(Store(Path(folder)), port)


def list() -> pd.DataFrame:
    """The built-in studies, search spaces, data sets and parts."""
    from kshot.listing import everything

    return everything()


def _absolute(path: str | Path) -> Path:
    return Path(os.path.expanduser(path)).absolute()


def _prepare(
    study: str | Path | Mapping[str, Any],
    out: str | Path | None,
    data: str | Path | None,
    changes: Mapping[str, Any] | None,
    cache: str | Path | None,
    runner: Runner,
    workers: int | None,
) -> tuple[Study, Store, Path, int]:
    if runner not in ("ray", "local"):
        raise InputError(f"There is no runner {runner!r}. Choose ray or local.")
    if workers is not None and (workers < 1 or (runner == "local" and workers > 1)):
        raise InputError(f"--workers {workers} is not possible. Use 1 or more with Ray, and 1 with --runner local.")
    from kshot.estimate import default_workers
    from kshot.store import Store
    from kshot.study import prepare

    prepared = prepare(study, _absolute(data) if data else None, changes or {})
    store = Store(Path(out or prepared.default_folder))
    stages = _absolute(cache) if cache else store.folder / "stages"
    return prepared, store, stages, 1 if runner == "local" else workers or default_workers(prepared)


def _checked(results: Results) -> Results:
    if not results.complete:
        warnings.warn(f"The study is incomplete. {results.problems[0]}", IncompleteStudyWarning, stacklevel=3)
    return results
