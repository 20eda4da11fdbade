"""The chain of a job's stages. Each is read from the cache or, failing that, computed from its parent.

The methods are generators that yield the work done as they go, so that a runner can report between pieces.
"""

import time
from collections.abc import Generator
from typing import TypeVar

from torch import Tensor

from kshot_trainables import evaluation, fitting, randomness, work
from kshot_trainables.data import cache as data_cache
from kshot_trainables.data.source import SplitName
from kshot_trainables.episodes import Rows
from kshot_trainables.job import Job
from kshot_trainables.model import Model
from kshot_trainables.stage_cache import StageCache, Stored
from kshot_trainables.tasks import Test
from kshot_trainables.training import History, Trainer

T = TypeVar("T")
Working = Generator[float, None, T]

SECONDS_BETWEEN_CHECKPOINTS = 20.0
_CALIBRATION_EPISODES = 1000
_MOST_BYTES_OF_FEATURES = 2**29


class Stages:
    """The stages of the best checkpoint up to `step`: a rung of a search, or the end of training."""

    def __init__(self, job: Job, cache: StageCache, step: int, trainer: Trainer | None = None) -> None:
        """`trainer` is that of an earlier rung, to carry on with."""
        self.job, self.cache, self.step, self.trainer = job, cache, step, trainer
        self.device = job.machine.torch_device
        self._features: dict[SplitName, Rows] = {}
        self._model: Model | None = None

    def _images(self, split: SplitName) -> Rows:
        return data_cache.load(self.cache.root, self.job.data.splits[split].fingerprint, self.device)

    def trained(self) -> Working[Stored]:
        job, key = self.job, self.job.train_key(self.step)
        if stored := self.cache.read("train", key):
            return stored
        until = (
            (yield from Stages(job.pilot, self.cache, self.step).trained()).notes["chosen_episode"]
            if job.pilot
            else self.step
        )
        if not self.trainer:
            pretrained = yield from self._pretrained()
            images = self._images(job.method.train.classes), None if job.pilot else self._images("val")
            self.trainer = Trainer.on_episodes(job.method, job.dimensions, job.machine, job.seed, *images, pretrained)
        history = yield from self._advance(self.trainer, job.training_key, until, work.step(job))
        if self.trainer.best_features:
            self._keep_features("val", self.trainer.best_features)
        return self.cache.write(
            "train", key, history.best_weights, curves=history.curves(), chosen_episode=history.chosen_episode
        )

    def _pretrained(self) -> Working[dict[str, Tensor] | None]:
        job, key = self.job, self.job.pretraining_key
        if key is None:
            return None
        if stored := self.cache.read("pretrain", key):
            return stored.tensors
        trainer = Trainer.on_batches(
            job.method, job.dimensions, job.machine, job.seed, self._images(job.method.train.classes)
        )
        steps = trainer.loop.steps
        history = yield from self._advance(trainer, key, steps, work.pretraining(job) / steps)
        return self.cache.write("pretrain", key, trainer.model.backbone.state_dict(), curves=history.curves()).tensors

    def _advance(self, trainer: Trainer, key: str, until: int, work_in_a_step: float) -> Working[History]:
        """From where the trainer stands or, if that is further, from the last checkpoint."""
        state = self.cache.read_checkpoint(key, self.device)
        if state and trainer.step < len(state["history"]["losses"]) <= until:
            trainer.load_state_dict(state)
            trainer.best_features = None
        saved = time.monotonic()
        for steps in trainer.advance(until):
            if time.monotonic() - saved > SECONDS_BETWEEN_CHECKPOINTS:
                self.cache.write_checkpoint(key, trainer.state_dict())
                saved = time.monotonic()
            yield steps * work_in_a_step if steps else work.validation(self.job)
        return trainer.history

    def _restored(self) -> Working[Model]:
        """The whole model, with the weights of the parts that trained jointly."""
        model = Model(self.job.method, self.job.dimensions, self.job.seed, self.device)
        model.load_weights("joint", (yield from self.trained()).tensors)
        return model

    def features(self, split: SplitName) -> Working[Rows]:
        if split in self._features:
            return self._features[split]
        if stored := self.cache.read("embed", self.job.embed_key(self.step, split)):
            self._features[split] = Rows(*(stored.tensors[name].to(self.device) for name in ("values", "counts")))
        else:
            model = self._model or (yield from self._restored())
            self._keep_features(split, evaluation.embed(model, self._images(split), self.job.machine))
            yield work.embedding(self.job, split)
        return self._features[split]

    def _keep_features(self, split: SplitName, features: Rows) -> None:
        self._features[split] = features
        # A rung's are rarely read twice, and whole maps are about as quick to compute as to write.
        if self.step == self.job.method.train.episodes and features.values.nbytes <= _MOST_BYTES_OF_FEATURES:
            self.cache.write("embed", self.job.embed_key(self.step, split), vars(features))

    def fitted(self) -> Working[Model]:
        if self._model:
            return self._model
        job, key = self.job, self.job.fit_key(self.step)
        model = yield from self._restored()
        if stored := self.cache.read("fit", key):
            model.load_weights("fitted", stored.tensors)
        elif any(part.fitted for _, part in job.method.parts()):
            training, held_out = (
                (yield from self.features(job.method.train.classes)),
                (yield from self.features(self.job.method.held_out)),
            )
            fitting.fit(model, training, held_out, job.method.shape, job.seed)
            self.cache.write("fit", key, model.weights("fitted"))
            yield work.fitting(job)
        self._model = model
        return model

    def evaluated(self, test: Test) -> Working[dict[str, Tensor]]:
        """Each metric of each episode."""
        job, key = self.job, self.job.evaluate_key(self.step, test)
        if stored := self.cache.read("evaluate", key):
            return stored.tensors
        model = yield from self.fitted()
        threshold = (yield from self._threshold(model, test)) if test.unknown else None
        features = yield from self.features(job.split)
        pictures = evaluation.Pictures(self._images(job.split).values, job.machine) if test.noise else None
        values = evaluation.evaluate(model, features, test, randomness.stream(job.split, job.seed), threshold, pictures)
        stored = self.cache.write("evaluate", key, values, threshold=threshold)
        yield work.evaluation(job, test)
        return stored.tensors

    def _threshold(self, model: Model, test: Test) -> Working[float | None]:
        rejector, train = self.job.method.rejector, self.job.method.train
        assert rejector
        if rejector.calibration == "none":
            return 0.0 if self.job.method.decides else None
        if rejector.calibration == "training":  # the thesis's: one threshold for every test
            features = yield from self.features(train.classes)
            test = Test.of("one_class", 1, train.shot, train.query, 1, _CALIBRATION_EPISODES)
        else:
            features = yield from self.features(self.job.method.held_out)
            test = test.model_copy(update={"episodes": _CALIBRATION_EPISODES, "noise": None})
        seed = randomness.stream("calibration", self.job.seed)
        return evaluation.best_threshold(evaluation.predict(model, features, test, seed))
