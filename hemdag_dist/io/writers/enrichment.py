"""The inputs of enrichment tools: topGO, goatools, clusterProfiler and GSEA."""

import logging
import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from itertools import pairwise
from tempfile import TemporaryFile
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hemdag_dist.io.arrow import packed
from hemdag_dist.io.saving import replacing
from hemdag_dist.io.selection import SelectedBlock
from hemdag_dist.io.table import guarded
from hemdag_dist.io.writers.base import LineWriter, Output, Writer
from hemdag_dist.io.writers.tables import DelimitedText
from hemdag_dist.kernels.tables import join_lines

log = logging.getLogger(__name__)

_BREAKS = {"a tab or a line break": r"[\t\r\n]"}


class TopGoWriter(LineWriter):
    """topGO's gene2GO: a line for each protein that has terms, with its id, a tab and a list."""

    title, separator, not_in_ids = "topGO's gene2GO", ", ", _BREAKS

    def lines(self, block: SelectedBlock) -> bytes:
        lists = zip(guarded(block.proteins, False), term_lists(block, self.separator), strict=True)
        return "".join(f"{protein}\t{terms}\n" for protein, terms in lists if terms).encode()


class GoatoolsWriter(TopGoWriter):
    """goatools' id2gos, which differs from topGO's only in its separator."""

    title, separator = "goatools' association file", ";"


def term_lists(block: SelectedBlock, separator: str) -> list[str]:
    """For each protein, its terms in one text."""
    terms = pa.array(block.selector.axis.terms, pa.string()).take(block.cells.columns)
    starts = np.searchsorted(block.cells.rows, np.arange(len(block.proteins) + 1))
    return pc.binary_join(pa.ListArray.from_arrays(starts, terms), separator).to_pylist()


TermLines = tuple[bytes, np.ndarray]  # a block's lines, and the terms that they use


class Term2GeneWriter(Writer[TermLines]):
    """clusterProfiler's TERM2GENE, and beside it the TERM2NAME of the terms that it uses.

    Its readers ask for no order, so the lines go out protein by protein and nothing is held back.
    """

    title, other_endings, needs_ontology = "TERM2GENE", ("tsv", "txt", "csv"), True
    needs_ancestors = True

    @classmethod
    def side_files(cls, output: Output) -> list[str]:
        """The TERM2NAME file: `a.term2name.tsv`, beside `a.term2gene.tsv` or `a.tsv`."""
        if output.is_stream:
            return []
        folder, slash, name = output.path.rpartition("/")
        other = re.sub("(?i)(?<=term2)gene", lambda g: "NAME" if g[0].isupper() else "name", name)
        if other == name:
            end = len(name) - len(output.ending) - bool(output.ending)
            other = f"{name[:end]}.term2name{name[end:]}"
        return [folder + slash + other]

    @cached_property
    def _text(self) -> DelimitedText:
        is_csv = self.output.ending.startswith("csv")
        return DelimitedText(self.axis, "," if is_csv else "\t", for_spreadsheets=is_csv)

    def encode(self, block: SelectedBlock) -> TermLines:
        text, (rows, columns, _) = self._text, block.cells
        terms = packed([term + text.separator for term in text.cells(self.axis.terms)])
        starts, ends = packed([""] * len(block.proteins)), packed(["\n"] * len(self.axis))
        parts = (*starts, *terms, *packed(text.cells(block.proteins)), *ends)
        lines = join_lines(parts, rows, columns, rows.astype(np.int32)).tobytes()
        return self.compressed(lines), np.flatnonzero(np.bincount(columns))

    @contextmanager
    def appending(
        self, file: IO[bytes], counts: Counter[str]
    ) -> Iterator[Callable[[TermLines], object]]:
        is_used = np.zeros(len(self.axis), np.bool_)

        def append(part: TermLines) -> None:
            file.write(part[0])
            is_used[part[1]] = True

        file.write(self.compressed(self._text.line(["term", "gene"])))
        yield append
        names = DelimitedText(self.axis, self._text.separator, for_spreadsheets=True)
        rows = sorted(zip(self.axis.terms[is_used], self.axis.names[is_used], strict=True))
        for path in self.side_files(self.output):
            with replacing(path) as beside:
                beside.write(self.compressed(b"".join(map(names.line, [("term", "name"), *rows]))))
            log.info(f"TERM2NAME is in {path}")


