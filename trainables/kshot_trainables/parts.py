"""What a part is, and what each slot asks of it.

E episodes, N known classes, K shots, Q queries, D features.
"""

from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Protocol

from pydantic import BeforeValidator
from torch import Tensor, nn

from kshot_trainables.episodes import Episodes, Inputs
from kshot_trainables.optimisation import Optimisation
from kshot_trainables.settings import NonNegative, Settings
from kshot_trainables.tasks import Task


@dataclass(frozen=True)
class Dimensions:
    channels: int
    image_size: int
    classes: int  # in the training split
    features: int = 0  # known once the backbone exists


class Outputs(Protocol):
    """What the model makes of some episodes. Each value is computed when first read."""

    @property
    def inputs(self) -> Inputs: ...
    @property
    def prototypes(self) -> Tensor: ...  # [E, N, D]
    @property
    def logits(self) -> Tensor: ...  # [E, Q, N]


class FrozenFeatures(Protocol):
    """The training split as the trained backbone sees it."""

    @property
    def features(self) -> Tensor: ...  # [images, D]; a class's rows are consecutive
    @property
    def counts(self) -> Tensor: ...  # [classes]
    def minimise(self, part: "Part", settings: Optimisation) -> None:
        """Train the part alone on its `loss`, over training episodes."""


class PartSettings(Settings):
    type: str

    @property
    def joint(self) -> bool:
        """Whether the part is there while the backbone trains, and so belongs in the backbone's key."""
        return False

    @property
    def fitted(self) -> bool:
        """Whether the part's `fit` runs, once the backbone is frozen."""
        return False


class Part(nn.Module):
    """A module with settings that keeps nothing from the episode at hand."""

    Settings: ClassVar[Any] = PartSettings
    version: ClassVar[int] = 1  # raise it whenever the part's numbers change: it is in every cache key

    def __init__(self, settings: Any, dimensions: Dimensions) -> None:
        super().__init__()
        self.settings = settings

    def loss(self, outputs: Outputs, truth: Episodes) -> Tensor | None:
        return None

    def fit(self, frozen: FrozenFeatures) -> None:
        """By default, learn from `loss` as `LearnedSettings.frozen` says."""
        frozen.minimise(self, self.settings.frozen)


def _switch(given: Any) -> Any:
    return ({} if given else None) if isinstance(given, bool) else given


class LearnedSettings(PartSettings):
    """For a part with a loss, which learns with the backbone or afterwards on its frozen features."""

    weight: NonNegative = 1.0
    frozen: Annotated[Optimisation | None, BeforeValidator(_switch)] = None

    @property
    def joint(self) -> bool:
        return self.frozen is None

    @property
    def fitted(self) -> bool:
        return self.frozen is not None


class JointSettings(PartSettings):
    """For a part that is always there while the backbone trains."""

    @property
    def joint(self) -> bool:
        return True


class BackboneSettings(JointSettings):
    smallest_image: ClassVar[int] = 1


class Backbone(Part):
    """`forward(images)`: float [B, C, H, W] in [0, 1] -> [B, `features`]."""

    features: int


class Prototypes(Part):
    """`forward(inputs)` -> [E, N, D]."""


class HeadSettings(JointSettings):
    reads_prototypes: ClassVar[bool] = True
    weight: NonNegative = 1.0


class Head(Part):
    """`forward(outputs)` -> logits [E, Q, N], comparable between queries. It reads no `outputs.logits`."""

    def loss(self, outputs: Outputs, truth: Episodes) -> Tensor:
        cross_entropy = nn.functional.cross_entropy(outputs.logits.flatten(0, 1), truth.labels.flatten())
        return self.settings.weight * cross_entropy


class Verdict(NamedTuple):
    known: Tensor  # [E, Q], higher for a query of a known class; the rejector's own decision is known > 0
    logits: Tensor  # [E, Q, N], the head's or a revision of them


Calibration = Literal["none", "validation", "training"]


class RejectorSettings(PartSettings):
    has_own_threshold: ClassVar[bool] = False
    calibration: Calibration = "none"

    @property
    def decides(self) -> bool:
        """False if the rejector only ranks."""
        return self.has_own_threshold or self.calibration != "none"

    def cannot(self, task: Task) -> str | None:
        """Why the rejector cannot do a task, if it cannot."""
        return None


class Rejector(Part):
    """`forward(outputs)` -> `Verdict`."""
