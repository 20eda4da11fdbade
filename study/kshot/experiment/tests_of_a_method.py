"""What one method is tested on: the study's `test` section, under a grid's values, under the method's own."""

from typing import Any

from kshot.config.schema import MethodTest, StudyFile, TestSection
from kshot_spaces import paths
from kshot_spaces.space import Params
from kshot_trainables.core.settings import ConfigError, choose_from
from kshot_trainables.core.tasks import AnyTest, Column, Test
from kshot_trainables.tasks import catalogue

IMBALANCE = "test.imbalance"


class MethodTests:
    """A method's tests at each point of the grid.

    A point names its imbalance only if that is not the plain one, and then has only the tasks that it changes. So
    every task is tested once at the plain point, and no row is labelled with an imbalance that did nothing.
    """

    def __init__(self, file: StudyFile, own: MethodTest) -> None:
        self._file = file
        self._own = own
        self._plain_imbalance = None if IMBALANCE in file.grid else file.test.imbalance
        tasks = {task.name: task for task in file.test.loaded_tasks()}
        for name in own.tasks or []:
            if name not in tasks:
                raise ConfigError(f"the study's test.tasks has no {name!r}. {choose_from(name, tasks)}", "tasks")
        self._tasks = {name: tasks[name] for name in own.tasks or tasks}
        self._reads_imbalance = any(task.reads_imbalance for task in self._tasks.values())
        if own.imbalance and not self._reads_imbalance:
            raise ConfigError("only closed_set tests have this, and the method has none. Remove it.", "imbalance")

    @property
    def _has_its_own_imbalance(self) -> bool:
        return "imbalance" in self._own.model_fields_set

    @property
    def _imbalances(self) -> list[float | None]:
        """Of its closed-set tests."""
        if self._has_its_own_imbalance:
            return [self._own.imbalance]
        values = self._file.grid.get(IMBALANCE, [self._plain_imbalance])
        return [self.section({IMBALANCE: value}).imbalance for value in values]

    def imbalance_points(self) -> list[Params]:
        """What its rows add to each point of the rest of the grid."""
        others = [value for value in self._imbalances if value != self._plain_imbalance and self._reads_imbalance]
        points: list[Params] = [{IMBALANCE: _as_written(value)} for value in others]
        return [{}, *points] if self.at({}) else points

    def section(self, swept: Params) -> TestSection:
        """The study's section with a grid's values, which `swept` gives by their paths."""
        plain = self._file.test.document() | {"imbalance": self._plain_imbalance}
        return TestSection.model_validate(paths.put_all({"test": plain}, swept)["test"])

    def at(self, swept: Params, shot: int | None = None) -> list[AnyTest]:
        """Its tests at a point of the grid. With `shot`, only those for that number of shots."""
        section = self.section(swept)
        if shot:
            section = section.model_copy(update={"shot": [shot]})
        tests = [self._shortened(test) for test in section.tests() if test.task in self._tasks]
        if IMBALANCE in swept:
            return [test for test in tests if self._tasks[test.task].reads_imbalance]
        if self._plain_imbalance not in self._imbalances:
            return [test for test in tests if not self._tasks[test.task].reads_imbalance]
        return tests

    def for_a_search(self, objective: Column, episodes: int | None) -> AnyTest:
        """It follows no grid, so that a whole sweep tests one winner."""
        test = self._shortened(self._file.test.objective_test(objective, episodes))
        if self._has_its_own_imbalance and catalogue.task_of(test).reads_imbalance:
            return test.model_copy(update={"imbalance": self._own.imbalance})
        return test

    def fewer_episodes(self, swept: Params) -> int | None:
        """Its number of episodes at a point of the grid, if the other methods have more."""
        if self._own.episodes and self._own.episodes < self.section(swept).episodes:
            return self._own.episodes
        return None

    def _shortened(self, test: AnyTest) -> AnyTest:
        if self._own.episodes and isinstance(test, Test):
            return test.model_copy(update={"episodes": min(test.episodes, self._own.episodes)})
        return test


def _as_written(value: float | None) -> Any:
    """2 and 2.0 must give one label."""
    return int(value) if value and value.is_integer() else value
