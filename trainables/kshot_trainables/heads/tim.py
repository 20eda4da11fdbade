from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor, nn

from kshot_trainables.core.fused_optimiser import FusedOptimiser
from kshot_trainables.core.settings import Count, NonNegative, Positive
from kshot_trainables.modules.distances import TINY, squared_distances
from kshot_trainables.modules.normaliser import Centre, NormalisingPart, TransductiveHeadSettings
from kshot_trainables.modules.span import examples_of
from kshot_trainables.parts import Dimensions, Head, Outputs


class Tim(NormalisingPart, Head):
    """TIM: prototypes that Adam moves until they say most about the queries (Boudiaf et al. 2020).

    Each query should be sure of its class, the classes should share the queries evenly, and the examples should keep
    their labels. So it goes wrong where some classes are far more common than others. An `alpha` above 1 gives α-TIM
    (Veilleux et al. 2021), whose entropy puts up with that better.

    Paper: Boudiaf et al. (2020), "Transductive Information Maximization For Few-Shot Learning".
    https://arxiv.org/abs/2008.11297
    """

    class Settings(TransductiveHeadSettings):
        needs_many_queries = True
        against_augmenters = "takes steps through which no gradient reaches an augmenter"
        centre: Centre = "none"
        """Whose mean is subtracted before features are scaled to length 1: `none`, that of the `training` classes, of
        the `support`, or of the `episode`'s support and queries."""
        alpha: Annotated[Positive, Field(ge=1)] = 1.0
        """The order of both entropies. 1 is Shannon's. α-TIM has 2 at one shot, and 7 from five."""
        support_weight: NonNegative | None = None
        """The weight of the examples' cross-entropy: by default 0.1, or 1 for α-TIM."""
        confidence_weight: NonNegative | None = None
        """The weight of the queries' own entropies: by default 0.1, or 1 for α-TIM."""
        scale: Positive = 15.0
        """The paper's τ. A logit is minus half of this, times the squared distance."""
        steps: Count = 100
        """The number of Adam's steps. The paper takes ten times as many, at a tenth of the rate."""
        lr: Positive = 1e-3
        """Adam's learning rate."""

    settings: Settings

    def __init__(self, settings: Settings, dimensions: Dimensions) -> None:
        super().__init__(settings, dimensions)
        usual = 0.1 if settings.alpha == 1 else 1.0
        self.support_weight = usual if settings.support_weight is None else settings.support_weight
        self.confidence_weight = usual if settings.confidence_weight is None else settings.confidence_weight

    @torch.no_grad()
    def forward(self, outputs: Outputs) -> Tensor:
        """Gradients are written out, which on such small tensors is several times faster than autograd."""
        inputs = self.normaliser(outputs.inputs)
        examples = examples_of(inputs)
        points = torch.cat([examples.points, inputs.query], 1)
        sizes = [examples.points.shape[1], inputs.query.shape[1]]
        per_example = self.support_weight / examples.is_real.sum(1, keepdim=True)
        scale = self.settings.scale

        prototypes = nn.Parameter(inputs.class_mean(inputs.support))
        optimiser = FusedOptimiser(nn.ParameterList([prototypes]), "adam", momentum=0.9, weight_decay=0.0)
        for _ in range(self.settings.steps):
            half_squares = prototypes.norm(dim=2, keepdim=True).square() / 2
            logits = scale * (prototypes @ points.mT - half_squares).mT  # but for a term that no softmax sees
            of_the_examples, of_the_queries = logits.split(sizes, 1)
            errors = [per_example * examples.errors(of_the_examples), self._query_gradient(of_the_queries)]
            gradient = scale * torch.cat(errors, 1).mT
            prototypes.grad = (gradient @ points).addcmul_(prototypes, gradient.sum(2, keepdim=True), value=-1)
            optimiser.step(self.settings.lr)
        return -scale / 2 * squared_distances(inputs.query, prototypes)

    def _query_gradient(self, logits: Tensor) -> Tensor:
        """Of weight × the mean entropy of a query's probabilities − the entropy of their mean, by the logits."""
        probabilities = logits.softmax(2)
        shares = probabilities.mean(1, keepdim=True)
        slopes = self.confidence_weight * self._entropy_slope(probabilities) - self._entropy_slope(shares)
        weighted = probabilities * slopes / logits.shape[1]
        return weighted - probabilities * weighted.sum(2, keepdim=True)

    def _entropy_slope(self, probabilities: Tensor) -> Tensor:
        """The entropy's derivative by each probability, but for a constant."""
        alpha = self.settings.alpha
        if alpha == 1:
            return -probabilities.clamp(min=TINY).log()
        return -alpha / (alpha - 1) * probabilities ** (alpha - 1)
