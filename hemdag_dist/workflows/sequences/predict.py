"""`hemdag predict MODEL FASTA`: search, then embed, score, combine and bound each block."""

import logging
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from hemdag_dist.blocks import Block, Plan, SparseBlock
from hemdag_dist.combination.evidence import select_significant_hits
from hemdag_dist.combination.predictor import SequenceModel
from hemdag_dist.combination.sequences import Queries, Rows, as_block
from hemdag_dist.combination.stacking import StackedCombiner
from hemdag_dist.correction.bounds import Bounds
from hemdag_dist.engine import Runner, Where, block_rows, start
from hemdag_dist.engine.write import current_step
from hemdag_dist.errors import InputError, examples
from hemdag_dist.features.table import positions
from hemdag_dist.io.bounds import NO_BOUNDS, BoundsSource, load_bounds, taxa_of_proteins
from hemdag_dist.io.diamond import require_diamond
from hemdag_dist.io.embeddings import (
    EmbeddingModel,
    check_origin,
    find_embedding_model,
    open_embeddings,
    read_embeddings,
)
from hemdag_dist.io.fasta import NO_TAXON, Fasta, Residues, open_fasta
from hemdag_dist.io.memory import MemoryOutput
from hemdag_dist.io.models import read_sequence_model
from hemdag_dist.io.source import Source
from hemdag_dist.io.store import Layout, Store, files
from hemdag_dist.learning.homology import Floats, Neighbors
from hemdag_dist.ontology.leakage import NO_LEAKAGE, Leakage, find_trained
from hemdag_dist.workflows.output import Output, save, table_writer
from hemdag_dist.workflows.sequences.inputs import (
    LARGEST_BLOCK,
    SequenceSource,
    block_size,
    find_hits,
    get_header_taxa,
    get_lengths,
    shared_scratch,
)
from hemdag_dist.workflows.train import check_scores_target

Embed = Callable[[range], Floats]
_latest = threading.local()
WITHOUT_EVIDENCE = "proteins_without_evidence"

log = logging.getLogger(__name__)


def predict_sequences(
    path: str,
    source: SequenceSource,
    output: Output,
    where: Where,
    bounds: BoundsSource = NO_BOUNDS,
    prior: bool = False,
) -> dict[str, object]:
    """Write consistent, calibrated scores for the proteins of FASTA files. Returns the summary."""
    began = time.perf_counter()
    check_scores_target(output, [path, *source.paths(), *bounds.files()])
    if output.is_store and current_step(files.absolute(output.path)):
        raise InputError(
            "each part would repeat the whole homology search. Run `hemdag embed` in parts, and "
            "give its store to `hemdag predict` beside the FASTA file"
        )
    summary = annotate(read_sequence_model(path), path, source, output, where, bounds, prior)
    return summary | {"seconds": round(time.perf_counter() - began, 3)}


def annotate(
    model: SequenceModel,
    path: str,
    source: SequenceSource,
    output: Output | MemoryOutput,
    where: Where,
    bounds: BoundsSource = NO_BOUNDS,
    prior: bool = False,
) -> dict[str, object]:
    """`predict_sequences`, with the model that was read from `path`."""
    digest = Source(path).digest() if output.path else None
    with open_queries(model, path, source, where, bounds, prior) as (fasta, limits, search):
        axis, names, writer = limits.axis, model.get_source_names(prior), None
        if isinstance(output, Output) and not output.is_store:  # refused before the long search
            output = replace(output, header_taxa=get_header_taxa(fasta))
            writer = table_writer(output, fasta.proteins, axis, model.dag)
        provenance: dict[str, object] = {"command": "predict", "inputs": [digest, fasta.digest]}
        provenance |= {"embedding": model.embedding, "prior": prior, **limits.provenance()}
        leakage = NO_LEAKAGE
        if isinstance(output, Output) and output.is_store:
            leakage = limits.get_leakage(fasta.proteins) | _find_training_proteins(model, fasta)
        with start(where) as runner, threadpool_limits(1, "blas"):
            size = min(block_rows(4 * len(axis), runner.memory, LARGEST_BLOCK), block_size(fasta))
            columns, dtype, scorer = axis.terms.tolist(), np.dtype(np.float32), search(runner)
            layout = Layout(
                fasta.proteins, columns, dtype, size, model.dag, provenance, leakage=leakage
            )
            sources = {name: partial(scorer.source, name) for name in names}
            counts = save(runner, scorer.produce, layout, axis, output, False, sources, writer)
    return {
        **fasta.summary(),
        "proteins_without_hits": int(np.sum(np.diff(scorer.hits.weights.indptr) == 0)),
        **({} if prior else {WITHOUT_EVIDENCE: counts[WITHOUT_EVIDENCE]}),
        "terms": len(axis),
        "sources": names,
        **limits.summary(counts),
        **output.summary(counts),
    }


