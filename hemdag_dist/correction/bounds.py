"""Bounds on each protein's scores: terms that it is known to have, and terms that it cannot have.

Known terms include their ancestors, and terms that are ruled out their descendants, so bounds
never stand in the way of a consistent result. Where they clash, the known term wins.
"""

import hashlib
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress
from typing import NamedTuple, Protocol

import numpy as np

from hemdag_dist.blocks import Block, Matrix, Plan, SparseBlock, listed
from hemdag_dist.correction.corrector import Corrector
from hemdag_dist.kernels.bounds import RowBounds, bound_dense, bound_sparse, close_upwards
from hemdag_dist.kernels.closure import mark_descendants
from hemdag_dist.kernels.correction.passes import KNOWN
from hemdag_dist.kernels.jit import read_only
from hemdag_dist.ontology import Dag, Relation
from hemdag_dist.ontology.leakage import Leakage, group_terms

NO_SET = -1
LABEL_BOUNDS = ("known", "negated")  # the names of the bounds that come from annotations


@dataclass(frozen=True)
class Bound:
    """One kind of bound: sets of terms, and the set that holds for each protein.

    The terms are as they were listed, without their ancestors or descendants.
    """

    name: str  # its key in a summary
    score: int  # 1 for known terms, 0 for those that are ruled out
    sets: Relation  # a row of term numbers for each set
    reasons: np.ndarray  # for each entry of `sets`, why it is there, as words to follow "TERM is"
    set_of_row: np.ndarray | None = None  # or NO_SET; None if the one set holds for all proteins
    about: str = ""  # for a summary: the taxon, say

    def sets_of(self, rows: range | np.ndarray) -> np.ndarray:
        if self.set_of_row is None:
            return np.zeros(len(rows), np.int64)
        return self.set_of_row[slice(rows.start, rows.stop) if isinstance(rows, range) else rows]

    def renumbered(self, numbers: np.ndarray) -> Bound:
        """This bound with `numbers[term]` for each term, and without those where that is -1."""
        terms = numbers[self.sets.indices]
        kept = np.flatnonzero(terms >= 0)
        starts = np.searchsorted(kept, self.sets.indptr).astype(np.uint32)
        sets = Relation(starts, terms[kept].astype(np.uint32))
        return replace(self, sets=sets, reasons=self.reasons[kept])


class Reason(NamedTuple):
    """Why a cell is bounded: `term` is the listed term that it is, or is a relative of."""

    bound: Bound
    term: int
    text: str


class CanCorrect(Protocol):
    """What `Bounds.correct` needs of a corrector."""

    def with_counts(self, block: Block) -> tuple[Block, Counter[str]]: ...

    def count_violations(self, block: Block) -> int: ...


