"""Maps as sets of local descriptors: the vector of channels at each position."""

from typing import Any, ClassVar

from kshot_trainables.core.episodes import Inputs
from kshot_trainables.modules.normaliser import JointHeadSettings
from kshot_trainables.parts import Reads


class LocalDescriptorSettings(JointHeadSettings):
    reads: ClassVar[Reads] = "maps"
    scales_to_all_classes: ClassVar[Any] = False
    against_augmenters: ClassVar[str | None] = "compares maps, and an augmenter makes vectors"


def descriptors(maps: Inputs, channels: int) -> Inputs:
    """With P positions, a class then has K × P examples and an episode Q × P queries, each of `channels` values."""
    positions = maps.query.shape[2] // channels
    support = maps.support.unflatten(3, (positions, channels)).flatten(2, 3)
    query = maps.query.unflatten(2, (positions, channels)).flatten(1, 2)
    return Inputs(support, maps.mask[..., None].expand(-1, -1, -1, positions).flatten(2), query)
