"""Reading the truth: propagated annotations, and an evaluation's weights, subsets and folds."""

import logging
import re
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import add
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from scipy import sparse

from hemdag_dist.errors import InputError, examples, without_secrets
from hemdag_dist.evaluation.truth import (
    Reference,
    among,
    deal_folds,
    ia_by_term,
    named_folds,
)
from hemdag_dist.io.batches import (
    ECO_CODES,
    PRESETS,
    Batch,
    CellBatch,
    NoEvidenceCodes,
    NoTerms,
    Request,
    as_cells,
    evidence_filter,
)
from hemdag_dist.io.importing import BatchReader, Numbering, ReadOptions, request_for
from hemdag_dist.io.lookups import read_ids, read_values
from hemdag_dist.io.memory import Input, paths_among
from hemdag_dist.io.term_lists import find_terms, read_term_list
from hemdag_dist.ontology import Dag, Resolution, build_dag, resolve
from hemdag_dist.ontology.annotations import Annotations, LabelCounts, propagated
from hemdag_dist.ontology.ids import MOST_UNKNOWN
from hemdag_dist.ontology.proteins import accession, match_proteins


@dataclass(frozen=True)
class TruthSource:
    """Where annotations come from, and how they are read."""

    path: Input
    evidence: tuple[str, ...] = ()  # presets and codes
    reading: ReadOptions = ReadOptions()  # noqa: RUF009
    max_unknown: float = MOST_UNKNOWN
    merge: bool = True  # several files may annotate the same proteins
    is_known: bool = False  # the file of `--known`, in which IEA is no evidence
    applies_qualifiers: bool = False  # as in `Request`

    def files(self) -> list[str]:
        return paths_among([self.path, self.reading.id_map])


class KnownRequest(Request):
    """Leaves out the rows whose only evidence is IEA, which no curator has reviewed."""

    def objection(self, evidence: str, is_negated: bool) -> str | None:
        codes = {ECO_CODES.get(word, word) for word in re.split(r"[\s,;|]+", evidence.upper())}
        is_electronic = "IEA" in codes and not codes & PRESETS["curated"]
        return super().objection(evidence, is_negated) or ("IEA" if is_electronic else None)


# A truth within both limits is held whole. Of a larger one, only the scored proteins are.
FEW_ROWS, FEW_PROTEINS = 2**20, 2**17
MOST_WANTED = 2**23  # the ids of more scored proteins would outweigh most truths
N_PARTS = 256  # scratch files for the other proteins' rows; one is in memory at a time
_HELD_WHOLE = (
    "These options hold them all in memory, as each one without scores counts as a miss. To stream "
    "the file, give --scored-only or --proteins"
)
_MAY_BE_ISOFORM = re.compile(r"\d-\w|PR:")

log = logging.getLogger(__name__)


def load_truth(
    source: TruthSource,
    dag: Dag | None,
    proteins: Sequence[str] | None = None,
    count_others: bool = False,
    name: str = "the scores",
    propagate: bool = True,
) -> Annotations:
    """Read annotations, and propagate them. Without `dag`, term ids are taken as typed.

    With `proteins`, only those are kept, in their spelling, and the file may be of any size.
    `count_others` then fills in `others` for the rest. `name` says whose proteins they are.
    """
    truth = _read(source, dag, None if proteins is None else [proteins], count_others, propagate)
    if proteins is None:
        return truth
    places, rows = match_proteins(proteins, truth.proteins, name, str(source.path))
    if not len(rows):
        raise _nothing_in_common(source, truth.proteins, proteins, name)
    if count_others:
        rest = np.setdiff1d(np.arange(len(truth.proteins)), rows)
        counts = LabelCounts.of(truth.dag, truth.labels[rest])
        truth = replace(truth, others=counts + truth.others if truth.others else counts)
    spelling = dict(zip(rows.tolist(), map(list(proteins).__getitem__, places), strict=True))
    rows = np.unique(rows)
    return replace(truth.take(rows), proteins=[spelling[row] for row in rows.tolist()])


def load_listed(
    source: TruthSource, dag: Dag, proteins: Sequence[str] | None = None, negated: bool = False
) -> Annotations:
    """Annotations without their ancestors, of `proteins` at least; or the NOT rows alone."""
    wanted = None if proteins is None else [proteins]
    return _read(source, dag, wanted, propagate=False, negated=negated)


