from typing import Literal

import torch

from kshot_trainables.core.settings import Count
from kshot_trainables.modules.distances import root, squared_distances
from kshot_trainables.modules.normaliser import CentringSettings, NormalisingPart
from kshot_trainables.modules.ranking_settings import RankingSettings
from kshot_trainables.modules.span import examples_of
from kshot_trainables.parts import Outputs, Rejector, Verdict


class NearestNeighbours(NormalisingPart, Rejector):
    """Nearest neighbours: minus the mean distance to the nearest examples of any class (Sun et al. 2022).

    The features are centred and scaled to length 1, as for SimpleShot.

    Paper: Sun et al. (2022), "Out-of-Distribution Detection with Deep Nearest Neighbors".
    https://arxiv.org/abs/2204.06507
    """

    class Settings(CentringSettings, RankingSettings):
        centre: Literal["none", "training"] = "training"
        """Whether the mean of the `training` features is subtracted first, or `none`."""
        neighbours: Count = 3
        """How many distances are averaged. It is at most the number of shots of the smallest class."""

    settings: Settings

    def forward(self, outputs: Outputs) -> Verdict:
        inputs = self.normaliser(outputs.inputs)
        distances = root(squared_distances(inputs.query, examples_of(inputs).points))
        most = min(self.settings.neighbours, inputs.mask.shape[2])
        nearest = distances.where(inputs.mask.flatten(1)[:, None], torch.inf).topk(most, largest=False).values
        count = inputs.mask.sum(2).amin(1).clamp(max=most)[:, None]
        is_counted = torch.arange(most, device=count.device) < count
        return Verdict(-nearest.where(is_counted[:, None], 0).sum(2) / count, outputs.logits)
