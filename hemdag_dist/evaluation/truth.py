"""What predictions are evaluated against: the rules, the truth, and a benchmark per namespace."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from hemdag_dist.blocks import Block, Matrix, SparseBlock
from hemdag_dist.errors import InputError, examples, unknown_choice
from hemdag_dist.kernels.evaluation import Cells, Sets, TruthArrays, cut_dense, cut_sparse
from hemdag_dist.ontology import Dag, resolve
from hemdag_dist.ontology.annotations import Annotations, propagated
from hemdag_dist.ontology.leakage import Leakage, make_leakage_error
from hemdag_dist.ontology.proteins import match_proteins, respelled

PROPAGATIONS = ("max", "fill", "none")
NORMS = ("cafa", "pred", "gt")
LEAST_STEP = 1e-5
MOST_BOOTSTRAP_POINTS = 2_000_000  # resamples × thresholds; each takes 80 bytes


@dataclass(frozen=True)
class Rules:
    """How metrics are computed, by the flags of `hemdag evaluate`."""

    step: float = 0.01
    propagate: str = "max"
    norm: str = "cafa"
    roots: bool = False
    max_terms: int | None = None
    scored_only: bool = False
    min_positives: int = 1
    recalls: tuple[float, ...] = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1.0)
    precision: float | None = None
    r_fmax: bool = False
    bootstrap: int = 0
    seed: int = 0

    def __post_init__(self) -> None:
        if self.propagate not in PROPAGATIONS:
            raise unknown_choice("propagation", self.propagate, PROPAGATIONS)
        if self.norm not in NORMS:
            raise unknown_choice("norm", self.norm, NORMS)
        if not LEAST_STEP <= self.step <= 0.5:
            raise InputError(f"step is {self.step}; it must be from {LEAST_STEP:.5f} to 0.5")
        for name, share in [("precision", self.precision), *(("recall", r) for r in self.recalls)]:
            if share is not None and not 0 < share <= 1:
                raise InputError(f"{name} is {share}; it must be above 0 and at most 1")
        self._check_counts()

    def _check_counts(self) -> None:
        for name, least in {"max_terms": 1, "min_positives": 1, "bootstrap": 0, "seed": 0}.items():
            if (value := getattr(self, name)) is not None and value < least:
                raise InputError(f"{name.replace('_', ' ')} is {value}; give {least} or more")
        most = MOST_BOOTSTRAP_POINTS // len(self.thresholds())
        if self.bootstrap > most:
            raise InputError(
                f"at step {self.step} the bootstrap takes at most {most:,} resamples. "
                "Ask for fewer, or for a greater step"
            )

    def thresholds(self) -> np.ndarray:
        """step, 2·step, ... below 1, each the number that its decimal digits name."""
        return np.round(np.arange(1, math.ceil(round(1 / self.step, 6))) * self.step, 12)


@dataclass(frozen=True)
class Reference(Annotations):
    """The true annotations, with the weights, known terms and folds of an evaluation."""

    # What was known of each protein when the predictions were made, in the shape of `labels`.
    known: sparse.csr_array | None = None
    ia: np.ndarray | None = None  # n_terms
    interest: np.ndarray | None = None  # n_terms, bool
    folds: np.ndarray | None = None  # n_proteins, from 0
    ia_origin: Mapping[str, str] | None = None  # "read_from" or "computed_from", and a name
    is_leaked: np.ndarray | None = None  # n_proteins, bool: their labels went into the scores


def exclude_leakage(reference: Reference, leakage: Leakage, has_known: bool = False) -> Reference:
    """The reference in which no label counts that went into the scores.

    The proteins of `leakage` are left out. But a partial-knowledge evaluation, which has
    `reference.known` or `has_known`, keeps those of `leakage.known`, without their known cells.
    """
    if leakage and (has_known or reference.known is not None):
        known = _build_known_cells(reference, leakage.select_proteins(reference.proteins).known)
        known = known if reference.known is None else known + reference.known
        reference, leakage = replace(reference, known=known), Leakage(leakage.trained)
    if not leakage:
        return reference
    return replace(reference, is_leaked=leakage.compute_mask(reference.proteins))


def _build_known_cells(
    reference: Reference, known: Mapping[str, frozenset[str]]
) -> sparse.csr_array:
    """The terms of `known` with their ancestors, in the shape of `reference.labels`."""
    terms = sorted(frozenset[str]().union(*known.values()))
    term_index = dict(zip(terms, resolve(reference.dag, terms).numbers.tolist(), strict=True))
    pairs = [
        (row, term_index[term])
        for row, protein in enumerate(reference.proteins)
        for term in known.get(protein, ())
        if term_index[term] >= 0
    ]
    cells = np.ones(len(pairs), np.bool_), tuple(np.array(pairs, np.int64).reshape(-1, 2).T)
    return propagated(reference.dag, sparse.csr_array(cells, reference.labels.shape))


def ia_by_term(dag: Dag, given: Mapping[str, float], source: str) -> np.ndarray:
    """Information accretion for each term of `dag`; 0 for one not listed by its own id.

    IA belongs to a place in the graph, so it does not pass from a retired id to its replacement.
    """
    found = resolve(dag, given)
    found.require_any(dag, source)
    ia = np.zeros(len(dag))
    for term, number in zip(given, found.numbers, strict=True):
        # Published tables hold rounding errors such as -1e-16.
        if not -1e-9 <= given[term] < np.inf:
            raise InputError(f"{source}: the IA of {term} is {given[term]}; it must be 0 or more")
        if number >= 0 and term not in found.mapped:
            ia[number] = max(given[term], 0)
    return ia


def among(proteins: Sequence[str], given: Sequence[str], source: str) -> np.ndarray:
    """Which of the truth's proteins are among those that `source` gives; some must be."""
    is_listed = np.zeros(len(proteins), np.bool_)
    is_listed[match_proteins(given, proteins, source, "the truth")[1]] = True
    if not is_listed.any():
        raise InputError(
            f"{source} and the truth have no protein in common. Its proteins: "
            f"{examples(given) or 'none'}; the truth's: {examples(proteins)}"
        )
    return is_listed


