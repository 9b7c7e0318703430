"""Detecting inputs that score the same protein in the same namespace."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from hemdag_dist.errors import InputError
from hemdag_dist.io.batches import MERGE_ADVICE, Batch, CellBatch
from hemdag_dist.io.ontologies import read_ontology
from hemdag_dist.ontology import Dag, resolve

# GO's most used terms. They identify a file's namespaces when the job's ontology has none.
_GO_EXCERPT = Path(__file__).parents[1] / "example" / "go.obo.gz"
_DROPPED, _UNKNOWN = -1, -2  # in place of a namespace's index
_UNSCORED = -1  # in place of an input's index


class OverlapChecker:
    """Records which input scores each protein in each namespace, and refuses a second input.

    Its memory is 4 bytes for each term, and for each protein and namespace.
    """

    def __init__(self, dag: Dag | None, input_names: Sequence[str]) -> None:
        self._dag, self._input_names = dag, input_names
        has_namespaces = dag is not None and any(dag.namespaces)
        self._reference = dag if dag and has_namespaces else read_ontology(str(_GO_EXCERPT))
        self._namespaces, self._reference_indices = np.unique(
            self._reference.namespaces, return_inverse=True
        )
        self._term_namespaces = np.empty(0, np.int32)
        self._owners = np.empty((len(self._namespaces), 0), np.int32)

    def add_batch(
        self, input_index: int, batch: Batch, rows: np.ndarray, columns: np.ndarray
    ) -> None:
        """`rows` and `columns` number the batch's ids over all inputs, by first appearance."""
        self._add_terms(batch.terms, columns)
        self._reserve_rows(int(rows.max(initial=-1)) + 1)
        namespaces = self._term_namespaces[columns]
        known = np.unique(namespaces[namespaces >= 0])
        # A term of unknown namespace counts in those of the batch's other terms, or else in all.
        for namespace in known if len(known) else range(len(self._namespaces)):
            scored = _find_scored_rows(batch, (namespaces == namespace) | (namespaces == _UNKNOWN))
            owners = self._owners[namespace, rows[scored]]
            for index in np.flatnonzero((owners != _UNSCORED) & (owners != input_index))[:1]:
                first, second = self._input_names[owners[index]], self._input_names[input_index]
                suffix = f" in {self._namespaces[namespace]}" if len(known) else ""
                raise InputError(
                    f"{first} and {second} both score the protein {batch.proteins[scored[index]]}"
                    f"{suffix}. For different genomes, give --each. {MERGE_ADVICE}"
                    + ". For files of different namespaces, give --ontology"
                    * (self._dag is None and not len(known))
                )
            self._owners[namespace, rows[scored]] = input_index

    def _add_terms(self, terms: Sequence[str], columns: np.ndarray) -> None:
        numbers, indices = np.unique(columns, return_index=True)
        new_terms = [terms[index] for index in indices[numbers >= len(self._term_namespaces)]]
        matches = resolve(self._reference, new_terms).numbers
        namespaces = np.where(matches >= 0, self._reference_indices[matches], _UNKNOWN)
        if self._dag is not None:
            namespaces[resolve(self._dag, new_terms).numbers < 0] = _DROPPED
        self._term_namespaces = np.append(self._term_namespaces, namespaces.astype(np.int32))

    def _reserve_rows(self, row_count: int) -> None:
        if row_count > self._owners.shape[1]:  # at least doubles, so that growth takes linear time
            self._owners = np.pad(self._owners, ((0, 0), (0, row_count)), constant_values=_UNSCORED)


def _find_scored_rows(batch: Batch, term_mask: np.ndarray) -> np.ndarray:
    """The indices in `batch.proteins` that have a score for any term in `term_mask`."""
    if not isinstance(batch, CellBatch):
        return np.flatnonzero(~np.isnan(batch.values[:, term_mask]).all(axis=1))
    rows = batch.rows[term_mask[batch.columns] & ~np.isnan(batch.values)]
    return np.flatnonzero(np.bincount(rows))
