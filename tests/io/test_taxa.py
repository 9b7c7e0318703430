"""The taxonomy, GO's constraints, and the files that hold them."""

import gzip
import shutil

import numpy as np
import pytest
from scipy import sparse

from hemdag_dist.errors import InputError
from hemdag_dist.io.constraints import load_constraints
from hemdag_dist.io.taxa import SHIPPED, find_taxa, load_taxonomy, read_taxon_map, taxon_ids
from hemdag_dist.ontology import build_dag
from hemdag_dist.ontology.annotations import Annotations
from hemdag_dist.ontology.taxa import NEVER_IN, ONLY_IN, Constraint, ConstraintChecker
from jobs.make_taxon_tables import CONSTRAINT_FILES, count_evidence
from tests.support import SHARED, needs_shared
from tests.toy import write

# Taxon, parent and name. The built-in table supplies what lies above these.
NODES = [
    (900001, 237, "Flavobacterium novum"),
    (900002, 2759, "unclassified Eukaryota"),
    (900003, 900002, "eukaryote clone 1"),
    (900004, 1, "unclassified entries"),
    (900005, 900004, "soil metagenome"),
    (900006, 7041, "Flavobacterium"),
    (900007, 888888, "orphan"),
    (900008, 900009, "hen"),
    (900009, 900008, "egg"),
    (237, 49546, "Flavobacterium"),
]


@pytest.fixture
def dump(tmp_path):
    folder = tmp_path / "taxdump"
    folder.mkdir()
    write(folder, "nodes.dmp", "".join(f"{t}\t|\t{p}\t|\tno rank\t|\n" for t, p, _ in NODES))
    names = [(taxon, name, "scientific name") for taxon, _, name in NODES]
    names += [(900001, 'the "new" one', "synonym"), (900001, "Smith 2020", "authority")]
    write(folder, "names.dmp", "".join(f"{t}\t|\t{n}\t|\t\t|\t{kind}\t|\n" for t, n, kind in names))
    write(folder, "merged.dmp", "77777\t|\t900001\t|\n")
    return folder


def find_taxon(text, path=None):
    return taxon_ids([text], path)[text]


@pytest.mark.parametrize(
    ("text", "taxon"),
    [
        ("Homo sapiens (Human)", 9606),
        ("Escherichia coli (strain K12) (E. coli)", 562),
        ("d__Bacteria;p__Bacillota_A;c__Clostridia;o__UBA1381;f__;g__;s__", 186801),
        ("Bacteria; Pseudomonadota; Drosophila", 1224),  # a namesake elsewhere is passed over
        ("d__Bacteria;g__Flavobacterium;s__Flavobacterium novum", 900001),
    ],
)
def test_a_taxon_as_uniprot_and_gtdb_write_it(dump, text, taxon):
    assert find_taxon(text, str(dump)) == taxon


def test_a_list_of_species_is_no_lineage():
    with pytest.raises(InputError, match="not in the built-in table"):
        find_taxon("Homo sapiens;Mus musculus")


def is_ruled_out(taxon, relation, taxa, path=None):
    taxonomy = load_taxonomy(path and str(path), map(str, [taxon, *taxa]))
    return bool(ConstraintChecker([Constraint("T", relation, taxa)], taxonomy).broken_by(taxon))


@pytest.mark.parametrize(
    ("taxon", "relation", "taxa", "expected"),
    [
        (562, ONLY_IN, (2759,), True),
        (9606, ONLY_IN, (2759,), False),
        (2759, ONLY_IN, (4751,), False),  # above
        (131567, NEVER_IN, (2,), False),
        (2, NEVER_IN, (2,), True),
        (562, NEVER_IN, (2,), True),
        (2157, ONLY_IN, (2, 2157), False),
        (9606, ONLY_IN, (2, 4751), True),
        (10239, ONLY_IN, (131567,), True),  # viruses
        (9606, ONLY_IN, (888888,), False),  # which may be anywhere
        (900001, ONLY_IN, (2759,), True),
        (900003, ONLY_IN, (4751,), False),  # an unclassified eukaryote may be a fungus
        (900003, ONLY_IN, (2,), True),
        (900005, ONLY_IN, (2759,), False),
        (900007, ONLY_IN, (2759,), False),
        (900008, ONLY_IN, (2759,), False),
    ],
)
def test_what_a_constraint_rules_out(dump, taxon, relation, taxa, expected):
    assert is_ruled_out(taxon, relation, taxa, dump) == expected
    if taxon < 900000:
        assert is_ruled_out(taxon, relation, taxa) == expected


