"""Fitting the learned combination on annotated proteins."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain

import numpy as np
from scipy import sparse

from hemdag_dist.blocks import Block
from hemdag_dist.combination.rules import (
    Propagator,
    Support,
    cover_all_namespaces,
    namespace_numbers,
)
from hemdag_dist.combination.stacking import (
    FREQUENT,
    Stacker,
    TermStatistics,
    count_inputs,
    describe,
)
from hemdag_dist.errors import InputError
from hemdag_dist.kernels.network import adam
from hemdag_dist.ontology import Dag
from hemdag_dist.ontology.ids import namespaces_of

LEAST_PROTEINS = 20  # annotated in a namespace, for it to get a network


@dataclass(frozen=True)
class TrainingSet:
    """Annotated proteins, with what the sources say of them."""

    axis: Dag
    support: Support
    labels: sparse.csr_array  # n_proteins × n_terms, propagated
    covariates: np.ndarray | None = None
    frequencies: np.ndarray | None = None
    prior: bool = False  # whether statistics by term are learned too

    @cached_property
    def is_annotated(self) -> np.ndarray:
        return annotated_in(self.axis, self.labels)

    @cached_property
    def is_true(self) -> np.ndarray:
        """The label of each cell."""
        return self.labels_at(self.support.row_numbers(), self.support.terms)

    def labels_at(self, rows: np.ndarray, terms: np.ndarray) -> np.ndarray:
        """The labels of cells that are sorted by row, and then by term."""
        keys, true_keys = (
            one[0].astype(np.int64) * len(self.axis) + one[1]
            for one in ((rows, terms), self.labels.nonzero())
        )
        at = np.searchsorted(keys, true_keys)
        is_true = np.zeros(len(keys), bool)
        is_true[at[np.append(keys, -1)[at] == true_keys]] = True
        return is_true

    def without(self, source: int) -> TrainingSet:
        return replace(self, support=self.support.without(source))


def annotated_in(axis: Dag, labels: sparse.csr_array) -> np.ndarray:
    """n_proteins × n_namespaces. A root alone is how curators say that nothing is known."""
    return labels @ np.column_stack([one & ~axis.is_root for one in namespaces_of(axis).values()])


def likely_terms(axis: Dag, labels: sparse.csr_array) -> np.ndarray:
    """The terms that could be frequent in any half of the proteins, with their ancestors."""
    n_annotated = annotated_in(axis, labels).sum(axis=0)[namespace_numbers(axis)]
    is_likely = labels.sum(axis=0) >= np.maximum(n_annotated * FREQUENT / 2, 1)
    return axis.with_ancestors(np.flatnonzero(is_likely))


def fit_stacker(
    axis: Dag,
    sources: Sequence[Block],
    labels: sparse.csr_array,
    covariates: np.ndarray | None = None,
    frequencies: np.ndarray | None = None,
    seed: int = 0,
    prior: bool = False,
) -> Stacker:
    """Learn to combine flat blocks, whose columns are `axis.terms`, from propagated labels.

    `covariates`, n_proteins × k, are further inputs that may count either way. `frequencies`
    replaces, in the `prior`, each term's share of the proteins that are annotated in its namespace.
    """
    labels = sparse.csr_array(labels, dtype=bool)
    always = likely_terms(axis, labels) if prior else None
    if always is not None and frequencies is not None:
        always = np.union1d(always, axis.with_ancestors(np.flatnonzero(frequencies >= FREQUENT)))
    propagate = Propagator(axis, cover_all_namespaces(axis) if prior else None)
    support, _ = propagate(sources, range(labels.shape[0]), always)
    data = TrainingSet(axis, support, labels, covariates, frequencies, prior)
    return fit(data, np.ones(labels.shape[0], bool), learnable_namespaces(data, prior), seed)


def learnable_namespaces(data: TrainingSet, required: bool = True) -> list[str]:
    """Those that have enough annotated proteins, and that a source predicts.

    If there is none and one is `required`, that is an error.
    """
    counts = (data.is_annotated & data.support.seen.any(axis=2)).sum(axis=0)
    names = list(namespaces_of(data.axis))
    if required:
        require_enough(counts.max())
    return [name for name, count in zip(names, counts, strict=True) if count >= LEAST_PROTEINS]


def require_enough(n_proteins: int) -> None:
    if n_proteins < LEAST_PROTEINS:
        raise InputError(
            f"learning a combination takes at least {LEAST_PROTEINS} proteins with both scores and "
            f"annotations in one namespace, and a few hundred to do well; there are {n_proteins}. "
            "Leave out --truth for the mean of the sources"
        )


def fit(data: TrainingSet, is_used: np.ndarray, namespaces: Sequence[str], seed: int) -> Stacker:
    """Fit on the proteins of the mask `is_used`. No other protein's labels are read."""
    statistics, units = {}, {}
    fit_namespace = _fit_with_prior if data.prior else _fit_without_prior
    for number, name in enumerate(namespaces_of(data.axis)):
        if name in namespaces:
            rows = np.flatnonzero(is_used & data.is_annotated[:, number])
            if fitted := fit_namespace(data, number, rows, seed):
                statistics[name], units[name] = fitted
    return Stacker(statistics, units)


