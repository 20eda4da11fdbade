import torch
from torch import Tensor

from kshot_trainables.core.settings import Count, Positive
from kshot_trainables.modules.local_descriptors import LocalDescriptorSettings, descriptors
from kshot_trainables.modules.normaliser import Normaliser
from kshot_trainables.parts import Dimensions, Head, Outputs

_COSINES_IN_A_BATCH = {"cpu": 2**20, "cuda": 2**28}


class DN4(Head):
    """DN4: each position of the query's maps looks for its nearest neighbours in a class's maps (Li et al. 2019).

    A class's logit is the sum of the largest cosines that the query's local descriptors find among all of the class's.
    So a match counts wherever in an image it lies, and in whichever example.

    Paper: Li et al. (2019), "Revisiting Local Descriptor based Image-to-Class Measure for Few-shot Learning".
    https://arxiv.org/abs/1903.12290
    """

    class Settings(LocalDescriptorSettings):
        neighbours: Count = 3
        """How many cosines each position adds. It is at most the number of positions."""
        temperature: Positive = 1.0
        """The sums are divided by this to give the logits."""

    settings: Settings

    def __init__(self, settings: Settings, dimensions: Dimensions) -> None:
        super().__init__(settings, dimensions)
        height, width, self.channels = dimensions.map_shape
        self.positions = height * width
        self.normaliser = Normaliser(settings.centre, self.channels)

    def forward(self, outputs: Outputs) -> Tensor:
        local = self.normaliser(descriptors(outputs.compared, self.channels))
        neighbours = min(self.settings.neighbours, self.positions)
        support = local.support.flatten(1, 2).mT
        absent = torch.where(local.mask.flatten(1)[:, None], 0.0, -torch.inf).to(support)
        size = max(1, _COSINES_IN_A_BATCH[support.device.type] // local.mask.numel())
        sums = []
        for some in local.query.split(size, 1):
            cosines = torch.baddbmm(absent, some, support).unflatten(2, local.mask.shape[1:])
            sums.append(cosines.topk(neighbours, sorted=False).values.sum(3))
        return torch.cat(sums, 1).unflatten(1, (-1, self.positions)).sum(2) / self.settings.temperature
