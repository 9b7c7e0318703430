"""The ontology as arrays, and how it is built from edges."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple

import numpy as np

from hemdag_dist.errors import InputError
from hemdag_dist.kernels.closure import invert, list_ancestors, mark_ancestors


class Relation(NamedTuple):
    """CSR over term numbers. Both arrays are uint32, which spares kernels a test for negatives."""

    indptr: np.ndarray
    indices: np.ndarray

    def of(self, term: int) -> np.ndarray:
        return self.indices[self.indptr[term] : self.indptr[term + 1]]

    def sizes(self) -> np.ndarray:
        return np.diff(self.indptr).astype(np.int64)

    def owners(self) -> np.ndarray:
        """For each entry of `indices`, the term that it belongs to."""
        return np.repeat(np.arange(len(self.indptr) - 1, dtype=np.uint32), self.sizes())

    def inverse(self) -> Relation:
        """Children from parents, or descendants from ancestors; each row ascending."""
        inverse = Relation(np.zeros_like(self.indptr), np.empty_like(self.indices))
        invert(*self, *inverse)
        return inverse


def from_pairs(owners: np.ndarray, targets: np.ndarray, n_terms: int) -> Relation:
    """The relation that holds these pairs once each, each row ascending."""
    pairs = np.sort(owners.astype(np.int64) * n_terms + targets)
    pairs = pairs[np.diff(pairs, prepend=-1) != 0]
    indptr = np.searchsorted(pairs, np.arange(n_terms + 1) * n_terms)
    return Relation(indptr.astype(np.uint32), (pairs % n_terms).astype(np.uint32))


def transitive(parents: Relation, most_pairs: int) -> Relation:
    """All ancestors of each term, its parents first. More than `most_pairs` are refused."""
    most_pairs = min(most_pairs, np.iinfo(np.uint32).max)
    # Pages that the kernel does not reach are never mapped, so the buffer costs what it holds.
    starts, ancestors = np.zeros_like(parents.indptr), np.empty(most_pairs, np.uint32)
    if not list_ancestors(*parents, starts, ancestors, np.full(len(starts), -1)):
        raise InputError(
            f"the ontology has more than {most_pairs:,} ancestor-descendant pairs, too many for "
            "the memory budget. Raise --memory, or choose a method that looks at children only, "
            "such as isotprTF, gpav or htd"
        )
    return Relation(starts, ancestors[: starts[-1]].copy())


# The names of a stored ontology's arrays. The last is optional.
ARRAYS = (
    *("term", "name", "namespace", "parent_start", "parent"),
    *("alias", "alias_target", "obsolete", "excluded", "release", "metadata"),
)
COMPLEX = "GO:0032991"  # protein-containing complex
MOST_PAIRS = 2**25  # the whole Gene Ontology has under a million


@dataclass(frozen=True, eq=False, repr=False)
class Dag:
    """Terms numbered in visiting order: a parent's number is below its children's.

    `terms`, `names` and `namespaces` are object arrays of str, with "" for what is not known.
    """

    terms: np.ndarray
    names: np.ndarray
    namespaces: np.ndarray
    parents: Relation
    aliases: Mapping[str, str] = field(default_factory=dict)  # alt or replaced id → live id
    obsolete: frozenset[str] = frozenset()  # retired, with no replacement
    excluded: frozenset[str] = frozenset()  # live, in a namespace that was not asked for
    release: str = ""
    # What an OBO file says besides. None of it is part of the digest.
    relations: tuple[str, ...] = ()  # that the edges stand for; empty if the file names none
    subsets: Mapping[str, frozenset[str]] = field(default_factory=dict)  # such as GO's slims
    complexes: frozenset[str] = frozenset()  # GO's protein-containing complexes, by is_a alone
    replaced: frozenset[str] = frozenset()  # the aliases that are obsolete terms, not alt ids
    consider: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # obsolete id → live ids
    # How many edges were dropped because they leave a namespace, by the child's namespace.
    cross_namespace_edges: Mapping[str, int] = field(default_factory=dict)
    refuses_obsolete: bool = False  # in scores and annotations; asked for a job, and not stored

    def __len__(self) -> int:
        return len(self.terms)

    def __getstate__(self) -> dict[str, object]:
        # What is cached is quicker to derive again than to send to a worker.
        return {one.name: getattr(self, one.name) for one in fields(self)}

    @cached_property
    def index(self) -> dict[str, int]:
        return dict(zip(self.terms.tolist(), range(len(self)), strict=True))

    @cached_property
    def children(self) -> Relation:
        return self.parents.inverse()

    @cached_property
    def ancestors(self) -> Relation:
        """Each term's ancestors, without the term itself; a row starts with the parents."""
        return transitive(self.parents, MOST_PAIRS)

    @cached_property
    def is_root(self) -> np.ndarray:
        return self.parents.sizes() == 0

    @cached_property
    def levels(self) -> np.ndarray:
        """The longest path from a root to each term."""
        levels = [0] * len(self)
        for parent, child in zip(*(side.tolist() for side in self.edges()), strict=True):
            levels[child] = max(levels[child], levels[parent] + 1)
        return np.array(levels)

    @cached_property
    def digest(self) -> str:
        """Equal for ontologies with the same terms, order, edges and aliases."""
        text = "\n".join([*self.terms, *sorted(map("\t".join, self.aliases.items()))])
        return hashlib.sha256(text.encode() + b"".join(map(bytes, self.parents))).hexdigest()

    def edges(self) -> tuple[np.ndarray, np.ndarray]:
        """The parent and the child of each edge, sorted by child."""
        return self.parents.indices, self.parents.owners()

    def with_ancestors(self, terms: np.ndarray) -> np.ndarray:
        """The numbers of these terms and of all their ancestors, ascending."""
        marked = np.zeros(len(self), np.bool_)
        marked[terms] = True
        mark_ancestors(*self.parents, marked)
        return np.flatnonzero(marked)

    def take(self, terms: np.ndarray) -> Dag:
        """The DAG of these terms, in this order. They must include their ancestors, first."""
        number = np.full(len(self), -1)
        number[terms] = np.arange(len(terms))
        parent, child = (number[side] for side in self.edges())
        return replace(
            self,
            terms=self.terms[terms],
            names=self.names[terms],
            namespaces=self.namespaces[terms],
            parents=from_pairs(child[child >= 0], parent[child >= 0], len(terms)),
        )

    def axis(self, terms: np.ndarray) -> Dag:
        """The term axis for scores of these terms: they and their ancestors, in visiting order."""
        part = self.take(self.with_ancestors(terms))
        return Dag(
            *(part.terms, part.names, part.namespaces, part.parents),
            release=self.release,
            relations=self.relations,
            cross_namespace_edges=self.cross_namespace_edges,
        )

    def summary(self) -> dict[str, object]:
        """Which ontology this is, for the summary of a job."""
        return {
            "release": self.release or None,
            "relations": list(self.relations),
            "cross_namespace_edges_dropped": sum(self.cross_namespace_edges.values()),
        }

    def to_arrays(self) -> dict[str, np.ndarray]:
        """One-dimensional arrays, of str objects or uint32, that `from_arrays` takes back."""
        aliases = sorted(self.aliases)
        metadata = {
            "relations": self.relations,
            "subsets": {name: sorted(terms) for name, terms in self.subsets.items()},
            "complexes": sorted(self.complexes),
            "replaced": sorted(self.replaced),
            "consider": dict(self.consider),
            "cross_namespace_edges": dict(self.cross_namespace_edges),
        }
        texts = {
            "term": self.terms,
            "name": self.names,
            "namespace": self.namespaces,
            "alias": aliases,
            "alias_target": [self.aliases[alias] for alias in aliases],
            "obsolete": sorted(self.obsolete),
            "excluded": sorted(self.excluded),
            "release": [self.release],
            "metadata": [json.dumps(metadata, sort_keys=True)],
        }
        arrays = {name: np.array(text, object) for name, text in texts.items()}
        return arrays | {"parent_start": self.parents.indptr, "parent": self.parents.indices}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Dag:
        """Raises ValueError or KeyError unless the arrays describe a DAG that kernels can walk."""
        terms, names, namespaces = (
            np.asarray(arrays[k], object) for k in ("term", "name", "namespace")
        )
        if not terms.shape == names.shape == namespaces.shape == (len(set(terms.flat)),):
            raise ValueError("it needs one id, name and namespace for each term")
        (release,) = arrays["release"]
        (text,) = arrays.get("metadata", ["{}"])
        metadata = json.loads(text)
        return cls(
            terms,
            names,
            namespaces,
            _checked_parents(arrays["parent_start"], arrays["parent"], len(terms)),
            aliases=dict(
                zip(arrays["alias"].tolist(), arrays["alias_target"].tolist(), strict=True)
            ),
            obsolete=frozenset(arrays["obsolete"].tolist()),
            excluded=frozenset(arrays["excluded"].tolist()),
            release=str(release),
            relations=tuple(metadata.get("relations", ())),
            subsets={name: frozenset(ids) for name, ids in metadata.get("subsets", {}).items()},
            complexes=frozenset(metadata.get("complexes", ())),
            replaced=frozenset(metadata.get("replaced", ())),
            consider={id_: tuple(ids) for id_, ids in metadata.get("consider", {}).items()},
            cross_namespace_edges=metadata.get("cross_namespace_edges", {}),
        )


