import torch
from torch import Tensor

from kshot_trainables.core.episodes import Inputs
from kshot_trainables.core.settings import Count, Way
from kshot_trainables.core.tasks import Task
from kshot_trainables.modules.distances import SHORTEST, root, squared_distances
from kshot_trainables.parts import Outputs, Rejector, RejectorSettings, Verdict
from kshot_trainables.solvers import weibull


class OpenMax(Rejector):
    """OpenMax: moves activation to "unknown" as far as a query is an outlier to a class (Bendale and Boult 2016).

    A Weibull distribution describes how far each class's support lies from its mean. The best classes each give up a
    share of their score, by how unusually far the query is, and the query is rejected if the sum of those shares wins.

    Paper: Bendale and Boult (2016), "Towards Open Set Deep Networks".
    https://arxiv.org/abs/1511.06233
    """

    class Settings(RejectorSettings):
        reads_logits = True
        tail: Way = 20
        """How many of a class's largest distances its Weibull distribution is fitted to, at most."""
        ranks: Count = 10
        """How many of a query's best classes give up some of their score, at most. The paper calls it α."""
        leave_one_out: bool = True
        """Whether each support image is measured from the mean of the others. If not, few shots reject nearly all."""

        @property
        def reads_generated(self) -> bool:
            """Its Weibull fits must describe how far real queries fall."""
            return False

        def cannot(self, task: Task, shot: int) -> str | None:
            if task == "one_class":
                return "OpenMax weighs several classes against each other"
            if shot == 1:
                return "a Weibull distribution cannot be fitted to one shot"
            return None

    settings: Settings
    version = 2

    def _outlier_probabilities(self, inputs: Inputs) -> Tensor:
        """[E, Q, N]: each class's Weibull distribution function, at the query's distance from the class's mean."""
        means = inputs.class_mean(inputs.support)
        shots = inputs.mask.sum(2, keepdim=True)
        spread = (inputs.support - means[:, :, None]).norm(dim=3).double()
        if self.settings.leave_one_out:  # a few examples are much closer to their own mean than a query can be
            spread = spread * shots / (shots - 1).clamp(min=1)
        tail = spread.where(inputs.mask, -1).topk(min(self.settings.tail, spread.shape[2]), 2).values
        shape, scale = weibull.fit(tail.clamp(min=SHORTEST), tail >= 0)
        # A steep Weibull curve would magnify the rounding of float32.
        distances = root(squared_distances(inputs.query.double(), means.double()))
        return -torch.expm1(-((distances / scale[:, None]) ** shape[:, None]))

    def forward(self, outputs: Outputs) -> Verdict:
        logits = outputs.logits.double()
        outlier = self._outlier_probabilities(outputs.inputs)
        ranks = min(self.settings.ranks, logits.shape[2])
        rank = torch.searchsorted((-logits).contiguous().sort(2).values, (-logits).contiguous())  # 0 for the best class
        # The revision scales activations, so it needs them non-negative; the softmax ignores the shift.
        activations = logits - logits.amin(2, keepdim=True)
        moved = activations * outlier * (ranks - rank).clamp(min=0) / ranks
        revised = activations - moved
        return Verdict(revised.amax(2) - moved.sum(2), revised)
