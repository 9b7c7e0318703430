"""Several sources on the same cells, and the rules that combine them without any truth."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from hemdag_dist.blocks import Block, SparseBlock, dense
from hemdag_dist.correction import Corrector, Settings
from hemdag_dist.correction.bounds import Bounds
from hemdag_dist.errors import InputError, unknown_choice
from hemdag_dist.kernels.combination import (
    MAXIMUM,
    MEAN,
    NOISY_OR,
    merge_rows,
    place_scores,
    pool_scores,
)
from hemdag_dist.kernels.jit import read_only
from hemdag_dist.ontology import Dag
from hemdag_dist.ontology.ids import namespaces_of

RULES = {"mean": MEAN, "max": MAXIMUM, "noisy-or": NOISY_OR}


def namespace_numbers(axis: Dag) -> np.ndarray:
    """For each term, the place of its namespace in `namespaces_of(axis)`."""
    return np.argmax(list(namespaces_of(axis).values()), axis=0).astype(np.uint32)


@dataclass(frozen=True)
class Support:
    """What every source says of a block of proteins: propagated scores, on the same cells.

    The cells are CSR, and hold each one's ancestors. A source that leaves a cell out has 0 there.
    """

    indptr: np.ndarray
    terms: np.ndarray
    scores: np.ndarray  # n_sources × n_cells
    seen: np.ndarray  # n_proteins × n_namespaces × n_sources: whether the source had a say
    n_terms: int
    is_dense: bool = False  # whether the cells are all of them, and results are to be dense

    def row_numbers(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.seen), dtype=np.uint32), np.diff(self.indptr))

    def block(self, values: np.ndarray) -> Block:
        """The block that has these values in the cells, and 0 elsewhere."""
        if self.is_dense:
            return values.reshape(len(self.seen), self.n_terms)
        return SparseBlock(self.indptr, self.terms, values, self.n_terms, absent=0.0)

    def supported_rows(self, rows: np.ndarray) -> Support:
        """Only these rows, and of their cells only those that some source scores above 0."""
        sizes = np.diff(self.indptr)[rows]
        ends = sizes.cumsum()
        cells = np.arange(sizes.sum()) + np.repeat(self.indptr[rows + 1] - ends, sizes)
        scores = self.scores.take(cells, axis=1)
        kept = np.flatnonzero(scores.any(axis=0))
        indptr, terms = np.searchsorted(kept, np.append(0, ends)), self.terms[cells[kept]]
        return Support(indptr, terms, scores.take(kept, axis=1), self.seen[rows], self.n_terms)

    def with_cells_for(self, terms: np.ndarray) -> Support:
        """With a cell for each of these terms in every row."""
        return gather([self.block(one) for one in self.scores], self.seen, terms)

    @classmethod
    def concatenate(cls, parts: Sequence[Support]) -> Support:
        sizes = np.concatenate([np.diff(one.indptr) for one in parts])
        terms = np.hstack([one.terms for one in parts])
        scores = np.hstack([one.scores for one in parts])
        seen = np.concatenate([one.seen for one in parts])
        return cls(np.append(0, sizes.cumsum()), terms, scores, seen, parts[0].n_terms)

    def without(self, source: int) -> Support:
        scores, seen = np.delete(self.scores, source, 0), np.delete(self.seen, source, 2)
        return replace(self, scores=scores, seen=seen)


class Propagator:
    """Turns the sources' flat blocks, whose columns are `axis.terms`, into their `Support`.

    A source has seen a protein in a namespace if it has any score for it there, be that 0. Networks
    with a prior are fitted to another rule, which `covers` (n_namespaces × n_sources) selects: a
    score anywhere counts in each namespace that the source covers.
    """

    def __init__(
        self, axis: Dag, covers: np.ndarray | None = None, bounds: Bounds | None = None
    ) -> None:
        self.bounds = bounds or Bounds(axis)
        self._propagate = Corrector(axis, Settings("max"))
        self._covers, self._namespace_of = covers, namespace_numbers(axis)

    def __call__(
        self, sources: Sequence[Block], rows: range, always: np.ndarray | None = None
    ) -> tuple[Support, Counter[str]]:
        """With the counts of the scores that bounds removed, and which so lend no support.

        The terms `always`, which include their ancestors, get a cell for every protein.
        """
        seen = np.stack(
            [find_scored_namespaces(block, self._namespace_of) for block in sources], -1
        )
        if self._covers is not None:
            seen = seen.any(axis=1, keepdims=True) & self._covers
        propagated, counts = [], Counter[str]()
        for source in sources:
            allowed, removed = self.bounds.hide(source, rows)
            propagated.append(self._propagate(allowed))
            counts.update(removed)
        return gather(propagated, seen, always), counts


def find_scored_namespaces(block: Block, namespace_of: np.ndarray) -> np.ndarray:
    """n_proteins × n_namespaces: whether the row has any score in the namespace."""
    namespaces = range(namespace_of.max() + 1)
    if not isinstance(block, SparseBlock):
        is_scored = ~np.isnan(block)
        return np.column_stack([(is_scored & (namespace_of == n)).any(1) for n in namespaces])
    is_scored = np.zeros((block.shape[0], len(namespaces)), bool)
    is_scored[block.row_numbers(), namespace_of.take(block.indices)] = True
    return is_scored


def cover_all_namespaces(axis: Dag) -> np.ndarray:
    """The `covers` of sources that all predict every namespace."""
    return np.ones((len(namespaces_of(axis)), 1), bool)


def gather(blocks: Sequence[Block], seen: np.ndarray, always: np.ndarray | None = None) -> Support:
    """Put blocks that are already propagated on the union of their cells."""
    n_proteins, n_terms = blocks[0].shape
    sparse = [one for one in blocks if isinstance(one, SparseBlock)]
    if len(sparse) < len(blocks):
        scores = np.stack([dense(one).reshape(-1) for one in blocks])
        return Support(*_in_every_row(np.arange(n_terms), n_proteins), scores, seen, n_terms, True)
    indptr, terms = _in_every_row(np.arange(0) if always is None else always, n_proteins)
    for block in sparse:
        merged = np.zeros_like(indptr), np.empty(len(terms) + len(block.indices), np.uint32)
        own = read_only(block.indptr), read_only(block.indices)
        merge_rows(read_only(indptr), read_only(terms), *own, *merged)
        indptr, terms = merged[0], merged[1][: merged[0][-1]]
    scores = np.empty((len(sparse), len(terms)), sparse[0].dtype)
    for block, out in zip(sparse, scores, strict=True):
        cells = read_only(block.indptr), read_only(block.indices), read_only(block.values)
        place_scores(*cells, read_only(indptr), read_only(terms), n_terms, out)
    return Support(indptr, terms, scores, seen, n_terms)


def _in_every_row(terms: np.ndarray, n_proteins: int) -> tuple[np.ndarray, np.ndarray]:
    return np.arange(n_proteins + 1) * len(terms), np.tile(terms.astype(np.uint32), n_proteins)


@dataclass(frozen=True)
class PlainRule:
    """The weighted mean, maximum or noisy-or of the sources.

    The mean is over the sources that have seen the protein in the namespace. For the other two, a
    weight is the most that a source can give: its scores are multiplied by it.
    """

    name: str = "mean"
    weights: tuple[float, ...] | None = None

    def __post_init__(self) -> None:
        if self.name not in RULES:
            raise unknown_choice("rule", self.name, RULES)
        for weight in self.weights or ():
            if not (math.isfinite(weight) and weight > 0):
                raise InputError(
                    f"a weight is {weight:g}; each must be above 0. Or leave that source out"
                )
            if weight > 1 and self.name != "mean":
                raise InputError(
                    f"a weight is {weight:g}; the rule {self.name} multiplies a source's scores by "
                    "its weight, which must therefore be at most 1"
                )

    def weights_for(self, n_sources: int) -> np.ndarray:
        weights = np.ones(n_sources) if self.weights is None else np.array(self.weights, float)
        if len(weights) != n_sources:
            raise InputError(
                f"there are {len(weights)} weights for {n_sources} sources: give one for each, "
                "in their order"
            )
        return weights / weights.max() if self.name == "mean" else weights

    def pool(self, support: Support, namespace_of: np.ndarray) -> np.ndarray:
        """A score for each cell. They are consistent, because the sources' are."""
        weights = self.weights_for(len(support.scores))
        # Summed in the kernel's order, so that sources that all say 1 give exactly 1.
        divisors = np.cumsum(support.seen * weights, axis=2)[..., -1]
        divisors = np.where(divisors > 0, divisors, 1.0)
        out = np.empty(len(support.terms), support.scores.dtype)
        given = support.indptr, support.terms, support.scores, weights, namespace_of, divisors
        pool_scores(RULES[self.name], *map(read_only, given), out)  # type: ignore[call-arg]
        return out

    def description(self) -> dict[str, object]:
        return {"rule": self.name} | ({"weights": list(self.weights)} if self.weights else {})


class PlainCombiner:
    """Combines the sources' flat blocks, whose columns are `axis.terms`, by a `PlainRule`.

    The result is consistent and within the bounds. It is sparse if all the sources are.
    """

    def __init__(self, axis: Dag, rule: PlainRule, bounds: Bounds | None = None) -> None:
        self.propagate = Propagator(axis, bounds=bounds)
        self._rule, self._namespace_of = rule, namespace_numbers(axis)

    def with_counts(self, sources: Sequence[Block], rows: range) -> tuple[Block, Counter[str]]:
        """The block of `rows`, and the counts of what the bounds changed."""
        support, counts = self.propagate(sources, rows)
        pooled = support.block(self._rule.pool(support, self._namespace_of))
        combined, more = self.propagate.bounds.clamp(pooled, rows)
        return combined, counts + more
