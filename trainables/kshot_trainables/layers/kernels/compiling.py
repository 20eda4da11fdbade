"""Compiling kernels, keeping them on disk, and calling them on tensors."""

import types
from collections.abc import Callable
from functools import cache, wraps
from pathlib import Path
from typing import Any, TypeVar

import numba
import numpy as np
import torch
from numba import extending
from numba.core.registry import cpu_target
from numpy.typing import NDArray
from torch import Tensor

from kshot_trainables.core.files import digest

Array = NDArray[Any]
F = TypeVar("F", bound=Callable[..., Any])

# Kernels allocate nothing, so they can do without Numba's reference counts, which would make each slice costly.
_OPTIONS: dict[str, Any] = {"_nrt": False, "error_model": "numpy"}

# What Numba compiles for: this CPU, unless its environment variables name another.
_CPU_NAME, CPU_FEATURES = cpu_target.target_context.codegen().magic_tuple()[1:]


def intrinsic(function: Callable[..., Any]) -> Callable[..., Any]:
    """Let kernels call LLVM instructions.

    Numba calls the function with a context and the arguments' types. It returns a signature, and a second function that
    writes the instructions.
    """
    return extending.intrinsic(function)


def subroutine(function: F) -> F:
    """Let kernels call a function."""
    return extending.register_jitable(**_OPTIONS)(function)


def inlined(function: F) -> F:
    """Let kernels call a function so short that the call would cost more than its work."""
    return extending.register_jitable(forceinline=True, **_OPTIONS)(function)


def kernel(function: Callable[..., None]) -> Callable[..., None]:
    """Turn a function of arrays and numbers into a compiled one of contiguous tensors and numbers."""

    @wraps(function)
    def call(*arguments: Tensor | float) -> None:
        values = [_as_array(value) if isinstance(value, Tensor) else value for value in arguments]
        dtypes = tuple(value.dtype for value in arguments if isinstance(value, Tensor))
        _compiled(function, dtypes)(*values)

    return call


def _as_array(tensor: Tensor) -> Array:
    assert tensor.is_contiguous()
    if tensor.dtype == torch.bfloat16:  # which NumPy lacks
        tensor = tensor.view(torch.uint16)
    return np.asarray(tensor.detach().numpy())


@cache
def _compiled(function: Callable[..., None], dtypes: tuple[torch.dtype, ...]) -> Callable[..., None]:
    """Numba names a function's cache files after it, so each variant gets a name of its own.

    Under one name, Numba would miss a change to a subroutine in another file, and two processes that compiled two
    variants at once could file one's code under the other's entry.
    """
    sources = [path.read_text(encoding="utf-8") for path in sorted(Path(__file__).parent.glob("*.py"))]
    variant = types.FunctionType(function.__code__, function.__globals__)
    variant.__qualname__ = f"{function.__name__}_{digest([*sources, _CPU_NAME, CPU_FEATURES, str(dtypes)])[:16]}"
    try:
        return numba.njit(cache=True, nogil=True, **_OPTIONS)(variant)
    except RuntimeError:  # neither this folder nor the user's cache folder can be written to
        return numba.njit(nogil=True, **_OPTIONS)(variant)
