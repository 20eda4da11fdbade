"""Whether a variant can run at every extreme of its search: on its data, for its tests and for its objective."""

import logging
import shlex
from dataclasses import dataclass

from kshot.config.document import Keys
from kshot.experiment import limits, shapes, shortfalls, validation
from kshot.experiment.datasets import Source
from kshot.experiment.shortfalls import what_to_lower
from kshot.experiment.variant import WITHOUT_IMAGES, Variant
from kshot_spaces import paths
from kshot_spaces.space import Params
from kshot_trainables.augmenters.intra_class_transfer import TransferSettings
from kshot_trainables.core.optimisation import Optimiser
from kshot_trainables.core.settings import ConfigError
from kshot_trainables.core.tasks import ProtocolTest, Shape, Test
from kshot_trainables.model.method import Method
from kshot_trainables.model.pretraining import check_sizes
from kshot_trainables.parts import Dimensions
from kshot_trainables.rejectors.posterior import PosteriorRejector
from kshot_trainables.tasks import catalogue as tasks

log = logging.getLogger("kshot")

_READ_BY_FROZEN_PARTS = ("train.way", "train.shot", "train.query", "train.classes")
_OF_EPISODES_ALONE = (*Optimiser.model_fields, "augment", "validation")
_SHAPE_EPISODES = (*_READ_BY_FROZEN_PARTS, "train.validation", "test", "search", "losses", "augmenter")


def check_variant(variant: Variant) -> None:
    if variant.search:
        _check_search(variant)
    for params in variant.space.corners:
        check_setting(variant, params)


def tell_of_small_validation_classes(variants: list[Variant]) -> None:
    """Once for all variants that they affect alike."""
    departures = []
    for variant in variants:
        method = variant.as_written(variant.space.corners[0])
        if method.trains and method.train.chooses:
            departures.append(validation.departure(method, variant.source))
    for departure in dict.fromkeys(filter(None, departures)):
        log.warning("%s", departure)


def _what_fits(variant: Variant) -> str:
    """All the changes at once, where the study's shared settings alone decide its episodes."""
    file = variant.config.file
    source = variant.source
    if source.protocol or len(file.datasets) > 1 or any(task.own for task in file.test.loaded_tasks()):
        return ""
    if any(isinstance(test, Test) and (test.varies or test.imbalance) for test in file.test.tests()):
        return ""
    varied = [path for method in file.methods.values() for path in paths.flatten(method)]
    varied += file.grid
    if file.search and file.search.space:
        varied += file.search.space
    if any(paths.overlap(path, other) for path in varied for other in _SHAPE_EPISODES):
        return ""
    changes = shapes.fitting(file, source.label, source.dataset, source.contents) or {}
    words = [word for key, value in changes.items() for word in ("--set", f"{key}={shapes.as_text(value)}")]
    return f" This fits the data: {shlex.join(words)}" if words else ""


def _check_search(variant: Variant) -> None:
    assert variant.search
    config = variant.config
    document = config.document
    source = variant.source
    if variant.search.sampler == "grid" and variant.space.points(variant.search.trials) is None:
        raise document.error(
            ("search", "trials"),
            f"the grid of method {config.label!r} has more than {variant.search.trials} points. Raise trials, and give "
            "every range of real numbers a step.",
        )
    keys = config.search_keys("maximize")
    test = variant.objective_test
    needs_its_own_split = isinstance(test, ProtocolTest)
    if test.task != source.protocol and (needs_its_own_split or source.trains_on_every_class):
        message = f"the study's data is not divided for {test.task}. Choose a metric of its test.tasks."
        raise document.error(keys, message)
    if reason := source.undefined(config.objective_metric, "val"):
        raise document.error(keys, f"on the validation classes, {reason}. Choose another metric.")
    if shortfall := shortfalls.of_test(source, "val", test):
        if needs_its_own_split:
            remedy = "Search for a smaller shot."
        elif not variant.objective.way:
            remedy = "Add validation classes or images, or choose another metric."
        else:
            remedy = f"Search for a smaller way or shot, or lower test.query or test.unknown.{_what_fits(variant)}"
        raise document.error(keys, f"{shortfall.problem} {remedy}")


@dataclass(frozen=True)
class _Setting:
    """A variant at one point of its search."""

    variant: Variant
    params: Params  # the grid's and the search's
    method: Method
    as_written: Method

    @property
    def source(self) -> Source:
        return self.variant.source

    def refusal(self, keys: Keys, message: str) -> Exception:
        return self.variant.config.error(keys, message, self.params)


