"""From what the user says of the proteins (a taxon, annotations, a list of terms) to `Bounds`.

A kind of bound is a function that gives a `Bound`, and a line in `KINDS`. All that follows, from
the kernels to the summary, `check`, `explain` and resuming, works on any `Bound`.
"""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from typing import TYPE_CHECKING

import numpy as np

from hemdag_dist.blocks import Block
from hemdag_dist.correction.bounds import NO_SET, Bound, Bounds
from hemdag_dist.errors import InputError, examples
from hemdag_dist.io.batches import NoTerms
from hemdag_dist.io.constraints import load_constraints
from hemdag_dist.io.memory import Input, move_columns, paths_among
from hemdag_dist.io.scores import Read, Scores
from hemdag_dist.io.store import is_store
from hemdag_dist.io.taxa import find_taxa, load_taxonomy, read_taxon_map, taxon_ids
from hemdag_dist.io.term_lists import find_terms, read_term_list, warn_of_dropped_ids
from hemdag_dist.ontology import ColumnMap, Dag, Relation, resolve
from hemdag_dist.ontology.ids import OtherNamespaces
from hemdag_dist.ontology.proteins import match_proteins
from hemdag_dist.ontology.taxa import ROOT, Constraint, ConstraintChecker, Taxonomy, taxon_id

if TYPE_CHECKING:
    from hemdag_dist.ontology.annotations import Annotations

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class BoundsSource:
    """Where bounds come from, as paths or in memory. The names are those of the flags."""

    taxon: str | None = None
    taxon_map: str | Mapping[str, str] | None = None
    taxonomy: str | None = None
    taxon_constraints: tuple[str, ...] = ()
    known: Input | None = None
    exclude_terms: str | Sequence[str] | None = None
    # Protein id → NCBI id, from `OX=` in FASTA headers. `taxon` and `taxon_map` take precedence.
    header_taxa: Mapping[str, str] | None = None
    taxon_origin: str = ""  # with --each, the table of genomes in which `taxon` was looked up

    def __post_init__(self) -> None:
        if self.taxon is not None and self.taxon_map is not None:
            raise InputError("--taxon and --taxon-map exclude each other: give one of them")

    @property
    def has_taxon_flag(self) -> bool:
        return self.taxon is not None or self.taxon_map is not None

    @property
    def has_taxa(self) -> bool:
        return self.has_taxon_flag or bool(self.header_taxa)

    def files(self) -> list[str]:
        """All that is read, and so must not be written."""
        given = [self.taxon_map, self.taxonomy, self.known, self.exclude_terms]
        return paths_among([*given, *self.taxon_constraints])


NO_BOUNDS = BoundsSource()


@dataclass(frozen=True)
class LoadedBounds:
    """Bounds that were read once, for several matrices whose rows are among `proteins`."""

    bounds: Bounds
    proteins: Sequence[str]

    def files(self) -> list[str]:
        return []

    def of(self, proteins: Sequence[str]) -> Bounds:
        row = dict(zip(self.proteins, range(len(self.proteins)), strict=True))
        return self.bounds.take(np.array([row[protein] for protein in proteins], np.int64))


AnyBounds = BoundsSource | LoadedBounds


def load_bounds(source: AnyBounds, dag: Dag, proteins: Sequence[str]) -> Bounds:
    """The bounds on a matrix whose rows are `proteins`, on all terms of `dag`."""
    if isinstance(source, LoadedBounds):
        return source.of(proteins).on(dag)
    bounds = Bounds(dag, [one for read in KINDS for one in read(source, dag, proteins)])
    clashes = sorted(bounds.clashes(len(proteins)), key=lambda clash: clash[0].name)
    for name, found in groupby(clashes, lambda clash: clash[0].name):
        cells = [(row, term) for _, row, term in found]
        shown = (_clash_text(bounds, name, proteins[row], row, term) for row, term in cells)
        log.warning(
            f"Known annotations win over other bounds, here {len(cells):,} of them: "
            f"{examples(shown)}"
        )
    return bounds


def _clash_text(bounds: Bounds, name: str, protein: str, row: int, term: int) -> str:
    why = next(reason for reason in bounds.reasons(row, term) if reason.bound.name == name)
    return f"{protein} has {bounds.axis.terms[term]}, though {bounds.sentence(why)}"


