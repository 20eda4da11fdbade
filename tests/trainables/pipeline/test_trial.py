import contextlib
import gc
import itertools
import math
import shutil
import weakref

import pytest
import torch

from kshot_trainables.core import hardware, optimisation, software
from kshot_trainables.core.hardware import Machine
from kshot_trainables.core.tasks import Noise
from kshot_trainables.data import cache as data_cache
from kshot_trainables.evaluation import embedding, episodic
from kshot_trainables.model.model import Model
from kshot_trainables.pipeline import stages
from kshot_trainables.pipeline.job import Rung
from kshot_trainables.pipeline.stage_cache import StageCache
from kshot_trainables.pipeline.trial import run_trial
from kshot_trainables.training import trainer
from tests.trainables import cases

OBJECTIVE = "closed_set/3way-1shot/accuracy"
METHOD = {"prototypes": "cph", "rejector": {"type": "ocml", "frozen": {"episodes": 4}}}
AUGMENTED = {"augment": {"crop": 0.6, "flip": True, "jitter": 0.3}}
GPU = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")]


@pytest.fixture
def data(tmp_path):
    return cases.glyph_data(tmp_path)


def numbers(result):
    assert result.state == "complete", result.cause
    return result.metrics, result.curves, result.chosen_episode


def forget(root):
    for stage in ("pretrain", "train", "embed", "fit", "evaluate"):
        shutil.rmtree(root / stage, ignore_errors=True)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=GPU)])
@pytest.mark.parametrize(("precision", "optimizer"), [("float32", "adam"), ("bf16", "adam"), ("float32", "sgd")])
def test_an_interrupted_training_goes_on_to_the_same_numbers(
    device, precision, optimizer, data, tmp_path, monkeypatch, steps_trained
):
    job = cases.job(
        data, METHOD, AUGMENTED | {"optimizer": optimizer}, machine=Machine(device=device, precision=precision)
    )
    undisturbed = numbers(cases.result_of(job, tmp_path))
    # One step to a block, and a checkpoint after each: neither may matter.
    monkeypatch.setattr(trainer, "_PIXELS_IN_A_BLOCK", {device: 1})
    monkeypatch.setattr(stages, "SECONDS_BETWEEN_CHECKPOINTS", -1)
    for events in (1, 2, 3, 7, 12):
        forget(tmp_path)
        steps_trained.clear()
        trial = run_trial(job, tmp_path)
        list(itertools.islice(trial, events))
        trial.close()
        assert numbers(cases.result_of(job, tmp_path)) == undisturbed
        assert len(steps_trained) == 8
    assert not list((tmp_path / "checkpoints").iterdir())


def test_rungs_do_not_disturb_the_training(data, tmp_path, steps_trained):
    plain = numbers(cases.result_of(cases.job(data, METHOD), tmp_path))
    forget(tmp_path)
    steps_trained.clear()
    rungs = (Rung(step=2, floor=0.0), Rung(step=4, floor=None))
    result = cases.result_of(cases.job(data, METHOD, objective=OBJECTIVE, rungs=rungs), tmp_path)
    assert (numbers(result), len(result.rungs), len(steps_trained)) == (plain, 2, 8)


def test_a_run_below_a_floor_stops_there_whatever_is_cached(data, tmp_path, steps_trained):
    job = cases.job(data, objective=OBJECTIVE, rungs=(Rung(step=2, floor=0.0), Rung(step=4, floor=1.1)))
    cold = cases.result_of(job, tmp_path)
    assert (cold.state, len(steps_trained), cold.metrics) == ("pruned", 4, {})
    forget(tmp_path)
    cases.result_of(cases.job(data), tmp_path)
    assert cases.result_of(job, tmp_path).rungs == cold.rungs


def test_the_checkpoint_is_the_best_on_validation_not_the_last(data, tmp_path, monkeypatch):
    scores, seen = iter([0.5, 0.9, 0.6, 0.7]), []

    def evaluate(model, *_, **__):
        seen.append(model.weights("joint"))
        return {"accuracy": torch.tensor(next(scores))}

    monkeypatch.setattr(trainer, "evaluate", evaluate)
    result = cases.result_of(cases.job(data), tmp_path)
    assert result.chosen_episode == 4
    torch.testing.assert_close(
        StageCache(tmp_path).read("train", result.stages["train"]).tensors, seen[1], rtol=0, atol=0
    )


