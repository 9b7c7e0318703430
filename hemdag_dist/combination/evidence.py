"""The evidence about a protein: training proteins that resemble it more than chance explains.

By default the predictor from sequences scores a term only if such a protein has it. Decoys, which
are sequences with their residues shuffled, show what chance gives.
"""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from hemdag_dist.blocks import dense
from hemdag_dist.combination.sequences import (
    EmbeddingSpace,
    Queries,
    SequenceSources,
    TrainingProteins,
    as_block,
    as_csr,
    drop_low_scores,
)
from hemdag_dist.correction import Corrector, Settings
from hemdag_dist.correction.bounds import Bounds
from hemdag_dist.learning.homology import Floats, Neighbors
from hemdag_dist.ontology import Dag
from hemdag_dist.ontology.annotations import propagated

# A saved combination is fitted to the evidence that these limits give.
MAX_E_VALUE = 1e-3
MIN_NEIGHBOR_LENGTH = 40  # of a query; shorter decoys are too few to calibrate the cosine
DECOY_PASS_FRACTION = 0.005  # of the decoys, whose nearest neighbour counts as evidence


@dataclass(frozen=True)
class Evidence:
    """The significant hits and neighbours of a block of queries, which are columns of `voters`.

    A voter is a training protein with only the terms that the query's bounds allow.
    """

    voters: TrainingProteins
    hits: Neighbors
    neighbors: Neighbors | None  # None without embeddings
    points: Floats | None  # the queries, in the embedding space
    is_allowed: NDArray[np.bool_]  # masks × terms
    mask_of_query: np.ndarray

    def compute_scores(self, sources: SequenceSources) -> dict[str, sparse.csr_array]:
        """Each source's scores, queries × terms. A learner scores only terms that have a vote."""
        scores = self.voters.vote_by_homology(self.hits)
        if self.neighbors is not None and self.points is not None:
            scores["neighbors"] = drop_low_scores(self.voters.vote(self.neighbors.weights))
            has_vote = sum(scores.values()) > 0
            for name, learned in sources.apply_learners(self.points).items():
                scores[name] = sparse.csr_array(self.subtract_excluded(learned).multiply(has_vote))
        return scores

    def subtract_excluded(self, learned: sparse.csr_array) -> sparse.csr_array:
        """Learners know no bounds, so a term loses the score of its best excluded descendant."""
        excluded = learned.tocoo(copy=True)
        excluded.data *= ~self.is_allowed[self.mask_of_query[excluded.row], excluded.col]
        excluded.eliminate_zeros()
        if not excluded.nnz:
            return learned
        propagate = Corrector(self.voters.axis, Settings("max"))
        return drop_low_scores(learned - as_csr(propagate(as_block(excluded.tocsr()))))

    def compute_covariates(self) -> Floats:
        """How far the hits and the neighbours can be trusted, queries × covariates."""
        kinds = [self.hits] if self.neighbors is None else [self.hits, self.neighbors]
        return np.hstack([self.voters.compute_covariates(kind) for kind in kinds])


