"""A scikit-learn classifier for each term, as in the HEMDAG paper."""

import reprlib
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from numbers import Real
from typing import ClassVar

import numpy as np
from scipy import sparse
from scipy.special import expit
from sklearn import config_context
from sklearn.base import BaseEstimator, clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import get_tags
from threadpoolctl import threadpool_limits

from hemdag_dist.blocks import Plan, Result, Tasks
from hemdag_dist.errors import InputError, unknown_choice
from hemdag_dist.learning.estimator import (
    COUNT,
    SEED,
    Examples,
    Features,
    Labels,
    Learner,
    RandomState,
    Rule,
    as_seed,
    collect,
    column_means,
    to_dense,
)
from hemdag_dist.learning.scaling import SCALE, Scaler
from hemdag_dist.learning.validation import term_folds

# Undamped steps diverge on rare terms, and these have too few positives to spare for stopping.
_BOOSTING: dict[str, object] = {"max_iter": 50, "l2_regularization": 1.0, "early_stopping": False}

CLASSIFIERS: dict[str, tuple[str, dict[str, object]]] = {
    "decision-tree": ("tree.DecisionTreeClassifier", {"min_samples_leaf": 5}),
    "glm": ("linear_model.LogisticRegression", {"max_iter": 200}),
    "lda": (
        "discriminant_analysis.LinearDiscriminantAnalysis",
        {"solver": "lsqr", "shrinkage": 0.1},
    ),
    # Newton steps on the logistic loss, with stumps.
    "logitboost": (
        "ensemble.HistGradientBoostingClassifier",
        _BOOSTING | {"max_depth": 1, "learning_rate": 0.2, "min_samples_leaf": 3},
    ),
    "mlp": (
        "neural_network.MLPClassifier",
        {"hidden_layer_sizes": [16], "learning_rate_init": 0.01, "max_iter": 30},
    ),
    "naive-bayes": ("naive_bayes.GaussianNB", {"var_smoothing": 0.01}),
    "random-forest": ("ensemble.RandomForestClassifier", {"min_samples_leaf": 2}),
    "svm": ("svm.LinearSVC", {}),
    "bagged-trees": (
        "ensemble.RandomForestClassifier",
        {"n_estimators": 25, "max_features": None, "min_samples_leaf": 2},
    ),
    "gradient-boosting": (
        "ensemble.HistGradientBoostingClassifier",
        _BOOSTING | {"max_depth": 4, "min_samples_leaf": 5},
    ),
    "knn": ("neighbors.KNeighborsClassifier", {"n_neighbors": 15}),
}

# scikit-learn sets no upper bounds, and would run out of memory or of integers.
LIMITS = {"n_estimators": 100_000, "hidden_layer_sizes": 2**14, "n_jobs": 1024}
LARGEST_SETTING = 2**32 - 1


def named_classifier(name: str, settings: dict[str, object]) -> BaseEstimator:
    """An unfitted classifier. `settings` are scikit-learn's own, and replace our defaults."""
    if name not in CLASSIFIERS:
        raise unknown_choice("classifier", name, CLASSIFIERS)
    path, defaults = CLASSIFIERS[name]
    module, kind = path.split(".")
    classifier = getattr(import_module(f"sklearn.{module}"), kind)(**defaults)
    for key in settings.keys() - classifier.get_params().keys():
        raise unknown_choice(f"setting of {name}", key, classifier.get_params())
    for key, value in settings.items():
        _check_size(name, key, value)
    if isinstance(weights := settings.get("class_weight"), dict):  # in TOML, keys are text
        numbered = {{"0": 0, "1": 1}.get(label, label): value for label, value in weights.items()}
        settings = settings | {"class_weight": numbered}
    if name == "glm" and "C" in settings:
        settings = _convert_c_to_alpha(settings)
    try:
        classifier.set_params(**settings)._validate_params()
    except ValueError as error:
        raise InputError(f"{name}: {error}") from None
    return classifier


def _convert_c_to_alpha(settings: dict[str, object]) -> dict[str, object]:
    """`glm` takes C, as `svm` does. LogisticRegression takes its reciprocal, alpha."""
    converted = dict(settings)
    c = converted.pop("C")
    if "alpha" in converted:
        raise InputError("glm: give C or alpha, not both; alpha is 1 / C")
    if not (isinstance(c, Real) and float(c) > 0):
        raise InputError(f"glm: C is {reprlib.repr(c)}; it must be a number above 0")
    return converted | {"alpha": 1 / float(c)}


def _check_size(name: str, key: str, value: object) -> None:
    items = value if isinstance(value, list | tuple) else [value]
    limit = LIMITS.get(key, LARGEST_SETTING)
    if sum(abs(item) for item in items if isinstance(item, int)) > limit:
        raise InputError(f"{name}: {key} is {reprlib.repr(value)}; the limit is {limit:,} in all")


TERMS_IN_TASK = 16
N_TRIED = 8  # training proteins that each classifier must score before it is kept
MOST_DENSE = 1000  # selected features that are written out in full for a classifier


