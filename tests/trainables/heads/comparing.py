"""Running a method on a table of features, beside another implementation that takes one episode at a time."""

import torch

from kshot_trainables.core.episodes import Sampler
from kshot_trainables.core.tasks import Shape
from kshot_trainables.model.method import Method
from kshot_trainables.model.model import Model
from kshot_trainables.parts import Dimensions
from kshot_trainables.training import fitting
from tests.trainables.cases import CPU

WAY = 5


def fitted(features, **slots):
    """A model on the features themselves, which are its training features too."""
    method = Method.model_validate({"backbone": "identity"} | slots)
    model = Model(method, Dimensions(features.values.shape[1], 1, len(features.counts)), 0, CPU)
    fitting.fit(model, features, features, method.shape, 0)
    return model


def episodes(features, shot, count=6, unknown=0):
    return Sampler(features.counts, Shape(way=WAY, shot=shot, query=15, unknown=unknown), 1).draw(0, count)


def one_at_a_time(inputs):
    """Each episode's examples [S, D], their labels [S] and its queries [Q, D]."""
    way, shot = inputs.mask.shape[1:]
    labels = torch.arange(way).repeat_interleave(shot)
    return [(support.flatten(0, 1), labels, query) for support, query in zip(inputs.support, inputs.query, strict=True)]


def unit(vectors):
    return torch.nn.functional.normalize(vectors, dim=-1)


def assert_close(found, expected, tolerance=1e-4):
    torch.testing.assert_close(found.double(), torch.as_tensor(expected).double(), atol=tolerance, rtol=tolerance)
