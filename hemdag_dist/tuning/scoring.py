"""Running candidate methods over the validation rows, and their metrics on each subset of folds.

One read of a block serves many candidates. The same counts give a learned threshold for each term.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from hemdag_dist.blocks import Result, SparseBlock
from hemdag_dist.correction.corrector import BYTES_A_PAIR
from hemdag_dist.evaluation import Rules
from hemdag_dist.evaluation.metrics import CHUNK, Curves, PositiveScores, curves_from, mean_of_known
from hemdag_dist.evaluation.reduction import add_sums, as_scores
from hemdag_dist.evaluation.truth import as_sets, cut
from hemdag_dist.kernels.evaluation import (
    AUPRC,
    MAX,
    N_SUMS,
    Cells,
    count_cells,
    erase,
    keep_levels,
    scores_at,
    tally,
)
from hemdag_dist.tuning.params import Choice, make_corrector
from hemdag_dist.tuning.validation import (
    WEIGHTED,
    FoldBlock,
    InMemoryRows,
    StreamedRows,
    ValidationData,
    ValidationRows,
)

RESAMPLES = 500
TUNING, TEST = -2, -1  # the last two of `ValidationData.subsets`
UNSCORED_FOLD = 255  # marks the level 0 that stands for a term's positives without a row of scores
Sums = dict[str, np.ndarray]  # each with a row for each fold, or for each group of the bootstrap


@dataclass(frozen=True)
class FoldMetrics:
    """A candidate's metrics on each of `ValidationData.subsets`; NaN where not defined."""

    figures: dict[str, np.ndarray]  # by metric
    by_term: np.ndarray | None = None  # AUPRC, on TUNING and TEST only
    resamples: dict[int, dict[str, np.ndarray]] = field(default_factory=dict)  # by subset, metric
    curves: dict[str, list[float]] = field(default_factory=dict)  # on TUNING, by threshold


@dataclass(frozen=True)
class FoldPositives:
    """One candidate's scores for the true cells, with the fold of each."""

    levels: PositiveScores
    folds: np.ndarray  # of each level

    @classmethod
    def of(cls, positives: Iterable[np.ndarray], data: ValidationData) -> FoldPositives:
        """Sort the keys that `Scorer.find` gives, with one more for each term that has misses."""
        n_terms, missed_terms = len(data.axis), np.flatnonzero(data.unscored.positives.any(0))
        zeros = np.zeros(len(missed_terms), np.float32)
        keys = np.sort(np.concatenate([_make_keys(missed_terms, zeros, UNSCORED_FOLD), *positives]))
        start = np.searchsorted(keys, np.arange(n_terms + 1, dtype=np.uint64) << np.uint64(40))
        scores = (~(keys >> np.uint64(8)).astype(np.uint32)).view(np.float32)
        return cls(PositiveScores(start, scores), keys.astype(np.uint8))

    def within(
        self, folds: np.ndarray, counts: np.ndarray, has_misses: np.ndarray | None = None
    ) -> tuple[PositiveScores, np.ndarray]:
        """The levels and counts of the mask `folds`, and a 0 for the terms in mask `has_misses`."""
        old, summed = self.levels, counts[folds].sum(0, counts.dtype)
        start, scores = np.zeros_like(old.start), np.zeros_like(old.scores)
        new = np.zeros(summed.shape, np.int64)
        is_kept = np.pad(folds, (0, UNSCORED_FOLD))[self.folds]
        if has_misses is not None and has_misses.any():
            is_kept |= (self.folds == UNSCORED_FOLD) & np.repeat(has_misses, np.diff(old.start))
        keep_levels(old.start, old.scores, is_kept, summed, start, scores, new)
        return PositiveScores(start, scores[: start[-1]]), new


def _make_keys(terms: np.ndarray, scores: np.ndarray, fold: int) -> np.ndarray:
    falling = (~np.abs(scores).view(np.uint32)).astype(np.uint64) << np.uint64(8)
    return terms.astype(np.uint64) << np.uint64(40) | falling | np.uint64(fold)


