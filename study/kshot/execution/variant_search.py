"""One variant's way from its search to its final runs, worked out from the results that exist."""

import statistics
from collections.abc import Callable
from dataclasses import dataclass, field

from kshot.errors import InputError
from kshot.experiment import feasibility
from kshot.experiment.method_config import swept_in_the_test
from kshot.experiment.variant import Variant, percent_of
from kshot.storage.index import PublishedRecord, SearchRecord, TrialRecord, VariantRecord
from kshot_spaces.search import Memory, Outcome, Search, Trial
from kshot_spaces.space import Params
from kshot_trainables.core.result import Result
from kshot_trainables.pipeline.job import Job


@dataclass
class _TrialJobs:
    """The jobs of a search's trial, which is one setting on each search seed."""

    every_seed: list[Job]
    needed: list[Job] = field(default_factory=list)  # only the first, for as long as its score may prune the rest


class VariantSearch:
    def __init__(self, variant: Variant, result_of: Callable[[Job], Result | None], memory: Memory) -> None:
        self.variant = variant
        self.result_of = result_of
        self.search: Search | None = None
        self.params: Params = {}  # the winning setting
        self.finals: list[Job] = []
        if variant.search:
            options = variant.search.model_dump(exclude={"maximize", "space", "seeds", "episodes"})
            self.search = Search(variant.space, memory, **options)
        else:
            self.finals = variant.final_jobs({})
        # By the trial's number:
        self._open: dict[int, _TrialJobs] = {}
        self._runs: dict[int, list[str]] = {}
        self._ended: dict[int, TrialRecord] = {}

    def wanted(self) -> list[tuple[Job, str]]:
        """The jobs that can run now, each with its name."""
        jobs: list[tuple[Job, str]] = []
        if self.search and not self.search.finished:
            self.search.advance(self._outcome)
            for trial in self.search.open_trials():
                for job in self._open[trial.number].needed:  # search seeds are negative, so no final run has one
                    jobs.append((job, f"trial {trial.number}, search seed {-job.seed}"))
            if self.search.finished and (winner := self.search.best()):
                self.params = winner.params
                self.finals = self.variant.final_jobs(winner.params)
        jobs += [(job, f"seed {job.seed}") for job in self.finals]
        return [(job, name) for job, name in jobs if not self.result_of(job)]

    def runs_to_come(self) -> tuple[int, int]:
        """At most this many search runs and final runs, beyond those that are known."""
        if not (self.search and self.variant.search) or self.search.finished:
            return 0, 0
        not_suggested = (self.search.budget - len(self.search.trials)) * self.variant.search.seeds
        behind_a_first_seed = sum(len(jobs.every_seed) - len(jobs.needed) for jobs in self._open.values())
        return not_suggested + behind_a_first_seed, len(self.variant.config.file.seeds)

    def _outcome(self, trial: Trial) -> Outcome | None:
        """None while the trial has jobs to run."""
        if trial.number not in self._open:
            try:  # a large space is checked beforehand only at a sample of its corners
                feasibility.check_setting(self.variant, trial.params)
            except InputError as error:
                return Outcome("failed", {}, cause=str(error))
            self._open[trial.number] = _TrialJobs(self.variant.search_jobs(trial.params, trial.floors))
        jobs = self._open[trial.number]
        outcome = self._judge(jobs, trial.floors)
        self._runs[trial.number] = [job.key for job in jobs.needed]
        if outcome:
            del self._open[trial.number]
        return outcome

    def _judge(self, jobs: _TrialJobs, floors: dict[int, float]) -> Outcome | None:
        """`floors` holds the score that is needed to go on, for each percentage of training at which it is checked."""
        first, *others = jobs.every_seed
        objective = str(self.variant.objective)
        # The other seeds wait for the first only if it can prune them.
        jobs.needed = [first] if floors else jobs.every_seed
        if not all(map(self.result_of, jobs.needed)):
            return None
        lead = self.result_of(first)
        assert lead
        end = first.method.train.episodes
        scores = {percent_of(rung.step, end): score for rung, score in zip(first.rungs, lead.rungs, strict=False)}
        if lead.state != "complete":
            return Outcome("pruned" if lead.state == "pruned" else "failed", scores, cause=lead.cause)
        scores[100] = lead.metrics[objective]
        if others and scores[100] < floors.get(100, 0):
            cause = f"{scores[100]:.2%} on its first seed, where {floors[100]:.2%} was needed"
            return Outcome("pruned", scores, cause=cause)
        jobs.needed = jobs.every_seed
        results = [result for job in jobs.needed if (result := self.result_of(job))]
        if len(results) < len(jobs.needed):
            return None
        if failure := next((result for result in results if result.state != "complete"), None):
            return Outcome("failed", scores, cause=failure.cause)  # never the mean of the survivors
        return Outcome("complete", scores, statistics.fmean(result.metrics[objective] for result in results))

    def record(self) -> VariantRecord:
        variant = self.variant
        method = variant.method(self.params if self.finals else variant.space.corners[0])
        folder = variant.config.folder_of("augmenter", "hierarchy")
        return VariantRecord(
            dataset=variant.source.label,
            method=variant.config.label,
            grid=variant.grid,
            matched_shot=variant.config.matched_shot,
            tests=variant.asked_tests,
            settings=method.document() if self.finals else {},
            transductive=method.transductive,
            own_test=variant.config.own_test.model_dump(exclude_unset=True),
            fewer_episodes=variant.config.testing.fewer_episodes(swept_in_the_test(variant.grid)),
            published=[PublishedRecord(**figures.document()) for figures in variant.config.extras.published],
            cells=variant.cells(method),
            search=self._search_record(),
            runs=[job.key for job in self.finals],
            hierarchy_folder=str(folder.absolute()) if variant.superclasses(method) else None,
        )

    def _search_record(self) -> SearchRecord | None:
        if not (self.search and self.variant.search):
            return None
        trials = [self._ended.get(trial.number) or self._trial_record(trial) for trial in self.search.trials]
        best = self.search.best()
        return SearchRecord(
            objective=str(self.variant.objective),
            sampler=self.search.sampler,
            budget=self.search.budget,
            seeds=self.variant.search.seeds,
            trials=trials,
            best=best.number if best else None,
            finished=self.search.finished,
        )

    def _trial_record(self, trial: Trial) -> TrialRecord:
        runs = self._runs.get(trial.number, [])
        outcome = trial.outcome
        if outcome is None:
            return TrialRecord(
                number=trial.number, params=trial.params, state="open", score=None, cause=None, runs=runs
            )
        self._ended[trial.number] = TrialRecord(
            number=trial.number,
            params=trial.params,
            state=outcome.state,
            score=outcome.score,
            cause=outcome.cause,
            runs=runs,
        )
        return self._ended[trial.number]
