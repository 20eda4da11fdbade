"""A key must change with all that its stage reads, and should change with nothing else."""

import pytest

from kshot_spaces import paths
from kshot_trainables import metrics
from kshot_trainables.core import episodes, optimisation, transforms
from kshot_trainables.core.tasks import Test as EpisodeTest
from kshot_trainables.data.cache import Data
from kshot_trainables.evaluation import embedding, episodic
from kshot_trainables.metrics.accuracy import Accuracy
from kshot_trainables.metrics.log_loss import LogLoss
from kshot_trainables.model import catalogue
from kshot_trainables.pipeline.job import Job
from kshot_trainables.tasks.closed_set import ClosedSet
from kshot_trainables.training import fitting, trainer
from tests.trainables import cases

DATA = Data.of(cases.GLYPHS.scan())
JOINT = {
    "prototypes": {"type": "cph", "width": 9},
    "rejector": {"type": "ocml", "width": 9},
    "losses": "global_classifier",
}
FROZEN = {"prototypes": {"type": "cph", "frozen": True}, "rejector": {"type": "ocml", "frozen": True}}
OPEN_SET = EpisodeTest.of("open_set", 3, 1, 3, 2, 30)
STAGES = ["train", "embed", "fit", "closed set", "open set", "thresholds", "result"]
TESTS = ["closed set", "open set"]


def keys(job):
    step = job.method.train.episodes
    closed_set = job.evaluate_key(step, job.tests[0])
    open_set = job.evaluate_key(step, job.tests[2] if len(job.tests) == 3 else OPEN_SET)
    model = [job.train_key(step), job.embed_key(step, "test"), job.fit_key(step)]
    return dict(zip(STAGES, [*model, closed_set, open_set, job.thresholds_key, job.key], strict=True))


def changed(before, after):
    return [stage for stage in STAGES if before[stage] != after[stage]]


def changed_by(job, path, value):
    return changed(keys(job), keys(Job.model_validate(paths.put_all(job.document(), {path: value}))))


def test_every_number_of_a_joint_method_is_in_every_key():
    job = cases.job(
        DATA,
        JOINT,
        {"episodes_per_step": 2, "schedule": "step", "augment": {"crop": 0.5, "jitter": 0.1}, "weight_decay": 0.1},
    )
    settings = paths.flatten(job.method.document())
    numbers = {path: value for path, value in settings.items() if isinstance(value, int | float)}
    assert len(numbers) > 20
    for path, value in numbers.items():
        other = (not value) if isinstance(value, bool) else value - 1 if isinstance(value, int) else value / 2
        other = 0.1 if path == "train.schedule.warmup" else other
        other = 6 if path == "train.episodes" else other
        expected = {"backbone.average_flips": STAGES[1:], "backbone.large_maps": []}.get(path, STAGES)
        assert changed_by(job, f"method.{path}", other) == expected, path


@pytest.mark.parametrize(
    ("head", "large_maps", "is_shared"), [("dn4", True, False), ("dn4", False, True), ("frn", True, True)]
)
def test_a_head_on_maps_shares_the_pretraining_unless_it_changes_the_network(head, large_maps, is_shared):
    method = {"backbone": {"type": "conv64", "large_maps": large_maps}, "head": head}
    ours, plain = (cases.job(DATA, each, {"pretrain": True}) for each in (method, None))
    assert (ours.pretraining_key == plain.pretraining_key) == is_shared


def test_without_episodes_their_shape_reaches_only_the_fitted_parts():
    job = cases.job(DATA, FROZEN, {"episodes": 0, "pretrain": True})
    assert changed_by(job, "method.train.shot", 3) == ["fit", *TESTS, "thresholds", "result"]


def test_read_outs_and_mirroring_share_a_pretraining_that_has_its_own_read_out():
    def key(backbone, **changes):
        train = {"episodes": 0, "pretrain": cases.FAST_PRETRAINING | changes}
        return cases.job(DATA, {"backbone": backbone}, train).pretraining_key

    assert key(cases.FAST_BACKBONE) == key("conv64") == key({"type": "conv64", "pool": "bdc"})
    assert key(cases.FAST_BACKBONE, pool=None) != key("conv64", pool=None)
    changes = [
        {},
        {"pool": "max"},
        {"sizes": [16]},
        {"adamw_lr": 0.1},
        {"validation": False},
        {"loss": "cross_entropy"},
    ]
    assert len({key("conv64", **each) for each in changes}) == len(changes)


