import numpy as np
import pytest

from hemdag_dist.blocks import SparseBlock, dense
from hemdag_dist.combination.rules import RULES, PlainCombiner, PlainRule
from hemdag_dist.errors import InputError
from tests.combination import twin
from tests.combination.cases import (
    as_sparse,
    draw_labels,
    mask_seen_namespaces,
    predict,
    two_namespaces,
)
from tests.support import is_consistent


def combined(dag, rule, sources):
    rows = range(sources[0].shape[0])
    return PlainCombiner(dag, rule).with_counts(sources, rows)[0]


@pytest.fixture
def case():
    rng = np.random.default_rng(0)
    dag = two_namespaces(rng, 40)
    labels = draw_labels(rng, dag, 30)
    return rng, dag, [predict(rng, labels, skill, 0.5, unseen=0.3) for skill in (2, 1, 0)]


@pytest.mark.parametrize("name", RULES)
def test_a_rule_is_its_twin_on_dense_sparse_and_mixed_blocks(case, name):
    _, dag, sources = case
    rule = PlainRule(name, (1.0, 0.3, 0.7))
    whole = combined(dag, rule, sources)
    expected = twin.plain_rule(name, sources, np.array(rule.weights), dag)
    np.testing.assert_allclose(whole, expected, atol=1e-6)
    assert is_consistent(whole, dag)
    few = combined(dag, rule, as_sparse(sources))
    assert isinstance(few, SparseBlock)
    np.testing.assert_array_equal(dense(few), whole)
    mixed = [*as_sparse(sources[:2]), sources[2]]
    np.testing.assert_array_equal(combined(dag, rule, mixed), whole)


@pytest.mark.parametrize("name", RULES)
def test_more_support_lowers_nothing(case, name):
    rng, dag, sources = case
    before = combined(dag, PlainRule(name), sources)
    for source in sources:
        # Only the mean is over the sources that have seen the protein in the namespace.
        may_rise = mask_seen_namespaces(source, dag) | (name != "mean")
        is_raised = (rng.random(source.shape) < 0.1) & may_rise
        source[is_raised] = np.fmax(source, rng.random(source.shape))[is_raised]
        before, earlier = combined(dag, PlainRule(name), sources), before
        assert (before >= earlier).all()
        assert (before > earlier).any()


def test_unanimous_sources_give_exactly_one(case):
    _, dag, _ = case
    ones = [np.ones((1, len(dag)))] * 3
    assert (combined(dag, PlainRule("mean", (0.1, 0.7, 0.2)), ones) == 1).all()


def test_the_mean_of_a_protein_does_not_depend_on_other_rows(case):
    _, dag, sources = case
    sources[0][0], sources[1][0] = 0.9, np.where(dag.namespaces == "A", 1, np.nan)
    alone = combined(dag, PlainRule(), [source[:1] for source in sources[:2]])
    np.testing.assert_array_equal(combined(dag, PlainRule(), sources[:2])[:1], alone)
    np.testing.assert_allclose(alone[0], np.where(dag.namespaces == "A", 0.95, 0.9), rtol=1e-6)


def test_a_source_has_no_say_in_a_namespace_that_it_does_not_predict(case):
    _, dag, _ = case
    first, second = (np.where(dag.namespaces == name, 0.8, np.nan)[None] for name in "AB")
    assert (combined(dag, PlainRule(), [first, second]) == 0.8).all()


@pytest.mark.parametrize(
    ("name", "weights", "message"),
    [
        ("median", None, "unknown rule"),
        ("mean", (1.0, 0.0), "above 0"),
        ("mean", (1.0, np.nan), "above 0"),
        ("max", (1.0, 2.0), "at most 1"),
        ("mean", (1.0,), "1 weights for 2 sources"),
    ],
)
def test_bad_rules_are_refused(name, weights, message):
    with pytest.raises(InputError, match=message):
        PlainRule(name, weights).weights_for(2)
