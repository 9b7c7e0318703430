"""Several named sources of scores, each kept apart, on one protein axis and one term axis."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from itertools import accumulate

import numpy as np
from numpy.typing import DTypeLike

from hemdag_dist.blocks import Block, Plan, SparseBlock, Tasks, dense
from hemdag_dist.errors import InputError
from hemdag_dist.io.batches import BATCH_CELLS, NoTerms, require_distinct
from hemdag_dist.io.memory import Input, MemoryMatrix, side_by_side, task_columns
from hemdag_dist.io.scores import InputOptions, Read, Scores, open_scores
from hemdag_dist.io.spill import Spill, scratch_folder
from hemdag_dist.ontology import ColumnMap, Dag, Resolution
from hemdag_dist.ontology.ids import OtherNamespaces, namespaces_of
from hemdag_dist.ontology.proteins import match_proteins, same_proteins, warn_if_few_shared

log = logging.getLogger(__name__)

MOST_SOURCES = 32


@dataclass(frozen=True)
class AlignedSource:
    """One source: its scores as they were opened, and how to read them by the common rows."""

    scores: Scores
    read: Read  # on the source's own terms; a protein that it lacks is unscored
    rows: np.ndarray | None  # the common row of each of its proteins; None if they are the same


@dataclass(frozen=True)
class AlignedSources:
    """Sources on the union of their proteins, in the order of first mention, and of their terms.

    A source that lists no terms at all keeps its place, as None.
    """

    sources: Mapping[str, AlignedSource | None]
    proteins: Sequence[str]
    axis: Dag

    @property
    def names(self) -> list[str]:
        return list(self.sources)

    @cached_property
    def _opened(self) -> dict[str, AlignedSource]:
        return {name: source for name, source in self.sources.items() if source}

    @cached_property
    def _places(self) -> dict[str, ColumnMap]:
        terms = {name: source.scores.axis.terms.tolist() for name, source in self._opened.items()}
        numbers = {name: np.array([self.axis.index[t] for t in own]) for name, own in terms.items()}
        return {name: ColumnMap(rows, len(self.axis)) for name, rows in numbers.items()}

    @property
    def _first(self) -> Scores:
        return next(iter(self._opened.values())).scores

    def read(self, rows: range) -> list[Block]:
        """A block of flat scores for each source."""
        return [self.read_one(name, rows) for name in self.sources]

    def read_one(self, name: str, rows: range) -> Block:
        if (source := self.sources[name]) is None:
            return _unscored(len(rows), len(self.axis), self._first.dtype)
        block, places = source.read(rows)[0], self._places[name]
        if not isinstance(block, SparseBlock):
            return places.apply(block)
        # Both axes are in the ontology's order, so the columns keep theirs.
        indices = places.targets.astype(np.uint32).take(block.indices)
        return replace(block, indices=indices, n_columns=places.n_terms)

    def with_terms(self, dag: Dag, terms: np.ndarray) -> AlignedSources:
        """The sources with unscored columns for these further terms of `dag`."""
        own = [dag.index[term] for term in self.axis.terms.tolist()]
        return replace(self, axis=dag.axis(np.append(own, terms).astype(np.int64)))

    def covers(self) -> np.ndarray:
        """n_namespaces × n_sources: whether the source has any term of the namespace."""
        masks = np.array(list(namespaces_of(self.axis).values()))
        found = {name: masks[:, one.targets].any(axis=1) for name, one in self._places.items()}
        return np.column_stack(
            [found.get(name, np.zeros(len(masks), bool)) for name in self.sources]
        )

    def apart(self, name: str) -> Scores:
        """One source alone, on its own terms, with a row for every protein."""
        if (source := self.sources[name]) is None:
            raise InputError(f"the source {name} lists no terms: leave it out")
        return replace(source.scores, proteins=self.proteins, read_counted=source.read)

    def merged(self) -> Scores:
        """The greatest score that any source gives. Its `places` are the first source's."""
        first, everyone = self._first, [source.scores for source in self._opened.values()]
        moved = np.append(next(iter(self._places.values())).targets, -1)
        return replace(
            first,
            proteins=self.proteins,
            axis=self.axis,
            chunk_rows=max(one.chunk_rows for one in everyone),
            read_counted=self._read_merged,
            ids=_all_ids([one.ids for one in everyone]),
            formats=[name for one in everyone for name in one.formats],
            is_sparse=all(one.is_sparse for one in everyone),
            places=first.places and ColumnMap(moved[first.places.targets], len(self.axis)),
            lazy=side_by_side(lazy) if (lazy := _dask_arrays(everyone)) else None,
            rows={},
        )

    def _read_merged(self, rows: range) -> tuple[Block, int]:
        return reduce(np.fmax, map(dense, self.read(rows))), 0

    def overlap(self) -> dict[str, dict[str, object]]:
        """For each source: its proteins, those that no other has, and those shared with each."""
        has = np.zeros((len(self.sources), len(self.proteins)), bool)
        for mask, source in zip(has, self.sources.values(), strict=True):
            if source:
                mask[slice(None) if source.rows is None else source.rows] = True
        masks, is_alone = dict(zip(self.sources, has, strict=True)), has.sum(0, np.uint8) == 1
        return {
            name: {
                "proteins": int(mask.sum()),
                "only_here": int((mask & is_alone).sum()),
                "shared": {
                    other: int((mask & theirs).sum())
                    for other, theirs in masks.items()
                    if other != name
                },
            }
            for name, mask in masks.items()
        }

    def summary(self) -> dict[str, object]:
        own = {name: source.scores.summary() for name, source in self._opened.items()}
        sources = [
            {"name": name, "terms": 0}
            | {key: one for key, one in own.get(name, {}).items() if key != "ontology"}
            | overlap
            for name, overlap in self.overlap().items()
        ]
        sizes = {"proteins": len(self.proteins), "terms": len(self.axis)}
        ids = _all_ids([source.scores.ids for source in self._opened.values()]).summary()
        return {"sources": sources, **sizes, "ids": ids, "ontology": self.axis.summary()}


