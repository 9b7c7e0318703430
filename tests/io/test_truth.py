import json
import logging

import numpy as np
import pytest

from hemdag_dist.io import truth as module
from hemdag_dist.io.ontologies import OntologySource, load_ontology
from hemdag_dist.io.truth import TruthSource, load_truth
from hemdag_dist.ontology.proteins import match_proteins, respelled
from tests.evaluation.files import write_files, write_long, write_pairs
from tests.support import hemdag, refusal
from tests.toy import BIND, GONE, PROT, converted, write


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ("sp|P12345|AATM_RABIT", "P12345"),
        ("P12345", "tr|P12345|AATM_RABIT Aspartate aminotransferase OS=Rabbit"),
        ("UniProtKB:A0A024R161", "sp|A0A024R161|X_HUMAN"),
        ("gi|12|ref|NP_000001.2|", "NP_000001"),
        ("ENSP00000269305", "ENSP00000269305.4"),
        ("AF-P12345-F1-model_v4", "p12345"),
        ("gnl|Prokka|ABC_00010", "ABC_00010"),
        ("lcl|NC_000913.3_prot_NP_414542.1_1 [gene=thrL]", "NP_414542.1"),
        (">g1 kinase", "g1"),
        ("MGI:MGI:97490", "MGI:97490"),
    ],
)
def test_spellings_of_one_protein(ours, theirs):
    assert respelled(["other", ours], [theirs, "third"]) == ["other", theirs]


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (["P12345-2"], ["P12345"]),  # an isoform
        (["AT1G01010.2"], ["AT1G01010"]),  # a transcript
        (["Tp53"], ["TP53"]),  # another species' gene
        (["NP_000001.1"], ["NP_000001.2"]),
        (["rRNA 7"], ["rRNA"]),
        (["NP_000001"], ["NP_000001.1", "NP_000001.2"]),
        (["sp|P12345|A", "tr|P12345|B"], ["P12345"]),
    ],
)
def test_other_proteins_and_doubtful_matches_stay_apart(ours, theirs):
    assert respelled(ours, theirs) == ours


def test_the_same_id_goes_before_another_spelling():
    rows, places = match_proteins(["sp|P12345|A", "x", "P12345"], ["y", "P12345"])
    assert (rows.tolist(), places.tolist()) == ([2], [1])


def test_fasta_ids_meet_the_truth_and_the_user_is_told(go, tmp_path):
    scores = write(tmp_path, "s.tsv", f"sp|X00001|A_B\t{PROT}\t0.9\ntr|X00002|C_D\t{BIND}\t0.8\n")
    truth = write(tmp_path, "t.tsv", f"X00001\t{PROT}\nX00002\t{BIND}\n")
    found = hemdag("evaluate", scores, "--truth", truth, "--ontology", go, "--json")
    assert json.loads(found.stdout)[0]["fmax"] == 1
    assert "2 are matched by accession, such as sp|X00001|A_B and X00001" in found.stderr


def test_merged_inputs_take_the_first_spelling(tmp_path):
    first = write(tmp_path, "a.tsv", f"P12345\t{PROT}\t0.5\n")
    second = write(tmp_path, "b.tsv", f"sp|P12345|A\t{PROT}\t0.75\nsp|Q12345|B\t{BIND}\t0.25\n")
    merged = {("P12345", PROT): 0.75, ("sp|Q12345|B", BIND): 0.25}
    assert converted(tmp_path, first, second, "--merge") == merged
    told = hemdag("convert", first, second, "--merge", "-o", tmp_path / "out.tsv").stderr
    assert "1 are matched by accession" in told
    assert "share few" not in told


def test_few_shared_ids_are_pointed_out(go, flat, tmp_path, caplog):
    other = write(tmp_path, "other.tsv", f"gene1\t{PROT}\t0.5\n")
    assert (
        "share few proteins: 0 of"
        in hemdag("check", other, other.with_name(flat.name), "--ontology", go, status=1).stderr
    )
    with caplog.at_level(logging.WARNING):
        match_proteins(list("abcde"), list("avwxyz"), "one", "two")
    assert "one and two share few proteins: 1 of their 5 and 6" in caplog.text


@pytest.fixture
def partly_scored(tmp_path):
    case = write_files(tmp_path)
    write_long(case.flat, case.scores[1::3])
    lines = (tmp_path / "truth.tsv").read_text().splitlines(keepends=True)
    (tmp_path / "truth.tsv").write_text("".join(np.random.default_rng(0).permutation(lines)))
    return case


