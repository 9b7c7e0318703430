"""The caller's objects as inputs of the workflows, and results in the caller's kind of object."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from numbers import Integral
from os import PathLike, fspath
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, cast

import numpy as np
from numpy.typing import ArrayLike

from hemdag_dist.api.calls import in_python, names, path_list
from hemdag_dist.blocks import SparseBlock
from hemdag_dist.errors import InputError, examples
from hemdag_dist.io.memory import (
    Input,
    MemoryMatrix,
    MemoryOutput,
    RowNumbers,
    from_cells,
    precision,
)
from hemdag_dist.ontology import ColumnMap

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr
    from scipy import sparse

    from hemdag_dist.io.truth import TruthSource

type Path = str | PathLike[str]
# Dask's and xarray's arrays are among the array-likes.
type ScoresLike = pd.DataFrame | ArrayLike | sparse.sparray | Path
type AnnotationsLike = ScoresLike | Mapping[str, Iterable[str]] | pd.Series
type Terms = Sequence[str] | None

MOST_CELLS = 2**31  # of a wide DataFrame that is made from a file
LONG_COLUMNS = ("protein", "term", "score")
_LISTED_ID = re.compile(r"\b(?:GO|HP):\d{7}\b")


def as_input(scores: ScoresLike, terms: Terms = None, name: str = "scores") -> Input:
    """A path, or a view of the caller's matrix. `terms` names the columns of a bare array."""
    return _kind(scores).unwrap(scores, terms, name)


def as_annotations(given: AnnotationsLike, terms: Terms, name: str) -> Input:
    """As `as_input`; each protein's terms may also come as a dict or a Series."""
    is_series = hasattr(given, "iloc") and not _is_frame(given)
    if not (is_series or isinstance(given, Mapping)):
        return as_input(given, terms, name)
    items = list(cast(Mapping[str, Iterable[str]], given).items())
    sets = [_terms_of(one) for _, one in items]
    proteins, owners = _numbered(str(protein) for protein, _ in items)
    listed, columns = _numbered(str(term) for one in sets for term in one)
    rows = np.repeat(owners, list(map(len, sets)))
    return _of_cells(name, proteins, listed, rows, columns, np.ones(len(rows), np.float32))


def truth_source(
    truth: AnnotationsLike, terms: Terms, evidence: str | Sequence[str], name: str = "the truth"
) -> TruthSource:
    from hemdag_dist.io.truth import TruthSource

    if evidence and not isinstance(truth, str | PathLike):
        raise InputError(f"evidence= needs {name} as a file with evidence codes")
    return TruthSource(as_annotations(truth, terms, name), names(evidence))


def require_no_terms(scores: ScoresLike, terms: Terms) -> None:
    if terms is not None and _kind(scores).columns == "all":
        raise InputError("a DataFrame or a file names its own terms: leave out terms=")


def require_same_rows(inputs: Sequence[Input]) -> None:
    rows = (given.proteins for given in inputs if isinstance(given, MemoryMatrix))
    if len({one for one in rows if isinstance(one, RowNumbers)}) > 1:
        raise InputError("arrays are matched row by row, so they need the same number of rows")


def output_for(scores: ScoresLike) -> MemoryOutput:
    """The sink whose result `like` can turn into the kind of `scores`."""
    kind = _kind(scores)
    most_cells = MOST_CELLS if isinstance(scores, str | PathLike) else None
    # The tasks of a lazy result raise their errors after the public function has returned.
    reword = partial(in_python, keywords=["normalize"])
    return MemoryOutput(kind.columns, kind.is_sparse, most_cells, reword)


def like(scores: ScoresLike, result: MemoryMatrix) -> ScoresLike:
    return _kind(scores).wrap(scores, result)


def _terms_of(given: object) -> list[object]:
    """One protein's terms: an id, a text that lists ids, several, or a missing value for none."""
    if isinstance(given, str):
        return [*_LISTED_ID.findall(given)] or [given]
    if isinstance(given, Mapping):  # a row of `DataFrame.to_dict("index")`
        return [term for term, label in given.items() if label == label and label]
    if isinstance(given, Iterable):
        return list(given)
    return [given] if isinstance(given, Integral) else []


def _numbered(ids: Iterable[str]) -> tuple[list[str], np.ndarray]:
    """The distinct ids in the order of their first appearance, and the number of each id."""
    number: dict[str, int] = {}
    numbers = np.array([number.setdefault(id_, len(number)) for id_ in ids], np.int64)
    return list(number), numbers


