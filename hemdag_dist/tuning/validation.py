"""The search settings, and each namespace's annotated rows dealt into validation folds."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import product
from math import prod
from typing import NamedTuple

import numpy as np
from scipy import sparse

from hemdag_dist.blocks import Block, Matrix, Result, SparseBlock, Tasks
from hemdag_dist.correction import METHODS, Corrector, Settings, find_method
from hemdag_dist.correction.methods import DEFAULT
from hemdag_dist.errors import InputError, unknown_choice
from hemdag_dist.evaluation import Reference, Rules
from hemdag_dist.evaluation.truth import Benchmark, TruthMatch, build_benchmark, shuffled_places
from hemdag_dist.ontology import Dag
from hemdag_dist.ontology.ids import namespaces_of

WHOLE = "all"


def parts_of(dag: Dag, tuned: Iterable[str] = ()) -> dict[str, np.ndarray]:
    """A mask of the terms for each namespace, or one for all.

    They are one if an edge joins two of them, or if they were `tuned` as one.
    """
    parent, child = dag.edges()
    if list(tuned) == [WHOLE] or (dag.namespaces[parent] != dag.namespaces[child]).any():
        return {WHOLE: np.ones(len(dag), np.bool_)}
    return namespaces_of(dag)


def take_columns(block: Block, columns: np.ndarray) -> Block:
    """The block's `columns`, which are ascending."""
    if len(columns) == block.shape[1]:
        return block
    if isinstance(block, np.ndarray):
        return block.take(columns, axis=1)
    place = np.full(block.n_columns, -1)
    place[columns] = np.arange(len(columns))
    kept = block.keep(place[block.indices] >= 0)
    return replace(kept, indices=place[kept.indices].astype(np.uint32), n_columns=len(columns))


def join_columns(blocks: Sequence[Block], columns: Sequence[np.ndarray]) -> Block:
    """Undoes `take_columns`, for blocks of one kind."""
    first, places = blocks[0], np.concatenate(columns)
    if len(blocks) == 1:
        return first
    if isinstance(first, np.ndarray):
        return np.hstack(blocks).take(np.argsort(places), axis=1)  # type: ignore[arg-type]
    parts = [block for block in blocks if isinstance(block, SparseBlock)]
    terms = np.concatenate([at[part.indices] for part, at in zip(parts, columns, strict=True)])
    rows = np.concatenate([part.row_numbers() for part in parts])
    order = np.argsort(rows * len(places) + terms, kind="stable")
    indptr = np.sum([part.indptr for part in parts], axis=0)
    values = np.concatenate([part.values for part in parts])[order]
    return SparseBlock(indptr, terms[order].astype(np.uint32), values, len(places), first.absent)


def take_rows(block: Block, rows: np.ndarray) -> Block:
    if isinstance(block, np.ndarray):
        return block[rows]
    sizes = block.indptr[rows + 1] - block.indptr[rows]
    ends = sizes.cumsum()
    cells = np.arange(sizes.sum()) + np.repeat(block.indptr[rows + 1] - ends, sizes)
    indices, values = block.indices[cells], block.values[cells]
    return replace(block, indptr=np.append(0, ends), indices=indices, values=values)


def join_rows(blocks: Sequence[Block]) -> Block:
    """Blocks of one kind, one above another."""
    parts = [block for block in blocks if isinstance(block, SparseBlock)]
    if not parts:
        return np.vstack(blocks)  # type: ignore[arg-type]
    return replace(
        parts[0],
        indptr=np.append(0, np.concatenate([np.diff(part.indptr) for part in parts]).cumsum()),
        indices=np.concatenate([part.indices for part in parts]),
        values=np.concatenate([part.values for part in parts]),
    )


AUTO, LEARNED = "auto", "learned"
METRICS = ("auprc", "fmax", "wfmax", "smin")
WEIGHTED = ("wfmax", "smin")  # by information accretion
PARAMETERS = ("threshold", "weight", "tau")
FINE = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)
COARSE = FINE[::2]  # when several methods compete
MOST_FOLDS, MOST_CANDIDATES = 20, 5000
# The bootstrap draws random groups of proteins, so that its cost does not grow with their number.
MOST_GROUPS = 100


