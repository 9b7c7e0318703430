"""Readers of scores in binary files: NumPy, AnnData, Parquet and R."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice
from typing import IO, TYPE_CHECKING
from zipfile import ZipFile

import numpy as np
import pyarrow as pa
from numpy.lib import format as npy

from hemdag_dist.errors import InputError, needs_extra
from hemdag_dist.io.batches import (
    BATCH_CELLS,
    READ,
    Batch,
    Request,
    RowBatch,
    Sliceable,
    cells_of,
    require_distinct,
    require_no_filter,
    rows_of,
    texts,
)
from hemdag_dist.io.lookups import is_r_data, load_object, read_ids
from hemdag_dist.io.readers.body import Body, has_scores_too
from hemdag_dist.io.readers.columns import find_columns
from hemdag_dist.io.readers.long import from_arrow
from hemdag_dist.io.readers.rows import RowReader
from hemdag_dist.io.readers.terms import TermFinder
from hemdag_dist.io.readers.tools import TOOLS
from hemdag_dist.io.source import SAMPLE_LINES, Source
from hemdag_dist.io.table import Row, Table, names

if TYPE_CHECKING:
    import h5py
    import pandas as pd
    from pyarrow.parquet import ParquetFile


def _matrix_batches(
    source: Source, request: Request, proteins: list[str], terms: list[str], matrix: Sliceable
) -> Iterator[Batch]:
    require_no_filter(source, request)
    if not request.negated:
        request.rows[READ] += len(proteins)
        yield from rows_of(source, proteins, terms, matrix)


def _frame_reader(
    source: Source, request: Request, header: list[str], sample: list[Row]
) -> RowReader:
    """The general reader, for a data frame whose first rows are `sample`."""
    if not sample:
        raise InputError(f"{source} is empty")
    finder = TermFinder.of((cells for _, cells in sample), request)
    tool = next((one for one in TOOLS if not one.row_filter and one.is_header(names(header))), None)
    if tool and has_scores_too(tool, header, sample):
        tool = None
    body = Body(Table(source, "\t", is_text=False), finder, header, sample, tool)
    reader = RowReader(body, find_columns(body, request), request)
    reader.start()
    return reader


def _as_rows(rows: Iterable[Sequence[object]], first: int = 1) -> Iterator[Row]:
    return enumerate(([_as_cell(value) for value in row] for row in rows), first)


def _as_cell(value: object) -> str:
    if isinstance(value, list | np.ndarray):
        return ";".join(map(_as_cell, value))
    return "" if value is None else value.decode() if isinstance(value, bytes) else str(value)


# NumPy's files: an npz that holds its ids, or an npy or npz with two id lists beside it.

_NO_ARRAYS: Mapping[str, np.ndarray] = {}
_NAMES = {
    "proteins": ("protein", "proteins", "protein_ids", "ids", "genes", "rows", "index"),
    "terms": ("term", "terms", "term_ids", "go_terms", "columns", "classes"),
}


def is_numpy(source: Source, request: Request) -> bool:
    return source.start.startswith((npy.MAGIC_PREFIX, b"PK\x03\x04"))


def read_numpy(source: Source, request: Request) -> Iterator[Batch]:
    try:
        with source.open() as file:
            if source.start.startswith(npy.MAGIC_PREFIX):
                matrix, saved = _streamed(file), _NO_ARRAYS
            else:
                matrix, saved = _numpy_matrix(source, file)
            proteins, terms = (_numpy_ids(source, saved, kind) for kind in _NAMES)
            yield from _matrix_batches(source, request, proteins, terms, matrix)
    except InputError:
        raise
    except ValueError as error:
        raise InputError(
            f"{source} cannot be read: {error}. Ids must be saved as dtype str"
        ) from None


def _numpy_matrix(source: Source, file: IO[bytes]) -> tuple[Sliceable, Mapping[str, np.ndarray]]:
    archive = ZipFile(file)
    if "hemdag-model.json" in archive.namelist():
        raise InputError(f"{source} is a model. Give it to `hemdag predict`")
    if not all(name.endswith(".npy") for name in archive.namelist()):
        raise InputError(f"{source} is a workbook or an archive. Save it as CSV, or name it .zip")
    saved = np.lib.npyio.NpzFile(file)
    if "indptr" in saved:
        from scipy import sparse

        file.seek(0)
        return sparse.csr_array(sparse.load_npz(file)), saved
    keys = ["scores"] if "scores" in saved else list(saved)
    found = [name for name in keys if len(_shape(archive.open(f"{name}.npy"))[0]) == 2]
    if len(found) != 1:
        raise InputError(f"{source} must hold one matrix, or one named scores; it has {keys}")
    return _streamed(archive.open(f"{found[0]}.npy")), saved


def _shape(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    is_first = npy.read_magic(file) == (1, 0)
    return (npy.read_array_header_1_0 if is_first else npy.read_array_header_2_0)(file)


class _StreamedMatrix:
    """A matrix whose slices of rows, taken in order, come straight from the file."""

    def __init__(self, file: IO[bytes], shape: tuple[int, ...], dtype: np.dtype) -> None:
        self.file, self.shape, self.dtype = file, shape, dtype

    def __getitem__(self, rows: slice) -> np.ndarray:
        shape = len(range(self.shape[0])[rows]), self.shape[1]
        stored = self.file.read(shape[0] * shape[1] * self.dtype.itemsize)
        if len(stored) < shape[0] * shape[1] * self.dtype.itemsize:
            raise EOFError("it ends within the matrix")
        return np.frombuffer(stored, self.dtype).reshape(shape)


def _streamed(file: IO[bytes]) -> Sliceable:
    shape, is_by_column, dtype = _shape(file)
    if not is_by_column:
        return _StreamedMatrix(file, shape, dtype)
    return _StreamedMatrix(file, shape[::-1], dtype)[:].T


def _numpy_ids(source: Source, saved: Mapping[str, np.ndarray], kind: str) -> list[str]:
    for name in saved:
        if name.lower() in _NAMES[kind]:
            return texts(saved[name])
    beside = re.sub(r"\.np[yz](\.\w+)?$", "", str(source)) + f".{kind}.txt"
    if not Source(beside).exists():
        raise InputError(f"{source} does not name its {kind}. List them, one a line, in {beside}")
    return read_ids(beside)


# AnnData: X holds the scores, obs the proteins and var the terms.


def is_h5ad(source: Source, request: Request) -> bool:
    return source.start.startswith(b"\x89HDF")


def read_h5ad(source: Source, request: Request) -> Iterator[Batch]:
    h5py = needs_extra("h5py", "hdf5")
    try:
        with source.open() as file, h5py.File(file) as saved:
            proteins, terms = _h5ad_ids(saved["obs"]), _h5ad_ids(saved["var"])
            yield from _matrix_batches(source, request, proteins, terms, _h5ad_matrix(saved))
    except (OSError, KeyError, IndexError) as error:
        raise InputError(
            f"{source} is damaged, or not h5ad with X, obs and var as AnnData 0.7 or newer "
            f"writes them: {error}"
        ) from None


def _h5ad_ids(frame: h5py.Group) -> list[str]:
    """The index, in any of the encodings that AnnData has had since version 0.7."""
    index = frame[frame.attrs["_index"]]
    if hasattr(index, "shape") and "categories" not in index.attrs:
        return texts(index[:])
    if hasattr(index, "shape"):
        categories, codes = frame.file[index.attrs["categories"]], index[:]
    elif "codes" in index:
        categories, codes = index["categories"], index["codes"][:]
    else:
        categories, codes = index, np.where(index["mask"][:], -1, np.arange(len(index["mask"])))
    if (codes < 0).any():
        raise KeyError(f"an id in {frame.name} is missing")
    return texts((categories if hasattr(categories, "shape") else categories["values"])[:][codes])


def _h5ad_matrix(file: h5py.File) -> Sliceable:
    """X or, in a file without it, the only layer."""
    layers = list(file.get("layers", {}).values())
    saved = layers[0] if "X" not in file and len(layers) == 1 else file["X"]
    if hasattr(saved, "shape"):
        return saved
    from scipy import sparse

    layout = saved.attrs["encoding-type"]
    kind = sparse.csc_array if "csc" in str(layout) else sparse.csr_array
    parts = tuple(saved[name][:] for name in ("data", "indices", "indptr"))
    return kind(parts, shape=tuple(saved.attrs["shape"])).tocsr()


# Parquet: long, or wide with the proteins in its one column of text.


def is_parquet(source: Source, request: Request) -> bool:
    return source.start.startswith(b"PAR1")


def read_parquet(source: Source, request: Request) -> Iterator[Batch]:
    from pyarrow.parquet import ParquetFile

    try:
        with source.open() as file:
            table = ParquetFile(file)
            is_wide = any(map(request.is_term, table.schema_arrow.names)) and not request.columns
            yield from (_wide if is_wide else _long)(source, table, request)
    except pa.ArrowException as error:
        raise InputError(f"{source} is damaged, or not a table of scores: {error}") from None


def _long(source: Source, table: ParquetFile, request: Request) -> Iterator[Batch]:
    def rows(batch: pa.RecordBatch, first: int = 1) -> Iterator[Row]:
        return _as_rows(zip(*(column.to_pylist() for column in batch.columns), strict=True), first)

    header = table.schema_arrow.names
    sample = [row for head in islice(table.iter_batches(SAMPLE_LINES), 1) for row in rows(head)]
    reader, first = _frame_reader(source, request, header, sample), 1
    for batch in table.iter_batches(BATCH_CELLS):
        cells = _plain_cells(batch, reader)
        yield from cells_of(reader.read(rows(batch, first))) if cells is None else [cells]
        first += len(batch)


def _plain_cells(batch: pa.RecordBatch, reader: RowReader) -> Batch | None:
    """The cells at once, if each row is a protein, one term and perhaps a number."""
    columns = reader.columns
    if columns.has_lists or columns.qualifiers or columns.evidence is not None:
        return None
    if columns.protein_separator or reader.request.negated or len(columns.terms) > 1:
        return None
    ids = [pa.chunked_array([batch.column(at)]) for at in (columns.protein, columns.terms[0])]
    if any(column.null_count or pa.types.is_nested(column.type) for column in ids):
        return None
    scores = None if columns.score is None else batch.column(columns.score).cast(pa.float64())
    proteins, terms = (column.cast(pa.string()).dictionary_encode() for column in ids)
    cells = from_arrow(proteins, terms, None if scores is None else pa.chunked_array([scores]))
    if not all(cell and reader.terms_in(cell) == (cell,) for cell in cells.terms):
        return None
    reader.request.rows[READ] += len(batch)
    return cells


def _wide(source: Source, table: ParquetFile, request: Request) -> Iterator[Batch]:
    require_no_filter(source, request)
    if request.negated:
        return
    fields = list(table.schema_arrow)
    others = [field for field in fields if not request.is_term(field.name)]
    ids = [one.name for one in others if not pa.types.is_floating(one.type)]
    if len(ids) != 1:
        raise InputError(f"{source} needs one column of protein ids beside its terms; it has {ids}")
    terms = [field.name for field in fields if field.name != ids[0]]
    require_distinct(source, terms, "column")
    for batch in table.iter_batches(max(8 * BATCH_CELLS // len(terms), 1)):
        columns = [batch[term].cast(pa.float64()).to_numpy(zero_copy_only=False) for term in terms]
        if batch[ids[0]].null_count:
            raise InputError(f"{source}: a row has no value in the column '{ids[0]}'")
        request.rows[READ] += len(batch)
        yield RowBatch(batch[ids[0]].cast(pa.string()).to_pylist(), terms, np.column_stack(columns))


# R: a matrix or table with row and column names, a sparse dgCMatrix, or a data frame.


def is_rda(source: Source, request: Request) -> bool:
    return is_r_data(source)


def read_rda(source: Source, request: Request) -> Iterator[Batch]:
    saved = load_object(source, "matrix", lambda one: getattr(one, "ndim", 0) == 2 or _is_csc(one))
    if _is_csc(saved):
        from scipy import sparse

        values = getattr(saved, "x", np.ones(len(saved.i)))
        matrix = sparse.csc_array((values, saved.i, saved.p), shape=tuple(saved.Dim)).tocsr()
        axes = [one for one in saved.Dimnames if one is not None]
    elif hasattr(saved, "itertuples"):
        return _data_frame_batches(source, request, saved)
    else:
        matrix, axes = np.asarray(saved), list(getattr(saved, "indexes", {}).values())
        if matrix.dtype.kind == "f":  # R's NA is a signalling NaN, which NumPy warns of
            matrix = np.where(np.isnan(matrix), np.nan, matrix)
    if len(axes) != 2:
        raise InputError(f"{source}: the matrix needs row names and column names")
    return _matrix_batches(source, request, texts(axes[0]), texts(axes[1]), matrix)


def _is_csc(saved: object) -> bool:
    kind = "".join(getattr(saved, "class", "")) if hasattr(saved, "Dimnames") else ""
    return kind.endswith("gCMatrix")


def _data_frame_batches(source: Source, request: Request, frame: pd.DataFrame) -> Iterator[Batch]:
    from pandas.api.types import is_numeric_dtype

    header = texts(frame.columns)
    of_text = [name for name, kind in frame.dtypes.items() if not is_numeric_dtype(kind)]
    if not of_text or (any(map(request.is_term, header)) and not request.columns):
        ids = frame[of_text[0]] if of_text and is_numeric_dtype(frame.index) else frame.index
        scores = frame.drop(columns=of_text)
        matrix = scores.to_numpy(float, na_value=np.nan)
        matrix = np.where(np.isnan(matrix), np.nan, matrix)
        return _matrix_batches(source, request, texts(ids), texts(scores.columns), matrix)
    if not is_numeric_dtype(frame.index):
        frame, header = frame.reset_index(), ["", *header]
    rows = _as_rows(frame.astype(object).where(frame.notna(), None).itertuples(index=False))
    sample = list(islice(rows, SAMPLE_LINES))
    return cells_of(_frame_reader(source, request, header, sample).read(chain(sample, rows)))
