import numpy as np
import pytest
from scipy import sparse
from sklearn import kernel_ridge, linear_model
from sklearn.metrics import average_precision_score, log_loss, roc_auc_score

from hemdag_dist.blocks import SERIAL
from hemdag_dist.errors import InputError
from hemdag_dist.learning.catalog import make_learner
from hemdag_dist.learning.estimator import Examples, as_labels
from hemdag_dist.learning.per_term import CLASSIFIERS, PerTerm, correlations, deviations
from hemdag_dist.learning.validation import micro_average_precision, shared_folds, term_folds
from tests.learning.cases import problem

AT_ONCE = ["extra-trees", "ridge", "kernel-ridge", "multilabel-mlp", "blend"]
QUICK = {"random-forest": {"n_estimators": 10}, "multilabel-mlp": {"hidden": [32]}}


@pytest.mark.parametrize("name", [*AT_ONCE, *CLASSIFIERS])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_learners_find_a_signal_among_missing_values_and_constant_terms(name, form):
    (X, y), (new, truth) = problem(0, n_terms=2), problem(1, n_terms=2)
    X[::17, 0] = new[::19, 5] = np.nan
    y = np.column_stack([y, np.zeros(len(y)), np.ones(len(y))])
    scores = make_learner(name, QUICK.get(name, {})).fit(form(X), y).predict_proba(form(new))
    assert roc_auc_score(truth, scores[:, :2]) > 0.9
    assert 0 <= scores[:, 2].min() <= scores[:, 2].max() < 0.1
    assert 0.9 < scores[:, 3].min() <= scores[:, 3].max() <= 1


@pytest.mark.parametrize("shape", [(60, 8), (20, 50)])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_ridge_is_that_of_scikit_learn(shape, form):
    (X, y), (new, _) = problem(0, *shape), problem(1, *shape)
    ours = make_learner("ridge", {"scale": "common"}).fit(form(X + 1), y)
    theirs = linear_model.Ridge(3 * X.var(axis=0).sum()).fit(X + 1, y)
    expected = theirs.predict(new + 1).clip(0, 1)
    np.testing.assert_allclose(ours.predict_proba(form(new + 1)), expected, atol=1e-4)


def test_kernel_ridge_is_that_of_scikit_learn_and_landmarks_come_close():
    (X, y), (new, _) = problem(0), problem(1)
    settings = {"kernel": "gaussian", "scale": "common"}
    squares = ((X[:, None] - X) ** 2).sum(axis=2)
    theirs = kernel_ridge.KernelRidge(kernel="rbf", gamma=1 / np.median(squares[squares > 0]))
    expected = (theirs.fit(X, y - y.mean(0)).predict(new) + y.mean(0)).clip(0, 1)
    exact = make_learner("kernel-ridge", settings).fit(X, y)
    np.testing.assert_allclose(exact.predict_proba(new), expected, atol=1e-3)
    near = make_learner("kernel-ridge", settings | {"n_landmarks": 120}).fit(X, y)
    assert 0 < abs(near.predict_proba(new) - expected).mean() < 0.02


def test_baselines():
    y = [[1, 0], [0, 1], [1, 1]]
    hits = np.array([[30, 10, 0, 99], [0, 0, 0, 5]])
    vote = make_learner("neighbor-vote", {}).fit(np.ones((3, 4)), y, own_columns=np.arange(3))
    assert vote.predict_proba(hits).tolist() == [[0.75, 0.25], [0, 0]]
    frequency = make_learner("frequency", {}).fit(np.ones((3, 4)), y)
    np.testing.assert_allclose(frequency.predict_proba(hits), 2 / 3)
    with pytest.raises(InputError, match="STRING links"):
        make_learner("neighbor-vote", {}).fit(np.ones((3, 4)), y)


