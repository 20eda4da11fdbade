from torch import Tensor

from kshot_trainables.core.episodes import Episodes
from kshot_trainables.core.tasks import Test
from kshot_trainables.metrics.accuracy import Accuracy
from kshot_trainables.tasks import imbalance
from kshot_trainables.tasks.split_sizes import Shortfall, SplitSizes
from kshot_trainables.tasks.task import EpisodeTask


class ClosedSet(EpisodeTask):
    """Every query is of one of the episode's classes, and the method says which."""

    metrics = (Accuracy(),)

    @property
    def reads_imbalance(self) -> bool:
        return self.own is None  # a user's task that derives from this one divides its queries itself

    def check(self, test: Test, split: SplitSizes) -> Shortfall | None:
        found = super().check(test, split)
        if test.imbalance and not found:
            return imbalance.shortfall(test, split)
        return found

    def draw(self, test: Test, counts: Tensor, seed: int, start: int, stop: int) -> Episodes:
        if test.imbalance:
            return imbalance.draw(test, counts, seed, start, stop)
        return super().draw(test, counts, seed, start, stop)
