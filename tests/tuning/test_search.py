import numpy as np
import pytest

from hemdag_dist.correction import METHODS, Corrector, Settings
from hemdag_dist.errors import InputError
from hemdag_dist.evaluation import Rules
from hemdag_dist.tuning.results import MethodResult
from hemdag_dist.tuning.scoring import FoldMetrics
from hemdag_dist.tuning.search import _choose, tune
from hemdag_dist.tuning.validation import Search
from tests.evaluation import twin
from tests.evaluation.cases import InMemory, random_case, reference_of
from tests.tuning.cases import STREAMED, biased_case, entry, tuned


def slow_metric(metric, dag, scores, labels):
    if metric == "auprc":
        return twin.mean_auprc(scores, labels, dag)
    return twin.curves(scores, labels, ~dag.is_root, Rules(0.05).thresholds())["f"].max()


@pytest.mark.parametrize("metric", ["auprc", "fmax"])
@pytest.mark.parametrize(("memory", "sparse"), [(2**30, False), (STREAMED, True)])
def test_both_protocols_equal_a_search_by_brute_force(metric, memory, sparse):
    dag, scores, labels = random_case(1, 50, 12)
    is_test, grid = np.arange(50) % 5 == 0, (0.5, 0.2, 0.9)
    asked = {"tau": grid, "step": 0.05, "is_test": is_test, "memory": memory, "sparse": sparse}
    ranking = tuned(dag, scores, labels, "descensTAU", metric, 3, **asked)
    corrected = {tau: Corrector(dag, Settings("descensTAU", tau=tau))(scores) for tau in grid}

    def figure(matrix, rows):
        return slow_metric(metric, dag, matrix[rows], labels[rows])

    crossed, choices = np.empty_like(scores), []
    for fold in range(4):
        others = ~is_test & (ranking.folds != fold)
        choices.append(max(grid, key=lambda tau: figure(corrected[tau], others)))
        crossed[ranking.folds == fold] = corrected[choices[-1]][ranking.folds == fold]
    found = entry(ranking, "descensTAU")
    assert ((ranking.folds == 3) == is_test).all()
    assert [one["tau"] for one in (*found["by_fold"], found["parameters"])] == choices
    assert found[metric] == pytest.approx(figure(crossed, ~is_test), abs=1e-6)
    assert found["test"][metric] == pytest.approx(figure(crossed, is_test), abs=1e-6)
    for point in found["grid"]:
        assert point[metric] == pytest.approx(figure(corrected[point["tau"]], ~is_test), abs=1e-6)


@pytest.mark.parametrize("seed", range(2))
def test_learned_thresholds_give_each_term_its_best_f_measure(seed):
    dag, scores, labels = random_case(seed, 60, 15)
    ranking = tuned(dag, scores, labels, "tprT", learn_thresholds=True)
    for fold, choice in enumerate(ranking.choices):
        flat, true = np.nan_to_num(scores[ranking.folds != fold]), labels[ranking.folds != fold]
        assert set(choice.threshold) == set(dag.terms[(true & (flat > 0)).any(0)])
        for term, threshold in choice.threshold.items():
            column, mine = flat[:, dag.index[term]], true[:, dag.index[term]]
            cuts = column[:, None] > np.append(np.float32(threshold), np.append(column, 0))
            f_measures = 2 * (mine @ cuts.astype(int)) / (cuts.sum(0) + mine.sum())
            assert f_measures[0] == f_measures.max()


def test_the_labels_and_scores_of_test_rows_change_no_choice():
    dag, scores, labels = biased_case(0, 100)
    is_test, asked = np.arange(100) < 30, ("learned,tprWT", "auprc", 2)
    before = tuned(dag, scores, labels, *asked, is_test=is_test, learn_thresholds=True)
    scores[:30], labels[:30] = 1 - scores[:30], labels[30:60]
    after = tuned(dag, scores, labels, *asked, is_test=is_test, learn_thresholds=True)
    for ours, theirs in zip(before.entries, after.entries, strict=True):
        described = (
            [choice.description() for choice in one.by_fold or ()] for one in (ours, theirs)
        )
        assert next(described) == next(described)
    assert entry(before, "learned")["auprc"] == entry(after, "learned")["auprc"]
    assert entry(before, "learned")["test"]["auprc"] > entry(after, "learned")["test"]["auprc"]


@pytest.mark.parametrize(("memory", "reads"), [(2**30, 1), (2**22, 5)])
def test_one_read_serves_the_whole_grid(memory, reads, monkeypatch):
    monkeypatch.setattr("hemdag_dist.tuning.validation.HELD_SHARE", 2**12)
    dag, scores, labels = random_case(0)
    matrix = InMemory(scores, dag.terms.tolist())
    tune(matrix, dag, reference_of(dag, labels), Search("isodescensTAU"), 8, memory=memory)
    assert matrix.n_read == reads * len(scores)


def test_auto_ranks_every_method_and_picks_the_learned_one_where_it_helps():
    record = tuned(*biased_case(1), "AUTO", "auprc", 2, threshold=(0.5,), size=300).record()
    figures = {one["method"]: one["auprc"] for one in record["ranking"]}
    assert set(figures) == {*METHODS, "learned", "flat"}
    assert list(figures.values()) == sorted(figures.values(), reverse=True)
    assert record["method"] == "learned"
    assert figures["learned"] > figures["isodescensTAU"] + 0.05


def test_auto_passes_over_a_method_that_loses_to_max_on_most_terms():
    def with_gains(name, gains):
        return MethodResult(name, [], FoldMetrics({}, np.tile(0.5 + gains, (2, 1))))

    lucky = with_gains("or", np.r_[0.4, -np.arange(1, 30) / 1e4])
    steady, baseline = with_gains("gpav", np.arange(30) / 1e4), with_gains("max", np.zeros(30))
    assert _choose([lucky, steady, baseline], baseline, Search()) is steady


def test_points_that_do_equally_well_leave_the_default():
    dag, _, labels = random_case(0)
    found = tuned(dag, labels.astype(np.float32), labels, "isodescensTAU").record()
    assert found["parameters"] == {"tau": 0.5}


def test_too_little_truth_is_refused():
    case = random_case(0, 4, 8)
    with pytest.raises(InputError, match=r"4 proteins .* 5 folds need"):
        tuned(*case)
    with pytest.raises(InputError, match="learned needs 50 true"):
        tuned(*case, "learned", "auprc", 2)
    with pytest.raises(InputError, match="9 or more positives"):
        tuned(*case, "gpav", "auprc", 2, min_positives=9)


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        ({"method": "isodescenTAU"}, "Did you mean isodescensTAU"),
        ({"method": "htd", "tau": (0.1,)}, "htd does not use tau"),
        ({"method": "tprW", "learn_thresholds": True}, "does not use threshold"),
        ({"method": "htd,max", "solver": "exact"}, "does not use solver"),
        ({"weight": (0.5, 7.0)}, "weight is 7"),
        ({"folds": 1}, "from 2 to 20"),
        ({"metric": "auc"}, "unknown metric"),
        ({"weight": tuple(np.linspace(0, 1, 999))}, "over 5,000 points"),
    ],
)
def test_a_senseless_search_is_refused(asked, message):
    with pytest.raises(InputError, match=message):
        Search(**asked)
