"""A figure as plain values."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from kshot_reports.findings import Row
from kshot_reports.statistics import interval

MOST_SERIES = 20  # ten colours, solid and dashed

Look = Literal["line", "joined", "steps", "level", "dots", "faint", "interval", "thin", "crosses", "stars"]


class Series(NamedTuple):
    look: Look
    colour: int | None  # None is grey
    x: Sequence[float]
    y: Sequence[float]
    spread: Sequence[float] = ()  # half the width of a band along y or, for an interval, of a bar along x


class Key(NamedTuple):
    """An entry of the legend."""

    label: str
    colour: int | None
    look: Look = "line"


@dataclass(frozen=True)
class Panel:
    title: str
    xlabel: str
    ylabel: str
    series: list[Series]
    xticks: dict[float, str] | None = None
    rows: list[str] | None = None  # names for y = 0, 1, 2..., from the top
    log: bool = False  # of x
    whole: bool = False  # x takes whole numbers
    xlimits: tuple[float, float] | None = None
    bare: bool = False  # its coordinates mean nothing
    notes: list[tuple[str, float, float]] = field(default_factory=list)


@dataclass(frozen=True)
class Chart:
    name: str
    caption: str
    panels: list[Panel]
    legend: list[Key] = field(default_factory=list)
    height: float = 1.7  # of a panel, in inches
    columns: int | None = None


def band(points: Iterable[Sequence[float]], scale: float = 100) -> tuple[list[float], list[float]]:
    """The mean and the 95% interval of each point's seeds."""
    found = [interval(seeds) for seeds in points]
    return [scale * mean for mean, _ in found], [scale * half for _, half in found]


def one_each(rows: Iterable[Row], key: Callable[[Row], object]) -> list[Row]:
    first: dict[object, Row] = {}
    for row in rows:
        first.setdefault(key(row), row)
    return list(first.values())


def few(rows: list[Row], most: int = 10) -> tuple[list[Row], str]:
    """As many as a panel can show, and a sentence for the caption if that is not all."""
    shown = rows if len(rows) <= most else one_each(rows, lambda row: row.method)
    note = " Of the grid, only each method's first point is drawn." if len(shown) < len(rows) else ""
    return shown[:MOST_SERIES], note + beyond(len(shown), MOST_SERIES, "rows")


def beyond(number: int, most: int, what: str) -> str:
    return f" Only the first {most} of {number} {what} are drawn." if number > most else ""


def legend(rows: list[Row], panels: list[Panel], look: Look = "line") -> list[Key]:
    """Of the rows that were drawn, where a row's place in the list is its colour."""
    drawn = {series.colour for panel in panels for series in panel.series}
    return [Key(row.label, at, look) for at, row in enumerate(rows) if at in drawn]
