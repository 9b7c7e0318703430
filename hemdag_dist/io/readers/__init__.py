"""The formats of scores and annotations: telling which one a file has, and reading it."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

from hemdag_dist.errors import InputError, unknown_choice
from hemdag_dist.io.batches import Batch, Request, require_no_filter
from hemdag_dist.io.readers import annotations, binary, documents, predictors, wide
from hemdag_dist.io.readers.body import find_body
from hemdag_dist.io.readers.columns import find_columns
from hemdag_dist.io.readers.long import read_text
from hemdag_dist.io.readers.rows import RowReader
from hemdag_dist.io.readers.tools import TOOLS, find_tool
from hemdag_dist.io.source import Source
from hemdag_dist.io.table import Table, quote, to_number, unguarded


class Reader(NamedTuple):
    """How a format is recognised and read."""

    recognises: Callable[[Source, Request], bool]
    read: Callable[[Source, Request], Iterator[Batch]]
    may_hold_a_table: bool = False  # and so evidence and NOT rows, which it looks after itself


# In the order in which they are tried. Any other file goes to the general reader of tables.
FORMATS = {
    "rda": Reader(binary.is_rda, binary.read_rda, may_hold_a_table=True),
    "parquet": Reader(binary.is_parquet, binary.read_parquet, may_hold_a_table=True),
    "numpy": Reader(binary.is_numpy, binary.read_numpy),
    "h5ad": Reader(binary.is_h5ad, binary.read_h5ad),
    "interproscan-json": Reader(documents.is_interproscan_json, documents.read_interproscan_json),
    "deepfri-json": Reader(documents.is_deepfri, documents.read_deepfri),
    "interproscan-xml": Reader(documents.is_interproscan_xml, documents.read_interproscan_xml),
    "gff3": Reader(annotations.is_gff3, annotations.read_gff3),
    "sprof-go": Reader(predictors.is_sprof_go, predictors.read_sprof_go),
    "cafa": Reader(predictors.is_cafa, predictors.read_cafa),
    "gmt": Reader(annotations.is_gmt, annotations.read_gmt),
    "wide": Reader(wide.is_wide, wide.read_wide),
}
_BINARY = ("rda", "parquet", "numpy", "h5ad")
_OF_TOOLS = dict.fromkeys(tool.format for tool in TOOLS)
_OF_ANY_TABLE = ("long", "deepgoplus", "pairs", "term-lists")
_SYNONYMS = {
    **dict.fromkeys(["deepgo-se", "deepfri", "netgo"], "long"),
    **dict.fromkeys(["topgo", "goatools", "term2gene", "blast2go"], "term-lists"),
    **{"npy": "numpy", "npz": "numpy", "gff": "gff3", "gtf": "gff3"},
}
ANNOTATION_FORMATS = {"pairs", "term-lists", "gff3", "gmt"}
ANNOTATION_FORMATS |= {tool.format for tool in TOOLS if not tool.predicts}
# Files that are full of term ids, and would pass for tables. By their first line.
_NO_TABLES = {
    r"LOCUS {2,}\S.* (bp|aa)\b": "a GenBank file, which is not read here. Give its GFF3",
    r"ID {3}\S.*;.* (BP|AA)\.": "an EMBL or UniProt flat file. Give its GFF3, or UniProt's TSV",
    r"(//.*\n\s*)+[{\[]": "JSON with comments. Remove them",
    r"format-version:|\[Term\]": "an ontology. Give it with --ontology",
}
_JOINED_ID = re.compile(r"(?m)^.+GO:\d{7}$")


def open_reader(
    source: Source, request: Request, given: str | None = None
) -> tuple[str, Iterator[Batch]]:
    """The format's name, as given or else by the file's content, and the file's batches."""
    for start, what in _NO_TABLES.items():
        if re.match(start, source.start.decode("utf-8-sig", "replace")):
            raise InputError(f"{source} is {what}")
    if _has_fasta_records(source):
        raise InputError(
            f"{source} is a FASTA file, not a table of terms. To annotate its sequences, use "
            "`hemdag predict`. To use terms in its headers, save them as a table"
        )
    name = _format_named(given) if given else _recognised(source, request)
    if name == "interproscan":  # it stands for all of that tool's outputs
        name = _recognised(source, request) or name
    if name not in FORMATS:
        rows = _table_reader(source, request, name)
        return _format_of(rows), _with_checked_ids(source, lambda: read_text(rows))
    reader = FORMATS[name]
    if not reader.may_hold_a_table:
        require_no_filter(source, request)
        if request.negated:
            return name, iter(())
    if name in _BINARY:
        return name, reader.read(source, request)
    return name, _with_checked_ids(source, lambda: reader.read(source, request))


