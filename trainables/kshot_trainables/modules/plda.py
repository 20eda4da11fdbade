"""The two-covariance Gaussian model known as PLDA (Ioffe 2006; Prince and Elder 2007), applied to episodes.

In the fitted coordinates each dimension has variance 1 within a class and `between` among class means.
E episodes, N classes, K shots, Q queries, D features, P dimensions kept.
"""

import torch
from torch import Tensor, nn

from kshot_trainables.core.episodes import Inputs, Rows
from kshot_trainables.core.settings import Count, Share
from kshot_trainables.modules.distances import TINY, directions, squared_distances
from kshot_trainables.modules.principal_axes import principal_axes
from kshot_trainables.parts import FittedSettings

_FLOOR = 1e-4  # of a variance, relative to their mean: with few images, some are zero


class PldaSettings(FittedSettings):
    dimensions: Count | None = None
    """How many principal directions of the features are kept, at most. By default 384, or 2,048 if there are fewer
    than twice as many training images as features."""
    within_shrinkage: Share | None = None
    """How far the covariance within classes is shrunk towards a multiple of the identity. By default from 0.25 for a
    large training split up to 0.85 for a small one."""
    between_shrinkage: Share | None = None
    """How far the covariance between classes is shrunk towards that within them. By default from 0.05 for many
    training classes up to 1 for few."""
    normalise: bool = True
    """Whether features are scaled to length 1 after they are centred."""
    renormalise: bool = False
    """Whether they are scaled again once they are whitened, to the length that the model expects."""


class Plda(nn.Module):
    """For vectors of `features` values. The number of training `images` decides how many dimensions it keeps."""

    centre: Tensor
    offset: Tensor
    projection: Tensor
    between: Tensor

    def __init__(self, settings: PldaSettings, features: int, images: int) -> None:
        super().__init__()
        self.settings = settings
        # With few images, the principal axes are noise, and the features' other directions matter as much.
        default_dimensions = 384 if images >= 2 * features else 2048
        kept = min(settings.dimensions or default_dimensions, features)
        self.register_buffer("centre", torch.zeros(features))
        self.register_buffer("offset", torch.zeros(features))
        self.register_buffer("projection", torch.eye(features, kept))
        self.register_buffer("between", torch.ones(kept))

    def _prepare(self, features: Tensor) -> Tensor:
        centred = features.float() - self.centre
        return directions(centred) if self.settings.normalise else centred

    def _centred(self, features: Tensor) -> Tensor:
        return self._prepare(features) - self.offset

    def _shrinkages(self, classes: int, images: int) -> tuple[float, float]:
        """Those of the covariances within and between classes. Their defaults rise as the training split shrinks."""
        within = self.settings.within_shrinkage
        if within is None:
            within = 0.25 + 0.6 / (1 + (images - classes) / (4 * len(self.between)))
        between = self.settings.between_shrinkage
        if between is None:
            between = 0.05 + 0.95 / (1 + (classes / 24) ** 3)
        return within, between

    def fit(self, rows: Rows) -> None:
        """Estimate both covariances from the training features, shrink them, and diagonalise them together."""
        total = len(rows.values)
        self.centre = rows.mean()
        means = torch.stack([self._prepare(members).mean(0) for members in rows.classes()]).double()
        shares = rows.counts[:, None].double() / total
        mean = (shares * means).sum(0)
        self.offset = mean.float()
        variances, axes = principal_axes(rows, self._centred, len(self.between))
        spread = (means - mean) @ axes
        between = (shares * spread).T @ spread
        within = variances.diag() - between

        # Without shrinkage, new classes could differ only where the training classes did. `within` goes first, as
        # it too is blind to all directions beyond those of the training images.
        identity = torch.eye(len(within), dtype=within.dtype, device=within.device)
        mean_variance = (within.trace() / len(within)).clamp(min=TINY)
        within_shrinkage, between_shrinkage = self._shrinkages(len(means), total)
        within = within.lerp(mean_variance * identity, within_shrinkage)
        between = between.lerp(within * between.trace() / (mean_variance * len(within)), between_shrinkage)

        within_variances, within_axes = torch.linalg.eigh(within)
        whiten = (within_axes / within_variances.clamp(min=_FLOOR * mean_variance).sqrt()).T
        between_variances, rotation = torch.linalg.eigh(whiten @ between @ whiten.T)
        self.between = between_variances.clamp(min=0).float()
        self.projection = (axes @ whiten.T @ rotation).float()

    def project(self, features: Tensor) -> Tensor:
        """Features [..., D] in the fitted coordinates [..., P]."""
        projected = self._centred(features) @ self.projection
        if self.settings.renormalise:
            return directions(projected) * (1 + self.between).sum().sqrt()
        return projected

    def log_ratios(self, projected: Inputs) -> Tensor:
        """[E, Q, N]: log p(query | the class of these examples) - log p(query | a new class)."""
        evidence = projected.mask.sum(2, keepdim=True) * self.between  # [E, N, P]
        means = projected.class_mean(projected.support) * evidence / (1 + evidence)
        variances = 1 + self.between / (1 + evidence)
        new_variances = 1 + self.between
        to_class = squared_distances(projected.query, means, 1 / variances) + variances.log().sum(2)[:, None]
        to_new = (projected.query.square() / new_variances).sum(2, keepdim=True) + new_variances.log().sum()
        return (to_new - to_class) / 2
