"""Bounds through the commands and the Python functions."""

import json

import numpy as np
import pandas as pd
import pytest

import hemdag_dist as hd
from hemdag_dist.api.ontology import dag_of
from hemdag_dist.io.bounds import BoundsSource, load_bounds, taxa_of_proteins
from hemdag_dist.ontology import build_dag
from tests.support import DATA, hemdag, refusal
from tests.toy import (
    BIND,
    CAT,
    CELL,
    KINASE,
    NUCLEUS,
    OLD_PROT,
    PROT,
    REPLACED,
    ROOT,
    TOO_NEW,
    read_long,
    write,
)

FLAT = {
    ("P1", BIND): 0.25,
    ("P1", PROT): 0.75,
    ("P1", CELL): 0.25,
    ("P1", NUCLEUS): 0.75,
    ("P2", BIND): 0.5,
    ("P2", NUCLEUS): 0.5,
}


def gaf(*rows):
    line = "DB\t{0}\t{0}\t{1}\t{2}\tPMID:1\tIDA\t\tF\t\t\tprotein\ttaxon:9606\t20240101\tDB\t\t\n"
    return "!gaf-version: 2.2\n" + "".join(line.format(*row) for row in rows)


@pytest.fixture
def given(tmp_path, go):
    lines = "".join(f"{protein}\t{term}\t{score}\n" for (protein, term), score in FLAT.items())
    return write(tmp_path, "scores.tsv", lines), "--ontology", go


@pytest.fixture
def correct(tmp_path, given):
    """The scores, the summary and the notices."""

    def run(*flags):
        done = hemdag("correct", *given, *flags, "-o", tmp_path / "out.tsv", "--force", "--json")
        return read_long(tmp_path / "out.tsv"), json.loads(done.stdout), done.stderr

    return run


def test_a_bacterium_has_no_nucleus_which_lends_no_support(correct):
    free, _, _ = correct()
    scores, summary, _ = correct("--taxon", "Bacteria")
    assert free["P1", CELL] > 0.25 == scores["P1", CELL]
    assert not {("P1", NUCLEUS), ("P2", NUCLEUS), ("P2", CELL)} & scores.keys()
    assert scores["P1", PROT] == free["P1", PROT]
    assert (summary["bounds"], summary["changed_by_bounds"]) == (
        {"taxon": "Bacteria (2)"},
        {"taxon": 2},
    )
    assert correct("--taxon", "9606")[0] == free == correct("--taxon", "cellular organisms")[0]


def test_own_constraints_follow_an_alt_id_but_not_a_replacement(tmp_path, given, correct):
    given[0].write_text(given[0].read_text() + f"P1\t{CAT}\t0.5\n")
    rows = [f"{term}\tnever_in_taxon\t9604\n" for term in (OLD_PROT, REPLACED, TOO_NEW)]
    own = write(tmp_path, "own.tsv", "".join(["term\trelation\ttaxon\n", *rows]))
    scores, _, notices = correct("--taxon", "human", "--taxon-constraints", own)
    assert ("P1", PROT) not in scores
    assert scores["P1", CAT] == 0.5
    assert TOO_NEW in notices


def test_a_taxon_for_each_protein(tmp_path, correct):
    table = write(
        tmp_path, "taxa.csv", "protein,taxon\nsp|P2|NAME,Escherichia coli\nP9,123456789\n"
    )
    scores, _, notices = correct("--taxon-map", table)
    assert ("P1", NUCLEUS) in scores
    assert ("P2", NUCLEUS) not in scores
    assert "1 proteins have no taxon" in notices


def test_a_taxon_id_newer_than_the_table_has_no_constraints(tmp_path, correct):
    table = write(tmp_path, "taxa.tsv", "P1\t3133091\nP2\t562\n")
    scores, _, notices = correct("--taxon-map", table)
    assert ("P1", NUCLEUS) in scores
    assert ("P2", NUCLEUS) not in scores
    assert "no constraint applies to 1 proteins: 3133091" in notices
    assert len(notices.splitlines()) == 1


HEADER_TAXA = {"coli": "83333", "yeast": "559292", "new": "3133091"}


