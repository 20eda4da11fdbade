"""Computing a job's stages. Each is read from the cache or, if its file is missing or damaged, computed.

The methods are generators that yield the work done as they go, so that a runner can report between pieces.
"""

import math
import time
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from typing import TypeVar

from torch import Tensor

from kshot_trainables.core import randomness
from kshot_trainables.core.episodes import Episodes, Rows
from kshot_trainables.core.result import Illustration
from kshot_trainables.core.tasks import AnyTest, ProtocolTest, Test
from kshot_trainables.data.base.splits import SplitName
from kshot_trainables.evaluation import episodic, protocols
from kshot_trainables.evaluation.illustration import illustrate
from kshot_trainables.metrics import Predictions
from kshot_trainables.model import state_checks
from kshot_trainables.model.model import Model
from kshot_trainables.model.pretraining import PretrainingModel, backbone_weights
from kshot_trainables.pipeline import cost
from kshot_trainables.pipeline.feature_tables import FeatureTables
from kshot_trainables.pipeline.job import Job
from kshot_trainables.pipeline.stage_cache import StageCache, Stored, origin_of
from kshot_trainables.pipeline.stage_list import Stage
from kshot_trainables.pipeline.stopwatch import Stopwatch
from kshot_trainables.tasks import catalogue as tasks
from kshot_trainables.training import fitting
from kshot_trainables.training.trainer import History, Trainer

T = TypeVar("T")
Working = Generator[float, None, T]

SECONDS_BETWEEN_CHECKPOINTS = 20.0
_CALIBRATION_EPISODES = 1000


