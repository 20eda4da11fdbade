"""A variant is one row of the report: a method on a data set at a grid point. It knows the jobs that it needs."""

import os
from dataclasses import dataclass
from functools import cached_property

from kshot.config.schema import SearchSection
from kshot.experiment import validation
from kshot.experiment.datasets import Source
from kshot.experiment.method_config import MethodConfig
from kshot.storage.index import label_of
from kshot_spaces.space import Params, Space
from kshot_trainables.augmenters.intra_class_transfer import TransferSettings
from kshot_trainables.core.hardware import Machine
from kshot_trainables.core.tasks import AnyTest, Column
from kshot_trainables.core.transforms import Augmentation
from kshot_trainables.data.base.splits import SplitName
from kshot_trainables.model.method import Method
from kshot_trainables.pipeline.job import Job, Rung
from kshot_trainables.tasks import catalogue as tasks

_RUNGS = (25, 50)  # a search looks at the first checkpoint at or after these percentages of training
# What a data set of features puts in place of the study's settings for images.
WITHOUT_IMAGES: Params = {"backbone": "identity", "train.pretrain": False, "train.augment": Augmentation().document()}


@dataclass(frozen=True)
class Variant:
    source: Source
    config: MethodConfig
    grid: Params
    machine: Machine

    @property
    def label(self) -> str:
        return label_of(self.config.label, self.grid, self.config.matched_shot)

    def method(self, params: Params) -> Method:
        method = self.as_written(params)
        sizes = validation.class_sizes(method, self.source)
        return method.on(len(sizes), min(sizes))

    def as_written(self, params: Params) -> Method:
        """Before its validation is fitted to the data."""
        replaced = WITHOUT_IMAGES if self.source.data.features else {}
        return self.config.resolve(self.grid | params | replaced)

    def superclasses(self, method: Method) -> tuple[int, ...]:
        """Of each of the data set's classes, if the augmenter takes them from a hierarchy."""
        augmenter = method.augmenter
        if not (isinstance(augmenter, TransferSettings) and augmenter.hierarchy):
            return ()
        assert augmenter.superclasses
        path = self.config.folder_of("augmenter", "hierarchy") / os.path.expanduser(augmenter.hierarchy)
        return self.source.superclasses(path, augmenter.superclasses)

    @property
    def space(self) -> Space:
        return self.config.space(self.grid)

    @cached_property
    def search(self) -> SearchSection | None:
        """None also if nothing in the space applies to this method."""
        return self.config.file.search if any(self.space.corners) else None

    @cached_property
    def searches_training(self) -> bool:
        """If not, all trials share their backbones, and stopping one part-way would save nothing."""
        first, *others = (self.method(params).in_training() for params in self.space.corners)
        return any(other != first for other in others)

    @property
    def objective(self) -> Column:
        return self.config.objective

    @cached_property
    def asked_tests(self) -> list[AnyTest]:
        """A grid may sweep these. The search does not follow it, so that the whole sweep tests one winner."""
        return self.config.tests(self.grid)

    @property
    def objective_test(self) -> AnyTest:
        assert self.search
        return self.config.testing.for_a_search(self.objective, self.search.episodes)

    @property
    def every_test(self) -> list[AnyTest]:
        """Of its final runs and of its search."""
        return [*self.asked_tests, self.objective_test] if self.search else self.asked_tests

    @property
    def splits(self) -> set[SplitName]:
        """All that its jobs may read."""
        params = self.space.corners[0]
        jobs = [self.final_job(params, 0)]
        if self.search:
            jobs.append(self.search_jobs(params, {})[0])
        return {split for job in jobs for split in job.splits}

    def cells(self, method: Method) -> dict[str, str | None]:
        """Every metric that the study asks for, with the reason if this method cannot give it."""
        cells = {}
        for test in self.asked_tests:
            task = tasks.task_of(test)
            for name, metric in tasks.metrics_of(test).items():
                reason = task.cannot(method, test.shot, metric) or self.source.undefined(metric, "test")
                cells[str(test.metric(name))] = reason
        return cells

    def tests(self, method: Method) -> tuple[AnyTest, ...]:
        """Those of the study's tests that the method can do."""
        return tuple(test for test in self.asked_tests if not tasks.task_of(test).cannot(method, test.shot))

    def final_job(self, params: Params, seed: int) -> Job:
        method = self.method(params)
        return Job(
            method=method,
            data=self.source.data,
            machine=self.machine,
            seed=seed,
            split="test",
            tests=self.tests(method),
            superclasses=self.superclasses(method),
        )

    def final_jobs(self, params: Params) -> list[Job]:
        return [self.final_job(params, seed) for seed in self.config.file.seeds]

    def search_jobs(self, params: Params, floors: dict[int, float]) -> list[Job]:
        """One for each search seed. They do not know of the test split, and their seeds are no final run's."""
        assert self.search
        method = self.method(params).with_train(classes="train")
        rungs = _rungs(method, floors) if self.search.prune_below and self.searches_training else ()
        return [
            Job(
                method=method,
                data=self.source.data.without_test(),
                machine=self.machine,
                seed=-seed,
                split="val",
                tests=(self.objective_test,),
                objective=str(self.objective),
                rungs=rungs if seed == 1 else (),
                superclasses=self.superclasses(method)[: self.source.data.splits["train+val"].classes],
            )
            for seed in range(1, self.search.seeds + 1)
        ]


def _rungs(method: Method, floors: dict[int, float]) -> tuple[Rung, ...]:
    """`floors` has the score that is needed at each percentage of training."""
    *part_way, end = method.train.checkpoints()
    steps = {next((step for step in part_way if 100 * step >= percent * end), end) for percent in _RUNGS}
    return tuple(Rung(step=step, floor=floors.get(percent_of(step, end))) for step in sorted(steps - {end}))


def percent_of(step: int, end: int) -> int:
    return round(100 * step / end)
