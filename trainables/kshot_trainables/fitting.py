"""Fitting parts on the frozen features of the training classes."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from torch import Tensor, nn

from kshot_trainables import randomness
from kshot_trainables.episodes import Episodes, Rows, Sampler
from kshot_trainables.model import Model
from kshot_trainables.optimisation import Loop, Optimisation
from kshot_trainables.parts import Outputs, Part
from kshot_trainables.tasks import Shape

VERSION = 2
_STEPS_IN_A_BLOCK = 200


@dataclass(frozen=True)
class _Frozen:
    model: Model
    embeddings: Rows
    held_out_embeddings: Rows
    shape: Shape
    seed: int

    @property
    def training(self) -> Rows:
        return self.model.vectors(self.embeddings)

    @property
    def held_out(self) -> Rows:
        return self.model.vectors(self.held_out_embeddings)

    def outputs(self, episodes: Episodes) -> Outputs:
        return self.model(episodes.gather(self.embeddings))

    def minimise(
        self,
        module: nn.Module,
        loss: Callable[[Episodes, int], Tensor],
        settings: Optimisation,
        shape: Shape,
        fewest: int = 0,
    ) -> None:
        sampler = Sampler(self.embeddings.counts, shape, randomness.stream("fit", self.seed), fewest)
        loop = Loop(module, settings, settings.episodes, sampler)
        module.train().requires_grad_(True)
        for start in range(0, settings.episodes, _STEPS_IN_A_BLOCK):
            loop.run(start, min(start + _STEPS_IN_A_BLOCK, settings.episodes), loss)
        module.eval().requires_grad_(False)


def fit(model: Model, training: Rows, held_out: Rows, shape: Shape, seed: int) -> None:
    """Fit the parts that ask for it. An augmenter learns through the head, so prototypes and head go first."""
    model.eval().requires_grad_(False)
    frozen, parts = _Frozen(model, replace(training, first_class=0), held_out, shape, seed), model.slots()
    for slot in sorted(parts, key=lambda slot: slot in ("augmenter", "rejector")):
        part = parts[slot]
        reads_generated = slot == "augmenter" or (slot == "rejector" and part.settings.reads_generated)
        model.augments = "augmenter" in parts and reads_generated
        if part.settings.fitted:
            with randomness.seeded(randomness.stream("fit", part.settings.type, seed), training.counts.device):
                before = dict(vars(part))
                part.fit(frozen)
            _refuse_what_is_not_stored(part, before)
    model.augments = "augmenter" in parts


def _refuse_what_is_not_stored(part: Part, before: dict[str, object]) -> None:
    """A later run takes a user's part from its state_dict, and would silently use it unfitted."""
    if part.fit.__module__.startswith("kshot_trainables."):
        return
    if lost := [name for name, value in vars(part).items() if value is not before.get(name) and name != "training"]:
        raise TypeError(
            f"the fit of {part.settings.type} sets {', '.join(lost)}, which would not be stored. Declare it in "
            "__init__ with register_buffer"
        )
