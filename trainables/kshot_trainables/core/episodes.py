"""Episodes as index tensors, sampled in batches on the device.

E episodes, N known classes, K shots, Q queries, D features.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import NamedTuple

import torch
from torch import Tensor

from kshot_trainables.core import randomness
from kshot_trainables.core.tasks import Shape

VERSION = 2
UNKNOWN = -1
_ROWS_IN_A_BATCH = 2**17
_ROWS_IN_A_SUM = 2**10

OfEachRow = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class Rows:
    """A split's images or features, one class after another."""

    values: Tensor  # may be mapped from disk, and then is not on the device
    counts: Tensor  # of each class, on the device
    first_class: int | None = None  # among all of the data set's, of which the training classes are the first

    def take(self, rows: Tensor) -> Tensor:
        """A copy of the rows with these numbers, on the device."""
        return self.values.index_select(0, rows.to(self.values.device)).to(self.counts.device)

    def batches(self, size: int | list[int] = _ROWS_IN_A_BATCH) -> Iterator[Tensor]:
        """All rows in their order, on the device, in batches of one size or of each of a list of sizes."""
        return (batch.to(self.counts.device) for batch in self.values.split(size))

    def shuffled(self, size: int) -> tuple[Tensor, ...]:
        """The numbers of all rows, in batches where neither a row's place nor its neighbours tell its class."""
        seed = torch.tensor(randomness.stream("rows"), device=self.counts.device)
        return randomness.permutations(seed, len(self.values)).split(size)

    def classes(self) -> Iterator[Tensor]:
        """The rows of each class in turn."""
        return self.batches(self.counts.tolist())

    def mean(self) -> Tensor:
        """The mean row. It is summed in float64, so that the mean of a large constant is that constant."""
        sums = [batch.sum(0, dtype=torch.float64) for batch in self.batches(_ROWS_IN_A_SUM)]
        return (torch.stack(sums).sum(0) / len(self.values)).float()


class Origin(NamedTuple):
    """Where the support comes from. It gives away no query's class."""

    seeds: Tensor  # [E, N], for any noise that a class needs
    classes: Tensor | None = None  # [E, N], numbered as in `Rows.first_class`
    queried: Tensor | None = None  # [E, any]: the training classes that have images among the queries, in order

    def copy(self) -> "Origin":
        return Origin._make(None if tensor is None else tensor.clone() for tensor in self)


@dataclass(frozen=True)
class Inputs:
    """All that a part may see when it scores. It holds no query's label, and the queries are in random order."""

    support: Tensor  # [E, N, K, D]
    mask: Tensor  # [E, N, K], False where a class has fewer than K shots
    query: Tensor  # [E, Q, D]
    origin: Origin | None = None
    # `replace` drops this, as it must: the new values are no longer rows of the table.
    _look_up: "Callable[[OfEachRow], Inputs] | None" = field(default=None, init=False)

    def class_mean(self, values: Tensor) -> Tensor:
        """[E, N, K, D] -> [E, N, D], over the shots that exist."""
        mask = self.mask[..., None]
        # The sum is of differences from one example, since large values would round away what tells classes apart.
        first = self.mask.byte().argmax(2)[..., None, None].expand(*values.shape[:2], 1, values.shape[3])
        example = values.detach().gather(2, first)
        return example[:, :, 0] + (values - example).masked_fill_(~mask, 0).sum(2) / mask.sum(2)

    def map(self, function: Callable[[Tensor], Tensor]) -> "Inputs":
        """Apply a function to the support and to the queries."""
        return replace(self, support=function(self.support), query=function(self.query))

    def each(self, function: OfEachRow) -> "Inputs":
        """As `map`, for a module or method that sees each example alone. A test may apply it once to a whole split."""
        changed_in_place = self.support._version or self.query._version
        if self._look_up is None or changed_in_place:
            return self.map(function)
        return self._look_up(function)

    def copy(self) -> "Inputs":
        """The same values, in tensors that can be changed without harm to these."""
        origin = self.origin.copy() if self.origin else None
        copied = Inputs(self.support.clone(), self.mask.clone(), self.query.clone(), origin)
        look_up = self._look_up
        if look_up:
            object.__setattr__(copied, "_look_up", lambda function: look_up(function).copy())
        return copied


@dataclass(frozen=True)
class Episodes:
    """Rows of a split's images or features, and the truth about them."""

    support: Tensor  # [E, N, K]
    mask: Tensor  # [E, N, K]
    query: Tensor  # [E, Q]
    labels: Tensor  # [E, Q]: a position in N, or UNKNOWN
    classes: Tensor  # [E, N]: each known class's number in the split
    query_classes: Tensor  # [E, Q]: likewise for each query, known or not

    def __getitem__(self, part: slice) -> "Episodes":
        return Episodes(*(tensor[part] for tensor in vars(self).values()))

    def copy(self) -> "Episodes":
        return Episodes(*(tensor.clone() for tensor in vars(self).values()))

    def rows(self) -> Tensor:
        """Every row that the episodes use, in the order that `inputs` expects."""
        return torch.cat([self.support.flatten(), self.query.flatten()])

    def inputs(self, features: Tensor) -> Inputs:
        """Arrange the features of `rows()`. Parts always compute in float32."""
        support, query = features.float().split([self.support.numel(), self.query.numel()])
        return Inputs(support.unflatten(0, self.support.shape), self.mask, query.unflatten(0, self.query.shape))

    def gather(self, features: Rows, mapped: Callable[[OfEachRow], Rows] | None = None) -> Inputs:
        """Look the episodes up in a whole split's features. `mapped` gives a function of all of those."""
        first = features.first_class
        queried = self.query_classes.sort(1).values if first == 0 else None
        classes = None if first is None else first + self.classes
        origin = Origin(seeds_of(self.support, self.mask), classes, queried)
        inputs = replace(self.inputs(features.take(self.rows())), origin=origin)
        if mapped:
            object.__setattr__(inputs, "_look_up", lambda function: self.gather(mapped(function)))
        return inputs


