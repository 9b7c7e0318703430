"""Correcting dense and sparse blocks, and counting violations of the true path rule."""

import threading
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import numpy as np

from hemdag_dist.blocks import Block, SparseBlock, dense, permute_columns, put_columns
from hemdag_dist.correction.methods import DEFAULT, Settings, find_method
from hemdag_dist.kernels.correction.blocks import (
    ColumnTerms,
    SparseRows,
    Subgraph,
    Tiles,
    correct_dense,
    correct_sparse,
    list_cells,
)
from hemdag_dist.kernels.correction.exact import Cuts, empty_cuts
from hemdag_dist.kernels.correction.gpav import Pools, empty_pools
from hemdag_dist.kernels.correction.lanes import LANES
from hemdag_dist.kernels.correction.passes import (
    HTD,
    ISOTONIC,
    KEEP,
    MAX,
    NOTHING,
    Graph,
    KernelMethod,
    empty_tile,
)
from hemdag_dist.kernels.jit import read_only
from hemdag_dist.ontology import ColumnMap, Dag, Relation, in_default_order
from hemdag_dist.ontology.dag import transitive

# A pair stands in three uint32 lists, and the blocks need the other half of the budget.
BYTES_A_PAIR = 24


def far_ancestors(axis: Dag, memory: int) -> Relation:
    """Each term's ancestors other than its parents; refused if the budget cannot hold them."""
    ancestors = transitive(axis.parents, memory // BYTES_A_PAIR)
    # A row of ancestors starts with the parents.
    shift = ancestors.indptr - axis.parents.indptr
    is_far = np.ones(len(ancestors.indices), np.bool_)
    is_far[np.arange(len(axis.parents.indices)) + shift[axis.parents.owners()]] = False
    return Relation(shift, ancestors.indices[is_far])


def no_relation(axis: Dag) -> Relation:
    return Relation(np.zeros(len(axis) + 1, np.uint32), np.empty(0, np.uint32))


def kernel_graph(axis: Dag, far: Relation, thresholds: np.ndarray, weights: np.ndarray) -> Graph:
    up, down = ((*one, one.owners()) for one in (axis.parents, axis.children))
    return Graph(*up, *down, *far.inverse(), thresholds, weights)


def by_term(axis: Dag, given: float | Mapping[str, float], default: float) -> np.ndarray:
    if not isinstance(given, Mapping):
        return np.full(len(axis), given, np.float64)
    return np.array([given.get(term, default) for term in axis.terms], np.float64)


# A dense block with a smaller share of non-zero cells is quicker on the sparse path.
SPARSE_SHARE = 0.02
_THREAD = threading.local()


@dataclass(frozen=True)
class KernelRunner:
    """Runs the dense or the sparse kernel on a block, whichever is quicker.

    The last two results of each method are the violations before and after.
    """

    graph: Graph
    far: Relation
    method: KernelMethod
    is_exact: bool = False

    def run(self, block: Block) -> tuple[Block, int, int]:
        """Correct a block. The result is of the block's kind and precision."""
        if block.shape[1] != len(self.graph.weights):
            raise ValueError(f"{block.shape[1]} columns for {len(self.graph.weights)} terms")
        if isinstance(block, SparseBlock):
            rows = SparseRows(
                block.indptr, block.indices, block.values.astype(np.float64, copy=False)
            )
            return self.run_sparse(rows, block.dtype, block.absent == 0)
        block = np.ascontiguousarray(block)
        if (few := self._few_cells(block)) is None:
            out, terms = np.empty_like(block), np.arange(block.shape[1], dtype=np.uint32)
            return out, *self.run_dense(block, out, ColumnTerms(terms, terms, terms[:0]))
        corrected, before, after = self.run_sparse(few, block.dtype)
        return dense(corrected), before, after

    def run_dense(
        self, block: np.ndarray, out: np.ndarray, columns: ColumnTerms
    ) -> tuple[int, int]:
        scratch = self._scratch(block.dtype)
        return correct_dense(read_only(block), out, columns, self.graph, self.method, *scratch)

    def run_sparse(
        self, flat: SparseRows, dtype: np.dtype, absent_is_zero: bool = False
    ) -> tuple[SparseBlock, int, int]:
        n_proteins, n_terms = len(flat.start) - 1, len(self.graph.weights)
        method = self.method._replace(missing_is_zero=True) if absent_is_zero else self.method
        flat = SparseRows(*map(read_only, flat))
        fixed = (self.graph, self._part(), method, *self._scratch(np.dtype(np.float64)))
        out = _empty_rows(n_proteins, 2 * len(flat.terms) + LANES * n_terms)
        row = before = after = 0
        while True:
            row, found, left = correct_sparse(flat, row, out, *fixed)
            before, after, end = before + found, after + left, out.start[row]
            if row == n_proteins:
                break
            full, out = out, _empty_rows(0, 2 * len(out.terms))._replace(start=out.start)
            out.terms[:end], out.values[:end] = full.terms[:end], full.values[:end]
        values = out.values[:end].astype(dtype, copy=False)
        return SparseBlock(out.start, out.terms[:end], values, n_terms, absent=0.0), before, after

    def _few_cells(self, block: np.ndarray) -> SparseRows | None:
        """A dense block's cells that matter, if they are few."""
        if not _seems_sparse(block):
            return None
        rows = _empty_rows(len(block), int(4 * SPARSE_SHARE * block.size) + block.shape[1])
        if not list_cells(read_only(block), self.graph, rows):
            return None
        return SparseRows(rows.start, rows.terms[: rows.start[-1]], rows.values[: rows.start[-1]])

    def _scratch(self, dtype: np.dtype) -> tuple[Tiles, Pools | None, Cuts | None]:
        """This thread's scratch space. It is kept, as fresh memory is slow to map."""
        sizes = len(self.graph.weights), len(self.graph.parents)
        is_isotonic = self.method.consistency == ISOTONIC
        # Comparisons lose nothing in single precision, where violations count exactly to 2 ** 24.
        only_compares = self.method.rule == KEEP and self.method.consistency in (HTD, MAX, NOTHING)
        precision = dtype if only_compares and sizes[1] < 2**24 else np.dtype(np.float64)
        if not hasattr(_THREAD, "scratch"):
            # One for the method, and one for counting the violations of scores with bounds.
            _THREAD.scratch = lru_cache(2)(_empty_scratch)
        return _THREAD.scratch(*sizes, precision, is_isotonic, self.is_exact)

    def _part(self) -> Subgraph:
        n_terms = len(self.graph.weights)
        graph = Graph(*map(np.empty_like, self.graph))
        terms, numbers = np.empty(n_terms, np.uint32), np.zeros(n_terms, np.uint32)
        return Subgraph(graph, terms, numbers, np.zeros(n_terms // 64 + 1, np.int64), *self.far)


def _empty_scratch(
    n_terms: int, n_edges: int, precision: np.dtype, is_isotonic: bool, is_exact: bool
) -> tuple[Tiles, Pools | None, Cuts | None]:
    flat, out, spare = (empty_tile(n_terms + 1, precision) for _ in range(3))
    return (
        Tiles(flat, out, spare, rounded=empty_tile(n_terms, np.int16)),
        empty_pools(n_terms, n_edges) if is_isotonic else None,
        empty_cuts(n_terms, n_edges) if is_exact else None,
    )


def _seems_sparse(block: np.ndarray) -> bool:
    sample = block[:: max(len(block) // 4, 1)]
    return bool(np.count_nonzero(sample > 0) < SPARSE_SHARE * sample.size)


def _empty_rows(n_proteins: int, room: int) -> SparseRows:
    return SparseRows(np.zeros(n_proteins + 1, np.int64), np.empty(room, np.uint32), np.empty(room))


class Corrector:
    """Corrects blocks whose columns are `axis.terms`, with scores in [0, 1] or NaN.

    The result is of the block's kind and precision, is consistent, and holds no NaN. Cells that
    `Bounds.mark` set to `KNOWN` end as 1. Threads may share a corrector.
    """

    def __init__(self, axis: Dag, settings: Settings, memory: int = 2**30) -> None:
        self.settings, self._axis = settings, axis
        self._order = None
        if settings.solver == "exact":
            axis, self._order = _default_order(axis)
        method = find_method(settings.method)
        far = far_ancestors(axis, memory) if method.uses_descendants else no_relation(axis)
        thresholds = by_term(axis, settings.value("threshold"), DEFAULT)
        weights = by_term(axis, settings.term_weights or 1.0, 1.0)
        for_kernels = KernelMethod(
            rule=method.rule,
            by_threshold="threshold" in method.parameters,
            share=float(settings.value("tau" if "tau" in method.parameters else "weight")),
            consistency=method.consistency,
            missing_is_zero=settings.missing == "zero",
        )
        graph = kernel_graph(axis, far, thresholds, weights)
        self._kernels = KernelRunner(graph, far, for_kernels, settings.solver == "exact")

    def __call__(self, block: Block) -> Block:
        return self._run(self._kernels_for(block, counts=False), block)[0]

    def write(
        self, given: np.ndarray, places: ColumnMap, taken: np.ndarray, out: np.ndarray
    ) -> None:
        """Correct a block whose columns belong at `places`, and put the terms `taken` into `out`.

        Where it can, the kernel reorders the columns itself, which spares three copies.
        """
        if self._order is not None or places.merges or _seems_sparse(given):
            put_columns(self(places.apply(given)), taken, out)
            return
        terms = (places.targets, taken, places.absent)
        columns = ColumnTerms._make(
            np.where(one < 0, places.n_terms, one).astype("u4") for one in terms
        )
        self._kernels_for(given, counts=False).run_dense(given, out, columns)

    def with_counts(self, block: Block) -> tuple[Block, Counter[str]]:
        """The corrected block, and its `violations_before` and `violations_after`."""
        corrected, before, after = self._run(self._kernels_for(block), block)
        return corrected, Counter(violations_before=before, violations_after=after)

    def count_violations(self, block: Block) -> int:
        """The block's `violations_before`, without correcting it."""
        return self._counter(block)

    @cached_property
    def _counter(self) -> ViolationCounter:
        return ViolationCounter(self._axis, self.settings.missing)

    def raised(self, block: Block) -> Block:
        """The scores after the bottom-up step alone."""
        kernels = self._kernels_for(block, counts=False)
        method = kernels.method._replace(consistency=NOTHING)
        return self._run(replace(kernels, method=method, is_exact=False), block)[0]

    def _kernels_for(self, block: Block, counts: bool = True) -> KernelRunner:
        kernels = replace(self._kernels, method=self._kernels.method._replace(counts=counts))
        if kernels.method.by_threshold:
            # float32(0.1) is greater than 0.1, yet a score of 0.1 is not above that threshold.
            rounded = kernels.graph.thresholds.astype(block.dtype).astype(np.float64)
            kernels = replace(kernels, graph=kernels.graph._replace(thresholds=rounded))
        return kernels

    def _run(self, kernels: KernelRunner, block: Block) -> tuple[Block, int, int]:
        if self._order is None:
            return kernels.run(block)
        corrected, before, after = kernels.run(permute_columns(block, self._order))
        return permute_columns(corrected, np.argsort(self._order)), before, after

    def description(self) -> dict[str, object]:
        return self.settings.description()


def _default_order(axis: Dag) -> tuple[Dag, np.ndarray | None]:
    """The exact fit is free of any order; computing it in one makes its last bits so too."""
    ordered = in_default_order(axis)
    order = np.array([axis.index[term] for term in ordered.terms])
    return (axis, None) if (np.diff(order) > 0).all() else (ordered, order)


class ViolationCounter:
    """Counts, over a block's proteins, the edges whose child scores above a scored parent.

    An unscored child stands for its greatest child, so that a gap hides no violation.
    """

    def __init__(self, axis: Dag, missing: str = "fill") -> None:
        unused, far = np.ones(len(axis)), no_relation(axis)
        method = KernelMethod(KEEP, False, 0.0, NOTHING, missing == "zero")
        self._kernels = KernelRunner(kernel_graph(axis, far, unused, unused), far, method)

    def __call__(self, block: Block) -> int:
        return self._kernels.run(block)[1]
