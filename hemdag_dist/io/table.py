"""Delimited text as people save it: any separator, comments, empty rows, a title on top."""

import csv
import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from hemdag_dist.errors import InputError
from hemdag_dist.io.source import LONGEST_LINE, Source

# In order of preference. A space stands for any run of spaces and tabs.
SEPARATORS = ("\t", ";", ",", " ", "|")
COMMENT = ("#", "!")
MISSING = ("", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "null", "NULL", "None", "-")

_RULER = "===="  # NetGO draws one between proteins
_HOLDS_ID = re.compile(r"[A-Za-z]:\d")
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}([.,])\d{3}(?:\1\d{3})*")  # 1,250 is 1250 or 1.25
_DECIMAL = re.compile(r"(?:.*\|)?([-+]?\d+([.,])\d+(?:[eE][-+]?\d+)?) ?%?")
_GUARDED = re.compile(r"'+\s*[=+\-@#!]")
# What a spreadsheet would run, and what our own readers would take for a comment or a guard.
_FORMULA, _MISREAD = re.compile(r"'*\s*[=+\-@#!]|[\t\r]"), re.compile(rf"{_GUARDED.pattern}|[#!]")

Row = tuple[int, list[str]]  # a line's number and its cells

csv.field_size_limit(max(csv.field_size_limit(), LONGEST_LINE))


