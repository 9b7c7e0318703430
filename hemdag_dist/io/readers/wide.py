"""Wide text tables: a row for each protein and a column for each term, under a header of terms."""

import logging
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np

from hemdag_dist.errors import examples
from hemdag_dist.io.batches import BATCH_CELLS, READ, Batch, Request, RowBatch, require_distinct
from hemdag_dist.io.readers.body import GENE, QUERY
from hemdag_dist.io.readers.terms import PREFIXED_ID
from hemdag_dist.io.readers.tools import find_tool
from hemdag_dist.io.source import Source
from hemdag_dist.io.table import MISSING, Row, Table, names, refuse_totals, to_number

_INDEX_NAME = re.compile("|index|row|n|no|nr|x|unnamed_0")  # of a column of row numbers

log = logging.getLogger(__name__)


def is_wide(source: Source, request: Request) -> bool:
    sample = (table := Table.of(source)).sample
    if request.columns or not sample or find_tool(table):
        return False
    at = _header_at(sample, request)
    header, below = sample[at][1], [cells for _, cells in sample[at + 1 :]]
    terms = [cell for cell in header if request.is_term(cell)]
    others = {cell for cells in below for cell in cells[:50] if cells != header}
    if any(_is_text(cell) and _holds_term(cell, request) for cell in others):
        return False  # a long table, lists of terms, or a transposed matrix
    if len(header) == 3 and _starts_a_long_table(header, below[:3], request):
        return False
    if terms:  # a row of annotations may list several terms too
        return _heads_numbers(header, below, request)
    cells = [cell for cells in below[:3] for cell in cells[1:50]]
    if not any(cells) or any(map(_is_text, cells)):
        return False
    return len([cell for cell in header[1:] if cell]) > 3


def _holds_term(cell: str, request: Request) -> bool:
    return any(map(request.is_term, [cell, *PREFIXED_ID.findall(cell)]))


def _heads_numbers(header: list[str], below: list[list[str]], request: Request) -> bool:
    """Whether a row with terms is a matrix's header, and not the only protein that has terms."""
    if any(
        cell not in MISSING and not (_is_text(cell) or request.is_term(cell)) for cell in header
    ):
        return False
    places = [at for at, cell in enumerate(header) if request.is_term(cell)][:50]
    cells = [cell for row in below for at in places for cell in row[at : at + 1]]
    cells += [row[-1] for row in below if len(row) == len(header) + 1]  # R's header is short
    if any(cell not in MISSING and not _is_text(cell) for cell in cells):
        return True
    is_named = not header[0] or re.fullmatch(f"{QUERY}|{GENE}", names(header[:1])[0])
    return bool(is_named) or (places[0] == 0 and len(places) > 1)


def _starts_a_long_table(first: list[str], below: list[list[str]], request: Request) -> bool:
    """For terms that look like numbers, as FunCat's do."""
    is_repeated = any(cells[0] == first[0] for cells in below)
    return not _is_text(first[2]) and (is_repeated or not request.is_term(first[2]))


def _is_text(cell: str) -> bool:
    return to_number(cell) is None


def _header_at(sample: list[Row], request: Request) -> int:
    """The first row with a term or, for lack of any, the first that is no mere title."""
    with_terms = (
        at for at, (_, cells) in enumerate(sample) if any(map(request.is_term, cells[1:]))
    )
    full = (at for at, (_, cells) in enumerate(sample) if sum(map(bool, cells)) > 1)
    alone = bool(sample[1:]) and request.is_term(sample[0][1][0]) and len(sample[0][1]) == 1
    return 0 if alone else next(with_terms, next(full, 0))


@dataclass(frozen=True)
class _WideHeader:
    """A wide table's header, and which of its columns hold the protein and the scores."""

    header: list[str]  # as long as a row
    protein: int
    scores: list[int] | None  # the columns of the terms; None if they are all but the first

    def of_terms(self, cells: list[str]) -> list[str]:
        return cells[1:] if self.scores is None else [cells[at] for at in self.scores]


def read_wide(source: Source, request: Request) -> Iterator[Batch]:
    table = Table.of(source)
    at = _header_at(table.sample, request)
    if at + 1 >= len(table.sample):
        raise source.error(source.head[-1][0], "it has a header and no rows")
    line, header = table.sample[at]
    layout = _layout(source, line, header, table.sample[at + 1][1], request)
    terms = layout.of_terms(layout.header)
    if not (terms and all(terms)):
        raise source.error(line, "a column has no term in the header")
    require_distinct(f"{source}, line {line}", terms, "column")
    rows = (_row(table, layout, *row) for row in table.rows(line + 1))
    while some := list(islice(rows, max(BATCH_CELLS // len(terms), 1))):
        request.rows[READ] += len(some)
        yield RowBatch([one[0] for one in some], terms, np.array([one[1] for one in some]))


def _layout(
    source: Source, line: int, header: list[str], row: list[str], request: Request
) -> _WideHeader:
    """From the header and the first row. Further columns of text, such as names, are left out."""
    while not header[-1]:
        header, row = header[:-1], row[:-1] if len(row) >= len(header) else row
    if header[0] and len(row) == len(header) + 1 and (row[-1] or request.is_term(header[0])):
        header = ["", *header]  # R names no column for its row names
    pairs = enumerate(zip(header, row, strict=False))
    texts = [at for at, (label, cell) in pairs if _is_text(cell) and not request.is_term(label)]
    is_index = bool(_INDEX_NAME.fullmatch(names(header[:1])[0])) and texts[:1] == [1]
    if request.is_term(header[0]) and not texts:
        raise source.error(line, "no column holds the proteins' ids")
    queries = [index for index in texts if re.fullmatch(QUERY, names([header[index]])[0])]
    protein = texts[0] if is_index or request.is_term(header[0]) else 0
    if queries and not re.fullmatch(f"{QUERY}|{GENE}", names([header[protein]])[0]):
        protein = queries[0]
    if notes := [header[at] for at in texts if at != protein]:
        log.warning(f"{source}: these columns hold text and are left out: {examples(notes)}")
    aside = {protein, *texts, *[0] * is_index}
    scores = [at for at in range(len(header)) if at not in aside]
    return _WideHeader(header, protein, None if aside == {0} else scores)


def _row(table: Table, layout: _WideHeader, line: int, cells: list[str]) -> tuple[str, np.ndarray]:
    cells = table.fit(line, cells, len(layout.header))
    protein, scores = cells[layout.protein], layout.of_terms(cells)
    if not protein:
        raise table.source.error(line, "it has no protein")
    refuse_totals(table.source, line, protein)
    try:
        return protein, np.array(scores, np.float64)
    except ValueError:
        return protein, np.array([table.number(line, cell) for cell in scores])
