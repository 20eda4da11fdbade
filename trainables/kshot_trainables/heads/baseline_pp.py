from typing import ClassVar, Literal

import torch
from torch import Tensor

from kshot_trainables.core.settings import Count, Positive
from kshot_trainables.modules.normaliser import CentringSettings, NormalisingPart
from kshot_trainables.modules.span import Span, examples_of
from kshot_trainables.parts import Head, HeadSettings, Outputs

_BATCH_IN_THE_PAPER = 4
_LENGTH_OF_A_RANDOM_START = 3**-0.5  # of a row of torch's Linear, whatever its size


class BaselinePlusPlus(NormalisingPart, Head):
    """Baseline++: a cosine classifier, trained by gradient descent on each episode's support (Chen et al. 2019).

    Each class has a direction and a learned gain. The paper starts from random directions, which among many features
    are nearly at right angles to all images, and takes batches of 4. Here they are at right angles exactly, and an
    epoch is one step on the whole support. So no score depends on chance.

    Paper: Chen et al. (2019), "A Closer Look at Few-shot Classification".
    https://arxiv.org/abs/1904.04232
    """

    class Settings(CentringSettings, HeadSettings):
        reads_prototypes: ClassVar[bool] = False
        needs_two_classes = True
        scales_to_all_classes = False
        centre: Literal["none", "training"] = "none"
        """`training` first subtracts the mean of the training features."""
        epochs: Count = 100
        """The number of passes over the support."""
        lr: Positive = 0.01
        """The learning rate, for the mean loss of 4 examples."""
        scale: Positive = 2.0
        """A logit is this, times the class's gain, times the cosine."""

    settings: Settings

    def forward(self, outputs: Outputs) -> Tensor:
        inputs = self.normaliser(outputs.inputs)
        examples = examples_of(inputs)
        span = Span(examples.points)
        scale = self.settings.scale
        step = self.settings.lr / _BATCH_IN_THE_PAPER

        # A class's vector is a weighted sum of the examples, plus what is left of its start.
        weights = torch.zeros_like(examples.targets)
        start = torch.full_like(weights[:, :1], _LENGTH_OF_A_RANDOM_START)
        gain = start
        length = start
        cosines = torch.zeros_like(weights)
        for _ in range(self.settings.epochs):
            errors = step * scale * examples.errors(scale * gain * cosines)
            for_the_gain = (errors * cosines).sum(1, keepdim=True)
            growth = 1 + gain * for_the_gain / length.square()
            weights = weights * growth - errors * (gain / length)
            start = start * growth
            gain = gain - for_the_gain
            products = span.products(weights)
            length = ((weights * products).sum(1, keepdim=True) + start.square()).sqrt()
            cosines = products / length
        return inputs.query @ span.vectors(weights).mT * (scale * gain / length)
