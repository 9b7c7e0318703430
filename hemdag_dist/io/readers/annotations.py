"""Annotations whose cells are not columns: GFF3's attributes, and GMT's gene sets."""

import logging
import re
from collections.abc import Iterator
from itertools import dropwhile, islice, takewhile
from urllib.parse import unquote

from hemdag_dist.errors import InputError
from hemdag_dist.io.batches import CODES, READ, WITHOUT_TERMS, Batch, Request, ScoredTerms, cells_of
from hemdag_dist.io.readers.body import MOST_LINES_AHEAD
from hemdag_dist.io.readers.terms import BLANKS, TermFinder, looks_like_an_id
from hemdag_dist.io.source import Source
from hemdag_dist.io.table import Row, Table, is_comment, quote, to_number

log = logging.getLogger(__name__)

# GFF3, and GTF, which differs only in how it writes attributes.

_FEATURE = re.compile(r"([^\t]*\t){3}\d+\t\d+\t[^\t]*\t[-+.?]\t[012.]\t")
_ATTRIBUTE = re.compile(r'(?:^|;)\s*([^=;\s]+)(?:=([^;]*)| +"+([^"]*))')
# RefSeq repeats each term with its evidence, as in `go_function=DNA binding|0003677||IEA`.
_GO_ASPECTS = ("go_function", "go_process", "go_component")
_GO_EVIDENCE = re.compile(r"\|(?:GO:)?(\d{7})\|[^|]*\|([A-Z]+)")
_NO_TERMS = {"id", "parent", "name", "locus_tag", "protein_id", "target", "product", "gene"}


def is_gff3(source: Source, request: Request) -> bool:
    lines = [line for _, line in source.head]
    if any(re.match(r'"?##\s*gff-version', line, re.IGNORECASE) for line in lines[:10]):
        return True
    return any(map(_FEATURE.match, islice((line for line in lines if not is_comment(line)), 10)))


def read_gff3(source: Source, request: Request) -> Iterator[Batch]:
    return cells_of(_gff3_terms(source, request))


def _gff3_terms(source: Source, request: Request) -> Iterator[ScoredTerms]:
    finder = _gff3_finder(source, request)
    elsewhere = TermFinder(request, finder.prefixes or ["GO"])
    bare_gene = None  # the locus tag of the last gene, if it had no terms
    for _, cells in _features(source):
        attributes = _attributes(cells[8])
        terms = dict.fromkeys(
            term
            for key, value in attributes.items()
            if key not in _NO_TERMS and (key == "ontology_term" or ":" in value or "%" in value)
            for one in value.split(",")
            for term in (finder if key == "ontology_term" else elsewhere).ids(unquote(one))
        )
        if cells[2] == "gene":
            bare_gene = None if terms else attributes.get("locus_tag")
        if not terms:
            request.rows[WITHOUT_TERMS] += 1
        elif reason := _drop_by_evidence(terms, attributes, request):
            request.skipped[reason] += 1
        elif protein := unquote(_feature_id(cells, attributes, request, bare_gene)):
            request.rows[READ] += 1
            yield protein, terms, 1.0
        else:
            request.skipped["no protein"] += 1


def _drop_by_evidence(
    terms: dict[str, None], attributes: dict[str, str], request: Request
) -> str | None:
    """Remove the terms whose evidence the request rejects. Returns the reason if none is left."""
    codes: dict[str, list[str]] = {}
    for number, code in _GO_EVIDENCE.findall(",".join(attributes.get(k, "") for k in _GO_ASPECTS)):
        codes.setdefault(f"GO:{number}", []).append(code)
    reasons = {
        term: request.objection(",".join(codes[term]), False) for term in terms.keys() & codes
    }
    rejected = {term: reason for term, reason in reasons.items() if reason}
    for term in rejected:
        del terms[term]
    return None if terms else min(rejected.values())


def _gff3_finder(source: Source, request: Request) -> TermFinder:
    """For the kind of id in the first values of `Ontology_term`."""
    lines = islice(source.lines(), MOST_LINES_AHEAD)
    matches = (re.search(r"(?i)ontology_term[= ]([^;]*)", line) for _, line in lines)
    values = (["", unquote(match[1])] for match in islice(filter(None, matches), 100))
    finder = TermFinder.of(values, request)
    return finder if finder.prefixes or request.knows else TermFinder(request, ["GO"])


def _features(source: Source) -> Iterator[Row]:
    """The rows above the sequences, if there are any."""
    lines = takewhile(lambda one: not one[1].startswith(("##FASTA", ">")), source.lines())
    has_begun = False  # a title or a header may come first
    for number, line in lines:
        if is_comment(line) or not line.strip(" \t,;"):
            continue
        cells = [cell.strip(' "') for cell in line.split("\t")]
        if len(cells) < 9 and (has_begun or "=" in line):
            raise source.error(number, f"it has {len(cells)} cells; GFF3 has 9, between tabs")
        if len(cells) >= 9 and (has_begun := has_begun or bool(to_number(cells[3]))):
            yield number, cells


def _attributes(cell: str) -> dict[str, str]:
    """By their keys in lower case. The values of a repeated key are joined."""
    found: dict[str, str] = {}
    for key, value, quoted in _ATTRIBUTE.findall(cell):
        key, value = key.lower(), (value or quoted).strip('" ')
        found[key] = f"{found[key]},{value}" if key in found else value
    return found