@dataclass(frozen=True)
class Scorer:
    """Computes the metrics of corrected float32 scores: `find`, then `count`, then `score`."""

    data: ValidationData
    rules: Rules
    metrics: tuple[str, ...]
    is_final: bool = False  # for the ranking: on TUNING and TEST alone, with curves and resamples

    @property
    def resamples(self) -> bool:
        """Whether proteins are resampled. The mean AUPRC gets its interval from the terms."""
        return self.is_final and self.metrics != ("auprc",)

    @property
    def n_weightings(self) -> int:
        return 1 + any(metric in WEIGHTED for metric in self.metrics)

    def find(self, fold_block: FoldBlock) -> np.ndarray:
        """A key for each true cell. They sort by term, and then by falling score."""
        if "auprc" not in self.metrics:
            return np.empty(0, np.uint64)
        labels = fold_block.labels
        if isinstance(fold_block.block, SparseBlock):
            scores = np.empty(labels.nnz, np.float32)
            scores_at(_cells(fold_block.block), as_sets(labels), labels.shape[1], scores)
        else:
            rows = np.repeat(np.arange(labels.shape[0]), np.diff(labels.indptr))
            scores = np.fmax(fold_block.block[rows, labels.indices], 0)
        return _make_keys(labels.indices, scores, fold_block.fold)

    def no_sums(self, positives: FoldPositives) -> Sums:
        n_folds, levels = self.data.n_folds + 1, positives.levels
        curve = (self.n_weightings, N_SUMS, len(self.rules.thresholds()))
        sums = dict[str, np.ndarray]()
        if "auprc" in self.metrics:
            n_slots = len(levels.scores) + len(levels.start) - 1
            sums["auprc"] = np.zeros((n_folds, 2, n_slots), np.int32)
        if self.is_final or self.metrics != ("auprc",):
            sums["curves"] = np.zeros((n_folds, *curve))
        if self.resamples:
            sums["groups"] = np.zeros((len(self.data.group_totals), *curve))
        return sums

    def count(self, fold_block: FoldBlock, positives: FoldPositives, sums: Sums) -> None:
        block, levels = fold_block.block, positives.levels
        if "curves" in sums:
            self._tally(fold_block, sums)
        if "auprc" not in sums:
            return
        out = sums["auprc"][fold_block.fold]
        if isinstance(block, SparseBlock):
            first_group = np.zeros(block.shape[0], np.int64)
            count_cells(_cells(block), first_group, levels.start, levels.scores, out)
        else:
            levels.count_columns(block, np.arange(block.shape[1]), out)

    def _tally(self, fold_block: FoldBlock, sums: Sums) -> None:
        block, data, out = fold_block.block, self.data, sums["curves"][fold_block.fold]
        cells = cut(block, np.arange(block.shape[0]), fold_block.proteins, data.term_of)
        truth, edges = data.benchmark.truth, as_scores(self.rules.thresholds(), block.dtype)
        if "groups" not in sums:
            tally(cells, truth, edges, MAX, out[None])
            return
        for first in range(0, len(cells.proteins), CHUNK):
            proteins = cells.proteins[first : first + CHUNK]
            some = cells._replace(proteins=proteins, start=cells.start[first:])
            tally(some, truth, edges, MAX, each := np.zeros((len(proteins), *out.shape)))
            for group, one in zip(data.groups[proteins].tolist(), each, strict=True):
                sums["groups"][group] += one
                out += one

    def score(self, positives: FoldPositives, sums: Sums) -> FoldMetrics:
        found = self._score_terms(positives, sums) if "auprc" in sums else FoldMetrics({})
        if "curves" not in sums:
            return found
        data = self.data
        totals = data.subsets @ np.column_stack([data.sizes, data.label_weights])
        has_scores = totals[:, 0] > 0
        totals += data.unscored.totals[data.unscored_rows]
        curves = self._curves(np.tensordot(data.subsets, sums["curves"], 1), totals)
        figures = {
            metric: np.where(has_scores, values, np.nan)
            for metric, values in self._protein_centric(curves).items()
        }
        points = {
            "threshold": curves[0].threshold.tolist(),
            "precision": curves[0].precision[TUNING].round(6).tolist(),
            "recall": curves[0].recall[TUNING].round(6).tolist(),
        }
        resamples = self._resampled(sums["groups"]) if "groups" in sums else {}
        return FoldMetrics(
            found.figures | figures, found.by_term, resamples, points if self.is_final else {}
        )

    def _score_terms(self, positives: FoldPositives, sums: Sums) -> FoldMetrics:
        subsets = self.data.subsets
        by_term = np.full((len(subsets), len(self.data.axis)), np.nan)
        for at in (TUNING, TEST) if self.is_final else range(len(subsets) - 1):
            by_term[at] = self._auprc(positives, sums["auprc"], at)
        by_term[:TEST, ~self.data.is_averaged[TUNING]] = np.nan
        by_term[TEST, ~self.data.is_averaged[TEST]] = np.nan
        kept = by_term[TUNING:].copy() if self.is_final else None
        return FoldMetrics({"auprc": mean_of_known(by_term, 1)}, kept)

    def _auprc(self, positives: FoldPositives, counts: np.ndarray, subset: int) -> np.ndarray:
        data = self.data
        folds, row = data.subsets[subset], data.unscored_rows[subset]
        missed = data.unscored.positives[row]
        levels, counts = positives.within(folds, counts, missed > 0)
        sizes = folds @ data.n_evaluated + data.unscored.evaluated[row]
        return levels.measure(counts, sizes, further=np.maximum(missed - 1, 0))[:, AUPRC]

    def _curves(self, sums: np.ndarray, totals: np.ndarray) -> list[Curves]:
        """For each weighting. `totals` has a row like `group_totals` for each row of `sums`."""
        thresholds, norm = self.rules.thresholds(), self.rules.norm
        return [
            curves_from(sums[:, at], thresholds, totals[:, [0]], totals[:, [at + 1]], norm)
            for at in range(self.n_weightings)
        ]

    def _protein_centric(self, curves: list[Curves]) -> dict[str, np.ndarray]:
        figures = {"fmax": curves[0].fmax, "wfmax": curves[-1].fmax, "smin": curves[-1].smin}
        return {metric: figures[metric] for metric in self.metrics if metric in figures}

    def _resampled(self, sums: np.ndarray) -> dict[int, dict[str, np.ndarray]]:
        """The same seed gives every candidate the same resamples, so that they can be paired."""
        data, found = self.data, {}
        for subset in (TUNING, TEST):
            groups = np.unique(data.groups[data.subsets[subset][data.folds]])
            if (n := len(groups)) > 1:
                rng = np.random.default_rng(self.rules.seed)
                drawn = rng.multinomial(n, np.full(n, 1 / n), RESAMPLES).astype(float)
                summed, totals = np.tensordot(drawn, sums[groups], 1), data.group_totals[groups]
                totals = drawn @ totals + data.unscored.totals[data.unscored_rows[subset]]
                found[subset] = self._protein_centric(self._curves(summed, totals))
        return found