def test_each_test_image_is_embedded_once(data, tmp_path, monkeypatch):
    embedded, fill = [], embedding.fill
    monkeypatch.setattr(embedding, "fill", lambda table, *args: embedded.append(len(table)) or fill(table, *args))
    for rejector in ("threshold", "max_probability"):
        assert cases.result_of(cases.job(data, {"rejector": rejector}), tmp_path).state == "complete"
    assert embedded == [data.splits["val"].images] * 4 + [data.splits["test"].images]  # and at each checkpoint


def test_a_single_checkpoint_is_not_validated(data, tmp_path, monkeypatch):
    embedded, fill = [], embedding.fill
    monkeypatch.setattr(embedding, "fill", lambda table, *args: embedded.append(len(table)) or fill(table, *args))
    assert cases.result_of(cases.job(data, None, {"validation": {"count": 1}}), tmp_path).chosen_episode == 8
    assert embedded == [data.splits["test"].images]


@pytest.mark.parametrize("precision", ["float32", "bf16"])
def test_threads_change_no_bit_of_the_features(precision, data, tmp_path, monkeypatch):
    monkeypatch.setattr(embedding, "_PIXELS_IN_A_BATCH", {"cpu": 20 * 16**2})
    job = cases.job(data, machine=Machine(device="cpu", precision=precision))
    model = Model(job.method, job.dimensions, 0, cases.CPU)
    images = StageCache(tmp_path).data(data.splits["test"].fingerprint, cases.CPU)
    with hardware.repeatable("cpu"):
        alone = embedding.embed(model, images, job.machine).values
        assert sum(embedding.fill(table := torch.zeros_like(alone), model, images, job.machine, threads=3)) == len(
            alone
        )
    assert torch.equal(table, alone)


def test_metrics_do_not_depend_on_how_episodes_are_batched(data, tmp_path, monkeypatch):
    job = cases.job(data, METHOD)
    together = cases.result_of(job, tmp_path).metrics
    shutil.rmtree(tmp_path / "evaluate")
    monkeypatch.setattr(episodic, "_FEATURES_IN_A_BATCH", {"cpu": 1})
    assert cases.result_of(job, tmp_path).metrics == pytest.approx(together)


@pytest.mark.parametrize("stage", ["train", "embed", "fit", "evaluate"])
def test_a_truncated_stage_is_named_and_computed_again(stage, data, tmp_path, caplog):
    job = cases.job(data, METHOD)
    whole = numbers(cases.result_of(job, tmp_path))
    for path in (tmp_path / stage).iterdir():
        path.write_bytes(path.read_bytes()[:-9])
    if stage != "evaluate":
        shutil.rmtree(tmp_path / "evaluate")
    assert numbers(cases.result_of(job, tmp_path)) == whole
    assert f"{tmp_path / stage}" in caplog.text


@pytest.mark.parametrize("deleted", [["train"], ["train", "fit"], ["train", "embed"]], ids=" ".join)
def test_weights_trained_again_elsewhere_do_not_meet_what_came_from_the_old_ones(deleted, data, tmp_path, monkeypatch):
    """Other first weights stand in for another processor, whose rounding leads to another network."""
    job = cases.job(data, METHOD)
    here = numbers(cases.result_of(job, tmp_path))
    monkeypatch.setattr(trainer, "Model", lambda method, sizes, seed, *rest: Model(method, sizes, seed + 1, *rest))
    for stage in (*deleted, "evaluate"):
        shutil.rmtree(tmp_path / stage)
    over_the_old = numbers(cases.result_of(job, tmp_path))
    forget(tmp_path)
    assert over_the_old == numbers(cases.result_of(job, tmp_path)) != here


