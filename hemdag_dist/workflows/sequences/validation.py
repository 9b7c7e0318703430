"""Validating the predictor from sequences: on held-out training proteins, and on decoys."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import sparse

from hemdag_dist.blocks import Plan, Tasks
from hemdag_dist.combination.evidence import calibrate_min_cosine, gather_evidence, make_decoys
from hemdag_dist.combination.fitting import fit_stacker
from hemdag_dist.combination.predictor import SequenceModel
from hemdag_dist.combination.sequences import (
    INDUCED,
    LEARNERS,
    EmbeddingSpace,
    Queries,
    Rows,
    SequenceSources,
    TaxonFrequencies,
    TrainingProteins,
    as_block,
    as_csr,
    fit_learners,
    number_sequences,
)
from hemdag_dist.combination.stacking import StackedCombiner, Stacker
from hemdag_dist.correction.bounds import Bounds
from hemdag_dist.engine import Runner
from hemdag_dist.evaluation import Reference, Rules, evaluate
from hemdag_dist.io.embeddings import EmbeddingModel
from hemdag_dist.io.memory import MemoryMatrix
from hemdag_dist.learning.homology import Floats, Neighbors
from hemdag_dist.workflows.sequences.inputs import SMALLEST_BLOCK, find_hits

MOST_HELD_OUT = 6000
N_FOLDS = 3  # no fold holds out more than this part of the proteins
ORPHANS = 20  # at least one in so many held-out proteins has no hits
LEAST_GAIN = 0.002  # in mean Fmax, for which EEFI is kept
BLOCK = 512
COMBINED, WITH_PRIOR = "combined", "combined, with --prior"
MIN_DECOYS, MAX_DECOYS = 600, 1500  # a third of them test the model, and the others calibrate it
DECOY_SCORE = 0.3  # from which a decoy's term counts as a false annotation

Figures = dict[str, dict[str, float]]  # Fmax, by source and namespace

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class HeldOutScores:
    """The sources' scores for training proteins whose labels none of them has seen."""

    training: TrainingProteins
    rows: Rows
    scores: Mapping[str, sparse.csr_array]
    covariates: Floats
    seed: int
    prior: bool

    def only(self, names: Sequence[str]) -> HeldOutScores:
        return replace(self, scores={name: self.scores[name] for name in names})

    def fit(self, used: Rows | slice = slice(None)) -> Stacker:
        """The combination, from these of the held-out proteins."""
        training = self.training
        sources = [as_block(matrix[used]) for matrix in self.scores.values()]
        others = np.setdiff1d(np.arange(len(training.ids)), self.rows)
        # Frequencies must not count the proteins that the combination learns from.
        frequencies = training.frequencies(others) if len(others) > len(self.rows) else None
        labels, covariates = training.labels[self.rows[used]], self.covariates[used]
        return fit_stacker(
            training.axis, sources, labels, covariates, frequencies, self.seed, self.prior
        )

    def combined(self) -> sparse.csr_array:
        """Each protein's score by a combination that was fitted without it."""
        parts, folds = [], np.array_split(np.arange(len(self.rows)), N_FOLDS)
        for fold in folds:
            model = self.fit(np.setdiff1d(np.arange(len(self.rows)), fold))
            sources = [as_block(matrix[fold]) for matrix in self.scores.values()]
            combine = StackedCombiner(self.training.axis, model)
            parts.append(as_csr(combine(sources, self.covariates[fold])))
        return sparse.vstack(parts, "csr")

    def fmax(self, predictions: Mapping[str, sparse.csr_array]) -> Figures:
        """The Fmax of each prediction for the held-out proteins; without roots, as in CAFA."""
        axis, ids = self.training.axis, self.training.ids[self.rows].tolist()
        truth, terms = Reference(axis, ids, self.training.labels[self.rows]), axis.terms.tolist()
        figures: Figures = {name: {} for name in predictions}
        for name, scores in predictions.items():
            if scores.nnz:
                matrix = {name: MemoryMatrix(name, ids, terms, as_block(scores))}
                for result in evaluate(matrix, truth, Rules(roots=False), lambda _: BLOCK):
                    figures[name][result.namespace] = round(result.record()["fmax"], 4)
        return figures


@dataclass(frozen=True)
class TrainingData:
    """The training proteins, with the embeddings of those among them that have any."""

    proteins: TrainingProteins
    direct_labels: sparse.csr_array
    bounds: Bounds  # by the taxa in the headers
    embedded: Rows  # without embeddings, all rows
    embeddings: Floats | None
    lengths: np.ndarray
    min_positives: int
    seed: int

    def fit_sources(
        self, learners: Sequence[str], tasks: Tasks, without: Rows | None = None
    ) -> SequenceSources:
        rows = np.setdiff1d(np.arange(len(self.proteins.ids)), [] if without is None else without)
        by_taxon = TaxonFrequencies.fit(self.proteins, rows)
        if self.embeddings is None:
            return SequenceSources(self.proteins, by_taxon, None, {})
        is_used = np.isin(self.embedded, rows)
        space, fitted = EmbeddingSpace.fit(self.embeddings[is_used], self.embedded[is_used]), {}
        for name in learners:
            log.info(f"Fitting {name} to {is_used.sum():,} proteins")
            arguments = self.proteins, space, self.min_positives, self.seed, tasks
            fitted[name] = list(fit_learners(name, *arguments))
        return SequenceSources(self.proteins, by_taxon, space, fitted)

    def queries(self, rows: Rows, hits: Neighbors) -> Queries:
        indices = np.searchsorted(self.embedded, rows)
        embeddings = None if self.embeddings is None else self.embeddings[indices]
        return Queries(hits, self.lengths[rows], self.proteins.taxa[rows], embeddings)


