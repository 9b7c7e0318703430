"""`hemdag train FASTA`: fit the sources, and their combination on held-out proteins."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass

import numpy as np
from scipy import sparse

from hemdag_dist.blocks import Plan
from hemdag_dist.combination.evidence import select_direct_labels
from hemdag_dist.combination.predictor import EvidenceModel, SequenceModel
from hemdag_dist.combination.sequences import (
    LEARNERS,
    Rows,
    TrainingProteins,
    number_sequences,
)
from hemdag_dist.engine import Runner, Where
from hemdag_dist.errors import InputError, examples
from hemdag_dist.features.table import positions
from hemdag_dist.io.bounds import BoundsSource, load_bounds
from hemdag_dist.io.diamond import require_diamond, try_diamond
from hemdag_dist.io.embeddings import (
    DEFAULT_EMBEDDING,
    EmbeddingModel,
    check_origin,
    find_embedding_model,
    open_embeddings,
    read_embeddings,
)
from hemdag_dist.io.fasta import Fasta, open_fasta
from hemdag_dist.io.lookups import read_ids
from hemdag_dist.io.models import save_model
from hemdag_dist.io.ontologies import OntologySource, load_ontology
from hemdag_dist.io.saving import require_apart
from hemdag_dist.io.store import Store, files
from hemdag_dist.io.store.layout import read_attributes
from hemdag_dist.io.taxa import load_taxonomy
from hemdag_dist.io.truth import TruthSource, load_truth
from hemdag_dist.learning.homology import Floats
from hemdag_dist.ontology import Dag
from hemdag_dist.ontology.annotations import propagated
from hemdag_dist.ontology.ids import namespaces_of
from hemdag_dist.ontology.proteins import respelled
from hemdag_dist.workflows.sequences.embed import store_of_embeddings
from hemdag_dist.workflows.sequences.inputs import (
    SequenceSource,
    get_header_taxa,
    get_lengths,
    shared_scratch,
)
from hemdag_dist.workflows.sequences.validation import (
    BLOCK,
    COMBINED,
    HeldOutScores,
    TrainingData,
    choose_sources,
    score_held_out,
)
from hemdag_dist.workflows.train import check_model_target, working

WORK_STORE_COMMAND = "train"  # in the provenance, it tells a temporary store from a user's
FEWEST_PROTEINS = 60  # with different sequences, annotated in one namespace
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class SequenceJob:
    """What to train a predictor from sequences on."""

    sequences: SequenceSource
    truth: TruthSource
    ontology: OntologySource
    proteins: str | None = None  # a file of the only proteins whose labels may be used
    min_positives: int = 10
    seed: int = 0

    def paths(self) -> list[str]:
        named = [self.ontology.path, self.ontology.order, self.proteins]
        return [*self.sequences.paths(), *self.truth.files(), *filter(None, named)]


def train_on_sequences(job: SequenceJob, path: str, force: bool, where: Where) -> dict[str, object]:
    """Fit the whole predictor, and save it. Returns the summary."""
    check_model_target(path, force, job.paths())
    work_store = f"{path}.embeddings.zarr"  # an interrupted run resumes from it
    if needs_work_store := not (job.sequences.store or job.sequences.has_no_embedding):
        _check_work_store(work_store, job.paths())
    with open_training(job, where) as inputs, working(where) as runner:
        fitted = fit_on_sequences(inputs, runner, work_store, WORK_STORE_COMMAND)
    save_model(fitted.model, path)
    if needs_work_store:
        files.remove(files.absolute(work_store))
    return {**fitted.summary, "output": path}


def _check_work_store(path: str, inputs: Sequence[str]) -> None:
    """The store is replaced and then removed, so whatever is at `path` must be from a training."""
    require_apart(path, inputs)
    filesystem, inner_path = files.locate(path)
    command = read_attributes(path).get("provenance", {}).get("command")
    if command != WORK_STORE_COMMAND and filesystem.exists(inner_path):
        raise InputError(
            f"{path} exists, and training needs that name for a temporary store. Choose another "
            "-o, or move it. If it holds these proteins' embeddings, give it after the FASTA file"
        )


@dataclass(frozen=True)
class TrainingInputs:
    """A job's files, read and checked."""

    job: SequenceJob
    dag: Dag
    n_records: int  # annotated or not
    skipped: Mapping[str, int]  # the counts of the records that were not read
    fasta: Fasta  # the annotated ones, which are also `proteins`
    proteins: TrainingProteins
    direct_labels: sparse.csr_array
    language_model: EmbeddingModel | None
    store: Store | None  # of embeddings, if the job brings one

    def summary(self) -> dict[str, object]:
        return {"proteins": self.n_records, **self.skipped, "annotated": len(self.proteins.ids)}

    def embedding(self) -> dict[str, str | int | None] | None:
        """The language model, as a model file records it."""
        return asdict(self.language_model) if self.language_model else None


