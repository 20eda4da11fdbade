import torch
from torch import Tensor

from kshot_trainables.core.settings import Count, NonNegative
from kshot_trainables.modules.distances import squared_distances_of_directions
from kshot_trainables.modules.normaliser import NormalisingPart, TransductiveHeadSettings
from kshot_trainables.modules.rectification import rectified_prototypes
from kshot_trainables.modules.span import class_means
from kshot_trainables.parts import Head, Outputs

_QUERIES_IN_A_BATCH = 1024  # a prediction may have very many


class LaplacianShot(NormalisingPart, Head):
    """LaplacianShot: a query takes the nearest prototype, but leans to its neighbours' classes (Ziko et al. 2020).

    Paper: Ziko et al. (2020), "Laplacian Regularized Few-Shot Learning".
    https://arxiv.org/abs/2006.15486
    """

    class Settings(TransductiveHeadSettings):
        neighbours: Count = 2
        """How many other queries each query follows. The paper's code counts the query too, so its 3 is this 2."""
        smoothness: NonNegative = 0.7
        """The paper's λ: the weight of each neighbour's probabilities, beside the squared distance."""
        rounds: Count = 20
        """How often the probabilities are updated."""
        rectify: bool = True
        """Whether the prototypes are those of `bd_cspn`, or the plain means."""

    settings: Settings

    def forward(self, outputs: Outputs) -> Tensor:
        inputs = self.normaliser(outputs.inputs)
        prototypes = rectified_prototypes(inputs) if self.settings.rectify else class_means(inputs)
        # [E, N, Q], since a softmax over a short last axis is several times slower.
        nearness = -squared_distances_of_directions(inputs.query, prototypes).mT.contiguous()
        neighbours = _nearest_others(inputs.query, self.settings.neighbours)
        columns = neighbours.flatten(1)[:, None].expand(-1, nearness.shape[1], -1)
        logits = nearness
        for _ in range(self.settings.rounds):
            votes = logits.softmax(1).gather(2, columns).unflatten(2, neighbours.shape[1:]).sum(2)
            logits = nearness + self.settings.smoothness * votes
        return logits.mT


@torch.no_grad()
def _nearest_others(query: Tensor, count: int) -> Tensor:
    """[E, count, Q]: the places of each query's nearest other queries, which all have length 1."""
    count = min(count, query.shape[1] - 1)
    found = []
    for number, some in enumerate(query.split(_QUERIES_IN_A_BATCH, 1)):
        cosines = some @ query.mT
        cosines.diagonal(number * _QUERIES_IN_A_BATCH, 1, 2).fill_(-torch.inf)
        found.append(cosines.topk(count).indices)
    return torch.cat(found, 1).mT
