"""Small problems with a known answer."""

import numpy as np
from scipy import sparse


def problem(seed=0, n_proteins=240, n_features=8, n_terms=3):
    """Term i is on where feature i is high. The other features are noise."""
    X = np.random.default_rng(seed).normal(size=(n_proteins, n_features)).astype(np.float32)
    return X, X[:, :n_terms] > 0.5


def messy(seed):
    """Few distinct values, negative ones too, and labels that have nothing to do with them."""
    rng = np.random.default_rng(seed)
    n_proteins, n_features = rng.integers(5, 80), rng.integers(1, 30)
    X = rng.integers(-2, 4, (n_proteins, n_features)) * (rng.random((n_proteins, n_features)) < 0.3)
    labels = sparse.csr_array(rng.random((n_proteins, 6)) < 0.3, dtype=np.float32)
    X = X.astype(np.float32)
    return sparse.csr_array(X) if seed % 2 else X, labels


def path(forest, root, row):
    """The slow twin of the walk down a tree."""
    nodes = [root]
    while forest.feature[node := nodes[-1]] >= 0:
        nodes.append(forest.child[node] + (row[forest.feature[node]] > forest.threshold[node]))
    return nodes


def members(forest, node):
    return forest.members[forest.start[node] : forest.stop[node]]
