"""When a layer runs in Numba's kernels. In every other case it runs in torch's own operations."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

import torch
from torch import Tensor, nn
from torch.autograd import forward_ad

LANES = 32  # the channels that a kernel takes at a time

_kernels_are_off = ContextVar("kernels_are_off", default=False)


@contextmanager
def without_kernels() -> Iterator[None]:
    """Run layers in torch's own operations, for a pass so small that it would not repay importing Numba."""
    token = _kernels_are_off.set(True)
    try:
        yield
    finally:
        _kernels_are_off.reset(token)


def maps_dtype() -> torch.dtype:
    """The type of a convolution's output on a CPU, if its weights are in float32."""
    return torch.get_autocast_dtype("cpu") if torch.is_autocast_enabled("cpu") else torch.float32


def kernels_can_run(maps: Tensor, *weights: Tensor) -> bool:
    """Whether the kernels can take a batch of maps, and a layer's weights."""
    if not _are_plain_arrays(maps, *weights) or _kernels_are_off.get() or maps.dim() != 4 or maps.numel() == 0:
        return False
    return (
        maps_dtype() in (torch.float32, torch.bfloat16)
        and maps.dtype in (torch.float32, maps_dtype())
        and all(weight.dtype == torch.float32 for weight in weights)
    )


def kernels_can_run_backward(gradient: Tensor) -> bool:
    """False in a backward pass that is itself differentiated, batched or traced."""
    return not torch.is_grad_enabled() and _are_plain_arrays(gradient)


def _are_plain_arrays(*tensors: Tensor) -> bool:
    """A kernel reads and writes memory unseen by torch, so nothing may be tracing or transforming the operations."""
    if torch.compiler.is_compiling() or torch._C._is_tracing():
        return False
    if torch._C._are_functorch_transforms_active() or torch._C._len_torch_dispatch_stack():
        return False
    return all(
        type(tensor) in (Tensor, nn.Parameter)
        and tensor.is_cpu
        and torch._C._has_storage(tensor)
        and forward_ad.unpack_dual(tensor).tangent is None
        for tensor in tensors
    )


def backward_in_torch(layer: Callable[..., Tensor], inputs: Sequence[Tensor], gradient: Tensor) -> tuple[Tensor, ...]:
    """The gradient for each input, from running `layer(*inputs)` again in float32. It can be differentiated in turn."""
    with torch.autocast("cpu", enabled=False):
        _, pull_back = torch.func.vjp(layer, *(tensor.float() for tensor in inputs))[:2]
        return pull_back(gradient.float())
