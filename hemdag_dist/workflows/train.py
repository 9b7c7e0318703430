"""Training a learner on features, cross-validating it, and predicting with it."""

import logging
import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from sklearn.base import BaseEstimator, clone
from threadpoolctl import threadpool_limits

from hemdag_dist.blocks import Block, Produce
from hemdag_dist.correction.bounds import Bounds
from hemdag_dist.engine import Runner, Where, block_rows, start
from hemdag_dist.errors import InputError, examples
from hemdag_dist.features.chain import Chain, Model
from hemdag_dist.features.table import FeatureTable, positions, take_columns
from hemdag_dist.io.bounds import NO_BOUNDS, BoundsSource, load_bounds
from hemdag_dist.io.dataset import (
    Dataset,
    DataSource,
    LearnedTerms,
    input_digests,
    load_dataset,
    read_feature_leakage,
)
from hemdag_dist.io.features import FeatureSource, load_features
from hemdag_dist.io.memory import MemoryOutput
from hemdag_dist.io.models import read_model, save_model
from hemdag_dist.io.saving import check_target, require_writable
from hemdag_dist.io.source import Source
from hemdag_dist.io.store import Layout
from hemdag_dist.learning.estimator import Examples, Features, Learner, rows_of
from hemdag_dist.learning.per_term import PerTerm
from hemdag_dist.learning.validation import shared_folds
from hemdag_dist.ontology import Dag
from hemdag_dist.ontology.leakage import NO_LEAKAGE, Leakage, find_trained
from hemdag_dist.workflows.output import Output, Sources, check_output, save

BLOCK = 1024  # proteins; in smaller blocks, calling a classifier for each term costs the most

ScoreRows = Callable[[range], np.ndarray]  # these rows' scores, a column for each learned term
Summary = dict[str, object]

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class TrainingJob:
    """What to train on, and the unfitted steps and learner."""

    data: DataSource
    chain: Chain
    learner: Learner
    min_positives: int = 10
    seed: int = 0


def train(job: TrainingJob, path: str, force: bool, where: Where) -> Summary:
    """Fit the steps and the learner to all annotated proteins, and save the model."""
    check_model_target(path, force, job.data.paths())
    dataset = load_dataset(job.data)
    terms, training = _make_examples(job, dataset)
    with working(where) as runner:
        chain = job.chain.fitted(training, runner)
        learner = clone(job.learner).learn(chain.for_learner(training, runner), runner)
    save_model(model_of(dataset, terms, chain, learner), path)
    return {**dataset.summary(), **terms.summary(), **chain.summary(), "output": path}


def cross_validate(job: TrainingJob, n_folds: int, output: Output, where: Where) -> Summary:
    """Score each annotated protein by models that never saw its labels."""
    check_scores_target(output, job.data.paths())
    dataset, leaked_count = _exclude_leaked(load_dataset(job.data))
    terms, training = _make_examples(job, dataset)
    provenance = {"learner": describe(job.learner), **describe_chain(job.chain), "folds": n_folds}
    provenance |= {"seed": job.seed, **job.data.description()}
    flat = FlatScores(dataset.ids(dataset.annotated), dataset.dag, terms.learned, provenance)
    with working(where) as runner:
        flat.save(partial(rows_of, _out_of_fold(job, training, n_folds, runner)), output, runner)
    summary = dataset.summary() | {"proteins_leaked": leaked_count} | terms.summary()
    return {**summary, "folds": n_folds, "output": output.path}


def _exclude_leaked(dataset: Dataset) -> tuple[Dataset, int]:
    """The dataset without the labels that went into its features, and their protein count."""
    is_leaked = dataset.leakage.compute_mask(dataset.ids(dataset.annotated))
    if is_leaked.all():
        raise InputError(
            f"no protein is left to test: the features were induced from the labels of all "
            f"{len(is_leaked):,} annotated proteins. Give the original features with --induce, "
            "which induces inside each fold"
        )
    return dataset.keep_labels(dataset.annotated[~is_leaked]), int(is_leaked.sum())


def predict(
    path: str, source: FeatureSource, output: Output, where: Where, bounds: BoundsSource = NO_BOUNDS
) -> Summary:
    """Score the proteins in files of features with a saved model."""
    inputs = [path, *source.paths]
    check_scores_target(output, [*inputs, *bounds.files()])
    for given in map(Source, source.paths):
        if not given.exists():  # it may be a FASTA file's name, mistyped
            raise InputError(f"{given} does not exist")
    model = read_model(path)
    if model.learner is None:
        raise InputError(f"{path} only makes features: use it with `hemdag features --model`")
    table = load_features(source, model).table
    provenance = {"inputs": input_digests(inputs), "feature_format": source.format}
    leakage = read_feature_leakage(source, table)
    with working(where) as runner:
        return predict_table(
            model, table, examples(source.paths), provenance, output, runner, bounds, leakage
        )


