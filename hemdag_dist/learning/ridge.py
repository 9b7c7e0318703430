"""Least squares on the labels: one factorisation serves every term."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from scipy import linalg, sparse

from hemdag_dist.blocks import Plan, Tasks
from hemdag_dist.errors import InputError
from hemdag_dist.learning.estimator import (
    POSITIVE,
    SEED,
    Examples,
    Features,
    Labels,
    Learner,
    RandomState,
    Rule,
    as_seed,
    column_means,
    one_of,
    require_finite,
    to_dense,
    up_to,
)
from hemdag_dist.learning.scaling import SCALE, Scaler

MOST_UNKNOWNS = 20_000  # their system takes 1.6 GB
STRIP = 1024  # rows of a product that are made at once
ADVICE = "Raise alpha, or look for extreme values among the features"


@dataclass(eq=False, repr=False)
class Ridge(Learner):
    """Linear ridge regression on the labels, with the scores cut to [0, 1].

    There may be at most 20,000 proteins, or at most 20,000 features.

    Parameters
    ----------
    alpha : float, default=3.0
        The penalty, in units of the mean squared length of a protein's centred features.
    scale : {"standard", "rank", "common"}, default="standard"
        Standardise each feature, or its ranks; or divide all by one factor, which keeps the
        relative sizes of principal components.

    Attributes
    ----------
    weights_ : array of shape (n_features, n_terms)
        For the scaled features.
    intercepts_ : array of shape (n_terms,)
    classes_ : array of shape (n_terms,)
        The numbers of the columns of `y`, or its classes.
    n_features_in_ : int

    Examples
    --------
    >>> import numpy as np
    >>> import hemdag_dist as hd
    >>> X = np.random.default_rng(0).normal(size=(200, 5))
    >>> Y = X[:, :3] > 0.5
    >>> from sklearn.model_selection import cross_val_predict
    >>> cross_val_predict(hd.Ridge(), X, Y, method="predict_proba").shape
    (200, 3)
    """

    alpha: float = 3.0
    scale: str = "standard"

    rules: ClassVar[dict[str, Rule]] = {"alpha": POSITIVE, "scale": SCALE}

    def check_shape(
        self, n_proteins: int, n_features: int, has_own_columns: bool, n_terms: int = 1
    ) -> None:
        if min(n_proteins, n_features) > MOST_UNKNOWNS:
            raise InputError(
                f"ridge takes at most {MOST_UNKNOWNS:,} proteins or {MOST_UNKNOWNS:,} features, "
                "and here both are more. Reduce the features by PCA, or use kernel-ridge"
            )

    def _learn(self, examples: Examples, tasks: Tasks) -> None:
        self.check_shape(examples.X.shape[0], examples.X.shape[1], has_own_columns=False)
        self.scaler_ = Scaler.of(examples.X, self.scale)
        X, labels = self.scaler_(examples.X), examples.labels
        means, frequencies = column_means(X), column_means(labels)
        penalty = self.alpha * (float(_squared_lengths(X).mean() - means @ means) or 1.0)
        solve = _by_features if X.shape[1] <= X.shape[0] else _by_proteins
        self.weights_ = np.ascontiguousarray(solve(X, labels, means, frequencies, penalty))
        self.intercepts_ = frequencies - means @ self.weights_
        require_finite([self.weights_, self.intercepts_], ADVICE)

    def _scores(self, X: Features) -> np.ndarray:
        return self.scaler_(X) @ self.weights_ + self.intercepts_


def _by_features(
    X: Features, labels: Labels, means: np.ndarray, frequencies: np.ndarray, penalty: float
) -> np.ndarray:
    """The weights from the normal equations, for more proteins than features."""
    gram = _products(X.T, X.T)
    for row, mean in zip(gram, means, strict=True):
        row -= X.shape[0] * mean * means
    return _solve(gram, penalty, to_dense(X.T @ labels) - np.outer(X.shape[0] * means, frequencies))


def _by_proteins(
    X: Features, labels: Labels, means: np.ndarray, frequencies: np.ndarray, penalty: float
) -> np.ndarray:
    """The weights from the dual problem, for more features than proteins."""
    gram, shifts = _products(X, X), X @ means - means @ means / 2
    gram -= shifts
    gram -= shifts[:, None]
    duals = _solve(gram, penalty, labels.toarray() - frequencies)
    return X.T @ (duals - duals.mean(axis=0))


@dataclass(eq=False, repr=False)
class KernelRidge(Learner):
    """Ridge regression with the kernel exp(-gamma·d) or exp(-gamma·d²).

    d is the Euclidean distance between proteins, in units of its median.

    Parameters
    ----------
    alpha : float, default=1.0
        The penalty.
    gamma : float, default=1.0
        How fast the kernel falls with distance.
    kernel : {"exponential", "gaussian"}, default="exponential"
        Whether it takes d or d².
    scale : {"standard", "rank", "common"}, default="standard"
        Standardise each feature, or its ranks; or divide all by one factor, which keeps the
        relative sizes of principal components.
    n_landmarks : int, default=6000
        With more proteins, this many are drawn to stand for all (Nyström's method). At most 20,000.
    random_state : int, RandomState or None, default=0
        The seed. None gives another result each time.

    Attributes
    ----------
    landmarks_ : array or sparse matrix of shape (n_landmarks, n_features)
        Their scaled features.
    weights_ : array of shape (n_landmarks, n_terms)
    classes_ : array of shape (n_terms,)
        The numbers of the columns of `y`, or its classes.
    n_features_in_ : int

    Examples
    --------
    >>> import numpy as np
    >>> import hemdag_dist as hd
    >>> X = np.random.default_rng(0).normal(size=(200, 5))
    >>> Y = X[:, :3] > 0.5
    >>> from sklearn.model_selection import GridSearchCV
    >>> GridSearchCV(hd.KernelRidge(), {"alpha": [0.1, 1000]}).fit(X, Y).best_params_
    {'alpha': 0.1}
    """

    alpha: float = 1.0
    gamma: float = 1.0
    kernel: str = "exponential"
    scale: str = "standard"
    n_landmarks: int = 6000
    random_state: RandomState = 0

    rules: ClassVar[dict[str, Rule]] = {
        "alpha": POSITIVE,
        "gamma": POSITIVE,
        "kernel": one_of("exponential", "gaussian"),
        "scale": SCALE,
        "n_landmarks": up_to(MOST_UNKNOWNS),
        "random_state": SEED,
    }

    def _learn(self, examples: Examples, tasks: Tasks) -> None:
        self.scaler_ = Scaler.of(examples.X, self.scale)
        X, labels = self.scaler_(examples.X), examples.labels
        drawn = np.random.default_rng(as_seed(self.random_state)).permutation(X.shape[0])
        self.landmarks_ = X[np.sort(drawn[: self.n_landmarks])]
        self.unit_ = _median_distance(X[drawn[:STRIP]])
        self.frequencies_ = column_means(labels)
        gram = self._kernel(self.landmarks_)
        if X.shape[0] <= self.n_landmarks:
            self.weights_ = _solve(gram, self.alpha, labels.toarray() - self.frequencies_)
        else:
            self.weights_ = self._through_landmarks(X, labels, gram)
        require_finite([self.weights_], ADVICE)

    def _through_landmarks(self, X: Features, labels: Labels, gram: np.ndarray) -> np.ndarray:
        """Linear ridge on the kernel's values, whitened so that float32 is precise enough."""
        gram.flat[:: len(gram) + 1] += 1e-2  # replicate landmarks make it singular
        root = linalg.cholesky(gram.T, lower=True, overwrite_a=True, check_finite=False)
        normal, right = np.zeros_like(root), np.zeros((len(root), labels.shape[1]), np.float32)
        for rows in Plan(X.shape[0], 4 * STRIP):
            values = self._kernel(X[rows.start : rows.stop]).T
            white = linalg.solve_triangular(root, values, lower=True, check_finite=False)
            normal += white @ white.T
            right += white @ labels[rows.start : rows.stop]
            right -= np.outer(white.sum(axis=1), self.frequencies_)
        solved = _solve(normal, self.alpha, right)
        return linalg.solve_triangular(root, solved, lower=True, trans="T", check_finite=False)

    def _kernel(self, X: Features) -> np.ndarray:
        values = squared_distances(X, self.landmarks_)
        values /= self.unit_**2
        if self.kernel == "exponential":
            np.sqrt(values, out=values)
        values *= -self.gamma
        return np.exp(values, out=values)

    def _scores(self, X: Features) -> np.ndarray:
        X = self.scaler_(X)
        strips = (X[rows.start : rows.stop] for rows in Plan(X.shape[0], STRIP))
        return np.vstack([self._kernel(one) @ self.weights_ for one in strips]) + self.frequencies_


def _solve(gram: np.ndarray, penalty: float, right: np.ndarray) -> np.ndarray:
    """(gram + penalty·I)⁻¹ right. Both arrays are overwritten."""
    gram.flat[:: len(gram) + 1] += penalty
    try:
        factor = linalg.cho_factor(gram.T, overwrite_a=True, check_finite=False)
    except linalg.LinAlgError:
        raise InputError("alpha is too small for these features: raise it") from None
    return linalg.cho_solve(factor, right, overwrite_b=True, check_finite=False)


def _products(A: Features, B: Features) -> np.ndarray:
    """A·Bᵀ as an array. Sparse matrices go in strips, since their product is far from sparse."""
    if not sparse.issparse(A):
        return A @ B.T
    A, columns = sparse.csr_array(A), sparse.csr_array(B.T)
    products = np.empty((A.shape[0], B.shape[0]), np.float32)
    for rows in Plan(A.shape[0], STRIP):
        products[rows.start : rows.stop] = (A[rows.start : rows.stop] @ columns).toarray()
    return products


def _squared_lengths(X: Features) -> np.ndarray:
    return (X * X).sum(axis=1)


def squared_distances(A: Features, B: Features) -> np.ndarray:
    values, lengths = _products(A, B), _squared_lengths(A)[:, None]
    values *= -2
    values += lengths
    values += _squared_lengths(B)
    # What is left of rounding between equal rows would be blown up by a square root.
    values *= values > 1e-5 * lengths
    return values


def _median_distance(X: Features) -> float:
    squares = squared_distances(X, X)
    return float(np.sqrt(np.median(squares[squares > 0]))) if squares.any() else 1.0
