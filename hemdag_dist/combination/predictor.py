"""The fitted predictor from sequences, as a model file holds it, and its scores for a block."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from hemdag_dist.combination.evidence import Evidence, gather_evidence, select_direct_labels
from hemdag_dist.combination.sequences import HOMOLOGY_VOTES, Queries, SequenceSources
from hemdag_dist.combination.stacking import Stacker, count_inputs
from hemdag_dist.correction.bounds import Bounds
from hemdag_dist.learning.homology import Floats, Neighbors
from hemdag_dist.ontology import Dag


@dataclass(frozen=True, eq=False)
class EvidenceModel:
    """What the default scores need besides the sources."""

    direct_labels: sparse.csr_array  # the training proteins' labels, without inherited ones
    min_cosine: float | None  # above which a neighbour is evidence; None if no neighbour is
    combination: dict[str, np.ndarray]  # the arrays of a `Stacker` without a prior

    @classmethod
    def create_unfitted(cls, sources: SequenceSources) -> EvidenceModel:
        """The plain mean of the hits' votes, which needs neither decoys nor validation."""
        training = sources.training
        direct_labels = select_direct_labels(training.axis, training.labels)
        return cls(direct_labels, None, Stacker({}, {}).to_arrays())


@dataclass(frozen=True, eq=False)
class SequenceModel:
    """The predictor that `hemdag train` fits to a FASTA file."""

    dag: Dag  # the whole ontology
    sources: SequenceSources
    combination: dict[str, np.ndarray]  # the arrays of the `Stacker` with a prior
    embedding: dict[str, str | int | None] | None  # the language model's name, revision and digest
    evidence: EvidenceModel

    def get_stacker(self, prior: bool) -> Stacker:
        return Stacker.from_arrays(self.combination if prior else self.evidence.combination)

    def uses_embeddings(self, prior: bool) -> bool:
        return self.embedding is not None and (prior or self.evidence.min_cosine is not None)

    def get_source_names(self, prior: bool) -> list[str]:
        names = self.sources.names() if prior or self.uses_embeddings(prior) else HOMOLOGY_VOTES
        return [name for name in names if prior or name != "frequency"]

    def gather_evidence(self, queries: Queries, bounds: Bounds) -> Evidence:
        limits = self.evidence.direct_labels, self.evidence.min_cosine
        return gather_evidence(self.sources, *limits, queries, bounds)

    def compute_inputs(
        self, queries: Queries, bounds: Bounds, prior: bool
    ) -> tuple[dict[str, sparse.csr_array], Floats]:
        """The scores by source and the covariates, which `get_stacker(prior)` combines."""
        if prior:
            covariates = self.sources.training.compute_covariates(queries.hits)
            return self.sources.scores(queries), covariates
        evidence = self.gather_evidence(queries, bounds)
        return evidence.compute_scores(self.sources), evidence.compute_covariates()

    def is_valid(self) -> bool:
        """Whether the parts fit together, which the kernels do not check. It may also raise."""
        training, space = self.sources.training, self.sources.space
        empty = sparse.csr_array((1, len(training.ids)), dtype=np.float32)
        embeddings = None if space is None else space.centre[None]
        queries = Queries(Neighbors(empty, empty), np.ones(1, int), training.taxa[:1], embeddings)
        for prior in (False, True):
            scores, covariates = self.compute_inputs(queries, Bounds(training.axis), prior)
            unit_length = count_inputs(len(scores))[0] + covariates.shape[1] + 2
            if any(source.shape != (1, len(training.axis)) for source in scores.values()):
                return False
            networks = self.get_stacker(prior).units.values()
            if any(units.shape[1] != unit_length for units in networks):
                return False
        shape = len(training.sequences()), len(training.axis)
        labels_match = training.labels.shape == self.evidence.direct_labels.shape == shape
        return labels_match and (self.embedding is None) == (space is None)