def _fit_without_prior(
    data: TrainingSet, namespace: int, rows: np.ndarray, seed: int
) -> tuple[TermStatistics, np.ndarray] | None:
    """Learn from the supported cells below the roots. None if hardly any protein has such a cell.

    Predictors that were built from curated records omit what curators omit, so the truth overstates
    how much an omission counts against a term. The score of an omission is therefore fitted on all
    cells that a source does not support, including the proteins that it has not seen.
    """
    support, rng = data.support, np.random.default_rng(seed)
    is_member = (namespace_numbers(data.axis) == namespace) & ~data.axis.is_root
    is_used = np.repeat(np.isin(np.arange(len(support.seen)), rows), np.diff(support.indptr))
    cells = np.flatnonzero(is_used & is_member[support.terms] & support.scores.any(axis=0))
    cells, offsets = _draw_cells(data, cells, np.zeros(len(data.axis)), rng)
    cell_rows = np.searchsorted(support.indptr, cells, "right") - 1
    if len(np.unique(cell_rows)) < LEAST_PROTEINS // 4:
        return None
    seen = support.seen[cell_rows, namespace].T
    statistics = TermStatistics.create_uniform(_fit_stand_in_shares(support.scores[:, cells], seen))
    tables = statistics.tables(statistics.rows_on(data.axis))
    unseen = np.flatnonzero(~seen.all(axis=0))
    all_seen = replace(support, seen=np.ones_like(support.seen))
    slabs = chain(
        describe(support, namespace, tables, cells, data.covariates),
        describe(all_seen, namespace, tables, cells[unseen], data.covariates),
    )
    order = np.append(np.arange(len(cells)), unseen)
    sample = np.vstack([slab.T for _, slab in slabs]), data.is_true[cells[order]], offsets[order]
    n_monotone = count_inputs(len(support.scores))[1]
    return statistics, train_network(*sample, n_monotone, min(DECAY / len(rows), 1), rng)


def _fit_stand_in_shares(scores: np.ndarray, seen: np.ndarray) -> np.ndarray:
    """Regress each source on the mean of the others. Both arrays are n_sources × n_cells."""
    others = (scores.sum(0) - scores) / np.maximum(seen.sum(0) - 1, 1) * seen
    return np.clip((scores * others).sum(1) / np.maximum((others**2).sum(1), 1e-12), 0, 1)


INNER_FOLDS = 5


def _fit_with_prior(
    data: TrainingSet, namespace: int, rows: np.ndarray, seed: int
) -> tuple[TermStatistics, np.ndarray]:
    """The network learns from statistics without the cell's own protein, as it will meet them."""
    rng = np.random.default_rng(seed)
    folds = np.full(len(data.support.seen), -1)
    folds[rows] = rng.permutation(len(rows)) % INNER_FOLDS
    counts = _TermCounts(data, namespace, folds)
    whole = counts.statistics()
    row_of = whole.rows_on(data.axis)
    cells, offsets = _draw_cells(data, counts.cells, whole.frequency[row_of], rng)
    fold_of = folds[np.searchsorted(data.support.indptr, cells, "right") - 1]
    inputs = []
    for fold in range(INNER_FOLDS):
        tables = counts.statistics(without=fold).tables(row_of)
        slabs = describe(data.support, namespace, tables, cells[fold_of == fold], data.covariates)
        inputs += [slab.T for _, slab in slabs]
    order = np.argsort(fold_of, kind="stable")
    sample = np.vstack(inputs), data.is_true[cells[order]], offsets[order]
    n_monotone = count_inputs(len(data.support.scores))[1]
    return whole, train_network(*sample, n_monotone, decay=min(DECAY / len(rows), 1), rng=rng)


N_ANCHORS, N_CONTEXTS = 256, 512
LEAST_POSITIVES = 5  # of a term with a context
PRIOR_SCORE = 4  # a term's precision starts as if so much score had gone to average terms
RIDGE = 20


