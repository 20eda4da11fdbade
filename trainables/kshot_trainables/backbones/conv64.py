from typing import Any, ClassVar

from torch import nn

from kshot_trainables.layers.block import PooledBlock
from kshot_trainables.layers.winograd import Conv3x3
from kshot_trainables.parts import Backbone, BackboneSettings, Dimensions, Pool

_WIDTH = 64
_BLOCKS = 4


def conv_block(channels: int, *, pool: bool = True, padding: int = 1) -> nn.Sequential:
    """A 3 × 3 convolution from `channels` to 64, BatchNorm, a 2 × 2 max-pool if `pool`, and ReLU."""
    convolution = Conv3x3(channels, _WIDTH, padding)
    if not pool:
        return PooledBlock(convolution, nn.BatchNorm2d(_WIDTH), nn.Identity(), nn.ReLU(inplace=True))
    # ReLU commutes with the pool, and after it has a quarter of the values to touch.
    return PooledBlock(convolution, nn.BatchNorm2d(_WIDTH), nn.MaxPool2d(2), nn.ReLU(inplace=True))


class Conv64(Backbone):
    """Four blocks of convolution, BatchNorm, ReLU and max-pool, flattened (Vinyals et al. 2016).

    "Matching Networks for One Shot Learning", https://arxiv.org/abs/1606.04080
    """

    version = 3

    class Settings(BackboneSettings):
        smallest_image: ClassVar[int] = 2**_BLOCKS
        pool: Pool = "flatten"  # type: ignore[assignment]
        """The read-out that turns the last maps into a vector: a built-in one, or a class of your own."""
        large_maps: bool = True
        """Whether the last two pools are left out for `relation`, `dn4` and other heads that want large maps. With
        `false` they get the maps that the read-out does, and share their pre-training with all other heads."""

        @property
        def allows_large_maps(self) -> bool:
            return self.large_maps

        def content(self) -> dict[str, Any]:
            """The keys hold whether the maps do become large, so that this changes none where it has no effect."""
            return {setting: value for setting, value in super().content().items() if setting != "large_maps"}

    def __init__(self, settings: Settings, dimensions: Dimensions) -> None:
        super().__init__(settings, dimensions)
        # The last pools come after the blocks for a head or a read-out that wants larger maps.
        # Weights from a file keep the network that they were trained in.
        large_for_the_read_out = int(bool(settings.read_out and settings.read_out.wants_large_maps))
        late_pools = 2 if dimensions.maps and not settings.checkpoint else large_for_the_read_out
        channels = settings.input_channels(dimensions.channels)
        self.blocks = nn.ModuleList()
        for number in range(_BLOCKS):
            self.blocks.append(conv_block(channels, pool=number < _BLOCKS - late_pools))
            channels = _WIDTH
        self.build_read_out(dimensions, *(nn.MaxPool2d(2) for _ in range(late_pools - large_for_the_read_out)))
