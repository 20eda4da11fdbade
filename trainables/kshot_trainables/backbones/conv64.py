from typing import ClassVar

from torch import Tensor, nn
from torch.nn import functional as F

from kshot_trainables.parts import Backbone, BackboneSettings, Dimensions

_WIDTH, _BLOCKS = 64, 4


class Conv64(Backbone):
    """Four blocks of convolution, BatchNorm, ReLU and max-pool, flattened (Vinyals et al. 2016)."""

    class Settings(BackboneSettings):
        smallest_image: ClassVar[int] = 2**_BLOCKS

    def __init__(self, settings: Settings, dimensions: Dimensions) -> None:
        super().__init__(settings, dimensions)
        inputs = [dimensions.channels] + [_WIDTH] * (_BLOCKS - 1)
        self.conv = nn.ModuleList(nn.Conv2d(channels, _WIDTH, 3, padding=1, bias=False) for channels in inputs)
        self.bn = nn.ModuleList(nn.BatchNorm2d(_WIDTH) for _ in inputs)
        self.features = _WIDTH * (dimensions.image_size // 2**_BLOCKS) ** 2

    def forward(self, images: Tensor) -> Tensor:
        maps = (images - 0.45) / 0.225
        for conv, bn in zip(self.conv, self.bn, strict=True):
            # ReLU commutes with the pool, and after it has a quarter of the values to touch.
            maps = F.max_pool2d(bn(conv(maps)), 2).relu_()
        return maps.flatten(1)
