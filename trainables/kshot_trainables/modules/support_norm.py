"""BatchNorm by the statistics of the support alone, so that no query reaches another's score (Bronskill et al. 2020).

Only torch's own BatchNorm2d is changed. Any other keeps its running statistics, which no query reaches either.
"""

import torch
from torch import Tensor, nn

from kshot_trainables.layers.batch_norm import scale_and_shift


class _SupportNorm(nn.Module):
    """Stands in for `norm`, and normalises a batch by its first `examples` images."""

    def __init__(self, norm: nn.BatchNorm2d, examples: int) -> None:
        super().__init__()
        self.weight = norm.weight
        self.bias = norm.bias
        self.eps = norm.eps
        self.examples = examples

    def forward(self, maps: Tensor) -> Tensor:
        variance, mean = torch.var_mean(maps[: self.examples], (0, 2, 3), correction=0)
        scale, shift = scale_and_shift(self.weight, self.bias, mean, variance, self.eps)
        return torch.addcmul(shift[:, None, None], maps, scale[:, None, None])


def _is_plain_norm(layer: nn.Module) -> bool:
    return type(layer) is nn.BatchNorm2d and layer.affine


def use_whole_batches(network: nn.Module) -> None:
    """Prepare a network for batches of nothing but the support."""
    for layer in filter(_is_plain_norm, network.modules()):
        layer.train()


def use_first_images(network: nn.Module, examples: int) -> None:
    """Prepare a network for a batch that has this many images of the support, and then the queries."""
    for parent in list(network.modules()):
        for name, layer in parent.named_children():
            if _is_plain_norm(layer):
                setattr(parent, name, _SupportNorm(layer, examples))  # type: ignore[arg-type]