def _of_cells(
    name: str,
    proteins: Sequence[str],
    terms: Sequence[str],
    rows: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
) -> MemoryMatrix:
    values = values.astype(precision(values.dtype), copy=False)
    if (is_unscored := np.isnan(values)).any():
        rows, columns, values = (one[~is_unscored] for one in (rows, columns, values))
    same = ColumnMap(np.arange(len(terms)), len(terms))
    cells = from_cells(rows, columns, values, len(proteins), same)
    return MemoryMatrix(name, proteins, terms, cells)


# Arrays: NumPy's, Dask's and SciPy's.


def _is_lazy(scores: object) -> bool:
    return hasattr(scores, "map_blocks") and hasattr(scores, "rechunk")


def _is_array(scores: object) -> bool:
    return isinstance(scores, np.ndarray | list | tuple) or _is_lazy(scores)


def _column_ids(values: np.ndarray, terms: Terms, name: str) -> list[str]:
    if terms is None or isinstance(terms, str):
        raise InputError(f"{name}: an array needs terms=, a list with the id of each column")
    if np.isnan(values.shape).any():
        raise InputError(f"{name}: the chunk sizes are unknown. Call .compute_chunk_sizes() first")
    if values.ndim != 2 or values.shape[-1] != len(terms):
        raise InputError(
            f"{name} has the shape {values.shape}; it needs a row for each protein, and a column "
            f"for each of {len(terms):,} terms"
        )
    if values.dtype.kind not in "biuf":
        raise InputError(f"{name} holds {values.dtype}, not numbers")
    # pandas makes a list far quicker than it iterates.
    return list(map(str, terms.tolist() if hasattr(terms, "tolist") else terms))


def _require_same_order(own: Iterable[object], terms: Terms, name: str) -> None:
    labels, given = list(map(str, own)), list(map(str, () if terms is None else terms))
    if labels != given and sorted(labels) == sorted(given):
        raise InputError(f"{name} has its terms in another order than terms=")


def _of_array(scores: Any, terms: Terms, name: str) -> MemoryMatrix:
    if path_list(scores) and terms is None:
        raise InputError(f"{name} is a list of paths: merge them with hd.read_scores")
    if isinstance(scores, list | tuple) and any(map(_is_frame, scores)):
        raise InputError(f"{name} is a list of DataFrames. To compare them, give a dict by name")
    if isinstance(scores, Mapping) or not (terms is not None or _is_array(scores)):
        raise InputError(
            f"{name} is of type {type(scores).__name__}: give a pandas DataFrame, a path, or an "
            "array with terms="
        )
    if hasattr(scores, "iloc"):
        _require_same_order(scores.index, terms, name)
    if not _is_lazy(scores):
        scores = scores if np.ma.isMaskedArray(scores) else np.asarray(scores)
        scores = scores[None] if scores.ndim == 1 else scores
    elif hasattr(scores._meta, "tocsr"):
        raise InputError(f"{name} has sparse chunks: give one SciPy matrix, or dense chunks")
    ids = _column_ids(scores, terms, name)
    return MemoryMatrix(name, RowNumbers(scores.shape[0]), ids, scores)


def _as_array(scores: ArrayLike, result: MemoryMatrix) -> ArrayLike:
    values = cast(np.ndarray, result.values)
    values = values[0] if np.ndim(scores) == 1 else values
    return np.ma.masked_invalid(values, copy=False) if np.ma.isMaskedArray(scores) else values


def _of_scipy(scores: sparse.sparray, terms: Terms, name: str) -> MemoryMatrix:
    ids = _column_ids(scores, terms, name)
    csr = scores.tocsr()
    if not csr.has_canonical_format:
        csr = csr.copy()
        csr.sum_duplicates()  # as SciPy reads an entry that is stored twice
    values = csr.data.astype(precision(csr.dtype), copy=False)
    cells = SparseBlock(
        csr.indptr.astype(np.int64), csr.indices.astype(np.uint32), values, len(ids)
    )
    return MemoryMatrix(name, RowNumbers(csr.shape[0]), ids, cells.keep(~np.isnan(values)))


def to_csr(result: MemoryMatrix) -> sparse.csr_array:
    from scipy import sparse

    cells = cast(SparseBlock, result.values)
    return sparse.csr_array((cells.values, cells.indices, cells.indptr), cells.shape)


def _as_scipy(scores: sparse.sparray, result: MemoryMatrix) -> sparse.sparray:
    return type(scores)(to_csr(result))


# xarray.


def _is_transposed(scores: xr.DataArray) -> bool:
    return scores.ndim == 2 and (scores.dims[0] == "term" or scores.dims[1] == "protein")


