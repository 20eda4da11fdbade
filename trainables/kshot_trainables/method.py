"""A method: the settings of each slot and of the training, and the rules for combining them."""

from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, SerializeAsAny, model_validator

from kshot_trainables import catalogue
from kshot_trainables.augmentation import Augmentation
from kshot_trainables.metrics import NEED_A_DECISION
from kshot_trainables.optimisation import Optimisation
from kshot_trainables.parts import BackboneSettings, HeadSettings, PartSettings, RejectorSettings
from kshot_trainables.settings import Count, Refusal, Settings, Way
from kshot_trainables.tasks import Metric, Shape, Task, Test, metric_text


def listed(given: Any) -> Any:
    """One value stands for a list of one, and none for an empty list."""
    return given if isinstance(given, list | tuple) else [] if given is None else [given]


class Validation(Settings):
    """How a checkpoint is chosen. `Method.on` fills what is left open."""

    count: Count = 4
    maximize: Annotated[str, AfterValidator(metric_text)] | None = None
    query: Count | None = None
    episodes: Count = 500

    def test(self) -> tuple[Test, str]:
        """The episodes to score, and the metric that picks the checkpoint."""
        assert self.maximize
        assert self.query
        metric = Metric.parse(self.maximize)
        return Test.of(metric.task, metric.way, metric.shot, self.query, None, self.episodes), metric.name


class Train(Optimisation):
    way: Way = 5
    shot: Count = 5
    query: Count = 15
    augment: Augmentation = Augmentation()
    validation: Validation = Validation()

    @property
    def shape(self) -> Shape:
        return Shape(way=self.way, shot=self.shot, query=self.query)

    def checkpoints(self) -> list[int]:
        """The evenly spaced steps at which the model is validated, ending with the last."""
        count = min(self.validation.count, max(self.episodes, 1))
        return [self.episodes * point // count for point in range(1, count + 1)]


class Method(Settings):
    backbone: Annotated[SerializeAsAny[BackboneSettings], catalogue.named("backbone")] = "conv64"  # type: ignore[assignment]
    prototypes: Annotated[SerializeAsAny[PartSettings], catalogue.named("prototypes")] = "mean"  # type: ignore[assignment]
    head: Annotated[SerializeAsAny[HeadSettings], catalogue.named("head")] = "protonet"  # type: ignore[assignment]
    rejector: Annotated[SerializeAsAny[RejectorSettings], catalogue.named("rejector")] | None = None
    losses: Annotated[
        tuple[Annotated[SerializeAsAny[PartSettings], catalogue.named("loss")], ...], BeforeValidator(listed)
    ] = ()
    train: Train = Train()

    def parts(self) -> list[tuple[str, PartSettings]]:
        """Each part with its kind in the catalogue, in the order in which the model runs them."""
        slots = {"backbone": self.backbone, "prototypes": self.prototypes, "head": self.head}
        rejectors = [("rejector", self.rejector)] if self.rejector else []
        return [*slots.items(), *rejectors, *(("loss", loss) for loss in self.losses)]

    def cannot(self, task: Task, metric: str | None = None) -> str | None:
        """Why the method cannot do a task, or give one of its metrics; None if it can."""
        if task == "closed_set":
            return None
        if self.rejector is None:
            return "has no rejector"
        if reason := self.rejector.cannot(task):
            return reason
        if (task, metric) in NEED_A_DECISION and not self.rejector.decides:
            return "ranks queries without deciding"
        return None

    def uncalibrated(self) -> Self:
        """The method as fitting sees it: only evaluation reads the calibration."""
        rejector = self.rejector and self.rejector.model_copy(update={"calibration": "none"})
        return self.model_copy(update={"rejector": rejector})

    def in_training(self) -> Self:
        """The method as the backbone's training sees it, without the parts that learn later or never."""
        method = self.uncalibrated()
        absent = {
            slot: getattr(Method(), slot)
            for slot in ("prototypes", "head", "rejector")
            if (part := getattr(method, slot)) and not part.joint
        }
        return method.model_copy(update=absent)

    def on(self, classes: int, smallest: int) -> Self:
        """Fill the open validation settings to suit validation classes of this number and smallest size."""
        validation = self.train.validation
        shot = max(1, min(self.train.shot, smallest - 1))
        maximize = validation.maximize or str(Metric("closed_set", max(2, min(5, classes)), shot, "accuracy"))
        query = validation.query or max(1, min(15, smallest - Metric.parse(maximize).shot))
        validation = validation.model_copy(update={"maximize": maximize, "query": query})
        return self.model_copy(update={"train": self.train.model_copy(update={"validation": validation})})

    @model_validator(mode="after")
    def _parts_fit_together(self) -> Self:
        if not self.head.reads_prototypes and self.prototypes.type != "mean":
            raise Refusal(
                f"the {self.head.type} head uses no prototypes, so {self.prototypes.type} would do nothing. "
                "Remove it, or use head: protonet.",
                "prototypes",
            )
        names = [loss.type for loss in self.losses]
        if len(set(names)) < len(names):
            raise Refusal("a loss is listed twice. List it once, and set its weight.", "losses")
        for slot in ("prototypes", "rejector"):
            part = getattr(self, slot)
            learning = getattr(part, "frozen", None) or self.train
            if hasattr(part, "frozen") and not (learning.episodes and part.weight):
                raise Refusal(
                    f"{part.type} would never learn. Give it a weight above 0, and at least one episode in "
                    "train.episodes or, on frozen features, in frozen.episodes.",
                    slot,
                )
        if self.train.validation.maximize:
            metric = Metric.parse(self.train.validation.maximize)
            if reason := self.in_training().cannot(metric.task, metric.name):
                raise Refusal(
                    f"while its backbone trains, the method {reason}. Choose a closed_set metric, or a rejector "
                    "that learns with the backbone.",
                    *("train", "validation", "maximize"),
                )
        return self