def check_setting(variant: Variant, params: Params) -> None:
    limits.check_counts(variant, params)
    setting = _Setting(variant, variant.grid | params, variant.method(params), variant.as_written(params))
    for check in (_backbone, _tasks, _training, _pretraining, _calibration, _augmenter, _tests):
        check(setting)


def _backbone(setting: _Setting) -> None:
    variant = setting.variant
    method = setting.method
    source = setting.source
    if source.data.image_size < method.backbone.smallest_image:
        raise variant.config.document.error(
            ("datasets", source.label, "image_size"),
            f"this is too small for {method.backbone.type}. Use at least {method.backbone.smallest_image}.",
        )
    # A row must not be labelled with a setting that did nothing.
    own = paths.flatten(variant.config.file.methods[variant.config.label])
    for path in [*own, *setting.params]:
        replaced = source.data.features and any(paths.within(path, other) for other in WITHOUT_IMAGES)
        untrained = not method.trains and paths.within(path, "train") and path not in _READ_BY_FROZEN_PARTS
        if (replaced or untrained) and own.get(path) != "identity":
            raise setting.refusal(
                tuple(path.split(".")),
                f"this would do nothing on {source.label!r}, where no backbone is trained. Remove it.",
            )


def _tasks(setting: _Setting) -> None:
    variant = setting.variant
    method = setting.method
    config = variant.config
    first = variant.asked_tests[0]
    if not variant.tests(method):
        key = "head" if isinstance(first, ProtocolTest) else "rejector"
        reason = tasks.task_of(first).cannot(method, first.shot)
        raise setting.refusal(
            (key,),
            f"no task can be tested ({first.task}: {reason}). Give it a {key} that can, or add closed_set to "
            "test.tasks.",
        )
    if variant.search:
        task = tasks.task_of(variant.objective_test)
        if reason := task.cannot(method, variant.objective.shot, config.objective_metric):
            raise config.document.error(
                config.search_keys("maximize"),
                f"method {config.label!r} cannot give {variant.objective} ({reason}). "
                "Give it a search.maximize of its own.",
            )
    if variant.source.protocol and method.train.classes != "train":
        message = f"{variant.source.protocol} has its own base classes. Use classes: train."
        raise setting.refusal(("train", "classes"), message)
    for test in variant.every_test if config.matched_shot else []:
        if not test.metric("").shot:
            raise setting.refusal(("train", "shot"), f"{test.task} has no number of shots to match. Write a number.")


def _training(setting: _Setting) -> None:
    method = setting.method
    source = setting.source
    others = (part for slot, part in method.parts() if slot != "augmenter")
    on_episodes = any(getattr(part, "frozen", None) for part in others)
    if method.trains or on_episodes or (method.rejector and method.rejector.calibration == "training"):
        every_class = not source.trains_on_every_class  # which has classes that are too small by design
        # With the validation classes added, the first training is still on the training classes alone.
        for split in ("train", method.train.classes):
            if shortfall := shortfalls.of_episodes(source, split, method.shape, every_class=every_class):
                key = shortfall.key
                if key == "shot" and "train.query" in setting.params and "train.shot" not in setting.params:
                    key = "query"
                remedy = f"Lower {what_to_lower('train', key, method.shape)}.{_what_fits(setting.variant)}"
                raise setting.refusal(("train", key), f"{shortfall.problem} {remedy}")
    sizes = validation.class_sizes(setting.as_written, source)
    if method.trains and (shortfall := shortfalls.of_validation(source, method.train.validation.test()[0], sizes)):
        remedy = "Add validation classes or images, or ask for less in train.validation."
        raise setting.refusal(("train", "validation"), f"{shortfall.problem} {remedy}")


def _pretraining(setting: _Setting) -> None:
    pretrain = setting.method.train.pretrain
    source = setting.source
    if pretrain is None:
        return
    if not setting.method.train.episodes and "train.episodes" not in setting.params:
        for path in setting.params:
            key = path.removeprefix("train.")
            if path != key and key.partition(".")[0] in _OF_EPISODES_ALONE:
                message = f"this is for training episodes, and there are none. Did you mean train.pretrain.{key}?"
                raise setting.refusal(tuple(path.split(".")), message)
    sizes = validation.class_sizes(setting.as_written, source)
    if pretrain.validation and (shortfall := shortfalls.of_validation(source, pretrain.validation.test()[0], sizes)):
        remedy = "Add validation classes or images, or ask for less here."
        raise setting.refusal(("train", "pretrain", "validation"), f"{shortfall.problem} {remedy}")
    try:
        data = source.data
        check_sizes(setting.method, Dimensions(data.channels, data.image_size, data.splits["train"].classes))
    except ConfigError as error:
        raise setting.refusal(error.path, str(error)) from None


