"""Matching protein ids that two inputs spell differently, as `sp|P12345|NAME` and `P12345`."""

import logging
import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from operator import eq

import numpy as np

from hemdag_dist.errors import examples

log = logging.getLogger(__name__)

_DATABASES = "UniProtKB|UniProt|RefSeq|NCBI_NP|NCBIGene|GeneID|Ensembl|SGD|FB|WB|ZFIN|PomBase|TAIR"
# Each form holds the bare id in its one group.
_FORMS = (
    r"lcl\|\S+?_(?:prot|cds)_([A-Z]{2,3}_?\d+\.\d+)_\d+(?:\s.*)?",  # NCBI's coding sequences
    r"(?:gi\|\d+\|)?(?:sp|tr|ref|gb|emb|dbj|lcl|gnl\|[^|\s]+)\|([^|\s]+)(?:[|\s].*)?",  # FASTA
    rf"(?:{_DATABASES}|MGI(?=:MGI:))[:|](\S+)",
    r"AF-([A-Z0-9]+)-F1(?:-model_v\d+)?",  # AlphaFold's structures
    r"(?<=>)(\S+)(?:\s.*)?",
)
_WRAPPED = re.compile(f">?(?:{'|'.join(_FORMS)})", re.IGNORECASE)
UNIPROT_ACCESSION = r"[OPQ]\d[A-Z\d]{3}\d|[A-NR-Z]\d(?:[A-Z][A-Z\d]{2}\d){1,2}"
# UniProt's, RefSeq's, GenBank's and Ensembl's accessions. Other ids may differ by case alone, and
# in them `.2` is often another transcript.
_ACCESSION = re.compile(
    rf"({UNIPROT_ACCESSION}|[ANWXY]P_\d+|"
    r"[A-Z]{3}\d{5}(?:\d\d)?|ENS[A-Z]*\d{11})(?:\.(\d+))?",
    re.IGNORECASE,
)

FEW_SHARED = 0.25  # of the smaller input's proteins
MANY_IDS = 2**20
_EARLIER = "the inputs before it"


def accession(protein: str) -> tuple[str, str]:
    """The id without its database, name or description, and its version if it has one."""
    if wrapped := _WRAPPED.fullmatch(protein):
        protein = wrapped[wrapped.lastindex or 0]
    found = _ACCESSION.fullmatch(protein)
    return (found[1].upper(), found[2] or "") if found else (protein, "")


class AccessionIndex:
    """Finds the one protein, among those that were added, that an id is another spelling of."""

    def __init__(self, proteins: Iterable[str] = ()) -> None:
        self._versions: dict[str, list[tuple[str, str]]] = {}
        self.add(proteins)

    def add(self, proteins: Iterable[str]) -> None:
        for protein in proteins:
            bare, version = accession(protein)
            self._versions.setdefault(bare, []).append((version, protein))

    def find(self, protein: str) -> str | None:
        """An id without a version fits any version, but two versions do not fit each other."""
        bare, version = accession(protein)
        if not (candidates := self._versions.get(bare)):
            return None
        fitting = [one for theirs, one in candidates if theirs == version] or [
            one for theirs, one in candidates if not (theirs and version)
        ]
        return fitting[0] if len(fitting) == 1 else None


def same_proteins(ids: Sequence[str], others: Sequence[str]) -> bool:
    """Whether both list the same ids in the same order. A store's ids are never held whole."""
    return len(ids) == len(others) and all(map(eq, ids, others, strict=False))


