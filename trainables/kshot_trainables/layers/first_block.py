"""A first block without its large activation, which would be most of a training step's memory traffic.

The convolution is linear in a patch of the image, so BatchNorm's statistics follow from the patches' moments, and the
block can run a few pixels at a time. A patch is its values in the order of a filter, and then a 1. The `kernels` are a
module with three functions:

- `gram(images)`: the sum of the patches' outer products, in float64, since a variance is a small difference of them;
- `forward(images, weight, scale, shift, dtype)`: the block's output, and which corner of each window won;
- `backward(images, gradient, corners)`: for each filter, the sum of those corners' patches, weighted by the gradient.
"""

from types import ModuleType
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from kshot_trainables.layers import batch_norm, dispatch


def first_block(images: Tensor, weight: Tensor, norm: Any, kernels: ModuleType, dtype: torch.dtype) -> Tensor:
    """`relu(max_pool2d(norm(conv2d(images, weight, padding=1)), 2))`, in `dtype`. The images get no gradient."""
    with torch.autocast(images.device.type, enabled=False):
        mean = norm.running_mean.clone()  # a later step may change the original before this one's backward pass
        variance = norm.running_var
        if norm.training:
            mean, variance = _moments(weight, kernels.gram(images))
            batch_norm.track(norm, mean, variance, images)
        scale, shift = batch_norm.scale_and_shift(norm.weight, norm.bias, mean, variance, norm.eps)
        return _Block.apply(images, weight, scale, shift, kernels, dtype)


def _moments(weight: Tensor, gram: Tensor) -> tuple[Tensor, Tensor]:
    """The mean and variance of each channel of the convolution, as functions of its weight."""
    filters = weight.flatten(1).double()
    products = filters @ gram[:-1] / gram[-1, -1]
    mean = products[:, -1]
    variance = (products[:, :-1] * filters).sum(1) - mean.square()
    return mean.to(weight.dtype), variance.clamp(min=0).to(weight.dtype)


class _Block(torch.autograd.Function):
    """relu(pool(scale × convolution + shift))."""

    @staticmethod
    def forward(
        context: Any,
        images: Tensor,
        weight: Tensor,
        scale: Tensor,
        shift: Tensor,
        kernels: ModuleType,
        dtype: torch.dtype,
    ) -> Tensor:
        maps, corners = kernels.forward(images, weight, scale, shift, dtype)
        context.save_for_backward(images, weight, scale, shift, corners)
        context.kernels = kernels
        context.is_eager_on_a_cpu = dispatch.kernels_can_run(
            images
        )  # Triton's kernels are operators, which torch traces
        return maps

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        images, weight, scale, shift, corners = context.saved_tensors
        if context.is_eager_on_a_cpu and not dispatch.kernels_can_run_backward(gradient):

            def in_torch(weight: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
                convolved = F.conv2d(images, weight, padding=1)
                return F.max_pool2d(scale[:, None, None] * convolved + shift[:, None, None], 2).relu()

            return None, *dispatch.backward_in_torch(in_torch, (weight, scale, shift), gradient), None, None

        sums = context.kernels.backward(images, gradient, corners)
        patches = sums[:-1].T.reshape(weight.shape)
        weight_gradient = patches * scale[:, None, None, None]
        scale_gradient = (patches * weight).sum((1, 2, 3))
        shift_gradient = sums[-1]
        return None, weight_gradient, scale_gradient, shift_gradient, None, None