def predict_table(
    model: Model,
    table: FeatureTable,
    name: str,
    provenance: Mapping[str, object],
    output: Output | MemoryOutput,
    runner: Runner,
    asked: BoundsSource = NO_BOUNDS,
    leakage: Leakage = NO_LEAKAGE,
) -> Summary:
    """Score features that have been read. `name` is what messages call them.

    `leakage` is the record of the features.
    """
    assert model.dag is not None
    assert model.terms is not None
    bounds = load_bounds(asked, model.dag, table.proteins)
    flat = FlatScores(table.proteins, model.dag, np.array(model.terms), provenance, bounds)
    if isinstance(output, Output) and output.is_store:
        leakage |= find_trained(model.training_proteins, table.proteins)
        flat = replace(flat, leakage=leakage | bounds.get_leakage(table.proteins))
    counts = flat.save(Predictor.of(model, table, name).scores, output, runner)
    sizes = {"proteins": len(table.proteins), "terms_learned": len(model.terms)}
    return {**sizes, **bounds.summary(counts), **output.summary(counts)}


def _make_examples(job: TrainingJob, dataset: Dataset) -> tuple[LearnedTerms, Examples]:
    terms = dataset.terms(dataset.annotated, job.min_positives)
    check_fits(job.learner, job.chain, dataset, terms, dataset.annotated)
    return terms, dataset.examples(dataset.annotated, terms)


def _out_of_fold(job: TrainingJob, annotated: Examples, n_folds: int, runner: Runner) -> np.ndarray:
    """Each term has its own folds, as in the paper, unless something is fitted for all terms."""
    folds = shared_folds(annotated.labels, n_folds, job.seed)
    if isinstance(job.learner, PerTerm) and job.chain.is_empty:
        return job.learner.out_of_fold(annotated, n_folds, runner)
    scores = np.empty(annotated.labels.shape, np.float32)
    for fold in range(n_folds):
        training = annotated.take(np.flatnonzero(folds != fold))
        test = np.flatnonzero(folds == fold)
        chain = job.chain.fitted(training, runner)
        examples, X = chain.for_learner(training, runner), chain.whole(annotated.X[test], runner)
        scores[test] = clone(job.learner).score_once(examples, X, runner)
    return scores


@contextmanager
def working(where: Where) -> Iterator[Runner]:
    """Start a runner, and keep this process's linear algebra to `--threads` too."""
    with start(where) as runner, threadpool_limits(where.threads):
        yield runner


def model_of(dataset: Dataset, terms: LearnedTerms, chain: Chain, learner: Learner) -> Model:
    """The model of a chain and a learner that were fitted on all annotated proteins."""
    columns, measured = list(dataset.table.columns), list(dataset.table.measured)
    proteins = dataset.list_training_proteins(dataset.annotated)
    return Model(columns, measured, chain, learner, dataset.dag, terms.learned.tolist(), proteins)


@dataclass(frozen=True)
class Predictor:
    """A model and the features that it is applied to, a range of rows at a time."""

    model: Model
    values: Features
    columns: np.ndarray | None = None  # of `values`, for each of the model's, or -1
    seen: np.ndarray | None = None  # each protein's row in the model's training set, or -1

    @classmethod
    def of(cls, model: Model, table: FeatureTable, source: str) -> Predictor:
        """Features are matched by name, so their order in the files does not matter."""
        if list(table.columns) == model.columns:
            return cls(model, table.values)
        columns = positions(model.columns, table.columns)
        _check_columns(model, table, columns, source)
        return cls(model, table.values, columns)

    def features(self, rows: range) -> Features:
        X = self.values[rows.start : rows.stop]
        X = X if self.columns is None else take_columns(X, self.columns)
        return self.model.chain(X, None if self.seen is None else self.seen[rows.start : rows.stop])

    def scores(self, rows: range) -> np.ndarray:
        assert self.model.learner is not None
        return self.model.learner.predict_proba(self.features(rows))


