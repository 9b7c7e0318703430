"""CAFA3 from sequences alone: the predictor, and the predictor with each part left out.

    python jobs/experiments/cafa3.py --work FOLDER

The folder keeps the embeddings, so an interrupted or repeated run goes on from them, and gets the
model that jobs/benchmarks/sequences.py times. No target's label is read before all scores
are made. With `--embedding none` it gives only the rows of homology, in minutes.
"""

import argparse
import logging
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np
import shipped  # noqa: F401
from measure import print_table
from scipy import sparse

from hemdag_dist.combination.predictor import SequenceModel
from hemdag_dist.combination.sequences import (
    INDUCED,
    Queries,
    as_block,
    as_csr,
    number_sequences,
)
from hemdag_dist.combination.stacking import StackedCombiner
from hemdag_dist.correction.bounds import Bounds
from hemdag_dist.engine import Runner, Where
from hemdag_dist.evaluation import Reference, Result, Rules, evaluate
from hemdag_dist.evaluation.results import compare
from hemdag_dist.io.embeddings import (
    DEFAULT_EMBEDDING,
    EmbeddingModel,
    find_embedding_model,
    read_embeddings,
)
from hemdag_dist.io.fasta import Fasta, open_fasta
from hemdag_dist.io.lookups import read_ids
from hemdag_dist.io.memory import MemoryMatrix
from hemdag_dist.io.models import save_model
from hemdag_dist.io.ontologies import OntologySource
from hemdag_dist.io.truth import TruthSource, load_truth
from hemdag_dist.learning.homology import Neighbors
from hemdag_dist.workflows.sequences.embed import store_of_embeddings
from hemdag_dist.workflows.sequences.inputs import SequenceSource, find_hits, get_lengths
from hemdag_dist.workflows.sequences.train import (
    FittedPredictor,
    SequenceJob,
    fit_on_sequences,
    open_training,
)
from hemdag_dist.workflows.train import working

NAMESPACES = {"MF": "mfo", "BP": "bpo", "CC": "cco"}
HOMOLOGY = ["homology", "close-homology"]
IDENTITIES = (0, 0.2, 0.4, 0.6, 1.01)
WHOLE, NO_EMBEDDINGS, BASELINE = "`--prior`", "`--prior`, `--embedding none`", "bit-score vote"
DEFAULT = "default"

Scores = dict[str, sparse.csr_array]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--data", type=Path, default=Path("../shared/data/cafa3"))
    parser.add_argument("--embedding", default=DEFAULT_EMBEDDING, help="an ESM model, or none")
    parser.add_argument("--embed", type=int, help="only so many training sequences, at random")
    parser.add_argument("--threads", type=int)
    given = parser.parse_args()
    logging.basicConfig(format="%(asctime)s %(message)s", datefmt="%X")
    logging.getLogger("hemdag_dist").setLevel(logging.INFO)
    data, work = given.data, given.work
    work.mkdir(parents=True, exist_ok=True)
    job = SequenceJob(
        SequenceSource((str(data / "train.fasta.gz"),), embedding=given.embedding),
        TruthSource(str(data / "train-annotations.tsv.gz")),
        OntologySource(str(data / "go-2016-rebuilt.obo.gz")),
    )
    with working(Where(threads=given.threads)) as runner:
        if given.embed:
            job = with_some_embedded(job, given.embed, str(work / "train.zarr"), runner)
        with open_training(job, Where()) as inputs:
            fitted = fit_on_sequences(inputs, runner, str(work / "train.zarr"))
        name = "embeddings" if fitted.model.embedding else "homology"
        save_model(fitted.model, str(work / f"{name}.model"))
        figures = fitted.summary["validation_fmax"]
        show([{"validation Fmax": name, **row} for name, row in figures.items()])
        with open_fasta([str(data / "test.fasta.gz")]) as everything:
            wanted = {one for name in NAMESPACES for one in no_knowledge(data, name)}
            targets = everything.take(np.flatnonzero(np.isin(everything.proteins, list(wanted))))
            queries = queries_of(targets, fitted.model, work, runner)
        predictions = predict_all_ways(fitted, queries, runner)
    report(predictions, targets.proteins, queries.hits, fitted.model, data)


