"""Reading GO's taxon constraints: the shipped table, GO's own tables, and OBO files."""

import logging
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from pathlib import PurePosixPath
from typing import NamedTuple

from hemdag_dist.errors import InputError, examples
from hemdag_dist.io.obo import is_obo
from hemdag_dist.io.source import Source, expand
from hemdag_dist.io.table import Table
from hemdag_dist.io.taxa import SHIPPED, id_at, obo_tags
from hemdag_dist.ontology.taxa import NEVER_IN, ONLY_IN, Constraint

log = logging.getLogger(__name__)

_RELATIONS = {
    **dict.fromkeys(["only_in_taxon", "in_taxon", "ro:0002160", "ro:0002162", "onlyin"], ONLY_IN),
    **dict.fromkeys(["never_in_taxon", "ro:0002161", "neverin"], NEVER_IN),
}
_UNION = re.compile(r"(?:NCBITaxon[:_])?Union[:_](\d+)", re.I)


class StatedConstraint(NamedTuple):
    """A constraint as a file states it: its taxon may be the id of a union."""

    source: Source
    line: int
    term: str
    relation: str
    taxon: str


def load_constraints(paths: Sequence[str] = ()) -> list[Constraint]:
    """The shipped constraints. Those of `paths` replace the shipped ones of the same relation."""
    return _load(paths) if paths else list(_load_shipped())


@cache  # for many genomes in one run
def _load_shipped() -> list[Constraint]:
    return _load(())


def _load(paths: Sequence[str]) -> list[Constraint]:
    unions = _read_unions(Source(str(SHIPPED / "unions.tsv")))
    newer_unions, newer = read_statements(_constraint_files(paths))
    if paths and not newer:
        raise InputError(
            f"{examples(paths)} holds no taxon constraints. Give GO's only_in_taxon.tsv and "
            "never_in_taxon.tsv, or an OBO file that has them; go-basic.obo does not"
        )
    replaced = {one.relation for one in newer}
    for relation in {ONLY_IN, NEVER_IN} - replaced if paths else ():
        log.info(f"{examples(paths)} has no {relation} constraints, so the built-in ones apply")
    unions |= newer_unions
    statements = [one for one in _shipped() if one.relation not in replaced] + newer
    constraints = (
        Constraint(statement.term, statement.relation, resolve_members(statement, unions))
        for statement in statements
    )
    return list(dict.fromkeys(constraints))


@cache
def _shipped() -> list[StatedConstraint]:
    return list(_table_statements(Source(str(SHIPPED / "constraints.tsv.gz"))))


def _constraint_files(paths: Sequence[str]) -> Iterator[Source]:
    """Of a folder, such as a copy of GO's, only the files that can hold constraints."""
    for path in paths:
        sources = list(expand([path]))
        for source in sources:
            name = PurePosixPath(source.member or str(source)).name.lower()
            if not sources[1:] or re.search(r"(only|never)_in.*\.(tsv|csv|txt)|\.obo", name):
                yield source


def read_statements(
    sources: Iterable[Source],
) -> tuple[dict[int, list[str]], list[StatedConstraint]]:
    """The members of each union of taxa, and the constraints as they are written."""
    unions, statements = dict[int, list[str]](), list[StatedConstraint]()
    for source in sources:
        if not is_obo(source):
            statements += _table_statements(source)
            continue
        for line, term, tag, value in obo_tags(source):
            words = re.split(r"\s+|(?<=onlyin):|(?<=neverin):", value)
            if (union := _UNION.fullmatch(term)) and tag == "union_of":
                unions.setdefault(int(union[1]), []).append(words[0])
            elif tag in ("is_a", "relationship", "property_value") and words[1:]:
                relation = _RELATIONS.get(words[0].lower())
                if relation and not term.startswith("NCBITaxon"):
                    statements.append(
                        StatedConstraint(source, line, term, relation, words[1].strip('"'))
                    )
    return unions, statements


def _table_statements(source: Source) -> Iterator[StatedConstraint]:
    table = Table.of(source)
    if table.header("term", "relation", "taxon"):
        for line, (term, relation, taxon) in table.named("term", "relation", "taxon"):
            if relation.lower() not in _RELATIONS:
                raise source.error(line, f"'{relation}' is neither {ONLY_IN} nor {NEVER_IN}")
            yield StatedConstraint(source, line, term, _RELATIONS[relation.lower()], taxon)
        return
    # GO's two tables have the same header, so only their names tell them apart.
    name = PurePosixPath(source.member or str(source)).name.lower()
    relations = [one for one in (ONLY_IN, NEVER_IN) if one.partition("_")[0] in name]
    if len(relations) != 1 or not table.header("defined_class", "taxon"):
        raise InputError(
            f"{source} is not a file of taxon constraints. Give GO's only_in_taxon.tsv or "
            "never_in_taxon.tsv under that name, an OBO file, or a table with the columns term, "
            "relation and taxon"
        )
    for line, (term, taxon) in table.named("defined_class", "taxon"):
        yield StatedConstraint(source, line, term, relations[0], taxon)


def _read_unions(source: Source) -> dict[int, list[str]]:
    rows = Table.of(source).named("union", "members")
    return {int(union): members.split("|") for _, (union, members) in rows}


def resolve_members(statement: StatedConstraint, unions: dict[int, list[str]]) -> tuple[int, ...]:
    """The ids of the statement's taxon or, for a union, of its members; ascending."""
    source, line, term, _, taxon = statement
    if len(term.split()) != 1:
        raise source.error(line, f"'{term}' is not a term's id")
    members, waiting, seen = set[int](), [taxon], set[int]()
    while waiting:
        if not (union := _UNION.fullmatch(text := waiting.pop())):
            members.add(id_at(source, line, text))
        elif (number := int(union[1])) not in unions:
            raise source.error(
                line, f"the members of {text} are not known. Give go-taxon-groupings.obo too"
            )
        elif number not in seen:
            seen.add(number)
            waiting += unions[number]
    return tuple(sorted(members))
