"""Protein sequences from FASTA files.

Ids stay in memory. Residues go to a scratch file, from which any worker reads its block.
"""

import hashlib
import logging
import re
from array import array
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import IO, NamedTuple

import fsspec
import numpy as np
from numpy.typing import NDArray

from hemdag_dist.errors import InputError, RunError, examples
from hemdag_dist.io.source import Source, expand
from hemdag_dist.io.spill import scratch_folder
from hemdag_dist.io.table import quote

NO_TAXON = 0
_ENDINGS = re.compile(r"\.(fasta|fas|fa|faa|fna|pep|aa)(\.(gz|bz2|xz|zip))?$", re.IGNORECASE)
_COMMENTS = (";", "#")
_TAXON = re.compile(r"\b(?:OX|TaxID)=(\d{1,9})\b")  # UniProtKB's and UniRef's
_NOT_A_RESIDUE = re.compile(r"[^A-Za-z*.\-]")
_NUCLEOTIDES = "ACGTUN"
_UNAVAILABLE = "Sequenceunavailable"  # BioMart's words for a transcript without a protein
_SEQUENCE_IN_HEADER = re.compile(r"[A-Z]{20}|[A-Za-z]{40}")
_LOG_MESSAGE = re.compile(r"[A-Z][a-z]{2,15}(\.*| .*)|[a-z]+ [a-z .]+")  # such as `Killed`
_SHORTEST_DNA = 20  # a shorter record may be a peptide that happens to have only these letters

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Residues:
    """Sequences in a scratch file. It pickles without them."""

    url: str
    starts: NDArray[np.int64]  # ascending
    stops: NDArray[np.int64]

    def __len__(self) -> int:
        return len(self.starts)

    def read(self, rows: range) -> list[str]:
        starts, stops = (one[rows.start : rows.stop].tolist() for one in (self.starts, self.stops))
        filesystem, path = fsspec.url_to_fs(self.url)
        try:
            text = filesystem.cat_file(path, start=starts[0], end=stops[-1]).decode()
        except FileNotFoundError:
            raise RunError(
                f"cannot see {self.url}. Give --scratch a folder that all workers share"
            ) from None
        return [text[a - starts[0] : b - starts[0]] for a, b in zip(starts, stops, strict=True)]


@dataclass(frozen=True)
class Fasta:
    """The records of FASTA files. A protein's id is the first word of its header."""

    name: str  # for messages
    proteins: list[str]
    taxa: NDArray[np.int64]  # NCBI's ids, or NO_TAXON
    residues: Residues
    digest: str  # of the ids, taxa and sequences, however the files were wrapped or packed
    skipped: Mapping[str, int] = field(default_factory=dict)  # counts of records, by reason

    def take(self, rows: NDArray[np.intp]) -> Fasta:
        """The records of these rows, which must ascend."""
        whole = self.residues
        return Fasta(
            self.name,
            [self.proteins[row] for row in rows.tolist()],
            self.taxa[rows],
            replace(whole, starts=whole.starts[rows], stops=whole.stops[rows]),
            hashlib.sha256(self.digest.encode() + rows.tobytes()).hexdigest(),
            self.skipped,
        )

    def summary(self) -> dict[str, int]:
        n_residues = int((self.residues.stops - self.residues.starts).sum())
        return {"proteins": len(self.proteins), "residues": n_residues, **self.skipped}


class _Record(NamedTuple):
    line: int
    header: str
    letters: str


class _SpooledRecord(NamedTuple):
    """The first record of an id."""

    source: Source
    line: int
    row: int
    sequence_hash: int


def is_fasta(path: str) -> bool:
    """Whether the ending or the first line is FASTA's. A folder or a zip goes by its first file."""
    try:
        if _ENDINGS.search(path) or _ENDINGS.search(str(first := next(expand([path])))):
            return True
        lines = (line.lstrip() for _, line in first.head)
    except InputError:  # a store, a binary file, or a fault that its own reader will name
        return False
    return next((line for line in lines if not line.startswith(_COMMENTS)), "").startswith(">")


@contextmanager
def open_fasta(paths: Sequence[str], scratch: str | None = None) -> Iterator[Fasta]:
    """Read and check every record. Several files go one after another."""
    with scratch_folder(scratch) as folder:
        filesystem, path = fsspec.url_to_fs(url := f"{folder}/residues")
        with filesystem.open(path, "wb") as file:
            spool = _Spool(file)
            for source in expand(paths):
                spool.add(source)
        for change, count in spool.changes.items():
            log.info(f"{count:,} sequences have {change}")
        ends = np.array(spool.ends)
        residues, digest = Residues(url, ends[:-1], ends[1:]), spool.digest.hexdigest()
        proteins, taxa = list(spool.entries), np.array(spool.taxa)
        yield Fasta(examples(paths), proteins, taxa, residues, digest, dict(spool.skipped))


