"""FEAT's set-to-set function, which SnaTCHer runs too."""

from typing import NamedTuple

from torch import Tensor, nn

# FEAT's code trains these layers at ten times the backbone's learning rate.
_LR_FACTOR = 10.0


class Members(NamedTuple):
    """The members of sets, each field [..., M, any]."""

    vectors: Tensor
    queries: Tensor
    keys: Tensor
    outputs: Tensor


class SetAttention(nn.Module):
    """One head of self-attention, added to its input and followed by LayerNorm.

    Args:
        features: The length of each member of a set.
        width: The length of the attention's queries, keys and values.
        dropout: The share of the attention's output that is dropped in training.
    """

    def __init__(self, features: int, width: int, dropout: float) -> None:
        super().__init__()
        self.project = nn.Linear(features, 3 * width, bias=False)
        self.output = nn.Linear(width, features)
        self.dropout = nn.Dropout(dropout)
        self.norm = nn.LayerNorm(features)
        self.adam_lr_factor = _LR_FACTOR
        nn.init.normal_(self.project.weight, std=(2 / (features + width)) ** 0.5)
        # It starts by adding nothing, so a short training does not have to undo a random start first.
        nn.init.zeros_(self.output.weight)
        nn.init.zeros_(self.output.bias)

    def forward(self, members: Tensor, together: Tensor | None = None) -> Tensor:
        """Adapt each set of M `members` [..., M, D]. `together` [..., M, M] limits which attend to which."""
        return self.adapt(self.prepare(members), together)

    def prepare(self, vectors: Tensor) -> Members:
        """All that does not depend on a member's set. The attention sums to 1, so the output layer can go first."""
        queries, keys, values = self.project(vectors).chunk(3, -1)
        return Members(vectors, queries, keys, self.output(values))

    def adapt(self, members: Members, together: Tensor | None = None) -> Tensor:
        scores = members.queries @ members.keys.mT / members.keys.shape[-1] ** 0.5
        if together is not None:
            scores = scores.where(together, -float("inf"))
        return self.norm(members.vectors + self.dropout(scores.softmax(-1) @ members.outputs))
