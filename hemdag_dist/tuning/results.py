"""The results of tuning, and the cross-validated scores that follow from them."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field

import numpy as np

from hemdag_dist.blocks import Block
from hemdag_dist.correction import Corrector, Settings
from hemdag_dist.evaluation import WilcoxonTest, wilcoxon_test
from hemdag_dist.evaluation.results import Record, interval, jsonable
from hemdag_dist.ontology import Dag
from hemdag_dist.tuning.learned import LearnedCorrector
from hemdag_dist.tuning.params import Choice, Params, make_corrector
from hemdag_dist.tuning.scoring import TEST, TUNING, FoldMetrics
from hemdag_dist.tuning.validation import join_columns, join_rows, parts_of, take_columns, take_rows


@dataclass(frozen=True)
class MethodResult:
    """One method's metrics, with each fold corrected by what was chosen on the others."""

    method: str
    by_fold: Sequence[Choice] | None  # the last is from all tuning rows; None for the flat scores
    metrics: FoldMetrics
    grid: list[Record] = field(default_factory=list)  # each point on all tuning rows

    def figure(self, metric: str, subset: int = TUNING) -> float:
        return float(self.metrics.figures[metric][subset])

    def against(self, other: MethodResult, subset: int = TUNING) -> WilcoxonTest | None:
        ours, theirs = self.metrics.by_term, other.metrics.by_term
        return (
            None if ours is None or theirs is None else wilcoxon_test(ours[subset], theirs[subset])
        )

    def gains(self, other: MethodResult, subset: int = TUNING) -> dict[str, Record]:
        """For each metric, the difference from `other`, and its paired 95% interval."""
        return {
            metric: {
                "gain": self.figure(metric, subset) - other.figure(metric, subset),
                "interval": self._interval(other, metric, subset),
            }
            for metric in self.metrics.figures
        }

    def _interval(self, other: MethodResult, metric: str, subset: int) -> np.ndarray | None:
        """Over terms for the mean AUPRC, and over resamples of the proteins for the others."""
        ours, theirs = self.metrics, other.metrics
        if metric == "auprc" and ours.by_term is not None and theirs.by_term is not None:
            return _interval_of_mean(ours.by_term[subset] - theirs.by_term[subset])
        if subset not in ours.resamples:
            return None
        return interval(ours.resamples[subset][metric] - theirs.resamples[subset][metric])

    def record(self, baselines: Mapping[str, MethodResult], has_test: bool) -> Record:
        """The result as a JSON object. `baselines` has the results of `flat` and `max`."""
        *by_fold, chosen = map(parameters_of, self.by_fold) if self.by_fold else [{}]
        found = {"method": self.method, "parameters": chosen, **self._figures(baselines, TUNING)}
        if has_test:
            found["test"] = self._figures(baselines, TEST)
        return found | ({"by_fold": by_fold, "grid": self.grid} if self.grid else {})

    def _figures(self, baselines: Mapping[str, MethodResult], subset: int) -> Record:
        found = {metric: figures[subset] for metric, figures in self.metrics.figures.items()}
        others = {name: result for name, result in baselines.items() if result is not self}
        if "max" in others and (versus := self.against(others["max"], subset)):
            found["against_max"] = asdict(versus)
        return found | {f"over_{name}": self.gains(one, subset) for name, one in others.items()}


def _interval_of_mean(values: np.ndarray) -> np.ndarray | None:
    """Student's, without NaN."""
    from scipy.special import stdtrit

    if len(values := values[~np.isnan(values)]) < 2:
        return None
    error = values.std(ddof=1) / np.sqrt(len(values))
    return values.mean() + error * stdtrit(len(values) - 1, [0.025, 0.975])


def parameters_of(choice: Choice) -> dict[str, object]:
    """The values of the parameters that tuning chooses."""
    used = choice.description()
    names = (name for name in ("threshold", "weight", "tau") if name in used)
    return {name: "learned" if isinstance(used[name], str) else used[name] for name in names}


