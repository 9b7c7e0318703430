"""Side files: lists of ids, a value for each id, maps between ids, and R's saved objects."""

import io
import math
import re
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np

from hemdag_dist.errors import InputError, examples, needs_extra
from hemdag_dist.io.batches import texts
from hemdag_dist.io.source import Source
from hemdag_dist.io.table import Table, names, quote, to_number, unguarded
from hemdag_dist.ontology import Dag

if TYPE_CHECKING:
    from rdata.parser import RObject


def is_r_data(source: Source) -> bool:
    """By name, or by how a workspace or an .rds file begins."""
    is_named = str(source).lower().endswith((".rda", ".rdata", ".rds"))
    return is_named or source.start.startswith((b"RDX2\nX\n", b"RDX3\nX\n", b"X\n\0\0\0"))


def load_object(source: Source, what: str, fits: Callable[[object], bool]) -> Any:
    """The one object of an R file that `fits`."""
    found = {name: one for name, one in load_all(source).items() if fits(one)}
    if len(found) != 1:
        raise InputError(f"{source} must hold one {what}; it holds {', '.join(found) or 'none'}")
    return next(iter(found.values()))


def is_vector(saved: object) -> bool:
    return getattr(saved, "ndim", 0) == 1


def load_vector(source: Source) -> Any:
    return load_object(source, "vector", is_vector)


def load_all(source: Source) -> dict[str, object]:
    """The objects by name, but for those that only R can represent, such as functions."""
    rdata = needs_extra("rdata", "r")
    with source.open() as file, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about classes that it has no constructor for
        try:
            parsed = rdata.parser.parse_file(io.BytesIO(file.read()))
        except _R_ERRORS as error:
            raise InputError(
                f"{source} is damaged, was not saved by R, or holds an object that only R can "
                f"read ({error}). Save the matrix alone, with saveRDS()"
            ) from None
        objects = {}
        for name, saved in _r_objects(parsed.object):
            _forget_axis_titles(saved)
            converter = rdata.conversion.SimpleConverter(default_encoding=parsed.extra.encoding)
            with suppress(*_R_ERRORS):
                objects[name] = converter.convert(saved)
    return objects


_R_ERRORS = (ValueError, TypeError, LookupError, AssertionError, RuntimeError, OSError)


def _r_objects(saved: RObject) -> list[tuple[str, RObject]]:
    """A workspace is a list of named objects, and an .rds file is one object."""
    return _pairs(saved) if saved.info.type.name == "LIST" else [("object", saved)]


def _pairs(link: RObject | None) -> list[tuple[str, RObject]]:
    """The names and values in one of R's linked lists."""
    pairs = []
    while link is not None and link.info.type.name == "LIST" and link.tag is not None:
        symbol = link.tag.referenced_object or link.tag
        pairs.append((symbol.value.value.decode(errors="replace"), link.value[0]))
        link = link.value[1]
    return pairs


def _forget_axis_titles(saved: RObject) -> None:
    # `table()` titles both axes "", and rdata needs distinct titles.
    for name, value in _pairs(saved.attributes):
        if name.lower() == "dimnames":
            value.attributes = None


_HEADERS = {"term", "terms", "protein", "proteins", "id", "ids", "gene", "entry", "entryid", "from"}
_HEADERS |= {"term_id", "protein_id", "gene_id", "go_id"}


def read_ids(path: str, rows_of: Sequence[str] | None = None) -> list[str]:
    """The first cell of each line. R's index vectors number the proteins `rows_of`, from 1."""
    source = Source(path)
    if not is_r_data(source):
        ids = [cells[0] for _, cells in Table.of(source).rows() if cells[0]]
        return list(unguarded(ids[bool(ids and names(ids[:1])[0] in _HEADERS) :]))
    vector = np.asarray(load_vector(source))
    if vector.dtype.kind not in "iuf":
        return texts(vector)
    if rows_of is None or not np.isin(vector, np.arange(len(rows_of)) + 1).all():
        raise InputError(f"{path} holds numbers that are not rows of the matrix of scores")
    return [rows_of[int(number) - 1] for number in vector]


def require_well_formed(unknown_ids: Sequence[str], dag: Dag, origin: str) -> None:
    """Refuse the ids that no release of `dag` can have: its ids have another prefix or length."""
    patterns = set(map(_mask_digits, dag.terms)) if unknown_ids else ()
    if malformed := [term for term in unknown_ids if _mask_digits(term) not in patterns]:
        raise InputError(
            f"{origin}: the ontology has no term {examples(map(quote, malformed))}, and its ids "
            f"have the form of {dag.terms[-1]}. Correct or remove each such entry"
        )


def _mask_digits(term: str) -> str:
    """`GO:0005515` and `go_0016301` both give `GO:0000000`."""
    return re.sub(r"\d", "0", re.sub("[_.]", ":", term.upper()))


def read_values(path: str, what: str) -> dict[str, float]:
    """A number for each id, from two columns: term weights, say, or information accretion."""
    table = Table.of(Source(path))
    has_value = (
        line
        for line, cells in table.sample
        if cells[1:] and cells[1] and to_number(cells[1]) is not None
    )
    has_id = (
        line
        for line, cells in table.sample
        if ":" in cells[0] and cells[0][-1].isdigit() and " " not in cells[0]
    )
    first = min(next(has_value, math.inf), next(has_id, math.inf))
    if first == math.inf:
        raise InputError(f"{path} must have two columns: an id, and its {what}")
    values: dict[str, float] = {}
    for line, cells in table.rows(int(first)):
        key, cell = table.fit(line, cells, 2)
        value = table.number(line, cell, what)
        if not math.isfinite(value):
            raise table.source.error(
                line, f"the {what} of {key} is {quote(cell)}; it must be a number"
            )
        if values.setdefault(key, value) != value:
            raise table.source.error(line, f"{key} has a second, different {what}")
    return values


def read_id_map(path: str, alias_source: str | None = None) -> dict[str, str]:
    """Old id → new id, from two columns or from STRING's aliases (alias → STRING's id).

    An id that leads to several others is left out: it names no one protein.
    """
    table = Table.of(Source(path))
    if table.header("string_protein_id", "alias", "source"):
        rows = (cells for _, cells in table.named("alias", "string_protein_id", "source"))
        pairs = [row[:2] for row in rows if alias_source is None or alias_source in row[2].split()]
    else:
        first = next((line for line, cells in table.sample if all(cells[:2]) and cells[1:]), 1)
        pairs = [table.fit(line, cells, 2) for line, cells in table.rows(first)]
    targets: dict[str, set[str]] = {}
    for old, new in pairs:
        if new:
            targets.setdefault(old, set()).add(new)
    if not targets:
        raise InputError(
            f"{path} maps no ids" + (f" of source {alias_source}" if alias_source else "")
        )
    return {old: new.pop() for old, new in targets.items() if len(new) == 1}
