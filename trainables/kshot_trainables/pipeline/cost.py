"""How much a stage costs, for progress, time estimates and the number of workers; never for a result.

The unit is roughly a second of Conv64 on one recent core. Callers scale it by a pace that they measure.
"""

from typing import NamedTuple

from kshot_trainables.backbones.channel_pairs import ChannelPairsSettings
from kshot_trainables.core.tasks import AnyTest, ProtocolTest, Shape
from kshot_trainables.data.base.splits import SplitName
from kshot_trainables.pipeline.job import Job
from kshot_trainables.tasks import catalogue as tasks

_TRAINING_A_PIXEL = 3.6e-7
_EMBEDDING_A_PIXEL = 0.9e-7
_FEATURES_IN_A_PIXEL = 0.2
_CHANNELS_OF_CONV64 = 64
_SCORING_A_FEATURE = 2.5e-9
_FITTING_A_WEIGHT = 5e-9
_A_MULTIPLICATION = 2.5e-11
_ANY_STEP = 1e-3
_PIXELS_IN_A_PAIR = 0.25
_STEPS_IN_A_CLOSED_FORM = 100
_STEPS_OF_ADAPTATION = 5  # a guess, for a user's head that reads images
_ROWS_IN_A_CALIBRATION = 500_000
_BYTES_IN_AN_IDLE_WORKER = 2**30
_MAP_VALUES_IN_A_PIXEL = 4
_COPIES_IN_A_PROTOCOL = 8
_BYTES_IN_A_VALUE_OF_AN_EPISODE = 32  # up to four copies in float64
_BYTES_IN_A_RESULT = 100  # one metric of one episode: in a tensor, a list and JSON


def _features(job: Job) -> float:
    if job.data.features:
        return job.data.channels
    read_out = job.method.backbone.read_out
    if isinstance(read_out, ChannelPairsSettings):
        return read_out.features_from(getattr(job.method.backbone, "pooled_features", _CHANNELS_OF_CONV64))
    return getattr(job.method.backbone, "pooled_features", _FEATURES_IN_A_PIXEL * job.data.image_size**2)


def _images(shape: Shape) -> int:
    return shape.way * shape.shot + (shape.way + shape.unknown) * shape.query


def _pixels(job: Job, images: int) -> float:
    """In pixels of Conv64."""
    return images * job.method.backbone.side(job.data.image_size) ** 2 * job.method.backbone.relative_time


def _pairs(job: Job, shape: Shape) -> float:
    """A head that reads maps runs a network on each pair of a query and a class."""
    pairs = shape.way * (shape.way + shape.unknown) * shape.query
    return pairs * job.data.image_size**2 * _PIXELS_IN_A_PAIR * _share_of_large_maps(job)


def _share_of_large_maps(job: Job) -> float:
    """The size of the maps that the head reads. Without Conv64's last two pools they are largest."""
    if job.method.reads != "maps":
        return 0
    return 1 if job.method.large_maps else 1 / 4


def _adapting(job: Job, shape: Shape) -> float:
    """A head that reads images trains the backbone on the support, and then runs it on the queries. In pixels."""
    if job.method.reads != "images":
        return 0
    head = job.method.head
    steps = _STEPS_OF_ADAPTATION if head.user_classes else getattr(head, "steps", _STEPS_OF_ADAPTATION)
    return _pixels(job, _images(shape) + steps * shape.way * shape.shot)


def step(job: Job) -> float:
    shape = job.method.shape
    adapting = _adapting(job, shape) if job.method.head.joint else 0
    return _ANY_STEP + (_pixels(job, _images(shape)) + _pairs(job, shape) + adapting) * _TRAINING_A_PIXEL


class MemoryNeeds(NamedTuple):
    """Of one worker, in bytes, apart from the images that all share."""

    idle: int
    training: int
    features: int
    episode: int  # the largest. Small ones are scored in batches, which fit in `idle`.
    results: int


def memory_needs(job: Job) -> MemoryNeeds:
    method = job.method
    bf16 = job.machine.precision == "bf16"
    images = max(_images(method.shape), method.train.pretrain.batch if method.train.pretrain else 0)
    pixels = images * method.backbone.side(job.data.image_size) ** 2 * method.backbone.relative_memory
    pixels += _pairs(job, method.shape) + _adapting(job, method.shape)
    # The validation features of the best and of the latest checkpoint. All others are mapped.
    features = 2 * job.data.splits["val"].images * _width(job)
    shapes = [method.shape, method.train.validation.test()[0]] if method.trains else []
    results = 0
    for test in job.tests:
        if isinstance(test, ProtocolTest):
            classes, scored = _label_space(job)
            values = classes * test.examples * _width(job) + min(classes * scored, 2**26)
            features = max(features, _COPIES_IN_A_PROTOCOL * values)
        else:
            split = job.data.splits[job.split]
            shapes.append(tasks.episode_task(test).largest_shape(test, split.classes, split.images))
            results += test.episodes * len(tasks.metrics_of(test)) * _BYTES_IN_A_RESULT
    return MemoryNeeds(
        idle=_BYTES_IN_AN_IDLE_WORKER,
        training=int(pixels * (900 if bf16 else 1500)),
        features=int(features * (2 if bf16 else 4)),
        episode=max((_episode_bytes(job, shape) for shape in shapes), default=0),
        results=results,
    )


