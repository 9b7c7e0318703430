"""What the proteins are annotated with, and by which sources, as a reduction over blocks."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from hemdag_dist.blocks import dense, listed
from hemdag_dist.correction import Corrector, Settings
from hemdag_dist.correction.bounds import Bound, Bounds
from hemdag_dist.kernels.tables import most_specific
from hemdag_dist.ontology import Dag
from hemdag_dist.ontology.ids import namespaces_of

# These bound the page's list of proteins.
MOST_PROTEINS, MOST_NUMBERS, MOST_TERMS_EACH = 100_000, 4_000_000, 200


@dataclass
class Profile:
    """Counts of annotations: the scores that reach their threshold, without the roots."""

    annotated: int  # proteins with any
    by_term: np.ndarray  # proteins that have each term
    deepest: np.ndarray  # n_namespaces × depth: proteins by their deepest term; 0 for none
    specific: np.ndarray  # by namespace: annotations that no other one of the protein implies
    supported: np.ndarray  # n_namespaces × n_sources: annotations that the source scores above 0
    # n_namespaces × n_sources × n_sources, over the proteins that both sources score there:
    compared: np.ndarray  # their number
    both: np.ndarray  # the terms that both put at the threshold
    first: np.ndarray  # those that the first does
    removed: np.ndarray  # n_bounds × n_terms: scores that the bound ruled out
    example: np.ndarray  # n_bounds × n_terms: a row in which it did
    affected: np.ndarray  # by bound: proteins that lost a score
    # For each protein: how many most specific terms it has, and then for the best of them the
    # term, its score and each source's, in percent, with -1 for none.
    lists: list[list[int]]

    def merge(self, other: Profile) -> Profile:
        """Add the next block's profile to this one, in place."""
        self.example = np.maximum(self.example, other.example)
        for name in vars(self).keys() - {"example"}:
            total = getattr(self, name)
            total += getattr(other, name)
            setattr(self, name, total)
        return self


@dataclass(frozen=True)
class Profiler:
    """Makes the `Profile` of dense blocks on `bounds.axis`; `least` is each term's threshold."""

    bounds: Bounds
    least: np.ndarray
    n_proteins: int

    @property
    def axis(self) -> Dag:
        return self.bounds.axis

    @property
    def removing(self) -> list[Bound]:
        return [bound for bound in self.bounds.kinds if bound.score == 0]

    @cached_property
    def _propagate(self) -> Corrector:
        return Corrector(self.axis, Settings("max"))

    @cached_property
    def _namespaces(self) -> list[np.ndarray]:
        return list(namespaces_of(self.axis).values())

    def terms_each(self, n_sources: int) -> int:
        """How many terms of a protein the page has room for."""
        room = MOST_NUMBERS // (min(self.n_proteins, MOST_PROTEINS) * (2 + n_sources))
        return max(min(room, MOST_TERMS_EACH), 1)

    def __call__(self, sources: Sequence[np.ndarray], final: np.ndarray, rows: range) -> Profile:
        # In the scores' precision, so that a score of 0.7 reaches a threshold of 0.7.
        least = np.where(self.axis.is_root, np.inf, np.maximum(self.least, 1e-30))
        least = least.astype(final.dtype)
        kept, masks = final >= least, self._namespaces
        cells = listed(np.where(kept, final, np.nan))
        cells = cells.keep(most_specific(cells.indptr, cells.indices, *self.axis.ancestors))
        raised = [dense(self._propagate(self.bounds.hide(one, rows)[0])) for one in sources]
        at, terms, n_levels = cells.row_numbers(), cells.indices, self.axis.levels.max() + 1
        depths = np.zeros((len(masks), len(final)), np.int64)
        np.maximum.at(depths, (np.argmax(masks, axis=0)[terms], at), self.axis.levels[terms])
        support = np.array([(kept & (scores > 0)).sum(0) for scores in raised])
        columns = [
            cells.values,
            *(np.where(scores[at, terms] > 0, scores[at, terms], -0.01) for scores in raised),
        ]
        numbers = np.column_stack([terms, np.rint(100 * np.transpose(columns))]).astype(np.int64)
        numbers, room = numbers[np.lexsort((-cells.values, at))], self.terms_each(len(sources))
        ends = cells.indptr[: max(MOST_PROTEINS - rows.start + 1, 0)].tolist()
        compared, both, first = self._agreement(raised, least)
        return Profile(
            int(kept.any(1).sum()),
            kept.sum(0),
            np.array([np.bincount(depth, minlength=n_levels) for depth in depths]),
            np.array([mask[terms].sum() for mask in masks]),
            np.array([support[:, mask].sum(1) for mask in masks]),
            *(compared, both, first),
            *self._removed(np.fmax.reduce(sources), rows),
            [[b - a, *numbers[a:b][:room].ravel().tolist()] for a, b in pairwise(ends)],
        )

    def _agreement(self, raised: Sequence[np.ndarray], least: np.ndarray) -> np.ndarray:
        found = np.zeros((3, len(self._namespaces), len(raised), len(raised)), np.int64)
        for at, mask in enumerate(self._namespaces if len(raised) > 1 else ()):
            parts = [scores[:, mask] for scores in raised]
            seen, kept = [part.any(1) for part in parts], [part >= least[mask] for part in parts]
            for a, b in np.ndindex(len(parts), len(parts)):
                sets = seen[a] & seen[b], kept[a] & kept[b], kept[a][seen[b]]
                found[:, at, a, b] = list(map(np.count_nonzero, sets))
        return found

    def _removed(self, flat: np.ndarray, rows: range) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        known = [bound for bound in self.bounds.kinds if bound.score == 1]
        counts, example = np.zeros((2, len(self.removing), len(self.axis)), np.int64)
        affected = np.zeros(len(self.removing), np.int64)
        for number, bound in enumerate(self.removing):
            at, terms = Bounds(self.axis, [bound, *known]).removed(flat, rows)
            counts[number] = np.bincount(terms, minlength=len(self.axis))
            example[number, terms], affected[number] = rows.start + at, len(np.unique(at))
        return counts, example, affected
