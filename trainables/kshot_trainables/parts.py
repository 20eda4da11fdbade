"""What a part is, and what each slot asks of it. A plug-in can import all that it needs from here.

A part is an `nn.Module` with a nested `Settings` model, whose fields are its keys in a study file. The bases of
`Settings` say when it learns, and its tags say what it can do. A tag is a class attribute, such as `learns = True`:

    tag                    of        default    meaning
    learns                 any part  False      It has weights that only training episodes can make useful.
    transductive           any part  False      Its output for a query depends on the episode's other queries.
    needs_many_queries     any part  False      It means nothing for a few queries, so `predict` refuses those.
    unwatched              any part  ()         These settings may look like paths, but name nothing that it reads.
    reads                  head      "vectors"  What it is given of each image: "vectors", "maps" or "images".
    reads_prototypes       head      True       It uses `outputs.prototypes`.
    gives_odds             head      False      Each logit is the log-odds of its class, so 0 is a threshold.
    needs_two_classes      head      False      Its logit for one class alone means nothing.
    scales_to_all_classes  head      True       It can score all classes at once, as a protocol asks. Never on images.
    against_augmenters     head      None       The reason why it cannot take generated features.
    wants_large_maps       head      True       If it reads maps, Conv64 leaves out its last two pools for it.
    wants_large_maps       read-out  False      Conv64 gives it the last maps before their pool, at twice the side.
    reads_logits           rejector  False      Its score depends on the head.
    needs_head             rejector  None       The type of the one head beside which it works.
    smallest_image         backbone  1          The side, in pixels, of the smallest image that it takes.
    has_blocks             backbone  True       It has blocks and maps, which a branch, a head or a read-out can use.
    relative_time          backbone  1.0        Its time for an image, as a multiple of Conv64's. Only for estimates.
    relative_memory        backbone  1.0        Likewise for its memory.

Shapes: E episodes, N known classes, K shots, Q queries, D features, and B images of C channels by H by W pixels.
"""

import inspect
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Protocol, Self, get_args

import torch
from pydantic import BeforeValidator, WrapSerializer, model_validator
from torch import Tensor, nn

from kshot_trainables.core import plugins
from kshot_trainables.core.episodes import UNKNOWN as UNKNOWN
from kshot_trainables.core.episodes import Episodes as Episodes
from kshot_trainables.core.episodes import Inputs as Inputs
from kshot_trainables.core.episodes import Rows as Rows
from kshot_trainables.core.file_settings import SettingsWithFiles
from kshot_trainables.core.optimisation import Optimisation as Optimisation
from kshot_trainables.core.settings import ConfigError as ConfigError
from kshot_trainables.core.settings import Count as Count
from kshot_trainables.core.settings import NonNegative as NonNegative
from kshot_trainables.core.settings import Positive as Positive
from kshot_trainables.core.settings import Settings as Settings
from kshot_trainables.core.settings import Share as Share
from kshot_trainables.core.settings import switch
from kshot_trainables.core.slots import Slot
from kshot_trainables.core.tasks import Shape as Shape
from kshot_trainables.core.tasks import Task as Task
from kshot_trainables.layers.dispatch import without_kernels
from kshot_trainables.weights import loading, normalisation, weight_files

Reads = Literal["vectors", "maps", "images"]
Calibration = Literal["none", "validation", "training"]
Autocast = Callable[[], AbstractContextManager[Any]]


# What a part is given.


@dataclass(frozen=True)
class Dimensions:
    """The sizes that a part may need to build its layers.

    Attributes:
        channels: The images' channels or, for a data set of features, the number of features.
        image_size: The side of an image, in pixels.
        classes: The number of training classes.
        maps: Whether the head reads maps. A backbone is told so only if it should keep them large.
        head: The head's type.
        many_shots: The fewest images of a training class that counts as having many.
        superclasses: The superclass of each of the data set's classes, if a hierarchy gives them.
        images: The number of training images.
        features: The length D of the backbone's vectors. It is 0 for the backbone and its read-out.
        map_shape: The height, width and channels of the backbone's last maps. They are 0 for the backbone.
    """

    channels: int
    image_size: int
    classes: int
    maps: bool = False
    head: str = ""
    many_shots: int = 0
    superclasses: tuple[int, ...] = ()
    images: int = 0
    features: int = 0
    map_shape: tuple[int, int, int] = (0, 0, 0)