def as_if_large(monkeypatch):
    monkeypatch.setattr(module, "FEW_ROWS", 100)
    monkeypatch.setattr(module, "N_PARTS", 4)
    monkeypatch.setattr("hemdag_dist.io.batches.BATCH_CELLS", 256)


def numbers(value):
    parts = value.values() if isinstance(value, dict) else value
    if isinstance(value, dict | list):
        return [number for part in parts for number in numbers(part)]
    return [value] if isinstance(value, int | float) else []


@pytest.mark.parametrize(
    "options",
    [(), ("--no-roots", "--norm", "gt"), ("--scored-only",), ("--bootstrap", 5), ("--folds", 2)],
)
def test_a_streamed_truth_gives_the_figures_of_a_held_one(partly_scored, monkeypatch, options):
    case = partly_scored
    asked = "evaluate", case.flat, *case.against, "--ia-from", case.against[1], *options, "--json"
    held = json.loads(hemdag(*asked).stdout)
    as_if_large(monkeypatch)
    large = hemdag(*asked)
    np.testing.assert_allclose(numbers(json.loads(large.stdout)), numbers(held), 1e-9)
    assert ("hold them all" in large.stderr) == bool({"--bootstrap", "--folds"} & set(options))


@pytest.mark.parametrize("roots", [(), ("--no-roots",)])
@pytest.mark.parametrize("flag", ["--known", "--terms-of-interest"])
def test_known_terms_and_terms_of_interest_let_it_stream(partly_scored, monkeypatch, flag, roots):
    case = partly_scored
    given = write_pairs(case.folder / "given.tsv", case.labels.iloc[::4, ::2])
    if flag == "--terms-of-interest":
        given.write_text("\n".join(case.labels.columns[::7]))
    asked = "evaluate", case.flat, *case.against, flag, given, *roots, "--json"
    held = json.loads(hemdag(*asked).stdout)
    as_if_large(monkeypatch)
    large = hemdag(*asked)
    np.testing.assert_allclose(numbers(json.loads(large.stdout)), numbers(held), 1e-9)
    assert "hold them all" not in large.stderr


@pytest.mark.parametrize("is_large", [False, True])
def test_only_the_wanted_proteins_are_kept(partly_scored, monkeypatch, is_large):
    case, source = partly_scored, TruthSource(str(partly_scored.against[1]))
    dag = load_ontology(OntologySource(str(case.ontology[1])))
    whole, wanted = load_truth(source, dag), case.scores.index[1::3].tolist()
    if is_large:
        as_if_large(monkeypatch)
    spelt = [f"lcl|{protein}" for protein in wanted]
    kept = load_truth(source, dag, spelt, count_others=True)
    assert set(kept.proteins) <= set(spelt)
    assert ("rows_of_other_proteins" in kept.summary()) == is_large
    assert (kept.labels_for(spelt) != whole.labels_for(wanted)).nnz == 0
    np.testing.assert_array_equal(kept.others.with_term + kept.labels.sum(0), whole.labels.sum(0))


def test_a_large_truth_of_other_proteins_is_refused(partly_scored, monkeypatch):
    case = partly_scored
    write_long(case.flat, case.scores.rename(index="x{}".format))
    as_if_large(monkeypatch)
    assert "no protein in common" in refusal("evaluate", case.flat, *case.against)


def test_an_evaluation_counts_the_truths_obsolete_ids(go, flat, tmp_path):
    truth = write(tmp_path, "t.tsv", f"P1\t{PROT}\nP1\t{GONE}\n")
    found = hemdag("evaluate", flat, "--truth", truth, "--ontology", go, "--json")
    assert "left out of the truth: 1 obsolete" in found.stderr


def test_an_evaluation_records_the_ontology_and_the_origin_of_ia(go, flat, tmp_path):
    truth, ia = write(tmp_path, "t.tsv", f"P1\t{PROT}\n"), write(tmp_path, "ia.tsv", f"{PROT}\t1\n")
    asked = "evaluate", flat, "--truth", truth, "--ontology", go
    (record,) = json.loads(hemdag(*asked, "--ia", ia, "--relations", "is_a", "--json").stdout)
    assert record["ia"] == {"read_from": str(ia)}
    assert record["ontology"]["release"] == "releases/2020-01-01"
    assert record["ontology"]["relations"] == ["is_a"]
    shown = hemdag(*asked, "--ia-from", truth).stdout
    assert str(truth) in shown
    assert "2020-01-01" in shown
