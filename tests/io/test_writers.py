import gzip
import io
import json
import os
import re
import shutil
import subprocess
import sys
import threading
from datetime import date
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pyarrow import parquet

import hemdag_dist as hd
from hemdag_dist.io.ontologies import OntologySource
from hemdag_dist.io.writers import enrichment
from hemdag_dist.workflows.convert import convert_scores
from hemdag_dist.workflows.inputs import Inputs
from hemdag_dist.workflows.output import make_output
from tests import support, toy
from tests.support import hemdag, refusal
from tests.toy import BIND, CAT, CELL, KINASE, NUCLEUS, PROT, ROOT, converted, write

PROCESS, REPAIR, COMPLEX, PORE, SIDE = (
    f"GO:{number:07}" for number in (8150, 6281, 32991, 5643, 1990876)
)
OBO = toy.OBO + "".join(
    f"\n[Term]\nid: {term}\nname: {name}\nnamespace: {namespace}\n{edges}\n"
    for term, name, namespace, edges in [
        (PROCESS, "biological_process", "biological_process", ""),
        (REPAIR, "DNA repair", "biological_process", f"is_a: {PROCESS}"),
        (COMPLEX, "protein-containing complex", "cellular_component", f"is_a: {CELL}"),
        (PORE, "nuclear pore", "cellular_component", f"is_a: {COMPLEX}"),
        (SIDE, "side of pore", "cellular_component", f"is_a: {CELL}\nrelationship: part_of {PORE}"),
    ]
)
FLAT = [("A_1", KINASE, 0.9), ("A_1", REPAIR, 0.6), ("A_2", SIDE, 0.7), ("A_2", CAT, 0.2)]
FLAT += [("A_3", BIND, 0.1), ("-P4", NUCLEUS, 0.8)]
TERMS = {
    "A_1": [ROOT, CAT, BIND, PROT, KINASE, PROCESS, REPAIR],
    "A_2": [CELL, COMPLEX, PORE, SIDE],
    "-P4": [CELL, NUCLEUS],
}
PAIRS = {(protein, term) for protein, terms in TERMS.items() for term in terms}
NOT_IN_GAF = {ROOT, CELL, PROCESS, BIND, PROT}
GFF = """##gff-version 3
##sequence-region c1 1 900
c1\tx\tgene\t1\t90\t.\t+\t.\tID=g1;locus_tag=A_1
c1\tx\tCDS\t1\t90\t.\t+\t0\tID=cds1;Parent=g1;locus_tag=A_1;product=5%25 kinase
c1\tx\tCDS\t101\t130\t.\t+\t0\tID=A_2;product=pore
c1\tx\tCDS\t141\t170\t.\t+\t0\tID=A_2;product=pore
c1\tx\tCDS\t201\t290\t.\t-\t0\tID=A_3
c1\tx\tCDS\t301\t390\t.\t-\t0\tID=-P4
"""


@pytest.fixture
def export(tmp_path):
    """Writes the corrected scores from 0.5 up, and returns the file."""
    flat = write(tmp_path, "flat.tsv", "".join(f"{p}\t{t}\t{s}\n" for p, t, s in FLAT))
    command = ("correct", flat, "--ontology", write(tmp_path, "go.obo", OBO), "--method", "max")
    write(tmp_path, "genome.gff", GFF)

    def run(name, *options, status=0):
        out = tmp_path / name
        run.result = hemdag(*command, "--min-score", 0.5, "-o", out, *options, status=status)
        return out

    run.command = command
    return run


def options_for(layout, folder):
    needed = {"gaf": ("--taxon", 9606), "gff3": ("--gff", folder / "genome.gff")}
    return ("--to", layout, *needed.get(layout, ()))


LAYOUTS = ["tsv", "csv", "gaf", "gff3", "topgo", "goatools", "term2gene", "gmt"]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_reads_back_as_the_same_pairs(tmp_path, export, layout):
    options = options_for(layout, tmp_path)
    out = export("out.txt", *options)
    found = converted(tmp_path, out, "--ontology", tmp_path / "go.obo")
    assert set(found) == {pair for pair in PAIRS if layout != "gaf" or pair[1] not in NOT_IN_GAF}
    assert gzip.decompress(export("out.txt.gz", *options).read_bytes()) == out.read_bytes()
    piped = hemdag(*export.command, "--min-score", 0.5, *options, "-o", "-", "--json")
    assert piped.stdout_bytes == out.read_bytes()
    assert json.loads(piped.stderr)["proteins_written"] == 3


