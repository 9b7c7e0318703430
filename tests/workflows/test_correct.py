"""`hemdag correct` and `hemdag check`, from files to files."""

import json
import random

import numpy as np
import pandas as pd
import pytest
import xarray

from tests.support import REFERENCE, hemdag, random_edges, refusal
from tests.toy import (
    BIND,
    CAT,
    GONE,
    NUCLEUS,
    OLD_PROT,
    PROT,
    REPLACED,
    ROOT,
    TOO_NEW,
    read_long,
    write,
)  # fmt: skip

EXPECTED = np.load(REFERENCE / "expected.npz")
R_INPUT = (REFERENCE / "scores.tsv", "--ontology", REFERENCE / "edges.tsv", "--dtype", "float64")


def stored(path):
    return xarray.open_zarr(path, consolidated=False).scores.to_pandas()


def like_r(path):
    return stored(path)[pd.read_csv(R_INPUT[0], sep="\t", index_col=0).columns].to_numpy()


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("isodescensTAU", ("--tau", 0.3)),
        ("tprWT", ("--method", "TPRwt", "--threshold", 0.5, "--weight", 0.7)),
        ("gpav_weighted", ("--method", "gpav", "--term-weights", REFERENCE / "weights.tsv")),
    ],
)
def test_the_command_matches_r(tmp_path, name, options):
    out = tmp_path / "out.zarr"
    hemdag("correct", *R_INPUT, "--order", REFERENCE / "order.txt", *options, "-o", out)
    np.testing.assert_allclose(like_r(out), EXPECTED[name], rtol=0, atol=1e-9)


@pytest.mark.parametrize(("how", "name"), [("max", "maxnorm"), ("quantile", "qnorm")])
def test_normalisation_matches_r(tmp_path, how, name):
    hemdag("convert", *R_INPUT, "--normalize", how, "--memory", "1MiB", "-o", tmp_path / "o.zarr")
    np.testing.assert_allclose(like_r(tmp_path / "o.zarr"), EXPECTED[name], rtol=0, atol=1e-9)


def test_sigmoid_takes_margins(tmp_path, go):
    margins = write(tmp_path, "in", f"P1\t{ROOT}\t-1.0986123\nP2\t{ROOT}\t900\n")
    command = ("correct", margins, "--ontology", go, "-o", tmp_path / "out.tsv")
    assert "--normalize" in refusal(*command)
    hemdag(*command, "--normalize", "sigmoid")
    assert list(read_long(tmp_path / "out.tsv").values()) == pytest.approx([0.25, 1])


def test_check_finds_violations_before_and_none_after(tmp_path, go, flat):
    before = json.loads(hemdag("check", flat, "--ontology", go, "--json", status=1).stdout)
    out = tmp_path / "out.zarr"
    summary = json.loads(hemdag("correct", flat, "--ontology", go, "-o", out, "--json").stdout)
    assert before["violations"] == summary["violations_before"] == 1
    assert (summary["proteins"], summary["terms"], summary["violations_after"]) == (2, 3, 0)
    assert json.loads(hemdag("check", out, "--json").stdout)["violations"] == 0


@pytest.mark.parametrize("share", [0.05, 1])
def test_no_bit_depends_on_blocks_workers_or_order(tmp_path, share):
    rng = np.random.default_rng(3)
    edges = [f"{parent}\t{child}\n" for parent, child in random_edges(rng, 400)]
    terms = sorted(set("".join(edges).split()))
    cells = [f"P{p}\t{t}\t{rng.random():.2f}\n" for p in range(300) for t in terms]
    cells = random.Random(0).sample(cells, int(share * len(cells)))
    places = [("--threads", 1), ("--threads", 3, "--memory", "1MiB"), ("--workers", 2)]
    results = []
    for number, where in enumerate(places[: 3 if share == 1 else 2]):
        for lines in (edges, cells):
            random.Random(number).shuffle(lines)
        files = write(tmp_path, "in", "".join(cells)), write(tmp_path, "edges", "".join(edges))
        hemdag(
            "correct", files[0], "--ontology", files[1], *where, "-o", tmp_path / f"{number}.zarr"
        )
        results.append(stored(tmp_path / f"{number}.zarr").sort_index())
    assert all(one.equals(results[0]) for one in results)


def test_a_store_that_xarray_wrote_is_an_input(tmp_path, go, flat):
    coords = {"protein": ["P1", "P2"], "term": [PROT, BIND]}
    scores = xarray.DataArray([[0.75, 0.25], [0.125, 0.5]], coords, name="scores").chunk(1)
    scores.to_zarr(tmp_path / "in.zarr", zarr_format=2)
    hemdag("correct", tmp_path / "in.zarr", "--ontology", go, "-o", tmp_path / "a.tsv")
    hemdag("correct", flat, "--ontology", go, "-o", tmp_path / "b.tsv")
    assert (tmp_path / "a.tsv").read_text() == (tmp_path / "b.tsv").read_text()


