"""Findings laid out as tables of plain text, which each format then escapes in its own way."""

import math
from dataclasses import dataclass

from kshot_reports.findings import Cell, Findings, Row

_HEADINGS = {
    "accuracy": "Accuracy",
    "f1": "F1",
    "auroc": "AUROC",
    "average_precision": "AP",
    "f1_open": "F1-open",
    "normalized_accuracy": "NA",
    "normalized_accuracy_precision": "NA (precision)",
}
_LEGENDS = {
    "one_class": "AP is average precision.",
    "open_set": "Accuracy is on known queries, before any is rejected. NA is normalised accuracy.",
    "low_shot": "Each is a mean over classes. Novel in all scores novel images, with all classes to choose from.",
    "long_tail": "Each is a mean over classes, with all classes to choose from.",
}


@dataclass(frozen=True)
class Table:
    title: str
    caption: str
    header: list[str]
    blocks: list[tuple[str | None, list[list[str]]]]  # rows, under a heading if the table has several blocks
    notes: list[str]


def heading(metric: str) -> str:
    return _HEADINGS.get(metric) or metric.replace("top", "Top-").replace("_", " ")


def shape_name(cell: Cell) -> str:
    return f"{cell.way}-way {cell.shot}-shot" if cell.shot else f"{cell.way}-way"


def task_name(task: str) -> str:
    return task.replace("_", "-")


def tables(findings: Findings) -> list[Table]:
    return [_table(findings, dataset, task) for dataset, task in findings.captions]


def _table(findings: Findings, dataset: str, task: str) -> Table:
    rows, cells = findings.lines_of(dataset), findings.cells(dataset, task)
    metrics = list(dict.fromkeys(cell.metric for cell in cells))
    shapes = list(dict.fromkeys(cell._replace(metric=metrics[0]) for cell in cells))

    def block(columns: list[Cell]) -> list[list[str]]:
        return [[row.label, *(_text(row, cell) for cell in columns)] for row in rows]

    title = f"{dataset}: {task_name(task)}"
    blocks: list[tuple[str | None, list[list[str]]]]
    if task == "low_shot":  # as the papers have it: a column for each number of shots
        header = map(shape_name, shapes)
        blocks = [(heading(m), block([shape._replace(metric=m) for shape in shapes])) for m in metrics]
    elif len(metrics) == 1:
        title, header, blocks = (
            f"{title} {heading(metrics[0]).lower()}",
            map(shape_name, shapes),
            [(None, block(shapes))],
        )
    else:
        header = map(heading, metrics)
        blocks = [(shape_name(shape), block([shape._replace(metric=m) for m in metrics])) for shape in shapes]
    reasons = (f"– {row.label}: {_reason(row, cell)}." for row in rows for cell in cells if cell not in row.values)
    caption = " ".join(filter(None, [findings.captions[dataset, task], _LEGENDS.get(task)]))
    return Table(title, caption, ["Method", *header], blocks, list(dict.fromkeys(reasons)))


def _reason(row: Row, cell: Cell) -> str:
    return row.dashes.get(cell, "its study did not test this")


def _text(row: Row, cell: Cell) -> str:
    if cell not in row.values:
        return "–"
    mean, ci95, seeds = row.summary(cell)
    if math.isnan(mean):
        return f"incomplete: {seeds} of {len(row.values[cell])} seeds"
    return f"{100 * mean:.2f}" + ("" if math.isnan(ci95) else f" ± {100 * ci95:.2f}")
