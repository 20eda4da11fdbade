"""The pictures of an augmenter at work, after Figures 4 and 5 of Roy et al."""

import math
from collections.abc import Iterator

import numpy as np

from kshot_reports.figures.chart import MOST_SERIES, Chart, Key, Look, Panel, Series, one_each
from kshot_reports.findings import Augmentation, Point, Row
from kshot_reports.words import shape_name

_MOST_NAMES = 10
_HEIGHT = 3.6
_LOOKS: dict[str, Look] = {"real": "faint", "generated": "crosses", "seeds": "stars"}


def charts(rows: list[Row]) -> Iterator[Chart]:
    """Of a grid, only each method's first point is drawn."""
    for row in one_each((row for row in rows if row.augmentation), lambda row: row.method):
        assert row.augmentation
        shown, name = row.augmentation, row.method[:40]
        where = f"{row.label}, in the first {shape_name(shown.cell)} test of seed {shown.seed}"
        caption = f"{where}: real, seed and generated features, on the plane that best holds these classes' means."
        keys = [Key(kind, None, look) for kind, look in _LOOKS.items()]
        keys += [Key(label, at) for at, label in enumerate(shown.clouds)]
        yield Chart(f"{name} generated", caption, [_features(shown)], keys, _HEIGHT)
        if shown.superclasses:
            caption = f"{where}: class means by superclass, on their two principal axes. Stars are few-shot classes."
            yield Chart(f"{name} superclasses", caption, [_superclasses(shown)], height=_HEIGHT)


def _series(look: Look, colour: int, points: list[Point]) -> Series:
    return Series(look, colour % MOST_SERIES, [x for x, _ in points], [y for _, y in points])


def _features(shown: Augmentation) -> Panel:
    series = [
        _series(look, at, getattr(clouds, kind))
        for kind, look in _LOOKS.items()
        for at, clouds in enumerate(shown.clouds.values())
    ]
    return Panel("", "", "", series, bare=True)


def _superclasses(shown: Augmentation) -> Panel:
    series, few_shot = [], set(shown.few_shot)
    for at, members in enumerate(filter(None, shown.superclasses)):
        points = {name: shown.positions[name] for name in members}
        x, y = np.mean(list(points.values()), 0).tolist()
        spokes = [end for point in points.values() for end in (point, (x, y), (math.nan, math.nan))]
        series.append(_series("thin", at, spokes))
        series.append(_series("dots", at, [point for name, point in points.items() if name not in few_shot]))
        series.append(_series("stars", at, [point for name, point in points.items() if name in few_shot]))
    notes = [(name, *shown.positions[name]) for name in shown.few_shot] if len(few_shot) <= _MOST_NAMES else []
    return Panel("", "", "", series, bare=True, notes=notes)