class Outputs(Protocol):
    """What the model makes of a batch of episodes. Each value is computed when it is first read."""

    @property
    def inputs(self) -> Inputs:
        """The backbone's vectors, with any that an augmenter adds to the support."""

    @property
    def compared(self) -> Inputs:
        """What prototypes are made of: `inputs` or, for a head that reads maps, the maps flattened channels-last."""

    @property
    def prototypes(self) -> Tensor:
        """One row of `compared` for each class, [E, N, D]."""

    @property
    def logits(self) -> Tensor:
        """The head's score of each query for each class, [E, Q, N]. The head itself cannot read them."""

    @property
    def head(self) -> "Part":
        """The head itself, for a rejector that runs its layers."""

    def branch(self, part: "Part") -> Inputs:
        """The vectors from the branch of the backbone that `part` asked for with `branch_blocks`."""


@dataclass(frozen=True)
class ImageEpisode:
    """One episode, for a head that reads images. Pixels are float32, from 0 to 1.

    Attributes:
        support: The examples of all classes, [S, C, H, W]. Classes may have unequal numbers of them.
        labels: The class of each example, [S], from 0 to `way` - 1.
        query: The images to score, [Q, C, H, W].
        way: The number of classes, N.
        backbone: A copy of the backbone for this episode alone, in evaluation mode, whose weights all take gradients.
            `backbone(images)` gives vectors [B, D].
        autocast: Within `with episode.autocast():` the backbone runs in the study's precision, and outside in float32.
    """

    support: Tensor
    labels: Tensor
    query: Tensor
    way: int
    backbone: "Backbone"
    autocast: Autocast = nullcontext


@dataclass(frozen=True)
class ImageBatch:
    """One batch of training images, for a pre-training loss.

    Attributes:
        images: Float32 from 0 to 1, [B, C, H, W], after `train.pretrain.augment`.
        labels: The training class of each image, [B].
        embed: Runs the backbone on any images of that kind, in the study's precision. It gives float32 [B, D].
        backbone: The network that `embed` runs, for a loss that needs its blocks.
    """

    images: Tensor
    labels: Tensor
    embed: Callable[[Tensor], Tensor]
    backbone: "Backbone"


class FrozenFeatures(Protocol):
    """What `Part.fit` learns from: classes as the trained backbone sees them."""

    @property
    def training(self) -> Rows:
        """The vectors of the training classes."""

    @property
    def held_out(self) -> Rows:
        """The validation classes, for calibration. If the training classes include them, it is `training` again."""

    @property
    def seed(self) -> int:
        """The run's seed."""

    @property
    def shape(self) -> Shape:
        """The shape of the backbone's training episodes."""

    def outputs(self, episodes: Episodes) -> Outputs:
        """Run the model on episodes of the training classes."""

    def minimise(
        self,
        module: nn.Module,
        loss: Callable[[Episodes, int], Tensor],
        settings: Optimisation,
        shape: Shape,
        fewest: int = 0,
    ) -> None:
        """Train one module on episodes of the training classes, while all else stays as it is.

        Args:
            module: The part, or one of its layers.
            loss: Gives the loss of one episode. Its second argument is a seed for that step.
            settings: The optimiser and the number of episodes.
            shape: The shape of each episode.
            fewest: Classes with fewer images than this are left out.
        """


# Any part, and when it learns.


class PartSettings(SettingsWithFiles):
    """For a part that learns nothing. The four subclasses below are for those that do."""

    learns: ClassVar[bool] = False
    transductive: ClassVar[bool] = False
    needs_many_queries: ClassVar[bool] = False

    type: str
    """The name of a built-in part, or `module:Class` for one of your own."""

    @property
    def joint(self) -> bool:
        """Whether the part is there while the backbone trains, and so belongs in the backbone's key."""
        return False

    @property
    def fitted(self) -> bool:
        """Whether the part's `fit` runs, once the backbone is frozen."""
        return False

    @property
    def branch_blocks(self) -> int:
        """How many of the backbone's last blocks a joint part wants a copy of, for features of its own."""
        return 0

    @property
    def user_classes(self) -> list[str]:
        """The `module:Class` of each class of the user's that the part runs."""
        return [self.type] if plugins.is_own(self.type) else []


