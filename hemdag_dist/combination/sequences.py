"""The sources of scores in the predictor from sequences.

Every source gives the chance of a term among the proteins that are annotated in its namespace,
since a protein without annotations there says nothing against a term.
"""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.base import clone

from hemdag_dist.blocks import Block, SparseBlock, Tasks
from hemdag_dist.combination.rules import namespace_numbers
from hemdag_dist.features.chain import Chain
from hemdag_dist.features.induction import EEFI
from hemdag_dist.learning.estimator import Examples, Learner
from hemdag_dist.learning.homology import Floats, Neighbors, nearest_by_cosine, vote
from hemdag_dist.learning.mlp import MultiLabelMLP
from hemdag_dist.learning.ridge import KernelRidge
from hemdag_dist.ontology import Dag

Rows = NDArray[np.intp]

# A saved combination is fitted to the sources as these numbers make them, so a change to one of
# them needs a new version of the model format.
LEAST_SCORE = 0.02  # a source lists no lower one
# For each vote of the hits: the power of identity × coverage by which a bit score is multiplied,
# and the weight that abstains.
HOMOLOGY_VOTES = {"homology": (0.5, 30.0), "close-homology": (3.0, 3.0)}
N_NEAREST, SHARPNESS = 40, 10.0

LEAST_IN_TAXON = 20  # proteins; also the weight of the overall frequency in a taxon's own
MOST_LEARNED_TERMS = 1024  # in a namespace; the votes cover the rarer ones
LEAST_EXAMPLES = 10
INDUCED = "eefi"
LEARNERS: dict[str, tuple[Chain, Learner]] = {
    "mlp": (Chain(), MultiLabelMLP((512,), dropout=0.3, noise=0.1, epochs=20, rate=0.005)),
    "kernel-ridge": (Chain(), KernelRidge(0.3, 2.0, "gaussian", "common", n_landmarks=4000)),
    INDUCED: (
        Chain(EEFI(n_trees=30, leaf_size=10, n_neighbors=10)),
        KernelRidge(0.3, scale="common", n_landmarks=1500),
    ),
}


@dataclass(frozen=True)
class Queries:
    """The hits, lengths, taxa and embeddings of the proteins that are to be scored."""

    hits: Neighbors
    lengths: NDArray[np.int64]
    taxa: NDArray[np.int64]
    embeddings: Floats | None = None


@dataclass(frozen=True, eq=False)
class TrainingProteins:
    """Annotated proteins. `labels` is proteins × the terms of `axis`, propagated."""

    axis: Dag
    ids: NDArray[np.object_]
    residues: NDArray[np.uint8]  # the sequences, a line each
    taxa: NDArray[np.int64]  # 0 where it is not known
    labels: sparse.csr_array

    def sequences(self) -> list[str]:
        return self.residues.tobytes().decode().split("\n")

    @cached_property
    def namespace_of(self) -> NDArray[np.uint32]:
        return namespace_numbers(self.axis)

    @cached_property
    def annotated(self) -> NDArray[np.bool_]:
        """Whether a protein has any term in a namespace: proteins × namespaces."""
        return self.labels @ (self.namespace_of[:, None] == np.unique(self.namespace_of))

    @cached_property
    def _float_labels(self) -> sparse.csr_array:
        return self.labels.astype(np.float32)

    def vote(self, weights: sparse.csr_array, abstentions: float = 0.0) -> sparse.csr_array:
        return vote(weights, self._float_labels, self.annotated, self.namespace_of, abstentions)

    def vote_by_homology(self, hits: Neighbors) -> dict[str, sparse.csr_array]:
        return {
            name: drop_low_scores(self.vote(hits.weighted(power), abstentions))
            for name, (power, abstentions) in HOMOLOGY_VOTES.items()
        }

    def compute_covariates(self, hits: Neighbors) -> Floats:
        """How far the hits can be trusted: their best similarity and total weight, by namespace."""
        columns = []
        for is_annotated in self.annotated.T:
            best = (hits.similarity * is_annotated).tocsr().max(axis=1).toarray()
            columns += [best, np.log1p(hits.weights @ is_annotated.astype(np.float32))]
        return np.column_stack(columns).astype(np.float32)

    def frequencies(self, rows: Rows, prior: Floats | None = None) -> Floats:
        """Each term's share of these proteins, drawn towards `prior` if they are few."""
        counts, totals = self.labels[rows].sum(0), self.annotated[rows].sum(0)[self.namespace_of]
        if prior is not None:
            counts, totals = counts + LEAST_IN_TAXON * prior, totals + LEAST_IN_TAXON
        return (counts / np.maximum(totals, 1)).astype(np.float32)


@dataclass(frozen=True, eq=False)
class TaxonFrequencies:
    """How common each term is in each well-annotated taxon; the last row is for any other."""

    taxa: NDArray[np.int64]
    frequencies: sparse.csr_array

    @classmethod
    def fit(cls, training: TrainingProteins, rows: Rows) -> TaxonFrequencies:
        taxa, counts = np.unique(training.taxa[rows], return_counts=True)
        taxa, overall = taxa[(counts >= LEAST_IN_TAXON) & (taxa > 0)], training.frequencies(rows)
        own = [training.frequencies(rows[training.taxa[rows] == one], overall) for one in taxa]
        return cls(taxa, drop_low_scores(np.array([*own, overall])))

    def __call__(self, taxa: NDArray[np.int64]) -> sparse.csr_array:
        places = np.searchsorted(self.taxa, taxa)
        return self.frequencies[np.where(np.isin(taxa, self.taxa), places, len(self.taxa))]


