from torch import Tensor, nn
from torch.nn import functional as F

from kshot_trainables.episodes import Episodes
from kshot_trainables.parts import Dimensions, JointSettings, Outputs, Part
from kshot_trainables.settings import NonNegative


class GlobalClassifier(Part):
    """Cross-entropy of the queries over all training classes (Kozerawski, Eq. 3.12)."""

    class Settings(JointSettings):
        weight: NonNegative = 1.0

    settings: Settings

    def __init__(self, settings: Settings, dimensions: Dimensions) -> None:
        super().__init__(settings, dimensions)
        self.classifier = nn.Linear(dimensions.features, dimensions.classes)

    def loss(self, outputs: Outputs, truth: Episodes) -> Tensor:
        logits = self.classifier(outputs.inputs.query).flatten(0, 1)
        return self.settings.weight * F.cross_entropy(logits, truth.classes.gather(1, truth.labels).flatten())
