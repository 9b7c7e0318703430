"""Reading an OBO ontology, as OBO text or as OBO Graphs JSON."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from hemdag_dist.errors import InputError, examples, unknown_choice
from hemdag_dist.io.source import Source
from hemdag_dist.ontology import Dag, build_dag
from hemdag_dist.ontology.dag import COMPLEX

DEFAULT_RELATIONS = ("is_a", "part_of")

# Files that were converted from OWL name a relation by its id.
_RELATION_NAMES = {
    "subClassOf": "is_a",
    "rdfs:subClassOf": "is_a",
    "OBO_REL:part_of": "part_of",
    "BFO:0000050": "part_of",
    "BFO:0000051": "has_part",
    "BFO:0000066": "occurs_in",
    "RO:0002211": "regulates",
    "RO:0002212": "negatively_regulates",
    "RO:0002213": "positively_regulates",
}


@dataclass
class Stanza:
    """What the file says of one term."""

    name: str = ""
    namespace: str = ""
    is_obsolete: bool = False
    parents: list[tuple[str, str]] = field(default_factory=list)  # relation and parent
    alt_id: list[str] = field(default_factory=list)
    replaced_by: list[str] = field(default_factory=list)
    consider: list[str] = field(default_factory=list)
    subset: list[str] = field(default_factory=list)


@dataclass
class OboDocument:
    """An ontology as its file states it, before any relations are chosen."""

    source: Source
    release: str
    terms: dict[str, Stanza]
    relation_labels: dict[str, str]  # by id

    def to_dag(self, relations: Sequence[str]) -> Dag:
        """Relations other than is_a are followed inside a namespace only."""
        live = {id_: term for id_, term in self.terms.items() if not term.is_obsolete}
        if not live:
            raise InputError(f"{self.source} has no terms")
        self._require_whole()
        names = {one: self._name(one) for one in {r for t in live.values() for r, _ in t.parents}}
        followed = sorted(set(map(self._name, relations or DEFAULT_RELATIONS)))
        known = sorted({*DEFAULT_RELATIONS, *names.values()})
        if unknown := [relation for relation in followed if relation not in known]:
            raise unknown_choice("relation", unknown[0], known)
        edges, crossing, owners = [], Counter[str](), self._owners()
        for child, term in live.items():
            for relation, named in term.parents:
                parent = named if named in live else owners.get(named, named)
                # A term that was merged with its parent may still name it.
                if (
                    names[relation] not in followed
                    or parent not in live
                    or parent == child != named
                ):
                    continue
                if names[relation] == "is_a" or live[parent].namespace == term.namespace:
                    edges.append((parent, child))
                else:
                    crossing[term.namespace] += 1
        dag = build_dag(
            edges,
            live,
            names={id_: term.name for id_, term in live.items()},
            namespaces={id_: term.namespace for id_, term in live.items()},
            aliases=self._aliases(),
            obsolete=self.terms.keys() - live.keys(),
            release=self.release,
        )
        return replace(
            self._with_retired_ids(dag),
            relations=tuple(followed),
            subsets=_subsets(live),
            complexes=_complexes(dag, live, names),
            cross_namespace_edges=dict(crossing),
        )

    def _name(self, relation: str) -> str:
        """`BFO:0000050`, its IRI and the label `part of` are all `part_of`."""
        relation = re.sub(r"^(?:obo:)?([A-Z]+)_(?=\d+$)", r"\1:", _short(relation))
        label = self.relation_labels.get(relation, relation).replace(" ", "_")
        is_label_better = ":" in relation or label in _RELATION_NAMES.values()
        return _RELATION_NAMES.get(relation) or (label if is_label_better else relation)

    def _owners(self) -> dict[str, str]:
        """The term that lists each alt_id. A live one wins over an obsolete one."""
        terms = sorted(self.terms.items(), key=lambda item: (not item[1].is_obsolete, item[0]))
        return {alt: id_ for id_, term in terms for alt in term.alt_id}

    def _aliases(self) -> dict[str, str]:
        # A term that was split has several replacements, and no score says which of them holds.
        replaced = ((id_, term.replaced_by) for id_, term in self.terms.items())
        return {id_: by[0] for id_, by in replaced if len(by) == 1} | self._owners()

    def _with_retired_ids(self, dag: Dag) -> Dag:
        """Note which aliases are obsolete terms, and what is suggested for those without one."""
        owners, consider = self._owners(), {}
        for id_ in sorted(dag.obsolete):
            if term := self.terms.get(owners.get(id_, id_)):
                current = (dag.aliases.get(one, one) for one in term.replaced_by + term.consider)
                if candidates := [one for one in dict.fromkeys(current) if one in dag.index]:
                    consider[id_] = tuple(candidates)
        replaced = frozenset(id_ for id_ in dag.aliases if owners.get(id_) not in dag.index)
        return replace(dag, replaced=replaced, consider=consider)

    def _require_whole(self) -> None:
        """A parent from another ontology may be absent; one with the child's own prefix may not."""
        defined = {*self.terms, *(alt for term in self.terms.values() for alt in term.alt_id)}
        absent = {
            parent
            for child, term in self.terms.items()
            for relation, parent in term.parents
            if parent not in defined and relation == "is_a" and _prefix(parent) == _prefix(child)
        }
        if absent:
            raise InputError(
                f"{self.source} names {len(absent):,} parents that it does not define "
                f"({examples(sorted(absent))}), so it is probably cut off. Download it again"
            )


