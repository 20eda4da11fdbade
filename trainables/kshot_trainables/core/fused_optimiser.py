"""The optimisers, through the functions behind torch's optimiser classes.

The classes give the same bits, but they import torch's compiler, which costs every worker more than a second.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import Literal, NamedTuple

import torch
from torch import Tensor, nn
from torch.optim.adam import adam
from torch.optim.sgd import sgd

from kshot_trainables.core import muon

Algorithm = Literal["adam", "adamw", "sgd", "nesterov", "muon"]

_BETA_BESIDE_MUON = 0.9


class _Rule(NamedTuple):
    """How one parameter is updated."""

    algorithm: Algorithm
    lr_factor: float
    momentum: float
    weight_decay: float


class FusedOptimiser:
    """A layer may scale Adam's and AdamW's learning rate for its weights, with an attribute `adam_lr_factor`.

    Args:
        module: Its parameters are trained.
        name: The algorithm.
        momentum: The momentum, or Adam's β₁.
        weight_decay: The strength of the L2 penalty, or of AdamW's decay.
        for_muon: The weights that Muon trains. AdamW trains the others.
        adamw_lr_factor: Beside Muon, AdamW's learning rate as a multiple of Muon's.
    """

    def __init__(
        self,
        module: nn.Module,
        name: Algorithm,
        momentum: float,
        weight_decay: float,
        for_muon: Iterable[Tensor] = (),
        adamw_lr_factor: float = 1.0,
    ) -> None:
        rule = _Rule(name, 1.0, momentum, weight_decay)
        if name == "muon":
            rule = _Rule("adamw", adamw_lr_factor, _BETA_BESIDE_MUON, weight_decay)
        self._rules = _rules_of(module, rule)
        for weight in for_muon:
            self._rules[weight] = _Rule("muon", 1.0, momentum, 0.0)
        self._parameters = list(self._rules)
        # By the parameter's position, from its first gradient on. A checkpoint saves and restores this.
        self.state: dict[int, dict[str, Tensor]] = {}

    def zero_grad(self) -> None:
        for parameter in self._parameters:
            parameter.grad = None

    @torch.no_grad()
    def step(self, lr: float) -> None:
        """Update each parameter that has a gradient."""
        by_rule = defaultdict(list)
        for position, parameter in enumerate(self._parameters):
            if parameter.grad is None:
                continue
            if position not in self.state:
                self.state[position] = self._first_state(parameter)
            by_rule[self._rules[parameter]].append(position)
        for rule, positions in by_rule.items():
            self._update(rule, positions, lr * rule.lr_factor)

    def _first_state(self, parameter: Tensor) -> dict[str, Tensor]:
        state = {"mean": torch.zeros_like(parameter)}
        if self._rules[parameter].algorithm in ("adam", "adamw"):
            state["square"] = torch.zeros_like(parameter)
            state["steps"] = torch.zeros((), dtype=torch.float32, device=parameter.device)
        return state

    def _update(self, rule: _Rule, positions: list[int], lr: float) -> None:
        parameters = [self._parameters[position] for position in positions]
        gradients = [parameter.grad for parameter in parameters if parameter.grad is not None]
        states = [self.state[position] for position in positions]
        if rule.algorithm == "muon":
            for parameter, gradient, state in zip(parameters, gradients, states, strict=True):
                muon.step(parameter, gradient, state["mean"], lr, rule.momentum)
        elif rule.algorithm in ("sgd", "nesterov"):
            sgd(
                parameters,
                gradients,
                [state["mean"] for state in states],
                fused=True,
                lr=lr,
                momentum=rule.momentum,
                weight_decay=rule.weight_decay,
                dampening=0,
                nesterov=rule.algorithm == "nesterov",
                maximize=False,
            )
        else:
            adam(
                parameters,
                gradients,
                exp_avgs=[state["mean"] for state in states],
                exp_avg_sqs=[state["square"] for state in states],
                max_exp_avg_sqs=[],
                state_steps=[state["steps"] for state in states],
                fused=True,
                lr=lr,
                beta1=rule.momentum,
                beta2=0.999,
                eps=1e-8,
                weight_decay=rule.weight_decay,
                decoupled_weight_decay=rule.algorithm == "adamw",
                amsgrad=False,
                maximize=False,
            )


def _rules_of(module: nn.Module, usual: _Rule) -> dict[Tensor, _Rule]:
    """The usual rule for each parameter, with the exceptions that Adam and AdamW make."""
    rules: dict[Tensor, _Rule] = dict.fromkeys(module.parameters(), usual)
    for layer in module.modules():
        if usual.algorithm in ("adam", "adamw") and hasattr(layer, "adam_lr_factor"):
            scaled = usual._replace(lr_factor=usual.lr_factor * float(layer.adam_lr_factor))  # type: ignore[arg-type]
            rules |= dict.fromkeys(layer.parameters(), scaled)
    for parameter, rule in rules.items():
        is_bias_or_scale = parameter.ndim < 2
        if rule.algorithm == "adamw" and is_bias_or_scale:
            rules[parameter] = rule._replace(weight_decay=0.0)
    return rules
