"""Grid search with inner cross-validation, and the choice among methods."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice

import numpy as np
from scipy import sparse

from hemdag_dist.blocks import SERIAL, Matrix, Tasks
from hemdag_dist.correction import Settings
from hemdag_dist.correction.bounds import Bounds, MarkedMatrix
from hemdag_dist.errors import InputError
from hemdag_dist.evaluation import Reference
from hemdag_dist.evaluation.results import Record
from hemdag_dist.evaluation.truth import TruthMatch, match, require_unleaked
from hemdag_dist.ontology import Dag
from hemdag_dist.tuning.learned import LEAST_CELLS, fit_models
from hemdag_dist.tuning.params import Choice
from hemdag_dist.tuning.results import MethodResult, Ranking, Tuning, parameters_of
from hemdag_dist.tuning.scoring import TEST, TUNING, Scorer, learn_thresholds, sweep
from hemdag_dist.tuning.validation import (
    LEARNED,
    METRICS,
    WEIGHTED,
    Search,
    ValidationData,
    ValidationRows,
    deal_rows,
    distance_from_defaults,
    open_rows,
)

log = logging.getLogger(__name__)

TIE_TOLERANCE = 1e-12  # a smaller difference between two figures is rounding

ByFold = Sequence[Choice]  # a choice for each fold, and one for the test rows
Tuned = tuple[ByFold | None, list[Record]]  # and the grid's figures


def tune(
    matrix: Matrix,
    axis: Dag,
    reference: Reference,
    search: Search,
    block_rows: int,
    is_test: np.ndarray | None = None,
    tasks: Tasks = SERIAL,
    memory: int = 2**30,
    bounds: Bounds | None = None,
) -> Tuning:
    """Rank the methods in each namespace, by cross-validation on the proteins with truth.

    `matrix` holds float32 scores on `axis`. `is_test` is a mask of the reference's proteins.
    Every method works within the `bounds`, and known cells count neither for nor against it.
    """
    if search.metric in WEIGHTED and reference.ia is None:
        raise InputError(f"{search.metric} needs information accretion: give --ia or --ia-from")
    found = match("the prediction", matrix, reference)
    if bounds:
        matrix, reference = MarkedMatrix(matrix, bounds), _with_known(reference, found, bounds)
    is_test = np.zeros(len(reference.proteins), np.bool_) if is_test is None else is_test
    by_namespace = deal_rows(axis, found, reference, search, is_test)
    require_unleaked([data.benchmark for data in by_namespace.values() if data], found.proteins)
    reasons = {name: _why_not_tunable(data, search) for name, data in by_namespace.items()}
    notes = [f"{name} cannot be tuned: {why}" for name, why in reasons.items() if why]
    if len(notes) == len(by_namespace):
        hint = "" if reference.known is None else ". Annotations that are --known are not truth"
        raise InputError("; ".join(notes) + hint)
    for note in notes:
        log.warning(note)
    rankings, training = [], set[int]()
    for data in (data for name, data in by_namespace.items() if data and not reasons[name]):
        rows = open_rows(data, matrix, block_rows, tasks, memory, search.missing)
        rankings.append(_rank(rows, search))
        if _depends_on_labels(rankings[-1]):
            training.update(data.benchmark.proteins[data.folds < data.n_folds].tolist())
    training_proteins = sorted(reference.proteins[number] for number in training)
    return Tuning(rankings, len(matrix.proteins), training_proteins)


def _depends_on_labels(ranking: Ranking) -> bool:
    """False where the scores are consistent and the chosen method does what `max` does."""
    maximum = next(entry for entry in ranking.entries if entry.method == "max")
    return not (ranking.is_futile and _is_tied(ranking.chosen, maximum, ranking.metric))


def _is_tied(entry: MethodResult, baseline: MethodResult, metric: str) -> bool:
    """Whether `entry` has the figure of `baseline`, at every point of its grid too."""
    figures = np.array([entry.figure(metric), *(point[metric] for point in entry.grid)])
    return bool((np.abs(figures - baseline.figure(metric)) <= TIE_TOLERANCE).all())


def _with_known(reference: Reference, found: TruthMatch, bounds: Bounds) -> Reference:
    """The very cells that the bounds set to 1 leave the truth, so that none can count as a hit."""
    if not any(bound.score == 1 for bound in bounds.kinds):
        return reference
    rows, terms = bounds.known_cells(found.rows)
    cells = found.proteins[rows], found.terms[terms]
    known = sparse.csr_array((np.ones(len(rows), np.bool_), cells), reference.labels.shape)
    return replace(reference, known=known if reference.known is None else known + reference.known)


def _why_not_tunable(data: ValidationData | None, search: Search) -> str | None:
    n_proteins = 0 if data is None else int(data.sizes[:-1].sum())
    leaked_count = 0 if data is None else len(data.benchmark.leaked)
    if data is None or n_proteins < search.folds:
        return (
            f"{n_proteins} proteins outside the test rows have both scores and truth, "
            f"and {search.folds} folds need at least as many"
            + (f"; {leaked_count:,} more went into the scores" if leaked_count else "")
        )
    if not data.is_averaged[TUNING].any():
        return f"no scored term but a root has {search.min_positives} or more positives"
    return None


def _rank(rows: ValidationRows, search: Search) -> Ranking:
    data, asked = rows.data, search.methods()
    tuned = _search_grids(rows, search) | (_fit(rows, search) if LEARNED in asked else {})
    baseline = [Settings("max", missing=search.missing)] * (data.n_folds + 1)
    # Among equals the earlier ranks higher, so `max` goes first.
    tuned = {"max": (baseline, []), **tuned, "flat": (None, [])}
    metrics = tuple(one for one in METRICS if data.benchmark.is_weighted or one not in WEIGHTED)
    metrics = metrics if len(asked) > 1 else (search.metric,)
    scorer = Scorer(data, search.rules(), metrics, is_final=True)
    scored = sweep(rows, scorer, [by_fold for by_fold, _ in tuned.values()], scorer.score)
    entries = [
        MethodResult(name, by_fold, mine, grid)
        for (name, (by_fold, grid)), mine in zip(tuned.items(), scored, strict=True)
    ]
    ranked = sorted(entries, key=lambda one: -round(_merit(one.figure(search.metric), search), 12))
    candidates, maximum = [entry for entry in ranked if entry.method in asked], entries[0]
    chosen, is_consistent = _choose(candidates, maximum, search), rows.is_consistent
    if is_futile := is_consistent and not _has_clear_gain(chosen, maximum, search):
        chosen = _choose_without_gain(candidates, maximum, search, data.benchmark.namespace)
    return Ranking(
        data.benchmark.namespace,
        search.metric,
        ranked,
        chosen,
        data.rows,
        data.folds[data.proteins],
        data.n_folds,
        n_terms=int(data.is_averaged[TUNING].sum()),
        unscored_counts=(int(data.unscored.totals[0, 0]), int(data.unscored.totals[1, 0])),
        leaked_count=len(data.benchmark.leaked),
        is_consistent=is_consistent,
        is_futile=is_futile,
    )


def _has_clear_gain(entry: MethodResult, baseline: MethodResult, search: Search) -> bool:
    """Whether the whole 95% interval of the gain over `baseline` is on the better side of 0."""
    interval = entry.gains(baseline)[search.metric]["interval"]
    return interval is not None and bool((_merit(interval, search) > TIE_TOLERANCE).all())


def _choose_without_gain(
    candidates: list[MethodResult], baseline: MethodResult, search: Search, namespace: str
) -> MethodResult:
    """For consistent scores that no candidate improves: one that ties with `max`, if any does."""
    tied = [entry for entry in candidates if _is_tied(entry, baseline, search.metric)]
    outcome = "changes them" if len(tied) == len(candidates) else "improves them beyond chance"
    log.warning(f"The scores in {namespace} are consistent already, and no parameter {outcome}")
    return (tied or candidates)[0]


def _merit[Figures: (float, np.ndarray)](figures: Figures, search: Search) -> Figures:
    """More is better."""
    return -figures if search.metric == "smin" else figures


def _choose(ranked: list[MethodResult], baseline: MethodResult, search: Search) -> MethodResult:
    """A few terms can lift the mean AUPRC of a method that does worse than `max` on most."""
    for entry in ranked if search.metric == "auprc" and baseline.method in search.methods() else ():
        if (versus := entry.against(baseline)) and versus.outcome != "loss":
            return entry
    return ranked[0]


def _fit(rows: ValidationRows, search: Search) -> dict[str, Tuned]:
    if models := fit_models(rows, search.solver, search.seed):
        return {LEARNED: (models, [])}
    why = (
        f"learned needs {LEAST_CELLS} true and {LEAST_CELLS} false cells with a score, of several "
        f"proteins, and {rows.data.benchmark.namespace} has fewer"
    )
    if search.methods() == [LEARNED]:
        raise InputError(f"{why}. Give more truth, or another --method or --namespace")
    log.warning(f"{why}, so it does not compete there")
    return {}


def _search_grids(rows: ValidationRows, search: Search) -> dict[str, Tuned]:
    """All the grids in one sweep. A grid of one point needs none."""
    thresholds = learn_thresholds(rows) if search.learn_thresholds else None
    grids = {
        name: [_by_fold(point, thresholds, search.folds) for point in search.grid(name)]
        for name in search.methods()
        if name != LEARNED
    }
    points = [point for grid in grids.values() if len(grid) > 1 for point in grid]
    scorer = Scorer(rows.data, search.rules(), (search.metric,))
    scored = sweep(rows, scorer, points, scorer.score) if points else []
    figures = (one.figures[search.metric] for one in scored)
    return {
        name: _best(grid, np.array(list(islice(figures, len(grid)))), search)
        if len(grid) > 1
        else (grid[0], [])
        for name, grid in grids.items()
    }


def _by_fold(
    point: Settings, thresholds: list[dict[str, float]] | None, n_folds: int
) -> list[Settings]:
    if thresholds is None or "threshold" not in point.description():
        return [point] * (n_folds + 1)
    return [replace(point, threshold=mine) for mine in thresholds]


def _best(grid: list[list[Settings]], figures: np.ndarray, search: Search) -> Tuned:
    """Each fold's best point on the other folds. `figures` is n_points × n_subsets."""
    order = np.argsort([distance_from_defaults(point[-1]) for point in grid], kind="stable")
    best = order[np.nan_to_num(_merit(figures[order, :TEST], search)).round(12).argmax(0)]
    shown = [
        parameters_of(one[-1]) | {search.metric: figures[at, TUNING]} for at, one in enumerate(grid)
    ]
    return [grid[at][fold] for fold, at in enumerate(best)], shown