@dataclass(frozen=True)
class Search:
    """What tuning tries and aims at, by the flags of `hemdag tune`. None takes the usual grid."""

    method: str = AUTO  # or several, with commas between them
    metric: str = "auprc"
    folds: int = 5
    threshold: tuple[float, ...] | None = None
    weight: tuple[float, ...] | None = None
    tau: tuple[float, ...] | None = None
    learn_thresholds: bool = False
    solver: str | None = None
    missing: str = "fill"
    min_positives: int = 1
    step: float = 0.01
    seed: int = 0
    roots: bool = False
    scored_only: bool = False

    def __post_init__(self) -> None:
        if self.metric not in METRICS:
            raise unknown_choice("metric", self.metric, METRICS)
        if not 2 <= self.folds <= MOST_FOLDS:
            raise InputError(f"folds is {self.folds}; give from 2 to {MOST_FOLDS}")
        if self.learn_thresholds and self.threshold is not None:
            raise InputError("thresholds are either learned or given")
        self.rules()
        self._check_uses()
        self._check_grids()

    def _check_uses(self) -> None:
        methods = [METHODS["gpav" if name == LEARNED else name] for name in self.methods()]
        used = {name for method in methods for name in method.parameters}
        used |= {"solver"} if any(method.is_isotonic for method in methods) else set()
        given = {name for name in (*PARAMETERS, "solver") if getattr(self, name) is not None}
        for name in sorted((given | ({"threshold"} if self.learn_thresholds else set())) - used):
            raise InputError(f"{', '.join(self.methods())} does not use {name}; leave it out")

    def _check_grids(self) -> None:
        Settings("gpav", solver=self.solver, missing=self.missing)
        n_left = MOST_CANDIDATES
        for name in set(self.methods()) - {LEARNED}:
            sizes = [len(self._values(one)) for one in METHODS[name].parameters]
            if (n_left := n_left - prod(sizes)) < 0:
                raise InputError(
                    f"the grids have over {MOST_CANDIDATES:,} points; give fewer values"
                )
            if not self.grid(name):
                raise InputError(f"the grid of {name} is empty; give at least one value")

    def rules(self) -> Rules:
        return Rules(
            self.step,
            roots=self.roots,
            scored_only=self.scored_only,
            min_positives=self.min_positives,
            seed=self.seed,
        )

    def methods(self) -> list[str]:
        """The methods to try, by their proper names."""
        names = [name.strip() for name in self.method.split(",")]
        if AUTO in map(str.lower, names):
            return [*METHODS, LEARNED]
        proper = (LEARNED if name.lower() == LEARNED else find_method(name).name for name in names)
        return list(dict.fromkeys(proper))

    def grid(self, name: str) -> list[Settings]:
        """The points of one of `METHODS`. Thresholds that are to be learned are left open."""
        method = METHODS[name]
        fixed = {"solver": self.solver if method.is_isotonic else None, "missing": self.missing}
        return [
            Settings(name, **dict(zip(method.parameters, point, strict=True)), **fixed)  # type: ignore[arg-type]
            for point in product(*map(self._values, method.parameters))
        ]

    def _values(self, parameter: str) -> tuple[float | None, ...]:
        if parameter == "threshold" and self.learn_thresholds:
            return (None,)
        if (given := getattr(self, parameter)) is not None:
            return tuple(sorted(set(given)))
        return FINE if len(self.methods()) == 1 else COARSE


def distance_from_defaults(settings: Settings) -> float:
    """Among grid points that do equally well, the one nearest the defaults is chosen."""
    values = (getattr(settings, name) for name in PARAMETERS)
    return sum(abs(value - DEFAULT) for value in values if isinstance(value, int | float))


class FoldBlock(NamedTuple):
    """Scores and labels of some proteins of one fold, on the namespace's terms."""

    block: Block
    proteins: np.ndarray
    fold: int
    labels: sparse.csr_array  # of the block's shape
    known: sparse.csr_array  # the same; these cells are not evaluated, and are not among the labels