@dataclass(frozen=True)
class TermModel:
    """One term's classifier, and the columns that it reads.

    `line` is the slope and intercept that turn margins into logits. With no classifier, the score
    is the constant `line[1]`.
    """

    columns: np.ndarray
    classifier: BaseEstimator | None
    line: tuple[float, float]

    def scores(self, X: Features) -> np.ndarray:
        if self.classifier is None:
            return np.full(X.shape[0], self.line[1])
        chosen = _chosen(X, self.columns)
        with _explained(self.classifier):
            if hasattr(self.classifier, "predict_proba"):
                scores = self.classifier.predict_proba(chosen)[:, 1]
            else:
                margins = self.classifier.decision_function(chosen)
                scores = expit(self.line[0] * margins + self.line[1])
            if np.isnan(scores).any():
                raise ValueError("its scores are not numbers")
        return scores


@contextmanager
def _explained(classifier: BaseEstimator) -> Iterator[None]:
    """scikit-learn finds many bad settings only when it fits or predicts."""
    try:
        with np.errstate(all="ignore"):
            yield
    except (ValueError, TypeError, LookupError, ArithmeticError, NotImplementedError) as error:
        cause = str(error).partition("\n")[0][:300].rstrip(".")
        name = type(classifier).__name__
        raise InputError(f"{name} failed: {cause}. Change the learner's settings") from error


@dataclass(eq=False, repr=False)
class PerTerm(Learner):
    """A scikit-learn classifier for each term, on the features that correlate best with the term.

    Parameters
    ----------
    classifier : str or classifier, default="glm"
        Any object with `predict_proba` or `decision_function`, whose margins become scores through
        a logistic curve. Or one of "decision-tree", "glm", "lda", "logitboost", "mlp",
        "naive-bayes", "random-forest", "svm", "bagged-trees", "gradient-boosting" and "knn".
    settings : dict, optional
        scikit-learn's parameters, for a classifier that is named.
    n_selected : int or "all", default=100
        The features that each term keeps: those with the greatest absolute Pearson correlation.
    scale : {"standard", "rank", "common"}, default="standard"
        Standardise each feature, or its ranks; or divide all by one factor, which keeps the
        relative sizes of principal components.
    random_state : int, RandomState or None, default=0
        The seed. None gives another result each time.

    Attributes
    ----------
    models_ : list of TermModel
        For each term, its `columns` and its fitted `classifier`.
    classes_ : array of shape (n_terms,)
        The numbers of the columns of `y`, or its classes.
    n_features_in_ : int

    Examples
    --------
    >>> import numpy as np
    >>> import hemdag_dist as hd
    >>> X = np.random.default_rng(0).normal(size=(200, 5))
    >>> Y = X[:, :3] > 0.5
    >>> svm = hd.PerTerm("svm", {"C": 0.1}, n_selected=1).fit(X, Y)
    >>> [model.columns.tolist() for model in svm.models_]
    [[0], [1], [2]]
    """

    classifier: str | BaseEstimator = "glm"
    settings: dict[str, object] | None = None
    n_selected: int | str = 100
    scale: str = "standard"
    random_state: RandomState = 0

    rules: ClassVar[dict[str, Rule]] = {
        "n_selected": COUNT.or_else("all"),
        "scale": SCALE,
        "random_state": SEED,
    }

    def check(self) -> None:
        super().check()
        template = self._template()
        if not any(hasattr(template, one) for one in ("predict_proba", "decision_function")):
            raise InputError("the classifier must have predict_proba or decision_function")

    def score_once(self, examples: Examples, X: Features, tasks: Tasks) -> np.ndarray:
        """The scores of `X`. Each model is dropped in its task: all forests are gigabytes."""
        scaler = Scaler.of(examples.X, self.scale)
        work = partial(_fit_and_score, self._fitter(scaler, examples), _by_column(scaler(X)))
        return np.stack(_each_term(work, examples.labels, tasks), axis=1, dtype=np.float32)

    def out_of_fold(self, examples: Examples, n_folds: int, tasks: Tasks) -> np.ndarray:
        """The paper's cross-validation, in which each term has its own stratified folds."""
        work = partial(_cross_validate, clone(self), examples, n_folds)
        return np.stack(_each_term(work, examples.labels, tasks), axis=1, dtype=np.float32)

    def _learn(self, examples: Examples, tasks: Tasks) -> None:
        self.scaler_ = Scaler.of(examples.X, self.scale)
        sample = _by_column(self.scaler_(examples.X[:N_TRIED]))
        work = partial(_fit_and_try, self._fitter(self.scaler_, examples), sample)
        self.models_ = _each_term(work, examples.labels, tasks)

    def _scores(self, X: Features) -> np.ndarray:
        X = _by_column(self.scaler_(X))
        return np.stack([model.scores(X) for model in self.models_], axis=1)

    def _template(self) -> BaseEstimator:
        if isinstance(self.classifier, str):
            template = named_classifier(self.classifier, self.settings or {})
        else:
            template = clone(self.classifier, safe=False)
        if getattr(template, "random_state", 0) is None:
            template.random_state = as_seed(self.random_state) % 2**32
        return template

    def _fitter(self, scaler: Scaler, examples: Examples) -> Callable[[range], Iterator[TermModel]]:
        X = scaler(examples.X)
        n_selected = X.shape[1] if self.n_selected == "all" else int(self.n_selected)
        data = _by_column(X), deviations(X), examples.labels
        return partial(_fit_terms, self._template(), n_selected, *data)