@pytest.mark.parametrize(
    ("flags", "expected_taxa", "without_nucleus"),
    [
        ({}, [83333, 559292, 3133091, 0], ["coli"]),
        ({"taxon": "human"}, [9606] * 4, []),
        ({"taxon_map": {"yeast": "2"}}, [83333, 2, 3133091, 0], ["coli", "yeast"]),
    ],
)
def test_header_taxa_apply_where_no_flag_does(go, caplog, flags, expected_taxa, without_nucleus):
    dag, proteins = dag_of(go), [*HEADER_TAXA, "untagged"]
    source = BoundsSource(**flags, header_taxa=HEADER_TAXA)
    bounds = load_bounds(source, dag, proteins)
    assert taxa_of_proteins(source, proteins).tolist() == expected_taxa
    excluded = [id_ for row, id_ in enumerate(proteins) if bounds.reasons(row, dag.index[NUCLEUS])]
    assert excluded == without_nucleus
    assert sum("--taxonomy" in message for message in caplog.messages) == ("taxon" not in flags)


def test_header_taxa_give_no_warning_with_another_ontology(caplog):
    source = BoundsSource(header_taxa=HEADER_TAXA)
    assert not load_bounds(source, build_dag([("enzyme", "kinase")]), list(HEADER_TAXA))
    assert not caplog.messages


def test_header_taxa_use_the_given_constraints(tmp_path):
    path = write(tmp_path, "own.tsv", "term\trelation\ttaxon\nkinase\tnever_in_taxon\t4751\n")
    source = BoundsSource(taxon_constraints=(str(path),), header_taxa=HEADER_TAXA)
    bounds = load_bounds(source, build_dag([("enzyme", "kinase")]), ["coli", "yeast"])
    assert [len(bounds.reasons(row, 1)) for row in range(2)] == [0, 1]


def test_known_terms_are_1_even_off_the_axis_and_win_over_the_taxon(tmp_path, correct):
    rows = ("P2", "enables", KINASE), ("P2", "located_in", NUCLEUS), ("P1", "NOT|enables", OLD_PROT)
    known = write(tmp_path, "known.gaf", gaf(*rows, ("P7", "enables", CAT)))
    scores, summary, notices = correct("--known", known, "--taxon", 562, "--method", "tprT")
    ones = {("P2", term): 1.0 for term in (ROOT, BIND, CAT, PROT, KINASE, CELL, NUCLEUS)}
    assert scores == ones | {("P1", term): 0.25 for term in (ROOT, BIND, CELL)}
    assert summary["changed_by_bounds"] == {"known": 7, "negated": 1, "taxon": 1}
    assert f"P2 has {NUCLEUS}, though {NUCLEUS} nucleus is only in Eukaryota (2759)" in notices


@pytest.mark.parametrize("name", ["out.tsv", "out.zarr", "out.gaf"])
def test_convert_removes_what_the_taxon_rules_out(tmp_path, go, name):
    rows = [(protein, term) for protein in ("P1", "P2") for term in (NUCLEUS, CAT)]
    flat = write(tmp_path, "in.tsv", "".join(f"{id_}\t{term}\t1\n" for id_, term in rows))
    taxa = write(tmp_path, "taxa.tsv", "P1\t562\nP2\t9606\n")
    cut = {"min_score": 0.3} if name == "out.gaf" else {}
    flags = ("--ontology", go, "--taxon-map", taxa, *["--min-score", 0.3] * bool(cut), "--json")
    summary = json.loads(hemdag("convert", flat, *flags, "-o", tmp_path / name).stdout)
    assert summary["changed_by_bounds"] == {"taxon": 1}
    hd.write_scores(flat, tmp_path / f"py_{name}", go, taxon_map=taxa, **cut)
    for path in (tmp_path / name, tmp_path / f"py_{name}"):
        scores = hd.read_scores(path, wide=False).query("score > 0")
        assert set(zip(scores.protein, scores.term, strict=True)) == set(rows[1:])


def test_convert_needs_an_ontology_for_a_taxon(tmp_path, given):
    assert "--ontology" in refusal("convert", given[0], "--taxon", 2, "-o", tmp_path / "out.tsv")


def test_converted_annotations_get_no_ancestor_from_a_term_that_is_ruled_out(tmp_path, go):
    truth = write(tmp_path, "truth.tsv", f"P1\t{NUCLEUS}\nP1\t{CAT}\n")
    flags = ("--annotations", "--ontology", go, "--taxon", 562, "-o", tmp_path / "out.tsv")
    hemdag("convert", truth, *flags)
    assert read_long(tmp_path / "out.tsv") == {("P1", ROOT): 1, ("P1", CAT): 1}


