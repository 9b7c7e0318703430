"""What a reader of scores or annotations is asked for, and the batches that it yields."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np
from numpy.typing import ArrayLike

from hemdag_dist.errors import InputError, unknown_choice

BATCH_CELLS = 2**20
READ, WITHOUT_TERMS = "read", "without terms"
MERGE_ADVICE = (
    "For different predictors, give each to `hemdag combine` as a source of its own. For parts of "
    "one table, or to keep each term's greatest score, give --merge"
)
_OBO_ID = re.compile(r"(?:GO|HP|DOID)[:_.]?\d{2,}|[A-Z]{2,10}:\d{5,}", re.IGNORECASE)


@dataclass(frozen=True)
class Request:
    """What a reader is asked for, and where it counts what became of the rows."""

    knows: Callable[[str], bool] | None = None  # whether an id is one of the ontology's
    columns: tuple[str, ...] = ()  # protein, term and score, by name or by number from 1
    annotations: bool = False
    # For --known: a GAF's row is about its isoform, and NOT with a weak relation denies no term.
    applies_qualifiers: bool = False
    evidence: Callable[[str], bool] | None = None  # whether a code is wanted
    threads: int = 1
    skipped: Counter[str] = field(default_factory=Counter)  # rows left out, by reason
    negated: bool = False  # read only the NOT rows, which say that a protein lacks the term
    rows: Counter[str] = field(default_factory=Counter)  # the others: READ or WITHOUT_TERMS
    merge: bool = True  # several files, predictors or genomes may score the same protein

    def is_term(self, cell: str) -> bool:
        return bool(_OBO_ID.fullmatch(cell) or (self.knows and self.knows(cell)))

    def objection(self, evidence: str, is_negated: bool) -> str | None:
        """Why an annotation with this evidence is left out; None if it is wanted."""
        if is_negated != self.negated:
            return "NOT" if is_negated else "positive"
        given = re.split(r"[\s,;|]+", evidence.upper())
        codes = {ECO_CODES.get(one, one) for one in given}
        if self.evidence and any(map(self.evidence, codes.union(given))):
            return None
        if codes == {"ND"}:
            return "ND"
        if self.evidence:
            return "unknown ECO id" if any(map(ECO_ID.fullmatch, codes)) else "other evidence"
        return None


@dataclass(frozen=True)
class CellBatch:
    """Cell i is `values[i]`, for `proteins[rows[i]]` and `terms[columns[i]]`. NaN is unscored."""

    proteins: Sequence[str]
    terms: Sequence[str]
    rows: np.ndarray
    columns: np.ndarray
    values: np.ndarray


@dataclass(frozen=True)
class RowBatch:
    """`values` is proteins × terms. All batches of one file have the same terms."""

    proteins: Sequence[str]
    terms: Sequence[str]
    values: np.ndarray


Batch = CellBatch | RowBatch


# A protein, some terms, and their scores or one score for them all.
ScoredTerms = tuple[str, Collection[str], list[float] | float]


def cells_of(scored: Iterable[ScoredTerms]) -> Iterator[CellBatch]:
    """Gather proteins' scored terms into batches."""
    scored = iter(scored)
    while True:
        proteins, terms, values = list[str](), list[str](), list[float]()
        for protein, some, scores in scored:
            proteins += [protein] * len(some)
            terms += some
            values += scores if isinstance(scores, list) else [scores] * len(some)
            if len(terms) >= BATCH_CELLS // 8:
                break
        if not terms:
            return
        (proteins, rows), (terms, columns) = _numbered(proteins), _numbered(terms)
        yield CellBatch(proteins, terms, rows, columns, np.array(values))


def _numbered(ids: list[str]) -> tuple[list[str], np.ndarray]:
    """The distinct ids, and each id's place among them."""
    places = {id_: at for at, id_ in enumerate(dict.fromkeys(ids))}
    return list(places), np.fromiter(map(places.__getitem__, ids), np.int32, len(ids))


