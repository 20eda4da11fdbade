"""Reading the arrays, lists and text in a pickle without running any of it.

A pickle calls whatever it names. Here the few names that plain data needs lead to stand-ins, and the rest are refused.
Even NumPy's own constructors are kept from it: with an array of objects they would follow pointers from the file.
"""

import pickle
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kshot_trainables.data import damage
from kshot_trainables.settings import Refusal


class _Forbidden(Exception):
    pass


def text(value: Any) -> str:
    """Python 2 wrote its strings as bytes."""
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


class _Type:
    def __init__(self, code: Any) -> None:
        if not re.fullmatch(r"[biufSUO][0-9]+", text(code)):
            raise _Forbidden(f"an array of {text(code)}")
        self.code, self.order = text(code), "<"

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.order = ">" if text(state[1]) == ">" else "<"

    def array(self, content: Any, shape: Any, order: Any = "C") -> NDArray[Any]:
        return np.frombuffer(content, self.order + self.code).reshape(shape, order=order)  # it never makes objects


class _Array:
    value: Any = None

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        *_, shape, kind, fortran, content = state
        self.value = content if isinstance(content, list) else kind.array(content, shape, "F" if fortran else "C")


def _from_buffer(content: Any, kind: _Type, shape: Any, order: Any, axes: Any = None) -> NDArray[Any]:
    """With `axes`, it is a transposed array, saved as it lay in memory."""
    return kind.array(content, shape, order) if axes is None else kind.array(content, shape).transpose(axes)


_STAND_INS: dict[tuple[str, str], Callable[..., Any]] = {
    ("numpy", "dtype"): lambda code, *_: _Type(code),
    ("numpy", "ndarray"): lambda: None,
    ("numpy.core.multiarray", "_reconstruct"): lambda *_: _Array(),
    ("numpy.core.multiarray", "scalar"): lambda kind, content: kind.array(content, ()).item(),
    ("numpy.core.numeric", "_frombuffer"): _from_buffer,
    ("_codecs", "encode"): lambda content, _: str.encode(content, "latin-1"),
    ("collections", "OrderedDict"): lambda pairs=(): dict(pairs),
    ("collections", "defaultdict"): lambda *_: {},
    ("builtins", "list"): lambda: [],
    ("builtins", "bytes"): lambda: b"",
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        known = module.replace("numpy._core", "numpy.core").replace("__builtin__", "builtins"), name
        if known not in _STAND_INS:
            raise _Forbidden(f"{module}.{name}")
        return lambda *arguments: _STAND_INS[known](*arguments)  # a new one, since a pickle can set attributes


def _plain(value: Any, depth: int = 3) -> Any:
    value = value.value if isinstance(value, _Array) else value
    if isinstance(value, dict) and depth:
        return {text(key): _plain(item, depth - 1) for key, item in value.items()}
    if isinstance(value, list | tuple) and depth:
        return [_plain(item, 0) for item in value]
    return value


def load(path: Path) -> Any:
    """The keys of its dictionaries become text."""
    damage.refuse_beyond_memory(path, "Free some, or use a copy in class folders.")
    try:
        with path.open("rb") as file:
            return _plain(_Unpickler(file, encoding="bytes").load())
    except _Forbidden as error:
        raise Refusal(
            f"{path} asks for {str(error)[:100]!r}, which is more than arrays, lists and text. kshot runs no code from "
            "a pickle: use another copy.",
            "path",
        ) from None
    except Exception as error:  # a damaged pickle can raise anything
        raise damage.unreadable(path, error) from None
