"""What all figures share."""

import math

from matplotlib.axes import Axes
from matplotlib.figure import Figure

_PANELS_IN_A_ROW = 4
_WIDTH = 8.5


def new_panels(count: int, height: float, *, sharey: bool = False) -> tuple[Figure, list[Axes]]:
    lines, columns = math.ceil(count / _PANELS_IN_A_ROW), min(count, _PANELS_IN_A_ROW)
    figure = Figure(figsize=(_WIDTH, height * lines), layout="constrained")
    panels = list(figure.subplots(lines, columns, squeeze=False, sharey=sharey).flat)
    for spare in panels[count:]:
        spare.remove()
    return figure, panels[:count]


def short(label: str) -> str:
    return label if len(label) <= 60 else f"{label[:29]}…{label[-30:]}"
