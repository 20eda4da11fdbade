"""Training a backbone: with its joint parts on episodes, or first with a pre-training loss on batches."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from importlib import import_module
from typing import Any, Self

import torch
from torch import Tensor

from kshot_trainables.core import randomness
from kshot_trainables.core.episodes import BatchSampler, Episodes, Rows, Sampler
from kshot_trainables.core.hardware import Machine
from kshot_trainables.core.optimisation import Loop, Optimiser
from kshot_trainables.core.result import Curve
from kshot_trainables.core.transforms import Augmentation, augment, chances, to_unit
from kshot_trainables.evaluation.embedding import embed
from kshot_trainables.evaluation.episodic import evaluate
from kshot_trainables.layers.block import PooledBlock
from kshot_trainables.model import starts
from kshot_trainables.model.distillation import Student
from kshot_trainables.model.method import Method
from kshot_trainables.model.model import Embed, Model
from kshot_trainables.model.pretraining import PretrainingModel
from kshot_trainables.model.training_settings import Validation
from kshot_trainables.parts import Dimensions
from kshot_trainables.training.replay import Replay

VERSION = 3

# Steps run in blocks of a fraction of a second. Only progress and checkpoints depend on the size.
_PIXELS_IN_A_BLOCK = {"cpu": 2**20, "cuda": 2**29}
_POINTS_ON_A_CURVE = 100
_PIXELS_THAT_REPAY_COMPILING = 2**33  # of Conv64: 2,000 30-way 5-shot episodes at 84 px


@dataclass
class History:
    """What training has done so far."""

    losses: list[float] = field(default_factory=list)
    validation: Curve = field(default_factory=list)
    best_weights: dict[str, Tensor] = field(default_factory=dict)
    first_choice: int = 0  # earlier steps are validated for the curve alone

    @property
    def chosen_episode(self) -> int:
        """The step at which validation was best or, without validation, the last step.

        Training must beat the weights that it started from. Any other tie goes to the model that trained longer.
        """
        choices = [(score, step == 0, step) for step, score in self.validation if step >= self.first_choice]
        if not choices:
            return len(self.losses)
        *_, best_step = max(choices)
        return best_step

    def curves(self) -> dict[str, Curve]:
        width = max(1, math.ceil(len(self.losses) / _POINTS_ON_A_CURVE))
        loss = []
        for start in range(0, len(self.losses), width):
            values = self.losses[start : start + width]
            loss.append((start + len(values), sum(values) / len(values)))
        return {"loss": loss, "validation": list(self.validation)}


@dataclass(frozen=True)
class Selection:
    """How to choose among checkpoints."""

    settings: Validation
    images: Rows
    seed: int
    checkpoints: list[int]
    from_the_start: bool = False  # whether the weights before the first step are validated too

    @property
    def steps(self) -> list[int]:
        return sorted({0, *self.checkpoints}) if self.from_the_start else self.checkpoints


def _starts_trained(method: Method, dimensions: Dimensions) -> bool:
    """Whether training changes a backbone that has already learned something, and so can make it worse."""
    if method.backbone.fixed:
        return False
    return bool(method.train.pretrain) or starts.comes_with_weights(method.backbone, dimensions)


def _has_random_parts(model: Model) -> bool:
    """Whether a test would use weights that only training makes useful. A loss's own are not tested."""
    for slot, part in model.slots().items():
        if slot == "backbone" or slot.startswith("loss_"):
            continue
        # A single number, such as a temperature, is as good as it starts.
        if part.settings.learns or any(weights.numel() > 1 for weights in part.parameters()):
            return True
    return False


def _prepare(augmentation: Augmentation, pixels: Tensor, draws: Tensor, side: int) -> Tensor:
    return augment(to_unit(pixels), augmentation, draws, side)


def _embed(model: Model, machine: Machine, images: Tensor) -> Tensor:
    with machine.autocast():
        return model.embed(images)


