"""A copy of a study's folder under an S3 URI, from which another machine can resume."""

import importlib.util
import logging
import re
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Self

from pydantic import ValidationError

from kshot.errors import Halted, InputError
from kshot.storage.index import Index
from kshot.storage.store import ORIGIN, Store
from kshot_reports.words import count
from kshot_trainables.core.files import atomic

log = logging.getLogger("kshot")

SECONDS_BETWEEN_PASSES = 30.0
_SECONDS_AFTER_AN_INTERRUPTION = 3.0
_TRANSFERS = 8
# Decoded data, features and MLflow's store are large, and are made again from these. What names files comes after them.
_FOLDERS = (
    *(f"stages/{stage}" for stage in ("checkpoints", "pretrain", "train", "fit", "evaluate", "thresholds", "seconds")),
    *("suggestions", "models", "details", "results", "report/figures", "report"),
)
_INDEX = "study.json"
_RECORDS = (f"earlier/*/{ORIGIN}", f"earlier/*/{_INDEX}", ORIGIN, _INDEX)
_PATTERNS = (*(f"{folder}/*" for folder in _FOLDERS), *_RECORDS)
_OURS = re.compile("|".join(re.escape(pattern).replace(r"\*", r"[\w-][\w.-]*") for pattern in _PATTERNS))