@pytest.mark.parametrize("shape", [(), ("--names",), ("--wide",), ("--extra-columns", "flat")])
@pytest.mark.parametrize("name", ["out.tsv", "out.csv"])
def test_ids_that_look_like_formulas_survive(tmp_path, go, shape, name):
    ids = ["-P4", "=1+1", "@x", "+y", "'-P5", "'z"]
    np.savez(tmp_path / "in.npz", scores=np.full((6, 2), 0.5), protein=ids, term=[BIND, ROOT])
    hemdag("convert", tmp_path / "in.npz", "--ontology", go, *shape, "-o", tmp_path / name)
    if shape or name == "out.csv":
        assert not re.search(r"(^|[\t,])[-=+@]", (tmp_path / name).read_text(), re.M)
    assert list(dict.fromkeys(hd.read_scores(tmp_path / name).index)) == ids


@pytest.mark.parametrize("layout", ["gaf", "gff3", "topgo", "term2gene", "gmt"])
def test_a_layout_without_scores_needs_thresholds(tmp_path, export, layout):
    command = (*export.command, *options_for(layout, tmp_path), "-o", tmp_path / "out")
    assert "needs a threshold" in refusal(*command)
    assert "no threshold for biological_process" in refusal(*command, "--min-score", "MF=.1,CC=.1")
    assert not list(tmp_path.glob("out*"))


@pytest.mark.parametrize(
    ("name", "options", "cause"),
    [
        ("out.gaf", (), "--taxon"),
        ("out.gaf", ("--taxon", 9606, "--gaf-reference", "my paper"), "PMID"),
        ("out.gaf", ("--taxon", 9606, "--gaf-db", "a\tb"), "one word"),
        ("out.gaf", ("--taxon", 9606, "--wide"), "--wide does not go with a GAF"),
        ("out.gaf", ("--taxon", 9606, "--gaf-with-from", "blast"), "InterPro:"),
        ("out.gmt", ("--most-specific",), "add no ancestors"),
        ("out.tsv", ("--to", "term2gene", "--most-specific"), "add no ancestors"),
        ("out.gff3", (), "--gff"),
        ("out.gff3", ("--gff", "absent.gff"), "does not exist"),
        ("out.tsv", ("--gaf-db", "SGD"), "does not go with a table"),
        ("out.gaf", ("--to", "gmt"), "does not suit"),
        ("out.zarr", ("--to", "gmt"), "does not suit"),
        ("out.txt", ("--to", "top-go"), "Did you mean topgo"),
        ("{name}.tsv", (), "--each"),
    ],
)
def test_refusals(export, name, options, cause):
    assert not export(name, *options, status=2).exists()
    assert cause in export.result.stderr


def test_annotations_need_no_threshold(tmp_path, go):
    truth = write(tmp_path, "truth", f"P1\t{PROT}\n")
    command = ("convert", truth, "--annotations", "--ontology", go, "--to", "topgo", "-o", "-")
    assert hemdag(*command).stdout == f"P1\t{ROOT}, {BIND}, {PROT}\n"


def test_python_writes_what_the_command_writes(tmp_path, export):
    go = hd.Ontology.read(tmp_path / "go.obo")
    scores = hd.correct(hd.read_scores(tmp_path / "flat.tsv", wide=False), go, method="max")
    thresholds = {"MF": 0.5, "BP": 0.5, "cellular_component": 0.5}
    hd.write_scores(scores, tmp_path / "py.gaf", go, min_score=thresholds, taxon=9606)
    assert (tmp_path / "py.gaf").read_text() == export("out.gaf", "--taxon", 9606).read_text()
    with pytest.raises(hd.InputError, match=r"min_score=0\.3"):
        hd.write_scores(scores, tmp_path / "py.gmt", go)


