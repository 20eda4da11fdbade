"""Files of labelled features: npz, safetensors and HDF5. Rows are read a block at a time."""

import hashlib
import math
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open

from kshot_trainables.data import damage
from kshot_trainables.data.images import canonical
from kshot_trainables.data.splits import Items, hash_array
from kshot_trainables.settings import Refusal, some

SUFFIXES = (".npz", ".safetensors", ".h5", ".hdf5")
_FEATURES, _LABELS, _NAMES = ("features", "all_features", "all_feats"), ("labels", "all_labels"), "names"
_VALUES_IN_A_BLOCK = 2**23


@contextmanager
def _arrays(path: Path) -> Iterator[Mapping[str, Any]]:
    """Each has a shape and can be sliced. Nothing in a file is ever run."""
    try:
        if path.suffix.lower() == ".npz":
            with zipfile.ZipFile(path) as archive, np.load(path, allow_pickle=False) as arrays:
                size = sum(member.file_size for member in archive.infolist())
                damage.refuse_beyond_memory(path, "Save it as safetensors or HDF5, which are read in blocks.", size)
                yield arrays
        elif path.suffix.lower() == ".safetensors":
            with safe_open(path, "pt") as file:
                yield {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 (not a dict)
        else:
            import h5py

            with h5py.File(path) as file:
                yield {name: array for name, array in file.items() if isinstance(array, h5py.Dataset)}
    except Refusal:
        raise
    except (OSError, ValueError, TypeError, EOFError, zipfile.BadZipFile, zlib.error, SafetensorError) as error:
        raise Refusal(
            f"{path} cannot be read as a {path.suffix} file ({damage.of_file(path) or error}). Save it again, with "
            "arrays of numbers or text.",
            "path",
        ) from None


def _numpy(values: Any) -> NDArray[Any]:
    if isinstance(values, torch.Tensor):
        return (values.float() if values.dtype == torch.bfloat16 else values).numpy()
    return np.asarray(values)


def _one_of(arrays: Mapping[str, Any], keys: tuple[str, ...], path: Path) -> Any:
    if len(found := [key for key in keys if key in arrays]) != 1:
        raise Refusal(
            f"{path} needs exactly one array named {' or '.join(keys)}, and has {some(list(arrays), 8) or 'none'}. "
            "Rename its arrays.",
            "path",
        )
    return arrays[found[0]]


def _blocks(features: Any, rows: int) -> Iterator[tuple[int, NDArray[np.float32]]]:
    size = max(1, _VALUES_IN_A_BLOCK // math.prod(features.shape[1:]))
    for start in range(0, rows, size):
        block = _numpy(features[start : min(start + size, rows)])
        with np.errstate(over="ignore"):  # what overflows is refused as not finite
            yield start, np.ascontiguousarray(block.reshape(len(block), -1), np.float32)


def _text(label: Any) -> str:
    return canonical(label.decode(errors="replace") if isinstance(label, bytes) else str(label))


@dataclass(frozen=True)
class FeatureFile:
    path: Path
    width: int
    classes: dict[str, Items]  # the rows of each, with the classes in the order of their labels
    hashes: NDArray[np.bytes_]

    def copy(self, rows: Items, into: NDArray[np.float32], places: Items) -> None:
        """`into[places] = features[rows]`, in one pass through the file."""
        order = rows.argsort()
        rows, places = rows[order], places[order]
        with _arrays(self.path) as arrays:
            for start, block in _blocks(_one_of(arrays, _FEATURES, self.path), int(rows[-1]) + 1):
                within = slice(*rows.searchsorted([start, start + len(block)]))
                into[places[within]] = block[rows[within] - start]


def read(path: Path, names: list[str] | None = None) -> FeatureFile:
    """`names` are those of the labels 0, 1, 2 and so on, unless the file has its own."""
    with _arrays(path) as arrays:
        features, labels = _one_of(arrays, _FEATURES, path), _numpy(_one_of(arrays, _LABELS, path))
        labels = labels[:, 0] if labels.shape[1:] == (1,) else labels
        shape = tuple(features.shape)
        if len(shape) < 2 or 0 in shape or labels.shape != shape[:1] or _numpy(features[:1]).dtype.kind not in "fiub":
            raise Refusal(
                f"{path} has features of shape {shape} and labels of shape {labels.shape}. Save one row of numbers "
                "and one label for each example.",
                "path",
            )
        # Files that were filled batch by batch end in empty rows, and `count` says how many are real.
        count = _numpy(arrays["count"]).ravel().tolist() if "count" in arrays else [len(labels)]
        if len(count) != 1 or count[0] not in range(1, len(labels) + 1):
            raise Refusal(
                f"count in {path} is no number from 1 to its {len(labels):,} rows. Mend or remove it.", "path"
            )
        labels = labels[: int(count[0])]
        names = [*map(_text, _numpy(arrays[_NAMES]).ravel())] if _NAMES in arrays else names
        classes = _classes(labels, names, path)
        return FeatureFile(path, math.prod(shape[1:]), classes, hash_array(_hashes(features, len(labels), path)))


def _hashes(features: Any, rows: int, path: Path) -> Iterator[str]:
    for start, block in _blocks(features, rows):
        if not (finite := np.isfinite(block).all(1)).all():
            raise Refusal(
                f"row {start + finite.argmin():,} of {path} is not finite. Compute its features again.", "path"
            )
        yield from (hashlib.sha256(row).hexdigest() for row in block)


def _classes(labels: NDArray[Any], names: list[str] | None, path: Path) -> dict[str, Items]:
    if labels.dtype.kind == "f":
        if not (np.isfinite(labels) & (labels == labels.round())).all():
            raise Refusal(f"the labels in {path} are not whole numbers. Save them as integers or text.", "path")
        labels = labels.astype(np.int64)
    values, label_of, counts = np.unique(labels, return_inverse=True, return_counts=True)
    numbers = values.dtype.kind in "iu"
    if numbers and values[0] < 0:
        raise Refusal(f"{path} has the label {values[0]}, which usually means none. Remove those examples.", "path")
    if names and not (numbers and values[-1] < len(names)):
        raise Refusal(f"the labels in {path} are not positions in its {len(names):,} names. Count them from 0.", "path")
    texts = [names[value] if names else _text(value) for value in values.tolist()]
    if twice := [text for text, count in Counter(texts).items() if count > 1]:
        raise Refusal(f"two labels in {path} have the name {some(twice)}. Give each class one name of its own.", "path")
    return dict(zip(texts, np.split(label_of.argsort(kind="stable"), counts.cumsum()[:-1]), strict=True))
