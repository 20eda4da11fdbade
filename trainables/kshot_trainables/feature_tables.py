"""The embed stage: each split's features under one checkpoint, mapped from disk so that their size does not matter."""

import torch
from torch import Tensor

from kshot_trainables import evaluation, mapped
from kshot_trainables.data.splits import SplitName
from kshot_trainables.episodes import Rows
from kshot_trainables.job import Job
from kshot_trainables.model import Model
from kshot_trainables.stage_cache import StageCache


class FeatureTables:
    def __init__(self, job: Job, cache: StageCache, step: int) -> None:
        self.job, self.cache, self.step = job, cache, step
        # A rung's are rarely read twice, and whole maps would take gigabytes for each seed.
        self.lasting = step == job.method.train.episodes and not job.method.head.reads_maps
        self._known: dict[SplitName, Rows] = {}

    def _stored(self, split: SplitName) -> Rows:
        return self.cache.data(self.job.data.splits[split].fingerprint, torch.device("cpu"))

    def _know(self, split: SplitName, values: Tensor) -> Rows:
        device, first = self.job.machine.torch_device, self.job.data.first_class(split)
        self._known[split] = Rows(mapped.resident(values, device), self._stored(split).counts.to(device), first)
        return self._known[split]

    def find(self, split: SplitName) -> Rows | None:
        if split in self._known:
            return self._known[split]
        if self.job.data.features:
            return self._know(split, self._stored(split).values.flatten(1))
        values = self.cache.read_table(self.job.embed_key(self.step, split))
        return None if values is None else self._know(split, values)

    def keep(self, split: SplitName, features: Rows) -> None:
        """Features that training has already computed."""
        if self.job.data.features:  # the stored ones are exact
            return
        if self.lasting:
            key = self.job.embed_key(self.step, split)
            with self.cache.writing_table(key, features.values.shape, features.values.dtype, keep=True) as table:
                table[:] = features.values
        self._know(split, features.values)

    def embed(self, split: SplitName, model: Model, images: Rows) -> Rows:
        machine, key = self.job.machine, self.job.embed_key(self.step, split)
        with self.cache.writing_table(
            key, (len(images.values), model.width), machine.dtype, keep=self.lasting
        ) as table:
            evaluation.embed(model, images, machine, table)
        return self._know(split, table)
