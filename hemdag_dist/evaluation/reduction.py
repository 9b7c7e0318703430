"""Evaluation in two passes over a prediction's blocks.

The first finds the scores of the true cells. The second counts the cells that reach each of those,
and sums precision and recall at each threshold. So no whole column is ever in memory.
"""

import logging
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np

from hemdag_dist.blocks import SERIAL, Block, Matrix, Tasks, put_columns
from hemdag_dist.errors import InputError, examples
from hemdag_dist.evaluation.metrics import (
    CHUNK,
    Curves,
    PooledPositives,
    PositiveScores,
    bootstrap_weights,
    curves_from,
    mean_of_known,
    resampled_metrics,
)
from hemdag_dist.evaluation.results import AREAS, Result, TermTable
from hemdag_dist.evaluation.truth import (
    MOST_GROUPS,
    PROPAGATIONS,
    Benchmark,
    Reference,
    Rules,
    TruthMatch,
    build_benchmark,
    cut,
    match,
    require_unleaked,
)
from hemdag_dist.kernels.evaluation import (
    N_SUMS,
    NONE,
    Cells,
    TruthArrays,
    count_cells,
    erase,
    keep_best,
    scores_at,
    tally,
)
from hemdag_dist.ontology.ids import namespaces_of

log = logging.getLogger(__name__)

R_THRESHOLDS = np.arange(1, 1001) / 1000  # R HEMDAG rounds scores to three digits
SEARCH_STEPS = 5  # a search for one score takes as long as sorting or passing so many
Sums = dict[str, np.ndarray]
ReadBlocks = Callable[[range], Iterator[tuple[Block, range]]]


@dataclass(frozen=True)
class PredictionInBenchmark:
    """Which rows and columns of a prediction are one benchmark's proteins and terms."""

    benchmark: Benchmark
    rules: Rules
    rows: np.ndarray  # the prediction's rows that are evaluated, ascending
    proteins: np.ndarray  # the benchmark's number for each
    term_of: np.ndarray  # the benchmark's number for each column, or -1
    leaked_row_count: int  # of rows that have truth, but are not evaluated

    def within(self, rows: range) -> slice:
        return slice(*np.searchsorted(self.rows, [rows.start, rows.stop]))

    def cells(self, block: Block, rows: range) -> Cells:
        mine = self.within(rows)
        cells = cut(block, self.rows[mine] - rows.start, self.proteins[mine], self.term_of)
        if self.rules.max_terms is not None:
            keep_best(cells, min(self.rules.max_terms, len(cells.values)))
        return cells

    def find_positives(self, block: Block, rows: range) -> tuple[np.ndarray, float]:
        """The scores of the rows' labels, row after row, and the greatest score of all."""
        if isinstance(block, np.ndarray) and self.rules.max_terms is None and not self.rules.r_fmax:
            return self._look_up_positives(block, rows), 0.0
        cells, truth = self.cells(block, rows), self.benchmark.truth
        start = truth.labels.start
        found = np.empty((start[cells.proteins + 1] - start[cells.proteins]).sum(), block.dtype)
        scores_at(cells, truth.labels, len(self.benchmark.dag), found)
        if not self.rules.r_fmax:
            return found, 0.0
        erase(cells, truth.known, self.benchmark.is_ranked)
        return found, float(cells.values.max(initial=0))

    def _look_up_positives(self, block: np.ndarray, rows: range) -> np.ndarray:
        """Where no rule needs a row's other scores, the labels' cells are read directly."""
        mine, labels, n_terms = (
            self.within(rows),
            self.benchmark.truth.labels,
            len(self.benchmark.dag),
        )
        proteins, column_of = self.proteins[mine], np.full(n_terms + 1, -1)
        column_of[self.term_of] = np.arange(len(self.term_of))
        columns = column_of[self.benchmark.groups(labels, proteins) % n_terms]
        sizes = labels.start[proteins + 1] - labels.start[proteins]
        found = block[np.repeat(self.rows[mine] - rows.start, sizes), columns]
        return np.where((columns >= 0) & (found > 0), found, 0)

    def columns(self, block: np.ndarray, rows: range) -> tuple[np.ndarray, np.ndarray]:
        """A dense block's evaluated rows and columns, and the term of each of those columns."""
        mine, taken = self.rows[self.within(rows)] - rows.start, np.flatnonzero(self.term_of >= 0)
        part = np.empty((len(block), len(taken)), block.dtype)
        put_columns(block, taken, part)
        return part if len(mine) == len(block) else part[mine], self.term_of[taken]

    def thresholds(self, scores: np.ndarray, greatest: float) -> SecondPassThresholds:
        """Sort all that `find_positives` found. Labels of proteins without a row score 0."""
        benchmark, n_terms = self.benchmark, len(self.benchmark.dag)
        absent = np.setdiff1d(np.arange(len(benchmark.proteins)), self.proteins)
        groups = benchmark.groups(benchmark.truth.labels, np.append(self.proteins, absent))
        # One more zero stands for all of a term's positives that were only counted.
        missed = benchmark.missed * benchmark.is_ranked
        groups, further = np.append(groups, np.flatnonzero(missed)), np.maximum(missed - 1, 0)
        scores = np.pad(scores, (0, len(groups) - len(scores)))
        is_kept = benchmark.is_ranked[groups % n_terms]
        levels = PositiveScores.of(groups[is_kept], scores[is_kept], benchmark.n_folds * n_terms)
        pooled = PooledPositives.of(scores[is_kept])
        pooled.positives[:1] += further.sum()
        return SecondPassThresholds(self, levels, pooled, greatest)