class _TermCounts:
    """Sums over each inner fold's proteins, from which the statistics without any fold follow."""

    def __init__(self, data: TrainingSet, namespace: int, folds: np.ndarray) -> None:
        support, n_terms = data.support, len(data.axis)
        is_member = namespace_numbers(data.axis) == namespace
        fold_of = np.repeat(folds, np.diff(support.indptr))
        self.cells = np.flatnonzero((fold_of >= 0) & is_member[support.terms])
        scores, is_true = support.scores[:, self.cells], data.is_true[self.cells]
        rows, columns = support.row_numbers()[self.cells], support.terms[self.cells]
        groups = fold_of[self.cells] * n_terms + columns

        def by_fold(groups: np.ndarray, scores: np.ndarray) -> np.ndarray:
            sums = [np.bincount(groups, one, INNER_FOLDS * n_terms) for one in scores]
            return np.stack(sums, axis=-1).reshape(INNER_FOLDS, n_terms, -1)

        used = np.flatnonzero(folds >= 0)
        labels, self.folds, seen = data.labels[used], folds[used], support.seen[:, namespace]
        positives = np.stack([labels[self.folds == k].sum(axis=0) for k in range(INNER_FOLDS)])
        given, hits = by_fold(groups, scores), by_fold(groups[is_true], scores[:, is_true])
        frequency = positives.sum(0) / len(used) if data.frequencies is None else data.frequencies
        terms = np.flatnonzero(is_member & ((frequency > 0) | given.any(axis=(0, 2))))
        terms = terms[np.lexsort((data.axis.terms[terms].astype(str), -frequency[terms]))]

        self.terms, self.seen = data.axis.terms[terms].astype(str), seen[used]
        self.frequency = None if data.frequencies is None else np.append(frequency[terms], 0)
        self.positives = np.pad(positives[:, terms], [(0, 0), (0, 1)])
        self.given, self.hits = (
            np.pad(x[:, terms], [(0, 0), (0, 1), (0, 0)]) for x in (given, hits)
        )
        self.anchors = np.argsort(-self.given.sum((0, 2))[:-1], kind="stable")[:N_ANCHORS]
        n_contexts = min(np.sum(self.positives.sum(0) >= LEAST_POSITIVES), N_CONTEXTS)
        self.context_labels = labels[:, terms[:n_contexts]].toarray().astype(np.float32)

        anchor_of = np.full(n_terms, -1)
        anchor_of[terms[self.anchors]] = np.arange(len(self.anchors))
        at = np.flatnonzero(anchor_of[columns] >= 0)
        anchor_scores = np.zeros((len(folds), len(self.anchors), len(scores)), np.float32)
        anchor_scores[rows[at], anchor_of[columns[at]]] = scores[:, at].T
        self.anchor_means = anchor_scores[used].sum(2) / np.maximum(self.seen.sum(1), 1)[:, None]
        self.stand_in = _fit_stand_in(anchor_scores[used], self.seen)

    def statistics(self, without: int = -1) -> TermStatistics:
        is_kept, is_used = np.arange(INNER_FOLDS) != without, self.folds != without
        positives, given, hits = (
            x[is_kept].sum(0) for x in (self.positives, self.given, self.hits)
        )
        overall = hits.sum(0) / np.maximum(given.sum(0), 1e-12)
        frequency = positives / is_used.sum() if self.frequency is None else self.frequency
        context = _fit_context(self.anchor_means[is_used], self.context_labels[is_used])
        return TermStatistics(
            self.terms,
            frequency.astype(np.float32),
            (given / np.maximum(self.seen[is_used].sum(0), 1)).astype(np.float32),
            ((hits + PRIOR_SCORE * overall) / (given + PRIOR_SCORE)).astype(np.float32),
            self.anchors,
            context,
            self.stand_in,
        )


