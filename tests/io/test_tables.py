"""The general reader: tables of the kinds that people and pipelines make, with no flag."""

import json

import pandas as pd
import pytest

from hemdag_dist.errors import InputError
from hemdag_dist.io.batches import as_cells, evidence_filter
from hemdag_dist.io.importing import BatchReader, ReadOptions, request_for
from hemdag_dist.io.readers import documents, long
from hemdag_dist.ontology import build_dag
from tests.support import hemdag
from tests.toy import write

A, B, C = "GO:0005488", "GO:0005515", "GO:0003824"
GO = build_dag([(A, B), (A, C)])
PAIRS = {("P1", A): 1, ("P1", B): 1, ("P2", C): 1}
SCORES = {("P1", A): 0.5, ("P1", B): 0.25, ("P2", C): 1}


def read(path, dag=GO, columns="", evidence="", format=None, **asked):
    """The cells, and the rows that were read, had no terms, and were left out."""
    options = ReadOptions(format, tuple(columns.split()))
    wanted = evidence_filter(evidence.split())
    files, found = BatchReader(options, request_for(dag, options, evidence=wanted, **asked)), {}
    for _, batch, _, _ in files.batches([str(path)]):
        cells = as_cells(batch)
        for row, column, value in zip(cells.rows, cells.columns, cells.values, strict=True):
            found[cells.proteins[row], cells.terms[column]] = value
    return found, tuple(files.summary().values())


def table(folder, text, name="in.txt"):
    """`→` is a tab, `¶` a line's end, and `$A` a term."""
    for short, full in {"→": "\t", "¶": "\n", "$A": A, "$B": B, "$C": C}.items():
        text = text.replace(short, full)
    return write(folder, name, text + "\n")


def gaf(protein, qualifier, term, code="IDA", source=""):
    return (
        f"DB→{protein}→s{protein}→{qualifier}→{term}→R→{code}→{source}→F→n→→protein→taxon:1→2020→DB"
    )


def gff(attributes, kind="CDS", sequence="chr1"):
    return f"{sequence}→.→{kind}→1→9→.→+→0→{attributes}"