@dataclass(frozen=True)
class SecondPassThresholds:
    """Per-term score thresholds from the first pass, used to count hits in the second."""

    placed: PredictionInBenchmark
    levels: PositiveScores
    pooled: PooledPositives
    greatest: float

    def no_sums(self) -> Sums:
        rules, n_weightings = self.placed.rules, 1 + self.placed.benchmark.is_weighted
        shape = (n_weightings, N_SUMS, len(rules.thresholds()))
        return {
            "curves": np.zeros((1, *shape)),
            "resamples": np.zeros((rules.bootstrap, *shape)),
            "r": np.zeros((int(rules.r_fmax), 1, N_SUMS, len(R_THRESHOLDS))),
            "terms": self.levels.no_counts(),
            "pooled": np.zeros(len(self.pooled.scores), np.int64),
        }

    def count(self, block: Block, rows: range, sums: Sums) -> None:
        benchmark, rules = self.placed.benchmark, self.placed.rules
        cells = self.placed.cells(block, rows)
        self._tally(cells, sums["curves"])
        if rules.bootstrap:
            self._resample(cells, sums["resamples"])
        erase(cells, benchmark.truth.known, benchmark.is_ranked)
        if rules.r_fmax and self.greatest > 0:
            # A score reaches a threshold if, divided by the greatest, it rounds up to it.
            edges = (R_THRESHOLDS - 0.0005) * self.greatest
            tally(cells, without_roots(benchmark), edges, NONE, sums["r"])
        if isinstance(block, np.ndarray) and self._sorts_columns(cells):
            self.levels.count_columns(*self.placed.columns(block, rows), sums["terms"])
        else:
            first_group = benchmark.folds[cells.proteins] * len(benchmark.dag)
            count_cells(cells, first_group, self.levels.start, self.levels.scores, sums["terms"])
        sums["pooled"] += self.pooled.count(cells.values)

    def _sorts_columns(self, cells: Cells) -> bool:
        """Whether a block's columns count as they are, and sorting them beats a search a cell."""
        benchmark, n_columns = self.placed.benchmark, np.count_nonzero(self.placed.term_of >= 0)
        is_edited = self.placed.rules.max_terms is not None or len(benchmark.truth.known.members)
        steps = len(cells.proteins) * n_columns + len(self.levels.scores)
        return not is_edited and benchmark.n_folds == 1 and steps < SEARCH_STEPS * cells.start[-1]

    def _tally(self, cells: Cells, out: np.ndarray) -> None:
        rules = self.placed.rules
        edges = as_scores(rules.thresholds(), cells.values.dtype)
        tally(cells, self.placed.benchmark.truth, edges, PROPAGATIONS.index(rules.propagate), out)

    def _resample(self, cells: Cells, out: np.ndarray) -> None:
        for first in range(0, len(cells.proteins), CHUNK):
            proteins = cells.proteins[first : first + CHUNK]
            each = np.zeros((len(proteins), *out.shape[1:]))
            self._tally(cells._replace(proteins=proteins, start=cells.start[first:]), each)
            drawn = bootstrap_weights(self.placed.benchmark, proteins, self.placed.rules)
            out += np.tensordot(drawn, each, 1)


