import csv
import json

import numpy as np
import pandas as pd
import pytest

from tests.support import hemdag, random_edges, refusal
from tests.toy import (
    BIND,
    CAT,
    CELL,
    KINASE,
    NUCLEUS,
    OBO,
    OLD_PROT,
    PROT,
    ROOT,
    TOO_NEW,
    converted,
    write,
)

CONSISTENT = {ROOT: 0.9, BIND: 0.8, PROT: 0.6, CAT: 0.4, KINASE: 0.3, CELL: 0.7, NUCLEUS: 0.35}


@pytest.fixture
def terms_kept(tmp_path, go):
    """The terms that options keep of one protein's consistent scores, in the file's order."""
    scores = write(tmp_path, "in.tsv", "".join(f"P1\t{t}\t{s}\n" for t, s in CONSISTENT.items()))
    return lambda *options: [t for _, t in converted(tmp_path, scores, "--ontology", go, *options)]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (("--min-score", "MF=0.6,CC=0.35"), [ROOT, BIND, CELL, PROT, NUCLEUS]),
        (("--min-score", "0.5, molecular_function = 0.85"), [ROOT, CELL]),
        (("--min-score", "mfo:0.85;BP=0.1"), [ROOT, CELL, NUCLEUS]),
        (("--min-score", "70%"), [ROOT, BIND, CELL]),
        (("--no-roots", "--top", 2), [BIND, PROT]),
        (("--top", 1, "--most-specific"), [NUCLEUS]),
        (("--most-specific", "--min-score", 0.4), [CELL, PROT, CAT]),
        (("--subtree", f"{OLD_PROT},{NUCLEUS}"), [PROT, NUCLEUS, KINASE]),
        (("--subtree", BIND, "--top", 2), [BIND, PROT]),
        (("--top", 2**62), [ROOT, BIND, CELL, PROT, CAT, NUCLEUS, KINASE]),
    ],
)
def test_selections(terms_kept, options, expected):
    assert terms_kept(*options) == expected


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (("--min-score", 30), "from 0 to 1"),
        (("--min-score", "0,3"), "two scores"),
        (("--min-score", "MF=0.1,F=0.2"), "two scores for molecular_function"),
        (("--min-score", "molecular=0.1"), "Did you mean molecular_function"),
        (("--min-score", "MF=high"), "MF=0.4,BP=0.3"),
        (("--min-score", 0.3, "--min-precision", 0.8), "needs an evaluation"),
        (("--subtree", TOO_NEW), TOO_NEW),
        (("--slim", "goslim_none"), "neither a file nor a subset"),
        (("--extra-columns", "flatt"), "Did you mean flat"),
        (("--extra-columns", "ia"), "--ia"),
    ],
)
def test_refusals(tmp_path, flat, go, options, cause):
    assert cause in refusal("convert", flat, "--ontology", go, "-o", tmp_path / "o.tsv", *options)
    assert not (tmp_path / "o.tsv").exists()


@pytest.mark.parametrize(
    "slim",
    [
        f"term\n{BIND}\n{CAT}\n{TOO_NEW}\n",
        f"format-version: 1.2\n[Term]\nid: {BIND}\n[Term]\nid: {CAT}\n",
    ],
)
def test_a_slim_term_has_the_best_score_under_it(tmp_path, go, slim):
    flat = write(tmp_path, "in", f"P1\t{KINASE}\t0.5\nP1\t{BIND}\t0.25\nP2\t{PROT}\t0.75\n")
    options = (flat, "--ontology", go, "--slim", write(tmp_path, "slim", slim))
    expected = {("P1", BIND): 0.5, ("P1", CAT): 0.5, ("P2", BIND): 0.75}
    assert converted(tmp_path, *options) == expected
    hemdag("convert", *options, "--wide", "-o", tmp_path / "wide.tsv")
    wide = f"protein\t{CAT}\t{BIND}\nP1\t0.5\t0.5\nP2\t0\t0.75\n"
    assert (tmp_path / "wide.tsv").read_text() == wide


def test_a_slim_may_be_a_subset_of_the_ontology(tmp_path, flat):
    go = write(tmp_path, "go.obo", OBO.replace("name: binding\n", "name: binding\nsubset: small\n"))
    expected = {("P1", BIND): 0.75, ("P2", BIND): 0.5}
    assert converted(tmp_path, flat, "--ontology", go, "--slim", "small") == expected
    hemdag("convert", flat, "--ontology", go, "-o", tmp_path / "in.zarr")
    assert converted(tmp_path, tmp_path / "in.zarr", "--slim", "small") == expected


