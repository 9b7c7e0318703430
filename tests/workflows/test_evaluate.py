import json

import numpy as np
import pandas as pd
import pytest

from tests.evaluation.files import NAMESPACES, write_files, write_long, write_pairs
from tests.support import REFERENCE, SHARED, hemdag, needs_shared, refusal


@pytest.fixture
def case(tmp_path):
    return write_files(tmp_path)


def records(*arguments):
    return json.loads(hemdag("evaluate", *arguments, "--json").stdout)


def test_the_figures_equal_those_of_r_hemdag(tmp_path):
    (record,) = records(
        *(REFERENCE / "metrics-scores.tsv.gz", "--truth", REFERENCE / "metrics-labels.tsv.gz"),
        *("--ontology", REFERENCE / "edges.tsv", "--r-fmax", "--per-term", tmp_path / "terms.tsv"),
    )
    theirs = {"fmax": 0.665980827419, "precision": 0.72028186224, "recall": 0.619293186577}
    for key, value in (theirs | {"threshold": 0.298}).items():
        assert record["r_hemdag"][key] == pytest.approx(value, abs=1e-9)
    ours = pd.read_table(tmp_path / "terms.tsv", index_col="term")
    table = pd.read_table(REFERENCE / "metrics-terms.tsv", index_col="term")
    assert set(ours.index) == set(table.index[table.positives > 0])
    assert record["terms_without_positives"] == (table.positives == 0).sum()
    np.testing.assert_allclose(ours.auroc, table.auroc[ours.index], rtol=0, atol=1e-9)
    np.testing.assert_allclose(ours.auprc, table.auprc[ours.index], rtol=0, atol=1e-3)


@needs_shared
def test_the_figures_for_cafa3_are_near_cafaevals():
    """It drops obsolete ids, and misses scores that lie on a threshold."""
    (record,) = records(
        SHARED / "predictors/gopredsim-cafa3-mf.txt",
        *("--truth", SHARED / "annotations/cafa3-truth-mf.txt"),
        *("--ia", SHARED / "annotations/cafa6-ia.tsv.gz"),
        *("--ontology", SHARED / "ontologies/go-basic.2021-12-15.obo.gz"),
        "--roots",
    )
    assert [record["fmax"], record["wfmax"]] == pytest.approx([0.615229, 0.538702], abs=2e-4)
    assert record["smin"] == pytest.approx(9.361764, abs=1e-6)


def test_predictions_are_compared_with_the_first_and_with_its_max(case):
    highest = case.folder / "highest.tsv"
    hemdag("correct", case.flat, *case.ontology, "--method", "max", "-o", highest)
    better = write_long(case.folder / "better.tsv", (case.scores + case.labels) / 2)
    found = records(case.flat, highest, better, *case.against)
    names = ["flat.tsv", "highest.tsv", "better.tsv"]
    assert [(one["prediction"], one["namespace"]) for one in found] == [
        (name, namespace) for name in names for namespace in NAMESPACES
    ]
    assert found[0]["max_baseline"]["auprc"] == found[2]["auprc"] != found[0]["auprc"]
    outcomes = [{c["against"]: c["outcome"] for c in one["comparisons"]} for one in found[2::2]]
    assert outcomes[0]["max(flat.tsv)"] == "tie"
    assert outcomes[1] == {"flat.tsv": "win", "max(flat.tsv)": "win"}


def test_the_text_gives_figures_thresholds_and_what_was_left_out(case):
    write_pairs(case.folder / "truth.tsv", case.labels[:-7])
    asked = case.flat, *case.against, "--precision", 0.7, "--bootstrap", 20, "--baseline"
    text, record = hemdag("evaluate", *asked).stdout, records(*asked)[0]
    low, high = record["fmax_interval"]
    assert f"{record['fmax']:.4f} [{low:.4f}, {high:.4f}]" in text
    assert f"precision 0.7 {record['at_precision']['threshold']} " in " ".join(text.split())
    assert "7 scored proteins have no truth" in text
    assert "Wilcoxon" in text


def test_the_tables_hold_the_details_and_replace_nothing_unasked(case):
    curves, terms = case.folder / "curves.csv.gz", case.folder / "terms.tsv"
    asked = case.flat, *case.against, "--ia-from", case.against[1], "--curves", curves
    record = records(*asked, "--per-term", terms)[0]
    best = pd.read_csv(curves).query("namespace == 'biological_process'")
    assert [best.f.max(), best.weighted_f.max()] == pytest.approx([record["fmax"], record["wfmax"]])
    assert pd.read_table(terms).name.str.startswith("'=t").all()
    assert "exists" in refusal("evaluate", *asked)
    assert ".tsv or .csv" in refusal("evaluate", *asked, "--force", "--per-term", "terms.xlsx")
    assert "is the input" in refusal("evaluate", *asked, "--force", "--per-term", case.flat)


def test_side_files_narrow_what_is_judged(case):
    def figures(*more):
        return [(one["proteins"], one["auprc"]) for one in records(*more, *case.against)]

    listed, folds = case.folder / "ids.txt", case.folder / "folds.csv"
    listed.write_text("\n".join(["protein", *case.scores.index[:30]]))
    part = write_long(case.folder / "part.tsv", case.scores[:30])
    assert figures(case.flat, "--proteins", listed) == figures(part, "--scored-only")
    known = write_pairs(case.folder / "known.tsv", case.labels[30:])
    assert figures(case.flat, "--known", known) == figures(part, "--scored-only")
    folds.write_text("".join(f"{one},{at // 30}\n" for at, one in enumerate(case.scores.index)))
    by_fold = records(case.flat, *case.against, "--folds", folds)[0]["by_fold"]["auprc"]
    assert by_fold[0] == pytest.approx(figures(part, "--scored-only")[0][1])
    listed.write_text("\n".join(case.scores.columns[5:8]))
    (record,) = records(case.flat, *case.against, "--terms-of-interest", listed)
    assert record["terms"] == 3


def test_nothing_in_common_is_refused_with_ids_of_both(case):
    others = write_long(case.folder / "others.tsv", case.scores.rename(index=str.lower))
    message = refusal("evaluate", others, *case.against)
    assert all(part in message for part in ("no protein in common", "p0000", "P0000"))
    write_pairs(case.folder / "truth.tsv", case.labels.iloc[:, 14:])
    message = refusal("evaluate", write_long(others, case.scores.iloc[:, :14]), *case.against)
    assert all(part in message for part in ("no term in common", "GO:000", "GO:001"))


def test_clashing_requests_are_refused(case):
    assert "given twice" in refusal("evaluate", case.flat, case.flat, *case.against)
    both = "--ia", case.flat, "--ia-from", case.flat
    assert "exclude each other" in refusal("evaluate", case.flat, *case.against, *both)
    assert "no more than" in refusal("evaluate", case.flat, *case.against, "--folds", 999)


def test_evidence_spares_side_files_without_codes_and_max_unknown_covers_the_truth(case):
    known = write_pairs(case.folder / "known.tsv", case.labels[30:])
    plain, truth = records(case.flat, *case.against, "--known", known), case.against[1]
    unknown = "".join(f"P0001\tGO:77{number:05}\tIDA\n" for number in range(20))
    truth.write_text(truth.read_text().replace("\n", "\tIDA\n") + unknown)
    asked = case.flat, *case.against, "--known", known, "--evidence", "experimental"
    assert "--max-unknown 1" in refusal("evaluate", *asked)
    assert records(*asked, "--max-unknown", 1) == plain
