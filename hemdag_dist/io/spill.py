"""Scratch files that take cells in any order and give them back by rows.

Each batch becomes a run: a file sorted by pages of rows. Reading a block takes one range of bytes
from each run that touches it. No step holds more than a batch or a block.
"""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from shutil import disk_usage
from tempfile import gettempdir
from uuid import uuid4

import numpy as np

from hemdag_dist.blocks import Block, SparseBlock, dense
from hemdag_dist.errors import InputError, RunError
from hemdag_dist.io.source import Source
from hemdag_dist.io.store.files import is_local, locate, remove
from hemdag_dist.kernels.jit import read_only
from hemdag_dist.kernels.tables import group_by_page, group_by_row, sort_rows
from hemdag_dist.ontology import ColumnMap

LARGE = 2**26  # bytes of a file whose need for room is estimated
SPARE = 2**22  # bytes that are left free


@contextmanager
def scratch_folder(parent: str | None) -> Iterator[str]:
    """The URL of a new folder, which is removed afterwards."""
    filesystem, path = locate(f"{parent or gettempdir()}/.hemdag-{uuid4().hex}")
    if is_local(url := filesystem.unstrip_protocol(path)):
        os.makedirs(path, mode=0o700)
    try:
        yield url
    finally:
        remove(url)


@dataclass(frozen=True)
class _CellRun:
    """A scratch file of cells, sorted by page."""

    url: str
    first_page: int
    starts: np.ndarray  # of the pages, in records


@dataclass(frozen=True)
class _RowRun:
    """A scratch file of whole rows."""

    url: str
    rows: np.ndarray  # ascending
    columns: np.ndarray


@dataclass(frozen=True)
class Spill:
    """A matrix in scratch files, which takes cells in any order and gives them back by rows."""

    folder: str
    dtype: np.dtype
    shift: int = 6  # a page is 2 ** shift rows
    cell_runs: list[_CellRun] = field(default_factory=list)
    row_runs: list[_RowRun] = field(default_factory=list)

    @property
    def _record(self) -> np.dtype:
        return cell_record(self.dtype)

    def require_room_for(self, paths: Sequence[str]) -> None:
        """Refuse before the import starts if these tables plainly need more room than is free."""
        self._require_room(sum(map(_least_lines, paths)) * self._record.itemsize)

    def _require_room(self, n_bytes: int) -> None:
        path = locate(self.folder)[1]
        if is_local(self.folder) and n_bytes + SPARE > (free := disk_usage(path).free):
            raise RunError(
                f"the import needs at least {(n_bytes + SPARE) / 1e6:,.0f} MB more for its scratch "
                f"files, and {os.path.dirname(path)} has {free / 1e6:,.0f} MB free. "
                "Give --scratch a folder with more room"
            )

    def add_cells(
        self, cells: tuple[np.ndarray, ...], rows: np.ndarray, columns: np.ndarray
    ) -> None:
        """Add `cells` (rows, columns, values). `rows` and `columns` renumber the first two."""
        if len(cells[0]) == 0:
            return
        kinds = (np.int32, np.int32, np.float64)
        cells = tuple(map(read_only, cells, kinds, strict=False))
        records = np.empty(len(cells[0]), self._record)
        first, last = int(rows.min()) >> self.shift, int(rows.max()) >> self.shift
        starts = np.zeros(last - first + 3, np.int64)
        group_by_page(cells, rows, columns, first, self.shift, starts, records)
        self.cell_runs.append(_CellRun(self._write(records[: starts[-2]]), first, starts[:-1]))

    def add_rows(self, values: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> None:
        order = np.argsort(rows, kind="stable")
        self.row_runs.append(
            _RowRun(self._write(values[order].astype(self.dtype)), rows[order], columns)
        )

    def read(self, rows: range, columns: ColumnMap) -> tuple[Block, int]:
        """The block, and how many cells were listed again with another score."""
        block, conflicts = self._read_cells(rows, columns)
        if not self.row_runs:
            return block, conflicts
        merged = dense(block)
        for run in self.row_runs:
            start, stop = np.searchsorted(run.rows, [rows.start, rows.stop])
            if start < stop:
                values = _read(run.url, np.dtype((self.dtype, (len(run.columns),))), start, stop)
                values = ColumnMap(columns.targets[run.columns], columns.n_terms).apply(values)
                at = run.rows[start:stop] - rows.start
                if (np.diff(at) == 0).any():  # --id-map made two proteins one
                    np.fmax.at(merged, at, values)
                else:
                    merged[at] = np.fmax(merged[at], values)
        return merged, conflicts

    def _read_cells(self, rows: range, columns: ColumnMap) -> tuple[SparseBlock, int]:
        first, last = rows.start >> self.shift, (rows.stop - 1) >> self.shift
        parts = [np.empty(0, np.uint8)]
        for run in self.cell_runs:
            pages = run.starts[max(first - run.first_page, 0) : max(last + 2 - run.first_page, 0)]
            if len(pages) and pages[0] < pages[-1]:
                parts.append(_read(run.url, self._record, pages[0], pages[-1]).view(np.uint8))
        return to_rows(np.concatenate(parts).view(self._record), rows, columns)

    def _write(self, array: np.ndarray) -> str:
        self._require_room(array.nbytes)
        url = f"{self.folder}/{uuid4().hex}"
        filesystem, path = locate(url)
        with filesystem.open(path, "wb") as file:
            file.write(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
        return url


def cell_record(dtype: np.dtype) -> np.dtype:
    return np.dtype([("row", np.int32), ("column", np.int32), ("value", dtype)])


def to_rows(records: np.ndarray, rows: range, columns: ColumnMap) -> tuple[SparseBlock, int]:
    """The block of `rows`, and how many cells were listed again with another score."""
    starts, dtype = np.zeros(len(rows) + 2, np.int64), records.dtype["value"]
    indices, values = np.empty(len(records), np.uint32), np.empty(len(records), dtype)
    group_by_row(records, rows.start, columns.targets, starts, indices, values)
    indptr, bits = starts[:-1], np.zeros(columns.n_terms // 64 + 1, np.int64)
    conflicts = sort_rows(indptr, indices, values, bits, np.empty(columns.n_terms, dtype))
    end = indptr[-1]
    return SparseBlock(indptr, indices[:end], values[:end], columns.n_terms), conflicts


def _least_lines(path: str) -> int:
    """An estimate from a large text file's size and first lines; too low if it is compressed."""
    if not os.path.isfile(path) or os.path.getsize(path) < LARGE:
        return 0
    try:
        lengths = [len(line) + 1 for _, line in Source(path).head]
    except InputError:  # not text: its reader knows better
        return 0
    return os.path.getsize(path) // max(lengths[len(lengths) // 2 :], default=1)


def _read(url: str, item: np.dtype, start: int, stop: int) -> np.ndarray:
    filesystem, path = locate(url)
    try:
        stored = filesystem.cat_file(
            path, start=int(start) * item.itemsize, end=int(stop) * item.itemsize
        )
    except FileNotFoundError:
        raise RunError(
            f"cannot see {url}. Give --scratch a folder that all workers share"
        ) from None
    return np.frombuffer(stored, item)