# Each has the terms of PAIRS. The number is that of its rows without terms.
LISTS = {
    "topGO": ("P1→$A, $B¶P2→$C", 0),
    "goatools": ("P1→$A;$B¶P2→$C¶P3→", 1),
    "an id alone": ("P0¶P1→$A;$B¶P2→$C¶P3¶P4¶P5", 4),
    "WEGO": ("P1→$A→$B¶P2→$C¶P3", 1),
    "thousands of empty cells": (
        "¶".join(row + "," * 2000 for row in ("id,GO", "P1,$A;$B", "P2,$C")),
        0,
    ),
    "spaces": ("P1 $A $B¶P2 $C", 0),
    "a space, then commas": ("P1 $A, $B¶P2 $C, $C", 0),
    "a comma, then semicolons": ("P1,$A;$B¶P2,$C;$C", 0),
    "a semicolon, then commas": ("gene;GO¶P1;$A,$B¶P2;$C,$C", 0),
    "an unquoted list": ("gene,GO¶P1,$A,$B¶P2,$C,$C", 0),
    "a quoted list": ('gene,GO,note¶P1,"$A, $B","a, b"¶P2,$C,c', 0),
    "Python's lists": ("gene,GO¶P1,\"['$A', '$B']\"¶P2,['$C']¶P3,[]", 1),
    "R's vectors": ('gene→GO¶P1→c("$A", "$B")¶P2→$C¶P3→character(0)', 1),
    "R's row names": ('"gene" "GO"¶"1" "P1" "$A;$B"¶"2" "P2" "$C"¶"3" "P3" NA', 1),
    "pandas' index": (",name,annotation¶0,P1,$A|$B¶1,P2,$C", 0),
    "names": ("id→GO¶P1→binding [$A]; 3'-5' thing [$B]¶P2→1,3-beta thing [$C]", 0),
    "names with not": ("P1→death, not apoptotic [$A]; CCR4-NOT $B¶P2→not much [$C]", 0),
    "names after": ("P1→$A (binding);$B (2 things)¶P2→$C~catalytic activity", 0),
    "a column an aspect": ("gene→BP→MF→CC¶P1→$A→$B→¶P2→-→→$C¶P3→-→-→-", 1),
    "several columns without names": ("P1→$A→a kinase→$B¶P2→→a pump→$C", 0),
    "first rows without terms": ("gene→what→GO¶P8→a pump→¶P9→x→NA¶P1→y→$A,$B¶P2→z→$C", 2),
    "the same, without a header": ("P8→a pump→¶P9→protein→-¶P1→y→$A,$B¶P2→z→$C", 2),
    "words for none": ("P8→no GO terms¶P1→$A,$B¶P2→$C¶P3→no GO terms", 2),
    "dashes below": ("P1→$A¶P3→-¶P4→-¶P5→-¶P1→$B¶P2→$C", 3),
    "a title": ("Terms like $A¶¶Gene→GO¶P1→$A,$B¶P2→$C", 0),
    "joined files": ("gene→GO¶P1→$A¶P1→$B¶gene→GO¶P2→$C", 0),
    "joined lists": ("#gene→GO¶P1→$A,$B¶#gene→GO¶P2→$C", 0),
    "a BLAST hit": (
        "query→hit→evalue→score→GO¶P1→sp|Q1|X→1e-9→512→$A,$B¶P2→sp|Q2|Y→0.001→40.5→$C",
        0,
    ),
    "a BLAST hit without a header": (
        "P1→Q1→88.5→0.001→412→$A;$B¶P2→Q2→78.5→2e-9→99.8→$C",
        0,
    ),
    "a hit's names, and repeated rows": (
        "Trinity_ID→entry_name→GO¶P1→X_MOUSE→$A;$B¶P1→X_MOUSE→$A¶P2→Y_RAT→$C",
        0,
    ),
    "R's merged columns": ("Trinity_ID→pvalue→V8.y→ids¶P1→0.01→a [$A]→$B¶P2→0.02→c [$C]→$C", 0),
    "a measure beside lists": ("gene→coverage→GO¶P1→99.1→$A-a(L=1),$B-b(L=2),¶P2→0.5→$C", 0),
    "a length beside lists": ("P1→300→$A;$B¶P2→90→$C", 0),
    "a hit before its query": ("sseqid→qseqid→GO¶Q1→P1→$A;$B¶Q1→P2→$C", 0),
    "a hit before a contig": ("best_hit→contig→GO¶Q1→P1→$A;$B¶Q2→P2→$C", 0),
    "UniProt's export, then a query": ("Entry→Gene Ontology IDs→qacc¶Q1→$A;$B→P1¶Q2→$C→P2", 0),
    "a chromosome": ("chr→gene→GO¶c1→P1→$A;$B¶c2→P2→$C", 0),
    "a symbol": ("gene_id→gene_name→GO¶P1→abcA→$A;$B¶P2→abcB→$C", 0),
    "an aspect": ("Category,Input,GO¶Function,P1,$A¶Process,P1,$B¶Function,P2,$C", 0),
    "a domain": ("P1→PF00069→$A¶P1→PF00070→$B¶P2→PF00071→$C", 0),
    "a strand": ("gene,GO,Strand¶P1,$A,+1¶P1,$B,+1¶P2,$C,-1", 0),
    "yes and no beside lists": ("gene→GO→has_signal_peptide¶P1→$A;$B→yes¶P2→$C→no", 0),
    "one small taxon": ("P1→$A→562¶P1→$B→562¶P2→$C→562", 0),
    "a taxon": ("gene→GO→taxon¶P1→$A→9606¶P1→$B→9606¶P2→$C→562", 0),
    "a taxon without a name": ("P1→$A→9606¶P1→$B→9606¶P2→$C→10090", 0),
    "a length": ("gene→length→GO¶P1→300→$A¶P1→300→$B¶P2→90→$C", 0),
    "a parent": ("gene→GO→parent GO¶P1→$A→¶P1→$B→$A¶P2→$C→$A", 0),
    "a term in a note": ("gene→GO→description¶P1→$A,$B→like $C¶P2→$C→a pump", 0),
    "a term as a source": ("P1→$A→IC→$C¶P1→$B→IDA→¶P2→$C→IC→$A", 0),
    "other databases": ("gene→xrefs¶P1→$A,Pfam:PF00069,$B,SO:0001217¶P2→$C¶P3→EC:1.1.1.1", 1),
    "a stray quote": ('P1→"5 prime thing→$A,$B¶P2→x→$C', 0),
    "numbers without GO": ("gene→go_id¶P1→0005488¶P1→5515¶P2→0003824", 0),
    "the id last": ("GO→name→gene¶$A→binding→P1¶$B→protein binding→P1¶$C→x→P2", 0),
    "TERM2GENE": ("$A→P1¶$B→P1¶$C→P2", 0),
    "TERM2GENE with a header": ("term,gene¶$A,P1¶$B,P1¶$C,P2", 0),
    "TERM2GENE with evidence": ("$A→P1→IDA¶$B→P1→IEA¶$C→P2→IDA", 0),
    "gene sets": ("go_id→size→gene_ids¶$A→1→P1¶$B→1→P1¶$C→2→P2|P2", 0),
    "an enrichment": (
        "Kind→Term→PValue→Genes¶GO→$A~a→0.1→P1, P1¶GO→$B~b→0.2→P1¶GO→$C~c→0.3→P2¶X→SM1:B→0.4→P2",
        1,
    ),
    "row numbers": ("id→gene→GO¶1→P1→$A¶2→P1→$B¶3→P2→$C", 0),
    "a sequence first": ("Sequence→GO→Entry¶MKV→$A;$B→P1¶MAA→$C→P2", 0),
    "GMT under a title": ("Sets→made today¶$A→binding→P1¶$B→protein binding→P1¶$C→na→P2→P2", 1),
    "GMT with sizes": ("$A→binding→1→P1¶$B→protein binding→1→P1¶$C→na→2→P2→P2", 0),
    "GMT without descriptions": ("$A→P1→P1¶$B→P1¶$C→P2→P2→P2", 0),
    "genes between spaces": ("GO→genes¶$A→P1 P1¶$B→P1¶$C→P2 P2 P2", 0),
    "GMT": ("$A→binding→P1¶$B→protein binding→P1¶$C→na→P2", 0),
    "Enrichr's GMT": ("binding ($A)→→P1→¶protein binding ($B)→→P1→¶catalysis ($C)→→P2→", 0),
    "AHRD": (
        "# AHRD-Version 3.3.3¶¶Protein-Accession→Blast-Hit-Accession→AHRD-Quality-Code→"
        "Human-Readable-Description→Interpro-ID (Description)→Gene-Ontology-Term¶"
        "P0→→→Unknown protein¶P1→sp|Q1|X→***→a kinase→→$A, $B¶P2→sp|Q2|Y→*-*→a pump→→$C",
        1,
    ),
    "GFF3": (
        "¶".join(
            [
                "##gff-version 3",
                gff("ID=g1", "gene"),
                gff("ID=P%31;Ontology_term=$A,$B,SO:0000704"),
                gff("ID=x;locus_tag=P2;Dbxref=EC:1.1.1.1,$C"),
                "##FASTA¶>chr1¶ACGT",
            ]
        ),
        1,
    ),
    "GTF": (
        gff('gene_id "g"; transcript_id "P1"; Ontology_term "$A"; Ontology_term "$B";')
        + "¶"
        + gff('gene_id "P2"; Ontology_term "$C";'),
        0,
    ),
}