def _width(job: Job) -> float:
    """Of an image's embedding."""
    maps = _MAP_VALUES_IN_A_PIXEL * _share_of_large_maps(job)
    values_in_a_pixel = {"vectors": 0, "maps": maps, "images": job.data.channels}
    return _features(job) + values_in_a_pixel[job.method.reads] * job.data.image_size**2


def _episode_bytes(job: Job, shape: Shape) -> int:
    """An episode is scored whole, so its features and all of its pairs are in memory at once."""
    method = job.method
    shot = max(shape.shot, method.augmenter.n_aug if method.augmenter else 0)
    support = shape.way * shot
    queries = (shape.way + shape.unknown) * shape.query
    values = (support + queries) * _width(job) + queries * shape.way
    if method.head.type == "model_regression":  # a system of equations among all examples, for each class
        values += shape.way * support**2
    rejector = method.rejector if shape.unknown else None
    if rejector and rejector.type == "openmax":  # it revises the logits in many steps
        values += 2 * queries * shape.way
    if rejector and rejector.type in ("ocsvm", "svdd", "deep_svdd"):  # each example meets each query and its own class
        values += support * (queries + shot) + queries * shape.way * getattr(rejector, "width", 0) / 2
    return int(values * _BYTES_IN_A_VALUE_OF_AN_EPISODE)


def embedding(job: Job, split: SplitName) -> float:
    views = 2 if job.method.backbone.uses_flips else 1
    return views * _pixels(job, job.data.splits[split].images) * _EMBEDDING_A_PIXEL


def _label_space(job: Job) -> tuple[int, int]:
    scored = job.data.splits[job.data.read_by_protocol(job.split)[0]]
    return scored.classes, scored.images


def _generating(job: Job, classes: int) -> float:
    augmenter = job.method.augmenter
    return classes * augmenter.n_aug * 3 * _features(job) ** 2 * _A_MULTIPLICATION if augmenter else 0


def evaluation(job: Job, test: AnyTest) -> float:
    if isinstance(test, ProtocolTest):
        classes, images = _label_space(job)
        values = (classes * test.examples + images) * _SCORING_A_FEATURE + classes * images * _A_MULTIPLICATION
        return test.draws * (values * _features(job) + _generating(job, classes))
    split = job.data.splits[job.split]
    shape = tasks.episode_task(test).usual_shape(test, split.classes, split.images)
    pixels = _pairs(job, shape) + (_pixels(job, shape.way * shape.shot) if test.noise else 0)
    scoring = _images(shape) * _features(job) * _SCORING_A_FEATURE + _generating(job, shape.way)
    return test.episodes * (scoring + pixels * _EMBEDDING_A_PIXEL + _adapting(job, shape) * _TRAINING_A_PIXEL)


def validation(job: Job) -> float:
    embedded = _pixels(job, job.data.splits["val"].images) * _EMBEDDING_A_PIXEL
    return embedded + evaluation(job, job.method.train.validation.test()[0])


def fitting(job: Job) -> float:
    fitted = [getattr(part, "frozen", None) for _, part in job.method.parts() if part.fitted]
    steps = sum(frozen.episodes if frozen else _STEPS_IN_A_CLOSED_FORM for frozen in fitted)
    generating, train = 0.0, job.data.splits["train"]
    if augmenter := job.method.augmenter:
        shape = augmenter.shape([train.images // train.classes] * train.classes)
        generating = 3 * augmenter.frozen.episodes * _generating(job, shape.way)
    return generating + steps * (_ANY_STEP + _features(job) ** 2 * _FITTING_A_WEIGHT)


def pretraining_steps(job: Job) -> float:
    train = job.method.train
    if not train.pretrain:
        return 0
    images = train.pretrain.epochs * job.data.splits[train.classes].images
    shrinking = train.pretrain.mean_area(job.data.image_size) / job.data.image_size**2
    return _pixels(job, 1) * images * shrinking * _TRAINING_A_PIXEL


def pretraining(job: Job) -> float:
    """With the validations on the way."""
    pretrain = job.method.train.pretrain
    validations = pretrain.validation.count if pretrain and pretrain.validation and not job.pilot else 0
    return pretraining_steps(job) + validations * validation(job)


def training(job: Job, start: int, stop: int) -> float:
    """From one step to another, with the validations on the way."""
    train = job.method.train
    validations = sum(start < point <= stop for point in train.checkpoints()) if train.chooses and not job.pilot else 0
    return (stop - start) * step(job) + validations * validation(job)


def thresholds(job: Job) -> float:
    """Of calibrating a final run for any number of classes and shots."""
    if not job.calibration_splits():
        return 0.0
    return _ROWS_IN_A_CALIBRATION * _features(job) * _SCORING_A_FEATURE
