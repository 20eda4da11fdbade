"""The result file: the record of one setting on one seed."""

from typing import Any, Literal

from pydantic import BaseModel

Curve = list[tuple[int, float]]  # (episode, value)

# A diverged run would diverge again, so it is final. A crash may be the machine's doing, so it is tried again.
State = Literal["complete", "pruned", "diverged", "crashed"]


class Result(BaseModel):
    format: Literal[1] = 1
    key: str
    job: dict[str, Any]
    state: State
    cause: str | None = None
    metrics: dict[str, float] = {}
    rungs: list[float] = []  # the search's objective at each rung reached
    curves: dict[str, Curve] = {}
    chosen_episode: int | None = None
    stages: dict[str, str] = {}  # the keys of the files in the stage cache
    started: float
    seconds: float
    environment: dict[str, str] = {}