@pytest.mark.parametrize("dag", [GO, None], ids=["ontology", "none"])
@pytest.mark.parametrize("name", LISTS)
def test_listed_terms(tmp_path, name, dag):
    text, n_without = LISTS[name]
    for annotations in (False, True):
        found, (_, without, left_out) = read(table(tmp_path, text), dag, annotations=annotations)
        assert (found, without, left_out) == (PAIRS, n_without, {})


SCORED = {
    "attached": "P1→$A|0.5→$B|0.25¶P2→$C|1¶P3",
    "attached, with names": "P1→$A|3'-5' thing|0.5→$B|1,3-beta thing|0.25¶P2→$C|x|1",
    "attached, with decimal commas": "P1→$A|0,500→$B|0,250¶P2→$C|1,000",
    "attached, in one cell": "gene→GO¶P1→$A:0.5;$B:0.25¶P2→$C:1.0",
    "attached, in CSV": "P1,$A|0.5,$B|0.25¶P2,$C|1",
    "in brackets": "gene→GO→note¶P1→$A (0.5), $B (0.25)→a¶P2→$C (1.00)→b",
    "in brackets, after names": "P1→$A a:b (x) (0.5); $B 3'-5' b (0.25)¶P2→$C c (1.0)",
    "after commas": "P1→$A,0.5;$B,0.25¶P2→$C,1.0",
    "Python's dicts": "gene→GO¶P1→{'$A': 0.5, '$B': 0.25}¶P2→{'$C': 1.0}",
    "Python's tuples": "gene→GO¶P1→[('$A', 0.5), ('$B', 0.25)]¶P2→[('$C', 1.0)]",
    "beside names": "P1→binding ($A)→0.5¶P1→$B protein binding→0.25¶P2→F:$C→1",
    "percent signs": "P1→$A→50%¶P1→$B→25%¶P2→$C→100%",
    "under BioMart's names": "ensembl_gene_id→go_id→my_score¶P1→$A→0.5¶P1→$B→0.25¶P2→$C→1",
    "under eggNOG-mapper's names": "query→GOs→score¶P1→$A→0.5¶P1→$B→0.25¶P2→$C→1",
    "beside a measure": "gene→gc→GO→prob_rf¶P1→0.4→$A→0.5¶P1→0.4→$B→0.25¶P2→0.6→$C→1",
    "after a gene": "gene_id→protein_id→GO→score¶g1→P1→$A→0.5¶g1→P1→$B→0.25¶g1→P2→$C→1",
    "after an aspect": "MF→P1→$A→0.5¶BP→P1→$B→0.25¶CC→P2→$C→1",
    "wide, after row numbers": "index,protein,$A,$B,$C¶1,P1,0.5,0.25,0¶2,P2,0,0,1",
    "wide, after a hit": "hit,query,$A,$B,$C¶Q1,P1,0.5,0.25,0¶Q2,P2,0,0,1",
    "weighted gene sets": "$A→a b→P1,0.5¶$B→c d→P1,0.25¶$C→e f→P2,1.0→P2,1.0",
    "terms first": "term→protein→score¶$A→P1→0.5¶$B→P1→0.25¶$C→P2→1",
    "Argot": "#SeqID→GO ID→Total Score→Int. Confidence¶P1→$A→0.5→0.1¶P1→$B→0.25→0.1¶P2→$C→1→0.1",
    "decimal commas": "P1;$A;0,500¶P1;$B;0,250¶P2;$C;1,000",
    "among other numbers": "gene→taxid→GO→distance→similarity¶P1→9→$A→3→0.5¶"
    "P1→9→$B→4→0.25¶P2→9→$C→0→1",
    "a protein without a prediction": "P0→→¶P1→$A→0.5¶P1→$B→0.25¶P3→NA→NA¶P2→$C→1",
    "NOT": "gene→qualifier→GO→score¶P1→→$A→0.5¶P1→→$B→0.25¶P2→NOT→$A→1¶P2→→$C→1",
    "domains among them": "P1→Pfam:PF00069→1¶P1→$A→0.5¶P1→$B→0.25¶P2→EC:2.7.-.-→1¶P2→$C→1",
    "PANNZER without ARGOT": "qpid→type→PPV→id¶P1→MF_RM3→0.5→5488¶P1→MF_JAC→0.9→5488¶"
    "P1→MF_RM3→0.25→5515¶P2→MF_RM3→1→3824",
    "FANTASIA's donors": "accession,go_id,distance,reliability_index,protein_id,evidence_code¶"
    "P1,$A,0.5,0.5,Q1,IDA¶P1,$B,0.75,0.25,Q2,IDA¶P2,$C,0,1,Q3,IDA",
}


