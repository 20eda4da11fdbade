"""CPU seconds for each method to test 1,000 episodes from cached features (RelationNet: 100), on one core.

    python benchmarks/methods.py [NAME ...]

The features are random, in the shape of miniImageNet's test split under Conv64. A part is fitted only if
that changes its speed.
"""

import sys
import time

import torch

from kshot_trainables import evaluation, fitting, hardware
from kshot_trainables.catalogue import CATALOGUE
from kshot_trainables.episodes import Rows
from kshot_trainables.method import Method
from kshot_trainables.model import Model
from kshot_trainables.parts import Dimensions
from kshot_trainables.tasks import Task, Test

CLASSES, IMAGES, EPISODES = 20, 600, 1000
ONE_STEP = {"frozen": {"episodes": 1}}
TASKS: dict[str, tuple[Task, ...]] = {
    "augmenter": ("closed_set",),
    "prototypes": ("closed_set",),
    "head": ("closed_set",),
    "rejector": ("one_class", "open_set"),
}


def features(width: int, classes: int = CLASSES, images: int = IMAGES) -> Rows:
    torch.manual_seed(classes)
    values = (0.3 * torch.randn(classes, 1, width) + torch.randn(classes, images, width)).relu_()
    return Rows(values.flatten(0, 1).bfloat16(), torch.full((classes,), images))


def main(names: list[str]) -> None:
    for kind, tasks in TASKS.items():
        for name in (name for name in CATALOGUE[kind] if name in names or not names):
            method = Method.model_validate({kind: {"type": name} | (ONE_STEP if kind == "augmenter" else {})})
            model = Model(method, Dimensions(3, 84, 64), 0, torch.device("cpu"))
            rows, cells = features(model.width), []
            if kind == "augmenter" or name == "linear":
                fitting.fit(model, features(model.width, 64, 40), rows, method.shape, 0)
            episodes = EPISODES // 10 if method.head.reads_maps else EPISODES
            for task in tasks:
                for shot in (shot for shot in (1, 5) if not method.cannot(task, shot)):
                    started = time.process_time()
                    evaluation.evaluate(model, rows, Test.of(task, 5, shot, 15, 5, episodes), 0, threshold=0.0)
                    cells.append(f"{task} {shot}-shot {time.process_time() - started:5.2f}")
            print(f"{kind:10} {name:16} {episodes:4} episodes:", "   ".join(cells), flush=True)


if __name__ == "__main__":
    with hardware.repeatable("cpu"):
        main(sys.argv[1:])
