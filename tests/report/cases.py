"""A report on scores whose ids and names would do harm if they were not escaped."""

import numpy as np

from tests.support import hemdag, random_edges
from tests.toy import write

PROTEIN = "<script>alert(1)</script>"
NAME = "</script><img src=x onerror=alert(2)> $a^$"


def hostile_job(folder):
    """The arguments of `hemdag report`, up to the output."""
    rng = np.random.default_rng(0)
    edges = random_edges(rng, 60)
    terms = sorted({term for edge in edges for term in edge})
    stanzas = [
        f"[Term]\nid: {term}\nname: {NAME if term == edges[-1][1] else 'plain ' + term}\n"
        + "".join(f"is_a: {parent}\n" for parent, child in edges if child == term)
        for term in terms
    ]
    proteins = [PROTEIN, *(f"P{n}" for n in range(40))]
    scores = rng.random((len(proteins), len(terms))) * np.r_[1, [0.5] * 40][:, None]
    lines = [f"{proteins[p]}\t{terms[t]}\t{one:.3f}\n" for (p, t), one in np.ndenumerate(scores)]
    truth = [f"{protein}\t{term}\n" for protein in proteins for term in rng.choice(terms, 4)]
    return (
        write(folder, "<b>flat.tsv", "".join(lines) + "P1\t<i>T:unknown\t0.5\n"),
        *("--ontology", write(folder, "go.obo", "\n".join(stanzas))),
        *("--truth", write(folder, "truth.tsv", "".join(truth) + f"P1\t{edges[-1][1]}\n")),
    )


def hostile_report(folder):
    hemdag("report", *hostile_job(folder), "-o", folder / "report.html")
    return folder / "report.html"
