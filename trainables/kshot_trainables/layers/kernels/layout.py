"""torch indexes maps as [images, channels, height, width], and kernels as [images, height, width, channels]."""

from torch import Tensor


def for_kernel(maps: Tensor) -> Tensor:
    """This copies nothing if the maps are channels-last."""
    return maps.permute(0, 2, 3, 1).contiguous()


def for_torch(maps: Tensor) -> Tensor:
    """Maps that a kernel has filled, as a channels-last tensor that can be changed in place."""
    return maps.permute(0, 3, 1, 2).detach()
