"""EasyFSL 1.5 as its tutorials use it. A study puts it under Tune's stock searcher, repeater and MLflow logger."""

import os
import random
from collections.abc import Callable
from pathlib import Path
from statistics import fmean
from tempfile import NamedTemporaryFile
from typing import Any

import torch
from easyfsl.datasets import EasySet, FeaturesDataset, FewShotDataset
from easyfsl.datasets.default_configs import default_transform
from easyfsl.methods import PrototypicalNetworks
from easyfsl.samplers import TaskSampler
from easyfsl.utils import evaluate, predict_embeddings
from pydantic_core import to_json
from torch import nn
from torch.utils.data import DataLoader, Sampler
from torchvision import transforms

from benchmarks.side_by_side import work as shared
from benchmarks.side_by_side.work import Accuracies, Work

# The pixels that the others see, and less work than its default, which resizes and crops.
_UNCHANGED = transforms.Compose([transforms.ToTensor(), transforms.Normalize(0.45, 0.225)])
_AUGMENTED = transforms.Compose([*default_transform(shared.SIZE, True).transforms[:-2], _UNCHANGED])


def image_set(work: Work, split: str) -> EasySet:
    roots = work.classes(split)
    with NamedTemporaryFile(suffix=".json", buffering=0) as specs:
        specs.write(to_json({"class_names": [root.name for root in roots], "class_roots": roots}))
        return EasySet(specs.name, transform=_AUGMENTED if split == "train" else _UNCHANGED)


def episode_loader(work: Work, dataset: FewShotDataset, shot: int, count: int) -> DataLoader[Any]:
    Sampler.__init__ = lambda self, data_source=None: None  # EasyFSL passes an argument that torch has dropped
    sampler = TaskSampler(dataset, work.way, shot, work.query, count)
    return DataLoader(
        dataset,
        batch_sampler=sampler,
        collate_fn=sampler.episodic_collate_fn,
        num_workers=work.loader_workers if isinstance(dataset, EasySet) else 0,  # they only slow features down
        pin_memory=work.device == "cuda",
    )


def _learner(work: Work, backbone: nn.Module, rate: float, episodes: int) -> Callable[[int], None]:
    model = PrototypicalNetworks(backbone).to(work.device).train()
    optimizer = torch.optim.Adam(model.parameters(), rate)
    loader = iter(episode_loader(work, image_set(work, "train"), work.shot, episodes))

    def train(count: int) -> None:
        for _ in range(count):
            support, support_labels, query, query_labels = (tensor.to(work.device) for tensor in next(loader)[:4])
            optimizer.zero_grad()
            model.process_support_set(support, support_labels)
            loss = nn.functional.cross_entropy(model(query), query_labels)
            loss.backward()
            optimizer.step()
            loss.item()

    return train


def embedded(work: Work, backbone: nn.Module, split: str) -> FeaturesDataset:
    loader = DataLoader(image_set(work, split), batch_size=128, num_workers=work.loader_workers)
    return FeaturesDataset.from_dataframe(predict_embeddings(loader, backbone.eval(), work.device))


def accuracy(work: Work, dataset: FewShotDataset, shot: int, count: int, backbone: nn.Module | None = None) -> float:
    loader = episode_loader(work, dataset, shot, count)
    return evaluate(PrototypicalNetworks(backbone), loader, work.device, use_tqdm=False)


def training(work: Work) -> Callable[[int], None]:
    return _learner(work, shared.network(work.backbone), 1e-3, 10**9)


def embedding(work: Work) -> Callable[[int], None]:
    backbone = shared.network(work.backbone).eval()
    examples = [(_UNCHANGED(image.numpy()), 0) for image in shared.pixels_to_embed(work)]

    def run(count: int) -> None:
        for _ in range(count):
            predict_embeddings(DataLoader(examples, batch_size=128), backbone, work.device)

    return run


def images(work: Work) -> Callable[[int], float]:
    backbone = shared.network(work.backbone)
    if work.peer_embeds_once:
        return lambda count: accuracy(work, embedded(work, backbone, "test"), work.shot, count)
    return lambda count: accuracy(work, image_set(work, "test"), work.shot, count, backbone)


def features(work: Work) -> Callable[[int], float]:
    dataset = FeaturesDataset.from_dict({str(at): values for at, values in enumerate(shared.stored_features())})
    return lambda count: accuracy(work, dataset, work.shot, count)


def _trial(config: dict[str, Any], work: Work, split: str) -> dict[str, float]:
    seed = config["seed"] if split == "test" else shared.SEEDS + config["__trial_index__"]
    random.seed(seed)
    backbone = shared.network(work.backbone, seed)
    _learner(work, backbone, config["rate"], work.episodes)(work.episodes)
    dataset = embedded(work, backbone, split)
    if split == "val":
        return {"accuracy": accuracy(work, dataset, 1, shared.VALIDATION_EPISODES)}
    return {f"shot{shot}": accuracy(work, dataset, shot, shared.TEST_EPISODES) for shot in shared.SHOTS}


def study(work: Work) -> Accuracies:
    """kshot starts its Ray and sets MLflow's variables, so that neither contacts another host."""
    from kshot.execution.runners.private_ray import private_ray, scratch_folder
    from kshot.tracking import OFFLINE

    os.environ.update(OFFLINE)
    with scratch_folder() as scratch, private_ray(Path(scratch), work.cores, 0):
        from ray import tune
        from ray.air.integrations.mlflow import MLflowLoggerCallback
        from ray.tune.search import Repeater
        from ray.tune.search.optuna import OptunaSearch

        def sweep(split: str, space: dict[str, Any], **search: Any) -> list[Any]:
            logger = MLflowLoggerCallback(f"sqlite:///{scratch}/mlflow.db", experiment_name=split)
            tuner = tune.Tuner(
                lambda config: _trial(config, work, split),
                param_space=space,
                tune_config=tune.TuneConfig(**search),
                run_config=tune.RunConfig(split, storage_path=scratch, callbacks=[logger], verbose=0),
            )
            return list(tuner.fit())

        searcher = Repeater(OptunaSearch(points_to_evaluate=[{"rate": r} for r in shared.RATES]), shared.SEARCH_SEEDS)
        trials = sweep(
            "val",
            {"rate": tune.choice(shared.RATES)},
            search_alg=searcher,
            metric="accuracy",
            mode="max",
            num_samples=len(shared.RATES) * shared.SEARCH_SEEDS,
        )
        rate = max(shared.RATES, key=lambda r: fmean(t.metrics["accuracy"] for t in trials if t.config["rate"] == r))
        finals = sweep("test", {"rate": rate, "seed": tune.grid_search(range(shared.SEEDS))})
    return {shot: [final.metrics[f"shot{shot}"] for final in finals] for shot in shared.SHOTS}