def test_python_takes_objects_in_place_of_side_files(tmp_path, go, flat):
    taxa, truth = {"P1": 2, "P2": "human"}, {"A": [PROT], "B": [BIND]}
    scores = pd.DataFrame({KINASE: [0.9, 0.9]}, ["P1", "P2"])
    hd.write_scores(scores, tmp_path / "o.gaf", go, min_score=0.5, slim=[CAT], taxon_map=taxa)
    found = [(row[1], row[4], row[12]) for row in gaf_rows(tmp_path / "o.gaf")]
    assert found == [("P1", CAT, "taxon:2"), ("P2", CAT, "taxon:9606")]
    ia, out = hd.information_accretion(truth, go), tmp_path / "o.tsv"
    for given in ({"ia": ia}, {"ia_from": truth}):
        hd.write_scores(flat, out, go, extra_columns="ia", force=True, **given)
        assert out.read_text().splitlines()[1] == f"P1\t{PROT}\t0.75\t{ia[PROT]}"


def test_python_does_not_replace_the_ontology(tmp_path):
    edges = write(tmp_path, "edges.tsv", "parent\tchild\nenzyme\tkinase\n")
    with pytest.raises(hd.InputError, match="is the input"):
        hd.write_scores(pd.DataFrame({"kinase": [1.0]}, ["P1"]), edges, edges, force=True)


def test_dropped_ids_do_not_replace_a_side_file(tmp_path, export):
    options = ("--to", "term2gene", "--dropped-ids", tmp_path / "out.term2name.tsv")
    assert not export("out.tsv", *options, status=2).exists()


def test_a_pipe_is_written_to_and_not_replaced(tmp_path, export):
    os.mkfifo(pipe := tmp_path / "pipe")
    texts = []
    reader = threading.Thread(target=lambda: texts.append(pipe.read_text()), daemon=True)
    reader.start()
    assert export("pipe").is_fifo()
    reader.join(10)
    assert texts == [export("out.tsv").read_text()]


def test_a_reader_that_stops_ends_the_run_quietly(export):
    read, written = os.pipe()
    os.close(read)
    command = [sys.executable, "-m", "hemdag_dist", *map(str, export.command), "-o", "-"]
    done = subprocess.run(command, stdout=written, stderr=subprocess.PIPE, cwd=support.ROOT)
    os.close(written)
    assert (done.returncode, done.stderr) == (0, b"")


# GAF


def gaf_rows(path):
    return [line.split("\t") for line in path.read_text().splitlines() if line[0] != "!"]


def test_a_gaf_follows_its_specification(export):
    flags = ("--gaf-db", "RefSeq", "--gaf-reference", "PMID:1", "--gaf-assigned-by", "Lab")
    flags += ("--gaf-with-from", "A:1")
    out, today = export("out.gaf", "--taxon", "Homo sapiens", *flags), date.today()
    header = ["!gaf-version: 2.2", "!generated-by: Lab", f"!date-generated: {today}"]
    assert out.read_text().splitlines()[:3] == header
    first = f"RefSeq A_1 A_1 enables {CAT} PMID:1 IEA A:1 F   protein taxon:9606 {today:%Y%m%d} Lab"
    assert gaf_rows(out)[0] == [*first.split(" "), "", ""]
    assert {row[4]: (row[3], row[8]) for row in gaf_rows(out)} == {
        **dict.fromkeys([CAT, KINASE], ("enables", "F")),
        **dict.fromkeys([COMPLEX, PORE], ("part_of", "C")),
        **dict.fromkeys([SIDE, NUCLEUS], ("located_in", "C")),
        REPAIR: ("acts_upstream_of_or_within", "P"),
    }


def test_a_gaf_and_parquet_record_the_ontology(export):
    lines = "!go-version: releases/2020-01-01\n!go-relations: is_a, part_of\n"
    assert lines in export("out.gaf", "--taxon", 562).read_text()
    about = json.loads(parquet.read_schema(export("out.parquet")).metadata[b"hemdag"])["ontology"]
    assert (about["release"], about["relations"]) == ("releases/2020-01-01", ["is_a", "part_of"])