GFF_LINE = "c\tRefSeq\tCDS\t1\t9\t.\t+\t0\tID={0};Ontology_term={1};go_function=x|{2}||{3}\n"
KNOWN_LAYOUTS = {
    "gaf": lambda id_, term, code: gaf((id_, "enables", term)).replace("IDA", code),
    "table": lambda id_, term, code: f"{id_}\t{term}\t{code}\n",
    "gpad": lambda id_, term, code: (
        f"!gpad-version: 2.0\nDB:{id_}\t\tRO:0002327\t{term}\tPMID:1\t"
        f"ECO:{256 if code == 'IEA' else 314:07}\t\t\t2024-01-01\tDB\t\t\n"
    ),
    "gff3": lambda id_, term, code: GFF_LINE.format(id_, term, term[3:], code),
}


@pytest.mark.parametrize("format_row", KNOWN_LAYOUTS.values(), ids=KNOWN_LAYOUTS)
def test_iea_is_not_known(tmp_path, correct, format_row):
    electronic = format_row("P2", BIND, "IEA")
    known = write(tmp_path, "known", format_row("P1", PROT, "IDA") + electronic)
    scores, _, _ = correct("--known", known, "--method", "max")
    assert (scores["P1", PROT], scores["P2", BIND]) == (1, 0.5)
    for text in (electronic, electronic + format_row("P9", PROT, "IDA")):
        scores, _, notices = correct("--known", write(tmp_path, "known", text), "--method", "max")
        assert scores["P2", BIND] == 0.5
        assert "only IEA rows" in notices


def format_gaf_row(protein, qualifier, term, isoform=""):
    return gaf((protein, qualifier, term)).removesuffix("\n") + f"{isoform}\n"


@pytest.mark.parametrize("padding", ["", " "], ids=["by Arrow", "by line"])
def test_known_respects_isoforms_and_weak_relations(tmp_path, go, padding):
    proteins = ["P00001", "sp|P00001-7|A_HUMAN", "P00001-9", "P00002", "P00003"]
    flat = pd.DataFrame({NUCLEUS: 0.5, CAT: 0.5}, proteins)
    rows = [
        format_gaf_row("P00001" + padding, "NOT|located_in", NUCLEUS, "UniProtKB:P00001-7"),
        format_gaf_row("P00001" + padding, "enables", CAT, "UniProtKB:P00001-9"),
        format_gaf_row("P00002", "NOT|contributes_to", CAT),
        format_gaf_row("P00002", "NOT|colocalizes_with", NUCLEUS),
        format_gaf_row("P00003", "NOT|enables", CAT, "UniProtKB:Q99999"),
    ]
    known = write(tmp_path, "known.gaf", "".join(rows))
    with pytest.warns(UserWarning, match="matched by accession"):
        scores = hd.correct(flat, go, method="max", known=known)
    assert scores[NUCLEUS].tolist() == [0.5, 0, 0.5, 0.5, 0.5]
    assert scores[CAT].tolist() == [1, 0.5, 1, 0.5, 0]
    assert hd.read_annotations(known).to_numpy().tolist() == [["P00001", CAT]]


def test_a_gpad_has_weak_relations_too(tmp_path, correct):
    row = "DB:{}\tNOT\t{}\t" + BIND + "\tPMID:1\tECO:0000314\t\t\t2024-01-01\tDB\t\t\n"
    text = "!gpad-version: 2.0\n" + row.format("P1", "RO:0002327") + row.format("P2", "RO:0002326")
    scores, _, _ = correct("--known", write(tmp_path, "known.gpad", text))
    assert ("P1", BIND) not in scores
    assert scores["P2", BIND] == 0.5


@pytest.mark.parametrize(
    "row", [("P2", "NOT|contributes_to", BIND), ("P2", "NOT|enables", BIND, "UniProtKB:P00002-2")]
)
def test_a_file_whose_rows_bound_nothing_is_not_refused(tmp_path, correct, row):
    known = write(tmp_path, "known.gaf", format_gaf_row(*row))
    assert correct("--known", known)[0] == correct()[0]


def test_evaluate_does_not_take_iea_for_known(tmp_path, given):
    truth = write(tmp_path, "truth.tsv", f"P1\t{PROT}\nP2\t{KINASE}\n")

    def evaluate_fmax(*known_rows):
        known = write(tmp_path, "known.tsv", "".join(known_rows))
        result = hemdag("evaluate", *given, "--truth", truth, "--known", known, "--json")
        return json.loads(result.stdout)[0]["fmax"]

    first, second = f"P1\t{BIND}\tIDA\n", f"P2\t{KINASE}\t"
    assert evaluate_fmax(first, second + "IEA\n") == evaluate_fmax(first)
    assert evaluate_fmax(first, second + "IDA\n") != evaluate_fmax(first)