def _checked_parents(starts: np.ndarray, parents: np.ndarray, n_terms: int) -> Relation:
    """Kernels do not check bounds, so stored edges are checked here."""
    starts, parents = np.asarray(starts, np.int64), np.asarray(parents, np.int64)
    if starts.shape != (n_terms + 1,) or starts[0] != 0 or parents.shape != (starts[-1],):
        raise ValueError("its edges do not fit its terms")
    if (np.diff(starts) < 0).any():
        raise ValueError("its edges are out of order")
    children = np.repeat(np.arange(n_terms), np.diff(starts))
    if ((parents < 0) | (parents >= children)).any():
        raise ValueError("a parent does not come before its child")
    return from_pairs(children, parents, n_terms)


def build_dag(
    edges: Iterable[tuple[str, str]],
    terms: Iterable[str] = (),
    *,
    names: Mapping[str, str] | None = None,
    namespaces: Mapping[str, str] | None = None,
    aliases: Mapping[str, str] | None = None,
    obsolete: Iterable[str] = (),
    release: str = "",
) -> Dag:
    """The DAG of `edges` (parent, child) and any further `terms`, ordered by (level, id).

    `aliases` may hold chains; one that ends at no live term counts as obsolete.
    """
    parents: dict[str, set[str]] = {term: set() for term in terms}
    for parent, child in edges:
        parents.setdefault(parent, set())
        parents.setdefault(child, set()).add(parent)
    if not parents:
        raise InputError("the ontology has no terms")
    levels = _levels(parents)
    ordered = sorted(parents, key=lambda term: (levels[term], term))
    number = {term: at for at, term in enumerate(ordered)}
    pairs = [(number[child], number[parent]) for child in parents for parent in parents[child]]
    children, their_parents = np.array(pairs, np.int64).reshape(-1, 2).T
    live = _follow(aliases or {}, number)
    return Dag(
        terms=np.array(ordered, object),
        names=np.array([(names or {}).get(term, "") for term in ordered], object),
        namespaces=np.array([(namespaces or {}).get(term, "") for term in ordered], object),
        parents=from_pairs(children, their_parents, len(ordered)),
        aliases=live,
        obsolete=frozenset({*obsolete, *(aliases or {})} - live.keys() - number.keys()),
        release=release,
    )


def _levels(parents: Mapping[str, set[str]]) -> dict[str, int]:
    levels: dict[str, int] = {}
    try:
        for term in TopologicalSorter(parents).static_order():
            levels[term] = max((levels[parent] + 1 for parent in parents[term]), default=0)
    except CycleError as error:
        raise InputError(
            f"the ontology has a cycle (parent -> child): {' -> '.join(error.args[1])}. "
            "Remove one of these edges, or follow fewer --relations"
        ) from None
    return levels


def _follow(aliases: Mapping[str, str], live: Mapping[str, int]) -> dict[str, str]:
    """The live term at the end of each alias's chain, where there is one."""
    ends: dict[str, str | None] = {}
    for alias in aliases:
        chain, term = [], alias
        while term in aliases and term not in live and term not in ends:
            ends[term] = None  # which ends a cycle
            chain.append(term)
            term = aliases[term]
        ends.update(dict.fromkeys(chain, term if term in live else ends.get(term)))
    return {alias: end for alias, end in ends.items() if end is not None}
