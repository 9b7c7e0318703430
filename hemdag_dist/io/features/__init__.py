"""Reading any files of protein features as one table."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse

from hemdag_dist.errors import InputError, examples, unknown_choice
from hemdag_dist.features.table import FeatureTable, combined, compact
from hemdag_dist.io.features.arff import Arff, read_arff
from hemdag_dist.io.features.binary import read_embeddings, read_npz, read_parquet
from hemdag_dist.io.features.heading import Heading, Split, keep_whole, split_list
from hemdag_dist.io.features.text import (
    is_arff,
    link_columns,
    looks_like_hits,
    looks_like_pairs,
    read_hits,
    read_links,
    read_pairs,
    read_wide,
)
from hemdag_dist.io.source import Source
from hemdag_dist.io.store import Store, is_store
from hemdag_dist.io.table import Table
from hemdag_dist.learning.estimator import Features, one_above_another
from hemdag_dist.ontology import Dag

if TYPE_CHECKING:
    from hemdag_dist.features.chain import Model

FORMATS = ("table", "pairs", "string", "hits")  # of text, which alone can be ambiguous


def check_format(format: str | None) -> None:
    if format is not None and format.lower() not in FORMATS:
        raise unknown_choice("format of features", format, FORMATS)


def require_distinct_ids(path: str, table: FeatureTable) -> None:
    for what, ids in (("protein", table.proteins), ("feature", table.columns)):
        if not ids:
            raise InputError(f"{path} has no {what}s")
        one, count = Counter(ids).most_common(1)[0]
        if count > 1:
            raise InputError(f"{path} has the {what} {one} {count} times. Keep one")


def read_features(
    path: str, format: str | None = None, split: Split = split_list
) -> tuple[str, FeatureTable]:
    """The format's name, and the features, of any file but ARFF."""
    source, format = Source(path), format and format.lower()
    match source.start[:4]:
        case b"\x89HDF":
            return "hdf5", read_embeddings(source)
        case b"PAR1":
            return "parquet", read_parquet(source, split)
        case b"PK\x03\x04":
            return "npz", read_npz(source)
    table = Table.of(source)
    if format == "string" or (format is None and link_columns(table)):
        return "string", read_links(table)
    heading = Heading.of(table)
    if format == "hits" or (format is None and looks_like_hits(heading)):
        return "hits", read_hits(heading)
    if format == "pairs" or (format is None and looks_like_pairs(heading)):
        return "pairs", read_pairs(heading, split)
    return "table", read_wide(heading, split)


@dataclass(frozen=True)
class FeatureSource:
    """Files of features, and the format of those that are text, if it is given."""

    paths: tuple[str, ...]
    format: str | None = None

    def __post_init__(self) -> None:
        check_format(self.format)
        for path, count in Counter(self.paths).most_common(1):
            if count > 1:
                raise InputError(f"{path} is given {count} times as features")


@dataclass(frozen=True)
class FeatureFiles:
    """Features that were read. `dag` and `pairs` (protein, term) are the classes of ARFF files."""

    table: FeatureTable
    formats: list[str]
    dag: Dag | None = None
    pairs: list[tuple[str, str]] = field(default_factory=list)

    def labels(self) -> sparse.csr_array:
        """n_proteins × n_terms, propagated."""
        from hemdag_dist.ontology.annotations import propagated

        assert self.dag is not None
        row = {protein: at for at, protein in enumerate(self.table.proteins)}
        cells = [(row[protein], self.dag.index[term]) for protein, term in self.pairs]
        at = tuple(np.array(cells, np.int64).reshape(-1, 2).T)
        listed = sparse.csr_array((np.ones(len(cells), bool), at), (len(row), len(self.dag)))
        return propagated(self.dag, listed)


@dataclass(frozen=True)
class StoredValues:
    """The cells of a store, which are read when rows are sliced."""

    store: Store

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.store.proteins), len(self.store.columns)

    def __getitem__(self, part: slice) -> Features:
        rows, step = range(self.shape[0])[part], self.store.chunk_rows
        return one_above_another(
            [self._read(rows[at : at + step]) for at in range(0, len(rows), step)]
        )

    def _read(self, rows: range) -> Features:
        values = self.store.read(rows).astype(np.float32, copy=False)
        for row, column in np.argwhere(np.isinf(values))[:1]:
            protein, name = self.store.proteins[rows[row]], self.store.columns[column]
            raise InputError(f"{self.store.url}: {name} of {protein} must be finite")
        return compact(values)


def load_features(source: FeatureSource, model: Model | None = None) -> FeatureFiles:
    """Read and join the files. A store given alone stays on disk until `values` is sliced.

    Version 0.1 took a cell such as `PF00069;PF07714` for one feature. For a `model` that has such
    features, it still is one.
    """
    listed = {*model.columns} - {*model.measured} if model else ()
    has_lists = any(split_list(name.rpartition("=")[2])[1:] for name in listed)
    split = keep_whole if has_lists else split_list
    formats, files = zip(*(_read(path, source.format, split) for path in source.paths), strict=True)
    dags = {file.dag.digest: file.dag for file in files if file.dag is not None}
    if len(dags) > 1:
        raise InputError(f"the hierarchies of {examples(source.paths)} differ")
    _require_own_ids(source.paths, files)
    pairs = [pair for file in files for pair in file.pairs]
    table = combined([file.table for file in files])
    return FeatureFiles(table, list(formats), next(iter(dags.values()), None), pairs)


def _require_own_ids(paths: Sequence[str], files: Sequence[Arff]) -> None:
    """ARFF rows are named for their file, so two files of one name would seem to be one set."""
    labelled = (file.table.proteins for file in files if file.dag is not None)
    for protein, count in Counter(id_ for ids in labelled for id_ in ids).most_common(1):
        if count > 1:
            raise InputError(
                f"{count} of {examples(paths)} give classes to {protein}. If they hold different "
                "proteins, give the files different names"
            )


def _read(path: str, format: str | None, split: Split) -> tuple[str, Arff]:
    if is_store(path):
        store = Store.open(path, "features")
        table = FeatureTable(
            list(store.proteins), store.columns, StoredValues(store), store.columns
        )
        name, found = "zarr", Arff(table, None, [])
    elif is_arff(path):
        name, found = "arff", read_arff(path)
    else:
        name, table = read_features(path, format, split)
        found = Arff(table, None, [])
    require_distinct_ids(path, found.table)
    return name, found
