"""The base classes of all data sets: the settings that they share, and the steps of a scan.

`DataSet.scan` finds a data set's classes and splits, without decoding them for a study. It has three steps:

1. `stored` reads the splits as they lie on disk. A new type of data set writes only `read`, which this calls.
2. `counted_once` finds copies of an example, and leaves them out.
3. `arrange` checks the splits and, for `low_shot` and `long_tail`, holds images out for scoring.
"""

import logging
import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field

from kshot_trainables.core import plugins
from kshot_trainables.core.files import digest
from kshot_trainables.core.settings import ConfigError, Count, Positive, Settings, Whole
from kshot_trainables.core.tasks import Protocol
from kshot_trainables.data import arrangement
from kshot_trainables.data.arrangement import Tail
from kshot_trainables.data.base import damage
from kshot_trainables.data.base.depth import FULL_DEPTH, Bits
from kshot_trainables.data.base.splits import Contents, Items, SplitName, refuse_shared_classes, split_classes
from kshot_trainables.data.copies import augmented, removal, survey
from kshot_trainables.data.decoding import Preprocessing, Resize

log = logging.getLogger("kshot")

# Described here, because several data sets give it a default of their own.
ImageSize = Annotated[
    Count, Field(le=1024, description="The side, in pixels, of the square that each image becomes. At most 1,024.")
]


class DataSet(Settings):
    """Any source of labelled examples, whether images or features."""

    version: ClassVar[int] = 1  # raise it whenever the same files would give other pixels
    keeps_copies: ClassVar[bool] = False  # a benchmark does, so that it stays as it was published

    type: str
    """The name of a built-in data set, or `module:Class` for your own reader."""
    train_on: str | None = None
    """The label of another data set of the study, which trains, validates and searches the models. Of this one, only
    the test classes are then used."""
    split_seed: Whole = 0
    """The seed that divides the classes if the data has no split. It also picks the images that `low_shot` and
    `long_tail` hold out, and each class's place in the tail."""
    scored: Annotated[Positive, Field(lt=1)] = 0.2
    """The share of each class's images that `low_shot` and `long_tail` hold out for scoring."""
    tail: Tail = Tail()
    """For `long_tail`: which classes count as having many or few shots, and how the training images are subsampled."""

    def scan(self, protocol: Protocol | None = None, *, quiet: bool = False) -> Contents:
        """Find the splits that a study uses.

        Args:
            protocol: `low_shot` or `long_tail`, which need splits of their own, or None for episodes.
            quiet: Whether to log no warning, because another scan follows.
        """
        contents = self.arranged(lambda: self.counted_once(self.stored()), protocol)
        if contents.warning and not quiet:
            log.warning("%s: %s", getattr(self, "path", self.type), contents.warning)
        return contents

    def read(self) -> Contents:
        """Read the splits as they are stored. They divide either the classes or each class's images."""
        raise NotImplementedError

    def stored(self) -> Contents:
        """Call `read`. A benchmark also downloads before it, and checks its sizes after it."""
        return self.read()

    def counted_once(self, contents: Contents) -> Contents:
        """Find the copies in the stored contents, and leave them out unless they are a benchmark's."""
        contents, originals = self.find_copies(contents)
        from_published_lists = "test_scored" in contents.splits
        if self.keeps_copies or from_published_lists:
            return removal.counted(contents, originals)
        return removal.left_out(contents, originals)

    def find_copies(self, contents: Contents) -> tuple[Contents, Items]:
        """Return the contents, and each item's original: the item that it is a copy of, or else itself."""
        return contents, removal.of_identical(contents.library)

    def arranged(self, read: Callable[[], Contents], protocol: Protocol | None) -> Contents:
        """Arrange what `read` gives. Settings that do not fit the protocol are refused first, since reading is slow."""
        if protocol != "long_tail":
            self.refuse_unused("the study does not test long_tail", "tail")
        contents = read()
        removal.refuse_copied_classes(contents)
        return self.arrange(contents, protocol)

    def arrange(self, contents: Contents, protocol: Protocol | None) -> Contents:
        """Turn the stored splits into those that the protocol needs."""
        if protocol == "long_tail":
            if contents.divides_images:
                self.refuse_unused("its images are already divided", "scored", "split_seed")
            return arrangement.long_tail(contents, self.scored, self.tail, self.split_seed)

        if not contents.dealt:
            names = {name: split.names for name, split in contents.splits.items()}
            refuse_shared_classes(names, self.remedy_for_shared_classes)
        if protocol:
            return arrangement.low_shot(contents, self.scored, self.split_seed)

        self.refuse_unused("only low_shot and long_tail hold images out", "scored")
        if not contents.dealt:
            self.refuse_unused("its classes are already split", "split_seed")
        return contents

    def as_found(self, contents: Contents) -> Self:
        """Return a copy with the settings that the scan found by itself, so that a study can record them."""
        return self

    @property
    def remedy_for_shared_classes(self) -> str:
        """What a refusal offers when a class is in two splits, besides moving it."""
        return ""

    @property
    def cache_name(self) -> str:
        """The name under which its hashes are remembered, which no other data set on this machine has."""
        return f"{self.type} {Path(getattr(self, 'path', '')).absolute()}"

    def decoder(self, *content: object) -> str:
        """Return a digest of all that decides the pixels, apart from the files: `content`, and the reader's code."""
        if ":" in self.type:
            _, code = plugins.load(self.type)
            return digest(self.version, content, code)
        return digest(self.version, content)

    def refuse_unused(self, reason: str, *keys: str) -> None:
        """Refuse any of the settings `keys` that was changed from its default, since `reason` leaves it no effect."""
        for key in keys:
            if getattr(self, key) != type(self).model_fields[key].default:
                raise ConfigError(f"this would do nothing, since {reason}. Remove it.", key)


