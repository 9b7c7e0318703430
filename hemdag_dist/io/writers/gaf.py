"""The Gene Ontology's annotation file, GAF 2.2."""

import logging
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from datetime import date
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hemdag_dist.errors import InputError, examples
from hemdag_dist.io.arrow import packed
from hemdag_dist.io.bounds import BoundsSource, taxa_of_proteins
from hemdag_dist.io.selection import SelectedBlock, Selection, Selector, under
from hemdag_dist.io.table import guarded
from hemdag_dist.io.writers.base import LineWriter, Output
from hemdag_dist.kernels.tables import join_lines
from hemdag_dist.ontology import Dag
from hemdag_dist.ontology.dag import COMPLEX
from hemdag_dist.ontology.proteins import UNIPROT_ACCESSION
from hemdag_dist.version import __version__

log = logging.getLogger(__name__)

# Each namespace's aspect, and the relation that the format's specification gives as its default.
ASPECTS = {
    "molecular_function": ("F", "enables"),
    "biological_process": ("P", "acts_upstream_of_or_within"),
    "cellular_component": ("C", "located_in"),
}
DATABASE = ASSIGNER = "hemdag"
REFERENCE = "DOI:10.1093/bioinformatics/btab485"  # the paper of the methods
WITH_FROM = f"hemdag:{__version__}"  # IEA requires what made the inference

# GO allows no IEA row for binding and protein binding, and no row for the terms of this subset.
BINDING_TERMS = frozenset({"GO:0005488", "GO:0005515"})
DO_NOT_ANNOTATE = "gocheck_do_not_annotate"
DO_NOT_ANNOTATE_PATH = Path(__file__).with_name("do_not_annotate.txt")

ID_SAMPLE_SIZE = 50_000  # the ids from which gene symbols are told apart from accessions

_WORD = r"[A-Za-z][\w.-]*"
# An id from a FASTA header, with its database, its accession and perhaps a name.
_FASTA_ID = re.compile(
    r"(?:gi\|\d+\|)?(sp|tr|ref|gb|emb|dbj|lcl|fig|gnl\|[^|]+)\|([^|\s]+)\|?([^|\s]*)"
)
_PREFIXED_ID = re.compile(r"(UniProtKB|UniProt|RefSeq|SGD|FB|WB|ZFIN|PomBase|TAIR):([^|\s]+)()")
_DATABASES = {"sp": "UniProtKB", "tr": "UniProtKB", "UniProt": "UniProtKB", "ref": "RefSeq"}
_UNIPROT_ID = re.compile(rf"({UNIPROT_ACCESSION})(?:(-\d+|-PRO_\d+)|\.\d+)?")
_REFSEQ_ID = re.compile(r"[ANWXY]P_\d{6,}(?:\.\d+)?")
_GENE_SYMBOL = re.compile(r"[A-Z]{2}[A-Z\d-]{1,6}")
_NOT_IN_ID = re.compile(r"[|\s]")  # a pipe makes a list


class GafObject(NamedTuple):
    """The columns that identify a protein: 1 to 3, 17 and 11."""

    database: str
    id: str
    symbol: str
    isoform: str = ""
    synonym: str = ""


class GafSelector(Selector):
    """Drops the terms that GO forbids, before `--most-specific` and `--top` apply."""

    def __init__(self, selection: Selection, axis: Dag, dag: Dag) -> None:
        # GO allows a root only with the evidence code ND, to say that nothing is known.
        super().__init__(replace(selection, no_roots=True), axis, dag, keep_zeros=False)
        forbidden = BINDING_TERMS | (dag.subsets.get(DO_NOT_ANNOTATE) or _read_do_not_annotate())
        self.is_kept &= np.array([term not in forbidden for term in axis.terms], np.bool_)
        self._least[~self.is_kept] = np.inf