class JointSettings(PartSettings):
    """For a part that is always there while the backbone trains."""

    @property
    def joint(self) -> bool:
        return True


class FittedSettings(PartSettings):
    """For a part that only ever sees frozen features."""

    @property
    def fitted(self) -> bool:
        return True


class WeightedSettings(JointSettings):
    """For a joint part with a term in the loss."""

    weight: NonNegative = 1.0
    """The weight of the part's term in the training loss. 0 turns the term off."""


class LearnedSettings(PartSettings):
    """For a part with a loss, which learns with the backbone or afterwards on its frozen features."""

    weight: NonNegative = 1.0
    """The weight of the part's term in the training loss."""
    frozen: Annotated[Optimisation | None, BeforeValidator(switch)] = None
    """`false` learns the part with the backbone. `true`, or settings of the optimiser, learns it afterwards on frozen
    features, in episodes of the shape of `train`'s, so that methods share their backbones."""

    @property
    def joint(self) -> bool:
        return self.frozen is None

    @property
    def fitted(self) -> bool:
        return self.frozen is not None


class Part(nn.Module):
    """A module with settings, which keeps nothing from the episode at hand.

    Args:
        settings: An instance of the class's `Settings`, kept as `self.settings`.
        dimensions: The sizes of the data and of the backbone's outputs.
    """

    Settings: ClassVar[Any] = PartSettings
    version: ClassVar[int] = 1  # raise it whenever the part's numbers change: it is in every cache key

    def __init__(self, settings: Any, dimensions: Dimensions) -> None:
        super().__init__()
        self.settings = settings

    def loss(self, outputs: Outputs, truth: Episodes) -> Tensor | None:
        """The part's term in the loss, before the model applies its `weight`. None leaves it out of this step.

        Args:
            outputs: What the model makes of a training episode.
            truth: The same episode, with the classes of its queries.
        """
        return None

    def fit(self, frozen: FrozenFeatures) -> None:
        """Learn once the backbone is frozen. By default, minimise `loss` as the setting `frozen` says.

        Args:
            frozen: The features to learn from, and a training loop.
        """

        def loss(episode: Episodes, _seed: int) -> Tensor:
            value = self.loss(frozen.outputs(episode), episode)
            assert value is not None
            return getattr(self.settings, "weight", 1) * value

        frozen.minimise(self, loss, self.settings.frozen, frozen.shape)


# The backbone and its read-out.


class ReadOutSettings(Settings):
    """They lie within the backbone's settings, which watch any file that they name."""

    wants_large_maps: ClassVar[bool] = False

    type: str
    """The name of a built-in read-out, or `module:Class` for one of your own."""

    @property
    def blocks_read(self) -> int:
        """It runs on the maps of each of this many last blocks, and their vectors are joined."""
        return 1


class ReadOut(Part):
    """`forward(maps)` turns the backbone's last maps [B, channels, height, width] into vectors [B, D].

    Its weights, if it has any, learn with the backbone's.
    """

    Settings: ClassVar[Any] = ReadOutSettings


READ_OUTS = Slot(
    "read-out",
    {
        "flatten": "backbones.pooling:Flatten",
        "mean": "backbones.pooling:GlobalAverage",
        "max": "backbones.pooling:GlobalMaximum",
        "second_order": "backbones.second_order:SecondOrder",
        "bdc": "backbones.bdc:BrownianDistanceCovariance",
    },
    base="parts:ReadOut",
    settings_base="parts:ReadOutSettings",
)


def _briefly(settings: ReadOutSettings, _serialise: object) -> Any:
    """A read-out without settings is stored as its name."""
    document = settings.document()
    return settings.type if list(document) == ["type"] else document


Pool = Annotated[
    ReadOutSettings,
    BeforeValidator(READ_OUTS.read, json_schema_input_type=str | dict[str, Any]),
    WrapSerializer(_briefly),
]


