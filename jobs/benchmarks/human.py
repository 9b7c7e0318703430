"""The human data that the benchmarks share, and inputs of any size made from it."""

import argparse
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

import hemdag_dist as hd


@dataclass(frozen=True)
class Human:
    data: Path
    scratch: Path

    @property
    def obo(self) -> Path:
        return self.data / "human" / "go-2022-07-01.obo.gz"

    @cached_property
    def go(self) -> hd.Ontology:
        return hd.Ontology.read(self.obo)

    @cached_property
    def bp(self) -> hd.Ontology:
        return hd.Ontology.read(self.obo, namespace="BP")

    def scores(self, ontology: hd.Ontology) -> pd.DataFrame:
        """512 proteins, on the terms of the ontology that the predictor knows."""
        saved = np.load(self.data / "human" / "flat-scores.npz")
        frame = pd.DataFrame(saved["scores"], index=saved["protein"], columns=saved["term"])
        return frame[[term for term in ontology if term in frame.columns]]

    def noisy(self, ontology: hd.Ontology, n_proteins: int = 512) -> pd.DataFrame:
        """On all terms: one that the predictor lacks scores 0.3 to 1.2 times its lowest parent."""
        known, rng = self.scores(ontology).iloc[:n_proteins], np.random.default_rng(0)
        columns = {term: known[term].to_numpy() for term in known}
        for term in ontology:
            if term not in columns:
                above = np.min([columns[parent] for parent in ontology.parents(term)], axis=0)
                columns[term] = np.minimum(above * rng.uniform(0.3, 1.2, len(known)), 1)
        values = np.array([columns[term] for term in ontology], np.float32).T
        return pd.DataFrame(np.ascontiguousarray(values), known.index, ontology.terms)


@contextmanager
def human(parser: argparse.ArgumentParser) -> Iterator[tuple[Human, argparse.Namespace]]:
    parser.add_argument("--data", type=Path, default=Path("../shared/data"))
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        yield Human(arguments.data, Path(scratch)), arguments


def edges_among(ontology: hd.Ontology, terms: pd.Index) -> list[tuple[str, str]]:
    return [(parent, term) for term in terms for parent in ontology.parents(term)]
