"""A table of plain text, which each format then escapes in its own way."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple


class Marked(NamedTuple):
    """A number with more to it than its text."""

    text: str
    bold: bool = False
    mark: str = ""  # a sign that the caption explains. It hangs outside the column, so that digits stay aligned.
    aside: str = ""  # in smaller type, after it


Line = list[str | Marked]
Block = tuple[str | None, list[Line]]  # lines, under a heading if the table has several blocks


@dataclass(frozen=True)
class Table:
    title: str
    caption: str
    header: list[str]
    blocks: list[Block]
    notes: list[str] = field(default_factory=list)
    left: tuple[int, ...] = (0,)  # the columns of words. The others are of numbers.


class Section(NamedTuple):
    title: str
    tables: list[Table]


def marked(entry: str | Marked) -> Marked:
    return Marked(entry) if isinstance(entry, str) else entry


def printed(value: float, *, fraction: bool = True, signed: bool = False) -> str:
    """A fraction in percent, or any other number as it is. Both show 0.0001."""
    sign = "+" if signed else ""
    text = f"{100 * value:{sign}z.2f}" if fraction else f"{value:{sign}z.4f}"
    return text.replace("-", "−")


def plus_minus(mean: float, ci95: float, *, fraction: bool = True, signed: bool = False) -> str:
    """An interval of 0 is left out: it shows that no seed differed, not that the mean is certain."""
    text = printed(mean, fraction=fraction, signed=signed)
    if math.isnan(ci95) or ci95 == 0:
        return text
    return f"{text} ± {printed(ci95, fraction=fraction)}"


def p_value(p: float) -> str:
    """Rounded up, so that it never looks more significant than it is."""
    if math.isnan(p):
        return "–"
    if p < 0.001:
        return "<0.001"
    return f"{math.ceil(round(1000 * p, 6)) / 1000:.3f}"
