"""Files of scores as one stream of numbered batches."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import islice

import numpy as np

from hemdag_dist.errors import InputError, examples
from hemdag_dist.io.batches import (
    BATCH_CELLS,
    READ,
    WITHOUT_TERMS,
    Batch,
    NoTerms,
    Request,
    RowBatch,
    require_distinct,
)
from hemdag_dist.io.lookups import read_id_map
from hemdag_dist.io.memory import Input, MemoryMatrix
from hemdag_dist.io.overlap import OverlapChecker
from hemdag_dist.io.readers import open_reader
from hemdag_dist.io.source import Source, expand
from hemdag_dist.io.store import Store, is_store
from hemdag_dist.ontology import Dag
from hemdag_dist.ontology.ids import knows
from hemdag_dist.ontology.proteins import InputMerger

MOST_TERMS = 2**20
MOST_PROTEINS = 2**26  # their ids are held in memory; a store's are not
MOST_UNMAPPED = 2**17  # that are counted; a truth of any size streams through

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ReadOptions:
    """How the user wants files read."""

    format: str | None = None
    columns: tuple[str, ...] = ()
    id_map: str | None = None
    alias_source: str | None = None

    def __post_init__(self) -> None:
        if self.alias_source and not self.id_map:
            raise InputError("the source of aliases needs STRING's aliases file as the id map")


class Numbering(dict[str, int]):
    """Numbers ids in the order of their first appearance."""

    def __missing__(self, key: str) -> int:
        self[key] = len(self)
        return self[key]

    def of(self, ids: Sequence[str]) -> np.ndarray:
        return np.fromiter(map(self.__getitem__, ids), np.int64, len(ids))


@dataclass
class BatchReader:
    """Reads files, and numbers their proteins and terms. `batches` fills in the other fields."""

    reading: ReadOptions
    request: Request
    proteins: Numbering = field(default_factory=Numbering)
    terms: Numbering = field(default_factory=Numbering)
    formats: list[str] = field(default_factory=list)
    unmapped: set[str] = field(default_factory=set)

    def batches(
        self, paths: Sequence[Input], dag: Dag | None = None
    ) -> Iterator[tuple[str, Batch, np.ndarray, np.ndarray]]:
        """Each batch after its file's name, and with the numbers of its proteins and terms.

        Without `request.merge`, files that score a protein in one namespace of `dag` are refused.
        """
        reading = self.reading
        id_map = read_id_map(reading.id_map, reading.alias_source) if reading.id_map else None
        merger = InputMerger()
        files = [file for path in paths for file in _expand_input(path)]
        names = [file.name if isinstance(file, MemoryMatrix) else str(file) for file in files]
        checker = OverlapChecker(dag, names) if files[1:] and not self.request.merge else None
        empty = []
        for index, (name, file) in enumerate(zip(names, files, strict=True)):
            empty.append(name)
            for batch in _without_repeated_rows(name, self._open_batches(file)):
                if empty[-1:] == [name]:
                    empty.pop()
                proteins = batch.proteins if id_map is None else self._map(batch.proteins, id_map)
                proteins = merger.respell(name, proteins) if len(paths) > 1 else proteins
                rows, columns = self.proteins.of(proteins), self.terms.of(batch.terms)
                if checker:
                    checker.add_batch(index, batch, rows, columns)
                yield name, batch, rows, columns
                self._check_limits(name)
        merger.finish()
        if not (self.proteins or self.request.negated):
            raise self._no_terms(paths)
        if empty and not self.request.negated:
            log.warning(f"{examples(empty)} lists no terms, and adds nothing")
        if n_unknown := self.request.skipped["unknown ECO id"]:
            log.warning(
                f"{n_unknown:,} rows are left out as their ECO ids stand for no one evidence code. "
                "To keep them, add those ids to --evidence"
            )
        if self.unmapped:
            count = f"{len(self.unmapped):,}" + " or more" * (len(self.unmapped) >= MOST_UNMAPPED)
            log.warning(
                f"{count} protein ids have no one match in {reading.id_map} and "
                f"stay as they are: {examples(sorted(self.unmapped))}"
            )

    def summary(self) -> dict[str, object]:
        """What became of the rows, once `batches` is exhausted."""
        return {
            "rows_read": self.request.rows[READ],
            "rows_without_terms": self.request.rows[WITHOUT_TERMS],
            "rows_left_out": dict(self.request.skipped),
        }

    def _no_terms(self, paths: Sequence[Input]) -> NoTerms:
        left_out = ", ".join(f"{n:,} {why}" for why, n in self.request.skipped.items())
        n_without = self.request.rows[WITHOUT_TERMS]
        return NoTerms(
            f"{examples(paths)} lists no terms"
            + (f" but for rows left out: {left_out}" if left_out else "")
            + f" (rows without terms: {n_without:,})" * bool(n_without)
            + ". InterProScan lists them only with --goterms" * ("interproscan" in self.formats[-1])
        )

    def _open_batches(self, file: Input | Source) -> Iterator[Batch]:
        if isinstance(file, MemoryMatrix):
            self.formats.append("memory")
            return file.batches()
        if isinstance(file, str):
            self.formats.append("zarr")
            is_needed = not self.request.negated
            return _store_batches(Store.open(file), self.request) if is_needed else iter(())
        try:
            name, batches = open_reader(file, self.request, self.reading.format)
        except NoTerms:  # a tool's header and nothing else, which is a valid result
            name, batches = "empty", iter(())
        self.formats.append(name)
        return batches

    def _map(self, proteins: Sequence[str], id_map: dict[str, str]) -> list[str]:
        if len(self.unmapped) < MOST_UNMAPPED:
            self.unmapped.update(protein for protein in proteins if protein not in id_map)
        return list(map(id_map.get, proteins, proteins, strict=False))

    def _check_limits(self, name: str) -> None:
        if len(self.terms) > MOST_TERMS:
            raise InputError(
                f"{name} has more than {MOST_TERMS:,} distinct terms, which is the limit. "
                "Are proteins and terms swapped?"
            )
        if len(self.proteins) > MOST_PROTEINS:
            raise InputError(
                f"{name} has more than {MOST_PROTEINS:,} proteins, which is the limit for a table. "
                "Split it by protein, or save it as a Zarr store"
            )


def request_for(dag: Dag | None, reading: ReadOptions, **more: object) -> Request:
    return Request(knows=dag and partial(knows, dag), columns=reading.columns, **more)  # type: ignore[arg-type]


def digests(paths: Sequence[str]) -> list[str]:
    """Digests of the inputs' content, for a store's provenance."""
    stores = [Store.open(path).fingerprint for path in paths if is_store(path)]
    files = {source.path for source in expand(path for path in paths if not is_store(path))}
    return stores + [Source(path).digest() for path in sorted(files)]


def _expand_input(path: Input) -> Sequence[Input | Source]:
    """A matrix or a store as it is, and any other path as the files that it stands for."""
    return [path] if isinstance(path, MemoryMatrix) or is_store(path) else list(expand([path]))


def _store_batches(store: Store, request: Request) -> Iterator[Batch]:
    request.rows[READ] += len(store.proteins)
    step = max(BATCH_CELLS // (len(store.columns) * store.chunk_rows), 1) * store.chunk_rows
    proteins = iter(store.proteins)
    for start in range(0, len(store.proteins), step):
        values = store.read(range(start, min(start + step, len(store.proteins))))
        yield RowBatch(list(islice(proteins, len(values))), store.columns, values)


def _without_repeated_rows(name: str, batches: Iterator[Batch]) -> Iterator[Batch]:
    """The batches, but refused if a wide table has two rows for one protein."""
    seen: set[str] = set()
    for batch in batches:
        if isinstance(batch, RowBatch):
            again = seen.intersection(batch.proteins)
            require_distinct(name, [*sorted(again), *batch.proteins], "protein")
            seen.update(batch.proteins)
        yield batch
