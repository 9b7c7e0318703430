"""Build the shipped tables of taxa and taxon constraints.

    python -m jobs.make_taxon_tables DATA_DIRECTORY

DATA_DIRECTORY/taxon holds, gzipped, four files of geneontology/go-ontology (only_in_taxon.tsv,
never_in_taxon.tsv, go-taxon-groupings.obo, ncbitaxon_import.obo), and ncbi-nodes-excerpt.tsv:
taxon, parent and name of further species, with their lineages. The constants below name the rest.

Every constraint is checked against experimental annotations. One that they contradict goes to
contradicted.tsv instead of constraints.tsv.gz; `Evidence.is_contradictory` has the rule.
"""

import gzip
import sys
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hemdag_dist.io.bounds import BoundsSource, taxa_of_proteins
from hemdag_dist.io.constraints import load_constraints, read_statements, resolve_members
from hemdag_dist.io.ontologies import OntologySource, load_ontology
from hemdag_dist.io.source import Source
from hemdag_dist.io.taxa import SHIPPED, load_taxonomy, obo_tags, read_taxon_obo, read_taxon_table
from hemdag_dist.io.truth import TruthSource, load_truth
from hemdag_dist.ontology import Dag
from hemdag_dist.ontology.annotations import Annotations
from hemdag_dist.ontology.taxa import ROOT, Constraint, ConstraintChecker, Taxonomy

CONSTRAINT_FILES = ("only_in_taxon.tsv.gz", "never_in_taxon.tsv.gz", "go-taxon-groupings.obo.gz")
ALT_ID_ONTOLOGY = "human/go-2022-07-01.obo.gz"
ANNOTATION_ONTOLOGY = "ontologies/go.2024-09-08.obo.gz"
# Path, evidence filter (none if the file is filtered already), and a taxon or a FASTA file with OX=
ANNOTATIONS = (
    ("swissprot/experimental-2025.tsv.gz", (), "swissprot/experimental-2025.fasta.gz"),
    ("human/annotations.tsv.gz", ("experimental",), "9606"),
    ("yeast/sgd-2011.gaf.gz", ("experimental",), "559292"),
    ("ecoli/truth-experimental-2025.tsv.gz", (), "83333"),
)
MIN_VIOLATION_COUNT, MIN_VIOLATION_FRACTION = 2, 0.25


class Evidence(NamedTuple):
    """The proteins annotated at or under a constraint's term, and those of excluded taxa."""

    protein_count: int
    violation_count: int

    @property
    def is_contradictory(self) -> bool:
        """Stray annotations are single, or a small fraction of a term's proteins."""
        minimum = max(MIN_VIOLATION_COUNT, MIN_VIOLATION_FRACTION * self.protein_count)
        return self.violation_count >= minimum


def list_constraint_files(directory: Path) -> list[str]:
    """GO's files, and the project's own few constraints."""
    paths = [*(directory / "taxon" / name for name in CONSTRAINT_FILES), SHIPPED / "supplement.tsv"]
    return list(map(str, paths))


def read_annotations(directory: Path, dag: Dag) -> Iterator[tuple[Annotations, np.ndarray]]:
    """Each file's propagated annotations, and the taxon id of each of its proteins."""
    for path, evidence, taxon in ANNOTATIONS:
        annotations = load_truth(TruthSource(str(directory / path), evidence), dag)
        is_id = taxon.isdecimal()
        source = BoundsSource(taxon) if is_id else BoundsSource(taxon_map=str(directory / taxon))
        yield annotations, taxa_of_proteins(source, annotations.proteins)


def count_evidence(
    constraints: Sequence[Constraint], datasets: Iterable[tuple[Annotations, np.ndarray]]
) -> dict[Constraint, Evidence]:
    """Proteins of taxa that the shipped table lacks do not count.

    Files share proteins under different ids, so each taxon counts with its largest file.
    """
    taxonomy = load_taxonomy(None, [])
    counts_by_term = defaultdict[str, Counter[int]](Counter)
    for annotations, taxa in datasets:
        labels, index = annotations.labels.tocsc(), annotations.dag.index
        for term in {constraint.term for constraint in constraints} & index.keys():
            rows = labels.indices[labels.indptr[index[term]] : labels.indptr[index[term] + 1]]
            counts_by_term[term] |= Counter(filter(taxonomy.__contains__, taxa[rows].tolist()))
    checker = ConstraintChecker(constraints, taxonomy)
    violated = {taxon: checker.broken_by(taxon) for taxon in set().union(*counts_by_term.values())}
    evidence = {}
    for number, constraint in enumerate(constraints):
        counts = counts_by_term[constraint.term]
        violation_count = sum(counts[taxon] for taxon in counts if number in violated[taxon])
        evidence[constraint] = Evidence(counts.total(), violation_count)
    return evidence


