"""NCBI's tree of taxa, and the terms that GO's taxon constraints rule out in a taxon."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches
from functools import cached_property
from typing import NamedTuple

from hemdag_dist.errors import InputError

ROOT, CELLULAR_ORGANISMS, VIRUSES = 1, 131567, 10239
ONLY_IN, NEVER_IN = "only_in_taxon", "never_in_taxon"

# 9606, taxon:9606, NCBITaxon:9606, txid9606, a spreadsheet's 9606.0, Kraken's "name (taxid 9606)".
_ID = re.compile(
    r"(?:(?:ncbi)?[ _]?(?:taxon|taxid|txid)[:_ ]?)?(\d{1,9})(?:\.0)?|.*\(taxid (\d{1,9})\)", re.I
)
# NCBI files a sequence under such a node when it does not know where below the parent it belongs.
_PLACEHOLDER = re.compile(r"unclassified |environmental samples", re.I)


def taxon_id(text: str) -> int | None:
    """The NCBI id that `text` spells, or None if it is a name."""
    found = _ID.fullmatch(text.strip())
    return int(found[1] or found[2]) if found else None


def name_key(name: str) -> str:
    """The spelling under which a name is looked up."""
    return " ".join(name.replace("_", " ").lower().split())


def names_in(text: str) -> list[str]:
    """The names of a lineage, such as `d__Bacteria;p__Bacillota`, without what is in brackets."""
    names = (re.sub(r"^[a-z]__| \(.*\)$", "", part.strip()) for part in text.split(";"))
    return list(filter(None, names))


@dataclass(frozen=True)
class Taxonomy:
    """Taxa by NCBI id. The root is its own parent."""

    parents: Mapping[int, int]
    names: Mapping[int, str]  # scientific
    synonyms: Mapping[int, Sequence[str]] = field(default_factory=dict)
    merged: Mapping[int, int] = field(default_factory=dict)  # retired id → its successor
    fallback: Taxonomy | None = None  # for the taxa that this one lacks

    def __contains__(self, taxon: int) -> bool:
        return self.current(taxon) in self.parents or taxon in (self.fallback or ())

    def current(self, taxon: int) -> int:
        if taxon in self.parents:
            return taxon
        if taxon in self.merged or self.fallback is None:
            return self.merged.get(taxon, taxon)
        return self.fallback.current(taxon)

    def name(self, taxon: int) -> str:
        return self.names.get(taxon) or (self.fallback.name(taxon) if self.fallback else "")

    def label(self, taxon: int) -> str:
        return f"{name} ({taxon})" if (name := self.name(taxon)) else f"taxon {taxon}"

    def lineage(self, taxon: int) -> list[int]:
        """The taxon and its ancestors, upwards, as far as they are known."""
        lineage, taxon = list[int](), self.current(taxon)
        while taxon in self.parents and taxon not in lineage:
            lineage.append(taxon)
            taxon = self.current(self.parents[taxon])
        if self.fallback and taxon not in lineage:
            lineage += self.fallback.lineage(taxon)
        return lineage

    def ancestors(self, taxon: int) -> set[int]:
        """The lineage, with the groups that the fallback has there and this tree lacks.

        A constraint may name a group that is younger than the user's dump.
        """
        found = set(lineage := self.lineage(taxon))
        if self.fallback and (shared := [taxon for taxon in lineage if taxon in self.fallback]):
            others = map(self.current, self.fallback.lineage(shared[0]))
            found |= {one for one in others if one not in self.parents}
        return found

    def classified(self, taxon: int) -> int:
        """The taxon or, if its place in the tree is not known, the group that it surely is in."""
        lineage = self.lineage(taxon)
        if CELLULAR_ORGANISMS not in lineage and VIRUSES not in lineage:
            return ROOT
        unsure = [at for at, one in enumerate(lineage[:-1]) if _PLACEHOLDER.match(self.name(one))]
        return lineage[unsure[-1] + 1 if unsure else 0]

    def find(self, text: str) -> int | None:
        """The current id for an id, a name or a lineage; None if there is no such taxon."""
        if (taxon := taxon_id(text)) is not None:
            return self.current(taxon) if taxon in self else None
        names = [text] if self._named(text) else names_in(text)
        if not (names and (found := self._named(names[0]))):
            return None
        taxon = self._one_of(found, names[0])
        if names[1:] and len(self.lineage(taxon)) > 3:
            return None  # a lineage starts at a domain, so this is a list
        # GTDB has groups that NCBI lacks or puts elsewhere. The group above them is safe.
        for name in names[1:]:
            below = [one for one in self._named(name) if taxon in self.lineage(one)]
            taxon = below[0] if len(below) == 1 else taxon
        return taxon

    def _named(self, name: str) -> list[int]:
        found = self._by_name.get(name_key(name)) or self._by_synonym.get(name_key(name))
        return found or list(map(self.current, self.fallback._named(name) if self.fallback else ()))

    def _one_of(self, found: list[int], name: str) -> int:
        # Of a genus and its subgenus of the same name, the genus rules out nothing wrongly.
        for taxon in found:
            if all(taxon in self.lineage(other) for other in found):
                return taxon
        choices = (f"{one} (in {self.label(self._phylum(one))})" for one in sorted(found))
        raise InputError(f"NCBI has several taxa named {name}. Give an id: {' or '.join(choices)}")

    def similar(self, text: str) -> str | None:
        """A name to suggest for an unknown one: its genus, or one that is spelt much like it."""
        key, names = name_key(text), self._by_name
        near = [key.split()[0]] if key and key.split()[0] in names else []
        near = get_close_matches(key, names, 1, 0.85) or near
        if not near:
            return self.fallback.similar(text) if self.fallback else None
        return self.label(names[near[0]][0])

    def _phylum(self, taxon: int) -> int:
        """A high group, by which a user can tell namesakes apart."""
        above = self.lineage(taxon)[1:] or [taxon]
        return above[-min(len(above), 5)]

    @cached_property
    def _by_name(self) -> dict[str, list[int]]:
        return _index(self.names.items())

    @cached_property
    def _by_synonym(self) -> dict[str, list[int]]:
        return _index((taxon, name) for taxon, names in self.synonyms.items() for name in names)


def _index(names: Iterable[tuple[int, str]]) -> dict[str, list[int]]:
    index: dict[str, list[int]] = {}
    for taxon, name in names:
        index.setdefault(name_key(name), []).append(taxon)
    return index


class Constraint(NamedTuple):
    """A term, with its descendants, occurs only in these taxa or never in them."""

    term: str
    relation: str
    taxa: tuple[int, ...]  # several for a union, such as Bacteria or Archaea

    def text(self, taxonomy: Taxonomy) -> str:
        where = " or ".join(taxonomy.label(taxonomy.current(taxon)) for taxon in self.taxa)
        return f"{'only' if self.relation == ONLY_IN else 'never'} in {where}"


class ConstraintChecker:
    """Finds the constraints that a taxon breaks. When in doubt, it rules nothing out.

    A group above T may have members in T, so "only in T" does not rule it out, and neither does
    "never in T". An "only in" that names a taxon of unknown lineage holds for no one.
    """

    def __init__(self, constraints: Sequence[Constraint], taxonomy: Taxonomy) -> None:
        self._taxonomy = taxonomy
        self._numbers: dict[tuple[str, tuple[int, ...]], list[int]] = {}
        for number, one in enumerate(constraints):
            taxa = tuple(map(taxonomy.current, one.taxa))
            self._numbers.setdefault((one.relation, taxa), []).append(number)
        named = {taxon for _, taxa in self._numbers for taxon in taxa}
        self._above = {taxon: taxonomy.ancestors(taxon) for taxon in named}
        self.unknown_taxa = sorted(one for one in named if ROOT not in self._above[one])

    def broken_by(self, taxon: int) -> tuple[int, ...]:
        """The constraints' numbers. Many species give the same ones."""
        lineage, placed = self._taxonomy.ancestors(taxon), self._taxonomy.classified(taxon)
        broken = list[int]()
        for (relation, taxa), numbers in self._numbers.items():
            is_inside = not lineage.isdisjoint(taxa)
            may_be = any(placed in self._above[one] or ROOT not in self._above[one] for one in taxa)
            if is_inside if relation == NEVER_IN else not (is_inside or may_be):
                broken += numbers
        return tuple(broken)
