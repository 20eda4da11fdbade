from typing import Annotated, Any, ClassVar, Literal

import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional as F

from kshot_trainables.core.episodes import UNKNOWN, Episodes, Inputs
from kshot_trainables.core.settings import NonNegative, Positive, Share, Width
from kshot_trainables.modules.distances import squared_distances
from kshot_trainables.modules.normaliser import Normaliser
from kshot_trainables.modules.set_attention import SetAttention
from kshot_trainables.parts import Dimensions, Head, HeadSettings, LearnedSettings, Outputs

_WIDEST_IN_THE_PAPER = 640


class Feat(Head):
    """FEAT: self-attention adapts the prototypes to each other, and the nearest one wins (Ye et al. 2020).

    A second loss adapts the images of each class together, and asks that every image be nearest to the mean of its
    own class's. The paper starts from a pre-trained backbone, which for Conv64 it reads with `pool: max`.

    Paper: Ye et al. (2020), "Few-Shot Learning via Embedding Adaptation with Set-to-Set Functions".
    https://arxiv.org/abs/1812.03664
    """

    class Settings(HeadSettings, LearnedSettings):
        learns = True
        needs_two_classes: ClassVar[Any] = property(lambda self: self.centre == "support")
        centre: Literal["none", "support"] = "none"
        """`support` first subtracts the mean of the support from all features."""
        normalise: bool = True
        """Whether features are first scaled to the length that LayerNorm gives, the square root of their number. The
        paper has `false`, which fails if they are far shorter, as those of `second_order` are."""
        width: Width | None = None
        """The width of the attention. By default it is the number of features, but at most 640."""
        dropout: Annotated[Share, Field(lt=1)] = 0.5
        """The share of the attention's output that is dropped in training."""
        temperature: Positive | None = None
        """The squared distances are divided by this, and by twice as much in the second loss. By default it is 4 times
        the square root of the number of features."""
        contrast: NonNegative = 0.1
        """The weight of the second loss, beside the cross-entropy of the queries."""

    settings: Settings

    def __init__(self, settings: Settings, dimensions: Dimensions) -> None:
        super().__init__(settings, dimensions)
        features = dimensions.features
        self.normaliser = Normaliser(settings.centre, features, unit_length=settings.normalise)
        self.length = features**0.5 if settings.normalise else 1.0
        self.attention = SetAttention(features, settings.width or min(features, _WIDEST_IN_THE_PAPER), settings.dropout)
        self.temperature = settings.temperature or 4 * features**0.5

    def _prepared(self, inputs: Inputs) -> Inputs:
        return self.normaliser(inputs).map(lambda features: features * self.length)

    def prototypes_and_queries(self, outputs: Outputs) -> tuple[Tensor, Tensor]:
        """[E, N, D] and [E, Q, D], before the attention."""
        one_shot = outputs.prototypes[:, :, None]
        mask = torch.ones_like(one_shot[..., 0], dtype=torch.bool)
        prepared = self._prepared(Inputs(one_shot, mask, outputs.inputs.query))
        return prepared.support[:, :, 0], prepared.query

    def forward(self, outputs: Outputs) -> Tensor:
        prototypes, query = self.prototypes_and_queries(outputs)
        return -squared_distances(query, self.attention(prototypes)) / self.temperature

    def loss(self, outputs: Outputs, truth: Episodes) -> Tensor:
        loss = super().loss(outputs, truth)
        if not self.settings.contrast:
            return loss
        inputs = self._prepared(outputs.inputs)
        classes = torch.arange(inputs.mask.shape[1], device=inputs.mask.device)
        members = torch.cat([inputs.support.flatten(1, 2), inputs.query], 1)
        labels = torch.cat([classes[:, None].where(inputs.mask, UNKNOWN).flatten(1), truth.labels], 1)
        adapted = self.attention(members, together=labels[:, :, None] == labels[:, None])
        belongs = (classes[:, None] == labels[:, None]).to(adapted)
        centres = belongs @ adapted / belongs.sum(2, keepdim=True)
        logits = -squared_distances(members, centres) / (2 * self.temperature)
        contrast = F.cross_entropy(logits.flatten(0, 1), labels.flatten(), ignore_index=UNKNOWN)
        return loss + self.settings.contrast * contrast
