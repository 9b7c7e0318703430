"""Votes of the training proteins that are like a protein, by alignment or by embedding."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

Floats = NDArray[np.float32]


@dataclass(frozen=True)
class Neighbors:
    """For each query protein, the training proteins that are like it.

    Both matrices are queries × training proteins, and list the same cells. For alignments,
    `weights` are bit scores and `similarity` is identity times coverage: the identical residues
    over the length of the longer protein. For embeddings, `similarity` is the cosine.
    """

    weights: sparse.csr_array
    similarity: sparse.csr_array

    @classmethod
    def from_pairs(
        cls,
        queries: NDArray[np.integer],
        subjects: NDArray[np.integer],
        weights: Floats,
        similarity: Floats,
        shape: tuple[int, int],
    ) -> Neighbors:
        """Build it from (query, training protein) pairs, none of which may come twice."""
        at = queries.astype(np.int32), subjects.astype(np.int32)
        return cls(*(sparse.csr_array((one, at), shape, "f4") for one in (weights, similarity)))

    @classmethod
    def joined(cls, parts: list[Neighbors]) -> Neighbors:
        """Stack the queries of several searches in the same training proteins."""
        weights = sparse.vstack([one.weights for one in parts], "csr")
        return cls(weights, sparse.vstack([one.similarity for one in parts], "csr"))

    def take(self, rows: slice | NDArray[np.intp]) -> Neighbors:
        return Neighbors(self.weights[rows], self.similarity[rows])

    def without_own(self, of_queries: NDArray[np.intp], of_subjects: NDArray[np.intp]) -> Neighbors:
        """Drop a query's hits on its own sequence. Equal sequences are given equal numbers."""
        pairs = self.weights.tocoo()
        return self.keep(of_queries[pairs.row] != of_subjects[pairs.col])

    def keep(self, is_kept: NDArray[np.bool_]) -> Neighbors:
        """Keep the pairs of a mask, which is in the order of the matrices' cells."""
        pairs, similarity = self.weights.tocoo(), self.similarity.data[is_kept]
        queries, subjects, weights = pairs.row[is_kept], pairs.col[is_kept], pairs.data[is_kept]
        return Neighbors.from_pairs(queries, subjects, weights, similarity, pairs.shape)

    def weighted(self, power: float) -> sparse.csr_array:
        """The weights times a power of the similarity."""
        weights = self.weights.copy()
        weights.data *= self.similarity.data**power
        return weights


def nearest_by_cosine(
    queries: Floats, training: Floats, n_nearest: int, sharpness: float
) -> Neighbors:
    """The nearest neighbours of unit vectors, weighted by exp(`sharpness` × (cosine - 1))."""
    cosines = queries @ training.T
    n_nearest = min(n_nearest, len(training))
    nearest = np.argpartition(cosines, -n_nearest, axis=1)[:, -n_nearest:]
    found = np.take_along_axis(cosines, nearest, axis=1).ravel()
    rows, weights = np.repeat(np.arange(len(queries)), n_nearest), np.exp(sharpness * (found - 1))
    return Neighbors.from_pairs(rows, nearest.ravel(), weights, found, cosines.shape)


def vote(
    weights: sparse.csr_array,
    labels: sparse.csr_array,
    annotated: NDArray[np.bool_],
    namespace_of: NDArray[np.integer],
    abstentions: float = 0.0,
) -> sparse.csr_array:
    """queries × terms: the share, by weight, of a query's neighbours that have each term.

    A neighbour votes only in the namespaces in which it is `annotated` (training proteins ×
    namespaces). `abstentions` is a weight that votes for nothing, so weak evidence scores low.
    """
    totals = weights @ annotated.astype(np.float32) + np.float32(abstentions)
    shares = sparse.csr_array(weights @ labels)
    rows = np.repeat(np.arange(shares.shape[0]), np.diff(shares.indptr))
    shares.data = np.minimum(shares.data / totals[rows, namespace_of[shares.indices]], 1)
    return shares
