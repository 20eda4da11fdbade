"""`seeds.csv` and `summary.csv`."""

import pandas as pd


def _as_text(value: object) -> object:
    """A spreadsheet would run a label that starts like a formula."""
    return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")) else value


def render(frame: pd.DataFrame) -> str:
    cells = [[_as_text(value) for value in line] for line in frame.itertuples(index=False)]
    # Ten digits are far finer than any metric's resolution, and drop the noise of binary fractions.
    cells = [[float(f"{value:.10g}") if isinstance(value, float) else value for value in line] for line in cells]
    return pd.DataFrame(cells, columns=frame.columns, dtype=object).to_csv(index=False, lineterminator="\n")
