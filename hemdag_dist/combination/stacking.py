"""The learned combination: a monotone network over (protein, term) cells, and how it is applied.

One small network serves all the terms of a namespace. Its inputs are the sources' scores for the
cell. No weight on a path from a score to the output is negative, so more support cannot lower a
result. `fitting` learns it.

A network with a *prior* also reads statistics of the term, and scores frequent terms without any
support. That predicts what curators record, which is not what a protein does. Without a prior all
terms share one row of statistics, and only supported cells are scored.
"""

import hashlib
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import reduce

import numpy as np

from hemdag_dist.blocks import Block
from hemdag_dist.combination.rules import (
    PlainRule,
    Propagator,
    Support,
    cover_all_namespaces,
    namespace_numbers,
)
from hemdag_dist.correction import Corrector, Settings
from hemdag_dist.correction.bounds import Bounds
from hemdag_dist.kernels.combination import (
    PER_SOURCE,
    TermTables,
    describe_cells,
    run_network,
    select_cells,
)
from hemdag_dist.kernels.jit import read_only
from hemdag_dist.ontology import Dag
from hemdag_dist.ontology.ids import namespaces_of

# The corrections under which a greater flat score lowers no corrected one. GPAV's approximation
# and the bottom-up averages are not among them.
CORRECTIONS = {
    "max": Settings("max"),
    "htd": Settings("htd"),
    "midpoint": Settings("midpoint"),
    "isotonic": Settings("gpav", solver="exact"),
}
FREQUENT = 0.1  # a term that this share of proteins has is scored even if no source lists it
SLAB = 4000  # cells whose inputs are held at once, so that they stay in the processor's cache


@dataclass(frozen=True, eq=False, repr=False)
class TermStatistics:
    """What the training proteins say of each term of a namespace.

    `terms` are the most frequent first. The next three arrays have a row for each of them, and a
    last row for any other term.
    """

    terms: np.ndarray  # str
    frequency: np.ndarray
    mean_scores: np.ndarray  # × n_sources, over the proteins that the source has seen
    precision: np.ndarray  # × n_sources: the share of the source's scores that went to true cells
    # A term's context is a regression, without negative weights, of its label on the protein's
    # mean scores for the anchors: the terms that are predicted most. Only the first terms have one.
    anchors: np.ndarray  # their rows
    context: np.ndarray  # (n_anchors + 1) × n_first_terms; the last row is the intercept
    # An unseen protein gets, from each source, these shares of the other sources' mean and of
    # the source's own mean score for the term.
    stand_in: np.ndarray  # n_sources × 2

    @classmethod
    def create_uniform(cls, stand_in_shares: np.ndarray) -> TermStatistics:
        """Statistics that tell no terms apart, with each source's share of the others' mean."""
        zeros = np.zeros((1, len(stand_in_shares)), np.float32)
        stand_in = np.column_stack([stand_in_shares, zeros[0]]).astype(np.float32)
        return cls(
            np.array([], str), zeros[:, 0], zeros, zeros, np.arange(0), zeros[:, :0], stand_in
        )

    def term_inputs(self) -> np.ndarray:
        """A row for each term. The mean scores come last, as they alone may count against it."""
        share, floor = self.frequency.astype(float), 1e-3
        log_odds = np.log((share + floor) / (1 - share + floor))
        return np.column_stack([share, log_odds, self.precision, np.log(self.mean_scores + floor)])

    def rows_on(self, axis: Dag) -> np.ndarray:
        """The row for each term of the axis."""
        row = dict(zip(self.terms.tolist(), range(len(self.terms)), strict=True))
        return np.array([row.get(term, len(row)) for term in axis.terms.tolist()], np.uint32)

    def tables(self, row_of: np.ndarray) -> TermTables:
        anchor_of = np.full(len(self.frequency), -1)
        anchor_of[self.anchors] = np.arange(len(self.anchors))
        floats = self.term_inputs().T, self.mean_scores.T, self.context, self.stand_in
        indices = read_only(row_of), read_only(anchor_of[row_of])
        return TermTables(*indices, *(read_only(one, np.float32) for one in floats))


