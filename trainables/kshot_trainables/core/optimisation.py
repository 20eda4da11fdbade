"""The one training loop. It serves the backbone on images and the frozen parts on features."""

import math
from collections.abc import Callable, Iterable
from functools import partial
from typing import Annotated, Any, ClassVar, Literal, Self

import torch
from pydantic import BeforeValidator, Field, model_validator
from torch import Tensor, nn

from kshot_trainables.core import muon, randomness
from kshot_trainables.core.episodes import BatchSampler, Episodes, Sampler
from kshot_trainables.core.fused_optimiser import Algorithm, FusedOptimiser
from kshot_trainables.core.settings import ConfigError, Count, NonNegative, Positive, Settings, Share, Whole

VERSION = 1

# Of one episode and a seed for whatever else is random in its step. In a CUDA graph, the seed is a tensor.
LossOf = Callable[[Episodes, Any], Tensor]
Backward = Callable[[LossOf, Episodes, Any], Tensor]


class Diverged(ArithmeticError):
    """The numbers stopped being finite. Running the same settings again would end the same way."""


class Schedule(Settings):
    """How the learning rate changes over a training."""

    type: Literal["cosine", "linear", "constant", "step"] = "cosine"
    """`cosine` and `linear` lower the learning rate to 0, `step` lowers it at intervals, and `constant` keeps it."""
    warmup: Annotated[Share, Field(lt=1)] = 0.0
    """The share of the steps in which the rate first rises evenly from 0. `cosine` and `linear` span the rest."""
    every: Count | None = None
    """For `step`, the number of steps between two drops of the rate, 2000 by default."""
    factor: Share | None = None
    """For `step`, what the rate is multiplied by at each drop, 0.5 by default."""

    @model_validator(mode="before")
    @classmethod
    def _step_settings(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        if given.get("type") == "step":
            stated = {key: value for key, value in given.items() if value is not None}
            return {"every": 2000, "factor": 0.5} | stated
        for key in ("every", "factor"):
            if given.get(key) is not None:
                raise ConfigError("only the step schedule has this setting. Add type: step, or remove it.", key)
        return given

    def scale(self, step: int, steps: int) -> float:
        """What the learning rate is multiplied by at `step`, in a training of `steps`."""
        rising = math.floor(self.warmup * steps)
        if step < rising:
            return (step + 1) / rising
        if self.every is not None and self.factor is not None:
            return self.factor ** (step // self.every)
        if self.type == "cosine":
            return (1 + math.cos(math.pi * (step - rising) / (steps - rising))) / 2
        if self.type == "linear":
            return (steps - step) / (steps - rising)
        return 1.0


def _a_name_is_the_type(given: Any) -> Any:
    return {"type": given} if isinstance(given, str) else given


class Optimiser(Settings):
    trains_a_backbone: ClassVar[bool] = False

    optimizer: Algorithm = "adam"
    """`adam`, `adamw`, `sgd`, or `nesterov`, which is SGD with Nesterov's momentum. A backbone may also have `muon`,
    which trains its and its branches' convolutions and linear layers, and leaves all other weights to AdamW."""
    lr: Positive = 1e-3
    """The learning rate, before the schedule changes it. Muon's is the share of its norm by which a layer moves in a
    step: about 0.05 from a random start."""
    adamw_lr: Positive | None = None
    """For `muon`, the learning rate of the weights that AdamW trains. By default it is `lr`."""
    momentum: Annotated[Share, Field(lt=1)] = 0.9
    """The momentum of SGD or Muon, or Adam's β₁."""
    weight_decay: NonNegative = 0.0
    """The strength of the L2 penalty. AdamW shrinks the weights by this times its learning rate instead, and spares
    biases and scales. Muon's layers keep their norms."""
    schedule: Annotated[Schedule, BeforeValidator(_a_name_is_the_type)] = Schedule()
    """How the learning rate changes: `cosine`, `linear`, `constant`, or settings such as
    `{type: step, every: 2000, factor: 0.5}`."""

    @model_validator(mode="after")
    def _suits_the_algorithm(self) -> Self:
        if self.optimizer == "muon" and not self.trains_a_backbone:
            raise ConfigError("muon trains a backbone's layers, and here they are frozen. Use adamw.", "optimizer")
        if self.optimizer == "nesterov" and not self.momentum:
            raise ConfigError("nesterov needs a momentum. Raise it, or use sgd.", "momentum")
        if self.adamw_lr and self.optimizer != "muon":
            message = (
                f"this goes with muon, and {self.optimizer} trains all weights at lr. Set it to null, and check lr."
            )
            raise ConfigError(message, "adamw_lr")
        return self


class Optimisation(Optimiser):
    episodes: Annotated[Whole, Field(ge=0)] = 2000
    """The number of training episodes."""


def _backward(optimizer: FusedOptimiser, loss_of: LossOf, episodes: Episodes, seed: int | Tensor) -> Tensor:
    """The gradient of the episodes' mean loss. They run one at a time, so each has its own batch statistics."""
    optimizer.zero_grad()
    count = len(episodes.query)
    shares = []
    for number in range(count):
        share = loss_of(episodes[number : number + 1], seed + number) / count
        share.backward()
        shares.append(share.detach())
    return torch.stack(shares).sum()


class Loop:
    """Trains on episodes. A step depends on the weights and its number alone, however the steps are grouped.

    Args:
        module: Its parameters are trained.
        settings: The optimiser and the schedule.
        steps: The episodes in the whole training, which the schedule spans.
        sampler: Draws the episode of each step.
        hidden: The networks within `module` whose layers Muon may train.
        episodes_per_step: How many episodes share one update of the weights.
    """

    def __init__(
        self,
        module: nn.Module,
        settings: Optimiser,
        steps: int,
        sampler: Sampler | BatchSampler,
        hidden: Iterable[nn.Module] = (),
        episodes_per_step: int = 1,
    ) -> None:
        self.settings = settings
        self.steps = steps
        self.sampler = sampler
        self.episodes_per_step = episodes_per_step
        for_muon = muon.weights_of(nn.ModuleList(hidden)) if settings.optimizer == "muon" else []
        self.optimizer = FusedOptimiser(
            module,
            settings.optimizer,
            settings.momentum,
            settings.weight_decay,
            for_muon,
            adamw_lr_factor=settings.adamw_lr / settings.lr if settings.adamw_lr else 1.0,
        )
        self.backward: Backward = partial(_backward, self.optimizer)

    def run(self, start: int, stop: int, loss_of: LossOf) -> list[float]:
        """Train on episodes `start` to `stop`, both multiples of `episodes_per_step`.

        Returns the loss of each episode's step. They are read from the device only once.
        """
        episodes = self.sampler.draw(start, stop)
        size = self.episodes_per_step
        losses = []
        for first in range(start, stop, size):
            seed = randomness.stream(self.sampler.seed, first)
            with randomness.seeded(seed, episodes.query.device):
                losses += size * [self.backward(loss_of, episodes[first - start : first - start + size], seed)]
            self.optimizer.step(self.settings.lr * self.settings.schedule.scale(first // size, self.steps // size))
        values = torch.stack(losses).tolist()
        for step, value in enumerate(values, start + 1):
            if not math.isfinite(value):
                raise Diverged(f"the loss was {value} at step {step}; try a lower lr")
        return values
