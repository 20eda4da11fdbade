"""What the read-outs share that give one value for each pair of channels."""

from typing import Annotated, ClassVar

import torch
from pydantic import Field
from torch import Tensor

from kshot_trainables.modules.distances import directions
from kshot_trainables.parts import Count, ReadOut, ReadOutSettings


class ChannelPairsSettings(ReadOutSettings):
    wants_large_maps: ClassVar[bool] = True

    blocks: Count = 1
    """How many of the backbone's last blocks are read. Each gives a vector of length 1, and those are joined."""
    group: Annotated[Count, Field(ge=2, le=1024)] = 64
    """Channels are paired within groups of this many. 64 channels give 2,080 features, and all pairs of ResNet-12's
    640 would give 205,120."""

    @property
    def blocks_read(self) -> int:
        return self.blocks

    def features_from(self, channels: int) -> int:
        """For estimates: the length of the vector, if every block that is read has this many channels."""
        return self.blocks * channels * (min(self.group, channels) + 1) // 2


class ChannelPairs(ReadOut):
    """A subclass gives `pairs`. The number of features does not depend on the size of the image."""

    Settings = ChannelPairsSettings

    def pairs(self, channels: Tensor) -> Tensor:
        """[B, channels, positions] -> the `upper_triangle` of a symmetric matrix over the channels."""
        raise NotImplementedError

    def forward(self, maps: Tensor) -> Tensor:
        with torch.autocast(maps.device.type, enabled=False):
            channels = maps.flatten(2).to(torch.promote_types(maps.dtype, torch.float32))
            return directions(torch.cat([self.pairs(group) for group in channels.split(self.settings.group, 1)], 1))


def upper_triangle(matrices: Tensor) -> Tensor:
    """[B, n, n] -> [B, n (n + 1) / 2], row after row, with the diagonal."""
    size = matrices.shape[1]
    rows, columns = torch.triu_indices(size, size, device=matrices.device)
    return matrices.flatten(1).gather(1, (rows * size + columns).expand(len(matrices), -1))