def match_proteins(
    ids: Sequence[str], among: Sequence[str], name: str = "", other: str = ""
) -> tuple[np.ndarray, np.ndarray]:
    """The places of the shared proteins in `ids`, ascending, and their places in `among`.

    Another spelling counts only where it is the one match on both sides. Given the names of the two
    inputs, this says how many were matched so, and warns if they share few proteins.
    """
    number = dict(zip(among, range(len(among)), strict=True))
    pairs = [(row, number[id_]) for row, id_ in enumerate(ids) if id_ in number]
    taken = {at for _, at in pairs}
    # Parsing the ids of a whole database is slow, and not needed where most match as they are.
    is_settled = len(ids) > MANY_IDS and len(taken) > len(among) / 2
    if not (is_settled or len(pairs) == len(ids) or len(taken) == len(number)):
        index = AccessionIndex(number)
        found = ((row, index.find(id_)) for row, id_ in enumerate(ids) if id_ not in number)
        claimed = [(row, number[one]) for row, one in found if one and number[one] not in taken]
        claims = Counter(at for _, at in claimed)
        respelt = [(row, at) for row, at in claimed if claims[at] == 1]
        if name and respelt:
            warn_of_spelling(len(respelt), ids[respelt[0][0]], among[respelt[0][1]], name, other)
        pairs = sorted(pairs + respelt)
    if name and pairs:
        warn_if_few_shared(len(pairs), ids, among, name, other)
    rows, places = np.array(pairs, np.int64).reshape(-1, 2).T.copy()
    return rows, places


def respelled(
    ids: Sequence[str], like: Sequence[str], name: str = "", other: str = ""
) -> list[str]:
    """The ids, spelt as in `like` where that has the same protein. See `match_proteins`."""
    spelt, like = list(ids), list(like)
    rows, found = match_proteins(spelt, like, name, other)
    for row, number in zip(rows.tolist(), found.tolist(), strict=True):
        spelt[row] = like[number]
    return spelt


def warn_of_spelling(count: int, ours: str, theirs: str, name: str, other: str) -> None:
    log.warning(
        f"{name} and {other} spell protein ids differently; {count:,} are matched by accession, "
        f"such as {ours} and {theirs}"
    )


def warn_if_few_shared(
    n_shared: int, ids: Collection[str], theirs: Collection[str], name: str, other: str
) -> bool:
    if is_few := n_shared <= FEW_SHARED * min(len(ids), len(theirs)):
        log.warning(
            f"{name} and {other} share few proteins: {n_shared:,} of their {len(ids):,} and "
            f"{len(theirs):,}. Their ids: {examples(ids)}; and {examples(theirs)}. If these are "
            "two kinds of id for the same proteins, give an id map"
        )
    return is_few


class InputMerger:
    """Gives the proteins of each input, as it streams by, the spelling of the inputs before it."""

    def __init__(self) -> None:
        self._earlier: dict[str, None] = {}
        self._index, self._name = AccessionIndex(), ""
        self._spelling: dict[str, str] = {}  # of the current input's ids
        self._respelt: list[tuple[str, str, str]] = []  # input, id and spelling
        self._has_warned = False

    def respell(self, name: str, ids: Sequence[str]) -> Sequence[str]:
        """The first input's ids stay as they are."""
        if name != self._name:
            self._end_input()
            self._name = name
            new = [one for one in self._spelling.values() if one not in self._earlier]
            self._earlier.update(dict.fromkeys(new))
            self._index.add(dict.fromkeys(new))
            self._spelling = {}
        for one in ids:
            if one not in self._spelling:
                is_known = one in self._earlier or not self._earlier
                self._spelling[one] = one if is_known else self._index.find(one) or one
        return list(map(self._spelling.__getitem__, ids))

    def _end_input(self) -> None:
        spelling, name = self._spelling, self._name
        self._respelt += [(name, one, spelt) for one, spelt in spelling.items() if one != spelt]
        if self._earlier and spelling and not self._has_warned:
            n_shared = sum(one in self._earlier for one in spelling.values())
            self._has_warned = warn_if_few_shared(n_shared, spelling, self._earlier, name, _EARLIER)

    def finish(self) -> None:
        self._end_input()
        for name, ours, theirs in self._respelt[:1]:
            warn_of_spelling(len(self._respelt), ours, theirs, name, _EARLIER)
