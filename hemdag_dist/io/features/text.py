"""Features in text tables: a row for each protein, or a line for each cell."""

import logging
import math
import re
import unicodedata
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import PurePath

import numpy as np
from scipy import sparse

from hemdag_dist.errors import InputError, needs_extra
from hemdag_dist.features.table import FeatureTable, compact, positions
from hemdag_dist.io.features.heading import FEATURE_NAMES, THOUSANDS, Heading, Split
from hemdag_dist.io.source import Source
from hemdag_dist.io.table import Row, Table, names, quote, refuse_totals, to_number, unguarded
from hemdag_dist.learning.estimator import one_above_another, side_by_side, to_dense

log = logging.getLogger(__name__)

LINK_COLUMNS = ("protein1", "protein2", "combined_score")
EXPORT_COLUMNS = ("node1", "node2", "combined_score")  # from STRING's web pages
HIT_WIDTH = 12  # BLAST's and DIAMOND's --outfmt 6
_DOMAIN = re.compile(r"(PF|PS|SM|IPR|cd|TIGR|PTHR|SSF)\d{5,}(\.\d+)?")
_TERM = re.compile(r"[A-Za-z]+[_.]?\d{7}|\w:\w|\d\d/\d\d")


def is_arff(path: str) -> bool:
    """By name, or by its first line that is no comment."""
    source = Source(path)
    if ".arff" in PurePath(str(source).lower()).suffixes[-2:]:
        return True
    with suppress(InputError):  # another reader will say what is wrong
        lines = (line.strip().lower() for _, line in source.head)
        return next((one for one in lines if one[:1] != "%"), "").startswith("@relation")
    return False


def link_columns(table: Table) -> tuple[str, ...] | None:
    return next((one for one in (LINK_COLUMNS, EXPORT_COLUMNS) if table.header(*one)), None)


def looks_like_hits(heading: Heading) -> bool:
    """Whether it has BLAST's twelve columns, which others may follow."""
    if len(heading.header) < HIT_WIDTH or heading.is_numeric(1):
        return False
    is_unnamed = names(heading.header)[HIT_WIDTH - 1] in ("", "bitscore", "bit_score", "bits")
    are_counts = all(cell.isdecimal() for at in range(3, 10) for cell in heading.column(at))
    return is_unnamed and are_counts and all(map(heading.is_numeric, range(2, HIT_WIDTH)))


def holds_features(source: Source) -> bool:
    """Whether a file plainly holds features, and not scores or annotations."""
    if is_arff(source.path):
        return True
    try:
        if source.start.startswith(b"\x89HDF"):
            with source.open() as file, needs_extra("h5py", "hdf5").File(file) as group:
                return "obs" not in group
        heading = Heading.of(Table.of(source))
    except InputError, OSError:
        return False  # the reader of scores will say what is wrong
    is_list = link_columns(heading.table) or looks_like_hits(heading) or _lists_domains(heading)
    return bool(is_list) or _is_table_of_features(heading)


def _lists_domains(heading: Heading) -> bool:
    is_named = names(heading.header)[1] in FEATURE_NAMES
    cells = heading.column(1)
    return len(heading.header) <= 3 and (
        is_named or 2 * sum(map(bool, map(_DOMAIN.fullmatch, cells))) > len(cells)
    )


def _is_table_of_features(heading: Heading) -> bool:
    """No term is in sight, and the numbers do not look like scores."""
    rows = [heading.header, *(cells for _, cells in heading.sample[:50])]
    if len(heading.header) <= 3 or any(_TERM.search(cell) for row in rows for cell in row[1:]):
        return False
    numbers = [to_number(cell) for row in rows[1:] for cell in row[1:]]
    known = [number for number in numbers if number is not None and number == number]
    is_mostly_numbers = 2 * len(known) > len(numbers)
    return is_mostly_numbers and (set(known) <= {0, 1} or not 0 <= min(known) <= max(known) <= 1)


# Sparse features with a line for each cell: domains, STRING's links, and sequence hits.

Cell = tuple[str, str, float]

_TAXON = r"(ncbi_?)?(tax|taxon|taxonomy|organism|species)(_?id)?"
# Numbers that do not grow with the evidence for a feature, which is 0 where it is not listed.
_NO_WEIGHT = re.compile(
    rf"{_TAXON}|(\w+_)?([epq]_?val(ue)?|dist(ance)?|rank|start|end|stop|position)"
)


def looks_like_pairs(heading: Heading) -> bool:
    width, at = len(heading.header), heading.id_column
    if at > 1 or heading.lists_accessions():
        return at == 0
    ids, is_named = heading.column(at), names(heading.header)[1 - at] in FEATURE_NAMES
    if width > 2 and not (width == 3 and heading.is_numeric(2)):
        is_keyed = is_named or (not any(heading.header) and heading.has_accessions(1))
        return is_keyed and len(set(ids)) < len(ids)
    if is_named:
        return True
    if heading.is_numeric(1 - at):
        return False
    return width == 2 or len(set(ids)) < len(ids) or not any(heading.header)


