"""Stage outputs on disk: tensors and notes under a key."""

import json
import logging
import pickle
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from kshot_trainables import mapped
from kshot_trainables.files import atomic

log = logging.getLogger("kshot")

Stage = Literal["pretrain", "train", "fit", "evaluate"]


class Stored(NamedTuple):
    tensors: dict[str, Tensor]
    notes: dict[str, Any]


@dataclass(frozen=True)
class StageCache:
    """Two processes may compute one key at once: they write the same content, atomically."""

    root: Path
    environment: dict[str, str] = field(default_factory=dict)  # stored with all that is written
    environments_read: list[dict[str, str]] = field(default_factory=list)

    def path(self, stage: Stage, key: str) -> Path:
        return self.root / stage / f"{key}.safetensors"

    def read(self, stage: Stage, key: str) -> Stored | None:
        path = self.path(stage, key)
        if not path.exists():
            return None
        try:
            with safe_open(path, "pt") as file:
                tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 (not a dict)
                notes, environment = json.loads(file.metadata()["kshot"])
                self.environments_read.append(environment)
                return Stored(tensors, notes)
        except SafetensorError:
            log.warning("%s is damaged, and will be computed again.", path)
            return None

    def write(self, stage: Stage, key: str, tensors: dict[str, Tensor], **notes: Any) -> Stored:
        tensors = {name: tensor.cpu().contiguous() for name, tensor in tensors.items()}
        with atomic(self.path(stage, key)) as partial:
            # safetensors makes its files private to their owner, which would break a cache that a group shares.
            partial.touch()
            mode = partial.stat().st_mode
            save_file(tensors, partial, {"kshot": json.dumps([notes, self.environment])})
            partial.chmod(mode)
        return Stored(tensors, notes)

    def table_path(self, key: str) -> Path:
        """Of a split's features."""
        return self.root / "embed" / f"{key}.npy"

    def read_table(self, key: str) -> Tensor | None:
        try:
            return mapped.read(self.table_path(key))
        except FileNotFoundError:
            return None
        except mapped.DAMAGED:
            log.warning("%s is damaged, and will be computed again.", self.table_path(key))
            return None

    def checkpoint_path(self, key: str) -> Path:
        return self.root / "checkpoints" / f"{key}.pt"

    def read_checkpoint(self, key: str, device: torch.device) -> dict[str, Any] | None:
        try:
            return torch.load(self.checkpoint_path(key), map_location=device, weights_only=True)
        except FileNotFoundError:
            return None
        except (RuntimeError, OSError, EOFError, pickle.UnpicklingError):
            log.warning("%s is damaged, so its training starts again.", self.checkpoint_path(key))
            return None

    def write_checkpoint(self, key: str, state: dict[str, Any]) -> None:
        with atomic(self.checkpoint_path(key)) as partial, partial.open("wb") as file:
            torch.save(state, file)
