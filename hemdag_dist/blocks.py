"""Blocks of protein rows, the matrices that yield them, and plans of work over row ranges."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Protocol, TypeVar, overload

import numpy as np

from hemdag_dist.errors import InputError
from hemdag_dist.kernels.jit import read_only
from hemdag_dist.kernels.tables import gather_columns


@dataclass(frozen=True)
class SparseBlock:
    """A block as CSR. A listed zero is a score; every cell that is not listed holds `absent`."""

    indptr: np.ndarray  # int64, n_proteins + 1, from 0
    indices: np.ndarray  # uint32, ascending and distinct within a row
    values: np.ndarray  # float32 or float64, never NaN
    n_columns: int
    absent: float = np.nan  # NaN in flat scores, 0 in corrected ones

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.indptr) - 1, self.n_columns

    @property
    def dtype(self) -> np.dtype:
        return self.values.dtype

    def row_numbers(self) -> np.ndarray:
        """The row of each listed cell."""
        return np.repeat(np.arange(self.shape[0]), np.diff(self.indptr))

    def keep(self, is_kept: np.ndarray) -> SparseBlock:
        """The block with only these of its listed cells."""
        if is_kept.all():
            return self
        indptr = np.searchsorted(np.flatnonzero(is_kept), self.indptr)
        return replace(
            self, indptr=indptr, indices=self.indices[is_kept], values=self.values[is_kept]
        )


# A dense block is n_proteins × n_columns in C order, and NaN where not scored.
Block = np.ndarray | SparseBlock

# What a map does: given rows, it makes their block, and counts what the summary will report.
Produce = Callable[[range], tuple[Block, Counter[str]]]


class Matrix(Protocol):
    """A proteins × columns matrix that is read by ranges of rows: a store, files or an array.

    Rows that any worker can read. It pickles without its cells, and threads may share it.
    """

    @property
    def proteins(self) -> Sequence[str]:
        """The row ids. Slice it: a store reads them only on demand."""

    @property
    def columns(self) -> Sequence[str]: ...

    @property
    def dtype(self) -> np.dtype: ...

    @property
    def chunk_rows(self) -> int:
        """Reads are cheapest when they start and end on multiples of this."""

    def read(self, rows: range) -> Block: ...


def dense(block: Block) -> np.ndarray:
    """The block with every cell written out."""
    if isinstance(block, np.ndarray):
        return block
    cells = np.full(block.shape, block.absent, block.dtype)
    cells[block.row_numbers(), block.indices] = block.values
    return cells


def listed(block: Block, least: float = -np.inf) -> SparseBlock:
    """The block's cells of at least `least`, which leaves out NaN."""
    if isinstance(block, SparseBlock):
        return block.keep(block.values >= least)
    rows, columns = np.nonzero(is_kept := block >= least)
    indptr = np.searchsorted(rows, np.arange(len(block) + 1))
    return SparseBlock(indptr, columns.astype(np.uint32), block[is_kept], block.shape[1])


def permute_columns(block: Block, order: np.ndarray) -> Block:
    """Column i of the result is column `order[i]`; `order` holds each column once."""
    if isinstance(block, np.ndarray):
        return np.take(block, order, axis=1)
    columns = np.argsort(order).astype(np.uint32)[block.indices]
    cells = np.lexsort((columns, block.row_numbers()))
    return replace(block, indices=columns[cells], values=block.values[cells])


def put_columns(block: Block, taken: np.ndarray, out: np.ndarray) -> None:
    """Column i of `out` becomes column `taken[i]` of the block, or NaN where that is -1."""
    if np.array_equal(taken, np.arange(block.shape[1])):
        out[:] = dense(block)
    else:
        gather_columns(read_only(dense(block)), np.maximum(taken, 0).astype(np.uint32), out)
        out[:, taken < 0] = np.nan


Result = TypeVar("Result")


@dataclass(frozen=True)
class Plan(Sequence[range]):
    """Consecutive ranges of rows from `start` to `stop`, made on demand so as to take no memory."""

    stop: int
    size: int
    start: int = 0

    def __len__(self) -> int:
        return len(range(self.start, self.stop, self.size))

    @overload
    def __getitem__(self, number: int) -> range: ...

    @overload
    def __getitem__(self, number: slice) -> list[range]: ...

    def __getitem__(self, number: int | slice) -> range | list[range]:
        starts = range(self.start, self.stop, self.size)[number]
        return list(map(self._at, starts)) if isinstance(starts, range) else self._at(starts)

    def _at(self, start: int) -> range:
        return range(start, min(start + self.size, self.stop))


class Tasks:
    """Runs `work(rows)` for each range of a plan, one after another in this process.

    The layers below `engine` hand out their work through this class, and so need not know Dask.
    The engine's runners work in parallel, so `work` must pickle, and may run twice.
    """

    memory = 2**30  # bytes that one task may use
    parsers = 1  # threads that parse a text file, in this process
    is_remote = False  # whether workers may be on other machines

    def each(
        self,
        work: Callable[[range], Result],
        plan: Sequence[range],
        consume: Callable[[Result], object],
        label: str,
    ) -> None:
        """Hand each result to `consume`, in this process and in the plan's order."""
        for rows in plan:
            consume(work(rows))

    def reduce(
        self,
        work: Callable[[range], Result],
        plan: Sequence[range],
        merge: Callable[[Result, Result], Result],
        label: str,
    ) -> Result:
        """Merge the results from left to right, so that rounding does not depend on timing."""
        total: list[Result] = []

        def add(result: Result) -> None:
            total[:] = [merge(total[0], result) if total else result]

        self.each(work, plan, add, label)
        return total[0]


SERIAL = Tasks()


# A task holds its block several times over: read, decoded, corrected, encoded.
COPIES = 8
# Larger blocks are slower, not faster: they fall out of the processor's cache, and the allocator
# returns them to the system, so that every task pays for fresh pages.
BEST_BYTES = 2**23
# Blosc's buffers end at 2 GiB.
MOST_BYTES = 2**30


def count_rows(plan: Sequence[range]) -> int:
    return len(range(plan.start, plan.stop)) if isinstance(plan, Plan) else sum(map(len, plan))


def block_rows(bytes_per_row: int, memory: int, chunk_rows: int = 1) -> int:
    """Rows in a block: whole chunks of the input, if the budget of one thread holds a chunk."""
    bytes_per_row = max(bytes_per_row, 1)
    most = min(memory // COPIES, MOST_BYTES) // bytes_per_row
    if most < 1:
        raise InputError(
            f"one protein takes {bytes_per_row:,} bytes, too many for a memory budget of "
            f"{memory:,}. Raise --memory to {bytes_per_row * COPIES:,} or more"
        )
    if chunk_rows > most:
        return most
    best = min(most, BEST_BYTES // bytes_per_row)
    return max(best // chunk_rows, 1) * chunk_rows