class Trainer:
    """Trains a model in blocks of steps. It is given the training and validation images, and no others.

    Make one with `on_episodes` or `on_batches`.
    """

    def __init__(
        self,
        model: Model,
        machine: Machine,
        images: Rows,
        sampler: Sampler | BatchSampler,
        optimiser: Optimiser,
        steps: int,
        augmentation: Augmentation,
        selection: Selection | None = None,
        sizes: Sequence[int] = (),
        episodes_per_step: int = 1,
    ) -> None:
        self.model = model
        model.autocast = machine.autocast
        self.machine = machine
        self.images = images
        self.selection = selection
        self.loop = Loop(model, optimiser, steps, sampler, (model.backbone, model.branches), episodes_per_step)
        self.sizes = sizes or [images.values.shape[1]]
        self.side = self.sizes[0]
        self.history = History(first_choice=1 if _has_random_parts(model) else 0)
        self.best_features: Rows | None = None  # of the validation images, kept to save embedding them again
        self.pixels_in_a_step = len(sampler.draw(0, 1).rows()) * images.values[0, ..., 0].numel()
        self._prepare: Callable[[Tensor, Tensor, int], Tensor] = partial(_prepare, augmentation)
        self._embed: Embed = partial(_embed, model, machine)
        if machine.cuda_kernels == "tuned":
            self._tune()

    def _tune(self) -> None:
        """Use Triton's kernels, the compiler and a CUDA graph."""
        import_module("kshot_trainables.layers.first_block_triton")  # the compiler cannot register operators as it goes
        for block in self.model.modules():
            if isinstance(block, PooledBlock):
                block.triton = True
        pixels = self.loop.steps * self.pixels_in_a_step * self.model.backbone.settings.relative_time
        if pixels >= _PIXELS_THAT_REPAY_COMPILING:
            torch.compiler.reset()  # what a worker compiled for earlier jobs must not decide what this one runs
            options: dict[str, Any] = {"deterministic": True, "fallback_random": True, "emulate_precision_casts": True}
            self._prepare = torch.compile(self._prepare, dynamic=False, options=options)
            self._embed = torch.compile(self._embed, dynamic=False, options=options)
        self.loop.backward = Replay(self.loop.backward, self.model)

    @classmethod
    def on_episodes(
        cls,
        method: Method,
        dimensions: Dimensions,
        machine: Machine,
        seed: int,
        images: Rows,
        validation_images: Rows | None = None,
        pretrained: dict[str, Tensor] | None = None,
    ) -> Self:
        """Train a method's backbone and joint parts on episodes.

        Args:
            method: What to train, and how.
            dimensions: The sizes of the data.
            machine: The device and the precision.
            seed: Decides the first weights, the episodes and the augmentation.
            images: The training images.
            validation_images: Those on which a checkpoint is chosen. Without them, the last is kept.
            pretrained: Weights for the backbone to start from.
        """
        train = method.train
        model = Model(method.in_training(), dimensions, seed, machine.torch_device, pretrained)
        sampler = Sampler(images.counts, method.shape, randomness.stream("train", seed), fewest=0)
        selection = None
        if validation_images:
            starts_trained = _starts_trained(method, dimensions)
            selection = Selection(train.validation, validation_images, seed, train.checkpoints(), starts_trained)
            if len(selection.steps) == 1:  # with no choice, the validation images are not embedded
                selection = None
        return cls(
            model,
            machine,
            images,
            sampler,
            train,
            train.episodes,
            train.augment,
            selection,
            (),
            train.episodes_per_step,
        )

    @classmethod
    def on_batches(
        cls,
        method: Method,
        dimensions: Dimensions,
        machine: Machine,
        seed: int,
        images: Rows,
        validation_images: Rows | None = None,
        teacher: dict[str, Tensor] | None = None,
    ) -> Self:
        """Pre-train a method's backbone on plain batches. For distillation, `teacher` is the generation before.

        The other arguments are those of `on_episodes`.
        """
        pretrain = method.train.pretrain
        assert pretrain
        model: PretrainingModel
        own_seed = seed
        if pretrain.distillation:
            assert teacher
            own_seed = randomness.stream("student", seed, pretrain.distillation.generations)
            model = Student(method, dimensions, own_seed, machine, teacher)
        else:
            model = PretrainingModel(method, dimensions, seed, machine.torch_device)
        sampler = BatchSampler(images.counts, pretrain.batch, randomness.stream("pretrain", own_seed))
        steps = pretrain.steps(len(images.values))
        selection = None
        if validation_images and pretrain.validation:
            starts_trained = starts.comes_with_weights(model.backbone.settings, dimensions)
            checkpoints = pretrain.validation.checkpoints(steps)
            selection = Selection(pretrain.validation, validation_images, seed, checkpoints, starts_trained)
        return cls(model, machine, images, sampler, pretrain, steps, pretrain.augment, selection, pretrain.sizes)

    @property
    def step(self) -> int:
        return len(self.history.losses)

    def advance(self, until: int) -> Iterator[int]:
        """Train up to the step `until`, which must be a checkpoint if there is a selection.

        Yields the number of steps in each block, and 0 after each validation.
        """
        size = self.loop.episodes_per_step
        block = size * max(1, _PIXELS_IN_A_BLOCK[self.machine.device] // (size * self.pixels_in_a_step))
        points = self.selection.steps[len(self.history.validation) :] if self.selection else [until]
        for point in points:
            if point > until:
                break
            while self.step < point:
                steps = min(block, point - self.step, self._take_the_next_size())
                self.model.train()
                self.history.losses += self.loop.run(self.step, self.step + steps, self.loss)
                yield steps
            if self.selection:
                self._validate(self.selection)
                yield 0
            else:
                self.history.best_weights = self.model.weights("joint")

    def _take_the_next_size(self) -> int:
        """Set the side of the images for the coming step. Returns the number of steps for which it holds."""
        phase = self.step * len(self.sizes) // self.loop.steps
        if self.side != self.sizes[phase] and isinstance(self.loop.backward, Replay):
            self.loop.backward.start_again()
        self.side = self.sizes[phase]
        return math.ceil((phase + 1) * self.loop.steps / len(self.sizes)) - self.step

    def loss(self, episode: Episodes, seed: Tensor | int) -> Tensor:
        pixels = self.images.take(episode.rows())
        images = self._prepare(pixels, chances(len(pixels), seed, pixels.device), self.side)
        return self.model.training_loss(images, episode, self._embed)

    def _validate(self, selection: Selection) -> None:
        test, metric = selection.settings.test()
        features = embed(self.model, selection.images, self.machine)
        values = evaluate(self.model, features, test, randomness.stream("checkpoint", selection.seed), threshold=0.0)
        self.history.validation.append((self.step, float(values[metric].mean())))
        if self.history.chosen_episode == self.step:
            self.history.best_weights = self.model.weights("joint")
            self.best_features = features

    def state_dict(self) -> dict[str, Any]:
        return {
            "model": self.model.state_dict(),
            "optimizer": self.loop.optimizer.state,
            "history": vars(self.history),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.model.load_state_dict(state["model"])
        self.loop.optimizer.state = state["optimizer"]
        self.history = History(**state["history"])
