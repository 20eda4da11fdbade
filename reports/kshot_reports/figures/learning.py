"""Figures of training and of searches."""

import math
from dataclasses import replace

import numpy as np

from kshot_reports.analysis.searches import importance
from kshot_reports.figures.chart import Chart, Panel, Series, band, few, legend, one_each
from kshot_reports.findings import TRANSDUCTIVE, Row
from kshot_reports.words import count

# The labels of each curve's axes, and what its values are multiplied by.
_CURVES = {
    "pretraining_loss": ("Pre-training step", "Training loss", 1),
    "pretraining_validation": ("Pre-training step", "Validation score of ProtoNet (%)", 100),
    "loss": ("Episode", "Training loss", 1),
    "validation": ("Episode", "Validation score (%)", 100),
}


def _trained_apart(rows: list[Row]) -> list[Row]:
    """Rows that differ only in their tests have the same curves and the same search."""
    distinct = []
    for row in one_each(rows, lambda row: repr((row.method, row.settings, row.search and row.search.objective))):
        only_tests_vary = all(path.startswith("test.") for path in row.grid) and row.label == row.line
        label = row.method + (TRANSDUCTIVE if row.transductive else "")
        distinct.append(replace(row, label=label) if only_tests_vary else row)
    return distinct


def training(rows: list[Row]) -> Chart:
    sharing: dict[str, list[Row]] = {}
    for row in _trained_apart(rows):
        sharing.setdefault(repr(row.curves), []).append(row)
    rows, note = few(
        [
            replace(first, label=f"{first.label}, and {count(len(rest), 'row')} with its backbone") if rest else first
            for first, *rest in sharing.values()
        ]
    )
    panels = []
    for name, (xlabel, ylabel, scale) in _CURVES.items():
        series = []
        for colour, row in enumerate(rows):
            curves = [np.transpose(each[name]) for each in row.curves.values() if each.get(name)]
            if curves and all(len(row.curves) == len(seeds) for seeds in row.values.values()):
                steps = min(curves, key=lambda curve: curve[0, -1])[0]  # on train+val, seeds stop at different steps
                points = np.transpose([np.interp(steps, *curve) for curve in curves]).tolist()
                series.append(
                    Series("line" if name.endswith("loss") else "joined", colour, steps.tolist(), *band(points, scale))
                )
        if series:
            panels.append(Panel("", xlabel, ylabel, series, whole=True))
    caption = f"learning curves of the final runs: the mean over seeds, in a band of its 95% interval.{note}"
    return Chart("training", caption, panels, legend(rows, panels))


def history(rows: list[Row]) -> Chart:
    rows, note = few(_trained_apart(rows))
    objectives: dict[str, list[Series]] = {}
    for colour, row in enumerate(rows):
        if row.search and any(trial.score is not None for trial in row.search.trials):
            scores = [math.nan if trial.score is None else 100 * trial.score for trial in row.search.trials]
            best = np.fmax.accumulate(scores).tolist()
            numbers = range(len(scores))
            look = Series("dots" if len(scores) <= 100 else "faint", colour, numbers, scores)
            objectives.setdefault(row.search.objective, []).extend([look, Series("steps", colour, numbers, best)])
    panels = [Panel(name, "Trial", "Validation score (%)", series, whole=True) for name, series in objectives.items()]
    caption = f"the searches: each completed trial on validation classes, and the best so far.{note}"
    return Chart("search", caption, panels, legend(rows, panels))


def importances(rows: list[Row]) -> Chart:
    rows, note = few(_trained_apart(rows))
    searched = {at: importance(row.search) for at, row in enumerate(rows) if row.search}
    found = {at: shares for at, shares in searched.items() if shares}
    paths = list(dict.fromkeys(path for shares in found.values() for path in shares))
    paths.sort(key=lambda path: -max(shares.get(path, 0) for shares in found.values()))
    series = [
        Series(
            "dots",
            colour,
            [100 * share for share in shares.values()],
            [paths.index(path) + 0.7 * ((place + 0.5) / len(found) - 0.5) for path in shares],
        )
        for place, (colour, shares) in enumerate(found.items())
    ]
    panels = [Panel("", "Variance of the trials' ranks explained (%)", "", series, rows=paths, xlimits=(-2, 100))]
    caption = (
        "the importance of each searched setting: the share of the variance in the trials' ranks that it explains "
        "alone, less what chance would (η² of the Kruskal-Wallis test). Pruned and failed trials rank last. It is "
        f"rough below about 30 trials.{note}"
    )
    return Chart("importance", caption, panels if found else [], legend(rows, panels, "dots"), 0.3 + 0.35 * len(paths))
