"""Every kind of object gives the numbers of the command, and comes back as its own kind."""

import tracemalloc

import cloudpickle
import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import sparse

import hemdag_dist as hd
from tests.evaluation.files import write_files, write_long
from tests.support import hemdag
from tests.toy import BIND, KINASE, OLD_PROT, PROT, ROOT, TOO_NEW, read_long, write


@pytest.fixture(scope="module", params=[0.1, 0.7], ids=["few", "many"])
def case(request, tmp_path_factory):
    """Scores with gaps and listed zeros, and what the command makes of them."""
    files = write_files(tmp_path_factory.mktemp("kinds"), 40)
    drawn = np.random.default_rng(0).random(files.scores.shape)
    drawn[0] = drawn[:, 3] = 0.05
    flat = files.scores.mask(drawn > request.param).mask(drawn < 0.02, 0.0)
    out = files.folder / "out.tsv"
    hemdag(
        "correct", write_long(files.flat, flat), *files.ontology, "--dtype", "float64", "-o", out
    )
    expected = pd.Series(read_long(out)).unstack().reindex_like(flat).fillna(0)
    return files, flat, expected, hd.Ontology.read(files.ontology[1])


def long(flat):
    return flat.stack().dropna().rename_axis(["protein", "term"]).reset_index(name="score")


def scipy(flat, kind=sparse.csr_array):
    at = np.nonzero(flat.notna().to_numpy())
    return kind(sparse.coo_array((flat.to_numpy()[at], at), flat.shape))


def labelled(flat):
    return xr.DataArray(flat.rename_axis(index="protein", columns="term"), name="scores")


def widened(out):
    return out.pivot(index="protein", columns="term", values="score")


# How to make it, whether it needs `terms=`, and how to get the result's cells.
KINDS = {
    "long": (lambda flat: long(flat).sample(frac=1, random_state=0), False, widened),
    "csr": (scipy, True, lambda out: out.toarray()),
    "csc matrix": (lambda flat: scipy(flat, sparse.csc_matrix), True, lambda out: out.toarray()),
    "xarray": (labelled, False, lambda out: out.values),
    "transposed": (lambda flat: labelled(flat).T, False, lambda out: out.values.T),
    "lazy xarray": (lambda flat: labelled(flat).chunk(protein=7), False, lambda out: out.values),
    "sparse dtype": (lambda flat: flat.astype("Sparse"), False, lambda out: out.sparse.to_dense()),
    "nullable": (lambda flat: flat.astype("Float64"), False, lambda out: out),
    "masked": (lambda flat: np.ma.array(flat.fillna(9), mask=flat.isna()), True, np.asarray),
    "masked dask": (
        lambda flat: da.ma.masked_greater(da.from_array(flat.fillna(9).to_numpy(), 9), 1),
        *(True, np.asarray),
    ),
}


@pytest.mark.parametrize("kind", KINDS)
def test_correct_check_and_evaluate(case, kind):
    (files, flat, expected, go), (make, is_bare, cells) = case, KINDS[kind]
    given, terms = make(flat), flat.columns if is_bare else None
    out = hd.correct(given, go, terms=terms, threads=2)
    assert type(out) is type(given)
    assert dask.is_dask_collection(out) == dask.is_dask_collection(given)
    found = cells(out)
    found = found.reindex_like(flat).fillna(0) if isinstance(found, pd.DataFrame) else found
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-12)
    assert hd.check(given, go, terms=terms)["violations"] == hd.check(flat, go)["violations"] > 0
    assert hd.check(out, go, terms=terms)["consistent"]
    truth = sparse.csr_array(files.labels.to_numpy()) if is_bare else files.labels
    ours, theirs = hd.evaluate(given, truth, go, terms=terms), hd.evaluate(flat, files.labels, go)
    np.testing.assert_allclose(ours.summary[["fmax", "auprc"]], theirs.summary[["fmax", "auprc"]])


