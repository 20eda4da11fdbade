from torch import Tensor

from kshot_trainables.backbones.channel_pairs import ChannelPairs, upper_triangle

_SMOOTHING = 1e-5  # keeps the root's gradient finite at 0


class BrownianDistanceCovariance(ChannelPairs):
    """DeepBDC's read-out: the distances between channels, centred by rows and by columns (Xie et al. 2022).

    "Joint Distribution Matters: Deep Brownian Distance Covariance for Few-Shot Classification",
    https://arxiv.org/abs/2204.04567

    The paper learns the scale of the distances. A vector of length 1 does not show it, so here it stays at its start.
    """

    def pairs(self, channels: Tensor) -> Tensor:
        products = channels @ channels.mT
        squares = products.diagonal(dim1=1, dim2=2)
        squared_distances = (squares[:, :, None] + squares[:, None] - 2 * products).clamp(min=0)
        distances = (squared_distances / (2 * channels.shape[2]) + _SMOOTHING).sqrt()
        distances = distances - distances.mean(1, keepdim=True)
        return upper_triangle(distances - distances.mean(2, keepdim=True))
