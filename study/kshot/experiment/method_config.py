"""One method as the study file gives it: the shared settings, under its own, under a grid's or a search's."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from kshot.config import messages
from kshot.config.document import Document, Keys, default_parts
from kshot.config.schema import MethodExtras, MethodSearch, MethodTest, StudyFile
from kshot.errors import InputError
from kshot.experiment.tests_of_a_method import IMBALANCE, MethodTests
from kshot_spaces import paths
from kshot_spaces.space import Dimension, Params, Space
from kshot_trainables.core.settings import ConfigError
from kshot_trainables.core.tasks import AnyTest, Column
from kshot_trainables.metrics.metric import Quantity
from kshot_trainables.model.method import Method
from kshot_trainables.tasks.catalogue import task_of

_SETTINGS_REMEMBERED = 500


def of_the_test(path: str) -> bool:
    return path.partition(".")[0] == "test"


def swept_in_the_test(grid: Params) -> Params:
    """The part of a grid's point that changes the test."""
    return {path: value for path, value in grid.items() if of_the_test(path)}


def method_configs(document: Document, file: StudyFile) -> list["MethodConfig"]:
    """A method with `train: {shot: matched}` is trained once for each number of test shots."""
    return [
        MethodConfig(document, file, label, shot)
        for label, own in file.methods.items()
        for shot in (file.test.shot if paths.get(own, ["train", "shot"]) == "matched" else [None])
    ]