def with_some_embedded(job: SequenceJob, count: int, path: str, runner: Runner) -> SequenceJob:
    """The other training proteins serve only as homologues."""
    with open_fasta(job.sequences.fasta) as fasta:
        numbers = number_sequences(fasta.residues.read(range(len(fasta.proteins))))
        some = fasta.take(np.flatnonzero(numbers < count))
        store_of_embeddings(some, find_embedding_model(job.sequences.embedding), path, runner)
    return replace(job, sequences=replace(job.sequences, store=path))


def no_knowledge(data: Path, namespace: str) -> list[str]:
    return list(read_ids(str(data / f"list-{NAMESPACES[namespace]}-nk.txt.gz")))


def queries_of(targets: Fasta, model: SequenceModel, work: Path, runner: Runner) -> Queries:
    """A target's id is T, its taxon and seven digits."""
    hits = find_hits(targets.residues, model.sources.training.sequences(), runner)
    taxa = np.array([int(one[1:-7]) for one in targets.proteins])
    if model.embedding is None:
        return Queries(hits, get_lengths(targets), taxa)
    language_model = EmbeddingModel(**model.embedding)
    store = store_of_embeddings(targets, language_model, str(work / "targets.zarr"), runner)
    return Queries(hits, get_lengths(targets), taxa, read_embeddings(store, np.arange(len(taxa))))


def predict_all_ways(fitted: FittedPredictor, queries: Queries, runner: Runner) -> Scores:
    """Each row has its own combination, fitted on the same validation proteins."""
    sources, kept = fitted.model.sources, fitted.model.sources.names()
    if INDUCED not in kept:
        induced = fitted.data.fit_sources([INDUCED], runner).learners
        sources = replace(sources, learners=sources.learners | induced)
    scores, axis = sources.scores(queries), sources.training.axis
    covariates = sources.training.compute_covariates(queries.hits)

    def combined(names: list[str], flat: Scores = scores, **changes: str) -> sparse.csr_array:
        held_out, inputs = fitted.held_out_with_prior.only(names), covariates
        if HOMOLOGY[0] not in names:  # the covariates describe the hits
            held_out, inputs = replace(held_out, covariates=0 * held_out.covariates), 0 * inputs
        stacker = fitted.model.get_stacker(prior=True) if names == kept else held_out.fit()
        combine = StackedCombiner(axis, replace(stacker, **changes))
        return as_csr(combine([as_block(flat[name]) for name in names], inputs))

    def without(*names: str) -> sparse.csr_array:
        return combined([name for name in kept if name not in names])

    evidence, inputs = fitted.model.compute_inputs(queries, Bounds(axis), prior=False)
    combine = StackedCombiner(axis, fitted.model.get_stacker(prior=False))
    by_homology = {
        DEFAULT: as_csr(combine(list(map(as_block, evidence.values())), inputs)),
        NO_EMBEDDINGS: combined([*HOMOLOGY, "frequency"]),
        BASELINE: sources.training.vote(queries.hits.weights),
    }
    if fitted.model.embedding is None:
        return by_homology
    eefi = {"without EEFI": without(INDUCED)} if INDUCED in kept else {}
    no_taxa = scores | {"frequency": sources.by_taxon(0 * queries.taxa)}
    return {
        WHOLE: combined(kept),
        **by_homology,
        "without homology": without(*HOMOLOGY),
        "without the vote of close homologues": without(HOMOLOGY[1]),
        "without nearest neighbours": without("neighbors"),
        "without the perceptron": without("mlp"),
        "without kernel ridge": without("kernel-ridge"),
        "without frequency by taxon": without("frequency"),
        "targets' taxa not given": combined(kept, no_taxa),
        **(eefi or {"with EEFI": combined([*kept, INDUCED])}),
        # The evaluation passes scores up by their maximum in any case.
        "without the correction": combined(kept, correction="max"),
        "a plain mean for the combination": sum(scores[name] for name in kept) / len(kept),
    }


