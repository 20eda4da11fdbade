"""What MAML and ANIL share: a few steps of gradient descent on the support, with a linear classifier from zero.

A learned start would tie each row of the classifier to a place in the episode. From zero, one model serves any number
of classes in any order, and scores no worse (Kao et al. 2022).
"""

from typing import Annotated

from pydantic import Field
from torch import Tensor

from kshot_trainables.core.settings import Count, Positive
from kshot_trainables.modules.distances import SHORTEST
from kshot_trainables.parts import PartSettings

_USUAL_WAY = 5


class InnerLoopSettings(PartSettings):
    steps: Count = 5
    """The number of steps on the support in training."""
    test_steps: Count = 10
    """The number of steps on the support in tests and predictions."""
    classifier_lr: Positive = 8.0
    """The classifier's learning rate, times the mean squared length of the support's features. 8 is the papers' 0.01
    on their 800 features, and suits any backbone. Below 5 classes it shrinks with their number."""
    order: Annotated[Count, Field(le=2)] = 2
    """With 2, training differentiates through the steps. With 1, it takes their gradients to be constants."""

    def steps_in(self, *, training: bool) -> int:
        return self.steps if training else self.test_steps

    def classifier_rate(self, mean_squared_length: Tensor, way: int) -> Tensor:
        """The loss curves more sharply with fewer classes, and the steps would overshoot."""
        return (
            self.classifier_lr * min(1, way / _USUAL_WAY) / mean_squared_length.where(mean_squared_length > SHORTEST, 1)
        )