def test_ids_and_taxa_in_a_gaf(tmp_path, go):
    flat = write(tmp_path, "in", f"sp|P12345|AAT_RABIT\t{CAT}\t1\nlcl|X\t{CAT}\t1\n")
    out = tmp_path / "out.gaf"
    command = ("convert", flat, "--ontology", go, "--min-score", 1, "-o", out, "--taxon-map")
    assert "none for lcl|X" in refusal(
        *command, write(tmp_path, "a", "sp|P12345|AAT_RABIT\t9986\n")
    )
    hemdag(*command, write(tmp_path, "b", "P12345\t9986\nX\tBacteria\n"))
    assert [[*row[:3], row[12]] for row in gaf_rows(out)] == [
        ["UniProtKB", "P12345", "AAT_RABIT", "taxon:9986"],
        ["hemdag", "X", "X", "taxon:2"],
    ]


GAF_OBJECTS = {
    "sp|P00001-2|ABC_HUMAN": ["UniProtKB", "P00001", "ABC_HUMAN", "UniProtKB:P00001-2"],
    "P00001": ["UniProtKB", "P00001", "P00001", ""],
    "P00001-3": ["UniProtKB", "P00001", "P00001", "UniProtKB:P00001-3"],
    "UniProtKB:P00002": ["UniProtKB", "P00002", "P00002", ""],
    "A0A023GPI8.1": ["UniProtKB", "A0A023GPI8", "A0A023GPI8", ""],
    "NP_000004.1": ["RefSeq", "NP_000004.1", "NP_000004.1", ""],
    "RefSeq:WP_000000005.1": ["RefSeq", "WP_000000005.1", "WP_000000005.1", ""],
    "SGD:S000000001": ["SGD", "S000000001", "S000000001", ""],
    "contig-1": ["hemdag", "contig-1", "contig-1", ""],
}
GENE_SYMBOLS = {symbol: ["hemdag", symbol, symbol, ""] for symbol in ("TP53", "GAK", "P2RY12")}


@pytest.mark.parametrize("expected", [GAF_OBJECTS, GENE_SYMBOLS])
def test_a_gaf_has_the_database_and_the_canonical_accession(tmp_path, go, expected):
    scores = pd.DataFrame({CAT: 1.0}, list(expected))
    hd.write_scores(scores, tmp_path / "out.gaf", go, min_score=0.5, taxon=9606)
    rows = gaf_rows(tmp_path / "out.gaf")
    assert [[*row[:3], row[16]] for row in rows] == list(expected.values())
    assert {row[7] for row in rows} == {f"hemdag:{hd.__version__}"}


TRANSPORT = "GO:0006810"  # in the shipped list


@pytest.mark.parametrize("via_store", [False, True])
@pytest.mark.parametrize(
    ("subset_line", "expected"),
    [("subset: gocheck_do_not_annotate\n", [TRANSPORT]), ("", ["GO:0000001"])],
)
def test_a_gaf_leaves_out_forbidden_terms(tmp_path, via_store, subset_line, expected):
    stanza = "\n[Term]\nid: {}\nnamespace: biological_process\nis_a: {}\n"
    stanzas = stanza.format(TRANSPORT, PROCESS) + stanza.format("GO:0000001", TRANSPORT)
    go = write(tmp_path, "go.obo", OBO + stanzas + subset_line)
    flat = write(tmp_path, "in", f"A\tGO:0000001\t1\nB\t{PROT}\t1\n")
    command = ("correct", flat, "--ontology", go, "--method", "max")
    if via_store:
        hemdag(*command, "-o", tmp_path / "scores.zarr")
        command = ("convert", tmp_path / "scores.zarr")
    for options in ((), ("--most-specific",)):
        flags = ("--min-score", 1, "--taxon", 9606, "--force", "--json", *options)
        summary = json.loads(hemdag(*command, *flags, "-o", tmp_path / "out.gaf").stdout)
        assert [row[4] for row in gaf_rows(tmp_path / "out.gaf")] == expected
        assert (summary["proteins_written"], summary["annotations_written"]) == (1, 1)


def test_a_gaf_takes_taxa_from_fasta_headers(tmp_path, go):
    path, header_taxa = tmp_path / "out.gaf", {"P1": "83333", "P2": "3133091"}
    scores = write(tmp_path, "in", f"P1\t{CAT}\t1\nP2\t{CAT}\t1\n")
    output = make_output(path, min_score=0.5, header_taxa=header_taxa)
    convert_scores(Inputs((str(scores),), OntologySource(str(go))), output)
    assert [row[12] for row in gaf_rows(path)] == ["taxon:83333", "taxon:3133091"]