def test_a_blend_weighs_its_learners_as_told_or_by_merit():
    X, y = problem()
    members = ["frequency", {"name": "extra-trees", "n_trees": 20}]
    blend = make_learner("blend", {"learners": members, "weights": [1, 3]}).fit(X, y)
    trees = make_learner("extra-trees", {"n_trees": 20}).fit(X, y).predict_proba(X)
    np.testing.assert_allclose(blend.predict_proba(X), y.mean(0) / 4 + trees * 0.75, atol=1e-6)
    assert blend.set_params(weights="auto").fit(X, y).weights_[1] > 0.5


def test_each_term_selects_by_correlation_and_takes_any_classifier():
    X, y = problem()
    np.testing.assert_allclose(
        correlations(X, y, deviations(X)), np.corrcoef(X.T, y.T)[:8, 8:], atol=1e-5
    )
    learner = PerTerm(linear_model.RidgeClassifier(), n_selected=1).fit(X, y)
    assert [model.columns.tolist() for model in learner.models_] == [[0], [1], [2]]
    assert roc_auc_score(y, learner.predict_proba(X)) == 1


def test_selection_inside_the_folds_finds_nothing_in_noise():
    X, y = problem(0, 100, 2000)[0], problem(1, 100, n_terms=8)[1]
    learner, examples = PerTerm("lda", n_selected=20), Examples(X, as_labels(y, 100))
    assert roc_auc_score(y, learner.fit(X, y).predict_proba(X)) > 0.9
    assert 0.4 < roc_auc_score(y, learner.out_of_fold(examples, 5, SERIAL)) < 0.6


def test_folds_share_out_the_positives():
    y = np.random.default_rng(0).random((200, 6)) < [0.03, 0.05, 0.1, 0.1, 0.3, 0.5]
    folds = shared_folds(as_labels(y, 200), 5, 0)
    assert np.bincount(folds).tolist() == [40] * 5
    assert np.ptp(np.bincount(folds[y[:, 0]], minlength=5)) <= 1
    for column in y.T:
        assert np.ptp(np.bincount(term_folds(column, 5, 0)[column], minlength=5)) <= 1


def test_micro_average_precision_with_ties():
    X, y = problem()
    scores = (X[:, :3] + X[:, 3:6]).round()
    expected = average_precision_score(y, scores, average="micro")
    assert micro_average_precision(as_labels(y, len(y)), scores) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("extra-tree", {}, "Did you mean extra-trees"),
        ("Extra_Trees", {"n_tree": 3}, "Did you mean n_trees"),
        ("svm", {"n_select": 3}, "Did you mean n_selected"),
        ("svm", {"C": -1}, "svm: The 'C' parameter"),
        ("glm", {"C": 0}, "glm: C is 0; it must be a number above 0"),
        ("glm", {"C": 2, "alpha": 2}, "give C or alpha, not both"),
        ("ridge", {"alpha": "big"}, "ridge: alpha is 'big'"),
        ("blend", {"weights": [1]}, "needs as many weights"),
        ("blend", {"learners": [{}]}, "a table with a name"),
        ("frequency", {"a": 1}, "has no settings"),
    ],
)
def test_bad_settings_are_refused_before_any_data(name, settings, message):
    with pytest.raises(InputError, match=message):
        make_learner(name, settings)


@pytest.mark.parametrize(("c", "alpha"), [(0.01, 100), (np.inf, 0)])
def test_c_of_glm_is_the_reciprocal_of_alpha(c, alpha):
    X, y = problem(n_terms=2)
    scores, expected, default = (
        make_learner("glm", settings).fit(X, y).predict_proba(X)
        for settings in ({"C": c}, {"alpha": alpha}, {})
    )
    np.testing.assert_array_equal(scores, expected)
    assert not np.allclose(scores, default)


@pytest.mark.parametrize("name", ["logitboost", "gradient-boosting"])
def test_boosting_does_not_diverge_on_rare_terms(name):
    rng = np.random.default_rng(0)
    labels = rng.random((3000, 3)) < 0.004
    X = rng.random((3000, 12)) < np.where(np.tile(labels, 4), 0.4, 0.001)
    scores = PerTerm(name).fit(X * 1.0, labels).predict_proba(X * 1.0)
    assert log_loss(labels.ravel(), scores.ravel()) < log_loss(labels.ravel(), [0.004] * 9000)
