"""Settings that would silently do nothing. Each is a mistake that would end as a mislabelled number."""

import logging

from kshot.config.document import Document, Keys
from kshot.config.schema import StudyFile
from kshot.experiment import overrides
from kshot.experiment.method_config import MethodConfig
from kshot.experiment.overrides import Points, searched
from kshot.experiment.tests_of_a_method import IMBALANCE
from kshot_spaces import paths
from kshot_spaces.space import Params
from kshot_trainables.core.files import digest
from kshot_trainables.core.settings import choose_from
from kshot_trainables.tasks import catalogue as tasks

log = logging.getLogger("kshot")


def check(document: Document, file: StudyFile, points: Points) -> None:
    _unused_keys(document, file, points)
    for config, point in points:
        _overlaps(config, point)
        if searched(config, point):
            _blind_search(config, point)
    overrides.check(document, points)
    _look_alikes(points)
    for config in {config.label: config for config, _ in points}.values():
        _extras(config)
    search = file.search
    if search and search.sampler == "tpe" and search.trials <= max(search.startup, search.parallel):
        log.warning("search.trials is not above search.startup and search.parallel, so every trial is random.")


def _unused_keys(document: Document, file: StudyFile, points: Points) -> None:
    """A key of a grid or a space that no method has is a misspelling."""
    asked: dict[Keys, Points] = {("grid", path): points for path in file.grid if path != IMBALANCE}
    used: set[Keys] = {("grid", path) for _, point in points for path in point}
    for config, point in points:
        section = config.search_keys("space")
        used |= {(*section, path) for path in searched(config, point)}
        if not isinstance(paths.get(document.values, section), str):  # a built-in space offers more than is needed
            for path in config.dimensions:
                asked.setdefault((*section, path), []).append((config, point))
    for keys, methods in asked.items():
        if keys[-1] in ("test", "test.tasks", "test.way", "test.shot"):
            raise document.error(keys, "tasks, ways and shots have columns of their own. List them under test.")
        if keys[-1] == "test.metrics":
            raise document.error(keys, "metrics have columns of their own. List them under test.")
        if keys not in used:
            settings = {path for config, point in methods for path in paths.flatten(config.resolve(point).document())}
            if keys[-1] in settings:
                raise document.error(keys, "this has no effect on any method. Check its conditions, or remove it.")
            raise document.error(keys, f"no method has this setting. {choose_from(keys[-1], sorted(settings))}")
    if file.search and all(keys[0] == "grid" for keys in used):
        raise document.error(("search", "space"), "there is nothing to search. Name settings that the methods have.")
    if "test.unknown" in file.grid and not any(task.reads_unknown for task in file.test.loaded_tasks()):
        raise document.error(("grid", "test.unknown"), "only open_set tests have this. Add it to test.tasks.")


def _extras(config: MethodConfig) -> None:
    """A study that extends another may have fewer episodes or data sets than its methods were written for."""
    file = config.file
    if (config.own_test.episodes or 0) > file.test.episodes and "test.episodes" not in file.grid:
        message = f"this is above test.episodes, so the method has {file.test.episodes:,} like the others."
        log.warning("%s", config.document.error(("methods", config.label, "test", "episodes"), message))
    tasks_named = [*tasks.TASKS, *(task.name for task in file.test.loaded_tasks())]
    for figures in config.extras.published:
        if figures.task not in tasks_named:
            message = f"there is no task named {figures.task!r}. {choose_from(figures.task, tasks_named)}"
            raise config.document.error(("methods", config.label, "published"), message)


def _overlaps(config: MethodConfig, point: Params) -> None:
    """A row is labelled with its grid values, so nothing may replace one."""
    for key, value in point.items():
        stated = paths.flatten({key: value})
        later = {other: f"grid.{other}" for other in point if not paths.within(key, other)}
        for other, who in (later | dict.fromkeys(searched(config, point), "the search")).items():
            if any(paths.within(leaf, other) for leaf in stated):
                raise config.document.error(("grid", key), f"{who} sets this too. Remove it from one of them.")


def _blind_search(config: MethodConfig, point: Params) -> None:
    """A setting that cannot move the objective would be chosen at random, and reported as tuned."""
    document = config.document
    if config.search_setting("maximize") is None:
        raise document.error(
            ("search", "maximize"), "this key is missing. Add one like closed_set/5way-1shot/accuracy."
        )
    objective = config.objective
    metric = config.objective_metric
    task = tasks.task_of(config.file.test.objective_test(objective, None))
    methods = [config.resolve(point | params) for params in config.space(point).corners]
    slots = {slot for method in methods for slot in method.slots_behind(task, metric)}
    for path in sorted(searched(config, point)):
        if path == "train.classes":
            message = "a search scores on validation classes, so it cannot train on them. Put this in the grid."
            raise document.error((*config.search_keys("space"), path), message)
        undecided = path == "rejector.calibration" and "accepted" not in metric.reads
        if undecided or path.partition(".")[0] not in slots:
            raise document.error(
                config.search_keys("maximize"),
                f"{path} of method {config.label!r} cannot change {objective}. Give the method a search.maximize of "
                "its own that depends on it, such as open_set/5way-1shot/f1_open, or a search.space without it.",
            )


def _look_alikes(points: Points) -> None:
    methods = {config.label: config for config, _ in points if not config.matched_shot}
    first_with: dict[tuple[str, str], str] = {}
    for label, config in methods.items():
        extras = config.own_search.model_dump(mode="json"), config.own_test.model_dump(exclude_unset=True)
        settings = digest(config.resolve({}).document()), digest(extras)
        if (first := first_with.setdefault(settings, label)) != label:
            log.warning("Methods %r and %r have the same settings: a label selects nothing.", first, label)
