import re
from functools import partial
from pathlib import Path
from typing import ClassVar

import numpy as np

from kshot_trainables.data import images
from kshot_trainables.data.source import (
    SPLITS,
    Contents,
    ImageSize,
    OnDisk,
    Pixels,
    Split,
    SplitName,
    refuse_shared_classes,
    some,
)
from kshot_trainables.settings import Refusal

_HALVES = ("images_background", "images_evaluation")

Listed = list[tuple[str, int]]  # (alphabet/character, quarter turns)


class Omniglot(OnDisk):
    """Omniglot (Lake et al. 2015) in the split of Vinyals et al., each rotation of a character being a class."""

    channels: ClassVar[int] = 1
    image_size: ImageSize = 28

    def scan(self) -> Contents:
        listed = {split: self._read_list(split) for split in SPLITS}
        refuse_shared_classes({split: [character for character, _ in rows] for split, rows in listed.items()})
        ignored: list[Path] = []
        return Contents({split: self._split(rows, ignored) for split, rows in listed.items()}, ignored)

    def _read_list(self, split: SplitName) -> Listed:
        path = self.root() / "splits" / "vinyals" / f"{split}.txt"
        if not path.is_file():
            raise Refusal(
                f"{path} does not exist. Omniglot's folder holds {_HALVES[0]}/, {_HALVES[1]}/ and "
                "splits/vinyals/, whose lists are in data/omniglot/ of GitHub's jakesnell/prototypical-networks.",
                "path",
            )
        rows = set()
        for number, line in enumerate(path.read_text(encoding="utf-8-sig", errors="replace").splitlines(), 1):
            if match := re.fullmatch(r"([^/]+/[^/]+)/rot(000|090|180|270)", line.strip()):
                rows.add((match[1], int(match[2]) // 90))
            elif line.strip():
                raise Refusal(f"{path}, line {number}, is not like Greek/character01/rot090. Restore it.", "path")
        if not rows:
            raise Refusal(f"{path} is empty. Restore it.", "path")
        return sorted(rows)

    def _split(self, rows: Listed, ignored: list[Path]) -> Split:
        files = {}
        for character in dict(rows):
            folders = [folder for half in _HALVES if (folder := self.path / half / character).is_dir()]
            files[character] = images.find_images(folders[0], ignored) if folders else []
        if missing := [character for character, paths in files.items() if not paths]:
            raise Refusal(
                f"{len(missing)} listed characters have no images in {self.path}: {some(missing)}. Unpack both "
                f"{_HALVES[0]} and {_HALVES[1]} there.",
                "path",
            )
        hashes = {character: [images.hash_file(path) for path in paths] for character, paths in files.items()}
        return Split(
            names=[f"{character}/rot{90 * turns:03}" for character, turns in rows],
            counts=[len(files[character]) for character, _ in rows],
            fingerprint=self.fingerprint("omniglot", images.VERSION, [(hashes[c], turns) for c, turns in rows]),
            decode=partial(_decode, rows, files),
        )


def _decode(rows: Listed, files: dict[str, list[str]], into: Pixels) -> None:
    paths = [path for members in files.values() for path in members]
    upright = np.empty((len(paths), *into.shape[1:]), np.uint8)
    images.decode_files(paths, upright)
    ends = np.cumsum([len(members) for members in files.values()])
    bright_ink = dict(zip(files, np.split(255 - upright, ends[:-1]), strict=True))
    np.concatenate([np.rot90(bright_ink[character], turns, (1, 2)) for character, turns in rows], out=into)
