import torch
from torch import Tensor

from kshot_trainables.core.settings import Count, Positive
from kshot_trainables.modules.normaliser import Centre, NormalisingPart, TransductiveHeadSettings
from kshot_trainables.modules.span import Span, as_means, examples_of
from kshot_trainables.parts import Head, Outputs


class SoftKMeans(NormalisingPart, Head):
    """Soft k-means: the queries pull each prototype towards themselves, round after round (Bendou et al. 2022).

    Each query joins each class in proportion to the softmax of its distances. The examples stay in their own classes.

    Paper: Bendou et al. (2022), "EASY: Ensemble Augmented-Shot Y-shaped Learning".
    https://arxiv.org/abs/2201.09699
    """

    class Settings(TransductiveHeadSettings):
        centre: Centre = "episode"
        """Whose mean is subtracted before features are scaled to length 1: that of the `episode`'s support and
        queries, of the `training` classes, of the `support`, or `none`."""
        rounds: Count = 30
        """How often the prototypes move."""
        scale: Positive = 5.0
        """The squared distances are multiplied by this before the softmax. Higher gives harder assignments."""

    settings: Settings

    def forward(self, outputs: Outputs) -> Tensor:
        inputs = self.normaliser(outputs.inputs)
        points, targets, _ = examples_of(inputs)
        span = Span(torch.cat([points, inputs.query], 1))

        def logits(assignments: Tensor) -> Tensor:
            prototypes = as_means(torch.cat([targets, assignments], 1))
            return -self.settings.scale * span.squared_distances(prototypes)[:, points.shape[1] :]

        assignments = targets.new_zeros(*inputs.query.shape[:2], targets.shape[2])
        for _ in range(self.settings.rounds):
            assignments = logits(assignments).softmax(2)
        return logits(assignments)
