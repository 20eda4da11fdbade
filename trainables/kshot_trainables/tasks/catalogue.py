"""The names that `test.tasks` may use, and the task and the metrics behind a stored test."""

from collections.abc import Iterable, Mapping
from typing import Any

import kshot_trainables.metrics
from kshot_trainables.core import plugins
from kshot_trainables.core.settings import ConfigError, Settings, choose_from
from kshot_trainables.core.tasks import AnyTest, Column, OwnTask, ProtocolTest, Test
from kshot_trainables.metrics import catalogue as metrics
from kshot_trainables.metrics.metric import Metric, Quantity
from kshot_trainables.tasks import imbalance
from kshot_trainables.tasks.closed_set import ClosedSet
from kshot_trainables.tasks.long_tail import LongTail
from kshot_trainables.tasks.low_shot import LowShot
from kshot_trainables.tasks.one_class import OneClass
from kshot_trainables.tasks.open_set import OpenSet
from kshot_trainables.tasks.task import EpisodeTask, ProtocolTask, Task
from kshot_trainables.tasks.variable_shape import VariableShape

TASKS: dict[str, Task] = {
    task.name: task for task in (ClosedSet(), OneClass(), OpenSet(), VariableShape(), LowShot(), LongTail())
}


def lookup(given: str | Mapping[str, Any]) -> Task:
    """A task as a study file gives it: a name, `module:Class`, or `{type: module:Class, ...settings}`."""
    settings = {"type": given} if isinstance(given, str) else dict(given)
    name = settings.pop("type", None)
    if not isinstance(name, str):
        raise ConfigError(f"write a name, or {{type: module:Class, ...settings}}. The names: {', '.join(TASKS)}.")
    if name in TASKS and settings:
        raise ConfigError(f"{name} has no settings of its own. Write them beside test.tasks.", next(iter(settings)))
    if name in TASKS:
        return TASKS[name]
    if not plugins.is_own(name):
        raise ConfigError(f"there is no task named {name!r}. {choose_from(name, TASKS)}")
    task_class = metrics.own_class(name, EpisodeTask, "task")
    _check_declarations(task_class, name)
    return task_class(OwnTask(type=name, settings=task_class.Settings.model_validate(settings).document()))


def _check_declarations(task: type[EpisodeTask], name: str) -> None:
    metrics.check_name(task.name, name)
    if task.name in TASKS:
        raise ConfigError(f"{name} is named {task.name}, as a built-in task is. Give it another `name`.")
    if not (isinstance(task.Settings, type) and issubclass(task.Settings, Settings)):
        raise ConfigError(f"{name}.Settings must derive from kshot_trainables.tasks.Settings.")
    own = getattr(task, "metrics", None)
    if not (isinstance(own, tuple | list) and own and all(isinstance(metric, Metric) for metric in own)):
        raise ConfigError(f"{name}.metrics must be a tuple of metrics, such as (Accuracy(),). Mind the brackets.")
    for metric in own:
        metrics.check_declarations(metric)
        if not set(metric.reads) <= set(task.gives):
            raise ConfigError(f"{name} does not give all that {metric.name} reads. Derive it from OpenSet.")
    if len({metric.name for metric in own}) < len(own):
        raise ConfigError(f"two metrics of {name} have the same name. Give each a `name` of its own.")


def episode_task(test: Test) -> EpisodeTask:
    task = lookup({"type": test.own.type} | test.own.settings) if test.own else TASKS[test.task]
    assert isinstance(task, EpisodeTask)
    return task


def protocol_task(test: ProtocolTest) -> ProtocolTask:
    task = TASKS[test.task]
    assert isinstance(task, ProtocolTask)
    return task


def task_of(test: AnyTest) -> Task:
    return episode_task(test) if isinstance(test, Test) else protocol_task(test)


def added_metrics(test: AnyTest) -> list[Metric]:
    return [metrics.lookup(name) for name in test.metrics]


def metrics_of(test: AnyTest) -> dict[str, Quantity]:
    """The task's own and then the added ones, by name."""
    return {metric.name: metric for metric in (*task_of(test).metrics, *added_metrics(test))}


def own_classes(test: AnyTest) -> list[str]:
    """The user's task and metrics that a test names, each as `module:Class`."""
    names = [name for name in test.metrics if plugins.is_own(name)]
    if isinstance(test, Test) and test.own:
        names.append(test.own.type)
    return names


def value_in_words(tests: Iterable[AnyTest], column: str, value: float, decimals: int = 2) -> str:
    """For a message: a value of a metric of one of these tests, in percent if the metric is a fraction."""
    for test in tests:
        for name, metric in metrics_of(test).items():
            if str(test.metric(name)) == column and metric.fraction:
                return f"{value:.{decimals}%}"
    return f"{value:.{decimals + 2}f}"


def versions(test: AnyTest, only_metric: str | None = None) -> list[object]:
    """What stands for the code of a test's task and metrics in a cache key, or for just one of the metrics."""
    own_code = [plugins.load(name)[1] for name in own_classes(test)]
    of_metrics = {name: metric.version for name, metric in metrics_of(test).items() if only_metric in (None, name)}
    found: list[object] = [task_of(test).version, kshot_trainables.metrics.VERSION, of_metrics, own_code]
    if isinstance(test, Test) and test.imbalance:
        found.append(imbalance.VERSION)
    return found


def check_objective(column: Column, tasks: Mapping[str, Task], added: Mapping[str, Metric]) -> Quantity:
    """The metric that a search or a choice of checkpoints maximises. It refuses any that cannot serve.

    Args:
        column: As `maximize` gives it.
        tasks: Those that it may name, by name.
        added: The metrics that it may name beside the task's own, by name.
    """
    if column.task not in tasks:
        raise ConfigError(f"there is no task {column.task!r}. {choose_from(column.task, tasks)}")
    task = tasks[column.task]
    known: dict[str, Quantity] = {name: metric for name, metric in added.items() if task.serves(metric)}
    known |= {metric.name: metric for metric in task.metrics}
    if column.metric not in known:
        raise ConfigError(f"{task.name} has no metric {column.metric!r}. {choose_from(column.metric, known)}")
    way, shot = task.example_shape
    if bool(column.way) != bool(way) or bool(column.shot) != bool(shot):
        example = Column(task.name, way, shot, column.metric)
        raise ConfigError(f"{str(column)!r} is not a metric. Write one like {example}.")
    if (column.way == 1) != (way == 1):
        raise ConfigError(f"{task.name} cannot be {column.way}-way. Write 1way for one_class, and for no other task.")
    metric = known[column.metric]
    if not (metric.higher_is_better and metric.fraction):
        reason = "is no fraction" if metric.higher_is_better else "is better when it is lower"
        raise ConfigError(
            f"{metric.name} {reason}, so it cannot be maximised. Choose another, or write a metric that runs from 0 "
            "to 1 and rises as the method gets better."
        )
    return metric


def check_validation_objective(text: str) -> str:
    """For `train.validation.maximize`. Only built-in tasks and their own metrics may reach the key of a training."""
    column = Column.parse(text)
    task = TASKS.get(column.task)
    if isinstance(task, ProtocolTask | VariableShape):
        raise ConfigError(
            "checkpoints are chosen on episodes of one shape. Write a metric like closed_set/5way-1shot/accuracy."
        )
    try:
        check_objective(column, TASKS, {})
    except ConfigError as error:
        if task and column.metric in (metric.name for metric in task.metrics):
            raise
        raise ConfigError(f"{error} Checkpoints are chosen by a built-in task's own metrics alone.") from None
    return str(column)
