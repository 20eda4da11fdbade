"""A training step's forward and backward pass as one CUDA graph, since small episodes are bound by kernel launches.

The optimiser stays outside. So a replayed step has the bits of an ordinary one, and a resumed run those of a whole one.
"""

import gc
import operator
import warnings
from collections.abc import Callable

import torch
from torch import Tensor, nn

from kshot_trainables.core.episodes import Episodes
from kshot_trainables.core.optimisation import Backward, LossOf

_STEPS_BEFORE_CAPTURE = 3  # the libraries set themselves up in these, which a graph cannot hold
_KNOWN_PACKAGES = ("torch", "torchvision", "kshot_trainables")


def _waits_for_the_gpu(step: Callable[[], None]) -> bool:
    """Take the step, and say whether it read a value back."""
    before = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        torch.cuda.set_sync_debug_mode("warn")
        try:
            step()
        finally:
            torch.cuda.set_sync_debug_mode(before)
    return any("called a synchronizing" in str(warning.message) for warning in caught)


def _capture(step: Callable[[], None]) -> Callable[[], None]:
    gc.collect()  # an earlier graph must not be destroyed during this one's capture
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        step()
    return graph.replay


class Replay:
    """Stands in for `backward`, for one `loss_of`. A step that cannot be captured goes on running as it is."""

    def __init__(self, backward: Backward, model: nn.Module) -> None:
        self._backward = backward
        self._model = model
        # A graph would silently freeze whatever a user's Python decides anew at each step.
        self.possible = all(type(module).__module__.split(".")[0] in _KNOWN_PACKAGES for module in model.modules())
        self.start_again()

    def start_again(self) -> None:
        """Forget the graph, as when the images change their size."""
        self._steps = 0
        self._replay: Callable[[], None] | None = None

    def __call__(self, loss_of: LossOf, episode: Episodes, seed: int) -> Tensor:
        if not self._steps:
            self._episode = episode.copy()
            self._seed = episode.query.new_zeros(())
        for fixed, given in zip(vars(self._episode).values(), vars(episode).values(), strict=True):
            fixed.copy_(given)
        self._seed.fill_(seed)
        self._steps += 1

        def step() -> None:
            self._loss = self._backward(loss_of, self._episode, self._seed)

        if not self.possible or self._steps < _STEPS_BEFORE_CAPTURE:
            step()
        elif self._steps == _STEPS_BEFORE_CAPTURE:
            # A graph would go on reading the memory of a buffer that a step replaces, after it has been freed.
            buffers = list(self._model.buffers())
            waits = _waits_for_the_gpu(step)
            keeps_its_buffers = all(map(operator.is_, buffers, self._model.buffers()))
            self.possible = keeps_its_buffers and not waits
        else:
            self._replay = self._replay or _capture(step)
            self._replay()
        return self._loss.clone()
