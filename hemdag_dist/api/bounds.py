"""The keywords that bound each protein's scores, which several functions share."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from os import PathLike, fspath
from typing import Any

from hemdag_dist.api.matrices import AnnotationsLike, Path, as_annotations
from hemdag_dist.errors import InputError
from hemdag_dist.io.bounds import BoundsSource
from hemdag_dist.io.memory import Input
from hemdag_dist.io.taxa import is_taxon_missing


def bounds_of(
    taxon: int | str | None = None,
    taxon_map: Mapping[str, int | str] | Path | None = None,
    taxonomy: Path | None = None,
    taxon_constraints: Path | Sequence[Path] | None = None,
    known: AnnotationsLike | None = None,
    exclude_terms: Iterable[str] | Path | None = None,
    terms: Sequence[str] | None = None,
) -> BoundsSource:
    """The caller's objects as the commands' options. `terms` names the columns of an array."""
    is_one_path = isinstance(taxon_constraints, str | PathLike)
    constraints = [taxon_constraints] if is_one_path else taxon_constraints or ()
    return BoundsSource(
        None if taxon is None else str(taxon),
        None if taxon_map is None else _taxa(taxon_map),
        None if taxonomy is None else fspath(taxonomy),
        tuple(map(fspath, constraints)),  # type: ignore[arg-type]
        None if known is None else as_known(known, terms),
        None if exclude_terms is None else _terms(exclude_terms),
    )


def as_known(known: AnnotationsLike, terms: Sequence[str] | None) -> Input:
    """As in a file, a DataFrame's rows whose column `evidence` has IEA or ND do not count."""
    from hemdag_dist.io.truth import KnownRequest  # scipy.sparse is slow to import

    frame: Any = known
    for column in getattr(known, "columns", ()):
        if str(column).lower().replace(" ", "_") in ("evidence", "evidence_code"):
            request = KnownRequest()
            frame = frame[[not request.objection(str(code), False) for code in frame[column]]]
    return as_annotations(frame, terms, "known=")


def _taxa(given: Mapping[str, int | str] | Path) -> dict[str, str] | str:
    if isinstance(given, str | PathLike):
        return fspath(given)
    if not hasattr(given, "items") or hasattr(given, "columns"):
        raise InputError(
            "--taxon-map must be a path, or a dict or Series from each protein to its taxon. "
            "The rows of an array are the proteins 0, 1 and so on"
        )
    taxa = {str(protein): str(taxon) for protein, taxon in given.items()}
    return {protein: taxon for protein, taxon in taxa.items() if not is_taxon_missing(taxon)}


def _terms(given: Iterable[str] | Path) -> list[str] | str:
    return fspath(given) if isinstance(given, str | PathLike) else list(map(str, given))
