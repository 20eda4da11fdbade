from torch import Tensor

from kshot_trainables.core.settings import Positive
from kshot_trainables.modules.learned_scale import LearnedScale
from kshot_trainables.modules.normaliser import JointHeadSettings, Normaliser
from kshot_trainables.modules.span import examples_of
from kshot_trainables.parts import Dimensions, Head, Outputs
from kshot_trainables.solvers import ridge


class R2D2(Head):
    """R2D2: ridge regression from each episode's support to its one-hot labels (Bertinetto et al. 2019).

    The regression has a closed form, so the backbone learns through it.

    Paper: Bertinetto et al. (2019), "Meta-learning with differentiable closed-form solvers".
    https://arxiv.org/abs/1805.08136
    """

    class Settings(JointHeadSettings):
        normalise: bool = False
        """Whether features are scaled to length 1. A `penalty` near 1 then suits any backbone."""
        penalty: Positive = 50.0
        """The penalty λ on the regression's weights, at the start of training."""
        scale: Positive = 10.0
        """What the regression's outputs are multiplied by at the start of training."""

    def __init__(self, settings: Settings, dimensions: Dimensions) -> None:
        super().__init__(settings, dimensions)
        self.normaliser = Normaliser(settings.centre, dimensions.features, unit_length=settings.normalise)
        self.penalty = LearnedScale(settings.penalty)
        self.scale = LearnedScale(settings.scale)

    def forward(self, outputs: Outputs) -> Tensor:
        inputs = self.normaliser(outputs.inputs)
        examples = examples_of(inputs)
        roots = examples.balance.sqrt()
        weights = ridge.fit(roots * examples.points, roots * examples.targets, self.penalty())
        return self.scale() * (inputs.query @ weights)