def shuffled_places(proteins: Sequence[str], seed: int) -> np.ndarray:
    """Each protein's place in a random order, which the order of the lines does not change."""
    places = np.empty(len(proteins), np.int64)
    by_id = np.argsort(np.array(proteins, object))
    places[by_id] = np.random.default_rng(seed).permutation(len(proteins))
    return places


def deal_folds(proteins: Sequence[str], n_folds: int, seed: int) -> np.ndarray:
    """A fold for each protein, at random; their sizes differ by one at most."""
    if not 2 <= n_folds <= len(proteins):
        raise InputError(
            f"folds is {n_folds}; give at least 2, and no more than the {len(proteins):,} "
            "proteins with truth"
        )
    return shuffled_places(proteins, seed) % n_folds


def named_folds(proteins: Sequence[str], given: Mapping[str, object], source: str) -> np.ndarray:
    """Each protein's fold as the user gave it, numbered from 0; -1 for one that is in none."""
    given = dict(zip(respelled(list(given), proteins), given.values(), strict=True))
    names = sorted({str(given[protein]) for protein in proteins if protein in given})
    if len(names) < 2:
        raise InputError(
            f"{source} puts the proteins with truth in {len(names)} folds; at least 2 are needed. "
            f"Its proteins: {examples(given)}; the truth's: {examples(proteins)}"
        )
    number = {name: at for at, name in enumerate(names)}
    return np.array([number[str(given[one])] if one in given else -1 for one in proteins])


MOST_GROUPS = 2**22  # terms × folds


@dataclass(frozen=True)
class Benchmark:
    """The proteins and terms of one namespace that are evaluated, numbered from 0."""

    namespace: str
    dag: Dag  # the terms that are scored or true
    proteins: np.ndarray  # their numbers in the reference
    truth: TruthArrays
    is_weighted: bool
    is_ranked: np.ndarray  # the terms that term-centric metrics cover
    folds: np.ndarray
    # Proteins without scores that were only counted, and how many of them have each term.
    n_missed: int
    missed: np.ndarray
    leaked: np.ndarray  # the reference's numbers of the proteins that were left out as leaked

    @property
    def n_proteins(self) -> int:
        return len(self.proteins) + self.n_missed

    @property
    def n_folds(self) -> int:
        return int(self.folds.max(initial=0)) + 1

    @cached_property
    def positives(self) -> np.ndarray:
        return np.bincount(self.truth.labels.members, minlength=len(self.dag)) + self.missed

    def groups(self, sets: Sets, proteins: np.ndarray) -> np.ndarray:
        """The group, fold × n_terms + term, of each member of these proteins' sets."""
        sizes = sets.start[proteins + 1] - sets.start[proteins]
        at = np.arange(sizes.sum()) + np.repeat(sets.start[proteins + 1] - sizes.cumsum(), sizes)
        return sets.members[at] + np.repeat(self.folds[proteins] * len(self.dag), sizes)

    def group_sizes(self) -> np.ndarray:
        """The proteins that each group is evaluated on: those for which its term is not known."""
        sizes = np.repeat(np.bincount(self.folds, minlength=1) + self.n_missed, len(self.dag))
        known = self.groups(self.truth.known, np.arange(len(self.proteins)))
        return sizes - np.bincount(known, minlength=len(sizes))