def _check_columns(model: Model, table: FeatureTable, columns: np.ndarray, source: str) -> None:
    if (columns < 0).all():
        raise InputError(
            f"{source} has none of the model's features. It has {examples(table.columns)}; "
            f"the model has {examples(model.columns)}"
        )
    present = set(table.columns)
    if lacking := [name for name in model.measured if name not in present]:
        raise InputError(
            f"{source} lacks {len(lacking):,} of the model's features: {examples(lacking)}. "
            "Give the same kinds of file as in training; a missing value is an empty cell"
        )
    known = set(model.columns)
    if new := [name for name in table.columns if name not in known]:
        log.info(f"{len(new):,} features are new to the model, and are ignored: {examples(new)}")


@dataclass(frozen=True)
class FlatScores:
    """The rows and columns of a learner's scores, for saving them as a store or a table."""

    proteins: Sequence[str]
    dag: Dag
    learned: np.ndarray
    provenance: Mapping[str, object]
    bounds: Bounds | None = None  # on all of `dag`
    leakage: Leakage = NO_LEAKAGE

    def save(
        self, score_rows: ScoreRows, output: Output | MemoryOutput, runner: Runner
    ) -> Counter[str]:
        """The roots of the learned terms are added, at 1, and so are known terms."""
        whole = self.bounds or Bounds(self.dag)
        numbers = self.dag.with_ancestors(np.union1d(self.learned, whole.known_terms()))
        axis, places = self.dag.axis(numbers), np.searchsorted(numbers, self.learned)
        size, bounds = block_rows(4 * len(axis), runner.memory, BLOCK), whole.on(axis)
        columns, provenance = axis.terms.tolist(), {**self.provenance, **bounds.provenance()}
        layout = Layout(self.proteins, columns, np.dtype(np.float32), size, self.dag, provenance)
        layout = replace(layout, leakage=self.leakage)
        is_above = np.isin(numbers, self.dag.with_ancestors(self.learned))
        produce = partial(_on_axis, score_rows, places, np.where(is_above, 1, np.nan), bounds)
        flat = partial(_learned_only, score_rows, places, len(axis))
        return save_blocks(runner, produce, layout, axis, output, {"model": flat})


def _learned_only(
    score_rows: ScoreRows, places: np.ndarray, n_terms: int, rows: range
) -> np.ndarray:
    block = np.full((len(rows), n_terms), np.nan, np.float32)
    block[:, places] = score_rows(rows)
    return block


def _on_axis(
    score_rows: ScoreRows, places: np.ndarray, unlearned: np.ndarray, bounds: Bounds, rows: range
) -> tuple[Block, Counter[str]]:
    block = np.tile(unlearned.astype(np.float32), (len(rows), 1))
    block[:, places] = score_rows(rows)
    return bounds.clamp(block, rows)


def save_blocks(
    runner: Runner,
    produce: Produce,
    layout: Layout,
    axis: Dag,
    out: Output | MemoryOutput,
    sources: Sources | None = None,
) -> Counter[str]:
    """Blocks run side by side, so each keeps to one thread of linear algebra."""
    with threadpool_limits(1, "blas"):
        return save(runner, produce, layout, axis, out, keep_zeros=True, sources=sources)


def check_fits(
    learner: Learner, chain: Chain, dataset: Dataset, terms: LearnedTerms, rows: np.ndarray
) -> None:
    """Refuse, before any work, a learner that cannot take data of this size.

    Induction is taken to give as many features as there are proteins.
    """
    columns = dataset.table.columns
    n_features = len(rows) if chain.induction else len(columns)
    if chain.pca is not None:
        n_features = min(chain.pca.n_components or math.isqrt(len(columns)), n_features)
    has_own_columns = chain.is_empty and not set(dataset.ids(rows)).isdisjoint(columns)
    learner.check_shape(len(rows), n_features, has_own_columns, len(terms.learned))


def check_model_target(path: str, force: bool, inputs: list[str]) -> None:
    if path == "-" or path.lower().rstrip("/").endswith(
        (".zarr", ".tsv", ".csv", ".gz", ".parquet")
    ):
        raise InputError(f"{path} is to hold a model: give it a name such as forest.model")
    check_target(path, force, inputs)
    require_writable(path)


def check_scores_target(output: Output, inputs: list[str]) -> None:
    check_output(output, inputs)
    require_writable(output.path)


def describe(estimator: object) -> object:
    """An estimator's class and all its settings, for JSON."""
    if isinstance(estimator, list | tuple):
        return list(map(describe, estimator))
    if not isinstance(estimator, BaseEstimator):
        return estimator
    settings = estimator.get_params(deep=False).items()
    return {"kind": type(estimator).__name__, **{key: describe(one) for key, one in settings}}


def describe_chain(chain: Chain) -> dict[str, object]:
    return {"induction": describe(chain.induction), "pca": describe(chain.pca)}
