from pathlib import Path
from typing import ClassVar, Literal

from PIL import Image, UnidentifiedImageError

from kshot_trainables.data.benchmark import Benchmark, Size
from kshot_trainables.data.classes import Classes, class_folders, read_classes
from kshot_trainables.data.decoding import Box
from kshot_trainables.data.splits import Contents, SplitName
from kshot_trainables.settings import Refusal, some

_SPLIT_BY_POSITION: tuple[SplitName, ...] = ("train", "val", "train", "test")
_NOTES = {
    "none": "CUB's images are whole.",
    "boxes": "CUB's images are cropped to the bird, which makes the task easier.",
    "already": "CUB's images were supplied cropped to the bird, which makes the task easier.",
    None: "Whether CUB's images are whole or cropped is not known: state it with the setting crop.",
}


class Cub(Benchmark):
    """CUB-200-2011 (Wah et al. 2011) in the usual 100 / 50 / 50 split, whole or cropped to the bird."""

    published: ClassVar[dict[SplitName, Size]] = {
        "train": Size(100, 5_885, smallest=44),
        "val": Size(50, 2_950, smallest=41),
        "test": Size(50, 2_953, smallest=48),
    }
    crop: Literal["none", "boxes", "already"] | None = None

    def read(self) -> Contents:
        root = next(
            (folder for folder in (self.root() / "CUB_200_2011", self.path) if (folder / "images").is_dir()), None
        )
        if root is None:
            raise Refusal(f"{self.path} has no images/ folder. Point path at CUB_200_2011, which has one.", "path")
        ignored: list[Path] = []
        classes = class_folders(root / "images", ignored)
        if len(classes) < len(_SPLIT_BY_POSITION):
            raise Refusal(f"{root / 'images'} has only {len(classes)} class folders. Unpack all of CUB.", "path")
        files: dict[SplitName, Classes] = {"train": {}, "val": {}, "test": {}}
        for position, (name, paths) in enumerate(classes.items()):
            files[_SPLIT_BY_POSITION[position % 4]][name] = paths
        every = [path for paths in classes.values() for path in paths]
        boxes = (lambda paths: [*map(_boxes(root, paths).__getitem__, paths)]) if self.crop == "boxes" else None
        return Contents(read_classes(self, files, boxes), ignored, _NOTES[self.crop or _evident_crop(root, every)])


def _boxes(root: Path, paths: list[str]) -> dict[str, Box]:
    def table(name: str) -> dict[str, str]:
        lines = (root / name).read_text(encoding="utf-8-sig").splitlines()
        return dict(line.strip().split(maxsplit=1) for line in lines if line.strip())

    try:
        names, boxes = table("images.txt"), {}
        for number, text in table("bounding_boxes.txt").items():
            left, top, width, height = map(float, text.split())
            boxes[str(root / "images" / names[number])] = (left, top, left + width, top + height)
    except (OSError, ValueError, KeyError) as error:
        raise Refusal(
            f"CUB's images.txt and bounding_boxes.txt cannot be read in {root} ({error}). Restore them or, if the "
            "images are cropped, write crop: already.",
            "crop",
        ) from error
    if missing := [path for path in paths if path not in boxes]:
        raise Refusal(f"{len(missing)} images have no box: {some(missing)}. Restore CUB's lists.", "crop")
    return boxes


def _evident_crop(root: Path, paths: list[str]) -> Literal["none", "already"] | None:
    """For the report only. The official boxes fit the official images, and no resized copy of them."""
    try:
        boxes, fits = _boxes(root, paths), []
        for path in paths[:: max(1, len(paths) // 50)]:
            with Image.open(path) as image:
                fits.append(boxes[path][2] <= image.width + 1 and boxes[path][3] <= image.height + 1)
        if sum(fits) > 0.9 * len(fits):
            return "none"
    except (Refusal, UnidentifiedImageError):
        pass
    return "already" if "cropped" in root.name.lower().replace("uncropped", "") else None
