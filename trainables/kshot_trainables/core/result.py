"""The result file: the record of one setting on one seed."""

from typing import Any, Literal

from pydantic import BaseModel

Curve = list[tuple[int, float]]  # (episode, value)
Thresholds = list[tuple[int, int, float]]  # (way, shot, value)

# A diverged run would diverge again, so it is final. A crash may be the machine's doing, so it is tried again.
State = Literal["complete", "pruned", "diverged", "crashed"]


Point = tuple[float, float]


class Illustration(BaseModel):
    """An augmenter at work in one test episode, in two dimensions. Classes go by their numbers in the data set."""

    metric: str  # names the test
    real: dict[int, list[Point]]
    seeds: dict[int, list[Point]]
    generated: dict[int, list[Point]]
    few_shot: list[int]  # all of the episode's classes that were filled
    superclasses: list[list[int]] = []
    positions: dict[int, Point] = {}  # of the classes in those


class Details(BaseModel):
    """What a final run's means are made of, by metric. It is large, so it is stored in a file of its own."""

    format: Literal[1] = 1
    episodes: dict[str, list[float]] = {}
    classes: dict[str, list[list[int]]] = {}  # each test class's right answers, then its numbers of queries
    roc: dict[str, list[float]] = {}  # the share of known queries accepted along with 0, 1, 2... unknown ones
    illustration: Illustration | None = None


class Cost(BaseModel):
    """What one test of a run took, whichever runs computed its stages. None where a stage's time is not known."""

    preparing: float | None  # the seconds of training, embedding and fitting, without pre-training
    episode: float | None  # the seconds of one episode, or of one draw of a protocol


class Result(BaseModel):
    """How a job ended, and what it measured."""

    format: Literal[1] = 1
    key: str
    job: dict[str, Any]
    state: State
    cause: str | None = None
    traceback: str | None = None  # of a crash
    metrics: dict[str, float] = {}  # the mean over the episodes, under names like closed_set/5way-1shot/accuracy
    rungs: list[float] = []  # the search's objective at each rung reached
    curves: dict[str, Curve] = {}
    chosen_episode: int | None = None
    stages: dict[str, str] = {}  # the keys of the files in the stage cache
    started: float
    seconds: float  # by the clock, so it depends on what was cached
    costs: dict[str, Cost] = {}  # of a final run's tests, under names like closed_set/5way-1shot/episodes
    environment: dict[str, str] = {}
    # These two are stored in files of their own:
    details: Details | None = None
    thresholds: Thresholds | None = None  # of a final run's rejector, for predicting