class UnscoredCounts(NamedTuple):
    """Sums over the annotated proteins without a row of scores, which are misses of every method.

    They are in no fold. Each array has a row for the tuning proteins and one for the test proteins.
    """

    totals: np.ndarray  # 2 × 3: the proteins, the number of their labels, and their accretion
    positives: np.ndarray  # 2 × len(axis)
    evaluated: np.ndarray  # 2 × len(axis): the proteins for which the term is not known


@dataclass(frozen=True)
class ValidationData:
    """One namespace's annotated proteins: their labels, their rows of the scores, their folds.

    Proteins are numbered as in `benchmark`. The test rows make up the fold `n_folds`.
    """

    benchmark: Benchmark
    axis: Dag
    columns: np.ndarray  # the axis's places in the matrix
    term_of: np.ndarray  # the benchmark's number for each term of the axis
    rows: np.ndarray  # of the matrix, ascending
    proteins: np.ndarray  # for each of `rows`
    labels: sparse.csr_array  # n_proteins × len(axis)
    known: sparse.csr_array
    places: np.ndarray  # each protein's in a random order
    folds: np.ndarray
    n_folds: int
    is_averaged: np.ndarray  # the terms of the mean AUPRC: on the tuning rows, on the test rows
    unscored: UnscoredCounts

    def fold_blocks(self, block: Block, rows: range) -> Iterator[FoldBlock]:
        mine = slice(*np.searchsorted(self.rows, [rows.start, rows.stop]))
        block, folds = take_columns(block, self.columns), self.folds[self.proteins[mine]]
        for fold in np.unique(folds).tolist():
            taken = take_rows(block, self.rows[mine][folds == fold] - rows.start)
            yield self.fold_block(taken, self.proteins[mine][folds == fold])

    def fold_block(self, block: Block, proteins: np.ndarray) -> FoldBlock:
        fold = int(self.folds[proteins[0]])
        return FoldBlock(block, proteins, fold, self.labels[proteins], self.known[proteins])

    @cached_property
    def subsets(self) -> np.ndarray:
        """Masks of folds: the tuning rows without each fold, then all, then the test rows."""
        folds = np.arange(self.n_folds + 1)
        is_tuning = folds < self.n_folds
        return np.vstack([is_tuning & (folds != folds[:, None]), ~is_tuning])

    @cached_property
    def unscored_rows(self) -> np.ndarray:
        """For each of `subsets`, the row of `unscored` that counts in it."""
        return self.subsets[:, -1].astype(np.int64)

    @cached_property
    def sizes(self) -> np.ndarray:
        """The proteins of each fold."""
        return np.bincount(self.folds, minlength=self.n_folds + 1)

    @cached_property
    def n_evaluated(self) -> np.ndarray:
        """For each fold and term, the proteins for which the term is not known."""
        known = [self.known[self.folds == fold].sum(0) for fold in range(self.n_folds + 1)]
        return self.sizes[:, None] - np.array(known, np.int64)

    @cached_property
    def label_weights(self) -> np.ndarray:
        """For each fold, the number of its labels and their information accretion."""
        return _sums_by(self.folds, self.benchmark.truth.sizes, self.n_folds + 1)

    @cached_property
    def groups(self) -> np.ndarray:
        """The unit of the bootstrap that each protein is in; the test rows' units come last."""
        is_test = self.folds == self.n_folds
        groups = _deal(self.places, is_test, MOST_GROUPS)
        first = min(MOST_GROUPS, np.count_nonzero(~is_test))
        return np.where(is_test, first + _deal(self.places, ~is_test, MOST_GROUPS), groups)

    @cached_property
    def group_totals(self) -> np.ndarray:
        """For each group, its proteins, the number of its labels, and their accretion."""
        each = np.column_stack([np.ones(len(self.groups)), self.benchmark.truth.sizes])
        return _sums_by(self.groups, each, self.groups.max() + 1)


def _sums_by(owners: np.ndarray, values: np.ndarray, n_owners: int) -> np.ndarray:
    return np.column_stack([np.bincount(owners, column, n_owners) for column in values.T])


