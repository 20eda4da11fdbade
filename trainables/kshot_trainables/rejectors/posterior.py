"""E episodes, N classes, Q queries."""

import math
from itertools import product

import torch
from torch import Tensor

from kshot_trainables.core import randomness, small_classes
from kshot_trainables.core.episodes import UNKNOWN, Rows, Sampler
from kshot_trainables.core.settings import ConfigError, Positive
from kshot_trainables.core.tasks import Shape
from kshot_trainables.modules.plda import Plda, PldaSettings
from kshot_trainables.parts import (
    Dimensions,
    FrozenFeatures,
    HeadSettings,
    Outputs,
    Rejector,
    RejectorSettings,
    Verdict,
)

# The episodes on which the score is calibrated:
_WAYS = (1, 2, 4, 8, 20)
_SHOTS = (1, 2, 5, 10)
_QUERIES = 5
_CLASSES_FOR_EACH_SHAPE = 1000


class PosteriorRejector(Rejector):
    """Posterior: the log-odds under PLDA that a query's class is known, with one calibration for all shots and ways.

    Probabilistic linear discriminant analysis (PLDA) tells how much likelier a query is to come from one of the known
    classes than from a new one. Real features are not Gaussian, so a logistic regression on validation episodes
    corrects those odds for the numbers of shots and ways.

    Paper: Ioffe (2006), "Probabilistic Linear Discriminant Analysis".
    https://link.springer.com/chapter/10.1007/11744085_41
    """

    class Settings(PldaSettings, RejectorSettings):
        temperature: Positive = 1.0
        """Above 1, it softens the largest of the classes' ratios towards their mean, since each is overconfident."""

        @property
        def reads_generated(self) -> bool:
            """Its model counts each example as an independent image."""
            return False

        def beside(self, head: HeadSettings) -> RejectorSettings:
            """Head and rejector are one model, and its settings are the head's."""
            shared = {key: getattr(head, key) for key in PldaSettings.model_fields}
            for key in self.model_fields_set:
                if key in shared and shared[key] != getattr(self, key):
                    raise ConfigError(
                        "beside head: posterior, the rejector uses the head's model. Set this there.", key
                    )
            return self.model_copy(update=shared)

    version = 4
    coefficients: Tensor
    reach: Tensor  # the most ways and shots that the calibration saw; it is held level beyond them

    def __init__(self, settings: Settings, dimensions: Dimensions) -> None:
        super().__init__(settings, dimensions)
        self.plda = Plda(settings, dimensions.features, dimensions.images)
        self.same_as_head = dimensions.head == settings.type
        self.register_buffer("coefficients", torch.eye(8)[0])
        self.register_buffer("reach", torch.ones(2))

    def _terms(self, log_ratios: Tensor, mask: Tensor) -> Tensor:
        """[E, Q, 8]: the inputs of the calibration.

        There are four factors: 1, 1 / K, log N and their product. Each comes once times the log-odds of "one of these
        N classes" against "a new class", and once alone.
        """
        way = log_ratios.shape[2]
        most_ways, most_shots = self.reach
        temperature = self.settings.temperature
        odds = temperature * ((log_ratios / temperature).logsumexp(2) - math.log(way))
        # With unequal shots, those of the classes that the query resembles count.
        inverse_shots = (log_ratios.softmax(2) / mask.sum(2).minimum(most_shots)[:, None]).sum(2)
        log_way = most_ways.clamp(max=way).log()
        ones = torch.ones_like(odds)
        factors = torch.stack([ones, inverse_shots, log_way * ones, log_way * inverse_shots], 2)
        return torch.cat([odds[..., None] * factors, factors], 2)

    def fit(self, frozen: FrozenFeatures) -> None:
        """PLDA on the training classes, then a logistic regression on episodes of many shapes from held-out ones."""
        from sklearn.linear_model import LogisticRegression

        self.plda.fit(frozen.training)
        projected = [self.plda.project(batch) for batch in frozen.held_out.batches()]
        rows = Rows(torch.cat(projected), frozen.held_out.counts)
        sizes = small_classes.usable(rows.counts.tolist(), max(_SHOTS) + _QUERIES, fewest_classes=2)
        smallest = min(sizes)
        query = min(_QUERIES, smallest // 2)
        ways = {min(way, len(sizes) // 2) for way in _WAYS}
        shots = {min(shot, smallest - query) for shot in _SHOTS}
        self.reach = self.reach.new_tensor([max(ways), max(shots)])
        terms = []
        known = []
        for way, shot in product(sorted(ways), sorted(shots)):
            sampler = Sampler(
                rows.counts,
                Shape(way=way, shot=shot, query=query, unknown=way),
                randomness.stream("posterior", frozen.seed, way, shot),
                fewest=smallest,
            )
            episodes = sampler.draw(0, _CLASSES_FOR_EACH_SHAPE // way)
            inputs = episodes.gather(rows)
            terms.append(self._terms(self.plda.log_ratios(inputs), inputs.mask).flatten(0, 1))
            known.append(episodes.labels.flatten() != UNKNOWN)
        regression = LogisticRegression(C=100, fit_intercept=False, solver="newton-cholesky")
        regression.fit(torch.cat(terms).double().cpu().numpy(), torch.cat(known).cpu().numpy())
        self.coefficients = self.coefficients.new_tensor(regression.coef_[0])

    def forward(self, outputs: Outputs) -> Verdict:
        inputs = outputs.inputs
        log_ratios = outputs.logits if self.same_as_head else self.plda.log_ratios(inputs.each(self.plda.project))
        return Verdict(self._terms(log_ratios, inputs.mask) @ self.coefficients, outputs.logits)
