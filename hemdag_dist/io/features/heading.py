"""The top of a text table of features: its title, its header, and which column holds the ids."""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

from hemdag_dist.errors import InputError
from hemdag_dist.io.table import Row, Table, is_comment, names, quote, to_number

Split = Callable[[str], list[str]]  # a cell into the features that it names

_ENDINGS = ("", "s", "id", "_id", "_name", "_symbol", "_accession")
_PROTEIN = "protein gene id entry accession uniprot orf locus symbol name query"
_FEATURE = "feature domain pfam interpro signature motif family"
PROTEIN_NAMES = {word + ending for word in _PROTEIN.split() for ending in _ENDINGS}
FEATURE_NAMES = {word + ending for word in _FEATURE.split() for ending in _ENDINGS}
MOST_COMPARED = 50  # columns, in telling a header from a row

THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}([,.'’\s]\d{3})+([.,]\d+)?")
_ACCESSION = r"[A-Za-z][A-Za-z0-9]*?[:_]?\d{3}[\w.:]*+|(?:EC:)?\d+(?:\.(?:n?\d+|-)){3}"
_ACCESSIONS = re.compile(rf"(?:(?>{_ACCESSION})(?:[\s,;|]++|$))+")


def split_list(cell: str) -> list[str]:
    """The features in a cell. Names are divided by semicolons; accessions by any separator."""
    parts = re.split(r"[\s,;|]+", cell) if _ACCESSIONS.fullmatch(cell) else cell.split(";")
    return [one for one in map(str.strip, parts) if one not in ("", "-", "NA")]


def keep_whole(cell: str) -> list[str]:
    """A cell as one feature, even if it lists several."""
    return [] if cell in ("", "-", "NA") else [cell]


@dataclass(frozen=True)
class Heading:
    """A table's header and first rows."""

    table: Table
    header: list[str]  # as long as a row; all "" if there is none
    sample: list[Row]  # the first rows below it
    is_guess: bool = False  # whether nothing but its words shows that the header is one

    @classmethod
    def of(cls, table: Table) -> Heading:
        width = _width(table.sample)
        rows = _below_title(table.sample, width)
        if width < 2 or not rows:
            raise InputError(f"{table.source} must have a column of protein ids, and features")
        if not _is_header(rows[0][1], rows[1:], width):
            return cls(table, _commented_header(table, rows[0][0], width), rows)
        if len(rows) == 1:
            raise table.source.error(rows[0][0], "it has a header and no rows")
        # R names no column for its row names.
        header = [""] * (len(rows[0][1]) == width - 1) + rows[0][1]
        is_named = not header[0] or bool(set(names(header)) & (PROTEIN_NAMES | FEATURE_NAMES))
        is_above_ids = _is_words(header[0]) and not any(map(_is_words, _column(rows[1:], 0)))
        is_named = is_named or _counts_up(header[1:])
        is_guess = not (is_named or is_above_ids or _columns_of_numbers(rows[1:], width))
        return cls(table, table.fit(rows[0][0], header, width), rows[1:], is_guess)

    def require_certain_header(self) -> None:
        if self.is_guess:
            raise InputError(
                f"{self.table.source}: cannot tell whether the line that begins "
                f"{quote(self.header[0])} is the header or a protein. Start the file with a header "
                "whose first column is named protein"
            )

    def has_accessions(self, at: int) -> bool:
        """Whether all that this column lists is accessions, such as PF00069."""
        return all(_ACCESSIONS.fullmatch(cell) for cell in self.column(at) if split_list(cell))

    def lists_accessions(self) -> bool:
        """Whether there is no header, and nothing but accessions after the ids."""
        width = max(len(cells) for _, cells in self.sample)
        return not any(self.header) and all(map(self.has_accessions, range(1, width)))

    def column(self, at: int) -> list[str]:
        return _column(self.sample, at)

    def is_numeric(self, at: int) -> bool:
        return _is_numeric(self.column(at))

    @property
    def id_column(self) -> int:
        """The first, unless it is plainly something else and another is named as the ids."""
        found = names(self.header)
        named = [at for at, name in enumerate(found) if name in PROTEIN_NAMES]
        return named[0] if named and (self.is_numeric(0) or found[0] in FEATURE_NAMES) else 0


def _width(rows: list[Row]) -> int:
    """The width of most rows, without the empty columns that stray separators add at the end."""
    widths = Counter(len(cells) for _, cells in rows[len(rows) // 2 :] if len(cells) > 1)
    width = max(widths, key=lambda one: (widths[one], one), default=0)
    full = [cells for _, cells in rows if len(cells) == width]
    return next((at for at in range(width, 0, -1) if any(cells[at - 1] for cells in full)), 0)


def _column(rows: list[Row], at: int) -> list[str]:
    return [cells[at] for _, cells in rows if at < len(cells) and cells[at]]


def _is_numeric(cells: list[str]) -> bool:
    numbers = [cell for cell in cells if to_number(cell) is not None or THOUSANDS.fullmatch(cell)]
    return 2 * len(numbers) > len(cells)


def _below_title(rows: list[Row], width: int) -> list[Row]:
    """Without the lines on top that fill one cell, but for proteins that have no features."""
    for at, (_, cells) in enumerate(rows):
        is_lone_name = width == 2 and len(cells) == 1 and names(cells)[0] in FEATURE_NAMES
        is_full = len(cells) >= width - 1 and any(cells[1:])
        ids = _column(rows[at + 1 :], 0)
        is_protein = len(cells[0]) in map(len, ids) and _has_form_of(cells[0], ids)
        if is_lone_name or is_full or is_protein:
            below = rows[at + 1 : at + 2]
            if not (below and names(below[0][1])[0] in PROTEIN_NAMES):
                return rows[at:]
    return []


def _is_header(cells: list[str], below: list[Row], width: int) -> bool:
    """A line is a header if it has the words of one, or if it is unlike the rows below it."""
    found = names(cells)
    if not cells[0] or found[0] in PROTEIN_NAMES | FEATURE_NAMES or _counts_up(cells[1:]):
        return True
    if not any(cells[1:]) or len(cells) < width - 1:
        return False
    below = [row for row in below if row[1] != cells]  # joined files repeat their header
    compared = range(1, min(len(cells), width, MOST_COMPARED))
    texts = [at for at in compared if to_number(cells[at].strip("?")) is None]
    has_like_cell = any(_is_like(cells[at], _column(below, at)) for at in texts)
    if len(cells) == width - 1:  # R names no column for its row names
        return len(texts) == len(compared) and not has_like_cell
    if found[1] in FEATURE_NAMES and not has_like_cell:
        return True
    numeric = set(_columns_of_numbers(below, width))
    if len(numeric) > 1 and numeric <= set(texts):
        return True
    if has_like_cell or _is_like(cells[0], _column(below, 0)):
        return False
    if numeric & set(texts) or (width > 2 and len(texts) == len(compared)):
        return True
    # `sample 10 20 30`, above ids that are all of one other form.
    forms = {_form(one) for one in _column(below, 0)}
    return len(below) >= 10 and len(forms) == 1 and "0" in min(forms) and _is_words(cells[0])


def _columns_of_numbers(rows: list[Row], width: int) -> list[int]:
    return [at for at in range(1, min(width, MOST_COMPARED)) if _is_numeric(_column(rows, at))]


def _is_like(cell: str, column: list[str]) -> bool:
    return cell in column or _has_form_of(cell, column)


def _has_form_of(cell: str, column: list[str]) -> bool:
    """Whether `cell` is an id of the kind of most in `column`, as `PF00069` is of `PF07714`."""
    first = "".join(split_list(cell)[:1])
    others = ["".join(split_list(cell)[:1]) for cell in column]
    if _is_words(first):  # `geneA` and `geneB`
        alike = (len(first) > 3 and one[:-1] == first[:-1] for one in others)
    else:
        alike = (one == _form(first) for one in map(_form, others))
    return 2 * sum(alike) >= len(column) > 0


def _form(cell: str) -> str:
    """With `a` for each run of letters, and `0` for each run of digits."""
    return re.sub(r"\d+", "0", re.sub(r"[^\W\d_]+", "a", cell))


def _is_words(cell: str) -> bool:
    return not any(map(str.isdigit, cell))


def _counts_up(cells: list[str]) -> bool:
    """Whether these are the names that pandas, R or a spreadsheet give to unnamed columns."""
    first = re.fullmatch(r"(|V|X|col(?:umn)?[ _]?)([012])", "".join(cells[:1]), re.IGNORECASE)
    if first is None or (not first[1] and (len(cells) < 3 or first[2] == "2")):
        return False
    return cells == [f"{first[1]}{int(first[2]) + at}" for at in range(len(cells))]


def _commented_header(table: Table, first_line: int, width: int) -> list[str]:
    above = [line for number, line in table.source.head if number < first_line and is_comment(line)]
    cells = table.split(above[-1].lstrip("#! ")) if above else []
    return cells if len(cells) == width and names(cells)[0] in PROTEIN_NAMES else [""] * width