@dataclass(frozen=True, eq=False, repr=False)
class Stacker:
    """A fitted combination. A namespace that it lacks gets the mean of the sources."""

    statistics: Mapping[str, TermStatistics]  # by namespace
    units: Mapping[str, np.ndarray]  # by namespace, as `run_network` takes them
    correction: str = "midpoint"  # one of CORRECTIONS

    @property
    def has_prior(self) -> bool:
        return any(len(statistics.terms) for statistics in self.statistics.values())

    def frequent_terms(self) -> list[str]:
        """The terms that every protein gets a score for."""
        parts = (one.terms[one.frequency[:-1] >= FREQUENT] for one in self.statistics.values())
        return [term for part in parts for term in part.tolist()]

    def in_release(self, dag: Dag) -> Stacker:
        """With retired ids replaced, unless the model has statistics of the replacement too."""

        def renamed(one: TermStatistics) -> TermStatistics:
            own = set(one.terms.tolist())
            live = ((term, dag.aliases.get(term, term)) for term in one.terms.tolist())
            terms = [old if new in own else new for old, new in live]
            return replace(one, terms=np.array(terms, str))

        return replace(self, statistics={name: renamed(s) for name, s in self.statistics.items()})

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Arrays of numbers and of text, none of objects, that `from_arrays` takes back."""
        arrays = {
            "namespaces": np.array([*self.units], str),
            "correction": np.array([self.correction]),
        }
        for number, name in enumerate(self.units):
            parts = vars(self.statistics[name]) | {"units": self.units[name]}
            arrays |= {f"{key}_{number}": one for key, one in parts.items()}
        return arrays

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Stacker:
        statistics, units = {}, {}
        for number, name in enumerate(arrays["namespaces"].tolist()):
            parts = (arrays[f"{one.name}_{number}"] for one in fields(TermStatistics))
            statistics[name], units[name] = TermStatistics(*parts), arrays[f"units_{number}"]
        return cls(statistics, units, str(arrays["correction"][0]))

    def description(self) -> dict[str, object]:
        digest = hashlib.sha256()
        for array in self.to_arrays().values():
            digest.update("\n".join(array).encode() if array.dtype.kind == "U" else array.tobytes())
        model = f"sha256 {digest.hexdigest()[:16]}"
        return {
            "rule": "learned",
            "model": model,
            "prior": self.has_prior,
            "correction": self.correction,
        }


def count_inputs(n_sources: int) -> tuple[int, int]:
    """How many inputs a cell has, covariates aside, and how many of the first are monotone."""
    n_monotone = PER_SOURCE * n_sources + 1 + 2 + n_sources
    return n_monotone + n_sources, n_monotone


def describe(
    support: Support,
    namespace: int,
    tables: TermTables,
    cells: np.ndarray,
    covariates: np.ndarray | None = None,
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yields a few of the cells at a time, and their inputs: n_inputs × n_cells."""
    fixed = (
        read_only(support.indptr),
        read_only(support.terms),
        read_only(support.scores, np.float32),
        read_only(support.seen[:, namespace]),
    )
    n_own = count_inputs(len(support.scores))[0]
    n_inputs = n_own + (0 if covariates is None else covariates.shape[1])
    for first in range(0, len(cells), SLAB):
        some = cells[first : first + SLAB]
        inputs = np.empty((n_inputs, len(some)), np.float32)
        describe_cells(*fixed, read_only(some).view(np.uint64), tables, inputs)
        if covariates is not None:
            inputs[n_own:] = covariates[np.searchsorted(support.indptr, some, "right") - 1].T
        yield some, inputs


