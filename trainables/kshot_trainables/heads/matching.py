from typing import ClassVar

import torch
from torch import Tensor
from torch.nn import functional as F

from kshot_trainables.parts import Head, HeadSettings, Outputs, WeightedSettings
from kshot_trainables.settings import Positive


class MatchingNetwork(Head):
    """Matching Networks: cosine attention over all support examples, summed by class (Vinyals et al. 2016)."""

    class Settings(HeadSettings, WeightedSettings):
        reads_prototypes: ClassVar[bool] = False
        temperature: Positive = 0.1

    settings: Settings

    def forward(self, outputs: Outputs) -> Tensor:
        inputs = outputs.inputs
        query, support = F.normalize(inputs.query, dim=-1), F.normalize(inputs.support, dim=-1)
        similarity = torch.einsum("eqd,enkd->eqnk", query, support) / self.settings.temperature
        return similarity.where(inputs.mask[:, None], -torch.inf).logsumexp(3)
