from typing import ClassVar

import torch
from torch import Tensor
from torch.nn import functional as F

from kshot_trainables.episodes import Episodes, Inputs
from kshot_trainables.feature_map import FeatureMapSettings, feature_map
from kshot_trainables.parts import Dimensions, Outputs, Rejector, RejectorSettings, Verdict


class OneClassMetaLearning(Rejector):
    """OCML: gθ turns a class's mean into a one-class linear classifier (Kozerawski, Eqs. 3.10, 3.11, 5.2)."""

    class Settings(FeatureMapSettings, RejectorSettings):
        has_own_threshold: ClassVar[bool] = True

    settings: Settings

    def __init__(self, settings: Settings, dimensions: Dimensions) -> None:
        super().__init__(settings, dimensions)
        self.transfer = feature_map(settings, dimensions.features)

    def class_logits(self, inputs: Inputs) -> Tensor:
        """[E, Q, N]: the log-odds that each query belongs to each class."""
        weights = self.transfer(inputs.class_mean(inputs.support))
        # gθ could absorb the constant. Without it, one Adam step moves a logit by hundreds.
        return inputs.query @ weights.mT / weights.shape[2]

    def forward(self, outputs: Outputs) -> Verdict:
        return Verdict(self.class_logits(outputs.inputs).amax(2), outputs.logits)

    def loss(self, outputs: Outputs, truth: Episodes) -> Tensor:
        logits = self.class_logits(outputs.inputs)
        own = (truth.labels[..., None] == torch.arange(logits.shape[2], device=logits.device)).float()
        # Both sides weigh the same. Unweighted, the N - 1 negatives to each positive teach it to reject all.
        balance = own / own.sum() + (1 - own) / (1 - own).sum()
        return self.settings.weight * F.binary_cross_entropy_with_logits(logits, own, balance / 2, reduction="sum")
