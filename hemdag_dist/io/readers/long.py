"""Streaming a text table. One with a term in each row goes through Arrow, several pieces at once.

Arrow takes a piece only if it is clean. Any other is read line by line, which either tidies it or
names the line at fault.
"""

import re
from collections import Counter, deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from itertools import islice

import numpy as np
import pyarrow as pa
from pyarrow import csv

from hemdag_dist.io.arrow import as_numpy
from hemdag_dist.io.batches import READ, CellBatch, cells_of
from hemdag_dist.io.readers.columns import NO
from hemdag_dist.io.readers.qualifiers import ISOFORM_COLUMN, is_weak_relation, parse_isoform
from hemdag_dist.io.readers.rows import RowReader
from hemdag_dist.io.source import LONGEST_LINE, Source, explained
from hemdag_dist.io.table import COMMENT, MISSING, is_comment, quote

PIECE_BYTES = 2**24
_IDS = pa.dictionary(pa.int32(), pa.string())
# In ids that stand between line ends: an empty one, a comment, or space or a quote at either end.
_UNTIDY = re.compile(rf"\n(?:[\s{''.join(COMMENT)}\"]|(?<=[ \t\xa0\"]\n))")
_GO_IDS = re.compile(r"(?:GO:\d{7}\n?)*+")
_TRUNCATED_END = re.compile(r"[\t ,;|](?:GO:\d{0,6}|(?<=\d{7}.)0\.)\Z")

Piece = tuple[int, int, bytes]  # whole lines: the first one's number, their count, their bytes
# With the rows that were left out, and the arguments for `RowReader.require_one_group`.
Parsed = tuple[CellBatch, Counter[str], list[tuple[int, str, str]]]


def read_text(reader: RowReader) -> Iterator[CellBatch]:
    """The cells of a text table, by the quickest way that its columns allow."""
    body, columns = reader.body, reader.columns
    reader.start()
    is_simple = len(columns.terms) == 1 and not (columns.has_lists or columns.protein_separator)
    is_filtered = (tool := body.tool) and (tool.row_filter or (tool.predicts and not tool.score))
    if is_simple and not is_filtered:
        return _ArrowReader(reader).read()
    return cells_of(reader.read(reader.parse(_read_lines(body.table.source, body.first_line))))


def _read_lines(source: Source, first_line: int) -> Iterator[tuple[int, str]]:
    for number, line in islice(source.lines(keep_ends=True), first_line - 1, None):
        if not line.endswith("\n"):
            _require_complete(source, number, line)
        yield number, line.rstrip("\n")


def _require_complete(source: Source, number: int, last_line: str) -> None:
    """Refuse a last line without a line break if it ends inside a GO id or a score."""
    match = _TRUNCATED_END.search(last_line[-20:])
    if match and re.search(rb"GO:\d{7}", source.start):
        cause = f"the file is truncated after {quote(match[0][1:])}. Copy or create it again"
        raise source.error(number, cause)