def _of_xarray(scores: xr.DataArray, terms: Terms, name: str) -> MemoryMatrix:
    if hasattr(scores, "data_vars"):
        raise InputError(f"{name} is a Dataset: give one of its arrays, such as .scores")
    scores = scores.T if _is_transposed(scores) else scores
    labels = [scores[dim].values if dim in scores.coords else None for dim in scores.dims]
    if labels and labels[-1] is not None:
        _require_same_order(labels[-1], terms, name)
    matrix = _of_array(scores.data, labels[-1] if terms is None and labels else terms, name)  # type: ignore[arg-type]
    if scores.ndim == 1 or labels[0] is None:
        return matrix
    return replace(matrix, proteins=list(map(str, labels[0].tolist())))


def _as_xarray(scores: xr.DataArray, result: MemoryMatrix) -> xr.DataArray:
    values = cast(np.ndarray, _as_array(scores.data, result))
    # The encoding tells how the input was stored, which may be too coarse for the result.
    return scores.copy(data=values.T if _is_transposed(scores) else values).drop_encoding()


# pandas.


def _is_frame(scores: object) -> bool:
    return hasattr(scores, "columns") and hasattr(scores, "iloc")


def _long_columns(frame: pd.DataFrame) -> dict[str, str]:
    """The frame's own spelling of each of `LONG_COLUMNS` that it has."""
    names = {one.strip().lower(): one for one in frame.columns.tolist() if isinstance(one, str)}
    return {role: names[role] for role in LONG_COLUMNS if role in names}


def _is_long(scores: Any) -> bool:
    return _is_frame(scores) and {"protein", "term"} <= _long_columns(scores).keys()


def _require_pandas(frame: pd.DataFrame, name: str) -> None:
    if hasattr(frame, "dask"):
        raise InputError(
            f"{name} is a Dask DataFrame: .compute() it, or give a wide one as "
            ".to_dask_array(lengths=True), with terms="
        )


def _of_long(frame: pd.DataFrame, terms: Terms, name: str) -> MemoryMatrix:
    """Without scores, each listed term scores 1."""
    _require_pandas(frame, name)
    names = _long_columns(frame)
    for column in (one for one in frame if str(one).lower() in ("qualifier", "relation")):
        if frame[column].astype(str).str.contains(r"(?:^|[|\s_])NOT(?:$|[|\s_])", case=False).any():
            raise InputError(f"{name} has NOT rows in '{column}': drop them, or give the file")
    (rows, proteins), (columns, listed) = (_ids(frame, names[at], name) for at in LONG_COLUMNS[:2])
    if any(_terms_of(cell) != [cell] for cell in listed):
        lists = {names["term"]: frame[names["term"]].astype(str).map(_terms_of)}
        return _of_long(frame.assign(**lists).explode(names["term"]), terms, name)
    if "score" in names:
        values = _numbers(frame[[names["score"]]], name)[:, 0]
    elif others := list(frame.drop(columns=list(names.values())).select_dtypes(["number", "bool"])):
        raise InputError(f"{name} has no column 'score': rename or drop {examples(others)}")
    else:
        values = np.ones(len(frame))
    return _of_cells(name, proteins, listed, rows, columns, values)


def _ids(frame: pd.DataFrame, column: str, name: str) -> tuple[np.ndarray, list[str]]:
    codes, distinct = frame[column].factorize()
    for at in np.flatnonzero(codes < 0)[:1]:
        raise InputError(
            f"{name}: row {frame.index[at]} has no {column}. pandas reads the id NA as missing, "
            "unless it is given keep_default_na=False"
        )
    ids, numbers = _numbered(map(str, distinct.tolist()))
    return numbers[codes], ids


def to_long(result: MemoryMatrix, names: Sequence[str] = LONG_COLUMNS) -> pd.DataFrame:
    import pandas as pd

    cells = cast(SparseBlock, result.values)
    proteins = pd.Index(list(result.proteins), dtype=str).take(cells.row_numbers())
    terms = pd.Index(list(result.columns), dtype=str).take(cells.indices)
    return pd.DataFrame(dict(zip(names, (proteins, terms, cells.values), strict=True)), copy=False)


def _as_long(frame: pd.DataFrame, result: MemoryMatrix) -> pd.DataFrame:
    """The proteins keep their type, such as integers or categories."""
    names = _long_columns(frame)
    long = to_long(result, [names.get(role, role) for role in LONG_COLUMNS])
    given = frame[names["protein"]].drop_duplicates()
    if len(given) == len(result.proteins):
        long[names["protein"]] = given.array.take(cast(SparseBlock, result.values).row_numbers())
    return long


