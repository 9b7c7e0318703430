"""Learning a combination: collect the annotated proteins' scores, and cross-validate on them."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from hemdag_dist.blocks import Tasks
from hemdag_dist.combination.fitting import (
    TrainingSet,
    fit,
    learnable_namespaces,
    likely_terms,
    require_enough,
)
from hemdag_dist.combination.rules import Propagator, Support
from hemdag_dist.combination.stacking import HeldOut, Stacker
from hemdag_dist.combination.validation import cross_validate
from hemdag_dist.correction.bounds import Bounds
from hemdag_dist.errors import InputError, examples
from hemdag_dist.evaluation.truth import deal_folds, shuffled_places
from hemdag_dist.io.aligned import AlignedSources
from hemdag_dist.io.memory import Input
from hemdag_dist.io.stacker import SavedCombination
from hemdag_dist.io.truth import Qualifiers, TruthSource, load_reference
from hemdag_dist.ontology import Dag
from hemdag_dist.ontology.annotations import Annotations
from hemdag_dist.ontology.leakage import Leakage, make_leakage_error
from hemdag_dist.ontology.proteins import match_proteins

log = logging.getLogger(__name__)

# What is learned from, at most. Beyond them memory and time would grow, and accuracy hardly.
MOST_PROTEINS, MOST_SCORES = 10_000, 20_000_000
MOST_FOLDS = 20


@dataclass(frozen=True)
class LearningOptions:
    """What a combination is learned from, and how. The names are those of the flags."""

    truth: TruthSource
    folds: int = 5
    seed: int = 0
    ia: str | Mapping[str, float] | None = None
    ia_from: Input | None = None  # without either, it comes from the truth
    save_params: str | None = None
    force: bool = False  # whether `save_params` may replace a file

    def __post_init__(self) -> None:
        if not 2 <= self.folds <= MOST_FOLDS:
            raise InputError(f"--folds is {self.folds}; give from 2 to {MOST_FOLDS}")
        if self.seed < 0:
            raise InputError(f"--seed is {self.seed}; give 0 or more")

    def qualifiers(self) -> Qualifiers:
        is_given = self.ia is not None or self.ia_from is not None
        return Qualifiers(self.ia, self.ia_from if is_given else self.truth.path)

    def files(self) -> list[str]:
        return [*self.truth.files(), *self.qualifiers().paths()]


@dataclass(frozen=True)
class TrainingRows:
    """The proteins that are learned from, in a random order."""

    data: TrainingSet
    rows: np.ndarray  # among the sources' proteins
    ids: list[str]
    n_annotated: int  # of which these are a sample
    # Their rows in the truth, followed by an equal share of those that no source scores.
    truth_rows: np.ndarray


@dataclass(frozen=True)
class LearnedCombination:
    """What learning gives."""

    model: Stacker
    held_out: HeldOut
    summary: dict[str, Any]
    saved: SavedCombination | None  # if it is to be saved


def learn(
    asked: LearningOptions,
    sources: AlignedSources,
    dag: Dag,
    bounds: Bounds,
    runner: Tasks,
    prior: bool,
    leakage: Leakage,
) -> LearnedCombination:
    """Cross-validate the combination, with or without a `prior`. A saved one has both networks."""
    truth, about = load_reference(
        asked.truth, dag, asked.qualifiers(), scored=[sources.proteins], count_misses=True
    )
    if (is_leaked := leakage.compute_mask(truth.proteins)).any():
        truth = truth.take(np.flatnonzero(~is_leaked))
        if not len(match_proteins(sources.proteins, truth.proteins)[0]):
            raise make_leakage_error(int(is_leaked.sum()), "the sources")
        about["proteins_leaked"] = int(is_leaked.sum())
        log.info(f"Leaving out {is_leaked.sum():,} proteins whose labels went into the sources")
    used = training_rows(truth, sources, bounds, runner, asked.seed, prior)
    folds = deal_folds(used.ids, asked.folds, asked.seed)
    others = truth.others and truth.others.scale(len(used.rows) / used.n_annotated)
    reference = replace(truth.take(used.truth_rows), others=others)
    validation = cross_validate(used.data, sources.names, folds, reference, asked.seed, runner)
    if not validation.model.units:
        raise InputError(
            "the sources give hardly any annotated protein a term below a root, so there is "
            "nothing to learn from. Leave out --truth for the mean of the sources"
        )
    _warn_if_worse(validation.records)
    summary = {
        "truth": about | {"with_scores": used.n_annotated, "learned_from": len(used.rows)},
        "validation": validation.records,
        **({"squared_error_by_correction": validation.squared_errors} if prior else {}),
    }
    saved = None
    if asked.save_params:
        saved = fit_saved_combination(truth, sources, bounds, runner, asked.seed, validation.model)
        saved = replace(saved, curves=validation.curves, curves_have_prior=prior)
    order = np.argsort(used.rows)
    held_out = HeldOut(used.rows[order], folds[order], validation.fold_models)
    return LearnedCombination(validation.model, held_out, summary, saved)


def fit_saved_combination(
    truth: Annotations,
    sources: AlignedSources,
    bounds: Bounds,
    runner: Tasks,
    seed: int,
    fitted: Stacker | None = None,
) -> SavedCombination:
    """Fit the networks with and without a prior on all annotated proteins, but for one `fitted`."""
    models = {fitted.has_prior: fitted} if fitted else {}
    for prior in sorted({False, True} - models.keys()):
        used = training_rows(truth, sources, bounds, runner, seed, prior)
        with threadpool_limits(1, "blas"):
            everyone = np.ones(len(used.rows), bool)
            models[prior] = fit(used.data, everyone, learnable_namespaces(used.data), seed)
    evidence = models[False] if models[False].units else None
    return SavedCombination(evidence, models[True], sources.names, proteins=used.ids)


def training_rows(
    truth: Annotations,
    sources: AlignedSources,
    bounds: Bounds,
    runner: Tasks,
    seed: int,
    prior: bool,
) -> TrainingRows:
    """The proteins with a term below a root, in a namespace that a source predicts."""
    dag = truth.dag
    rows, entries = match_proteins(sources.proteins, truth.proteins, "the sources", "the truth")
    if not len(rows):
        raise InputError(
            f"the sources and the truth have no protein in common. Their proteins: "
            f"{examples(sources.proteins[:4])}; and {examples(truth.proteins)}. Give an id map, or "
            "use the same kind of id in both"
        )
    is_predicted = np.isin(dag.namespaces.astype(str), list(set(sources.axis.namespaces)))
    all_labels = truth.labels.multiply(is_predicted).tocsr()
    all_labels.eliminate_zeros()
    is_annotated = all_labels @ ~dag.is_root
    unscored = np.setdiff1d(np.flatnonzero(is_annotated), entries)
    rows, entries = rows[is_annotated[entries]], entries[is_annotated[entries]]
    require_enough(len(rows))
    ids = [truth.proteins[index] for index in entries.tolist()]
    order = np.argsort(shuffled_places(ids, seed))[:MOST_PROTEINS]
    sources = sources.with_terms(dag, all_labels[entries[order]].indices)
    axis = sources.axis
    propagate = Propagator(axis, sources.covers() if prior else None, bounds.on(axis))
    support = _collect(sources, propagate, rows[order], runner)
    if len(order := order[: len(support.seen)]) < len(ids):
        log.info(f"Learning from {len(order):,} of the {len(ids):,} annotated proteins")
        sample_size = round(len(unscored) * len(order) / len(ids))
        unscored = np.random.default_rng(seed).choice(unscored, sample_size, replace=False)
    columns = [dag.index[term] for term in axis.terms.tolist()]
    labels = all_labels[entries[order]][:, columns]
    support = support.with_cells_for(likely_terms(axis, labels)) if prior else support
    data = TrainingSet(axis, support, labels, prior=prior)
    used_ids = [ids[index] for index in order]
    return TrainingRows(data, rows[order], used_ids, len(ids), np.append(entries[order], unscored))


def _collect(
    sources: AlignedSources, propagate: Propagator, rows: np.ndarray, runner: Tasks
) -> Support:
    """The support of these rows, in their order, as far as `MOST_SCORES` reach."""
    size, n_rows = sources.merged().block_rows(runner.memory), len(sources.proteins)
    starts = (np.unique(rows // size) * size).tolist()
    plan = [range(start, min(start + size, n_rows)) for start in starts]
    parts, end = list[tuple[np.ndarray, Support]](), len(rows)

    def keep_first() -> None:
        nonlocal end
        places = np.hstack([part[0] for part in parts])
        whole = Support.concatenate([p[1] for p in parts])
        order = np.argsort(places)
        sizes = np.diff(whole.indptr)[order].cumsum() * len(whole.scores)
        end = int(places[order][sizes > MOST_SCORES].min(initial=end))
        order = order[places[order] < end]
        parts[:] = [(places[order], whole.supported_rows(order))]

    def take(part: tuple[np.ndarray, Support]) -> None:
        parts.append(part)
        if sum(one.scores.size for _, one in parts) > 1.5 * MOST_SCORES:
            keep_first()

    runner.each(partial(_support_of, sources, propagate, rows), plan, take, "annotated proteins")
    keep_first()
    return parts[0][1]


def _support_of(
    sources: AlignedSources, propagate: Propagator, wanted: np.ndarray, rows: range
) -> tuple[np.ndarray, Support]:
    """The places in `wanted` of the block's rows, and their support."""
    places = np.flatnonzero((wanted >= rows.start) & (wanted < rows.stop))
    support, _ = propagate(sources.read(rows), rows)
    return places, support.supported_rows(wanted[places] - rows.start)


def _warn_if_worse(records: list[dict[str, Any]]) -> None:
    for one in records:
        if one["gain"]["fmax_interval"][1] < 0:
            log.warning(
                f"In {one['namespace']}, {one['best_source']} alone has a higher Fmax than the "
                f"combination, by {-one['gain']['fmax']:.3f}. Use that source, or give more truth"
            )