@contextmanager
def open_training(job: SequenceJob, where: Where) -> Iterator[TrainingInputs]:
    """Read and check a job's files, for as long as their sequences are needed."""
    require_diamond()
    language_model, store = _find_language_model(job.sequences)
    dag = load_ontology(job.ontology)
    with open_fasta(job.sequences.fasta, shared_scratch(job.sequences.scratch, where)) as whole:
        if store is not None:
            check_origin(store, whole)
        fasta, proteins, direct_labels = annotated_proteins(whole, job, dag)
        yield TrainingInputs(
            job,
            dag,
            len(whole.proteins),
            whole.skipped,
            fasta,
            proteins,
            direct_labels,
            language_model,
            store,
        )


@dataclass(frozen=True)
class FittedPredictor:
    """A model, with the data from which experiments fit variants of it."""

    model: SequenceModel
    data: TrainingData
    held_out: HeldOutScores
    held_out_with_prior: HeldOutScores
    summary: dict[str, object]


def fit_on_sequences(
    inputs: TrainingInputs, runner: Runner, work_store: str, command: str = "embed"
) -> FittedPredictor:
    """Embed, score the held-out proteins, and fit the sources and their combination.

    Embeddings that the job does not bring are written to `work_store`, as made by `command`.
    """
    job, fasta = inputs.job, inputs.fasta
    language_model, store = inputs.language_model, inputs.store
    if language_model and store is None:
        runner.check(try_diamond)  # the search comes only after hours of embedding
        store = store_of_embeddings(fasta, language_model, work_store, runner, command)
    proteins, (embedded, embeddings) = inputs.proteins, _embeddings_of(store, fasta)
    numbers = number_sequences(proteins.sequences())
    distinct = embedded[np.unique(numbers[embedded], return_index=True)[1]]
    _require_enough(proteins, distinct, "annotated and embedded")
    # Only the validation uses these, so a taxon that is not built in needs no warning.
    taxonomy = load_taxonomy(None, [])
    header_taxa = {
        id_: taxon for id_, taxon in get_header_taxa(fasta).items() if int(taxon) in taxonomy
    }
    bounds = load_bounds(BoundsSource(header_taxa=header_taxa), inputs.dag, fasta.proteins)
    labelled = proteins, inputs.direct_labels, bounds.on(proteins.axis)
    data = TrainingData(
        *labelled, embedded, embeddings, get_lengths(fasta), job.min_positives, job.seed
    )
    held_out, with_prior, decoys = score_held_out(data, distinct, language_model, runner)
    kept, figures, of_prior = choose_sources(with_prior)
    sources = data.fit_sources([name for name in kept if name in LEARNERS], runner)
    held_out_kept = held_out.only([name for name in kept if name in held_out.scores])
    figures |= held_out.fmax({COMBINED: held_out_kept.combined()}) | of_prior
    stacker = held_out_kept.fit()
    evidence = EvidenceModel(inputs.direct_labels, decoys.calibrate(sources), stacker.to_arrays())
    combination = with_prior.only(kept).fit().to_arrays()
    model = SequenceModel(inputs.dag, sources, combination, inputs.embedding(), evidence)
    if rare := [name for name in namespaces_of(inputs.proteins.axis) if name not in stacker.units]:
        log.warning(
            f"Too few proteins are annotated in {' and '.join(rare)} to learn a combination. "
            "Its scores are the sources' mean, and not calibrated; --namespace leaves it out"
        )
    summary = inputs.summary() | {
        "terms": len(inputs.proteins.axis),
        "embedding": language_model and language_model.name,
        "revision": language_model and language_model.revision,
        "sources": kept,
        "validation_proteins": len(held_out.rows),
        "decoys": decoys.count_annotated(model),
        "validation_fmax": figures,
    }
    return FittedPredictor(model, data, held_out, with_prior, summary)


