"""The base classes of our estimators, with the checks of their settings and inputs."""

import reprlib
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import ClassifierTags, Tags, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data
from threadpoolctl import threadpool_limits

from hemdag_dist.blocks import SERIAL, Result, Tasks
from hemdag_dist.errors import InputError

# n_proteins × n_features, float32. NaN is a missing value.
type Features = np.ndarray | sparse.csr_array
# n_proteins × n_terms, of float32 ones, with nothing else stored.
type Labels = sparse.csr_array
type MatrixLike = ArrayLike | sparse.sparray | sparse.spmatrix
type RandomState = int | np.random.RandomState | None


def as_features(estimator: BaseEstimator, X: MatrixLike, reset: bool = False) -> Features:
    """Check `X` as scikit-learn does. `reset` is for fitting; without it, it must be fitted."""
    if not reset:
        check_is_fitted(estimator)
    checked = validate_data(
        estimator,
        X,
        reset=reset,
        accept_sparse="csr",
        dtype=np.float32,
        ensure_all_finite="allow-nan",
    )
    if not sparse.issparse(checked):
        return checked
    rows = sparse.csr_array(checked)
    if not rows.has_canonical_format:
        rows = rows.copy()
        rows.sum_duplicates()
    return rows


def as_target(y: MatrixLike | None) -> Features:
    """The labels `y` as an array or CSR."""
    if y is None:
        raise InputError("this estimator requires y to be passed, but the target y is None")
    return sparse.csr_array(y) if sparse.issparse(y) else np.asarray(y)


def as_labels(y: MatrixLike | None, n_proteins: int) -> Labels:
    """Labels from a matrix of 0 and 1, or from one class for each protein."""
    target = as_target(y)
    if target.shape[:1] != (n_proteins,):
        raise InputError(f"the features have {n_proteins:,} rows, and y has shape {target.shape}")
    if target.ndim == 1:
        cells = np.arange(n_proteins), np.unique(target, return_inverse=True)[1]
        return sparse.csr_array((np.ones(n_proteins, np.float32), cells))
    if target.dtype.kind in "SU":
        raise InputError("y is a matrix of strings: give 0 and 1, or the classes as a vector")
    labels = sparse.csr_array(target.astype(np.float32))
    labels.sum_duplicates()
    labels.eliminate_zeros()
    if (labels.data != 1).any():
        raise InputError("a matrix of labels must hold only 0 and 1, with a column for each term")
    return labels


def as_seed(random_state: RandomState) -> int:
    """A number is its own seed. Otherwise one is drawn: for None, by NumPy's global generator."""
    if isinstance(random_state, int | np.integer):
        return int(random_state)
    return int(check_random_state(random_state).randint(2**31))


def to_dense(X: Features) -> np.ndarray:
    return X if isinstance(X, np.ndarray) else X.toarray()


def rows_of(X: Features, rows: range) -> Features:
    return X[rows.start : rows.stop]


def require_finite(arrays: Sequence[np.ndarray], advice: str) -> None:
    """Refuse fitted numbers that overflowed, so that they are never saved or used."""
    if not all(np.isfinite(array).all() for array in arrays):
        raise InputError(f"the training diverged: its weights are not finite. {advice}")


def count_missing(X: Features) -> np.ndarray:
    """The number of missing values in each column."""
    if isinstance(X, np.ndarray):
        return np.isnan(X).sum(axis=0)
    rows = X.tocsr()
    return np.bincount(rows.indices[np.isnan(rows.data)], minlength=X.shape[1])


def column_means(X: Features) -> np.ndarray:
    """Each column's mean over the values that are not missing; 0 where all are."""
    if isinstance(X, np.ndarray):
        sums: np.ndarray = np.asarray(np.nansum(X, axis=0, dtype=np.float64))
    else:
        rows = X.tocsr()
        sums = np.bincount(rows.indices, np.where(np.isnan(rows.data), 0, rows.data), X.shape[1])
    return (sums / np.maximum(X.shape[0] - count_missing(X), 1)).astype(np.float32)


def filled(X: Features, means: np.ndarray) -> Features:
    """`X` with each missing value replaced by its column's mean."""
    if not np.isnan(X if isinstance(X, np.ndarray) else X.data).any():
        return X
    if isinstance(X, np.ndarray):
        return np.where(np.isnan(X), means, X)
    values = np.where(np.isnan(X.data), means[X.indices], X.data)
    return sparse.csr_array((values, X.indices, X.indptr), shape=X.shape)


