"""A head and a rejector of one's own. `kshot run study.yaml` compares them with ProtoNet."""

import torch
from torch import Tensor

from kshot_trainables.parts import Calibration, Head, HeadSettings, Outputs, Rejector, Verdict, WeightedSettings


class Minkowski(Head):
    """Minus the p-norm distance to each prototype."""

    class Settings(HeadSettings, WeightedSettings):
        p: float = 1.0  # a study can set it, sweep it or search it, as head.p

    def forward(self, outputs: Outputs) -> Tensor:
        query, p = outputs.inputs.query, self.settings.p  # [episodes, queries, features]
        return -torch.cdist(query, outputs.prototypes, p) / query.shape[2] ** (1 / p - 0.5)


class NearestExample(Rejector):
    """An image is known if it is close to any one example."""

    class Settings(Rejector.Settings):
        calibration: Calibration = "validation"  # kshot finds the threshold

    def forward(self, outputs: Outputs) -> Verdict:
        inputs = outputs.inputs  # its support is [episodes, classes, shots, features]
        distances = torch.cdist(inputs.query, inputs.support.flatten(1, 2))
        real = inputs.mask.flatten(1)[:, None]  # classes may have unequal shots
        return Verdict(-distances.where(real, torch.inf).amin(2), outputs.logits)