def save(name: str, header: str, rows: Iterable[Iterable[object]]) -> None:
    lines = ["\t".join(header.split()), *("\t".join(map(str, row)) for row in rows)]
    content = ("\n".join(lines) + "\n").encode()
    is_packed = name.endswith(".gz")
    (SHIPPED / name).write_bytes(gzip.compress(content, mtime=0) if is_packed else content)
    print(f"{name}: {len(lines) - 1:,} rows")


def save_contradicted(directory: Path) -> set[tuple[str, str, tuple[int, ...]]]:
    """Write and return the constraints that the annotations contradict."""
    constraints = load_constraints(list_constraint_files(directory))
    dag = load_ontology(OntologySource(str(directory / ANNOTATION_ONTOLOGY)), [])
    evidence = count_evidence(constraints, read_annotations(directory, dag))
    contradicted = {key: counts for key, counts in evidence.items() if counts.is_contradictory}
    rows = [
        (term, relation, "|".join(map(str, taxa)), dag.names[dag.index[term]], *counts)
        for (term, relation, taxa), counts in sorted(contradicted.items())
    ]
    save("contradicted.tsv", "term relation taxon name proteins violations", rows)
    print(
        f"{len(evidence):,} constraints; "
        f"{sum(counts.protein_count > 0 for counts in evidence.values()):,} have annotations; "
        f"{sum(counts.violation_count > 0 for counts in evidence.values()):,} have violations"
    )
    return set(contradicted)


def save_constraints(directory: Path) -> None:
    """An id that was merged into a constrained term is live in older releases."""
    unions, statements = read_statements(map(Source, list_constraint_files(directory)))
    members = {n: "|".join(one.removeprefix("NCBITaxon:") for one in unions[n]) for n in unions}
    save("unions.tsv", "union members", sorted(members.items()))
    contradicted = save_contradicted(directory)
    older: dict[str, list[str]] = {}
    for _, term, tag, value in obo_tags(Source(str(directory / ALT_ID_ONTOLOGY))):
        if tag == "alt_id":
            older.setdefault(term, []).append(value)
    rows = {
        (term, one.relation, one.taxon.removeprefix("NCBITaxon:"))
        for one in statements
        if (one.term, one.relation, resolve_members(one, unions)) not in contradicted
        for term in [one.term, *older.get(one.term, [])]
    }
    save("constraints.tsv.gz", "term relation taxon", sorted(rows))


def save_taxa(folder: Path) -> None:
    """Where the two sources differ, GO's import is the newer. A renamed taxon keeps both names."""
    go = read_taxon_obo(Source(str(folder / "ncbitaxon_import.obo.gz")))
    ncbi = read_taxon_table(Source(str(folder / "ncbi-nodes-excerpt.tsv.gz")))
    parents = {one: go.current(parent) for one, parent in ncbi.parents.items()} | dict(go.parents)
    parents = {one: parent for one, parent in parents.items() if one == go.current(one)}
    both = Taxonomy(parents, {**ncbi.names, **go.names})
    if cut_off := [one for one in parents if both.lineage(one)[-1] != ROOT]:
        raise SystemExit(f"these taxa do not lead to the root: {cut_off}")
    rows = []
    for taxon, parent in sorted(parents.items()):
        old_ids = sorted(old for old, new in go.merged.items() if new == taxon)
        others = {*go.synonyms.get(taxon, ()), *filter(None, map(ncbi.name, [taxon, *old_ids]))}
        synonyms = "|".join(sorted(one for one in others - {both.name(taxon)} if '"' not in one))
        rows.append((taxon, parent, both.name(taxon), synonyms, "|".join(map(str, old_ids))))
    save("taxa.tsv.gz", "taxon parent name synonyms merged", rows)


if __name__ == "__main__":
    save_taxa(Path(sys.argv[1], "taxon"))
    save_constraints(Path(sys.argv[1]))