def test_ids_are_mapped_dropped_counted_and_listed(tmp_path, go):
    given = {OLD_PROT: 0.5, PROT.lower(): 0.25, REPLACED: 0.5, GONE: 1, TOO_NEW: 1, NUCLEUS: 1}
    flat = write(tmp_path, "in", "".join(f"P1\t{term}\t{one}\n" for term, one in given.items()))
    options = ("--namespace", "MF", "--dropped-ids", tmp_path / "ids.tsv", "--json")
    result = hemdag("correct", flat, "--ontology", go, "-o", tmp_path / "out.tsv", *options)
    assert read_long(tmp_path / "out.tsv") == {("P1", t): 0.5 for t in (ROOT, BIND, PROT, CAT)}
    assert json.loads(result.stdout)["ids"] == {
        "mapped": 2,
        "obsolete": 1,
        "unknown": 1,
        "excluded": 1,
    }
    listed = (tmp_path / "ids.tsv").read_text()
    assert f"{REPLACED}\tmapped\t{CAT}\n" in listed
    assert f"{TOO_NEW}\tunknown" in listed


def test_many_unknown_ids_point_to_the_release(tmp_path, go):
    terms = [ROOT, *(f"GO:9{n:06}" for n in range(20))]
    flat = write(tmp_path, "in", "".join(f"P1\t{term}\t0.5\n" for term in terms))
    command = ("correct", flat, "--ontology", go, "-o", tmp_path / "out.tsv")
    assert "release is probably the wrong one" in refusal(*command)
    hemdag(*command, "--max-unknown", 1)


def test_missing_scores(tmp_path, go):
    flat = write(tmp_path, "in", f"P1\t{PROT}\t0.75\n")
    command = ("correct", flat, "--ontology", go, "--method", "gpav", "-o", tmp_path / "out.tsv")
    hemdag(*command)
    assert set(read_long(tmp_path / "out.tsv").values()) == {0.75}
    hemdag(*command, "--missing", "zero", "--force")
    assert set(read_long(tmp_path / "out.tsv").values()) == {0.25}


def test_thresholds_for_each_term(tmp_path, go, flat):
    command = ("correct", flat, "--ontology", go, "--method", "tprT", "-o", tmp_path / "out.tsv")
    for threshold, expected in ((0.7, 0.5), (0.8, 0.25)):
        hemdag(*command, "--force", "--threshold", write(tmp_path, "t", f"{OLD_PROT},{threshold}"))
        assert read_long(tmp_path / "out.tsv")["P1", BIND] == expected


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (("--tau", 1.5), "from 0 to 1"),
        (("--tau", "1.5"), "from 0 to 1"),
        (("--weight", 0.5), "isodescensTAU does not use weight"),
        (("--method", "htd", "--solver", "exact"), "does not use solver"),
        (("--method", "isodecensTAU"), "Did you mean isodescensTAU"),
        (("--ontology", REFERENCE / "edges.tsv"), "no term in common"),
        (("--ontology", "absent.obo"), "does not exist"),
        (("--threads", 1, "--workers", 1), "exclude each other"),
    ],
)
@pytest.mark.parametrize("name", ["out.zarr", "out.tsv"])
def test_refusals_leave_nothing(tmp_path, go, flat, options, cause, name):
    ontology = () if "--ontology" in options else ("--ontology", go)
    assert cause in refusal("correct", flat, *ontology, "-o", tmp_path / name, *options)
    assert set(tmp_path.iterdir()) == {go, flat}


def test_a_bad_score_in_a_store_leaves_nothing(tmp_path, go):
    coords = {"protein": ["P1", "P2"], "term": [BIND]}
    xarray.DataArray([[0.5], [1.5]], coords, name="scores").to_zarr(
        tmp_path / "in.zarr", zarr_format=2
    )
    for name in ("out.zarr", "out.tsv"):
        message = refusal("correct", tmp_path / "in.zarr", "--ontology", go, "-o", tmp_path / name)
        assert f"P2 for {BIND} is 1.5" in message
    assert {one.name for one in tmp_path.iterdir()} == {"go.obo", "in.zarr"}


@pytest.mark.parametrize("name", ["out.zarr", "out.tsv"])
def test_an_output_is_replaced_only_by_force_and_never_if_it_is_the_input(tmp_path, go, flat, name):
    out = tmp_path / name
    hemdag("correct", flat, "--ontology", go, "-o", out)
    assert "--force" in refusal("correct", flat, "--ontology", go, "-o", out)
    assert "is the input" in refusal("correct", out, "--ontology", go, "-o", out, "--force")
    hemdag("correct", flat, "--ontology", go, "-o", out, "--force")