class BackboneSettings(JointSettings):
    """A subclass that declares one of these settings itself gives it its own meaning, and kshot leaves it alone."""

    smallest_image: ClassVar[int] = 1
    has_blocks: ClassVar[bool] = True
    relative_time: ClassVar[float] = 1.0
    relative_memory: ClassVar[float] = 1.0
    unwatched: ClassVar[tuple[str, ...]] = ("weights_prefix",)

    weights: Path | None = None
    """A file of weights to start from: one from `torch.save`, safetensors or `kshot export`, or a model folder of
    Hugging Face. It is relative to the study file."""
    weights_prefix: str | None = None
    """Which network to take, such as `teacher`, if the file holds several that fit."""
    fine_tune: bool | None = None
    """Whether a backbone with `weights` trains on, as `train` says. Unless this is `true`, it is frozen."""
    mean: normalisation.Mean | None = None
    """What is subtracted from pixels that run from 0 to 1: one number, or three. The default is 0.45 or, with
    `weights`, ImageNet's or an export's own."""
    std: normalisation.Deviation | None = None
    """What the pixels are then divided by: one number, or three. The default is 0.225 or, with `weights`, ImageNet's
    or an export's own."""
    pool: Pool | None = None
    """The read-out that turns the last maps into a vector, in place of the backbone's own. Only for a backbone that
    has maps."""
    average_flips: bool = False
    """Whether an image's vector is averaged with its mirror image's, in tests and predictions. Training does not
    change. It suits photos, and not writing."""

    @classmethod
    def inherits(cls, setting: str) -> bool:
        """Whether one of the settings above has kshot's meaning, because no subclass declares it."""
        subclasses = [base for base in cls.__mro__ if base is not BackboneSettings]
        return not any(setting in inspect.get_annotations(base) for base in subclasses)

    @model_validator(mode="after")
    def _the_defaults_for_weights(self) -> Self:
        """They are filled in, so that reports show them and stored settings need no file."""
        if not self.checkpoint:
            return self
        defaults: dict[str, Any] = {"fine_tune": False}
        if self.mean is None or self.std is None:
            defaults |= normalisation.usual_for(self.checkpoint)
        for setting, default in defaults.items():
            if self.inherits(setting) and getattr(self, setting) is None:
                vars(self)[setting] = default
        return self

    @model_validator(mode="after")
    def _a_read_out_needs_maps(self) -> Self:
        if self.read_out and not self.has_blocks:
            raise ConfigError(f"{self.type} gives vectors, and has no maps to read out. Remove this.", "pool")
        return self

    @property
    def read_out(self) -> ReadOutSettings | None:
        """What `pool` names. None if the backbone keeps its own, or gives the setting another meaning."""
        return self.pool if isinstance(self.pool, ReadOutSettings) else None

    @property
    def allows_large_maps(self) -> bool:
        """Whether a head that wants large maps may change the network."""
        return True

    @property
    def uses_flips(self) -> bool:
        """Whether kshot averages each vector with the mirror image's."""
        return self.average_flips and self.inherits("average_flips")

    def without_flips(self) -> Self:
        return self.model_copy(update={"average_flips": False}) if self.uses_flips else self

    @property
    def user_classes(self) -> list[str]:
        if self.read_out and plugins.is_own(self.read_out.type):
            return [*super().user_classes, self.read_out.type]
        return super().user_classes

    def _as_stored(self, values: dict[str, Any]) -> dict[str, Any]:
        """A backbone that keeps its own pool does not count as having the setting, so a grid over it passes it by."""
        if self.pool is None and self.inherits("pool"):
            values.pop("pool", None)
        return values

    def content(self) -> dict[str, Any]:
        """The read-out's code counts too. Saved models hold digests of this, so what is not used adds nothing to it."""
        content = super().content()
        if self.inherits("average_flips") and not self.average_flips:
            del content["average_flips"]
        version = READ_OUTS.version(self.read_out.type) if self.read_out else Part.version
        if version != Part.version:
            content["pool"] = [content["pool"], version]
        return content

    @property
    def checkpoint(self) -> Path | None:
        """The file of weights that kshot loads into the backbone, if any."""
        return self.weights if self.inherits("weights") else None

    @property
    def fixed(self) -> bool:
        """Whether it comes with its weights and keeps them. It then embeds an image once for all seeds and methods."""
        return self.checkpoint is not None and not self.fine_tune

    @property
    def input_statistics(self) -> tuple[tuple[float, ...], tuple[float, ...]]:
        """The mean and the deviation of the pixels. Each is one number for all channels, or one for each."""
        mean = self.mean if self.inherits("mean") else None
        std = self.std if self.inherits("std") else None
        return mean or normalisation.OWN["mean"], std or normalisation.OWN["std"]

    def input_channels(self, of_the_images: int) -> int:
        """The channels that reach the first block. Grey images that are scaled by three values become three."""
        mean, std = self.input_statistics
        return max(of_the_images, len(mean), len(std))

    def side(self, image_size: int) -> int:
        """The side of what the network itself sees, given that of the data set's images."""
        return image_size


