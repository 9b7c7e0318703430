"""Putting features on one scale, for the learners that measure distances or follow gradients."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.special import ndtri

from hemdag_dist.learning.estimator import Features, column_means, filled, one_of, to_dense

SCALE = one_of("standard", "rank", "common")
MOST_DEVIATIONS = 6
N_QUANTILES = 255
LEAST_SPREAD = np.finfo(np.float32).tiny  # the inverse of less overflows; it counts as constant


@dataclass(frozen=True)
class Scaler:
    """Scales features, and replaces a missing value by its column's mean. Sparse stays sparse.

    - standard: each column is centred and divided by its deviation, and outliers are cut;
    - rank: the same, after each value is replaced by the normal score of its rank;
    - common: one factor for all columns, which keeps the sizes of principal components.

    Sparse columns are not centred, and are divided by their greatest value unless `common`.
    """

    means: np.ndarray
    factors: np.ndarray
    quantiles: np.ndarray | None  # n_features × N_QUANTILES
    is_sparse: bool
    bound: float

    @classmethod
    def of(cls, X: Features, scale: str) -> Scaler:
        is_sparse, quantiles = sparse.issparse(X), None
        if scale == "rank" and isinstance(X, np.ndarray):
            quantiles = _quantiles(X)
            X = _normal_scores(X, quantiles)
        means = column_means(X)
        spread = _spread(filled(X, means), scale)
        factors = (1 / np.where(spread > LEAST_SPREAD, spread, np.inf)).astype(np.float32)
        bound = np.inf if scale == "common" else MOST_DEVIATIONS
        return cls(means, factors, quantiles, is_sparse, float(bound))

    def __call__(self, X: Features) -> Features:
        if self.is_sparse:
            rows = sparse.csr_array(filled(sparse.csr_array(X), self.means))
            values = rows.data * self.factors[rows.indices]
            return sparse.csr_array((values, rows.indices, rows.indptr), rows.shape)
        X = to_dense(X) if self.quantiles is None else _normal_scores(to_dense(X), self.quantiles)
        return np.clip((filled(X, self.means) - self.means) * self.factors, -self.bound, self.bound)


def _spread(X: Features, scale: str) -> np.ndarray:
    if not isinstance(X, np.ndarray):
        greatest = abs(X).max(axis=0).toarray().ravel()
        return np.full_like(greatest, greatest.max()) if scale == "common" else greatest
    deviations = X.std(axis=0, dtype=np.float64)
    if scale == "common":
        return np.full_like(deviations, np.sqrt(np.mean(deviations**2)))
    # Half the range, for a column of two values: a rare category must not outweigh all else.
    low, high = X.min(axis=0), X.max(axis=0)
    return np.where(((low == X) | (high == X)).all(axis=0), (high - low) / 2, deviations)


def _quantiles(X: np.ndarray) -> np.ndarray:
    ordered = np.sort(X, axis=0)  # NaN comes last
    shares = (np.arange(N_QUANTILES)[:, None] + 0.5) / N_QUANTILES
    rows = (shares * (~np.isnan(X)).sum(axis=0)).astype(np.int64)
    return np.ascontiguousarray(np.take_along_axis(ordered, rows, axis=0).T)


def _normal_scores(X: np.ndarray, quantiles: np.ndarray) -> np.ndarray:
    scores = ndtri((np.arange(2 * N_QUANTILES + 1) + 1) / (2 * N_QUANTILES + 2)).astype(np.float32)
    ranks = [
        np.searchsorted(cuts, column) + np.searchsorted(cuts, column, "right")
        for cuts, column in zip(quantiles, X.T, strict=True)
    ]
    return np.where(np.isnan(X), X, scores[np.stack(ranks, axis=1)])
