from torch import Tensor, nn


class GlobalAverage(nn.Module):
    """torch's adaptive pool has no deterministic gradient on CUDA."""

    def forward(self, maps: Tensor) -> Tensor:
        return maps.mean((2, 3))
