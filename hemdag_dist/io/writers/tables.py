"""Tables of scores, long or wide, as text or Parquet; and CAFA's submissions."""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import IO, TYPE_CHECKING, ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hemdag_dist.errors import InputError, unknown_choice
from hemdag_dist.io.arrow import as_arrow, as_numpy, packed
from hemdag_dist.io.selection import ListedCells, SelectedBlock, Selector
from hemdag_dist.io.table import guarded
from hemdag_dist.io.writers.base import (
    LineWriter,
    Output,
    Submission,
    Writer,
)
from hemdag_dist.kernels.tables import join_lines
from hemdag_dist.ontology import Dag
from hemdag_dist.ontology.dag import from_pairs

if TYPE_CHECKING:
    from hemdag_dist.learning.estimator import Features

Printed = tuple[Sequence[str] | pa.Array, np.ndarray]  # texts, and which of them each cell has

# The values of --extra-columns, and their names in the header.
EXTRA_COLUMNS = {
    "ia": "ia",
    "flat": "flat_score",
    "ancestor": "added_as_ancestor",
    "sources": "sources",
}


@dataclass(frozen=True)
class DelimitedText:
    """Lines of cells, quoted as in CSV. `for_spreadsheets`, none of them can be a formula."""

    axis: Dag
    separator: str
    for_spreadsheets: bool
    names: bool = False  # whether each long line ends in its term's name and namespace

    def cells(self, texts: Iterable[str]) -> list[str]:
        return _quoted(guarded(texts, self.for_spreadsheets), self.separator)

    def line(self, texts: Iterable[str]) -> bytes:
        return (self.separator.join(self.cells(texts)) + "\n").encode()

    def long(
        self, proteins: Sequence[str], cells: ListedCells, scores: Printed | None = None
    ) -> bytes:
        texts, which = scores or _printed(cells.values)
        starts = packed([cell + self.separator for cell in self.cells(proteins)])
        parts = (*starts, *self._terms, *packed(texts), *self._ends)
        return join_lines(parts, cells.rows, cells.columns, which).tobytes()

    def wide(self, proteins: Sequence[str], block: np.ndarray) -> bytes:
        scores = self._texts(pa.array(block.ravel(), from_pandas=True))
        rows = pa.ListArray.from_arrays(np.arange(len(block) + 1) * block.shape[1], scores)
        lines = zip(
            self.cells(proteins), pc.binary_join(rows, self.separator).to_pylist(), strict=True
        )
        return "".join(f"{protein}{self.separator}{row}\n" for protein, row in lines).encode()

    def table(self, table: pa.Table) -> bytes:
        """Any columns; slower than `long`."""
        columns = [self._texts(column.combine_chunks()) for column in table.columns]
        lines = pc.binary_join_element_wise(*columns, self.separator)
        return "\n".join([*lines.to_pylist(), ""]).encode()

    def _texts(self, column: pa.Array) -> pa.Array:
        if not pa.types.is_string(column.type):
            return column.cast(pa.string()).fill_null("")
        distinct = column.dictionary_encode()
        texts = self.cells(distinct.dictionary.to_pylist())
        return pa.array(texts, pa.string()).take(distinct.indices)

    @cached_property
    def _terms(self) -> tuple[np.ndarray, np.ndarray]:
        return packed([cell + self.separator for cell in self.cells(self.axis.terms)])

    @cached_property
    def _ends(self) -> tuple[np.ndarray, np.ndarray]:
        if not self.names:
            return packed(["\n"] * len(self.axis))
        about = zip(self.cells(self.axis.names), self.cells(self.axis.namespaces), strict=True)
        return packed([self.separator.join(["", *both]) + "\n" for both in about])


def spreadsheet_lines(rows: Iterable[Iterable[object]], separator: str) -> Iterator[bytes]:
    """Lines for a spreadsheet from rows of texts and numbers; None is an empty cell."""
    for row in rows:
        texts = (
            guarded([cell], True)[0] if isinstance(cell, str) else "" if cell is None else str(cell)
            for cell in row
        )
        yield (separator.join(_quoted(texts, separator)) + "\n").encode()


def _quoted(texts: Iterable[str], separator: str) -> list[str]:
    needs_quotes = re.compile(f'[{separator}"\r\n]').search
    return ['"' + text.replace('"', '""') + '"' if needs_quotes(text) else text for text in texts]