def report(
    predictions: Scores, targets: list[str], hits: Neighbors, model: SequenceModel, data: Path
) -> None:
    dag, training = model.dag, model.sources.training
    terms, identity = training.axis.terms.tolist(), hits.similarity.max(axis=1).toarray()
    places, ia = np.array([dag.index[term] for term in terms]), np.zeros(len(dag))
    ia[places] = Reference(training.axis, training.ids, training.labels).information_accretion()
    ways = [way for way in (WHOLE, NO_EMBEDDINGS, DEFAULT, BASELINE) if way in predictions]
    pairs = [(way, ways[0]) for way in predictions if way != ways[0]] + [(NO_EMBEDDINGS, BASELINE)]
    headline, gains, by_identity, calibration = {}, {}, {}, []
    for short, name in NAMESPACES.items():
        rows = np.flatnonzero(np.isin(targets, no_knowledge(data, short)))
        truth = load_truth(TruthSource(str(data / f"truth-{name}.tsv.gz")), dag)
        labels = truth.labels_for(targets)
        namespace = dag.namespaces[labels.indices[0]]

        def judge(way: str, rows: np.ndarray, n: int, labels=labels, namespace=namespace) -> Result:
            ids = [targets[row] for row in rows]
            scores = as_block(predictions[way][rows].astype(np.float32))
            matrix = {way: MemoryMatrix(way, ids, terms, scores)}
            reference, rules = (
                Reference(dag, ids, labels[rows], ia=ia),
                Rules(roots=False, bootstrap=n),
            )
            results = evaluate(matrix, reference, rules, lambda _: 256)
            return next(one for one in results if one.namespace == namespace)

        results = {way: judge(way, rows, 1000) for way in predictions}
        for way in ways:
            found, row = results[way].record(), headline.setdefault(way, {"": way})
            row[f"Fmax {short}"] = with_interval(found["fmax"], found["fmax_interval"], ".3f")
            row[f"Smin {short}"] = with_interval(found["smin"], found["smin_interval"], ".2f")
        for way, other in pairs:
            found, label = compare(results[way], results[other]).record(), f"{way} − {other}"
            change = with_interval(found["fmax_difference"], found["fmax_interval"], "+.3f")
            gains.setdefault(label, {"Fmax": label})[short] = change
        for low, high in pairwise(IDENTITIES):
            some = rows[(identity[rows] >= low) & (identity[rows] < high)]
            shown = " / ".join(f"{judge(way, some, 0).record()['fmax']:.3f}" for way in ways)
            row = by_identity.setdefault(low, {"identity × coverage": f"{low} to {min(high, 1)}"})
            row[short] = f"{shown} ({len(some)})"
        columns = np.flatnonzero((training.axis.namespaces == namespace) & ~training.axis.is_root)
        cells = (
            one[rows][:, at]
            for one, at in ((predictions[ways[0]], columns), (labels, places[columns]))
        )
        calibration.append({"true share of scores": short, **true_shares(*cells)})
    for table in (headline.values(), gains.values(), by_identity.values(), calibration):
        show(list(table))


def true_shares(scores: sparse.csr_array, labels: sparse.csr_array) -> dict[str, float]:
    cells = scores.tocoo()
    is_true, fifth = labels[cells.row, cells.col], np.minimum(cells.data * 5, 4).astype(int)
    return {f"from {n / 5}": float(is_true[fifth == n].mean()) for n in range(1, 5)}


def with_interval(value: float, interval: list[float], form: str) -> str:
    return f"{value:{form}} ({interval[0]:{form}} to {interval[1]:{form}})"


def show(rows: list[dict]) -> None:
    print_table(
        [{k: f"{v:.3f}" if isinstance(v, float) else v for k, v in r.items()} for r in rows]
    )


if __name__ == "__main__":
    main()
