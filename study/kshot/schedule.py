"""The whole study's work: which job a runner should take next, and what became of it."""

import uuid
from dataclasses import dataclass
from pathlib import Path

from kshot.campaign import Campaign
from kshot.index import DatasetRecord, Index, SplitRecord
from kshot.store import Store
from kshot.study import Study
from kshot_spaces.search import Memory
from kshot_trainables.job import Job
from kshot_trainables.result import Result
from kshot_trainables.stage_cache import Stage, StageCache
from kshot_trainables.work import tables


@dataclass
class Run:
    """A job that the study needs now."""

    job: Job
    campaign: Campaign
    name: str
    started: bool = False  # a taken job may still be waiting for a worker
    work: float = 0.0


class Schedule:
    def __init__(self, study: Study, store: Store, memory: Memory, stages: Path) -> None:
        self.study, self.store, self.cache = study, store, StageCache(stages)
        self.results: dict[str, Result | None] = {}
        self.waiting: dict[str, Run] = {}
        self.taken: dict[str, Run] = {}
        self.campaigns = [Campaign(arm, self._result, memory) for arm in study.arms]
        stored = store.stored_index()
        self._id = stored.id if stored else uuid.uuid4().hex
        self._wanted: dict[Campaign, dict[str, Run]] = {}
        self._refresh(self.campaigns)

    @property
    def finished(self) -> bool:
        return not self.waiting and not self.taken

    @property
    def done(self) -> int:
        return sum(result is not None for result in self.results.values())

    def _result(self, job: Job) -> Result | None:
        if job.key not in self.results:
            stored = self.store.result(job.key)
            self.results[job.key] = _brief(stored) if stored and self._is_final(stored, job) else None
        return self.results[job.key]

    def _is_final(self, stored: Result, job: Job) -> bool:
        if stored.state == "complete" and job.split == "test":
            return self.store.details(job.key) is not None
        return stored.state != "crashed"

    def _refresh(self, campaigns: list[Campaign]) -> None:
        for campaign in campaigns:
            label = f"{campaign.arm.source.label}, {campaign.arm.label}"
            self._wanted[campaign] = {
                job.key: Run(job, campaign, f"{label}, {name}") for job, name in campaign.wanted()
            }
        runs = (pair for wanted in self._wanted.values() for pair in wanted.items() if pair[0] not in self.taken)
        # Searches go first: other work waits on them, and final runs can fill the gaps.
        self.waiting = {}
        for key, run in sorted(runs, key=lambda pair: pair[1].job.split == "test"):
            self.waiting.setdefault(key, run)

    def _release(self, key: str) -> Run:
        run = self.taken.pop(key)
        self._refresh([campaign for campaign, wanted in self._wanted.items() if key in wanted])
        return run

    def give_back(self, job: Job) -> Run:
        """Its worker was lost, so it waits for another."""
        return self._release(job.key)

    def take(self) -> Job | None:
        """The next job, if any can start now. One whose stage another is computing waits, and then reuses it."""
        for key, run in self.waiting.items():
            if not any(self._would_repeat(run.job, other.job) for other in self.taken.values()):
                self.taken[key] = self.waiting.pop(key)
                return run.job
        return None

    def _would_repeat(self, job: Job, other: Job) -> bool:
        """A stage that has ended is in the cache, though the job that did it runs on."""

        def lacks(stage: Stage, key: str) -> bool:
            return not self.cache.path(stage, key).exists()

        kept = not (job.data.features or job.method.head.reads_maps)
        alike = kept and (job.shares_features or job.training_key == other.training_key)
        if alike and any(not self.cache.table_path(key).exists() for key in tables(job).keys() & tables(other).keys()):
            return True
        shared, end = job.backbone_keys & other.backbone_keys, job.method.train.episodes
        if not shared:
            return False
        if job.pretraining_key in shared and lacks("pretrain", job.pretraining_key):
            return True
        steps = [*(rung.step for rung in job.rungs), end]
        if (
            job.method.trains
            and shared - {job.pretraining_key}
            and any(lacks("train", job.train_key(s)) for s in steps)
        ):
            return True
        fits = any(part.fitted for _, part in job.method.parts())
        return fits and job.fit_key(end) == other.fit_key(end) and lacks("fit", job.fit_key(end))

    def worked(self, job: Job, work: float) -> None:
        run = self.taken[job.key]
        run.started = True
        run.work += work

    def finish(self, result: Result) -> Run:
        self.store.save_result(result)
        self.results[result.key] = _brief(result)
        return self._release(result.key)

    def index(self) -> Index:
        file = self.study.file
        datasets = {
            source.label: DatasetRecord(
                settings=source.dataset.document(),
                splits={
                    name: SplitRecord(fingerprint=split.fingerprint, classes=split.names, images=sum(split.counts))
                    for name, split in source.contents.splits.items()
                },
                ignored_files=len(source.contents.ignored),
                note=source.contents.note,
            )
            for source in self.study.sources
        }
        return Index(
            id=self._id,
            name=file.name,
            source=str(self.study.document.folder.absolute()),
            cache=None if self.cache.root == self.store.folder / "stages" else str(self.cache.root),
            machine=self.study.machine.document(),
            file=file.model_dump(mode="json", exclude={"datasets", "methods"}),
            description=file.description.strip(),
            seeds=file.seeds,
            grid=list(file.grid),
            datasets=datasets,
            arms=[campaign.record() for campaign in self.campaigns],
            running=[key for key, run in self.taken.items() if run.started],
        )


def _brief(result: Result) -> Result:
    """Without the bulk, which scheduling never reads."""
    return result.model_copy(update={"job": {}, "curves": {}, "environment": {}, "stages": {}, "details": None})