def _feature_id(
    cells: list[str], attributes: dict[str, str], request: Request, bare_gene: str | None
) -> str:
    """The id that the feature's protein has in the FASTA that goes with such a file."""
    if request.columns:
        return _chosen_id(cells, attributes, request.columns[0].lower())
    if cells[2] == "protein_match":  # InterProScan's: the first column names the protein
        return cells[0]
    own, tag, protein = (attributes.get(key, "") for key in ("id", "locus_tag", "protein_id"))
    # Terms that the gene lacks are of one product. `gnl|` marks a copy of the locus tag.
    if tag and (tag != bare_gene or protein.startswith("gnl|")):
        return tag
    if "prodigal" in cells[1].lower() and "partial" in attributes and not protein:
        return f"{cells[0]}_{own.rpartition('_')[2]}"
    # NCBI and Ensembl put the feature's type before an ID: `rna-XM_1`, `gene:ENSG1`.
    inner = [attributes.get(key, "") for key in ("transcript_id", "gene_id")]
    ids = [protein, *(one for one in inner if own.endswith(one)), own, *inner]
    return next(filter(None, ids), attributes.get("parent") or attributes.get("name") or cells[0])


def _chosen_id(cells: list[str], attributes: dict[str, str], column: str) -> str:
    if column in ("1", "seqid"):
        return cells[0]
    if column.isdecimal():
        raise InputError("in GFF3, --columns takes 1 or an attribute, such as Name,Ontology_term")
    return attributes.get(column, "")


# GMT: a line for each term, with a description and then its genes.

_DIGITS = re.compile(r"\d+")
_WEIGHTED = re.compile(r"[^,]+,\d\.\d+(e-\d+)?")  # as in Enrichr's libraries


def is_gmt(source: Source, request: Request) -> bool:
    """Whether the file holds gene sets in GMT.

    By its name, or as a table that starts with distinct terms and is no TERM2GENE or matrix.
    """
    if request.columns or re.search(r"\.gmt(\.\w+)?$", str(source), re.IGNORECASE):
        return not request.columns
    sample = [cells for _, cells in Table.of(source).sample[:50] if len(cells) > 2]
    finder = TermFinder.of((cells[:1] for cells in sample), request)
    rows = list(dropwhile(lambda cells: not finder.ids(cells[0]), sample))
    if not rows or not all(finder.ids(cells[0]) for cells in rows):
        return False
    genes = [cell for cells in rows for cell in cells[2:] if cell]
    is_prose = 2 * sum(" " in cell or cell.upper() in CODES for cell in genes) > len(genes)
    numbers = (to_number(cell) for cell in genes)
    is_scores = all(one is not None and not (one > 1 and one % 1 == 0) for one in numbers)
    is_distinct = len({cells[0] for cells in rows}) == len(rows)
    if is_prose or is_scores or not is_distinct or any(map(finder.ids, genes[:200])):
        return False
    is_ragged = len({sum(map(bool, cells[2:])) for cells in rows}) > 1
    is_described = not all(looks_like_an_id(cells[1]) and ":" not in cells[1] for cells in rows)
    has_no_header = rows == sample
    return is_ragged + is_described + has_no_header >= 2


def read_gmt(source: Source, request: Request) -> Iterator[Batch]:
    has_tabs = any("\t" in line for _, line in source.head)
    return cells_of(_gmt_terms(Table(source, "\t") if has_tabs else Table.of(source), request))


def _first_gene(sample: list[Row], sets: list[list[str]]) -> int:
    """The column where the genes begin. Some files lack the description, or add the set's size."""
    if all(genes[:1] == [str(len(genes) - 1)] for genes in sets):
        return 3
    forms = {_DIGITS.sub("0", gene) for genes in sets for gene in genes} - {"0", *BLANKS}
    n_genes = sum(_DIGITS.sub("0", "".join(cells[1:2])) in forms for _, cells in sample)
    return 1 if 2 * n_genes > len(sample) else 2


def _repeated_words(sets: list[list[str]]) -> Iterator[str]:
    """The few words, unlike the ids beside them, with which all sets begin or end."""
    sets = [genes for genes in sets if genes[1:]]
    for at in (0, -1):
        words = {genes[at] for genes in sets}
        n_ids = sum(looks_like_an_id(genes[~at]) for genes in sets)
        if len(words) <= min(3, n_ids / 3) and not any(map(looks_like_an_id, words)):
            yield from map(quote, sorted(words)[:1])


def _gmt_terms(table: Table, request: Request) -> Iterator[ScoredTerms]:
    finder = TermFinder.of((["", *cells[:2]] for _, cells in table.sample), request)
    sets = [list(filter(None, cells[2:])) for _, cells in table.sample]
    first = _first_gene(table.sample, sets)
    for note in _repeated_words([genes[max(first - 2, 0) :] for genes in sets]):
        log.warning(f"{table.source}: {note} is read as a gene. If it is a note, remove its column")
    is_weighted = all(_WEIGHTED.fullmatch(gene) for genes in sets for gene in genes) and any(sets)
    for line, cells in table.rows():
        if len(cells) < 2 and finder.ids(cells[0]) not in ((), (cells[0],)):
            raise table.source.error(line, f"{quote(cells[0])} has no tabs, which GMT needs")
        # Some name the set in words, and give its id as the description.
        terms = next(filter(None, map(finder.ids, cells[:2])), () if finder.prefixes else cells[:1])
        genes = list(filter(None, cells[first:]))
        if terms and not genes:
            request.skipped["no protein"] += 1
            continue
        request.rows[READ if terms else WITHOUT_TERMS] += 1
        for cell in genes:
            gene, _, weight = (
                cell.rpartition(",") if is_weighted and "," in cell else (cell, "", "")
            )
            yield gene, terms[:1], table.number(line, weight, "weight") if weight else 1.0
