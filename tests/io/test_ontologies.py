import gzip
import json

import pytest

import hemdag_dist as hd
from hemdag_dist.io import ontologies
from hemdag_dist.ontology import Dag, build_dag
from tests.support import hemdag, refusal
from tests.toy import (
    BIND,
    CAT,
    CELL,
    GONE,
    KINASE,
    OBO,
    OLD_PROT,
    PROT,
    REPLACED,
    ROOT,
    converted,
    write,
)


def edges(ontology):
    return {(parent, term) for term in ontology for parent in ontology.parents(term)}


def test_obo_follows_is_a_and_part_of_inside_a_namespace(go):
    ontology = hd.Ontology.read(go)
    assert set(ontology.parents(KINASE)) == {PROT, CAT}
    assert ontology.parents(CAT) == [ROOT]
    assert hd.Ontology.read(go, relations="is_a").parents(KINASE) == [PROT]
    assert BIND in hd.Ontology.read(go, relations="is_a,regulates").parents(CAT)


def test_an_edge_may_name_its_parent_by_an_alt_id_and_its_relation_by_a_local_name(tmp_path):
    text = (
        "[Term]\nid: X:1\nalt_id: X:7\nis_a: X:7\n\n[Term]\nid: X:2\nis_a: X:7\n\n"
        "[Term]\nid: X:3\nrelationship: within X:2\n\n"
        "[Typedef]\nid: within\nxref: BFO:0000050 ! part of\nname: lies within\n"
    )
    ontology = hd.Ontology.read(write(tmp_path, "x.obo", text))
    assert edges(ontology) == {("X:1", "X:2"), ("X:2", "X:3")}


def test_null_in_obo_graphs_is_an_absent_value(tmp_path):
    nodes = [{"id": ROOT, "type": None, "meta": None}, {"id": CAT, "meta": {"subsets": None}}]
    graph = {"meta": None, "nodes": nodes, "edges": [{"sub": CAT, "pred": "is_a", "obj": ROOT}]}
    ontology = hd.Ontology.read(write(tmp_path, "go.json", json.dumps({"graphs": [graph]})))
    assert edges(ontology) == {(ROOT, CAT)}


def test_converted_annotations_record_the_ontology(tmp_path, go):
    asked = "convert", write(tmp_path, "t.tsv", f"P1\t{PROT}\n"), "--annotations", "--ontology", go
    summary = json.loads(hemdag(*asked, "-o", tmp_path / "a.zarr", "--json").stdout)
    stored = json.loads(hemdag("inspect", tmp_path / "a.zarr", "--json").stdout)
    assert (
        summary["ontology"]["relations"] == stored["ontology"]["relations"] == ["is_a", "part_of"]
    )


def test_older_ids(go):
    ontology = hd.Ontology.read(go)
    assert ontology.name(OLD_PROT) == "protein binding"
    assert ontology.name(REPLACED) == "catalytic activity"
    with pytest.raises(KeyError):
        ontology.name(GONE)


def test_namespaces(go):
    assert CELL not in hd.Ontology.read(go, namespace="mf")
    assert len(hd.Ontology.read(go, namespace=["MF", "cellular_component"])) == 7
    with pytest.raises(hd.InputError, match="unknown namespace"):
        hd.Ontology.read(go, namespace="BP")


def test_the_order_of_stanzas_and_the_line_ends_change_nothing(tmp_path, go):
    head, *stanzas = OBO.split("\n\n")
    other = "\n\n".join([head, *reversed(stanzas)]).replace("\n", " \r\n")
    read = hd.Ontology.read(write(tmp_path, "go.obo.gz", gzip.compress(other.encode())))
    assert (read.terms, edges(read)) == (hd.Ontology.read(go).terms, edges(hd.Ontology.read(go)))


def test_an_order_must_list_parents_first(go):
    assert hd.Ontology.read(go, order=[ROOT, CAT]).terms[:2] == [ROOT, CAT]
    with pytest.raises(hd.InputError, match=f"{ROOT} does not come before its child {CAT}"):
        hd.Ontology.read(go, order=[CAT, ROOT])


