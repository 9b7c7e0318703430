"""Features and labels of the same proteins, and the terms that can be learned from them."""

import logging
from dataclasses import asdict, dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from hemdag_dist.errors import InputError, examples
from hemdag_dist.features.table import FeatureTable, positions
from hemdag_dist.io.features import FeatureFiles, FeatureSource, load_features
from hemdag_dist.io.features.arff import read_arff
from hemdag_dist.io.features.text import is_arff
from hemdag_dist.io.importing import digests
from hemdag_dist.io.leakage import read_leakage
from hemdag_dist.io.lookups import read_ids
from hemdag_dist.io.ontologies import OntologySource, load_ontology
from hemdag_dist.io.store import Store, is_store
from hemdag_dist.io.store.files import children
from hemdag_dist.io.truth import TruthSource, load_truth
from hemdag_dist.learning.estimator import Examples
from hemdag_dist.ontology import Dag
from hemdag_dist.ontology.annotations import Annotations
from hemdag_dist.ontology.leakage import NO_LEAKAGE, Leakage
from hemdag_dist.ontology.proteins import match_proteins

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class DataSource:
    """The files to learn from. Without `truth`, labels and ontology come from ARFF features."""

    features: FeatureSource
    truth: TruthSource | None = None
    ontology: OntologySource = OntologySource()  # noqa: RUF009
    proteins: str | None = None  # a file of the only proteins whose labels may be used

    def paths(self) -> list[str]:
        truth = self.truth.files() if self.truth else []
        named = [*self.features.paths, *truth, self.ontology.path, self.ontology.order]
        named.append(self.proteins)
        return list(filter(None, named))

    def description(self) -> dict[str, object]:
        """Equal for the same content read in the same way, wherever the files lie."""
        found = {"inputs": input_digests(self.paths()), "feature_format": self.features.format}
        view = {"relations": self.ontology.relations, "namespaces": self.ontology.namespaces}
        return found | view | (describe_reading(self.truth) if self.truth else {})


def describe_reading(truth: TruthSource) -> dict[str, object]:
    reading = asdict(truth.reading) | {"id_map": None}  # its content is among the inputs
    return {"evidence": truth.evidence, **{key: value for key, value in reading.items() if value}}


@dataclass(frozen=True)
class LearnedTerms:
    """The terms that are learned, by number. Roots are not: every protein scores 1 for them."""

    learned: np.ndarray
    n_skipped: int  # with some positives, but too few

    def summary(self) -> dict[str, int]:
        return {"terms_learned": len(self.learned), "terms_skipped": self.n_skipped}


