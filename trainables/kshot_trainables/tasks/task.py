"""What a task is: the base of those that sample episodes, and of those that test every class at once."""

import typing
from abc import ABC, abstractmethod
from typing import ClassVar, cast

import numpy as np
from torch import Tensor

from kshot_trainables.core import settings as core_settings
from kshot_trainables.core.episodes import Episodes, Sampler
from kshot_trainables.core.tasks import AnyTest, Noise, OwnTask, Protocol, ProtocolTest, Shape, Test
from kshot_trainables.data.base.splits import SplitName
from kshot_trainables.metrics.metric import Metric, Predictions, Quantity, name_of_class
from kshot_trainables.metrics.top_k import TopK
from kshot_trainables.parts import HeadSettings, RejectorSettings
from kshot_trainables.tasks import sampling
from kshot_trainables.tasks.sampling import Episode
from kshot_trainables.tasks.split_sizes import Shortfall, SplitSizes


class SharedSettings(typing.Protocol):
    """The keys of a study's `test` section that all of its tasks share."""

    @property
    def query(self) -> int: ...
    @property
    def unknown(self) -> int | None: ...
    @property
    def episodes(self) -> int: ...
    @property
    def noise(self) -> Noise | None: ...
    @property
    def imbalance(self) -> float | None: ...
    @property
    def draws(self) -> int: ...
    @property
    def examples(self) -> int: ...


class TestedMethod(typing.Protocol):
    """What a task needs to know of a method to say whether it can be tested."""

    @property
    def head(self) -> HeadSettings: ...
    @property
    def rejector(self) -> RejectorSettings | None: ...
    @property
    def decides(self) -> bool: ...


class Task(ABC):
    """All that a study asks of a task.

    Attributes:
        name: As in `NAME/5way-1shot/accuracy` and the CSV files. By default, the class's name in snake case.
        metrics: The columns of its table, to which `test.metrics` adds.
        main: The names of the metrics that figures show, the most telling first. By default, all of them.
        caption: Ends the sentence "Each seed trains anew and...". `$episodes`, `$query`, `$unknown` and the name of
            each of its own settings stand for their values.
        note: A sentence that explains its metrics, for the captions of its tables.
        version: Raise it when a built-in task's numbers change. A user's task has its code in the key.
    """

    class Settings(core_settings.Settings):
        """A task's own settings, beside those that all tasks share."""

    name: ClassVar[str]
    metrics: ClassVar[tuple[Quantity, ...]]
    main: ClassVar[tuple[str, ...]] = ()
    caption: ClassVar[str]
    note: ClassVar[str] = ""
    version: ClassVar[int] = 1

    gives: ClassVar[tuple[str, ...]] = ("logits",)  # what its metrics may read
    per_class_metric: ClassVar[str] = "accuracy"  # the metric that is also counted for each class
    example_shape: ClassVar[tuple[int, int]] = (5, 1)  # a way and a shot, each 0 if the task has none to choose
    default_shots: ClassVar[tuple[int, ...]] = ()  # in place of the default of test.shot
    reads_unknown: ClassVar[bool] = False  # whether test.unknown changes it
    trains_on_every_class: ClassVar[bool] = False
    shots_as_columns: ClassVar[bool] = False  # whether its table has a block for each metric, not for each shape
    metrics_side_by_side: ClassVar[bool] = False  # whether the figure of its seeds has all main metrics, not the first

    def __init_subclass__(cls) -> None:
        # The name is never inherited, or a subclass's numbers would stand under its parent's.
        if "name" not in vars(cls):
            cls.name = name_of_class(cls)

    def __init__(self, own: OwnTask | None = None) -> None:
        self.own = own
        self.settings = self.Settings.model_validate(own.settings if own else {})

    @abstractmethod
    def test(self, way: int, shot: int, shared: SharedSettings) -> AnyTest:
        """Its test at one of the study's ways and shots."""

    @abstractmethod
    def cannot(self, method: TestedMethod, shot: int, metric: Quantity | None = None) -> str | None:
        """Why a method cannot do the task, or give one of its metrics. None if it can."""

    @property
    def rejects(self) -> bool:
        """Whether some of its queries are unknown, so that it needs a rejector."""
        return "scores" in self.gives

    @property
    def reads_imbalance(self) -> bool:
        """Whether `test.imbalance` changes it."""
        return False

    def serves(self, metric: Quantity) -> bool:
        """Whether it has all that a metric reads."""
        return set(metric.reads) <= set(self.gives)