@dataclass(frozen=True)
class _ArrowReader:
    """Reads a table with one term in each row through Arrow, several pieces at once."""

    rows: RowReader
    plain_terms: set[str] = field(default_factory=set)  # cells that are one id and nothing else

    def read(self) -> Iterator[CellBatch]:
        source, threads = self.rows.body.table.source, self.rows.request.threads
        # Annotations are filtered as they come, so the pieces are most of their memory.
        size = PIECE_BYTES // (4 if self.rows.request.annotations else 1)
        with explained(source), ThreadPoolExecutor(threads) as pool:
            flying: deque[tuple[Piece, Future[Parsed | None]]] = deque()
            for piece in _pieces(source, self.rows.body.first_line, size):
                flying.append((piece, pool.submit(self._parse, piece)))
                if len(flying) > threads:
                    yield from self._finish(*flying.popleft())
            while flying:
                yield from self._finish(*flying.popleft())

    def _finish(self, piece: Piece, parsing: Future[Parsed | None]) -> Iterator[CellBatch]:
        parsed, rows = parsing.result(), self.rows
        if parsed is None:
            lines = enumerate((line.decode() for line in piece[2].splitlines()), piece[0])
            yield from cells_of(rows.read(rows.parse(lines)))
            return
        cells, left_out, groups = parsed
        for group in groups:
            rows.require_one_group(*group)
        rows.request.rows[READ] += len(cells.values)
        rows.request.skipped.update(left_out)
        if len(cells.values):
            yield cells

    def _parse(self, piece: Piece) -> Parsed | None:
        """None if the piece is not clean."""
        _, n_lines, data = piece
        columns, asides = self.rows.columns, Counter[str]()
        try:
            parsed = self._read_csv(data, asides)
        except pa.ArrowInvalid:
            return None
        # A quote that is never closed swallows the lines after it.
        if not len(parsed) or (b'"' in data and len(parsed) + asides.total() < n_lines):
            return None
        del asides[""]
        scores = None if columns.score is None else parsed[str(columns.score)]
        cells = from_arrow(parsed[str(columns.protein)], parsed[str(columns.terms[0])], scores)
        flags = (text for index in columns.flags for text in _distinct(parsed[str(index)])[0])
        if not self._is_clean(cells) or any(NO.fullmatch(text.strip(' "')) for text in flags):
            return None
        groups = [
            (index, *pair)
            for index in columns.groups
            for pair in _list_distinct_pairs(cells, parsed[str(index)])
        ]
        if self.rows.body.tool and self.rows.body.tool.drops_database:
            proteins = [self.rows.proteins_in(protein)[0] for protein in cells.proteins]
            cells = replace(cells, proteins=proteins)
        if columns.evidence is None and not columns.negations and not self.rows.request.negated:
            return cells, asides, groups
        return self._wanted(parsed, cells, asides), asides, groups

    def _read_csv(self, data: bytes, asides: Counter[str]) -> pa.Table:
        body, columns = self.rows.body, self.rows.columns

        def on_ragged(row: csv.InvalidRow) -> str:
            if is_comment(row.text):
                reason: str | None = self.rows.comment_reason(row.text)
            else:
                reason = self.rows.aside(body.table.split(row.text))
            asides[reason or ""] += 1
            return "error" if reason is None else "skip"

        texts = [columns.protein, *columns.terms, columns.evidence, *columns.qualifiers]
        types = {str(at): _IDS for at in texts if at is not None}
        if columns.score is not None:
            types[str(columns.score)] = pa.float64()
        # A tool's rows may all lack its last, optional columns.
        width = len(body.sample[0][1] if body.tool else body.header)
        if self.rows.reads_isoforms and width > ISOFORM_COLUMN:
            types[str(ISOFORM_COLUMN)] = _IDS
        names = [str(at) for at in range(max(width, *(int(at) + 1 for at in types)))]
        return csv.read_csv(
            pa.py_buffer(data),
            csv.ReadOptions(column_names=names, use_threads=False, block_size=len(data) + 1),
            csv.ParseOptions(
                delimiter=body.table.separator,
                quote_char=body.has_quotes and '"',
                invalid_row_handler=on_ragged,
            ),
            csv.ConvertOptions(
                column_types=types,
                include_columns=list(types),
                null_values=list(MISSING),
                decimal_point=body.table.decimal_mark,
            ),
        )

    def _is_clean(self, cells: CellBatch) -> bool:
        """Whether reading line by line would give the same ids."""
        body, columns = self.rows.body, self.rows.columns
        new = set(cells.terms) - self.plain_terms
        if _UNTIDY.search("\n".join(["", *cells.proteins, *new, ""])):
            return False
        if new & {"Text", body.header[columns.terms[0]], *MISSING}:
            return False
        # The usual ids are told at once, as a piece may hold tens of thousands.
        odd = [] if "GO" in columns.finder.prefixes and _GO_IDS.fullmatch("\n".join(new)) else new
        if any(self.rows.terms_in(cell) != (cell,) for cell in odd):
            return False
        self.plain_terms.update(new)
        return True

    def _wanted(self, parsed: pa.Table, cells: CellBatch, left_out: Counter[str]) -> CellBatch:
        """The rows that their evidence and qualifiers let in. Each distinct cell is tested once."""
        columns = self.rows.columns
        is_negated = np.zeros(len(parsed), bool)
        for at, negation in columns.negations:
            texts, which = _distinct(parsed[str(at)])
            says_not = [bool(negation.fullmatch(text.strip(' "'))) for text in texts]
            is_negated |= np.array(says_not)[which]
        request = self.rows.request
        for index, _ in columns.negations if request.negated and request.applies_qualifiers else ():
            texts, which = _distinct(parsed[str(index)])
            is_negated &= ~np.array(list(map(is_weak_relation, texts)))[which]
        codes, which = [""], np.zeros(len(parsed), np.int32)
        if columns.evidence is not None:
            codes, which = _distinct(parsed[str(columns.evidence)])
        kinds = 2 * which + is_negated
        reasons = [
            self.rows.objection(code.strip(' "'), no) for code in codes for no in (False, True)
        ]
        for reason, count in zip(reasons, np.bincount(kinds).tolist(), strict=False):
            if reason and count:
                left_out[reason] += count
        kept = np.array([reason is None for reason in reasons])[kinds]
        if self.rows.reads_isoforms and str(ISOFORM_COLUMN) in parsed.column_names:
            texts, which = _distinct(parsed[str(ISOFORM_COLUMN)])
            isoforms = list(map(parse_isoform, texts))
            has_isoform = np.array(list(map(bool, isoforms)))[which]
            rows = np.where(has_isoform, len(cells.proteins) + which, cells.rows)
            return _kept(replace(cells, proteins=[*cells.proteins, *isoforms], rows=rows), kept)
        return cells if kept.all() else _kept(cells, kept)


