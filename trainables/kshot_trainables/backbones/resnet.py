from typing import ClassVar, Literal

from torch import nn

from kshot_trainables.layers.winograd import tile_convolutions
from kshot_trainables.parts import Backbone, BackboneSettings, Dimensions, Pool


class _Settings(BackboneSettings):
    pooled_features: ClassVar[int] = 512  # for estimates
    stem: Literal["imagenet", "small"] = "imagenet"
    """The first layer: `imagenet` is a 7 × 7 convolution of stride 2 and a max-pool. `small` is a 3 × 3 convolution of
    stride 1, for small images."""
    pool: Pool = "mean"  # type: ignore[assignment]
    """The read-out that turns the last maps into a vector: a built-in one, or a class of your own."""


class _ResNet(Backbone):
    """torchvision's network, without its classifier."""

    version = 3
    if_weights_do_not_fit = (
        "Choose the backbone that the file is for, with stem: small if its first convolution is 3 × 3 and not 7 × 7."
    )
    block: ClassVar[str] = "BasicBlock"
    depths: ClassVar[tuple[int, ...]]

    def __init__(self, settings: _Settings, dimensions: Dimensions) -> None:
        from torchvision.models import resnet  # takes seconds, so not before a network is built

        super().__init__(settings, dimensions)
        network = resnet.ResNet(getattr(resnet, self.block), self.depths, zero_init_residual=True)
        tile_convolutions(network)
        channels = settings.input_channels(dimensions.channels)
        if settings.stem == "imagenet":
            first = nn.Conv2d(channels, 64, kernel_size=7, stride=2, padding=3, bias=False)
            stem = nn.Sequential(first, network.bn1, network.relu, network.maxpool)
        else:
            first = nn.Conv2d(channels, 64, kernel_size=3, stride=1, padding=1, bias=False)
            stem = nn.Sequential(first, network.bn1, network.relu, nn.Identity())
        nn.init.kaiming_normal_(first.weight, mode="fan_out", nonlinearity="relu")
        self.blocks = nn.ModuleList([stem, network.layer1, network.layer2, network.layer3, network.layer4])
        self.build_read_out(dimensions)


class ResNet10(_ResNet):
    """ResNet-10, with one block a stage and 512 features (Hariharan and Girshick 2017).

    "Low-shot Visual Recognition by Shrinking and Hallucinating Features", https://arxiv.org/abs/1606.02819
    """

    depths = (1, 1, 1, 1)

    class Settings(_Settings):
        relative_time: ClassVar[float] = 1.3


class ResNet18(_ResNet):
    """ResNet-18, with 512 features (He et al. 2016).

    "Deep Residual Learning for Image Recognition", https://arxiv.org/abs/1512.03385
    """

    depths = (2, 2, 2, 2)

    class Settings(_Settings):
        relative_time: ClassVar[float] = 2.5


class ResNet50(_ResNet):
    """ResNet-50, with 2,048 features (He et al. 2016).

    "Deep Residual Learning for Image Recognition", https://arxiv.org/abs/1512.03385
    """

    block = "Bottleneck"
    depths = (3, 4, 6, 3)

    class Settings(_Settings):
        relative_time: ClassVar[float] = 6.0
        relative_memory: ClassVar[float] = 3.0
        pooled_features: ClassVar[int] = 2048