def load_known(source: TruthSource, dag: Dag, proteins: Sequence[str]) -> Annotations:
    """The annotations of `--known`, without IEA rows and without ancestors.

    An isoform's term holds for the isoform, and for the entry that it belongs to. The result has no
    proteins if the file has only IEA or NOT rows for `proteins`.
    """
    source_of_known, parts = replace(source, is_known=True), list[Annotations]()
    with suppress(NoTerms, _NoCommonProtein):
        parts.append(load_listed(source_of_known, dag, proteins))
    if all("gaf" in part.formats for part in parts) and any(map(_MAY_BE_ISOFORM.search, proteins)):
        with suppress(NoTerms, _NoCommonProtein):
            parts.append(
                load_listed(replace(source_of_known, applies_qualifiers=True), dag, proteins)
            )
    ids = list(dict.fromkeys(protein for part in parts for protein in part.proteins))
    if len(match_proteins(proteins, ids)[0]):
        labels = reduce(add, (part.labels_for(ids) for part in parts))
        return replace(parts[0], proteins=ids, labels=labels)
    negated = load_listed(source, dag, negated=True)
    if len(match_proteins(proteins, negated.proteins)[0]):
        return negated.take(np.arange(0))
    # Either the file is the wrong one, which the caller reports, or IEA rows were all that matched.
    unfiltered = load_listed(source, dag, proteins)
    if not len(match_proteins(proteins, unfiltered.proteins)[0]):
        return unfiltered
    log.warning(f"{source.path} has only IEA rows for these proteins, so no term is known")
    return unfiltered.take(np.arange(0))


def load_accretion(source: TruthSource, dag: Dag) -> np.ndarray:
    """Information accretion by term, from annotations of any size."""
    return _read(source, dag, [], count_others=True).information_accretion()


class _NoCommonProtein(InputError):
    """The annotations have none of the requested proteins."""


def _nothing_in_common(
    source: TruthSource, ids: Sequence[str], given: Sequence[str], name: str = "the input"
) -> InputError:
    return _NoCommonProtein(
        f"{name} and {source.path} have no protein in common. Their proteins: "
        f"{examples(given[:4])}; and {examples(ids)}. Give an id map, or use the same kind of id "
        "in both"
    )


class _ProteinNumbers(Numbering):
    """Numbers all proteins until `wanted` is set. Then any other gets a negative hash of its id."""

    wanted: set[str] | None = None  # accessions

    def of(self, ids: Sequence[str]) -> np.ndarray:
        if (wanted := self.wanted) is None:
            return super().of(ids)
        numbers = (self[id_] if accession(id_)[0] in wanted else ~abs(hash(id_)) for id_ in ids)
        return np.fromiter(numbers, np.int64, len(ids))


class _OtherRows:
    """The rows of proteins that are only counted, on disk, in parts that share no protein."""

    RECORD = np.dtype([("protein", np.int64), ("term", np.int32)])

    def __init__(self, folder: str) -> None:
        self._paths = [Path(folder, str(part)) for part in range(N_PARTS)]

    def add(self, proteins: np.ndarray, terms: np.ndarray) -> None:
        parts = (proteins % N_PARTS).astype(np.uint8)
        order, ends = np.argsort(parts, kind="stable"), np.bincount(parts).cumsum()
        records = np.rec.fromarrays([proteins[order], terms[order]], dtype=self.RECORD)
        for path, some in zip(self._paths, np.split(records, ends[:-1]), strict=False):
            with path.open("ab") as file:
                file.write(some.tobytes())

    def counts(self, dag: Dag, ids: Resolution, counted: np.ndarray | bool) -> LabelCounts:
        total = LabelCounts.of(dag, sparse.csr_array((0, len(dag)), dtype=np.bool_))
        for path in filter(Path.exists, self._paths):
            records = np.fromfile(path, self.RECORD)
            proteins, rows = np.unique(records["protein"], return_inverse=True)
            listed = _listed(rows, records["term"], len(proteins), dag, ids)
            total += LabelCounts.of(dag, propagated(dag, listed), counted)
        return total