@contextmanager
def open_sources(
    named: Mapping[str, Sequence[Input]],
    dag: Dag,
    runner: Tasks,
    options: InputOptions,
    dtype: DTypeLike = np.float32,
) -> Iterator[AlignedSources]:
    """The inputs under one name are one source, and merge as they do in `open_scores`."""
    if len(named) > MOST_SOURCES:
        raise InputError(
            f"{len(named):,} sources are more than the limit of {MOST_SOURCES}. Files of one "
            "predictor are one source: give them the same NAME=, or give their folder"
        )
    with ExitStack() as stack:
        opened: dict[str, Scores] = {}
        for name, inputs in named.items():
            try:
                opened[name] = stack.enter_context(open_scores(inputs, dag, runner, options, dtype))
            except (NoTerms, OtherNamespaces) as error:
                if not opened and name == list(named)[-1]:
                    raise
                log.warning(f"{error}. So the source {name} adds nothing")
        proteins, rows = _common_rows(opened)
        sources: dict[str, AlignedSource | None] = dict.fromkeys(named)
        for name, read in _readers(opened).items():
            scores, places = opened[name], rows[name]
            if places is not None and (np.diff(places) < 0).any():
                # Workers elsewhere cannot see this machine's temporary folder.
                parent = options.scratch or ("." if runner.is_remote else None)
                read = _reordered(
                    scores, places, runner, stack.enter_context(scratch_folder(parent))
                )
            elif places is not None:
                read = partial(_read_spread, scores, places)
            sources[name] = AlignedSource(scores, read, places)
        terms = {dag.index[term] for one in opened.values() for term in one.axis.terms.tolist()}
        yield AlignedSources(sources, proteins, dag.axis(np.array(sorted(terms))))


def _common_rows(
    opened: Mapping[str, Scores],
) -> tuple[Sequence[str], Mapping[str, np.ndarray | None]]:
    """All proteins, and each source's rows among them. Equal lists of ids are never held whole."""
    first, *others = (source.proteins for source in opened.values())
    if all(same_proteins(one, first) for one in others):
        return first, dict.fromkeys(opened)
    proteins, rows = list[str](), dict[str, np.ndarray]()
    for name, scores in opened.items():
        ids, earlier = list(scores.proteins), " or ".join(rows)
        require_distinct(name, ids, "protein")
        shared, found = match_proteins(ids, proteins, name, earlier)
        if proteins and not len(shared):
            warn_if_few_shared(0, ids, proteins, name, earlier)
        new = np.setdiff1d(np.arange(len(ids)), shared, assume_unique=True)
        rows[name] = np.empty(len(ids), np.int64)
        rows[name][shared], rows[name][new] = found, len(proteins) + np.arange(len(new))
        proteins += [ids[at] for at in new.tolist()]
    return proteins, rows