Members = tuple[list[str], np.ndarray, np.ndarray]  # a block's proteins, and its cells' places


class GmtWriter(Writer[Members]):
    """GSEA's gene sets: a line for each term, with its id, its name and its proteins."""

    title, endings, not_in_ids = "GMT", ("gmt",), _BREAKS
    needs_ancestors = True

    def encode(self, block: SelectedBlock) -> Members:
        return guarded(block.proteins, False), block.cells.rows, block.cells.columns

    @contextmanager
    def appending(
        self, file: IO[bytes], counts: Counter[str]
    ) -> Iterator[Callable[[Members], object]]:
        proteins: list[str] = []

        def append(part: Members) -> None:
            by_term.add(part[2], part[1] + len(proteins))
            proteins.extend(part[0])

        with TemporaryFile() as scratch:
            by_term = PairsByTerm(scratch, len(self.axis))
            yield append
            ids = np.array(proteins, object)
            for terms in by_term.batches():
                lines = (self._line(term, ids[rows].tolist()) for term, rows in terms)
                file.write(self.compressed("".join(lines).encode()))

    def _line(self, term: int, proteins: list[str]) -> str:
        name = " ".join(self.axis.names[term].split()) or "na"
        return "\t".join([self.axis.terms[term], *guarded([name], True), *proteins]) + "\n"


HELD_PAIRS = 2**22  # of 8 bytes


class PairsByTerm:
    """Turns (term, protein) pairs that come by protein into lists by term: an external sort.

    Memory holds about `HELD_PAIRS` pairs and one term's proteins; the rest waits in `scratch`.
    """

    def __init__(self, scratch: IO[bytes], n_terms: int) -> None:
        self._scratch, self._firsts = scratch, np.arange(n_terms + 1) << 32
        self._held: list[np.ndarray] = []
        self._n_held = 0
        self._runs: list[np.ndarray] = []  # for each sorted run, the byte at which each term starts

    def add(self, terms: np.ndarray, proteins: np.ndarray) -> None:
        self._held.append(terms.astype(np.int64) << 32 | proteins)
        self._n_held += len(terms)
        if self._n_held >= HELD_PAIRS:
            self._write_run()

    def batches(self) -> Iterator[list[tuple[int, np.ndarray]]]:
        """Each term that has proteins, with their numbers in rising order; some terms at a time."""
        self._write_run()
        before = sum(run - run[0] for run in self._runs) // 8
        # A pair takes more room as text than it does here.
        cuts = np.flatnonzero(np.diff(before // max(HELD_PAIRS // 8, 1))) + 1
        for first, last in pairwise([0, *cuts.tolist(), len(self._firsts) - 1]):
            pairs = np.concatenate([self._read(run[first], run[last]) for run in self._runs])
            pairs.sort()
            starts = np.searchsorted(pairs, self._firsts[first : last + 1]).tolist()
            spans = enumerate(pairwise(starts), first)
            yield [(term, pairs[a:b] & 0xFFFFFFFF) for term, (a, b) in spans if a < b]

    def _write_run(self) -> None:
        pairs = np.concatenate([np.empty(0, np.int64), *self._held])
        self._held, self._n_held = [], 0
        pairs.sort()
        self._runs.append(self._scratch.tell() + 8 * np.searchsorted(pairs, self._firsts))
        self._scratch.write(pairs.data)

    def _read(self, start: int, stop: int) -> np.ndarray:
        self._scratch.seek(start)
        return np.frombuffer(self._scratch.read(stop - start), np.int64)
