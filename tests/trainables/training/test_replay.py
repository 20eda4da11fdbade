"""The graph's logic on a CPU, with a tape in its place, and the whole tuned path on a GPU."""

import itertools

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from kshot_trainables.core import hardware
from kshot_trainables.core.episodes import Rows
from kshot_trainables.core.hardware import Machine
from kshot_trainables.heads.protonet import ProtoNet
from kshot_trainables.layers import dispatch
from kshot_trainables.model import catalogue
from kshot_trainables.model.method import Method
from kshot_trainables.parts import Dimensions
from kshot_trainables.pipeline import stages
from kshot_trainables.pipeline.trial import run_trial
from kshot_trainables.training import replay, trainer
from kshot_trainables.training.trainer import Trainer
from tests.trainables import cases
from tests.trainables.layers.test_triton import check_triton
from tests.trainables.pipeline.test_trial import AUGMENTED, GPU, METHOD, forget, numbers
from tests.trainables.training.test_pretraining import growing

STEPS = 7
JOINT = [
    pytest.param(method, id=f"{kind}-{name}")
    for kind, name in cases.PARTS
    if kind != "backbone" and name != "maml" and catalogue.settings_of(kind, name)(type=name).joint
    for method in [{"losses": [name]} if kind == "loss" else {kind: name}]
]


class Tape(TorchDispatchMode):
    """Like a CUDA graph, it repeats operations on the same memory with the same constants, and runs no Python."""

    def __init__(self, step):
        super().__init__()
        self.calls, self.fresh = [], True
        with self:
            step()

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        self.calls.append((operation, args, kwargs or {}, result := operation(*args, **(kwargs or {}))))
        return result

    @property
    def reads_back(self):
        tags = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
        by_position = torch.ops.aten.index.Tensor  # has the tag for the sake of masks alone
        return any(
            tags & set(operation.tags)
            and (operation is not by_position or any(i.dtype == torch.bool for i in args[1] if i is not None))
            for operation, args, _, _ in self.calls
        )

    @torch.no_grad()
    def __call__(self):
        for operation, args, kwargs, result in [] if self.fresh else self.calls:  # recording has taken the first step
            if not operation.is_view:
                for old, new in zip(*map(tree_leaves, (result, operation(*args, **kwargs))), strict=True):
                    if isinstance(old, torch.Tensor) and old is not new:
                        old.data.copy_(new)
        self.fresh = False


@pytest.fixture
def taped(monkeypatch):
    monkeypatch.setattr(dispatch, "kernels_can_run", lambda *_: False)  # ordinary steps too must run as on a GPU
    monkeypatch.setattr(replay, "_capture", Tape)
    monkeypatch.setattr(replay, "_waits_for_the_gpu", lambda step: Tape(step).reads_back)


def trained(method, device="cpu", *, graph, change=lambda model: None):
    """The losses and the weights, and whether a graph ran."""
    method = Method.model_validate(method | {"train": cases.TRAIN | AUGMENTED}).on(12, 6)
    pixels = torch.randint(256, (72, 16, 16, 3), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    images = Rows(pixels.to(device), torch.full((12,), 6, device=device))
    with hardware.repeatable(device):
        trainer = Trainer.on_episodes(method, Dimensions(3, 16, 12), Machine.choose(device, "auto"), 0, images)
        change(trainer.model)
        backward = replay.Replay(trainer.loop.backward, trainer.model)
        if graph:
            trainer.loop.backward = backward
        list(trainer.advance(STEPS))
    return (trainer.history.losses, trainer.model.state_dict()), backward._replay is not None


def assert_same(method, device, *, captured, **options):
    (theirs, _), (ours, replayed) = (trained(method, device, graph=graph, **options) for graph in (False, True))
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0)
    assert replayed == captured


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=GPU)])
def device(request):
    if request.param == "cpu":
        request.getfixturevalue("taped")
    return request.param


@pytest.mark.parametrize("method", [*JOINT, pytest.param({"backbone": "resnet12"}, id="resnet12")])
def test_replayed_steps_have_the_bits_of_ordinary_ones(method, device):
    assert_same(method, device, captured=True)


def test_a_step_of_several_episodes_is_replayed_whole(device, monkeypatch):
    monkeypatch.setitem(cases.TRAIN, "episodes_per_step", 2)
    monkeypatch.setitem(globals(), "STEPS", 8)
    assert_same({}, device, captured=True)


def test_maml_runs_without_a_graph_since_it_picks_the_shots_that_exist(device):
    assert_same(cases.method_with("head", "maml"), device, captured=False)


def test_each_size_of_image_gets_a_graph_of_its_own(device):
    ends = []
    for graph in (False, True):
        with hardware.repeatable(device):
            training = growing(Machine.choose(device, "auto"), sizes=(16, 24), epochs=6)
            if graph:
                training.loop.backward = replay.Replay(training.loop.backward, training.model)
            list(training.advance(12))
        ends.append((training.history.losses, training.model.state_dict()))
    assert training.loop.backward._replay is not None
    torch.testing.assert_close(*ends, rtol=0, atol=0)


def test_a_step_that_reads_a_value_back_still_runs(device):
    def change(model):
        model.parts["head"].register_forward_hook(lambda _, __, logits: logits / abs(logits.mean().item()))

    assert_same({}, device, captured=False, change=change)


def test_a_step_that_replaces_a_buffer_is_not_captured(device):
    def change(model):
        (head := model.parts["head"]).register_buffer("steps", torch.zeros((), device=device))
        head.register_forward_pre_hook(lambda *_: setattr(head, "steps", head.steps + 1))

    assert_same({}, device, captured=False, change=change)


def test_a_users_python_is_not_frozen_in_a_graph(device):
    class Warming(ProtoNet):
        def forward(self, outputs):
            self.temperature *= 0.5
            return super().forward(outputs)

    assert_same({}, device, captured=False, change=lambda model: setattr(model.parts["head"], "__class__", Warming))


@pytest.mark.parametrize("device", [pytest.param("cuda", marks=GPU)])
class TestOnAGpu:
    def test_the_triton_kernels_are_the_plain_block(self, device):
        with hardware.repeatable(device):
            check_triton(device)

    @pytest.mark.parametrize("compiled", [False, True])
    def test_the_tuned_path_trains_the_same_function_and_resumes_to_the_same_bits(
        self, device, compiled, tmp_path, monkeypatch
    ):
        monkeypatch.setattr(trainer, "_PIXELS_THAT_REPAY_COMPILING", 0 if compiled else 2**62)
        data, train = cases.glyph_data(tmp_path), AUGMENTED | {"optimizer": "sgd", "episodes": 16}
        stock, exact, tuned = (
            cases.job(data, METHOD, train, machine=Machine(device=device, precision=precision, cuda_kernels=kernels))
            for precision, kernels in [("float32", "stock"), ("float32", "tuned"), ("bf16", "tuned")]
        )
        losses = [torch.tensor(numbers(cases.result_of(job, tmp_path))[1]["loss"]) for job in (exact, stock)]
        torch.testing.assert_close(*losses, rtol=1e-2, atol=1e-3)
        undisturbed = numbers(cases.result_of(tuned, tmp_path))
        monkeypatch.setattr(stages, "SECONDS_BETWEEN_CHECKPOINTS", -1)
        forget(tmp_path)
        trial = run_trial(tuned, tmp_path)
        list(itertools.islice(trial, 3))
        trial.close()
        assert numbers(cases.result_of(tuned, tmp_path)) == undisturbed
