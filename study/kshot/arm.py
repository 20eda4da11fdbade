"""An arm is one row of the report: a method on a data set at a grid point. It knows the jobs that it needs."""

from dataclasses import dataclass
from functools import cached_property

from kshot.index import label_of
from kshot.recipe import Recipe
from kshot.schema import SearchSection
from kshot_spaces.space import Params, Space
from kshot_trainables.data.cache import Data
from kshot_trainables.data.source import Contents, DataSet
from kshot_trainables.hardware import Machine
from kshot_trainables.job import Job, Rung
from kshot_trainables.method import Method
from kshot_trainables.tasks import METRICS, Metric, Test

_RUNGS = (25, 50)  # a search looks at the first checkpoint at or after these percentages of training


@dataclass(frozen=True)
class Source:
    """A data set of the study, scanned but not yet decoded."""

    label: str
    dataset: DataSet
    contents: Contents

    @cached_property
    def data(self) -> Data:
        return Data.of(self.dataset, self.contents)


@dataclass(frozen=True)
class Arm:
    source: Source
    recipe: Recipe
    grid: Params
    machine: Machine

    @property
    def label(self) -> str:
        return label_of(self.recipe.label, self.grid, self.recipe.matched_shot)

    def method(self, params: Params) -> Method:
        counts = self.source.contents.splits["val"].counts
        return self.recipe.resolve(self.grid | params).on(len(counts), min(counts))

    @property
    def space(self) -> Space:
        return self.recipe.space(self.grid)

    @cached_property
    def search(self) -> SearchSection | None:
        """None also if nothing in the space applies to this method."""
        return self.recipe.file.search if any(self.space.corners) else None

    @cached_property
    def searches_training(self) -> bool:
        """If not, all trials share their backbones, and stopping one part-way would save nothing."""
        first, *others = (self.method(params).in_training() for params in self.space.corners)
        return any(other != first for other in others)

    @property
    def objective(self) -> Metric:
        return self.recipe.objective

    @cached_property
    def asked_tests(self) -> list[Test]:
        """A grid may sweep these. The search does not follow it, so that the whole sweep tests one winner."""
        return self.recipe.test(self.grid).tests()

    @property
    def objective_test(self) -> Test:
        assert self.search
        return self.recipe.file.test.of(*self.objective[:3], self.search.episodes)

    def cells(self, method: Method) -> dict[str, str | None]:
        """Every metric that the study asks for, with the reason if this method cannot give it."""
        return {
            str(test.metric(name)): method.cannot(test.task, test.shot, name)
            for test in self.asked_tests
            for name in METRICS[test.task]
        }

    def tests(self, method: Method) -> tuple[Test, ...]:
        return tuple(test for test in self.asked_tests if not method.cannot(test.task, test.shot))

    def final_jobs(self, params: Params) -> list[Job]:
        method = self.method(params)
        return [
            Job(
                method=method,
                data=self.source.data,
                machine=self.machine,
                seed=s,
                split="test",
                tests=self.tests(method),
            )
            for s in self.recipe.file.seeds
        ]

    def search_jobs(self, params: Params, floors: dict[int, float]) -> list[Job]:
        """One for each search seed. They do not know of the test split, and their seeds are no final run's."""
        assert self.search
        method, rungs = self.method(params).with_train(classes="train"), []
        *part_way, end = method.train.checkpoints()
        if self.search.prune_below and self.searches_training:
            steps = {next((step for step in part_way if 100 * step >= percent * end), end) for percent in _RUNGS}
            rungs = [Rung(step=step, floor=floors.get(percent_of(step, end))) for step in sorted(steps - {end})]
        return [
            Job(
                method=method,
                data=self.source.data.without_test(),
                machine=self.machine,
                seed=-seed,
                split="val",
                tests=(self.objective_test,),
                objective=str(self.objective),
                rungs=tuple(rungs) if seed == 1 else (),
            )
            for seed in range(1, self.search.seeds + 1)
        ]


def percent_of(step: int, end: int) -> int:
    return round(100 * step / end)
