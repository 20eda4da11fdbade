"""A leaderboard: the rows that compete with each other, best first, with their published figures and their costs."""

import math
from collections.abc import Iterator
from dataclasses import replace
from statistics import fmean

from kshot_reports.analysis.cells import main_cells
from kshot_reports.analysis.comparisons import standings
from kshot_reports.analysis.leagues import by_league
from kshot_reports.cell import Cell
from kshot_reports.findings import Findings, Row, episodes_mark
from kshot_reports.grouping import grouped
from kshot_reports.tables import scores
from kshot_reports.tables.table import Line, Table
from kshot_reports.words import distinct_names, shape_name, task_name

_COSTS = (
    "Preparing is the seconds that one seed takes to train, embed and fit, without the search, pre-training and any "
    "distillation. Episode is the milliseconds for one test episode. Both are medians over seeds, of CPU time or, on "
    "a GPU, of wall time. A stage that rows share counts in each."
)
_PUBLISHED = "Published figures are as the study file gives them, and may come from other backbones and training."


def tables(findings: Findings) -> list[Table]:
    """One for each data set, task, number of ways and set of rivals."""
    found = [table for dataset, task in findings.captions for table in _of_a_task(findings, dataset, task)]
    titles = distinct_names(table.title for table in found)  # merged folders may differ in a way that no label shows
    return [replace(table, title=title) for table, title in zip(found, titles, strict=True)]


def _of_a_task(findings: Findings, dataset: str, task: str) -> Iterator[Table]:
    by_way = grouped(main_cells(findings.tasks, findings.cells(dataset, task)), lambda cell: cell.way)
    for way, cells in by_way.items():
        lines = [line for line in findings.lines_of(dataset) if line.values.keys() & cells]
        for league, members in by_league(lines, task).items():
            for rivals in _by_test(members, cells):
                words = [f"{dataset}: {task_name(task)} ranking", league.name]
                if len(by_way) > 1:
                    words.append(f"{way}-way")
                words += [f"{path}={value}" for path, value in rivals[0].grid.items() if _names_a_test(path)]
                yield _table(findings, ", ".join(words), rivals, cells, scores.unlike_tests(members, cells))


def _by_test(lines: list[Row], cells: list[Cell]) -> list[list[Row]]:
    def condition(line: Row) -> str:
        return line.condition(next(cell for cell in cells if cell in line.values))

    return list(grouped(lines, condition).values())


def _names_a_test(path: str) -> bool:
    """The league's name has the imbalance already."""
    return path.startswith("test.") and path != "test.imbalance"


def _table(findings: Findings, title: str, rivals: list[Row], cells: list[Cell], notes: list[str]) -> Table:
    metric = findings.metric(cells[0])
    places = [standings(rivals, cell, higher_is_better=metric.higher_is_better) for cell in cells]
    has_figures = any(cell in line.figures for line in rivals for cell in cells)
    lines = []
    for line in _best_first(rivals, cells, higher_is_better=metric.higher_is_better):
        entries: Line = [_name(line)]
        for cell, standing in zip(cells, places, strict=True):
            entries.append(scores.result(line, cell, metric, standing.get(line.label)))
        entries += _costs(line, cells)
        if has_figures:
            entries += _published(line, cells)
        lines.append(entries)

    header = ["Method", *map(shape_name, cells), "Preparing (s)", "Episode (ms)"]
    opening = [f"{metric.heading}, best first{' by the mean of its columns' if len(cells) > 1 else ''}."]
    opening += [*scores.legend(rivals, cells, places, scores.unit_of(findings, cells)), _COSTS]
    if len(cells) > 1:
        opening.append("A cost is the mean over the numbers of shots.")
    left: tuple[int, ...] = (0,)
    if has_figures:
        header += [*(f"Published {cell.shot}-shot" if cell.shot else "Published" for cell in cells), "Source"]
        opening.append(_PUBLISHED)
        left = (0, len(header) - 1)
    caption = scores.caption(findings, rivals[0].dataset, cells[0].task, *opening)
    return Table(title, caption, header, [(None, lines)], scores.dashes(rivals, cells) + notes, left)


def _best_first(lines: list[Row], cells: list[Cell], *, higher_is_better: bool) -> list[Row]:
    """A line that lacks a result comes last, since the mean of its others would be that of an easier or harder test."""

    def place(line: Row) -> float:
        mean = fmean(line.summary(cell)[0] if cell in line.values else math.nan for cell in cells)
        if math.isnan(mean):
            return math.inf
        return -mean if higher_is_better else mean

    return sorted(lines, key=place)


def _name(line: Row) -> str:
    """Its label, without what the table's title says of all its lines."""
    settings = ", ".join(f"{path}={value}" for path, value in line.grid.items() if not path.startswith("test."))
    label = f"{line.method} ({settings})" if settings else line.method
    return label + episodes_mark(line.fewer_episodes)


def _costs(line: Row, cells: list[Cell]) -> list[str]:
    costs = [line.costs[cell] for cell in cells if cell in line.values and cell in line.costs]
    return [_time([each.preparing for each in costs], 1), _time([each.episode for each in costs], 1000)]


def _time(seconds: list[float | None], scale: float) -> str:
    """The mean, to two digits, which is as far as a time repeats."""
    known = [value for value in seconds if value is not None]
    if not known or len(known) < len(seconds):
        return "–"
    rounded = float(f"{scale * fmean(known):.2g}")
    return f"{rounded:,.4f}".rstrip("0").removesuffix(".")


def _published(line: Row, cells: list[Cell]) -> list[str]:
    """A figure for each cell, and then their note. A paper gives all of a row's to the same number of decimals."""
    figures = [line.figures.get(cell) for cell in cells]
    note = next((figure.note for figure in figures if figure), "")
    decimals = max([1, *(len(f"{figure.value:g}".partition(".")[2]) for figure in figures if figure)])
    return [*(f"{figure.value:.{decimals}f}".replace("-", "−") if figure else "–" for figure in figures), note]