@pytest.mark.parametrize("name", SCORED)
def test_scored_terms(tmp_path, name):
    cells, _ = read(table(tmp_path, SCORED[name]))
    assert {cell: score for cell, score in cells.items() if score} == SCORES


def test_a_note_in_gene_sets_gets_a_warning(tmp_path):
    path = table(tmp_path, "$A→a→P1→ok¶$B→b→P1→P2→ok¶$C→c→P3→ok")
    assert "'ok' is read as a gene" in hemdag("inspect", path, "--as", "scores").stderr


def test_choosing_only_the_protein_keeps_the_other_columns(tmp_path):
    lists = table(tmp_path, "gene→transcript→BP→MF¶g1→P1→$A→$B¶g1→P2→→$C")
    assert read(lists, columns="transcript")[0] == PAIRS
    scores = table(tmp_path, "g1→P1→$A→0.5¶g1→P1→$B→0.25¶g1→P2→$C→1")
    assert read(scores, columns="2")[0] == SCORES
    with pytest.raises(InputError, match="column 3 holds terms"):
        read(scores, columns="3")


def test_zeros_in_annotations_count_only_under_the_name_label(tmp_path):
    text = "gene→GO→label¶P1→$A→1¶P2→$B→0"
    assert read(table(tmp_path, text), annotations=True)[0] == {("P1", A): 1}
    with pytest.raises(InputError, match="line 3: the column confirmed is '0'"):
        read(table(tmp_path, text.replace("label", "confirmed")), annotations=True)


@pytest.mark.parametrize(
    "text", [f"P1\t{A}\t0.5\nP2\t{B}\t0.", f"P1\t{A}\nP2\tGO:00055", f"P1,{A};{B}\nP2,{A};GO:00"]
)
def test_a_file_that_ends_inside_a_score_or_an_id_is_refused(tmp_path, text):
    with pytest.raises(InputError, match="line 2: the file is truncated"):
        read(write(tmp_path, "in.txt", text))
    assert len(read(write(tmp_path, "in.txt", text.splitlines()[0]))[0]) >= 1


