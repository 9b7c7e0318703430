"""Made-up protein families, each with its own terms."""

import shutil

import numpy as np
import pytest

AMINO_ACIDS = np.array(list("ACDEFGHIKLMNPQRSTVWY"))
N_FAMILIES, N_MEMBERS = 6, 12
HUMAN, E_COLI = 9606, 562

# Families 0 to 5 have an activity each, and the first three of those are kinds of catalysis.
MF_ROOT, CATALYSIS = "GO:0003674", "GO:0003824"
ACTIVITIES = [f"GO:900000{family}" for family in range(N_FAMILIES)]
CC_ROOT, NUCLEUS, CYTOSOL, UNUSED = "GO:0005575", "GO:0005634", "GO:0005829", "GO:9000099"
ORGANELLE = "GO:9000098"  # has no taxon constraint, unlike its child
TERMS = [
    (MF_ROOT, "molecular_function", "molecular_function", None),
    (CATALYSIS, "catalytic activity", "molecular_function", MF_ROOT),
    *(
        (term, f"activity {family}", "molecular_function", CATALYSIS if family < 3 else MF_ROOT)
        for family, term in enumerate(ACTIVITIES)
    ),
    (CC_ROOT, "cellular_component", "cellular_component", None),
    (ORGANELLE, "organelle", "cellular_component", CC_ROOT),
    (NUCLEUS, "nucleus", "cellular_component", ORGANELLE),
    (CYTOSOL, "cytosol", "cellular_component", CC_ROOT),
    (UNUSED, "activity of no family", "molecular_function", MF_ROOT),
]

needs_diamond = pytest.mark.skipif(not shutil.which("diamond"), reason="needs DIAMOND")


def random_protein(rng, length):
    return "".join(rng.choice(AMINO_ACIDS, length))


def relative(rng, sequence):
    changed = rng.random(len(sequence)) < 0.2
    return "".join(np.where(changed, rng.choice(AMINO_ACIDS, len(sequence)), list(sequence)))


def write_fasta(path, records):
    path.write_text("".join(f">{header}\n{sequence}\n" for header, sequence in records.items()))
    return path


def write_world(folder):
    """train.fasta, truth.tsv, go.obo and new.fasta. The taxon alone decides the component."""
    rng, records, truth = np.random.default_rng(0), {}, []
    # A favourite residue lets even a language model with random weights tell the families apart.
    founders = [
        "".join(np.where(rng.random(80) < 0.3, favourite, rng.choice(AMINO_ACIDS, 80)))
        for favourite in "DFKLST"
    ]
    for family, founder in enumerate(founders):
        for member in range(N_MEMBERS):
            accession, taxon = f"P{family}00{member:02}", (HUMAN, E_COLI)[member % 2]
            records[f"sp|{accession}|NAME OX={taxon}"] = relative(rng, founder)
            terms = ACTIVITIES[family], NUCLEUS if taxon == HUMAN else CYTOSOL
            truth += [f"{accession}\t{term}\n" for term in terms]
    write_fasta(folder / "train.fasta", records | {"unannotated": founders[0]})
    (folder / "truth.tsv").write_text("".join(truth))
    new = {f"new{family} OX={HUMAN}": relative(rng, one) for family, one in enumerate(founders)}
    write_fasta(folder / "new.fasta", new | {"orphan": random_protein(rng, 60)})
    stanzas = (
        f"[Term]\nid: {term}\nname: {name}\nnamespace: {namespace}\n"
        + (f"is_a: {parent}\n" if parent else "")
        for term, name, namespace, parent in TERMS
    )
    (folder / "go.obo").write_text("format-version: 1.2\n\n" + "\n".join(stanzas))
    return folder
