"""Matrices in memory or in Dask, as a source of blocks and as a sink for them."""

import hashlib
import pickle
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import partial
from io import BytesIO
from typing import TYPE_CHECKING, Any, Literal, overload

import numpy as np
from numpy.typing import DTypeLike

from hemdag_dist.blocks import Block, Plan, Produce, SparseBlock, Tasks, dense, listed, put_columns
from hemdag_dist.errors import InputError
from hemdag_dist.io.batches import BATCH_CELLS, Batch, CellBatch, RowBatch
from hemdag_dist.io.spill import cell_record, to_rows
from hemdag_dist.io.store import Layout
from hemdag_dist.ontology import ColumnMap

if TYPE_CHECKING:
    from dask.array import Array

STRIP = 64  # columns

# Within a task of a lazy result, the input's rows as Dask handed them to that task.
_TASK_ROWS: ContextVar[np.ndarray | None] = ContextVar("task_rows", default=None)


@dataclass(frozen=True)
class RowNumbers(Sequence[str]):
    """The protein ids of an array that has none: "0", "1" and so on."""

    n_rows: int

    def __len__(self) -> int:
        return self.n_rows

    @overload
    def __getitem__(self, part: int) -> str: ...

    @overload
    def __getitem__(self, part: slice) -> list[str]: ...

    def __getitem__(self, part: int | slice) -> str | list[str]:
        numbers = range(self.n_rows)[part]
        return list(map(str, numbers)) if isinstance(numbers, range) else str(numbers)


@dataclass(frozen=True, eq=False)
class MemoryMatrix:
    """A `Matrix` over the caller's own cells, which are converted a block at a time."""

    name: str  # stands where messages would give a path
    proteins: Sequence[str]
    columns: Sequence[str]
    values: np.ndarray | SparseBlock | Array

    def __str__(self) -> str:
        return self.name

    @property
    def dtype(self) -> np.dtype:
        return precision(self.values.dtype)

    @property
    def is_lazy(self) -> bool:
        return not isinstance(self.values, np.ndarray | SparseBlock)

    @property
    def chunk_rows(self) -> int:
        return max(self._lazy.chunksize[0], 1) if self.is_lazy else 16

    def read(self, rows: range) -> Block:
        """The block of these rows. It is sparse only if unlisted cells are unscored."""
        if isinstance(self.values, SparseBlock):
            block = _sparse_rows(self.values, rows)
            return block if np.isnan(block.absent) else dense(block)
        if not self.is_lazy:
            return as_block(self.values[rows.start : rows.stop])
        given = _TASK_ROWS.get()
        return as_block(self._lazy[rows.start : rows.stop].compute() if given is None else given)

    @property
    def _lazy(self) -> Array:
        return self.values

    def whole_rows(self) -> Array:
        """The Dask array, with all columns in each chunk."""
        return self._lazy.rechunk({1: -1})

    def batches(self) -> Iterator[Batch]:
        """The matrix as a reader would yield it, to be merged with files or read as annotations."""
        for rows in self._plan():
            block, proteins = self.read(rows), self.proteins[rows.start : rows.stop]
            if isinstance(block, np.ndarray):
                yield RowBatch(proteins, self.columns, block)
            else:
                cells = block.row_numbers(), block.indices, block.values
                yield CellBatch(proteins, self.columns, *cells)

    def digest(self) -> str:
        """A digest of the content, for a store's provenance."""
        digest = hashlib.sha256("\n".join([*self.proteins, *self.columns]).encode())
        for rows in self._plan():
            digest.update(dense(self.read(rows)).data)
        return digest.hexdigest()

    def _plan(self) -> Plan:
        n_chunks = BATCH_CELLS // max(len(self.columns) * self.chunk_rows, 1)
        size = 4096 if isinstance(self.values, SparseBlock) else self.chunk_rows
        return Plan(len(self.proteins), max(n_chunks * self.chunk_rows, size))


# What a job reads: the path or URL of a file or a store, or a matrix in memory.
Input = str | MemoryMatrix


def paths_among(inputs: Sequence[object]) -> list[str]:
    return [given for given in inputs if isinstance(given, str)]


def precision(dtype: np.dtype) -> np.dtype:
    """Single precision stays single, and all else becomes double."""
    return np.dtype(np.float32 if dtype.kind == "f" and dtype.itemsize <= 4 else np.float64)


def as_block(rows: np.ndarray) -> np.ndarray:
    """The rows as floats in C order, without a copy if they are so. Masked cells become NaN."""
    dtype = precision(rows.dtype)
    if np.ma.isMaskedArray(rows):
        rows = np.ma.filled(rows.astype(dtype), np.nan)
    if rows.strides[1] <= rows.strides[0]:
        return np.ascontiguousarray(rows, dtype)
    # pandas keeps its columns contiguous. Turned in strips they stay in the processor's cache.
    block = np.empty(rows.shape, dtype)
    for left in range(0, rows.shape[1], STRIP):
        block[:, left : left + STRIP] = rows[:, left : left + STRIP]
    return block