def with_bounds(scores: Scores, dag: Dag, source: AnyBounds) -> tuple[Scores, Bounds]:
    """The scores, with unscored columns for the known terms that they lack, and their bounds."""
    bounds = load_bounds(source, dag, scores.proteins)
    if len(known := bounds.known_terms()):
        own = [dag.index[term] for term in scores.axis.terms]
        scores = on_axis(scores, dag.axis(np.append(own, known)))
    return scores, bounds.on(scores.axis)


def on_axis(scores: Scores, axis: Dag) -> Scores:
    """The scores with these terms as columns: others are dropped, and new ones are unscored."""
    if np.array_equal(axis.terms, scores.axis.terms):
        return scores
    targets = np.array([axis.index.get(term, -1) for term in scores.axis.terms])
    places = scores.places
    if places is not None:
        places = ColumnMap(np.append(targets, -1)[places.targets], len(axis))
    read = partial(_read_moved, scores.read_counted, ColumnMap(targets, len(axis)))
    return replace(scores, axis=axis, read_counted=read, places=places)


def _read_moved(read: Read, moved: ColumnMap, rows: range) -> tuple[Block, int]:
    block, conflicts = read(rows)
    return move_columns(block, moved), conflicts


# A function for each kind of bound; `KINDS` lists them.


def taxon_bounds(source: BoundsSource, dag: Dag, proteins: Sequence[str]) -> Iterator[Bound]:
    """The terms whose constraints each protein's taxon breaks."""
    if not source.has_taxa:
        if source.taxonomy or source.taxon_constraints:
            flag = "--taxonomy" if source.taxonomy else "--taxon-constraints"
            raise InputError(f"{flag} does nothing alone. Add --taxon or --taxon-map")
        return
    texts, text_of_row, origin = _assign_taxa(source, proteins)
    is_requested = source.has_taxon_flag or bool(source.taxon_constraints)
    constraints, terms = _in_release(source.taxon_constraints, dag, is_requested)
    if not (is_requested or constraints):
        return
    named = {str(taxon) for constraint in constraints for taxon in constraint.taxa}
    taxonomy = load_taxonomy(source.taxonomy, [*texts, *named])
    checker = ConstraintChecker(constraints, taxonomy)
    taxa = _resolve_taxa(taxonomy, texts, text_of_row, origin)
    if checker.unknown_taxa:
        log.warning(
            f"Constraints name taxa of unknown lineage ({examples(checker.unknown_taxa)}), and so "
            "rule out less than they should. Give NCBI's taxdump.tar.gz as --taxonomy"
        )
    # Thousands of species come down to a few dozen sets of constraints.
    sets: dict[tuple[int, ...], int] = {}
    violations = (checker.broken_by(taxa[text]) if taxa[text] in taxonomy else () for text in texts)
    set_of_text = [sets.setdefault(numbers, len(sets)) for numbers in violations]
    broken = np.array([number for numbers in sets for number in numbers], np.int64)
    reasons = {number: constraints[number].text(taxonomy) for number in set(broken.tolist())}
    yield Bound(
        "taxon",
        0,
        _relation([len(numbers) for numbers in sets], terms[broken]),
        np.array([reasons[number] for number in broken.tolist()], object),
        None if text_of_row is None else np.array([*set_of_text, NO_SET])[text_of_row],
        _about_taxa(taxonomy, set(taxa.values()), text_of_row),
    )


def taxa_of_proteins(source: BoundsSource, proteins: Sequence[str]) -> np.ndarray:
    """NCBI's id of each protein's taxon, or 0 where none is given."""
    if not source.has_taxa:
        return np.zeros(len(proteins), np.int64)
    texts, text_of_row, _ = _assign_taxa(source, proteins, warn=False)
    taxa = taxon_ids(texts, source.taxonomy)
    ids = np.array([*(taxa[text] for text in texts), 0])
    return np.full(len(proteins), ids[0]) if text_of_row is None else ids[text_of_row]