def _find_training_proteins(model: SequenceModel, fasta: Fasta) -> Leakage:
    """The proteins of `fasta` that the model was trained on, under their id or under another."""
    training = model.sources.training
    sequences = set(training.sequences())
    copies = frozenset(
        fasta.proteins[row]
        for rows in Plan(len(fasta.proteins), 4096)
        for row, sequence in zip(rows, fasta.residues.read(rows), strict=True)
        if sequence in sequences
    )
    return find_trained(training.ids, fasta.proteins) | Leakage(copies)


@dataclass(frozen=True, eq=False)
class SequenceScorer:
    """A model and the proteins that it is applied to, a range of rows at a time.

    Blocks have the columns `bounds.axis`: the model's terms, and any known terms that it lacks.
    """

    model: SequenceModel
    prior: bool
    hits: Neighbors
    lengths: NDArray[np.int64]
    taxa: NDArray[np.int64]
    embed: Embed | None
    bounds: Bounds

    def queries(self, rows: range) -> Queries:
        part = slice(rows.start, rows.stop)
        return Queries(
            self.hits.take(part),
            self.lengths[part],
            self.taxa[part],
            self.embed and self.embed(rows),
        )

    def produce(self, rows: range) -> tuple[Block, Counter[str]]:
        queries, bounds = self.queries(rows), self.bounds.take(np.arange(rows.start, rows.stop))
        scores, covariates = self.model.compute_inputs(queries, bounds, self.prior)
        flat = {name: as_block(matrix) for name, matrix in scores.items()}
        _latest.block = rows, flat
        combined = self._combine(list(flat.values()), covariates)
        assert isinstance(combined, SparseBlock)
        block, counts = self.bounds.clamp(self._widened(combined), rows)
        if not self.prior:
            counts[WITHOUT_EVIDENCE] = int(np.count_nonzero(np.diff(combined.indptr) == 0))
            counts.update(self._count_dropped_terms(queries, rows))
        return block, counts

    def _count_dropped_terms(self, queries: Queries, rows: range) -> Counter[str]:
        """For each bound, the (protein, term) pairs that it took from the significant hits."""
        if not self.bounds:
            return Counter()
        hits = select_significant_hits(queries, len(self.model.sources.training.residues))
        terms = (hits.weights.astype(bool) @ self.model.evidence.direct_labels).astype(np.float32)
        return self.bounds.hide(self._widened(as_block(terms)), rows)[1]

    def source(self, name: str, rows: range) -> SparseBlock:
        """One source's scores of the block that this thread has just produced."""
        produced, flat = _latest.block
        assert produced == rows
        return self._widened(flat[name])

    def __getstate__(self) -> dict[str, object]:
        return {name: one for name, one in vars(self).items() if not name.startswith("_")}

    @cached_property
    def _combine(self) -> StackedCombiner:
        return StackedCombiner(self.model.sources.training.axis, self.model.get_stacker(self.prior))

    @cached_property
    def _places(self) -> NDArray[np.uint32]:
        own = self.model.sources.training.axis.terms
        return np.array([self.bounds.axis.index[term] for term in own], np.uint32)

    def _widened(self, block: SparseBlock) -> SparseBlock:
        return replace(block, indices=self._places[block.indices], n_columns=len(self.bounds.axis))


