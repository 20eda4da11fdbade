"""Image files: finding them, hashing them and decoding them."""

import hashlib
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from kshot_trainables.data.source import canonical
from kshot_trainables.data.splits import Pixels
from kshot_trainables.settings import Refusal, some

VERSION = 1

Box = tuple[float, float, float, float]  # left, top, right, bottom

# HEIC is listed so that a phone's photos are refused by name, not passed over.
_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".avif"),
    *(".ppm", ".pgm", ".pbm", ".jp2", ".heic", ".heif"),
)
_FILES_IN_A_CHUNK = 256
_FILES_FOR_A_THREAD = 100_000
_LITTER = ("__MACOSX", "Thumbs.db", "desktop.ini", "@eaDir")


def entries(folder: Path | str) -> list[os.DirEntry[str]]:
    """What a user would say is in a folder, in an order that is the same on every system."""
    try:
        with os.scandir(folder) as listing:
            visible = [entry for entry in listing if entry.name[0] != "." and entry.name not in _LITTER]
        for entry in visible:
            entry.is_dir()  # raises on a loop of links, and keeps its answer for the caller
    except OSError as error:
        raise Refusal(
            f"{folder} cannot be listed ({error.strerror}). Restore it, or mend its links.", "path"
        ) from error
    return sorted(visible, key=lambda entry: canonical(entry.name))


def find_images(folder: Path | str, ignored: list[Path]) -> list[str]:
    """The images in and below a class's folder. Other files are added to `ignored`."""
    found = []
    for entry in entries(folder):
        if entry.is_dir():
            found += find_images(entry.path, ignored)
        elif entry.name.lower().endswith(_SUFFIXES):
            found.append(entry.path)
        else:
            ignored.append(Path(entry.path))
    return found


def _hash_file(path: str) -> str:
    try:
        with open(path, "rb", buffering=0) as file:  # noqa: PTH123 (a Path for each of 60,000 files is slower than the hash)
            return hashlib.sha256(file.read()).hexdigest()
    except OSError as error:
        raise Refusal(f"{path} cannot be read ({error.strerror}). Restore or remove it.", "path") from error


def hash_files(paths: Sequence[str]) -> list[str]:
    """Threads pay only for a data set that is too large for the system to keep in memory."""
    chunks = [paths[start : start + _FILES_IN_A_CHUNK] for start in range(0, len(paths), _FILES_IN_A_CHUNK)]
    with ThreadPoolExecutor(1 + len(paths) // _FILES_FOR_A_THREAD) as pool:
        return [content for chunk in pool.map(lambda files: [*map(_hash_file, files)], chunks) for content in chunk]


def _decode(path: str, size: int, channels: int, box: Box | None) -> Pixels:
    with Image.open(path) as file:
        image = ImageOps.exif_transpose(file)
    if box:
        if box[0] + box[2] > 2 * image.width or box[1] + box[3] > 2 * image.height:
            raise ValueError("its box lies outside it, so it has been resized or cropped already")
        image = image.crop((max(box[0], 0), max(box[1], 0), min(box[2], image.width), min(box[3], image.height)))
    if image.mode.startswith("I;16"):  # Pillow's own conversion clips these at 255
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    elif image.mode in ("I", "F"):
        raise ValueError("32-bit pixels have no standard range")
    if image.has_transparency_data:  # what lies under transparent pixels is arbitrary
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    image = image.convert("RGB" if channels == 3 else "L").resize((size, size), Image.Resampling.BICUBIC)
    return np.asarray(image).reshape(size, size, channels)


def decode_files(paths: Sequence[str], into: Pixels, boxes: Sequence[Box] | None = None) -> None:
    def decode_all(rows: range) -> list[str]:
        failures = []
        for row in rows:
            try:
                into[row] = _decode(paths[row], into.shape[1], into.shape[3], boxes[row] if boxes else None)
            except Exception as error:  # each of Pillow's decoders has exceptions of its own
                failures.append(f"{paths[row]} ({str(error).replace(repr(paths[row]), '').strip()})")
        return failures

    rows = range(len(paths))
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        chunks = pool.map(decode_all, [rows[start : start + _FILES_IN_A_CHUNK] for start in rows[::_FILES_IN_A_CHUNK]])
        failures = [failure for chunk in chunks for failure in chunk]
    if failures:
        raise Refusal(
            f"{len(failures)} of {len(paths)} images cannot be read: {some(failures)}. Save them again as JPEG or "
            "PNG, or remove them.",
            "path",
        )
