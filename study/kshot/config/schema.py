"""The sections of a study file. The settings of parts and of training live beside the code that reads them."""

import unicodedata
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    SerializeAsAny,
    StringConstraints,
    WithJsonSchema,
    model_validator,
)

from kshot.config import document
from kshot_spaces import paths
from kshot_spaces.search import Sampler
from kshot_spaces.space import Dimension, in_order
from kshot_trainables.core.hardware import CudaKernels, Device, Precision
from kshot_trainables.core.settings import ConfigError, Count, Real, Settings, Share, Way, Whole, choose_from, listed
from kshot_trainables.core.tasks import AnyTest, Column, Concentration, Noise, Protocol, Test
from kshot_trainables.data.dataset import DataSet
from kshot_trainables.metrics import Metric
from kshot_trainables.metrics import catalogue as metric_catalogue
from kshot_trainables.metrics.metric import Quantity
from kshot_trainables.model import catalogue
from kshot_trainables.model.training_settings import Train
from kshot_trainables.parts import BackboneSettings
from kshot_trainables.tasks import catalogue as task_catalogue
from kshot_trainables.tasks.task import ProtocolTask, Task

T = TypeVar("T")

MOST_SEEDS = 1000


def _distinct(values: list[T]) -> list[T]:
    if (repeated := paths.first_repeat(values)) is not paths.ABSENT:
        raise ConfigError(f"{repeated} is listed twice. List it once.")
    return values


def read_seeds(given: Any) -> Any:
    if isinstance(given, list):
        return given
    if isinstance(given, bool) or not str(given).isdecimal() or not 1 <= int(given) <= MOST_SEEDS:
        raise ConfigError(f"{given} is no number of seeds. Write 1 to {MOST_SEEDS}, or a list such as [5, 6, 7].")
    return list(range(int(given)))


def _one_line(label: str) -> str:
    if not label.strip() or any(unicodedata.category(character) in ("Cc", "Cs", "Zl", "Zp") for character in label):
        raise ConfigError("a label is blank or has a control character. Write one line of text.")
    return label


def _already_applied(_: str) -> str:
    raise ConfigError("--set cannot change what a study extends. Write it in the file.")


def _checked_task(given: Any) -> str | dict[str, Any]:
    """A task's name or class. A user's task that has settings becomes a mapping of them all."""
    task = task_catalogue.lookup(given if isinstance(given, dict) else str(given))
    if task.own is None:
        return task.name
    return {"type": task.own.type} | task.own.settings if task.own.settings else task.own.type


def _checked_metric(given: Any) -> str:
    metric_catalogue.lookup(str(given))
    return given


def _column(text: str) -> str:
    return str(Column.parse(text))


_OWN_CLASS = {"type": "string", "pattern": r"^[^:\s]+:[^:\s]+$"}
_OWN_TASK = {"type": "object", "required": ["type"], "properties": {"type": _OWN_CLASS}}

TaskEntry = Annotated[
    str | dict[str, Any],
    BeforeValidator(_checked_task),
    WithJsonSchema({"anyOf": [{"enum": list(task_catalogue.TASKS)}, _OWN_CLASS, _OWN_TASK]}),
]
MetricEntry = Annotated[
    str,
    BeforeValidator(_checked_metric),
    WithJsonSchema({"anyOf": [{"enum": list(metric_catalogue.METRICS)}, _OWN_CLASS]}),
]
Several = Annotated[list[T], BeforeValidator(listed), Field(min_length=1), AfterValidator(_distinct)]
Label = Annotated[str, StringConstraints(max_length=100), AfterValidator(_one_line)]
Objective = Annotated[str, AfterValidator(_column)]
Dimensions = Annotated[dict[str, Dimension], BeforeValidator(document.named_space), AfterValidator(in_order)]