def test_obo_graphs(tmp_path):
    replaced = [{"pred": iri("IAO:0100001"), "val": iri(BIND)}]
    graph = {
        "nodes": [
            *({"id": iri(term), "type": "CLASS", "lbl": "live"} for term in (ROOT, BIND, CAT)),
            {"id": iri("go#goslim_yeast")},
            {
                "id": iri(GONE),
                "type": "CLASS",
                "meta": {"deprecated": True, "basicPropertyValues": replaced},
            },
        ],
        "edges": [
            {"sub": iri(BIND), "pred": "is_a", "obj": iri(ROOT)},
            {"sub": iri(CAT), "pred": iri("BFO:0000050"), "obj": iri(ROOT)},
            {"sub": iri(CAT), "pred": iri("RO:0002211"), "obj": iri(BIND)},
        ],
    }
    ontology = hd.Ontology.read(write(tmp_path, "go.json", json.dumps({"graphs": [graph]})))
    assert (len(ontology), edges(ontology)) == (3, {(ROOT, BIND), (ROOT, CAT)})
    assert ontology.parents(GONE) == [ROOT]


@pytest.mark.parametrize(
    "text",
    [
        "a\tb\nb\tNA\n",
        "a b\n\nb NA\n",
        "Child,Parent\nb,a\nNA,b\n",
        "My tree\nparent;child\na;b\nb;NA",
    ],
)
def test_edge_lists(tmp_path, text):
    assert edges(hd.Ontology.read(write(tmp_path, "edges", text))) == {("a", "b"), ("b", "NA")}


@pytest.mark.parametrize("header", ["", "source target\n", "V1,V2\n", "from to\n"])
def test_edges_that_may_be_upside_down_are_refused(tmp_path, header):
    text = header.replace(",", " ") + "a r\nb r\n"
    with pytest.raises(hd.InputError, match=r"2 roots and 1 leaves.*`child parent`"):
        hd.Ontology.read(write(tmp_path, "edges", text))


def test_a_known_root_as_a_leaf_is_refused(tmp_path):
    with pytest.raises(hd.InputError, match=f"the root {ROOT} is a leaf"):
        hd.Ontology.read(write(tmp_path, "edges", f"{PROT} {BIND}\n{BIND} {ROOT}\n"))


@pytest.mark.parametrize(
    "header", ["child parent", "# child parent", "go_id parent_go_id", "term is_a", "child id"]
)
def test_a_header_states_the_direction(tmp_path, header):
    ontology = hd.Ontology.read(write(tmp_path, "edges", f"{header}\nc a\nc b\n"))
    assert edges(ontology) == {("a", "c"), ("b", "c")}


def test_a_header_of_other_words_is_no_edge(tmp_path):
    path = write(tmp_path, "edges", f"upper lower\n{ROOT} {BIND}\n{ROOT} {CAT}\n")
    assert edges(hd.Ontology.read(path)) == {(ROOT, BIND), (ROOT, CAT)}


def test_the_direction_of_edges_in_memory():
    pairs = [("a", "r"), ("b", "r"), ("c", "r")]
    with pytest.raises(hd.InputError, match="direction='child-parent'"):
        hd.Ontology.from_edges(pairs)
    assert hd.Ontology.from_edges(pairs, direction="child-parent").parents("a") == ["r"]
    assert hd.Ontology.from_edges(pairs, direction="parent-child").children("a") == ["r"]


def test_a_mistyped_id_in_an_order_is_refused(tmp_path, go):
    with pytest.raises(hd.InputError, match="GO:000382'"):
        hd.Ontology.read(go, order=write(tmp_path, "order", f"{ROOT}\n{CAT[:-1]}\n"))


def test_funcat(tmp_path):
    ontology = hd.Ontology.read(write(tmp_path, "funcat", "01 METABOLISM\n01.02.03 urea\n02\n"))
    assert edges(ontology) == {
        ("root", "01"),
        ("root", "02"),
        ("01", "01.02"),
        ("01.02", "01.02.03"),
    }
    assert ontology.name("01.02.03") == "urea"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("r\ta\na\tb\nb\tc\nc\ta\n", "cycle.*a.*b.*c"),
        ("", "is empty"),
        (OBO.replace(f"id: {BIND}\n", "id: GO:0000001\n"), "cut off"),
        ('{"graphs": [{"nodes": [', "cut off"),
        ('{"graphs": [{"nodes": [1]}]}', "must list `nodes`, each with an id"),
        (f"P1\t{BIND}\t0.5\n", "looks like scores"),
    ],
)
def test_refusals(tmp_path, text, cause):
    with pytest.raises(hd.InputError, match=cause):
        hd.Ontology.read(write(tmp_path, "ontology", text))