@pytest.mark.parametrize("share", [0.1, 1.0])
def test_the_steps_apply_in_the_documented_order(tmp_path, share):
    rng = np.random.default_rng(3)
    edges = random_edges(rng, 40)
    terms = sorted({term for edge in edges for term in edge})
    below = {term: {term} for term in terms}
    for parent, child in reversed(edges):
        below[parent] |= below[child]
    cells = [(f"P{n}", term) for n in range(12) for term in terms if rng.random() < share]
    flat = dict(zip(cells, (rng.permutation(len(cells)) / 1000 + 0.4).round(3), strict=True))
    slim, top = set(rng.choice(terms, 25, replace=False)), edges[0][0]
    found = converted(
        tmp_path,
        write(tmp_path, "in", "".join(f"{p}\t{t}\t{s}\n" for (p, t), s in flat.items())),
        *("--ontology", write(tmp_path, "edges", "".join(f"{a}\t{b}\n" for a, b in edges))),
        *("--top", 2, "--most-specific", "--no-roots", "--subtree", top, "--min-score", 0.41),
        *("--slim", write(tmp_path, "slim", "\n".join(slim))),
    )
    assert found
    for protein in {protein for protein, _ in flat}:
        best = {t: max(flat.get((protein, one), 0) for one in below[t]) for t in slim}
        left = {term for term in slim & below[top] - {top} if best[term] >= 0.41}
        left = {term for term in left if below[term] & left == {term}}
        ours = {term: score for (one, term), score in found.items() if one == protein}
        assert ours.items() <= {term: best[term] for term in left}.items()
        assert list(ours.values()) == sorted((best[term] for term in left), reverse=True)[:2]


@pytest.fixture
def evaluation(tmp_path, go):
    """In MF, the best F is at 0.4, and precision is 1 from above 0.5. CC is never right."""
    rows = [("A", BIND, 0.9), ("A", CAT, 0.4), ("B", BIND, 0.5), ("B", CAT, 0.4), ("C", CAT, 0.3)]
    rows += [("C", BIND, 0.4), ("C", NUCLEUS, 0.2)]
    scores = write(tmp_path, "scores.tsv", "".join(f"{p}\t{t}\t{s}\n" for p, t, s in rows))
    truth = write(tmp_path, "truth", f"A\t{BIND}\nA\t{CAT}\nB\t{CAT}\nC\t{BIND}\n")
    return "evaluate", scores, "--truth", truth, "--ontology", go, "--no-roots", "--step", 0.1


@pytest.mark.parametrize("kind", ["json", "tsv", "csv.gz"])
def test_thresholds_from_an_evaluation(tmp_path, go, evaluation, kind):
    path = tmp_path / f"evaluation.{kind}"
    if kind == "json":
        path.write_text(hemdag(*evaluation, "--json", "--precision", 0.99).stdout)
    else:
        hemdag(*evaluation, "--curves", path, "--baseline")
    options = (evaluation[1], "--ontology", go, "--namespace", "MF", "--min-score", path)
    assert sorted(converted(tmp_path, *options).values()) == [0.4, 0.4, 0.4, 0.5, 0.9]
    assert converted(tmp_path, *options, "--min-precision", 0.99) == {("A", BIND): 0.9}


def test_thresholds_from_tuned_parameters(tmp_path, go):
    rng = np.random.default_rng(0)
    has = rng.random((40, 2)) < 0.5
    scores = pd.DataFrame(has * 0.3 + rng.random(has.shape) * 0.5, columns=[BIND, CAT]).round(2)
    scores.rename("P{}".format).to_csv(flat := tmp_path / "flat.csv")
    pairs = (f"P{row}\t{scores.columns[at]}\n" for row, at in zip(*np.nonzero(has), strict=True))
    truth, tuned = write(tmp_path, "truth", "".join(pairs)), tmp_path / "tuned.json"
    hemdag("tune", flat, "--truth", truth, "--ontology", go, "--method", "htd", "-o", tuned)
    curve = pd.DataFrame(json.loads(tuned.read_text())["curves"]["molecular_function"])
    least = curve.threshold[curve.precision >= 0.95].min()
    command = ("correct", flat, "--ontology", go, "--params", tuned, "-o", "-", "--min-score")
    kept = hemdag(*command, tuned, "--min-precision", 0.95).stdout
    assert kept == hemdag(*command, least).stdout
    assert 0 < len(kept) < len(hemdag(*command, tuned).stdout)


def test_a_precision_that_is_not_reached(tmp_path, go, terms_kept):
    curves = {
        "molecular_function": {
            "threshold": [0.1, 0.8],
            "precision": [0.2, 0.9],
            "recall": [1, 0.5],
        },
        "cellular_component": {"threshold": [0.1], "precision": [0.6], "recall": [1]},
    }
    path = write(tmp_path, "tuned.json", json.dumps({"curves": curves}))
    assert terms_kept("--min-score", path) == [ROOT, BIND, CELL, NUCLEUS]
    assert terms_kept("--min-score", path, "--min-precision", 0.7) == [ROOT, BIND]
    command = ("convert", tmp_path / "in.tsv", "--ontology", go, "-o", "-", "--min-score")
    assert "0.900 in molecular_function" in refusal(*command, path, "--min-precision", 0.95)
    for text in ("[1]", "{}", "a\tb\n", '{"curves": {"x": {"threshold": [1]}}}'):
        assert "holds no thresholds" in refusal(*command, write(tmp_path, "bad", text))


