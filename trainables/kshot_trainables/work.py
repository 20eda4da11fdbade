"""How much work a stage is, for progress, time estimates and the number of workers; never for a result.

The unit is roughly a second of Conv64 on one recent core. Callers scale it by a pace that they measure.
"""

from kshot_trainables.data.source import SplitName
from kshot_trainables.job import Job
from kshot_trainables.tasks import Test

_TRAINING_A_PIXEL = 3.6e-7
_EMBEDDING_A_PIXEL = 0.9e-7
_FEATURES_IN_A_PIXEL = 0.2
_SCORING_A_FEATURE = 2.5e-9
_FITTING_A_WEIGHT = 5e-9
_ANY_STEP = 1e-3
_BYTES_IN_AN_IDLE_WORKER = 2**30
_BYTES_A_PIXEL = {"bf16": 900, "float32": 1500}


def _features(job: Job) -> float:
    return _FEATURES_IN_A_PIXEL * job.data.image_size**2


def _pixels_in_a_step(job: Job) -> int:
    train = job.method.train
    return train.way * (train.shot + train.query) * job.data.image_size**2


def step(job: Job) -> float:
    return _ANY_STEP + _pixels_in_a_step(job) * _TRAINING_A_PIXEL


def peak_bytes(job: Job) -> int:
    """The memory of one worker, apart from the images that all share."""
    return _BYTES_IN_AN_IDLE_WORKER + _pixels_in_a_step(job) * _BYTES_A_PIXEL[job.machine.precision]


def embedding(job: Job, split: SplitName) -> float:
    return job.data.splits[split].images * job.data.image_size**2 * _EMBEDDING_A_PIXEL


def evaluation(job: Job, test: Test) -> float:
    images = test.way * test.shot + (test.way + test.unknown) * test.query
    return test.episodes * images * _features(job) * _SCORING_A_FEATURE


def validation(job: Job) -> float:
    return embedding(job, "val") + evaluation(job, job.method.train.validation.test()[0])


def fitting(job: Job) -> float:
    steps = sum(frozen.episodes for _, part in job.method.parts() if (frozen := getattr(part, "frozen", None)))
    return steps * (_ANY_STEP + _features(job) ** 2 * _FITTING_A_WEIGHT)


def training(job: Job) -> float:
    """What jobs with one `training_key` do once between them."""
    train = job.method.train
    testing = embedding(job, "test") if job.split == "test" else 0
    return train.episodes * step(job) + len(train.checkpoints()) * validation(job) + testing


def scoring(job: Job) -> float:
    """All the rest."""
    fit = fitting(job) and fitting(job) + embedding(job, "train")
    return (len(job.rungs) + 1) * (fit + sum(evaluation(job, test) for test in job.tests))
