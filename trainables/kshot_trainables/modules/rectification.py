"""BD-CSPN's correction of the prototypes, from which LaplacianShot starts too."""

import torch
from torch import Tensor

from kshot_trainables.core.episodes import Inputs
from kshot_trainables.modules.distances import directions, root
from kshot_trainables.modules.span import class_means


def rectified_prototypes(inputs: Inputs) -> Tensor:
    """[E, N, D]: the mean of a class's examples and of the queries that are nearest to it, weighted by exp(cosine).

    The queries are first shifted so that their mean is the support's. All vectors must have length 1.
    """
    means = class_means(inputs)
    first_guess = directions(means)
    shots = inputs.mask.sum(2, keepdim=True)
    shift = (means * shots).sum(1, keepdim=True) / shots.sum(1, keepdim=True) - inputs.query.mean(1, keepdim=True)

    # The shifted queries are never stored, which would take most of the time.
    along_guesses, along_the_shift = (torch.cat([first_guess, shift], 1) @ inputs.query.mT).split(means.shape[1], 1)
    lengths = root(1 + 2 * along_the_shift + shift.square().sum(2, keepdim=True))
    cosines = (along_guesses + first_guess @ shift.mT) / lengths  # [E, N, Q]
    best, nearest = cosines.max(1, keepdim=True)
    of_the_queries = torch.zeros_like(cosines).scatter(1, nearest, best.exp())
    from_queries = of_the_queries @ inputs.query + of_the_queries.sum(2, keepdim=True) * shift

    of_the_examples = (first_guess[:, :, None] @ inputs.support.mT).exp() * inputs.mask[:, :, None]  # [E, N, 1, K]
    from_examples = (of_the_examples @ inputs.support)[:, :, 0]
    return (from_examples + from_queries) / (of_the_examples.sum(3) + of_the_queries.sum(2, keepdim=True))
