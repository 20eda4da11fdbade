from torch import Tensor

from kshot_trainables.episodes import Episodes, Inputs
from kshot_trainables.feature_map import FeatureMapSettings, feature_map
from kshot_trainables.parts import Dimensions, Outputs, Prototypes
from kshot_trainables.settings import Share


class ClassPrototypeHallucination(Prototypes):
    """CPH: mixes the mean with prototypes that hξ predicts from single examples (Kozerawski, Eqs. 4.4-4.6)."""

    class Settings(FeatureMapSettings):
        alpha: Share = 0.5

    settings: Settings

    def __init__(self, settings: Settings, dimensions: Dimensions) -> None:
        super().__init__(settings, dimensions)
        self.hallucinator = feature_map(settings, dimensions.features)

    def forward(self, inputs: Inputs) -> Tensor:
        return inputs.class_mean(inputs.support.lerp(self.hallucinator(inputs.support), self.settings.alpha))

    def loss(self, outputs: Outputs, truth: Episodes) -> Tensor:
        inputs = outputs.inputs
        # The mean is a target, not something to move towards the prediction.
        target = inputs.class_mean(inputs.support).detach()[:, :, None]
        error = (self.hallucinator(inputs.support) - target).square()
        return self.settings.weight * inputs.class_mean(error).mean()
