"""Training a backbone with its joint parts, and choosing its checkpoint on validation classes."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor

from kshot_trainables import randomness
from kshot_trainables.augmentation import augment, to_unit
from kshot_trainables.episodes import Episodes, Sampler
from kshot_trainables.evaluation import Rows, embed, evaluate
from kshot_trainables.hardware import Machine
from kshot_trainables.method import Method
from kshot_trainables.model import Model
from kshot_trainables.optimisation import Loop
from kshot_trainables.parts import Dimensions
from kshot_trainables.result import Curve

VERSION = 1

# Steps run in blocks of a fraction of a second. Only progress and checkpoints depend on the size.
_PIXELS_IN_A_BLOCK = {"cpu": 2**20, "cuda": 2**29}
_POINTS_ON_A_CURVE = 100


@dataclass
class History:
    losses: list[float] = field(default_factory=list)
    validation: Curve = field(default_factory=list)
    best_weights: dict[str, Tensor] = field(default_factory=dict)

    @property
    def chosen_episode(self) -> int:
        """Where validation was best. A tie goes to the model that trained longer."""
        return max(self.validation, key=lambda point: (point[1], point[0]))[0]

    def curves(self) -> dict[str, Curve]:
        width = max(1, math.ceil(len(self.losses) / _POINTS_ON_A_CURVE))
        bins = [(start, self.losses[start : start + width]) for start in range(0, len(self.losses), width)]
        loss = [(start + len(values), sum(values) / len(values)) for start, values in bins]
        return {"loss": loss, "validation": list(self.validation)}


class Trainer:
    """It is given the training and validation images, and no others."""

    def __init__(
        self, method: Method, dimensions: Dimensions, machine: Machine, seed: int, train: Rows, val: Rows
    ) -> None:
        self.settings, self.machine, self.seed, self.train, self.val = method.train, machine, seed, train, val
        self.model = Model(method.in_training(), dimensions, seed, machine.torch_device)
        sampler = Sampler(train.counts, self.settings.shape, randomness.stream("train", seed))
        self.loop = Loop(self.model.parameters(), self.settings, sampler, self._loss)
        self.history = History()
        self.best_features: Rows | None = None  # of the validation images, kept to save embedding them again
        self.pixels_in_a_step = len(sampler.draw(0, 1).rows()) * dimensions.image_size**2

    @property
    def step(self) -> int:
        return len(self.history.losses)

    def advance(self, until: int) -> Iterator[int]:
        """Train up to one of the settings' checkpoints. Yields each block's steps, and 0 for each validation."""
        block = max(1, _PIXELS_IN_A_BLOCK[self.machine.device] // self.pixels_in_a_step)
        for point in self.settings.checkpoints()[len(self.history.validation) :]:
            if point > until:
                return
            while self.step < point:
                steps = min(block, point - self.step)
                self.model.train()
                self.history.losses += self.loop.run(self.step, self.step + steps)
                yield steps
            self._validate()
            yield 0

    def _loss(self, episode: Episodes, seed: int) -> Tensor:
        images = augment(to_unit(self.train.values.index_select(0, episode.rows())), self.settings.augment, seed)
        with self.machine.autocast():
            features = self.model.parts["backbone"](images)
        return self.model.loss(episode.inputs(features), episode)

    def _validate(self) -> None:
        test, metric = self.settings.validation.test()
        features = embed(self.model, self.val, self.machine)
        values = evaluate(self.model, features, test, randomness.stream("checkpoint", self.seed), threshold=0.0)
        self.history.validation.append((self.step, float(values[metric].mean())))
        if self.history.chosen_episode == self.step:
            self.history.best_weights = self.model.weights("joint")
            self.best_features = features

    def state_dict(self) -> dict[str, Any]:
        return {
            "model": self.model.state_dict(),
            "optimizer": self.loop.optimizer.state_dict(),
            "history": vars(self.history),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.model.load_state_dict(state["model"])
        self.loop.optimizer.load_state_dict(state["optimizer"])
        self.history = History(**state["history"])
