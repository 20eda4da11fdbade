"""Fitting parts on the frozen features of the training classes."""

from dataclasses import dataclass

from torch import Tensor

from kshot_trainables import randomness
from kshot_trainables.episodes import Episodes, Rows, Sampler
from kshot_trainables.model import Model
from kshot_trainables.optimisation import Loop, Optimisation
from kshot_trainables.parts import Part
from kshot_trainables.tasks import Shape

VERSION = 1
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
        return Rows(self.model.columns(self.embeddings.values, "vector"), self.embeddings.counts)

    @property
    def held_out(self) -> Rows:
        return Rows(self.model.columns(self.held_out_embeddings.values, "vector"), self.held_out_embeddings.counts)

    def minimise(self, part: Part, settings: Optimisation) -> None:
        def loss(episode: Episodes, _seed: int) -> Tensor:
            value = part.loss(self.model(episode.gather(self.embeddings.values)), episode)
            assert value is not None
            return getattr(part.settings, "weight", 1) * value

        sampler = Sampler(self.embeddings.counts, self.shape, randomness.stream("fit", self.seed))
        loop = Loop(part, settings, settings.episodes, sampler)
        part.train().requires_grad_(True)
        for start in range(0, settings.episodes, _STEPS_IN_A_BLOCK):
            loop.run(start, min(start + _STEPS_IN_A_BLOCK, settings.episodes), loss)
        part.eval().requires_grad_(False)


def fit(model: Model, training: Rows, held_out: Rows, shape: Shape, seed: int) -> None:
    """Fit the parts that ask for it, in slot order, so that each sees its forerunners as they will be tested."""
    model.eval().requires_grad_(False)
    frozen = _Frozen(model, training, held_out, shape, seed)
    for part in model.slots().values():
        if part.settings.fitted:
            with randomness.seeded(randomness.stream("fit", part.settings.type, seed), training.values.device):
                part.fit(frozen)
