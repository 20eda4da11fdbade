"""Embedding a split once, and scoring its episodes in batches."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import lru_cache, partial
from typing import NamedTuple

import torch
from torch import Tensor

from kshot_trainables import metrics, randomness
from kshot_trainables.augmentation import to_unit
from kshot_trainables.episodes import UNKNOWN, Episodes, OfEachRow, Rows, Sampler
from kshot_trainables.hardware import Machine
from kshot_trainables.model import Model
from kshot_trainables.noise import corrupt
from kshot_trainables.optimisation import Diverged
from kshot_trainables.tasks import Noise, Test

VERSION = 1

# Batches are sized by constants, never by free memory, since their size can change the last bit of a sum.
# On a CPU they are small enough to stay in its cache.
_PIXELS_IN_A_BATCH = {"cpu": 2**19, "cuda": 2**23}
_FEATURES_IN_A_BATCH = {"cpu": 2**21, "cuda": 2**27}
_USES_THAT_REPAY_A_TABLE, _MOST_TABLES = 2, 4

PER_CLASS = "per_class"


class Scores(NamedTuple):
    """[E, Q] each."""

    labels: Tensor
    predicted: Tensor
    known: Tensor | None


class Pictures(NamedTuple):
    """For a test with noise, whose support has to be embedded again."""

    images: Rows
    machine: Machine


@torch.no_grad()
def _embed(model: Model, images: Tensor, machine: Machine) -> Tensor:
    with machine.autocast():
        return model.embed(images)


def _batch_size(images: Rows) -> int:
    return max(1, _PIXELS_IN_A_BATCH[images.counts.device.type] // images.values[0, ..., 0].numel())


def fill(table: Tensor, model: Model, images: Rows, machine: Machine, threads: int = 1) -> Iterator[int]:
    """Embed in place, since the table can be gigabytes, and yield each batch's size. Threads change no bit."""
    model.eval()
    size = _batch_size(images)

    def batch(start: int) -> int:
        pixels = images.values[start : start + size].to(images.counts.device)
        table[start : start + size] = _embed(model, to_unit(pixels), machine)
        return len(pixels)

    with ThreadPoolExecutor(threads, initializer=torch.set_num_threads, initargs=(1,)) as pool:
        yield from (pool.map if threads > 1 else map)(batch, range(0, len(table), size))


def embed(model: Model, images: Rows, machine: Machine) -> Rows:
    """Features in the precision that computed them. Running statistics keep images independent of each other."""
    table = torch.empty(len(images.values), model.width, dtype=machine.dtype, device=machine.torch_device)
    sum(fill(table, model, images, machine))
    return replace(images, values=table)


def _noisy_support(model: Model, pictures: Pictures, noise: Noise, rows: Tensor, episode_bits: Tensor) -> Tensor:
    """An image's noise depends on its episode and on which image it is, not on its place in the episode."""
    (images, machine), size = pictures, _batch_size(pictures.images)
    bits = randomness.at(episode_bits[:, None, None], rows).flatten()
    pairs = zip(rows.flatten().split(size), bits.split(size), strict=True)
    batches = (corrupt(to_unit(images.take(some)), noise, seeds) for some, seeds in pairs)
    embedded = torch.cat([_embed(model, batch, machine).to(machine.dtype) for batch in batches])
    return embedded.float().unflatten(0, rows.shape)


def _mapped(features: Rows, function: OfEachRow) -> Rows:
    batches = features.batches(max(1, _FEATURES_IN_A_BATCH[features.counts.device.type] // features.values.shape[1]))
    return replace(features, values=torch.cat([function(batch.float()) for batch in batches]))


def refuse_not_finite(finite: list[Tensor]) -> None:
    """argmax and comparisons turn NaN into a plausible accuracy, so it has to be caught before them."""
    if not torch.stack(finite).all():
        raise Diverged("the model's scores were not finite; try a lower lr")


@torch.no_grad()
def _predict(model: Model, features: Rows, test: Test, seed: int, pictures: Pictures | None) -> tuple[Episodes, Scores]:
    model.eval()
    device = features.counts.device
    episodes = Sampler(features.counts, test, seed).draw(0, test.episodes)
    noise_bits = randomness.draws(randomness.stream("noise", seed), 0, test.episodes, device)
    rows, width = len(episodes[:1].rows()), features.values.shape[1]
    if augmenter := model.slots().get("augmenter"):  # a kernel among a class's examples has n_aug values for each
        rows, width = rows + test.way * augmenter.settings.n_aug, max(width, augmenter.settings.n_aug)
    size = max(1, _FEATURES_IN_A_BATCH[device.type] // (rows * width))
    often = episodes.rows().numel() > _USES_THAT_REPAY_A_TABLE * len(features.values)
    mapped = lru_cache(_MOST_TABLES)(partial(_mapped, features)) if often else None
    predicted, known, finite = [], [], []
    for start in range(0, test.episodes, size):
        some = slice(start, start + size)
        inputs = episodes[some].gather(features, mapped)
        if test.noise:
            assert pictures
            noisy = _noisy_support(model, pictures, test.noise, episodes.support[some], noise_bits[some])
            inputs = replace(inputs, support=noisy)
        outputs = model(inputs)
        logits = outputs.verdict.logits if test.unknown else outputs.logits
        predicted.append(logits.argmax(2))
        finite.append(logits.isfinite().all())
        if test.unknown:
            known.append(outputs.verdict.known)
            finite.append(outputs.verdict.known.isfinite().all())
    refuse_not_finite(finite)
    return episodes, Scores(episodes.labels, torch.cat(predicted), torch.cat(known) if known else None)


def predict(model: Model, features: Rows, test: Test, seed: int) -> Scores:
    return _predict(model, features, test, seed, None)[1]


def evaluate(
    model: Model, features: Rows, test: Test, seed: int, threshold: float | None, pictures: Pictures | None = None
) -> dict[str, Tensor]:
    """Each metric of each episode and, under PER_CLASS, each class's right answers and queries [2, classes].

    Without a threshold, only what needs no decision.
    """
    episodes, (labels, predicted, known) = _predict(model, features, test, seed, pictures)
    accepted = None if known is None or threshold is None else known.double() > threshold
    values = metrics.score(test.task, labels, predicted, known, accepted, roc=True)
    if (right := accepted if test.task == "one_class" else predicted == labels) is not None:
        asked = labels != UNKNOWN
        counts = [
            episodes.query_classes[chosen].bincount(minlength=len(features.counts)) for chosen in (asked & right, asked)
        ]
        values[PER_CLASS] = torch.stack(counts)
    return values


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
