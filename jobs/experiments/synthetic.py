"""The paper's synthetic study: how often does each method raise the mean AUPRC of random scores?

    python jobs/experiments/synthetic.py [--repetitions 1000]

docs/accuracy.md lists what the paper leaves open, and what is chosen here in its place.
"""

import argparse
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy import sparse
from scipy.stats import binomtest

from hemdag_dist.correction import BASELINES, METHODS, Corrector, Settings
from hemdag_dist.evaluation import Reference
from hemdag_dist.io.ontologies import OntologySource, load_ontology
from hemdag_dist.tuning.search import tune
from hemdag_dist.tuning.validation import Search

sys.path.append(str(Path(__file__).parents[1] / "benchmarks"))
from measure import print_table

N_PROTEINS, N_LEAVES, LEAVES_A_PROTEIN = 100, 20, 2
NOISE = (0.2, 0.4, 0.6, 0.8, 1.0)
GRID, FOLDS = (0.25, 0.5, 0.75), 3
SETUPS = ("Unif", "Leaves", "Root", "Mixed")
TWENTY = [name for name in METHODS if name not in BASELINES]
TABLE_2 = {  # Unif and Mixed; Leaves and Root are [0.997, 1.000] throughout
    "gpav": ((0.469, 0.531), (0.679, 0.736)),
    "isotprTF": ((0.462, 0.524), (0.681, 0.737)),
    "isodescensTF": ((0.465, 0.527), (0.681, 0.737)),
    "isotprW": ((0.488, 0.550), (0.681, 0.737)),
    "isodescensW": ((0.481, 0.543), (0.681, 0.737)),
    "isodescensTAU": ((0.476, 0.538), (0.683, 0.739)),
}


@dataclass(frozen=True)
class InMemory:
    values: np.ndarray
    proteins: list
    columns: list

    def read(self, rows):
        return self.values[rows.start : rows.stop]


class Study:
    """A part of MF: some of its leaves, with all their ancestors."""

    def __init__(self, data):
        go = OntologySource(str(data / "human" / "go-2022-07-01.obo.gz"), namespaces=("MF",))
        whole, rng = load_ontology(go), np.random.default_rng(0)
        self.dag = whole.axis(rng.choice(leaves_of(whole), N_LEAVES, replace=False))
        self.leaves, self.highest = leaves_of(self.dag), Corrector(self.dag, Settings("max"))
        seeds = np.zeros((N_PROTEINS, len(self.dag)), np.float32)
        for row in seeds:
            row[rng.choice(self.leaves, LEAVES_A_PROTEIN, replace=False)] = 1
        self.labels = self.highest(seeds) > 0

    def perfect(self, rng):
        """Consistent, with true cells above 0.5 and false ones below."""
        return self.highest(((self.labels + rng.random(self.labels.shape)) / 2).astype(np.float32))

    def flat(self, setup, repetition):
        rng = np.random.default_rng([SETUPS.index(setup), repetition])
        if setup == "Unif":
            return rng.random(self.labels.shape, np.float32)
        scores = self.perfect(rng)
        if setup == "Mixed":
            most = NOISE[repetition % len(NOISE)]
            return ((1 - most) * scores + rng.uniform(0, most, scores.shape)).astype(np.float32)
        for row in scores:
            child = rng.choice(self.leaves if setup == "Leaves" else self.dag.children.of(0))
            parent = rng.choice(self.dag.parents.of(child)) if setup == "Leaves" else 0
            row[[parent, child]] = row[[child, parent]]
        return scores

    def improves(self, setup, repetition):
        """For each method, whether its cross-validated AUPRC is above that of the flat scores."""
        proteins = [f"P{number}" for number in range(N_PROTEINS)]
        matrix = InMemory(self.flat(setup, repetition), proteins, self.dag.terms.tolist())
        reference = Reference(self.dag, proteins, sparse.csr_array(self.labels))
        search = Search(
            ",".join(TWENTY), "auprc", FOLDS, GRID, GRID, GRID, seed=repetition, roots=True
        )
        (ranking,) = tune(matrix, self.dag, reference, search, N_PROTEINS).rankings
        auprc = {entry.method: entry.figure("auprc") for entry in ranking.entries}
        return [auprc[name] > auprc["flat"] + 1e-12 for name in TWENTY]


def leaves_of(dag):
    return np.flatnonzero(dag.children.sizes() == 0)


def shown(ends):
    return "[{:.3f}, {:.3f}]".format(*ends)


def row_of(name, wins, n):
    row = {"method": name}
    for setup, count in wins.items():
        row[setup] = shown(binomtest(int(count), n).proportion_ci())
    if name in TABLE_2:
        unif, mixed = map(shown, TABLE_2[name])
        row |= {"paper: Unif": unif, "Leaves, Root": shown((0.997, 1)), "paper: Mixed": mixed}
    return row


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repetitions", type=int, default=1000)
    parser.add_argument("--data", type=Path, default=Path("../shared/data"))
    given = parser.parse_args()
    study, n = Study(given.data), given.repetitions
    print(f"{N_PROTEINS} proteins, {len(study.dag)} terms; exact 95% intervals\n")
    found = {setup: np.array([study.improves(setup, at) for at in range(n)]) for setup in SETUPS}
    wins = [{setup: one[:, at].sum() for setup, one in found.items()} for at in range(len(TWENTY))]
    print_table([row_of(name, mine, n) for name, mine in zip(TWENTY, wins, strict=True)])
    default = found["Mixed"][:, TWENTY.index("isodescensTAU")]
    shares = {f"noise {s}": default[at :: len(NOISE)].mean() for at, s in enumerate(NOISE[:n])}
    print_table([{"Mixed": "isodescensTAU", **shares}])