def test_known_terms_that_the_ontology_lacks_are_named(tmp_path, correct):
    known = write(tmp_path, "known.tsv", f"P1\t{CAT}\nP2\t{TOO_NEW}\n")
    assert f"not in the ontology, and are left out: {TOO_NEW}" in correct("--known", known)[2]


def test_a_file_of_not_rows_alone_spares_an_obsolete_terms_replacement(tmp_path, go, correct):
    known = write(tmp_path, "not.gaf", gaf(("P1", "NOT|enables", BIND), ("P2", "NOT", REPLACED)))
    scores, summary, _ = correct("--known", known)
    assert not {("P1", BIND), ("P1", PROT), ("P1", ROOT)} & scores.keys()
    assert summary["bounds"]["negated"] == "1 annotations"


@pytest.mark.parametrize(
    "text",
    [
        f"{BIND}\n",
        f"Terms to drop\n\nname;id\nbinding;{BIND.lower()}\n",
        f"{BIND} ! binding, not {CELL}\n",
        f"{TOO_NEW},{BIND}\r\n",
        "term\nBinding\n",
        "cellular_component\tbinding\n",
        f"binding ({BIND})\n",
        f'["{TOO_NEW}", "{BIND}"]',
        f"{PROT} {BIND} # both\n",
        f"[Term]\nid: {BIND}\nname: binding\nconsider: {NUCLEUS}\n",
    ],
)
def test_excluded_terms_go_with_their_descendants(tmp_path, correct, text):
    scores, summary, _ = correct("--exclude-terms", write(tmp_path, "terms.txt", text))
    assert {term for _, term in scores} == {CELL, NUCLEUS}
    assert summary["changed_by_bounds"] == {"excluded": 3}


def test_files_of_other_namespaces_add_nothing(tmp_path, go):
    other, cc = write(tmp_path, "mf", f"P1\t{BIND}\n"), write(tmp_path, "cc", f"P1\t{CELL}\t0.5\n")
    options = ("--known", other, "--ontology", go, "--namespace", "CC", "-o", "-")
    done = hemdag("combine", other, cc, *options)
    assert done.stdout == f"P1\t{CELL}\t0.5\n"
    assert "mf adds nothing" in done.stderr
    assert "no known term in the namespaces" in done.stderr


def test_bounds_hold_under_tuned_and_learned_parameters(tmp_path):
    frozen = DATA / "frozen" / "params-1"
    go, flat = hd.Ontology.read(frozen / "go.obo"), hd.read_scores(frozen / "flat.tsv")
    free = hd.correct(flat, go, params=frozen / "tuned.json")
    dag = dag_of(go)
    leaves = [term for term in free.columns if not len(dag.children.of(dag.index[term]))]
    known, protein = {free.index[0]: leaves[::2]}, free.index[0]
    found = hd.correct(
        flat, go, params=frozen / "tuned.json", known=known, exclude_terms=leaves[1::2]
    )
    ones = set(dag.terms[dag.with_ancestors([dag.index[term] for term in leaves[::2]])])
    assert set(found.columns[found.loc[protein] == 1]) == ones
    assert (free[leaves[1::2]] > 0).any(axis=None)
    assert (found[leaves[1::2]] == 0).all(axis=None)
    assert hd.check(found, go)["consistent"]


def test_check_finds_what_is_ruled_out(tmp_path, given, correct):
    found = json.loads(hemdag("check", *given, "--taxon", 2, "--json", status=1).stdout)
    assert (found["outside_bounds"], found["within_bounds"]) == ({"taxon": 2}, False)
    assert [(one["term"], one["proteins"]) for one in found["ruled_out"]] == [(NUCLEUS, 2)]
    corrected = tmp_path / "out.tsv", *given[1:]
    correct()
    assert "only in Eukaryota" in hemdag("check", *corrected, "--taxon", 2, status=1).stdout
    correct("--taxon", 2)
    hemdag("check", *corrected, "--taxon", 2)


def test_explain_names_the_bound(tmp_path, given):
    known = write(tmp_path, "known.tsv", f"P2\t{NUCLEUS}\n")

    def explain(protein, term, *more):
        flags = *given[1:], "--taxon", "Bacteria", "--known", known, *more
        return hemdag("explain", given[0], protein, term, *flags).stdout

    assert "nucleus is only in Eukaryota (2759)" in explain("P1", NUCLEUS)
    assert json.loads(explain("P1", NUCLEUS, "--json"))["ruled_out_by"] == [NUCLEUS]
    assert json.loads(explain("P1", CELL, "--json"))["no_support_from"] == [NUCLEUS]
    found = json.loads(explain("P2", CELL, "--json"))
    assert found["known_from"] == [NUCLEUS]
    assert {(one["bound"], one["final"]) for one in found["terms"]} == {("known", 1)}
    assert json.loads(explain("P2", NUCLEUS, "--json"))["overrules"] == [NUCLEUS]