class Backbone(Part):
    """`__init__` sets `blocks`, each from maps to maps, and `pool`, from the last maps to a vector."""

    Settings: ClassVar[Any] = BackboneSettings
    if_weights_do_not_fit: ClassVar[str] = "Choose the backbone that the file is for."

    blocks: nn.ModuleList
    pool: nn.Module
    has_loaded_checkpoint = False
    has_built_read_out = False

    def __init__(self, settings: Any, dimensions: Dimensions) -> None:
        super().__init__(settings, dimensions)
        self._input_statistics = settings.input_statistics

    def build_read_out(self, dimensions: Dimensions, *before: nn.Module) -> None:
        """Set `pool` to the read-out that the settings name. The model calls this unless `__init__` has.

        Args:
            dimensions: What `__init__` was given.
            before: Layers without weights that go between the last block and the read-out.
        """
        settings: Any = READ_OUTS.read(self.settings.pool)
        read_out = READ_OUTS.lookup(settings.type)
        self.pool = nn.Sequential(*before)
        if read_out.__init__ is not Part.__init__:  # only then can it use the shape, which takes a pass to find
            _, channels, height, width = self.pool(self.blank_maps(dimensions)[-1]).shape
            dimensions = replace(dimensions, map_shape=(height, width, channels))
        self.pool.append(read_out(settings, dimensions))
        self.has_built_read_out = True

    @torch.no_grad()
    @without_kernels()
    def blank_maps(self, dimensions: Dimensions) -> list[Tensor]:
        """The `activations` of one black image of these dimensions, which show their shapes."""
        blank = torch.zeros(1, dimensions.channels, dimensions.image_size, dimensions.image_size)
        maps = self.eval().activations(blank)
        self.train()
        return maps

    def load_pretrained(self) -> None:
        """Load the weights that it starts from, if any. An exported model has its own, and does not call this."""
        if not self.settings.checkpoint:
            return
        settings = weight_files.for_this_node(self.settings)
        with self._without_a_new_read_out():
            loading.load(self, settings.checkpoint, settings.type, settings.weights_prefix, self.if_weights_do_not_fit)
        self.has_loaded_checkpoint = True

    @contextmanager
    def _without_a_new_read_out(self) -> Iterator[None]:
        """A read-out that goes on to learn starts afresh. A frozen one needs its weights from the file."""
        if self.settings.fixed or not self.has_built_read_out:
            yield
            return
        pool = self.pool
        self.pool = nn.Identity()
        try:
            yield
        finally:
            self.pool = pool

    def activations(self, images: Tensor) -> list[Tensor]:
        """What goes into each block, and then what comes out of the last.

        Args:
            images: Float [B, C, H, W], from 0 to 1.
        """
        maps = [normalisation.apply(images, *self._input_statistics)]
        for block in self.blocks:
            maps.append(block(maps[-1]))
        return maps

    def forward(self, images: Tensor) -> Tensor:
        """Vectors [B, D] of float images [B, C, H, W] from 0 to 1."""
        return vectors_of(self.activations(images), self.pool, self.settings)


def vectors_of(maps: list[Tensor], pool: nn.Module, settings: BackboneSettings) -> Tensor:
    """Read out a backbone's `activations` with its `pool`, or with a branch's copy of that."""
    blocks = settings.read_out.blocks_read if settings.read_out else 1
    if blocks == 1:
        return pool(maps[-1])
    return torch.cat([pool(each) for each in maps[-blocks:]], 1)


