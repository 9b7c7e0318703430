"""What a correction changed, as a reduction over blocks."""

from dataclasses import dataclass

import numpy as np

from hemdag_dist.kernels.changes import tally_moves, violations_by_child
from hemdag_dist.kernels.jit import read_only
from hemdag_dist.ontology import Dag

BINS = 100
MOST_CHANGED = 6


@dataclass(frozen=True)
class ChangedProtein:
    """One protein's flat and corrected scores, and how far they moved in all."""

    moved: float  # the sum over its terms
    row: int
    flat: np.ndarray
    corrected: np.ndarray


@dataclass(frozen=True)
class ScoreChanges:
    """What a correction changed in some proteins: violations, and moves of scores. They add up."""

    before: np.ndarray  # by term: the violations in which it is the child
    after: np.ndarray
    moves: np.ndarray  # a histogram from -1 to 1, of the scores that moved
    kept: int
    filled: int
    most_changed: list[ChangedProtein]

    @classmethod
    def of(
        cls,
        axis: Dag,
        flat: np.ndarray,
        corrected: np.ndarray,
        first: int = 0,
        missing: str = "fill",
    ) -> ScoreChanges:
        """The changes between two dense blocks, whose first row has the number `first`."""
        blocks = read_only(flat), read_only(corrected, flat.dtype)
        unscored = 0.0 if missing == "zero" else np.nan
        before, after = (violations_by_child(block, *axis.children, unscored) for block in blocks)
        moves, by_row = np.zeros(BINS, np.int64), np.zeros(len(flat))
        kept, filled = tally_moves(*blocks, moves, by_row)
        changed = [
            ChangedProtein(by_row[at], first + at, flat[at].copy(), corrected[at].copy())
            for at in np.argsort(-by_row, kind="stable")[:MOST_CHANGED].tolist()
            if by_row[at] > 0
        ]
        return cls(before, after, moves, kept, filled, changed)

    def __add__(self, other: ScoreChanges) -> ScoreChanges:
        changed = sorted(self.most_changed + other.most_changed, key=lambda one: -one.moved)
        summed = ("before", "after", "moves", "kept", "filled")
        sums = {name: getattr(self, name) + getattr(other, name) for name in summed}
        return ScoreChanges(**sums, most_changed=changed[:MOST_CHANGED])

    @property
    def lowered(self) -> int:
        return int(self.moves[: BINS // 2].sum())

    @property
    def raised(self) -> int:
        return int(self.moves[BINS // 2 :].sum())
