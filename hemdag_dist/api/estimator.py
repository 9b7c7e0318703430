"""Correction as a step of scikit-learn."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, fields
from typing import TYPE_CHECKING, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit
from sklearn.base import BaseEstimator, ClassifierMixin, MetaEstimatorMixin, clone
from sklearn.metrics import average_precision_score
from sklearn.utils import Tags, get_tags
from sklearn.utils.validation import check_is_fitted

from hemdag_dist.api.calls import public
from hemdag_dist.api.correct import correct
from hemdag_dist.api.matrices import Path
from hemdag_dist.api.ontology import Ontology, dag_of
from hemdag_dist.errors import InputError
from hemdag_dist.learning.estimator import as_target, to_dense
from hemdag_dist.ontology import resolve

if TYPE_CHECKING:
    from hemdag_dist.api.tune import TunedParameters


@dataclass(eq=False, repr=False)
class HierarchicalCorrection(ClassifierMixin, MetaEstimatorMixin, BaseEstimator):
    """A multi-label estimator whose scores are corrected to obey the true path rule.

    Parameters
    ----------
    estimator : estimator
        It is fitted on a column of 0 and 1 for each term. Its scores are those of `predict_proba`,
        as one matrix or a list by term; else the sigmoid of `decision_function`; else `predict`,
        clipped to [0, 1].
    ontology : Ontology or path
    method : str
        As for `correct`.
    terms : list of str, optional
        The id of each column of the labels. A DataFrame of labels names its own.
    threshold, weight, tau, solver, missing, term_weights, params, taxon, exclude_terms
        As for `correct`.

    Attributes
    ----------
    estimator_ : estimator
        The fitted copy of `estimator`, which gives the flat scores.
    terms_ : list of str
        The id of each column of `predict_proba`.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn.model_selection import GridSearchCV
    >>> import hemdag_dist as hd
    >>> tree = hd.Ontology.from_edges([("enzyme", "kinase")])
    >>> X = np.random.default_rng(0).random((60, 3))
    >>> Y = np.column_stack([X[:, 0] > 0.3, X[:, 0] > 0.6])
    >>> model = hd.HierarchicalCorrection(hd.Ridge(), tree, terms=["enzyme", "kinase"])
    >>> search = GridSearchCV(model, {"method": ["htd", "gpav"]}, cv=3).fit(X, Y)
    >>> scores = search.predict_proba(X)
    >>> bool((scores[:, 0] >= scores[:, 1]).all())
    True
    """

    estimator: BaseEstimator
    ontology: Ontology | Path
    method: str = "isodescensTAU"
    _: KW_ONLY
    terms: Sequence[str] | None = None
    threshold: float | Mapping[str, float] | None = None
    weight: float | None = None
    tau: float | None = None
    solver: str | None = None
    missing: str = "fill"
    term_weights: Mapping[str, float] | None = None
    params: TunedParameters | Path | None = None
    taxon: int | str | None = None
    exclude_terms: Iterable[str] | Path | None = None

    @public
    def fit(self, X: ArrayLike, y: ArrayLike, **fit_params: object) -> Self:
        """Fit a copy of `estimator`. `y` is n_proteins × n_terms; `fit_params` go to its `fit`."""
        labels = as_target(y)
        self.terms_ = self._terms_of(y, labels.shape)
        self.ontology_ = Ontology(dag_of(self.ontology))
        self._correct(np.zeros((1, len(self.terms_))))  # bad settings fail before the training
        if isinstance(labels, np.ndarray):
            # RidgeClassifier misreads bool.
            y = self._with_ancestors(labels.astype(np.int8) if labels.dtype == bool else labels)
        self.estimator_ = clone(self.estimator).fit(X, y, **fit_params)
        self.classes_ = np.arange(len(self.terms_))
        return self

    @public
    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        """The corrected scores, n_proteins × n_terms. An unknown term's stay flat."""
        check_is_fitted(self)
        flat = _flat_scores(self.estimator_, X, len(self.terms_))
        corrected = self._correct(flat)
        return np.where(np.isnan(corrected), flat, corrected)

    def predict(self, X: ArrayLike) -> np.ndarray:
        """1 where the corrected score reaches 0.5, and so for all of that term's ancestors."""
        return (self.predict_proba(X) >= 0.5).astype(np.int8)

    def score(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """The micro-averaged average precision of the corrected scores, without the roots."""
        scores, dag = self.predict_proba(X), dag_of(self.ontology_)
        is_counted = ~np.append(dag.is_root, False)[resolve(dag, self.terms_).numbers]
        labels, scores = np.asarray(to_dense(y))[:, is_counted], scores[:, is_counted]
        return average_precision_score(labels, scores, average="micro", sample_weight=sample_weight)

    @property
    def n_features_in_(self) -> int:
        return self.estimator_.n_features_in_

    @property
    def feature_names_in_(self) -> np.ndarray:
        return self.estimator_.feature_names_in_

    def _terms_of(self, y: ArrayLike, shape: tuple[int, ...]) -> list[str]:
        own = list(map(str, y.columns)) if hasattr(y, "columns") else None
        terms = own if self.terms is None else list(map(str, self.terms))
        if terms is None:
            raise InputError("give terms=, the id of each column of y")
        if shape[1:] != (len(terms),):
            raise InputError(
                f"y has the shape {shape}; it needs a column for each of {len(terms):,} terms"
            )
        if own and own != terms and not set(own).isdisjoint(terms):
            raise InputError("the columns of y differ from terms=, or are in another order")
        return terms

    def _with_ancestors(self, y: np.ndarray) -> np.ndarray:
        """Fill each empty column from its descendants, and a root's with ones.

        `cross_val_predict` encodes each column's values from 0, so a column of ones arrives empty.
        """
        dag, is_used = dag_of(self.ontology_), y.any(axis=0)
        numbers = resolve(dag, self.terms_).numbers
        is_lost = ~is_used & np.isin(numbers, dag.with_ancestors(numbers[is_used & (numbers >= 0)]))
        if not is_lost.any():
            return y
        implied = correct(y != 0, self.ontology_, "max", terms=self.terms_) > 0
        return np.where(is_lost, implied | dag.is_root[numbers], y)

    def _correct(self, flat: np.ndarray) -> np.ndarray:
        settings = {one.name: getattr(self, one.name) for one in fields(self) if one.kw_only}
        settings["terms"] = self.terms_
        return correct(flat, self.ontology_, self.method, **settings)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags = get_tags(self.estimator).input_tags
        tags.target_tags.single_output, tags.target_tags.multi_output = False, True
        tags.classifier_tags.multi_label = True
        return tags


def _flat_scores(estimator: BaseEstimator, X: ArrayLike, n_terms: int) -> np.ndarray:
    if hasattr(estimator, "predict_proba"):
        scores = estimator.predict_proba(X)
    elif hasattr(estimator, "decision_function"):
        scores = expit(estimator.decision_function(X))
    else:
        scores = estimator.predict(X)
    if isinstance(scores, list):
        # A term that was constant in training has only one class.
        pairs = zip(scores, estimator.classes_, strict=True)
        scores = np.column_stack([one[:, classes == 1].sum(axis=1) for one, classes in pairs])
    scores = np.asarray(to_dense(scores))
    if n_terms == 1 and scores.shape[1:] != (1,):  # scikit-learn took it as a binary problem
        scores = scores.reshape(len(scores), -1)[:, -1:]
    return np.clip(scores, 0, 1)