def test_features_are_computed_again_after_an_upgrade_of_timm(data, tmp_path, monkeypatch):
    job, embedded, fill = cases.job(data, None, {"episodes": 0}), [], embedding.fill
    monkeypatch.setattr(embedding, "fill", lambda table, *args: embedded.append(len(table)) or fill(table, *args))
    for version, times in [("1", 1), ("1", 1), ("2", 2)]:
        monkeypatch.setitem(software.versions(), "timm", version)
        cases.result_of(job, tmp_path)
        shutil.rmtree(tmp_path / "evaluate")
        assert len(embedded) == times


@pytest.mark.parametrize("episodes", [1, 8])
def test_divergence_is_a_result_without_metrics(episodes, data, tmp_path):
    """After a single step the loss was still finite, and only the scores show it."""
    result = cases.result_of(cases.job(data, None, {"lr": 1e30, "episodes": episodes}), tmp_path)
    assert (result.state, result.metrics) == ("diverged", {})


def test_a_run_leaves_torch_as_it_found_it(data, tmp_path):
    torch.set_num_threads(2)
    state = torch.get_rng_state()
    with torch.no_grad():
        assert cases.result_of(cases.job(data, METHOD), tmp_path).state == "complete"
    assert torch.get_num_threads() == 2
    assert torch.equal(torch.get_rng_state(), state)
    torch.set_num_threads(1)


def test_schedules_follow_torchs():
    for settings, theirs in [
        ({"type": "cosine"}, lambda o: torch.optim.lr_scheduler.CosineAnnealingLR(o, 10)),
        ({"type": "step", "every": 3, "factor": 0.2}, lambda o: torch.optim.lr_scheduler.StepLR(o, 3, 0.2)),
        ({"type": "linear"}, lambda o: torch.optim.lr_scheduler.LinearLR(o, 1, 0, 10)),
    ]:
        optimizer = torch.optim.SGD([torch.zeros(1)], lr=1)
        scheduler = theirs(optimizer)
        for step in range(10):
            assert math.isclose(optimisation.Schedule(**settings).scale(step, 10), scheduler.get_last_lr()[0])
            optimizer.step()
            scheduler.step()


def test_a_warm_up_rises_evenly_and_the_decay_spans_the_rest():
    def rates(**settings):
        return [optimisation.Schedule(warmup=0.5, **settings).scale(step, 8) for step in range(8)]

    rising = [0.25, 0.5, 0.75, 1]
    assert rates(type="linear") == [*rising, 1, 0.75, 0.5, 0.25]
    assert rates(type="cosine") == pytest.approx([*rising, 1, 0.853553, 0.5, 0.146447], abs=1e-6)
    assert rates(type="constant") == [*rising, 1, 1, 1, 1]


PRETRAIN = {"pretrain": {"epochs": 0.5, "batch": 36, "augment": {"flip": True}}}  # six steps


