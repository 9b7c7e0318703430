"""Tuning for the weighted metrics and within bounds, and the intervals of its gains."""

import numpy as np
import pytest
from scipy import sparse, stats

from hemdag_dist.correction import Corrector, Settings
from hemdag_dist.correction.bounds import Bounds
from hemdag_dist.errors import InputError
from hemdag_dist.evaluation import Rules
from tests.correction.cases import random_bounds
from tests.evaluation import twin
from tests.evaluation.cases import judge, random_case
from tests.tuning.cases import STREAMED, biased_case, entry, tuned


@pytest.mark.parametrize("metric", ["wfmax", "smin"])
def test_the_choice_is_the_best_point_by_the_weighted_metric(metric):
    dag, scores, labels = random_case(3, 60, 15)
    ia, grid = np.random.default_rng(0).random(len(dag)) * 4, (0.1, 0.5, 0.9)
    found = tuned(dag, scores, labels, "tprW", metric, weight=grid, ia=ia, step=0.05)
    expected = []
    for weight in grid:
        corrected = Corrector(dag, Settings("tprW", weight=weight))(scores)
        curves = twin.curves(corrected, labels, ia * ~dag.is_root, Rules(0.05).thresholds())
        expected.append(curves["f"].max() if metric == "wfmax" else curves["s"].min())
    best = np.argmax if metric == "wfmax" else np.argmin
    assert [one[metric] for one in entry(found, "tprW")["grid"]] == pytest.approx(expected)
    assert found.choices[-1].weight == grid[best(expected)] != grid[best(np.negative(expected))]
    assert best([one[metric] for one in found.record()["ranking"]]) == 0
    with pytest.raises(InputError, match="--ia"):
        tuned(dag, scores, labels, "tprW", metric)


@pytest.mark.parametrize(("memory", "is_sparse"), [(2**30, False), (STREAMED, True)])
def test_within_bounds_the_figures_are_those_of_evaluate_without_the_known(memory, is_sparse):
    dag, scores, labels = random_case(0, 60, 20)
    rng, rows = np.random.default_rng(1), range(60)
    bounds, ia = random_bounds(rng, dag, 60), rng.random(len(dag))
    known = sparse.csr_array(bounds.clamp(np.zeros_like(scores), rows)[0] == 1)
    asked = {"ia": ia, "bounds": bounds, "memory": memory, "sparse": is_sparse}
    found = tuned(dag, scores, labels, "htd,tprT", threshold=(0.3,), **asked)
    corrected, _ = bounds.correct(Corrector(dag, Settings("tprT", threshold=0.3)), scores, rows)
    for name, matrix in {"tprT": corrected, "flat": bounds.hide(scores, rows)[0]}.items():
        expected = judge(dag, matrix, labels, known=known, ia=ia).record()
        for metric in ("auprc", "fmax", "wfmax", "smin"):
            assert entry(found, name)[metric] == pytest.approx(expected[metric], abs=1e-6)


def test_the_learned_model_sees_neither_the_score_nor_the_label_of_a_known_cell():
    dag, scores, labels = biased_case(0, 100)
    bounds = Bounds(dag, random_bounds(np.random.default_rng(0), dag, 100).kinds[1:2])
    is_known = bounds.clamp(np.zeros_like(scores), range(100))[0] == 1
    cases = (scores, labels), (np.where(is_known, 1 - scores, scores), labels | is_known)
    one, other = (tuned(dag, *case, "learned", "auprc", 2, bounds=bounds) for case in cases)
    assert one.choices[-1].description() == other.choices[-1].description()
    assert one.record() == other.record()


def test_intervals_equal_a_plain_bootstrap_and_students():
    dag, scores, labels = biased_case(1, 200, 15)
    found = tuned(dag, scores, labels, "htd,max", step=0.05)
    gains = entry(found, "htd")["over_max"]
    both = [Corrector(dag, Settings(name))(scores) for name in ("htd", "max")]
    ours, theirs = (judge(dag, one, labels, Rules(0.05, bootstrap=2000)) for one in both)
    expected = np.quantile(ours.resamples["fmax"] - theirs.resamples["fmax"], [0.025, 0.975])
    assert gains["fmax"]["gain"] == pytest.approx(ours.curves.fmax - theirs.curves.fmax)
    assert gains["fmax"]["interval"] == pytest.approx(expected, abs=0.2 * np.ptp(expected))
    by_term = stats.ttest_rel(ours.terms.auprc, theirs.terms.auprc).confidence_interval()
    assert gains["auprc"]["interval"] == pytest.approx(by_term, abs=1e-6)
    assert "over_max" not in entry(found, "max")