def test_a_gaf_of_one_sparse_row_is_no_matrix(tmp_path):
    assert read(table(tmp_path, "!gaf-version: 2.1¶→P1→→→$A→→→→→→→→→→→→"))[0] == {("P1", A): 1}


def test_one_score_for_a_list(tmp_path):
    found, _ = read(table(tmp_path, "gene→GO→score¶P1→$A;$B→0.5¶P2→$C→1"))
    assert found == SCORES | {("P1", B): 0.5}


def test_a_terms_list_of_proteins(tmp_path):
    found, _ = read(table(tmp_path, "$A→P1,P2¶$B→P1"))
    assert set(found) == {("P1", A), ("P2", A), ("P1", B)}


@pytest.mark.parametrize("form", ["{}→$A→1", "{}→$A", "{}→$A,$A", "{}→$A|1", "$A→{}", "$A→n→{}"])
def test_ids_stay_whole(tmp_path, form):
    ids = {"rRNA 7": "rRNA 7", "MGI:88276": "MGI:88276", "HP_0001": "HP_0001", "'-P4": "-P4"}
    ids |= {"sp|P1|X": "sp|P1|X", "007": "007", "NOT1": "NOT1", "''=x": "'=x", "'a": "'a"}
    name = "in.gmt" if form == "$A→n→{}" else "in.txt"
    path = table(tmp_path, "¶".join(map(form.format, ids)), name)
    for dag in (GO, None):
        assert list(read(path, dag)[0]) == [(one, A) for one in ids.values()]


def test_terms_that_first_appear_far_down(tmp_path):
    blanks = "".join(f"X{n}→a pump→-→-¶" for n in range(600))
    path = table(tmp_path, f"name→what→one→other¶{blanks}P1→x→$A→$B¶P2→y→-→$C")
    assert read(path) == (PAIRS, (2, 600, {}))
    path = table(tmp_path, "P1→$A→→x¶" * 600 + "P1→→$B→x¶P2→$C→→x")
    assert read(path) == (PAIRS, (602, 0, {}))


def test_a_first_row_with_an_unknown_id_is_no_header(tmp_path):
    found, _ = read(table(tmp_path, "P1→n77¶P2→n2"), build_dag([("n1", "n2")]))
    assert list(found) == [("P1", "n77"), ("P2", "n2")]


def test_ids_without_a_prefix(tmp_path):
    funcat = build_dag([("01", "01.02"), ("01", "01.03")])
    found, _ = read(table(tmp_path, "gene→classes¶P1→01.02;01.03;99.01¶P2→01"), funcat)
    assert list(found) == [("P1", "01.02"), ("P1", "01.03"), ("P1", "99.01"), ("P2", "01")]


# Each has P1's terms, NOT for P2 and A, and P2's C with the code IEA. Last come columns to choose.
QUALIFIED = {
    "GAF": (
        "¶".join(
            [
                gaf("P1", "enables", "$A", source="$C"),
                gaf("P1", "", "$B"),
                gaf("P2", "NOT|enables", "$A"),
                gaf("P2", "", "$C", "IEA"),
            ]
        ),
        "2 5",
    ),
    "GPAD 2": (
        "!gpad-version: 2.0¶"
        + "¶".join(
            f"DB:{protein}→{negation}→RO:0002327→{term}→PMID:1→ECO:{eco:07}→→→2024-01-01→DB→→"
            for protein, negation, term, eco in [
                ("P1", "", A, 314),
                ("P1", "", B, 314),
                ("P2", "NOT", A, 314),
                ("P2", "", C, 7669),
            ]
        ),
        "1 4",
    ),
    "named": (
        "gene,qualifier,go,evidence¶P1,,$A,IDA¶P1,,$B,IDA¶P2,not enables,$A,IDA¶P2,,$C,IEA",
        "gene go",
    ),
    "unnamed": ("P1→enables→$A→IDA¶P1→→$B→IDA¶P2→NOT|enables→$A→IDA¶P2→→$C→IEA", "1 3"),
    "TAIR": (
        "P1→x→has→$A→894→IDA¶P1→x→enables→$B→3877→IDA¶P2→y→not has→$A→894→IDA¶P2→y→has→$C→18→IEA",
        "1 4",
    ),
    "negated": (
        "gene,go,negated,code¶P1,$A,FALSE,IDA¶P1,$B,FALSE,IDA¶P2,$A,TRUE,IDA¶P2,$C,FALSE,IEA",
        "1 2",
    ),
    "in the term's cell": ("P1→$A→IDA¶P1→$B→IDA¶P2→NOT|enables $A→IDA¶P2→$C→IEA", "1 2"),
    "yes and no": ("gene,go,label,code¶P1,$A,yes,IDA¶P1,$B,Y,IDA¶P2,$A,no,IDA¶P2,$C,y,IEA", "1 2"),
    "lists": ("gene→qualifier→go→code¶P1→→$A,$B→IDA¶P2→NOT→$A→IDA¶P2→→$C→IEA", "1 3"),
    "phenotype.hpoa": (
        "#description: x¶database_id→disease_name→qualifier→hpo_id→reference→evidence→onset¶"
        "P1→a b→→$A→R→IDA→$C¶P1→a b→→$B→R→IDA→¶P2→c→NOT→$A→R→IDA→¶P2→c→→$C→R→IEA→",
        "1 4",
    ),
}


