"""Where a text table's rows begin, what its header is, and which kind of term ids it holds."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice, zip_longest
from operator import or_

from hemdag_dist.errors import InputError
from hemdag_dist.io.batches import NoTerms, Request
from hemdag_dist.io.readers.terms import BLANKS, PREFIXED_ID, TermFinder, looks_like_an_id
from hemdag_dist.io.readers.tools import Tool, find_tool, matching
from hemdag_dist.io.source import Source
from hemdag_dist.io.table import Row, Table, is_comment, names, to_number

MOST_LINES_AHEAD = 200_000  # searched for terms, if the first lines have none
LONG_ROW = 50  # cells
_USUAL_ID = re.compile(r"(?:GO|HP|DOID):\d", re.IGNORECASE)

# What columns are called, as patterns for their `names`.
_ENDING = "(_?ids?|_?name|_term(_id)?|_accession|_symbol|s)?"
QUERY = f"(query|input|qseq|qacc|qaccver){_ENDING}"
PROTEIN = f"protein{_ENDING}"
GENE = (
    "(protein|prot|gene|entry|target|query|sequence|seq|accession|uniprot|id|symbol|locus|orf)"
    + _ENDING
)
OTHER_ID = (
    "(.*_)?(transcript|mrna|isoform|unigene|peptide|locus_tag|gene|protein|entrez|db_object|probe)"
    f"(_stable)?{_ENDING}"
)
TERM = f"(term|go|hpo|class|label|function){_ENDING}"
OF_TERMS = "(.*_)?(gos?|goids?|goterms?|terms?|hpo|ontology|ec|(db_?)?xrefs?|mf|bp|cc)(_.*)?"
SCORE = f"(score|confidence|probability|prob|prediction|pred|value){_ENDING}"
_NUMBERED_NAME = rf"(v|x|col|column|field|var)_?\d+|(?!go_\d){OF_TERMS}|[a-z_]{{4,}}\d[a-z_]*"
_KNOWN_NAME = re.compile("|".join([QUERY, GENE, OTHER_ID, TERM, OF_TERMS, SCORE]))


@dataclass(frozen=True)
class Body:
    """A table below its title and header."""

    table: Table
    finder: TermFinder
    header: list[str]  # as long as a row; "" where a column has no name
    sample: list[Row]
    tool: Tool | None = None
    n_above: int = 0  # rows without terms between the header and the sample

    @property
    def first_line(self) -> int:
        return self.sample[0][0]

    @property
    def where(self) -> str:
        source = self.table.source
        return f"{source}, line {self.first_line}" if self.table.is_text else str(source)

    @property
    def has_quotes(self) -> bool:
        """Whether quotes can enclose a separator. In a GAF and the like they are only strays."""
        return self.tool is None or self.tool.quotes or self.table.separator != "\t"

    def columns(self) -> list[list[str]]:
        """The sample by column. A short row counts as having empty cells."""
        rows = [cells for _, cells in self.sample if cells != self.header]
        width = len(self.header)
        return [[cells[at] if at < len(cells) else "" for cells in rows] for at in range(width)]


def find_body(source: Source, request: Request, tool_name: str | None = None) -> Body:
    """A row that holds a term is never taken for a title or a header."""
    table, finder = _find_table(source, request)
    rows = table.sample
    if not any(_holds_terms(cells, finder) for _, cells in rows) or finder.prefixes == {"EC"}:
        rows = rows + _rows_ahead(table)
        finder = TermFinder.of((cells for _, cells in rows), request)
    if found := find_tool(table, tool_name):
        tool, line = found
        header = table.split_header(dict(source.head)[line]) if line else []
        below = [row for row in rows if row[0] > line]
        if tool_name or not (header and has_scores_too(tool, header, below)):
            return _tool_body(table, finder, below, tool, line)
    if tool_name:
        raise source.error(source.head[0][0], f"no header names the columns of {tool_name}")
    if not rows:
        raise InputError(f"{source} has no rows")
    return _any_body(table, finder, rows, request)


def _tool_body(table: Table, finder: TermFinder, rows: list[Row], tool: Tool, line: int) -> Body:
    """`line` is that of the header, or 0 for a tool that writes none."""
    is_known = finder.request.knows and any(_holds_terms(cells, finder) for _, cells in rows)
    if not (finder.prefixes or is_known):
        finder = TermFinder(finder.request, [tool.prefix])
    if line:
        text = dict(table.source.head)[line]
        header = table.split_header(text)
        is_longer = all(len(cells) == len(header) + 1 and cells[-1] for _, cells in rows[:20])
        if is_longer and not is_comment(text):
            header = ["", *header]  # R names no column for its row names
    else:
        header = tool.header.split()
        is_data = [tool.is_row(cells) or _holds_terms(cells, finder) for _, cells in rows]
        rows = rows[is_data.index(True) if any(is_data) else 0 :]
    if not rows:
        raise NoTerms(f"{table.source} has a header and no rows")
    return Body(table, finder, header, rows, tool)


def has_scores_too(tool: Tool, header: list[str], rows: list[Row]) -> bool:
    """Whether these are predictions, whose columns are only named as a tool names its own."""
    columns = list(zip_longest(*(cells for _, cells in rows), fillvalue=""))
    named = matching(SCORE, names(header))
    if tool.predicts:  # eggNOG-mapper's own `score` is a bit score
        return not tool.score and any(
            holds_fractions(columns[index]) for index in named if columns[index:]
        )
    is_joined = bool(matching(QUERY, names(header)))  # the numbers then describe hits
    return bool(named) or (not is_joined and any(map(holds_fractions, columns)))


def holds_fractions(cells: Sequence[str]) -> bool:
    """Whether a column's cells are all from 0 to 1, and some are written as 0.5 is."""
    filled = [cell for cell in cells if cell not in BLANKS]
    is_within = all((value := to_number(cell)) is not None and 0 <= value <= 1 for cell in filled)
    return is_within and any(re.fullmatch(r"0?[.,]\d+", cell) for cell in filled)


