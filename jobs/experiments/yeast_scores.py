"""Out-of-fold flat scores for yeast from STRING's physical links, with plain scikit-learn."""

import argparse
from pathlib import Path

import numpy as np
import obonet
import pandas as pd
from scipy import sparse
from scipy.special import expit
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.feature_selection import r_regression
from sklearn.model_selection import KFold
from sklearn.svm import LinearSVC

from hemdag_dist.ontology import build_dag, resolve

ONTOLOGY = "ontologies/go-basic.2021-12-15.obo.gz"
NAMESPACES = {"MF": "molecular_function", "CC": "cellular_component", "BP": "biological_process"}
EXPERIMENTAL = ("EXP", "IDA", "IPI", "IMP", "IGI", "IEP")
LEAST_POSITIVES = 10  # as in the paper
SELECTED, TREES = 100, 20


def read_links(data):
    links = pd.read_csv(data / "yeast/4932.protein.physical.links.v12.0.txt.gz", sep=" ")
    proteins = pd.Index(sorted(set(links.protein1)))
    at = proteins.get_indexer(links.protein1), proteins.get_indexer(links.protein2)
    weights = sparse.csr_matrix((links.combined_score / 1000, at))
    return proteins, (weights + sparse.identity(len(proteins))).tocsr()


def read_labels(data, proteins):
    graph = obonet.read_obo(data / ONTOLOGY)
    space = dict(graph.nodes(data="namespace"))
    edges = [(p, c) for c, p, k in graph.edges if k in ("is_a", "part_of") and space[p] == space[c]]
    aliases = {a: t for t, ids in graph.nodes(data="alt_id") for a in ids or ()}
    dag = build_dag(edges, namespaces=space, aliases=aliases)
    gaf = pd.read_csv(data / "yeast/sgd-2011.gaf.gz", sep="\t", comment="!", header=None, dtype=str)
    gaf = gaf[gaf[6].isin(EXPERIMENTAL) & ~gaf[3].fillna("").str.contains("NOT")]
    names = pd.read_csv(data / "yeast/4932.protein.aliases.v12.0.txt.gz", sep="\t")
    names = names[names.source == "SGD_ID"]
    rows = proteins.get_indexer(gaf[1].map(dict(zip(names.alias, names.iloc[:, 0], strict=True))))
    labels = np.zeros((len(proteins), len(dag)), bool)
    for row, term in zip(rows, resolve(dag, gaf[4]).numbers, strict=True):
        if row >= 0 and term >= 0:
            labels[row, [term, *dag.ancestors.of(term)]] = True
    return dag, labels


def per_term(predict, features, labels, unseen):
    """As in the paper, a model for each term sees the features that correlate best with it."""
    scores = np.tile(labels.mean(0), (unseen.shape[0], 1))
    features, unseen = features.astype(np.float32).tocsc(), unseen.astype(np.float32).tocsc()
    for term in np.flatnonzero(labels.any(0) & ~labels.all(0)):
        best = np.argsort(-r_regression(features, labels[:, term]))[:SELECTED]
        scores[:, term] = predict(features[:, best], labels[:, term], unseen[:, best], term)
    return scores


def _trees(features, labels, unseen, seed):
    trees = RandomForestClassifier(TREES, random_state=seed).fit(features, labels)
    return trees.predict_proba(unseen.toarray())[:, 1]


def _margins(features, labels, unseen, _):
    """A sigmoid brings them into (0, 1)."""
    model = LinearSVC(dual=True, tol=0.1, random_state=0).fit(features, labels)
    return expit(model.decision_function(unseen))


def forest(features, labels, unseen):
    return per_term(_trees, features, labels, unseen)


def svm(features, labels, unseen):
    return per_term(_margins, features, labels, unseen)


def joint_forest(features, labels, unseen):
    """One forest for all terms, whose scores are consistent from the start.

    Trees split on a random projection of the labels; a leaf predicts its mean labels.
    """
    projection = np.random.default_rng(0).normal(size=(labels.shape[1], 48))
    trees = RandomForestRegressor(100, max_features="sqrt", min_samples_leaf=3, random_state=0)
    trees.fit(features, labels @ projection)
    seen, new = trees.apply(features), trees.apply(unseen)
    votes = np.zeros((len(new), len(seen)), np.float32)
    for tree in range(trees.n_estimators):
        together = new[:, tree, None] == seen[:, tree]
        votes += together / together.sum(1, keepdims=True, dtype=np.float32)
    return np.minimum(votes @ labels.astype(np.float32) / trees.n_estimators, 1)


def whole_svm(features, labels, unseen):
    """On all features."""
    scores = np.tile(labels.mean(0), (unseen.shape[0], 1))
    for term in np.flatnonzero(labels.any(0) & ~labels.all(0)):
        scores[:, term] = _margins(features, labels[:, term], unseen, term)
    return scores


LEARNERS = (forest, svm, joint_forest, whole_svm)


def make(data, cache):
    """What is in `cache` already stays."""
    cache.mkdir(parents=True, exist_ok=True)
    proteins, features = read_links(data)
    dag, every = read_labels(data, proteins)
    for short, namespace in NAMESPACES.items():
        terms = np.flatnonzero((dag.namespaces == namespace) & (every.sum(0) >= LEAST_POSITIVES))
        rows = np.flatnonzero(every[:, terms].any(1))
        x, labels = features[rows], every[rows][:, terms]
        for learner in LEARNERS:
            if (path := cache / f"{short}-{learner.__name__}.npz").exists():
                continue
            scores = np.empty(labels.shape, np.float32)
            for train, test in KFold(5, shuffle=True, random_state=0).split(rows):
                scores[test] = learner(x[train], labels[train], x[test])
            np.savez(
                path,
                scores=scores,
                labels=labels,
                protein=np.array(proteins[rows], str),
                term=dag.terms[terms].astype(str),
                edges=np.array(dag.axis(terms).edges()),
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path("../shared/data"))
    parser.add_argument("--cache", type=Path, required=True)
    make(**vars(parser.parse_args()))