def without_known(fold_block: FoldBlock) -> FoldBlock:
    """The block with 0 in the known cells, which would else rank as sure false positives."""
    block, known = fold_block.block, fold_block.known
    if not known.nnz:
        return fold_block
    if isinstance(block, SparseBlock):
        block = replace(block, values=block.values.copy())
        erase(_cells(block), as_sets(known), np.ones(block.n_columns, np.bool_))
    else:
        block = block.copy()
        block[known.nonzero()] = 0
    return fold_block._replace(block=block)


def _cells(block: SparseBlock) -> Cells:
    return Cells(np.arange(block.shape[0]), block.indptr, block.indices, block.values)


# What corrects each fold, and last the test rows. None leaves the scores flat.
Candidate = Sequence[Choice] | None

COPIES = 8  # of a batch's counts: in tasks that run or wait, and in the totals


class CandidateCorrector:
    """Corrects each fold with a candidate's choice for it. Equal choices share a corrector."""

    def __init__(self, data: ValidationData, candidate: Candidate, memory: int) -> None:
        distinct = {id(choice): choice for choice in candidate or ()}
        correctors = {
            key: make_corrector(choice, data.axis, memory) for key, choice in distinct.items()
        }
        self._by_fold = [correctors[id(choice)] for choice in candidate or ()]

    def __call__(self, fold_block: FoldBlock) -> FoldBlock:
        if self._by_fold:
            corrected = self._by_fold[fold_block.fold](fold_block.block)
            fold_block = fold_block._replace(block=corrected)
        return without_known(fold_block)


def sweep(
    rows: ValidationRows,
    scorer: Scorer,
    candidates: Sequence[Candidate],
    finish: Callable[[FoldPositives, Sums], Result],
) -> list[Result]:
    """Run each candidate on all rows, and give what `finish` makes of its counts."""
    found = list[Result]()
    if isinstance(rows.source, InMemoryRows):
        work = partial(_run_in_memory, rows.source, scorer, candidates, finish, rows.memory)
        plan = [range(at, at + 1) for at in range(len(candidates))]
        rows.tasks.each(work, plan, found.append, "candidates")
        return found
    for batch in _batches(rows, scorer, candidates):
        correctors = [CandidateCorrector(rows.data, one, rows.memory) for one in batch]
        positives = _find_positives(rows, rows.source, scorer, correctors)
        found += map(
            finish,
            positives,
            _count(rows, rows.source, scorer, correctors, positives),
            strict=False,
        )
    return found


def _run_in_memory(
    held: InMemoryRows,
    scorer: Scorer,
    candidates: Sequence[Candidate],
    finish: Callable[[FoldPositives, Sums], Result],
    memory: int,
    number: range,
) -> Result:
    """Rows that are held need correcting only once."""
    fold_blocks = list(
        map(CandidateCorrector(scorer.data, candidates[number.start], memory), held.all)
    )
    positives = FoldPositives.of(map(scorer.find, fold_blocks), scorer.data)
    sums = scorer.no_sums(positives)
    for fold_block in fold_blocks:
        scorer.count(fold_block, positives, sums)
    return finish(positives, sums)