def _subsets(terms: Mapping[str, Stanza]) -> dict[str, frozenset[str]]:
    members = defaultdict(list)
    for id_, term in terms.items():
        for name in term.subset:
            members[_short(name)].append(id_)
    return {name: frozenset(members[name]) for name in sorted(members)}


def _complexes(dag: Dag, terms: Mapping[str, Stanza], names: Mapping[str, str]) -> frozenset[str]:
    """A GAF tells the kinds of complex from a complex's parts, which the DAG's edges do not."""
    found = {COMPLEX} & terms.keys()
    for id_ in dag.terms.tolist():
        if any(one in found and names[relation] == "is_a" for relation, one in terms[id_].parents):
            found.add(id_)
    return frozenset(found)


def _prefix(id_: str) -> str:
    return id_.rpartition(":")[0]


def _short(iri: str) -> str:
    """`…/obo/GO_0005575` is `GO:0005575`, and `…#part_of` is `part_of`."""
    if "#" in iri or "/" not in iri:
        return iri.rpartition("#")[2]
    return iri.rpartition("/")[2].replace("_", ":", 1)


# OBO 1.0 to 1.4. Only the tags that are needed are read, so a flaw in another does no harm.

_REQUIRE_VALUE = {"id", "is_a", "relationship", "alt_id", "replaced_by", "is_obsolete", "namespace"}
_TAGS = {*_REQUIRE_VALUE, "consider", "subset"}
# A general class inclusion: the edge holds only under a condition, such as in one taxon.
_CONDITION = re.compile(r'[^!{]*\{("[^"]*"|[^}"])*?\bgci_(relation|filler)\s*=')


def is_obo(source: Source) -> bool:
    return any(line.strip().startswith(("format-version:", "[Term]")) for _, line in source.head)


def read_obo(source: Source, relations: Sequence[str]) -> Dag:
    terms: dict[str, Stanza] = {}
    header: dict[str, str] = {}
    labels: dict[str, str] = {}
    section, term, typedef = "", None, ""
    for number, line in source.lines():
        tag, _, value = line.strip().partition(":")
        if tag.startswith("["):
            section, term = tag, None
        elif section == "[Term]" and tag in _TAGS:
            words = value.partition("!")[0].partition("{")[0].split()
            if len(words) < 1 + (tag == "relationship") or (term is None and tag != "id"):
                if tag in _REQUIRE_VALUE:
                    cause = "lacks a value, or comes before the term's id"
                    raise source.error(number, f"'{line[:60]}' {cause}")
            elif tag == "id" or term is None:
                namespace = header.get("default-namespace", "")
                term = terms.setdefault(words[0], Stanza(namespace=namespace))
            elif not ("gci_" in value and _CONDITION.match(value)):
                _add_tag(term, tag, words)
        elif term and tag == "name":
            term.name = _text(value)
        elif not section:
            header[tag] = value.strip()
        elif section == "[Typedef]" and tag == "id":
            typedef = _short(_text(value))
        elif section == "[Typedef]" and tag == "name":
            labels.setdefault(typedef, _text(value))
        elif section == "[Typedef]" and tag == "xref" and _text(value) in _RELATION_NAMES:
            labels[typedef] = _RELATION_NAMES[_text(value)]
    release = header.get("data-version") or header.get("date", "")
    return OboDocument(source, release, terms, labels).to_dag(relations)