def _has_fasta_records(source: Source) -> bool:
    """Whether a header comes first, and residues follow. A table's ids may start with `>` too."""
    if b"\0" in source.start or b">" not in source.start:
        return False
    lines = [line.strip() for _, line in source.head if not line.startswith(("#", ";"))]
    is_residues = re.compile(r"[A-Za-z][A-Za-z*.\- ]*").fullmatch
    return bool(lines) and lines[0].startswith(">") and any(map(is_residues, lines))


def _format_named(given: str) -> str:
    name = _SYNONYMS.get(given.lower(), given.lower())
    if name not in (*FORMATS, *_OF_TOOLS, *_OF_ANY_TABLE):
        raise unknown_choice("format", given, [*_OF_ANY_TABLE, *_OF_TOOLS, *FORMATS, *_SYNONYMS])
    return name


def _recognised(source: Source, request: Request) -> str | None:
    return next((name for name, one in FORMATS.items() if one.recognises(source, request)), None)


def _table_reader(source: Source, request: Request, name: str | None) -> RowReader:
    body = find_body(source, request, name if name in _OF_TOOLS else None)
    asked = replace(request, annotations=True) if name == "pairs" else request
    columns = find_columns(body, asked, reads_scores=name != "term-lists")
    if columns.score is None or body.tool:
        return RowReader(body, columns, request)
    # A submission's first lines need not show that it is one.
    return RowReader(body, columns, request, predictors.cafa_aside)


def _format_of(rows: RowReader) -> str:
    columns = rows.columns
    if rows.body.tool:
        return rows.body.tool.format
    if columns.has_scored_ids:
        return "deepgoplus"
    if columns.has_scores and not rows.request.annotations:
        return "long"
    return "term-lists" if columns.has_lists else "pairs"


def _with_checked_ids(source: Source, read: Callable[[], Iterator[Batch]]) -> Iterator[Batch]:
    """The batches with `unguarded` ids. A protein's id that holds a GO id is refused."""
    for batch in read():
        if "GO:" in (text := "\n".join(batch.proteins)) and (match := _JOINED_ID.search(text)):
            raise InputError(
                f"{source}: the protein {quote(match[0])} ends in a term, so two rows or cells ran "
                "together. Separate them"
            )
        yield replace(batch, proteins=unguarded(batch.proteins), terms=unguarded(batch.terms))


def find_kind(source: Source, request: Request, given: str | None = None) -> str:
    """What a file holds: "scores", "annotations", "term values" or "id map"."""
    name = _format_named(given) if given else _recognised(source, request)
    if name is None and not request.columns:
        table = Table.of(source)
        if table.header("string_protein_id", "alias"):
            return "id map"
        last = table.sample[-1][1] if table.sample else []
        if len(last) == 2 and request.is_term(last[0]) and _is_fraction(table):
            return "term values"
    if name in (None, "deepgoplus"):
        name, _ = open_reader(source, request, name)
    return "annotations" if name in ANNOTATION_FORMATS else "scores"


def _is_fraction(table: Table) -> bool:
    """Whether the second column holds values, and not the numbers that NCBI gives genes."""
    values = [to_number(cells[-1]) for _, cells in table.sample[-20:]]
    return values[-1] is not None and any(
        value is not None and (value < 2 or value % 1) for value in values
    )


def is_from_a_known_tool(source: Source) -> bool:
    """Whether a file has the layout of a tool that writes terms, even if it shows none."""
    if b"\0" in source.start:
        return False
    is_listed = any(FORMATS[name].recognises(source, Request()) for name in ("gff3", "gmt"))
    return is_listed or find_tool(Table.of(source)) is not None
