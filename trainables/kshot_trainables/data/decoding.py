"""From a picture, however it was saved, to the pixels that a study sees. Workers import this without torch."""

import io
import math
import struct
import threading
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass
from functools import partial
from typing import Literal, NamedTuple, cast

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from kshot_trainables.core.settings import ConfigError, Count, Settings, some
from kshot_trainables.data.base import cores, damage, depth, hashing, transparency
from kshot_trainables.data.base.depth import Bits
from kshot_trainables.data.base.splits import Items, Library, Pixels

Box = tuple[float, float, float, float]  # left, top, right, bottom
Picture = str | bytes | Pixels  # a file's path, a file's content, or pixels
Resize = Literal["stretch", "crop"]

MOST_PIXELS = 120_000_000
# Not all that Pillow reads: for PostScript it would start another program.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "JPEG2000", "AVIF")
_A_CAMERAS_PIXELS = 4_000_000
_OVERSAMPLING = 4  # a large JPEG is decoded at no less than this many times image_size
_LONGEST_STRIP = 20  # times its width
_PIXELS_OF_A_GIANT = 25_000_000
_one_giant_at_a_time = threading.Lock()
_TOO_LARGE = f"it is past the limit of {MOST_PIXELS // 10**6} megapixels"
_TO_UPRIGHT = {  # for each orientation of EXIF
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


class Task(NamedTuple):
    """One picture to decode."""

    row: int  # of the array that it fills
    picture: Picture
    name: str = ""  # for a message, if the picture is no path
    box: Box | None = None
    content: bytes | None = None  # the hash that the file had when the data set was scanned


class Unreadable(ConfigError):
    """Some of a number of images cannot be decoded."""

    def __init__(self, failures: dict[int, str], images: int) -> None:
        super().__init__(
            f"{len(failures):,} of {images:,} images cannot be read: {some([*failures.values()])}. Save them again as "
            "JPEG or PNG, or remove them.",
            "path",
        )
        self.failures = failures  # for each row, the image and the cause


class Plain(NamedTuple):
    """A picture that is upright, opaque, and of eight bits a channel."""

    image: Image.Image
    brightest: int | None  # its highest value, if it was stored in 16 bits
    on_white: bool  # false if it is transparent, and a white ground would have hidden it


@dataclass(frozen=True)
class _Recipient:
    """Stands in for the array that a reader is asked to fill, and gets the pictures before they are decoded."""

    receive: Callable[[Iterable[Task]], None]
    shape = ()  # which no reader's pixels have


def with_tasks(library: Library, items: Items, receive: Callable[[Iterable[Task]], None]) -> None:
    """Hand `receive` these items' pictures as they are stored, in any order. A task's row is its place in `items`."""
    library.decode(items, cast(Pixels, _Recipient(receive)))


def side_by_side(first: Library, second: Library) -> Library:
    """The pictures of two libraries, numbered one after the other, for `with_tasks` alone."""
    offset = len(first.hashes)

    def hand_over(items: Items, into: Pixels) -> None:
        def receive(rows: Items, tasks: Iterable[Task]) -> None:
            cast(_Recipient, into).receive(task._replace(row=int(rows[task.row])) for task in tasks)

        for library, start, is_its in [(first, 0, items < offset), (second, offset, items >= offset)]:
            if is_its.any():
                with_tasks(library, items[is_its] - start, partial(receive, np.flatnonzero(is_its)))

    return Library(np.concatenate([first.hashes, second.hashes]), first.decoder, first.shape, hand_over)


class Preprocessing(Settings):
    """All that decides a picture's pixels."""

    image_size: Count
    """The side, in pixels, of the square that each picture becomes."""
    channels: Literal[1, 3] = 3
    """1 for grey, or 3 for RGB."""
    resize: Resize = "stretch"
    """`stretch` resizes the whole picture, and `crop` scales its shorter side and keeps the middle."""
    invert: bool = False
    """Whether black and white change places, as they do for Omniglot's dark ink."""
    bits: Bits | None = None
    """How many bits of 16-bit files are in use. If that is not known, a file that uses 14 or fewer is refused."""

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.image_size, self.image_size, self.channels

    def decode(self, paths: Sequence[str]) -> Pixels:
        """Decode the image files `paths` as a study decodes its own, into [images, height, width, channels]."""
        pixels = np.empty((len(paths), *self.shape), np.uint8)
        self.fill(pixels, map(Task, range(len(paths)), paths), len(paths))
        return pixels

    def refuse_unreadable(self, paths: Sequence[str]) -> None:
        """Decode the image files `paths` only to raise `Unreadable` if any fails."""
        self.fill(None, map(Task, range(len(paths)), paths), len(paths))

    def fill(self, into: Pixels | _Recipient | None, tasks: Iterable[Task], count: int) -> None:
        """Decode pictures on all cores.

        Args:
            into: The array to fill, or None to discard the pixels. If it maps a file, other processes can help.
            tasks: The pictures, each with its row of `into`.
            count: About how many there are.
        """
        if isinstance(into, _Recipient):
            into.receive(tasks)
            return
        shared = into is None or isinstance(into, np.memmap)
        if failures := cores.spread(partial(self._fill, into), tasks, count, processes=shared):
            raise Unreadable(dict(failures), count)

    def _fill(self, into: Pixels | None, tasks: list[Task]) -> list[tuple[int, str]]:
        failures = []
        for task in tasks:
            try:
                pixels = self._pixels(task)
            except Exception as error:  # each of Pillow's decoders has exceptions of its own
                failures.append((task.row, f"{task.name or task.picture!s} ({_cause(error)})"))
                continue
            if into is not None:
                into[task.row] = 255 - pixels if self.invert else pixels
        return failures

    def _pixels(self, task: Task) -> Pixels:
        image = open_picture(task)
        skip_detail(image, task, _OVERSAMPLING * self.image_size)
        with within_memory(image):
            image = self._square(plain(image, task.box, "RGB" if self.channels == 3 else "L", self.bits).image)
        return np.frombuffer(image.tobytes(), np.uint8).reshape(self.shape)

    def _square(self, image: Image.Image) -> Image.Image:
        size = self.image_size
        if image.size == (size, size):
            return image
        if self.resize == "stretch":
            return image.resize((size, size), Image.Resampling.BICUBIC)
        shorter = min(image.size)
        image = _middle(image, _LONGEST_STRIP * shorter)  # so that scaling a thin strip cannot fill the memory
        scaled = size * image.width // shorter, size * image.height // shorter
        return _middle(image.resize(scaled, Image.Resampling.BICUBIC), size)


def _middle(image: Image.Image, side: int) -> Image.Image:
    """Cut out the middle, at most `side` pixels wide and high."""
    if max(image.size) <= side:
        return image
    left, top = (max(0, round((each - side) / 2)) for each in image.size)
    return image.crop((left, top, min(left + side, image.width), min(top + side, image.height)))


def open_picture(task: Task) -> Image.Image:
    image = _open(task)
    if image.width * image.height > MOST_PIXELS:
        raise ValueError(f"at {image.width:,} × {image.height:,}, {_TOO_LARGE}")
    return image


def skip_detail(image: Image.Image, task: Task, side: int) -> None:
    """A camera's JPEG can skip the detail that resizing would discard, down to `side` pixels."""
    if image.width * image.height > _A_CAMERAS_PIXELS and not task.box:
        image.draft(None, (side, side))


def within_memory(*images: Image.Image) -> AbstractContextManager[object]:
    """Threads decode giant images one at a time."""
    if any(image.width * image.height > _PIXELS_OF_A_GIANT for image in images):
        return _one_giant_at_a_time
    return nullcontext()


def _open(task: Task) -> Image.Image:
    if isinstance(task.picture, np.ndarray):
        return Image.fromarray(task.picture[..., 0] if task.picture.shape[2:] == (1,) else task.picture)
    content = hashing.read_bytes(task.picture) if isinstance(task.picture, str) else task.picture
    if task.content and hashing.content_hash(content) != task.content:
        raise ValueError("it changed while the data set was being read")
    try:
        return Image.open(io.BytesIO(content), formats=_FORMATS)
    except (UnidentifiedImageError, KeyError):  # the second from a Pillow that lacks the last format
        heic = content[4:11] in (b"ftyphei", b"ftypmif")
        raise ValueError(damage.of_content(content) or ("HEIC is not read" if heic else "it is no image")) from None


def _turn(image: Image.Image) -> Image.Transpose | None:
    """Return the turn that sets it upright. Pillow's `exif_transpose` rewrites the tags, and fails on odd ones."""
    image.load()  # which turns a TIFF, and finds tags that follow a PNG's pixels
    with suppress(SyntaxError, struct.error):  # viewers show an image with broken tags as it is stored
        return _TO_UPRIGHT.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    return None


def plain(image: Image.Image, box: Box | None, mode: str, bits: Bits | None) -> Plain:
    """Make an opened image upright, opaque and of eight bits, cut to `box`, and in Pillow's `mode`."""
    deep = depth.read(image, bits)  # before the image is loaded, which drops the low bytes of 16-bit colour
    turn = _turn(image)
    brightest = None
    if deep:
        image, brightest = deep
    elif image.mode in ("I", "F"):
        raise ValueError("32-bit pixels have no standard range")
    if turn is not None:
        image = image.transpose(turn)
    if box:
        if box[0] + box[2] > 2 * image.width or box[1] + box[3] > 2 * image.height:
            raise ValueError("its box lies outside it, so it has been resized or cropped already")
        image = image.crop((max(box[0], 0), max(box[1], 0), min(box[2], image.width), min(box[3], image.height)))
    if not math.prod(image.size):
        raise ValueError("it has no pixels")
    on_white = True
    if image.has_transparency_data:
        image, on_white = transparency.opaque(image)
    return Plain(image if image.mode == mode else image.convert(mode), brightest, on_white)


def as_array(image: Image.Image) -> Pixels:
    """Return an image's pixels, upright and in eight bits, at its own size."""
    return np.asarray(plain(image, None, "L" if image.mode in ("1", "L") else "RGB", None).image)


def _cause(error: Exception) -> str:
    if isinstance(error, Image.DecompressionBombError):
        return _TOO_LARGE
    return getattr(error, "strerror", None) or " ".join(str(error).split()) or type(error).__name__