class MethodConfig:
    def __init__(self, document: Document, file: StudyFile, label: str, matched_shot: int | None) -> None:
        self.document = document
        self.file = file
        self.label = label
        self.matched_shot = matched_shot
        self.own = dict(file.methods[label])
        if matched_shot:
            self.own = paths.put(self.own, ["train", "shot"], matched_shot)
        extras = {key: self.own.pop(key) for key in MethodExtras.model_fields if key in self.own}
        if extras.get("search") is not None and file.search is None:
            message = "the study has no search. Add one at the top level, such as search: {trials: 24}."
            raise document.error(("methods", label, "search"), message)
        with document.blame("methods", label):
            self.extras = MethodExtras.model_validate(extras)
        self.own_search = self.extras.search or MethodSearch()
        self.own_test = self.extras.test or MethodTest()
        with document.blame("methods", label, "test"):
            self.testing = MethodTests(file, self.own_test)
        if maximize := self.search_setting("maximize"):
            try:
                file.test.check_objective(Column.parse(maximize))
            except ConfigError as error:
                raise document.error(self.search_keys("maximize"), str(error)) from None
        shared = {key: document.values[key] for key in ("backbone", "train") if document.values.get(key)}
        # With the default parts spelled out, `head.temperature` has a head to belong to.
        self.values = paths.merge(paths.merge(default_parts(), shared), self.own)
        self._resolved: dict[str, Method] = {}
        self._spaces: dict[str, Space] = {}

    def search_keys(self, setting: str) -> Keys:
        """Where this method's `maximize` or `space` stands in the file."""
        own = getattr(self.own_search, setting) is not None
        return ("methods", self.label, "search", setting) if own else ("search", setting)

    def folder_of(self, *keys: str) -> Path:
        """What the path in the method's setting at `keys` is relative to."""
        layers = [(self.search_keys("space"), list(self.dimensions)), (("grid",), list(self.file.grid))]
        for section, swept in layers:
            for path in swept:
                if paths.within(".".join(keys), path):
                    return self.document.folder_of(*section, path)
        own = paths.get(self.own, keys) is not paths.ABSENT
        return self.document.folder_of(*(("methods", self.label) if own else ()), *keys)

    def search_setting(self, setting: str) -> Any:
        own = getattr(self.own_search, setting)
        return getattr(self.file.search, setting, None) if own is None else own

    @property
    def objective(self) -> Column:
        """What its search maximises. A model for one number of shots is scored at that number."""
        column = Column.parse(self.search_setting("maximize"))
        return column._replace(shot=self.matched_shot or column.shot)

    @property
    def objective_metric(self) -> Quantity:
        return self.file.test.check_objective(Column.parse(self.search_setting("maximize")))

    def _open(self, dimensions: dict[str, Dimension]) -> dict[str, Dimension]:
        """Without `train.shot`, if that is matched to the test's."""
        return {path: each for path, each in dimensions.items() if not (self.matched_shot and path == "train.shot")}

    @property
    def dimensions(self) -> dict[str, Dimension]:
        return self._open(self.search_setting("space") or {})

    def space(self, grid: Params) -> Space:
        """The search space at a grid point."""
        name = json.dumps({path: value for path, value in grid.items() if not of_the_test(path)}, default=str)
        if name not in self._spaces:
            self._spaces[name] = Space(self.dimensions, lambda params: self.resolve(grid | params).document())
        return self._spaces[name]

    def grid_points(self) -> list[Params]:
        """A grid is a space whose every point is reported. It too applies only to methods that have the setting."""
        self.resolve({})
        grid = self._open({path: Dimension(choices=values) for path, values in self.file.grid.items()})
        of_the_method = {path: dimension for path, dimension in grid.items() if not of_the_test(path)}
        space = Space(of_the_method, lambda params: self.resolve(params).document())
        points = list(space.walk(lambda _, dimension, __: dimension.ends()))
        for path in filter(of_the_test, grid):
            if path != IMBALANCE:
                points = [point | {path: value} for point in points for value in grid[path].ends()]
        with self._blaming_the_grid({IMBALANCE: None}):
            imbalances = self.testing.imbalance_points()
        every = [point | imbalance for point in points for imbalance in imbalances]
        if len(imbalances) == 1:
            return every
        # If closed-set tests are all imbalanced, the plain point may have only tasks that the method cannot do.
        return [point for point in every if IMBALANCE in point or self._can_be_tested(point)]

    def _can_be_tested(self, grid: Params) -> bool:
        methods = [self.resolve(grid | params) for params in self.space(grid).corners]
        return any(not task_of(test).cannot(method, test.shot) for test in self.tests(grid) for method in methods)

    def tests(self, grid: Params) -> list[AnyTest]:
        """Those that the study asks of this method at a grid point."""
        swept = swept_in_the_test(grid)
        with self._blaming_the_grid(swept):
            return self.testing.at(swept, self.matched_shot)

    @contextmanager
    def _blaming_the_grid(self, swept: Params) -> Iterator[None]:
        """For a `test` section that the values at these paths make invalid."""
        try:
            yield
        except ValidationError as error:
            keys, message = messages.explain(error)
            raise self.error(("test", *keys), message, swept) from None

    def resolve(self, params: Params) -> Method:
        """The method with a grid's or a search's values, which `params` gives by their dotted paths."""
        params = {path: value for path, value in params.items() if not of_the_test(path)}
        name = json.dumps(params, sort_keys=True, default=str)
        if name not in self._resolved:
            if len(self._resolved) > _SETTINGS_REMEMBERED:
                self._resolved.clear()
            try:
                self._resolved[name] = Method.model_validate(paths.put_all(self.values, params))
            except ValidationError as error:
                raise self.error(*messages.explain(error), params) from None
        return self._resolved[name]

    def error(self, keys: Keys, message: str, params: Params) -> InputError:
        """Point at the layer that gave the setting at `keys` its value."""
        path = ".".join(map(str, keys))
        for param in sorted(params, reverse=True):
            if paths.overlap(path, param):
                section = ("grid",) if param in self.file.grid else self.search_keys("space")
                return self.document.error((*section, param), f"for method {self.label!r}, {message}")
        if keys and keys[0] in ("backbone", "train", "test") and paths.get(self.own, keys) is paths.ABSENT:
            return self.document.error(keys, message)
        return self.document.error(("methods", self.label, *keys), message)
