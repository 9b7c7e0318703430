"""Build the shipped list of terms that GO does not allow in a GAF.

    python -m jobs.make_gaf_terms GO_OBO

GO_OBO is an official release. The list serves ontologies that lack the subset.
"""

import sys

from hemdag_dist.io.ontologies import OntologySource, load_ontology
from hemdag_dist.io.writers.gaf import DO_NOT_ANNOTATE, DO_NOT_ANNOTATE_PATH


def save_terms(ontology_path: str) -> None:
    dag = load_ontology(OntologySource(ontology_path), [])
    credit = (
        f"# The subset {DO_NOT_ANNOTATE} of GO {dag.release}, by the Gene Ontology Consortium "
        "(CC BY 4.0). Built by jobs/make_gaf_terms.py."
    )
    terms = sorted(dag.subsets[DO_NOT_ANNOTATE])
    DO_NOT_ANNOTATE_PATH.write_text("\n".join([credit, *terms, ""]))
    print(f"{DO_NOT_ANNOTATE_PATH.name}: {len(terms):,} terms")


if __name__ == "__main__":
    save_terms(sys.argv[1])
