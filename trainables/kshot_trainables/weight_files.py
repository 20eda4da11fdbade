"""Files of pretrained weights: downloading them, naming them by content, and bringing them to a cluster's nodes."""

import hashlib
import logging
import shutil
from functools import cache
from pathlib import Path
from typing import Protocol, runtime_checkable
from unittest import mock

from filelock import FileLock

from kshot_trainables.files import atomic
from kshot_trainables.home import Home
from kshot_trainables.settings import Refusal, one_line

log = logging.getLogger("kshot")

fetched: dict[str, Path] = {}  # the copies on this node, by their names in the stage cache


@runtime_checkable
class FromFile(Protocol):
    """The settings of a backbone that starts from a file."""

    @property
    def stored_as(self) -> str: ...
    def file(self) -> Path: ...


def from_hub(repository: str) -> Path:
    """The hub is asked only for what its cache lacks, so a later upload there does not change a study."""
    import huggingface_hub as hub

    name, _, revision = repository.partition("@")
    if isinstance(path := hub.try_to_load_from_cache(name, "model.safetensors", revision=revision or None), str):
        return Path(path)
    log.info("Downloading %s from Hugging Face.", name)
    try:
        with mock.patch.object(hub.constants, "HF_HUB_DISABLE_TELEMETRY", True):
            return Path(hub.hf_hub_download(name, "model.safetensors", revision=revision or None))
    except Exception as error:  # the hub's, its HTTP client's and the disk's have no common base
        raise Refusal(
            f"the weights of {name} cannot be downloaded from Hugging Face ({one_line(error)[:200]}). Fetch them "
            "where they can be, and name the file with weights.",
            "model",
        ) from error


def sha256(path: Path) -> str:
    try:
        status = path.stat()
        return _sha256(path, status.st_size, status.st_ctime_ns, status.st_mtime_ns)
    except OSError as error:
        raise Refusal(f"{path} cannot be read ({error.strerror}). Name a file of weights.", "weights") from error


@cache
def _sha256(path: Path, *_unless_changed: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def offer(backbone: object, stages: Path) -> None:
    """On the driver: put the file where other nodes can fetch it. They may reach neither its folder nor the hub."""
    if isinstance(backbone, FromFile) and not (path := stages / backbone.stored_as).exists():
        with atomic(path) as partial:
            shutil.copyfile(backbone.file(), partial)


def fetch(backbone: object, home: Home) -> None:
    """On another node. Its trials fetch the file once between them."""
    if isinstance(backbone, FromFile):
        path = home.node_folder / Path(backbone.stored_as).name
        with FileLock(path.with_suffix(".lock")):
            if not path.exists():
                home.fetch(backbone.stored_as, path)
        fetched[backbone.stored_as] = path