def read_pairs(heading: Heading, split: Split) -> FeatureTable:
    """Protein, feature, and a value that is 1 unless given. A protein alone has no features."""
    source = heading.table.source
    if heading.id_column > 1:
        raise InputError(f"{source}: the first two columns must be the protein and the feature")
    heading.require_certain_header()
    if len(heading.header) == 3 and _NO_WEIGHT.fullmatch(names(heading.header)[2]):
        log.warning(f"{source}: {quote(heading.header[2])} is no weight, so each feature counts 1")
    elif len(heading.header) > 2 and not (_has_values(heading) or heading.lists_accessions()):
        log.info(f"{source} is read as protein-feature pairs; its further columns are ignored")
    return _table(heading.table, _pairs(heading, split))


def _has_values(heading: Heading) -> bool:
    is_number = len(heading.header) == 3 and heading.is_numeric(2)
    return is_number and not _NO_WEIGHT.fullmatch(names(heading.header)[2])


def read_links(table: Table) -> FeatureTable:
    """The weighted adjacency matrix. Links go both ways, and scores up to 1000 become shares."""
    rows = table.named(*link_columns(table) or LINK_COLUMNS)
    cells = ((one, other, _value(table, line, score)) for line, (one, other, score) in rows)
    links = _table(table, cells, is_square=True)
    values = sparse.csr_array(links.values).maximum(links.values.T).tocsr()
    return FeatureTable(links.proteins, links.columns, values / (1000 if values.max() > 1 else 1))


def read_hits(heading: Heading) -> FeatureTable:
    """A query's best bit score for each subject other than itself."""
    table = heading.table
    width = max(len(heading.header), HIT_WIDTH)
    rows = (
        (line, table.fit(line, one, width)[:HIT_WIDTH])
        for line, one in table.rows(heading.sample[0][0])
    )
    cells = (
        (query, "" if subject == query else subject, _value(table, line, rest[-1]))
        for line, (query, subject, *rest) in rows
    )
    return _table(table, cells)


def _pairs(heading: Heading, split: Split) -> Iterator[Cell]:
    table, width, at = heading.table, len(heading.header), heading.id_column
    has_values, is_list = _has_values(heading), heading.lists_accessions()
    for line, cells in table.rows(heading.sample[0][0]):
        if is_list and len(cells) > 2 and all(to_number(one) is None for one in cells[1:] if one):
            cells = [cells[0], ";".join(cells[1:])]
        cells = table.fit(line, cells, 2 if is_list else width, least=1)
        if cells == heading.header:
            continue
        if not any(map(str.isalnum, cells[at])):
            raise table.source.error(line, "it names no protein")
        refuse_totals(table.source, line, cells[at])
        features = split(cells[1 - at])
        value = _value(table, line, cells[2]) if features and has_values else 1.0
        for feature in features or [""]:
            yield cells[at], feature, value


def _value(table: Table, line: int, cell: str) -> float:
    value = table.number(line, cell, "value")
    if not math.fabs(value) < 3e38:
        raise table.source.error(line, f"the value {quote(cell)} is not a finite number")
    if 0 < math.fabs(value) < 1e-45:
        raise table.source.error(
            line,
            f"the value {quote(cell)} would count as 0, as if the feature were absent. If it is an "
            "e-value, give bit scores or no values",
        )
    return value


def _table(table: Table, cells: Iterable[Cell], is_square: bool = False) -> FeatureTable:
    """Ids are sorted, so the order of the lines changes nothing. A repeat keeps the greatest."""
    proteins: dict[str, int] = {}
    features = proteins if is_square else {}
    rows, columns, values = array("i"), array("i"), array("f")
    for protein, feature, value in cells:
        row = proteins.setdefault(protein, len(proteins))
        if feature:
            rows.append(row)
            columns.append(features.setdefault(feature, len(features)))
            values.append(value)
    if not values:
        raise InputError(f"{table.source} lists no features")
    listed, named = unguarded(list(proteins)), unguarded(list(features))
    ids, columns_named = sorted(listed), sorted(named)
    flat = positions(listed, ids)[np.asarray(rows)] * len(features)
    flat += positions(named, columns_named)[np.asarray(columns)]
    order = np.lexsort((-np.asarray(values), flat))
    best = order[np.diff(flat[order], prepend=-1) > 0]
    at = np.divmod(flat[best], len(features))
    matrix = sparse.csr_array((np.asarray(values)[best], at), (len(ids), len(features)))
    return FeatureTable(ids, columns_named, matrix)


# A table with a row for each protein, and a column for each number or category.

MOST_LEVELS = 1000
STRIP = 1024  # rows that are dense at once


def read_wide(heading: Heading, split: Split) -> FeatureTable:
    table, at = heading.table, heading.id_column
    heading.require_certain_header()
    fitted = (
        (line, table.fit(line, cells, len(heading.header)))
        for line, cells in table.rows(heading.sample[0][0])
    )
    rows = (row for row in fitted if row[1] != heading.header)
    # An unnamed column before the ids holds row numbers; one at the end, a stray separator.
    kept = [
        column
        for column, name in enumerate(heading.header)
        if column != at and (name or (column > at and heading.column(column)))
    ]
    columns = [heading.header[column] or f"column{column + 1}" for column in kept]
    chosen = ((line, [cells[at], *(cells[one] for one in kept)]) for line, cells in rows)
    return table_of_cells(table, list(unguarded(columns)), chosen, split)