def _assign_taxa(
    source: BoundsSource, proteins: Sequence[str], warn: bool = True
) -> tuple[list[str], np.ndarray | None, str]:
    """The distinct taxa as written, each protein's index among them or -1, and their origin.

    The indices are None if one taxon holds for all proteins. The origin is "" for `--taxon`.
    """
    if source.taxon is not None:
        return [source.taxon], None, source.taxon_origin
    header_taxa, table = source.header_taxa or {}, source.taxon_map
    row_texts, origin = [header_taxa.get(protein) for protein in proteins], "the FASTA headers"
    if table is not None:
        origin = table if isinstance(table, str) else "--taxon-map"
        taxa = read_taxon_map(table) if isinstance(table, str) else table
        texts, entries = list(taxa.values()), _rows_in(proteins, list(taxa), origin, warn)
        for row in np.flatnonzero(entries >= 0).tolist():
            row_texts[row] = texts[entries[row]]
        if warn and (missing_count := row_texts.count(None)):
            missing = (id_ for id_, text in zip(proteins, row_texts, strict=True) if text is None)
            log.warning(
                f"{missing_count:,} proteins have no taxon in {origin}, so no constraint applies "
                f"to them: {examples(missing)}"
            )
    indices = dict[str, int]()
    of_row = [-1 if text is None else indices.setdefault(text, len(indices)) for text in row_texts]
    return list(indices), np.array(of_row, np.int64), origin


def _resolve_taxa(
    taxonomy: Taxonomy, texts: list[str], text_of_row: np.ndarray | None, origin: str
) -> dict[str, int]:
    """The NCBI id of each text. An id from a file may be absent from `taxonomy`; a name may not."""
    numeric = {text: taxon_id(text) for text in texts} if origin else {}
    unknown = {text: taxon for text, taxon in numeric.items() if taxon and taxon not in taxonomy}
    taxa = find_taxa(taxonomy, [text for text in texts if text not in unknown], origin)
    if unknown:
        subject = "the genome"
        if text_of_row is not None:
            indices = [index for index, text in enumerate(texts) if text in unknown]
            subject = f"{np.isin(text_of_row, indices).sum():,} proteins"
        log.warning(
            f"{len(unknown):,} taxon ids of {origin} are not in the taxonomy, so no constraint "
            f"applies to {subject}: {examples(unknown)}. Give a group above them as --taxon or in "
            "--taxon-map, or NCBI's latest taxdump.tar.gz as --taxonomy"
        )
    return taxa | unknown


def _in_release(paths: Sequence[str], dag: Dag, warn: bool) -> tuple[list[Constraint], np.ndarray]:
    """The constraints on terms of this ontology, and the terms' numbers."""
    constraints = load_constraints(paths)
    found = resolve(_without_replacements(dag), [constraint.term for constraint in constraints])
    if warn and not ((found.numbers >= 0).any() or found.excluded):
        log.warning(
            f"No taxon constraint names a term of this ontology ({examples(dag.terms)}), so the "
            "taxon rules nothing out. For another ontology than GO, give --taxon-constraints"
        )
    elif paths and (absent := sorted({*found.unknown} - {one.term for one in load_constraints()})):
        log.warning(
            f"{len(absent):,} terms of {examples(paths)} are not in this release of the ontology, "
            f"so their constraints are passed over: {examples(absent)}"
        )
    kept = np.flatnonzero(found.numbers >= 0)
    return [constraints[at] for at in kept], found.numbers[kept]


def _without_replacements(dag: Dag) -> Dag:
    """An obsolete term's replacement is often broader, so what rules one out spares the other."""
    aliases = {old: new for old, new in dag.aliases.items() if old not in dag.replaced}
    return replace(dag, aliases=aliases, obsolete=dag.obsolete | dag.replaced)


def _about_taxa(taxonomy: Taxonomy, taxa: set[int], text_of_row: np.ndarray | None) -> str:
    listed = sorted(taxon for taxon in taxa if taxon in taxonomy)
    unplaced = [taxonomy.label(taxon) for taxon in listed if taxonomy.classified(taxon) == ROOT]
    if unplaced:
        log.warning(f"No lineage is known for {examples(unplaced)}, so nothing is ruled out there")
    if text_of_row is None:
        return taxonomy.label(*taxa)
    return f"{len(taxa):,} taxa of {np.count_nonzero(text_of_row >= 0):,} proteins"


