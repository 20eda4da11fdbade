"""MLflow, as a view of the result files.

One writer, in a process of its own: a slow server then holds up no training, and MLflow's settings and global state
stay out of the caller's process.
"""

import contextlib
import importlib.util
import logging
import os
import subprocess
import sys
import tempfile

from kshot.store import Store

log = logging.getLogger("kshot")

# MLflow reads these on import.
OFFLINE = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
}
SECONDS_OF_PATIENCE = 30
_IMPATIENT = {"MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1", "MLFLOW_HTTP_REQUEST_TIMEOUT": "15"}


def installed() -> bool:
    return importlib.util.find_spec("mlflow") is not None


def own_uri(store: Store) -> str:
    return sqlite_uri(store.database)


def tracking_uri(store: Store) -> str:
    return os.environ.get("MLFLOW_TRACKING_URI") or own_uri(store)


class Tracker:
    """Starts the writer, which catches up whenever it is prodded and once more when it is closed."""

    def __init__(self, store: Store) -> None:
        self._writer = None
        if not installed():
            log.warning("MLflow is not installed. `kshot ui` will fill it from the results once it is.")
            return
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115 (closed with the tracker)
        self._written = tempfile.TemporaryFile()  # noqa: SIM115 (likewise; the writer adds a byte for each run)
        self._remote = tracking_uri(store) != own_uri(store)
        self._writer = subprocess.Popen(
            [sys.executable, "-P", "-m", "kshot.tracking.writer", str(store.folder)],
            env=_IMPATIENT | dict(os.environ) | OFFLINE,
            stdin=subprocess.PIPE,
            stdout=self._written,
            stderr=self._errors,
            bufsize=0,
            start_new_session=True,  # Ctrl-C is for the driver, which then ends the writer itself
        )

    def __enter__(self) -> "Tracker":
        return self

    def catch_up(self) -> None:
        if self._writer and self._writer.stdin:
            with contextlib.suppress(BrokenPipeError):  # its failure is reported at the end
                self._writer.stdin.write(b".")

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        if not self._writer:
            return
        with self._errors, self._written, self._writer as writer:
            try:
                if error_type is None and (cause := self._wait(writer)):
                    log.warning("MLflow is behind (%s). The results are safe, and the next run catches it up.", cause)
            finally:
                writer.kill()

    def _wait(self, writer: subprocess.Popen[bytes]) -> str | None:
        """Until the writer ends, or a server takes over a second a run. Returns why it fell behind, if it did."""
        while True:
            before = os.fstat(self._written.fileno()).st_size
            with contextlib.suppress(subprocess.TimeoutExpired):
                writer.communicate(timeout=SECONDS_OF_PATIENCE)
                break
            if self._remote and os.fstat(self._written.fileno()).st_size - before < SECONDS_OF_PATIENCE:
                return "its server is slow"
            log.info("The report is written. MLflow is still catching up.")
        self._errors.seek(0)
        lines = self._errors.read().decode(errors="replace").strip().splitlines() or [f"exit {writer.returncode}"]
        return lines[-1][:300] if writer.returncode else None


def sqlite_uri(database: os.PathLike[str]) -> str:
    return "sqlite:///" + os.fspath(database).replace("%", "%25").replace("?", "%3F")
