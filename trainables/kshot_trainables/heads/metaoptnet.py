from torch import Tensor

from kshot_trainables.core.settings import Positive
from kshot_trainables.modules.learned_scale import LearnedScale
from kshot_trainables.modules.normaliser import JointHeadSettings, Normaliser
from kshot_trainables.modules.span import examples_of
from kshot_trainables.parts import Dimensions, Head, Outputs
from kshot_trainables.solvers import multiclass_svm


class MetaOptNet(Head):
    """MetaOptNet: a multi-class linear SVM, fitted to each episode's support (Lee et al. 2019).

    The backbone learns through the SVM's solution. As in the authors' code, the identity is added to the kernel.

    Paper: Lee et al. (2019), "Meta-Learning with Differentiable Convex Optimization".
    https://arxiv.org/abs/1904.03758
    """

    class Settings(JointHeadSettings):
        needs_two_classes = True
        scales_to_all_classes = False
        normalise: bool = False
        """Whether features are scaled to length 1."""
        c: Positive = 0.1
        """The SVM's C, which is the most that one example can weigh. Lower regularises more."""
        scale: Positive = 5.0
        """What the SVM's outputs are multiplied by at the start of training."""

    settings: Settings

    def __init__(self, settings: Settings, dimensions: Dimensions) -> None:
        super().__init__(settings, dimensions)
        self.normaliser = Normaliser(settings.centre, dimensions.features, unit_length=settings.normalise)
        self.scale = LearnedScale(settings.scale)

    def forward(self, outputs: Outputs) -> Tensor:
        inputs = self.normaliser(outputs.inputs)
        examples = examples_of(inputs)
        points = examples.points
        # The solver wants a class and a weight for every row. A masked shot is all zeros, so they change no logit.
        is_masked = 1 - examples.is_real
        targets = examples.targets.clone()
        targets[..., :1] += is_masked
        balance = examples.balance + is_masked
        # An example of weight w counts as w copies would.
        kernel = points @ points.mT + (1 / balance[..., 0]).diag_embed()
        coefficients = multiclass_svm.fit(kernel, targets, self.settings.c * balance)
        return self.scale() * (inputs.query @ (points.mT @ coefficients))
