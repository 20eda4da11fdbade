import torch
from torch import Tensor

from kshot_trainables.modules.inner_loop import InnerLoopSettings
from kshot_trainables.modules.normaliser import JointHeadSettings, Normaliser
from kshot_trainables.modules.span import Span, examples_of
from kshot_trainables.parts import Dimensions, Head, Outputs


class Anil(Head):
    """ANIL: MAML whose steps on the support move only the last linear layer (Raghu et al. 2020).

    The backbone stays as it is within an episode, so each image is embedded once, as for any head on vectors.

    Paper: Raghu et al. (2020), "Rapid Learning or Feature Reuse? Towards Understanding the Effectiveness of MAML".
    https://arxiv.org/abs/1909.09157
    """

    class Settings(InnerLoopSettings, JointHeadSettings):
        needs_two_classes = True
        scales_to_all_classes = False

    settings: Settings

    def __init__(self, settings: Settings, dimensions: Dimensions) -> None:
        super().__init__(settings, dimensions)
        self.normaliser = Normaliser(settings.centre, dimensions.features, unit_length=False)

    def forward(self, outputs: Outputs) -> Tensor:
        inputs = self.normaliser(outputs.inputs)
        examples = examples_of(inputs)
        span = Span(examples.points if self.settings.order == 2 else examples.points.detach())
        count = examples.is_real.sum(1, keepdim=True)
        rate = self.settings.classifier_rate(span.squared_lengths.sum(1, keepdim=True) / count, inputs.mask.shape[1])
        # Each gradient is a weighted sum of the examples, and so is the classifier.
        weights = torch.zeros_like(examples.targets)
        for _ in range(self.settings.steps_in(training=self.training)):
            weights = weights - rate / count * examples.errors(span.products(weights))
        return inputs.query @ span.vectors(weights).mT
