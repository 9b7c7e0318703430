"""Any input of scores as one matrix on the term axis, normalised if asked."""

from collections import Counter, deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from hemdag_dist.blocks import Block, Matrix, Plan, SparseBlock, Tasks, block_rows, dense, listed
from hemdag_dist.correction.scaling import (
    BOUNDS,
    UNIT,
    divided,
    maxima,
    mean_distribution,
    percent,
    require_within,
    sigmoid,
    to_distribution,
)
from hemdag_dist.errors import InputError, examples, unknown_choice, warn_in_python
from hemdag_dist.io.batches import Batch, CellBatch, require_distinct
from hemdag_dist.io.importing import BatchReader, ReadOptions, request_for
from hemdag_dist.io.memory import (
    Input,
    MemoryMatrix,
    RowNumbers,
    as_block,
    move_columns,
    paths_among,
)
from hemdag_dist.io.spill import Spill, scratch_folder
from hemdag_dist.io.store import Store, is_store
from hemdag_dist.ontology import ColumnMap, Dag, Resolution, axis_for, build_dag, resolve
from hemdag_dist.ontology.ids import MOST_UNKNOWN

Read = Callable[[range], tuple[Block, int]]


def bounds_for(normalization: str | None) -> tuple[float, float]:
    """The range in which scores must lie before this normalisation."""
    return UNIT if normalization is None else BOUNDS[normalization]


def _sigmoid(scores: Scores, runner: Tasks, size: int, folder: str) -> Read:
    return partial(_read_transformed, scores.read_counted, sigmoid)


def _percent(scores: Scores, runner: Tasks, size: int, folder: str) -> Read:
    return partial(_read_transformed, scores.read_counted, percent)


def _by_maximum(scores: Scores, runner: Tasks, size: int, folder: str) -> Read:
    plan = Plan(len(scores.proteins), size)
    greatest = runner.reduce(partial(_maxima, scores), plan, lambda a, b: np.fmax(a, b), "maxima")
    return partial(_read_transformed, scores.read_counted, partial(divided, greatest))


def _maxima(scores: Matrix, rows: range) -> np.ndarray:
    return maxima(scores.read(rows))


def _read_transformed(
    read: Read, scale: Callable[[Block], Block], rows: range
) -> tuple[Block, int]:
    block, conflicts = read(rows)
    return scale(block), conflicts