@dataclass(frozen=True)
class Table:
    """A text file, and the character between its cells."""

    source: Source
    separator: str
    is_text: bool = True  # False for the rows of a data frame, whose numbers are never ambiguous

    @classmethod
    def of(cls, source: Source) -> Table:
        """The file as a table, by the separator that cuts most lines into equally many cells."""
        return next(cls.candidates(source))

    @classmethod
    def candidates(cls, source: Source) -> Iterator[Table]:
        """The file as a table with each separator, the likeliest first."""
        lines = [line for _, line in source.head if not is_comment(line)]
        body = lines[len(lines) // 2 :]  # a title says nothing of the table
        if _has_tabs(body) or (_has_tabs(lines) and not any(map(_is_divided, body))):
            yield cls(source, "\t")
        tables = (cls(source, separator) for separator in SEPARATORS)
        yield from sorted(tables, key=lambda one: -one._evenness(body))

    def _evenness(self, lines: list[str]) -> int:
        widths = Counter(len(self.split(line)) for line in lines)
        return max((count for width, count in widths.items() if width > 1), default=0)

    def split(self, line: str) -> list[str]:
        if self.separator == " ":
            line = line.replace("\t", " ").strip()
        if '"' not in line:
            return [cell.strip() for cell in line.split(self.separator.strip(" ") or None)]
        if self.separator == "\t" and line.count('"') % 2:  # a stray quote, as in 5" end
            return [cell.strip().strip('"') for cell in line.split("\t")]
        cells = next(csv.reader([line], delimiter=self.separator, skipinitialspace=True))
        return [cell.strip() for cell in cells]

    def split_header(self, line: str) -> list[str]:
        """As `split`, for a line that may be a comment, or in HPO's or STRING's older style."""
        if "<tab>" in line:
            return line.lstrip("# ").removeprefix("Format:").strip().split("<tab>")
        if " ## " in line:
            return [cell.strip() for cell in line.strip("# \t,;").split("##")]
        return self.split(line.lstrip("#! "))

    def parse(self, lines: Iterable[tuple[int, str]]) -> Iterator[Row]:
        """The lines as rows of cells, without comments and empty rows."""
        for number, line in lines:
            if not is_comment(line) and any(cells := self.split(line)):
                yield number, cells

    def rows(self, first_line: int = 1) -> Iterator[Row]:
        return self.parse(line for line in self.source.lines() if line[0] >= first_line)

    @cached_property
    def sample(self) -> list[Row]:
        return list(self.parse(self.source.head))

    def header(self, *wanted: str) -> tuple[int, list[str]] | None:
        """The first line, a comment or not, whose `names` include all that are wanted."""
        for number, line in self.source.head[:100]:
            if len(line) < 10_000 and set(wanted) <= set(found := names(self.split_header(line))):
                return number, found
        return None

    def named(self, *wanted: str) -> Iterator[Row]:
        """The cells of these columns, in the rows below their header."""
        header = self.header(*wanted)
        if header is None:
            raise self.source.error(1, f"no header names the columns {', '.join(wanted)}")
        line, found = header
        columns = [found.index(name) for name in wanted]
        for number, cells in self.rows(line + 1):
            cells = self.fit(number, cells, len(found), max(columns) + 1)
            if cells[columns[0]].lower() != wanted[0]:  # joined files repeat their header
                yield number, [cells[column] for column in columns]

    def fit(self, line: int, cells: list[str], width: int, least: int | None = None) -> list[str]:
        """The row at the table's width. Only cells past the `least` needed may be left out."""
        if len(cells) == width:
            return cells
        if len(cells) < (least or width) or any(cells[width:]):
            raise self.ragged(line, cells, width)
        return (cells + [""] * width)[:width]

    def ragged(self, line: int, cells: list[str], width: int) -> InputError:
        shown = quote(cells[width] if len(cells) > width and cells[width] else cells[-1])
        place = "goes on with" if len(cells) > width else "ends with"
        cause = f"it has {len(cells)} cells where the table has {width}, and {place} {shown}"
        return self.source.error(line, cause)

    def number(self, line: int, cell: str, what: str = "score") -> float:
        grouped = self.is_text and _GROUPED.fullmatch(cell)
        if grouped and grouped[1] != self.decimal_mark:
            raise self.source.error(
                line,
                f"the {what} '{cell}' is ambiguous: its '{grouped[1]}' may be a decimal mark or a "
                "thousands separator. Write decimals with a point, and no thousands separators",
            )
        value = to_number(cell)
        if value is None:
            raise self.source.error(line, f"the {what} {quote(cell)} is not a number")
        return value

    @cached_property
    def decimal_mark(self) -> str:
        """A comma, if the first lines have one that separates no thousands, and no point."""
        if not any("," in line for _, line in self.source.head):
            return "."
        found = (_DECIMAL.fullmatch(cell) for _, cells in self.sample for cell in cells[1:])
        marks = {one[2] for one in found if one and not _GROUPED.fullmatch(one[1])}
        return "," if marks == {","} else "."


def _has_tabs(lines: list[str]) -> bool:
    """Whether tabs divide these lines, of which some may be an id alone or a note."""
    others = [line for line in lines if "\t" not in line]
    divided = [line for line in others if _is_divided(line)]
    is_most = len(lines) - len(others) >= max(len(divided), 1)
    return is_most and not any(map(_HOLDS_ID.search, divided))


def _is_divided(line: str) -> bool:
    return any(one in line.strip() for one in ";, ")


def quote(cell: str) -> str:
    """A cell as an error message shows it."""
    return repr(cell if len(cell) <= 60 else f"{cell[:57]}...")


def guarded(texts: Iterable[str], for_spreadsheets: bool) -> list[str]:
    """The texts with an apostrophe before a comment's mark, or a formula such as `-P4`.

    `unguarded` takes one off again. So an id that has one there of its own gets another anywhere.
    """
    needs_one = (_FORMULA if for_spreadsheets else _MISREAD).match
    return [f"'{text}" if needs_one(text) else text for text in texts]


def unguarded(ids: Sequence[str]) -> Sequence[str]:
    """The ids without the apostrophe that `guarded` put before them."""
    if "'" not in "".join(ids):
        return ids
    return [id_[1:] if _GUARDED.match(id_) else id_ for id_ in ids]


def refuse_totals(source: Source, line: int, protein: str) -> None:
    """Spreadsheets put such a row below a matrix."""
    if protein.lower() in ("total", "totals", "grand total"):
        raise source.error(line, "a row of totals is not a protein. Remove it")


def is_comment(line: str) -> bool:
    return line.lstrip(' "').startswith((*COMMENT, _RULER))


def names(cells: Iterable[str]) -> list[str]:
    """Header cells in one spelling: `#Gene Ontology IDs` is `gene_ontology_ids`."""
    return [re.sub(r"[\W_]+", "_", cell.lower()).strip("_") for cell in cells]


def to_number(cell: str) -> float | None:
    """NaN for a missing value, and None for text. `0,5` and `50%` are 0.5, and TRUE is 1."""
    if cell in MISSING:
        return math.nan
    if cell.lower() in ("true", "false"):
        return float(cell.lower() == "true")
    try:
        value = float(cell.replace(",", ".").removesuffix("%"))
    except ValueError:
        return None
    return None if "_" in cell else value / 100 if cell.endswith("%") else value
