"""The one table of methods by data sets."""

from kshot_reports.analysis.cells import main_cells
from kshot_reports.analysis.comparisons import Standing, standings
from kshot_reports.analysis.leagues import by_league
from kshot_reports.cell import Cell
from kshot_reports.findings import FEWER_EPISODES, Findings, Row
from kshot_reports.grouping import grouped
from kshot_reports.tables import scores
from kshot_reports.tables.table import Block, Line, Table
from kshot_reports.words import task_name

TITLE = "Methods by data sets"

Column = tuple[str, int]  # a data set, and a number of shots
Place = tuple[str, Cell]  # a data set, and a cell of its own table


def table(findings: Findings) -> Table | None:
    """The main metric of each task, with a column for each data set and number of shots. None for one data set."""
    if len(findings.datasets) < 2:
        return None
    lines = {dataset: findings.lines_of(dataset) for dataset in findings.datasets}
    standing: dict[Place, dict[str, Standing]] = {}
    for dataset, task in findings.captions:
        for cell in main_cells(findings.tasks, findings.cells(dataset, task)):
            higher_is_better = findings.metric(cell).higher_is_better
            standing[dataset, cell] = standings(lines[dataset], cell, higher_is_better=higher_is_better)
    columns = list(dict.fromkeys((dataset, cell.shot) for dataset, cell in standing))

    blocks: list[Block] = []
    for heading, places in grouped(standing, lambda place: _heading(findings, place[1])).items():
        cells = {(dataset, cell.shot): cell for dataset, cell in places}
        measured = [line for dataset, cell in places for line in lines[dataset] if cell in line.values]
        for league, members in by_league(measured, places[0][1].task).items():
            methods = grouped(members, lambda line: line.label).values()
            blocks.append(
                (f"{heading}, {league.name}", [_line(findings, rows, columns, cells, standing) for rows in methods])
            )

    every = [line for of_a_dataset in lines.values() for line in of_a_dataset]
    header = ["Method", *(f"{dataset}, {shot}-shot" if shot else dataset for dataset, shot in columns)]
    return Table(TITLE, _caption(findings, every, standing), header, blocks)


def _heading(findings: Findings, cell: Cell) -> str:
    """A protocol's number of ways differs between data sets, so it is left out."""
    has_a_way = cell.way and not findings.tasks[cell.task].all_classes
    way = f"{cell.way}-way " if has_a_way else ""
    return f"{way}{task_name(cell.task)}, {findings.metric(cell).heading}"


def _line(
    findings: Findings,
    rows: list[Row],
    columns: list[Column],
    cells: dict[Column, Cell],
    standing: dict[Place, dict[str, Standing]],
) -> Line:
    """`rows` are one method's on each data set, and `cells` are those of the block."""
    label = rows[0].label
    on_dataset = {row.dataset: row for row in rows}
    line: Line = [label]
    for dataset, shot in columns:
        cell = cells.get((dataset, shot))
        if cell and dataset in on_dataset:
            line.append(
                scores.result(on_dataset[dataset], cell, findings.metric(cell), standing[dataset, cell].get(label))
            )
        else:
            line.append("–")
    return line


def _caption(findings: Findings, lines: list[Row], standing: dict[Place, dict[str, Standing]]) -> str:
    cells = list(dict.fromkeys(cell for _, cell in standing))
    sentences = scores.legend(lines, cells, list(standing.values()), scores.unit_of(findings, cells), apart=True)
    lower = dict.fromkeys(findings.metric(cell).heading for cell in cells if not findings.metric(cell).higher_is_better)
    sentences += [f"Lower is better for {heading}." for heading in lower]
    for dataset, trainer in findings.trained_on.items():
        sentences.append(f"The models for {dataset} are trained, validated and searched on {trainer}.")
    if any(line.fewer_episodes for line in lines):
        sentences.append(FEWER_EPISODES)
    return " ".join([*sentences, "Each data set's own tables say how its numbers were obtained, and explain a dash."])