def _by_quantile(scores: Scores, runner: Tasks, size: int, folder: str) -> Read:
    """Ranks need whole columns, so the cells are spilled by term, and then by protein again."""
    proteins, terms = np.arange(len(scores.proteins)), np.arange(len(scores.columns))
    by_term, by_protein = Spill(folder, scores.dtype, shift=0), Spill(folder, scores.dtype)
    counts = np.zeros(len(terms), np.int64)

    def transpose(found: tuple[range, SparseBlock]) -> None:
        rows, block = found
        cells = block.indices, block.row_numbers(), block.values
        by_term.add_cells(cells, terms, proteins[rows.start : rows.stop])
        counts[:] += np.bincount(block.indices, minlength=len(terms))

    runner.each(partial(_listed, scores), Plan(len(proteins), size), transpose, "columns")
    max_count = int(counts.max())
    plan = Plan(len(terms), max(runner.memory // (128 * max(max_count, 1)), 1))
    columns = partial(_read_listed, by_term, ColumnMap(proteins, len(proteins)))
    target = mean_distribution(map(columns, plan), max_count)
    for some in plan:
        block = columns(some)
        values = to_distribution(block, target)
        cells = block.indices, block.row_numbers(), values
        require_within(values, UNIT, partial(_name, scores, some, cells))
        by_protein.add_cells(cells, proteins, terms[some.start : some.stop])
    return partial(_read_spill, by_protein, ColumnMap(terms, len(terms)), scores.is_sparse)


def _name(scores: Matrix, some: range, cells: tuple[np.ndarray, ...], at: int) -> tuple[str, str]:
    return scores.proteins[cells[0][at]], f"{scores.columns[some[cells[1][at]]]}, normalised,"


def _listed(scores: Matrix, rows: range) -> tuple[range, SparseBlock]:
    return rows, listed(scores.read(rows))


def _read_listed(spill: Spill, columns: ColumnMap, rows: range) -> SparseBlock:
    return listed(spill.read(rows, columns)[0])


NORMALIZATIONS = {
    "max": _by_maximum,
    "quantile": _by_quantile,
    "sigmoid": _sigmoid,
    "percent": _percent,
}


DENSE_SHARE = 0.25  # a block with more of its cells listed is quicker to handle whole
SPARSE_CHUNK = 512


@dataclass(frozen=True)
class InputOptions:
    """How scores are read, by the names of the flags."""

    reading: ReadOptions = ReadOptions()  # noqa: RUF009
    normalize: str | None = None
    max_unknown: float = MOST_UNKNOWN
    scratch: str | None = None
    only_warns: bool = False  # a matrix in memory is not held to `max_unknown`
    merge: bool = False  # several inputs may score the same proteins; the greatest score wins

    def __post_init__(self) -> None:
        if self.normalize is not None and self.normalize not in NORMALIZATIONS:
            raise unknown_choice("normalisation", self.normalize, NORMALIZATIONS)


@dataclass(frozen=True)
class Scores:
    """A `Matrix` on `axis.terms`, of scores in [0, 1], and NaN or absent where not scored."""

    proteins: Sequence[str]
    axis: Dag
    dtype: np.dtype
    chunk_rows: int
    # Also says how many cells were listed again with another score.
    read_counted: Read
    ids: Resolution
    formats: list[str]
    is_sparse: bool = False
    places: ColumnMap | None = None  # of the input's own columns, on the axis
    lazy: MemoryMatrix | None = None  # the Dask array that is read, if it is one
    rows: Mapping[str, object] = field(default_factory=dict)  # what became of the files' rows

    @property
    def columns(self) -> Sequence[str]:
        return self.axis.terms.tolist()

    def read(self, rows: range) -> Block:
        return self.read_counted(rows)[0]

    def transformed(self, function: Callable[[Block], Block]) -> Scores:
        """The same scores, with `function` applied to each block as it is read."""
        return replace(self, read_counted=partial(_read_transformed, self.read_counted, function))

    def produce(self, rows: range) -> tuple[Block, Counter[str]]:
        block, conflicts = self.read_counted(rows)
        return block, Counter(merged_scores=conflicts)

    def block_rows(self, memory: int, written_out: bool = False) -> int:
        """The rows in a block: more if it stays sparse than if it is `written_out`."""
        chunk_rows = SPARSE_CHUNK if self.is_sparse and not written_out else self.chunk_rows
        return block_rows(len(self.axis) * self.dtype.itemsize, memory, chunk_rows)

    def summary(self) -> dict[str, Any]:
        sizes = {"proteins": len(self.proteins), "terms": len(self.axis)}
        consider = {"consider": self.ids.consider} if self.ids.consider else {}
        found = {"ids": self.ids.summary(), **consider, "ontology": self.axis.summary()}
        return sizes | dict(self.rows) | found


@contextmanager
def open_scores(
    sources: Sequence[Input],
    dag: Dag | None,
    runner: Tasks,
    options: InputOptions = InputOptions(),
    dtype: DTypeLike = np.float32,
) -> Iterator[Scores]:
    """Open files, stores or matrices as one `Scores`.

    Inputs that score a protein in the same namespace need `options.merge`. Without `dag`, ids are
    taken as typed.
    """
    first, dtype = sources[0], np.dtype(dtype)
    # Workers elsewhere cannot see this machine's temporary folder.
    scratch = scratch_folder(options.scratch or ("." if runner.is_remote else None))
    is_matrix = isinstance(first, MemoryMatrix) or is_store(first)
    is_in_place = is_matrix and len(sources) == 1 and not options.reading.id_map
    if is_in_place and isinstance(first, MemoryMatrix) and first.is_lazy:
        first, options = _scaled_lazily(first, dag, options)
    with nullcontext("") if is_in_place and options.normalize != "quantile" else scratch as folder:
        if not is_in_place:
            scores = _from_files(sources, dag, options, Spill(folder, dtype), runner.parsers)
        elif isinstance(first, MemoryMatrix):
            scores = _from_memory(first, dag, options, dtype)
        else:
            scores = _from_store(Store.open(first), dag, options, dtype)
        if options.normalize and len(scores.proteins):
            size = scores.block_rows(runner.memory)
            read = NORMALIZATIONS[options.normalize](scores, runner, size, folder)
            scores = replace(scores, read_counted=read)
        yield scores


def require_no_overlap(sources: Sequence[Input], dag: Dag, options: InputOptions) -> None:
    """The check that `open_scores` makes, for inputs that are opened apart and merged later."""
    if not options.merge:
        request = request_for(dag, options.reading, merge=False)
        deque(BatchReader(options.reading, request).batches(sources, dag), maxlen=0)


def precision_of(source: Input) -> np.dtype:
    """The dtype to evaluate in: a matrix's own, or double for text, so that no ties arise."""
    if isinstance(source, MemoryMatrix):
        return source.dtype
    is_single = is_store(source) and Store.open(source).dtype == np.float32
    return np.dtype(np.float32 if is_single else np.float64)


def _scaled_lazily(
    matrix: MemoryMatrix, dag: Dag | None, options: InputOptions
) -> tuple[MemoryMatrix, InputOptions]:
    """The columns' maxima become part of the Dask graph, so that nothing is computed yet."""
    if options.normalize == "quantile":
        raise InputError("quantiles need whole columns: save the Dask array as a store first")
    if options.normalize != "max":
        return matrix, options
    check = partial(_checked_chunk, matrix.columns)
    rows = matrix.whole_rows().map_blocks(check, meta=np.empty((0, 0), matrix.dtype))
    greatest = rows.map_blocks(np.nan_to_num).max(axis=0)
    if dag is not None:
        terms = resolve(dag, matrix.columns).numbers
        greatest = greatest.map_blocks(partial(_term_maxima, terms), meta=np.empty(0, matrix.dtype))
    scaled = replace(matrix, values=rows / (greatest + (greatest == 0)))
    return scaled, replace(options, normalize=None)


def _term_maxima(terms: np.ndarray, of_columns: np.ndarray) -> np.ndarray:
    """For each column, the maximum of its term, which may have another column under an older id."""
    greatest = np.zeros(terms.max() + 2, of_columns.dtype)
    np.maximum.at(greatest, terms, of_columns)
    return greatest[terms]


def _checked_chunk(terms: Sequence[str], chunk: np.ndarray) -> np.ndarray:
    block = as_block(chunk)
    require_within(block, BOUNDS["max"], lambda _, column: ("a protein", terms[column]))
    return block


def _on_axis(
    terms: Sequence[str], dag: Dag | None, source: str, most_unknown: float
) -> tuple[Resolution, Dag, ColumnMap]:
    dag = dag or build_dag([], terms)
    ids = resolve(dag, terms)
    ids.require_most(dag, source, most_unknown)
    warn_of_dropped(ids, source)
    return ids, *axis_for(dag, ids)


def warn_of_dropped(ids: Resolution, source: str) -> None:
    """A command's summary counts these ids. A Python function has none, so it warns."""
    if dropped := [*ids.unknown, *ids.obsolete]:
        count = f"{len(dropped):,} terms are obsolete or not in the ontology"
        warn_in_python(f"{count}: {examples(dropped)} (in {source})")


def _from_store(store: Store, dag: Dag | None, options: InputOptions, dtype: np.dtype) -> Scores:
    if not (len(store.proteins) and store.columns):
        raise InputError(f"{store.url} is empty")
    return _from_matrix(store, store.url, dag, options, dtype)


def _from_memory(
    matrix: MemoryMatrix, dag: Dag | None, options: InputOptions, dtype: np.dtype
) -> Scores:
    if not matrix.columns:
        raise InputError(f"{matrix} lists no terms")
    options = replace(options, max_unknown=1) if options.only_warns else options
    scores = _from_matrix(matrix, matrix.name, dag, options, dtype)
    cells, n_cells = matrix.values, len(scores.axis) * len(scores.proteins)
    is_sparse = isinstance(cells, SparseBlock) and np.isnan(cells.absent)
    if is_sparse and len(cells.values) >= DENSE_SHARE * n_cells:  # type: ignore[union-attr]
        is_sparse, scores = False, scores.transformed(dense)
    lazy = matrix if matrix.is_lazy else None
    return replace(scores, formats=["memory"], is_sparse=bool(is_sparse), lazy=lazy)


def _from_matrix(
    matrix: Matrix, name: str, dag: Dag | None, options: InputOptions, dtype: np.dtype
) -> Scores:
    require_distinct(name, matrix.columns, "column")
    ids, axis, places = _on_axis(matrix.columns, dag, name, options.max_unknown)
    read = MatrixReader(matrix, places, bounds_for(options.normalize), dtype)
    return Scores(
        matrix.proteins, axis, dtype, matrix.chunk_rows, read, ids, ["zarr"], places=places
    )


@dataclass(frozen=True)
class MatrixReader:
    """The `Read` of a store or a matrix in memory."""

    matrix: Matrix
    places: ColumnMap
    bounds: tuple[float, float]
    dtype: np.dtype

    def __call__(self, rows: range) -> tuple[Block, int]:
        return move_columns(self.as_given(rows), self.places), 0

    def as_given(self, rows: range) -> Block:
        """The block with its scores checked, and its columns still the matrix's own."""
        matrix, block = self.matrix, self.matrix.read(rows)

        def cell(*at: int) -> tuple[str, str]:
            if isinstance(block, SparseBlock):
                at = block.row_numbers()[at], block.indices[at]
            label = "row " if isinstance(matrix.proteins, RowNumbers) else ""
            return label + matrix.proteins[rows[at[0]]], matrix.columns[at[1]]

        values = block.values if isinstance(block, SparseBlock) else block
        require_within(values, self.bounds, cell)
        values = values.astype(self.dtype, copy=False)
        return replace(block, values=values) if isinstance(block, SparseBlock) else values


def _from_files(
    paths: Sequence[Input], dag: Dag | None, options: InputOptions, spill: Spill, threads: int
) -> Scores:
    spill.require_room_for(paths_among(paths))
    request = request_for(dag, options.reading, threads=threads, merge=options.merge)
    files = BatchReader(options.reading, request)
    for name, batch, rows, columns in files.batches(paths, dag):
        _check(name, batch, bounds_for(options.normalize))
        if isinstance(batch, CellBatch):
            spill.add_cells((batch.rows, batch.columns, batch.values), rows, columns)
        else:
            spill.add_rows(batch.values, rows, columns)
    ids, axis, places = _on_axis(list(files.terms), dag, examples(paths), options.max_unknown)
    n_listed = sum(run.starts[-1] for run in spill.cell_runs)
    is_sparse = not spill.row_runs and n_listed < DENSE_SHARE * len(axis) * len(files.proteins)
    read = partial(_read_spill, spill, places, is_sparse)
    proteins, chunk_rows = list(files.proteins), 2**spill.shift
    scores = Scores(proteins, axis, spill.dtype, chunk_rows, read, ids, files.formats, is_sparse)
    return replace(scores, places=places, rows=files.summary())


def _check(name: str, batch: Batch, bounds: tuple[float, float] = UNIT) -> None:
    def cell(*at: int) -> tuple[str, str]:
        row, column = (batch.rows[at], batch.columns[at]) if isinstance(batch, CellBatch) else at
        return batch.proteins[row], batch.terms[column]

    is_float = batch.values.dtype in (np.float32, np.float64)
    try:
        require_within(batch.values if is_float else batch.values.astype(float), bounds, cell)
    except InputError as error:
        raise InputError(f"{name}: {error}") from None


def _read_spill(
    spill: Spill, columns: ColumnMap, is_sparse: bool, rows: range
) -> tuple[Block, int]:
    block, conflicts = spill.read(rows, columns)
    return block if is_sparse else dense(block), conflicts
