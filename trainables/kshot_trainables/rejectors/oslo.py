import torch

from kshot_trainables.core.settings import Count, Positive
from kshot_trainables.modules.distances import directions
from kshot_trainables.modules.normaliser import Normaliser
from kshot_trainables.modules.ranking_settings import RankingSettings
from kshot_trainables.parts import Dimensions, Outputs, Rejector, Verdict


class Oslo(Rejector):
    """OSLO: soft k-means in which each query counts only as far as it seems to be known (Boudiaf et al. 2023).

    The features are centred on the episode's mean and scaled to length 1. Its logits are the cosines to the prototypes
    that it ends with, so it classifies the known queries too.

    Paper: Boudiaf et al. (2023), "Open-Set Likelihood Maximization for Few-Shot Learning".
    https://arxiv.org/abs/2301.08390
    """

    class Settings(RankingSettings):
        transductive = True
        needs_many_queries = True
        rounds: Count = 2
        """How often the scores, the assignments and the prototypes are updated."""
        known_temperature: Positive = 0.05
        """A query's expected cosine is divided by this to give the log-odds that it is known."""
        class_temperature: Positive = 0.1
        """The cosines are divided by this to give the logits of the classes."""

    settings: Settings

    def __init__(self, settings: Settings, dimensions: Dimensions) -> None:
        super().__init__(settings, dimensions)
        self.normaliser = Normaliser("episode", dimensions.features)

    def forward(self, outputs: Outputs) -> Verdict:
        inputs = self.normaliser(outputs.inputs)
        sums = inputs.class_mean(inputs.support) * inputs.mask.sum(2, keepdim=True)
        cosines = inputs.query @ directions(sums).mT
        assignments = torch.full_like(cosines, 1 / cosines.shape[2])
        for _ in range(self.settings.rounds):
            log_odds = (assignments * cosines).sum(2, keepdim=True) / self.settings.known_temperature
            known = log_odds.sigmoid()
            assignments = (known * cosines / self.settings.class_temperature).softmax(2)
            cosines = inputs.query @ directions(sums + (known * assignments).mT @ inputs.query).mT
        return Verdict(log_odds[..., 0], cosines / self.settings.class_temperature)
