from typing import Any

import torch

from kshot_trainables.modules.ranking_settings import RankingSettings
from kshot_trainables.modules.set_attention import Members
from kshot_trainables.parts import Outputs, Rejector, Verdict

_VALUES_IN_A_BATCH = {"cpu": 2**18, "cuda": 2**27}


class Snatcher(Rejector):
    """SnaTCHer: how far FEAT's prototypes move when the query takes the place of its class's (Jeong et al. 2021).

    A query of a known class is much like that class's prototype, so the attention gives nearly the same set for both.
    This is the paper's SnaTCHer-F, which needs the head `feat`.

    Paper: Jeong et al. (2021), "Few-shot Open-set Recognition by Transformation Consistency".
    https://arxiv.org/abs/2103.01537
    """

    class Settings(RankingSettings):
        reads_logits = True
        needs_head = "feat"

    def forward(self, outputs: Outputs) -> Verdict:
        feat: Any = outputs.head
        attention = feat.attention
        prototypes, query = feat.prototypes_and_queries(outputs)
        of_the_classes = attention.prepare(prototypes)
        adapted = attention.adapt(of_the_classes)[:, None]
        classes = torch.arange(prototypes.shape[1], device=query.device)
        is_replaced = (outputs.logits.argmax(2, keepdim=True) == classes)[..., None]

        of_the_queries = attention.prepare(query)
        size = max(1, _VALUES_IN_A_BATCH[query.device.type] // prototypes.numel())
        shifts = []
        for start in range(0, query.shape[1], size):
            some = slice(start, start + size)
            # Each query has a set of its own, [E, Q, N, any].
            pairs = zip(of_the_queries, of_the_classes, strict=True)
            sets = Members(*(new[:, some, None].where(is_replaced[:, some], old[:, None]) for new, old in pairs))
            shifts.append(torch.linalg.vector_norm(attention.adapt(sets) - adapted, dim=(2, 3)).square())
        return Verdict(-torch.cat(shifts, 1), outputs.logits)