def table_of_cells(
    table: Table, columns: list[str], rows: Iterable[Row], split: Split
) -> FeatureTable:
    """Features from rows that hold an id, and then a cell for each of the columns."""
    source = table.source
    for name, count in Counter(columns).most_common(1):
        if count > 1:
            raise InputError(f"{source} has {count} columns named '{name}'. Rename them")
    cells = _NumberParser(table, columns, split)
    values = one_above_another(list(cells.strips(iter(rows))))
    numeric = [at for at in range(len(columns)) if at not in cells.texts]
    measured = [columns[at] for at in numeric]
    categories = [cells.category(at, to_dense(values[:, [at]])[:, 0]) for at in sorted(cells.texts)]
    values = side_by_side([values[:, numeric], *(compact(part) for _, part in categories)])
    for name, spelt in zip(measured, names(measured), strict=True):
        if re.fullmatch(_TAXON, spelt):
            log.warning(f"{source}: {name} is read as a number. For a category, use names")
    features = measured + [name for some, _ in categories for name in some]
    return FeatureTable(unguarded(list(cells.lines)), features, compact(values), measured)


class _NumberParser:
    """Parses rows into strips of numbers. A text is NaN there, and is noted here."""

    def __init__(self, table: Table, columns: list[str], split: Split) -> None:
        self.table, self.source, self.columns, self.split = table, table.source, columns, split
        self.has_points = not table.is_text or table.decimal_mark == "."
        self.lines: dict[str, int] = {}
        self.texts: dict[int, dict[int, str]] = defaultdict(dict)  # by column, then by row

    def strips(self, rows: Iterator[Row]) -> Iterator[np.ndarray | sparse.csr_array]:
        while strip := [self._row(*row) for row in islice(rows, STRIP)]:
            yield compact(np.array(strip))

    def _row(self, line: int, cells: list[str]) -> np.ndarray:
        protein, *rest = cells
        if not protein or re.fullmatch(r"-?\d+[.,]\d+", protein):
            raise self.source.error(
                line, f"it must begin with a protein's id, not {quote(protein)}"
            )
        refuse_totals(self.source, line, protein)
        if self.lines.setdefault(protein, line) != line:
            raise self.source.error(
                line,
                f"{protein} is also on line {self.lines[protein]}. A table has one row for a "
                "protein; for protein-feature pairs, give --feature-format pairs",
            )
        try:
            values = np.array(rest, np.float64) if self.has_points else None
        except ValueError:
            values = None
        if values is None:
            values = np.array([self._cell(line, at, cell) for at, cell in enumerate(rest)])
        for at in np.flatnonzero(np.abs(values) > np.finfo(np.float32).max):
            raise self.source.error(line, f"{self.columns[at]} is '{rest[at]}'; it must be finite")
        return values.astype(np.float32)

    def _cell(self, line: int, column: int, cell: str) -> float:
        if cell == "?":
            return np.nan
        if to_number(cell) is not None:
            return self.table.number(line, cell, self.columns[column])
        if THOUSANDS.fullmatch(cell):
            raise self.source.error(line, f"write {quote(cell)} without thousands separators")
        self.texts[column][len(self.lines) - 1] = unicodedata.normalize("NFKC", cell)
        return np.nan

    def category(self, column: int, numbers: np.ndarray) -> tuple[list[str], np.ndarray]:
        """A feature for each value in a column of texts. A cell may list several."""
        name, texts = self.columns[column], self.texts[column]
        row, text = next(iter(texts.items()))
        if not np.isnan(numbers).all():
            raise self.source.error(
                list(self.lines.values())[row],
                f"{name} is {quote(text)}, but other rows hold numbers. Correct it or, if the "
                "column is a category, put a letter before its numbers",
            )
        cells = [(row, one) for row, text in texts.items() for one in self.split(text)]
        levels = sorted({level for _, level in cells})
        _check_levels(f"{self.source}: {name}", levels)
        values = np.zeros((len(numbers), len(levels)), np.float32)
        values[[row for row, _ in cells], positions([level for _, level in cells], levels)] = 1
        return [f"{name}={level}" for level in levels], values


def _check_levels(column: str, levels: list[str]) -> None:
    if len(levels) > MOST_LEVELS:
        raise InputError(
            f"{column} holds {len(levels):,} different texts, such as {quote(levels[0])}, and a "
            f"category takes at most {MOST_LEVELS:,}. Remove it, or give it as pairs"
        )
    spellings: dict[str, str] = {}
    for level in levels:
        if (other := spellings.setdefault(level.casefold().rstrip("."), level)) != level:
            raise InputError(
                f"{column} holds both '{other}' and '{level}'. Spell them alike or, if they "
                "differ in meaning, rename one"
            )