@pytest.mark.parametrize("by_line", [False, True])
@pytest.mark.parametrize("name", QUALIFIED)
def test_not_and_evidence_hold_whatever_is_chosen(tmp_path, monkeypatch, name, by_line):
    if by_line:
        monkeypatch.setattr(long._ArrowReader, "_parse", lambda *_: None)
    text, columns = QUALIFIED[name]
    path = table(tmp_path, text)
    for asked in ({}, {"columns": columns}, {"format": "pairs"}, {"annotations": True}):
        found, (_, _, left_out) = read(path, **asked)
        assert (found, left_out) == (PAIRS, {"NOT": 1})
    found, (_, _, left_out) = read(path, columns=columns, evidence="experimental")
    assert (set(found), left_out) == ({("P1", A), ("P1", B)}, {"NOT": 1, "other evidence": 1})
    assert read(path, negated=True, annotations=True)[0] == {("P2", A): 1}


@pytest.mark.parametrize("by_line", [False, True])
@pytest.mark.parametrize("comment", ["#7→$B→0.5", "! P1 lacks $B"])
def test_a_comment_with_a_term_is_counted(tmp_path, monkeypatch, comment, by_line):
    if by_line:
        monkeypatch.setattr(long._ArrowReader, "_parse", lambda *_: None)
    path = table(tmp_path, f"P1→$A→0.5¶{comment}¶# a note¶P1→$B→0.25¶P2→$C→1")
    assert read(path) == (SCORES, (3, 0, {"comment": 1}))


def test_nd_rows_come_only_if_asked_for(tmp_path):
    path = table(tmp_path, "P1→$A→IDA¶P2→$A→ND¶P3→$A→IEA")
    for evidence, proteins in {"": "13", "curated": "1", "IDA ND": "12", "all ND": "123"}.items():
        assert list(read(path, evidence=evidence)[0]) == [(f"P{n}", A) for n in proteins]


def test_an_eco_id_without_a_code_is_reported_and_can_be_asked_for(tmp_path):
    path = table(tmp_path, "P1→$A→ECO:0000314¶P2→$A→ECO:0005542")
    assert read(path, evidence="IDA")[1] == (1, 0, {"unknown ECO id": 1})
    assert len(read(path, evidence="IDA ECO:0005542")[0]) == 2


