"""Predictors' text that is more than one table: CAFA submissions and SPROF-GO's reports."""

import re
from collections.abc import Iterator
from itertools import islice, pairwise

import numpy as np

from hemdag_dist.errors import InputError
from hemdag_dist.io.batches import (
    BATCH_CELLS,
    MERGE_ADVICE,
    READ,
    Batch,
    Request,
    RowBatch,
    ScoredTerms,
    cells_of,
)
from hemdag_dist.io.readers.body import Body
from hemdag_dist.io.readers.columns import Columns
from hemdag_dist.io.readers.long import read_text
from hemdag_dist.io.readers.rows import RowReader
from hemdag_dist.io.readers.terms import TermFinder
from hemdag_dist.io.source import Source
from hemdag_dist.io.table import Table, is_comment, quote

# CAFA submissions: AUTHOR … END around the scores (CAFA 3 and 4), or `Text` rows (CAFA 6).

_CAFA_MARK = re.compile(r"AUTHOR[ \t]|[^\s,;]+[\t ,;]Text[\t ,;][01]", re.IGNORECASE)
_KEYWORDS = ("AUTHOR", "MODEL", "KEYWORDS", "ACCURACY", "END")


def is_cafa(source: Source, request: Request) -> bool:
    return not request.columns and any(_CAFA_MARK.match(line) for _, line in source.head)


def cafa_aside(cells: list[str]) -> str | None:
    """Tells CAFA's rows that score no term: "Text" for free text, and "" for the frame."""
    if len(cells) > 1 and ":" in cells[1]:
        return None
    if cells[1:2] == ["Text"]:
        return "Text"
    return "" if cells[0].split(" ")[0].upper() in _KEYWORDS else None


def _require_end(source: Source) -> None:
    """Refuse a submission whose last score is not followed by END."""
    tail = b""
    with source.open() as file:
        while chunk := file.read(2**20):
            tail = (tail + chunk)[-4096:]
    if not re.search(rb"(?im)(^|\r)\W*END\b(?![\s\S]*:\d{7})", tail):
        raise InputError(
            f"{source} has no END after its scores, so it may be cut off. Copy or create it again "
            "or, if it is complete, add the line END"
        )


def read_cafa(source: Source, request: Request) -> Iterator[Batch]:
    if any(line.upper().startswith("AUTHOR") for _, line in source.head):
        _require_end(source)
    table = Table.of(source)
    # The rules allow any white space between the fields.
    scored = [cells for _, cells in Table(source, " ").sample if cafa_aside(cells) is None]
    if table.separator != "\t" and any(len(cells) == 3 for cells in scored):
        table = Table(source, " ")
    rows = [row for row in table.sample if cafa_aside(row[1]) != ""]
    starts = (any(map(request.is_term, cells)) or cafa_aside(cells) for _, cells in rows)
    rows = rows[next((at for at, is_start in enumerate(starts) if is_start), 0) :]
    if not rows:
        raise InputError(f"{source} has no scores")
    finder, keywords = TermFinder.of((cells[:2] for _, cells in rows), request), set[str]()

    def aside(cells: list[str]) -> str | None:
        if (reason := cafa_aside(cells)) == "":
            keywords.add(" ".join(cells).upper().strip())
        return reason

    body = Body(table, finder, ["", "", ""], rows)
    yield from read_text(RowReader(body, Columns(finder, 0, (1,), 2), request, aside))
    lines = keywords.union(line.upper() for _, line in source.head)
    models = {match[1] for line in lines if (match := re.match(r"MODEL\s+(\d+)\s*$", line))}
    if len(models) > 1 and not request.merge:
        raise InputError(f"{source} has MODEL {' and '.join(sorted(models))}. {MERGE_ADVICE}")


# SPROF-GO. Under each protein's id come `MF:`, `BP:` and `CC:`. In the file of top terms, each is
# followed by `term | name | score` lines. In the file of all scores, each is followed by one line
# of scores, for the terms that a block at the top lists in the same way.

_ASPECTS = ("MF:", "BP:", "CC:")


def is_sprof_go(source: Source, request: Request) -> bool:
    lines = [line.strip().upper() for _, line in source.head[:20]]
    return any(above in _ASPECTS and line.startswith("GO:") for above, line in pairwise(lines))


def read_sprof_go(source: Source, request: Request) -> Iterator[Batch]:
    lines = ((at, line.strip()) for at, line in source.lines() if not is_comment(line))
    filled = (line for line in lines if line[1])
    if "|" not in next((line for _, line in source.head if line.strip()[:3].upper() == "GO:"), "|"):
        return _all_scores(Table(source, ";"), filled, request)
    return cells_of(_top_terms(Table(source, "|"), filled, request))


def _top_terms(
    table: Table, lines: Iterator[tuple[int, str]], request: Request
) -> Iterator[ScoredTerms]:
    protein = ""
    for number, line in lines:
        if line.upper() in _ASPECTS:
            continue
        if not line.upper().startswith("GO:"):
            protein = line
            continue
        term, *rest = (cell.strip() for cell in line.split("|"))
        if not (protein and rest):
            raise table.source.error(
                number, f"{quote(line)} is not term | name | score below an id"
            )
        request.rows[READ] += 1
        yield protein, [term], table.number(number, rest[-1])


def _all_scores(
    table: Table, lines: Iterator[tuple[int, str]], request: Request
) -> Iterator[Batch]:
    blocks = _blocks(lines)
    _, _, listed = next(blocks, (0, "", {}))
    terms = {aspect: table.split(line) for aspect, (_, line) in listed.items()}
    columns = [term for some in terms.values() for term in some]

    def scores(start: int, protein: str, found: dict[str, tuple[int, str]]) -> Iterator[float]:
        for aspect, some in terms.items():
            number, line = found.get(aspect, (start, ""))
            cells = table.split(line) if line else []
            if len(cells) != len(some):
                raise table.source.error(
                    number,
                    f"{quote(protein)} has {len(cells):,} scores under {aspect} where the top "
                    f"lists {len(some):,} terms",
                )
            try:
                yield from np.array(cells, float).tolist()
            except ValueError:
                yield from (table.number(number, cell) for cell in cells)

    while some := list(islice(blocks, max(BATCH_CELLS // 4 // max(len(columns), 1), 1))):
        request.rows[READ] += len(some)
        values = np.array([list(scores(*block)) for block in some])
        yield RowBatch([protein for _, protein, _ in some], columns, values)


def _blocks(
    lines: Iterator[tuple[int, str]],
) -> Iterator[tuple[int, str, dict[str, tuple[int, str]]]]:
    """Each title's number and text, with the line that follows each aspect below it."""
    start, title, found = 0, "", dict[str, tuple[int, str]]()
    for number, line in lines:
        if line.upper() in _ASPECTS:
            found[line.upper()] = next(lines, (number, ""))
            if found[line.upper()][1].upper().startswith("GO:"):
                next(lines, None)  # the terms' names
            continue
        if found:
            yield start, title, found
        start, title, found = number, line, {}
    if title:
        yield start, title, found