@dataclass(frozen=True)
class Decoys:
    """Shuffled validation sequences. Those that test a model took no part in its calibration."""

    calibration_embeddings: Floats | None
    test_queries: Queries

    def calibrate(self, sources: SequenceSources) -> float | None:
        """The `min_cosine` of these sources; None without embeddings."""
        if sources.space is None or self.calibration_embeddings is None:
            return None
        return calibrate_min_cosine(sources.space, self.calibration_embeddings)

    def count_annotated(self, model: SequenceModel) -> dict[str, int]:
        """The test decoys, and how many of them get a term of `DECOY_SCORE` or more."""
        axis = model.sources.training.axis
        scores, covariates = model.compute_inputs(self.test_queries, Bounds(axis), prior=False)
        combine = StackedCombiner(axis, model.get_stacker(prior=False))
        combined = as_csr(combine(list(map(as_block, scores.values())), covariates))
        annotated_count = np.count_nonzero(combined.max(axis=1).toarray() >= DECOY_SCORE)
        return {
            "tested": combined.shape[0],
            f"with_a_term_from_{DECOY_SCORE}": int(annotated_count),
        }


def score_held_out(
    data: TrainingData, distinct: Rows, language_model: EmbeddingModel | None, runner: Runner
) -> tuple[HeldOutScores, HeldOutScores, Decoys]:
    """The validation proteins' scores by evidence and under the prior, and the decoys.

    `distinct` has a row for each sequence, in a random order. A fold is scored by sources that are
    fitted without it. Equal sequences share a fold, and none of them is a hit of another.
    """
    sequences, rows = data.proteins.sequences(), distinct[:MOST_HELD_OUT]
    numbers, queries = number_sequences(sequences), [sequences[row] for row in rows]
    shuffled = make_decoys(queries, int(np.clip(len(rows), MIN_DECOYS, MAX_DECOYS)), data.seed)
    hits = find_hits(queries + shuffled[: len(shuffled) // 3], sequences, runner)
    decoys = _build_decoys(shuffled, hits.take(slice(len(rows), None)), language_model, runner)
    hits = _with_orphans(hits.take(slice(len(rows))).without_own(numbers[rows], numbers))
    evidence_parts, prior_parts, covariates = [], [], []
    for fold in np.array_split(np.arange(len(rows)), -(-N_FOLDS * len(rows) // len(distinct))):
        without = np.flatnonzero(np.isin(numbers, numbers[rows[fold]]))
        sources = data.fit_sources(list(LEARNERS), runner, without)
        limits = data.direct_labels, decoys.calibrate(sources)
        for batch in np.array_split(fold, -(-len(fold) // BLOCK)):
            block = data.queries(rows[batch], hits.take(batch))
            evidence = gather_evidence(sources, *limits, block, data.bounds.take(rows[batch]))
            evidence_parts.append(evidence.compute_scores(sources))
            covariates.append(evidence.compute_covariates())
            prior_parts.append(sources.scores(block))
    by_evidence, by_prior = (
        {name: sparse.vstack([part[name] for part in parts], "csr") for name in parts[0]}
        for parts in (evidence_parts, prior_parts)
    )
    build = partial(HeldOutScores, data.proteins, rows, seed=data.seed)
    return (
        build(by_evidence, np.vstack(covariates), prior=False),
        build(by_prior, data.proteins.compute_covariates(hits), prior=True),
        decoys,
    )


def _build_decoys(
    sequences: list[str], hits: Neighbors, language_model: EmbeddingModel | None, runner: Runner
) -> Decoys:
    """`hits` are those of the first sequences, which become the test decoys."""
    test_count = hits.weights.shape[0]
    lengths = np.array([len(sequence) for sequence in sequences[:test_count]])
    queries = Queries(hits, lengths, np.zeros(test_count, np.int64))
    if language_model is None:
        return Decoys(None, queries)
    parts, plan = list[Floats](), Plan(len(sequences), SMALLEST_BLOCK)
    runner.each(partial(_embed_rows, language_model, sequences), plan, parts.append, "decoys")
    embeddings = np.vstack(parts)
    return Decoys(embeddings[test_count:], replace(queries, embeddings=embeddings[:test_count]))


def _embed_rows(language_model: EmbeddingModel, sequences: list[str], rows: range) -> Floats:
    return language_model.embed(sequences[rows.start : rows.stop])


def _with_orphans(hits: Neighbors) -> Neighbors:
    """Where nearly all proteins have hits, hide those of a few.

    A new proteome has proteins without any, and the combination must learn what to give them.
    """
    n_hits = np.diff(hits.weights.indptr)
    if np.mean(n_hits == 0) >= 1 / ORPHANS:
        return hits
    return hits.keep(np.repeat(np.arange(len(n_hits)) % ORPHANS > 0, n_hits))


def choose_sources(held_out: HeldOutScores) -> tuple[list[str], Figures, Figures]:
    """The sources to keep, their Fmax, and the combination's. EEFI stays only if it adds."""
    figures = held_out.fmax({**held_out.scores, WITH_PRIOR: held_out.combined()})
    with_it = figures.pop(WITH_PRIOR)
    if INDUCED not in held_out.scores:
        return list(held_out.scores), figures, {WITH_PRIOR: with_it}
    others = [name for name in held_out.scores if name != INDUCED]
    without = held_out.fmax({WITH_PRIOR: held_out.only(others).combined()})[WITH_PRIOR]
    if np.mean([with_it[name] - without[name] for name in with_it]) >= LEAST_GAIN:
        return [*others, INDUCED], figures, {WITH_PRIOR: with_it, f"without {INDUCED}": without}
    return others, figures, {WITH_PRIOR: without, f"with {INDUCED}": with_it}