def _add_tag(term: Stanza, tag: str, words: list[str]) -> None:
    if tag == "is_a":
        term.parents.append((tag, words[0]))
    elif tag == "relationship":
        term.parents.append((words[0], words[1]))
    elif tag == "namespace":
        term.namespace = words[0]
    elif tag == "is_obsolete":
        term.is_obsolete = words[0].lower() == "true"
    else:
        getattr(term, tag).append(words[0])


def _text(value: str) -> str:
    """A tag's value without its comment, its trailing modifiers and its escapes."""
    text = value.partition(" ! ")[0].strip()
    if text.endswith('"}'):
        text = re.split(r' \{[\w:]+="', text, maxsplit=1)[0]
    return re.sub(r"\\(.)", r"\1", text) if "\\" in text else text


# OBO Graphs JSON.

JsonObject = dict[str, Any]
_REPLACED_BY = "IAO:0100001"


def is_obo_graphs(source: Source) -> bool:
    return source.start.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"{")


def read_obo_graphs(source: Source, relations: Sequence[str]) -> Dag:
    content = source.json()
    try:
        document = _read_graph(source, content["graphs"][0])
    except KeyError, IndexError, TypeError, AttributeError:
        raise InputError(
            f"{source} is not OBO Graphs JSON: its first of `graphs` must list `nodes`, each with "
            "an id, and `edges`, each with sub, pred and obj"
        ) from None
    return document.to_dag(relations)


def _read_graph(source: Source, graph: JsonObject) -> OboDocument:
    edges = graph.get("edges") or ()
    # Subsets are nodes without a type too, but they stand in no edge.
    linked = {edge[end] for edge in edges for end in ("sub", "obj")}
    terms, labels = {}, {}
    for node in graph["nodes"]:
        kind = node.get("type") or ("CLASS" if node["id"] in linked else None)
        if kind == "CLASS":
            terms[_short(node["id"])] = _stanza(node)
        elif kind == "PROPERTY":
            labels[_short(node["id"])] = str(node.get("lbl", ""))
    for edge in edges:
        child, relation, parent = (_short(edge[part]) for part in ("sub", "pred", "obj"))
        if child in terms and not {"gci_relation", "gci_filler"} & _properties(edge).keys():
            terms[child].parents.append((relation, parent))
    version = (graph.get("meta") or {}).get("version") or ""
    release = "".join(re.findall(r"releases/[^/]+", version)) or version
    return OboDocument(source, release, terms, labels)


def _stanza(node: JsonObject) -> Stanza:
    meta, values = node.get("meta") or {}, _properties(node)
    return Stanza(
        name=str(node.get("lbl") or ""),
        namespace="".join(values["hasOBONamespace"][:1]),
        is_obsolete=bool(meta.get("deprecated")),
        alt_id=values["hasAlternativeId"],
        replaced_by=values[_REPLACED_BY],
        consider=values["consider"],
        subset=list(map(_short, meta.get("subsets") or ())),
    )


def _properties(node_or_edge: JsonObject) -> dict[str, list[str]]:
    values = defaultdict(list)
    for one in (node_or_edge.get("meta") or {}).get("basicPropertyValues") or ():
        value = str(one.get("val", ""))
        values[_short(one["pred"])].append(_short(value) if "/" in value else value)
    return values
