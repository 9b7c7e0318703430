"""Protein-centric curves, term-centric metrics and the bootstrap, from sums over blocks."""

from dataclasses import dataclass, fields

import numpy as np

from hemdag_dist.evaluation.truth import Benchmark, Rules
from hemdag_dist.kernels.evaluation import (
    CORRECT,
    COVERED,
    N_AREAS,
    PRECISION,
    PREDICTED,
    RECALL,
    count_sorted,
    measure_groups,
)


@dataclass(frozen=True)
class Curves:
    """Protein-centric precision, recall, F and semantic distance at every score threshold.

    Each array has a value for each threshold, on its last axis.
    """

    threshold: np.ndarray
    coverage: np.ndarray  # the share of proteins with a prediction
    precision: np.ndarray
    recall: np.ndarray
    f: np.ndarray
    micro_precision: np.ndarray
    micro_recall: np.ndarray
    micro_f: np.ndarray
    ru: np.ndarray  # remaining uncertainty
    mi: np.ndarray  # misinformation
    s: np.ndarray

    @property
    def fmax(self) -> np.ndarray:
        return self.f.max(-1)

    @property
    def smin(self) -> np.ndarray:
        return self._offered_s().min(-1)

    def at_fmax(self) -> int:
        """The index of the lowest threshold with the best F."""
        return int(np.argmax(self.f >= self.fmax - 1e-12))

    def at_smin(self) -> int:
        return int(np.argmax(self._offered_s() <= self.smin + 1e-12))

    def at_precision(self, wanted: float) -> int | None:
        """The index of the lowest threshold that reaches this precision."""
        reached = np.flatnonzero(self.precision >= wanted - 1e-12)
        return int(reached[0]) if len(reached) else None

    def columns(self) -> dict[str, np.ndarray]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def _offered_s(self) -> np.ndarray:
        """`s` without thresholds at which nothing is predicted, unless that is all of them."""
        is_offered = (self.coverage > 0) | (self.coverage[..., :1] == 0)
        return np.where(is_offered, self.s, np.inf)


def curves_from(
    sums: np.ndarray,
    thresholds: np.ndarray,
    n_proteins: float | np.ndarray,
    size: float | np.ndarray,
    norm: str,
) -> Curves:
    """The curves that follow from the sums of the kernel `tally`.

    `sums` is ... × N_SUMS × n_thresholds, and `size` is the weight of all the labels.
    """
    covered, correct = sums[..., COVERED, :], sums[..., CORRECT, :]
    predicted = sums[..., PREDICTED, :]
    count = np.where(covered[..., :1] > 0, covered, n_proteins) if norm == "pred" else n_proteins
    precision = _ratio(sums[..., PRECISION, :], n_proteins if norm == "gt" else covered)
    recall = _ratio(sums[..., RECALL, :], count)
    micro = _ratio(correct, predicted), _ratio(correct, size)
    ru, mi = _ratio(np.maximum(size - correct, 0), count), _ratio(predicted - correct, count)
    return Curves(
        thresholds,
        _ratio(covered, n_proteins),
        *(precision, recall, _harmonic(precision, recall)),
        *(*micro, _harmonic(*micro)),
        *(ru, mi, np.hypot(ru, mi)),
    )


def _ratio(above: np.ndarray, below: float | np.ndarray) -> np.ndarray:
    return np.divide(above, below, out=np.zeros(above.shape), where=np.greater(below, 0))


def _harmonic(precision: np.ndarray, recall: np.ndarray) -> np.ndarray:
    return _ratio(2 * precision * recall, precision + recall)


STRIPE = 64  # columns that are sorted at once