def build_benchmark(
    namespace: str,
    reference: Reference,
    rules: Rules,
    members: np.ndarray,
    is_scored: np.ndarray,
    is_eligible: np.ndarray,
) -> Benchmark | None:
    """One namespace's benchmark, or None if no eligible protein has truth in it.

    `members` and `is_scored` are masks of terms. A protein has truth if one of its terms counts, so
    a root alone is truth only under `rules.roots`. If all of them are leaked, it has no proteins.
    """
    dag, others = reference.dag, reference.others
    missed = others.with_term if others else np.zeros(len(dag), np.int64)
    is_true = np.bincount(reference.labels.indices, minlength=len(dag)) + missed > 0
    interest = members if reference.interest is None else members & reference.interest
    is_ranked = ~dag.is_root & (members & is_scored if reference.interest is None else interest)
    terms = dag.with_ancestors(np.flatnonzero(is_ranked | members & (is_scored | is_true)))
    labels, known = _labels_and_known(reference, terms)
    is_counted = (interest & (rules.roots | ~dag.is_root))[terms]
    has_truth = (labels @ is_counted) & is_eligible
    if not (has_truth.any() or (others and others.in_namespace[namespace])):
        return None
    is_leaked = np.zeros_like(has_truth) if reference.is_leaked is None else reference.is_leaked
    proteins = np.flatnonzero(has_truth & ~is_leaked)
    ia = np.zeros(len(terms)) if reference.ia is None else reference.ia[terms]
    weights = np.column_stack([is_counted, is_counted * ia])
    part = dag.axis(terms)
    truth = _truth_arrays(part, labels[proteins], known[proteins], weights)
    folds = np.zeros(len(proteins)) if reference.folds is None else reference.folds[proteins]
    folds = np.unique(folds, return_inverse=True)[1]
    is_weighted = reference.ia is not None
    n_missed = others.in_namespace[namespace] if others else 0
    return Benchmark(
        namespace,
        part,
        proteins,
        truth,
        is_weighted,
        is_ranked[terms],
        folds,
        n_missed,
        missed[terms],
        np.flatnonzero(has_truth & is_leaked),
    )


def require_unleaked(benchmarks: Sequence[Benchmark], scored_proteins: np.ndarray) -> None:
    """Refuse a prediction whose proteins with truth are all leaked. Both number the reference's."""
    leaked_masks = [np.isin(scored_proteins, benchmark.leaked) for benchmark in benchmarks]
    leaked_count = np.any(leaked_masks, axis=0).sum()
    if leaked_count and not any(np.isin(scored_proteins, b.proteins).any() for b in benchmarks):
        raise make_leakage_error(int(leaked_count))


def _truth_arrays(
    dag: Dag, labels: sparse.csr_array, known: sparse.csr_array, weights: np.ndarray
) -> TruthArrays:
    sizes = np.ascontiguousarray(labels @ weights)
    return TruthArrays(as_sets(dag.parents), as_sets(labels), as_sets(known), weights, sizes)


def _labels_and_known(
    reference: Reference, terms: np.ndarray
) -> tuple[sparse.csr_array, sparse.csr_array]:
    labels = sparse.csr_array(reference.labels)[:, terms]
    if reference.known is None:
        return labels, sparse.csr_array(labels.shape, dtype=np.bool_)
    known = sparse.csr_array(reference.known)[:, terms]
    return labels > known, known


def as_sets(csr: sparse.csr_array) -> Sets:
    return Sets(csr.indptr.astype(np.int64), csr.indices.astype(np.uint32))


def cut(block: Block, rows: np.ndarray, proteins: np.ndarray, term_of: np.ndarray) -> Cells:
    """The cells of `rows`, which are `proteins`, in the columns whose `term_of` is not -1."""
    is_sparse = isinstance(block, SparseBlock)
    room = len(block.values) if is_sparse else len(rows) * np.count_nonzero(term_of >= 0)  # type: ignore[union-attr]
    start = np.zeros(len(rows) + 1, np.int64)
    out = Cells(proteins, start, np.empty(room + 1, np.uint32), np.empty(room + 1, block.dtype))
    if isinstance(block, SparseBlock):
        cut_sparse(Sets(block.indptr, block.indices), block.values, rows, term_of, out)
    else:
        cut_dense(block, rows, term_of, out)
    return out._replace(terms=out.terms[: start[-1]], values=out.values[: start[-1]])


@dataclass(frozen=True)
class TruthMatch:
    """Where the rows and columns of a prediction lie in the truth."""

    rows: np.ndarray  # those with truth, ascending
    proteins: np.ndarray  # the reference's number for each
    terms: np.ndarray  # the reference's number for each column


def match(name: str, matrix: Matrix, reference: Reference) -> TruthMatch:
    """Find a prediction's rows and columns in the truth. Refuses one that shares none."""
    rows, proteins = match_proteins(matrix.proteins, reference.proteins, name, "the truth")
    if not len(rows):
        raise InputError(
            f"{name} and the truth have no protein in common. Its proteins: "
            f"{examples(matrix.proteins[:4])}; the truth's: {examples(reference.proteins)}. "
            "Use the same kind of id in both, or give an id map"
        )
    if len(twice := np.flatnonzero(np.bincount(proteins) > 1)):
        ids = examples(reference.proteins[at] for at in twice.tolist())
        raise InputError(f"{name} has more than one row for {ids}: merge or rename them")
    terms = np.array([reference.dag.index[term] for term in matrix.columns], np.int64)
    is_true = np.bincount(reference.labels.indices, minlength=len(reference.dag)) > 0
    if not is_true[terms].any():
        raise InputError(
            f"{name} and the truth have no term in common. Its terms: {examples(matrix.columns)}; "
            f"the truth's: {examples(reference.dag.terms[is_true])}. Are they of one namespace?"
        )
    return TruthMatch(rows, proteins, terms)