@pytest.mark.parametrize("classes", ["train", "train+val"])
def test_a_validated_pretraining_depends_on_the_validation_images(classes):
    def depends(pretrain):
        job = cases.job(DATA, None, {"pretrain": pretrain, "classes": classes})
        other = Job.model_validate(paths.put_all(job.document(), {"data.splits.val.fingerprint": "other"}))
        return job.pretraining_key != other.pretraining_key

    assert depends({"validation": True})
    assert not depends(True)


@pytest.mark.parametrize(
    ("path", "value", "stages"),
    [
        ("seed", 1, STAGES),
        ("machine.precision", "bf16", STAGES),
        ("machine.device", "cuda", STAGES),
        ("method.head", "protonet", []),
        ("method.head.temperature", 3, STAGES),
        ("method.train.optimizer", "sgd", STAGES),
        ("method.train.validation.maximize", "closed_set/2way-1shot/accuracy", STAGES),
        ("method.prototypes.frozen", False, STAGES),
        ("data.splits.train.fingerprint", "other", STAGES),
        ("data.splits.val.fingerprint", "other", STAGES),
        ("data.splits.test.fingerprint", "other", ["embed", *TESTS, "result"]),
        ("method.prototypes.alpha", 0.1, ["fit", *TESTS, "thresholds", "result"]),
        ("method.rejector.frozen.lr", 0.1, ["fit", "open set", "thresholds", "result"]),
        ("method.rejector", "threshold", ["fit", "open set", "thresholds", "result"]),
        ("method.rejector.calibration", "validation", ["open set", "thresholds", "result"]),
        ("tests.0.shot", 2, ["closed set", "result"]),
        ("tests.0.episodes", 2, ["closed set", "result"]),
        ("tests.0.noise", {"sigma": 0.1}, ["closed set", "result"]),
        ("tests.2.episodes", 2, ["open set", "result"]),
        ("tests.1.query", 2, ["thresholds", "result"]),
        ("method.train.classes", "train+val", STAGES),
        ("method.train.pretrain", True, STAGES),
        ("split", "val", [*TESTS, "result"]),
    ],
)
def test_a_change_reaches_exactly_the_stages_that_read_it(path, value, stages):
    assert changed_by(cases.job(DATA, FROZEN), path, value) == stages


def test_frozen_parts_share_the_plain_backbone():
    assert cases.job(DATA, FROZEN).training_key == cases.job(DATA).training_key != cases.job(DATA, JOINT).training_key


def test_the_closed_set_results_that_rejectors_share_are_the_same_for_each(tmp_path):
    """Each in a cache of its own, so that nothing is shared."""
    keys_and_values = []
    for number, rejector in enumerate([None, "threshold", {"type": "ocml", "frozen": {"episodes": 20}}]):
        cache = tmp_path / str(number)
        method = {"prototypes": {"type": "cph", "frozen": {"episodes": 20}}, "rejector": rejector}
        job = cases.job(cases.glyph_data(cache), method)
        values = cases.result_of(job, cache).details.episodes["closed_set/3way-1shot/accuracy"]
        keys_and_values.append((job.evaluate_key(8, job.tests[0]), values))
    assert keys_and_values[0] == keys_and_values[1] == keys_and_values[2]


def after_a_new_version(module, monkeypatch, method, train=None):
    """Whether the pre-training changes, and the other stages that do."""
    before = cases.job(DATA, method, train)
    pretraining, others = before.pretraining_key, keys(before)
    monkeypatch.setattr(module, "VERSION", module.VERSION + 1)
    after = cases.job(DATA, method, train)
    return after.pretraining_key != pretraining, changed(others, keys(after))


@pytest.mark.parametrize("module", [transforms, episodes, optimisation, trainer])
def test_a_new_version_of_the_code_that_trains_changes_every_key(module, monkeypatch):
    assert after_a_new_version(module, monkeypatch, FROZEN, {"pretrain": True}) == (True, STAGES)