def _find_table(source: Source, request: Request) -> tuple[Table, TermFinder]:
    """With the separator between the ids and the terms, not the one within a list of terms."""
    tried: list[tuple[Table, TermFinder]] = []
    for table in Table.candidates(source):
        finder = TermFinder.of((cells for _, cells in table.sample), request)
        firsts = [cells[0] for _, cells in table.sample if finder.ids(cells[0])]
        is_glued = any(finder.ids(one) != (one,) for one in firsts)
        has_tabs = table.separator == "\t" and any(cells[1:] for _, cells in table.sample)
        if not is_glued or (has_tabs and not tried):
            return table, finder
        tried.append((table, finder))
    return tried[0]


def _rows_ahead(table: Table) -> list[Row]:
    later = islice(table.source.lines(), table.source.head[-1][0], MOST_LINES_AHEAD)
    return list(islice(table.parse(one for one in later if _USUAL_ID.search(one[1])), 100))


def _holds_terms(cells: list[str], finder: TermFinder) -> bool:
    return sum(map(bool, cells)) > 1 and any(map(finder.ids, cells))


def _any_body(table: Table, finder: TermFinder, rows: list[Row], request: Request) -> Body:
    with_terms = [row for row in rows if _holds_terms(row[1], finder)]
    typical = with_terms or rows[len(rows) // 2 :]
    width = Counter(len(cells) for _, cells in typical).most_common(1)[0][0]
    if width > LONG_ROW:  # a spreadsheet may add thousands of empty cells
        width = max(_n_filled(cells[:width]) for _, cells in rows)
    line, header = _find_header(table, finder, with_terms, width, request)
    below = [row for row in rows if row[0] > line]
    if not below:
        raise table.source.error(line, "it has a header and no rows")
    is_data = [_is_data(cells, width, finder) for _, cells in below]
    if not finder.prefixes and with_terms:  # an id that the ontology lacks is still an id
        at = next(at for at, cell in enumerate(with_terms[0][1]) if finder.ids(cell))
        odd = (
            len(cells) == width and looks_like_an_id(cells[min(at, width - 1)])
            for _, cells in below
        )
        is_data = list(map(or_, is_data, odd, strict=False))
    if not with_terms:  # ids of no known form
        is_data = is_data if any(is_data) else [len(cells) == width for _, cells in below]
    far_cells = (cells[LONG_ROW - 1] for _, cells in with_terms if len(cells) >= LONG_ROW)
    if not line and any(map(finder.ids, far_cells)):
        header = header[:LONG_ROW]  # the rest of a long list of terms needs no columns of its own
    first = is_data.index(True) if any(is_data) else 0
    if below[first][0] > table.source.head[-1][0]:
        first = 0  # the rows in between are not in the sample, and are yet to be counted
    n_above = sum(bool(line) or " " not in cells[0] for _, cells in below[:first])
    return Body(table, finder, header, below[first:], n_above=n_above)


def _is_data(cells: list[str], width: int, finder: TermFinder) -> bool:
    if sum(map(bool, cells)) < 2 or cells == [str(number) for number in range(len(cells))]:
        return False  # a title, or pandas' names for unnamed columns
    has_id = any(map(finder.ids, cells)) or any(map(PREFIXED_ID.fullmatch, cells[1:]))
    return has_id or (len(cells) == width and any(map(_is_number, cells[1:])))


def _is_number(cell: str) -> bool:
    value = to_number(cell)
    return value is not None and not math.isnan(value)


def _find_header(
    table: Table, finder: TermFinder, with_terms: list[Row], width: int, request: Request
) -> tuple[int, list[str]]:
    """Its line and cells; 0 and empty names if there is none. The most known names win."""
    end = with_terms[0][0] if with_terms else math.inf
    first = next((cells for _, cells in with_terms if len(cells) >= width), [])[:width]
    term = next((at for at, cell in enumerate(first) if finder.ids(cell)), None)
    best = (0, 0, [""] * width)
    for number, line in table.source.head[:100]:
        cells = table.split_header(line)
        is_data = _is_data(cells, width, finder)
        if number >= end or (is_data and not with_terms and not is_comment(line)):
            break
        header = None if is_data else _aligned(cells, width, first, term, table.separator)
        if header is None or (term is not None and not _names_terms(header, first, term, table)):
            continue
        n_known = _n_known_names(header, request)
        is_likely = term is not None or _is_above_numbers(number, table, width)
        if n_known or (is_likely and not is_comment(line)):
            best = max(best, (n_known + 1, number, header))
    return best[1:]


def _n_known_names(header: list[str], request: Request) -> int:
    """A name that the user chose counts double."""
    found = names(cell[:100] for cell in header)
    chosen = {name for name in names(request.columns) if not name.isdecimal()}
    return sum(bool(_KNOWN_NAME.fullmatch(one)) + 2 * (one in chosen) for one in found)


def _aligned(
    cells: list[str], width: int, row: list[str], term: int | None, separator: str
) -> list[str] | None:
    """A line's cells as the names of rows such as `row`; None if they cannot be that."""
    n_named = _n_filled(cells)
    if n_named < min(2, width):
        return None
    is_in_place = term is not None and bool(matching(OF_TERMS, names(cells[term : term + 1])))
    if len(cells) == width - 1 and row[-1:] != [""] and not is_in_place:
        return ["", *cells]  # R names no column for its row names
    if n_named <= width <= len(cells):
        return cells[:width]
    if separator != " " and (is_in_place or n_named > width or len(cells) == width - 1):
        return cells[:n_named]
    return cells[:n_named] if is_in_place and n_named < width else None


def _n_filled(cells: list[str]) -> int:
    """The length of a row without its empty cells at the end."""
    return max((at + 1 for at, cell in enumerate(cells) if cell), default=0)


def _names_terms(header: list[str], row: list[str], column: int, table: Table) -> bool:
    """Whether a line has a name above the terms of `row`, not a blank, an odd id or "no terms"."""
    cell = "".join(header[column : column + 1])
    if cell in BLANKS or re.match(r"(?i)no\b|no_|unknown", cell):
        return False
    is_odd = looks_like_an_id(cell) and not re.fullmatch(_NUMBERED_NAME, names([cell[:100]])[0])
    above_numbers = (name for name, value in zip(header, row, strict=False) if _is_number(value))
    if is_odd and not any(name not in BLANKS and not _is_number(name) for name in above_numbers):
        return False
    proteins = {cells[0] for _, cells in table.sample if cells[column : column + 1] == [cell]}
    return len(proteins) <= 1


def _is_above_numbers(line: int, table: Table, width: int) -> bool:
    below = next((cells for number, cells in table.sample if number > line), [])
    return len(below) == width and any(map(_is_number, below[1:]))
