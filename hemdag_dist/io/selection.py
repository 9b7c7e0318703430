"""Which cells of a block are written, in which order, and to how many digits.

A protein's terms are sorted by falling score, ancestors first on ties, and rounding never reverses
two scores. So a threshold, the top k and rounding all keep consistent scores consistent.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from hemdag_dist.blocks import Block, SparseBlock, dense, listed
from hemdag_dist.correction import Corrector, Settings
from hemdag_dist.errors import InputError, examples
from hemdag_dist.io.source import Source
from hemdag_dist.io.term_lists import find_terms, read_term_list
from hemdag_dist.io.thresholds import Thresholds
from hemdag_dist.kernels.tables import most_specific, round_significant
from hemdag_dist.ontology import Dag, resolve


class ListedCells(NamedTuple):
    """Cells of a block: cell i is `values[i]` at (`rows[i]`, `columns[i]`). `rows` never falls."""

    rows: np.ndarray
    columns: np.ndarray
    values: np.ndarray


@dataclass(frozen=True)
class Selection:
    """The selections that the user asked for, in the order in which they apply."""

    slim: str | tuple[str, ...] | None = None  # a file, the name of a subset, or the terms
    min_score: Thresholds | None = None
    subtree: tuple[str, ...] = ()
    no_roots: bool = False
    most_specific: bool = False
    top: int | None = None
    digits: int | None = None  # significant ones

    def __post_init__(self) -> None:
        if self.top is not None and self.top < 1:
            raise InputError(f"--top is {self.top}; it must be at least 1")
        if self.digits is not None and not 1 <= self.digits <= 15:
            raise InputError(f"--digits is {self.digits}; it must be from 1 to 15")

    def ontology_flags(self) -> list[str]:
        """Those of the flags given that mean nothing without an ontology."""
        asked = {
            "--slim": self.slim,
            "--min-score by namespace": self.min_score and self.min_score.by_namespace,
            "--subtree": self.subtree,
            "--no-roots": self.no_roots,
            "--most-specific": self.most_specific,
        }
        return [flag for flag, given in asked.items() if given]


class Selector:
    """A `Selection` made ready for blocks on `axis`, which is a part of `dag`.

    A zero is a listed score only with `keep_zeros`. Nothing below `floor` is kept.
    """

    def __init__(
        self, selection: Selection, axis: Dag, dag: Dag, keep_zeros: bool, floor: float = 0.0
    ) -> None:
        self.selection, self.axis = selection, axis
        self.keep_zeros = keep_zeros and not selection.slim
        self.is_kept = _kept_terms(selection, axis, dag)
        least = (selection.min_score or Thresholds()).by_term(axis, dag)
        self._least = np.where(self.is_kept, np.maximum(least, floor), np.inf)

    @property
    def cuts(self) -> bool:
        """Whether a term that is kept can lose some of its cells."""
        is_limited = bool(self.selection.top or self.selection.most_specific)
        return is_limited or bool(self._least[self.is_kept].any())

    @cached_property
    def propagate(self) -> Corrector:
        """Gives each term the greatest score at or below it."""
        return Corrector(self.axis, Settings("max"))

    def cells(self, block: Block) -> ListedCells:
        selection, zero = self.selection, block.dtype.type(0)
        # In the block's precision, so that a score of 0.7 passes a threshold of 0.7.
        least = self._least.astype(block.dtype)
        if selection.most_specific or not self.keep_zeros:
            least = np.maximum(least, np.nextafter(zero, zero + 1))
        if selection.top and not selection.most_specific and isinstance(block, np.ndarray):
            block = _near_top(np.where(block >= least, block, np.nan), selection.top)
        kept = listed(block, least.min())
        if least.min() < least.max():
            kept = kept.keep(kept.values >= least[kept.indices])
        if selection.most_specific:
            kept = kept.keep(most_specific(kept.indptr, kept.indices, *self.axis.ancestors))
        cells = ListedCells(kept.row_numbers(), *_by_falling_score(kept))
        if selection.top and int(np.diff(kept.indptr).max(initial=0)) > selection.top:
            is_top = np.arange(len(cells.rows)) - kept.indptr[cells.rows] < selection.top
            cells = ListedCells(*(array[is_top] for array in cells))
        return cells._replace(values=self.rounded(cells.values))

    def rounded(self, values: np.ndarray) -> np.ndarray:
        if (digits := self.selection.digits) is None:
            return values
        exact = values.astype(np.float64).ravel()
        rounded = round_significant(exact, digits)
        # The kernel scales by powers of ten, which are exact up to 1e22 only.
        is_tiny = (exact > 0) & (exact < 10.0 ** (digits - 22))
        rounded[is_tiny] = [float(f"{one:.{digits}g}") for one in exact[is_tiny].tolist()]
        return rounded.reshape(values.shape)


class SelectedBlock:
    """What a writer is given: a block's proteins, and its scores as the selection leaves them.

    `sources` are flat scores, by name.
    """

    def __init__(
        self, proteins: list[str], block: Block, selector: Selector, sources: Mapping[str, Block]
    ) -> None:
        self.proteins, self.unselected = proteins, block
        self.selector, self.sources = selector, sources
        # A slim's term stands for all that lies under it, even if the scores are flat.
        self._scores = selector.propagate(block) if selector.selection.slim else block

    @cached_property
    def cells(self) -> ListedCells:
        return self.selector.cells(self._scores)

    def matrix(self) -> np.ndarray:
        """Proteins × the terms that are kept."""
        selector = self.selector
        if selector.cuts:
            rows, columns, values = self.cells
            matrix = np.full(self._scores.shape, np.nan if selector.keep_zeros else 0, values.dtype)
            matrix[rows, columns] = values
        else:
            matrix = selector.rounded(dense(self._scores))
        return matrix if selector.is_kept.all() else matrix[:, selector.is_kept]

    @property
    def flat_scores(self) -> np.ndarray:
        """For each cell, the greatest score that a source gave the term itself, or NaN."""
        return np.fmax.reduce([_at(block, self.cells) for block in self.sources.values()])

    def is_added(self) -> np.ndarray:
        """For each cell, whether no source scored the term, and a term under it has a score."""
        scored = listed(self._scores, 0)
        scored = scored.keep(scored.values > 0)
        is_leaf = most_specific(scored.indptr, scored.indices, *self.selector.axis.ancestors)
        return np.isnan(self.flat_scores) & (_at(scored.keep(~is_leaf), self.cells) > 0)

    def support(self) -> dict[str, np.ndarray]:
        """For each source and cell, whether it scores the term, or one under it, above 0.

        A term that ends at 0, as one that the taxon rules out does, supports no other.
        """
        found = {}
        for name, block in self.sources.items():
            flat = listed(block)
            cells = ListedCells(flat.row_numbers(), flat.indices, flat.values)
            counted = flat.keep(_at(self.unselected, cells) > 0)
            found[name] = _at(self.selector.propagate(counted), self.cells) > 0
        return found


def _at(block: Block, cells: ListedCells) -> np.ndarray:
    """The block's scores at these cells; NaN where it lists none."""
    if isinstance(block, np.ndarray):
        return block[cells.rows, cells.columns]
    keys = np.append(block.row_numbers() * block.n_columns + block.indices, np.iinfo(np.int64).max)
    wanted = cells.rows * block.n_columns + cells.columns
    places = np.searchsorted(keys, wanted)
    places[keys[places] != wanted] = -1
    return np.append(block.values, block.dtype.type(np.nan))[places]