BAD = {
    "gene→GO→cosine_dist¶P1→$A→0.5": "cosine_dist is no score",
    "gene→GO→embeddingDistance¶P1→$A→0.5": "embeddingDistance is no score",
    "gene→GO→Bonferroni¶P1→$A→0.5": "Bonferroni is no score",
    "gene→BP→code→MF→code¶P1→$A→ND→$B→IDA": "which column holds the term, among BP, MF",
    "gene→transcript→GO¶P1→T1→$A": "which column holds the protein, among gene, transcript",
    "Trinity_ID→gene→GO¶T1→P1→$A¶T2→P1→$A": "the protein, among Trinity_ID, gene",
    "uniprot→gene→GO¶Q1→P1→$A¶Q1→P2→$A": "the protein, among uniprot, gene",
    "contig→protein_id→GO¶P1→Q1→$A¶P2→Q1→$A": "the protein, among contig, protein_id",
    "From→Entry→Gene Ontology IDs¶XP_1→P1→$A": "the protein, among From, Entry",
    "Entry→Gene Ontology IDs→Trinity¶Q1→$A→T1¶Q1→$A→T2": "the protein, among Entry, Trinity",
    "Q1→P1→$A¶Q1→P2→$A¶Q2→P3→$B": "the protein, among 1 ('Q1'), 2 ('P1')",
    "9606→11→$A¶9606→12→$B¶10090→13→$B": "the protein, among 1 ('9606'), 2 ('11')",
    "C→$B→cell→P1→$A¶F→$B→x→P2→$C": "which column holds the protein",
    "gene,true_go,predicted_go¶P1,$A,$B": "the term, among true_go, predicted_go",
    "protein→x→method¶P1→0.9→a¶P2→0.5→a": "which column holds the term, among protein, x",
    "protein→label¶P1→yes¶P2→no": "which column holds the term, among protein, label",
    "gene→GO→L2¶P1→$A→0.9¶P1→$B→0.2": "whether the column L2 holds scores",
    "gene→GO→hybrid¶P1→$A→0.9": "whether the column hybrid holds scores",
    "gene,coverage,GO¶P1,0.4,$A;$B¶P2,0.5,$B": "whether the column coverage holds scores",
    "P1→0.41→$A¶P1→0.41→$B¶P2→0.56→$C": "whether the column 2 ('0.41') holds scores",
    "gene,GO,note,confidence¶P1,$A,x,high": "whether the column confidence holds scores",
    "gene,valid,GO¶P1,Y,$A¶P2,N,$B": "line 3: the column valid is 'N'",
    "gene→GO→status¶P1→$A→rejected": "line 2: the column status is 'rejected'",
    "gene→GO→verified¶P1→$A;$C→yes¶P2→$B→no": "line 3: the column verified is 'no'",
    "gene→GO→ok¶" + "P1→$A→yes¶" * 600 + "P2→$B→no": "line 602: the column ok is 'no'",
    "g1 $A¶g2 $Bg3 $C": "line 2: two rows ran together near 'GO:0005515g3'",
    "11,$A¶12,$B13,$C¶14,$A": "line 2: two rows ran together near 'GO:000551513'",
    "g1→$A¶g2→$B→g3→$C¶g4→$A": "line 2: two rows ran together near 'GO:0005515'",
    "g1→$A¶g2→$B g3→$C¶g4→$A": "line 2: two rows ran together near 'GO:0005515 g3'",
    "g1→$A¶g2→g3→$C¶g4→$A": "line 2: two rows ran together near 'g3'",
    "g1→$A→IDA¶g2→$B→IDAg3→$C→IDA¶g4→$A→IDA": "line 2: two rows ran together near 'IDAg3'",
    "g1→$A→$B¶g2→$Bg3→$C¶g4→$A→$C": "ran together",
    gaf("P1", "", "$A") + "¶" + gaf("P2", "", "$B") + gaf("P3", "", "$C"): "line 2: two rows",
    "$A→g1¶$B→g2$C→g3¶$A→g4": f"the protein 'g2{C}' ends in a term",
    ">g1 a kinase $A¶MKVLA¶>g2 $B¶MKK": "is a FASTA file",
    "P1→$A→0.5→$B→0.25¶P2→$C→0.5": "which column holds the score",
    'Entry→Name→Length→Gene Ontology IDs¶P1→"a¶b"→90→$A': "line 3: it has 3 cells",
    "P1→$A; NOT $B¶P2→$C": f"line 1: 'NOT {B}' stands in a list",
    "P1→0.5|$A→0.25|$B¶P2→1.0|$C": "has a number before its term",
    "P1→[(0.5, '$A'), (0.25, '$B')]": "has a number before its term",
    '// by a tool¶{¶"P1": {"$A": 0.5}¶}': "JSON with comments",
    "gene→GO→p.adjust¶P1→$A→0.5": "p.adjust is no score",
    "gene→GO→E-value¶P1→$A→1e-5": "E-value is no score",
    "gene→GO→a→b¶P1→$A→0.5→0.7": "which column holds the score, among a, b",
    "P1→$A→$B→0.5¶P2→$B→$A→0.5": "which column holds the term",
    "P1→$A→1,250¶P2→$A→2,500": "'1,250' is ambiguous",
    "P1;$A;0,5¶P2;$A;1.250": "'1.250' is ambiguous",
    "P1→$A→1,250.5¶P2→$A→2,500.5": "'1,250.5' is not a number",
    "P1→$A→<0.01¶P2→$A→<0.01": "'<0.01' is not a number",
    "id→$A→$B¶P1→1,250→45.5": "'1,250' is ambiguous",
    "P1→$A|1,250→$B|45.5": "'1,250' is ambiguous",
    "P1→$A|0.5→$B|0.5¶P2→$A|0.5→$B": f"line 2: '{B}' is not term|score",
    "P1→$A¶P2→$A¶P3→$A→0.5": "line 3: it has 3 cells where the table has 2",
    "gene→what→GO¶P1→x→$A¶P2→x→$B¶P3→$C": "line 4: it has 2 cells",
    "P1→$A¶→$B": "line 2: it has no protein",
    'gene,GO¶P1,"$A¶$B",x¶P2,$C': "holds a term where a protein's id belongs",
    'LOCUS       c1 90 bp    DNA¶   /note="GO_function: $A - binding"': "a GenBank file",
    "ID   A_HUMAN   Reviewed;  90 AA.¶DR   GO; $A; F:binding; IDA:X.": "UniProt flat file",
    "format-version: 1.2¶¶[Term]¶id: $A": "is an ontology",
    "$A→0.5¶$B→0.7": "swapped",
    "$A→0→1→1¶$B→1→0→1": "swapped",
    "$A→binding things¶$B→protein binding": "swapped",
    "P1→$A→0.5¶P2→$A→" + "x" * 999: "'" + "x" * 57 + "...' is not a number",
    "##gff-version 3¶" + gff("ID=P1;Ontology_term=$A") + "¶chr1→.→CDS": "line 3: it has 3 cells",
    "GO term id and name:¶MF:¶$A; $B¶a; b¶¶P1¶MF:¶0.5": "line 8: 'P1' has 1 scores",
    '{"results": [{"xref": [{"id": "P1"}], "matches": [': "cut off",
    '{"results": ' + "[" * 999: "nested more than 64 deep",
    '{"P1": ["$A"]}': "neither DeepFRI's JSON",
    '{"pdb_chains": ["P1"], "goterms": ["$A"], "Y_hat": [[0.5, 0.5]]}': "row 1 of Y_hat has 2",
    '<protein-matches><protein><xref id="P1"/>': "cut off",
    "<a>" * 999: "nested more than 64 deep",
    '<!DOCTYPE a [<!ENTITY b "c">]><a>&b;</a>': "declares XML entities",
    "<html><body>Not found</body></html>": "not InterProScan's",
}


