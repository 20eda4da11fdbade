from torch import Tensor

from kshot_trainables.backbones.channel_pairs import ChannelPairs, upper_triangle

_SMOOTHING = 1e-4  # keeps the root's gradient finite at 0


class SecondOrder(ChannelPairs):
    """The signed square root of each pair of channels' mean product: which features occur together (Lin et al. 2015).

    "Bilinear CNNs for Fine-grained Visual Recognition", https://arxiv.org/abs/1504.07889
    """

    def pairs(self, channels: Tensor) -> Tensor:
        products = upper_triangle(channels @ channels.mT) / channels.shape[2]
        return products * (products.abs() + _SMOOTHING).rsqrt()
