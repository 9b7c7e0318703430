"""R HEMDAG's outputs, and the exact fit in integer arithmetic."""

import numpy as np
import pandas as pd
import pytest

from hemdag_dist.correction import METHODS, Corrector, Settings
from hemdag_dist.ontology import build_dag, in_order
from tests.support import REFERENCE

PARAMETERS = {"threshold": 0.5, "weight": 0.7, "tau": 0.3}
EXPECTED = np.load(REFERENCE / "expected.npz")


def corrected(settings):
    edges = map(str.split, (REFERENCE / "edges.tsv").read_text().splitlines())
    dag = in_order(build_dag(edges), (REFERENCE / "order.txt").read_text().split())
    flat = pd.read_table(REFERENCE / "scores.tsv", index_col=0)
    scores = Corrector(dag, settings)(flat[dag.terms].to_numpy())
    return scores[:, [dag.index[term] for term in flat.columns]]


@pytest.mark.parametrize("name", [name for name in METHODS if name != "midpoint"])
def test_matches_r(name):
    settings = Settings(name, **{key: PARAMETERS[key] for key in METHODS[name].parameters})
    np.testing.assert_allclose(corrected(settings), EXPECTED[name], rtol=0, atol=1e-9)


def test_weighted_gpav_matches_r():
    weights = pd.read_table(REFERENCE / "weights.tsv", index_col=0)["weight"].to_dict()
    found = corrected(Settings("gpav", term_weights=weights))
    np.testing.assert_allclose(found, EXPECTED["gpav_weighted"], rtol=0, atol=1e-9)


def test_the_exact_solver_matches_the_integer_solution():
    found = corrected(Settings("gpav", solver="exact"))
    np.testing.assert_allclose(found, np.load(REFERENCE / "exact.npy"), rtol=0, atol=1e-9)