def gather_evidence(
    sources: SequenceSources,
    direct_labels: sparse.csr_array,
    min_cosine: float | None,
    queries: Queries,
    bounds: Bounds,
) -> Evidence:
    """`bounds` has a row for each query. With `min_cosine` None, embeddings are not used.

    Terms that are ruled out are dropped before propagation. Afterwards would be too late: a
    mitochondrial homologue would still put a bacterial protein in a membrane-bounded organelle.
    """
    training, points = sources.training, None
    kinds = [select_significant_hits(queries, len(training.residues))]
    if sources.space is not None and min_cosine is not None and queries.embeddings is not None:
        points = sources.space.place(queries.embeddings)
        nearest = sources.space.nearest(points, len(training.ids))
        is_long = np.repeat(queries.lengths >= MIN_NEIGHBOR_LENGTH, np.diff(nearest.weights.indptr))
        kinds.append(nearest.keep(is_long & (nearest.similarity.data > min_cosine)))
    is_allowed, mask_of_query = _find_allowed_terms(bounds.on(training.axis), len(queries.lengths))
    pairs = [kind.weights.tocoo() for kind in kinds]
    keys = [mask_of_query[coo.row] * len(training.ids) + coo.col for coo in pairs]
    voter_keys = np.unique(np.concatenate([[0], *keys]))  # a matrix needs at least one column
    masks, subjects = np.divmod(voter_keys, len(training.ids))
    labels = direct_labels[subjects].tocoo()
    labels.data &= is_allowed[masks[labels.row], labels.col]
    labels.eliminate_zeros()
    voters = replace(training, ids=training.ids[subjects], labels=propagated(training.axis, labels))
    shape = len(queries.lengths), len(subjects)
    hits, *neighbors = (
        Neighbors.from_pairs(
            coo.row, np.searchsorted(voter_keys, key), coo.data, kind.similarity.data, shape
        )
        for kind, coo, key in zip(kinds, pairs, keys, strict=True)
    )
    return Evidence(
        voters, hits, neighbors[0] if neighbors else None, points, is_allowed, mask_of_query
    )


def select_significant_hits(queries: Queries, database_length: int) -> Neighbors:
    """The hits whose E-value, query length × `database_length` / 2^bits, is within the limit."""
    min_bits = np.log2(queries.lengths * (database_length / MAX_E_VALUE))
    pairs = queries.hits.weights.tocoo()
    return queries.hits.keep(pairs.data >= min_bits[pairs.row])


def _find_allowed_terms(bounds: Bounds, row_count: int) -> tuple[NDArray[np.bool_], np.ndarray]:
    """The distinct masks of the terms that are not ruled out, and each row's index among them."""
    exclusions = Bounds(bounds.axis, [bound for bound in bounds.kinds if bound.score == 0])
    sets = [np.zeros(row_count), *(bound.sets_of(range(row_count)) for bound in exclusions.kinds)]
    _, rows, mask_of_row = np.unique(sets, axis=1, return_index=True, return_inverse=True)
    ones = np.ones((len(rows), len(bounds.axis)), np.float32)
    return dense(exclusions.take(rows).clamp(ones, range(len(rows)))[0]) > 0, mask_of_row


def select_direct_labels(axis: Dag, listed: sparse.csr_array) -> sparse.csr_array:
    """The labels of `listed` that were not merely inherited from a descendant.

    A file may be propagated already. So a term that a listed descendant implies counts as inherited
    if all its parents, roots aside, are listed too.
    """
    parents, children = axis.edges()
    is_inner = ~axis.is_root[parents]
    edges = np.ones(is_inner.sum(), np.int32), (parents[is_inner], children[is_inner])
    to_children = sparse.csr_array(edges, (len(axis), len(axis)))
    to_parents = sparse.csr_array(
        (np.ones(len(parents), bool), (children, parents)), to_children.shape
    )
    cells = listed.multiply(propagated(axis, listed) @ to_parents).tocoo()
    listed_parents = (listed.astype(np.int32) @ to_children)[cells.row, cells.col]
    cells.data &= listed_parents == to_children.sum(0)[cells.col]
    return sparse.csr_array(listed > cells)


def make_decoys(sequences: Sequence[str], count: int, seed: int) -> list[str]:
    """`count` shuffled copies of the first `sequences`, which are used again if they are few."""
    decoys = []
    for index in range(count):
        repeat, row = divmod(index, len(sequences))
        letters = sequences[row].encode()
        rng = np.random.default_rng([seed, repeat, zlib.crc32(letters)])
        decoys.append(rng.permutation(np.frombuffer(letters, np.uint8)).tobytes().decode())
    return decoys


def calibrate_min_cosine(space: EmbeddingSpace, decoy_embeddings: Floats) -> float:
    """The cosine with a training protein that only `DECOY_PASS_FRACTION` of the decoys exceed."""
    cosines = [(space.points @ point).max() for point in space.place(decoy_embeddings)]
    return float(np.quantile(cosines, 1 - DECOY_PASS_FRACTION, method="higher"))
