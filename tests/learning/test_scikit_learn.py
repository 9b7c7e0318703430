"""Our estimators as scikit-learn's tools see them."""

import numpy as np
import pytest
from scipy import sparse
from sklearn.base import clone
from sklearn.metrics import average_precision_score
from sklearn.model_selection import GridSearchCV, KFold, cross_val_predict, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.utils import estimator_checks

import hemdag_dist as hd
from tests.learning.cases import problem

ESTIMATORS = [
    hd.ExtraTrees(10),
    hd.Ridge(),
    hd.KernelRidge(),
    hd.MultiLabelMLP([8], rate=0.03, epochs=10),
    hd.Blend([hd.Ridge(), hd.Frequency()]),
    hd.PerTerm("naive-bayes"),
    hd.Frequency(),
    hd.NeighborVote(),
    hd.EFI(3),
    hd.EEFI(3, 2, joint=True),
    hd.IncrementalPCA(),
]


def expected_failures(estimator):
    failures = {}
    if isinstance(estimator, hd.EEFI):
        reason = "as in TargetEncoder, fit_transform knows the labels and transform does not"
        names = "check_transformer_general", "check_transformer_data_not_an_array"
        failures |= dict.fromkeys(names, reason)
    if isinstance(estimator, hd.MultiLabelMLP):
        reason = "a product in float32 can round differently, by 1e-8, when the rows are reordered"
        failures["check_methods_sample_order_invariance"] = reason
    if hasattr(estimator, "predict"):
        reason = "they expect a vector from predict, which returns a column for each term"
        names = "check_estimator_sparse_array", "check_estimator_sparse_matrix"
        failures |= dict.fromkeys(names, reason)
    return failures


@pytest.mark.filterwarnings("ignore")
@estimator_checks.parametrize_with_checks(ESTIMATORS, expected_failed_checks=expected_failures)
def test_scikit_learn_checks(estimator, check, monkeypatch):
    monkeypatch.setattr("hemdag_dist.learning.mlp.LEAST_STEPS", 20)
    check(estimator)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("learner", ESTIMATORS[:8], ids=lambda one: type(one).__name__)
def test_scikit_learn_checks_of_multi_label_classifiers(learner, monkeypatch):
    monkeypatch.setattr("hemdag_dist.learning.mlp.LEAST_STEPS", 20)
    name = type(learner).__name__
    estimator_checks.check_classifiers_multilabel_representation_invariance(name, learner)
    if name != "Ridge":  # the check asks for scores strictly inside (0, 1); a linear fit is cut
        estimator_checks.check_classifiers_multilabel_output_format_predict_proba(name, learner)


def test_each_class_of_a_vector_is_a_term_and_a_column_of_classes_is_refused():
    X, Y = problem(n_terms=2)
    classes = np.array(["a", "b", "c"])[Y.sum(axis=1)]
    matrix = (classes[:, None] == ["a", "b", "c"]).astype(np.int64)
    expected, ridge = hd.Ridge().fit(X, matrix), hd.Ridge().fit(X, classes)
    scores = expected.predict_proba(X)
    np.testing.assert_array_equal(ridge.predict_proba(X), scores)
    for fitted in (expected, ridge):
        np.testing.assert_array_equal(fitted.predict(X), (scores >= 0.5).astype("i1"), strict=True)
    some = classes != "a"
    assert ridge.score(X[some], classes[some]) == expected.score(X[some], matrix[some])
    for column in (classes[:, None], Y.sum(axis=1, keepdims=True), X[:, :1]):
        with pytest.raises(hd.InputError, match="0 and 1"):
            hd.Ridge().fit(X, column)


@pytest.mark.parametrize("n_terms", [1, 2, 3])
def test_cross_val_predict_gives_each_fold_the_scores_of_the_other(n_terms):
    X, Y = problem(n_terms=n_terms)
    scores = cross_val_predict(hd.Ridge(), X, Y, cv=KFold(2), method="predict_proba")
    np.testing.assert_array_equal(
        scores[:120], hd.Ridge().fit(X[120:], Y[120:]).predict_proba(X[:120])
    )
    named = cross_val_score(hd.Ridge(), X, Y, cv=2, scoring="average_precision")
    assert named[0] == average_precision_score(Y[:120], scores[:120])


def test_a_vote_of_neighbours_is_cross_validated_without_the_test_proteins_columns():
    kinds = np.arange(30) % 3
    links, Y = kinds[:, None] == kinds, kinds[:, None] == np.arange(3)
    scores = cross_val_predict(hd.NeighborVote(), links, Y, method="predict_proba")
    np.testing.assert_array_equal(scores, Y)


def test_negative_weights_are_refused():
    labels = [[1, 0], [1, 1]]
    with pytest.raises(hd.InputError, match="Negative values"):
        hd.NeighborVote().fit([[0, -1], [-1, 0]], labels)
    with pytest.raises(hd.InputError, match="Negative values"):
        hd.NeighborVote().fit([[0, 1], [1, 0]], labels).predict_proba([[3, -1]])


@pytest.mark.parametrize("learner", [hd.Ridge, hd.KernelRidge])
def test_a_penalty_that_would_overflow_is_refused(learner):
    with pytest.raises(hd.InputError, match=r"alpha is 1e\+300; it must be .* up to 1e\+15"):
        learner(1e300).fit(*problem())


def test_score_is_micro_average_precision_and_guides_a_grid_search():
    X, Y = problem()
    ridge, weights = hd.Ridge().fit(X, Y), np.arange(len(X))
    for given in (None, weights):
        scores = ridge.predict_proba(X)
        expected = average_precision_score(Y, scores, average="micro", sample_weight=given)
        assert ridge.score(X, sparse.csr_array(Y), given) == pytest.approx(expected)
    pipeline = make_pipeline(hd.IncrementalPCA(), hd.Ridge())
    search = GridSearchCV(pipeline, {"incrementalpca__n_components": np.array([1, 8])}).fit(X, Y)
    assert search.best_params_ == {"incrementalpca__n_components": 8}
    assert cross_val_score(hd.Ridge(), X, Y, scoring="roc_auc").min() > 0.9


@pytest.mark.parametrize(
    "estimator",
    [
        hd.ExtraTrees(3),
        hd.KernelRidge(n_landmarks=20),
        hd.MultiLabelMLP([4]),
        hd.PerTerm("random-forest", {"n_estimators": 2}),
        hd.EEFI(2, 20),
    ],
    ids=lambda one: type(one).__name__,
)
def test_a_random_state_of_none_varies_and_a_generator_repeats(estimator):
    X, Y = problem(n_proteins=100, n_terms=1)

    def output(random_state):
        fitted = clone(estimator).set_params(random_state=random_state).fit(X, Y)
        return (
            fitted.transform(X).toarray() if hasattr(fitted, "omega") else fitted.predict_proba(X)
        )

    assert not np.array_equal(output(None), output(None))
    assert np.array_equal(output(np.random.RandomState(1)), output(np.random.RandomState(1)))


def test_a_blend_takes_an_array_of_weights():
    blend = clone(hd.Blend([hd.Ridge(), hd.Frequency()], np.array([3, 1]), random_state=None))
    assert blend.fit(*problem()).weights_.tolist() == [0.75, 0.25]
