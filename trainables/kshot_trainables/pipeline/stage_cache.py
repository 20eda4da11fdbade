"""Stage outputs on disk: tensors and notes under a key."""

import io
import json
import logging
import math
import pickle
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple

import torch
from filelock import FileLock
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from kshot_trainables.core import mapped, software
from kshot_trainables.core.episodes import Rows
from kshot_trainables.core.files import atomic, content_digest, digest
from kshot_trainables.core.remote_cache import RemoteCache
from kshot_trainables.data import cache as data_cache

log = logging.getLogger("kshot")

Folder = Literal["pretrain", "train", "fit", "evaluate", "thresholds"]

_OF_ANOTHER_ORIGIN = "is not from these weights and this version of timm"


class Stored(NamedTuple):
    tensors: dict[str, Tensor]
    notes: dict[str, Any]


def origin_of(weights: dict[str, Tensor]) -> str:
    """What features and fitted parts were computed from, which their keys cannot tell.

    Training again on another processor gives other weights under the same key, and another timm may build another
    network from the same weights.
    """
    return digest(content_digest(save(_storable(weights))), software.versions()["timm"])


def _storable(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    return {name: tensor.cpu().contiguous() for name, tensor in tensors.items()}


@dataclass(frozen=True)
class StageCache:
    """Two processes may compute one key at once: they write the same content, atomically."""

    root: Path  # with a remote cache, a folder that lasts for one trial
    environment: dict[str, str] = field(default_factory=dict)  # stored with all that is written
    remote: RemoteCache | None = None
    environments_read: list[dict[str, str]] = field(default_factory=list)

    def _name(self, path: Path) -> str:
        return path.relative_to(self.root).as_posix()

    def fetched(self, path: Path) -> Path:
        """The same path, after the file has been asked of the driver if this is another node."""
        if self.remote and not path.exists():
            self.remote.fetch(self._name(path), path)
        return path

    def _send(self, path: Path) -> None:
        if self.remote:
            self.remote.send(path, self._name(path))

    def _store(self, path: Path, content: bytes | memoryview) -> None:
        with atomic(path) as partial:
            partial.write_bytes(content)
        self._send(path)

    def _unusable(self, path: Path, why: str = "is damaged") -> None:
        name = f"The cache's {self._name(path)}" if self.remote else path  # a trial's own folder would mean nothing
        log.warning("%s %s, and will be computed again.", name, why)

    def data(self, fingerprint: str, device: torch.device) -> Rows:
        """A split's decoded images."""
        if not self.remote:
            return data_cache.load(self.root, fingerprint, device)
        root = self.remote.node_folder
        with FileLock(root / f"{fingerprint}.lock"):  # a node's trials fetch it once between them
            if not data_cache.holds(root, fingerprint):
                for path in data_cache.paths(root, fingerprint):
                    self.remote.fetch(path.relative_to(root).as_posix(), path)
        return data_cache.load(root, fingerprint, device)

    def path(self, stage: Folder, key: str) -> Path:
        return self.root / stage / f"{key}.safetensors"

    def read(self, stage: Folder, key: str, origin: str | None = None) -> Stored | None:
        """None if the file is missing or damaged, or was not written with this `origin`."""
        path = self.fetched(self.path(stage, key))
        if not path.exists():
            return None
        try:
            with safe_open(path, "pt") as file:
                tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 (not a dict)
                notes, environment = json.loads(file.metadata()["kshot"])
        except SafetensorError:
            self._unusable(path)
            return None
        if notes.get("origin") != origin:
            self._unusable(path, _OF_ANOTHER_ORIGIN)
            return None
        self.environments_read.append(environment)
        return Stored(tensors, notes)

    def write(self, stage: Folder, key: str, tensors: dict[str, Tensor], **notes: Any) -> Stored:
        tensors = _storable(tensors)
        self._store(self.path(stage, key), save(tensors, {"kshot": json.dumps([notes, self.environment])}))
        return Stored(tensors, notes)

    def table_path(self, key: str) -> Path:
        """Of a split's features."""
        return self.root / "embed" / f"{key}.npy"

    def read_table(self, key: str, origin: str) -> Tensor | None:
        path = self.fetched(self.table_path(key))
        try:
            table = mapped.read(path)
        except FileNotFoundError:
            return None
        except mapped.DAMAGED:
            self._unusable(path)
            return None
        if not mapped.has_label(path, origin):
            self._unusable(path, _OF_ANOTHER_ORIGIN)
            return None
        return table

    @contextmanager
    def writing_table(
        self, key: str, origin: str, shape: tuple[int, ...], dtype: torch.dtype, *, keep: bool
    ) -> Iterator[Tensor]:
        with mapped.writing(self.table_path(key), shape, dtype, origin, keep=keep) as table:
            yield table
        if keep:
            self._send(self.table_path(key))

    def private_copy(self, table: Tensor) -> Tensor:
        """A table in float32 that may be changed freely. Like the cache's own, it need not fit in memory."""
        if table.device.type != "cpu":
            return table.to(torch.float32, copy=True)
        with mapped.writing(self.table_path("copy"), table.shape, torch.float32, keep=False) as copy:
            return copy.copy_(table)

    def _seconds_path(self, key: str) -> Path:
        return self.root / "seconds" / f"{key}.txt"

    def read_seconds(self, key: str) -> float:
        """How long the stage with this key took when it was computed. NaN if that is not known."""
        try:
            return float(self.fetched(self._seconds_path(key)).read_bytes())
        except (FileNotFoundError, ValueError):
            return math.nan

    def write_seconds(self, key: str, seconds: float) -> None:
        """In a file of their own, so that a stage's file has the same bytes whenever it is computed.

        Write them first, since other jobs go on as soon as the stage's file is there.
        """
        self._store(self._seconds_path(key), repr(seconds).encode())

    def checkpoint_path(self, key: str) -> Path:
        return self.root / "checkpoints" / f"{key}.pt"

    def read_checkpoint(self, key: str, device: torch.device) -> dict[str, Any] | None:
        path = self.fetched(self.checkpoint_path(key))
        if not path.exists():
            return None
        try:
            return torch.load(path, map_location=device, weights_only=True)
        except (RuntimeError, OSError, EOFError, pickle.UnpicklingError):
            self._unusable(path)
            return None

    def write_checkpoint(self, key: str, state: dict[str, Any]) -> None:
        content = io.BytesIO()  # writing to a file, torch would hide a full disk behind an error of its own
        torch.save(state, content)
        self._store(self.checkpoint_path(key), content.getbuffer())

    def drop_checkpoint(self, key: str) -> None:
        self.checkpoint_path(key).unlink(missing_ok=True)
        if self.remote:
            self.remote.remove(self._name(self.checkpoint_path(key)))
