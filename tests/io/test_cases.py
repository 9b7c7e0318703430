"""Small files in the layouts that annotation pipelines write, and what each must give."""

import json
import re

import pytest

from tests.support import DATA, hemdag, refusal
from tests.toy import converted, read_long, write

CASES = DATA / "cases"
EC = "1.1.1.1 1.1.1.2 2.7.1.1 3.1.1.3"

# A file, with any options: its format, its rows (read, without terms, left out), and its cells.
# A term is GO's number, with its score unless that is 1.
READ = {
    "termlist_id_with_space.txt": (
        ("term-lists", 3, 0, {}),
        {"rRNA 7": "3735 6412", "rRNA 9": "5840", "geneC": "5524 16301"},
    ),
    "list_in_column.tsv": (
        ("term-lists", 5, 0, {}),
        {
            "geneA": "5524 16301",
            "geneB": "3677",
            "geneC": "6810",
            "geneD": "5634 6281",
            "geneE": "5737",
        },
    ),
    "gpad11.gpad": (("gpad", 2, 0, {"NOT": 1}), {"protA": "5524", "protB": "3677"}),
    "gpad11.gpad --columns 2,4": (("gpad", 2, 0, {"NOT": 1}), {"protA": "5524", "protB": "3677"}),
    "sprofgo_all.txt": (
        ("sprof-go", 2, 0, {}),
        {
            "protA": "3677=.02 5524=.42 16301=.81 6281=.03 16310=.66 5634=.11 5737=.35",
            "protB": "3677=.73 5524=.05 16301=.01 6281=.28 16310=.04 5634=.9 5737=.2",
        },
    ),
    "sprofgo_top.txt": (
        ("sprof-go", 7, 0, {}),
        {"protA": "16301=.81 5524=.42 16310=.66 5737=.35", "protB": "3677=.73 6281=.28 5634=.9"},
    ),
    "ec_truth.tsv": (
        ("term-lists", 3, 0, {}),
        {"enzA": "2.7.1.1", "enzB": "1.1.1.1 1.1.1.2", "enzC": "3.1.1.3"},
    ),
    "clean_maxsep.csv --format term-lists": (
        ("term-lists", 2, 0, {}),
        {"enzA": "EC:2.7.1.1", "enzB": "EC:1.1.1.1 EC:1.1.1.2"},
    ),
    "pairs_with_distance.csv --columns accession,go_id": (
        ("pairs", 2, 0, {}),
        {"protA": "5524", "protB": "3677"},
    ),
    "hits_with_uniprot.tsv": (
        ("uniprot", 3, 0, {}),
        {"orf1": "16301 5524", "orf2": "16301 5524", "orf3": "3677"},
    ),
    "hits_with_uniprot.tsv --columns Entry": (
        ("uniprot", 3, 0, {}),
        {"P00001": "16301 5524", "P00002": "3677"},
    ),
    "slimviewer.txt": (
        ("pairs", 4, 0, {}),
        {"XM_000001": "5634 3677", "XM_000002": "5524", "XM_000003": "16301"},
    ),
    "strand.tsv": (("pairs", 3, 0, {}), {"GENE01": "16301 5524", "GENE02": "3677"}),
    "gc.tsv --format term-lists": (("pairs", 3, 0, {}), {"GENE01": "16301 5524", "GENE02": "3677"}),
    "gc.tsv --columns locus,GO,gc": (
        ("long", 3, 0, {}),
        {"GENE01": "16301=.41 5524=.41", "GENE02": "3677=.56"},
    ),
    "yes_no.tsv --columns protein,term": (("pairs", 2, 0, {}), {"P1": "16301", "P2": "3677"}),
    "quickgo.tsv": (("quickgo", 2, 0, {"NOT": 1}), {"X00001": "5524", "X00002": "3677"}),
    "term_list_in_column.tsv": (
        ("term-lists", 3, 1, {}),
        {"geneA": "5524 16301", "geneB": "3677", "geneC": "6810"},
    ),
    "term_list_in_column.tsv --columns gene,GO": (
        ("term-lists", 3, 1, {}),
        {"geneA": "5524 16301", "geneB": "3677", "geneC": "6810"},
    ),
    "trinotate.tsv": (("trinotate", 2, 1, {}), {"g1_i1": "5737 5524 16301", "g3_i1": "3677"}),
    "bakta.tsv": (("bakta", 1, 1, {}), {"AAA_00005": "5524 16301"}),
    "interproscan.gff3": (("gff3", 1, 1, {}), {"protA": "5524 16301"}),
    "funannotate.txt": (("funannotate", 1, 1, {}), {"FUN_1-T1": "5524 16310"}),
    "omicsbox.tsv": (("omicsbox", 2, 0, {}), {"seqA": "5524 16310", "seqB": "3677"}),
    "blast2go.annot": (
        ("pairs", 3, 0, {"other ontology": 1}),
        {"seqA": "5524 16301", "seqB": "3677"},
    ),
    "blast2go_flat.annot": (("pairs", 3, 0, {}), {"seqA": "5524 16301", "seqB": "3677"}),
    "biomart.tsv": (("biomart", 3, 1, {"ND": 1}), {"G001": "5524", "G003": "3677"}),
    "biomart.tsv --columns 2,3": (
        ("biomart", 3, 1, {"ND": 1}),
        {"T001": "5524", "T002": "5524", "T004": "3677"},
    ),
    "biomart2.tsv": (("biomart", 2, 1, {}), {"G001": "5524", "G003": "3677"}),
    "score_before_term.tsv": (
        ("long", 2, 0, {}),
        {"gene:c1.7:mRNA:c1.7": "5524=.61", "gene:c1.9:mRNA:c1.9": "3677=.34"},
    ),
    "proteinfer.tsv": (
        ("proteinfer", 2, 0, {"other ontology": 2}),
        {"protA": "5524=.8", "protB": "3677=.4"},
    ),
    "fantasia_lite.csv": (("fantasia", 2, 0, {}), {"protA": "5524=.88", "protB": "3677=.55"}),
    "netgo.txt": (("long", 3, 0, {}), {"protA": "5524=.81 16310=.6", "protB": "3677=.4"}),
    "fasta_ids_truth.tsv": (("pairs", 2, 0, {}), {"X00001": "5524", "X00002": "3677"}),
    "interproscan.json": (("interproscan-json", 1, 0, {}), {"protA": "5524"}),
    "interproscan.xml": (("interproscan-xml", 1, 0, {}), {"protA": "5524"}),
    "interproscan.xml --format interproscan": (("interproscan-xml", 1, 0, {}), {"protA": "5524"}),
    "interproscan4.raw": (("interproscan", 1, 0, {}), {"protA": "5524 16301"}),
    "not.gaf --columns 3,5": (("gaf", 2, 0, {"NOT": 1, "ND": 1}), {"AAA1": "5515", "CCC3": "5488"}),
    "pannzer_anno.out": (
        ("pannzer", 1, 0, {"not GO": 2, "other predictor": 3}),
        {"p1": "5515=.4"},
    ),
    "hpo_old4.txt": (("hpo", 2, 0, {}), {"11": "HP:0001250", "12": "HP:0000098"}),
    "hpo_old9.txt --format hpo": (("hpo", 1, 0, {"NOT": 1}), {"11": "HP:0001250"}),
    "eggnog_short_header.annotations": (("eggnog", 1, 0, {}), {"p1": "5515 3824"}),
    "dgp_new.tsv --format deepgoplus": (("long", 1, 0, {}), {"p1": "5515=.9"}),
    "with_function.RData": (("rda", 2, 0, {}), {"p1": "5515=.9 3824=.2", "p2": "3824=.3"}),
    "table.rds": (("rda", 2, 0, {}), {"p1": "3824=0 5515", "p2": "3824 5515=0"}),
    "sparse.rds": (("rda", 2, 0, {}), {"p1": "5515=.9 3824=.2", "p2": "3824=.3"}),
    "frame.rds": (("rda", 1, 1, {}), {"p1": "5515 3824"}),
    "categorical.h5ad": (("h5ad", 2, 0, {}), {"p1": "5515=.9 3824=0", "p2": "5515=.2 3824=.3"}),
}


