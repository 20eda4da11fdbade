"""A method: the settings of each slot and of the training, and the rules for combining them."""

from typing import Annotated, Any, Self

from pydantic import BeforeValidator, SerializeAsAny, ValidationInfo, field_validator, model_validator

from kshot_trainables.augmenters.augmenter import AugmenterSettings
from kshot_trainables.core.settings import ConfigError, Settings, listed
from kshot_trainables.core.tasks import Column, Shape
from kshot_trainables.data.base.splits import SplitName
from kshot_trainables.metrics.metric import Quantity
from kshot_trainables.model import catalogue
from kshot_trainables.model.training_settings import Train
from kshot_trainables.parts import (
    READ_OUTS,
    BackboneSettings,
    HeadSettings,
    LossSettings,
    PartSettings,
    Reads,
    RejectorSettings,
)
from kshot_trainables.tasks.catalogue import TASKS
from kshot_trainables.tasks.task import Task

_SLOTS = ("backbone", "augmenter", "prototypes", "head", "rejector")


def _default(slot: str) -> Settings:
    name = Method.model_fields[slot].default
    return catalogue.settings_of(slot, name).model_validate({"type": name})


class Method(Settings):
    backbone: Annotated[SerializeAsAny[BackboneSettings], catalogue.named("backbone")] = "conv64"  # type: ignore[assignment]
    """The network that turns an image into features. By default it is the study's."""
    augmenter: Annotated[SerializeAsAny[AugmenterSettings], catalogue.named("augmenter")] | None = None
    """What generates more examples for a class that has few. It learns on frozen features."""
    prototypes: Annotated[SerializeAsAny[PartSettings], catalogue.named("prototypes")] = "mean"  # type: ignore[assignment]
    """How a class's examples become the one prototype that stands for it."""
    head: Annotated[SerializeAsAny[HeadSettings], catalogue.named("head")] = "protonet"  # type: ignore[assignment]
    """The classifier, which scores each query for each class of the episode."""
    rejector: Annotated[SerializeAsAny[RejectorSettings], catalogue.named("rejector")] | None = None
    """What tells queries of known classes from those of unknown ones. One-class and open-set tests need one."""
    losses: Annotated[
        tuple[Annotated[SerializeAsAny[LossSettings], catalogue.named("loss")], ...], BeforeValidator(listed)
    ] = ()
    """Extra terms in the training loss. They shape the backbone, and play no part in a test."""
    train: Train = Train()
    """How the method is trained. Its settings merge over those of the study's `train`."""

    def parts(self) -> list[tuple[str, PartSettings]]:
        """Each part with its kind in the catalogue, in the order in which the model runs them."""
        filled = [(slot, getattr(self, slot)) for slot in _SLOTS if getattr(self, slot)]
        return filled + [("loss", loss) for loss in self.losses]

    def all_parts(self) -> list[tuple[str, PartSettings]]:
        """The model's `parts`, and then the loss that only pre-training has."""
        if self.train.pretrain is None:
            return self.parts()
        return [*self.parts(), ("pre-training loss", self.train.pretrain.loss)]

    @property
    def reads(self) -> Reads:
        """What the head is given of each image."""
        return "maps" if self.head.reads_maps else self.head.reads

    @property
    def large_maps(self) -> bool:
        """Whether the backbone is asked to keep its maps large for the head."""
        return self.reads == "maps" and self.head.wants_large_maps and self.backbone.allows_large_maps

    @property
    def transductive(self) -> bool:
        """Whether the score of a query may depend on the other queries of its episode."""
        return any(part.transductive for kind, part in self.parts() if kind != "loss")

    @property
    def trains(self) -> bool:
        """Whether any part has weights to learn before the features are frozen."""
        if self.backbone.type != "identity" and not self.backbone.fixed:
            return True
        return any(part.joint and part.learns for _, part in self.parts())

    @property
    def shape(self) -> Shape:
        """The shape of a training episode."""
        unknown = max((loss.unknown_classes for loss in self.losses), default=0)
        return Shape(way=self.train.way, shot=self.train.shot, query=self.train.query, unknown=unknown)

    @property
    def held_out(self) -> SplitName:
        """The split for calibration. Validation classes that the backbone has trained on are like any other."""
        return "val" if self.train.classes == "train" else self.train.classes

    @property
    def decides(self) -> bool:
        """Whether there is a rejector that accepts or rejects each query, and does not only rank them."""
        if self.rejector is None:
            return False
        return self.rejector.calibration != "none" or self.rejector.has_own_threshold(self.head)

    def cannot(self, task: str, shot: int, metric: str | None = None) -> str | None:
        """Why the method cannot do a built-in task, or give one of that task's own metrics; None if it can."""
        metrics = {own.name: own for own in TASKS[task].metrics}
        return TASKS[task].cannot(self, shot, metrics[metric] if metric else None)

    def slots_behind(self, task: Task, metric: Quantity) -> set[str]:
        """The keys of a method whose settings can change a metric."""
        slots = {"backbone", "train", "losses"} | {kind for kind, part in self.parts() if part.joint}
        if task.rejects:
            slots |= {"rejector", "augmenter"} if self.rejector and self.rejector.reads_generated else {"rejector"}
        on_scores_alone = "logits" not in metric.reads
        if (
            not (on_scores_alone and self.rejector)
            or self.rejector.reads_logits
            or self.rejector.type == self.head.type
            or (self.augmenter and "augmenter" in slots)
        ):
            slots |= {"head", "prototypes", "augmenter"}
        return slots

    def with_train(self, **changes: Any) -> Self:
        return self.model_copy(update={"train": self.train.model_copy(update=changes)})

    def uncalibrated(self) -> Self:
        """The method as fitting sees it: only evaluation reads the calibration."""
        rejector = self.rejector and self.rejector.model_copy(update={"calibration": "none"})
        return self.model_copy(update={"rejector": rejector})

    def in_training(self) -> Self:
        """The method as the backbone's training sees it. Plain ProtoNet stands in for parts that learn later."""
        changes: dict[str, Any] = {"augmenter": None, "backbone": self.backbone.without_flips()}
        for slot in ("prototypes", "head"):
            if not getattr(self, slot).joint:
                changes[slot] = _default(slot)
        if self.rejector and not self._rejector_is_in_training(self.rejector):
            changes["rejector"] = None
        return self.uncalibrated().model_copy(update=changes)

    def in_pretraining(self) -> Self:
        """The method as pre-training sees it: the backbone, with the read-out for that stage, under plain ProtoNet."""
        assert self.train.pretrain
        backbone = self.backbone.without_flips()
        if self.train.pretrain.pool:
            backbone = backbone.model_copy(update={"pool": READ_OUTS.read(self.train.pretrain.pool)})
        others = {"augmenter": None, "rejector": None, "losses": ()}
        defaults = {slot: _default(slot) for slot in ("prototypes", "head")}
        return self.model_copy(update={"backbone": backbone} | others | defaults)

    def _rejector_is_in_training(self, rejector: RejectorSettings) -> bool:
        """One that learns nothing is there only if it helps to choose the checkpoint."""
        if rejector.joint:
            return True
        on_closed_set = (self.train.validation.maximize or "closed_set").startswith("closed_set")
        return self.head.joint and not on_closed_set and not rejector.fitted

    def on(self, classes: int, smallest: int) -> Self:
        """Fill in the validation settings that the study leaves open.

        Args:
            classes: The number of validation classes.
            smallest: The number of images in the smallest of them.
        """
        train = self.train
        pretrain = train.pretrain
        if pretrain and pretrain.validation:
            # Not at train.shot, or methods that differ in it could not share their pre-training.
            filled = pretrain.validation.filled(classes, smallest, Train().shot)
            pretrain = pretrain.model_copy(update={"validation": filled})
        return self.with_train(
            validation=train.validation.filled(classes, smallest, train.shot),
            pretrain=pretrain,
            episodes=train.episodes if self.trains else 0,
        )

    @field_validator("rejector")
    @classmethod
    def _beside_its_head(cls, rejector: RejectorSettings | None, info: ValidationInfo) -> RejectorSettings | None:
        head = info.data.get("head")
        if rejector and head and head.type == rejector.type:
            return rejector.beside(head)
        return rejector

    @model_validator(mode="after")
    def _the_head_uses_the_other_parts(self) -> Self:
        head = self.head
        on_images = self.reads == "images"
        if self.prototypes.type != "mean" and (on_images or not head.reads_prototypes):
            raise ConfigError(
                f"the {head.type} head uses no prototypes, so {self.prototypes.type} would do nothing. "
                "Remove it, or use head: protonet.",
                "prototypes",
            )
        reason = "reads images, and an augmenter makes vectors" if on_images else head.against_augmenters
        if self.augmenter and reason:
            raise ConfigError(f"the {head.type} head {reason}. Use protonet, matching or linear.", "augmenter")
        if self.rejector and self.rejector.needs_head not in (None, head.type):
            needed = self.rejector.needs_head
            raise ConfigError(f"{self.rejector.type} runs the layers of {needed}. Add head: {needed}.", "rejector")
        return self

    @model_validator(mode="after")
    def _the_backbone_has_what_parts_read(self) -> Self:
        on_features = self.backbone.type == "identity"
        if on_features and self.reads == "images":
            raise ConfigError(
                f"{self.head.type} needs images and a backbone, and features have neither. Choose another.", "head"
            )
        for slot, part in self.parts():
            needs_layers = part.branch_blocks or (slot == "head" and self.reads == "maps")
            if needs_layers and on_features:
                raise ConfigError(
                    f"{part.type} needs a backbone's layers, and features have none. Choose another.", slot
                )
            if needs_layers and not self.backbone.has_blocks:
                raise ConfigError(
                    f"{part.type} needs a backbone's inner layers, and {self.backbone.type} gives only vectors. Choose "
                    "another, or a backbone such as resnet18.",
                    slot,
                )
        return self

    @model_validator(mode="after")
    def _training_has_a_backbone_to_change(self) -> Self:
        losses_are_unused = self.losses and not self.trains
        if self.backbone.type == "identity":
            message = "this needs images and a backbone, and features have neither. Remove it."
            if self.train.pretrain:
                raise ConfigError(message, "train", "pretrain")
            if self.train.augment != Train().augment:
                raise ConfigError(message, "train", "augment")
            if losses_are_unused:
                raise ConfigError("on features, these have no backbone to train. Remove them.", "losses")
        if self.backbone.fixed:
            message = (
                "the backbone is frozen, so this would do nothing. Remove it, or give the backbone fine_tune: true."
            )
            if self.train.pretrain:
                raise ConfigError(message, "train", "pretrain")
            if losses_are_unused:
                raise ConfigError(message, "losses")
        return self

    @model_validator(mode="after")
    def _the_backbone_takes_its_settings(self) -> Self:
        backbone = self.backbone
        if backbone.uses_flips and backbone.type == "identity":
            raise ConfigError("this needs images, and features have none. Remove it.", "backbone", "average_flips")
        if backbone.uses_flips and self.reads != "vectors":
            message = f"this averages vectors, and {self.head.type} reads {self.reads}. Set it to false."
            raise ConfigError(message, "backbone", "average_flips")
        has_no_layers_to_train = backbone.type == "identity" or backbone.fixed
        if self.train.optimizer == "muon" and self.trains and has_no_layers_to_train:
            raise ConfigError("muon trains a backbone's layers, and none trains here. Use adamw.", "train", "optimizer")
        pretrain = self.train.pretrain
        takes_a_read_out = backbone.has_blocks and (backbone.read_out or backbone.inherits("pool"))
        if pretrain and pretrain.pool and not takes_a_read_out:
            raise ConfigError(f"{backbone.type} takes no read-out. Remove this.", "train", "pretrain", "pool")
        return self

    @model_validator(mode="after")
    def _no_loss_is_listed_twice(self) -> Self:
        names = [loss.type for loss in self.losses]
        if len(set(names)) < len(names):
            raise ConfigError("a loss is listed twice. List it once, and set its weight.", "losses")
        return self

    @model_validator(mode="after")
    def _it_can_be_calibrated_and_validated(self) -> Self:
        if self.rejector and self.rejector.calibration == "training":
            reason = self.cannot("one_class", self.train.shot)
            if reason:
                message = f"this calibration uses one-class episodes at train.shot, but {reason}."
                raise ConfigError(f"{message} Use calibration: validation.", "rejector", "calibration")
        if self.train.validation.maximize:
            metric = Column.parse(self.train.validation.maximize)
            reason = self.in_training().cannot(metric.task, metric.shot, metric.metric)
            if reason:
                message = (
                    f"while its backbone trains, the method cannot give this metric ({reason}). Choose a closed_set "
                    "metric, or parts that learn with the backbone."
                )
                raise ConfigError(message, "train", "validation", "maximize")
        validation = self.train.pretrain and self.train.pretrain.validation
        if validation and validation.maximize and Column.parse(validation.maximize).task != "closed_set":
            message = "pre-training is scored with ProtoNet alone. Choose a closed_set metric."
            raise ConfigError(message, "train", "pretrain", "validation", "maximize")
        return self

    @model_validator(mode="after")
    def _every_part_learns(self) -> Self:
        training = self.in_training()
        for slot in ("augmenter", "prototypes", "head", "rejector"):
            part = getattr(self, slot)
            if part is None or not part.learns:
                continue
            episodes = (getattr(part, "frozen", None) or self.train).episodes
            has_a_loss = getattr(part, "weight", 1) != 0
            if slot == "prototypes" and part.joint:  # the head's loss reaches them too
                has_a_loss = has_a_loss or getattr(training.head, "weight", 1) != 0
            if not (episodes and has_a_loss):
                raise ConfigError(
                    f"{part.type} would never learn. Give it a weight above 0, and at least one episode in "
                    "train.episodes or, on frozen features, in frozen.episodes.",
                    slot,
                )
        if self.losses and not self.train.episodes:
            raise ConfigError("with no training episodes, these would do nothing. Remove them.", "losses")
        teachers = [training.head, training.rejector, *training.losses]
        if self.train.episodes and not any(getattr(part, "weight", 0) for part in teachers):
            raise ConfigError(
                "no loss is left to train the backbone. Raise this weight, or add a loss.", "head", "weight"
            )
        return self