def _kept(cells: CellBatch, kept: np.ndarray) -> CellBatch:
    """Some of the cells, without the ids that only the others have."""
    (proteins, rows), (terms, columns) = (
        np.unique(numbers[kept], return_inverse=True) for numbers in (cells.rows, cells.columns)
    )
    ids = (
        [cells.proteins[at] for at in proteins.tolist()],
        [cells.terms[at] for at in terms.tolist()],
    )
    return CellBatch(*ids, rows, columns, cells.values[kept])


def _distinct(column: pa.ChunkedArray) -> tuple[list[str], np.ndarray]:
    """A dictionary-encoded column's strings, and which of them each row has."""
    whole = column.combine_chunks()
    return whole.dictionary.to_pylist(), as_numpy(whole.indices)


def _list_distinct_pairs(cells: CellBatch, column: pa.ChunkedArray) -> list[tuple[str, str]]:
    """The distinct pairs of a row's protein and its value in a dictionary-encoded column."""
    values, indices = _distinct(column)
    keys = np.unique(cells.rows.astype(np.int64) * len(values) + indices).tolist()
    return [(cells.proteins[key // len(values)], values[key % len(values)].strip()) for key in keys]


def from_arrow(
    proteins: pa.ChunkedArray, terms: pa.ChunkedArray, scores: pa.ChunkedArray | None
) -> CellBatch:
    """A batch from two columns of dictionary-encoded ids, and one of scores or None for ones."""
    (protein_ids, rows), (term_ids, columns) = _distinct(proteins), _distinct(terms)
    if scores is None:
        return CellBatch(protein_ids, term_ids, rows, columns, np.ones(len(rows)))
    values = as_numpy(scores.combine_chunks())
    return CellBatch(protein_ids, term_ids, rows, columns, values)


def _pieces(source: Source, first_line: int, size: int) -> Iterator[Piece]:
    """The file from `first_line` on."""
    line = 1
    with source.open() as file:
        while piece := file.read(size):
            rest = file.readline(LONGEST_LINE)
            if len(rest) == LONGEST_LINE:
                raise source.too_long(line + piece.count(b"\n"))
            piece += rest
            if line == 1:
                piece = piece.removeprefix(b"\xef\xbb\xbf")
            if line < first_line:
                *above, piece = re.split(rb"\r\n|\n|\r", piece, maxsplit=first_line - line)
                line += len(above)
            n_ends = int(np.count_nonzero(np.frombuffer(piece, np.uint8) == ord("\n")))
            if not piece.endswith(b"\n"):
                _require_complete(source, line + n_ends, piece[-20:].decode(errors="replace"))
            if piece and not piece.isspace():
                yield line, n_ends + (not piece.endswith(b"\n")), piece
            line += n_ends
