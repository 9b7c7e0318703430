"""The steps from a protein's features to its scores: induction, PCA and a learner."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from sklearn.base import clone

from hemdag_dist.blocks import Plan, Tasks
from hemdag_dist.errors import unknown_choice
from hemdag_dist.features.induction import EEFI, EFI
from hemdag_dist.features.pca import IncrementalPCA
from hemdag_dist.learning.catalog import configured
from hemdag_dist.learning.estimator import (
    Examples,
    Features,
    Learner,
    column_means,
    count_missing,
    one_above_another,
    sharing_cores,
)
from hemdag_dist.ontology import Dag

INDUCTIONS: dict[str, type[EFI]] = {"efi": EFI, "eefi": EEFI}
PARTITION = 2048


def make_induction(name: str, settings: Mapping[str, object], seed: int = 0) -> EFI:
    if name.lower() not in INDUCTIONS:
        raise unknown_choice("induction", name, INDUCTIONS)
    return configured(INDUCTIONS[name.lower()], name.lower(), settings, seed)


@dataclass(frozen=True)
class Chain:
    """Induction and then PCA, each optional: the steps that make a learner's features.

    Unless it is told otherwise, the PCA keeps the square root of the original features.
    """

    induction: EFI | None = None
    pca: IncrementalPCA | None = None

    @property
    def is_empty(self) -> bool:
        return self.induction is None and self.pca is None

    def fitted(self, examples: Examples, tasks: Tasks) -> Chain:
        return self.with_induction(examples, tasks).with_pca(examples.X, tasks)

    def with_induction(self, examples: Examples, tasks: Tasks) -> Chain:
        if self.induction is None:
            return self
        return replace(self, induction=clone(self.induction).learn(examples, tasks))

    def with_pca(self, X: Features, tasks: Tasks) -> Chain:
        """The chain with its PCA fitted. `X` holds the rows on which the induction was fitted."""
        if self.pca is None:
            return self
        pca = IncrementalPCA(self.pca.n_components or math.isqrt(X.shape[1]))
        fill = np.zeros(self.induction.n_features_out, "f4") if self.induction else _means(X)
        read = partial(Chain(self.induction)._partition, X, np.arange(X.shape[0]))
        pca.fit_partitions(read, X.shape[0], fill, tasks)
        del pca.sketch_  # only `partial_fit` needs it, and it is larger than the components
        return replace(self, pca=pca)

    def __call__(self, X: Features, seen: np.ndarray | None = None) -> Features:
        """The new features. `seen` holds each protein's row in the training set, or -1."""
        if self.induction is not None:
            X = self.induction.induce(X, np.full(X.shape[0], -1) if seen is None else seen)
        return X if self.pca is None else self.pca.transform(X)

    def whole(self, X: Features, tasks: Tasks, is_training: bool = False) -> Features:
        """The new features of all rows, made a partition at a time."""
        if self.is_empty:
            return X
        seen = np.arange(X.shape[0]) if is_training else np.full(X.shape[0], -1)
        parts: list[Features] = []
        plan = Plan(len(seen), PARTITION)
        with sharing_cores(tasks, plan):
            tasks.each(partial(self._partition, X, seen), plan, parts.append, "proteins")
        return one_above_another(parts)

    def for_learner(self, examples: Examples, tasks: Tasks) -> Examples:
        """The training proteins in the new features, in which no column stands for a protein."""
        if self.is_empty:
            return examples
        return replace(examples, X=self.whole(examples.X, tasks, True), own_columns=None)

    def summary(self) -> dict[str, object]:
        """What fitting found."""
        found: dict[str, object] = {}
        if self.induction is not None:
            found["leaf_size"] = self.induction.leaf_size_
            found["induced_features"] = self.induction.n_features_out
        if self.pca is not None:
            found["components"] = len(self.pca.components_)
            found["variance_kept"] = float(self.pca.explained_variance_ratio_.sum())
        return found

    def names(self, columns: list[str]) -> list[str]:
        """The names of the new features, given those of the original ones."""
        if self.pca is not None:
            return [f"pc{number + 1}" for number in range(len(self.pca.components_))]
        if self.induction is None:
            return columns
        original = columns if self.induction.joint else []
        n_nodes = self.induction.n_features_out - len(original)
        return [f"node{number + 1}" for number in range(n_nodes)] + original

    def _partition(self, X: Features, seen: np.ndarray, rows: range) -> Features:
        return self(X[rows.start : rows.stop], seen[rows.start : rows.stop])


def _means(X: Features) -> np.ndarray:
    """Each column's mean, a partition at a time: `X` may be a store that is read on demand."""
    sums, counts = np.zeros((2, X.shape[1]))
    for rows in Plan(X.shape[0], PARTITION):
        part = X[rows.start : rows.stop]
        known = len(rows) - count_missing(part)
        sums, counts = sums + known * column_means(part), counts + known
    return (sums / np.maximum(counts, 1)).astype(np.float32)


@dataclass(frozen=True)
class Model:
    """What a model file holds: the names of the features, the fitted steps and the learner.

    Without a learner it only makes features. The learner's terms are `dag.terms[terms]`.
    """

    columns: list[str]
    measured: list[str]  # the columns that must be present; any other is 0 where it is absent
    chain: Chain
    learner: Learner | None = None
    dag: Dag | None = None
    terms: list[int] | None = None
    training_proteins: Sequence[str] = ()  # whose labels went into it; absent from 0.1's files
