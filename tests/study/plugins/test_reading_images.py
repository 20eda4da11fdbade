"""A head that reads images adapts a copy of the backbone, in training and in every kind of test."""

import copy

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn
from torch.nn import functional as F

import kshot
from kshot_trainables.core import plugins
from kshot_trainables.core.episodes import Sampler
from kshot_trainables.core.tasks import Shape
from kshot_trainables.model.method import Method
from kshot_trainables.model.model import Model
from kshot_trainables.parts import Dimensions
from tests import helpers
from tests.study.own_parts import on_features, scores, write_parts

pytestmark = pytest.mark.usefixtures("lean")

PARTS = """
import copy
F = nn.functional

def by_prototypes(support, episode, vectors):
    members = F.one_hot(episode.labels, episode.way).T.float()
    prototypes = members @ support / members.sum(1, keepdim=True)
    return -(vectors[:, None] - prototypes).square().sum(2) / vectors.shape[1] ** 0.5

class FineTune(Head):
    class Settings(HeadSettings):
        reads = "images"
        steps: int = 2
        lr: float = 0.05
    def forward(self, episode):
        backbone = episode.backbone
        optimiser = torch.optim.SGD(backbone.parameters(), self.settings.lr)
        for _ in range(self.settings.steps):
            optimiser.zero_grad()
            support = backbone(episode.support)
            F.cross_entropy(by_prototypes(support, episode, support), episode.labels).backward()
            optimiser.step()
        return by_prototypes(backbone(episode.support), episode, backbone(episode.query))

class FirstOrder(FineTune):
    class Settings(FineTune.Settings, WeightedSettings):
        pass

class Maml(FirstOrder):
    def forward(self, episode):
        weights = dict(episode.backbone.named_parameters())
        embed = lambda images: torch.func.functional_call(episode.backbone, weights, images)
        for _ in range(self.settings.steps):
            support = embed(episode.support)
            loss = F.cross_entropy(by_prototypes(support, episode, support), episode.labels)
            gradients = torch.autograd.grad(loss, list(weights.values()), create_graph=self.training)
            weights = {name: weights[name] - self.settings.lr * each for name, each in zip(weights, gradients)}
        return by_prototypes(embed(episode.support), episode, embed(episode.query))

class Vandal(FineTune):
    def forward(self, episode):
        logits = super().forward(episode)
        for tensor in (*episode.backbone.state_dict().values(), episode.support, episode.query, episode.labels):
            tensor.data.fill_(1)
        return logits

class QueryStatistics(FineTune):
    def forward(self, episode):
        episode.backbone.train()
        return super().forward(episode)

class CopiesAgain(FirstOrder):
    def forward(self, episode):
        return super().forward(replace(episode, backbone=copy.deepcopy(episode.backbone)))

class Misspelt(Head):
    class Settings(HeadSettings):
        reads = "image"
"""
ALL_TASKS = {"tasks": ["closed_set", "one_class", "open_set"], "way": 3, "shot": 2, "query": 2, "episodes": 6}


@pytest.fixture(autouse=True)
def parts(tmp_path):
    write_parts(tmp_path, PARTS)


def plain_conv4(backbone):
    """The backbone's weights in torch's own layers."""
    blocks = [
        nn.Sequential(nn.Conv2d(channels, 64, 3, padding=1, bias=False), nn.BatchNorm2d(64), nn.ReLU(), nn.MaxPool2d(2))
        for channels in (3, 64, 64, 64)
    ]
    network = nn.Sequential(*blocks, nn.Flatten())
    network.load_state_dict(backbone.blocks.state_dict())
    return network.double().eval()


def logits_by_hand(network, support, shots, images):
    def embed(some):
        return network((some.double() - 0.45) / 0.225)

    prototypes = torch.stack([members.mean(0) for members in embed(support).split(shots)])
    return -(embed(images)[:, None] - prototypes).square().sum(2) / 8


def fine_tuned_by_hand(network, support, shots, lr=0.05):
    network = copy.deepcopy(network)
    labels = torch.arange(len(shots)).repeat_interleave(torch.tensor(shots))
    for _ in range(2):
        loss = F.cross_entropy(logits_by_hand(network, support, shots, support), labels)
        for weights, gradient in zip(
            network.parameters(), torch.autograd.grad(loss, network.parameters()), strict=True
        ):
            weights.data -= lr * gradient
    return network


@pytest.mark.parametrize("head", ["Maml", "FirstOrder"])
def test_training_gets_the_gradient_of_maml(head, tmp_path):
    """The exact one is checked by finite differences, and the first-order one at the adapted weights."""
    plugins.look_in(tmp_path)
    method = Method.model_validate({"head": f"mine:{head}"})
    model = Model(method, Dimensions(3, 16, 3), 0, torch.device("cpu"))
    episode = Sampler(torch.full((3,), 4), Shape(way=3, shot=2, query=2), 0).draw(0, 1)
    images = torch.rand(12, 3, 16, 16, generator=torch.Generator().manual_seed(0))
    with torch.no_grad():
        for _ in range(40):  # running statistics that fit the images
            model.embed(images)
    model.training_loss(images, episode, model.embed).backward()
    found = [weights.grad.double() for weights in model.backbone.parameters()]

    def query_loss(network):
        return F.cross_entropy(logits_by_hand(network, images[:6], [2, 2, 2], images[6:]), episode.labels[0])

    start = plain_conv4(model.backbone)
    adapted = fine_tuned_by_hand(start, images[:6], [2, 2, 2])
    first_order = torch.autograd.grad(query_loss(adapted), adapted.parameters())
    if head == "FirstOrder":
        torch.testing.assert_close(found, list(first_order), rtol=1e-2, atol=1e-4)
        return

    def after_a_step(size):
        moved = copy.deepcopy(start)
        for weights, direction in zip(moved.parameters(), first_order, strict=True):
            weights.data += size * direction
        return query_loss(fine_tuned_by_hand(moved, images[:6], [2, 2, 2])).item()

    def slope(gradients):
        return sum((one * other).sum().item() for one, other in zip(gradients, first_order, strict=True))

    expected = (after_a_step(1e-9) - after_a_step(-1e-9)) / 2e-9
    assert slope(found) == pytest.approx(expected, rel=1e-2)
    assert slope(first_order) != pytest.approx(expected, rel=0.05)


