from typing import Annotated, ClassVar

import torch
from pydantic import Field
from torch import Tensor

from kshot_trainables.core.episodes import Inputs
from kshot_trainables.core.settings import Count, Positive, Share
from kshot_trainables.modules.distances import directions
from kshot_trainables.modules.normaliser import support_mean
from kshot_trainables.modules.span import Span, as_means, examples_of
from kshot_trainables.parts import Head, HeadSettings, Outputs
from kshot_trainables.solvers import sinkhorn

_SMOOTHING = 1e-6


class PtMap(Head):
    """PT-MAP: k-means on square roots of the features, which gives each class as many queries (Hu et al. 2021).

    It is right to do so only if the classes do have equal shares. With `test.imbalance`, or on a user's own images, it
    can fall below a method that does not look at the other queries at all.

    Paper: Hu et al. (2021), "Leveraging the Feature Distribution in Transfer-based Few-Shot Learning".
    https://arxiv.org/abs/2006.03806
    """

    class Settings(HeadSettings):
        transductive = True
        needs_many_queries = True
        reads_prototypes: ClassVar[bool] = False
        needs_two_classes = True
        scales_to_all_classes = False
        power: Annotated[Positive, Field(le=1)] = 0.5
        """Each feature is raised to this power, and keeps its sign."""
        scale: Annotated[Positive, Field(le=100)] = 10.0
        """The paper's λ. The squared distances are multiplied by this before the queries are shared out."""
        step: Share = 0.2
        """The share of the way to its class's mean that a prototype goes in each round."""
        rounds: Count = 20
        """How often the prototypes move."""

    settings: Settings

    def _powers(self, features: Tensor) -> Tensor:
        return directions((features.abs() + _SMOOTHING).pow(self.settings.power).copysign(features))

    def _prepared(self, inputs: Inputs) -> Inputs:
        """The support and the queries are each centred on their own mean."""
        inputs = inputs.each(self._powers)
        support = directions(inputs.support - support_mean(inputs)[:, None])
        return Inputs(support, inputs.mask, directions(inputs.query - inputs.query.mean(1, keepdim=True)))

    def forward(self, outputs: Outputs) -> Tensor:
        inputs = self._prepared(outputs.inputs)
        points, targets, _ = examples_of(inputs)
        span = Span(torch.cat([points, inputs.query], 1))

        def means(assignments: Tensor) -> Tensor:
            return as_means(torch.cat([targets, assignments], 1))

        def logits(prototypes: Tensor) -> Tensor:
            return -self.settings.scale * span.squared_distances(prototypes)[:, points.shape[1] :]

        prototypes = means(targets.new_zeros(*inputs.query.shape[:2], targets.shape[2]))
        offsets = torch.zeros_like(targets[:, :1])
        for _ in range(self.settings.rounds):
            nearness = logits(prototypes)
            offsets = sinkhorn.balancing_offsets(nearness, offsets)
            prototypes = prototypes.lerp(means((nearness + offsets).softmax(2)), self.settings.step)
        nearness = logits(prototypes)
        return nearness + sinkhorn.balancing_offsets(nearness, offsets)
