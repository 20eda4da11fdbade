"""What a ranking shows of a row beside its results: what it cost, and the figures that papers give for it."""

import statistics

from kshot.storage.merging import Entry
from kshot_reports.findings import Costs, Figure
from kshot_trainables.core.tasks import AnyTest, Test


def costs(entry: Entry, test: AnyTest) -> Costs:
    """The median over the seeds, since a process's first run also pays for loading and compiling code."""
    recorded = [result.costs.get(str(test.metric("episodes"))) for result in entry.complete.values()]
    return Costs(
        preparing=_median([cost.preparing for cost in recorded if cost]),
        episode=_median([cost.episode for cost in recorded if cost]),
    )


def _median(seconds: list[float | None]) -> float | None:
    known = [value for value in seconds if value is not None]
    return statistics.median(known) if known else None


def figure(entry: Entry, test: AnyTest) -> Figure | None:
    """The method's published figure for this data set and test, if the study file gives one."""
    if isinstance(test, Test) and test.noise:
        return None
    task, way, shot, _ = test.metric("")
    imbalance = test.imbalance if isinstance(test, Test) else None
    ours = (entry.variant.dataset, entry.dataset.train_on, task, imbalance)
    for given in entry.variant.published:
        same_way = way == given.way or way <= 1  # a protocol, or a one-class test
        if (given.dataset, given.train_on, given.task, given.imbalance) == ours and same_way and shot in given.shots:
            return Figure(given.shots[shot], given.note)
    return None
