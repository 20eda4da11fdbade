"""CPU seconds for 1,000 test episodes from stored features, with each method that EasyFSL has too, on one core.

    python -m benchmarks.easyfsl_methods [NAME ...]

The episodes are 5-way 5-shot with 15 queries a class, on 1,600 features. EasyFSL runs its own sampler and `evaluate`,
and kshot takes as many steps as EasyFSL does by default. Each time includes drawing the episodes and the accuracy.
"""

import sys
import time
from collections.abc import Callable
from statistics import median
from typing import Any

import torch
from easyfsl import methods
from easyfsl.datasets import FeaturesDataset
from easyfsl.modules import MultiHeadAttention
from easyfsl.utils import evaluate

from benchmarks.side_by_side import peer
from benchmarks.side_by_side.work import TEST_EPISODES, Work, stored_features
from kshot_trainables.core import hardware
from kshot_trainables.core.episodes import Rows
from kshot_trainables.core.tasks import Test
from kshot_trainables.evaluation import episodic
from kshot_trainables.model.method import Method
from kshot_trainables.model.model import Model
from kshot_trainables.parts import Dimensions
from kshot_trainables.training import fitting

# EasyFSL would take minutes for these, and its time is in proportion to the number of episodes.
_TIMED_EPISODES = {"tim": 200, "pt_map": 20}
_LONG_RUN = 5  # seconds


def pairs(rows: Rows) -> dict[str, tuple[dict[str, Any], methods.FewShotClassifier]]:
    """By the name of kshot's head: its settings, and EasyFSL's method."""
    centred = {"feature_centering": rows.mean(), "feature_normalization": 2}
    attention = MultiHeadAttention(1, rows.values.shape[1], 640, 640)
    return {
        "simpleshot": ({}, methods.PrototypicalNetworks(**centred)),
        "feat": ({}, methods.FEAT(attention_module=attention)),
        "bd_cspn": ({}, methods.BDCSPN(**centred)),
        "laplacianshot": ({}, methods.LaplacianShot(**centred)),
        "tim": ({"steps": 50, "lr": 1e-4}, methods.TIM(feature_normalization=2)),
        "pt_map": ({"rounds": 10}, methods.PTMAP(feature_normalization=2)),
    }


def seconds(run: Callable[..., object], *arguments: Any) -> float:
    """The median of three runs, or of fewer if they are long."""
    times: list[float] = []
    while len(times) < 3 and sum(times) < _LONG_RUN:
        started = time.process_time()
        run(*arguments)
        times.append(time.process_time() - started)
    return median(times)


def main(names: list[str]) -> None:
    values = stored_features()
    classes, images, features = values.shape
    rows = Rows(values.flatten(0, 1), torch.full((classes,), images))
    dataset = FeaturesDataset.from_dict({str(label): members for label, members in enumerate(values)})
    work = Work("features", "", "", episodes=TEST_EPISODES)
    test = Test.of("closed_set", work.way, work.shot, work.query, None, TEST_EPISODES)
    for name, (settings, theirs) in pairs(rows).items():
        if names and name not in names:
            continue
        method = Method.model_validate({"backbone": "identity", "head": {"type": name} | settings})
        model = Model(method, Dimensions(features, 1, classes), 0, torch.device("cpu"))
        fitting.fit(model, rows, rows, method.shape, 0)
        with hardware.repeatable("cpu"):
            ours = seconds(episodic.evaluate, model, rows, test, 0, None)
        timed = _TIMED_EPISODES.get(name, TEST_EPISODES)
        loader = peer.episode_loader(work, dataset, work.shot, timed)
        peers = seconds(evaluate, theirs, loader, "cpu", False) * TEST_EPISODES / timed
        print(f"{name:14} kshot {ours:6.2f} s   EasyFSL {peers:6.2f} s   {peers / ours:5.1f}x", flush=True)


if __name__ == "__main__":
    torch.set_num_threads(1)
    main(sys.argv[1:])
