from dataclasses import replace

import numpy as np
import pytest
from sklearn.metrics import average_precision_score

from hemdag_dist.blocks import dense
from hemdag_dist.combination.fitting import fit_stacker, gradient
from hemdag_dist.combination.stacking import CORRECTIONS, LearnedRule, StackedCombiner, Stacker
from hemdag_dist.errors import InputError
from tests.combination import twin
from tests.combination.cases import (
    as_sparse,
    csr,
    draw_labels,
    mask_seen_namespaces,
    predict,
    propagate,
    two_namespaces,
)
from tests.support import is_consistent

N_TRAIN = 300


def fit_case(prior):
    """A model, and sources and labels of proteins that it has not seen. One source is noise."""
    rng = np.random.default_rng(1)
    dag = two_namespaces(rng, 60)
    labels = draw_labels(rng, dag, 2000)
    sources = [predict(rng, labels, *one) for one in [(2, 0.5), (1.5, 0.5, 0.3), (0, 0.5, 0.1)]]
    training = as_sparse([source[:N_TRAIN] for source in sources]), csr(labels[:N_TRAIN])
    model = fit_stacker(dag, *training, prior=prior)
    return dag, model, [one[N_TRAIN:] for one in sources], labels[N_TRAIN:]


@pytest.fixture(scope="module", params=[False, True], ids=["evidence", "prior"])
def case(request):
    return fit_case(request.param)


def test_the_kernels_are_their_twin(case):
    dag, model, sources, _ = case
    few = [one[:25] for one in sources]
    support, _ = StackedCombiner(dag, model).propagate(few, range(25))
    found = support.block(LearnedRule(dag, model).pool(support))
    np.testing.assert_allclose(found, twin.learned_rule(model, few, dag), atol=2e-5)


def test_scores_are_calibrated_and_beat_every_source(case):
    dag, model, sources, labels = case
    scores = StackedCombiner(dag, model)(sources)
    for low in (0.1, 0.3, 0.5, 0.7):
        is_in = (scores >= low) & (scores < low + 0.2) & ~dag.is_root
        tolerance = 0.07 if model.has_prior else 0.1  # omissions count less than they should
        assert labels[is_in].mean() == pytest.approx(scores[is_in].mean(), abs=tolerance)
    ours, *theirs = (
        average_precision_score(labels.ravel(), one.ravel())
        for one in (scores, *(propagate(source, dag) for source in sources))
    )
    assert ours > max(theirs) + 0.03 * model.has_prior


def test_a_protein_that_a_source_has_not_seen_is_not_one_that_it_scored_low(case):
    dag, model, sources, labels = case
    is_unseen = np.isnan(sources[1]).all(axis=1)
    unseen = [one[is_unseen] for one in sources]
    scores = StackedCombiner(dag, model)(unseen)
    low = StackedCombiner(dag, model)([unseen[0], np.zeros_like(unseen[1]), unseen[2]])
    is_counted = (scores > 0) & ~dag.is_root
    true_share = labels[is_unseen][is_counted].mean()
    assert scores[is_counted].mean() == pytest.approx(true_share, abs=0.025)
    assert low[is_counted].mean() < true_share - 0.03


def test_only_a_prior_scores_cells_without_support(case):
    dag, model, sources, _ = case
    is_supported = np.any([propagate(source, dag) > 0 for source in sources], axis=0)
    scores = StackedCombiner(dag, model)(sources)
    assert scores[is_supported].min() > 0
    assert scores[~is_supported].any() == model.has_prior


def test_only_a_prior_marks_down_a_term_that_is_seldom_annotated(case):
    dag, model, _, labels = case
    leaves = np.flatnonzero((dag.children.sizes() == 0) & (dag.namespaces == "A") & ~dag.is_root)
    rare, common = leaves[np.argsort(labels.mean(0)[leaves])[[0, -1]]]
    source = np.full((1, len(dag)), np.nan, np.float32)
    source[0, [rare, common]] = 0.6
    scores = StackedCombiner(dag, model)([source] * 3)[0]
    assert (
        scores[rare] < scores[common] - 0.1 if model.has_prior else scores[rare] == scores[common]
    )


