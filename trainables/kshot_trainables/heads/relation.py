import torch
from torch import Tensor, nn

from kshot_trainables.backbones.conv64 import conv_block
from kshot_trainables.core.episodes import UNKNOWN, Episodes
from kshot_trainables.core.settings import Width
from kshot_trainables.layers.winograd import Conv3x3, convolve
from kshot_trainables.modules.one_class import own_class
from kshot_trainables.parts import Dimensions, Head, HeadSettings, Outputs, WeightedSettings

_VALUES_IN_A_BATCH = {"cpu": 2**20, "cuda": 2**28}


class RelationNet(Head):
    """Relation Networks: a small network scores a prototype's map joined to a query's (Sung et al. 2018).

    "Learning to Compare: Relation Network for Few-Shot Learning", https://arxiv.org/abs/1711.06025
    """

    version = 3

    class Settings(HeadSettings, WeightedSettings):
        learns = True
        reads = "maps"
        scales_to_all_classes = False
        against_augmenters = "compares maps, and an augmenter makes vectors"

        width: Width = 8
        """The number of units in the hidden layer that scores a pair."""

    def __init__(self, settings: Settings, dimensions: Dimensions) -> None:
        super().__init__(settings, dimensions)
        self.map_shape = dimensions.map_shape
        side, _, channels = self.map_shape
        padding = 1 if side < 10 else 0  # as published, there is none where the maps can spare the border
        blocks = []
        for inputs in (2 * channels, 64):
            side += 2 * padding - 2
            blocks.append(conv_block(inputs, pool=side > 1, padding=padding))
            side = max(1, side // 2)
        first, *rest = blocks[0]
        assert isinstance(first, Conv3x3)
        self.first = first
        hidden = nn.Linear(64 * side**2, settings.width)
        last = nn.Linear(settings.width, 1)
        # Most pairs are unrelated. From a score of one half, the first steps push every pair down, which often
        # kills all of the few hidden units for good.
        nn.init.ones_(hidden.bias)
        nn.init.zeros_(last.weight)
        nn.init.constant_(last.bias, -2.0)
        self.rest = nn.Sequential(*rest, blocks[1], nn.Flatten(), hidden, nn.ReLU(), last)

    def _convolve(self, flat: Tensor, weight: Tensor) -> Tensor:
        """[E, M, height × width × channels] -> [E, M, height, width, 64]."""
        maps = flat.reshape(-1, *self.map_shape).permute(0, 3, 1, 2)
        return convolve(maps, weight, self.first.margin).permute(0, 2, 3, 1).unflatten(0, flat.shape[:2])

    def forward(self, outputs: Outputs) -> Tensor:
        # A convolution of joined maps is a sum of two, so each map is convolved once and not once for each pair.
        for_prototypes, for_queries = self.first.weight.chunk(2, 1)
        prototypes = self._convolve(outputs.prototypes, for_prototypes)[:, None]
        queries = self._convolve(outputs.compared.query, for_queries)[:, :, None]
        # BatchNorm learns from all pairs at once. A test takes as many as fit in the cache.
        size = queries.shape[1]
        if not self.training:
            size = _VALUES_IN_A_BATCH[queries.device.type] // prototypes.numel()
        scores = []
        for some in queries.split(max(1, size), 1):
            pairs = some + prototypes
            scores.append(self.rest(pairs.flatten(0, 2).permute(0, 3, 1, 2)).view(pairs.shape[:3]))
        return torch.cat(scores, 1)

    def loss(self, outputs: Outputs, truth: Episodes) -> Tensor:
        errors = (outputs.logits.sigmoid() - own_class(truth, outputs.logits.shape[2])).square().mean(2)
        known = truth.labels != UNKNOWN
        return (errors * known).sum() / known.sum()
