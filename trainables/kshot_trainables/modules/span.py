"""Class vectors as weighted sums of an episode's own points.

A method that moves its class vectors many times can move their weights instead. With thousands of features and a
hundred points, each round is then tens of times cheaper. E episodes, R points, S examples, N classes, D features.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from kshot_trainables.core.episodes import Inputs


class Examples(NamedTuple):
    """The support of all classes in one list. A masked shot is a row of zeros in each tensor."""

    points: Tensor  # [E, S, D]
    targets: Tensor  # [E, S, N], with a 1 for the example's class
    balance: Tensor  # [E, S, 1]: the example's `class_balance`

    @property
    def is_real(self) -> Tensor:
        """[E, S, 1]: 1 for a shot that exists."""
        return self.targets.sum(2, keepdim=True)

    def errors(self, logits: Tensor) -> Tensor:
        """[E, S, N]: the gradient of the examples' balanced and summed cross-entropy with respect to their logits."""
        return (logits.softmax(2) - self.targets) * self.balance


def class_balance(shots: Tensor) -> Tensor:
    """[..., N]: the weight of each class's examples that makes all classes count alike. With equal shots it is 1.

    Features have much in common, so a classifier that is fitted without it may call every query its largest class.
    """
    return shots.sum(-1, keepdim=True) / (shots.shape[-1] * shots)


def examples_of(inputs: Inputs) -> Examples:
    way = inputs.mask.shape[1]
    mask = inputs.mask[..., None]
    own_class = torch.eye(way, dtype=inputs.support.dtype, device=mask.device)[:, None]
    balance = class_balance(inputs.mask.sum(2).to(own_class))[..., None, None]
    return Examples(*((values * mask).flatten(1, 2) for values in (inputs.support, own_class, balance)))


def class_means(inputs: Inputs) -> Tensor:
    """[E, N, D]. It is quicker than `Inputs.class_mean`, and as exact for features that lie near the origin."""
    shares = inputs.mask.to(inputs.support) / inputs.mask.sum(2, keepdim=True)
    return (shares[:, :, None] @ inputs.support)[:, :, 0]


def as_means(members: Tensor) -> Tensor:
    """From how much each point belongs to each class, [E, R, N], to the weights of the classes' means."""
    return members / members.sum(1, keepdim=True)


class Span:
    """The points [E, R, D]. Each method takes the `weights` [E, R, N] of N vectors."""

    def __init__(self, points: Tensor) -> None:
        self.points = points
        _, rows, features = points.shape
        self.gram = points @ points.mT if rows <= features else None
        self.squared_lengths = torch.linalg.vector_norm(points, dim=2, keepdim=True).square()

    def vectors(self, weights: Tensor) -> Tensor:
        """[E, N, D]."""
        return weights.mT @ self.points

    def products(self, weights: Tensor) -> Tensor:
        """[E, R, N]: of each point with each vector."""
        if self.gram is None:
            return self.points @ self.vectors(weights).mT
        return self.gram @ weights

    def squared_distances(self, weights: Tensor) -> Tensor:
        """[E, R, N]: from each point to each vector."""
        products = self.products(weights)
        return self.squared_lengths + (weights * products).sum(1, keepdim=True) - 2 * products
