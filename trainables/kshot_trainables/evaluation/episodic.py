"""Scoring a test's episodes in batches, from the features of their split."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import lru_cache, partial
from typing import NamedTuple

import torch
from torch import Tensor

from kshot_trainables.core import randomness
from kshot_trainables.core.episodes import UNKNOWN, Episodes, OfEachRow, Rows
from kshot_trainables.core.hardware import Machine
from kshot_trainables.core.noise import corrupt
from kshot_trainables.core.optimisation import Diverged
from kshot_trainables.core.tasks import Noise, Shape, Test
from kshot_trainables.core.transforms import to_unit
from kshot_trainables.evaluation import embedding
from kshot_trainables.evaluation.measuring import measure
from kshot_trainables.metrics import Predictions
from kshot_trainables.model.model import Model
from kshot_trainables.tasks import catalogue as tasks

VERSION = 2

# A constant, like the size of a batch in `embedding.py` and for the same reasons.
_FEATURES_IN_A_BATCH = {"cpu": 2**21, "cuda": 2**27}
_USES_THAT_REPAY_A_TABLE = 2
_MOST_TABLES = 4
# Episodes are drawn and measured in groups of about this many rows, so memory does not grow with their number.
_ROWS_IN_A_GROUP = 2**18
_LOGITS_IN_A_GROUP = 2**25


class Scores(NamedTuple):
    """What a calibration keeps of the predictions, [E, Q] each. `known` is the rejector's score."""

    labels: Tensor
    predicted: Tensor
    known: Tensor | None


class Pictures(NamedTuple):
    """For a test with noise, whose support has to be embedded again."""

    images: Rows
    machine: Machine


def _noisy_support(model: Model, pictures: Pictures, noise: Noise, rows: Tensor, episode_bits: Tensor) -> Tensor:
    """An image's noise depends on its episode and on which image it is, not on its place in the episode."""
    images, machine = pictures
    size = embedding.batch_size(images)
    bits = randomness.at(episode_bits[:, None, None], rows).flatten()
    pairs = zip(rows.flatten().split(size), bits.split(size), strict=True)
    batches = (corrupt(to_unit(images.take(some)), noise, seeds) for some, seeds in pairs)
    embedded = torch.cat([embedding.embed_batch(model, batch, machine).to(machine.dtype) for batch in batches])
    return embedded.float().unflatten(0, rows.shape)


def _mapped(features: Rows, function: OfEachRow) -> Rows:
    size = max(1, _FEATURES_IN_A_BATCH[features.counts.device.type] // features.values.shape[1])
    batches = features.shuffled(size)
    values = torch.cat([function(features.take(rows).float()) for rows in batches])
    return replace(features, values=values[torch.cat(batches).argsort()])


def refuse_not_finite(finite: list[Tensor]) -> None:
    """argmax and comparisons turn NaN into a plausible accuracy, so it has to be caught before them."""
    if not torch.stack(finite).all():
        raise Diverged(
            "the model's scores were not finite; try a lower lr, or look for NaN or infinity in your own parts"
        )


def _rows_in_an_episode(shape: Shape) -> int:
    return shape.way * shape.shot + (shape.way + shape.unknown) * shape.query


def _episodes_in_a_batch(model: Model, features: Rows, test: Test) -> int:
    rows = _rows_in_an_episode(test)
    width = max(features.values.shape[1], test.way)
    if augmenter := model.slots().get("augmenter"):  # a kernel among a class's examples has n_aug values for each
        rows += test.way * augmenter.settings.n_aug
        width = max(width, augmenter.settings.n_aug)
    return max(1, _FEATURES_IN_A_BATCH[features.counts.device.type] // (rows * width))


def _tables(features: Rows, test: Test) -> Callable[[OfEachRow], Rows] | None:
    """What `Inputs.each` looks its functions up in, if the test uses each example often enough."""
    shape = tasks.episode_task(test).usual_shape(test, len(features.counts), len(features.values))
    if test.episodes * _rows_in_an_episode(shape) <= _USES_THAT_REPAY_A_TABLE * len(features.values):
        return None
    return lru_cache(_MOST_TABLES)(partial(_mapped, features))


def _episodes_in_a_group(test: Test, batch: int) -> int:
    rows = min(_ROWS_IN_A_GROUP, _LOGITS_IN_A_GROUP // test.way)
    return batch * max(1, rows // (batch * _rows_in_an_episode(test)))


@torch.no_grad()
def predictions(
    model: Model, features: Rows, test: Test, seed: int, threshold: float | None, pictures: Pictures | None = None
) -> Iterator[tuple[Episodes, Predictions]]:
    """The test's episodes with the model's answers, a group of batches at a time.

    Args:
        model: Trained and fitted.
        features: Of the split that the episodes are drawn from.
        test: The task, and the shape and number of the episodes.
        seed: Decides the episodes.
        threshold: Above which the rejector accepts a query. With None, it only ranks.
        pictures: The split's images, which only a test with noise needs.
    """
    model.eval()
    device = features.counts.device
    task = tasks.episode_task(test)
    tables = _tables(features, test)
    batch = _episodes_in_a_batch(model, features, test)
    group = 1 if test.varies else _episodes_in_a_group(test, batch)  # a tensor holds episodes of one shape
    for first in range(0, test.episodes, group):
        last = min(first + group, test.episodes)
        episodes = task.draw(test, features.counts, seed, first, last)
        noise_bits = randomness.draws(randomness.stream("noise", seed), first, last, device)
        logits, scores = [], []
        with randomness.seeded(randomness.stream("scores", seed, first), device):
            for start in range(0, last - first, batch):
                some = slice(start, start + batch)
                inputs = episodes[some].gather(features, tables)
                if test.noise:
                    assert pictures
                    noisy = _noisy_support(model, pictures, test.noise, episodes.support[some], noise_bits[some])
                    inputs = replace(inputs, support=noisy)
                outputs = model(inputs)
                # Copies, since a user's part may write its next answer into the same tensor.
                if test.unknown:
                    logits.append(outputs.verdict.logits.clone())
                    scores.append(outputs.verdict.known.clone())
                else:
                    logits.append(outputs.logits.clone())
        yield episodes, _joined(episodes.labels, logits, scores, threshold)


def _joined(labels: Tensor, logits: list[Tensor], scores: list[Tensor], threshold: float | None) -> Predictions:
    all_logits = torch.cat(logits)
    refuse_not_finite([all_logits.isfinite().all()])
    if not scores:
        return Predictions(all_logits, labels)
    all_scores = torch.cat(scores)
    refuse_not_finite([all_scores.isfinite().all()])
    accepted = None if threshold is None else all_scores.double() > threshold
    return Predictions(all_logits, labels, all_scores, accepted)


def predict(model: Model, features: Rows, test: Test, seed: int) -> Scores:
    """For every query at once, so only for the few episodes of a calibration."""
    labels, predicted, scores = [], [], []
    for _, group in predictions(model, features, test, seed, threshold=None):
        labels.append(group.labels)
        predicted.append(group.predicted)
        if group.scores is not None:
            scores.append(group.scores)
    return Scores(torch.cat(labels), torch.cat(predicted), torch.cat(scores) if scores else None)


def evaluate(
    model: Model, features: Rows, test: Test, seed: int, threshold: float | None, pictures: Pictures | None = None
) -> dict[str, Tensor]:
    """Run a test. The arguments are those of `predictions`, and the result is that of `measuring.measure`."""
    return measure(test, predictions(model, features, test, seed, threshold, pictures), len(features.counts))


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