@contextmanager
def open_queries(
    model: SequenceModel,
    path: str,
    source: SequenceSource,
    where: Where,
    asked: BoundsSource,
    prior: bool,
    choose: Callable[[Fasta], Fasta] = lambda fasta: fasta,
) -> Iterator[tuple[Fasta, Bounds, Callable[[Runner], SequenceScorer]]]:
    """Check all inputs. Yields the proteins that `choose` keeps, their bounds, and their search."""
    require_diamond()
    embedder, training = None, model.sources.training
    if not (prior or model.get_stacker(prior).units):
        log.warning(
            f"{path} has only a combination with a prior, so the scores are the mean of the hits' "
            "votes. Train it again for calibrated scores, or give --prior"
        )
    if model.embedding is None or model.uses_embeddings(prior):
        embedder = _embedder(model, path, source)
    with open_fasta(source.fasta, shared_scratch(source.scratch, where)) as whole:
        fasta = choose(whole)
        with_headers = replace(asked, header_taxa=None if prior else get_header_taxa(fasta))
        bounds = load_bounds(with_headers, model.dag, fasta.proteins)
        own = [model.dag.index[term] for term in training.axis.terms]
        bounds = bounds.on(model.dag.axis(np.union1d(own, bounds.known_terms())))
        taxa = np.where(fasta.taxa == NO_TAXON, taxa_of_proteins(asked, fasta.proteins), fasta.taxa)
        embed = None if embedder is None else _embed_function(embedder, fasta, whole)

        def search(runner: Runner) -> SequenceScorer:
            hits = find_hits(fasta.residues, training.sequences(), runner)
            return SequenceScorer(model, prior, hits, get_lengths(fasta), taxa, embed, bounds)

        yield fasta, bounds, search


def _embedder(
    model: SequenceModel, path: str, source: SequenceSource
) -> EmbeddingModel | Store | None:
    """The language model or the store that gives embeddings like those of the training."""
    if model.embedding is None:
        if source.store or not (source.embedding is None or source.has_no_embedding):
            raise InputError(f"{path} uses homology alone: leave out the embeddings")
        return None
    trained = EmbeddingModel(**model.embedding)  # type: ignore[arg-type]
    if source.has_no_embedding:
        raise InputError(f"{path} needs embeddings. Train a model with --embedding none")
    if source.store:
        theirs, store = open_embeddings(source.store)
        trained.require_same(theirs, f"{source.store} is from {theirs.name}")
        return store
    named = (source.embedding, None) if source.embedding else (trained.name, trained.revision)
    found = find_embedding_model(*named)
    trained.require_same(found, f"{found.name} is not the language model of {path}")
    return found


def _embed_function(embedder: EmbeddingModel | Store, fasta: Fasta, whole: Fasta) -> Embed:
    """The function that embeds rows of `fasta`, which is all or part of `whole`."""
    if isinstance(embedder, EmbeddingModel):
        return partial(_embed, embedder, fasta.residues)
    places = positions(fasta.proteins, list(embedder.proteins))
    if len(lacking := np.flatnonzero(places < 0)):
        raise InputError(
            f"{embedder.url} lacks {len(lacking):,} proteins of {fasta.name}: "
            f"{examples(fasta.proteins[row] for row in lacking)}. Embed that file"
        )
    check_origin(embedder, whole)
    return partial(_look_up, embedder, places)


def _embed(model: EmbeddingModel, residues: Residues, rows: range) -> Floats:
    return model.embed(residues.read(rows))


def _look_up(store: Store, places: Rows, rows: range) -> Floats:
    return read_embeddings(store, places[rows.start : rows.stop])