@pytest.mark.parametrize(
    ("module", "stages"),
    [
        (metrics, [*TESTS, "result"]),
        (fitting, ["fit", *TESTS, "thresholds", "result"]),
        (episodic, [*TESTS, "thresholds", "result"]),
        (embedding, ["embed", "fit", *TESTS, "thresholds", "result"]),
    ],
)
def test_a_new_version_of_later_code_trains_nothing_again(module, stages, monkeypatch):
    never_validated = {"validation": {"count": 1}}
    assert after_a_new_version(module, monkeypatch, FROZEN, never_validated) == (False, stages)


@pytest.mark.parametrize("module", [metrics, episodic, embedding])
def test_the_code_that_chooses_a_checkpoint_reaches_training_but_not_pretraining(module, monkeypatch):
    assert after_a_new_version(module, monkeypatch, FROZEN, {"pretrain": True}) == (False, STAGES)


def test_a_new_metric_trains_nothing_again(monkeypatch):
    """Even one that every closed-set test gains, in a study whose checkpoints are chosen on that task."""
    before = keys(cases.job(DATA, FROZEN, {"pretrain": True}))
    monkeypatch.setattr(ClosedSet, "metrics", (*ClosedSet.metrics, LogLoss()))
    assert changed(before, keys(cases.job(DATA, FROZEN, {"pretrain": True}))) == ["closed set", "result"]


def test_a_new_version_of_the_metric_that_chooses_checkpoints_trains_again(monkeypatch):
    before = keys(cases.job(DATA, FROZEN))
    monkeypatch.setattr(Accuracy, "version", Accuracy.version + 1)
    assert changed(before, keys(cases.job(DATA, FROZEN))) == STAGES


def test_on_a_frozen_backbone_only_fitted_parts_read_the_training_classes():
    backbone = {"backbone": cases.tiny_timm(), "rejector": {"type": "threshold", "calibration": "validation"}}
    plain, fitted = (cases.job(DATA, backbone | parts, {"episodes": 0}) for parts in ({}, FROZEN))
    assert changed_by(plain, "data.splits.train.fingerprint", "other") == ["result"]
    assert changed_by(plain, "data.splits.val.fingerprint", "other") == ["open set", "thresholds", "result"]
    assert changed_by(fitted, "data.splits.train.fingerprint", "other") == ["fit", *TESTS, "thresholds", "result"]


@pytest.mark.parametrize(("kind", "name"), cases.PARTS)
def test_a_new_version_of_a_part_changes_the_keys(kind, name, monkeypatch):
    before, part = keys(cases.job(DATA, cases.method_with(kind, name))), catalogue.lookup(kind, name)
    monkeypatch.setattr(part, "version", part.version + 1)
    after = keys(cases.job(DATA, cases.method_with(kind, name)))
    assert {"open set", "thresholds", "result"} <= {*changed(before, after)}
    assert kind == "rejector" or {"fit", "closed set"} <= {*changed(before, after)}


def test_a_job_keeps_its_key_on_the_way_to_a_worker():
    job = cases.job(DATA, JOINT | FROZEN, {"lr": 0.1 + 0.2})
    assert Job.model_validate_json(job.model_dump_json()).key == job.key


def test_pretraining_is_shared_by_all_that_follows_it_and_by_nothing_else():
    job = cases.job(DATA, JOINT, {"pretrain": True})

    def shared(path, value):
        return Job.model_validate(paths.put_all(job.document(), {path: value})).pretraining_key == job.pretraining_key

    assert all(
        shared(*change) for change in [("method.train.lr", 1), ("method.head", "gaussian"), ("method.rejector", None)]
    )
    different = {
        "seed": 1,
        "method.backbone": "resnet12",
        "method.head": "relation",
        "method.train.classes": "train+val",
    }
    different |= {f"method.train.pretrain.{key}": 2 for key in ("epochs", "batch", "lr", "weight_decay")}
    different |= {"method.train.pretrain.augment.flip": True, "data.splits.train.fingerprint": "other"}
    assert not any(shared(*change) for change in different.items())
