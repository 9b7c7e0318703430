"""Making features by induction and PCA, and describing a table of features."""

import gzip
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import sparse

from hemdag_dist.blocks import Plan
from hemdag_dist.engine import Runner, Where, block_rows
from hemdag_dist.errors import InputError, examples
from hemdag_dist.features.chain import Chain, Model
from hemdag_dist.features.table import FeatureTable, count_replicates, positions
from hemdag_dist.io.dataset import (
    DataSource,
    dataset_of,
    input_digests,
    load_dataset,
    read_feature_leakage,
)
from hemdag_dist.io.features import load_features
from hemdag_dist.io.models import read_model, save_model
from hemdag_dist.io.saving import require_apart
from hemdag_dist.io.store import Layout
from hemdag_dist.io.writers import PairLines, as_axis
from hemdag_dist.learning.estimator import to_dense
from hemdag_dist.ontology.leakage import find_trained
from hemdag_dist.workflows.output import Output, open_output
from hemdag_dist.workflows.train import (
    BLOCK,
    Predictor,
    check_model_target,
    check_scores_target,
    describe_chain,
    save_blocks,
    working,
)

MOST_DENSE_COLUMNS = 2**15  # of sparse features that are written out in full
PAIR_BLOCK = 256  # proteins; each has a line for every node that it passes


@dataclass(frozen=True)
class InductionJob:
    """What `hemdag features` does. With `model`, its fitted chain is used in place of `chain`."""

    data: DataSource
    chain: Chain
    min_positives: int = 10
    model: str | None = None
    save_model: str | None = None

    def __post_init__(self) -> None:
        has_labels = self.data.truth or self.data.ontology.path or self.data.proteins
        if self.model and (has_labels or self.save_model or not self.chain.is_empty):
            raise InputError("--model is fitted already: give it only features and -o")
        if has_labels and self.chain.induction is None:
            raise InputError("only induction uses labels: give --truth, or --induce for ARFF")


def make_features(job: InductionJob, output: Output, where: Where) -> dict[str, object]:
    """Fit or load the induction and the PCA, and write every protein's new features."""
    model_files = [job.model] if job.model else []
    inputs = [*job.data.paths(), *model_files]
    check_scores_target(output, inputs)
    if job.save_model:
        require_apart(job.save_model, [output.path])
        check_model_target(job.save_model, output.force, inputs)
    with working(where) as runner:
        table, predictor = _from_model(job, job.model) if job.model else _fitted(job, runner)
        if job.save_model:
            save_model(predictor.model, job.save_model)
        names = predictor.model.chain.names(predictor.model.columns)
        provenance = describe_chain(job.chain) | {"model": input_digests(model_files)}
        provenance |= {"min_positives": job.min_positives, **job.data.description()}
        leakage = read_feature_leakage(job.data.features, table)
        if predictor.model.chain.induction is not None:
            leakage |= find_trained(predictor.model.training_proteins, table.proteins)
        layout = Layout(
            table.proteins, names, np.dtype(np.float32), 1, None, provenance, "features", leakage
        )
        _write(predictor, layout, output, runner)
    found = {"proteins": len(table.proteins), "features_read": len(table.columns)}
    return {
        **found,
        **predictor.model.chain.summary(),
        "features": len(names),
        "output": output.path,
    }


def _from_model(job: InductionJob, path: str) -> tuple[FeatureTable, Predictor]:
    model = read_model(path)
    table = load_features(job.data.features, model).table
    return table, Predictor.of(model, table, examples(job.data.features.paths))


def _fitted(job: InductionJob, runner: Runner) -> tuple[FeatureTable, Predictor]:
    """With induction, both steps are fitted on the annotated proteins; PCA alone, on all."""
    seen, proteins = None, []
    if job.chain.induction is None:
        table = load_features(job.data.features).table
        chain = job.chain.with_pca(table.values, runner)
    else:
        dataset = load_dataset(job.data)
        table, rows = dataset.table, dataset.annotated
        terms = dataset.terms(rows, job.min_positives)
        chain = job.chain.fitted(dataset.examples(rows, terms), runner)
        seen = positions(table.proteins, dataset.ids(rows))
        proteins = dataset.list_training_proteins(rows)
    model = Model(list(table.columns), list(table.measured), chain, training_proteins=proteins)
    return table, Predictor(model, table.values, None, seen)


def _write(predictor: Predictor, layout: Layout, output: Output, runner: Runner) -> None:
    """Sparse features go into text as pairs; all else has a column for each feature."""
    model = predictor.model
    is_sparse = model.chain.pca is None and (model.chain.induction or not model.measured)
    if is_sparse and output.ending not in ("zarr", "parquet"):
        _write_pairs(predictor, layout.proteins, layout.columns, output, runner)
        return
    if is_sparse and len(layout.columns) > MOST_DENSE_COLUMNS:
        raise InputError(
            f"these {len(layout.columns):,} features are sparse, and {output.path} would hold "
            "every cell. Write pairs to a .tsv.gz, or reduce them with --pca"
        )
    layout = replace(layout, block_rows=block_rows(4 * len(layout.columns), runner.memory, BLOCK))
    output = output if output.is_store else replace(output, wide=True)
    save_blocks(runner, partial(_dense, predictor), layout, as_axis(layout.columns), output)


def _dense(predictor: Predictor, rows: range) -> tuple[np.ndarray, Counter[str]]:
    return np.ascontiguousarray(to_dense(predictor.features(rows))), Counter()


def _write_pairs(
    predictor: Predictor,
    proteins: Sequence[str],
    names: Sequence[str],
    output: Output,
    runner: Runner,
) -> None:
    lines = PairLines.of(names, "," if output.ending.startswith("csv") else "\t")
    work = partial(_pairs, predictor, proteins, lines, output.ending.endswith("gz"))
    with open_output(output) as file:
        runner.each(work, Plan(len(proteins), PAIR_BLOCK), file.write, "proteins")


def _pairs(
    predictor: Predictor, proteins: Sequence[str], lines: PairLines, is_packed: bool, rows: range
) -> bytes:
    text = lines(proteins[rows.start : rows.stop], predictor.features(rows), rows.start == 0)
    return gzip.compress(text, 1, mtime=0) if is_packed else text


def describe_features(source: DataSource) -> dict[str, object]:
    """Counts for `hemdag inspect`. `annotated` has those of the annotated proteins alone."""
    files = load_features(source.features)
    X = files.table.values[:]
    cells = X.data if sparse.issparse(X) else X
    n_missing = int(np.isnan(cells).sum())
    described: dict[str, object] = {
        "type": "features",
        "format": files.formats[0],
        "proteins": X.shape[0],
        "features": X.shape[1],
        "nonzero_values": int(np.count_nonzero(cells)) - n_missing,
        "missing_values": n_missing,
        **count_replicates(X),
    }
    if source.truth is None and files.dag is None:
        return described
    dataset = dataset_of(files, source)
    rows = dataset.annotated
    return described | {"annotated": count_replicates(X[rows], dataset.labels[rows])}