def cells(listed):
    return {
        (protein, f"GO:{term:0>7}" if term.isdecimal() else term): float(score or 1)
        for protein, terms in listed.items()
        for term, _, score in (one.partition("=") for one in terms.split())
    }


def flat_ontology(folder, terms):
    """One without edges, so that nothing is propagated."""
    return write(folder, "flat.obo", "".join(f"[Term]\nid: {one}\n\n" for one in sorted({*terms})))


@pytest.fixture(scope="module")
def ontology(tmp_path_factory):
    terms = [term for _, listed in READ.values() for _, term in cells(listed)]
    return flat_ontology(tmp_path_factory.mktemp("go"), [one for one in terms if one[:3] == "GO:"])


@pytest.mark.parametrize("case", READ)
def test_a_file_is_read(tmp_path, ontology, case):
    if ".h5ad" in case:
        pytest.importorskip("h5py")
    (name, *options), (account, listed) = case.split(), READ[case]
    found = json.loads(hemdag("inspect", CASES / name, *options, "--json").stdout)
    keys = ("format", "rows_read", "rows_without_terms", "rows_left_out")
    assert tuple(found[key] for key in keys) == account
    expected = cells(listed)
    if not all(term.startswith("GO:") for _, term in expected):
        ontology = flat_ontology(tmp_path, [term for _, term in expected])
    if set(expected.values()) == {1}:
        options.append("--annotations")
    assert converted(tmp_path, CASES / name, *options, "--ontology", ontology) == expected


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("pairs_with_distance.csv", "distance is no score"),
        ("clean_maxsep.csv", "distance"),
        ("thousands.tsv", "line 1: the score '1,250' is ambiguous"),
        ("percent.tsv", "For percentages give --normalize percent"),
        ("interproscan_no_terms.tsv", "lists no terms"),
        ("gc.tsv", "the column gc holds scores. If it does and higher is better, give --columns"),
        ("yes_no.tsv", "line 3: the column confirmed is 'no'"),
        ("truncated_cafa.txt", "has no END"),
        ("joined_rows.tsv", "line 2: two rows ran together"),
        ("header_terms.faa", "is a FASTA file"),
    ],
)
def test_a_file_is_refused(tmp_path, ontology, name, cause):
    out = tmp_path / "out.tsv"
    assert cause in refusal("correct", CASES / name, "--ontology", ontology, "-o", out)