def _read(
    source: TruthSource,
    dag: Dag | None,
    wanted: Sequence[Sequence[str]] | None = None,
    count_others: bool = False,
    propagate: bool = True,
    negated: bool = False,
    if_large: str = "",
    counted: np.ndarray | bool = True,
) -> Annotations:
    """All proteins of a small file, and of a large one at least those in the lists `wanted`.

    `if_large` is a warning, which comes before propagation takes its memory. For `counted`, see
    `LabelCounts.of`.
    """
    evidence, numbers = evidence_filter(source.evidence), _ProteinNumbers()
    request = request_for(dag, source.reading, annotations=True, evidence=evidence, negated=negated)
    request = replace(request, merge=source.merge, applies_qualifiers=source.applies_qualifiers)
    request = KnownRequest(**vars(request)) if source.is_known else request
    files = BatchReader(source.reading, request, numbers)
    with TemporaryDirectory(prefix=".hemdag-") if count_others else nullcontext("") as folder:
        others = _OtherRows(folder) if count_others else None
        rows, terms, n_others = _pairs(files, numbers, source.path, wanted, others, dag)
        dag = dag or build_dag([], files.terms)
        ids = resolve(dag, files.terms)
        if not negated:  # of which there may be none
            ids.require_most(dag, str(source.path), source.max_unknown)
        rest = others.counts(dag, ids, counted) if others and n_others else None
    proteins = list(numbers)
    if if_large and len(rows) > FEW_ROWS:
        log.warning(f"{source.path} has {len(proteins):,} proteins. {if_large}")
    listed = _listed(rows, terms, len(proteins), dag, ids)
    if n_others:
        kept = np.flatnonzero(numbers.of(proteins) >= 0)
        if wanted and not len(kept):
            raise _nothing_in_common(source, proteins, wanted[0])
        proteins, listed = [proteins[row] for row in kept.tolist()], listed[kept]
    labels = propagated(dag, listed) if propagate else listed
    counts = {"proteins": len(proteins), "annotations": listed.nnz, "propagated": labels.nnz}
    counts |= {"rows_of_other_proteins": n_others} if n_others else {}
    about = {"ids": ids, "formats": files.formats, "counts": counts | files.summary()}
    return Annotations(dag, proteins, labels, others=rest, **about)  # type: ignore[arg-type]


def _pairs(
    files: BatchReader,
    numbers: _ProteinNumbers,
    path: Input,
    wanted: Sequence[Sequence[str]] | None,
    others: _OtherRows | None,
    dag: Dag | None,
) -> tuple[np.ndarray, np.ndarray, int]:
    """The protein and the term of each row that is held, by number, and how many are not held."""
    held, n_rows, n_others = [np.empty((2, 0), np.int32)], 0, 0
    may_leave_out = wanted is not None and sum(map(len, wanted)) <= MOST_WANTED
    for name, batch, proteins, terms in files.batches([path], dag):
        cells = _positives(name, batch)
        pending = [(proteins[cells.rows], terms[cells.columns])]
        n_rows += len(cells.rows)
        if may_leave_out and (n_rows > FEW_ROWS or len(numbers) > FEW_PROTEINS):
            numbers.wanted = {accession(one)[0] for some in wanted or () for one in some}
            renumber, may_leave_out = numbers.of(list(numbers)), False
            pending = [(renumber[rows], columns) for rows, columns in [*map(tuple, held), *pending]]
            held = held[:1]
        for rows, columns in pending:
            is_held = rows >= 0
            held.append(np.array([rows[is_held], columns[is_held]], np.int32))
            n_others += len(rows) - held[-1].shape[1]
            if others and not is_held.all():
                others.add(rows[~is_held], columns[~is_held])
    rows, columns = np.hstack(held)
    return rows, columns, n_others


def _positives(name: str, batch: Batch) -> CellBatch:
    cells = as_cells(batch)
    for at in np.flatnonzero(~np.isin(np.nan_to_num(cells.values), (0, 1)))[:1]:
        raise InputError(
            f"{name}: the label of {cells.proteins[cells.rows[at]]} for "
            f"{cells.terms[cells.columns[at]]} is {cells.values[at]}; annotations are 0 or 1. "
            "Are these scores?"
        )
    has = cells.values == 1
    return replace(
        cells, rows=cells.rows[has], columns=cells.columns[has], values=cells.values[has]
    )


def _listed(
    rows: np.ndarray, terms: np.ndarray, n_proteins: int, dag: Dag, ids: Resolution
) -> sparse.csr_array:
    """n_proteins × the terms of `dag`, from pairs whose terms are numbered as in `ids`."""
    is_known = ids.numbers[terms] >= 0
    at = rows[is_known], ids.numbers[terms[is_known]]
    return sparse.csr_array((np.ones(len(at[0]), np.bool_), at), (n_proteins, len(dag)))


@dataclass(frozen=True)
class Qualifiers:
    """An evaluation's weights, known terms, subsets and folds, named as its flags are."""

    ia: str | Mapping[str, float] | None = None
    ia_from: Input | None = None  # annotations to compute it from
    known: Input | None = None
    terms_of_interest: str | Sequence[str] | None = None
    proteins: str | Sequence[str] | None = None  # the only ones to evaluate
    folds: str | int | Mapping[str, object] | None = None  # a number, or each protein's fold

    def __post_init__(self) -> None:
        if self.ia is not None and self.ia_from is not None:
            raise InputError("--ia and --ia-from exclude each other: give one of them")

    def ia_origin(self) -> dict[str, str] | None:
        """Where information accretion comes from, for a summary."""
        if self.ia is None:
            return None if self.ia_from is None else {"computed_from": _shown(self.ia_from)}
        return {"read_from": _shown(self.ia)}

    def paths(self) -> list[str]:
        return paths_among(list(vars(self).values()))