@dataclass(frozen=True)
class Bounds:
    """All bounds on one matrix, whose columns are `axis.terms`. It is false if there are none.

    A method takes a block with the `rows` of the matrix that it holds, and leaves it unchanged.
    Counts are of the cells that each bound changed; `changes` finds them in a sum of counts.
    """

    axis: Dag
    kinds: Sequence[Bound] = field(default_factory=tuple)

    def __bool__(self) -> bool:
        return bool(self.kinds)

    def known_terms(self) -> np.ndarray:
        """The terms that some protein is known to have, which a result must have columns for."""
        terms = [bound.sets.indices for bound in self._with_score(1)]
        return np.unique(np.concatenate([np.empty(0, np.uint32), *terms]))

    def on(self, axis: Dag) -> Bounds:
        """The same bounds on a part of the terms. A known term outside it is dropped."""
        if not self:
            return Bounds(axis)
        numbers = np.full(len(self.axis), -1)
        numbers[[self.axis.index[term] for term in axis.terms]] = np.arange(len(axis))
        return Bounds(axis, [bound.renumbered(numbers) for bound in self.kinds])

    def take(self, rows: np.ndarray) -> Bounds:
        """The bounds on these rows of the matrix, in this order."""
        return Bounds(self.axis, [replace(one, set_of_row=one.sets_of(rows)) for one in self.kinds])

    def correct(
        self, corrector: CanCorrect, flat: Block, rows: range, recount: bool = True
    ) -> tuple[Block, Counter[str]]:
        """The corrected block within the bounds, with the corrector's counts and the bounds'.

        `recount` takes one more pass, so that `violations_before` is of `flat` as it was given.
        """
        if not self:
            return corrector.with_counts(flat)
        # No plain method raises a term whose descendants are all 0, and a block without unscored
        # cells is quicker. A learned step may raise it.
        low = 0.0 if isinstance(corrector, Corrector) else np.nan
        marked, counts = self._apply(flat, rows, low, KNOWN)
        corrected, violations = corrector.with_counts(marked)
        if recount:
            violations["violations_before"] = corrector.count_violations(flat)
        counts.update(violations)
        return corrected, counts

    def mark(self, flat: Block, rows: range) -> tuple[Block, Counter[str]]:
        """Flat scores for a corrector: `KNOWN` where known, and unscored where ruled out."""
        return self._apply(flat, rows, np.nan, KNOWN)

    def hide(self, flat: Block, rows: range) -> tuple[Block, Counter[str]]:
        """Flat scores without the cells that are ruled out, so that those lend no support."""
        return self._apply(flat, rows, np.nan, np.nan)

    def clamp(self, scores: Block, rows: range) -> tuple[Block, Counter[str]]:
        """Final scores with 1 where known and 0 where ruled out. Consistent ones stay so."""
        return self._apply(scores, rows, 0.0, 1.0)

    def known_cells(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The place in `rows`, and the term, of each cell that is known, ancestors included."""
        start, terms = self._known(rows)
        return np.repeat(np.arange(len(rows)), np.diff(start)), terms

    def removed(self, flat: Block, rows: range) -> tuple[np.ndarray, np.ndarray]:
        """The row in the block, and the term, of each score above 0 that is ruled out."""
        least = float(np.finfo(flat.dtype).smallest_subnormal)
        both = listed(flat, least), listed(self.hide(flat, rows)[0], least)
        before, after = (one.row_numbers() * one.n_columns + one.indices for one in both)
        return np.divmod(np.delete(before, np.searchsorted(before, after)), flat.shape[1])

    def changes(self, counts: Mapping[str, int]) -> dict[str, int]:
        """For each bound, the scores above 0 that it removed, or those below 1 that it raised."""
        return {bound.name: counts.get(_key(bound), 0) for bound in self.kinds}

    def summary(self, counts: Mapping[str, int]) -> dict[str, dict[str, str] | dict[str, int]]:
        """The keys that bounds add to a command's summary; none without bounds."""
        return {"bounds": self.about(), "changed_by_bounds": self.changes(counts)} if self else {}

    def about(self) -> dict[str, str]:
        return {bound.name: bound.about for bound in self.kinds}

    def provenance(self) -> dict[str, dict[str, str]]:
        """The key that bounds add to a store's provenance, so that a resumed run notices others."""
        digests = {bound.name: f"sha256 {self._digest(bound)}" for bound in self.kinds}
        return {"bounds": digests} if self else {}

    @property
    def has_labels(self) -> bool:
        """Whether `--known` was given."""
        return any(bound.name in LABEL_BOUNDS for bound in self.kinds)

    def get_leakage(self, proteins: Sequence[str]) -> Leakage:
        """The record of the annotations in these bounds. `proteins` are the matrix's rows."""
        entries: list[tuple[str, list[str]]] = []
        for bound in (bound for bound in self.kinds if bound.name in LABEL_BOUNDS):
            sets = bound.sets_of(range(len(proteins)))
            has_terms = np.append(bound.sets.sizes() > 0, False)[sets]  # NO_SET is the last
            for protein, number in zip(compress(proteins, has_terms), sets[has_terms], strict=True):
                terms = self.axis.terms[bound.sets.of(number)].tolist() if bound.score else []
                entries.append((protein, terms))
        return Leakage(known=group_terms(entries))

    def reasons(self, row: int, term: int) -> list[Reason]:
        """All that bounds one cell. Known terms come first, as they win."""
        ancestors, found = self.axis.ancestors, []
        for bound in sorted(self.kinds, key=lambda one: -one.score):
            _, entries = _entries(bound.sets, bound.sets_of(range(row, row + 1)))
            for entry, other in zip(entries, bound.sets.indices[entries].tolist(), strict=True):
                low, high = (other, term) if bound.score == 1 else (term, other)
                if low == high or high in ancestors.of(low):
                    found.append(Reason(bound, other, bound.reasons[entry]))
        return found

    def sentence(self, reason: Reason) -> str:
        """A reason in words, such as "GO:0005634 nucleus is only in Eukaryota (2759)"."""
        label = f"{self.axis.terms[reason.term]} {self.axis.names[reason.term]}".strip()
        return f"{label} is {reason.text}"

    def clashes(self, n_proteins: int, size: int = 512) -> Iterator[tuple[Bound, int, int]]:
        """Each listed known term that another bound rules out: that bound, the row and the term."""
        for known in self._with_score(1) if self._with_score(0) else ():
            for rows in Plan(n_proteins, size):
                at, entries = _entries(known.sets, known.sets_of(rows))
                terms, (masks, masks_of, owners) = known.sets.indices[entries], self._masks(rows)
                cells, kinds = np.nonzero(masks_of[at] != NO_SET)
                numbers = masks_of[at[cells], kinds]
                is_out = masks[numbers, terms[cells]]
                for cell, number in zip(cells[is_out], numbers[is_out], strict=True):
                    yield owners[number], rows[at[cell]], int(terms[cell])

    def _apply(
        self, block: Block, rows: range, low: float, high: float
    ) -> tuple[Block, Counter[str]]:
        """The block with `low` where ruled out and `high` where known; see `kernels.bounds`."""
        if not self:
            return block, Counter()
        masks, masks_of, owners = self._masks(rows)
        bounds = RowBounds(*self._known(rows), masks, masks_of)
        counts = np.zeros(len(masks) + 1, int)
        if isinstance(block, SparseBlock):
            given = read_only(block.indptr), read_only(block.indices), read_only(block.values)
            room = len(bounds.known)
            start = np.zeros(len(block.indptr), np.int64)
            terms, values = (np.empty(len(one) + room, one.dtype) for one in given[1:])
            bound_sparse(given, bounds, high, (start, terms, values), counts)
            end = start[-1]
            out: Block = replace(block, indptr=start, indices=terms[:end], values=values[:end])
        else:
            out = cells = np.empty(block.shape, block.dtype)
            bound_dense(read_only(block), bounds, low, high, cells, counts)
        changed = Counter[str]()
        for owner, count in zip(owners, counts.tolist(), strict=False):
            changed[_key(owner)] += count
        for known in self._with_score(1)[:1] if not np.isnan(high) else ():
            changed[_key(known)] = int(counts[-1])
        return out, changed

    def _with_score(self, score: int) -> list[Bound]:
        return [bound for bound in self.kinds if bound.score == score]

    def _masks(self, rows: range) -> tuple[np.ndarray, np.ndarray, list[Bound]]:
        """`RowBounds.masks` and `masks_of` for these rows, and the bound that each mask is of."""
        kinds, owners = self._with_score(0), list[Bound]()
        masks_of, cells = np.full((len(rows), len(kinds)), NO_SET), []
        for kind, bound in enumerate(kinds):
            sets = bound.sets_of(rows)
            has_terms = (sets != NO_SET) & (bound.sets.indptr[sets + 1] > bound.sets.indptr[sets])
            sets, which = np.unique(sets[has_terms], return_inverse=True)
            at, entries = _entries(bound.sets, sets)
            masks_of[has_terms, kind] = len(owners) + which
            cells.append((bound.sets.indices[entries], len(owners) + at))
            owners += [bound] * len(sets)
        marked = np.zeros((len(self.axis), len(owners)), np.bool_)
        for some in cells:
            marked[some] = True
        if owners:
            mark_descendants(*self.axis.parents, marked)
        return np.ascontiguousarray(marked.T), masks_of, owners

    def _known(self, rows: range | np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """CSR of each row's known terms with their ancestors."""
        found = [(np.empty(0, np.int64), np.empty(0, np.uint32))]
        for bound in self._with_score(1):
            at, entries = _entries(bound.sets, bound.sets_of(rows))
            found.append((at, bound.sets.indices[entries]))
        at, terms = map(np.concatenate, zip(*found, strict=True))
        start = np.zeros(len(rows) + 1, np.int64)
        if not len(terms):
            return start, terms
        order = np.argsort(at, kind="stable")
        given = np.searchsorted(at[order], np.arange(len(rows) + 1)), terms[order]
        room = len(terms) + self.axis.ancestors.sizes()[terms].sum()
        out = np.empty(min(room, len(rows) * len(self.axis)), np.uint32)
        first = close_upwards(*self.axis.parents, *given, start, out)
        return start - first, out[first:]

    def _digest(self, bound: Bound) -> str:
        digest = hashlib.sha256("\n".join(self.axis.terms[bound.sets.indices]).encode())
        digest.update(bound.sets.indptr.tobytes())
        if bound.set_of_row is not None:
            digest.update(bound.set_of_row.tobytes())
        return digest.hexdigest()[:16]


@dataclass(frozen=True)
class MarkedMatrix:
    """A `Matrix` of flat scores whose blocks have gone through `Bounds.mark`."""

    flat: Matrix
    bounds: Bounds

    @property
    def proteins(self) -> Sequence[str]:
        return self.flat.proteins

    @property
    def columns(self) -> Sequence[str]:
        return self.flat.columns

    @property
    def dtype(self) -> np.dtype:
        return self.flat.dtype

    @property
    def chunk_rows(self) -> int:
        return self.flat.chunk_rows

    def read(self, rows: range) -> Block:
        return self.bounds.mark(self.flat.read(rows), rows)[0]


def _key(bound: Bound) -> str:
    return f"changed_by_{bound.name}"


def _entries(sets: Relation, chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each member of the chosen sets, its places in `chosen` and in `sets.indices`."""
    chosen = chosen.astype(np.int64)
    stops = sets.indptr[chosen + 1].astype(np.int64)
    sizes = np.where(chosen == NO_SET, 0, stops - sets.indptr[chosen])
    entries = np.arange(sizes.sum()) + np.repeat(stops - sizes.cumsum(), sizes)
    return np.repeat(np.arange(len(chosen)), sizes), entries
