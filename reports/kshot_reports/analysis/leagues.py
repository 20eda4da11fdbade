"""The kinds of row that tables keep apart, because their numbers cannot be compared."""

from typing import NamedTuple

from kshot_reports.findings import Row
from kshot_reports.grouping import grouped


class League(NamedTuple):
    """Inductive or transductive rows, with balanced or imbalanced queries."""

    imbalance: float  # 0 for balanced queries
    transductive: bool

    @property
    def name(self) -> str:
        kind = "transductive" if self.transductive else "inductive"
        return f"{kind}, imbalanced (Dirichlet {self.imbalance:g})" if self.imbalance else kind


def by_league(lines: list[Row], task: str) -> dict[League, list[Row]]:
    """Balanced before imbalanced, and within those inductive before transductive."""
    leagues = grouped(lines, lambda line: League(line.imbalances.get(task, 0), line.transductive))
    return {league: leagues[league] for league in sorted(leagues)}