def _shown(given: object) -> str:
    return without_secrets(given) if isinstance(given, str) else "memory"


def load_reference(
    source: TruthSource,
    dag: Dag,
    given: Qualifiers = Qualifiers(),
    seed: int = 0,
    rows_of: Sequence[str] | None = None,
    scored: Sequence[Sequence[str]] | None = None,
    count_misses: bool = False,
    roots: bool = False,
) -> tuple[Reference, dict[str, object]]:
    """Read the truth and its qualifiers. Returns them with the truth's summary.

    An index vector from R numbers the proteins `rows_of`.

    Of a large truth only the proteins in the lists `scored` are kept. With `count_misses`, the
    others are still counted, by the rules' `roots`; those with known terms are then kept too.
    """
    only = None if given.proteins is None else listed_ids(given.proteins, "--proteins", rows_of)
    if only:
        scored, count_misses = [only[0]], False
    interest, counted = None, np.ones(len(dag), np.bool_)
    if (terms := given.terms_of_interest) is not None:
        if isinstance(terms, str):
            numbers = read_term_list(terms, dag)
        else:
            numbers = find_terms(terms, dag, "--terms-of-interest")
        if not len(numbers):
            raise InputError("--terms-of-interest has no term in common with the ontology")
        interest = counted = np.isin(np.arange(len(dag)), numbers)
    if not roots:
        counted = counted & ~dag.is_root
    count_others = count_misses or given.ia_from == source.path
    read = partial(_read, source, dag, count_others=count_others, counted=counted)
    truth = read(scored, if_large=_HELD_WHOLE * (scored is None))
    if scored and count_misses and truth.others and given.known is not None:
        truth = read([*scored, _proteins_of(given.known, source, dag)])
    others = truth.others if count_misses else None
    reference = Reference(
        dag,
        truth.proteins,
        truth.labels,
        ia=_ia(given, source, truth),
        ia_origin=given.ia_origin(),
        others=others,
        interest=interest,
    )
    if only:
        reference = reference.take(np.flatnonzero(among(reference.proteins, *only)))
    if given.known is not None:
        known = _apply_truth_options(
            partial(load_known, dag=dag, proteins=reference.proteins), given.known, source
        )
        if known.proteins:
            among(reference.proteins, known.proteins, str(given.known))
        reference = replace(reference, known=propagated(dag, known.labels_for(reference.proteins)))
    if given.folds is not None:
        reference = replace(reference, folds=_folds(given.folds, reference.proteins, seed))
    return reference, truth.summary()


def listed_ids(
    given: str | Sequence[str], flag: str, rows_of: Sequence[str] | None = None
) -> tuple[Sequence[str], str]:
    """The ids of a file or of a list, and what to call them in a message."""
    return (read_ids(given, rows_of), given) if isinstance(given, str) else (given, flag)


def _ia(given: Qualifiers, source: TruthSource, truth: Annotations) -> np.ndarray | None:
    dag = truth.dag
    if isinstance(given.ia, str):
        return ia_by_term(dag, read_values(given.ia, "information accretion"), given.ia)
    if given.ia is not None:
        return ia_by_term(dag, given.ia, "--ia")
    if given.ia_from is None:
        return None
    if given.ia_from != source.path:
        read = partial(_read, dag=dag, wanted=[], count_others=True)
        truth = _apply_truth_options(read, given.ia_from, source)
    return truth.information_accretion()


def _apply_truth_options(
    read: Callable[[TruthSource], Annotations], path: Input, source: TruthSource
) -> Annotations:
    """Other annotations, with the truth's id map and, if they have codes, its evidence filter."""
    source = replace(source, path=path, reading=_id_map_of(source))
    try:
        return read(source)
    except NoEvidenceCodes:
        return read(replace(source, evidence=()))


def _proteins_of(path: Input, source: TruthSource, dag: Dag) -> list[str]:
    """The proteins of other annotations, under the truth's id map. No row is held."""
    files = BatchReader(reading := _id_map_of(source), request_for(dag, reading, annotations=True))
    deque(files.batches([path]), maxlen=0)
    return list(files.proteins)


def _id_map_of(source: TruthSource) -> ReadOptions:
    return replace(source.reading, format=None, columns=())


def _folds(
    given: str | int | Mapping[str, object], proteins: Sequence[str], seed: int
) -> np.ndarray:
    if isinstance(given, Mapping):
        return named_folds(proteins, given, "--folds")
    if not isinstance(given, str) or given.removeprefix("-").isdecimal():
        return deal_folds(proteins, int(given), seed)
    return named_folds(proteins, read_values(given, "fold"), given)
