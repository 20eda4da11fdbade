"""BD-CSPN's correction of the prototypes, from which LaplacianShot starts too."""

from torch import Tensor

from kshot_trainables.core.episodes import Inputs
from kshot_trainables.modules.distances import directions
from kshot_trainables.modules.span import examples_of


def rectified_prototypes(inputs: Inputs) -> Tensor:
    """[E, N, D]: the mean of a class's examples and of the queries that are nearest to it, weighted by exp(cosine).

    The queries are first shifted so that their mean is the support's.
    """
    examples = examples_of(inputs)
    sums = examples.targets.mT @ examples.points
    first_guess = directions(sums)
    support_mean = sums.sum(1, keepdim=True) / examples.is_real.sum(1, keepdim=True)
    shifted = inputs.query + (support_mean - inputs.query.mean(1, keepdim=True))

    of_the_examples = _cosines(examples.points, first_guess).exp() * examples.targets
    best, nearest = _cosines(shifted, first_guess).max(2, keepdim=True)
    of_the_queries = best.new_zeros(*shifted.shape[:2], sums.shape[1]).scatter(2, nearest, best.exp())
    total = of_the_examples.sum(1) + of_the_queries.sum(1)
    return (of_the_examples.mT @ examples.points + of_the_queries.mT @ shifted) / total[..., None]


def _cosines(points: Tensor, unit_vectors: Tensor) -> Tensor:
    lengths = points.norm(dim=2, keepdim=True)
    return points @ unit_vectors.mT / lengths.where(lengths > 0, 1)