def test_a_result_does_not_depend_on_the_block(case):
    dag, model, sources, _ = case
    combine = StackedCombiner(dag, model)
    whole = combine(sources)
    np.testing.assert_array_equal(dense(combine(as_sparse(sources))), whole)
    np.testing.assert_array_equal(combine([one[37:42] for one in sources]), whole[37:42])


@pytest.mark.parametrize("correction", CORRECTIONS)
def test_more_support_lowers_nothing_and_all_is_consistent(case, correction):
    dag, model, sources, _ = case
    rng, sources = np.random.default_rng(2), [one[:300].copy() for one in sources]
    combine = StackedCombiner(dag, replace(model, correction=correction))
    before = dense(combine(as_sparse(sources)))
    for source in sources:
        is_unseen = np.isnan(source).all(axis=1)
        is_raised = (rng.random(source.shape) < 0.03) & mask_seen_namespaces(source, dag)
        source[is_raised] = np.fmax(source, rng.random(source.shape))[is_raised]
        source[is_unseen] = 1  # it gains these proteins
        before, earlier = dense(combine(as_sparse(sources))), before
        assert (before >= earlier).all()
        assert (before > earlier).any()
        assert is_consistent(before, dag)


def test_a_model_is_plain_arrays(case):
    dag, model, sources, _ = case
    arrays = model.to_arrays()
    assert not any(one.dtype.hasobject for one in arrays.values())
    again = StackedCombiner(dag, Stacker.from_arrays(arrays))
    np.testing.assert_array_equal(again(sources), StackedCombiner(dag, model)(sources))


def test_a_covariate_tells_when_to_trust_a_source(case):
    dag, fitted, _, labels = case
    rng = np.random.default_rng(3)
    is_good = rng.random((len(labels), 1)) < 0.5
    source = predict(rng, labels, 3 * is_good, cut=0)
    train, test = slice(0, 500), slice(500, None)
    errors = []
    for covariates in (is_good * 1.0, np.zeros_like(is_good, float)):
        model = fit_stacker(
            dag, [source[train]], csr(labels[train]), covariates[train], prior=fitted.has_prior
        )
        scores = StackedCombiner(dag, model)([source[test]], covariates[test])
        errors.append(np.mean((scores - labels[test]) ** 2))
    assert errors[0] < 0.95 * errors[1]


def test_given_frequencies_are_kept(case):
    dag, _, sources, labels = case
    model = fit_stacker(
        dag, [sources[0][:30]], csr(labels[:30]), frequencies=labels.mean(0), prior=True
    )
    kept = model.statistics["A"]
    expected = labels.mean(0)[[dag.index[term] for term in kept.terms]]
    np.testing.assert_allclose(kept.frequency[:-1], expected, rtol=1e-6)


def test_too_few_proteins_give_no_network(case):
    dag, _, sources, labels = case
    few = [source[:10] for source in sources], csr(labels[:10])
    assert not fit_stacker(dag, *few).units
    with pytest.raises(InputError, match="at least 20 proteins"):
        fit_stacker(dag, *few, prior=True)


def test_the_gradient_is_that_of_the_cross_entropy():
    rng = np.random.default_rng(4)
    units, offsets = rng.normal(size=(3, 5)), rng.normal(size=20)
    inputs, labels = np.column_stack([rng.normal(size=(20, 3)), np.ones(20)]), rng.random(20) < 0.5

    def loss(units):
        levels = units[:, :-1] @ inputs.T
        log_odds = units[0, -1] * levels[0] + units[1:, -1] @ (levels / (1 + abs(levels)))[1:]
        return np.mean(np.logaddexp(0, log_odds + offsets) - labels * (log_odds + offsets))

    steps = np.eye(units.size).reshape(-1, *units.shape) * 1e-6
    expected = np.reshape([(loss(units + h) - loss(units - h)) / 2e-6 for h in steps], units.shape)
    expected[0, -1] = 0  # held at 1
    np.testing.assert_allclose(gradient(units, inputs, labels, offsets), expected, atol=1e-6)
