"""Each metric for E episodes at once: [E, Q] in, float64 [E] out. Known is the positive class."""

import torch
from torch import Tensor

from kshot_trainables.episodes import UNKNOWN
from kshot_trainables.tasks import Task

VERSION = 1

NEED_A_DECISION = {
    ("one_class", "accuracy"),
    ("one_class", "f1"),
    ("open_set", "f1_open"),
    ("open_set", "normalized_accuracy"),
    ("open_set", "normalized_accuracy_precision"),
}


def _share(part: Tensor, whole: Tensor) -> Tensor:
    """The share of `whole` that is in `part`, and 0 if `whole` is empty."""
    return (part & whole).sum(1).double() / whole.sum(1).clamp(min=1)


def _rank_among(scores: Tensor, group: Tensor, *, right: bool = False) -> Tensor:
    """For each score, how many of the group's are below it (or, with `right`, not above it)."""
    return torch.searchsorted(scores.where(group, torch.inf).sort(1).values, scores, right=right)


def auroc(scores: Tensor, positive: Tensor) -> Tensor:
    """The chance that a positive outranks a negative, a tie counting half."""
    wins = _rank_among(scores, ~positive) + _rank_among(scores, ~positive, right=True)
    return (wins * positive).sum(1).double() / (2 * positive.sum(1) * (~positive).sum(1))


def average_precision(scores: Tensor, positive: Tensor) -> Tensor:
    """The mean precision at each positive's score, with its ties accepted too."""
    hits = positive.sum(1, keepdim=True) - _rank_among(scores, positive)
    accepted = scores.shape[1] - _rank_among(scores, torch.ones_like(positive))
    return (hits.double() / accepted * positive).sum(1) / positive.sum(1)


def score(
    task: Task, labels: Tensor, predicted: Tensor, known_score: Tensor | None, accepted: Tensor | None
) -> dict[str, Tensor]:
    """The task's metrics; those in NEED_A_DECISION only if `accepted` is given."""
    known, correct = labels != UNKNOWN, predicted == labels
    values = {} if task == "one_class" else {"accuracy": _share(correct, known)}
    if known_score is None:
        return values
    values["auroc"] = auroc(known_score, known)
    if task == "one_class":
        values["average_precision"] = average_precision(known_score, known)
    if accepted is None:
        return values
    hits = correct & accepted
    # Micro-averaged over the known classes (Júnior et al. 2017), which for one class is the usual F1.
    f1 = 2 * hits.sum(1).double() / (accepted.sum(1) + known.sum(1))
    if task == "one_class":
        return values | {"accuracy": (accepted == known).double().mean(1), "f1": f1}
    on_known = _share(hits, known)
    return values | {
        "f1_open": f1,
        "normalized_accuracy": (on_known + _share(~accepted, ~known)) / 2,
        "normalized_accuracy_precision": (on_known + _share(~known, ~accepted)) / 2,
    }