def _sparse_rows(whole: SparseBlock, rows: range) -> SparseBlock:
    indptr = whole.indptr[rows.start : rows.stop + 1]
    cells = slice(indptr[0], indptr[-1])
    values = whole.values[cells]
    return replace(whole, indptr=indptr - indptr[0], indices=whole.indices[cells], values=values)


def from_cells(
    rows: np.ndarray, columns: np.ndarray, values: np.ndarray, n_rows: int, places: ColumnMap
) -> SparseBlock:
    """Cells in any order, moved to their `places`. A cell given twice keeps the greater value."""
    records = np.empty(len(values), cell_record(values.dtype))
    records["row"], records["column"], records["value"] = rows, columns, values
    return to_rows(records, range(n_rows), places)[0]


def move_columns(block: Block, places: ColumnMap) -> Block:
    """`ColumnMap.apply` for both kinds of block."""
    if isinstance(block, np.ndarray):
        return places.apply(block)
    return from_cells(block.row_numbers(), block.indices, block.values, block.shape[0], places)


@dataclass(frozen=True)
class InPlace:
    """A `Produce` that can also write straight into a dense result, and then counts nothing."""

    produce: Produce
    write: Callable[[range, np.ndarray, np.ndarray], None]  # rows, then as for `put_columns`

    def __call__(self, rows: range) -> tuple[Block, Counter[str]]:
        return self.produce(rows)


@dataclass
class MemoryOutput:
    """An output that is a matrix in memory. After the job, `result` holds what was written.

    Its columns are the input's as they were ("given"; NaN for a dropped id), the input's live
    terms ("live"), or those followed by the other terms of the axis ("all").
    """

    columns: Literal["given", "live", "all"] = "all"
    is_sparse: bool = False
    most_cells: int | None = None  # of a dense result, where the input may be far smaller
    reword: Callable[[str], str] = str  # for the errors of a lazy result's tasks
    path: None = None
    result: MemoryMatrix = MemoryMatrix("result", (), (), np.empty((0, 0)))

    def summary(self, counts: Mapping[str, int]) -> dict[str, object]:
        """The output's keys of a summary, as `Output.summary` gives them for a file."""
        return {"output": self.path}

    def fill(
        self,
        runner: Tasks,
        produce: Produce,
        layout: Layout,
        given: ColumnMap | None = None,
        keep_zeros: bool = False,
        lazy: MemoryMatrix | None = None,
    ) -> Counter[str]:
        """Run `produce` on all rows. `given` places the input's columns among the layout's.

        With `lazy`, the Dask array that `produce` reads, the result is lazy and nothing is counted.
        """
        taken, counts = self._choose(given, len(layout.columns)), Counter[str]()
        plan, dtype = Plan(len(layout.proteins), layout.block_rows), layout.dtype
        values: np.ndarray | SparseBlock | Array
        if self.is_sparse:
            values, counts = _gather_sparse(runner, produce, plan, taken, dtype, keep_zeros)
        elif lazy and self.columns == "given":
            write = partial(_write_chunk, produce, self.reword, plan.size, taken)
            values = _gather_lazily(lazy, write, len(taken))
        else:
            _require_room(plan.stop * len(taken), self.most_cells)
            values, counts = _gather_dense(runner, produce, plan, taken, dtype)
        terms = [layout.columns[at] if at >= 0 else "" for at in taken.tolist()]
        self.result = MemoryMatrix("result", layout.proteins, terms, values)
        return counts

    def _choose(self, given: ColumnMap | None, n_terms: int) -> np.ndarray:
        """For each column of the result, its place in a block; -1 for none."""
        places = np.arange(n_terms) if given is None else given.targets
        if self.columns == "given":
            return places
        others = range(n_terms if self.columns == "all" else 0)
        return np.array(list(dict.fromkeys([*places[places >= 0].tolist(), *others])), np.int64)


def _require_room(n_cells: int, most: int | None) -> None:
    if most is not None and n_cells > most:
        raise InputError(
            f"a wide table of these scores has {n_cells:,} cells, and the limit is {most:,}. "
            "Read them with hd.read_scores(wide=False), or open a store with xarray"
        )


def _gather_dense(
    runner: Tasks, produce: Produce, plan: Plan, taken: np.ndarray, dtype: DTypeLike
) -> tuple[np.ndarray, Counter[str]]:
    """The columns `taken` of all blocks. Each thread writes its rows straight into the result."""
    out, counts = np.empty((plan.stop, len(taken)), dtype), Counter[str]()

    def write(rows: range) -> Counter[str]:
        return _write(produce, rows, taken, out[rows.start : rows.stop])

    runner.each(write, plan, counts.update, "proteins")
    return out, counts