def _find_language_model(source: SequenceSource) -> tuple[EmbeddingModel | None, Store | None]:
    """The model that embeds the training proteins, and the store in which it has done so."""
    if source.has_no_embedding:
        return None, None
    if source.store is None:
        try:
            return find_embedding_model(source.embedding or DEFAULT_EMBEDDING), None
        except InputError as error:
            raise InputError(f"{error}. With --embedding none, homology is used alone") from None
    model, store = open_embeddings(source.store)
    # The store spares the training proteins, but the decoys must be embedded too.
    named = (source.embedding, None) if source.embedding else (model.name, model.revision)
    embedder = find_embedding_model(*named)
    model.require_same(embedder, f"{embedder.name} is not the language model of {source.store}")
    return embedder, store


def annotated_proteins(
    fasta: Fasta, job: SequenceJob, dag: Dag
) -> tuple[Fasta, TrainingProteins, sparse.csr_array]:
    """The proteins that have a term below a root, and their direct labels.

    A root alone says that nothing is known.
    """
    labels = load_truth(
        job.truth, dag, fasta.proteins, name="the sequences", propagate=False
    ).labels_for(fasta.proteins)
    labels = sparse.csr_array(labels * ~dag.is_root)
    labels.eliminate_zeros()
    is_used = np.diff(labels.indptr) > 0
    if job.proteins:
        requested = respelled(read_ids(job.proteins), fasta.proteins)
        is_used &= positions(fasta.proteins, list(requested)) >= 0
    if not is_used.any():
        raise InputError(
            f"no protein of {fasta.name} is annotated below a root in {job.truth.path}. Its ids "
            f"are {examples(fasta.proteins)}; for other ids, give --truth-id-map"
        )
    fasta, listed = fasta.take(np.flatnonzero(is_used)), labels[is_used]
    labels = propagated(dag, listed)
    terms, lines = np.unique(labels.indices), []
    for rows in Plan(len(fasta.proteins), 8 * BLOCK):
        lines += fasta.residues.read(rows)
    residues = np.frombuffer("\n".join(lines).encode(), np.uint8)
    ids = np.array(fasta.proteins, object)
    proteins = TrainingProteins(dag.axis(terms), ids, residues, fasta.taxa, labels[:, terms])
    distinct = np.unique(number_sequences(lines), return_index=True)[1]
    _require_enough(proteins, distinct, "annotated")
    return fasta, proteins, select_direct_labels(dag, listed)[:, terms]


def _require_enough(proteins: TrainingProteins, rows: Rows, what: str) -> None:
    if (most := proteins.annotated[rows].sum(0).max()) < FEWEST_PROTEINS:
        raise InputError(
            f"training takes at least {FEWEST_PROTEINS} different sequences that are {what} in "
            f"one namespace, and thousands to do well; there are {most}"
        )


def _embeddings_of(store: Store | None, fasta: Fasta) -> tuple[Rows, Floats | None]:
    """The rows of the proteins that `store` has, and their embeddings."""
    if store is None:
        return np.arange(len(fasta.proteins)), None
    places = positions(fasta.proteins, list(store.proteins))
    rows = np.flatnonzero(places >= 0)
    if lacking := [fasta.proteins[row] for row in np.flatnonzero(places < 0)]:
        log.warning(
            f"{len(lacking):,} annotated proteins are not in {store.url}, and serve only as "
            f"homologues: {examples(lacking)}"
        )
    return rows, read_embeddings(store, places[rows])
