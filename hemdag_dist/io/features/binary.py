"""Features in binary files: embeddings in HDF5, NumPy archives and Parquet."""

import io
from typing import TYPE_CHECKING

import numpy as np

from hemdag_dist.errors import InputError, needs_extra
from hemdag_dist.features.table import FeatureTable, compact
from hemdag_dist.io.features.heading import PROTEIN_NAMES, Split
from hemdag_dist.io.features.text import table_of_cells
from hemdag_dist.io.source import Source
from hemdag_dist.io.table import Table, names

if TYPE_CHECKING:
    import h5py


def read_embeddings(source: Source) -> FeatureTable:
    """A dataset for each protein, as UniProt and bio-embeddings write them."""
    library = needs_extra("h5py", "hdf5")
    try:
        with source.open() as file, library.File(file) as group:
            ids = [_id_of(key, value) for key, value in group.items()]
            vectors = [_vector(source, key, value) for key, value in group.items()]
    except OSError as error:
        raise InputError(f"{source} is a truncated or damaged HDF5 file ({error})") from None
    if not vectors:
        raise InputError(f"{source} holds no embeddings")
    for protein, vector in zip(ids, vectors, strict=True):
        if len(vector) != len(vectors[0]):
            raise InputError(
                f"{source}: {protein} has {len(vector):,} values, and {ids[0]} {len(vectors[0]):,}"
            )
    size = len(vectors[0])
    return _checked(source, ids, [f"{at + 1}/{size}" for at in range(size)], np.stack(vectors))


def _id_of(key: str, dataset: h5py.Dataset) -> str:
    given = dataset.attrs.get("original_id", key)
    return given.decode() if isinstance(given, bytes) else str(given)


def _vector(source: Source, key: str, dataset: h5py.Dataset) -> np.ndarray:
    shape = getattr(dataset, "shape", None)
    if not shape or np.prod(shape) != shape[-1] or dataset.dtype.kind not in "fiu":
        raise InputError(
            f"{source}: '{key}' is not one vector of numbers. Each protein needs a dataset of its "
            "own; average per-residue embeddings first"
        )
    return dataset[()].astype(np.float32).ravel()


def read_npz(source: Source) -> FeatureTable:
    """The arrays of a store: `features`, `protein` and `feature`."""
    with source.open() as file:
        try:
            archive = np.load(io.BytesIO(file.read()), allow_pickle=False)
            values, ids, columns = (archive[name] for name in ("features", "protein", "feature"))
            values = values.astype(np.float32)
        except KeyError, ValueError, AttributeError:
            raise InputError(
                f"{source} must hold the arrays features (numbers), protein and feature "
                "(dtype str). If it is a workbook, save it as CSV"
            ) from None
    if values.shape != (*ids.shape, *columns.shape):
        raise InputError(f"{source}: features must have a row a protein and a column a feature")
    return _checked(source, ids.astype(str).tolist(), columns.astype(str).tolist(), values)


def read_parquet(source: Source, split: Split) -> FeatureTable:
    """A wide table, with the ids in its index, in a column named for them, or in the first."""
    import pandas as pd
    from pyarrow import ArrowInvalid

    with source.open() as file:
        try:
            frame = pd.read_parquet(file)
        except ArrowInvalid as error:
            raise InputError(f"{source} is a truncated or damaged Parquet file ({error})") from None
    if frame.empty:
        raise InputError(f"{source} is empty")
    if frame.index.name is None and frame.index.dtype.kind in "iu":
        named = [one for one in frame if names([str(one)])[0] in PROTEIN_NAMES]
        frame = frame.set_index([*named, frame.columns[0]][0])
    columns = list(map(str, frame.columns))
    if all(dtype.kind in "biuf" for dtype in frame.dtypes):
        values = frame.to_numpy(np.float32, na_value=np.nan)
        return _checked(source, list(map(str, frame.index)), columns, values)
    rows = (["" if pd.isna(cell) else str(cell) for cell in row] for row in frame.itertuples())
    return table_of_cells(Table(source, "\t", is_text=False), columns, enumerate(rows, 1), split)


def _checked(
    source: Source, ids: list[str], columns: list[str], values: np.ndarray
) -> FeatureTable:
    for row, column in np.argwhere(np.isinf(values))[:1]:
        raise InputError(f"{source}: {columns[column]} of {ids[row]} must be finite")
    return FeatureTable(ids, columns, compact(values), columns)
