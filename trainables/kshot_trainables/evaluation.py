"""Embedding a split once, and scoring its episodes in batches."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from kshot_trainables import metrics
from kshot_trainables.augmentation import to_unit
from kshot_trainables.episodes import UNKNOWN, Sampler
from kshot_trainables.hardware import Machine
from kshot_trainables.model import Model
from kshot_trainables.optimisation import Diverged
from kshot_trainables.tasks import Test

VERSION = 1

# Batches are sized by constants, never by free memory, since their size can change the last bit of a sum.
# On a CPU they are small enough to stay in its cache.
_PIXELS_IN_A_BATCH = {"cpu": 2**17, "cuda": 2**23}
_FEATURES_IN_A_BATCH = {"cpu": 2**22, "cuda": 2**27}


@dataclass(frozen=True)
class Rows:
    """A split's images or features, one class after another."""

    values: Tensor
    counts: Tensor


class Scores(NamedTuple):
    """[E, Q] each."""

    labels: Tensor
    predicted: Tensor
    known: Tensor | None


@torch.no_grad()
def embed(model: Model, images: Rows, machine: Machine) -> Rows:
    """Features in the precision that computed them. Running statistics keep images independent of each other."""
    model.eval()
    size = max(1, _PIXELS_IN_A_BATCH[machine.device] // images.values[0, ..., 0].numel())
    with machine.autocast():
        features = torch.cat([model.parts["backbone"](to_unit(batch)) for batch in images.values.split(size)])
    return Rows(features, images.counts)


@torch.no_grad()
def predict(model: Model, features: Rows, test: Test, seed: int) -> Scores:
    model.eval()
    episodes = Sampler(features.counts, test, seed).draw(0, test.episodes)
    per_episode = len(episodes[:1].rows()) * features.values.shape[1]
    size = max(1, _FEATURES_IN_A_BATCH[features.values.device.type] // per_episode)
    predicted, known, finite = [], [], []
    for start in range(0, test.episodes, size):
        outputs = model(episodes[start : start + size].gather(features.values))
        logits = outputs.verdict.logits if test.unknown else outputs.logits
        predicted.append(logits.argmax(2))
        finite.append(logits.isfinite().all())
        if test.unknown:
            known.append(outputs.verdict.known)
            finite.append(outputs.verdict.known.isfinite().all())
    # argmax and comparisons turn NaN into a plausible accuracy, so it has to be caught here.
    if not torch.stack(finite).all():
        raise Diverged("the model's scores were not finite; try a lower lr")
    return Scores(episodes.labels, torch.cat(predicted), torch.cat(known) if known else None)


def evaluate(model: Model, features: Rows, test: Test, seed: int, threshold: float | None) -> dict[str, Tensor]:
    """Each metric of each episode. Without a threshold, only those that need no decision."""
    labels, predicted, known = predict(model, features, test, seed)
    accepted = None if known is None or threshold is None else known.double() > threshold
    return metrics.score(test.task, labels, predicted, known, accepted)


def best_threshold(scores: Scores) -> float:
    """The cut that maximises the mean of the accuracies on known and on unknown queries."""
    assert scores.known is not None
    ordered, order = scores.known.flatten().double().sort(stable=True)
    known = (scores.labels != UNKNOWN).flatten()[order]
    # Rejecting all up to each position, counted in whole numbers so that equal cuts tie exactly.
    gain = (~known).cumsum(0) * known.sum() - known.cumsum(0) * (~known).sum()
    following = torch.cat([ordered[1:], ordered[-1:] + 1])
    cut = gain.where(following > ordered, gain.min() - 1).argmax()
    return float((ordered[cut] + following[cut]) / 2)
