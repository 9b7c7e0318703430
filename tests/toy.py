"""A small ontology and scores for it, in the forms that tests on files need."""

import csv

from tests.support import hemdag

ROOT, BIND, PROT, KINASE, CAT = "GO:0003674", "GO:0005488", "GO:0005515", "GO:0019900", "GO:0003824"
CELL, NUCLEUS = "GO:0005575", "GO:0005634"
OLD_PROT, REPLACED, GONE, TOO_NEW = "GO:0045308", "GO:0000991", "GO:0000992", "GO:9999999"

OBO = f"""format-version: 1.2
data-version: releases/2020-01-01

[Term]
id: {ROOT}
name: molecular_function
namespace: molecular_function

[Term]
id: {BIND}
name: binding
namespace: molecular_function
is_a: {ROOT} ! molecular_function

[Term]
id: {CAT}
name: catalytic activity
namespace: molecular_function
is_a: {ROOT}
relationship: regulates {BIND}
relationship: part_of {CELL}

[Term]
id: {PROT}
name: protein binding
namespace: molecular_function
alt_id: {OLD_PROT}
is_a: {BIND}

[Term]
id: {KINASE}
name: =kinase, "binding"
namespace: molecular_function
is_a: {PROT}
relationship: part_of {CAT}

[Term]
id: {CELL}
name: cellular_component
namespace: cellular_component

[Term]
id: {NUCLEUS}
name: nucleus
namespace: cellular_component
is_a: {CELL}

[Term]
id: GO:0000990
is_obsolete: true
replaced_by: {CAT}

[Term]
id: {REPLACED}
is_obsolete: true
replaced_by: GO:0000990

[Term]
id: {GONE}
is_obsolete: true
consider: {BIND}

[Typedef]
id: part_of
is_a: overlaps
"""

SCORES = {
    ("P1", BIND): 0.25,
    ("P1", PROT): 0.75,
    ("P2", BIND): 0.5,
    ("P2", PROT): 0.125,
}
LONG = "".join(f"{protein}\t{term}\t{score}\n" for (protein, term), score in SCORES.items())


def write(folder, name, content):
    path = folder / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def read_long(path):
    """In the file's order."""
    with open(path, newline="") as file:
        return {(row[0], row[1]): float(row[2]) for row in csv.reader(file, delimiter="\t")}


def converted(folder, *arguments):
    """The cells that the command reads from its inputs."""
    hemdag("convert", *arguments, "-o", folder / "read.tsv", "--force")
    return read_long(folder / "read.tsv")
