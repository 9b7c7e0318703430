"""A user's list of terms, by id or by name: a slim, or the terms to exclude."""

import logging
import re
from collections.abc import Iterator, Sequence

import numpy as np

from hemdag_dist.errors import InputError, examples
from hemdag_dist.io.lookups import is_r_data, read_ids, require_well_formed
from hemdag_dist.io.ontologies import is_obo, is_obo_graphs, read_ontology
from hemdag_dist.io.source import Source
from hemdag_dist.io.table import Table, names
from hemdag_dist.ontology import Dag, Resolution, resolve
from hemdag_dist.ontology.ids import knows

_HEADER_WORDS = {"go", "hpo", "term", "terms", "id", "ids", "name", "names", "slim", "list", "x"}

log = logging.getLogger(__name__)


def read_term_list(path: str, dag: Dag) -> np.ndarray:
    """The numbers in `dag` of the terms in a list, or of all terms of an ontology file."""
    source = Source(path)
    if is_r_data(source):
        given = read_ids(path)
    elif is_obo(source) or is_obo_graphs(source):
        return find_terms(read_ontology(path).terms.tolist(), dag, path, is_typed=False)
    elif not (given := list(_terms_by_line(source, dag))):
        raise InputError(f"{path} lists no term of the ontology. Give one id a line")
    return find_terms(given, dag, path)


def find_terms(term_ids: Sequence[str], dag: Dag, origin: str, is_typed: bool = True) -> np.ndarray:
    """The distinct numbers in `dag` of these ids or names.

    Ids that are obsolete or of a later release get a warning. If `is_typed`, any other entry that
    `dag` lacks is a typing error, and is refused.
    """
    by_name = _ids_by_name(dag)
    resolution = resolve(dag, dict.fromkeys(by_name.get(term.lower(), term) for term in term_ids))
    if term_ids and not (resolution.excluded or resolution.obsolete):
        resolution.require_any(dag, origin)
    if is_typed:
        require_well_formed(resolution.unknown, dag, origin)
    warn_of_dropped_ids(resolution, origin)
    return np.unique(resolution.numbers[resolution.numbers >= 0])


def warn_of_dropped_ids(ids: Resolution, origin: str) -> None:
    if lost := [*ids.unknown, *ids.obsolete]:
        log.warning(
            f"{origin}: {len(lost):,} of its ids are obsolete or not in the ontology, and are left "
            f"out: {examples(lost)}"
        )


def _ids_by_name(dag: Dag) -> dict[str, str]:
    return {name.lower(): term for name, term in zip(dag.names, dag.terms, strict=True) if name}


def _terms_by_line(source: Source, dag: Dag) -> Iterator[str]:
    """Of each line, its ids if it has nothing else, or else its first id, or else its name."""
    table, by_name, has_begun = Table.of(source), _ids_by_name(dag), False
    roots = {name.lower() for name in dag.names[dag.is_root]}
    prefixes = {term.partition(":")[0] for term in dag.terms[dag.is_root] if ":" in term}
    # An id, known or not, or a mistyped one: `GO0016301`, `G0:0016301`, `0016301`.
    forms = [rf"{re.escape(prefix)}[\W_]*\d.*" for prefix in prefixes]
    id_pattern = re.compile("|".join([*forms, r"\w*:\w*\d{5}\w*", r"0\d{5,}"]), re.IGNORECASE)
    titles = []  # lines above the first term
    for _, cells in table.rows():
        line = table.separator.join(cells)
        words = re.findall(r"[^\s,;|()\[\]\"']+", re.split(r"\s[#!]", " ".join(cells))[0])
        ids = [word for word in words if knows(dag, word) or id_pattern.fullmatch(word)]
        texts = line, ", ".join(cells), *cells
        named = [text for text in texts if text.lower() in by_name or text in dag.index]
        named.sort(key=lambda name: name.lower() in roots)  # beside another, it is the namespace
        if not (ids or named or has_begun or re.search(r":.*\d$|^\d+$", cells[0])):
            titles.append(line)
            continue
        if not (has_begun or ids):  # in a list of names, a title may be a mistyped name
            yield from (title for title in titles if not _has_header_word(title))
        has_begun = True
        if ids and all(word in ids or ":" in word for word in words):
            yield from words
        else:
            yield [*ids, *named, line][0]


def _has_header_word(line: str) -> bool:
    return not _HEADER_WORDS.isdisjoint(names([line])[0].split("_"))