class Images(DataSet):
    """A data set of images, which a backbone embeds."""

    channels: ClassVar[Literal[1, 3]] = 3
    inverted: ClassVar[bool] = False
    small: ClassVar[bool] = False  # whether a larger image_size would show nothing more
    compared_by_look: ClassVar[bool] = True  # otherwise, only images with the same bytes are copies

    image_size: ImageSize = 84
    resize: Resize = "stretch"
    """How an image becomes a square. `stretch` resizes all of it, and `crop` scales its shorter side and keeps the
    middle."""
    bits: Bits | None = None
    """How many bits of 16-bit files are in use. By default, it is the fewest that hold the data set's brightest
    value."""
    copies: Literal["saved_again", "identical"] = "saved_again"
    """What makes an image a copy of another. With `saved_again` it may be converted, rescaled or augmented by Roboflow,
    and with `identical` it must have the same pixels."""

    @property
    def preprocessing(self) -> Preprocessing:
        return Preprocessing(
            image_size=self.image_size, channels=self.channels, resize=self.resize, invert=self.inverted, bits=self.bits
        )

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.preprocessing.shape

    def decoder(self, *content: object) -> str:
        unusual: list[object] = []
        if self.resize != "stretch":
            unusual.append(self.resize)
        if self.bits not in (None, FULL_DEPTH):
            unusual.append(self.bits)
        return super().decoder(self.shape, *content, *unusual)

    def find_copies(self, contents: Contents) -> tuple[Contents, Items]:
        """Decode each image once, which also finds the depth of 16-bit files and refuses blank images."""
        if not self.compared_by_look:
            return super().find_copies(contents)

        found = survey.of(contents, self.cache_name, self.bits or FULL_DEPTH)
        if not found.has_deep_files:
            self.refuse_unused("no image has 16 bits", "bits")
        elif self.bits is None:
            # The depth changes the pixels, so start again now that it is known.
            deep = self.model_copy(update={"bits": found.bits_in_use(contents.library)})
            return deep.find_copies(deep.stored())
        found.refuse_blank(contents.library)

        originals = found.originals(contents.library, only_identical=self.copies == "identical")
        if self.copies == "saved_again":
            originals = augmented.joined(contents, originals)
        return replace(found.rehashed(contents), bits=self.bits), originals

    def as_found(self, contents: Contents) -> Self:
        return self.model_copy(update={"bits": contents.bits or self.bits})


class OnDisk(DataSet):
    """A data set that is read from files."""

    path: Path
    """Where the data lies, relative to the study file or, in a built-in study, to the working directory. `--data`
    replaces it."""

    @property
    def remedy_if_absent(self) -> str:
        return "Point path, or --data, at the data set's folder."

    def root(self) -> Path:
        """Return `path`, once it is known to be a folder."""
        # These use os.path, because Path raises if the name is too long.
        if self.path.name.lower().endswith(damage.ARCHIVES) and os.path.isfile(self.path):  # noqa: PTH113
            raise damage.still_packed(self.path)
        if not os.path.isdir(self.path):  # noqa: PTH112
            problem = "is not a folder" if os.path.exists(self.path) else "does not exist"  # noqa: PTH110
            raise ConfigError(f"{self.path} {problem}. {self.remedy_if_absent}", "path")
        return self.path


class Undivided(OnDisk):
    """A data set whose classes may come without a split. A seed then deals them to the three splits."""

    val_classes: Count | None = None
    """How many classes a seed deals to validation, if the data has no split. By default a fifth, and at least 2."""
    test_classes: Count | None = None
    """How many classes a seed deals to the test, if the data has no split. By default a fifth, and at least 2."""

    def deal(self, names: Sequence[str]) -> dict[SplitName, list[str]]:
        """Divide the classes `names` among the splits by `split_seed`."""
        fifth = max(2, len(names) // 5)
        val = self.val_classes or fifth
        test = self.test_classes or fifth
        if val + test >= len(names):
            raise ConfigError(
                f"{self.path} has {len(names)} classes, which leaves none to train on beside {val} for "
                f"validation and {test} for testing. Add classes, or point path at the folder that holds them.",
                "path",
            )
        return split_classes(names, val, test, self.split_seed)

    def arrange(self, contents: Contents, protocol: Protocol | None) -> Contents:
        if protocol == "long_tail":
            self.refuse_unused("long_tail trains on every class", "val_classes", "test_classes")
        return super().arrange(contents, protocol)

    def refuse_split_sizes(self) -> None:
        """Refuse `val_classes` and `test_classes`, for data that has a split of its own."""
        self.refuse_unused(f"{self.path} is already split", "val_classes", "test_classes")
