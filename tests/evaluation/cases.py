"""Random predictions with their truth."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from hemdag_dist.blocks import listed
from hemdag_dist.evaluation import Reference, Rules, evaluate
from tests.evaluation import twin
from tests.support import random_dag


@dataclass
class InMemory:
    values: np.ndarray
    columns: list
    is_sparse: bool = False
    chunk_rows: int = 1
    n_read: int = 0

    @property
    def proteins(self):
        return ids(len(self.values))

    @property
    def dtype(self):
        return self.values.dtype

    def read(self, rows):
        self.n_read += len(rows)
        block = self.values[rows.start : rows.stop]
        return listed(block) if self.is_sparse else block


def ids(n_proteins):
    return [f"P{row:04}" for row in range(n_proteins)]


def random_labels(rng, dag, n_proteins, share=0.08):
    """Every protein has a term that is no root."""
    labels = rng.random((n_proteins, len(dag))) < share
    labels[np.arange(n_proteins), rng.choice(np.flatnonzero(~dag.is_root), n_proteins)] = True
    return twin.propagate(labels, dag, "max")


def random_case(seed, n_proteins=40, n_terms=25, dtype=np.float32, digits=2):
    """The scores have ties, zeros and gaps."""
    rng = np.random.default_rng(seed)
    dag = random_dag(rng, n_terms)
    labels = random_labels(rng, dag, n_proteins)
    scores = np.clip(0.25 * labels + rng.normal(0.3, 0.25, labels.shape), 0, 1).round(digits)
    scores[rng.random(labels.shape) < 0.15] = np.nan
    return dag, scores.astype(dtype), labels


def reference_of(dag, labels, **more):
    return Reference(dag, ids(len(labels)), sparse.csr_array(labels), **more)


def judge(dag, scores, labels, rules=None, size=7, is_sparse=False, **more):
    matrix = InMemory(scores, dag.terms.tolist(), is_sparse)
    (result,) = evaluate(
        {"one": matrix}, reference_of(dag, labels, **more), rules or Rules(), lambda _: size
    )
    return result
