"""Principal components by incremental SVD, of dense or sparse rows.

Sparse rows are centred only inside products, so they stay sparse.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar, Self

import numpy as np
from scipy import linalg, sparse
from sklearn.utils import Tags

from hemdag_dist.blocks import SERIAL, Plan, Tasks
from hemdag_dist.errors import InputError
from hemdag_dist.learning.estimator import (
    COUNT,
    Features,
    MatrixLike,
    Rule,
    Transformer,
    as_features,
    column_means,
    filled,
    rows_of,
    sharing_cores,
    to_dense,
)

STEP = 1024  # rows absorbed at once; their Gram matrix is diagonalised
MOST_PRECISE = 2**22  # cells of a factor that is kept in float64


@dataclass(frozen=True)
class Sketch:
    """A summary of rows, from which their principal components follow. Sketches merge.

    The scatter of `n_rows` about their `mean` is nearly factor·factorᵀ.
    `factor` is n_features × at most `rank`; its columns are orthogonal, and the longest is first.
    `total` is the exact trace of the scatter.
    """

    rank: int
    n_rows: int
    mean: np.ndarray
    total: float
    factor: np.ndarray

    @classmethod
    def empty(cls, n_features: int, rank: int) -> Sketch:
        dtype = np.float64 if n_features * rank <= MOST_PRECISE else np.float32
        return cls(rank, 0, np.zeros(n_features), 0.0, np.zeros((n_features, 0), dtype))

    @property
    def squares(self) -> np.ndarray:
        """The scatter along each column."""
        return np.einsum("ij,ij->j", self.factor, self.factor, dtype=np.float64)

    def with_rows(self, X: Features) -> Sketch:
        for start in range(0, X.shape[0], STEP):
            self = self._with_step(X[start : start + STEP].astype(self.factor.dtype))
        return self

    def merged(self, other: Sketch) -> Sketch:
        n_rows, gap = self.n_rows + other.n_rows, other.mean - self.mean
        between = gap * np.sqrt(self.n_rows * other.n_rows / n_rows)
        columns = np.column_stack([self.factor, other.factor, between.astype(self.factor.dtype)])
        mean = self.mean + gap * other.n_rows / n_rows
        total = self.total + other.total + float(between @ between)
        return Sketch(self.rank, n_rows, mean, total, _leading(columns, self.rank))

    def basis(self) -> np.ndarray:
        """The factor's columns at length 1."""
        return self.factor / np.sqrt(self.squares).astype(self.factor.dtype)

    def refined(self, basis: np.ndarray, image: np.ndarray) -> tuple[Sketch, np.ndarray]:
        """From `image`, the true scatter times `basis`: Nyström's approximation of the scatter.

        Also the scatter along the best directions within `basis`, which is what it improves on.
        """
        squares, rotation = _eigen(basis.T @ image, self.rank)
        factor = _leading(image @ (rotation / np.sqrt(squares)), self.rank)
        return replace(self, factor=factor), squares

    def _with_step(self, X: Features) -> Sketch:
        n_rows = self.n_rows + X.shape[0]
        own_mean = X.sum(axis=0, dtype=np.float64) / X.shape[0]
        # About this point, the rows' scatter includes that between the two means.
        centre = own_mean + np.sqrt(self.n_rows / n_rows) * (self.mean - own_mean)
        absorb = self._absorb_sparse if sparse.issparse(X) and X.shape[1] > STEP else self._absorb
        factor, added = absorb(X, centre.astype(X.dtype))
        mean = self.mean + (own_mean - self.mean) * X.shape[0] / n_rows
        return Sketch(self.rank, n_rows, mean, self.total + added, factor)

    def _absorb(self, X: Features, centre: np.ndarray) -> tuple[np.ndarray, float]:
        centred = (to_dense(X) - centre).T
        added = float(np.square(centred).sum(dtype=np.float64))
        return _leading(np.hstack([self.factor, centred]), self.rank), added

    def _absorb_sparse(self, X: Features, centre: np.ndarray) -> tuple[np.ndarray, float]:
        shifts = X @ centre - centre @ centre / 2
        own = to_dense(X @ X.T) - shifts - shifts[:, None]
        cross = centred_times(X, centre, self.factor)
        gram = np.block([[np.diag(self.squares.astype(X.dtype)), cross.T], [cross, own]])
        old, new = np.split(_eigen(gram, self.rank)[1], [self.factor.shape[1]])
        factor = X.T @ new
        _add_product(factor, self.factor, old)
        _add_product(factor, centre[:, None], -new.sum(axis=0)[None])
        return factor, float(np.trace(own, dtype=np.float64))