def _near_top(block: np.ndarray, top: int) -> np.ndarray:
    """Each row's `top` greatest scores and their ties, which leaves few cells to sort."""
    if top >= block.shape[1]:
        return block
    last = -np.partition(np.nan_to_num(-block, nan=1), top - 1)[:, top - 1 : top]
    return np.where(block >= last, block, np.nan)


def _by_falling_score(block: SparseBlock) -> tuple[np.ndarray, np.ndarray]:
    if block.dtype == np.float64:
        order = np.lexsort((-block.values, block.row_numbers()))
        return block.indices[order], block.values[order]
    # The bits of a float that is not negative sort as it does, and integers sort many times faster.
    falling = ~np.abs(block.values).view(np.uint32)
    keys = falling.astype(np.uint64) << np.uint64(32) | block.indices
    for start, stop in pairwise(block.indptr.tolist()):
        keys[start:stop].sort()
    return keys.astype(np.uint32), (~(keys >> np.uint64(32)).astype(np.uint32)).view(np.float32)


def _kept_terms(selection: Selection, axis: Dag, dag: Dag) -> np.ndarray:
    is_kept = ~axis.is_root if selection.no_roots else np.ones(len(axis), np.bool_)
    if selection.slim:
        is_kept &= _mask(axis, _slim_terms(selection.slim, dag))
    if selection.subtree:
        ids = resolve(dag, selection.subtree)
        if lost := [*ids.unknown, *ids.obsolete, *ids.excluded]:
            raise InputError(
                f"--subtree takes ids of the ontology's live terms, and not {examples(lost)}"
            )
        is_kept &= under(axis, dag.terms[ids.numbers])
    return is_kept


def under(axis: Dag, terms: Iterable[str]) -> np.ndarray:
    """A mask of these terms and their descendants."""
    mask = _mask(axis, terms)
    mask[axis.ancestors.owners()[mask[axis.ancestors.indices]]] = True
    return mask


def _mask(axis: Dag, terms: Iterable[str]) -> np.ndarray:
    mask = np.zeros(len(axis), np.bool_)
    mask[[axis.index[term] for term in terms if term in axis.index]] = True
    return mask


def _slim_terms(slim: str | tuple[str, ...], dag: Dag) -> Iterable[str]:
    """A subset of the ontology goes before a file of the same name."""
    if not isinstance(slim, str):
        return dag.terms[find_terms(slim, dag, "--slim")]
    for name, terms in dag.subsets.items():
        if name.lower() == slim.lower():
            return terms
    if not Source(slim).exists():
        raise InputError(
            f"--slim {slim} is neither a file nor a subset of the ontology, which names "
            f"{', '.join(sorted(dag.subsets)) or 'none'}"
        )
    return dag.terms[read_term_list(slim, dag)]
