"""Annotations: the terms that each protein has, closed under the true path rule."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from operator import add
from typing import Self

import numpy as np
from scipy import sparse

from hemdag_dist.ontology.dag import Dag
from hemdag_dist.ontology.ids import Resolution, namespaces_of
from hemdag_dist.ontology.proteins import match_proteins


@dataclass(frozen=True)
class LabelCounts:
    """All that metrics need of proteins without scores. The counts of disjoint proteins add up."""

    with_term: np.ndarray  # n_terms
    with_parents: np.ndarray  # n_terms: the proteins that have all of a term's parents
    in_namespace: Counter[str]
    n_annotated: int  # with a term below a root

    @classmethod
    def of(cls, dag: Dag, labels: sparse.csr_array, counted: np.ndarray | bool = True) -> Self:
        """`counted` is a mask of the terms that put a protein in their namespace."""
        parts = (labels[first : first + 2048] for first in range(0, labels.shape[0], 2048))
        with_parents = sum((_with_parents(dag, part) for part in parts), np.zeros(len(dag), int))
        namespaces = namespaces_of(dag).items()
        sizes = {name: int((labels @ (terms & counted)).sum()) for name, terms in namespaces}
        with_term = np.bincount(labels.indices, minlength=len(dag))
        return cls(with_term, with_parents, Counter(sizes), int((labels @ ~dag.is_root).sum()))

    def scale(self, fraction: float) -> Self:
        """The expected counts in a random sample of this `fraction` of the proteins."""
        with_term = np.round(fraction * self.with_term).astype(int)
        with_parents = np.round(fraction * self.with_parents).astype(int)
        sizes = Counter({name: round(fraction * n) for name, n in self.in_namespace.items()})
        return type(self)(with_term, with_parents, sizes, round(fraction * self.n_annotated))

    def __add__(self, other: Self) -> Self:
        return type(self)(*map(add, vars(self).values(), vars(other).values(), strict=False))


def _with_parents(dag: Dag, labels: sparse.csr_array) -> np.ndarray:
    """For each term, how many proteins have all its parents; 0 for a root."""
    (rows, terms), n_words = labels.nonzero(), -(-labels.shape[0] // 64)
    bits = np.zeros((len(dag), n_words), np.uint64)  # a bit for each protein that has the term
    np.add.at(bits.ravel(), terms * n_words + rows // 64, 1 << (rows % 64).astype(np.uint64))
    parents, n_parents = dag.parents, dag.parents.sizes()
    held = np.zeros_like(bits)
    for nth in range(n_parents.max(initial=0)):
        children = np.flatnonzero(n_parents > nth)
        of_parent = bits[parents.indices[parents.indptr[children] + nth]]
        held[children] = held[children] & of_parent if nth else of_parent
    return np.bitwise_count(held).sum(1, int)


@dataclass(frozen=True)
class Annotations:
    """The terms that each protein has, closed under the true path rule.

    `labels` is CSR of bool, n_proteins × all terms of `dag`, propagated. A row may be empty.
    """

    dag: Dag
    proteins: Sequence[str]
    labels: sparse.csr_array
    # Of annotations that were read: the fate of their term ids, their formats, and their counts.
    ids: Resolution = field(default=Resolution(np.empty(0, np.int64)), kw_only=True)
    formats: Sequence[str] = field(default=(), kw_only=True)
    counts: Mapping[str, object] = field(default_factory=dict, kw_only=True)
    # Of annotated proteins that have no row here, if they were counted.
    others: LabelCounts | None = field(default=None, kw_only=True)

    def summary(self) -> dict[str, object]:
        consider = {"consider": self.ids.consider} if self.ids.consider else {}
        return {**self.counts, "ids": self.ids.summary(), **consider}

    def take(self, rows: np.ndarray) -> Self:
        """The annotations of only these proteins, by number."""
        proteins = [self.proteins[row] for row in rows.tolist()]
        return replace(self, proteins=proteins, labels=self.labels[rows])

    def labels_for(self, proteins: Sequence[str]) -> sparse.csr_array:
        """A row for each of `proteins`, empty for one that is not annotated."""
        rows = np.full(len(proteins), len(self.proteins))
        shared, found = match_proteins(proteins, self.proteins)
        rows[shared] = found
        empty = sparse.csr_array((1, self.labels.shape[1]), dtype=np.bool_)
        return sparse.vstack([self.labels, empty], "csr")[rows]

    def for_proteins(self, proteins: Sequence[str]) -> Self:
        """The same with exactly these proteins, in this order."""
        return replace(self, proteins=proteins, labels=self.labels_for(proteins))

    def information_accretion(self) -> np.ndarray:
        """log2((1 + proteins with all of a term's parents) / (1 + proteins with the term))."""
        counts = LabelCounts.of(self.dag, self.labels)
        counts = counts + self.others if self.others else counts
        ratios = (1 + counts.with_parents) / (1 + counts.with_term)
        return np.where(self.dag.is_root, 0.0, np.log2(ratios))


def propagated(dag: Dag, labels: sparse.sparray) -> sparse.csr_array:
    """Labels on the terms of `dag`, with every ancestor added."""
    ancestors, shape = dag.ancestors, (len(dag), len(dag))
    ones = np.ones(len(ancestors.indices), np.bool_)
    labels = sparse.csr_array(labels, dtype=np.bool_)
    return labels + labels @ sparse.csr_array((ones, ancestors.indices, ancestors.indptr), shape)
