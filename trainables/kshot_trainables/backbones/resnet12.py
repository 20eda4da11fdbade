from typing import Annotated, ClassVar

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional as F

from kshot_trainables.core.settings import Count, Share
from kshot_trainables.layers.winograd import Conv3x3
from kshot_trainables.parts import Backbone, BackboneSettings, Dimensions, Pool

_WIDTHS = (64, 160, 320, 640)

Filters = Annotated[Count, Field(le=4096)]


class ResNet12(Backbone):
    """The ResNet-12 of MetaOptNet and FEAT, with DropBlock in its last two blocks (Lee et al. 2019).

    "Meta-Learning with Differentiable Convex Optimization", https://arxiv.org/abs/1904.03758
    """

    version = 3
    if_weights_do_not_fit = "Choose the backbone that the file is for, or set widths, such as [64, 128, 256, 512]."

    class Settings(BackboneSettings):
        smallest_image: ClassVar[int] = 2 ** len(_WIDTHS)
        relative_time: ClassVar[float] = 22.0
        relative_memory: ClassVar[float] = 6.0
        pooled_features: ClassVar[int] = _WIDTHS[-1]

        drop_rate: Annotated[Share, Field(le=0.9)] = 0.1
        """The rate of dropout in the first two blocks, and of DropBlock in the last two."""
        drop_ramp: Count = 40_000
        """The number of training steps over which DropBlock rises to its rate."""
        widths: tuple[Filters, Filters, Filters, Filters] = _WIDTHS
        """The number of filters in each of the four blocks."""
        slope: Share = 0.1
        """The negative slope of the LeakyReLU. 0 makes it a ReLU."""
        pool: Pool = "mean"  # type: ignore[assignment]
        """The read-out that turns the last maps into a vector: a built-in one, or a class of your own."""

    def __init__(self, settings: Settings, dimensions: Dimensions) -> None:
        super().__init__(settings, dimensions)
        rate = settings.drop_rate
        ramp = settings.drop_ramp
        drops = [nn.Dropout(rate), nn.Dropout(rate), DropBlock(rate, ramp), DropBlock(rate, ramp)]
        channels = settings.input_channels(dimensions.channels)
        self.blocks = nn.ModuleList()
        for width, drop in zip(settings.widths, drops, strict=True):
            self.blocks.append(_Block(channels, width, settings.slope, drop))
            channels = width
        for module in self.modules():
            if isinstance(module, nn.Conv2d):
                nn.init.kaiming_normal_(module.weight, mode="fan_out", nonlinearity="leaky_relu")
        self.build_read_out(dimensions)


def _conv(channels: int, width: int, size: int) -> list[nn.Module]:
    convolution = Conv3x3(channels, width) if size == 3 else nn.Conv2d(channels, width, size, bias=False)
    return [convolution, nn.BatchNorm2d(width)]


class _Block(nn.Module):
    def __init__(self, channels: int, width: int, slope: float, drop: nn.Module) -> None:
        super().__init__()
        activation = nn.LeakyReLU(slope, inplace=True)
        self.residual = nn.Sequential(
            *_conv(channels, width, 3), activation, *_conv(width, width, 3), activation, *_conv(width, width, 3)
        )
        self.shortcut = nn.Sequential(*_conv(channels, width, 1))
        self.slope = slope
        self.drop = drop

    def forward(self, maps: Tensor) -> Tensor:
        pooled = F.max_pool2d(self.residual(maps) + self.shortcut(maps), 2)
        return self.drop(F.leaky_relu(pooled, self.slope))


class DropBlock(nn.Module):
    """Drops 5 × 5 squares, at a rate that rises over `ramp` steps (Ghiasi et al. 2018).

    "DropBlock: A regularization method for convolutional networks", https://arxiv.org/abs/1810.12890

    The step counter is a buffer, so it is in every checkpoint. torchvision's takes its rate as a number, which would
    mean reading the counter back from the device at each step.
    """

    steps: Tensor

    def __init__(self, rate: float, ramp: int) -> None:
        super().__init__()
        self.rate = rate
        self.ramp = ramp
        self.register_buffer("steps", torch.zeros((), dtype=torch.int64))

    def forward(self, maps: Tensor) -> Tensor:
        if not (self.training and self.rate):
            return maps
        self.steps += 1
        side = maps.shape[2]
        size = min(5, side)
        corners = side - size + 1
        rate = self.rate * (self.steps / self.ramp).clamp(max=1)
        probability = rate * side**2 / (size * corners) ** 2  # that a square starts at a given corner
        dropped = (torch.rand(*maps.shape[:2], corners, corners, device=maps.device) < probability).float()
        kept = 1 - F.max_pool2d(F.pad(dropped, [size - 1] * 4), size, stride=1)
        return maps * (kept / kept.mean().clamp(min=1e-6)).to(maps.dtype)
