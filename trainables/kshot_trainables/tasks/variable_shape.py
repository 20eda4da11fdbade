import math

import torch
from torch import Tensor

from kshot_trainables.core import randomness
from kshot_trainables.core.episodes import Episodes, Sampler
from kshot_trainables.core.tasks import Shape, Test
from kshot_trainables.metrics.accuracy import Accuracy
from kshot_trainables.tasks.task import EpisodeTask, SharedSettings

_FEWEST_WAYS = 5
_MOST_WAYS = 50
_MOST_QUERIES = 10  # of a class
_MOST_SUPPORT = 500
_MOST_FROM_A_CLASS = 100  # that it adds to the size of the support
_SPREAD = 2  # a class's weight is its size, times or divided by up to this


class VariableShape(EpisodeTask):
    """Closed-set episodes as Meta-Dataset draws them, each with its own number of classes and of shots for each class.

    Triantafillou et al. 2020, Meta-Dataset: A Dataset of Datasets for Learning to Learn from Few Examples.

    Classes are drawn uniformly. Meta-Dataset's rules for the hierarchies of ImageNet and Omniglot are left out.
    """

    metrics = (Accuracy(),)
    caption = (
        f"draws its own $episodes test episodes by Meta-Dataset's rule: {_FEWEST_WAYS} to {_MOST_WAYS} classes, up to "
        f"{_MOST_SUPPORT} examples that are divided unevenly among them, and up to {_MOST_QUERIES} queries a class."
    )
    note = "Classes are drawn uniformly, without Meta-Dataset's hierarchies for ImageNet and Omniglot."
    example_shape = (0, 0)

    def test(self, way: int, shot: int, shared: SharedSettings) -> Test:
        return super().test(_FEWEST_WAYS, 1, shared).model_copy(update={"query": 1, "varies": True})

    def draw(self, test: Test, counts: Tensor, seed: int, start: int, stop: int) -> Episodes:
        """One episode at a time, since parts have no mask for classes or queries. Only shots are padded."""
        assert stop == start + 1
        sampler = Sampler(counts, test, seed)
        for_classes, for_rows, for_order, for_way, for_shots = sampler.streams(start, stop, 5)
        choices = min(_MOST_WAYS, len(counts)) - _FEWEST_WAYS + 1
        way = _FEWEST_WAYS + int(randomness.distinct(for_way, choices, 1))
        classes = sampler.pick_classes(for_classes, way)
        chances = randomness.uniform(randomness.branch(for_shots[0], 1 + way))
        query, shots = queries_and_shots(counts[classes[0]].tolist(), chances.tolist())

        rows = sampler.pick_rows(for_rows, classes, query + max(shots))
        mask = (torch.arange(max(shots)) < torch.tensor([shots])[..., None]).to(counts.device)
        order = randomness.permutations(for_order, way * query)
        labels = order // query
        return Episodes(
            support=rows[:, :, query:].where(mask, rows[:, :, query, None]),
            mask=mask,
            query=rows[:, :, :query].flatten(1).gather(1, order),
            labels=labels,
            classes=classes,
            query_classes=classes.gather(1, labels),
        )

    def usual_shape(self, test: Test, classes: int, images: int) -> Shape:
        way = (_FEWEST_WAYS + min(_MOST_WAYS, classes)) // 2
        query, shots = queries_and_shots([images // classes] * way, [0.5] * (1 + way))
        return Shape(way=way, shot=max(shots), query=query)

    def largest_shape(self, test: Test, classes: int, images: int) -> Shape:
        way = min(_MOST_WAYS, classes)
        one_is_favoured = [1.0, 1.0] + [0.0] * (way - 1)
        query, shots = queries_and_shots([images // classes] * way, one_is_favoured)
        return Shape(way=way, shot=max(shots), query=query)


def queries_and_shots(sizes: list[int], chances: list[float]) -> tuple[int, list[int]]:
    """The number of queries of every class, and the number of examples of each.

    Args:
        sizes: The number of images of each class of the episode.
        chances: Uniform from 0 to 1. The first decides the size of the support, and the others each class's share.
    """
    query = min(_MOST_QUERIES, min(sizes) // 2)
    fraction, *of_classes = chances
    support = sum(math.floor(fraction * min(_MOST_FROM_A_CLASS, size - query)) + 1 for size in sizes)
    beyond_one_each = min(_MOST_SUPPORT, support) - len(sizes)
    weights = [size * _SPREAD ** (2 * chance - 1) for size, chance in zip(sizes, of_classes, strict=True)]
    total = sum(weights)
    shots = [math.floor(weight / total * beyond_one_each) + 1 for weight in weights]
    return query, [min(shot, size - query) for shot, size in zip(shots, sizes, strict=True)]