@pytest.mark.parametrize(
    ("method", "train", "steps"),
    [
        ({"head": "gaussian", "rejector": "meta_bce"}, PRETRAIN, 6 + 8),
        (
            {"backbone": {"type": "resnet12", "drop_ramp": 2}},
            {"episodes": 3, "validation": {"count": 1, "episodes": 2}},
            3,
        ),
        ({}, {"classes": "train+val", "validation": {"count": 1}}, 8 + 8),
        ({"backbone": cases.FAST_BACKBONE}, {"episodes": 0, "pretrain": cases.FAST_PRETRAINING}, 6),
    ],
)
def test_every_kind_of_training_resumes_exactly(method, train, steps, data, tmp_path, monkeypatch, steps_trained):
    job = cases.job(data, method, train)
    undisturbed = numbers(cases.result_of(job, tmp_path))
    monkeypatch.setattr(trainer, "_PIXELS_IN_A_BLOCK", {"cpu": 1})
    monkeypatch.setattr(stages, "SECONDS_BETWEEN_CHECKPOINTS", -1)
    forget(tmp_path)
    steps_trained.clear()
    for events in (2, steps - 4)[: steps // 3]:
        with contextlib.closing(run_trial(job, tmp_path)) as trial:
            list(itertools.islice(trial, events))
    assert numbers(cases.result_of(job, tmp_path)) == undisturbed
    assert len(steps_trained) == steps


def test_pretraining_alone_learns_and_is_done_once_for_several_methods(data, tmp_path, steps_trained):
    pretrain = {"pretrain": {"epochs": 8, "batch": 48, "lr": 0.01}}
    untrained, pretrained = (
        cases.result_of(cases.job(data, None, {"episodes": 0} | t), tmp_path) for t in ({}, pretrain)
    )
    assert pretrained.metrics[OBJECTIVE] > untrained.metrics[OBJECTIVE] + 0.05
    assert len(steps_trained) == 8 * 72 * 6 / 48
    steps_trained.clear()
    result = cases.result_of(cases.job(data, {"rejector": "meta_bce"}, pretrain | {"lr": 1e-12}), tmp_path)
    assert len(steps_trained) == 8
    weights = StageCache(tmp_path).read("train", result.stages["train"]).tensors
    start = StageCache(tmp_path).read("train", pretrained.stages["train"]).tensors["backbone.blocks.3.0.weight"]
    torch.testing.assert_close(weights["backbone.blocks.3.0.weight"], start)
    torch.testing.assert_close(weights["branches.rejector.0.0.weight"], start)


def test_train_plus_validation_stops_where_the_train_only_run_was_best(data, tmp_path, monkeypatch):
    scores, classes, loss = iter([0.5, 0.9, 0.6, 0.7]), [], trainer.Trainer.loss
    monkeypatch.setattr(trainer, "evaluate", lambda *_, **__: {"accuracy": torch.tensor(next(scores))})
    monkeypatch.setattr(
        trainer.Trainer, "loss", lambda self, *a: classes.append(len(self.images.counts)) or loss(self, *a)
    )
    calibrated_on, predict = [], episodic.predict
    monkeypatch.setattr(episodic, "predict", lambda *a: calibrated_on.append(len(a[1].counts)) or predict(*a))
    job = cases.job(data, {"rejector": "threshold", "losses": "global_classifier"}, {"classes": "train+val"})
    assert cases.result_of(job, tmp_path).chosen_episode == 4
    assert classes == [72] * 8 + [72 + 24] * 4
    assert set(calibrated_on) == {72 + 24}


def test_noise_touches_only_the_support_and_is_the_same_in_any_batch(data, tmp_path, monkeypatch, steps_trained):
    clean = cases.job(data, {"rejector": "threshold"}, {"episodes": 40, "lr": 0.01})

    def metrics(**noise):
        tests = tuple(test.model_copy(update={"noise": Noise(**noise)}) for test in clean.tests)
        return cases.result_of(
            cases.job(data, {"rejector": "threshold"}, {"episodes": 40, "lr": 0.01}, tests=tests), tmp_path
        ).metrics

    expected = cases.result_of(clean, tmp_path).metrics
    assert metrics(sigma=1e-9) == pytest.approx(expected, abs=2e-3)
    whole, patch = metrics(sigma=2), metrics(sigma=2, patch=1)
    assert whole[OBJECTIVE] < 0.5 < patch[OBJECTIVE] < expected[OBJECTIVE]
    assert len(steps_trained) == 40
    shutil.rmtree(tmp_path / "evaluate")
    monkeypatch.setattr(episodic, "_FEATURES_IN_A_BATCH", {"cpu": 1})
    assert metrics(sigma=2) == pytest.approx(whole, abs=2e-3)


def test_a_finished_run_frees_its_images_at_once(data, tmp_path, monkeypatch):
    """A reused worker would otherwise pile up copies of them on its GPU until the garbage collector came."""
    loaded, load = [], data_cache.load
    monkeypatch.setattr(data_cache, "load", lambda *args: loaded.append(weakref.ref(rows := load(*args))) or rows)
    cases.result_of(cases.job(data, METHOD, seed=1), tmp_path)  # torch's first optimiser keeps the frames of its import
    loaded.clear()
    gc.disable()
    try:
        assert cases.result_of(cases.job(data, METHOD), tmp_path).state == "complete"
        assert {reference() for reference in loaded} == {None}
    finally:
        gc.enable()
