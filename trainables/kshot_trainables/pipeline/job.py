"""A job, which is one setting on one seed, and the keys of its stages.

A key hashes its parent's key and exactly what the stage reads. With less, a stale file would silently be used again.
With more, a change would repeat work that it does not touch.
"""

from functools import cached_property
from typing import Any

from kshot_trainables.core import episodes, optimisation, plugins, transforms
from kshot_trainables.core.files import digest
from kshot_trainables.core.hardware import Machine
from kshot_trainables.core.settings import Settings
from kshot_trainables.core.tasks import AnyTest, ProtocolTest, Test
from kshot_trainables.data.base.splits import SplitName
from kshot_trainables.data.cache import Data
from kshot_trainables.evaluation import embedding, episodic, protocols
from kshot_trainables.model import catalogue
from kshot_trainables.model.method import Method
from kshot_trainables.model.training_settings import Validation
from kshot_trainables.parts import Dimensions
from kshot_trainables.tasks import catalogue as tasks
from kshot_trainables.training import fitting, trainer

STAGE_FORMAT = 1  # of the files in the stage cache
THRESHOLDS_VERSION = 1  # of `thresholds.py`


class Rung(Settings):
    """A point in training where a search scores the model, and gives up if the score is below `floor`."""

    step: int
    floor: float | None