def test_a_data_array_with_protein_ids_is_not_matched_with_a_bare_array(case):
    files, flat, _, go = case
    for pair in ((labelled(flat).T, files.labels.values), (flat.values, labelled(files.labels))):
        with pytest.raises(hd.InputError, match="no protein in common"):
            hd.evaluate(*pair, go, terms=flat.columns)


@pytest.mark.parametrize("dtype", ["Float32", "float32[pyarrow]", "Sparse[float32]"])
def test_pandas_other_single_precisions_stay_single(go, dtype):
    out = hd.correct(pd.DataFrame({BIND: [0.5]}, dtype=dtype), go)
    assert out[ROOT].to_numpy().dtype == np.float32


def test_a_path_gives_a_wide_frame(case):
    files, flat, expected, go = case
    np.testing.assert_allclose(hd.correct(files.flat, go).reindex_like(flat), expected, atol=1e-12)


@pytest.mark.parametrize("how", ["max", "quantile", "sigmoid"])
def test_sparse_scores_are_normalised_as_dense_ones(case, how):
    _, flat, _, go = case
    flat = flat * (0.2 if how == "quantile" else 1)
    found = hd.correct(scipy(flat * 5), go, terms=flat.columns, normalize=how)
    np.testing.assert_allclose(found.toarray(), hd.correct(flat * 5, go, normalize=how), atol=1e-12)


def test_a_sparse_frame_that_fills_with_zero_has_scores_there(case):
    _, flat, _, go = case
    zeros = flat.fillna(0).mask(flat > 0.9).astype(np.float32)
    out = hd.correct(zeros.astype(pd.SparseDtype(np.float32, 0)), go)
    pd.testing.assert_frame_equal(out.sparse.to_dense(), hd.correct(zeros, go))


def test_a_long_frame_keeps_its_names_and_types(go):
    scores = np.array([0.5, 0.75, 0.25, np.nan], np.float32)
    given = pd.DataFrame(
        {"Protein": [7, 7, 7, 3], "Term": [PROT, OLD_PROT, BIND, BIND], "Score": scores}
    )
    out = hd.correct(given, go, "max")
    assert out.dtypes.equals(given.dtypes)
    assert out.to_numpy().tolist() == [[7, PROT, 0.75], [7, BIND, 0.75], [7, ROOT, 0.75]]
    assert set(hd.correct(given.iloc[:1, :2], go).score) == {1}


def test_older_and_unknown_columns_of_a_sparse_matrix(go):
    given, terms = sparse.csr_array([[0.5, 0.75, 0.5, 0.25]]), [PROT, OLD_PROT, TOO_NEW, BIND]
    with pytest.warns(UserWarning, match=TOO_NEW):
        out = hd.correct(given, go, "max", terms=terms)
    assert out.toarray().tolist() == [[0.75, 0.75, 0, 0.75]]


def peak(work):
    work()  # compiles
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("kind", ["array", "frame", "sparse"])
def test_no_copy_of_the_matrix_is_made(kind):
    rng = np.random.default_rng(0)
    tree = hd.Ontology.from_edges((f"t{at // 4}", f"t{at}") for at in range(1, 1000))
    values, terms = rng.random((8000, 1000), np.float32), tree.terms[::-1]
    given, terms, most = {
        "array": (values, terms, 1.5),
        "frame": (pd.DataFrame(values, columns=terms, copy=False), None, 1.5),
        "sparse": (sparse.csr_array(values * (values > 0.999)), terms, 0.3),
    }[kind]
    used = peak(lambda: hd.correct(given, tree, "htd", terms=terms, threads=1, memory="16MB"))
    assert used < most * values.nbytes


def test_many_unknown_ids_only_warn_unless_a_limit_is_given(go, tmp_path):
    given = pd.DataFrame(0.5, ["P1"], [BIND, *(f"GO:99999{at:02}" for at in range(20))])
    with pytest.warns(UserWarning, match="20 terms"):
        assert list(hd.correct(given, go)) == [BIND, ROOT]
    with pytest.raises(hd.InputError, match=r"release.*max_unknown=1"):
        hd.correct(given, go, max_unknown=0.5)
    with pytest.raises(hd.InputError, match="release"):
        hd.correct(write_long(tmp_path / "flat.tsv", given), go)