def deal_rows(
    axis: Dag, found: TruthMatch, reference: Reference, search: Search, is_test: np.ndarray
) -> dict[str, ValidationData | None]:
    """The validation data of each scored namespace, or None if it has no truth.

    `is_test` is a mask of the reference's proteins.
    """
    dag, rules = reference.dag, search.rules()
    is_scored = np.isin(np.arange(len(dag)), found.terms)
    has_row = np.isin(np.arange(len(reference.proteins)), found.proteins)
    is_miss, held = ~has_row & (not search.scored_only), replace(reference, others=None)
    # The proteins that a large truth only counted are among the misses of tuning.
    miss_groups = [
        (held if search.scored_only else reference, is_miss & ~is_test),
        (held, is_miss & is_test),
    ]
    by_namespace: dict[str, ValidationData | None] = {}
    for name, members in parts_of(dag).items():
        if not (members & is_scored).any():
            continue
        scored, *misses = (
            build_benchmark(name, truth, rules, members, is_scored, is_eligible)
            for truth, is_eligible in [(held, has_row), *miss_groups]
        )
        by_namespace[name] = (
            _validation_data(scored, misses, axis, found, reference, search, is_test)
            if scored
            else None
        )
    return by_namespace


def _count_unscored(benchmarks: Sequence[Benchmark | None], terms: np.ndarray) -> UnscoredCounts:
    """The sums of each benchmark, for the scored term ids `terms`."""
    counts = UnscoredCounts(np.zeros((2, 3)), *np.zeros((2, 2, len(terms)), np.int64))
    for row, benchmark in enumerate(benchmarks):
        if benchmark is None:
            continue
        truth, columns = benchmark.truth, [benchmark.dag.index[term] for term in terms]
        label_weights = truth.sizes.sum(0) + benchmark.missed @ truth.weights
        counts.totals[row] = benchmark.n_proteins, *label_weights
        counts.positives[row] = benchmark.positives[columns]
        counts.evaluated[row] = benchmark.group_sizes()[columns]
    return counts


def _validation_data(
    benchmark: Benchmark,
    misses: Sequence[Benchmark | None],
    axis: Dag,
    found: TruthMatch,
    reference: Reference,
    search: Search,
    is_test: np.ndarray,
) -> ValidationData:
    term_of = np.array([benchmark.dag.index.get(term, -1) for term in axis.terms], np.int64)
    columns, is_judged = np.flatnonzero(term_of >= 0), np.isin(found.proteins, benchmark.proteins)
    places = shuffled_places([reference.proteins[at] for at in benchmark.proteins], search.seed)
    labels = sparse.csr_array(reference.labels)[benchmark.proteins][:, found.terms[columns]]
    known = sparse.csr_array(labels.shape, dtype=np.bool_)
    if reference.known is not None:
        known = sparse.csr_array(reference.known)[benchmark.proteins][:, found.terms[columns]]
        labels = labels > known
    is_test = is_test[benchmark.proteins]
    positives = np.array([labels[rows].sum(0) for rows in (~is_test, is_test)])
    unscored = _count_unscored(misses, axis.terms[columns])
    return ValidationData(
        benchmark,
        axis.take(columns),
        columns,
        term_of[columns],
        found.rows[is_judged],
        np.searchsorted(benchmark.proteins, found.proteins[is_judged]),
        labels,
        known,
        places,
        _deal(places, is_test, search.folds),
        search.folds,
        ~axis.is_root[columns] & (positives + unscored.positives >= search.min_positives),
        unscored,
    )


def _deal(places: np.ndarray, is_test: np.ndarray, n_folds: int) -> np.ndarray:
    folds, tuning = np.full(len(places), n_folds), np.flatnonzero(~is_test)
    folds[tuning[np.argsort(places[tuning])]] = np.arange(len(tuning)) % n_folds
    return folds


HELD_SHARE = 4  # of the memory budget; a task holds the rows once more, corrected
HELD_ROWS = (
    1024  # in a block that is held: enough that the work on each column outweighs its set-up
)


