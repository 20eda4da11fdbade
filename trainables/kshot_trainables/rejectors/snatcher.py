from typing import Any

import torch
from torch import Tensor

from kshot_trainables.modules.ranking_settings import RankingSettings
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
        projected = attention.project(prototypes)
        adapted = attention.adapt(prototypes, projected)[:, None]
        classes = torch.arange(prototypes.shape[1], device=query.device)
        is_replaced = outputs.logits.argmax(2, keepdim=True) == classes

        def shifts(some: Tensor, some_projected: Tensor, replaced: Tensor) -> Tensor:
            """Each query has a set of its own, [E, Q, N, D]."""
            members = some[:, :, None].where(replaced, prototypes[:, None])
            moved = attention.adapt(members, some_projected[:, :, None].where(replaced, projected[:, None]))
            return torch.linalg.vector_norm(moved - adapted, dim=(2, 3)).square()

        size = max(1, _VALUES_IN_A_BATCH[query.device.type] // prototypes.numel())
        batches = (values.split(size, 1) for values in (query, attention.project(query), is_replaced[..., None]))
        return Verdict(-torch.cat(list(map(shifts, *batches)), 1), outputs.logits)