def test_percentages(tmp_path):
    expected = cells({"protA": "5524=.9 3677=.03", "protB": "5524=.1 3677=.02"})
    assert converted(tmp_path, CASES / "percent.tsv", "--normalize", "percent") == expected


def test_an_input_without_terms_among_others_gets_a_notice(tmp_path):
    inputs = CASES / "interproscan_no_terms.tsv", CASES / "dgp_new.tsv"
    result = hemdag("convert", *inputs, "-o", tmp_path / "out.tsv")
    assert re.search("interproscan_no_terms.tsv lists no terms", result.stderr)
    assert read_long(tmp_path / "out.tsv") == cells({"p1": "5515=.9"})


def test_the_older_aliases_of_string(tmp_path):
    scores = write(tmp_path, "in", "P00001\tGO:0005515\t0.5\nP00002\tGO:0005515\t0.25\n")
    found = converted(tmp_path, scores, "--id-map", CASES / "aliases_v11.txt")
    assert found == cells({"9606.ENSP01": "5515=.5", "9606.ENSP02": "5515=.25"})


@pytest.mark.parametrize("prefix", ["", "EC:"])
def test_ec_numbers_take_the_spelling_of_the_ontology(tmp_path, prefix):
    enzymes = flat_ontology(tmp_path, [prefix + one for one in EC.split()])
    for name, *options in (["ec_truth.tsv"], ["clean_maxsep.csv", "--format", "term-lists"]):
        found = converted(tmp_path, CASES / name, *options, "--ontology", enzymes)
        assert {("enzB", f"{prefix}1.1.1.2"), ("enzA", f"{prefix}2.7.1.1")} < set(found)


def test_ids_from_fasta_headers_match_the_truth(tmp_path):
    go = write(tmp_path, "edges", "GO:0003674\tGO:0005524\nGO:0003674\tGO:0003677\n")
    scores, truth = CASES / "fasta_ids_scores.tsv", CASES / "fasta_ids_truth.tsv"
    result = hemdag("evaluate", scores, "--truth", truth, "--ontology", go, "--json")
    assert set(re.findall(r'"fmax": ([\d.]+)', result.stdout)) >= {"1.0"}
    assert "sp|X00001|KINA_TEST" in result.stderr