def test_ids_with_pipes_or_spaces_stay_apart_in_a_gaf(tmp_path, go):
    ids = ["tr|Q1|Q1_X", "tr|Q1|Q1_X|extended", "gnl|a|1", "gnl|b|1", "gene 7"]
    flat, out = tmp_path / "in", tmp_path / "out.gaf"
    command = ("convert", flat, "--ontology", go, "--top", 1, "--taxon", 2, "-o", out, "--force")
    flat.write_text("".join(f"{protein}\t{CAT}\t1\n" for protein in ids))
    assert "so 4 have _" in hemdag(*command).stderr
    assert [(row[1], row[10]) for row in gaf_rows(out)] == [
        ("Q1", ""),
        *zip(["tr_Q1_Q1_X_extended", "gnl_a_1", "gnl_b_1", "gene_7"], ids[1:], strict=True),
    ]
    flat.write_text(f"a|b\t{BIND}\t1\na_b\t{BIND}\t1\n")
    assert "would become a_b" in refusal(*command)


def test_a_gaf_is_for_go_only(tmp_path):
    flat, edges = write(tmp_path, "in", "P1\tHP:2\t1\n"), write(tmp_path, "edges", "HP:1\tHP:2\n")
    options = ("--ontology", edges, "--min-score", 1, "--taxon", 2, "-o", tmp_path / "out.gaf")
    assert "only terms of the Gene Ontology" in refusal("convert", flat, *options)


ONTOBIO = os.environ.get("ONTOBIO_PYTHON")


@pytest.mark.skipif(not ONTOBIO, reason="ONTOBIO_PYTHON must name a Python that has ontobio")
def test_ontobio_parses_the_gaf(export):
    out = export("out.gaf", "--taxon", 9606)
    with out.open("a") as file:  # a root with IEA breaks a rule, which shows that rules are on
        file.write("\t".join(gaf_rows(out)[0]).replace(CAT, ROOT) + "\n")
    command = [ONTOBIO, Path(__file__).with_name("ontobio_parse.py"), out]
    parsed = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    assert parsed["version"] == "2.2"
    assert [(one["rule"], ROOT in one["line"]) for one in parsed["errors"]] == [(11, True)]
    expected = {(f"hemdag:{p}", t, "NCBITaxon:9606") for p, t in PAIRS if t not in NOT_IN_GAF}
    assert set(map(tuple, parsed["rows"])) == expected


# GFF3


def test_a_gff3_gains_terms_and_keeps_every_other_byte(tmp_path, export):
    start = b"c1\tx\t%s\t1\t90\t.\t+\t0\t"
    cds, exon = start % b"CDS", start % b"exon"
    lines = [
        (b"\xef\xbb\xbf##gff-version 3\r\n", None),
        (b"# caf\xe9 ID=A_1\r\n\r\n", None),
        (cds + b"ID=c1;locus_tag=A_1;\r\n", cds + b"ID=c1;locus_tag=A_1;Ontology_term=@K,@R\r\n"),
        (exon + b"ID=e1;locus_tag=A_1\n", None),
        (cds + b"ID=A_11;old_locus_tag=A_1;note=locus_tag%3DA_1\n", None),
        (
            cds + b"Ontology_term=SO:1,@R;protein_id=A%5F1;x=\xe9\n",
            cds + b"Ontology_term=SO:1,@R,@K;protein_id=A%5F1;x=\xe9\n",
        ),
        (cds + b"ID=A_3\n", None),
        (
            b"A\tProdigal_v2\tCDS\t1\t9\t.\t+\t0\tID=7_2;partial=00\n",
            b"A\tProdigal_v2\tCDS\t1\t9\t.\t+\t0\tID=7_2;partial=00;Ontology_term=@S\n",
        ),
        (b"##FASTA\n>A_1\nACGT", None),
    ]

    def text(parts):
        terms = {b"K": KINASE, b"R": REPAIR, b"S": SIDE}
        return re.sub(rb"@(.)", lambda match: terms[match[1]].encode(), b"".join(parts))

    gff = write(tmp_path, "in.gff.gz", gzip.compress(text(old for old, _ in lines)))
    out = export("out.gff3", "--gff", gff, "--most-specific", "--json")
    assert out.read_bytes() == text(new or old for old, new in lines)
    summary = json.loads(export.result.stdout)
    assert (summary["features_annotated"], summary["ids_without_feature"]) == (3, 1)
    assert "-P4" in export.result.stderr
    assert export("again.gff3", "--gff", out, "--most-specific").read_bytes() == out.read_bytes()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("c1\tx\tCDS\t1\t9\t.\t+\t0\tID=B_1\n", "Its ids: B_1; the proteins': A_1"),
        ('c1\tx\tCDS\t1\t9\t.\t+\t0\tgene_id "A_1";\n', "GTF"),
        ("##gff-version 3\nc1 x CDS 1 9 . + 0 ID=A_1\n", "line 2"),
    ],
)
def test_the_wrong_gff3_is_refused(tmp_path, export, text, cause):
    assert not export("out.gff3", "--gff", write(tmp_path, "in.gff", text), status=2).exists()
    assert cause in export.result.stderr