@pytest.mark.parametrize(("text", "cause"), BAD.items(), ids=BAD.values())
def test_what_is_ambiguous_or_broken_is_refused(tmp_path, text, cause):
    with pytest.raises(InputError) as refused:
        read(table(tmp_path, text))
    assert cause in str(refused.value)
    assert "in.txt" in str(refused.value)


def _matches(*terms):
    return [
        {"signature": {"entry": {"goXRefs": [{"id": one}], "pathwayXRefs": [{"id": "R1"}]}}}
        for one in terms
    ]


PROTEINS = [
    {"matches": _matches(A, B), "xref": [{"id": "P1"}]},
    {"xref": [{"id": "P3"}], "matches": []},
    {
        "crossReferences": [{"id": "P2"}],
        "openReadingFrames": [{"protein": {"matches": _matches(C), "xref": [{"id": "orf1"}]}}],
    },
]
DOCUMENTS = {
    "JSON": json.dumps({"interproscan-version": "5", "results": PROTEINS}),
    "early JSON": json.dumps({"results": PROTEINS}).replace('"id"', '"identifier"'),
    "one xref": json.dumps(PROTEINS).replace('[{"id": "P1"}]', '{"id": "P1"}'),
    "a list": json.dumps(PROTEINS),
    "lines of JSON": "¶".join(json.dumps({"results": [one]}) for one in PROTEINS),
    "XML": '<protein-matches xmlns="x"><protein><xref id="P1"/><m><go-xref id="$A"/>'
    '<go-xref id="$B"/></m></protein><protein><xref id="P3"/></protein><nucleotide-sequence>'
    '<xref id="P2"/><orf><protein><xref id="orf1"/><go-xref id="$C"/></protein></orf>'
    "</nucleotide-sequence></protein-matches>",
    "XML of version 4": '<interpro_matches><protein id="P1"><classification id="$A"/>'
    '<classification id="$B"/></protein><protein id="P3"/><protein id="P2">'
    '<classification id="$C"/></protein></interpro_matches>',
}


@pytest.mark.parametrize("name", DOCUMENTS)
def test_interproscans_documents(tmp_path, name):
    assert read(table(tmp_path, "\ufeff" + DOCUMENTS[name])) == (PAIRS, (2, 1, {}))


@pytest.mark.parametrize("start", ['{"results": [{"sequence": "', "<a><protein><sequence>"])
def test_a_record_past_the_limit_is_refused(tmp_path, monkeypatch, start):
    monkeypatch.setattr(documents, "LARGEST_RECORD", 2**20)
    with pytest.raises(InputError, match="record of more than 1 MiB"):
        read(table(tmp_path, start + "M" * 2**21))


def test_a_data_frame_is_read_as_a_text_table_is(tmp_path):
    frame = pd.DataFrame({"gene": ["P1", "P2", "P3"], "go": [[A, B], [C], None], "taxon": 9606})
    frame.to_parquet(tmp_path / "in.parquet")
    assert read(tmp_path / "in.parquet") == (PAIRS, (2, 1, {}))