def _write(produce: Produce, rows: range, taken: np.ndarray, out: np.ndarray) -> Counter[str]:
    if isinstance(produce, InPlace):
        produce.write(rows, taken, out)
        return Counter()
    block, counts = produce(rows)
    put_columns(block, taken, out)
    return counts


def _gather_sparse(
    runner: Tasks,
    produce: Produce,
    plan: Plan,
    taken: np.ndarray,
    dtype: DTypeLike,
    keep_zeros: bool,
) -> tuple[SparseBlock, Counter[str]]:
    """As `_gather_dense`, with only the cells that are scored, or only those above zero."""
    from scipy import sparse

    def cut(rows: range) -> tuple[sparse.csr_array, Counter[str]]:
        block, counted = produce(rows)
        cells = listed(block, 0 if keep_zeros else np.finfo(block.dtype).smallest_subnormal)
        # A column of the result may repeat a term, or have none: that one takes an empty column.
        shape = len(rows), cells.n_columns + 1
        part = sparse.csr_array((cells.values, cells.indices, cells.indptr), shape)
        return part[:, taken].sorted_indices(), counted

    parts, counts = [sparse.csr_array((0, len(taken)), dtype=dtype)], Counter[str]()

    def take(made: tuple[sparse.csr_array, Counter[str]]) -> None:
        parts.append(made[0])
        counts.update(made[1])

    runner.each(cut, plan, take, "proteins")
    whole = sparse.vstack(parts, "csr")
    cells = whole.indptr.astype(np.int64), whole.indices.astype(np.uint32), whole.data
    return SparseBlock(*cells, len(taken)), counts


def _gather_lazily(
    source: MemoryMatrix, write: Callable[[np.ndarray, int], np.ndarray], n_columns: int
) -> Array:
    """A Dask array that calls `write` with each chunk of `source`, and its first row's number."""
    from dask import delayed

    rows = source.whole_rows()
    # As one node of the graph, the ontology reaches each worker once.
    work = delayed(_ChunkWork(write), traverse=False)
    meta = np.empty((0, 0), source.dtype)
    return rows.map_blocks(_run_task, work, chunks=(rows.chunks[0], (n_columns,)), meta=meta)


def side_by_side(matrices: Sequence[MemoryMatrix]) -> MemoryMatrix:
    """Dask arrays with the same rows as one, so that a task of `gather_lazily` is given all."""
    from dask.array import hstack

    columns = [term for matrix in matrices for term in matrix.columns]
    return replace(matrices[0], columns=columns, values=hstack([one.values for one in matrices]))


@contextmanager
def task_columns(columns: slice) -> Iterator[None]:
    """Within a task on `side_by_side`, let the matrix that has these columns read its own."""
    given = _TASK_ROWS.get()
    token = _TASK_ROWS.set(None if given is None else given[:, columns])
    try:
        yield
    finally:
        _TASK_ROWS.reset(token)


@dataclass(frozen=True)
class _ChunkWork:
    """The function that all tasks of a lazy result share.

    Tasks are given their rows, so it is pickled without the Dask arrays that it reads: their graphs
    may hold all the cells, which would then go to every worker.
    """

    write: Callable[[np.ndarray, int], np.ndarray]

    def __reduce__(self) -> tuple[Callable[[bytes], _ChunkWork], tuple[bytes]]:
        import cloudpickle
        import dask.array as da

        class Pickler(cloudpickle.Pickler):
            def reducer_override(self, one: object) -> object:
                if isinstance(one, da.Array):
                    return _without_cells, (one.chunks, one.dtype)
                return super().reducer_override(one)

        Pickler(file := BytesIO()).dump(self.write)
        return _unpickled, (file.getvalue(),)


def _without_cells(chunks: tuple[tuple[int, ...], ...], dtype: np.dtype) -> Array:
    import dask.array as da

    return da.empty(tuple(map(sum, chunks)), chunks=chunks, dtype=dtype)


def _unpickled(pickled: bytes) -> _ChunkWork:
    return _ChunkWork(pickle.loads(pickled))


def _run_task(chunk: np.ndarray, work: _ChunkWork, block_info: Any = None) -> np.ndarray:
    return work.write(chunk, block_info[0]["array-location"][0][0])


def _write_chunk(
    produce: Produce,
    reword: Callable[[str], str],
    size: int,
    taken: np.ndarray,
    chunk: np.ndarray,
    first: int,
) -> np.ndarray:
    out = np.empty((len(chunk), len(taken)), precision(chunk.dtype))
    for rows in Plan(first + len(chunk), size, first):
        part = slice(rows.start - first, rows.stop - first)
        token = _TASK_ROWS.set(chunk[part])
        try:
            _write(produce, rows, taken, out[part])
        except InputError as error:
            raise InputError(reword(str(error))) from None
        finally:
            _TASK_ROWS.reset(token)
    return out
