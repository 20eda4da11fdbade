import itertools
import math
import shutil

import pytest
import torch

from kshot_trainables import evaluation, optimisation, stages, training
from kshot_trainables.hardware import Machine
from kshot_trainables.job import Rung
from kshot_trainables.stage_cache import StageCache
from kshot_trainables.trial import run_trial
from tests.trainables import cases

OBJECTIVE = "closed_set/3way-1shot/accuracy"
METHOD = {"prototypes": "cph", "rejector": {"type": "ocml", "frozen": {"episodes": 4}}}
AUGMENTED = {"augment": {"crop": 0.6, "flip": True, "jitter": 0.3}}
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")


@pytest.fixture
def data(tmp_path):
    return cases.glyph_data(tmp_path)


def numbers(result):
    assert result.state == "complete", result.cause
    return result.metrics, result.curves, result.chosen_episode


def forget(root):
    for stage in ("train", "embed", "fit", "evaluate"):
        shutil.rmtree(root / stage, ignore_errors=True)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_cuda)])
@pytest.mark.parametrize(("precision", "optimizer"), [("float32", "adam"), ("bf16", "adam"), ("float32", "sgd")])
def test_an_interrupted_training_goes_on_to_the_same_numbers(
    device, precision, optimizer, data, tmp_path, monkeypatch, steps_trained
):
    job = cases.job(
        data, METHOD, AUGMENTED | {"optimizer": optimizer}, machine=Machine(device=device, precision=precision)
    )
    undisturbed = numbers(cases.result_of(job, tmp_path))
    # One step to a block, and a checkpoint after each: neither may matter.
    monkeypatch.setattr(training, "_PIXELS_IN_A_BLOCK", {device: 1})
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

    monkeypatch.setattr(training, "evaluate", evaluate)
    result = cases.result_of(cases.job(data), tmp_path)
    assert result.chosen_episode == 4
    torch.testing.assert_close(
        StageCache(tmp_path).read("train", result.stages["train"]).tensors, seen[1], rtol=0, atol=0
    )


def test_each_test_image_is_embedded_once(data, tmp_path, monkeypatch):
    embedded, embed = [], evaluation.embed
    monkeypatch.setattr(evaluation, "embed", lambda *args: embedded.append(len(args[1].values)) or embed(*args))
    for rejector in ("threshold", "max_probability"):
        assert cases.result_of(cases.job(data, {"rejector": rejector}), tmp_path).state == "complete"
    assert embedded == [data.splits["test"].images]


def test_metrics_do_not_depend_on_how_episodes_are_batched(data, tmp_path, monkeypatch):
    job = cases.job(data, METHOD)
    together = cases.result_of(job, tmp_path).metrics
    shutil.rmtree(tmp_path / "evaluate")
    monkeypatch.setattr(evaluation, "_FEATURES_IN_A_BATCH", {"cpu": 1})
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
    ]:
        optimizer = torch.optim.SGD([torch.zeros(1)], lr=1)
        scheduler = theirs(optimizer)
        for step in range(10):
            assert math.isclose(optimisation.Schedule(**settings).scale(step, 10), scheduler.get_last_lr()[0])
            optimizer.step()
            scheduler.step()