def test_ids_from_fasta_headers_match_features_by_accession(tmp_path, go):
    flat = write(tmp_path, "in", f"gnl|Prokka|A_2\t{BIND}\t1\n")
    options = ("--gff", write(tmp_path, "in.gff", GFF), "--min-score", 1, "--to", "gff3", "-o", "-")
    expected = GFF.replace("=pore", f"=pore;Ontology_term={BIND}")
    assert hemdag("convert", flat, *options).stdout == expected


@pytest.mark.parametrize(
    ("contig", "attributes", "added"),
    [
        ("3", "ID=2_1;partial=00", f";Ontology_term={CAT}"),  # the second contig is named 3
        ("c", "ID=2_1;partial=00", f";Ontology_term={BIND}"),
        ("c", "ID=transcript:3_1", f";Ontology_term={CAT}"),
        ("c", "ID=3_1;Ontology_term=SO:1,", CAT),
    ],
)
def test_which_protein_a_feature_gets(tmp_path, contig, attributes, added):
    flat = write(tmp_path, "in", f"2_1\t{BIND}\t1\n3_1\t{CAT}\t1\n")
    line = f"{contig}\tProdigal_v2.6.3\tCDS\t1\t9\t.\t+\t0\t{attributes}"
    options = ("--gff", write(tmp_path, "in.gff", line), "--top", 1, "--to", "gff3", "-o", "-")
    assert hemdag("convert", flat, *options).stdout == line + added


@pytest.mark.parametrize(
    ("protein", "attributes"),
    [
        ("jgi|Aspni7|107|e_gw1.1", "ID=mRNA_1;Name=jgi.p|Aspni7|107;proteinId=107;transcriptId=9"),
        ("107", "ID=mRNA_1;proteinId=107"),
        ("Potri.001G000400.1.p", "ID=Potri.001G000400.1.v4.1;Name=Potri.001G000400.1"),
        ("PF3D7_01.1-p1", "ID=x;protein_source_id=PF3D7_01.1-p1"),
        ("Y74.3", "ID=mRNA:Y74.3"),
    ],
)
def test_features_match_by_the_ids_of_genome_portals(tmp_path, protein, attributes):
    twins = f"jgi|A|5|a\t{CAT}\t1\njgi|B|5|b\t{CAT}\t1\n"
    flat = write(tmp_path, "in", f"{protein}\t{BIND}\t1\n{twins}")
    others = ("ID=mRNA_2;proteinId=5;transcriptId=107", attributes)
    text = "\n".join(f"c\t.\tmRNA\t1\t9\t.\t+\t.\t{one}" for one in others)
    options = ("--gff", write(tmp_path, "in.gff", text), "--top", 1, "--to", "gff3", "-o", "-")
    assert hemdag("convert", flat, *options).stdout == f"{text};Ontology_term={BIND}"


def test_the_users_gff3_is_never_replaced(tmp_path, export):
    assert export("genome.gff", "--gff", tmp_path / "genome.gff", "--force", status=2).exists()
    assert (tmp_path / "genome.gff").read_text() == GFF


