"""Closed-set episodes whose queries are divided among the classes by a Dirichlet distribution.

Veilleux et al. 2021, Realistic Evaluation of Transductive Few-Shot Learning.

E episodes, N classes, Q queries.
"""

import torch
from torch import Tensor

from kshot_trainables.core import randomness
from kshot_trainables.core.episodes import Episodes, Sampler
from kshot_trainables.core.tasks import Test
from kshot_trainables.tasks.split_sizes import Shortfall, SplitSizes

VERSION = 1

_MOST_OVERDRAWN = 0.1  # the share of episodes in which a class may lack images for its queries
_SMALLEST_WEIGHT = 1e-200  # a small concentration gives weights that would round to 0


def draw(test: Test, counts: Tensor, seed: int, start: int, stop: int) -> Episodes:
    """Episode *i* has the classes and the support of the balanced one, and each class's queries begin with its."""
    assert test.imbalance
    sampler = Sampler(counts, test, seed)
    total = test.way * test.query
    for_classes, for_rows, for_order, for_shares = sampler.streams(start, stop, 4)
    classes = sampler.pick_classes(for_classes, test.way)
    weights = _gamma(randomness.branch(for_shares, test.way), test.imbalance)
    room = counts[classes].cpu() - test.shot
    asked = _rounded(_divided(total, weights, room), total).to(counts.device)

    # As in the balanced episode, a class's examples follow its first `test.query` rows.
    rows = sampler.pick_rows(for_rows, classes, int(asked.max()) + test.shot)
    support = rows[:, :, test.query : test.query + test.shot]
    others = torch.cat([rows[:, :, : test.query], rows[:, :, test.query + test.shot :]], 2)
    is_asked = torch.arange(others.shape[2], device=counts.device) < asked[..., None]
    order = randomness.permutations(for_order, total)
    labels = is_asked.nonzero()[:, 1].view(-1, total).gather(1, order)
    return Episodes(
        support=support,
        mask=torch.ones_like(support, dtype=torch.bool),
        query=others[is_asked].view(-1, total).gather(1, order),
        labels=labels,
        classes=classes,
        query_classes=classes.gather(1, labels),
    )


def _gamma(bits: Tensor, concentration: float) -> Tensor:
    """Turn draws into Gamma variates, in float64 on the CPU. Divided by their sum, they are Dirichlet's shares."""
    from scipy.special import gammaincinv  # a worker that has no such test starts sooner without it

    quantiles = randomness.uniform(bits).cpu().double() + 2**-25  # half a step, so that none is 0
    return torch.from_numpy(gammaincinv(concentration, quantiles.numpy())).clamp(min=_SMALLEST_WEIGHT)


def _divided(total: int, weights: Tensor, room: Tensor) -> Tensor:
    """[E, N]: `total` in proportion to the weights. A class gets at most its `room`, and the others share the rest."""
    is_full = torch.zeros_like(room, dtype=torch.bool)
    while True:
        left = total - room.where(is_full, 0).sum(1, keepdim=True)
        open_weights = weights.where(~is_full, 0)
        amounts = torch.where(is_full, room, left * open_weights / open_weights.sum(1, keepdim=True))
        if not (amounts > room).any():
            return amounts
        is_full |= amounts > room


def _rounded(amounts: Tensor, total: int) -> Tensor:
    """Whole numbers that add up to `total`: those with the largest fractions are rounded up.

    That equals the paper's rule: round all, then round those nearest to ½ the other way until the total is right.
    """
    whole = amounts.floor()
    places = (amounts - whole).argsort(dim=1, descending=True, stable=True).argsort(1)
    return whole.long() + (places < total - whole.sum(1, keepdim=True))


def shortfall(test: Test, split: SplitSizes) -> Shortfall | None:
    """Classes that often run out of images would make the episodes more balanced than their caption says."""
    from scipy.special import betainc

    assert test.imbalance
    total = test.way * test.query
    # One class's share follows a Beta distribution, and is too large if it rounds to more queries than it has room for.
    most = [min(1, (count - test.shot + 0.5) / total) for count in split.counts]
    too_large = 1 - betainc(test.imbalance, (test.way - 1) * test.imbalance, most)
    overdrawn = min(1, test.way * float(too_large.mean()))
    if overdrawn <= _MOST_OVERDRAWN:
        return None
    return Shortfall(
        "query",
        f"with imbalance {test.imbalance:g}, up to {overdrawn:.0%} of the episodes would ask a class for more queries "
        f"than it has images, and the limit is {_MOST_OVERDRAWN:.0%}. In {split.where}, class "
        f"{split.smaller_than(test.shot + total)}.",
    )
