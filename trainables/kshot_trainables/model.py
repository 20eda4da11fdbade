"""The one model. A method is a choice of parts for its slots, never a subclass."""

from dataclasses import replace
from functools import cached_property
from typing import Literal

import torch
from torch import Tensor, nn

from kshot_trainables import catalogue, randomness
from kshot_trainables.episodes import Episodes, Inputs
from kshot_trainables.method import Method
from kshot_trainables.parts import Backbone, Dimensions, Part, Verdict

Learned = Literal["joint", "fitted"]


class Model(nn.Module):
    def __init__(self, method: Method, dimensions: Dimensions, seed: int, device: torch.device) -> None:
        super().__init__()
        self.parts = nn.ModuleDict()
        for kind, settings in method.parts():
            slot = f"loss_{settings.type}" if kind == "loss" else kind
            # A seed for each slot: within one seed, all methods start from the same backbone.
            with randomness.seeded(randomness.stream("weights", slot, seed), torch.device("cpu")):
                part = self.parts[slot] = catalogue.lookup(kind, settings.type)(settings, dimensions)
            if isinstance(part, Backbone):
                dimensions = replace(dimensions, features=part.features)
        self.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def slots(self) -> dict[str, Part]:
        return {slot: part for slot, part in self.parts.items() if isinstance(part, Part)}

    def weights(self, learned: Learned) -> dict[str, Tensor]:
        """A copy of the state of the parts that learn in one stage, named `slot.name`."""
        return {name: value.clone() for name, value in self._learning(learned).state_dict().items()}

    def load_weights(self, learned: Learned, weights: dict[str, Tensor]) -> None:
        self._learning(learned).load_state_dict(weights)

    def _learning(self, learned: Learned) -> nn.ModuleDict:
        return nn.ModuleDict({slot: p for slot, p in self.slots().items() if getattr(p.settings, learned)})

    def forward(self, inputs: Inputs) -> "LazyOutputs":
        return LazyOutputs(self.parts, inputs)

    def loss(self, inputs: Inputs, truth: Episodes) -> Tensor:
        outputs = self(inputs)
        losses = [part.loss(outputs, truth) for part in self.slots().values()]
        return torch.stack([loss for loss in losses if loss is not None]).sum()


class LazyOutputs:
    """Runs each slot when its output is first read, so a task or a loss pays only for what it uses."""

    def __init__(self, parts: nn.ModuleDict, inputs: Inputs) -> None:
        self.parts, self.inputs = parts, inputs

    @cached_property
    def prototypes(self) -> Tensor:
        return self.parts["prototypes"](self.inputs)

    @cached_property
    def logits(self) -> Tensor:
        return self.parts["head"](self)

    @cached_property
    def verdict(self) -> Verdict:
        return self.parts["rejector"](self)