# The slots after the backbone.


class Prototypes(Part):
    """`forward(inputs)` gives one prototype for each class, [E, N, D]. Its argument is `outputs.compared`."""

    Settings: ClassVar[Any] = JointSettings


class HeadSettings(PartSettings):
    """With no other base, the head takes no part in training: ProtoNet stands in for it there."""

    reads: ClassVar[Reads] = "vectors"
    reads_maps: ClassVar[Any] = property(lambda self: self.reads == "maps")  # a head may also set this to True
    reads_prototypes: ClassVar[bool] = True
    gives_odds: ClassVar[bool] = False
    needs_two_classes: ClassVar[bool] = False
    scales_to_all_classes: ClassVar[Any] = property(lambda self: self.reads != "images")
    against_augmenters: ClassVar[str | None] = None
    wants_large_maps: ClassVar[bool] = True

    @model_validator(mode="after")
    def _reads_what_there_is(self) -> Self:
        if self.reads not in get_args(Reads):
            raise ConfigError(f'{self.type} has reads = {self.reads!r}. Write "vectors", "maps" or "images".')
        if self.reads == "images" and self.scales_to_all_classes:
            raise ConfigError(
                f"{self.type} reads images, and a protocol sums up a large class by vectors that no image has. Remove "
                "scales_to_all_classes from its Settings."
            )
        return self


class _JointHeadSettings(HeadSettings, WeightedSettings):
    pass


class Head(Part):
    """`forward(outputs)` gives logits [E, Q, N], which must be comparable between queries.

    A head with `reads = "images"` has `forward(episode)` instead, which takes one `ImageEpisode` and gives [Q, N]. It
    runs with gradients on, also in a test, and on a copy of itself, so it may adapt its own weights and the backbone's.
    In training, the gradient that the loss gives to each copied weight goes to the weight that it was copied from.
    """

    Settings: ClassVar[Any] = _JointHeadSettings

    def loss(self, outputs: Outputs, truth: Episodes) -> Tensor:
        """Cross-entropy over the queries of known classes."""
        return nn.functional.cross_entropy(outputs.logits.flatten(0, 1), truth.labels.flatten(), ignore_index=UNKNOWN)


class Verdict(NamedTuple):
    """What a rejector gives.

    Attributes:
        known: [E, Q], higher for a query of a known class. The rejector's own decision is `known > 0`.
        logits: [E, Q, N], the head's or a revision of them.
    """

    known: Tensor
    logits: Tensor


class RejectorSettings(PartSettings):
    reads_logits: ClassVar[bool] = False
    needs_head: ClassVar[str | None] = None

    calibration: Calibration = "none"
    """Where the threshold comes from: the rejector's own (`none`), episodes of the `validation` classes in the test's
    shape, or one-class episodes of the `training` classes."""

    @property
    def reads_generated(self) -> bool:
        """Whether it sees what an augmenter adds to the support. A joint one learned on real features alone."""
        return not self.joint

    def has_own_threshold(self, head: HeadSettings) -> bool:
        """Whether `known > 0` is a decision beside this head. If not, and without a calibration, it only ranks."""
        return True

    def cannot(self, task: Task, shot: int) -> str | None:
        """Why the rejector cannot do a task, such as "one_class", with this number of shots. None if it can."""
        return None

    def beside(self, head: HeadSettings) -> "RejectorSettings":
        """What these settings mean next to a head of the same name, with which the rejector shares a model."""
        return self


class Rejector(Part):
    """`forward(outputs)` gives a `Verdict`."""

    Settings: ClassVar[Any] = RejectorSettings


class LossSettings(WeightedSettings):
    """For an entry of `losses`, which is a `Part` with a `loss` and no `forward`."""

    @property
    def unknown_classes(self) -> int:
        """How many classes without a support the loss needs in each training episode."""
        return 0


class PretrainingLoss(Part):
    """`forward(batch)` takes an `ImageBatch`, and gives the one number that pre-training minimises.

    Its weights learn with the backbone's, and are dropped afterwards.
    """

    Settings: ClassVar[Any] = JointSettings