@dataclass(frozen=True, eq=False)
class EmbeddingSpace:
    """The training proteins' embeddings, whitened and of length 1.

    A few directions hold most of the variance of raw embeddings, and would decide every distance.
    """

    centre: Floats
    whitening: Floats
    rows: Rows  # among the training proteins
    points: Floats

    @classmethod
    def fit(cls, embeddings: Floats, rows: Rows) -> EmbeddingSpace:
        variances, directions = np.linalg.eigh(np.cov(embeddings.T))
        whitening = directions / np.sqrt(variances + 0.05 * variances.mean() + 1e-12)
        space = cls(embeddings.mean(0), whitening.astype(np.float32), rows, embeddings)
        return replace(space, points=space.place(embeddings))

    def place(self, embeddings: Floats) -> Floats:
        points = (embeddings - self.centre) @ self.whitening
        return points / np.maximum(np.linalg.norm(points, axis=1, keepdims=True), 1e-12)

    def nearest(self, points: Floats, n_training: int) -> Neighbors:
        found = nearest_by_cosine(points, self.points, N_NEAREST, SHARPNESS)
        pairs, shape = found.weights.tocoo(), (len(points), n_training)
        subjects, cosines = self.rows[pairs.col], found.similarity.data
        return Neighbors.from_pairs(pairs.row, subjects, pairs.data, cosines, shape)


@dataclass(frozen=True, eq=False)
class NamespaceLearner:
    """A fitted learner for the commonest terms of one namespace."""

    terms: Rows
    chain: Chain
    learner: Learner


def fit_learners(
    name: str,
    training: TrainingProteins,
    space: EmbeddingSpace,
    min_positives: int,
    seed: int,
    tasks: Tasks,
) -> Iterator[NamespaceLearner]:
    """The learner `LEARNERS[name]`, for each namespace that has terms to learn."""
    steps, unfitted = LEARNERS[name]
    if steps.induction is not None:
        steps = Chain(clone(steps.induction).set_params(random_state=seed))
    for namespace, is_annotated in enumerate(training.annotated[space.rows].T):
        labels = training.labels[space.rows[is_annotated]]
        counts = labels.sum(0) * (training.namespace_of == namespace) * ~training.axis.is_root
        commonest = np.argsort(-counts, kind="stable")[:MOST_LEARNED_TERMS]
        terms = np.sort(commonest[counts[commonest] >= min_positives])
        if len(terms) and is_annotated.sum() >= LEAST_EXAMPLES:
            targets = sparse.csr_array(labels[:, terms], dtype=np.float32).sorted_indices()
            examples = Examples(space.points[is_annotated], targets)
            chain, learner = steps.fitted(examples, tasks), clone(unfitted)
            learner.set_params(random_state=seed).learn(chain.for_learner(examples, tasks), tasks)
            yield NamespaceLearner(terms, chain, learner)


@dataclass(frozen=True, eq=False)
class SequenceSources:
    """The fitted sources of flat scores. Without embeddings, there is no `space` or learner."""

    training: TrainingProteins
    by_taxon: TaxonFrequencies
    space: EmbeddingSpace | None
    learners: dict[str, list[NamespaceLearner]]

    def names(self) -> list[str]:
        neighbors = [] if self.space is None else ["neighbors"]
        return [*HOMOLOGY_VOTES, "frequency", *neighbors, *self.learners]

    def scores(self, queries: Queries) -> dict[str, sparse.csr_array]:
        """Each source's scores under the prior, proteins × terms, from all hits and neighbours."""
        training = self.training
        by_source = training.vote_by_homology(queries.hits)
        by_source |= {"frequency": self.by_taxon(queries.taxa)}
        if self.space is not None and queries.embeddings is not None:
            points = self.space.place(queries.embeddings)
            nearest = self.space.nearest(points, len(training.ids))
            by_source["neighbors"] = drop_low_scores(training.vote(nearest.weights))
            by_source |= self.apply_learners(points)
        return by_source

    def apply_learners(self, points: Floats) -> dict[str, sparse.csr_array]:
        return {name: self._learned(parts, points) for name, parts in self.learners.items()}

    def _learned(self, parts: Sequence[NamespaceLearner], points: Floats) -> sparse.csr_array:
        scores = np.zeros((len(points), len(self.training.axis)), np.float32)
        for part in parts:
            scores[:, part.terms] = part.learner.predict_proba(part.chain(points))
        return drop_low_scores(scores)


def as_block(scores: sparse.csr_array) -> SparseBlock:
    """Flat scores, in which a cell that is not listed is not scored."""
    scores = scores.sorted_indices()
    indptr, indices = scores.indptr.astype(np.int64), scores.indices.astype(np.uint32)
    return SparseBlock(indptr, indices, scores.data, scores.shape[1])


def as_csr(block: Block) -> sparse.csr_array:
    """The listed cells of a combination of sparse sources, which is sparse too."""
    assert isinstance(block, SparseBlock)
    return sparse.csr_array((block.values, block.indices, block.indptr), block.shape)


def drop_low_scores(scores: Floats | sparse.csr_array) -> sparse.csr_array:
    if isinstance(scores, np.ndarray):
        return sparse.csr_array(scores * (scores >= LEAST_SCORE))
    scores.data[scores.data < LEAST_SCORE] = 0
    scores.eliminate_zeros()
    return scores


def number_sequences(sequences: Sequence[str]) -> Rows:
    """Equal numbers for equal sequences, in an order that is random and yet fixed by them alone."""
    digests = [hashlib.sha1(one.encode()).hexdigest() for one in sequences]
    return np.unique(digests, return_inverse=True)[1]