def centred_times(X: Features, centre: np.ndarray, basis: np.ndarray) -> np.ndarray:
    """(X - centre)·basis."""
    centre = centre.astype(basis.dtype)
    return X @ basis - centre @ basis if sparse.issparse(X) else (X - centre) @ basis


def scatter_times(X: Features, mean: np.ndarray, basis: np.ndarray) -> np.ndarray:
    """These rows' part of scatter·basis. Centring one side is enough: the other sums to 0."""
    inner = centred_times(X, mean, basis)
    return X.T @ inner if sparse.issparse(X) else (X - mean.astype(basis.dtype)).T @ inner


def _add_product(total: np.ndarray, left: np.ndarray, right: np.ndarray) -> None:
    """total += left·right, with no copy of the size of `total`."""
    for start in range(0, len(total), 4 * STEP):
        total[start : start + 4 * STEP] += left[start : start + 4 * STEP] @ right


def _leading(columns: np.ndarray, rank: int) -> np.ndarray:
    """The `rank` orthogonal columns that keep most of columns·columnsᵀ."""
    if columns.shape[0] >= columns.shape[1]:
        return columns @ _eigen(columns.T @ columns, rank)[1]
    squares, vectors = _eigen(columns @ columns.T, rank)
    return np.ascontiguousarray(vectors * np.sqrt(squares))


def _eigen(gram: np.ndarray, rank: int) -> tuple[np.ndarray, np.ndarray]:
    """The greatest eigenvalues and their vectors, without those that are only rounding."""
    values, vectors = linalg.eigh(gram, driver="evd", check_finite=False)
    n_kept = min(rank, int((values > values[-1] * 16 * np.finfo(gram.dtype).eps).sum()))
    return values[::-1][:n_kept], np.ascontiguousarray(vectors[:, ::-1][:, :n_kept])


PARTITION = 4 * STEP  # rows in a task
SPARE = 32  # directions that are followed beyond the components, besides half as many again
MOST_PASSES = 8
MOST_CELLS = 2**28  # components × features; their summary takes 1.6 GB, and tasks hold several
ENOUGH = 1e-3  # a pass that adds a smaller share of the variance is the last

Read = Callable[[range], Features]


