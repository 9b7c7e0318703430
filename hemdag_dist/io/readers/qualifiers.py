"""What narrows an annotation's meaning: an isoform, or a relation weaker than having the term."""

import re

from hemdag_dist.ontology.proteins import UNIPROT_ACCESSION

ISOFORM_COLUMN = 16  # of a GAF, from 0: the gene product form id

# A UniProt isoform or chain, or a proteoform of the Protein Ontology. Some databases fill the
# column with the gene's plain accession, which narrows nothing.
_ISOFORM = re.compile(rf"(?:(?:UniProtKB|PR):)?((?:{UNIPROT_ACCESSION})-\w+)|(PR:\d+)")
_WEAK_RELATION = re.compile(r"contributes.to|colocali[sz]es.with|RO:000232[56]", re.IGNORECASE)


def parse_isoform(cell: str) -> str:
    """The isoform's id, as scores have it, or "" if `cell` names none."""
    match = _ISOFORM.fullmatch(cell.strip(' "'))
    return match[1] or match[2] if match else ""


def is_weak_relation(cell: str) -> bool:
    """Whether NOT denies only a part in a complex's activity, or a transient association.

    A kinase that does NOT contribute to a complex's kinase activity is still a kinase.
    """
    return bool(_WEAK_RELATION.search(cell))
