"""CPU milliseconds for each method to test an episode from cached features, on one core, as the work grows.

    python -m benchmarks.methods [NAME ...]

The usual test is 1,000 5-way 5-shot episodes of 1,600 features. The others have a shape that nothing was tuned to,
7-way 3-shot with 576 features, and then a tenth of the episodes, ten times as many, ten times the ways, or ten times
the shots. A rejector's episodes are open-set. A slow part gets only the episodes that fit in about
two seconds. The features are random, and a part is fitted only if that changes its speed.
"""

import sys
import time

import torch

from kshot_trainables.core import hardware
from kshot_trainables.core.episodes import Rows
from kshot_trainables.core.tasks import Test
from kshot_trainables.evaluation import episodic
from kshot_trainables.model.catalogue import CATALOGUE, settings_of
from kshot_trainables.model.method import Method
from kshot_trainables.model.model import Model
from kshot_trainables.parts import Dimensions
from kshot_trainables.training import fitting

KINDS = ("augmenter", "prototypes", "head", "rejector")
MOST_SECONDS = 2
ONE_STEP = {"frozen": {"episodes": 1}}
# Image size, way, shot and episodes.
SIZES = {
    "usual": (84, 5, 5, 1000),
    "100": (48, 7, 3, 100),
    "10,000": (48, 7, 3, 10_000),
    "70-way": (48, 70, 3, 20),
    "30-shot": (48, 7, 30, 100),
}


def features(width: int, classes: int, images: int) -> Rows:
    torch.manual_seed(classes)
    values = (0.3 * torch.randn(classes, 1, width) + torch.randn(classes, images, width)).relu_()
    dtype = hardware.Machine.choose("cpu", "auto").dtype
    return Rows(values.flatten(0, 1).to(dtype), torch.full((classes,), images))


def milliseconds(kind: str, name: str, image_size: int, way: int, shot: int, episodes: int) -> float:
    part = {"type": name}
    if kind == "augmenter":
        part |= ONE_STEP
    needed_head = getattr(settings_of(kind, name), "needs_head", None)
    method = Method.model_validate({kind: part} | ({"head": needed_head} if needed_head else {}))
    model = Model(method, Dimensions(3, image_size, 64), 0, torch.device("cpu"))
    model.autocast = hardware.Machine.choose("cpu", "auto").autocast
    task = "open_set" if kind == "rejector" else "closed_set"
    classes = max(20, 2 * way)
    images = 12_000 // classes
    if method.reads != "vectors":  # maps and images are far larger
        images = shot + 15
    rows = features(model.width, classes, images)
    if kind == "augmenter" or name == "linear":
        fitting.fit(model, features(model.width, 64, 40), rows, method.shape, 0)
    if method.cannot(task, shot):
        shot = 1

    def seconds_for_each(count: int) -> float:
        started = time.process_time()
        episodic.evaluate(model, rows, Test.of(task, way, shot, 15, way, count), 0, threshold=0.0)
        return (time.process_time() - started) / count

    first = seconds_for_each(1)
    if first > MOST_SECONDS:
        return 1000 * first
    return 1000 * seconds_for_each(min(episodes, int(MOST_SECONDS / first)))


def main(names: list[str]) -> None:
    print(f"{'':32}", *(f"{label:>8}" for label in SIZES))
    for kind in KINDS:
        for name in CATALOGUE[kind]:
            if names and name not in names:
                continue
            times = [f"{milliseconds(kind, name, *size):8.2f}" for size in SIZES.values()]
            print(f"{kind:10} {name:21}", *times, flush=True)


if __name__ == "__main__":
    with hardware.repeatable("cpu"):
        main(sys.argv[1:])
