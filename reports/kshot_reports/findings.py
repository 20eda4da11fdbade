"""All that a report is made from, as plain values. Their `repr` tells whether a report is still current."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

from kshot_reports.cell import Cell
from kshot_reports.grouping import grouped
from kshot_reports.released_tasks import RELEASED_TASKS
from kshot_reports.statistics import interval
from kshot_reports.task_facts import MetricFacts, Tasks, metric_of
from kshot_reports.words import count

if TYPE_CHECKING:
    from kshot_reports.published.comparison import Comparison

TRANSDUCTIVE = " (transductive)"  # ends the label of such a row, so that every table and figure shows it
FEWER_EPISODES = "A row whose label gives a number of episodes had only the first so many, and no more in its search."


def episodes_mark(episodes: int | None) -> str:
    """Follows the label of a row that had fewer test episodes than the study's."""
    return f" ({count(episodes, 'episode')})" if episodes else ""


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
    roc: dict[Cell, list[float]]  # the share of known queries accepted along with 0, 1, 2... unknown ones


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
    few_shot: list[str]
    superclasses: list[list[str]]
    positions: dict[str, Point]


class Costs(NamedTuple):
    """In seconds, and None if they were not recorded."""

    preparing: float | None  # of one seed's model and features
    episode: float | None


class Figure(NamedTuple):
    """A result from a paper."""

    value: float  # as it is printed there
    note: str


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
    details: Callable[[], Iterable[SeedDetails]] = field(default=tuple, repr=False)  # read only when asked for
    augmentation: Augmentation | None = None
    tests: dict[Cell, str] = field(default_factory=dict)  # what else makes a test hard, such as its unknown classes
    noise: str = ""  # on its support images
    transductive: bool = False  # such a row has more to go on, and competes only with its like
    imbalances: dict[str, float] = field(default_factory=dict)  # by task, for those whose queries are imbalanced
    fewer_episodes: int | None = None  # the number that it had, if the study's other rows had more
    costs: dict[Cell, Costs] = field(default_factory=dict)  # these two only for a ranking
    figures: dict[Cell, Figure] = field(default_factory=dict)

    @property
    def test_point(self) -> str:
        """Its place in the part of the grid that sweeps the test."""
        return repr([item for item in self.grid.items() if item[0].startswith("test.")])

    def was_asked(self, task: str) -> bool:
        """Whether its study tests it on this task, or would if the method could do it."""
        return any(cell.task == task for cell in (*self.values, *self.dashes))

    def condition(self, cell: Cell) -> str:
        """Rows compete only under the same one."""
        return f"{self.tests.get(cell)} {self.test_point}"

    def summary(self, cell: Cell) -> tuple[float, float, int]:
        """The mean, its interval, and the number of seeds that gave a value."""
        values = list(self.values[cell].values())
        return *interval(values), sum(map(math.isfinite, values))


class StudyText(NamedTuple):
    name: str
    text: str


@dataclass
class Findings:
    title: str
    description: str
    rows: list[Row]
    captions: dict[tuple[str, str], str]  # by data set and task: how the numbers were obtained
    problems: list[str]  # why the study is incomplete, if it is
    provenance: dict[str, str]
    baseline: str | None = None  # a method, or the label of one line; by default the first method
    winners: list[StudyText] = field(default_factory=list)  # study files that give these rows with no search
    published: "Comparison | None" = None  # if a row is on a benchmark of the papers
    tasks: Tasks = field(default_factory=RELEASED_TASKS.copy)
    trained_on: dict[str, str] = field(default_factory=dict)  # for each data set whose models trained on another
    ranking: bool = False  # whether a study asks for one

    def metric(self, cell: Cell) -> MetricFacts:
        return metric_of(self.tasks, cell)

    @cached_property
    def grid(self) -> list[str]:
        return list(dict.fromkeys(path for row in self.rows for path in row.grid))

    @property
    def datasets(self) -> list[str]:
        return list(dict.fromkeys(row.dataset for row in self.rows))

    @cached_property
    def _by_dataset(self) -> dict[str, list[Row]]:
        return grouped(self.rows, lambda row: row.dataset)

    def rows_of(self, dataset: str) -> list[Row]:
        return self._by_dataset.get(dataset, [])

    def lines_of(self, dataset: str) -> list[Row]:
        lines = grouped(self.rows_of(dataset), lambda row: row.line)
        return [_joined(rows) for rows in lines.values()]

    def cells(self, dataset: str, task: str) -> list[Cell]:
        every = (cell for row in self.rows_of(dataset) for cell in (*row.values, *row.dashes))
        return list(dict.fromkeys(cell for cell in every if cell.task == task))


def _joined(rows: list[Row]) -> Row:
    return replace(
        rows[0],
        label=rows[0].line,
        values={cell: values for row in rows for cell, values in row.values.items()},
        dashes={cell: reason for row in rows for cell, reason in row.dashes.items()},
        tests={cell: test for row in rows for cell, test in row.tests.items()},
        imbalances={task: value for row in rows for task, value in row.imbalances.items()},
        costs={cell: costs for row in rows for cell, costs in row.costs.items()},
        figures={cell: figure for row in rows for cell, figure in row.figures.items()},
        details=lambda: (seed for row in rows for seed in row.details()),
    )