def _dask_arrays(everyone: Sequence[Scores]) -> list[MemoryMatrix]:
    """Empty unless all the sources are Dask arrays."""
    lazy = [one.lazy for one in everyone if one.lazy]
    return lazy if len(lazy) == len(everyone) else []


def _readers(opened: Mapping[str, Scores]) -> dict[str, Read]:
    """How each source reads its own rows."""
    if not (lazy := _dask_arrays(list(opened.values()))):
        return {name: source.read_counted for name, source in opened.items()}
    ends = [0, *accumulate(len(source.columns) for source in lazy)]
    return {
        name: partial(_read_in_task, one.read_counted, slice(*ends[at : at + 2]))
        for at, (name, one) in enumerate(opened.items())
    }


def _read_in_task(read: Read, columns: slice, rows: range) -> tuple[Block, int]:
    with task_columns(columns):
        return read(rows)


def _read_spread(scores: Scores, places: np.ndarray, rows: range) -> tuple[Block, int]:
    """For a source whose proteins come in the common order, with gaps: it is read in place."""
    own = range(*np.searchsorted(places, [rows.start, rows.stop]))
    if not own:
        return _unscored(len(rows), len(scores.axis), scores.dtype), 0
    block, conflicts = scores.read_counted(own)
    at = places[own.start : own.stop] - rows.start
    if len(own) == len(rows):
        return block, conflicts
    if isinstance(block, SparseBlock):
        starts = block.indptr[np.searchsorted(at, np.arange(len(rows) + 1))]
        return replace(block, indptr=starts), conflicts
    spread = np.full((len(rows), block.shape[1]), np.nan, block.dtype)
    spread[at] = block
    return spread, conflicts


def _reordered(scores: Scores, places: np.ndarray, runner: Tasks, folder: str) -> Read:
    """For a source whose proteins come in another order: it is spilled by the common rows."""
    spill, terms = Spill(folder, scores.dtype), np.arange(len(scores.axis))
    waiting: list[tuple[np.ndarray, ...]] = []

    def take(found: tuple[range, Block]) -> None:
        rows, block = found
        if not isinstance(block, SparseBlock):
            spill.add_rows(block, places[rows.start : rows.stop], terms)
            return
        # A block is read from every run, so runs must be few.
        waiting.append((block.row_numbers() + rows.start, block.indices, block.values))
        if sum(len(one[0]) for one in waiting) >= BATCH_CELLS or rows.stop == len(places):
            spill.add_cells(tuple(map(np.concatenate, zip(*waiting, strict=True))), places, terms)
            waiting.clear()

    plan = Plan(len(places), scores.block_rows(runner.memory))
    runner.each(partial(_read_with_rows, scores), plan, take, "rows")
    return partial(spill.read, columns=ColumnMap(terms, len(terms)))


def _read_with_rows(scores: Scores, rows: range) -> tuple[range, Block]:
    return rows, scores.read(rows)


def _unscored(n_proteins: int, n_terms: int, dtype: np.dtype) -> SparseBlock:
    indptr = np.zeros(n_proteins + 1, np.int64)
    return SparseBlock(indptr, np.empty(0, np.uint32), np.empty(0, dtype), n_terms)


def _all_ids(found: Sequence[Resolution]) -> Resolution:
    """What became of the term ids of any source."""
    return Resolution(
        np.concatenate([one.numbers for one in found]),
        {old: new for one in found for old, new in one.mapped.items()},
        list(dict.fromkeys(term for one in found for term in one.obsolete)),
        list(dict.fromkeys(term for one in found for term in one.unknown)),
        list(dict.fromkeys(term for one in found for term in one.excluded)),
        {old: live for one in found for old, live in one.consider.items()},
    )
