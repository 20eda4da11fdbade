"""Muon (Jordan et al. 2024): momentum that is made orthogonal, so that every direction of a layer learns as fast.

"Muon: An optimizer for hidden layers in neural networks", https://kellerjordan.github.io/posts/muon/

`torch.optim.Muon` takes the same direction, but refuses convolutions, and computes in bf16, which is slow on a CPU
without it. The size of a step differs too. Here it is a share of the layer's norm, and the layer keeps that norm. So
one learning rate suits layers of every size and scale, and they need no weight decay.
"""

import torch
from torch import Tensor, nn

_ITERATIONS = 5
_COEFFICIENTS = (3.4445, -4.7750, 2.0315)  # the authors', which raise small singular values fastest
_TINY = 1e-20


def weights_of(network: nn.Module) -> list[Tensor]:
    """The weights of convolutions and linear layers, but for any that start at zero, and so have no norm to keep."""
    layers = [layer for layer in network.modules() if isinstance(layer, nn.Conv2d | nn.Linear)]
    return [layer.weight for layer in layers if layer.weight.any()]


def orthogonalised(matrix: Tensor) -> Tensor:
    """The matrix with its singular values moved near to 1, by Newton-Schulz iterations."""
    if len(matrix) > matrix.shape[1]:
        return orthogonalised(matrix.T).T
    linear, cubic, quintic = _COEFFICIENTS
    matrix = matrix / matrix.norm().clamp(min=_TINY)
    for _ in range(_ITERATIONS):
        gram = matrix @ matrix.T
        polynomial = torch.addmm(gram, gram, gram, beta=cubic, alpha=quintic)
        matrix = torch.addmm(matrix, polynomial, matrix, beta=linear)
    return matrix


def step(weight: Tensor, gradient: Tensor, velocity: Tensor, lr: float, momentum: float) -> None:
    """Change one layer's `weight` and its `velocity` in place, with Nesterov's momentum."""
    velocity.mul_(momentum).add_(gradient)
    direction = orthogonalised(gradient.add(velocity, alpha=momentum).flatten(1)).reshape(weight.shape)
    norm = weight.norm()
    weight -= direction * (lr * norm / direction.norm().clamp(min=_TINY))
    weight *= norm / weight.norm()
