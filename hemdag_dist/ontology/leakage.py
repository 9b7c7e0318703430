"""The proteins whose own labels went into their scores or features, and so cannot test them."""

import hashlib
import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain

import numpy as np

from hemdag_dist.errors import InputError
from hemdag_dist.ontology.proteins import accession


@dataclass(frozen=True)
class Leakage:
    """Protein ids by how their labels were used. `a | b` is the union; an empty record is false.

    Ids are compared by accession, so every spelling and version of a recorded id matches.
    """

    # A model, induced features or parameters were fitted on their labels.
    trained: frozenset[str] = frozenset()
    # The terms that `--known` set to 1, without ancestors; empty for a protein with only NOT rows.
    known: Mapping[str, frozenset[str]] = field(default_factory=dict)
    # `--known` was applied to proteins that were not recorded, as in stores of release 0.1.
    has_unrecorded_known: bool = False

    def __bool__(self) -> bool:
        return bool(self.trained or self.known or self.has_unrecorded_known)

    def __or__(self, other: Leakage) -> Leakage:
        return Leakage(
            self.trained | other.trained,
            group_terms(chain(self.known.items(), other.known.items())),
            self.has_unrecorded_known or other.has_unrecorded_known,
        )

    def map_ids(self, id_map: Mapping[str, str]) -> Leakage:
        """The record after `--id-map`. An id that is not in `id_map` is unchanged."""
        trained = frozenset(id_map.get(protein, protein) for protein in self.trained)
        known = ((id_map.get(protein, protein), terms) for protein, terms in self.known.items())
        return replace(self, trained=trained, known=group_terms(known))

    def select_proteins(self, proteins: Iterable[str]) -> Leakage:
        """The record of only `proteins`, in their spelling. They are iterated once."""
        if not (self.trained or self.known):
            return self
        trained_accessions = {accession(protein)[0] for protein in self.trained}
        known_by_accession = group_terms(
            (accession(protein)[0], terms) for protein, terms in self.known.items()
        )
        trained, known = set(), {}
        for protein in proteins:
            if (key := accession(protein)[0]) in trained_accessions:
                trained.add(protein)
            if key in known_by_accession:
                known[protein] = known_by_accession[key]
        return replace(self, trained=frozenset(trained), known=known)

    def compute_mask(self, proteins: Sequence[str]) -> np.ndarray:
        """bool, len(proteins): True where a protein is recorded. Refuses an incomplete record."""
        if self.has_unrecorded_known:
            raise InputError(
                "a store among the inputs was made with --known, and has no record of those "
                "proteins, so its scores would be compared with their own labels. Give the same "
                "--known here, or make the store again"
            )
        selected = self.select_proteins(proteins)
        leaked = selected.trained | selected.known.keys()
        return np.fromiter((protein in leaked for protein in proteins), np.bool_, len(proteins))

    def list_known_pairs(self) -> list[tuple[str, str]]:
        """Sorted (protein, term) pairs. The term is "" for a protein without a known term."""
        return sorted(
            (protein, term) for protein, terms in self.known.items() for term in terms or [""]
        )

    def summarize(self) -> dict[str, object]:
        """The counts of proteins and a digest of the record, for a store's attributes."""
        content = json.dumps([sorted(self.trained), self.list_known_pairs()])
        return {
            "trained": len(self.trained),
            "known": len(self.known),
            "unrecorded_known": self.has_unrecorded_known,
            "digest": hashlib.sha256(content.encode()).hexdigest()[:16],
        }


NO_LEAKAGE = Leakage()


def group_terms(entries: Iterable[tuple[str, Iterable[str]]]) -> dict[str, frozenset[str]]:
    """The union of each protein's terms."""
    grouped: dict[str, frozenset[str]] = {}
    for protein, terms in entries:
        grouped[protein] = grouped.get(protein, frozenset()).union(terms)
    return grouped


def find_trained(training_proteins: Iterable[str], proteins: Iterable[str]) -> Leakage:
    """The record of scores for `proteins` from a model that was fitted on `training_proteins`."""
    return Leakage(frozenset(training_proteins)).select_proteins(proteins)


def make_leakage_error(leaked_count: int, input_name: str = "the scores") -> InputError:
    """The error for an evaluation in which no protein remains without the leaked ones."""
    return InputError(
        f"no protein is left to test: the labels of all {leaked_count:,} annotated proteins went "
        f"into {input_name}, through --known, a model's training set, tuned parameters or induced "
        "features. Use other proteins' annotations, or scores that were made without those labels"
    )
