"""The tables of results and of differences, laid out as the papers lay theirs out."""

import math
from collections.abc import Callable

from kshot_reports.analysis.comparisons import Contrast, Standing, standings
from kshot_reports.analysis.leagues import by_league
from kshot_reports.cell import Cell
from kshot_reports.findings import TRANSDUCTIVE, Findings, Row
from kshot_reports.grouping import grouped
from kshot_reports.statistics import ALPHA, deviation
from kshot_reports.tables.table import Block, Marked, Table, p_value, plus_minus
from kshot_reports.task_facts import MetricFacts
from kshot_reports.words import count, listing, shape_name, task_name

_MARKS: dict[Standing | None, str] = {"not separable": "†", "untested": "‡"}


def caption(findings: Findings, dataset: str, task: str, *opening: str) -> str:
    """The `opening` sentences, how the numbers were obtained, and what the metrics are."""
    metrics = _metrics(findings, findings.cells(dataset, task))
    sentences = [*opening, findings.captions[dataset, task], findings.tasks[task].note]
    sentences += [metric.note for metric in metrics]
    if lower := [metric.heading for metric in metrics if not metric.higher_is_better]:
        sentences.append(f"Lower is better for {listing(lower)}.")
    if any(row.transductive for row in findings.rows_of(dataset)):
        sentences.append("A transductive method sees all queries of an episode at once, and the others one at a time.")
    return " ".join(filter(None, sentences))


def _metrics(findings: Findings, cells: list[Cell]) -> list[MetricFacts]:
    return list({cell.metric: findings.metric(cell) for cell in cells}.values())


def unit_of(findings: Findings, cells: list[Cell], of_fractions: str = "in percent") -> str:
    """Such as "in percent, except for Log-loss"."""
    metrics = _metrics(findings, cells)
    others = [metric.heading for metric in metrics if not metric.fraction]
    if len(others) == len(metrics):
        return "in the metric's own unit"
    return f"{of_fractions}, except for {listing(others)}" if others else of_fractions


def _over(seeds: set[int], what: str) -> str:
    if max(seeds, default=0) < 2:
        return f"{what}, from one seed, so there is no interval."
    return f"{what}: mean ± 95% interval (Student's t) over {' or '.join(map(str, sorted(seeds)))} seeds."


def _laid_out(
    findings: Findings, dataset: str, task: str, lines: list[Row], entry: Callable[[Row, Cell], str | Marked]
) -> tuple[str, list[str], list[Block]]:
    """A title, a header and blocks."""
    cells = findings.cells(dataset, task)
    points = {point: at for at, point in enumerate(grouped(findings.rows_of(dataset), lambda row: row.test_point))}
    lines = sorted(lines, key=lambda line: points[line.test_point])  # rivals stand together
    metrics = list(dict.fromkeys(cell.metric for cell in cells))
    shapes = list(dict.fromkeys(cell._replace(metric=metrics[0]) for cell in cells))

    leagues = by_league(lines, task)

    def blocks_of(heading: str | None, columns: list[Cell]) -> list[Block]:
        found: list[Block] = []
        for league, members in leagues.items():
            name = heading
            if len(leagues) > 1:
                name = f"{heading}, {league.name}" if heading else league.name[0].upper() + league.name[1:]
            found.append((name, [[line.label, *(entry(line, cell) for cell in columns)] for line in members]))
        return found

    title = f"{dataset}: {task_name(task)}"
    facts = findings.tasks[task]
    headings = {metric: facts.metrics[metric].heading for metric in metrics}
    by_shape = ["Method", *map(shape_name, shapes)]
    blocks: list[Block] = []
    if facts.shots_as_columns:
        for metric in metrics:
            blocks += blocks_of(headings[metric], [shape._replace(metric=metric) for shape in shapes])
        return title, by_shape, blocks
    if len(metrics) == 1:
        return f"{title} {headings[metrics[0]].lower()}", by_shape, blocks_of(None, shapes)
    for shape in shapes:
        blocks += blocks_of(shape_name(shape), [shape._replace(metric=metric) for metric in metrics])
    return title, ["Method", *headings.values()], blocks


def results(findings: Findings, dataset: str, task: str) -> Table:
    """The mean and interval of each line in each cell of a task, with the best in bold."""
    lines = [line for line in findings.lines_of(dataset) if line.was_asked(task)]
    cells = findings.cells(dataset, task)
    places = {cell: standings(lines, cell, higher_is_better=findings.metric(cell).higher_is_better) for cell in cells}

    def entry(line: Row, cell: Cell) -> str | Marked:
        return result(line, cell, findings.metric(cell), places.get(cell, {}).get(line.label))

    title, header, blocks = _laid_out(findings, dataset, task, lines, entry)
    apart = any(len({line.condition(cell) for line in lines if cell in line.values}) > 1 for cell in cells)
    opening = legend(lines, cells, list(places.values()), unit_of(findings, cells), apart=apart)
    notes = dashes(lines, cells) + unlike_tests(lines, cells)
    return Table(title, caption(findings, dataset, task, *opening), header, blocks, notes)


