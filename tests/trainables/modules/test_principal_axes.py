import numpy as np
import pytest
import torch
from sklearn.decomposition import PCA

from kshot_trainables.core.episodes import Rows
from kshot_trainables.modules import principal_axes as module


@pytest.mark.parametrize(("most_exact", "tolerance"), [(2048, 1e-4), (10, 0.02)])
def test_they_are_scikit_learns_whether_solved_exactly_or_in_a_subspace(most_exact, tolerance, monkeypatch):
    monkeypatch.setattr(module, "_MOST_FEATURES_SOLVED_EXACTLY", most_exact)
    monkeypatch.setattr(module, "_ROWS_FOR_THE_SUBSPACE", 1000)
    rng = np.random.default_rng(0)
    rotation, _ = np.linalg.qr(rng.normal(size=(300, 300)))
    values = (rng.normal(size=(3000, 300)) / np.arange(1, 301)) @ rotation
    rows = Rows(torch.from_numpy(values).float(), torch.tensor([3000]))
    mean = rows.mean()
    variances, axes = module.principal_axes(rows, lambda batch: batch - mean, 10)

    expected = PCA(10, svd_solver="full").fit(values)
    assert variances.flip(0).numpy() == pytest.approx(expected.explained_variance_ * 2999 / 3000, rel=tolerance)
    cosines = (axes.flip(1).numpy().T * expected.components_).sum(1)
    assert np.abs(cosines) == pytest.approx(1, abs=tolerance)
