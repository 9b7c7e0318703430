from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse
from sklearn.metrics import average_precision_score, roc_auc_score

from hemdag_dist.errors import InputError
from hemdag_dist.evaluation import Rules, compare, evaluate, metrics, reduction, wilcoxon_test
from hemdag_dist.evaluation.truth import deal_folds, ia_by_term
from hemdag_dist.ontology.annotations import Annotations
from tests.evaluation import twin
from tests.evaluation.cases import InMemory, ids, judge, random_case, random_labels, reference_of


def assert_curves(ours, theirs):
    offered = theirs["coverage"] > 0
    for name, values in theirs.items():
        np.testing.assert_allclose(getattr(ours, name)[offered], values[offered], atol=1e-12)
    assert ours.fmax == pytest.approx(theirs["f"].max(), abs=1e-12)
    assert ours.smin == pytest.approx(theirs["s"][offered].min(), abs=1e-12)


@pytest.mark.parametrize("seed", range(18))
def test_curves_equal_the_twins(seed):
    dag, scores, labels = random_case(seed, dtype=[np.float32, np.float64][seed % 2])
    how, norm = ["max", "fill", "none"][seed % 3], ["cafa", "pred", "gt"][seed // 3 % 3]
    most = 6 if seed % 5 == 0 else None
    rules = Rules([0.01, 0.03][seed // 9], how, norm, roots=seed % 4 > 0, max_terms=most)
    ia = np.random.default_rng(seed).random(len(dag)) * (np.arange(len(dag)) % 5 > 0)
    result = judge(dag, scores[:-3], labels, rules, is_sparse=seed % 4 < 2, ia=ia)
    scores[-3:] = 0
    final = twin.propagate(twin.keep_best(np.nan_to_num(scores), most), dag, how)
    counted = rules.roots | ~dag.is_root
    for ours, weights in ((result.curves, counted), (result.weighted, counted * ia)):
        assert_curves(ours, twin.curves(final, labels, weights, rules.thresholds(), norm))
    assert result.counts["proteins_without_scores"] == 3


@pytest.mark.parametrize("seed", range(4))
def test_known_terms_and_terms_of_no_interest_count_for_nothing(seed):
    dag, scores, labels = random_case(seed)
    rng = np.random.default_rng(seed + 100)
    known, interest = random_labels(rng, dag, len(labels)), rng.random(len(dag)) < 0.7
    known[:4] = labels[:4]
    result = judge(dag, scores, labels, known=sparse.csr_array(known), interest=interest)
    counted, scores = ~known & interest & ~dag.is_root, np.nan_to_num(scores)
    rows = (labels & counted).any(1)
    final, thresholds = twin.propagate(scores, dag, "max"), Rules().thresholds()
    assert_curves(result.curves, twin.curves(final[rows], labels[rows], counted[rows], thresholds))
    assert result.counts["proteins"] == rows.sum() <= len(labels) - 4
    for term, ours in zip(result.terms.term, result.terms.average_precision, strict=True):
        cells = rows & counted[:, dag.index[term]], dag.index[term]
        assert ours == pytest.approx(average_precision_score(labels[cells], scores[cells]))


@pytest.mark.parametrize("seed", range(4))
def test_term_figures_equal_the_twins_and_scikit_learns(seed):
    dag, scores, labels = random_case(seed, 120, 12, [np.float32, np.float64][seed % 2], seed + 1)
    result = judge(dag, scores, labels, Rules(recalls=(0.3, 1.0)), is_sparse=seed > 1)
    table, scores = result.terms, np.nan_to_num(scores)
    assert set(table.term) == set(dag.terms[labels.any(0) & ~dag.is_root])
    for at, term in enumerate(table.term):
        column, true = scores[:, dag.index[term]], labels[:, dag.index[term]]
        assert table.auprc[at] == pytest.approx(twin.auprc(column, true), abs=1e-6)
        assert table.average_precision[at] == pytest.approx(average_precision_score(true, column))
        auroc = np.nan if true.all() else roc_auc_score(true, column)
        assert table.auroc[at] == pytest.approx(auroc, nan_ok=True)
        for recall, ours in table.precision_at.items():
            assert ours[at] == pytest.approx(twin.precision_at(column, true, recall))
    cells = labels[:, ~dag.is_root].ravel(), scores[:, ~dag.is_root].ravel()
    assert result.micro_ap == pytest.approx(average_precision_score(*cells))


@pytest.mark.parametrize("seed", range(3))
def test_sorting_columns_equals_searching_for_each_cell(monkeypatch, seed):
    """Some proteins have no truth, and the last terms no scores."""
    dag, scores, labels = random_case(seed)
    labels[::5], tables = False, []
    matrix = InMemory(scores[:, :-3], dag.terms[:-3].tolist())
    for steps in (0, 10**6):
        monkeypatch.setattr(reduction, "SEARCH_STEPS", steps)
        (result,) = evaluate({"one": matrix}, reference_of(dag, labels), Rules(), lambda _: 7)
        tables.append([result.terms.auprc, result.terms.auroc])
    np.testing.assert_array_equal(*tables)


def test_folds_are_judged_apart():
    dag, scores, labels = random_case(0, 60)
    folds = deal_folds(ids(60), 3, 0)
    result = judge(dag, scores, labels, folds=folds)
    for fold, ours in enumerate(result.by_fold["auprc"]):
        theirs = twin.mean_auprc(np.nan_to_num(scores[folds == fold]), labels[folds == fold], dag)
        assert ours == pytest.approx(theirs, abs=1e-6)
    assert (deal_folds(ids(60)[::-1], 3, 0) == folds[::-1]).all()


def test_the_size_of_blocks_changes_nothing():
    case, rules = random_case(1), Rules(bootstrap=20)
    whole, cut = (judge(*case, rules, size).record() for size in (100, 3))
    for key in ("fmax", "threshold", "auprc", "auroc", "micro_ap", "fmax_interval"):
        assert cut[key] == pytest.approx(whole[key], abs=1e-12)


def test_a_resample_is_the_evaluation_of_repeated_proteins(monkeypatch):
    dag, scores, labels = random_case(2)
    times = np.random.default_rng(0).poisson(size=(3, len(labels)))
    for module in (metrics, reduction):
        monkeypatch.setattr(module, "bootstrap_weights", lambda _, rows, __: times[:, rows] * 1.0)
        monkeypatch.setattr(module, "CHUNK", 4)
    ia = np.linspace(0, 2, len(dag))
    result = judge(dag, scores, labels, Rules(bootstrap=3), ia=ia)
    for at, counts in enumerate(times):
        again = judge(dag, scores.repeat(counts, 0), labels.repeat(counts, 0), ia=ia).record()
        for name in ("fmax", "wfmax", "smin"):
            assert result.resamples[name][at] == pytest.approx(again[name])


def test_the_bootstrap_is_paired():
    dag, scores, labels = random_case(3)
    flat, same, better = (
        judge(dag, one, labels, Rules(bootstrap=50))
        for one in (scores, scores, (scores + labels) / 2)
    )
    assert compare(same, flat).intervals["fmax"].tolist() == [0, 0]
    assert compare(better, flat).intervals["fmax"][0] > 0


def test_a_contest_follows_the_ranks_and_leaves_out_unknown_terms():
    theirs = np.full(31, 0.5)
    ours = theirs + np.r_[np.arange(1, 29) / 1e4, -0.4, 0, np.nan]
    found = wilcoxon_test(ours, theirs)
    assert (found.outcome, found.wins, found.ties, found.losses) == ("win", 28, 1, 1)
    assert found.gain < 0
    assert wilcoxon_test(theirs, ours).outcome == "loss"
    assert (
        wilcoxon_test(theirs, theirs).outcome
        == wilcoxon_test(ours[:3], theirs[:3]).outcome
        == "tie"
    )


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_score_reaches_the_threshold_with_its_digits(dtype):
    dag, _, labels = random_case(0, 99)
    scores = (labels * np.arange(1, 100)[:, None] / 100).astype(dtype)
    assert (judge(dag, scores, labels).curves.coverage * 99).round().tolist() == [*range(99, 0, -1)]


def test_predictions_of_zero_score_zero():
    dag, scores, labels = random_case(0)
    record = judge(dag, np.zeros_like(scores), labels, ia=np.ones(len(dag))).record()
    assert (record["fmax"], record["wfmax"], record["threshold"]) == (0, 0, None)
    assert record["smin"] == pytest.approx(labels[:, ~dag.is_root].sum(1).mean())
    assert record["auroc"] == 0.5


def test_the_threshold_for_a_precision_is_the_lowest_that_reaches_it():
    result = judge(*random_case(4), Rules(precision=0.6))
    point, curves = result.record()["at_precision"], result.curves
    assert point["precision"] >= 0.6 > curves.precision[curves.threshold < point["threshold"]].max()
    assert judge(*random_case(4), Rules(precision=1)).record()["at_precision"] is None


def test_information_accretion_equals_the_twins():
    dag, _, labels = random_case(5, 3000)
    ours = Annotations(dag, (), sparse.csr_array(labels)).information_accretion()
    np.testing.assert_allclose(ours, twin.information_accretion(labels, dag))


def test_a_retired_id_does_not_pass_its_ia_to_its_replacement():
    dag = random_case(5)[0]
    listed, unlisted = dag.terms[1:3]
    dag = replace(dag, aliases={"merged": listed, "replaced": unlisted})
    ia = ia_by_term(dag, {listed: 2.0, "merged": 5.0, "replaced": 4.0}, "ia.tsv")
    assert ia[1] == ia.sum() == 2


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        ({"step": 0}, "step is 0"),
        ({"step": float("nan")}, "step is nan"),
        ({"norm": "gtt"}, "Did you mean gt"),
        ({"precision": 80}, "at most 1"),
        ({"max_terms": 0}, "max terms is 0"),
        ({"bootstrap": 10**6}, "at most 20,202 resamples"),
    ],
)
def test_senseless_rules_are_refused(asked, message):
    with pytest.raises(InputError, match=message):
        Rules(**asked)