def _calibration(setting: _Setting) -> None:
    method = setting.method
    source = setting.source
    if not isinstance(method.rejector, PosteriorRejector.Settings):
        return
    smallest_episode = Shape(way=1, shot=1, query=1, unknown=1)
    if shortfall := shortfalls.of_episodes(source, method.held_out, smallest_episode, every_class=False):
        raise setting.refusal(("rejector",), f"to calibrate it, {shortfall.problem} Add classes or images.")


def _augmenter(setting: _Setting) -> None:
    method = setting.method
    source = setting.source
    augmenter = method.augmenter
    if not augmenter:
        return
    shape = augmenter.shape(source.contents.with_union[method.train.classes].counts)
    if shortfall := shortfalls.of_episodes(source, method.train.classes, shape, every_class=False):
        remedy = f"Lower {what_to_lower('augmenter.frozen', shortfall.key, shape)}."
        raise setting.refusal(("augmenter", "frozen", shortfall.key), f"{shortfall.problem} {remedy}")
    tests = setting.variant.every_test
    most = min((test.examples for test in tests if isinstance(test, ProtocolTest)), default=augmenter.n_aug)
    if augmenter.n_aug > most:
        message = (
            f"this is above test.examples ({most}), so large classes would be filled too. Raise that, or lower this."
        )
        raise setting.refusal(("augmenter", "n_aug"), message)
    if isinstance(augmenter, TransferSettings):
        _superclasses(setting, augmenter, shape)


def _superclasses(setting: _Setting, augmenter: TransferSettings, shape: Shape) -> None:
    source = setting.source
    counts = source.contents.splits["train"].counts
    if groups := source.data.groups:
        many = sum(count > groups.many for count in counts)
        has = f"{source.label!r} has {many} training classes with over {groups.many} images"
        remedy = "Lower it, or the data set's tail.many."
    else:
        many = len(counts)
        has = f"{source.label!r} has {many} training classes"
        remedy = "Lower it."
    for key in ("superclasses", "neighbours"):
        asked = getattr(augmenter, key) or 0
        if asked > many:
            raise setting.refusal(("augmenter", key), f"{asked} {key} need as many classes, but {has}. {remedy}")
    if augmenter.tree in ("base", "neighbours") and shape.way >= sum(n >= shape.shot + shape.query for n in counts):
        message = (
            f"an episode of {shape.way} classes would leave no large one of {source.label!r} to inherit from. Lower it."
        )
        raise setting.refusal(("augmenter", "frozen", "way"), message)
    try:
        setting.variant.superclasses(setting.method)
    except ConfigError as error:
        raise setting.refusal(("augmenter", "hierarchy"), str(error)) from None


def _tests(setting: _Setting) -> None:
    method = setting.method
    source = setting.source
    for test in setting.variant.tests(method):
        if shortfall := shortfalls.of_test(source, "test", test):
            key = "unknown" if shortfall.key == "way" and "test.unknown" in setting.params else shortfall.key
            remedy = shortfalls.remedy(test, shortfall) + _what_fits(setting.variant)
            raise setting.refusal(("test", key), f"{shortfall.problem} {remedy}")
        if not isinstance(test, Test):
            continue
        if test.noise and source.data.features:
            raise setting.refusal(("test", "noise"), f"this needs images, and {source.label!r} has none. Remove it.")
        if test.noise and (test.noise.patch or 0) > source.data.image_size:
            message = f"this is larger than the images of {source.label!r}. Lower it."
            raise setting.refusal(("test", "noise", "patch"), message)
        calibrated = test.unknown and method.rejector and method.rejector.calibration == "validation"
        if calibrated and (shortfall := shortfalls.of_test(source, method.held_out, test)):
            remedy = f"Lower {what_to_lower('test', shortfall.key, test)}, or use calibration: training."
            remedy += _what_fits(setting.variant)
            raise setting.refusal(("rejector",), f"to set its threshold, {shortfall.problem} {remedy}")
