"""One picture of a data set: a row of images for each class, as a study sees them."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from kshot.errors import InputError
from kshot_trainables.data.glyphs import font_paths
from kshot_trainables.data.splits import SPLITS, Contents, Pixels
from kshot_trainables.files import atomic

_CLASSES_OF_A_SPLIT, _IMAGES_OF_A_CLASS = 24, 6
_TILE, _GAP, _CAPTION, _MARGIN = 64, 2, 20, 16
_ROW_WIDTH, _ROW_HEIGHT = _IMAGES_OF_A_CLASS * (_TILE + _GAP), _CAPTION + _TILE + _GAP


class Row(NamedTuple):
    split: str
    heading: str  # of its split's column
    caption: str
    items: list[int]


def _spread(count: int, most: int) -> list[int]:
    return np.linspace(0, count - 1, min(count, most)).round().astype(int).tolist()


def choose(contents: Contents) -> list[Row]:
    rows = []
    for split in SPLITS:
        classes = [*contents.splits[split].classes.items()]
        chosen = _spread(len(classes), _CLASSES_OF_A_SPLIT)
        heading = f"{split}: {f'{len(chosen)} of ' * (len(chosen) < len(classes))}{len(classes):,} classes"
        for name, items in map(classes.__getitem__, chosen):
            caption = f"{' '.join(name.split())} ({len(items):,})"
            rows.append(Row(split, heading, caption, items[_spread(len(items), _IMAGES_OF_A_CLASS)].tolist()))
    return rows


def tile(pixels: Pixels) -> Image.Image:
    image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels).convert("RGB")
    return image.resize((_TILE, _TILE), Image.Resampling.BICUBIC)


def write(path: Path, rows: list[Row], tiles: dict[int, Image.Image]) -> None:
    """An image that has no tile could not be read, and is crossed out."""
    columns = [[row for row in rows if row.split == split] for split in SPLITS]
    top = _MARGIN + 2 * _CAPTION
    size = _MARGIN + len(columns) * (_ROW_WIDTH + _MARGIN), top + max(map(len, columns)) * _ROW_HEIGHT + _MARGIN
    sheet = Image.new("RGB", size, "white")
    draw, plain, bold = (
        ImageDraw.Draw(sheet),
        *(ImageFont.truetype(f, n) for f, n in zip(font_paths(), (12, 16), strict=False)),
    )
    for at, column in enumerate(columns):
        left = _MARGIN + at * (_ROW_WIDTH + _MARGIN)
        draw.text((left, _MARGIN), column[0].heading, "black", bold)
        for number, row in enumerate(column):
            y, caption = top + number * _ROW_HEIGHT, row.caption[-200:]
            while plain.getlength(caption) > _ROW_WIDTH:
                caption = f"…{caption[2:]}"
            draw.text((left, y + 4), caption, "black", plain)
            for place, item in enumerate(row.items):
                x0, y0 = left + place * (_TILE + _GAP), y + _CAPTION
                if item in tiles:
                    sheet.paste(tiles[item], (x0, y0))
                else:
                    draw.line([(x0, y0), (x0 + _TILE, y0 + _TILE), (x0, y0 + _TILE), (x0 + _TILE, y0)], "red", 2)
    try:
        with atomic(path) as partial:
            sheet.save(partial, "PNG")
    except OSError as error:
        raise InputError(f"{path} cannot be written ({error.strerror}). Name another with --sheet.") from None