class Job(Settings):
    method: Method
    data: Data
    machine: Machine
    seed: int
    split: SplitName  # on which it is tested
    tests: tuple[AnyTest, ...]
    objective: str | None = None  # the metric that the rungs read
    rungs: tuple[Rung, ...] = ()
    superclasses: tuple[int, ...] = ()  # from the augmenter's hierarchy, for each class of the job's splits

    @property
    def steps(self) -> list[int]:
        """At which the model is tested: each rung's, and the last."""
        return [*(rung.step for rung in self.rungs), self.method.train.episodes]

    @property
    def dimensions(self) -> Dimensions:
        split = self.data.splits[self.method.train.classes]
        return Dimensions(
            self.data.channels,
            self.data.image_size,
            split.classes,
            maps=self.method.large_maps,
            many_shots=self.data.groups.many + 1 if self.data.groups else 0,
            superclasses=self.superclasses,
            images=split.images,
        )

    def splits_for(self, test: AnyTest) -> tuple[SplitName, ...]:
        """The splits that a test reads, besides the training classes."""
        return self.data.read_by_protocol(self.split) if isinstance(test, ProtocolTest) else (self.split,)

    def calibration_splits(self, test: AnyTest | None = None) -> tuple[SplitName, ...]:
        """The split on which the rejector's threshold is set, if there is one and the test asks for a threshold."""
        rejector = self.method.rejector
        if rejector is None or rejector.calibration == "none" or (test and not _asks_the_rejector(test)):
            return ()
        return (self.method.train.classes if rejector.calibration == "training" else self.method.held_out,)

    @property
    def splits(self) -> set[SplitName]:
        """All that it may read."""
        tested = (split for test in self.tests for split in self.splits_for(test))
        return {"train", "val", self.method.train.classes, *tested}

    @cached_property
    def pilot(self) -> "Job | None":
        """For training on train plus validation: the job on train alone, which finds the number of steps."""
        if self.method.train.classes == "train":
            return None
        return self._with_train(classes="train")

    @cached_property
    def teacher(self) -> "Job | None":
        """For distillation: the job whose pre-training is the generation before."""
        pretrain = self.method.train.pretrain
        if pretrain is None or pretrain.distillation is None:
            return None
        return self._with_train(pretrain=pretrain.of_the_teacher())

    def _with_train(self, **changes: Any) -> "Job":
        fields = {name: getattr(self, name) for name in Job.model_fields}
        return Job(**fields | {"method": self.method.with_train(**changes)})

    @property
    def validates_pretraining(self) -> bool:
        return bool(self.method.train.pretrain and self.method.train.pretrain.validation)

    @property
    def method_is_fitted(self) -> bool:
        return any(part.fitted for _, part in self.method.parts())

    @property
    def shares_features(self) -> bool:
        """Whether its features are a fixed backbone's vectors alone, which no seed, method or training changes."""
        method = self.method
        branches = any(part.branch_blocks for _, part in method.parts())
        return method.backbone.fixed and not branches and method.reads == "vectors"

    def keeps_features(self, step: int) -> bool:
        """A rung's are rarely read twice, and whole maps or images would take gigabytes for each seed."""
        return self.shares_features or (step == self.method.train.episodes and self.method.reads == "vectors")

    @property
    def can_predict(self) -> bool:
        """Whether it is a final run whose model can label new images of new classes."""
        return self.split == "test" and not self.data.features and not self.superclasses

    @property
    def needs_thresholds(self) -> bool:
        return self.can_predict and self.method.decides

    @property
    def calibrated_tests(self) -> list[Test]:
        """Those whose thresholds also serve for predicting. A user's task may sample in any way, so its do not."""
        return [test for test in self.tests if isinstance(test, Test) and test.unknown and not test.own]

    # The keys, in the order of the stages.

    @cached_property
    def pretraining_key(self) -> str | None:
        pretrain = self.method.train.pretrain
        if pretrain is None:
            return None
        if self.teacher and pretrain.distillation:
            return digest("distil", self.teacher.pretraining_key, pretrain.distillation.document())
        validation: object = None
        if self.pilot and pretrain.validation:
            validation = self.pilot.pretraining_key
        elif pretrain.validation:
            validation = self._validating(pretrain.validation)
        start = self._start(self.method.in_pretraining())
        return digest("pretrain", start, self._learning, pretrain.content(), validation)

    @cached_property
    def training_key(self) -> str:
        """Jobs with the same one share a backbone."""
        start = self._start(self.method.in_training())
        if not self.method.trains:
            return digest("untrained", start)
        parents = self.pretraining_key, self.pilot and self.pilot.training_key
        parts = _parts(self.method.in_training())
        if not self.method.train.episodes:  # then their shape and optimiser matter only to the parts that are fitted
            return digest("train", parents, start, self._learning, parts)
        settings = self.method.train.model_dump(mode="json", exclude={"validation", "pretrain"})
        return digest("train", parents, start, self._learning, parts, settings, self._validation)

    def train_key(self, step: int) -> str:
        """Of the best checkpoint up to a step."""
        return digest(self.training_key, step)

    def embed_key(self, step: int, split: SplitName) -> str:
        if self.shares_features:
            weights = digest(STAGE_FORMAT, self.machine.document(), self._parts[0])
        else:
            weights = self.train_key(step)
        embedded = self.method.reads, self.method.backbone.uses_flips
        return digest("embed", weights, embedded, embedding.VERSION, self._fingerprint(split))

    def fit_key(self, step: int, *, with_rejector: bool = True) -> str:
        """The rejector is fitted last, and no other part reads it."""
        rejector_is_fitted = with_rejector and bool(self.method.rejector and self.method.rejector.fitted)
        return digest("fit", self.train_key(step), self._fitting[rejector_is_fitted])

    def evaluate_key(self, step: int, test: AnyTest) -> str:
        asks_the_rejector = _asks_the_rejector(test)
        return digest(
            "evaluate",
            self.fit_key(step, with_rejector=asks_the_rejector),
            self._rejection if asks_the_rejector else None,
            self.split,
            [self.data.splits[split].document() for split in self.splits_for(test)],
            test.document(),
            _code_behind(test),
            self._base_classes if isinstance(test, ProtocolTest) else None,
            self.superclasses,
        )

    @cached_property
    def thresholds_key(self) -> str:
        """Rows that differ only in the length, the noise or the metrics of their tests share it."""
        shapes = [test.model_dump(exclude={"episodes", "noise", "metrics"}) for test in self.calibrated_tests]
        code = THRESHOLDS_VERSION, embedding.VERSION, episodes.VERSION, episodic.VERSION
        return digest("thresholds", self.fit_key(self.method.train.episodes), self._rejection, shapes, code)

    @cached_property
    def key(self) -> str:
        """Of its result. That records the settings and the data too, also those that no stage has read."""
        evaluations = [self.evaluate_key(step, test) for step in self.steps for test in self.tests]
        recorded = self._parts, self.method.train.document(), self._fingerprint("train"), self._fingerprint("val")
        return digest(evaluations, recorded, self.objective, [rung.floor for rung in self.rungs])

    @cached_property
    def backbone_keys(self) -> set[str]:
        """Of every training that the job needs. Its checkpoints are stored under these."""
        keys = {self.training_key}
        if self.pretraining_key:
            keys.add(self.pretraining_key)
        for earlier in filter(None, (self.pilot, self.teacher)):
            keys |= earlier.backbone_keys
        return keys

    # What the keys are made of.

    def _fingerprint(self, split: SplitName) -> str:
        return self.data.splits[split].fingerprint

    @cached_property
    def _parts(self) -> list[object]:
        return _parts(self.method)

    def _start(self, as_trained: Method) -> object:
        """What decides the backbone before any training."""
        return STAGE_FORMAT, self.machine.document(), self.seed, _parts(as_trained)[0], self.method.large_maps

    @property
    def _learning(self) -> object:
        """The images and the code from which a backbone learns."""
        code = [module.VERSION for module in (episodes, transforms, optimisation, trainer)]
        return self._fingerprint(self.method.train.classes), code

    @property
    def _validation(self) -> object:
        """What chooses among checkpoints. None if there is nothing to choose, or the pilot has chosen."""
        train, backbone = self.method.train, self.method.backbone
        # A start that is not random is a checkpoint too. Only building a user's backbone would show whether it has one.
        may_start_trained = train.pretrain or backbone.checkpoint or backbone.type == "timm"
        if self.pilot or not (train.chooses or may_start_trained or plugins.is_own(backbone.type)):
            return None
        return self._validating(train.validation)

    def _validating(self, validation: Validation) -> object:
        test, metric = validation.test()
        return self._fingerprint("val"), validation.document(), _code_behind(test, only_metric=metric)

    @cached_property
    def _fitting(self) -> dict[bool, str]:
        """A digest of the parts and of what they are fitted to: without the rejector under False, and with it."""
        digests = {}
        for with_rejector in (False, True):
            method = self.method.uncalibrated()
            if not with_rejector:
                method = method.model_copy(update={"rejector": None})
            fitted_to = self._fitted_to() if any(part.fitted for _, part in method.parts()) else None
            # Any part may ask for the sizes of the training split as it is built.
            sizes = self.dimensions.classes, self.dimensions.images
            digests[with_rejector] = digest(_parts(method), fitted_to, sizes)
        return digests

    def _fitted_to(self) -> object:
        method = self.method
        data = self._fingerprint(method.train.classes), self._fingerprint(method.held_out)
        code = [module.VERSION for module in (episodes, optimisation, embedding, fitting)]
        known_classes = self.data.splits["train+val"].classes
        kinship = (self.dimensions.many_shots, self.superclasses[:known_classes]) if method.augmenter else None
        return data, code, method.shape.document(), kinship

    @cached_property
    def _rejection(self) -> object:
        """The rejector, and what its threshold is set on."""
        rejector, train = self.method.rejector, self.method.train
        if rejector is None:
            return None
        episode = (train.shot, train.query) if rejector.calibration == "training" else None
        splits = [self._fingerprint(split) for split in self.calibration_splits()]
        return rejector.content(), catalogue.version("rejector", rejector.type), splits, episode

    @property
    def _base_classes(self) -> object:
        """A protocol tests on the training classes too."""
        return self._fingerprint("train"), self.data.groups and self.data.groups.document()


def _parts(method: Method) -> list[object]:
    return [(part.content(), catalogue.version(kind, part.type)) for kind, part in method.parts()]


def _asks_the_rejector(test: AnyTest) -> bool:
    return not isinstance(test, ProtocolTest) and test.unknown > 0


def _code_behind(test: AnyTest, only_metric: str | None = None) -> object:
    """The versions of the code that embeds, draws, scores and measures a test."""
    drawing = protocols.VERSION if isinstance(test, ProtocolTest) else episodes.VERSION
    return embedding.VERSION, drawing, episodic.VERSION, tasks.versions(test, only_metric)
