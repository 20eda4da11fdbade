"""The embed stage: each split's features under one checkpoint, mapped from disk so that their size does not matter."""

from collections.abc import Generator

import joblib
import torch
from torch import Tensor

from kshot_trainables.core import mapped
from kshot_trainables.core.episodes import Rows
from kshot_trainables.data.base.splits import SplitName
from kshot_trainables.evaluation import embedding
from kshot_trainables.model.model import Model
from kshot_trainables.pipeline import cost
from kshot_trainables.pipeline.job import Job
from kshot_trainables.pipeline.stage_cache import StageCache, origin_of
from kshot_trainables.pipeline.stopwatch import Stopwatch


class FeatureTables:
    def __init__(self, job: Job, cache: StageCache, step: int, weights: dict[str, Tensor]) -> None:
        """`weights` are those of the best checkpoint up to `step`."""
        self.job = job
        self.cache = cache
        self.step = step
        self._origin = origin_of({} if job.shares_features else weights)
        self.is_kept = job.keeps_features(step)
        self._loaded: dict[SplitName, Rows] = {}

    def _stored(self, split: SplitName) -> Rows:
        return self.cache.data(self.job.data.splits[split].fingerprint, torch.device("cpu"))

    def _load(self, split: SplitName, values: Tensor) -> Rows:
        device = self.job.machine.torch_device
        counts = self._stored(split).counts.to(device)
        self._loaded[split] = Rows(mapped.resident(values, device), counts, self.job.data.first_class(split))
        return self._loaded[split]

    def find(self, split: SplitName) -> Rows | None:
        """None if the split has yet to be embedded."""
        if split in self._loaded:
            return self._loaded[split]
        if self.job.data.features:
            return self._load(split, self._stored(split).values.flatten(1))
        values = self.cache.read_table(self.job.embed_key(self.step, split), self._origin)
        return None if values is None else self._load(split, values)

    def keep(self, split: SplitName, features: Rows) -> None:
        """Features that training has already computed."""
        if self.job.data.features:  # the stored ones are exact
            return
        key = self.job.embed_key(self.step, split)
        self.cache.write_seconds(key, 0.0)
        if self.is_kept:
            values = features.values
            with self.cache.writing_table(key, self._origin, values.shape, values.dtype, keep=True) as table:
                table[:] = values
        self._load(split, features.values)

    def embed(self, split: SplitName, model: Model, images: Rows) -> Generator[float, None, Rows]:
        """Yields its work as it goes."""
        job = self.job
        rows = len(images.values)
        # Every other job waits for features that all share, so their cores are free.
        threads = joblib.cpu_count() if job.shares_features and job.machine.device == "cpu" else 1
        key = job.embed_key(self.step, split)
        shape = (rows, model.width)
        with self.cache.writing_table(key, self._origin, shape, job.machine.dtype, keep=self.is_kept) as table:
            watch = Stopwatch(job.machine.device)
            for done in watch.timing(embedding.fill(table, model, images, job.machine, threads)):
                yield cost.embedding(job, split) * done / rows
            self.cache.write_seconds(key, watch.seconds)
        return self._load(split, table)