def test_a_store_is_not_continued_under_other_bounds(tmp_path, given):
    command = "correct", *given, "-o", tmp_path / "out.zarr", "--json", "--taxon"
    hemdag(*command, 2)
    root = tmp_path / "out.zarr" / "zarr.json"
    unfinished = json.loads(root.read_text())
    for attributes in (unfinished["attributes"], *unfinished["attributes"].values()):
        if isinstance(attributes, dict) and "complete" in attributes:
            attributes["complete"] = False
    root.write_text(json.dumps(unfinished))
    assert "bounds" in refusal(*command, 9606)
    assert "bounds" in refusal(*command[:-1])
    assert json.loads(hemdag(*command, "bacteria").stdout)["changed_by_bounds"] == {"taxon": 2}


@pytest.mark.parametrize(
    ("flags", "text", "message"),
    [
        (("--taxon", "Homo sapeins"), "", "nearest is Homo sapiens (9606)"),
        (("--taxon", "Flavobacterium novum"), "", "nearest is Flavobacterium (237)"),
        (("--taxon", "999999999"), "", "taxdump.tar.gz as --taxonomy"),
        (("--taxon", "9,606"), "", "plain digits"),
        (("--taxon", ""), "", "not in the built-in table"),
        (("--taxon", 2, "--taxon-map", "FILE"), "P1\t2\n", "exclude each other"),
        (("--taxonomy", "FILE"), "x", "Add --taxon"),
        (("--taxon-map", "FILE"), "Q1\t2\n", "no protein in common"),
        (("--taxon-map", "FILE"), "P1\t2\nP1\t9606\n", "line 2"),
        (("--taxon-map", "FILE"), "P1\t2\nP2\tMartians\n", "'Martians'"),
        (("--known", "FILE"), f"Q1\t{BIND}\n", "no protein in common"),
        (("--known", "FILE"), f"P1\t{BIND}\t0.5\n", "Are these scores"),
        (("--exclude-terms", "FILE"), "HP:0000001\n", "no term in common"),
    ],
)
def test_refusals(tmp_path, given, flags, text, message):
    file, out = write(tmp_path, "file.tsv", text), tmp_path / "out.tsv"
    flags = [file if one == "FILE" else one for one in flags]
    assert message in refusal("correct", *given, *flags, "-o", out)
    assert not out.exists()


def test_the_file_of_a_bound_is_not_overwritten(tmp_path, given):
    known = write(tmp_path, "known.tsv", f"P1\t{BIND}\n")
    refusal("correct", *given, "--known", known, "-o", known, "--force")
    assert known.read_text() == f"P1\t{BIND}\n"


def test_python_takes_the_same_bounds_as_objects(go):
    frame = pd.Series(FLAT).unstack()
    taxa = pd.Series({"P1": 562, "P2": np.nan})
    with pytest.warns(UserWarning, match="no taxon in taxon_map="):
        found = hd.correct(frame, go, taxon_map=taxa, known={"P2": [KINASE]})
    assert found[NUCLEUS].tolist() == [0, 0.5]
    assert found[[KINASE, CAT]].to_numpy().tolist() == [[0, 0], [1, 1]]
    assert hd.check(frame, go, taxon="Bacteria")["outside_bounds"] == {"taxon": 2}


def test_a_data_frames_iea_rows_are_not_known(go):
    rows = [("P1", BIND, "IDA"), ("P2", BIND, "IEA"), ("P2", NUCLEUS, "ND")]
    known = pd.DataFrame(rows, columns=["protein", "term", "evidence"])
    scores = hd.correct(pd.Series(FLAT).unstack(), go, method="max", known=known)
    assert scores[[BIND, NUCLEUS]].to_numpy().tolist() == [[1, 0.75], [0.5, 0.5]]


def test_a_lazy_array_gets_each_rows_own_bounds(go):
    import dask.array as da

    flat, terms = np.full((40, 2), 0.5), [NUCLEUS, PROT]
    asked = {
        "taxon_map": {row: 2 if row % 3 else 9606 for row in range(40)},
        "known": {37: [KINASE]},
    }
    found = hd.correct(da.from_array(flat, (16, 2)), go, terms=terms, **asked).compute()
    assert found.tolist() == [[0 if n % 3 else 0.5, 1 if n == 37 else 0.5] for n in range(40)]