def test_a_group_that_is_younger_than_the_dump_keeps_its_members(tmp_path):
    old = write(tmp_path, "old.tsv", "taxon\tparent\tname\n9606\t2759\tHomo sapiens\n")
    assert not is_ruled_out(9606, ONLY_IN, (40674,), old)


@pytest.mark.parametrize(
    "text",
    ["9606", " taxon:9606", "NCBITaxon:9606", "NCBITaxon_9606", "txid9606", "9606.0", "HUMAN"],
)
def test_spellings_of_a_taxon(text):
    assert find_taxon(text) == find_taxon("homo_sapiens") == 9606


def test_retired_ids_and_nested_namesakes():
    assert find_taxon("41870") == 4932
    assert (find_taxon("Drosophila"), find_taxon("Mus")) == (7215, 10088)
    assert find_taxon("123456789") == 123456789


@pytest.mark.parametrize("form", ["folder", "nodes", "gztar", "zip"])
def test_the_dump_as_ncbi_packs_it(dump, form):
    plain = {"folder": str(dump), "nodes": str(dump / "nodes.dmp")}
    path = plain.get(form) or shutil.make_archive(dump, form, dump)
    texts = ["flavobacterium novum", 'The "new" one', "77777", "900001"]
    assert {find_taxon(text, path) for text in texts} == {900001}
    with pytest.raises(InputError, match=r"several taxa .* 237 \(in .*\) or 900006 \(in "):
        find_taxon("Flavobacterium", path)
    with pytest.raises(InputError, match="not in the taxonomy given"):
        find_taxa(load_taxonomy(path, ["Smith 2020"]), ["Smith 2020"])


def test_a_damaged_dump_is_refused(dump, tmp_path):
    packed = tmp_path / shutil.make_archive(dump, "gztar", dump)
    packed.write_bytes(packed.read_bytes()[:200])
    write(dump, "nodes.dmp", "1\t|\t1\t|\tno rank\t|\n2\t|")
    for path, message in {
        packed: "damaged",
        dump: "cut off",
        write(tmp_path, "x", "a\n"): "not a",
    }.items():
        with pytest.raises(InputError, match=message):
            load_taxonomy(str(path), [])


OBO = """format-version: 1.2

[Term]
id: GO:1
is_a: onlyin:2759 ! only in Eukaryota
is_a: GO:5

[Term]
id: GO:2
is_a: neverin:4896 {source="PMID:1"}
relationship: only_in_taxon NCBITaxon_Union:0000099 ! a new union
property_value: RO:0002161 NCBITaxon:Union_0000004

[Term]
id: NCBITaxon_Union:0000099
union_of: NCBITaxon:9606
union_of: NCBITaxon_Union:0000020
"""


def test_constraints_in_obo(tmp_path):
    assert load_constraints([str(write(tmp_path, "go-edit.obo", OBO))]) == [
        ("GO:1", ONLY_IN, (2759,)),
        ("GO:2", NEVER_IN, (4896,)),
        ("GO:2", ONLY_IN, (2, 4751, 9606)),
        ("GO:2", NEVER_IN, (2, 2157)),
    ]


def test_a_newer_table_replaces_its_own_relation_alone(tmp_path, go):
    text = "defined_class\tdefined_class_label\ttaxon\nGO:1 \tx\tNCBITaxon:{}\n"
    found = load_constraints([str(write(tmp_path, "never_in_taxon.tsv", text.format(2)))])
    shipped = [one for one in load_constraints() if one.relation == ONLY_IN]
    assert found == [*shipped, ("GO:1", NEVER_IN, (2,))]
    refused = {
        write(tmp_path, "renamed.tsv", text.format(2)): "under that name",
        write(tmp_path, "only_in.tsv", text.format("Union_0000777")): "line 2.*groupings",
        go: "holds no taxon constraints",
    }
    for path, message in refused.items():
        with pytest.raises(InputError, match=message):
            load_constraints([str(path)])


def test_every_shipped_constraint_names_taxa_with_a_lineage():
    assert ConstraintChecker(load_constraints(), load_taxonomy(None, [])).unknown_taxa == []