class LearnedRule:
    """A `Stacker` arranged for one axis. Threads may share it."""

    def __init__(self, axis: Dag, model: Stacker) -> None:
        self._namespace_of = namespace_numbers(axis)
        self._networks: dict[int, tuple[TermTables, np.ndarray]] = {}
        self.is_frequent = np.zeros(len(axis), bool)
        for number, (name, members) in enumerate(namespaces_of(axis).items()):
            if (statistics := model.statistics.get(name)) is not None:
                row_of = statistics.rows_on(axis)
                units = read_only(model.units[name], np.float32)
                self._networks[number] = statistics.tables(row_of), units
                self.is_frequent |= members & (statistics.frequency[row_of] >= FREQUENT)

    def pool(
        self,
        support: Support,
        covariates: np.ndarray | None = None,
        rows: np.ndarray | None = None,
    ) -> np.ndarray:
        """A probability for each cell; not yet consistent. It is 0 outside the mask `rows`."""
        rows = np.ones(len(support.seen), bool) if rows is None else rows
        if len(self._networks) > self._namespace_of.max():
            out = np.zeros(len(support.terms), support.scores.dtype)
        else:
            out = PlainRule().pool(support, self._namespace_of)
            out *= np.repeat(rows, np.diff(support.indptr))
        support = replace(support, scores=read_only(support.scores, np.float32))
        listed = read_only(support.indptr), read_only(support.terms), support.scores
        room = np.empty(len(support.terms) + 1, np.int64)
        for number, (tables, units) in self._networks.items():
            masks = self._namespace_of == number, read_only(self.is_frequent)
            cells = room[: select_cells(*listed, np.flatnonzero(rows), *masks, room)]
            for some, inputs in describe(support, number, tables, cells, covariates):
                log_odds = np.empty(len(some), np.float32)
                run_network(inputs, units, log_odds)
                out[some] = 1 / (1 + np.exp(np.minimum(-log_odds, 80), dtype=np.float64))
        return out


@dataclass(frozen=True)
class HeldOut:
    """The proteins that a model was fitted on, and for each a model that has not seen it."""

    rows: np.ndarray  # ascending
    folds: np.ndarray  # of each row
    models: Sequence[Stacker]  # each without its fold

    def folds_of(self, rows: range) -> np.ndarray:
        """-1 for the other proteins."""
        mine = slice(*np.searchsorted(self.rows, [rows.start, rows.stop]))
        folds = np.full(len(rows), -1)
        folds[self.rows[mine] - rows.start] = self.folds[mine]
        return folds

    def description(self) -> dict[str, object]:
        return {"folds": len(self.models), "out_of_fold": len(self.rows)} if self.models else {}


NONE_HELD_OUT = HeldOut(np.arange(0), np.arange(0), ())


class StackedCombiner:
    """Combines the sources' flat blocks, whose columns are `axis.terms`, by a `Stacker`.

    The result is consistent and within the bounds. It is sparse if all the sources are. Only a
    model with a prior uses `covers`; see `Propagator`.
    """

    def __init__(
        self,
        axis: Dag,
        model: Stacker,
        covers: np.ndarray | None = None,
        bounds: Bounds | None = None,
        held_out: HeldOut = NONE_HELD_OUT,
    ) -> None:
        covers = cover_all_namespaces(axis) if covers is None else covers
        self.propagate = Propagator(axis, covers if model.has_prior else None, bounds)
        self._held_out = held_out
        self._rules = [LearnedRule(axis, one) for one in (*held_out.models, model)]
        is_frequent = np.any([one.is_frequent for one in self._rules], axis=0)
        self._always = axis.with_ancestors(np.flatnonzero(is_frequent))
        self._correct = Corrector(axis, CORRECTIONS[model.correction])

    def __call__(self, sources: Sequence[Block], covariates: np.ndarray | None = None) -> Block:
        """For a block that holds all the proteins, or where no protein has bounds of its own."""
        return self.with_counts(sources, range(sources[0].shape[0]), covariates)[0]

    def with_counts(
        self, sources: Sequence[Block], rows: range, covariates: np.ndarray | None = None
    ) -> tuple[Block, Counter[str]]:
        """The block of `rows`, and the counts of what the bounds changed."""
        support, counts = self.propagate(sources, rows, self._always)
        folds = self._held_out.folds_of(rows)
        parts = (self._rules[k].pool(support, covariates, folds == k) for k in np.unique(folds))
        bounds, flat = self.propagate.bounds, support.block(reduce(np.add, parts))
        # A prior gives frequent terms a score even where they are ruled out.
        combined, more = bounds.clamp(self._correct(bounds.hide(flat, rows)[0]), rows)
        return combined, counts + more
