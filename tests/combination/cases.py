"""Proteins whose labels are known, and predictors of them that differ in skill and in coverage."""

import numpy as np
from scipy import sparse

from hemdag_dist.blocks import listed
from hemdag_dist.ontology import build_dag
from tests.support import random_edges


def two_namespaces(rng, n_terms):
    edges = [
        (prefix + parent, prefix + child)
        for prefix in "AB"
        for parent, child in random_edges(rng, n_terms // 2, most_parents=2)
    ]
    return build_dag(edges, namespaces={term: term[0] for edge in edges for term in edge})


def propagate(scores, dag):
    out = np.nan_to_num(scores).copy()
    for parent, child in list(zip(*dag.edges(), strict=True))[::-1]:
        out[:, parent] = np.maximum(out[:, parent], out[:, child])
    return out


def draw_labels(rng, dag, n_proteins):
    """Every protein has a term below a root in each namespace."""
    labels = rng.random((n_proteins, len(dag))) < rng.random(len(dag)) ** 4 * 0.4
    for name in "AB":
        terms = np.flatnonzero((dag.namespaces == name) & ~dag.is_root)
        labels[np.arange(n_proteins), rng.choice(terms, n_proteins)] = True
    return propagate(labels, dag) > 0


def predict(rng, labels, skill, cut=0.3, unseen=0.0):
    """Flat scores, NaN below the cut. Their scale is not that of a probability."""
    scores = 1 / (1 + np.exp(1.5 - skill * labels - rng.normal(size=labels.shape)))
    scores[scores < cut] = np.nan
    scores[rng.random(len(labels)) < unseen] = np.nan
    return scores.astype(np.float32)


def mask_seen_namespaces(source, dag):
    """For each cell, whether the source has any score for the protein in the term's namespace."""
    return ~np.isnan(source) @ (dag.namespaces[:, None] == dag.namespaces)


def as_sparse(sources):
    return [listed(one) for one in sources]


def csr(labels):
    return sparse.csr_array(labels)