def test_too_wide_a_table_is_refused(flat, go, monkeypatch):
    monkeypatch.setattr("hemdag_dist.api.matrices.MOST_CELLS", 3)
    with pytest.raises(hd.InputError, match="wide=False"):
        hd.correct(flat, go)


@pytest.mark.parametrize("make", [np.asarray, sparse.csr_array, lambda one: da.from_array(one, 2)])
def test_bounds_follow_their_rows_in_every_kind(go, make):
    known, values = {"2": [KINASE]}, np.full((3, 2), 0.25)
    out = hd.correct(make(values), go, "htd", terms=[PROT, BIND], known=known)
    assert dask.is_dask_collection(out) == dask.is_dask_collection(make(values))
    cells = out.toarray() if sparse.issparse(out) else np.asarray(out)
    assert cells.tolist() == [[0.25, 0.25], [0.25, 0.25], [1, 1]]


def test_no_rows(go):
    assert hd.correct(np.empty((0, 1)), go, terms=[BIND], normalize="max").shape == (0, 1)
    assert hd.correct(sparse.csr_array((0, 1)), go, terms=[BIND]).shape == (0, 1)
    assert hd.check(np.empty((0, 1)), go, terms=[BIND])["consistent"]


LAZY = da.from_array(np.array([[0.5], [2.0]]), 1)


@pytest.mark.parametrize(
    ("scores", "keywords", "cause"),
    [
        (LAZY[LAZY[:, 0] < 1], {"terms": [BIND]}, "compute_chunk_sizes"),
        (LAZY, {"terms": [BIND], "normalize": "quantile"}, "whole columns"),
        (sparse.csr_array([[0.5], [2.0]]), {"terms": [BIND]}, f"row 1 for {BIND} is 2.0"),
        (sparse.csr_array([[0.5]]), {}, "needs terms="),
        (xr.Dataset({"scores": ("term", [0.5])}), {}, "one of its arrays"),
        (pd.DataFrame({"protein": [None], "term": [BIND]}), {}, "has no protein"),
        (pd.DataFrame({"protein": ["P1"], "term": [BIND], "p": [0.5]}), {}, "no column 'score'"),
        (pd.DataFrame({"protein": ["P1"], "term": [BIND], "score": ["x"]}), {}, "not hold numbers"),
        (pd.DataFrame({BIND: [0.5]}), {"terms": [PROT]}, "leave out terms="),
        (pd.DataFrame({BIND: [0.5]}), {"memory": "lots"}, "memory= is 'lots'"),
        ({"P1": {BIND: 0.5}}, {}, "dict"),
        (["a.tsv", "b.tsv"], {}, "hd.read_scores"),
        ([pd.DataFrame({BIND: [0.5]})], {}, "a dict by name"),
        (pd.Series({BIND: 0.5, PROT: 0.1}), {"terms": [PROT, BIND]}, "another order"),
        (labelled(pd.DataFrame({BIND: [0.5], PROT: 0})), {"terms": [PROT, BIND]}, "another order"),
        (pd.DataFrame({"protein": ["P1"], "term": [BIND], "label": [0]}), {}, "drop label"),
        (pd.DataFrame({"protein": ["P"], "term": [BIND], "Qualifier": ["NOT|enables"]}), {}, "NOT"),
        (long(pd.DataFrame({BIND: [0.5]})).set_index(["protein", "term"]), {}, "reset_index"),
    ],
)
def test_refusals(go, scores, keywords, cause):
    with pytest.raises(hd.InputError, match=cause):
        hd.correct(scores, go, **keywords)


def test_workers_get_a_lazy_results_function_without_the_cells(go):
    values = np.random.default_rng(0).random((20_000, 2))
    lazy = hd.correct(da.from_array(values, 5000), go, terms=[BIND, PROT])
    (shared,) = (one for key, one in dict(lazy.dask).items() if "ChunkWork" in str(key))
    assert len(cloudpickle.dumps(shared)) < values.nbytes / 10
    sent = cloudpickle.loads(cloudpickle.dumps(lazy))
    np.testing.assert_array_equal(sent, hd.correct(values, go, terms=[BIND, PROT]))