def side_by_side(parts: list[Features]) -> Features:
    """The columns of all parts; sparse if any part is."""
    if len(parts) == 1:
        return parts[0]
    if any(map(sparse.issparse, parts)):
        return sparse.hstack(list(map(sparse.csr_array, parts)), format="csr", dtype=np.float32)
    return np.hstack(parts)


def one_above_another(parts: list[Features]) -> Features:
    """The rows of all parts; sparse if any part is."""
    if any(map(sparse.issparse, parts)):
        return sparse.vstack(list(map(sparse.csr_array, parts)), format="csr")
    return np.concatenate(parts)


def sharing_cores(tasks: Tasks, plan: Sequence[range]) -> AbstractContextManager[object]:
    """One thread of linear algebra for each task, where several tasks run at once."""
    is_shared = tasks is not SERIAL and len(plan) > 1
    return threadpool_limits(1, "blas") if is_shared else nullcontext()


def collect(
    tasks: Tasks, work: Callable[[range], list[Result]], plan: Sequence[range], label: str
) -> list[Result]:
    """Run `work` on each range of the plan, and join the lists that it returns."""
    results: list[Result] = []
    with sharing_cores(tasks, plan):
        tasks.each(work, plan, results.extend, label)
    return results


class Rule(NamedTuple):
    """What a setting must be, in words and as a test."""

    wanted: str
    holds: Callable[[object], bool]

    def or_else(self, other: str | None) -> Rule:
        wanted = self.wanted if other is None else f"{self.wanted}, or '{other}'"
        return Rule(wanted, lambda value: _is_among(value, [other]) or self.holds(value))

    def several(self) -> Rule:
        def holds(items: object) -> bool:
            if hasattr(items, "__array__"):
                items = np.asarray(items).tolist()
            return isinstance(items, list | tuple) and all(map(self.holds, items))

        return Rule(f"a list, each item {self.wanted}", holds)


def _is_among(value: object, choices: Sequence[str | None]) -> bool:
    return isinstance(value, str | None) and value in choices


def _number(wanted: str, holds: Callable[..., bool], kind: type = Real) -> Rule:
    return Rule(wanted, lambda one: isinstance(one, kind) and type(one) is not bool and holds(one))


def one_of(*choices: str) -> Rule:
    return Rule(f"one of {', '.join(choices)}", lambda value: _is_among(value, choices))


def up_to(most: int) -> Rule:
    return _number(f"a whole number from 1 to {most:,}", lambda value: 1 <= value <= most, Integral)


LARGEST = 1e15  # its square is finite in single precision
COUNT = _number("a whole number from 1", lambda value: value >= 1, Integral)
WHOLE = _number("a whole number from 0", lambda value: value >= 0, Integral)
POSITIVE = _number(f"a number above 0 and up to {LARGEST:g}", lambda value: 0 < value <= LARGEST)
NOT_NEGATIVE = _number(f"a number from 0 to {LARGEST:g}", lambda value: 0 <= value <= LARGEST)
SHARE = _number("a share above 0 and up to 1", lambda value: 0 < value <= 1)
PROBABILITY = _number("a share from 0 and below 1", lambda value: 0 <= value < 1)
FLAG = Rule("true or false", lambda value: isinstance(value, bool | np.bool_))
SEED = Rule(
    f"{WHOLE.wanted}, or None",
    lambda value: isinstance(value, np.random.RandomState | None) or WHOLE.holds(value),
)


class Estimator(BaseEstimator):
    """A scikit-learn estimator that is a dataclass of its settings, each with a rule."""

    rules: ClassVar[dict[str, Rule]] = {}

    def check(self) -> None:
        """Refuse bad settings. `fit` does so too; this needs no data."""
        for name, rule in self.rules.items():
            if not rule.holds(value := getattr(self, name)):
                raise InputError(f"{name} is {reprlib.repr(value)}; it must be {rule.wanted}")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = True
        tags.target_tags.required = tags.target_tags.multi_output = True
        return tags


class Transformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Estimator):
    """An estimator that makes features, always in float32."""

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags


@dataclass(frozen=True)
class Examples:
    """The features and labels of training proteins, checked. `Learner.fit` explains the fields."""

    X: Features
    labels: Labels
    own_columns: np.ndarray | None = None
    held_out: np.ndarray | None = None

    def take(self, rows: np.ndarray) -> Examples:
        parts = {name: part for name, part in vars(self).items() if part is not None}
        return replace(self, **{name: part[rows] for name, part in parts.items()})


