import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest

import hemdag_dist as hd
from tests.support import REFERENCE
from tests.toy import BIND, OLD_PROT, PROT, ROOT, TOO_NEW

FLAT = pd.read_csv(REFERENCE / "scores.tsv", sep="\t", index_col=0)
EXPECTED = np.load(REFERENCE / "expected.npz")


@pytest.fixture(scope="module")
def cc():
    return hd.Ontology.read(REFERENCE / "edges.tsv", order=REFERENCE / "order.txt")


def test_a_frame_keeps_its_labels(cc):
    given = FLAT.iloc[:, ::-1]
    out = hd.correct(given, cc, tau=0.3)
    assert out.index.equals(given.index)
    assert out.columns.equals(given.columns)
    np.testing.assert_allclose(out[FLAT.columns], EXPECTED["isodescensTAU"], rtol=0, atol=1e-9)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_arrays_keep_kind_and_precision_and_dask_stays_lazy(cc, dtype):
    values = FLAT.to_numpy(dtype)
    before = values.copy()
    out = hd.correct(values, cc, terms=FLAT.columns)
    with dask.config.set(scheduler=lambda *_, **__: pytest.fail("computed")):
        lazy = hd.correct(da.from_array(values, (7, 100)), cc, terms=FLAT.columns)
    assert out.dtype == lazy.dtype == dtype
    np.testing.assert_array_equal(lazy.compute(), out)
    np.testing.assert_array_equal(hd.correct(values[3], cc, terms=FLAT.columns), out[3])
    np.testing.assert_array_equal(values, before)


@pytest.mark.parametrize(("how", "name"), [("max", "maxnorm"), ("quantile", "qnorm")])
def test_normalize(cc, how, name):
    expected = hd.correct(EXPECTED[name], cc, "htd", terms=FLAT.columns)
    np.testing.assert_allclose(hd.correct(FLAT, cc, "htd", normalize=how), expected, atol=1e-9)


@pytest.mark.parametrize("how", ["max", "sigmoid"])
def test_normalize_lazily(cc, how):
    lazy = hd.correct(da.from_array(FLAT.to_numpy(), 9), cc, terms=FLAT.columns, normalize=how)
    np.testing.assert_array_equal(lazy.compute(), hd.correct(FLAT, cc, normalize=how))


def test_older_unknown_and_absent_terms(go):
    given = pd.DataFrame({OLD_PROT: [0.75], TOO_NEW: [0.5], BIND: [0.25]})
    with pytest.warns(UserWarning, match=TOO_NEW):
        frame = hd.correct(given, go, "gpav")
    assert frame.to_dict("records") == [{PROT: 0.5, BIND: 0.5, ROOT: 0.5}]
    with pytest.warns(UserWarning, match=TOO_NEW):
        array = hd.correct(given.to_numpy(), go, "gpav", terms=given.columns)
    np.testing.assert_array_equal(array, [[0.5, np.nan, 0.5]])


def test_an_ontology_from_edges():
    tree = hd.Ontology.from_edges([("a", "b"), ("a", "c")])
    assert (tree.children("a"), repr(tree)) == (["b", "c"], "<Ontology: 3 terms, 2 edges>")
    assert hd.correct([[0.5, 1, 0]], tree, "max", terms=["a", "b", "c"]).tolist() == [[1, 1, 0]]


@pytest.mark.parametrize(
    ("scores", "keywords", "cause"),
    [
        (np.zeros((2, 1)), {}, "needs terms="),
        (np.zeros((2, 2)), {"terms": [BIND]}, "a column for each"),
        (pd.DataFrame({BIND: [2.0]}, index=["P9"]), {}, f"P9 for {BIND} is 2.0"),
        (pd.DataFrame({"protein": ["P1"], BIND: [0.5]}), {}, "belong in the index"),
        (pd.DataFrame({"x": [0.5]}), {}, "no term in common"),
        (pd.DataFrame({BIND: [0.5]}), {"method": "htd", "tau": 0.5}, "does not use tau"),
    ],
)
def test_refusals(go, scores, keywords, cause):
    with pytest.raises(hd.InputError, match=cause):
        hd.correct(scores, go, **keywords)
