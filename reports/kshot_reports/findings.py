"""All that a report is made from, as plain values."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import pandas as pd

from kshot_reports.statistics import interval

_KEYS = ["dataset", "method", "task", "way", "shot", "metric"]


class Cell(NamedTuple):
    task: str
    way: int
    shot: int
    metric: str


class Trial(NamedTuple):
    number: int
    state: str
    score: float | None
    params: dict[str, Any]
    settings: str  # the parameters as text
    cause: str | None


@dataclass
class Search:
    objective: str
    trials: list[Trial]
    winner: int | None


class SeedDetails(NamedTuple):
    seed: int
    episodes: dict[Cell, list[float]]
    classes: dict[Cell, list[tuple[str, int, int]]]  # a class's name, its right answers and its queries


Point = tuple[float, float]


class Clouds(NamedTuple):
    real: list[Point]
    seeds: list[Point]
    generated: list[Point]


@dataclass
class Augmentation:
    """An augmenter at work in one test episode, by class name."""

    seed: int
    cell: Cell
    clouds: dict[str, Clouds]
    few_shot: set[str]
    superclasses: list[list[str]]
    positions: dict[str, Point]


@dataclass
class Row:
    """A method on a data set, at one point of the grid."""

    dataset: str
    method: str
    label: str
    line: str  # rows with the same one share a line of the tables: a method that has a model for each number of shots
    grid: dict[str, Any]
    values: dict[Cell, dict[int, float]]  # by seed; NaN where a seed is missing
    dashes: dict[Cell, str]  # what the method cannot do, and why
    settings: dict[str, str]
    curves: dict[int, dict[str, list[tuple[int, float]]]] = field(default_factory=dict)  # by seed and name
    search: Search | None = None
    details: Callable[[], Iterable[SeedDetails]] = tuple  # read only when asked for
    augmentation: Augmentation | None = None

    def summary(self, cell: Cell) -> tuple[float, float, int]:
        """The mean, its interval, and the number of seeds that gave a value."""
        values = list(self.values[cell].values())
        return *interval(values), sum(map(math.isfinite, values))


@dataclass
class Findings:
    title: str
    description: str
    rows: list[Row]
    captions: dict[tuple[str, str], str]  # by data set and task: how the numbers were obtained
    problems: list[str]  # why the study is incomplete, if it is
    provenance: dict[str, str]

    @property
    def grid(self) -> list[str]:
        return list(dict.fromkeys(path for row in self.rows for path in row.grid))

    def rows_of(self, dataset: str) -> list[Row]:
        return [row for row in self.rows if row.dataset == dataset]

    def lines_of(self, dataset: str) -> list[Row]:
        lines: dict[str, Row] = {}
        for row in self.rows_of(dataset):
            line = lines.get(row.line, row)
            lines[row.line] = replace(
                line, label=row.line, values=line.values | row.values, dashes=line.dashes | row.dashes
            )
        return list(lines.values())

    def cells(self, dataset: str, task: str) -> list[Cell]:
        every = (cell for row in self.rows_of(dataset) for cell in (*row.values, *row.dashes))
        return list(dict.fromkeys(cell for cell in every if cell.task == task))

    def minus(self, baseline: str) -> "Findings":
        """Each row less the line `baseline` of its data set, seed by seed. A seed that only one has is missing."""
        rows = []
        for dataset in dict.fromkeys(row.dataset for row in self.rows):
            base = next((line.values for line in self.lines_of(dataset) if line.label == baseline), {})
            for row in (row for row in self.rows_of(dataset) if row.line != baseline):
                values = {
                    cell: {s: own.get(s, math.nan) - base[cell].get(s, math.nan) for s in own | base[cell]}
                    for cell, own in row.values.items()
                    if cell in base
                }
                rows.append(replace(row, values=values))
        return replace(self, rows=rows)

    def seeds(self) -> pd.DataFrame:
        lines = [(row, [*cell, *item]) for row in self.rows for cell in row.values for item in row.values[cell].items()]
        return self._frame(lines, ["seed", "value"])

    def summary(self) -> pd.DataFrame:
        lines = [(row, [*cell, *row.summary(cell)]) for row in self.rows for cell in row.values]
        return self._frame(lines, ["mean", "ci95", "seeds"])

    def episodes(self) -> pd.DataFrame:
        lines = [
            (row, [*cell, seed, range(len(values)), values])
            for row in self.rows
            for seed, episodes, _ in row.details()
            for cell, values in episodes.items()
        ]
        frame = self._frame(lines, ["seed", "episode", "value"]).explode(["episode", "value"], ignore_index=True)
        return frame.astype({"episode": int, "value": float})

    def classes(self) -> pd.DataFrame:
        lines = [
            (row, [*cell, seed, name, queries, right / queries if queries else math.nan])
            for row in self.rows
            for seed, _, classes in row.details()
            for cell, counts in classes.items()
            for name, right, queries in counts
        ]
        return self._frame(lines, ["seed", "class", "queries", "value"])

    def _frame(self, lines: list[tuple[Row, list[Any]]], columns: list[str]) -> pd.DataFrame:
        frame = pd.DataFrame([[row.dataset, row.method, *line] for row, line in lines], columns=_KEYS + columns)
        for path in self.grid:
            # Objects, so that a method without the setting does not turn the others' 20 into 20.0.
            frame[path] = pd.Series([row.grid.get(path) for row, _ in lines], dtype=object)
        return frame