@pytest.mark.parametrize("term", ["GO:0019905", "GO:0030347"])  # syntaxin binding, and an alt id
def test_a_contradicted_constraint_is_not_shipped(term):
    assert term not in {constraint.term for constraint in load_constraints()}


@pytest.mark.parametrize("term", ["GO:0070062", "GO:0009657"])  # exosome, plastid organization
def test_the_supplement_rules_terms_out_in_bacteria_but_not_in_plants(term):
    constraints = [constraint for constraint in load_constraints() if constraint.term == term]
    checker = ConstraintChecker(constraints, load_taxonomy(None, []))
    assert checker.broken_by(562)
    assert not checker.broken_by(3702)


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ([[562] * 2 + [9606] * 6], (8, 2, True)),
        ([[562] * 2 + [9606] * 7], (9, 2, False)),
        ([[562], [562]], (1, 1, False)),  # two files may hold the same protein
        ([[562], [83333, 3133091]], (2, 2, True)),
    ],
)
def test_stray_annotations_do_not_contradict_a_constraint(files, expected):
    constraint, dag = Constraint("nucleus", ONLY_IN, (2759,)), build_dag([], ["nucleus"])
    datasets = [
        (Annotations(dag, taxa, sparse.csr_array(np.ones((len(taxa), 1), bool))), np.array(taxa))
        for taxa in files
    ]
    evidence = count_evidence([constraint], datasets)[constraint]
    assert (*evidence, evidence.is_contradictory) == expected


@needs_shared
def test_the_shipped_tables_rule_out_what_their_sources_do():
    published = load_constraints([str(SHARED / "taxon" / name) for name in CONSTRAINT_FILES])
    rows = (SHIPPED / "contradicted.tsv").read_text().splitlines()[1:]
    omitted = {constraint[:2] for constraint in set(published) - set(load_constraints())}
    assert omitted == {tuple(row.split("\t")[:2]) for row in rows}
    excerpt = SHARED / "taxon" / "ncbi-nodes-excerpt.tsv.gz"
    taxa = [
        int(line.split()[0]) for line in gzip.decompress(excerpt.read_bytes()).splitlines()[1::9]
    ]
    shipped, ncbi = (
        ConstraintChecker(published, load_taxonomy(path, [])) for path in (None, str(excerpt))
    )
    assert list(map(shipped.broken_by, taxa)) == list(map(ncbi.broken_by, taxa))


@pytest.mark.parametrize(
    "text",
    [
        "P1\t9606\nP2\tMus musculus\nP3\tNA\nP4\t0\nP5\n",
        "My proteins\n\nProtein;Taxon ID\nP1;9606\nP2;Mus musculus\nP3;\n",
        "Title\nP1,9606\r\nP2,Mus musculus\r\n",
        "P1 9606\nP2 Mus musculus\n",
        ",protein_id,taxon\n0,P1,9606\n1,P2,Mus musculus\n",
        ",taxon,note\nP1,9606,a\nP2,Mus musculus,b\n",
        "genome\tprotein\ttaxon\ng1\tP1\t9606\ng2\tP2\tMus musculus\n",
        "Entry\tOrganism\tOrganism (ID)\nP1\tHuman\t9606\nP2\tMouse\tMus musculus\n",
        "# taxid\tprotein\n9606\tP1\nMus musculus\tP2\n",
    ],
)
def test_a_taxon_map_as_people_save_it(tmp_path, text):
    found = read_taxon_map(str(write(tmp_path, "map", text)))
    assert found == {"P1": "9606", "P2": "Mus musculus"}


def test_a_taxon_map_from_fasta_and_an_unclear_one(tmp_path):
    fasta = write(tmp_path, "p.fasta", ">sp|P1|A x OS=Homo sapiens OX=9606 GN=a\nMK\n>P2\nMK\n")
    assert read_taxon_map(str(fasta)) == {"sp|P1|A": "9606"}
    assert read_taxon_map(str(write(tmp_path, "cafa", ">P1\t2\nMK\n>P2 3 copies\n"))) == {"P1": "2"}
    with pytest.raises(InputError, match="which column"):
        read_taxon_map(str(write(tmp_path, "map", "P1\t120\t9606\nP2\t562\t9606\n")))
