"""Which rows are compared with which, and which tests are corrected together."""

import math
from collections.abc import Iterator
from typing import Literal, NamedTuple

from kshot_reports.findings import Cell, Findings, Row
from kshot_reports.statistics import ALPHA, Difference, holm, paired

Standing = Literal["best", "not separable", "worse"]


class Contrast(NamedTuple):
    line: Row
    base: Row
    cell: Cell
    difference: Difference
    corrected_p: float


def standings(lines: list[Row], cell: Cell) -> dict[str, Standing]:
    """Within one column, by label. A line with no mean, or with no rival under its condition, has none."""
    means = {line.label: line.summary(cell)[0] for line in lines if cell in line.values}
    contests: dict[str, list[Row]] = {}
    for line in lines:
        if not math.isnan(means.get(line.label, math.nan)):
            contests.setdefault(line.condition(cell), []).append(line)
    found: dict[str, Standing] = {}
    for rivals in (rivals for rivals in contests.values() if len(rivals) > 1):
        best = max(rivals, key=lambda line: means[line.label])
        behind = [line for line in rivals if not math.isclose(means[line.label], means[best.label], rel_tol=1e-12)]
        gaps = [paired(line.values[cell], best.values[cell]) for line in behind]
        found |= dict.fromkeys((line.label for line in rivals), "best")
        for line, gap, p in zip(behind, gaps, holm([gap.p for gap in gaps]), strict=True):
            found[line.label] = "worse" if p < ALPHA and gap.mean < 0 else "not separable"
    return found


def baseline_lines(lines: list[Row], task: str, baseline: str | None) -> list[Row]:
    """The lines of the baseline or, if it is not among those that did the task, of the first method that is."""
    able = [line for line in lines if any(cell.task == task for cell in line.values)]
    named = [line for line in able if baseline in (line.method, line.label)]
    return named or [line for line in able if line.method == able[0].method]


def _bases_of(line: Row, task: str, bases: list[Row]) -> Iterator[tuple[Cell, Row]]:
    """The baseline at the line's own point of the grid. The baseline's other points are set against its first.

    Merged folders may hold rows with other tests. A difference is never taken across tests that no label tells apart.
    """

    def distance(base: Row) -> tuple[int, bool]:
        return -len(base.grid.items() & line.grid.items()), not base.grid.items() <= line.grid.items()

    own = line.label in {base.label for base in bases}
    nearest = bases if own else sorted(bases, key=distance)
    for cell in (cell for cell in line.values if cell.task == task):
        able = [base for base in nearest if cell in base.values]
        same_test = [base for base in able if base.tests.get(cell) == line.tests.get(cell)]
        alike = [base for base in same_test if base.test_point == line.test_point]
        others = [
            base for base in able if base.test_point != line.test_point or base.tests.get(cell) == line.tests.get(cell)
        ]
        choices = (*alike[:1], *(() if own else same_test[:1]), *others[:1])
        if base := next((base for base in choices if base is not line), None):
            yield cell, base


def contrasts(findings: Findings, dataset: str, task: str) -> list[Contrast]:
    """Each line less the baseline. They make one table, and so one family for Holm's correction."""
    lines = findings.lines_of(dataset)
    bases = baseline_lines(lines, task, findings.baseline)
    pairs = [
        (line, base, cell, paired(line.values[cell], base.values[cell]))
        for line in lines
        for cell, base in _bases_of(line, task, bases)
    ]
    return [Contrast(*pair, p) for pair, p in zip(pairs, holm([pair[3].p for pair in pairs]), strict=True)]