@dataclass(frozen=True, repr=False)
class Ranking:
    """One namespace's methods, the best first, with `max` and the flat scores among them."""

    namespace: str
    metric: str
    entries: list[MethodResult]
    chosen: MethodResult
    rows: np.ndarray  # of the matrix: those with truth here
    folds: np.ndarray  # for each of `rows`; the test rows have `n_folds`
    n_folds: int
    n_terms: int
    unscored_counts: tuple[int, int]  # annotated proteins without scores: tuning, test
    leaked_count: int
    is_consistent: bool  # the flat scores of the tuning rows have no violation
    is_futile: bool  # they are consistent, and no method has a clear gain over `max`

    def __repr__(self) -> str:
        figure = self.chosen.figure(self.metric)
        return f"<Ranking in {self.namespace}: {self.chosen.method}, {self.metric} {figure:.4f}>"

    @property
    def choices(self) -> Sequence[Choice]:
        """The chosen method without each fold, and last from all tuning rows."""
        return self.chosen.by_fold or ()

    def record(self) -> Record:
        by_name = {entry.method: entry for entry in self.entries}
        baselines = {name: by_name[name] for name in ("flat", "max")}
        n_test = int(np.count_nonzero(self.folds == self.n_folds))
        return jsonable(
            {
                "namespace": self.namespace,
                "metric": self.metric,
                "method": self.chosen.method,
                "parameters": parameters_of(self.choices[-1]),
                "proteins": len(self.rows) - n_test + self.unscored_counts[0],
                "test_proteins": n_test + self.unscored_counts[1],
                "proteins_without_scores": sum(self.unscored_counts),
                "proteins_leaked": self.leaked_count,
                "already_consistent": self.is_consistent,
                "nothing_to_tune": self.is_futile,
                "terms": self.n_terms,
                "folds": self.n_folds,
                "ranking": [entry.record(baselines, n_test > 0) for entry in self.entries],
            }
        )


@dataclass(frozen=True)
class Tuning:
    """The ranking of methods in each namespace."""

    rankings: list[Ranking]
    n_rows: int  # of the matrix
    training_proteins: Sequence[str] = ()  # whose labels chose the parameters

    @property
    def params(self) -> Params:
        choices = {ranking.namespace: ranking.choices[-1] for ranking in self.rankings}
        curves = {ranking.namespace: ranking.chosen.metrics.curves for ranking in self.rankings}
        return Params(choices, curves=curves, training_proteins=self.training_proteins)

    def records(self) -> list[Record]:
        """A JSON object for each namespace."""
        return [
            ranking.record()
            | {"proteins_without_truth": self.n_rows - len(ranking.rows) - ranking.leaked_count}
            for ranking in self.rankings
        ]


@dataclass(frozen=True)
class _FoldCorrectors:
    """One namespace's correctors, and the fold that decides which a row gets."""

    columns: np.ndarray
    # By fold; the last is for test rows and rows without truth.
    correctors: list[Corrector | LearnedCorrector]
    rows: np.ndarray
    folds: np.ndarray

    def correct(self, block: Block, rows: range) -> Block:
        block, folds = take_columns(block, self.columns), np.full(len(rows), -1)
        mine = slice(*np.searchsorted(self.rows, [rows.start, rows.stop]))
        folds[self.rows[mine] - rows.start] = self.folds[mine]
        parts = [
            self.correctors[fold](take_rows(block, np.flatnonzero(folds == fold)))
            for fold in np.unique(folds)
        ]
        return take_rows(join_rows(parts), np.argsort(np.argsort(folds, kind="stable")))


class CrossCorrector:
    """Gives the cross-validated scores of the matrix that the rankings were made on."""

    def __init__(self, axis: Dag, rankings: list[Ranking], memory: int) -> None:
        tuned, self._parts = {ranking.namespace: ranking for ranking in rankings}, []
        for name, members in parts_of(axis, tuned).items():
            columns, one, none = np.flatnonzero(members), tuned.get(name), np.empty(0, np.int64)
            choices = one.choices if one else [Settings()]
            correctors = [make_corrector(choice, axis.take(columns), memory) for choice in choices]
            places = (one.rows, one.folds) if one else (none, none)
            self._parts.append(_FoldCorrectors(columns, correctors, *places))

    def __call__(self, block: Block, rows: range) -> Block:
        corrected = [part.correct(block, rows) for part in self._parts]
        return join_columns(corrected, [part.columns for part in self._parts])