class Learner(Estimator):
    """A multi-label classifier that scores every term at once.

    It is no `ClassifierMixin`: scikit-learn's scorers would take one or two terms for the classes
    of a binary problem.
    """

    def fit(
        self,
        X: MatrixLike,
        y: MatrixLike,
        *,
        tasks: Tasks = SERIAL,
        own_columns: np.ndarray | None = None,
        held_out: np.ndarray | None = None,
    ) -> Self:
        """Learn from annotated proteins.

        Parameters
        ----------
        X : array or sparse matrix of shape (n_proteins, n_features)
            NaN is a missing value, and counts as its column's mean.
        y : array or sparse matrix of shape (n_proteins, n_terms)
            1 where the protein has the term, and else 0. In a vector, each class is a term.
        tasks : Tasks, optional
            What runs the parts of the work. By default they run here, in turn.
        own_columns : array of shape (n_proteins,), optional
            For `NeighborVote`: the column of `X` that stands for each protein, or -1.
        held_out : array of bool of shape (n_proteins,), optional
            For `Blend`: the proteins on which to choose the weights.

        Returns
        -------
        self
        """
        self.check()
        features, target = as_features(self, X, reset=True), as_target(y)
        labels = as_labels(target, features.shape[0])
        self.learn(Examples(features, labels, own_columns, held_out), tasks)
        if target.ndim == 1:
            self.classes_ = np.unique(target)
        return self

    def predict_proba(self, X: MatrixLike) -> np.ndarray:
        """Score each term for each protein.

        Parameters
        ----------
        X : array or sparse matrix of shape (n_proteins, n_features)

        Returns
        -------
        array of float32 of shape (n_proteins, n_terms)
            From 0 to 1.
        """
        features = as_features(self, X)
        with np.errstate(over="ignore", invalid="ignore"):
            scores = np.ascontiguousarray(np.clip(self._scores(features), 0, 1), np.float32)
        if np.isnan(scores.sum()):
            raise InputError(
                "the model gives scores that are not numbers: its training diverged, or these "
                "features are far larger than those that it was trained on"
            )
        return scores

    def predict(self, X: MatrixLike) -> np.ndarray:
        """Choose each protein's terms.

        Parameters
        ----------
        X : array or sparse matrix of shape (n_proteins, n_features)

        Returns
        -------
        array of int8 of shape (n_proteins, n_terms)
            1 where the score is at least 0.5, and else 0.
        """
        return (self.predict_proba(X) >= 0.5).astype(np.int8)

    def score(self, X: MatrixLike, y: MatrixLike, sample_weight: ArrayLike | None = None) -> float:
        """Measure the micro average precision.

        scikit-learn's default, the share of proteins with every term right, is near 0 for any
        model of an ontology, and so could not guide a grid search.

        Parameters
        ----------
        X : array or sparse matrix of shape (n_proteins, n_features)
        y : array or sparse matrix of shape (n_proteins, n_terms)
        sample_weight : array of shape (n_proteins,), optional

        Returns
        -------
        float
        """
        from sklearn.metrics import average_precision_score

        scores, target = self.predict_proba(X), as_target(y)
        if target.ndim == 1:
            target = target.reshape(-1, 1) == self.classes_
        labels = as_labels(target, len(scores)).toarray()
        if labels.shape != scores.shape:
            raise InputError(f"y has {labels.shape[1]:,} terms, and the model {scores.shape[1]:,}")
        weights = None if sample_weight is None else np.repeat(sample_weight, scores.shape[1])
        return float(average_precision_score(labels.ravel(), scores.ravel(), sample_weight=weights))

    def learn(self, examples: Examples, tasks: Tasks) -> Self:
        """`fit`, for data that have been checked."""
        self._learn(examples, tasks)
        self.n_features_in_ = examples.X.shape[1]
        self.classes_ = np.arange(examples.labels.shape[1])
        return self

    def check_shape(
        self, n_proteins: int, n_features: int, has_own_columns: bool, n_terms: int = 1
    ) -> None:
        """Refuse training data of this shape, if `learn` would. A pipeline asks before any work."""

    def score_once(self, examples: Examples, X: Features, tasks: Tasks) -> np.ndarray:
        """The scores of `X`, by a model that need not be kept."""
        return self.learn(examples, tasks).predict_proba(X)

    def _learn(self, examples: Examples, tasks: Tasks) -> None:
        raise NotImplementedError

    def _scores(self, X: Features) -> np.ndarray:
        raise NotImplementedError

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags = ClassifierTags(multi_label=True)
        return tags
