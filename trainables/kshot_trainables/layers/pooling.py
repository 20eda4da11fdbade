"""BatchNorm, a max-pool and ReLU as one step, which on a CPU runs in `kernels.pooling`."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from kshot_trainables.layers import batch_norm, dispatch


def norm_pool_relu(maps: Tensor, norm: Any, size: int) -> Tensor:
    """`relu(max_pool2d(norm(maps), size))`, for a size of 1 or 2 and maps that the kernels can take."""
    from kshot_trainables.layers.kernels import pooling

    if norm.training:
        mean, variance = pooling.moments(maps)
        batch_norm.track(norm, mean, variance, maps)
    else:
        mean = norm.running_mean.clone()  # a later step may change the originals before this one's backward pass
        variance = norm.running_var.clone()
    return _NormPoolRelu.apply(maps, norm.weight, norm.bias, mean, variance, norm.eps, norm.training, size)


class _NormPoolRelu(torch.autograd.Function):
    """In `training`, the mean and the variance are those of the maps, whose gradient then allows for that."""

    @staticmethod
    def forward(
        context: Any,
        maps: Tensor,
        weight: Tensor,
        bias: Tensor,
        mean: Tensor,
        variance: Tensor,
        eps: float,
        training: bool,
        size: int,
    ) -> Tensor:
        from kshot_trainables.layers.kernels import pooling

        context.save_for_backward(maps, weight, bias, mean, variance)
        context.eps = eps
        context.training = training
        context.size = size
        return pooling.forward(maps, size, *batch_norm.scale_and_shift(weight, bias, mean, variance, eps))

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        from kshot_trainables.layers.kernels import pooling

        maps, weight, bias, mean, variance = context.saved_tensors
        no_gradients = (None,) * 5
        if not dispatch.kernels_can_run_backward(gradient):
            running_mean, running_variance = (None, None) if context.training else (mean, variance)

            def in_torch(maps: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
                normalised = F.batch_norm(
                    maps, running_mean, running_variance, weight, bias, context.training, eps=context.eps
                )
                return F.max_pool2d(normalised, context.size).relu()

            return *dispatch.backward_in_torch(in_torch, (maps, weight, bias), gradient), *no_gradients

        scale, shift = batch_norm.scale_and_shift(weight, bias, mean, variance, context.eps)
        inverse_deviation = (variance + context.eps).rsqrt()
        bias_gradient, scale_gradient = pooling.gradient_sums(maps, gradient, context.size, scale, shift, mean)
        weight_gradient = scale_gradient * inverse_deviation
        # Through the batch's mean and variance, each value also gets offset + slope × itself.
        slope = torch.zeros_like(scale)
        offset = torch.zeros_like(scale)
        if context.training:
            count = maps[:, 0].numel()
            slope = -scale * weight_gradient * inverse_deviation / count
            offset = -scale * bias_gradient / count - slope * mean
        maps_gradient = pooling.backward(maps, gradient, context.size, scale, shift, slope, offset)
        return maps_gradient, weight_gradient, bias_gradient, *no_gradients