class EpisodeTask(Task):
    """A task that tests on many small episodes. A user's task derives from it, most easily through a built-in one."""

    metrics: ClassVar[tuple[Metric, ...]]
    caption = "draws its own $episodes test episodes, with $query queries a class."

    def classes(self, way: int, unknown: int | None) -> tuple[int, int]:
        """The numbers of known and of unknown classes in an episode, from `test.way` and `test.unknown`."""
        return way, 0

    def sample(self, test: Test, sizes: list[int], rng: np.random.Generator) -> Episode:
        """One episode. A task that does not define this gets `test.shot` examples and `test.query` queries a class.

        Args:
            test: Has the `way`, `shot`, `query` and `unknown` of the episode.
            sizes: The number of images of each class of the split.
            rng: The source of all its random numbers, seeded for this episode.
        """
        raise NotImplementedError

    def check(self, test: Test, split: SplitSizes) -> Shortfall | None:
        """Why the split is too small for the test, if so. It is asked before anything trains."""
        return split.shortfall(test)

    def draw(self, test: Test, counts: Tensor, seed: int, start: int, stop: int) -> Episodes:
        """The episodes with the numbers from `start` up to `stop`, on classes of the sizes in `counts`."""
        if type(self).sample is EpisodeTask.sample:
            return Sampler(counts, test, seed, fewest=0).draw(start, stop)
        return sampling.draw(self.sample, test, counts, seed, start, stop)

    def usual_shape(self, test: Test, classes: int, images: int) -> Shape:
        """Of its episodes on a split of this size, for estimates of time."""
        return test

    def largest_shape(self, test: Test, classes: int, images: int) -> Shape:
        """Likewise, for estimates of memory."""
        return test

    def right(self, predictions: Predictions) -> Tensor | None:
        """[E, Q]: which queries count as right in the accuracy of their class. None if that cannot be said."""
        return predictions.correct

    def test(self, way: int, shot: int, shared: SharedSettings) -> Test:
        way, unknown = self.classes(way, shared.unknown)
        return Test(
            task=self.name,
            way=way,
            shot=shot,
            query=shared.query,
            unknown=unknown,
            episodes=shared.episodes,
            noise=shared.noise if shared.noise and shared.noise.sigma else None,
            own=self.own,
            imbalance=shared.imbalance if self.reads_imbalance else None,
        )

    def cannot(self, method: TestedMethod, shot: int, metric: Quantity | None = None) -> str | None:
        if not self.rejects:
            return None
        if method.rejector is None:
            return "has no rejector"
        if reason := self.against(method.rejector, method.head, shot):
            return reason
        if metric and "accepted" in metric.reads and not method.decides:
            return "ranks queries without deciding"
        return None

    def against(self, rejector: RejectorSettings, head: HeadSettings, shot: int) -> str | None:
        """Why a rejector cannot do the task beside this head, if so."""
        return rejector.cannot("open_set", shot)


class ProtocolTask(Task):
    """A task that tests every class at once, on a data set that is divided for it."""

    metrics: ClassVar[tuple[TopK, ...]]
    per_class_metric = "top1_all"

    @property
    def protocol(self) -> Protocol:
        return cast(Protocol, self.name)

    def support_split(self, half: SplitName) -> SplitName:
        """The split that `check` is given, for the validation or the test."""
        return half

    def check(self, test: ProtocolTest, split: SplitSizes) -> Shortfall | None:
        """Why the split is too small for the test, if so."""
        return None

    def cannot(self, method: TestedMethod, shot: int, metric: Quantity | None = None) -> str | None:
        return None if method.head.scales_to_all_classes else f"the {method.head.type} head is for episodes only"
