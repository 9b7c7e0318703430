"""`hemdag explain --model`: the sources and the training proteins behind a protein's terms."""

from functools import partial
from typing import TypedDict

import numpy as np

from hemdag_dist.blocks import dense
from hemdag_dist.combination.sequences import HOMOLOGY_VOTES, TrainingProteins
from hemdag_dist.engine import Where, start
from hemdag_dist.io.bounds import NO_BOUNDS, BoundsSource
from hemdag_dist.io.fasta import Fasta
from hemdag_dist.io.models import read_sequence_model
from hemdag_dist.learning.homology import Neighbors
from hemdag_dist.ontology.proteins import respelled
from hemdag_dist.workflows.explain import find_protein, find_term
from hemdag_dist.workflows.sequences.inputs import SequenceSource
from hemdag_dist.workflows.sequences.predict import open_queries

_ROW = range(1)


class Voter(TypedDict):
    """A training protein that has the term."""

    protein: str
    similarity: float  # identity × coverage of a hit, or the cosine of a neighbour
    share: float  # of the vote


class TermEvidence(TypedDict):
    """Why a protein has its score for one term."""

    term: str
    name: str
    score: float
    sources: dict[str, float]
    bounds: list[str]
    hits: list[Voter]
    neighbors: list[Voter]


def explain_prediction(
    path: str,
    source: SequenceSource,
    protein: str,
    term: str | None,
    top: int,
    bounds: BoundsSource = NO_BOUNDS,
    prior: bool = False,
) -> list[TermEvidence]:
    """The evidence for `term`, or else for a protein's `top` highest scores below the roots."""
    model, choose = read_sequence_model(path), partial(_only, protein)
    with (
        open_queries(model, path, source, Where(), bounds, prior, choose) as (_, _, search),
        start(Where()) as runner,
    ):
        scorer = search(runner)
        queries, scores = scorer.queries(_ROW), dense(scorer.produce(_ROW)[0])[0]
    axis, sources = scorer.bounds.axis, scorer.model.sources
    flat = {
        name: np.nan_to_num(dense(scorer.source(name, _ROW))[0])
        for name in model.get_source_names(prior)
    }
    voters, hits, nearest = sources.training, queries.hits, None
    if not prior:
        evidence = model.gather_evidence(queries, scorer.bounds)
        voters, hits, nearest = evidence.voters, evidence.hits, evidence.neighbors
    elif sources.space is not None and queries.embeddings is not None:
        nearest = sources.space.nearest(sources.space.place(queries.embeddings), len(voters.ids))
    power, abstentions = HOMOLOGY_VOTES["homology"]
    hits = Neighbors(hits.weighted(power), hits.similarity)
    highest = [at for at in np.argsort(-scores, kind="stable") if not axis.is_root[at]][:top]
    shown = [find_term(scorer.model.dag, axis, term)] if term else highest
    return [
        TermEvidence(
            term=axis.terms[at],
            name=axis.names[at],
            score=float(scores[at]),
            sources={name: float(one[at]) for name, one in flat.items()},
            bounds=[scorer.bounds.sentence(one) for one in scorer.bounds.reasons(0, at)],
            hits=_voters(hits, voters, axis.terms[at], abstentions),
            neighbors=_voters(nearest, voters, axis.terms[at]) if nearest else [],
        )
        for at in shown
        if term or scores[at] > 0
    ]


def _only(protein: str, fasta: Fasta) -> Fasta:
    spelt = respelled([protein], fasta.proteins)[0]
    return fasta.take(np.array([find_protein(fasta.proteins, spelt, f"{fasta.name} has")]))


def _voters(
    found: Neighbors, training: TrainingProteins, term: str, abstentions: float = 0.0
) -> list[Voter]:
    """The neighbours that have the term, heaviest first. Their shares add up to the vote."""
    if (column := training.axis.index.get(term)) is None:
        return []
    rows, weights = found.weights.indices, found.weights.data
    total = weights @ training.annotated[rows, training.namespace_of[column]] + abstentions
    has_term = training.labels[rows][:, [column]].toarray().ravel()
    return [
        Voter(
            protein=training.ids[rows[at]],
            similarity=float(found.similarity.data[at]),
            share=float(weights[at] / total),
        )
        for at in np.argsort(-weights, kind="stable")
        if has_term[at]
    ]
