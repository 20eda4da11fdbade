"""Tests as plain values: what a job asks for, and what a study folder stores. `tasks/` has the code that runs them."""

import re
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import Field, SerializerFunctionWrapHandler, model_serializer

from kshot_trainables.core.settings import ConfigError, Count, NonNegative, Real, Settings, Whole

Task = str  # the name of a task, such as closed_set
Protocol = Literal["low_shot", "long_tail"]  # the tasks for which a data set is divided in a way of their own
Concentration = Annotated[Real, Field(ge=0.01, le=10_000)]  # of a Dirichlet distribution

_ADDITIONS = ("metrics", "own", "imbalance", "varies")
_COLUMN = re.compile(r"(?P<task>\w+)/(?:(?:(?P<way>[1-9][0-9]*)way-)?(?P<shot>[1-9][0-9]*)shot/)?(?P<metric>\w+)")


class Shape(Settings):
    """The size of an episode."""

    way: Count
    """The number of known classes."""
    shot: Count
    """The number of examples of each known class."""
    query: Count
    """The number of queries from each known and each unknown class."""
    unknown: Whole = 0
    """The number of classes that have queries but no examples."""


class Column(NamedTuple):
    """A metric of one test, written `closed_set/5way-1shot/accuracy`. A way or shot that is not chosen is 0."""

    task: Task
    way: int
    shot: int
    metric: str

    def __str__(self) -> str:
        shape = "-".join(f"{size}{word}" for size, word in [(self.way, "way"), (self.shot, "shot")] if size)
        return "/".join(filter(None, [self.task, shape, self.metric]))

    @classmethod
    def parse(cls, text: str) -> Self:
        """Only the form is checked. Whether there is such a task and metric depends on the study."""
        match = _COLUMN.fullmatch(text)
        if not match:
            raise ConfigError(f"{text!r} is not a metric. Write one like closed_set/5way-1shot/accuracy.")
        return cls(match["task"], int(match["way"] or 0), int(match["shot"] or 0), match["metric"])


class Noise(Settings):
    """Gaussian noise on support images."""

    sigma: NonNegative
    """The standard deviation of the noise. Pixels run from 0 to 1."""
    patch: Count | None = None
    """The side of a square, at a random place, that alone gets the noise. By default the whole image does."""


class OwnTask(Settings):
    """Where a user's task comes from."""

    type: str
    """Its class, as `module:Class`."""
    settings: dict[str, Any] = {}  # noqa: RUF012 (pydantic copies a default)
    """The values of its `Settings`."""

    def __hash__(self) -> int:
        return hash(self.type)


class _StoredTest(Settings):
    @model_serializer(mode="wrap")
    def _without_unused_additions(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        """Some fields are stored only by the tests that use them, and so are in no other test's key."""
        return {key: value for key, value in dump(self).items() if value or key not in _ADDITIONS}


class Test(Shape, _StoredTest):
    """A number of episodes of one task and shape."""

    task: Task
    """The task's name."""
    episodes: Count
    """The number of episodes."""
    noise: Noise | None = None
    """Noise on the support images."""
    metrics: tuple[str, ...] = ()
    """The metrics that are added to the task's own, as `test.metrics` names them."""
    own: OwnTask | None = None
    """The task's class and settings, if it is a user's."""
    imbalance: Concentration | None = None
    """The concentration of the Dirichlet distribution that divides the queries among the classes, if one does."""
    varies: bool = False
    """Whether each episode has a shape of its own. The test's shape is then that of the smallest."""

    @classmethod
    def of(cls, task: Task, way: int, shot: int, query: int, unknown: int | None, episodes: int) -> Self:
        """A plain test of one of the three kinds of episode on which parts are calibrated and checked.

        `way` and `unknown` count where the kind leaves them open, and `unknown` defaults to `way`.
        """
        way, unknown = {"closed_set": (way, 0), "one_class": (1, 1), "open_set": (way, unknown or way)}[task]
        return cls(task=task, way=way, shot=shot, query=query, unknown=unknown, episodes=episodes)

    def metric(self, name: str) -> Column:
        if self.varies:
            return Column(self.task, 0, 0, name)
        return Column(self.task, self.way, self.shot, name)


class ProtocolTest(_StoredTest):
    """A test of every class at once."""

    task: Protocol
    """The task's name."""
    shot: Whole = 0
    """The number of examples of each novel class, or 0 if each class has all of its training images."""
    draws: Count = 1
    """How often the examples of the novel classes are drawn."""
    examples: Count
    """The most examples that stand for one class."""
    metrics: tuple[str, ...] = ()
    """The metrics that are added to the task's own, as `test.metrics` names them."""

    def metric(self, name: str) -> Column:
        return Column(self.task, 0, self.shot, name)


AnyTest = Test | ProtocolTest