def _fit_context(scores: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Ridge regression without negative weights, for all terms at once, by FISTA."""
    centre = scores.mean(0)
    centred = (scores - centre).astype(np.float32)
    gram = centred.T @ centred + RIDGE * np.eye(len(centre), dtype=np.float32)
    step = 1 / np.linalg.eigvalsh(gram)[-1]
    gram, target = step * gram, step * (centred.T @ labels)
    weights = ahead = np.zeros_like(target)
    for number in range(30):
        weights, before = np.maximum(ahead - gram @ ahead + target, 0), weights
        ahead = weights + number / (number + 3) * (weights - before)
    return np.vstack([weights, -centre @ weights]).astype(np.float32)


def _fit_stand_in(scores: np.ndarray, seen: np.ndarray) -> np.ndarray:
    """Regress each source on the others' mean and on its own mean for the term.

    `scores` is n_proteins × n_terms × n_sources.
    """
    shares = np.zeros((seen.shape[1], 2), np.float32)
    for source in np.flatnonzero(seen.any(axis=0)):
        known, n_others = scores[seen[:, source]], seen[seen[:, source]].sum(1, keepdims=True) - 1
        own = known[..., source]
        others = (known.sum(2) - own) / np.maximum(n_others, 1)
        design = np.column_stack([others.ravel(), np.tile(own.mean(0), len(own))])
        shares[source] = np.linalg.lstsq(design, own.ravel())[0].clip(0, 1)
    return shares


POSITIVES, NEGATIVES = 50_000, 100_000  # cells in the sample, at most


def _draw_cells(
    data: TrainingSet, cells: np.ndarray, frequency: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """A sample of the cells that get scores, and by how much the drawing raised their log odds.

    Negatives that look like positives are drawn more often, since they decide the ranking.
    """
    mean, prior = data.support.scores.mean(0)[cells], frequency[data.support.terms[cells]]
    is_scored = (mean > 0) | (prior >= FREQUENT)
    cells, chances = cells[is_scored], np.minimum(0.05 + mean + prior, 1)[is_scored]
    is_true = data.is_true[cells]
    chances *= min(NEGATIVES / max(chances[~is_true].sum(), 1), 1)
    of_true = min(POSITIVES / max(is_true.sum(), 1), 1)
    is_drawn = rng.random(len(cells), np.float32) < np.where(is_true, of_true, chances)
    return cells[is_drawn], np.log(of_true / chances[is_drawn]).astype(np.float32)


HIDDEN = 16
STEPS, BATCH, MOST_EPOCHS = 1200, 512, 200
LEARNING_RATE = 0.1
DECAY = 40  # of the weights, times the number of proteins


def train_network(
    inputs: np.ndarray,
    labels: np.ndarray,
    offsets: np.ndarray,
    n_monotone: int,
    decay: float,
    rng: np.random.Generator,
) -> np.ndarray:
    """Minimise the cross-entropy by AdamW, keeping the first inputs' weights from going negative.

    Returns the units as `run_network` takes them, with the inputs' scaling folded in.
    """
    n_inputs, centre, spread = inputs.shape[1], inputs.mean(0, float), inputs.std(0, float)
    # An input that never varies here, such as whether a complete source has seen the protein,
    # must not count when it does later.
    scale = np.where(spread > 1e-6, np.maximum(spread, 0.05), np.inf)
    scaled = np.ones((len(inputs), n_inputs + 1), np.float32)
    scaled[:, :-1] = (inputs - centre.astype(np.float32)) / scale.astype(np.float32)
    units = rng.normal(0, n_inputs**-0.5, (1 + HIDDEN, n_inputs + 2)).astype(np.float32)
    units[:, -2], units[:, -1] = rng.normal(size=len(units)), 0.3
    units[0, :-1], units[0, -1] = 0, 1
    floor, decays = np.full_like(units, -np.inf), np.full_like(units, decay)
    floor[:, :n_monotone] = floor[:, -1] = decays[:, -2] = decays[0, -1] = 0
    (mean, square), targets = np.zeros((2, units.size), np.float32), labels.astype(np.float32)
    n_steps = int(np.clip(MOST_EPOCHS * len(labels) // BATCH, 200, STEPS))
    for number in range(n_steps):
        batch = rng.integers(0, len(labels), min(BATCH, len(labels)))
        slope = gradient(units, scaled.take(batch, 0), targets[batch], offsets[batch])
        rate = LEARNING_RATE * (1 - number / n_steps)
        units -= rate * decays * units
        corrected = np.float32(rate * (1 - 0.99 ** (number + 1)) ** 0.5)
        adam(units.ravel(), slope.ravel(), mean, square, corrected, np.float32(1))
        np.maximum(units, floor, out=units)
    units[:, :n_inputs] /= scale
    units[:, n_inputs] -= units[:, :n_inputs] @ centre
    return units


def gradient(
    units: np.ndarray, inputs: np.ndarray, labels: np.ndarray, offsets: np.ndarray
) -> np.ndarray:
    """The gradient of the mean cross-entropy. `inputs` end with ones, for the biases."""
    levels = units[:, :-1] @ inputs.T
    damping = 1 / (1 + np.abs(levels))
    damping[0] = 1
    levels *= damping
    errors = (0.5 + 0.5 * np.tanh(0.5 * (units[:, -1] @ levels + offsets)) - labels) / len(labels)
    shares = levels @ errors
    shares[0] = 0  # the linear unit's share stays 1
    return np.column_stack([(damping * damping * errors) @ inputs * units[:, -1:], shares])