@dataclass(frozen=True)
class PositiveScores:
    """The scores of each group's true cells, in falling order, as CSR.

    A group is a term, or a term within a fold. These scores are the only thresholds ("levels") at
    which its precision-recall curve changes.
    """

    start: np.ndarray
    scores: np.ndarray

    @classmethod
    def of(cls, groups: np.ndarray, scores: np.ndarray, n_groups: int) -> PositiveScores:
        start = np.concatenate([[0], np.bincount(groups, minlength=n_groups).cumsum()])
        if scores.dtype != np.float32:
            return cls(start, scores[np.lexsort((-scores, groups))])
        # The bits of floats from 0 up sort as integers do, and one sort of integers is far quicker.
        keys = groups.astype(np.uint64) << np.uint64(32) | ~np.abs(scores).view(np.uint32)
        return cls(start, (~np.sort(keys).astype(np.uint32)).view(np.float32))

    def no_counts(self) -> np.ndarray:
        return np.zeros((2, len(self.scores) + len(self.start) - 1), np.int64)

    def count_columns(self, block: np.ndarray, groups: np.ndarray, counts: np.ndarray) -> None:
        """Add a dense block's cells to `counts`. `groups` has the group of each column."""
        stripe = np.empty((STRIPE, len(block)), block.dtype)
        for left in range(0, block.shape[1], STRIPE):
            columns = stripe[: block.shape[1] - left]
            columns[:] = block[:, left : left + STRIPE].T
            columns.sort()  # NumPy's vectorised sort beats searching for each cell
            count_sorted(columns, groups[left:], self.start, self.scores, counts)

    def measure(
        self,
        counts: np.ndarray,
        sizes: np.ndarray,
        recalls: tuple[float, ...] = (),
        further: np.ndarray | None = None,
    ) -> np.ndarray:
        """Each group's AUPRC, average precision, AUROC and precisions; NaN without a positive.

        `further` is how many more positives of each group are tied with its last one.
        """
        out = np.full((len(sizes), N_AREAS + len(recalls)), np.nan)
        further = np.zeros(len(sizes), np.int64) if further is None else further
        measure_groups(
            self.start, self.scores, further, counts, sizes, np.array(recalls, float), out
        )
        return out


@dataclass(frozen=True)
class PooledPositives:
    """The scores of the true cells of all terms together, for micro-averaged precision."""

    scores: np.ndarray  # the positives' distinct scores, rising
    positives: np.ndarray  # how many have each

    @classmethod
    def of(cls, scores: np.ndarray) -> PooledPositives:
        return cls(*np.unique(scores, return_counts=True))

    def count(self, values: np.ndarray) -> np.ndarray:
        """How many of the values reach each score."""
        return len(values) - np.searchsorted(np.sort(values), self.scores)

    def average_precision(self, counts: np.ndarray, n_cells: int) -> float:
        if not len(self.scores):
            return np.nan
        found = self.positives[::-1].cumsum()[::-1]
        precision = found / np.where(self.scores > 0, counts, n_cells)
        return float(self.positives @ precision / found[0])


def mean_of_known(values: np.ndarray, axis: int = 0) -> np.ndarray:
    """The mean without NaN; NaN, and no warning, where there is nothing else."""
    with np.errstate(invalid="ignore"):
        return np.nansum(values, axis) / np.count_nonzero(~np.isnan(values), axis)


CHUNK = 256  # proteins whose weights or curves are held at once


def bootstrap_weights(benchmark: Benchmark, proteins: np.ndarray, rules: Rules) -> np.ndarray:
    """How often each resample holds each protein: n_resamples × n_proteins."""
    seeds = ([rules.seed, int(number)] for number in benchmark.proteins[proteins])
    drawn = [np.random.default_rng(seed).poisson(size=rules.bootstrap) for seed in seeds]
    return np.array(drawn, float).T


def resampled_metrics(
    benchmark: Benchmark, sums: np.ndarray, rules: Rules
) -> dict[str, np.ndarray]:
    """Fmax, and with weights wFmax and Smin, of each bootstrap resample.

    `sums` is n_resamples × n_weightings × N_SUMS × n_thresholds.
    """
    totals = np.zeros((rules.bootstrap, 3))  # proteins, then their labels by either weighting
    # Misses that were only counted cannot be resampled, and are in every resample once.
    totals += [benchmark.n_missed, *benchmark.missed @ benchmark.truth.weights]
    for first in range(0, len(benchmark.proteins), CHUNK):
        sizes = benchmark.truth.sizes[first : first + CHUNK]
        drawn = bootstrap_weights(benchmark, first + np.arange(len(sizes)), rules)
        totals += drawn @ np.column_stack([np.ones(len(sizes)), sizes])
    counted, *weighted = (
        curves_from(
            sums[:, at], rules.thresholds(), totals[:, [0]], totals[:, [at + 1]], rules.norm
        )
        for at in range(sums.shape[1])
    )
    found = {"fmax": counted.fmax}
    return found | ({"wfmax": weighted[0].fmax, "smin": weighted[0].smin} if weighted else {})
