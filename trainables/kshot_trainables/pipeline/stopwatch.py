"""Timing a stage, for the report's ranking. No key and no metric depends on it."""

import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeVar

import torch

from kshot_trainables.core.hardware import Device

T = TypeVar("T")


@dataclass
class Stopwatch:
    """Counts the CPU seconds of this process, which other programs hardly change. On a GPU it counts wall seconds."""

    device: Device
    seconds: float = 0.0  # NaN if part of the work was not timed

    def _now(self) -> float:
        if self.device == "cpu":
            return time.process_time()
        torch.cuda.synchronize()
        return time.perf_counter()

    @contextmanager
    def running(self) -> Iterator[None]:
        started = self._now()
        yield
        self.seconds += self._now() - started

    def timing(self, pieces: Iterable[T]) -> Iterator[T]:
        """Pass the pieces of some work on. What the caller does between them does not count."""
        started = self._now()
        for piece in pieces:
            self.seconds += self._now() - started
            yield piece
            started = self._now()
        self.seconds += self._now() - started