def _count_bytes(scorer: Scorer) -> int:
    data = scorer.data
    n_slots = data.labels.nnz + len(data.axis) if "auprc" in scorer.metrics else 0
    n_curves = data.n_folds + 1 + (len(data.group_totals) if scorer.resamples else 0)
    curve = scorer.n_weightings * N_SUMS * len(scorer.rules.thresholds())
    return 8 * ((data.n_folds + 1) * n_slots + n_curves * curve)


def _batches(
    rows: ValidationRows, scorer: Scorer, candidates: Sequence[Candidate]
) -> Iterator[Sequence[Candidate]]:
    """As many at once as the budget holds counts and correctors for."""
    corrector = BYTES_A_PAIR * len(rows.data.axis.ancestors.indices)
    n_correctors = max(len(set(map(id, candidate or ()))) for candidate in candidates)
    size = max(rows.memory // (COPIES * _count_bytes(scorer) + n_correctors * corrector), 1)
    return (candidates[first : first + size] for first in range(0, len(candidates), size))


def _find_positives(
    rows: ValidationRows, source: StreamedRows, scorer: Scorer, correctors: list[CandidateCorrector]
) -> list[FoldPositives]:
    found: list[list[np.ndarray]] = []
    if "auprc" in scorer.metrics:
        work = partial(_find, source, scorer, correctors)
        rows.tasks.each(work, source.plan(), found.extend, "positives")
    return [
        FoldPositives.of((part[index] for part in found), rows.data)
        for index in range(len(correctors))
    ]


def _find(
    source: StreamedRows, scorer: Scorer, correctors: list[CandidateCorrector], rows: range
) -> list[list[np.ndarray]]:
    return [
        [scorer.find(correct(fold_block)) for correct in correctors]
        for fold_block in source.fold_blocks(rows)
    ]


def _count(
    rows: ValidationRows,
    source: StreamedRows,
    scorer: Scorer,
    correctors: list[CandidateCorrector],
    positives: list[FoldPositives],
) -> list[Sums]:
    totals = list(map(scorer.no_sums, positives))
    # A task's counts grow with the truth; it takes enough blocks to outweigh them.
    span = -(-_count_bytes(scorer) // (4 * source.size * len(rows.data.axis)))
    work = partial(_count_blocks, source, scorer, correctors, positives)
    rows.tasks.each(work, source.plan(span), partial(add_sums, totals), "proteins")
    return totals


def _count_blocks(
    source: StreamedRows,
    scorer: Scorer,
    correctors: list[CandidateCorrector],
    positives: list[FoldPositives],
    rows: range,
) -> list[Sums]:
    totals = list(map(scorer.no_sums, positives))
    for fold_block in source.fold_blocks(rows):
        for correct, mine, sums in zip(correctors, positives, totals, strict=True):
            scorer.count(correct(fold_block), mine, sums)
    return totals


def learn_thresholds(rows: ValidationRows) -> list[dict[str, float]]:
    """Each term's threshold from the flat scores: without each fold, and last from all.

    A term without a positive that scores above 0 is left out, and so keeps the default.
    """
    scorer = Scorer(rows.data, Rules(), ("auprc",))
    return sweep(rows, scorer, [None], partial(_by_subset, rows.data))[0]


def _by_subset(
    data: ValidationData, positives: FoldPositives, sums: Sums
) -> list[dict[str, float]]:
    narrowed = (positives.within(folds, sums["auprc"]) for folds in data.subsets[:TEST])
    found = (_best(*pair) for pair in narrowed)
    return [dict(zip(data.axis.terms[terms], at.tolist(), strict=True)) for terms, at in found]


def _best(levels: PositiveScores, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Terms and their thresholds, each just below the lowest score that is to exceed it."""
    sizes = np.diff(levels.start)
    terms = np.repeat(np.arange(len(sizes)), sizes)
    at, first = np.arange(len(terms)), levels.start[terms]
    running = np.append(0, counts[0].cumsum())
    reached = running[at + terms + 1] - running[first + terms]
    f_measure = 2 * (at - first + 1) / (reached + sizes[terms])
    usable = np.flatnonzero(levels.scores > 0)
    ranked = usable[np.lexsort((-f_measure[usable], terms[usable]))]
    best = ranked[np.diff(terms[ranked], prepend=-1) > 0]
    return terms[best], np.nextafter(levels.scores[best], np.float32(0))
