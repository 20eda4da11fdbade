from torch import Tensor, nn
from torch.nn import functional as F

from kshot_trainables.core.settings import Positive
from kshot_trainables.modules.distances import directions
from kshot_trainables.parts import Dimensions, ImageBatch, JointSettings, PretrainingLoss


class CosineCrossEntropy(PretrainingLoss):
    """Cross-entropy of a cosine classifier over all training classes, with which Baseline++ pre-trains."""

    class Settings(JointSettings):
        scale: Positive = 2.0
        """A logit is this, times the class's learned gain, times the cosine. The paper's code has 10 for more than 200
        classes."""

    def __init__(self, settings: Settings, dimensions: Dimensions) -> None:
        super().__init__(settings, dimensions)
        self.classifier = nn.Linear(dimensions.features, dimensions.classes, bias=False)
        self.gains = nn.Parameter(self.classifier.weight.detach().norm(dim=1))

    def forward(self, batch: ImageBatch) -> Tensor:
        cosines = directions(batch.embed(batch.images)) @ directions(self.classifier.weight).T
        return F.cross_entropy(self.settings.scale * self.gains * cosines, batch.labels)