class Stages:
    """The stages of the best checkpoint up to `step`: a rung of a search, or the end of training."""

    def __init__(self, job: Job, cache: StageCache, step: int, trainer: Trainer | None = None) -> None:
        """`trainer` is that of an earlier rung, to carry on with."""
        self.job, self.cache, self.step, self.trainer = job, cache, step, trainer
        self.device = job.machine.torch_device
        self._trained: Stored | None = None
        self._tables: FeatureTables | None = None
        self._model: Model | None = None

    def _images(self, split: SplitName) -> Rows:
        return self.cache.data(self.job.data.splits[split].fingerprint, self.device)

    def _tables_of(self, weights: dict[str, Tensor]) -> FeatureTables:
        self._tables = self._tables or FeatureTables(self.job, self.cache, self.step, weights)
        return self._tables

    def cache_has(self, stage: Stage) -> bool:
        """On another node, this fetches the stage's file from the driver."""
        return stage.is_kept and self.cache.fetched(stage.path(self.cache)).exists()

    def compute(self, stage: Stage) -> Working[None]:
        """Put a stage of `stage_list` in the cache, or in memory if the cache does not keep it.

        The last stage, the thresholds, is left to `thresholds.for_predicting`, since a run survives its failure.
        """
        stages = self._of(stage.earlier_job) if stage.earlier_job else self
        match stage.kind:
            case "pretrain":
                yield from stages._pretrained()
            case "train":
                yield from stages.trained()
            case "embed" if stage.split:
                yield from self.features(stage.split)
            case "fit":
                yield from self.fitted()
            case "evaluate" if stage.test:
                yield from self.evaluated(stage.test)

    def _of(self, earlier_job: Job) -> "Stages":
        return Stages(earlier_job, self.cache, self.step)

    def trained(self) -> Working[Stored]:
        """Read once, so that all later stages have the same weights."""
        self._trained = self._trained or (yield from self._train())
        return self._trained

    def _train(self) -> Working[Stored]:
        job, key = self.job, self.job.train_key(self.step)
        if not job.method.trains:
            return Stored({}, {})
        if stored := self.cache.read("train", key):
            return stored
        until = self.step
        if job.pilot:
            until = (yield from self._of(job.pilot).trained()).notes["chosen_episode"]
        pretrained = yield from self._pretrained()
        if not self.trainer:
            start = backbone_weights(pretrained.tensors) if pretrained else None
            images = self._training_images()
            self.trainer = Trainer.on_episodes(job.method, job.dimensions, job.machine, job.seed, *images, start)
        guard = state_checks.Training(self.trainer.model, job.method.shape)
        history, seconds = yield from self._advance(self.trainer, job.training_key, until, cost.step(job))
        guard.refuse_what_is_not_saved()
        guard.refuse_silent_losses(self.trainer.step)
        # Training sees no mirror images, and the head that stands in may read less of an image than the real one will.
        embeds_alike = self.trainer.model.reads == job.method.reads and not job.method.backbone.uses_flips
        if self.trainer.best_features and embeds_alike:
            self._tables_of(history.best_weights).keep("val", self.trainer.best_features)
        curves = history.curves()
        if pretrained:
            curves |= {f"pretraining_{name}": curve for name, curve in pretrained.notes["curves"].items()}
        self.cache.write_seconds(key, seconds)
        return self.cache.write(
            "train", key, history.best_weights, curves=curves, chosen_episode=history.chosen_episode
        )

    def _training_images(self) -> tuple[Rows, Rows | None]:
        """Those to train on, and those to choose a checkpoint on, unless the pilot has chosen."""
        return self._images(self.job.method.train.classes), None if self.job.pilot else self._images("val")

    def _pretrained(self) -> Working[Stored | None]:
        job, key = self.job, self.job.pretraining_key
        if key is None:
            return None
        if stored := self.cache.read("pretrain", key):
            return stored
        of_the_pilot = None
        if job.pilot and job.validates_pretraining:
            of_the_pilot = yield from self._of(job.pilot)._pretrained()
        share = of_the_pilot.notes["chosen_share"] if of_the_pilot else 1.0
        of_the_teacher = (yield from self._of(job.teacher)._pretrained()) if job.teacher else None
        teacher = of_the_teacher.tensors if of_the_teacher else None
        images = self._training_images()
        trainer = Trainer.on_batches(job.method, job.dimensions, job.machine, job.seed, *images, teacher)
        steps = trainer.loop.steps
        history, _ = yield from self._advance(trainer, key, round(share * steps), cost.pretraining_steps(job) / steps)
        trainer.model.load_weights("joint", history.best_weights)
        assert isinstance(trainer.model, PretrainingModel)
        weights = trainer.model.stored()
        curves = history.curves()
        if of_the_pilot:
            curves["validation"] = of_the_pilot.notes["curves"]["validation"]
        return self.cache.write("pretrain", key, weights, curves=curves, chosen_share=history.chosen_episode / steps)

    def _advance(self, trainer: Trainer, key: str, until: int, work_in_a_step: float) -> Working[tuple[History, float]]:
        """From where the trainer stands or, if that is further, from the last checkpoint. It gives the seconds too."""
        watch = Stopwatch(self.job.machine.device, math.nan if trainer.step else 0.0)
        state = self.cache.read_checkpoint(key, self.device)
        if state and trainer.step < len(state["history"]["losses"]) <= until:
            trainer.load_state_dict(state)
            trainer.best_features = None
            watch.seconds = state.get("seconds", math.nan)
        due = time.monotonic() + SECONDS_BETWEEN_CHECKPOINTS
        for steps in watch.timing(trainer.advance(until)):
            if (started := time.monotonic()) > due:
                self.cache.write_checkpoint(key, trainer.state_dict() | {"seconds": watch.seconds})
                # A slow disk or a busy head gets fewer.
                due = started + SECONDS_BETWEEN_CHECKPOINTS * max(1, time.monotonic() - started)
            yield steps * work_in_a_step if steps else cost.validation(self.job)
        return trainer.history, watch.seconds

    @contextmanager
    def _timing(self, key: str) -> Iterator[None]:
        watch = Stopwatch(self.job.machine.device)
        with watch.running():
            yield
        self.cache.write_seconds(key, watch.seconds)

    def _restored(self) -> Working[Model]:
        """The whole model, with the weights of the parts that trained jointly."""
        model = Model(self.job.method, self.job.dimensions, self.job.seed, self.device)
        model.autocast = self.job.machine.autocast
        model.load_weights("joint", (yield from self.trained()).tensors)
        return model

    def features(self, split: SplitName) -> Working[Rows]:
        tables = self._tables_of((yield from self.trained()).tensors)
        if (features := tables.find(split)) is None:
            model = self._model or (yield from self._restored())
            features = yield from tables.embed(split, model, self._images(split))
        return features

    def fitted(self) -> Working[Model]:
        if self._model:
            return self._model
        job, key = self.job, self.job.fit_key(self.step)
        model, origin = (yield from self._restored()), origin_of((yield from self.trained()).tensors)
        if stored := self.cache.read("fit", key, origin):
            model.load_weights("fitted", stored.tensors)
        elif job.method_is_fitted:
            training = yield from self.features(job.method.train.classes)
            held_out = yield from self.features(job.method.held_out)
            with self._timing(key):
                fitting.fit(model, training, held_out, job.method.shape, job.seed, self.cache.private_copy)
            self.cache.write("fit", key, model.weights("fitted"), origin=origin)
            yield cost.fitting(job)
        self._model = model
        return model

    def evaluated(self, test: AnyTest) -> Working[dict[str, Tensor]]:
        """Each metric of each episode or draw."""
        job, key = self.job, self.job.evaluate_key(self.step, test)
        if stored := self.cache.read("evaluate", key):
            return stored.tensors
        model, threshold = (yield from self.fitted()), None
        if isinstance(test, ProtocolTest):
            space = yield from self._label_space()
            with state_checks.testing(model, job.method.shape), self._timing(key):
                values = protocols.evaluate(model, space, test, self._test_seed)
        else:
            features, threshold, pictures = yield from self._for_episodes(test)
            with state_checks.testing(model, test, features), self._timing(key):
                values = episodic.evaluate(model, features, test, self._test_seed, threshold, pictures)
        stored = self.cache.write("evaluate", key, values, threshold=threshold)
        yield cost.evaluation(job, test)
        return stored.tensors

    def predictions(self, test: Test) -> Working[Iterator[tuple[Episodes, Predictions]]]:
        """The answers behind `evaluated`, which no file keeps."""
        model = yield from self.fitted()
        features, threshold, pictures = yield from self._for_episodes(test)
        return episodic.predictions(model, features, test, self._test_seed, threshold, pictures)

    def _for_episodes(self, test: Test) -> Working[tuple[Rows, float | None, episodic.Pictures | None]]:
        threshold = (yield from self.threshold(test)) if test.unknown else None
        features = yield from self.features(self.job.split)
        pictures = episodic.Pictures(self._images(self.job.split), self.job.machine) if test.noise else None
        return features, threshold, pictures

    @property
    def _test_seed(self) -> int:
        return randomness.stream(self.job.split, self.job.seed)

    def _label_space(self) -> Working[protocols.LabelSpace]:
        data = self.job.data
        scored, *support = data.read_by_protocol(self.job.split)
        training, queries = (yield from self.features("train")), (yield from self.features(scored))
        novel, draws = ((yield from self.features(support[0])), data.splits[support[0]].draws) if support else (None, 0)
        return protocols.LabelSpace(training, data.splits[scored].base, queries, novel, draws, data.groups)

    def illustrated(self) -> Working[Illustration | None]:
        """The augmenter in the first episode of the test that has the fewest shots."""
        model, test = (
            (yield from self.fitted()),
            min(self.job.tests, key=lambda test: (test.shot, isinstance(test, Test) and test.way == 1)),
        )
        if isinstance(test, ProtocolTest):
            space = yield from self._label_space()
            features, inputs = space.scored, next(space.supports(test, self._test_seed))
            classes = list(range(len(features.counts)))
        else:
            features = yield from self.features(self.job.split)
            episode = tasks.episode_task(test).draw(test, features.counts, self._test_seed, 0, 1)
            inputs, classes = episode.gather(features), episode.classes[0].tolist()
        real = model.vectors(features).values.split(features.counts.tolist())
        metric = str(test.metric(tasks.task_of(test).metrics[0].name))
        with randomness.seeded(self._test_seed, self.device):
            return illustrate(model, inputs, [real[label] for label in classes], metric)

    def threshold(self, test: Test) -> Working[float | None]:
        """Above which the rejector accepts a query, or None if it only ranks."""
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
        model = yield from self.fitted()
        with state_checks.testing(model, test, features):
            return episodic.best_threshold(episodic.predict(model, features, test, seed))
