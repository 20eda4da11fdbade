"""kshot with its defaults: the stages as a job runs them, and a study as the command does."""

import json
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from benchmarks.side_by_side import work as shared
from benchmarks.side_by_side.work import Work
from kshot_trainables.core import hardware
from kshot_trainables.core.episodes import Rows
from kshot_trainables.core.tasks import Test
from kshot_trainables.data import cache
from kshot_trainables.data.benchmarks.mini_imagenet import MiniImageNet
from kshot_trainables.evaluation import episodic
from kshot_trainables.evaluation.embedding import embed
from kshot_trainables.model.method import Method
from kshot_trainables.model.model import Model
from kshot_trainables.parts import Dimensions
from kshot_trainables.training.trainer import Trainer

_DIMENSIONS = Dimensions(3, shared.SIZE, 64)
_HEAD = {"type": "protonet", "distance": "plain"}  # as EasyFSL's


def _machine(work: Work) -> hardware.Machine:
    return hardware.Machine.choose(work.device, work.precision, cuda_kernels=work.cuda_kernels)


def _train(work: Work, episodes: int) -> dict[str, object]:
    shape = {"way": work.way, "shot": work.shot, "query": work.query}
    return shape | {"episodes": episodes, "augment": shared.AUGMENT, "schedule": "constant"}


def _method(work: Work) -> Method:
    backbone: dict[str, object] = {"type": work.backbone}
    if work.backbone == "resnet12":
        backbone["drop_rate"] = 0  # as in the other contenders' network
    return Method.model_validate({"backbone": backbone, "head": _HEAD, "train": _train(work, 20_000)})


def _pixels(work: Work, name: str, stages: Path) -> Rows:
    split = MiniImageNet(type="mini_imagenet", path=Path(work.data)).scan().splits[name]
    if not cache.holds(stages, split.fingerprint):
        cache.store(stages, split)
    return cache.load(stages, split.fingerprint, torch.device(work.device))


def _accuracy(work: Work, model: Model, table: Rows, count: int) -> float:
    test = Test.of("closed_set", work.way, work.shot, work.query, None, count)
    return float(episodic.evaluate(model, table, test, 0, None)["accuracy"].mean())


def training(work: Work) -> Callable[[int], None]:
    trainer = Trainer.on_episodes(
        _method(work), _DIMENSIONS, _machine(work), 0, _pixels(work, "train", Path(work.scratch))
    )

    def train(count: int) -> None:
        with hardware.repeatable(work.device):
            list(trainer.advance(trainer.step + count))

    return train


def embedding(work: Work) -> Callable[[int], None]:
    model = Model(_method(work), _DIMENSIONS, 0, torch.device(work.device))
    pixels = shared.pixels_to_embed(work)

    def run(count: int) -> None:
        with hardware.repeatable(work.device):
            for _ in range(count):
                embed(model, Rows(pixels, torch.tensor([len(pixels)])), _machine(work))

    return run


def images(work: Work) -> Callable[[int], float]:
    model = Model(_method(work), _DIMENSIONS, 0, torch.device(work.device))
    weights = shared.network(work.backbone).state_dict().values()
    model.backbone.load_state_dict(dict(zip(model.backbone.state_dict(), weights, strict=True)))

    def test(count: int) -> float:
        with TemporaryDirectory(dir=work.scratch) as cold, hardware.repeatable(work.device):
            table = embed(model, _pixels(work, "test", Path(cold)), _machine(work))
            return _accuracy(work, model, table, count)

    return test


def features(work: Work) -> Callable[[int], float]:
    model = Model(_method(work), _DIMENSIONS, 0, torch.device(work.device))
    values = shared.stored_features()
    table = Rows(values.flatten(0, 1).to(_machine(work).dtype), torch.full(values.shape[:1], values.shape[1]))

    def test(count: int) -> float:
        with hardware.repeatable(work.device):
            return _accuracy(work, model, table, count)

    return test


def study_arguments(work: Work) -> list[str]:
    """Write the study file, and give the arguments with which `kshot` runs it into `study` in the scratch folder."""
    search = {
        "maximize": f"closed_set/{work.way}way-1shot/accuracy",
        "space": {"train.lr": shared.RATES},
        "sampler": "grid",
        "trials": len(shared.RATES),
        "seeds": shared.SEARCH_SEEDS,
        "episodes": shared.VALIDATION_EPISODES,
    }
    study = {
        "datasets": {"mini": {"type": "mini_imagenet", "path": work.data}},
        "train": _train(work, work.episodes) | {"validation": {"count": 1}},
        "methods": {"ProtoNet": {"head": _HEAD}},
        "test": {"way": work.way, "shot": shared.SHOTS, "query": work.query, "episodes": shared.TEST_EPISODES},
        "seeds": shared.SEEDS,
        "search": search,
        "device": work.device,
        "precision": work.precision,
    }
    file = Path(work.scratch, "study.yaml")
    file.write_text(json.dumps(study))
    return ["run", str(file), "--out", str(file.with_suffix(""))]