def _numbers(frame: pd.DataFrame, name: str) -> np.ndarray:
    """A view, if the frame holds one NumPy array."""
    kinds = set(frame.dtypes.tolist())
    if any(kind.kind not in "biuf" for kind in kinds):
        text = (column for column, kind in frame.dtypes.items() if kind.kind not in "biuf")
        raise InputError(
            f"{name}: the column {examples(text)} does not hold numbers. In a wide table proteins "
            "belong in the index, and a long one has the columns protein, term and score"
        )
    if len(kinds) == 1 and all(isinstance(kind, np.dtype) for kind in kinds):
        return frame.to_numpy()
    kinds = {getattr(kind, "subtype", kind) for kind in kinds}  # of pandas' sparse dtype
    is_single = all(kind.kind == "f" and kind.itemsize <= 4 for kind in kinds)
    return frame.to_numpy(np.float32 if is_single else np.float64, na_value=np.nan)


def _of_wide(frame: pd.DataFrame, terms: Terms, name: str) -> MemoryMatrix:
    _require_pandas(frame, name)
    if {"protein", "term"} <= set(frame.index.names):
        raise InputError(f"{name} has its terms in the index: call .reset_index() first")
    ids = (list(map(str, axis.tolist())) for axis in (frame.index, frame.columns))
    return MemoryMatrix(name, *ids, _numbers(frame, name))  # type: ignore[call-arg, arg-type]


def to_wide(result: MemoryMatrix) -> pd.DataFrame:
    import pandas as pd

    index = pd.Index(list(result.proteins), name="protein")
    return pd.DataFrame(result.values, index=index, columns=list(result.columns), copy=False)


def _as_wide(frame: pd.DataFrame, result: MemoryMatrix) -> pd.DataFrame:
    return type(frame)(result.values, index=frame.index, columns=list(result.columns), copy=False)


def _fill_value(frame: pd.DataFrame) -> float | None:
    """The value of the cells that a frame of pandas' sparse dtype does not store."""
    fills = {str(getattr(kind, "fill_value", "")) for kind in set(frame.dtypes.tolist())}
    return np.nan if fills == {"nan"} else 0.0 if fills and fills <= {"0", "0.0", "False"} else None


def _of_sparse_frame(frame: pd.DataFrame, terms: Terms, name: str) -> MemoryMatrix:
    _numbers(frame.iloc[:0], name)
    stored = [column.array for _, column in frame.items()]
    rows = np.concatenate([one.sp_index.to_int_index().indices for one in stored])
    columns = np.repeat(np.arange(len(stored)), [one.npoints for one in stored])
    values = np.concatenate([one.sp_values for one in stored])
    proteins, listed = (list(map(str, axis.tolist())) for axis in (frame.index, frame.columns))
    if _fill_value(frame) != 0:
        return _of_cells(name, proteins, listed, rows, columns, values)
    # Here a stored NaN must stay listed, or it would read as zero.
    same = ColumnMap(np.arange(len(listed)), len(listed))
    cells = from_cells(rows, columns, values.astype(precision(values.dtype)), len(frame), same)
    return MemoryMatrix(name, proteins, listed, replace(cells, absent=0.0))


def _as_sparse_frame(frame: pd.DataFrame, result: MemoryMatrix) -> pd.DataFrame:
    import pandas as pd

    by_term = to_csr(result).tocsc()
    columns = {
        term: pd.arrays.SparseArray(by_term[:, [at]].toarray()[:, 0], fill_value=0)
        for at, term in enumerate(result.columns)
    }
    return pd.DataFrame(columns, index=frame.index)


class ScoresKind(NamedTuple):
    """A kind of object that holds scores: how it is read, and how a result like it is made."""

    recognises: Callable[[object], bool]
    unwrap: Callable[[Any, Terms, str], Input]
    wrap: Callable[[Any, MemoryMatrix], ScoresLike]
    columns: Literal["given", "all"]
    is_sparse: bool = False


_KINDS = (
    ScoresKind(
        lambda one: isinstance(one, str | PathLike),
        lambda path, *_: fspath(path),
        lambda _, result: to_wide(result),
        "all",
    ),
    ScoresKind(_is_long, _of_long, _as_long, "all", is_sparse=True),
    ScoresKind(
        lambda one: _is_frame(one) and _fill_value(one) is not None,
        *(_of_sparse_frame, _as_sparse_frame, "all"),
        is_sparse=True,
    ),
    ScoresKind(_is_frame, _of_wide, _as_wide, "all"),
    ScoresKind(lambda one: hasattr(one, "tocsr"), _of_scipy, _as_scipy, "given", is_sparse=True),
    ScoresKind(lambda one: hasattr(one, "dims"), _of_xarray, _as_xarray, "given"),
    ScoresKind(lambda _: True, _of_array, _as_array, "given"),
)


def _kind(scores: ScoresLike) -> ScoresKind:
    return next(kind for kind in _KINDS if kind.recognises(scores))
