import numpy as np
import pytest
from scipy import sparse

from hemdag_dist.combination.evidence import (
    Evidence,
    calibrate_min_cosine,
    gather_evidence,
    make_decoys,
    select_direct_labels,
    select_significant_hits,
)
from hemdag_dist.combination.sequences import (
    EmbeddingSpace,
    Queries,
    SequenceSources,
    TrainingProteins,
)
from hemdag_dist.correction.bounds import NO_SET, Bound, Bounds
from hemdag_dist.learning.homology import Neighbors
from hemdag_dist.ontology import Relation, build_dag
from hemdag_dist.ontology.annotations import propagated
from tests.combination.cases import propagate, two_namespaces


def make_queries(bits, lengths):
    rows, columns = np.nonzero(bits)
    hits = Neighbors.from_pairs(rows, columns, bits[rows, columns], np.ones(len(rows)), bits.shape)
    return Queries(hits, np.array(lengths), np.zeros(len(bits), np.int64))


def test_a_hit_counts_up_to_an_e_value_of_one_in_a_thousand():
    # 100 × 10^6 / 2^37 is 0.0007; with 36 bits, or twice the length, it is 0.0015.
    queries = make_queries(np.array([[36.0, 37.0], [37.0, 38.0]]), [100, 200])
    hits = select_significant_hits(queries, 10**6)
    assert hits.weights.toarray().tolist() == [[0, 37], [0, 38]]


def test_the_vote_is_that_of_each_hit_without_its_excluded_terms():
    rng = np.random.default_rng(0)
    dag = two_namespaces(rng, 40)
    direct = rng.random((30, len(dag))) < 0.05
    labels, residues = propagated(dag, sparse.csr_array(direct)), np.zeros(1000, np.uint8)
    training = TrainingProteins(dag, np.arange(30).astype(object), residues, np.zeros(30), labels)
    bits = 100.0 * (rng.random((12, 30)) < 0.2) * rng.integers(1, 4, (12, 30))
    excluded, set_of_row = np.array([3, 6, 9, 12], np.uint32), np.resize([0, 1, NO_SET], 12)
    sets = Relation(np.array([0, 2, 4], np.uint32), excluded)
    bounds = Bounds(dag, [Bound("taxon", 0, sets, np.full(4, ""), set_of_row)])
    sources, queries = SequenceSources(training, None, None, {}), make_queries(bits, [50] * 12)
    evidence = gather_evidence(sources, sparse.csr_array(direct), None, queries, bounds)

    expected = np.zeros((12, len(dag)))
    for row, term in np.ndindex(expected.shape):
        banned = set() if set_of_row[row] == NO_SET else set(sets.of(set_of_row[row]))
        is_allowed = [banned.isdisjoint([t, *dag.ancestors.of(t)]) for t in range(len(dag))]
        has_term = propagate(1.0 * direct * is_allowed, dag)
        total = bits[row] @ has_term[:, dag.namespaces == dag.namespaces[term]].any(axis=1)
        expected[row, term] = bits[row] @ has_term[:, term] / (total + 30)
    assert not np.allclose(expected, training.vote(queries.hits.weights, 30).toarray())
    np.testing.assert_allclose(
        evidence.compute_scores(sources)["homology"].toarray(), expected, 1e-5
    )


@pytest.mark.parametrize(
    ("listed", "expected"),
    [
        ("mitochondrion", "mitochondrion"),
        ("mitochondrion cytoplasm", "mitochondrion cytoplasm"),
        ("mitochondrion cytoplasm organelle entity root", "mitochondrion"),
        ("entity", "entity"),
    ],
)
def test_inherited_labels_are_not_direct(listed, expected):
    edges = ["root entity", "entity cytoplasm", "entity organelle"]
    edges += ["cytoplasm mitochondrion", "organelle mitochondrion"]
    dag = build_dag([tuple(edge.split()) for edge in edges])
    direct = select_direct_labels(dag, sparse.csr_array(np.isin(dag.terms, listed.split())[None]))
    assert set(dag.terms[direct.toarray()[0]]) == set(expected.split())


def test_decoys_keep_the_composition_and_all_differ():
    sequences = ["ACDEFGHIKLMNPQRSTVWY", "MKTAYIAKQRQISFVKSHFSRQ"]
    decoys = make_decoys(sequences, 6, seed=0)
    assert list(map(sorted, decoys)) == list(map(sorted, sequences)) * 3
    assert len({*decoys, *sequences}) == 8
    assert make_decoys(sequences, 6, seed=0) == decoys


def test_few_new_decoys_exceed_the_calibrated_cosine():
    training, decoys, new_decoys = np.random.default_rng(0).normal(size=(3, 2000, 8)).astype("f4")
    space = EmbeddingSpace.fit(training, np.arange(2000))
    cosines = (space.place(new_decoys) @ space.points.T).max(axis=1)
    assert 0 < np.mean(cosines > calibrate_min_cosine(space, decoys)) < 0.02


def test_a_learner_loses_what_an_excluded_descendant_explains():
    dag = build_dag([("root", "organelle"), ("organelle", "nucleus"), ("root", "cytosol")])
    columns = [dag.index[term] for term in ("organelle", "nucleus", "cytosol")]
    learned = np.zeros((2, len(dag)), np.float32)
    learned[:, columns] = 0.9, 0.8, 0.5
    is_allowed = np.array([dag.terms != "nucleus", dag.terms != ""])
    voters = TrainingProteins(dag, None, None, None, None)
    evidence = Evidence(voters, None, None, None, is_allowed, np.arange(2))
    scores = evidence.subtract_excluded(sparse.csr_array(learned)).toarray()
    np.testing.assert_allclose(scores[:, columns], [[0.1, 0, 0.5], [0.9, 0.8, 0.5]], atol=1e-6)