def as_scores(thresholds: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Thresholds rounded as the scores were, so that a score of 0.06 reaches the threshold 0.06."""
    return thresholds.astype(dtype).astype(np.float64)


def without_roots(benchmark: Benchmark) -> TruthArrays:
    """The truth as R HEMDAG counts it: only the scored terms, and not the root."""
    labels = benchmark.truth.labels
    running = np.append(0, benchmark.is_ranked[labels.members].cumsum())
    weights, sizes = (
        np.column_stack([one, one]).astype(float)
        for one in (benchmark.is_ranked, np.diff(running[labels.start]))
    )
    return benchmark.truth._replace(weights=weights, sizes=sizes)


def _result(prediction: str, n_rows: int, thresholds: SecondPassThresholds, sums: Sums) -> Result:
    benchmark, rules = thresholds.placed.benchmark, thresholds.placed.rules
    n_proteins, truth = benchmark.n_proteins, benchmark.truth
    totals = truth.sizes.sum(0) + benchmark.missed @ truth.weights
    counted, *weighted = (
        curves_from(one, rules.thresholds(), n_proteins, total, rules.norm)
        for one, total in zip(sums["curves"][0], totals, strict=False)
    )
    sizes = benchmark.group_sizes()
    n_cells = int(sizes.reshape(benchmark.n_folds, -1)[:, benchmark.is_ranked].sum())
    terms = np.flatnonzero(benchmark.is_ranked & (benchmark.positives >= rules.min_positives))
    further = np.tile(np.maximum(benchmark.missed - 1, 0), benchmark.n_folds)
    measured = thresholds.levels.measure(sums["terms"], sizes, rules.recalls, further)
    measured = measured.reshape(benchmark.n_folds, len(benchmark.dag), -1)[:, terms]
    by_fold = dict(zip(AREAS, mean_of_known(measured, 1).T, strict=False))
    return Result(
        prediction,
        benchmark.namespace,
        counted,
        weighted[0] if weighted else None,
        _term_table(benchmark, terms, mean_of_known(measured), rules),
        thresholds.pooled.average_precision(sums["pooled"], n_cells),
        _counts(thresholds.placed, n_rows, len(terms)),
        rules.precision,
        _r_curves(benchmark, sums["r"]) if rules.r_fmax else None,
        by_fold if benchmark.n_folds > 1 else {},
        resampled_metrics(benchmark, sums["resamples"], rules) if rules.bootstrap else {},
    )


def _term_table(
    benchmark: Benchmark, terms: np.ndarray, measured: np.ndarray, rules: Rules
) -> TermTable:
    auprc, average_precision, auroc, *precisions = measured.T
    named = benchmark.dag.terms[terms], benchmark.dag.names[terms], benchmark.positives[terms]
    at_recall = dict(zip(rules.recalls, precisions, strict=True))
    return TermTable(*named, auprc, average_precision, auroc, at_recall)


def _r_curves(benchmark: Benchmark, sums: np.ndarray) -> Curves:
    sizes = without_roots(benchmark).sizes[:, 0]
    return curves_from(sums[0, 0], R_THRESHOLDS, int((sizes > 0).sum()), sizes.sum(), "gt")


def _counts(placed: PredictionInBenchmark, n_rows: int, n_terms: int) -> dict[str, int]:
    benchmark = placed.benchmark
    is_true = benchmark.positives > 0
    is_scored = np.isin(np.arange(len(benchmark.dag)), placed.term_of)
    return {
        "proteins": benchmark.n_proteins,
        "proteins_without_scores": benchmark.n_proteins - len(placed.rows),
        "proteins_without_truth": n_rows - len(placed.rows) - placed.leaked_row_count,
        "proteins_leaked": len(benchmark.leaked),
        "terms": n_terms,
        "terms_without_positives": int((benchmark.is_ranked & ~is_true).sum()),
        "terms_without_scores": int((is_true & ~is_scored).sum()),
    }


def evaluate[AnyMatrix: Matrix](
    predictions: Mapping[str, AnyMatrix],
    reference: Reference,
    rules: Rules,
    block_rows: Callable[[AnyMatrix], int],
    tasks: Tasks = SERIAL,
) -> list[Result]:
    """A result for each prediction in each namespace that has truth and that any of them scores.

    The columns of a prediction are terms of the reference's ontology, in its order.
    """
    matches = {name: match(name, matrix, reference) for name, matrix in predictions.items()}
    benchmarks = _benchmarks(list(matches.values()), reference, rules)
    results = []
    for name, matrix in predictions.items():
        placements = [_place_in_benchmark(one, matches[name], matrix, rules) for one in benchmarks]
        results += _evaluate_prediction(name, matrix, placements, block_rows(matrix), tasks)
    return results


def _benchmarks(matches: list[TruthMatch], reference: Reference, rules: Rules) -> list[Benchmark]:
    is_scored = np.isin(np.arange(len(reference.dag)), np.concatenate([m.terms for m in matches]))
    scored_proteins = np.concatenate([m.proteins for m in matches])
    rows = np.bincount(scored_proteins, None, len(reference.proteins))
    is_eligible = rows >= (len(matches) if rules.scored_only else 0)
    built = (
        build_benchmark(name, reference, rules, members, is_scored, is_eligible)
        for name, members in namespaces_of(reference.dag).items()
        if (members & is_scored).any()
    )
    benchmarks = [benchmark for benchmark in built if benchmark is not None]
    if not benchmarks:
        raise InputError(
            "no protein is left to evaluate: none has a true term that is of interest and not yet "
            "--known"
            + ("" if rules.roots else ", other than a root")
            + (", and a row in every prediction" if rules.scored_only else "")
        )
    for truth_match in matches:
        require_unleaked(benchmarks, truth_match.proteins)
    usable = []
    for benchmark in benchmarks:
        if len(benchmark.leaked) and not np.isin(scored_proteins, benchmark.proteins).any():
            log.warning(
                f"{benchmark.namespace} is not evaluated: the labels of all its "
                f"{len(benchmark.leaked):,} scored proteins went into the scores"
            )
            continue
        _check_folds(benchmark, reference)
        usable.append(benchmark)
    return usable


def _check_folds(benchmark: Benchmark, reference: Reference) -> None:
    if reference.folds is None:
        return
    if len(left_out := benchmark.proteins[reference.folds[benchmark.proteins] < 0]):
        ids = examples(reference.proteins[at] for at in left_out)
        raise InputError(f"{len(left_out):,} proteins with truth are in no fold: {ids}")
    if benchmark.n_folds * len(benchmark.dag) > MOST_GROUPS:
        most = MOST_GROUPS // len(benchmark.dag)
        raise InputError(f"{benchmark.n_folds:,} folds are too many for these terms; use {most:,}")


def _place_in_benchmark(
    benchmark: Benchmark, found: TruthMatch, matrix: Matrix, rules: Rules
) -> PredictionInBenchmark:
    is_evaluated = np.isin(found.proteins, benchmark.proteins)
    proteins = np.searchsorted(benchmark.proteins, found.proteins[is_evaluated])
    term_of = np.array([benchmark.dag.index.get(term, -1) for term in matrix.columns], np.int64)
    rows, leaked_count = found.rows[is_evaluated], np.isin(found.proteins, benchmark.leaked).sum()
    return PredictionInBenchmark(benchmark, rules, rows, proteins, term_of, int(leaked_count))


def _evaluate_prediction(
    name: str, matrix: Matrix, placements: list[PredictionInBenchmark], size: int, tasks: Tasks
) -> list[Result]:
    evaluated = np.concatenate([placed.rows for placed in placements])
    read = partial(_blocks, matrix, size, frozenset((evaluated // size).tolist()))
    n_rows = len(matrix.proteins)
    found: list[list[tuple[np.ndarray, float]]] = []
    plan = _plan(evaluated, size, n_rows)
    tasks.each(partial(_first_pass, read, placements), plan, found.extend, "positives")
    by_namespace = []
    for at, placed in enumerate(placements):
        scores = np.concatenate([np.empty(0, matrix.dtype), *(block[at][0] for block in found)])
        greatest = max((block[at][1] for block in found), default=0)
        by_namespace.append(placed.thresholds(scores, greatest))
    totals = [each.no_sums() for each in by_namespace]
    # A task's sums grow with the truth; it takes enough blocks to outweigh them.
    n_sums = sum(array.size for sums in totals for array in sums.values())
    span = size * -(-n_sums // (size * len(matrix.columns)))
    plan = _plan(evaluated, span, n_rows)
    count = partial(_second_pass, read, by_namespace)
    tasks.each(count, plan, partial(add_sums, totals), "proteins")
    return [_result(name, n_rows, *pair) for pair in zip(by_namespace, totals, strict=True)]


def _plan(evaluated: np.ndarray, size: int, n_rows: int) -> list[range]:
    starts = (np.unique(evaluated // size) * size).tolist()
    return [range(start, min(start + size, n_rows)) for start in starts]


def _blocks(
    matrix: Matrix, size: int, wanted: frozenset[int], rows: range
) -> Iterator[tuple[Block, range]]:
    """The blocks among `rows` that hold a protein with truth."""
    for start in rows[::size]:
        if start // size in wanted:
            part = range(start, min(start + size, rows.stop))
            yield matrix.read(part), part


def _first_pass(
    read: ReadBlocks, placements: list[PredictionInBenchmark], rows: range
) -> list[list[tuple[np.ndarray, float]]]:
    return [[placed.find_positives(*block) for placed in placements] for block in read(rows)]


def _second_pass(
    read: ReadBlocks, by_namespace: list[SecondPassThresholds], rows: range
) -> list[Sums]:
    totals = [each.no_sums() for each in by_namespace]
    for block, part in read(rows):
        for thresholds, sums in zip(by_namespace, totals, strict=True):
            thresholds.count(block, part, sums)
    return totals


def add_sums(totals: list[Sums], more: list[Sums]) -> None:
    for total, sums in zip(totals, more, strict=True):
        for key, array in sums.items():
            total[key] += array