def _each_term(
    work: Callable[[range], Iterator[Result]], labels: Labels, tasks: Tasks
) -> list[Result]:
    with warnings.catch_warnings():
        # Iterations are capped on purpose, and thousands of terms would each say so.
        warnings.simplefilter("ignore", ConvergenceWarning)
        plan = Plan(labels.shape[1], TERMS_IN_TASK)
        return collect(tasks, partial(_on_one_thread, work), plan, "terms")


def _on_one_thread(work: Callable[[range], Iterator[Result]], terms: range) -> list[Result]:
    with threadpool_limits(1, "openmp"), config_context(assume_finite=True):
        return list(work(terms))


def _fit_terms(
    template: BaseEstimator,
    n_selected: int,
    X: Features,
    spreads: np.ndarray,
    labels: Labels,
    terms: range,
) -> Iterator[TermModel]:
    ys = labels[:, terms.start : terms.stop].toarray()
    for y, strengths in zip(ys.T, abs(correlations(X, ys, spreads)).T, strict=True):
        columns = np.sort(np.argsort(-strengths, kind="stable")[:n_selected])
        yield _fit_term(clone(template, safe=False), X, y.astype(np.int8), columns)


def _fit_term(
    classifier: BaseEstimator, X: Features, y: np.ndarray, columns: np.ndarray
) -> TermModel:
    if y.all() or not y.any():
        return TermModel(columns[:0], None, (0.0, float(y[0])))
    # Trees grow two or three times as fast on sparse columns; other classifiers do not gain.
    is_trees = hasattr(classifier, "min_samples_leaf") and get_tags(classifier).input_tags.sparse
    chosen = _chosen(X, columns, 0 if is_trees else MOST_DENSE)
    with _explained(classifier):
        classifier.fit(chosen, y)
        if hasattr(classifier, "predict_proba"):
            return TermModel(columns, classifier, (1.0, 0.0))
        curve = named_classifier("glm", {}).fit(classifier.decision_function(chosen)[:, None], y)
    return TermModel(columns, classifier, (curve.coef_.item(), curve.intercept_.item()))


def _fit_and_try(
    fitter: Callable[[range], Iterator[TermModel]], sample: Features, terms: range
) -> Iterator[TermModel]:
    for model in fitter(terms):
        model.scores(sample)
        yield model


def _fit_and_score(
    fitter: Callable[[range], Iterator[TermModel]], X: Features, terms: range
) -> Iterator[np.ndarray]:
    return (model.scores(X) for model in fitter(terms))


def _cross_validate(
    learner: PerTerm, examples: Examples, n_folds: int, terms: range
) -> Iterator[np.ndarray]:
    for term in terms:
        one = Examples(examples.X, examples.labels[:, [term]])
        folds = term_folds(one.labels.toarray().ravel(), n_folds, as_seed(learner.random_state))
        scores = np.empty(len(folds))
        for fold in np.unique(folds):
            training = one.take(np.flatnonzero(folds != fold))
            scaler = Scaler.of(training.X, learner.scale)
            model = next(learner._fitter(scaler, training)(range(1)))
            scores[folds == fold] = model.scores(scaler(one.X[np.flatnonzero(folds == fold)]))
        yield scores


def deviations(X: Features) -> np.ndarray:
    """The standard deviation of each column."""
    return np.sqrt(np.maximum((X * X).sum(axis=0) / X.shape[0] - column_means(X) ** 2, 0))


def correlations(X: Features, ys: np.ndarray, spreads: np.ndarray) -> np.ndarray:
    """Pearson's r of features of these `deviations` with each of `ys`; 0 where one is constant."""
    centred = (ys - ys.mean(axis=0)).astype(np.float32)
    products = np.outer(spreads, centred.std(axis=0))
    return X.T @ centred / len(ys) / np.where(products > 0, products, np.inf)


def _by_column(X: Features) -> Features:
    return sparse.csc_array(X) if sparse.issparse(X) else X


def _chosen(X: Features, columns: np.ndarray, most_dense: int = MOST_DENSE) -> Features:
    """These columns; dense if they are few, because several classifiers take nothing else."""
    chosen = X[:, columns]
    if not sparse.issparse(chosen) or len(columns) <= most_dense:
        return to_dense(chosen)
    rows = sparse.csr_array(chosen)
    parts = rows.data, rows.indices.astype(np.int32), rows.indptr.astype(np.int32)
    return sparse.csr_array(parts, rows.shape)