@dataclass(eq=False, repr=False)
class IncrementalPCA(Transformer):
    """Centred PCA by incremental SVD, which never makes sparse rows dense.

    A missing value counts as its column's mean in the first rows seen. Components beyond the rank
    of the data are zero.

    Parameters
    ----------
    n_components : int, optional
        By default, the square root of the number of features.

    Attributes
    ----------
    components_ : array of shape (n_components, n_features)
    mean_ : array of shape (n_features,)
    explained_variance_ : array of shape (n_components,)
    explained_variance_ratio_ : array of shape (n_components,)
    n_features_in_ : int

    Examples
    --------
    >>> import numpy as np
    >>> import hemdag_dist as hd
    >>> X = np.random.default_rng(0).normal(size=(200, 5))
    >>> pca = hd.IncrementalPCA(2).partial_fit(X[:100]).partial_fit(X[100:])
    >>> pca.transform(X).shape
    (200, 2)
    """

    n_components: int | None = None

    rules: ClassVar[dict[str, Rule]] = {"n_components": COUNT.or_else(None)}

    def fit(self, X: MatrixLike, y: object = None, *, tasks: Tasks = SERIAL) -> Self:
        """Find the components, passing over the rows until the variance stops growing.

        Parameters
        ----------
        X : array or sparse matrix of shape (n_proteins, n_features)
        y : ignored
        tasks : Tasks, optional
            What runs the parts of the work. By default they run here, in turn.

        Returns
        -------
        self
        """
        self.check()
        rows = as_features(self, X, reset=True)
        return self.fit_partitions(partial(rows_of, rows), rows.shape[0], column_means(rows), tasks)

    def partial_fit(self, X: MatrixLike, y: object = None) -> Self:
        """Update the components with more rows, each seen once.

        Parameters
        ----------
        X : array or sparse matrix of shape (n_proteins, n_features)
        y : ignored

        Returns
        -------
        self
        """
        self.check()
        is_first = not hasattr(self, "sketch_")
        rows = as_features(self, X, reset=is_first)
        if is_first:
            self.fill_ = column_means(rows)
        sketch = self._empty() if is_first else self.sketch_
        return self._keep(sketch.with_rows(filled(rows, self.fill_)))

    def fit_partitions(self, read: Read, n_rows: int, fill: np.ndarray, tasks: Tasks) -> Self:
        """`fit`, where each task reads its own rows. `fill` replaces missing values, by column."""
        self.n_features_in_, self.fill_ = len(fill), fill
        read, plan = partial(_filled, read, fill), Plan(n_rows, PARTITION)
        work = partial(_summarise, read, self._empty())
        with sharing_cores(tasks, plan):
            sketch = tasks.reduce(work, plan, Sketch.merged, "rows for PCA")
        for _ in range(MOST_PASSES if sketch.factor.shape[1] == sketch.rank else 0):
            basis = sketch.basis()
            with sharing_cores(tasks, plan):
                image = tasks.reduce(partial(_image, read, sketch.mean, basis), plan, _add, "PCA")
            sketch, before = sketch.refined(basis, image)
            if before[: self._wanted].sum() >= (1 - ENOUGH) * sketch.squares[: self._wanted].sum():
                break
        return self._keep(sketch)

    def transform(self, X: MatrixLike) -> np.ndarray:
        """Project proteins on the components.

        Parameters
        ----------
        X : array or sparse matrix of shape (n_proteins, n_features)

        Returns
        -------
        array of float32 of shape (n_proteins, n_components)
        """
        rows = filled(as_features(self, X), self.fill_)
        return centred_times(rows, self.mean_, self.components_.T).astype(np.float32)

    def _empty(self) -> Sketch:
        if self._wanted * self.n_features_in_ > MOST_CELLS:
            raise InputError(
                f"{self._wanted:,} components of {self.n_features_in_:,} features are too many. "
                f"Ask for at most {MOST_CELLS // self.n_features_in_:,}, "
                "or induce with larger leaves"
            )
        return Sketch.empty(self.n_features_in_, self._wanted * 3 // 2 + SPARE)

    def _keep(self, sketch: Sketch) -> Self:
        squares = np.zeros(self._wanted)
        found = sketch.squares[: self._wanted]
        squares[: len(found)] = found
        basis = np.zeros((self.n_features_in_, self._wanted), np.float32)
        basis[:, : len(found)] = sketch.factor[:, : len(found)]
        # The sign of a direction is arbitrary; this one does not depend on the partitions.
        signs = np.where(basis.max(axis=0) >= -basis.min(axis=0), 1, -1)
        basis *= (signs / np.sqrt(np.where(squares > 0, squares, 1))).astype(np.float32)
        self.sketch_, self.mean_, self.components_ = sketch, sketch.mean, basis.T
        self.explained_variance_ = squares / max(sketch.n_rows - 1, 1)
        self.explained_variance_ratio_ = squares / (sketch.total or 1)
        return self

    @property
    def _wanted(self) -> int:
        return min(self.n_components or math.isqrt(self.n_features_in_), self.n_features_in_)

    @property
    def _n_features_out(self) -> int:
        return len(self.components_)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = tags.target_tags.multi_output = False
        return tags


def _filled(read: Read, fill: np.ndarray, rows: range) -> Features:
    return filled(read(rows), fill)


def _summarise(read: Read, empty: Sketch, rows: range) -> Sketch:
    return empty.with_rows(read(rows))


def _image(read: Read, mean: np.ndarray, basis: np.ndarray, rows: range) -> np.ndarray:
    return scatter_times(read(rows), mean, basis)


def _add(total: np.ndarray, more: np.ndarray) -> np.ndarray:
    return total + more