def test_the_cache_goes_by_content(tmp_path, go, monkeypatch):
    monkeypatch.setenv("HEMDAG_CACHE_DIR", str(tmp_path / "cache"))
    parsed, read = [], ontologies._parse
    monkeypatch.setattr(ontologies, "_parse", lambda *given: parsed.append(given) or read(*given))
    first = hd.Ontology.read(go)
    assert edges(hd.Ontology.read(write(tmp_path, "copy.obo", OBO))) == edges(first)
    assert len(parsed) == 1
    go.write_text(OBO.replace("name: binding", "name: new"))
    assert hd.Ontology.read(go).name(BIND) == "new"
    for cached in (tmp_path / "cache" / "ontologies").iterdir():
        cached.write_bytes(cached.read_bytes()[:100])
    assert hd.Ontology.read(go).name(BIND) == "new"


def iri(term):
    return "http://purl.obolibrary.org/obo/" + term.replace(":", "_")


def inspected(*arguments):
    return json.loads(hemdag("inspect", *arguments, "--json").stdout)


WHOLE, PART, SOMETIMES = "PO:0000001", "PO:0000002", "PO:0000003"
BFO = f"""format-version: 1.2

[Term]
id: {WHOLE}
name: whole

[Term]
id: {PART}
name: part
relationship: BFO:0000050 {WHOLE} ! whole

[Term]
id: {SOMETIMES}
name: sometimes {{comment="x"}}
is_a: {WHOLE} {{gci_filler="{PART}", gci_relation="BFO:0000050"}}
relationship: part_of {PART} {{source="a!b", gci_relation="part_of", gci_filler="{WHOLE}"}}
relationship: RO:0002202 {PART} {{source="x"}} ! not gci_relation=

[Typedef]
id: RO:0002202
name: develops from
"""


def test_a_relation_may_be_spelt_as_its_id_and_a_conditional_edge_is_no_edge(tmp_path):
    path = write(tmp_path, "bfo.obo", BFO)
    for relations in ((), "part_of", "BFO:0000050", iri("BFO:0000050")):
        assert edges(hd.Ontology.read(path, relations=relations)) == {(WHOLE, PART)}
    for relations in ("RO:0002202", "develops_from"):
        assert edges(hd.Ontology.read(path, relations=relations)) == {(PART, SOMETIMES)}
    assert hd.Ontology.read(path).name(SOMETIMES) == "sometimes"


@pytest.mark.parametrize("relation", ["BFO_0000050", "obo:BFO_0000050", "in"])
def test_other_spellings_of_part_of(tmp_path, relation):
    text = (
        BFO.replace("ship: BFO:0000050", f"ship: {relation}") + "[Typedef]\nid: in\nname: part of"
    )
    assert edges(hd.Ontology.read(write(tmp_path, "bfo.obo", text))) == {(WHOLE, PART)}


def test_obo_graphs_has_conditions_subsets_and_candidates_too(tmp_path):
    def meta(key, value, **more):
        pair = {"pred": f"http://www.geneontology.org/formats/oboInOwl#{key}", "val": value}
        return {"meta": {"basicPropertyValues": [pair], **more}}

    graph = {
        "nodes": [
            {"id": iri(WHOLE), "meta": {"subsets": [iri("go#slim")]}},
            {"id": iri(PART)},
            {"id": iri(GONE), "type": "CLASS", **meta("consider", PART, deprecated=True)},
        ],
        "edges": [
            {"sub": iri(PART), "pred": "is_a", "obj": iri(WHOLE), **meta("gci_relation", "x")}
        ],
    }
    dag = ontologies.read_ontology(str(write(tmp_path, "a.json", json.dumps({"graphs": [graph]}))))
    assert (len(dag), len(dag.parents.indices)) == (2, 0)
    assert (dag.subsets, dag.consider) == ({"slim": {WHOLE}}, {GONE: (PART,)})