class Mirror:
    """On entering it fetches what the folder lacks. Then it sends what changes, in the background and on leaving."""

    def __init__(self, uri: str, store: Store, name: str) -> None:
        match = re.fullmatch(r"s3://([^/]+)/+(.+?)/*", uri)
        if not match:
            raise InputError(f"--mirror {uri}: write s3://BUCKET/FOLDER, with a folder for this study alone.")
        if importlib.util.find_spec("boto3") is None:
            raise InputError("--mirror needs boto3. Install kshot with its extra `cluster`.")
        import boto3
        from botocore.config import Config

        self.uri = uri
        self.store = store
        self.name = name  # of the study
        self.bucket = match[1]
        self.prefix = f"{match[2]}/"
        with self._translated(InputError):
            self.client = boto3.client(
                "s3", config=Config(connect_timeout=5, read_timeout=20, retries={"max_attempts": 2})
            )
        # Each file there, with its size and time here when it was sent.
        self._sent: dict[str, tuple[int, int] | None] = {}
        self.index: Index | None = None  # as the mirror had it
        self._failure: str | None = None  # of the latest pass
        self._abandoned = False
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._keep_up, daemon=True)

    @contextmanager
    def _translated(self, kind: type[Exception]) -> Iterator[None]:
        """Raise boto3's errors as `kind`, with a remedy."""
        from boto3.exceptions import Boto3Error
        from botocore.exceptions import BotoCoreError, ClientError

        try:
            yield
        except (Boto3Error, BotoCoreError, ClientError) as error:
            raise kind(
                f"The mirror {self.uri} cannot be used ({error}). Check the bucket and the credentials."
            ) from None

    def __enter__(self) -> Self:
        with self._translated(InputError):
            self._restore()
            # It fails now, and not overnight, if the bucket can only be read.
            self.client.put_object(Bucket=self.bucket, Key=f"{self.prefix}.kshot", Body=b"")
        self._thread.start()
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        self._closed.set()
        self._thread.join(None if error_type is None else _SECONDS_AFTER_AN_INTERRUPTION)
        self._abandoned = True
        if error_type is None and self._failure:
            raise Halted(self._failure)

    def _keep_up(self) -> None:
        """Send what has changed at intervals, and once more when the mirror is closed."""
        last = False
        while not last:
            last = self._closed.wait(SECONDS_BETWEEN_PASSES)
            try:
                with self._translated(OSError):
                    self._send()
                self._failure = None
            except Exception as error:  # or this thread would end unseen
                self._failure = str(error)
                if not last:
                    log.warning("%s The study's folder is whole.", error)

    def _restore(self) -> None:
        """Fetch what the folder lacks, and note which files need not be sent."""
        pages = self.client.get_paginator("list_objects_v2").paginate(Bucket=self.bucket, Prefix=self.prefix)
        objects = [each for page in pages for each in page.get("Contents", [])]
        there = {each["Key"].removeprefix(self.prefix): each for each in objects}
        ours = [name for name in there if _OURS.fullmatch(name)]
        if ours and ".kshot" not in there:
            raise InputError(f"{self.uri}/{ours[0]} is not kshot's, and would be overwritten. Choose another --mirror.")
        if _INDEX in there:
            self._check_study()
        lacking = {name for name in ours if _behind(self.store.folder, name, there[name])}
        if lacking:
            log.info("Fetching %s from %s.", count(len(lacking), "file"), self.uri)
        _in_parallel(self._fetch, lacking)
        for earlier in self.store.earlier():  # their runs are mirrored once, among the study's
            if index := earlier.stored_index():
                self.store.share_runs(index, earlier)
        for name in ours:
            size, nanoseconds = _stamp(self.store.folder / name)
            sent_before = size == there[name]["Size"] and nanoseconds < there[name]["LastModified"].timestamp() * 1e9
            self._sent[name] = (size, nanoseconds) if name in lacking or sent_before else None

    def _check_study(self) -> None:
        content = self.client.get_object(Bucket=self.bucket, Key=self.prefix + _INDEX)["Body"].read()
        try:
            self.index = Index.model_validate_json(content)
        except ValidationError:
            raise InputError(
                f"{self.uri}/{_INDEX} is damaged, or is from a newer kshot. Upgrade kshot, or choose another --mirror."
            ) from None
        here = self.store.stored_index()
        is_ours = self.index.id == here.id if here else self.index.name == self.name
        if not is_ours:
            raise InputError(f"{self.uri} mirrors another study, {self.index.name!r}. Choose another --mirror.")

    def _fetch(self, name: str) -> None:
        with atomic(self.store.folder / name) as partial, partial.open("wb") as file:
            self.client.download_fileobj(self.bucket, self.prefix + name, file)

    def _send(self) -> None:
        root = self.store.folder
        # A withdrawn report goes first, so that it never lies beside a newer study.json.
        self._remove_what_has_gone("report/")
        for pattern in _PATTERNS:
            names = (path.relative_to(root).as_posix() for path in root.glob(pattern) if path.is_file())
            _in_parallel(self._send_file, [name for name in names if _OURS.fullmatch(name)])
        self._remove_what_has_gone("stages/checkpoints/")

    def _remove_what_has_gone(self, folder: str) -> None:
        """Delete the copies of files that were deleted here, which a later run would otherwise fetch again."""
        for name in [name for name in self._sent if name.startswith(folder)]:
            if not (self.store.folder / name).exists():
                self.client.delete_object(Bucket=self.bucket, Key=self.prefix + name)
                del self._sent[name]

    def _send_file(self, name: str) -> None:
        path = self.store.folder / name
        with suppress(FileNotFoundError):  # a checkpoint goes when its training ends
            stamp = _stamp(path)
            if not self._abandoned and stamp != self._sent.get(name):
                with path.open("rb") as file:  # once, since it may be replaced between two parts of an upload
                    self.client.upload_fileobj(file, self.bucket, self.prefix + name)
                self._sent[name] = stamp


def _behind(root: Path, name: str, there: dict[str, Any]) -> bool:
    """Whether a file is missing here, or another machine has changed it. A record or a report is never replaced."""
    path = root / name
    if not path.exists():
        return True
    if name.startswith(("report/", "earlier/")) or name in _RECORDS:
        return False
    return _stamp(path)[0] != there["Size"] and path.stat().st_mtime < there["LastModified"].timestamp()


def _stamp(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_size, status.st_mtime_ns


def _in_parallel(action: Callable[[str], None], names: Iterable[str]) -> None:
    with ThreadPoolExecutor(_TRANSFERS) as pool:
        list(pool.map(action, names))