def test_extra_columns(tmp_path, go):
    flat = write(tmp_path, "deepgo.tsv", f"P1\t{PROT}\t0.75\nP1\t{ROOT}\t0.25\n")
    ia = write(tmp_path, "ia.tsv", f"{ROOT}\t0\n{BIND}\t1.5\n{PROT}\t2\n")
    command = ("correct", flat, "--ontology", go, "--method", "max", "--ia", ia)
    command += ("--extra-columns", "ia,flat,ancestor,sources", "-o")
    hemdag(*command, tmp_path / "out.csv")
    assert list(csv.reader((tmp_path / "out.csv").read_text().splitlines())) == [
        ["protein", "term", "score", "ia", "flat_score", "added_as_ancestor", "sources"],
        ["P1", ROOT, "0.75", "0", "0.25", "false", "deepgo"],
        ["P1", BIND, "0.75", "1.5", "", "true", "deepgo"],
        ["P1", PROT, "0.75", "2", "0.75", "false", "deepgo"],
    ]
    hemdag(*command, tmp_path / "out.parquet")
    pd.testing.assert_frame_equal(
        pd.read_parquet(tmp_path / "out.parquet"),
        pd.read_csv(tmp_path / "out.csv"),
        check_dtype=False,
    )
    for name in ("out.csv", "out.parquet"):
        assert set(converted(tmp_path, tmp_path / name).values()) == {0.75}


def test_the_sources_of_merged_inputs(tmp_path, go):
    first = write(tmp_path, "a.tsv", f"P1\t{PROT}\t0.75\nP2\t{CAT}\t0.5\n")
    second = write(tmp_path, "b.csv", f"P3,{CAT},0.5\nP1,{BIND},0.25\nP1,{CAT},0\n")
    options = ("--ontology", go, "--method", "max", "--no-roots", "--extra-columns", "sources,flat")
    shown = hemdag("correct", first, second, "--merge", *options, "-o", "-").stdout
    assert [line.split("\t") for line in shown.splitlines()[1:]] == [
        ["P1", BIND, "0.75", "a|b", "0.25"],
        ["P1", PROT, "0.75", "a", "0.75"],
        ["P2", CAT, "0.5", "a", "0.5"],
        ["P3", CAT, "0.5", "b", "0.5"],
    ]


@pytest.mark.parametrize("command", ["correct", "combine"])
def test_a_term_that_is_ruled_out_makes_no_source_a_supporter(tmp_path, go, command):
    first = write(tmp_path, "a.tsv", "P1\tGO:0005634\t0.75\n")
    second = write(tmp_path, "b.tsv", "P1\tGO:0005575\t0.5\n")
    options = ("--ontology", go, "--taxon", 2, "--extra-columns", "sources", "-o", "-")
    _, line = hemdag(command, first, second, "--merge", *options).stdout.splitlines()
    assert line.split("\t")[3] == "b"


def test_the_column_ia_from_annotations(tmp_path, go, flat):
    truth = write(tmp_path, "truth", f"A\t{PROT}\nB\t{BIND}\n")
    options = ("--extra-columns", "ia", "--ia-from", truth, "--top", 1, "-o", "-")
    lines = hemdag("convert", flat, "--ontology", go, *options).stdout.splitlines()
    assert 0 < float(lines[1].split("\t")[3]) <= 1
    assert lines[2] == f"P2\t{BIND}\t0.5\t0"


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_digits_keep_very_small_scores(tmp_path, dtype):
    flat = write(tmp_path, "in", f"P1\t{BIND}\t1e-25\nP1\t{CAT}\t3.3333e-20\nP1\t{ROOT}\t0.12345\n")
    found = converted(tmp_path, flat, "--digits", 3, "--dtype", dtype)
    assert list(found.values()) == [0.123, 3.33e-20, 1e-25]


def test_a_cafa_3_submission_has_no_zero(tmp_path, go):
    flat, out = (
        write(tmp_path, "in", f"T1\t{ROOT}\t0.00504\nT2\t{ROOT}\t0.004\n"),
        tmp_path / "o.txt",
    )
    frame = ("--cafa-author", "Team", "--cafa-keywords", "homolog")
    hemdag("correct", flat, "--ontology", go, "--digits", 2, *frame, "-o", out)
    assert out.read_text().splitlines()[3:] == [f"T1\t{ROOT}\t0.01", "END"]
