"""The pictures of an augmenter at work, after Figures 4 and 5 of Roy et al."""

from collections.abc import Iterator
from typing import Any

import matplotlib
import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from kshot_reports.findings import Augmentation, Row
from kshot_reports.panels import new_panels, short
from kshot_reports.tables import shape_name

_MOST_NAMES = 10
_LOOKS: dict[str, dict[str, Any]] = {
    "real": {"marker": ".", "markersize": 7, "alpha": 0.35, "markeredgewidth": 0},
    "generated": {"marker": "x", "markersize": 5},
    "seeds": {"marker": "*", "markersize": 12, "markeredgecolor": "black", "markeredgewidth": 0.6},
}


def figures(rows: list[Row]) -> Iterator[tuple[str, str, Figure]]:
    """Each with its name and caption. Of a grid, only each method's first point is drawn."""
    drawn = set()
    for row in rows:
        if not row.augmentation or row.method in drawn:
            continue
        drawn.add(row.method)
        shown, name = row.augmentation, f"{row.dataset} {row.method[:40]}"
        where = f"{row.dataset}, {row.label}, in the first {shape_name(shown.cell)} test of seed {shown.seed}"
        caption = f"{where}: real, seed and generated features, on the plane that best holds these classes' means."
        yield f"{name} generated", caption, _features(shown)
        if shown.superclasses:
            caption = f"{where}: class means by superclass, on their two principal axes. Stars are few-shot classes."
            yield f"{name} superclasses", caption, _superclasses(shown)


def _features(shown: Augmentation) -> Figure:
    figure, [panel] = new_panels(1, 4.5)
    for kind, look in _LOOKS.items():
        for at, clouds in enumerate(shown.clouds.values()):
            panel.plot(*np.transpose(getattr(clouds, kind)), linestyle="", color=f"C{at}", **look)
    handles = [Line2D([], [], linestyle="", color="grey", **look) for look in _LOOKS.values()]
    handles += [Line2D([], [], linewidth=5, color=f"C{at}") for at in range(len(shown.clouds))]
    figure.legend(handles, [*_LOOKS, *map(short, shown.clouds)], loc="outside right center", frameon=False)
    panel.set(xticks=[], yticks=[])
    return figure


def _superclasses(shown: Augmentation) -> Figure:
    figure, [panel] = new_panels(1, 4.5)
    stars: dict[str, Any] = _LOOKS["seeds"] | ({"markersize": 6} if len(shown.few_shot) > _MOST_NAMES else {})
    palette = matplotlib.colormaps["tab10" if len(shown.superclasses) <= 10 else "tab20"]
    for at, members in enumerate(filter(None, shown.superclasses)):
        colour, points = palette(at % palette.N), np.array([shown.positions[name] for name in members])
        few = np.array([name in shown.few_shot for name in members])
        spokes = [(point, points.mean(0)) for point in points]
        panel.add_collection(LineCollection(spokes, colors=colour, linewidths=0.5, alpha=0.4))
        panel.plot(*points[~few].T, "o", color=colour, markersize=4)
        panel.plot(*points[few].T, linestyle="", color=colour, **stars)
    for name in sorted(shown.few_shot) if len(shown.few_shot) <= _MOST_NAMES else ():
        panel.annotate(short(name), shown.positions[name], (5, 5), textcoords="offset points", fontsize=7)
    panel.set(xticks=[], yticks=[])
    return figure
