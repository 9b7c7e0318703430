"""The general reader: any table with a column of ids and columns whose cells hold term ids."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, cached_property
from itertools import chain

from hemdag_dist.errors import InputError
from hemdag_dist.io.batches import (
    MERGE_ADVICE,
    READ,
    WITHOUT_TERMS,
    Request,
    ScoredTerms,
    require_no_filter,
)
from hemdag_dist.io.readers.body import Body
from hemdag_dist.io.readers.columns import NEGATED_ID, NEGATION, NO, Columns
from hemdag_dist.io.readers.qualifiers import ISOFORM_COLUMN, is_weak_relation, parse_isoform
from hemdag_dist.io.readers.terms import BLANKS, PREFIXED_ID, looks_like_an_id
from hemdag_dist.io.readers.tools import RowFilter
from hemdag_dist.io.table import Row, is_comment, names, quote, to_number

# A term that runs into a protein's id, before a cell of further terms: `GO:0003677g3`.
_TERM_JOINED_TO_ID = re.compile(r"((?:GO|HP):\d{7}(?:\d|[\])]?(?!GO:|HP:)[A-Za-z])[^\t ]*)\t+[^\t]")


@dataclass(frozen=True)
class RowReader:
    """Turns a table's rows into scored terms, and counts each row once in the request."""

    body: Body
    columns: Columns
    request: Request
    # Tells rows that are no part of the table. It gives their reason, or "" not to count them.
    aside: RowFilter = lambda cells: None
    # For each of `columns.groups`, the value that each protein has had so far.
    _groups: dict[int, dict[str, str]] = field(default_factory=dict)

    def start(self) -> None:
        """Check the request against the columns."""
        if self.columns.evidence is None:
            require_no_filter(self.body.table.source, self.request)
        self.request.rows[WITHOUT_TERMS] += self.body.n_above

    def parse(self, lines: Iterable[tuple[int, str]]) -> Iterator[Row]:
        """The lines as rows of cells, without comments and empty rows."""
        split, has_quotes, columns = self.body.table.split, self.body.has_quotes, self.columns
        places = [columns.protein, *columns.terms, columns.score, columns.evidence]
        used = [index for index in (*places, *columns.qualifiers) if index is not None]
        for number, line in lines:
            if is_comment(line):
                if reason := self.comment_reason(line):
                    self.request.skipped[reason] += 1
            elif has_quotes:
                if any(cells := split(line)):
                    yield number, cells
            elif line.strip(' \t,;"'):
                cells = line.split("\t")
                for at in used:
                    if at < len(cells):
                        cells[at] = cells[at].strip(' "')
                yield number, cells

    def comment_reason(self, line: str) -> str:
        """A comment with a term may be a row whose id starts with `#`, so it is counted."""
        finder = self.columns.finder
        return "comment" if finder.prefixes and finder.ids(line) else ""

    def read(self, rows: Iterable[Row]) -> Iterator[ScoredTerms]:
        request, at = self.request, self.columns.protein
        for line, row in rows:
            reason, cells, terms, scores = self._judge(line, row)
            if reason is None:
                request.rows[READ] += 1
                isoform = parse_isoform(cells[ISOFORM_COLUMN]) if self.reads_isoforms else ""
                for protein in self.proteins_in(isoform or cells[at]):
                    yield protein, terms, scores
            elif reason:
                (request.rows if reason == WITHOUT_TERMS else request.skipped)[reason] += 1

    @cached_property
    def reads_isoforms(self) -> bool:
        return bool(
            self.request.applies_qualifiers and self.body.tool and self.body.tool.format == "gaf"
        )

    def _judge(
        self, line: int, row: list[str]
    ) -> tuple[str | None, list[str], Sequence[str], list[float] | float]:
        """Why a row is not read, or None; then its cells at full width, its terms and scores."""
        reason = "" if self._is_header(row) else self.aside(row)
        if reason is not None:
            return reason, row, (), 0
        cells = row if len(row) == len(self.body.header) else self._fit(line, row)
        if reason := self._row_filter(cells):
            return reason, cells, (), 0
        terms, scores = self._scored_terms(line, cells)
        reason = self._objection(line, cells) if terms else self._why_empty(line, row, cells)
        return reason, cells, terms, scores

    def _is_header(self, cells: list[str]) -> bool:
        """Joined files repeat their header."""
        header, at = self.body.header, self.columns.protein
        if len(cells) <= at or cells[at] != header[at] or not header[at]:
            return False
        return cells[: len(header)] == header

    def _fit(self, line: int, cells: list[str]) -> list[str]:
        """At least as long as the header. Only a table without scores may be ragged."""
        body, columns, width = self.body, self.columns, len(self.body.header)
        if len(cells) > width and self._holds_second_row(cells):
            raise self._joined_rows_error(line, cells[width - 1])
        if body.tool and len(cells) < body.tool.least_cells:
            cause = (
                f"it has {len(cells)} cells; {body.tool.format} has {body.tool.least_cells} or more"
            )
            raise body.table.source.error(line, cause)
        if columns.score is not None:
            return body.table.fit(
                line, cells, width, max(columns.protein, *columns.terms, columns.score) + 1
            )
        beyond = [cell for cell in cells[width:] if cell not in BLANKS]
        if beyond and not body.tool and not self._takes(beyond):
            raise body.table.ragged(line, cells, width)
        return cells + [""] * (width - len(cells))

    def _holds_second_row(self, cells: list[str]) -> bool:
        """Whether a row longer than the header is two, whose line break was lost or replaced."""
        tool, columns, width = self.body.tool, self.columns, len(self.body.header)
        has_term = [bool(columns.finder.ids(cell)) for cell in cells]
        if len(cells) < 2 * ((tool and tool.least_cells) or width) - 1 or not any(has_term[width:]):
            return False
        if tool:
            return True
        protein, term = cells[columns.protein], columns.terms[0]
        last = cells[width - 1]  # of the first row
        if term < width - 1 and has_term[width - 1 + term] and not has_term[width - 1]:
            return last not in BLANKS
        # The second row's protein is a cell of its own, or the end of the first row's last cell.
        words = [*cells[width + columns.protein :][:1], last.rpartition(" ")[2].lstrip("-")]
        return any(
            not columns.finder.ids(word)
            and " " not in word
            and (word[:3] == protein[:3] or (word[:1] == protein[:1] and looks_like_an_id(word)))
            for word in words
        )

    def _joined_rows_error(self, line: int, cell: str) -> InputError:
        cause = f"two rows ran together near {quote(cell)}. Put a line break between them"
        return self.body.table.source.error(line, cause)

    def _takes(self, beyond: list[str]) -> bool:
        """Whether cells past the header are more terms or a note, and not a sign of a shift."""
        finder = self.columns.finder
        if self.columns.terms[0] < self.columns.protein and not self.request.columns:
            return False  # they may be more proteins
        if any(to_number(cell) is not None and not finder.ids(cell) for cell in beyond):
            return False
        return len(self.body.header) - 1 in self.columns.terms or not any(self.body.header)

    @cached_property
    def _row_filter(self) -> RowFilter:
        tool = self.body.tool
        if tool is None or tool.row_filter is None:
            return lambda cells: None
        return tool.row_filter(self.body.table, names(self.body.header))

    def _scored_terms(
        self, line: int, cells: list[str]
    ) -> tuple[Sequence[str], list[float] | float]:
        columns, table = self.columns, self.body.table
        texts = [cells[at] for at in columns.terms]
        if self._is_open_ended:
            texts += cells[len(self.body.header) :]
        if columns.has_scored_ids:
            return self._scored_ids(line, [cell for cell in texts if cell not in BLANKS])
        if columns.score is None:
            return self._listed_terms(line, texts) if texts[1:] else self.terms_in(texts[0]), 1.0
        score = cells[columns.score]
        if texts[0] in BLANKS and score in BLANKS:
            return (), 0
        if not texts[0]:
            raise table.source.error(line, "it has no term")
        terms = self.terms_in(texts[0])
        return terms, table.number(line, score) if terms else 0

    def _listed_terms(self, line: int, texts: list[str]) -> Sequence[str]:
        if match := _TERM_JOINED_TO_ID.search("\t".join(texts)):
            raise self._joined_rows_error(line, match[1])
        terms, finder = self.terms_in(texts[0]), self.columns.finder
        search = self.terms_in if self.columns.has_lists and not finder.prefixes else finder.ids
        return list(dict.fromkeys(chain(terms, *map(search, texts[1:]))))

    @cached_property
    def _is_open_ended(self) -> bool:
        """Whether a row's list of terms may run on past the last column."""
        is_last = len(self.body.header) - 1 in self.columns.terms
        if self.request.columns[1:] or self.body.tool:
            return is_last and not self.body.tool
        return is_last or self.columns.evidence is None

    def terms_in(self, cell: str) -> tuple[str, ...]:
        """The ids in a cell of terms. One of no known form is kept, to be reported as unknown."""
        columns, finder = self.columns, self.columns.finder
        if found := finder.ids(cell):
            return found
        if columns.score is not None:
            is_as_typed = not (self.request.knows or self.body.tool)
            return () if not cell or (finder.is_foreign(cell) and not is_as_typed) else (cell,)
        if cell in BLANKS or finder.is_foreign(cell):
            return ()
        if not finder.prefixes:
            return tuple(filter(None, map(str.strip, re.split("[;,|]", cell))))
        is_predicted = self.body.tool and self.body.tool.predicts
        is_single = columns.has_bare_ids and not (columns.has_lists or is_predicted)
        return (cell,) if is_single and looks_like_an_id(cell) and "," not in cell else ()

    def proteins_in(self, cell: str) -> list[str]:
        if separator := self.columns.protein_separator:
            return list(filter(None, map(str.strip, cell.split(separator))))
        drops_database = self.body.tool and self.body.tool.drops_database
        return [cell.partition(":")[2] or cell if drops_database else cell]

    def _scored_ids(self, line: int, cells: list[str]) -> tuple[list[str], list[float]]:
        finder, table, text = self.columns.finder, self.body.table, "\t".join(cells)
        if table.decimal_mark == "." and (plain := finder.plainly_scored(text)):
            with suppress(ValueError):
                return plain[0], list(map(float, plain[1]))
        pairs = finder.scored_ids(text)
        if len(pairs) < max(len(cells), len(PREFIXED_ID.findall(text))):
            for cell in cells:
                if len(finder.scored_ids(cell)) < max(len(finder.ids(cell)), 1):
                    cause = f"{quote(cell)} is not term|score after a protein's id"
                    raise table.source.error(line, cause)
        return [term for term, _ in pairs], [table.number(line, score) for _, score in pairs]

    def _objection(self, line: int, cells: list[str]) -> str | None:
        """Why a row with terms is left out."""
        columns, tool = self.columns, self.body.tool
        if not cells[columns.protein]:
            is_needed = columns.has_scores or len(cells) <= 3 or (tool and tool.header)
            if is_needed and not (tool and self.request.columns):
                raise self.body.table.source.error(line, "it has no protein")
            return "no protein"
        if columns.has_lists:
            self._require_protein(line, cells)
        for index in columns.groups:
            self.require_one_group(index, cells[columns.protein], cells[index])
        for index in columns.flags:
            if NO.fullmatch(cells[index]):
                raise self._flag_error(line, index, cells[index])
        is_negated = False
        for at, negation in columns.negations:
            is_negated = is_negated or bool(negation.fullmatch(cells[at]))
        if len(cells) > len(self.body.header) and not tool:
            is_negated = is_negated or any(map(NEGATION.fullmatch, cells[len(self.body.header) :]))
        if not tool and self._negates_its_term(line, cells):
            is_negated = True
        if is_negated and self.request.negated and self.request.applies_qualifiers:
            is_negated = not any(is_weak_relation(cells[index]) for index, _ in columns.negations)
        evidence = "" if columns.evidence is None else cells[columns.evidence]
        return self.objection(evidence, is_negated)

    def require_one_group(self, index: int, protein: str, value: str) -> None:
        """Refuse a protein that has rows of two predictors or genomes in the column `index`."""
        if value in BLANKS:
            return
        if (first := self._groups.setdefault(index, {}).setdefault(protein, value)) != value:
            raise InputError(
                f"{self.body.table.source}: the protein {protein} has rows with {quote(first)} "
                f"and {quote(value)} in the column {self.body.header[index]}. Split the file by "
                f"that column. For different genomes, give --each. {MERGE_ADVICE}"
            )

    def _flag_error(self, line: int, index: int, cell: str) -> InputError:
        return self.body.table.source.error(
            line,
            f"the column {self.body.header[index] or index + 1} is {quote(cell)}. If this says "
            "that the protein lacks the term, name the column label. For every row to count, give "
            "--columns PROTEIN,TERM or --format term-lists",
        )

    def _negates_its_term(self, line: int, cells: list[str]) -> bool:
        """Whether the row's term has NOT before it, in its cell. In a list that is refused."""
        text = "\t".join([cells[at] for at in self.columns.terms])
        found = ("NOT" in text or "not" in text) and NEGATED_ID.search(text)
        if found and len(set(self.columns.finder.ids(text))) > 1:
            cause = f"{quote(found[0])} stands in a list of terms. Give it a row of its own"
            raise self.body.table.source.error(line, cause)
        return bool(found)

    @cached_property
    def objection(self) -> Callable[[str, bool], str | None]:
        return cache(self.request.objection)

    def _why_empty(self, line: int, row: list[str], cells: list[str]) -> str:
        """Why a row has no terms. One that has them in the wrong place is refused."""
        body, columns = self.body, self.columns
        is_fixed = self.request.columns[1:] or (body.tool and body.tool.header)
        is_shifted = len(row) < len(body.header) and not is_fixed
        if is_shifted and columns.finder.prefixes and any(map(columns.finder.ids, row)):
            raise body.table.ragged(line, row, len(body.header))
        self._require_protein(line, cells)
        cell = cells[columns.terms[0]]
        if body.tool and body.tool.version and not cell:
            raise body.table.source.error(line, "it has no term")
        is_other = not columns.has_lists and columns.finder.is_foreign(cell)
        return "other ontology" if is_other else WITHOUT_TERMS

    def _require_protein(self, line: int, cells: list[str]) -> None:
        finder, cell = self.columns.finder, cells[self.columns.protein]
        if ":" in cell and finder.prefixes and finder.ids(cell):
            cause = f"{quote(cell)} holds a term where a protein's id belongs"
            raise self.body.table.source.error(line, cause)