@dataclass(frozen=True)
class StreamedRows:
    """Annotated rows that are read from the matrix again for each pass."""

    data: ValidationData
    matrix: Matrix
    size: int  # rows in a block

    def plan(self, span: int = 1) -> list[range]:
        """Ranges of `span` blocks, those that hold an annotated protein."""
        size, n_rows = self.size * span, len(self.matrix.proteins)
        starts = (np.unique(self.data.rows // size) * size).tolist()
        return [range(start, min(start + size, n_rows)) for start in starts]

    def fold_blocks(self, rows: range) -> Iterator[FoldBlock]:
        for start in rows[:: self.size]:
            part = range(start, min(start + self.size, rows.stop))
            if np.ptp(np.searchsorted(self.data.rows, [part.start, part.stop])):
                yield from self.data.fold_blocks(self.matrix.read(part), part)


@dataclass(frozen=True)
class InMemoryRows:
    """Annotated rows that fit the memory budget. The plan's ranges number their blocks."""

    all: list[FoldBlock]

    def plan(self) -> list[range]:
        return [range(at, at + 1) for at in range(len(self.all))]

    def fold_blocks(self, numbers: range) -> Iterator[FoldBlock]:
        return iter(self.all[numbers.start : numbers.stop])


@dataclass(frozen=True)
class ValidationRows:
    """One namespace's validation data, with its scores and the runner that works on them."""

    data: ValidationData
    source: StreamedRows | InMemoryRows
    tasks: Tasks
    memory: int
    is_consistent: bool  # the flat scores of the tuning rows have no violation

    def over_tuning_blocks(
        self, work: Callable[[FoldBlock], Result], consume: Callable[[Result], object], label: str
    ) -> None:
        task = partial(_apply, self.source, work, self.data.n_folds)
        self.tasks.each(task, self.source.plan(), lambda found: list(map(consume, found)), label)


def _apply(
    source: StreamedRows | InMemoryRows,
    work: Callable[[FoldBlock], Result],
    n_folds: int,
    rows: range,
) -> list[Result]:
    return [
        work(fold_block) for fold_block in source.fold_blocks(rows) if fold_block.fold < n_folds
    ]


def open_rows(
    data: ValidationData, matrix: Matrix, size: int, tasks: Tasks, memory: int, missing: str
) -> ValidationRows:
    streamed = StreamedRows(data, matrix, size)
    count_violations = Corrector(data.axis, Settings("max", missing=missing)).count_violations
    fold_blocks = []
    room, is_consistent = memory // HELD_SHARE, True

    def keep(found: list[FoldBlock]) -> None:
        nonlocal room, is_consistent
        tuning_blocks = (part.block for part in found if part.fold < data.n_folds)
        is_consistent = is_consistent and not any(map(count_violations, tuning_blocks))
        room -= sum(_bytes(fold_block.block) for fold_block in found)
        fold_blocks.extend(found) if room >= 0 else fold_blocks.clear()

    tasks.each(partial(_listed, streamed), streamed.plan(), keep, "proteins")
    source = InMemoryRows(list(_merged(data, fold_blocks))) if room >= 0 else streamed
    return ValidationRows(data, source, tasks, memory, is_consistent)


def _listed(streamed: StreamedRows, rows: range) -> list[FoldBlock]:
    return list(streamed.fold_blocks(rows))


def _bytes(block: Block) -> int:
    """Correction adds ancestors to a sparse block: allow for eight times the cells."""
    if isinstance(block, np.ndarray):
        return block.nbytes
    return min(8 * len(block.values), block.shape[0] * block.shape[1]) * (4 + block.dtype.itemsize)


def _merged(data: ValidationData, fold_blocks: Sequence[FoldBlock]) -> Iterator[FoldBlock]:
    runs: list[list[FoldBlock]] = []
    for fold_block in sorted(fold_blocks, key=lambda one: one.fold):
        n_rows = sum(len(one.proteins) for one in runs[-1]) if runs else 0
        if (
            runs
            and runs[-1][0].fold == fold_block.fold
            and n_rows + len(fold_block.proteins) <= HELD_ROWS
        ):
            runs[-1].append(fold_block)
        else:
            runs.append([fold_block])
    for run in runs:
        blocks, proteins, *_ = zip(*run, strict=True)
        yield data.fold_block(join_rows(blocks), np.concatenate(proteins))