def test_what_obo_says_besides_survives_a_store_and_leaves_the_digest(tmp_path, go, flat):
    tagged = write(
        tmp_path, "slim.obo", OBO.replace("name: binding", "name: binding\nsubset: slim")
    )
    hemdag("convert", flat, "--ontology", tagged, "-o", tmp_path / "out.zarr")
    dag = ontologies.load_ontology(ontologies.OntologySource(str(tmp_path / "out.zarr")))
    assert (dag.subsets, dag.relations) == ({"slim": {BIND}}, ("is_a", "part_of"))
    assert (dag.consider, dag.replaced) == ({GONE: (BIND,)}, {REPLACED, "GO:0000990"})
    assert dag.cross_namespace_edges == {"molecular_function": 1}
    assert dag.digest == ontologies.read_ontology(str(go)).digest


def test_obsolete_ids_are_replaced_dropped_or_refused(tmp_path, go):
    flat = write(tmp_path, "old.tsv", f"P\t{OLD_PROT}\t0.5\nP\t{REPLACED}\t0.25\nP\t{GONE}\t1\n")
    job = (flat, "--ontology", go)
    assert converted(tmp_path, *job) == {("P", PROT): 0.5, ("P", CAT): 0.25}
    assert converted(tmp_path, *job, "--obsolete", "drop") == {("P", PROT): 0.5}
    message = refusal("check", *job, "--obsolete", "refuse")
    assert f"2 of its term ids are obsolete: {REPLACED} (consider {CAT}), {GONE} (con" in message
    alt_only = write(tmp_path, "alt.tsv", f"P\t{OLD_PROT}\t0.5\n")
    assert converted(tmp_path, alt_only, *job[1:], "--obsolete", "refuse") == {("P", PROT): 0.5}


def test_a_chain_of_replacements_is_walked_once():
    class Counting(dict):
        lookups = 0

        def __getitem__(self, key):
            self.lookups += 1
            return super().__getitem__(key)

    aliases = Counting({f"T:{n}": f"T:{n + 1}" for n in range(500)}, a="b", b="a", c="a", d="gone")
    dag = build_dag([], ["T:500"], aliases=aliases)
    assert dag.aliases == {f"T:{n}": "T:500" for n in range(500)}
    assert dag.obsolete == set("abcd")
    assert aliases.lookups == len(aliases)


@pytest.mark.parametrize(
    ("name", "spoil"),
    [
        ("parent", lambda array: array + 100),
        ("parent", lambda array: array[:-1]),
        ("parent_start", lambda array: array[::-1]),
        ("parent_start", lambda array: array[1:]),
        ("name", lambda array: array[1:]),
        ("term", lambda array: array[[0] * len(array)]),
    ],
)
def test_stored_arrays_are_checked_before_a_kernel_sees_them(go, name, spoil):
    arrays = ontologies.read_ontology(str(go)).to_arrays()
    with pytest.raises(ValueError, match=r"edges|parent|each term"):
        Dag.from_arrays(arrays | {name: spoil(arrays[name])})


def test_inspect_honours_relations_and_namespaces(tmp_path, go, flat):
    whole = inspected(go)
    assert (whole["edges"], whole["cross_namespace_edges_dropped"]) == (6, 1)
    is_a = inspected(go, "--relations", "is_a")
    assert (is_a["edges"], is_a["relations"]) == (5, ["is_a"])
    hemdag("convert", flat, "--ontology", go, "-o", tmp_path / "out.zarr")
    for path in (go, tmp_path / "out.zarr"):
        part = inspected(path, "--namespace", "CC")
        assert (part["terms"], part["edges"], part["cross_namespace_edges_dropped"]) == (2, 1, 0)
    assert "do not apply" in refusal("inspect", flat, "--namespace", "CC")


def test_summaries_count_dropped_edges_and_list_candidates(tmp_path, go):
    flat = write(tmp_path, "old.tsv", f"P\t{CAT}\t0.5\nP\t{GONE}\t1\n")
    correct = ("correct", flat, "--ontology", go, "-o", tmp_path / "out.tsv", "--force")
    summary = json.loads(hemdag(*correct, "--json").stdout)
    assert summary["consider"] == {GONE: [BIND]}
    assert summary["ontology"]["cross_namespace_edges_dropped"] == 1
    truth = write(tmp_path, "truth.tsv", f"P\t{CAT}\n")
    for command in (correct, ("evaluate", flat, "--truth", truth, "--ontology", go)):
        assert f"{BIND} for {GONE}" in hemdag(*command).stdout
    with pytest.raises(hd.InputError, match=r"are obsolete.*obsolete="):
        hd.correct(flat, hd.Ontology.read(go, obsolete="refuse"))