@dataclass(frozen=True)
class Dataset:
    """Features, and annotations with a row for each protein of the table."""

    table: FeatureTable
    truth: Annotations
    leakage: Leakage = NO_LEAKAGE  # the labels that went into the table's values

    @property
    def dag(self) -> Dag:
        return self.truth.dag

    @property
    def labels(self) -> sparse.csr_array:
        return self.truth.labels

    @cached_property
    def annotated(self) -> np.ndarray:
        """The rows with a label below a root. A root alone says that nothing is known."""
        return np.flatnonzero(self.labels @ ~self.dag.is_root)

    def terms(self, rows: np.ndarray, min_positives: int) -> LearnedTerms:
        counts = np.bincount(self.labels[rows].indices, minlength=len(self.dag)) * ~self.dag.is_root
        learned = np.flatnonzero(counts >= min_positives)
        if not len(learned):
            raise InputError(
                f"no term has {min_positives:,} of the {len(rows):,} training proteins; the "
                f"commonest has {counts.max():,}. Lower the minimum of positives"
            )
        return LearnedTerms(learned, int(np.count_nonzero(counts)) - len(learned))

    def examples(self, rows: np.ndarray, terms: LearnedTerms) -> Examples:
        labels = sparse.csr_array(self.labels[rows][:, terms.learned], dtype=np.float32)
        own_columns = positions(self.ids(rows), self.table.columns)
        return Examples(self.table.values[rows], labels.sorted_indices(), own_columns)

    def ids(self, rows: np.ndarray) -> list[str]:
        return [self.table.proteins[row] for row in rows.tolist()]

    def keep_labels(self, rows: np.ndarray) -> Dataset:
        """The dataset in which only `rows` are annotated."""
        return replace(self, truth=self.truth.take(rows).for_proteins(self.table.proteins))

    def list_training_proteins(self, rows: np.ndarray) -> list[str]:
        """The proteins whose labels reach a model that is fitted on `rows`, sorted."""
        return sorted(self.leakage.trained.union(self.ids(rows)))

    def rows_named(self, path: str) -> np.ndarray:
        """The annotated ones among the proteins of a list, or of an ARFF file."""
        ids = read_arff(path).table.proteins if is_arff(path) else read_ids(path)
        found = match_proteins(ids, self.table.proteins, path, "the features")[1]
        rows = np.intersect1d(found, self.annotated)
        if not len(rows):
            raise InputError(
                f"no protein of {path} has features and annotations. It has {examples(ids)}; "
                f"such proteins are {examples(self.ids(self.annotated[:4]))}"
            )
        if n_lost := len(set(ids)) - len(rows):
            log.info(f"{n_lost:,} proteins of {path} lack features or annotations")
        return rows

    def summary(self) -> dict[str, int]:
        return {
            "proteins": len(self.table.proteins),
            "features": len(self.table.columns),
            "annotated": len(self.annotated),
            "annotated_without_features": _n_left_out(self.truth),
        }


def load_dataset(source: DataSource) -> Dataset:
    return dataset_of(load_features(source.features), source)


def dataset_of(files: FeatureFiles, source: DataSource) -> Dataset:
    table = replace(files.table, values=files.table.values[:])
    dag = _ontology(source, files)
    if source.truth is None:
        dataset = Dataset(table, Annotations(dag, table.proteins, files.labels()))
    else:
        dataset = Dataset(table, annotations_for(table, source.truth, dag))
    if not len(dataset.annotated):
        raise InputError("no protein that has features is annotated with a term below a root")
    dataset = replace(dataset, leakage=read_feature_leakage(source.features, table))
    return dataset.keep_labels(dataset.rows_named(source.proteins)) if source.proteins else dataset


def read_feature_leakage(source: FeatureSource, table: FeatureTable) -> Leakage:
    """The record of the stores that `table` was read from, in the table's spelling."""
    return read_leakage(source.paths, kind="features").select_proteins(table.proteins)


def annotations_for(
    table: FeatureTable, source: TruthSource, dag: Dag, what: str = "features"
) -> Annotations:
    """Annotations with a row for each protein of the table; those it lacks are counted."""
    truth = load_truth(source, dag, table.proteins, count_others=True, name=f"the {what}")
    if n_absent := _n_left_out(truth):
        log.info(f"{n_absent:,} annotated proteins of {source.path} have no {what}")
    return truth.for_proteins(table.proteins)


def _n_left_out(truth: Annotations) -> int:
    return truth.others.n_annotated if truth.others else 0


def _ontology(source: DataSource, files: FeatureFiles) -> Dag:
    if source.truth is not None:
        is_own = files.dag is not None and source.ontology == OntologySource()
        return files.dag if files.dag and is_own else load_ontology(source.ontology)
    if files.dag is None:
        raise InputError("give annotations and an ontology: only Clus ARFF holds its own labels")
    if source.ontology != OntologySource():
        raise InputError("ARFF labels come with their hierarchy; an ontology needs annotations too")
    return files.dag


def input_digests(paths: list[str]) -> list[str]:
    """The files' digests, in the order given: that of feature files orders the columns."""
    return [digest for path in paths for digest in _digests(path)]


def _digests(path: str) -> list[str]:
    if is_store(path) and "features" in children(path):
        return [Store.open(path, "features").fingerprint]
    return digests([path])
