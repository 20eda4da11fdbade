"""A student's loss, and the chain of pre-trainings behind it."""

import contextlib
import itertools

import pytest
import torch
from scipy.special import rel_entr, softmax
from torch.nn import functional as F

from kshot_trainables.core.episodes import BatchSampler
from kshot_trainables.core.hardware import Machine
from kshot_trainables.model.distillation import Student
from kshot_trainables.model.method import Method
from kshot_trainables.model.pretraining import PretrainingModel
from kshot_trainables.parts import Dimensions, ImageBatch
from kshot_trainables.pipeline import stage_list, stages
from kshot_trainables.pipeline.trial import run_trial
from kshot_trainables.training import trainer
from tests.trainables import cases
from tests.trainables.pipeline.test_trial import forget, numbers

DIMENSIONS = Dimensions(3, 16, 6)
IMAGES = torch.rand(8, 3, 16, 16, generator=torch.Generator().manual_seed(0))
BATCH = BatchSampler(torch.full((6,), 8), 8, 0).draw(0, 1)
STEPS = 6  # of one generation


def test_a_students_loss_is_that_of_rfs():
    method = Method.model_validate({"train": {"pretrain": {"distillation": {"share": 0.75}}}})
    teacher = PretrainingModel(method, DIMENSIONS, 1, cases.CPU).eval()
    teacher.loss_part.classifier.weight.data *= 300
    student = Student(method, DIMENSIONS, 2, Machine(device="cpu", precision="float32"), teacher.stored())
    with torch.no_grad():
        taught, learned = (model.loss_part.classifier(model.embed(IMAGES)) for model in (teacher, student))
    divergence = rel_entr(softmax(taught.numpy() / 4, 1), softmax(learned.numpy() / 4, 1)).sum(1).mean()
    expected = 0.25 * F.cross_entropy(learned, BATCH.query_classes[0]).item() + 0.75 * 16 * divergence
    assert student.training_loss(IMAGES, BATCH, student.embed).item() == pytest.approx(expected, rel=1e-4)
    assert len(list(student.parameters())) == len(list(teacher.parameters()))


def test_the_cosine_loss_is_that_of_a_layer_under_weight_normalisation():
    model = PretrainingModel(
        Method.model_validate({"train": {"pretrain": {"loss": "cosine"}}}), DIMENSIONS, 0, cases.CPU
    )
    layer = torch.nn.Linear(64, 6, bias=False)
    layer.load_state_dict(model.loss_part.classifier.state_dict())
    layer = torch.nn.utils.parametrizations.weight_norm(layer)
    labels = BATCH.query_classes[0]
    model.loss_part(ImageBatch(IMAGES, labels, model.embed, model.backbone)).backward()
    F.cross_entropy(2 * layer(F.normalize(model.embed(IMAGES))), labels).backward()
    gains, directions = layer.parameters()
    torch.testing.assert_close(model.loss_part.gains.grad, gains.grad[:, 0])
    torch.testing.assert_close(model.loss_part.classifier.weight.grad, directions.grad)


def test_it_needs_a_loss_with_logits():
    with pytest.raises(ValueError, match="needs the classifier of cross_entropy"):
        Method.model_validate({"train": {"pretrain": {"loss": "cosine", "distillation": True}}})


def job_of(folder, generations, **train):
    pretrain = cases.FAST_PRETRAINING | {"distillation": generations and {"generations": generations}}
    return cases.job(cases.glyph_data(folder), None, {"episodes": 0, "pretrain": pretrain} | train)


def test_each_generation_trains_once_and_the_first_is_the_plain_pretraining(tmp_path, steps_trained):
    jobs = [job_of(tmp_path, generations) for generations in (0, 1, 2)]
    listed = [stage.key for stage in stage_list.to_compute(stage_list.all_goals(jobs[2])) if stage.kind == "pretrain"]
    assert listed == [job.pretraining_key for job in jobs]
    results = [cases.result_of(job, tmp_path) for job in reversed(jobs)]
    assert len(steps_trained) == 3 * STEPS
    assert len({tuple(result.metrics.values()) for result in results}) == 3


@pytest.mark.parametrize("classes", ["train", "train+val"])
def test_a_student_resumes_exactly(classes, tmp_path, monkeypatch, steps_trained):
    job = job_of(tmp_path, 1, classes=classes)
    undisturbed = numbers(cases.result_of(job, tmp_path))
    steps = len(steps_trained)
    monkeypatch.setattr(trainer, "_PIXELS_IN_A_BLOCK", {"cpu": 1})
    monkeypatch.setattr(stages, "SECONDS_BETWEEN_CHECKPOINTS", -1)
    forget(tmp_path)
    steps_trained.clear()
    with contextlib.closing(run_trial(job, tmp_path)) as trial:
        list(itertools.islice(trial, 12))
    assert STEPS < len(steps_trained) < 2 * STEPS
    assert numbers(cases.result_of(job, tmp_path)) == undisturbed
    assert len(steps_trained) == steps
