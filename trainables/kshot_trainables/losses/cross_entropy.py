from torch import Tensor, nn
from torch.nn import functional as F

from kshot_trainables.core.settings import Share, Width
from kshot_trainables.parts import Dimensions, ImageBatch, JointSettings, PretrainingLoss

_TURNS = 4


class CrossEntropy(PretrainingLoss):
    """Cross-entropy of a classifier over all training classes."""

    class Settings(JointSettings):
        hidden: Width | None = None
        """The width of a hidden layer in the classifier, with BatchNorm before and after it. It takes up what is
        particular to the training classes, and is dropped with the classifier. By default the classifier is linear."""
        turned: Share = 0.0
        """The share of each batch that is turned by one, two or three quarters. Each turn of a class is a new class."""

    def __init__(self, settings: Settings, dimensions: Dimensions) -> None:
        super().__init__(settings, dimensions)
        self.classes = dimensions.classes
        outputs = dimensions.classes * (_TURNS if settings.turned else 1)
        self.classifier: nn.Module = nn.Linear(settings.hidden or dimensions.features, outputs)
        if settings.hidden:
            self.classifier = nn.Sequential(
                nn.BatchNorm1d(dimensions.features, affine=False),
                nn.Linear(dimensions.features, settings.hidden, bias=False),
                nn.BatchNorm1d(settings.hidden),
                nn.ReLU(),
                self.classifier,
            )

    def forward(self, batch: ImageBatch) -> Tensor:
        images, labels = self.with_some_turned(batch.images, batch.labels)
        return F.cross_entropy(self.classifier(batch.embed(images)), labels)

    def with_some_turned(self, images: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """A batch is in random order, so its first images are as good as any."""
        turned = round(self.settings.turned * len(images))
        if not turned:
            return images, labels
        images = images.clone()
        labels = labels.clone()
        for turn in range(1, _TURNS):
            some = slice(turn - 1, turned, _TURNS - 1)
            images[some] = images[some].rot90(turn, (2, 3))
            labels[some] += turn * self.classes
        return images, labels
