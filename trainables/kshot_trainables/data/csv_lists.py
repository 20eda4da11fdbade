"""Lists that give each image file its class, as a program or a spreadsheet saves them."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from kshot_trainables.data import damage, images
from kshot_trainables.data.splits import SPLIT_WORDS, SplitName, split_in_name
from kshot_trainables.settings import Refusal, choose_from, some

SUFFIXES = (".csv", ".tsv")
_FILE_WORDS = ("filename", "filepath", "imagepath", "path", "file", "imagename", "image", "imageid", "img", "id")
_LABEL_WORDS = (
    "label",
    "labels",
    "labelname",
    "class",
    "classname",
    "classid",
    "category",
    "species",
    "breed",
    "target",
)
_SPLIT_WORDS = ("split", "set", "subset", "partition")
# How programs and spreadsheets write that a value is missing. As a class, it would gather unrelated images.
_NO_VALUE = re.compile(r"|NA|NaN|nan|NULL|null|<NA>|#?N/A|n/a|#[A-Z/0]+[!?]")
_CONTROL = re.compile(r"[\x00-\x1f\x7f]")
_TOP = 50  # rows, among which are the header and the first images

Rows = list[tuple[int, list[str]]]  # a line's number, and its cells


class Entry(NamedTuple):
    file: str
    label: str
    split: SplitName | None
    line: int


class _Columns(NamedTuple):
    header: list[str]
    first: int  # the position of the first row below it
    file: int
    label: int
    split: int | None


def text_of(path: Path) -> str:
    if cause := damage.of_file(path):
        raise Refusal(f"{path} cannot be used: {cause}. Save it again.", "lists")
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise Refusal(f"{path} is not UTF-8 text. Save it as CSV UTF-8.", "lists") from None


def split_of(path: Path) -> SplitName | None:
    return split_in_name(path.stem) or SPLIT_WORDS.get(path.parent.name.lower())


def _word(cell: str) -> str:
    return re.sub(r"[\W_]", "", cell).lower()


def _rows(text: str, mark: str, *, strict: bool = False) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text), delimiter=mark, skipinitialspace=True, strict=strict)
    for row in reader:
        if any(cells := [cell.strip() for cell in row]):
            yield reader.line_num, cells


def _table(path: Path) -> Rows:
    """Names may hold commas, so the separator is the one that cuts out the most images' names."""
    text = text_of(path)

    def merit(mark: str) -> tuple[int, int]:
        cut = [cells for _, cells in islice(_rows(text, mark), _TOP) if sum(map(bool, cells)) > 1]
        return sum(any(map(images.is_image, cells)) for cells in cut), len(cut)

    try:
        return list(_rows(text, max(",;\t|", key=merit), strict=True))
    except csv.Error as error:
        raise Refusal(f"{path} is not CSV ({error}). Check its quotation marks.", "lists") from None


def _columns(path: Path, rows: Rows, label_column: str | None) -> _Columns:
    """Titles above the header are passed over. The column of files is known by what it holds, if not by its name."""
    top = [cells for _, cells in rows[:_TOP]]
    start = next((at for at, cells in enumerate(top) if any(map(images.is_image, cells))), None)
    wide = [at for at, cells in enumerate(top[:start]) if sum(map(bool, cells)) > 1]
    named = [at for at in wide if {*map(_word, top[at])} & {*_FILE_WORDS, *_LABEL_WORDS}]
    if start is None and not named:
        raise Refusal(f"{path} names no images. Give it the columns filename and label.", "lists")
    at = named[0] if start is None else (named or wide or [-1])[-1]
    header, body = top[at] if at >= 0 else [], top[at + 1 if at >= 0 else start :]
    if not body:
        raise Refusal(f"{path} has no rows below its header. List the images there.", "lists")
    words = [*map(_word, header)]
    holding = Counter(column for cells in body for column, cell in enumerate(cells) if images.is_image(cell))
    by_name = [words.index(word) for word in _FILE_WORDS if word in words]
    if not (holding or by_name):
        raise Refusal(f"{path} has no column of image files. Name it filename.", "lists")
    # Of a name and a path, the path says more.
    file = max(holding, key=lambda c: (holding[c], sum(len("".join(row[c : c + 1])) for row in body)), default=None)
    file = by_name[0] if file is None else file
    split = next(
        (words.index(word) for word in _SPLIT_WORDS if word in words and word != _word(label_column or "")), None
    )
    others = sorted({column for cells in body for column, cell in enumerate(cells) if cell} - {file, split})
    return _Columns(header, len(top) - len(body), file, _label(path, header, others, label_column), split)


def _label(path: Path, header: list[str], others: list[int], asked: str | None) -> int:
    wanted = [[_word(asked)]] if asked else [_LABEL_WORDS[:1], _LABEL_WORDS]
    choices = [[column for column, cell in enumerate(header) if _word(cell) in words] for words in wanted]
    if asked and not choices[0]:
        raise Refusal(f"{path} has no column {asked!r}. {choose_from(asked, filter(None, header))}", "label_column")
    if len(columns := next(filter(None, [*choices, others]), [])) == 1:
        return columns[0]
    if not columns:
        raise Refusal(f"{path} has no column of classes. Add one named label, or name another list.", "lists")
    names = [repr(header[column]) for column in columns if header[column : column + 1]]
    remedy = f"Name one of {some(names, 8)} here." if len(set(names)) > 1 else "Give it a header with one label."
    raise Refusal(f"{len(columns)} columns of {path} could hold the classes. {remedy}", "label_column")


def _refuse_spills(path: Path, rows: Rows, columns: _Columns) -> None:
    """A comma in a name would cut it short. FEAT's lists do outrun their header, but evenly and with numbers."""
    width = len(columns.header) or max(columns.file, columns.label) + 1
    even = len({len(cells) for _, cells in rows}) == 1
    for line, cells in rows:
        if any(cells[width:]) and not (even and "".join(cells[width:]).isdecimal()):
            raise Refusal(
                f"{path}, line {line}, has {len(cells)} cells for {width} columns. Put quotation marks around a name "
                "that holds the separator.",
                "lists",
            )


def read(path: Path, label_column: str | None = None) -> list[Entry]:
    rows = _table(path)
    columns = _columns(path, rows, label_column)
    rows = [(line, cells) for line, cells in rows[columns.first :] if cells != columns.header]
    _refuse_spills(path, rows, columns)
    entries, split, width = [], split_of(path), max(columns.file, columns.label, columns.split or 0) + 1
    for line, cells in rows:
        cells += [""] * (width - len(cells))
        if columns.split is not None and not (split := SPLIT_WORDS.get(cells[columns.split].lower())):
            raise Refusal(
                f"{path}, line {line}: {cells[columns.split]!r} is no split. Write train, val or test.", "lists"
            )
        if _CONTROL.search(cells[columns.file] + cells[columns.label]):
            raise Refusal(f"{path}, line {line}, has a line break or a control character. Remove it.", "lists")
        label = images.canonical(cells[columns.label].replace("\xa0", " "))
        entries.append(Entry(cells[columns.file], label, split, line))
    if blank := [f"line {entry.line}" for entry in entries if not entry.file or _NO_VALUE.fullmatch(entry.label)]:
        raise Refusal(
            f"{len(blank):,} of the {len(entries):,} rows of {path} lack a file or a class: {some(blank)}. Fill them "
            "in, or remove them.",
            "lists",
        )
    return entries