def test_a_trained_and_exported_head_predicts_as_fine_tuning_by_hand_does(study, shared_photos, tmp_path):
    study |= {"methods": {"Mine": {"head": "mine:Maml"}}, "seeds": 1, "precision": "float32"}
    study["train"] |= {"episodes": 4, "validation": {"episodes": 2, "count": 2}}
    study["test"] |= {"shot": 2, "episodes": 2}
    helpers.run(helpers.save(study, tmp_path), tmp_path / "out")
    kshot.export(tmp_path / "out", to=tmp_path / "model.safetensors", mlflow=False)
    model = kshot.load(tmp_path / "model.safetensors", parts=tmp_path)
    shots = [3, 1, 2]
    support = {f"{at}": sorted((shared_photos / f"test/test{at}").iterdir())[:shot] for at, shot in enumerate(shots)}
    found = model.predict(support, shared_photos / "test/test3")

    def pixels(paths):
        return torch.from_numpy(np.stack([Image.open(path) for path in paths])).permute(0, 3, 1, 2) / 255

    examples = pixels(path for paths in support.values() for path in paths)
    start = plain_conv4(model.scorer.model.backbone)
    expected = logits_by_hand(fine_tuned_by_hand(start, examples, shots), examples, shots, pixels(found.path)).detach()
    assert found.label.tolist() == [str(at) for at in expected.argmax(1).tolist()]
    assert found.score.to_numpy() == pytest.approx(expected.amax(1).numpy(), rel=1e-3)
    assert not torch.allclose(logits_by_hand(start, examples, shots, pixels(found.path)), expected, rtol=1e-2)


def test_without_a_step_it_is_protonet_whatever_it_does_to_its_copies(study, tmp_path, steps_trained, monkeypatch):
    monkeypatch.setattr("kshot_trainables.pipeline.stages._CALIBRATION_EPISODES", 5)
    monkeypatch.setattr("kshot_trainables.pipeline.thresholds._SHOTS", ())
    monkeypatch.setattr("kshot_trainables.pipeline.thresholds._WAYS", ())
    vandal = {"head": {"type": "mine:Vandal", "steps": 0}, "rejector": "threshold"}
    study |= {"methods": {"Vandal": vandal, "ProtoNet": {"rejector": "threshold"}}, "seeds": 1, "precision": "float32"}
    study["test"] = ALL_TASKS | {"noise": {"sigma": 0.1}}
    found = scores(helpers.run(helpers.save(study, tmp_path), tmp_path / "out"))
    assert found["Vandal"] == pytest.approx(found["ProtoNet"], abs=1e-4)
    assert len(steps_trained) == study["train"]["episodes"]  # they share one backbone


def test_bf16_keeps_the_pixels_exactly(tmp_path):
    plugins.look_in(tmp_path)
    model = Model(Method.model_validate({"head": "mine:FineTune"}), Dimensions(1, 16, 3), 0, torch.device("cpu")).eval()
    pixels = torch.arange(256.0)
    assert (
        model.columns(model.embed(pixels.view(1, 1, 16, 16) / 255).bfloat16(), "images")[0].tolist() == pixels.tolist()
    )


@pytest.mark.parametrize(
    ("head", "cause"),
    [("QueryStatistics", "depends on the other queries"), ("CopiesAgain", "Use episode.backbone itself")],
)
def test_a_slip_gives_no_number(head, cause, study, tmp_path):
    study |= {"methods": {"Mine": {"head": f"mine:{head}"}}, "seeds": 1}
    helpers.incomplete(helpers.save(study, tmp_path), tmp_path / "out")
    (stored,) = helpers.stored_results(tmp_path / "out").values()
    assert cause in stored["cause"]


@pytest.mark.parametrize(
    ("method", "message"),
    [
        ({"head": "mine:FineTune", "prototypes": "cph"}, "uses no prototypes"),
        ({"head": "mine:FineTune", "augmenter": "hallucinator"}, "reads images, and an augmenter makes vectors"),
        ({"head": "mine:FineTune"}, "needs images and a backbone, and features have neither"),
        ({"head": "mine:Misspelt"}, 'Write "vectors", "maps" or "images"'),
    ],
)
def test_what_cannot_work_is_refused(method, message, tmp_path):
    with pytest.raises(kshot.InputError, match=message):
        helpers.run(on_features(tmp_path, {"Mine": method}), tmp_path / "out")


def test_it_cannot_do_a_protocol(tmp_path):
    plugins.look_in(tmp_path)
    assert "for episodes only" in Method.model_validate({"head": "mine:FineTune"}).cannot("low_shot", 1)


def test_it_keeps_the_contract(tmp_path):
    train = {"episodes": 30, "way": 5, "validation": {"count": 1}}
    kshot.check_part(tmp_path, head={"type": "mine:FineTune", "steps": 1, "lr": 0.01}, train=train)