class GafWriter(LineWriter):
    """A line for each protein and term, with the evidence code IEA."""

    title, endings, needs_ontology = "a GAF", ("gaf",), True
    flags = ("--gaf-db", "--gaf-reference", "--gaf-with-from", "--gaf-assigned-by")

    def __init__(self, output: Output, axis: Dag, dag: Dag, keep_zeros: bool) -> None:
        super().__init__(output, axis, dag, keep_zeros)
        self._today, self._assigner = date.today(), output.gaf_assigned_by or ASSIGNER
        self._taxon: int | None = None
        self._taxon_of: dict[str, int] = {}
        self._repeated: set[tuple[str, str]] = set()  # (id, isoform) of several proteins
        self._has_gene_symbols = False  # some of which, such as P2RY12, look like accessions
        self._terms = packed(self._term_cells(dag))

    @classmethod
    def check(cls, output: Output) -> None:
        super().check(output)
        if output.header_taxa is None:
            _get_taxon_source(output)
        for flag, name in (("db", output.gaf_db), ("assigned-by", output.gaf_assigned_by)):
            if name and not re.fullmatch(_WORD, name):
                raise InputError(f"--gaf-{flag} is {name!r}; give one word, such as UniProtKB")
        for flag, ids, example in (
            ("reference", output.gaf_reference, "PMID:2676709"),
            ("with-from", output.gaf_with_from, "InterPro:IPR000719"),
        ):
            if ids and not all(re.fullmatch(rf"{_WORD}:\S+", id_) for id_ in ids.split("|")):
                raise InputError(
                    f"--gaf-{flag} is {ids!r}; give a database and an accession, such as {example}"
                )

    def make_selector(self, dag: Dag, keep_zeros: bool) -> Selector:
        return GafSelector(self.output.selection, self.axis, dag)

    def prepare(self, proteins: Sequence[str]) -> None:
        source = _get_taxon_source(self.output)
        if source.taxon is not None:
            self._taxon = int(taxa_of_proteins(source, proteins[:1])[0])
        else:
            pairs = zip(proteins, taxa_of_proteins(source, proteins).tolist(), strict=True)
            self._taxon_of = {protein: taxon for protein, taxon in pairs if taxon}
        symbol_count, accession_count = (
            sum(map(bool, map(pattern.fullmatch, proteins[:ID_SAMPLE_SIZE])))
            for pattern in (_GENE_SYMBOL, _UNIPROT_ID)
        )
        self._has_gene_symbols = symbol_count > accession_count
        if any(self._object(protein).id != protein for protein in proteins):
            self._keep_apart(proteins)

    def _keep_apart(self, proteins: Sequence[str]) -> None:
        """Make sure that no two proteins get the same object id, and say which are respelt."""

        def repeated() -> set[tuple[str, str]]:
            counts = Counter((gaf.id, gaf.isoform) for gaf in map(self._object, proteins))
            return {key for key, count in counts.items() if count > 1}

        self._repeated = repeated()
        if self._repeated and (still := repeated()):
            raise InputError(
                f"a GAF allows no pipe or space in an id, and several proteins would become "
                f"{examples(sorted(id_ for id_, _ in still))}. Give them other ids with --id-map"
            )
        if respelt := [protein for protein in proteins if self._object(protein).synonym]:
            log.warning(
                f"A GAF allows no pipe or space in an id, so {len(respelt):,} have _ in their "
                f"place, and the id as it was as a synonym: {examples(respelt)}"
            )

    def header(self) -> bytes:
        lines = {
            "gaf-version": "2.2",
            "generated-by": self._assigner,
            "date-generated": self._today.isoformat(),
            "go-version": self.axis.release,
            "go-relations": ", ".join(self.axis.relations),
            "software": f"hemdag-dist {__version__}",
        }
        return "".join(f"!{key}: {value}\n" for key, value in lines.items() if value).encode()

    def lines(self, block: SelectedBlock) -> bytes:
        rows, columns, _ = block.cells
        annotated, rows = np.unique(rows, return_inverse=True)
        proteins = [block.proteins[row] for row in annotated.tolist()]
        objects = list(map(self._object, guarded(proteins, False)))
        starts = packed([f"{gaf.database}\t{gaf.id}\t{gaf.symbol}\t" for gaf in objects])
        rest, taxa = f"{self._today:%Y%m%d}\t{self._assigner}", self._taxa_of(proteins)
        ends = packed(
            [
                f"\t{gaf.synonym}\tprotein\ttaxon:{taxon}\t{rest}\t\t{gaf.isoform}"
                for gaf, taxon in zip(objects, taxa, strict=True)
            ]
        )
        parts = (*starts, *self._terms, *ends, *packed(["\n"] * len(self.axis)))
        return join_lines(parts, rows, columns, rows.astype(np.int32)).tobytes()

    def _object(self, protein: str) -> GafObject:
        """An id stays whole if its accession would also stand for another protein."""
        parsed = self._parse_id(protein)
        if parsed and (parsed.id == protein or (parsed.id, parsed.isoform) not in self._repeated):
            return parsed
        id_ = _NOT_IN_ID.sub("_", protein)
        synonym = "" if id_ == protein else " ".join(protein.split())
        return GafObject(self.output.gaf_db or DATABASE, id_, id_, synonym=synonym)

    def _parse_id(self, protein: str) -> GafObject | None:
        """The object of an id that names its database or has the form of an accession."""
        database, id_, name = "", protein, ""
        if match := _FASTA_ID.fullmatch(protein) or _PREFIXED_ID.fullmatch(protein):
            prefix, id_, name = match.groups()
            database = _DATABASES.get(prefix, prefix if match.re is _PREFIXED_ID else "")
        uniprot = _UNIPROT_ID.fullmatch(id_)
        if not database and uniprot and not self._has_gene_symbols:
            database = "UniProtKB"
        elif not database and _REFSEQ_ID.fullmatch(id_):
            database = "RefSeq"
        elif not match:
            return None
        database = self.output.gaf_db or database or DATABASE
        if uniprot and database == "UniProtKB":
            isoform = f"{database}:{id_}" if uniprot[2] else ""
            return GafObject(database, uniprot[1], name or uniprot[1], isoform)
        return GafObject(database, id_, name or id_)

    def _term_cells(self, dag: Dag) -> list[str]:
        """Columns 4 to 9, for each term of the axis."""
        axis, reference = self.axis, self.output.gaf_reference or REFERENCE
        pairs = list(zip(axis.terms, axis.namespaces, strict=True))
        if foreign := [term for term, space in pairs if term[:3] != "GO:" or space not in ASPECTS]:
            raise InputError(
                "a GAF holds only terms of the Gene Ontology's three namespaces, and not "
                f"{examples(foreign)}. Give GO's OBO or JSON file as --ontology"
            )
        # The ontology in an older store does not say which edges are is_a.
        complexes, cells = dag.complexes or set(axis.terms[under(axis, [COMPLEX])]), []
        with_from = self.output.gaf_with_from or WITH_FROM
        for term, namespace in pairs:
            aspect, relation = ASPECTS[namespace]
            relation = "part_of" if term in complexes else relation
            cells.append(f"{relation}\t{term}\t{reference}\tIEA\t{with_from}\t{aspect}\t")
        return cells

    def _taxa_of(self, proteins: list[str]) -> list[int]:
        if self._taxon is not None:
            return [self._taxon] * len(proteins)
        if lacking := [protein for protein in proteins if protein not in self._taxon_of]:
            raise InputError(
                f"a GAF names each protein's taxon, and there is none for {examples(lacking)}. "
                "Add them to --taxon-map, if need be with a group such as Bacteria"
            )
        return [self._taxon_of[protein] for protein in proteins]


def _get_taxon_source(output: Output) -> BoundsSource:
    source = BoundsSource(
        output.taxon, output.taxon_map, output.taxonomy, header_taxa=output.header_taxa
    )
    if not source.has_taxa:
        raise InputError(
            "a GAF names each protein's taxon: give either --taxon, such as 562, or --taxon-map"
        )
    return source


def _read_do_not_annotate() -> frozenset[str]:
    """The shipped copy of the subset, for an ontology that was saved without its subsets."""
    lines = DO_NOT_ANNOTATE_PATH.read_text().splitlines()
    return frozenset(line for line in lines if not line.startswith("#"))