def seeds_of(rows: Tensor, mask: Tensor) -> Tensor:
    """[E, N, K] -> [E, N]. A class's seed follows from its examples, and not from its place or its batch."""
    return randomness.at(0, rows).where(mask, 0).sum(2)


class Sampler:
    """Episode *i* depends on the classes' sizes, the shape, the seed and *i*, and on nothing else.

    Shapes nest: more shots, ways or unknown classes extend the same episode, so sweeps are paired too. Each episode
    has its queries in an order of its own, so that a query's place says nothing of its class.
    """

    def __init__(self, counts: Tensor, shape: Shape, seed: int, fewest: int | None = None) -> None:
        """`counts` holds the size of each class; a class's rows are consecutive.

        With `fewest`, classes are left out that have fewer images than that, or than an episode takes.
        """
        images = shape.shot + shape.query
        smallest = 0 if fewest is None else max(fewest, images)
        self.classes = (counts >= smallest).nonzero()[:, 0]
        if len(self.classes) < shape.way + shape.unknown or counts[self.classes].min() < images:
            raise ValueError(f"The split is too small for episodes of {shape}.")
        self.counts = counts
        self.shape = shape
        self.seed = seed
        self.first_rows = counts.cumsum(0) - counts

    def streams(self, start: int, stop: int, count: int) -> tuple[Tensor, ...]:
        """`count` seeds [E] for the episodes `start` to `stop`. Asking for more leaves the first as they are."""
        return randomness.branch(randomness.draws(self.seed, start, stop, self.counts.device), count).unbind(1)

    def pick_classes(self, bits: Tensor, count: int) -> Tensor:
        """[E] -> [E, count] distinct classes."""
        return self.classes[randomness.distinct(bits, len(self.classes), count)]

    def pick_rows(self, bits: Tensor, classes: Tensor, count: int) -> Tensor:
        """[E], [E, N] -> [E, N, count] distinct rows of each class. Places beyond a class's size mean nothing."""
        for_each_class = randomness.branch(bits, classes.shape[1])
        return self.first_rows[classes, None] + randomness.distinct(for_each_class, self.counts[classes, None], count)

    def draw(self, start: int, stop: int) -> Episodes:
        """Episodes `start` to `stop`."""
        shape = self.shape
        width = shape.way + shape.unknown
        for_classes, for_rows, for_order = self.streams(start, stop, 3)
        classes = self.pick_classes(for_classes, width)
        rows = self.pick_rows(for_rows, classes, shape.query + shape.shot)
        support = rows[:, : shape.way, shape.query :]
        order = randomness.permutations(for_order, width * shape.query)
        labels = order // shape.query
        return Episodes(
            support=support,
            mask=torch.ones_like(support, dtype=torch.bool),
            query=rows[:, :, : shape.query].flatten(1).gather(1, order),
            labels=labels.where(labels < shape.way, UNKNOWN),
            classes=classes[:, : shape.way],
            query_classes=classes.gather(1, labels),
        )


class BatchSampler:
    """Plain batches, as episodes with no support. Each epoch has every image once, and runs on into the next."""

    def __init__(self, counts: Tensor, batch: int, seed: int) -> None:
        self.class_of_row = torch.repeat_interleave(counts)
        self.seed = seed
        self.batch = min(batch, len(self.class_of_row))
        self._order_of = lru_cache(maxsize=1)(self._shuffle)

    def _shuffle(self, epoch: int) -> Tensor:
        bits = randomness.draws(self.seed, epoch, epoch + 1, self.class_of_row.device)
        return randomness.permutations(bits[0], len(self.class_of_row))

    def draw(self, start: int, stop: int) -> Episodes:
        """Batches `start` to `stop`."""
        images = len(self.class_of_row)
        first = start * self.batch
        last = stop * self.batch
        pieces = [
            self._order_of(epoch)[max(first - epoch * images, 0) : last - epoch * images]
            for epoch in range(first // images, math.ceil(last / images))
        ]
        rows = torch.cat(pieces).view(stop - start, self.batch)
        nothing = rows.new_zeros(stop - start, 0, 0)
        unknown = torch.full_like(rows, UNKNOWN)
        return Episodes(nothing, nothing.bool(), rows, unknown, nothing.flatten(1), self.class_of_row[rows])