class _Spool:
    """Checks records, and writes their residues end to end."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self.entries: dict[str, _SpooledRecord] = {}
        self.taxa, self.ends = array("q"), array("q", [0])
        self.digest = hashlib.sha256()
        self.changes, self.skipped = Counter[str](), Counter[str]()

    def add(self, source: Source) -> None:
        first, has_protein = None, False
        for record in _records(source):
            if not record.header:
                raise source.error(record.line, "the header has no id")
            sequence = "" if record.letters == _UNAVAILABLE else self._residues(record.letters)
            if not sequence:
                self._skip_empty_record(source, record)
                continue
            if _is_dna(sequence):
                raise _dna_error(source, record)
            first, has_protein = first or record, has_protein or bool(sequence.strip(_NUCLEOTIDES))
            self._add_record(source, record, sequence)
        if first is None:
            raise InputError(
                f"{source} holds no sequences. Each goes on the lines below its header"
            )
        if not has_protein:
            raise _dna_error(source, first)

    def _skip_empty_record(self, source: Source, record: _Record) -> None:
        if not record.letters and _SEQUENCE_IN_HEADER.search(record.header):
            raise source.error(
                record.line,
                f"the sequence is on the header line, {quote(record.header)}. Put a line break "
                "between each header and its sequence",
            )
        self.skipped["without_residues"] += 1

    def _add_record(self, source: Source, record: _Record, sequence: str) -> None:
        protein, match = record.header.split(maxsplit=1)[0], _TAXON.search(record.header)
        taxon = int(match[1]) if match else NO_TAXON
        entry = _SpooledRecord(source, record.line, len(self.taxa), hash(sequence))
        first = self.entries.setdefault(protein, entry)
        if first is entry:
            self.taxa.append(taxon)
            self.ends.append(self.ends[-1] + len(sequence))
            self._file.write(sequence.encode())
            self.digest.update(f">{protein} {taxon}\n{sequence}".encode())
            return
        if first.sequence_hash != entry.sequence_hash:
            suffix = "" if first.source is source else f" of {first.source}"
            raise source.error(
                record.line,
                f"the id {protein} is on line {first.line}{suffix} too, with another sequence. An "
                "id is the first word of a header, and each sequence needs its own",
            )
        self.skipped["repeated_records"] += 1
        if self.taxa[first.row] not in (taxon, NO_TAXON):  # neither taxon's constraints apply
            self.taxa[first.row] = NO_TAXON
            self.digest.update(f">{protein} {NO_TAXON}\n".encode())

    def _residues(self, letters: str) -> str:
        """The letters in capitals, without gaps and stop codons: `*` or, from gffread, `.`."""
        residues = letters.upper().replace("-", "").strip("*.")
        if "-" in letters:
            self.changes["alignment gaps (-), which are left out"] += 1
        if "*" in residues or "." in residues:
            self.changes["a stop (* or .) inside, which is read as an unknown residue"] += 1
        return residues.replace("*", "X").replace(".", "X")


def _records(source: Source) -> Iterator[_Record]:
    _ = source.head  # refuses empty and binary files
    start, header, parts = 0, "", list[str]()
    for number, line in source.lines():
        # A byte order mark stands inside files that were joined with `cat`.
        line = line.strip().removeprefix("\ufeff")
        if line.startswith(">"):
            if start:
                yield _Record(start, header, "".join(parts))
            start, header, parts = number, line[1:].strip(), []
        elif line and not line.startswith(_COMMENTS):
            if not start:
                raise source.error(number, f"FASTA starts with '>' and an id, not {line[:30]!r}")
            parts.append(_parse_sequence_line(source, number, line, parts[-1] if parts else ""))
    if start:
        yield _Record(start, header, "".join(parts))


def _parse_sequence_line(source: Source, number: int, line: str, previous_line: str) -> str:
    """The line without spaces. Text, such as a download's error message, is refused."""
    letters = "".join(line.split())
    if letters == _UNAVAILABLE:
        return letters
    if invalid := _NOT_A_RESIDUE.search(letters):
        if invalid[0] == ">":
            raise source.error(number, "'>' is no amino acid. Start each header on a new line")
        cause = f"{invalid[0]!r} is no amino acid"
    elif len(letters) < len(line) and not _has_equal_groups(line):
        cause = "spaces in a sequence must separate groups of equal length"
    elif _LOG_MESSAGE.fullmatch(line) and (previous_line or line[0]).isupper():
        cause = "it has words where residues are expected"
    else:
        return letters
    raise source.error(
        number,
        f"{cause}, in {quote(line)}. Correct the line or, if a program's message was written into "
        "the file, create or download the file again",
    )


def _has_equal_groups(line: str) -> bool:
    """Whether the groups between spaces are equally long. The last may be shorter."""
    *lengths, last_length = map(len, line.rstrip("*. \t").split() or [""])
    return all(length == lengths[0] >= last_length for length in lengths)


def _is_dna(sequence: str) -> bool:
    """Whether it has all four bases and no other letter, or few others (ambiguity codes)."""
    if len(sequence) < _SHORTEST_DNA:
        return False
    a, c, g, t, u, n = (sequence.count(letter) for letter in _NUCLEOTIDES)
    total, rarest = a + c + g + t + u + n, min(a, c, g, t + u)
    return (rarest > 0 and total == len(sequence)) or (
        total >= 0.9 * len(sequence) and rarest >= 0.05 * len(sequence)
    )


def _dna_error(source: Source, record: _Record) -> InputError:
    return source.error(
        record.line,
        f"{record.header.split()[0]} looks like DNA or RNA. Give the translated proteins, such as "
        "the .faa file of a gene caller",
    )
