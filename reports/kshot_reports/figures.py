"""The report's figures. They use matplotlib's objects, not pyplot, and leave a notebook's state alone."""

import io
import math
import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass

import matplotlib.style
import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from kshot_reports import augmentation
from kshot_reports.findings import Cell, Findings, Row
from kshot_reports.panels import new_panels, short
from kshot_reports.tables import heading, shape_name, task_name

_STYLE = {
    "text.parse_math": False,  # a $ in a label is a dollar sign
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.color": "#e6e6e6",
    "axes.axisbelow": True,
    "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
}
_DRAWN = {
    "closed_set": ["accuracy"],
    "low_shot": ["top1_all"],
    "long_tail": [f"top1_{g}" for g in ("many", "medium", "few", "all")],
}


@dataclass(frozen=True)
class Picture:
    name: str
    caption: str
    png: bytes
    pdf: bytes


def draw(findings: Findings) -> list[Picture]:
    pictures = []
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        for number, (name, caption, figure) in enumerate(_figures(findings), 1):
            png, pdf = io.BytesIO(), io.BytesIO()
            figure.savefig(png, format="png", dpi=160)
            figure.set_layout_engine("none")  # keep the layout just found
            figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
            slug = re.sub(r"[^a-z0-9]+", "-", name.lower()).strip("-")
            pictures.append(Picture(f"{number:02}-{slug}", caption, png.getvalue(), pdf.getvalue()))
    return pictures


def _figures(findings: Findings) -> Iterator[tuple[str, str, Figure]]:
    for dataset, task in findings.captions:
        rows = findings.lines_of(dataset)
        cells = [cell for cell in findings.cells(dataset, task) if cell.metric in _DRAWN.get(task, ["auroc"])]
        if any(cell in row.values and row.summary(cell)[2] for row in rows for cell in cells):
            caption = f"{dataset}, {task_name(task)}: each seed (small), and the mean with its 95% interval."
            yield f"{dataset} {task}", caption, _intervals(rows, cells)
    for dataset in dict.fromkeys(row.dataset for row in findings.rows):
        rows = findings.rows_of(dataset)
        if any(curves.get("loss") for row in rows for curves in row.curves.values()):
            yield f"{dataset} training", f"{dataset}: the training of each final seed.", _training(rows)
        if any(row.search and row.search.trials for row in rows):
            caption = f"{dataset}: each completed trial on validation classes, and the best so far."
            yield f"{dataset} search", caption, _searches(rows)
        yield from augmentation.figures(rows)


def _legend(figure: Figure, rows: list[Row]) -> None:
    handles = [Line2D([], [], color=f"C{at}") for at in range(len(rows))]
    figure.legend(handles, [short(row.label) for row in rows], loc="outside lower center", ncols=2, frameon=False)
    figure.set_figheight(figure.get_figheight() + 0.2 * math.ceil(len(rows) / 2))


def _intervals(rows: list[Row], cells: list[Cell]) -> Figure:
    shown = [(f"C{at}", row) for at, row in enumerate(rows) if any(cell in row.values for cell in cells)]
    figure, panels = new_panels(len(cells), 0.9 + 0.32 * len(shown), sharey=True)
    for panel, cell in zip(panels, cells, strict=True):
        for line, (colour, row) in enumerate(shown):
            if cell in row.values:
                values = 100 * np.array(list(row.values[cell].values()))
                mean, ci95, _ = row.summary(cell)
                panel.plot(values, np.full(len(values), line + 0.22), ".", color=colour, alpha=0.45, markersize=4)
                panel.errorbar(100 * mean, line, xerr=100 * np.nan_to_num(ci95), fmt="o", color=colour, capsize=3)
        panel.set(title=shape_name(cell), xlabel=f"{heading(cell.metric)} (%)", ylim=(len(shown) - 0.4, -0.6))
        panel.set_yticks(range(len(shown)), [short(row.label) for _, row in shown])
    return figure


def _training(rows: list[Row]) -> Figure:
    figure, panels = new_panels(2, 2.8)
    for panel, name, scale in zip(panels, ("loss", "validation"), (1, 100), strict=True):
        for at, row in enumerate(rows):
            for curves in filter(None, row.curves.values()):
                steps, values = np.reshape(curves[name], (-1, 2)).T
                marker = "." if name == "validation" else ""
                panel.plot(steps, scale * values, color=f"C{at}", marker=marker, alpha=0.6, linewidth=0.8)
    panels[0].set(xlabel="Episode", ylabel="Training loss")
    panels[1].set(xlabel="Episode", ylabel="Validation score (%)")
    _legend(figure, rows)
    return figure


def _searches(rows: list[Row]) -> Figure:
    objectives = list(dict.fromkeys(row.search.objective for row in rows if row.search))
    figure, panels = new_panels(len(objectives), 2.8)
    for panel, objective in zip(panels, objectives, strict=True):
        for at, row in enumerate(rows):
            if row.search and row.search.objective == objective:
                scores = 100 * np.array([trial.score for trial in row.search.trials], float)
                panel.plot(scores, "o", color=f"C{at}", markersize=4, alpha=0.6)
                panel.plot(np.fmax.accumulate(scores), color=f"C{at}", drawstyle="steps-post")
        panel.set(title=objective, xlabel="Trial", ylabel="Validation score (%)")
        panel.xaxis.set_major_locator(MaxNLocator(integer=True))
    _legend(figure, rows)
    return figure