def annotation_bounds(source: BoundsSource, dag: Dag, proteins: Sequence[str]) -> Iterator[Bound]:
    """The terms that each protein is annotated with, and those that it is annotated NOT to have."""
    if source.known is None:
        return
    both = _known_and_negated(source.known, dag, proteins)
    warn_of_dropped_ids(both[0].ids, str(source.known))
    theirs = list(dict.fromkeys(protein for one in both for protein in one.proteins))
    if not theirs:
        return
    entry = _rows_in(proteins, theirs, str(source.known))
    if n_unscored := len(theirs) - len(np.unique(entry[entry >= 0])):
        log.info(f"{n_unscored:,} proteins of {source.known} have no scores, and are left out")
    rows = np.flatnonzero(entry >= 0)
    set_of_row = np.full(len(entry), NO_SET)
    set_of_row[rows] = np.arange(len(rows))
    kinds = [("known", 1, "known"), ("negated", 0, "annotated as NOT")]
    for (name, score, reason), annotations in zip(kinds, both, strict=True):
        labels = annotations.labels_for([theirs[at] for at in entry[rows].tolist()])
        if labels.nnz or score:
            labels.sort_indices()
            sets = _relation(np.diff(labels.indptr), labels.indices)
            reasons, about = np.full(labels.nnz, reason, object), f"{labels.nnz:,} annotations"
            yield Bound(name, score, sets, reasons, set_of_row, about)


def _known_and_negated(
    path: Input, dag: Dag, proteins: Sequence[str]
) -> tuple[Annotations, Annotations]:
    """As they are listed, without ancestors. A file may have NOT rows alone."""
    # scipy.sparse is slow to import.
    from hemdag_dist.io.truth import TruthSource, load_known, load_listed

    if not isinstance(path, str) or is_store(path):
        return (known := load_listed(TruthSource(path), dag, proteins)), known.take(np.arange(0))
    # NOT for one isoform says nothing of the others.
    source = TruthSource(path, is_known=True, applies_qualifiers=True)
    negated = load_listed(source, _without_replacements(dag), negated=True)
    try:
        known = load_known(TruthSource(path), dag, proteins)
        if not known.proteins:  # the ids match, but only in IEA or NOT rows
            negated = negated.take(match_proteins(proteins, negated.proteins)[1])
        return known, negated
    except NoTerms:
        if not negated.proteins:
            raise
    except OtherNamespaces:
        log.warning(f"{path} has no known term in the namespaces that were asked for")
    return negated.take(np.arange(0)), negated


def exclusion_bounds(source: BoundsSource, dag: Dag, _: Sequence[str]) -> Iterator[Bound]:
    """The user's own list of terms, for all proteins."""
    if source.exclude_terms is None:
        return
    given = source.exclude_terms
    is_path = isinstance(given, str)
    terms = (
        read_term_list(str(given), dag) if is_path else find_terms(given, dag, "--exclude-terms")
    )
    reasons = np.full(len(terms), "excluded", object)
    yield Bound("excluded", 0, _relation([len(terms)], terms), reasons, None, f"{len(terms)} terms")


KINDS: list[Callable[[BoundsSource, Dag, Sequence[str]], Iterator[Bound]]] = [
    annotation_bounds,
    taxon_bounds,
    exclusion_bounds,
]


def _relation(sizes: Sequence[int] | np.ndarray, terms: np.ndarray) -> Relation:
    return Relation(np.append(0, np.cumsum(sizes)).astype(np.uint32), terms.astype(np.uint32))


def _rows_in(
    proteins: Sequence[str], listed: Sequence[str], origin: str, warn: bool = True
) -> np.ndarray:
    """The index of each protein in `listed`, or -1. Some must be there."""
    rows, entries = match_proteins(proteins, listed, "the scores" if warn else "", origin)
    places = np.full(len(proteins), -1)
    places[rows] = entries
    if len(places) and not len(rows):
        raise InputError(
            f"{origin} and the scores have no protein in common. Its proteins: {examples(listed)}; "
            f"the scores': {examples(proteins[:4])}. Use the same kind of id in both"
        )
    return places