class Sliceable(Protocol):
    """A matrix in memory or on disk that gives out ranges of its rows."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> np.dtype: ...

    def __getitem__(self, rows: slice, /) -> ArrayLike: ...


def rows_of(
    where: object, proteins: Sequence[str], terms: Sequence[str], matrix: Sliceable
) -> Iterator[Batch]:
    """The batches of a dense or CSR matrix, proteins × terms."""
    if matrix.shape != (len(proteins), len(terms)):
        swapped = matrix.shape == (len(terms), len(proteins))
        raise InputError(
            f"{where}: the matrix has the shape {matrix.shape}, for {len(proteins):,} proteins and "
            f"{len(terms):,} terms" + (": they are swapped. Transpose it" if swapped else "")
        )
    if matrix.dtype.kind not in "biuf":
        raise InputError(f"{where}: the matrix holds {matrix.dtype}, not numbers")
    require_distinct(where, terms, "column")
    step = max(BATCH_CELLS * (16 if hasattr(matrix, "tocsr") else 1) // max(len(terms), 1), 1)
    for start in range(0, len(proteins), step):
        part, ids = matrix[start : start + step], proteins[start : start + step]
        if hasattr(part, "tocoo"):
            listed = part.tocoo()
            yield CellBatch(ids, terms, listed.row, listed.col, listed.data)
        else:
            yield RowBatch(ids, terms, np.asarray(part))


def as_cells(batch: Batch) -> CellBatch:
    """A wide batch's cells that are not zero."""
    if isinstance(batch, CellBatch):
        return batch
    rows, columns = np.nonzero(batch.values)
    return CellBatch(batch.proteins, batch.terms, rows, columns, batch.values[rows, columns])


def require_distinct(where: object, ids: Sequence[str], what: str) -> None:
    if len(set(ids)) < len(ids):
        twice = next(one for one, count in Counter(ids).items() if count > 1)
        raise InputError(f"{where}: the {what} '{twice}' appears more than once. Keep one of them")


def texts(ids: ArrayLike) -> list[str]:
    """An array of ids as strings."""
    return [one.decode() if isinstance(one, bytes) else str(one) for one in np.ravel(ids).tolist()]


_EXPERIMENTAL = {"EXP", "IDA", "IPI", "IMP", "IGI", "IEP"}
_HIGH_THROUGHPUT = {"HTP", "HDA", "HMP", "HGI", "HEP"}
_INFERRED = {"IBA", "IBD", "IKR", "IRD", "ISS", "ISO", "ISA", "ISM", "IGC", "RCA"}
_OF_HPO = {"PCS", "ICE"}
CODES = _EXPERIMENTAL | _HIGH_THROUGHPUT | _INFERRED | _OF_HPO
CODES |= {"TAS", "NAS", "IC", "IEA", "ND", "NR"}

# GPAD gives evidence as ids of the Evidence and Conclusion Ontology. These are the ids that stand
# for the codes, and the narrower ones that GO's automatic pipelines use.
_ECO_NUMBERS = {
    **{"EXP": [269], "IDA": [314], "IPI": [353], "IMP": [315], "IGI": [316], "IEP": [270]},
    **{"HTP": [6056], "HDA": [7005], "HMP": [7001], "HGI": [7003], "HEP": [7007]},
    **{"IBA": [318], "IBD": [319], "IKR": [320], "IRD": [321], "IGC": [317, 354], "RCA": [245]},
    **{"ISS": [250, 31], "ISO": [266], "ISA": [247], "ISM": [255]},
    **{"TAS": [304], "NAS": [303], "IC": [305], "ND": [307]},
    "IEA": [501, 249, 256, 265, 322, 323, 363, 364, 366, 7322, 7669, 7826],
}
ECO_CODES = {f"ECO:{one:07}": code for code, numbers in _ECO_NUMBERS.items() for one in numbers}
ECO_ID = re.compile(r"ECO:\d{7}", re.IGNORECASE)
PRESETS = {
    "all": CODES - {"ND"},
    "curated": CODES - {"ND", "IEA"},
    "experimental": _EXPERIMENTAL | _HIGH_THROUGHPUT,
    "cafa3": _EXPERIMENTAL | {"TAS", "IC"},
    "cafa5": _EXPERIMENTAL | _HIGH_THROUGHPUT | {"TAS", "IC"},
}


def evidence_filter(wanted: Iterable[str]) -> Callable[[str], bool] | None:
    """The test for a code, from presets, codes and ECO ids; None if every code passes."""
    codes: set[str] = set()
    for name in wanted:
        if not (name.lower() in PRESETS or name.upper() in CODES or ECO_ID.fullmatch(name)):
            raise unknown_choice("evidence", name, [*PRESETS, *sorted(CODES)])
        codes |= PRESETS.get(name.lower(), {name.upper()})
    return None if codes in (set(), PRESETS["all"]) else codes.__contains__


class NoTerms(InputError):
    """The input is valid, and lists no term for any protein."""


class NoEvidenceCodes(InputError):
    """Evidence was asked for, and the file has none."""


def require_no_filter(source: object, request: Request) -> None:
    if request.evidence:
        raise NoEvidenceCodes(f"{source} has no evidence codes: leave out --evidence")