def test_part_of_by_its_id_is_an_edge_and_a_conditional_is_a_is_none(tmp_path):
    for term, expected in {"PO:0000002": ["PO:0000001"], "PO:0000003": []}.items():
        given = write(tmp_path, "in", f"P1\t{term}\n"), "--ontology", CASES / "bfo.obo"
        found = converted(tmp_path, *given, "--annotations")
        assert sorted(found) == [("P1", one) for one in (*expected, term)]


def test_rounding_keeps_very_small_scores(tmp_path, ontology):
    options = "--ontology", ontology, "--method", "max", "--digits", 3, "-o", tmp_path / "out.tsv"
    hemdag("correct", CASES / "tiny.tsv", *options)
    assert read_long(tmp_path / "out.tsv") == cells({"protA": "5524=1e-25 3677=3.3e-20"})


def test_a_submission_has_no_score_of_zero(tmp_path):
    frame = "--cafa-author", "Team", "--cafa-keywords", "other", "--digits", 2
    hemdag("convert", CASES / "lowscore.tsv", *frame, "-o", tmp_path / "out.txt")
    assert (tmp_path / "out.txt").read_text().splitlines()[3:] == [
        "T96060000001\tGO:0003674\t0.01",
        "END",
    ]


# What is written for other tools is read back with no flag.

WRITTEN = cells(
    {"-P4": "5524 16301", "rRNA 7": "5524", "a;b=c": "3677", "DUR1,2": "3677", "7": "3677"}
    | {"'#8": "5524", "''!9": "3677"}  # #8 and '!9, as every table has to spell them
)


@pytest.mark.parametrize("layout", ["gaf", "topgo", "goatools", "term2gene", "gmt"])
def test_annotations_read_back(tmp_path, layout):
    written = {cell: 1 for cell in WRITTEN if layout != "gaf" or " " not in cell[0]}
    stanzas = (
        f"[Term]\nid: {one}\nname: a b\nnamespace: molecular_function\nis_a: GO:0003674\n\n"
        for one in {term for _, term in written}
    )
    go = write(
        tmp_path,
        "go.obo",
        "".join(stanzas) + "[Term]\nid: GO:0003674\nnamespace: molecular_function\n",
    )
    scores = write(tmp_path, "in", "".join(f"{protein}\t{term}\t1\n" for protein, term in written))
    options = (
        "--ontology",
        go,
        "--to",
        layout,
        "--min-score",
        0.5,
        *["--taxon", 9606] * (layout == "gaf"),
    )
    hemdag("convert", scores, *options, "-o", tmp_path / "out.txt")
    assert converted(tmp_path, tmp_path / "out.txt") == written


GENOME = """##gff-version 3
c→RefSeq→gene→1→9→.→+→.→ID=gene-b1;locus_tag=b1
c→RefSeq→mRNA→1→9→.→+→.→ID=rna-XM_1;Parent=gene-b1;locus_tag=b1;transcript_id=XM_1
c→RefSeq→CDS→1→9→.→+→0→ID=cds-XP_1;Parent=rna-XM_1;locus_tag=b1;protein_id=XP_1
c→maker→mRNA→1→9→.→+→.→ID=a%3Bb%3Dc
c→Prodigal_v2.6.3→CDS→1→9→.→+→0→ID=1_5;partial=00
""".replace("→", "\t")


@pytest.mark.parametrize("protein", ["b1", "XM_1", "XP_1", "a;b=c", "c_5"])
def test_gff3_reads_back_by_the_id_that_was_matched(tmp_path, ontology, protein):
    scores = write(tmp_path, "in", f"{protein}\tGO:0005524\t1\n")
    options = "--ontology", ontology, "--gff", write(tmp_path, "genome", GENOME), "--top", 5
    hemdag("convert", scores, *options, "-o", tmp_path / "out.gff3")
    assert converted(tmp_path, tmp_path / "out.gff3") == {(protein, "GO:0005524"): 1}
