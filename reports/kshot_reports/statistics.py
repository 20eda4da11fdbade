"""Intervals over seeds."""

import math
from collections.abc import Sequence
from statistics import fmean, stdev

from scipy.special import stdtrit


def interval(values: Sequence[float]) -> tuple[float, float]:
    """The mean, and the half-width of its 95% interval by Student's t.

    One value has no interval. If any value is missing there is no mean either: the seeds that fail are not a random
    sample, so a mean of the rest would flatter an unstable method.
    """
    if not values or not all(map(math.isfinite, values)):
        return math.nan, math.nan
    if len(values) == 1:
        return values[0], math.nan
    return fmean(values), float(stdtrit(len(values) - 1, 0.975)) * stdev(values) / math.sqrt(len(values))
