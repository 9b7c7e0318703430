"""A small case with two namespaces, as files."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from tests.evaluation.cases import ids
from tests.tuning.cases import biased_case

NAMESPACES = {"biological_process": 0, "molecular_function": 1}


@dataclass(frozen=True)
class Files:
    folder: Path
    scores: pd.DataFrame
    labels: pd.DataFrame

    @property
    def flat(self):
        return self.folder / "flat.tsv"

    @property
    def ontology(self):
        return "--ontology", self.folder / "go.obo"

    @property
    def against(self):
        return "--truth", self.folder / "truth.tsv", *self.ontology


def write_long(path, frame):
    frame.stack().dropna().to_csv(path, sep="\t", header=False)
    return path


def write_pairs(path, labels):
    cells = labels.stack()
    path.write_text("".join(f"{protein}\t{term}\n" for protein, term in cells[cells].index))
    return path


def write_files(folder, n_proteins=80):
    stanzas, scores, labels = ["format-version: 1.2\n"], [], []
    for namespace, seed in NAMESPACES.items():
        dag, values, true = biased_case(seed, n_proteins, 14)
        terms = np.array([f"GO:00{seed}{term[2:]}" for term in dag.terms])
        for at, term in enumerate(terms):
            links = "".join(f"is_a: {parent}\n" for parent in terms[dag.parents.of(at)])
            stanzas.append(f"[Term]\nid: {term}\nname: =t{at}\nnamespace: {namespace}\n{links}")
        scores.append(pd.DataFrame(values.astype(float).round(3), ids(n_proteins), terms))
        labels.append(pd.DataFrame(true, ids(n_proteins), terms))
    files = Files(folder, pd.concat(scores, axis=1), pd.concat(labels, axis=1))
    (folder / "go.obo").write_text("\n".join(stanzas))
    write_long(files.flat, files.scores)
    write_pairs(folder / "truth.tsv", files.labels)
    return files