class TestSection(Settings):
    """What every method is tested on."""

    tasks: Several[TaskEntry] = Field(default=["closed_set"])
    """Any of `closed_set`, `one_class`, `open_set`, `variable_shape`, `low_shot` and `long_tail`. A task of your own
    is `module:Class`, or `{type: module:Class, ...settings}`."""
    metrics: Annotated[list[MetricEntry], BeforeValidator(listed), AfterValidator(_distinct)] = Field(default=[])
    """Metrics to add to each task's own, such as `ece`, `log_loss` or your own `module:Class`. Each is added to the
    tasks that have what it reads."""
    way: Several[Way] = Field(default=[5])
    """The number of known classes in an episode, or a list of numbers. One-class tests are always 1-way."""
    shot: Several[Count] = Field(default=[1, 5])
    """The number of examples of each class, or a list of numbers. With `low_shot`, the default is [1, 2, 5, 10, 20]."""
    query: Count = 15
    """The number of queries from each known and each unknown class of an episode."""
    unknown: Count | None = None
    """The number of unknown classes in an open-set episode, by default as many as `way`. A one-class episode always
    has one."""
    episodes: Annotated[Count, Field(le=100_000)] = 1000
    """The number of test episodes for each seed and shape."""
    noise: Noise | None = None
    """Gaussian noise on the support images, such as `{sigma: 0.1}`."""
    imbalance: Concentration | None = None
    """For `closed_set`, the concentration of a Dirichlet distribution that divides an episode's queries among its
    classes. 2 is usual, and less is more uneven. Without it, every class has as many queries."""
    draws: Annotated[Count, Field(le=1000)] = 5
    """For `low_shot`, how often the examples of the novel classes are drawn."""
    examples: Annotated[Count, Field(le=1_000_000)] = 100
    """For `low_shot` and `long_tail`, the most examples that stand for one class. A larger class is a sample of its
    images, with the mean of all."""

    @model_validator(mode="before")
    @classmethod
    def _default_shots_of_the_tasks(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        for task in task_catalogue.TASKS.values():
            if task.default_shots and task.name in listed(given.get("tasks")):
                return {"shot": list(task.default_shots)} | given
        return given

    @model_validator(mode="after")
    def _tasks_go_together(self) -> Self:
        tasks = self.loaded_tasks()
        if (name := paths.first_repeat([task.name for task in tasks])) is not paths.ABSENT:
            raise ConfigError(f"two tasks are named {name}. Give each a class with a `name` of its own.", "tasks")
        for task in tasks:
            if task.trains_on_every_class and len(tasks) > 1:
                raise ConfigError(
                    f"{task.name} trains on every class, so no other task is left any novel ones. Give it a study of "
                    "its own.",
                    "tasks",
                )
        if self.protocol and self.noise:
            raise ConfigError(f"{self.protocol} has no test with noise. Remove one of the two.", "noise")
        if self.imbalance and not any(task.reads_imbalance for task in tasks):
            raise ConfigError("only closed_set tests have this. Add it to test.tasks, or remove this.", "imbalance")
        return self

    @model_validator(mode="after")
    def _every_metric_has_a_place(self) -> Self:
        tasks = self.loaded_tasks()
        added = self.loaded_metrics()
        if (name := paths.first_repeat([metric.name for metric in added.values()])) is not paths.ABSENT:
            raise ConfigError(f"two metrics are named {name}. Give each a `name` of its own.", "metrics")
        for entry, metric in added.items():
            if not any(task.serves(metric) for task in tasks):
                raise ConfigError(
                    f"{entry} reads {' and '.join(metric.reads)}, which no task here gives. Add open_set to "
                    "test.tasks, or remove it.",
                    "metrics",
                )
            for task in tasks:
                others = [own.name for own in task.metrics if type(own) is not type(metric)]
                if task.serves(metric) and metric.name in others:
                    message = f"{task.name} has another metric named {metric.name}. Give {entry} another `name`."
                    raise ConfigError(message, "metrics")
        return self

    def loaded_tasks(self) -> list[Task]:
        return [task_catalogue.lookup(entry) for entry in self.tasks]

    def loaded_metrics(self) -> dict[str, Metric]:
        """By their entries in `metrics`."""
        return {entry: metric_catalogue.lookup(entry) for entry in self.metrics}

    @property
    def protocol(self) -> Protocol | None:
        """The task for which the data sets are divided in a way of its own, if there is one."""
        return next((task.protocol for task in self.loaded_tasks() if isinstance(task, ProtocolTask)), None)

    def added_to(self, task: Task) -> dict[str, Metric]:
        """Those of `loaded_metrics` that the task can give and does not have already."""
        own = {metric.name for metric in task.metrics}
        added = self.loaded_metrics()
        return {entry: metric for entry, metric in added.items() if task.serves(metric) and metric.name not in own}

    def tests(self) -> list[AnyTest]:
        """One for each task, way and shot, less the repeats of a task that has no way or shot to choose."""
        tests = []
        for task in self.loaded_tasks():
            added = {"metrics": tuple(self.added_to(task))}
            tests += [task.test(way, shot, self).model_copy(update=added) for way in self.way for shot in self.shot]
        return list(dict.fromkeys(tests))

    def _searchable_tasks(self) -> dict[str, Task]:
        return task_catalogue.TASKS | {task.name: task for task in self.loaded_tasks()}

    def check_objective(self, objective: Column) -> Quantity:
        """The metric that a search maximises. Raises a ConfigError if it cannot serve."""
        added = {metric.name: metric for metric in self.loaded_metrics().values()}
        return task_catalogue.check_objective(objective, self._searchable_tasks(), added)

    def objective_test(self, objective: Column, episodes: int | None) -> AnyTest:
        """The test on which a search is scored. It has no other added metric, so adding one repeats no trial."""
        task = self._searchable_tasks()[objective.task]
        test = task.test(objective.way, objective.shot, self)
        needed = [entry for entry, metric in self.added_to(task).items() if metric.name == objective.metric]
        changes: dict[str, Any] = {"metrics": tuple(needed)}
        if episodes and isinstance(test, Test):
            changes["episodes"] = episodes
        return test.model_copy(update=changes)


class MethodTest(Settings):
    """How one method's test departs from the study's."""

    tasks: Several[str] | None = None
    """The names of those of the study's tasks on which it is tested. By default, all."""
    episodes: Count | None = None
    """The most episodes that it gets in a test or in a trial of its search, for a costly method. They are the first
    of the other methods' episodes, and tables mark its rows."""
    imbalance: Concentration | None = None
    """Takes the place of `test.imbalance`, and of a grid over it. `null` means balanced queries."""


class Published(Settings):
    """A paper's figures for a method under one protocol, which the ranking prints beside ours."""

    dataset: Label
    """The label of the data set. Figures for one that the study lacks are passed over."""
    train_on: Label | None = None
    """That data set's `train_on`, for figures across domains."""
    task: str = "closed_set"
    """The task. The figures are of the metric that ranks it, such as accuracy, or AUROC for `open_set`."""
    imbalance: Concentration | None = None
    """The concentration, for figures with imbalanced queries."""
    way: Count = 5
    """The number of known classes. It is ignored for a task that has no choice of ways."""
    shots: Annotated[dict[Annotated[Whole, Field(ge=0)], Real], Field(min_length=1)]
    """Each number of shots with its figure, in percent, such as `{1: 49.69, 5: 66.92}`. Write 0 shots for a task that
    has no choice of them."""
    note: Annotated[str, StringConstraints(max_length=200)] = ""
    """A few words on the backbone and the source."""


class MethodSearch(Settings):
    """What one method may search differently. The budget is the same for all."""

    maximize: Objective | None = None
    """The metric that scores a trial on the validation classes, such as `closed_set/5way-1shot/accuracy`. It must be
    a fraction for which higher is better."""
    space: Dimensions | None = None
    """The dotted path of each setting to search, with its range or its choices; or the name of a built-in space."""


class MethodExtras(Settings):
    """The keys of an entry of `methods` that are no part of its model."""

    search: MethodSearch | None = None
    """This method's own objective, its own space, or both. `space: {}` leaves the method out of the search."""
    test: MethodTest | None = None
    """Fewer tasks, fewer episodes or another imbalance than the study's `test` has."""
    published: Annotated[list[Published], BeforeValidator(listed)] = Field(default=[])
    """Figures from papers, for the report's ranking: an entry for each data set and protocol."""

    @model_validator(mode="after")
    def _one_figure_for_each_place(self) -> Self:
        places = [each.model_dump(exclude={"shots", "note"}) for each in self.published]
        if (place := paths.first_repeat(places)) is not paths.ABSENT:
            raise ConfigError(f"two entries are for the same test on {place['dataset']!r}. Keep one.", "published")
        return self


class SearchSection(MethodSearch):
    """A search for each method's best settings, on the validation classes. Only the winner is tested."""

    trials: Count = 24
    """The number of settings that are tried for each method."""
    seeds: Count = 2
    """The number of seeds on which each trial is scored. They are never those of the final runs."""
    episodes: Annotated[Count, Field(le=100_000)] | None = None
    """The number of validation episodes that score a trial on one seed, by default as many as `test.episodes`."""
    sampler: Sampler = "tpe"
    """How the next settings are chosen: by Optuna's TPE, at random, or by going through a grid."""
    startup: Count = 6
    """The number of random trials before TPE begins to use their results."""
    parallel: Count = 3
    """The number of trials of one method that may be open at once. The suggestions depend on this number, but not on
    the number of cores."""
    prune_below: Annotated[Share, Field(lt=1)] = 0.25
    """A trial is stopped early if its first seed scores below this quantile of the earlier trials. 0 stops none."""
    seed: Whole = 0
    """The seed of the sampler."""


class Resources(Settings):
    """What one run asks Ray for. No result depends on it."""

    cpu: Count = 1
    """The number of cores that Ray sets aside for each run."""
    gpu: Annotated[Share, Field(ge=0.01)] | None = None
    """The share of a GPU that Ray sets aside for each run. By default kshot chooses it."""


class StudyFile(Settings):
    """The top level of a study file."""

    extends: Annotated[str, AfterValidator(_already_applied)] | None = None
    """A study file, or the name of a built-in study, to start from."""
    name: Label = "study"
    """Names the report, the MLflow experiment and the default folder, `runs/NAME`. A file's own name is its default."""
    description: str = ""
    """Text that is shown with the results."""
    datasets: Annotated[
        dict[Label, Annotated[SerializeAsAny[DataSet], catalogue.named("data set")]], Field(min_length=1)
    ]
    """Labels, each with a data set. Every method runs on every one."""
    backbone: Annotated[SerializeAsAny[BackboneSettings], catalogue.named("backbone")] | None = None
    """The backbone of all methods that name none. Without it, they use `conv64`."""
    train: Train = Train()
    """How the methods are trained. A method's own `train` changes it."""
    methods: Annotated[dict[Label, dict[str, Any]], Field(min_length=1)]
    """Labels, each with the parts of a method."""
    baseline: Label | None = None
    """The label of the method from which paired differences are taken, by default the first."""
    ranking: bool = False
    """Whether the report ranks the methods, with their published figures and what they cost."""
    test: TestSection = TestSection()
    """The tasks, shapes and metrics on which every method is tested."""
    seeds: Annotated[Several[Annotated[Whole, Field(ge=0)]], BeforeValidator(read_seeds)] = Field(
        default=[0, 1, 2, 3, 4]
    )
    """A number n for the seeds 0 to n − 1, or a list of seeds. Each seed trains anew and has its own test episodes."""
    grid: dict[str, Several[Any]] = Field(default_factory=dict)
    """An ablation: the dotted path of each setting to vary, with its values. Every combination is reported."""
    search: SearchSection | None = None
    """A search for the best settings. Only the winner is reported."""
    searched_before: dict[Label, Count] = Field(default_factory=dict)
    """Labels of methods, each with the number of trials from which an earlier study chose its settings. Captions say
    so."""
    device: Device | Literal["auto"] = "auto"
    """Where the runs compute. `auto` is `cuda` if torch finds a GPU, or else `cpu`."""
    precision: Precision | Literal["auto"] = "auto"
    """The precision of the backbone: `auto` is `bf16` on a GPU that has it or a CPU with AVX-512 BF16, or else
    `float32`. All other parts compute in float32."""
    cuda_kernels: CudaKernels = "stock"
    """`tuned` trains on a GPU with Triton kernels, `torch.compile` and a CUDA graph, and has not yet run on one. A CPU
    ignores it."""
    resources: Resources = Resources()
    """What each run asks Ray for."""

    @model_validator(mode="after")
    def _the_baseline_is_a_method(self) -> Self:
        if self.baseline is not None and self.baseline not in self.methods:
            remedy = choose_from(self.baseline, self.methods)
            raise ConfigError(f"no method has the label {self.baseline!r}. {remedy}", "baseline")
        return self

    @model_validator(mode="after")
    def _train_on_names_a_data_set_that_trains(self) -> Self:
        for label, dataset in self.datasets.items():
            if dataset.train_on is not None and (problem := self._problem_with_train_on(label, dataset.train_on)):
                raise ConfigError(problem, "datasets", label, "train_on")
        return self

    def _problem_with_train_on(self, label: str, trainer: str) -> str | None:
        if trainer == label:
            return "a data set trains its own models anyway. Name another, or remove this."
        if trainer not in self.datasets:
            others = [other for other in self.datasets if other != label]
            return f"no data set has the label {trainer!r}. {choose_from(trainer, others)}"
        if self.datasets[trainer].train_on is not None:
            return f"{trainer!r} has a train_on too, and so trains nothing. Name a data set that has none."
        if self.test.protocol:
            return f"{self.test.protocol} tests on the training classes too. Remove this, or that task."
        return None
