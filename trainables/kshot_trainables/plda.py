"""The two-covariance Gaussian model known as PLDA (Ioffe 2006; Prince and Elder 2007), applied to episodes.

In the fitted coordinates each dimension has variance 1 within a class and `between` among class means.
E episodes, N classes, K shots, Q queries, D features, P dimensions kept.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from kshot_trainables.distances import squared_distances
from kshot_trainables.episodes import Inputs, Rows
from kshot_trainables.optimisation import Diverged
from kshot_trainables.parts import FittedSettings
from kshot_trainables.settings import Count, Share

_ROWS_IN_A_BATCH = 4096
_FLOOR = 1e-4  # of a variance, relative to their mean: with few images, some are zero


class PldaSettings(FittedSettings):
    dimensions: Count = 384
    within_shrinkage: Share = 0.25
    between_shrinkage: Share = 0.05
    normalise: bool = True


class Plda(nn.Module):
    centre: Tensor
    offset: Tensor
    projection: Tensor
    between: Tensor

    def __init__(self, settings: PldaSettings, features: int) -> None:
        super().__init__()
        self.settings, kept = settings, min(settings.dimensions, features)
        self.register_buffer("centre", torch.zeros(features))
        self.register_buffer("offset", torch.zeros(features))
        self.register_buffer("projection", torch.eye(features, kept))
        self.register_buffer("between", torch.ones(kept))

    def _prepare(self, features: Tensor) -> Tensor:
        centred = features.float() - self.centre
        return F.normalize(centred, dim=-1) if self.settings.normalise else centred

    def fit(self, rows: Rows) -> None:
        settings, total = self.settings, len(rows.values)
        self.centre = rows.mean()
        means = torch.stack([self._prepare(members).mean(0) for members in rows.classes()]).double()
        shares = rows.counts[:, None].double() / total
        mean = (shares * means).sum(0)
        batches = (self._prepare(batch) - mean.float() for batch in rows.batches(_ROWS_IN_A_BATCH))
        overall = sum((batch.T @ batch).double() for batch in batches) / total
        assert isinstance(overall, Tensor)
        if not overall.isfinite().all():
            raise Diverged("the features were not finite; try a lower lr")
        axes = torch.linalg.eigh(overall).eigenvectors[:, -len(self.between) :]
        spread = (means - mean) @ axes
        between = (shares * spread).T @ spread
        within = axes.T @ overall @ axes - between

        # There are few classes. Without shrinkage, new ones could differ only where the training classes did.
        identity = torch.eye(len(within), dtype=within.dtype, device=within.device)
        between = between.lerp(within * between.trace() / within.trace().clamp(min=1e-30), settings.between_shrinkage)
        level = (within.trace() / len(within)).clamp(min=1e-30)
        within = within.lerp(level * identity, settings.within_shrinkage)

        noise, directions = torch.linalg.eigh(within)
        whiten = (directions / noise.clamp(min=_FLOOR * level).sqrt()).T
        variances, rotation = torch.linalg.eigh(whiten @ between @ whiten.T)
        self.offset, self.between = mean.float(), variances.clamp(min=0).float()
        self.projection = (axes @ whiten.T @ rotation).float()

    def project(self, features: Tensor) -> Tensor:
        """[..., D] -> [..., P]."""
        return (self._prepare(features) - self.offset) @ self.projection

    def log_ratios(self, projected: Inputs) -> Tensor:
        """[E, Q, N]: log p(query | the class of these examples) - log p(query | a new class)."""
        evidence = projected.mask.sum(2, keepdim=True) * self.between  # [E, N, P]
        means = projected.class_mean(projected.support) * evidence / (1 + evidence)
        variances, new = 1 + self.between / (1 + evidence), 1 + self.between
        to_class = squared_distances(projected.query, means, 1 / variances) + variances.log().sum(2)[:, None]
        to_new = (projected.query.square() / new).sum(2, keepdim=True) + new.log().sum()
        return (to_new - to_class) / 2