def legend(
    lines: list[Row], cells: list[Cell], places: list[dict[str, Standing]], unit: str, *, apart: bool = False
) -> list[str]:
    """The sentences that explain the numbers and the marks of a table of results.

    Args:
        lines: The table's.
        cells: Those that it shows.
        places: The standings in each of its columns.
        unit: Such as "in percent".
        apart: Whether a column holds rows with different tests.
    """
    seeds = {len(values) for line in lines for values in line.values.values()}
    sentences = [_over(seeds, unit[0].upper() + unit[1:])]
    if any(places):
        sentences.append(
            f"The best of a column{', among rows with the same test,' if apart else ''} is bold. † marks "
            "those not separable from it by paired t-tests at 5%, Holm-corrected within the column."
        )
        if len({line.transductive for line in lines}) > 1:
            sentences.append("Transductive rows compete only with each other.")
    if any("untested" in column.values() for column in places):
        sentences.append("‡ marks those that cannot be tested against it over seeds.")
    if any(deviation(list(line.values[cell].values())) == 0 for line in lines for cell in cells if cell in line.values):
        sentences.append("A value without ± is the same in every seed, so it has no interval.")
    if len(lines) > 1 and not all(places):
        sentences.append("A column with no bold allows no test between its rows.")
    return sentences


def result(line: Row, cell: Cell, metric: MetricFacts, standing: Standing | None) -> str | Marked:
    """One entry of a table of results."""
    if cell not in line.values:
        return "–"
    mean, ci95, seeds = line.summary(cell)
    if math.isnan(mean):
        return f"incomplete: {seeds} of {len(line.values[cell])} seeds"
    return Marked(plus_minus(mean, ci95, fraction=metric.fraction), standing == "best", _MARKS.get(standing, ""))


def dashes(lines: list[Row], cells: list[Cell]) -> list[str]:
    """A reason that holds at all of a method's grid points is given once."""
    lacking: dict[tuple[str, str], dict[str, None]] = {}
    for line in lines:
        for cell in cells:
            if cell not in line.values:
                reason = line.dashes.get(cell, "its study did not test this")
                lacking.setdefault((line.method, reason), {})[line.label] = None
    lines_of = grouped(lines, lambda line: line.method)
    return [
        f"– {method if len(labels) == len(lines_of[method]) else ', '.join(labels)}: {reason}."
        for (method, reason), labels in lacking.items()
    ]


def unlike_tests(lines: list[Row], cells: list[Cell]) -> list[str]:
    """Which row had which test, where merged folders differ in a way that no label shows."""
    labels: dict[str, dict[str, None]] = {}
    for cell in cells:
        tested = [line for line in lines if cell in line.values and cell in line.tests]
        if len({line.condition(cell) for line in tested}) > len({line.test_point for line in tested}):
            for line in tested:
                labels.setdefault(line.tests[cell], {})[line.label] = None
    return [f"Tested with {test}: {', '.join(names)}." for test, names in labels.items()]


def differences(findings: Findings, dataset: str, task: str, contrasts: list[Contrast]) -> Table:
    """Each line less the baseline, with the significant differences in bold."""
    found = {(each.line.label, each.cell): each for each in contrasts}
    lines = list({each.line.label: each.line for each in contrasts}.values())

    def entry(line: Row, cell: Cell) -> str | Marked:
        return _difference(found.get((line.label, cell)), findings.metric(cell))

    title, header, blocks = _laid_out(findings, dataset, task, lines, entry)
    bases = list({each.base.label: each.base for each in contrasts}.values())
    base = bases[0].label
    which = ""
    if len(bases) > 1:
        base = bases[0].method
        which = " at the same point of the grid (the baseline's own rows, minus its first)"
    notes = []
    if findings.baseline not in (None, bases[0].method, bases[0].label.removesuffix(TRANSDUCTIVE)):
        notes.append(f"The study's baseline, {findings.baseline}, has no result here.")
    tests = sum(not math.isnan(each.corrected_p) for each in contrasts)
    seeds = {each.difference.seeds for each in contrasts if not math.isnan(each.difference.mean)}
    unit = unit_of(findings, findings.cells(dataset, task), "in points")
    some_had_fewer = any(each.line.fewer_episodes != each.base.fewer_episodes for each in contrasts)
    shared = "" if some_had_fewer else " on the episodes that they share"
    what = f"Each row minus {base}{which}, seed by seed{shared}, {unit}"
    corrected = (
        f"In brackets is p of the paired t-test, Holm-corrected over this table's {count(tests, 'test')}; bold is "
        f"p < {ALPHA}. The intervals are not corrected."
    )
    opening = [_over(seeds, what) if seeds else f"{what}.", corrected if tests else ""]
    if any(each.line.transductive != each.base.transductive for each in contrasts):
        opening.append("A difference between a transductive and an inductive row is never bold.")
    if some_had_fewer:
        opening.append("Where one of the two had fewer episodes, each seed's mean is over all that it had.")
    if any(each.difference.sd == 0 for each in contrasts):
        opening.append(
            "A difference without ± is the same in every seed, so it has no interval, and no test can find it."
        )
    return Table(f"{title}, minus {base}", caption(findings, dataset, task, *opening), header, blocks, notes)


def _difference(contrast: Contrast | None, metric: MetricFacts) -> str | Marked:
    if contrast is None:
        return "–"
    mean, ci95, *_ = contrast.difference
    p = contrast.corrected_p
    if math.isnan(mean):
        shared = contrast.line.values[contrast.cell].keys() & contrast.base.values[contrast.cell].keys()
        return "incomplete" if shared else "no shared seed"
    text = plus_minus(mean, ci95, fraction=metric.fraction, signed=True)
    are_rivals = contrast.line.transductive == contrast.base.transductive
    return Marked(text, are_rivals and p < ALPHA, aside="" if math.isnan(p) else f"({p_value(p)})")
