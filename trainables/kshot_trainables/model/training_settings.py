"""The `train` section of a study file."""

import math
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, SerializeAsAny, model_validator

from kshot_trainables.core.optimisation import Optimisation, Optimiser
from kshot_trainables.core.settings import ConfigError, Count, Positive, Settings, Share, Way, listed, switch
from kshot_trainables.core.tasks import Column, Test
from kshot_trainables.core.transforms import Augmentation
from kshot_trainables.model import catalogue
from kshot_trainables.parts import PartSettings
from kshot_trainables.tasks.catalogue import check_validation_objective


class Validation(Settings):
    """How a checkpoint is chosen. `Method.on` fills what is left open."""

    count: Count = 4
    """The number of evenly spaced checkpoints, the last at the end. The best on the validation classes is kept."""
    maximize: Annotated[str, AfterValidator(check_validation_objective)] | None = None
    """The metric that picks the checkpoint: by default, 5-way accuracy at `train.shot`, or at 5 shots in pre-training.
    It can use a rejector that learns with the backbone."""
    query: Count | None = None
    """The queries of each class in a validation episode: by default 15, or as many as the classes can spare."""
    episodes: Count = 500
    """The number of episodes on which each checkpoint is scored."""

    def test(self) -> tuple[Test, str]:
        """The episodes to score, and the metric that picks the checkpoint."""
        assert self.maximize
        assert self.query
        column = Column.parse(self.maximize)
        return Test.of(column.task, column.way, column.shot, self.query, None, self.episodes), column.metric

    def checkpoints(self, steps: int) -> list[int]:
        """The evenly spaced steps at which a training of this length is validated, ending with the last."""
        count = min(self.count, max(steps, 1))
        return [steps * point // count for point in range(1, count + 1)]

    def filled(self, classes: int, smallest: int, shot: int) -> Self:
        """With what the study leaves open, for this many validation classes and the size of the smallest."""
        way = max(2, min(5, classes))
        shot = max(1, min(shot, smallest - 1))
        maximize = self.maximize or str(Column("closed_set", way, shot, "accuracy"))
        query = self.query or max(1, min(15, smallest - Column.parse(maximize).shot))
        return self.model_copy(update={"maximize": maximize, "query": query})


class Distillation(Settings):
    """Pre-training again from a new random start, with the backbone and classifier before as the teacher."""

    generations: Annotated[Count, Field(le=20)] = 1
    """The number of students, each taught by the one before. Each is a whole pre-training of its own."""
    share: Share = 0.5
    """The share of the loss that is the divergence from the teacher. The rest is the cross-entropy of the labels."""
    temperature: Positive = 4.0
    """Both networks' logits are divided by this before they are compared."""


class Pretraining(Optimiser):
    """Training on plain batches of all training classes, before any episode."""

    trains_a_backbone: ClassVar[bool] = True

    loss: Annotated[SerializeAsAny[PartSettings], catalogue.named("pre-training loss")] = "cross_entropy"  # type: ignore[assignment]
    """What pre-training minimises: `cross_entropy` over all training classes, the same with a `cosine` classifier,
    or a loss of your own that sees the images."""
    epochs: Positive = 30
    """The number of passes over the training images. It may be a fraction."""
    batch: Way = 128
    """The number of images in each step."""
    augment: Augmentation = Augmentation()
    """Random changes to each image of a batch."""
    sizes: Annotated[tuple[Count, ...], BeforeValidator(listed)] = ()
    """Sides in pixels, such as `[48, 64, 84]`, each for an equal share of the steps. Small images train faster. By
    default they keep the data set's size."""
    pool: Literal["flatten", "mean", "max"] | None = None
    """The read-out that the loss sees, in place of `backbone.pool`. Methods then share their pre-training whichever
    read-out they are tested with."""
    validation: Annotated[Validation | None, BeforeValidator(switch)] = None
    """`true`, or settings, scores checkpoints with ProtoNet on the validation classes, and keeps the best. Otherwise
    the last is kept."""
    distillation: Annotated[Distillation | None, BeforeValidator(switch)] = None
    """`true`, or settings, then pre-trains a new backbone that also imitates the first, as RFS does."""

    @model_validator(mode="after")
    def _the_teacher_has_logits(self) -> Self:
        if self.distillation and self.loss.type != "cross_entropy":
            message = f"this needs the classifier of cross_entropy, and the loss is {self.loss.type}. Remove one."
            raise ConfigError(message, "distillation")
        return self

    def of_the_teacher(self) -> Self:
        """With one generation of distillation less."""
        assert self.distillation
        generations = self.distillation.generations - 1
        earlier = self.distillation.model_copy(update={"generations": generations}) if generations else None
        return self.model_copy(update={"distillation": earlier})

    def steps(self, images: int) -> int:
        """The number of optimiser steps, for a training split of this many images."""
        return math.ceil(self.epochs * images / min(self.batch, images))

    def mean_area(self, image_size: int) -> float:
        """The pixels in an image, on average over the steps."""
        sides = self.sizes or (image_size,)
        return sum(side**2 for side in sides) / len(sides)

    def content(self) -> dict[str, Any]:
        """What stands for these settings in the cache keys, with the loss's code and files. A student has its own."""
        settings = self.model_dump(mode="json", exclude={"distillation"})
        return settings | {"loss": [self.loss.content(), catalogue.version("pre-training loss", self.loss.type)]}


class Train(Optimisation):
    trains_a_backbone: ClassVar[bool] = True

    way: Way = 5
    """The number of classes in a training episode."""
    shot: Count = 5
    """The support images of each class. In a method's own `train`, `matched` trains one model for each number of test
    shots."""
    query: Count = 15
    """The query images of each class."""
    episodes_per_step: Count = 1
    """The optimiser takes one step for the mean loss of this many episodes. `episodes` must be a multiple of it."""
    classes: Literal["train", "train+val"] = "train"
    """`train+val` trains on the validation classes too. The number of steps then comes from a run on `train` alone,
    and thresholds from training episodes."""
    pretrain: Annotated[Pretraining | None, BeforeValidator(switch)] = None
    """`true`, or settings, first trains the backbone on plain batches, in a stage that methods share. `episodes: 0`
    then tests the pre-trained backbone as it is."""
    augment: Augmentation = Augmentation()
    """Random changes to each image of a training episode."""
    validation: Validation = Validation()
    """How the checkpoint that is tested is chosen."""

    @model_validator(mode="after")
    def _no_step_is_short_of_episodes(self) -> Self:
        if self.episodes % self.episodes_per_step:
            message = f"{self.episodes} episodes cannot be divided into steps of {self.episodes_per_step}. Change one."
            raise ConfigError(message, "episodes_per_step")
        return self

    def checkpoints(self) -> list[int]:
        """The evenly spaced numbers of episodes after which the model is validated, ending with all."""
        steps = self.validation.checkpoints(self.episodes // self.episodes_per_step)
        return [step * self.episodes_per_step for step in steps]

    @property
    def chooses(self) -> bool:
        """Whether there are several checkpoints. With one, and a random start, nothing is validated."""
        return len(self.checkpoints()) > 1
