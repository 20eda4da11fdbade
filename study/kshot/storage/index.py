"""`study.json`: which results make up a study, under which labels. With the result files it is the whole record."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from kshot_reports.released_tasks import RELEASED_TASKS
from kshot_reports.task_facts import TaskFacts
from kshot_trainables.core.tasks import AnyTest


class SplitRecord(BaseModel):
    fingerprint: str
    classes: list[str]
    images: int


class DatasetRecord(BaseModel):
    settings: dict[str, Any]
    splits: dict[str, SplitRecord]
    ignored_files: int
    note: str

    @property
    def path(self) -> str | None:
        """None for a data set that is generated."""
        return self.settings.get("path")

    @property
    def train_on(self) -> str | None:
        """The label of the data set whose training and validation splits these are, if they are not its own."""
        return self.settings.get("train_on")

    def scored(self, task: str) -> SplitRecord:
        """The images behind a task's final results."""
        return self.splits["test_scored" if task == "low_shot" else "test"]

    @property
    def class_names(self) -> list[str]:
        """In the order of their numbers."""
        return list(dict.fromkeys(name for split in ("train", "val", "test") for name in self.splits[split].classes))


class TrialRecord(BaseModel):
    number: int
    params: dict[str, Any]
    state: Literal["open", "complete", "pruned", "failed"]
    score: float | None
    cause: str | None
    runs: list[str]  # result keys, one for each search seed that it has needed


class SearchRecord(BaseModel):
    objective: str
    sampler: str
    budget: int
    seeds: int
    trials: list[TrialRecord]
    best: int | None
    finished: bool


class PublishedRecord(BaseModel):
    """An entry of a method's `published`."""

    dataset: str
    train_on: str | None
    task: str
    imbalance: float | None
    way: int
    shots: dict[int, float]
    note: str


class VariantRecord(BaseModel):
    """A row of the report: one method on one data set, at one point of the grid."""

    dataset: str
    method: str
    grid: dict[str, Any]
    matched_shot: int | None  # of a method that is trained once for each number of test shots
    tests: list[AnyTest]
    settings: dict[str, Any]  # the winner's, once there is one
    hierarchy_folder: str | None = None  # what `augmenter.hierarchy` is relative to, which may be an extended file's
    transductive: bool = False  # whether a query's score may depend on the other queries
    own_test: dict[str, Any] = {}  # the method's own `test`, as far as the study file gives it
    fewer_episodes: int | None = None  # the number of its test episodes, if the study's other methods have more
    published: list[PublishedRecord] = []  # the method's, for every data set
    cells: dict[str, str | None]  # every metric asked for, with the reason if the method cannot give it
    search: SearchRecord | None
    runs: list[str]  # result keys in the order of the study's seeds; none until the search has a winner

    @property
    def label(self) -> str:
        return label_of(self.method, self.grid, self.matched_shot)


class Index(BaseModel):
    """The content of `study.json`."""

    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)

    format: Literal[1] = 1
    id: str  # tells this study from others of its name in a shared MLflow store
    name: str
    source: str = "."  # the folder of the study file, where its own parts lie
    cache: str | None = None  # the stage cache, if it is not in the folder
    machine: dict[str, str] = {}  # the device and precision
    file: dict[str, Any] = {}  # the study file with its defaults, but for its data sets and methods
    description: str
    seeds: list[int]
    grid: list[str]
    datasets: dict[str, DatasetRecord]
    variants: list[VariantRecord] = Field(alias="arms")
    running: list[str]  # means something only while the folder's owner is alive
    tasks: dict[str, TaskFacts] = Field(default_factory=RELEASED_TASKS.copy)  # kshot 0.1 stored none

    @property
    def final_runs(self) -> list[str]:
        return [key for variant in self.variants for key in variant.runs]

    @property
    def search_runs(self) -> list[str]:
        searches = [variant.search for variant in self.variants if variant.search]
        return [key for search in searches for trial in search.trials for key in trial.runs]


def show(value: Any) -> str:
    """A setting's value, as a study file would write it."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {show(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(show, value)) + "]"
    if value is None:
        return "null"
    if isinstance(value, bool):
        return str(value).lower()
    return str(value)


def describe(params: dict[str, Any], digits: int | None = None) -> str:
    """Settings as `path=value, ...`, with real numbers rounded to `digits` significant digits if that is given."""
    texts = []
    for path, value in params.items():
        if digits and isinstance(value, float):
            value = float(f"{value:.{digits}g}")
        texts.append(f"{path}={show(value)}")
    return ", ".join(texts)


def label_of(method: str, grid: dict[str, Any], matched_shot: int | None = None) -> str:
    """The label of a row of the report, such as `ProtoNet (train.way=20) for 5-shot`."""
    label = method
    if grid:
        label += f" ({describe(grid)})"
    if matched_shot:
        label += f" for {matched_shot}-shot"
    return label
