"""Random numbers addressed by name and position instead of drawn in sequence.

Draw *i* of a stream is a hash (SplitMix64) of the stream's name and *i*. It is the same on every device and
in every batch, and a resumed run has no generator state to restore.
"""

import math
import random
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor

from kshot_trainables.core.files import digest

Rng = Any  # one of these:
GENERATORS = (np.random.Generator, np.random.RandomState, random.Random, torch.Generator)

# The generators in users' modules and layers, by their owner, each with a draw that stands for its own seed.
_users_rngs: WeakKeyDictionary[object, list[tuple[Rng, float]]] = WeakKeyDictionary()

_GOLDEN_GAMMA = 0x9E3779B97F4A7C15 - 2**64
_MULTIPLIERS = (0xBF58476D1CE4E5B9 - 2**64, 0x94D049BB133111EB - 2**64)


def stream(*name: str | int) -> int:
    """The 60-bit seed of a named stream."""
    return int(digest(*name)[:15], 16)


def _shift(bits: Tensor, by: int) -> Tensor:
    return (bits >> by) & ((1 << 64 - by) - 1)  # torch shifts int64 arithmetically: clear the sign's copies


def at(seed: Tensor | int, position: Tensor) -> Tensor:
    """The 64-bit draw at each `position` of the stream with this `seed`."""
    bits = seed + (position + 1) * _GOLDEN_GAMMA
    bits = (bits ^ _shift(bits, 30)) * _MULTIPLIERS[0]
    bits = (bits ^ _shift(bits, 27)) * _MULTIPLIERS[1]
    return bits ^ _shift(bits, 31)


def draws(seed: Tensor | int, start: int, stop: int, device: torch.device) -> Tensor:
    """Draws `start` to `stop` of a stream, 64 bits each."""
    return at(seed, torch.arange(start, stop, device=device))


def branch(bits: Tensor, count: int) -> Tensor:
    """[...] -> [..., count]: the first draws of the stream that each value seeds."""
    return at(bits[..., None], torch.arange(count, device=bits.device))


def uniform(bits: Tensor) -> Tensor:
    """Turn draws into floats in [0, 1)."""
    return _shift(bits, 40).float() / 2**24


def normal(bits: Tensor) -> Tensor:
    """Turn draws into standard normal floats."""
    # Shifted half a step, so that the draws are symmetric and never reach ±1.
    return math.sqrt(2) * (2 * uniform(bits) - 1 + 2**-24).erfinv()


def distinct(bits: Tensor, size: Tensor | int, count: int) -> Tensor:
    """[...] -> [..., count] distinct integers below `size`, uniform over ordered samples.

    A larger `count` extends the sample. Picks after the first `size` mean nothing. The cost does not depend on `size`.
    """
    # Pick j is a rank among the values not yet taken (a Lehmer code); decoding steps over the taken ones.
    picks = _shift(branch(bits, count), 1) % (size - torch.arange(count, device=bits.device)).clamp(min=1)
    for j in reversed(range(count - 1)):
        picks[..., j + 1 :] += picks[..., j + 1 :] >= picks[..., j, None]
    return picks


def permutations(bits: Tensor, size: int) -> Tensor:
    """[...] -> [..., size]: for each value, the integers below `size` in the random order that it seeds."""
    return branch(bits, size).argsort(-1)


def take_over_generators(owner: object) -> None:
    """Have `seeded` also seed the generators that a user's module or layer keeps.

    Otherwise their draws would depend on which runs and tests came before. The seed that each was given still counts.
    """
    rngs = [value for value in vars(owner).values() if isinstance(value, GENERATORS)]
    if rngs:
        _users_rngs[owner] = [(rng, _next_draw(rng)) for rng in rngs]


def _next_draw(rng: Rng) -> float:
    if isinstance(rng, torch.Generator):
        return torch.rand((), generator=rng, device=rng.device).item()
    return float(rng.random())


def _seed(rng: Rng, seed: int) -> None:
    if isinstance(rng, torch.Generator):
        rng.manual_seed(seed)
    elif isinstance(rng, np.random.Generator):
        rng.bit_generator.state = type(rng.bit_generator)(seed).state
    else:
        rng.seed(seed % 2**32)


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Seed the generators of Python, NumPy and torch, and put the caller's states back afterwards."""
    on_gpu = device.type == "cuda"
    for rngs in list(_users_rngs.values()):
        for rng, own_draw in rngs:
            _seed(rng, stream(seed, str(own_draw)))
    with ExitStack() as undo:
        undo.callback(random.setstate, random.getstate())
        random.seed(seed)

        undo.callback(np.random.set_state, np.random.get_state(legacy=False))
        np.random.seed(seed % 2**32)
        # np.random.default_rng() takes its seed from this function, which would ask the operating system.
        entropy = vars(np.random.bit_generator)
        undo.callback(entropy.update, randbits=entropy["randbits"])
        entropy["randbits"] = random.getrandbits

        undo.enter_context(torch.random.fork_rng(devices=[device] if on_gpu else []))
        torch.default_generator.manual_seed(seed)
        if on_gpu:
            torch.cuda.manual_seed(seed)
        yield