def test_a_lazy_result_names_a_bad_score_when_it_is_computed(go):
    lazy = hd.correct(LAZY, go, terms=[BIND])
    with pytest.raises(hd.InputError, match=f"row 1 for {BIND} is 2.0.*normalize="):
        lazy.compute()


@pytest.mark.parametrize("name", ["out.tsv", "out.parquet", "out.zarr"])
def test_what_is_written_is_read_back(case, name, tmp_path):
    _, flat, _, go = case
    hd.write_scores(flat, tmp_path / name, go)
    wide, cells = hd.read_scores(tmp_path / name), hd.read_scores(tmp_path / name, wide=False)
    pd.testing.assert_frame_equal(wide.reindex_like(flat), flat)
    pd.testing.assert_frame_equal(widened(cells).reindex_like(flat), flat)


@pytest.mark.parametrize(
    ("ids", "cause"), [("aa", "more than once"), (["a", "b\nc"], "line break")]
)
def test_ids_that_could_not_be_read_back_are_not_written(ids, cause, tmp_path):
    with pytest.raises(hd.InputError, match=cause):
        hd.write_scores(pd.DataFrame({BIND: [0.5, 0.25]}, list(ids)), tmp_path / "out.tsv")
    assert not list(tmp_path.iterdir())


def test_a_protein_may_have_no_terms_or_several_entries(go):
    listed = pd.Series([PROT, None, KINASE, np.nan], ["P1", "P2", "P1", "P3"])
    expected = hd.information_accretion({"P1": [PROT, KINASE]}, go)
    pd.testing.assert_series_equal(hd.information_accretion(listed, go), expected)


def test_cells_that_list_terms_and_labels_of_zero_are_read_as_in_a_file(go):
    expected = hd.information_accretion({"P1": [PROT, KINASE], "P2": [BIND]}, go)
    cells = {"P1": f"{PROT}; {KINASE}", "P2": f"binding [{BIND}]"}
    rows = {"P1": {PROT: 1, KINASE: 1}, "P2": {BIND: True, PROT: 0, KINASE: np.nan}}
    for given in (cells, rows, pd.DataFrame(cells.items(), columns=["protein", "term"])):
        pd.testing.assert_series_equal(hd.information_accretion(given, go), expected)


def test_reading_with_and_without_an_ontology(go, tmp_path):
    flat = write(tmp_path, "flat.tsv", f"P1\t{OLD_PROT}\t0.1\nP2\t{BIND}\t0\n")
    assert hd.read_scores(flat, wide=False).to_numpy().tolist() == [
        ["P1", OLD_PROT, 0.1],
        ["P2", BIND, 0],
    ]
    assert list(hd.read_scores([flat], go)) == [PROT, BIND]
    truth = write(tmp_path, "truth.tsv", f"P1\t{OLD_PROT}\tIDA\nP2\t{KINASE}\tIEA\n")
    assert hd.read_annotations(truth).term.tolist() == [OLD_PROT, KINASE]
    labels = hd.read_annotations(truth, go, evidence="IDA", wide=True)
    assert labels.to_dict("index") == {"P1": {ROOT: True, BIND: True, PROT: True}}
    by_frame = hd.information_accretion(hd.read_annotations(truth), go)
    pd.testing.assert_series_equal(by_frame, hd.information_accretion(truth, go))


def test_an_older_id_shares_its_terms_maximum_in_a_lazy_array_too(go):
    flat, terms = np.array([[8.0, 1, 2, 9], [2, 4, 1, 0]]), [PROT, OLD_PROT, BIND, TOO_NEW]
    with pytest.warns(UserWarning, match="^1 terms are obsolete"):
        found = [
            hd.correct(kind(flat), go, "max", terms=terms, normalize="max")
            for kind in (np.array, da.from_array)
        ]
    for result in found:
        np.testing.assert_array_equal(result, [[1, 1, 1, np.nan], [0.5, 0.5, 0.5, np.nan]])