def _printed(values: np.ndarray) -> Printed:
    """The shortest texts that read back as these values. Repeated ones are printed once."""
    sample = values[:: len(values) // 8192 + 1]
    if 2 * len(np.unique(sample)) >= len(sample):
        return as_arrow(values).cast(pa.large_string()), np.arange(len(values), dtype=np.int32)
    distinct = as_arrow(values).dictionary_encode()
    return distinct.dictionary.cast(pa.large_string()), as_numpy(distinct.indices).copy()


class TableWriter[Part](Writer[Part]):
    """A table with scores: a row for each protein and term or, if wide, for each protein."""

    flags = ("--wide", "--names", "--extra-columns")
    has_scores = True

    def __init__(self, output: Output, axis: Dag, dag: Dag, keep_zeros: bool) -> None:
        super().__init__(output, axis, dag, keep_zeros)
        self._ia = _information_accretion(output, axis, dag)

    @classmethod
    def check(cls, output: Output) -> None:
        super().check(output)
        if output.wide and (output.names or output.extra_columns):
            raise InputError("a wide table has no room for --names or --extra-columns")
        for name in output.extra_columns:
            if name not in EXTRA_COLUMNS:
                raise unknown_choice("column", name, EXTRA_COLUMNS)
        if "ia" in output.extra_columns and (output.ia is None) == (output.ia_from is None):
            raise InputError("the column ia needs one of --ia and --ia-from")

    def column_names(self) -> list[str]:
        if self.output.wide:
            return ["protein", *self.axis.terms[self.selector.is_kept]]
        extra = [EXTRA_COLUMNS[name] for name in self.output.extra_columns]
        return ["protein", "term", "score", *["name", "namespace"] * self.output.names, *extra]

    def long_table(self, block: SelectedBlock) -> pa.Table:
        rows, columns, scores = block.cells
        about = [self.axis.terms, *[self.axis.names, self.axis.namespaces] * self.output.names]
        term, *names = (pa.array(texts, pa.string()).take(columns) for texts in about)
        extra = [self._extra_column(name, block) for name in self.output.extra_columns]
        protein = pa.array(block.proteins, pa.string()).take(rows)
        return pa.table([protein, term, scores, *names, *extra], self.column_names())

    def _extra_column(self, name: str, block: SelectedBlock) -> pa.Array:
        if name == "ia":
            return pa.array(self._ia[block.cells.columns], from_pandas=True)
        if name == "flat":
            return pa.array(block.selector.rounded(block.flat_scores), from_pandas=True)
        if name == "ancestor":
            return pa.array(block.is_added())
        named = [pc.if_else(has, f"{source}|", "") for source, has in block.support().items()]
        return pc.utf8_rtrim(pc.binary_join_element_wise(*named, ""), "|")


def _information_accretion(output: Output, axis: Dag, dag: Dag) -> np.ndarray:
    """For each term of the axis, if that column is asked for."""
    if "ia" not in output.extra_columns:
        return np.empty(0)
    from hemdag_dist.evaluation.truth import ia_by_term
    from hemdag_dist.io.lookups import read_values
    from hemdag_dist.io.truth import TruthSource, load_accretion

    if output.ia_from is not None:
        ia = load_accretion(TruthSource(output.ia_from), dag)
    elif isinstance(output.ia, str):
        ia = ia_by_term(dag, read_values(output.ia, "information accretion"), output.ia)
    else:
        ia = ia_by_term(dag, output.ia or {}, "--ia")
    return ia[[dag.index[term] for term in axis.terms]]


class TsvWriter(TableWriter[bytes], LineWriter):
    """Tab-separated. Just protein, term and score have no header, as CAFA's tools expect."""

    title, separator = "a table", "\t"
    endings: ClassVar[tuple[str, ...]] = ("tsv", "txt")

    @cached_property
    def _text(self) -> DelimitedText:
        output = self.output
        has_header = self.separator == "," or output.wide or output.names or output.extra_columns
        return DelimitedText(self.axis, self.separator, bool(has_header), output.names)

    def header(self) -> bytes:
        return self._text.line(self.column_names()) if self._text.for_spreadsheets else b""

    def lines(self, block: SelectedBlock) -> bytes:
        if self.output.wide:
            return self._text.wide(block.proteins, block.matrix())
        if self.output.extra_columns:
            return self._text.table(self.long_table(block))
        return self._text.long(block.proteins, block.cells)


class CsvWriter(TsvWriter):
    """Comma-separated, and always with a header."""

    endings, other_endings, separator = ("csv",), ("txt",), ","


GROUP_BYTES = 2**26  # a row group has metadata for every column, so small ones bloat a wide file


class ParquetTableWriter(TableWriter[pa.Table]):
    """Parquet with the columns of the CSV, typed."""

    title, endings = "Parquet", ("parquet",)

    def encode(self, block: SelectedBlock) -> pa.Table:
        if not self.output.wide:
            return self.long_table(block)
        scores = np.ascontiguousarray(block.matrix().T)
        return pa.table([pa.array(block.proteins, pa.string()), *scores], self.column_names())

    @contextmanager
    def appending(
        self, file: IO[bytes], counts: Counter[str]
    ) -> Iterator[Callable[[pa.Table], object]]:
        from pyarrow.parquet import ParquetWriter

        waiting: list[pa.Table] = []
        opened: list[ParquetWriter] = []

        def flush() -> None:
            if not opened:
                repeated = ["protein", "term", "name", "namespace", "sources"]
                about = {"hemdag": json.dumps({"ontology": self.axis.summary()})}
                schema = waiting[0].schema.with_metadata(about if self.axis.relations else {})
                writer = ParquetWriter(file, schema, use_dictionary=repeated)
                opened.append(stack.enter_context(writer))
            opened[0].write_table(pa.concat_tables(waiting))
            waiting.clear()

        def append(table: pa.Table) -> None:
            if sum(one.get_total_buffer_size() for one in waiting) > GROUP_BYTES:
                flush()
            waiting.append(table)

        with ExitStack() as stack:
            yield append
            flush()


CAFA_TERMS, CAFA_DIGITS = 1500, 3


class CafaWriter(LineWriter):
    """A submission. With an author it has the frame and the two decimals of CAFA 3 and 4."""

    title, flags, has_scores = "a CAFA submission", ("--cafa",), True
    not_in_ids: ClassVar[dict[str, str]] = {"a space or a quote": r'[\s"]'}

    def __init__(self, output: Output, axis: Dag, dag: Dag, keep_zeros: bool) -> None:
        self._submission = output.submission or Submission()
        self._text = DelimitedText(axis, "\t", False)
        super().__init__(output, axis, dag, keep_zeros)

    @classmethod
    def check(cls, output: Output) -> None:
        super().check(output)
        if (output.selection.top or 0) > CAFA_TERMS or (output.selection.digits or 0) > CAFA_DIGITS:
            raise InputError(
                f"CAFA allows {CAFA_TERMS:,} terms a protein, and {CAFA_DIGITS} digits"
            )

    def make_selector(self, dag: Dag, keep_zeros: bool) -> Selector:
        asked = self.output.selection
        asked = replace(asked, top=asked.top or CAFA_TERMS)
        if self._submission.author:  # what rounds to 0.00 is not allowed
            return Selector(asked, self.axis, dag, False, floor=0.005000001)
        return Selector(replace(asked, digits=asked.digits or CAFA_DIGITS), self.axis, dag, False)

    def header(self) -> bytes:
        author, model, keywords = vars(self._submission).values()
        lines = f"AUTHOR {author}\nMODEL {model}\nKEYWORDS {', '.join(keywords)}.\n"
        return lines.encode() if author else b""

    def lines(self, block: SelectedBlock) -> bytes:
        return self._text.long(block.proteins, block.cells, self._printed(block.cells.values))

    def footer(self) -> bytes:
        return b"END\n" if self._submission.author else b""

    def _printed(self, values: np.ndarray) -> Printed:
        if self._submission.author:
            # --digits can take a score that is just above the floor down to 0.005.
            hundredths = np.maximum(np.rint(values.astype(np.float64) * 100), 1).astype(np.int32)
            return [f"{one / 100:.2f}" for one in range(101)], hundredths
        if values.min(initial=1) >= 1e-4:  # from here up, no score is printed with an exponent
            return _printed(values)
        distinct, which = np.unique(values, return_inverse=True)
        texts = [np.format_float_positional(one, trim="-") for one in distinct]
        return texts, which.astype(np.int32)


def as_axis(names: Sequence[str]) -> Dag:
    """Features in the place of terms, for the writers of tables."""
    blanks, no_edges = np.full(len(names), "", object), np.empty(0, np.int64)
    return Dag(np.array(names, object), blanks, blanks, from_pairs(no_edges, no_edges, len(names)))


@dataclass(frozen=True)
class PairLines:
    """Sparse features as lines of protein, feature and value."""

    text: DelimitedText

    @classmethod
    def of(cls, names: Sequence[str], separator: str) -> PairLines:
        return cls(DelimitedText(as_axis(names), separator, separator == ","))

    def __call__(self, proteins: Sequence[str], X: Features, is_first: bool) -> bytes:
        """A protein without features has a line of its own, so that it is not lost."""
        from scipy import sparse

        X = sparse.csr_array(X)
        sizes = np.diff(X.indptr)
        cells = ListedCells(
            np.repeat(np.arange(len(sizes)), sizes), X.indices.astype(np.uint32), X.data
        )
        header = [["protein", "feature", "value"]] * is_first
        alone = [[proteins[row], "", ""] for row in np.flatnonzero(sizes == 0).tolist()]
        lines = spreadsheet_lines([*header, *alone], self.text.separator)
        return b"".join(lines) + self.text.long(proteins, cells)