@pytest.mark.skipif(not shutil.which("gt"), reason="needs GenomeTools")
def test_genometools_validates_the_gff3(tmp_path, export):
    out = export("out.gff3", "--gff", tmp_path / "genome.gff")
    assert out.read_text().count("Ontology_term") == 5
    done = subprocess.run(["gt", "gff3validator", out], capture_output=True, text=True, check=True)
    assert (done.stdout.strip(), done.stderr) == ("input is valid GFF3", "")


# Enrichment


def test_the_text_of_the_enrichment_layouts(tmp_path, export):
    def text(name, layout):
        leaves = ",".join([KINASE, REPAIR, SIDE, NUCLEUS])
        return export(name, "--to", layout, "--subtree", leaves).read_text()

    assert text("a", "topgo") == f"A_1\t{KINASE}, {REPAIR}\nA_2\t{SIDE}\n-P4\t{NUCLEUS}\n"
    assert text("b", "goatools") == f"A_1\t{KINASE};{REPAIR}\nA_2\t{SIDE}\n-P4\t{NUCLEUS}\n"
    assert f"{NUCLEUS}\tnucleus\t-P4\n" in text("c", "gmt")
    pairs = f"term\tgene\n{KINASE}\tA_1\n{REPAIR}\tA_1\n{SIDE}\tA_2\n{NUCLEUS}\t-P4\n"
    assert text("d.tsv", "term2gene") == text("e_TERM2GENE.txt", "term2gene") == pairs
    names = (tmp_path / "d.term2name.tsv").read_text()
    assert names == (tmp_path / "e_TERM2NAME.txt").read_text()
    assert names.splitlines()[:3] == ["term\tname", f"{NUCLEUS}\tnucleus", f"{REPAIR}\tDNA repair"]
    assert len(names.splitlines()) == 5


@pytest.mark.parametrize("held", [1, 50, 2**22])
def test_pairs_are_sorted_by_term_through_a_file(monkeypatch, held):
    monkeypatch.setattr(enrichment, "HELD_PAIRS", held)
    has = np.random.default_rng(0).random((60, 25)) < np.linspace(0, 1, 25) ** 3
    by_term = enrichment.PairsByTerm(io.BytesIO(), 25)
    for first in range(0, 60, 7):
        rows, terms = np.nonzero(has[first : first + 7])
        by_term.add(terms, rows + first)
    batches = list(by_term.batches())
    found = [(term, rows.tolist()) for batch in batches for term, rows in batch]
    assert found == [(t, np.flatnonzero(one).tolist()) for t, one in enumerate(has.T) if one.any()]
    assert max(sum(len(rows) for _, rows in batch) for batch in batches) <= held + 60


@pytest.mark.parametrize("layout", ["goatools", "gaf"])
def test_goatools_finds_the_enriched_term(tmp_path, layout):
    pytest.importorskip("goatools")
    from goatools.anno.gaf_reader import GafReader
    from goatools.anno.idtogos_reader import IdToGosReader
    from goatools.go_enrichment import GOEnrichmentStudy
    from goatools.obo_parser import GODag

    genes, go, out = [f"g{n}" for n in range(40)], write(tmp_path, "go.obo", OBO), tmp_path / "out"
    lines = (f"{g}\t{REPAIR}\t{0.9 if g in genes[:8] else 0.2}\n{g}\t{PROT}\t0.8\n" for g in genes)
    flat = write(tmp_path, "in", "".join(lines))
    options = ("--min-score", 0.5, "--most-specific", *options_for(layout, tmp_path))
    hemdag("correct", flat, "--ontology", go, *options, "-o", out)
    dag = GODag(str(go))
    reader = {"goatools": IdToGosReader, "gaf": GafReader}[layout](str(out), godag=dag)
    terms = {gene: set() for gene in genes}
    for one in reader.associations:
        terms[one.DB_ID].add(one.GO_ID)
    results = GOEnrichmentStudy(genes, terms, dag, methods=["fdr_bh"]).run_study(genes[:7])
    found = {one.GO: (one.study_count, one.pop_count) for one in results if one.p_fdr_bh < 0.01}
    assert found == {REPAIR: (7, 8), PROCESS: (7, 8)}
