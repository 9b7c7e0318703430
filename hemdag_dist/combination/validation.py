"""Cross-validating the learned combination against each source and each plain rule."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from threadpoolctl import threadpool_limits

from hemdag_dist.blocks import SERIAL, Plan, SparseBlock, Tasks, listed
from hemdag_dist.combination.fitting import TrainingSet, fit, learnable_namespaces
from hemdag_dist.combination.rules import RULES, PlainRule, namespace_numbers
from hemdag_dist.combination.stacking import CORRECTIONS, LearnedRule, Stacker
from hemdag_dist.correction import Corrector
from hemdag_dist.evaluation import Reference, Result, Rules, evaluate
from hemdag_dist.evaluation.results import interval, jsonable
from hemdag_dist.ontology.ids import namespaces_of

RESAMPLES = 500
LEAST_GAIN = 0.005  # the share of the squared error that a correction must save over the default
METRICS = ("fmax", "wfmax", "smin")
Results = Mapping[str, Result]  # of one prediction, by namespace


@dataclass(frozen=True)
class CrossValidation:
    """The model of all proteins, one without each fold, and the figures of the held-out scores."""

    model: Stacker
    fold_models: list[Stacker]
    squared_errors: dict[str, float]  # for each correction, a protein's mean
    records: list[dict[str, object]]  # by namespace
    curves: dict[str, dict[str, list[float]]]  # by namespace: threshold, precision and recall


def cross_validate(
    data: TrainingSet,
    names: Sequence[str],
    folds: np.ndarray,
    reference: Reference,
    seed: int = 0,
    tasks: Tasks = SERIAL,
) -> CrossValidation:
    """Fit the combination without each fold and on all, and evaluate the held-out scores.

    `names` are the sources', and `folds` has one for each protein. `reference` starts with the
    proteins of `data`. Its others have no scores, and count as misses.
    """
    namespaces = learnable_namespaces(data)
    scorer = _Evaluator(data, namespaces, reference, seed)
    with threadpool_limits(1, "blas"):  # the products are small, and their last bits must not vary
        models, flat = _out_of_fold(data, folds, namespaces, seed, tasks, "models")
        # Without a prior the scores are consistent already, as a monotone function of the sources.
        candidates = CORRECTIONS if data.prior else [Stacker.correction]
        corrected = {name: scorer.corrected(flat, name) for name in candidates}
        errors = {name: scorer.squared_error(one) for name, one in corrected.items()}
        correction = _choose_correction(errors)
        without = {}
        for at, name in enumerate(names if len(names) > 1 else ()):
            label = f"models without {name}"
            _, flat = _out_of_fold(data.without(at), folds, namespaces, seed, tasks, label, False)
            without[name] = scorer.results(scorer.corrected(flat, correction))
    support, namespace_of = data.support, namespace_numbers(data.axis)
    sources = {
        n: scorer.results(scorer.block(s)) for n, s in zip(names, support.scores, strict=True)
    }
    pooled = ((name, PlainRule(name).pool(support, namespace_of)) for name in RULES)
    rules = {name: scorer.results(scorer.block(one)) for name, one in pooled}
    rules["learned"] = scorer.results(corrected[correction])
    records = [
        _record(name, sources, rules, without)
        | {"reliability": reliability(data, corrected[correction], name)}
        for name in namespaces
    ]
    *fold_models, model = (replace(model, correction=correction) for model in models)
    keys = ("threshold", "precision", "recall")
    curves = {
        name: {key: getattr(one.curves, key).round(6).tolist() for key in keys}
        for name, one in rules["learned"].items()
    }
    return CrossValidation(model, fold_models, errors, jsonable(records), curves)


def _out_of_fold(
    data: TrainingSet,
    folds: np.ndarray,
    namespaces: Sequence[str],
    seed: int,
    tasks: Tasks,
    label: str,
    with_whole: bool = True,
) -> tuple[list[Stacker], np.ndarray]:
    """A model without each fold, then one of all; and each cell's score by its fold's model."""
    models, flat = list[Stacker](), np.zeros_like(data.support.scores[0])
    fold_of = np.repeat(folds, np.diff(data.support.indptr))

    def take(fitted: tuple[Stacker, np.ndarray]) -> None:
        flat[fold_of == len(models)] = fitted[1]
        models.append(fitted[0])

    plan = Plan(folds.max() + 1 + with_whole, 1)
    tasks.each(partial(_fit_fold, data, folds, namespaces, seed), plan, take, label)
    return models, flat


def _fit_fold(
    data: TrainingSet, folds: np.ndarray, namespaces: Sequence[str], seed: int, fold: range
) -> tuple[Stacker, np.ndarray]:
    is_held_out = folds == fold.start
    model = fit(data, ~is_held_out, namespaces, seed)
    flat = LearnedRule(data.axis, model).pool(data.support, data.covariates, is_held_out)
    return model, flat[np.repeat(is_held_out, np.diff(data.support.indptr))]


@dataclass(frozen=True)
class _BlockMatrix:
    """A sparse block as a `Matrix`."""

    proteins: Sequence[str]
    columns: Sequence[str]
    block: SparseBlock
    chunk_rows: int = 1

    @property
    def dtype(self) -> np.dtype:
        return self.block.dtype

    def read(self, rows: range) -> SparseBlock:
        indptr = self.block.indptr[rows.start : rows.stop + 1]
        cells = slice(indptr[0], indptr[-1])
        indices, values = self.block.indices[cells], self.block.values[cells]
        return replace(self.block, indptr=indptr - indptr[0], indices=indices, values=values)


class _Evaluator:
    """Evaluates scores of the training proteins as `hemdag evaluate` does."""

    def __init__(
        self, data: TrainingSet, namespaces: Sequence[str], reference: Reference, seed: int
    ) -> None:
        self._data, self._namespaces, self._reference = data, namespaces, reference
        self._proteins = reference.proteins[: data.labels.shape[0]]
        self._rules = Rules(propagate="none", roots=False, bootstrap=RESAMPLES, seed=seed)

    def block(self, values: np.ndarray) -> SparseBlock:
        return listed(self._data.support.block(values))

    def corrected(self, values: np.ndarray, correction: str) -> SparseBlock:
        return listed(Corrector(self._data.axis, CORRECTIONS[correction])(self.block(values)))

    def squared_error(self, block: SparseBlock) -> float:
        """The Brier score, summed over a protein's terms in its evaluated namespaces."""
        data, labels = self._data, self._data.labels.tocoo()
        true_count = data.is_annotated[labels.row, namespace_numbers(data.axis)[labels.col]].sum()
        rows, namespaces = block.row_numbers(), namespace_numbers(data.axis)[block.indices]
        values = block.values * data.is_annotated[rows, namespaces].astype(float)
        hits = values[data.labels_at(rows, block.indices)].sum()
        return float(values @ values - 2 * hits + true_count) / labels.shape[0]

    def results(self, block: SparseBlock) -> Results:
        matrix = _BlockMatrix(self._proteins, self._data.axis.terms.tolist(), block)
        found = evaluate({"scores": matrix}, self._reference, self._rules, lambda _: 1024)
        return {one.namespace: one for one in found if one.namespace in self._namespaces}


def _choose_correction(errors: Mapping[str, float]) -> str:
    """By squared error: unlike Fmax, it notices a correction that spoils the calibration."""
    best = min(errors, key=errors.__getitem__)
    return (
        best if errors[best] < (1 - LEAST_GAIN) * errors[Stacker.correction] else Stacker.correction
    )


def _metrics(result: Result) -> dict[str, float]:
    assert result.weighted is not None
    found = result.curves.fmax, result.weighted.fmax, result.weighted.smin
    return dict(zip(METRICS, map(float, found), strict=True))


def _figures(result: Result) -> dict[str, object]:
    intervals = {f"{key}_interval": interval(result.resamples[key]) for key in METRICS}
    threshold = result.curves.threshold[result.curves.at_fmax()]
    return {**_metrics(result), **intervals, "threshold": threshold}


def _differences(ours: Result, theirs: Result) -> dict[str, object]:
    """With intervals by the paired bootstrap."""
    found: dict[str, object] = {}
    for key in METRICS:
        found[key] = _metrics(ours)[key] - _metrics(theirs)[key]
        found[f"{key}_interval"] = interval(ours.resamples[key] - theirs.resamples[key])
    return found


def _record(namespace: str, *kinds: Mapping[str, Results]) -> dict[str, object]:
    sources, rules, without = ({n: one[namespace] for n, one in kind.items()} for kind in kinds)
    learned, best = rules["learned"], max(sources, key=lambda name: sources[name].curves.fmax)
    return {
        "namespace": namespace,
        "proteins": learned.counts["proteins"],
        "sources": {name: _figures(source) for name, source in sources.items()},
        "rules": {name: _figures(one) for name, one in rules.items()},
        "best_source": best,
        "gain": _differences(learned, sources[best]),
        "without": {name: _differences(one, learned) for name, one in without.items()},
    }


def reliability(data: TrainingSet, scores: SparseBlock, namespace: str) -> list[dict[str, float]]:
    """For each tenth of the scale: its cells, their mean score, and the share that is true."""
    masks = namespaces_of(data.axis)
    number = list(masks).index(namespace)
    rows, is_counted = scores.row_numbers(), masks[namespace] & ~data.axis.is_root
    is_kept = is_counted[scores.indices] & data.is_annotated[rows, number] & (scores.values > 0)
    values = scores.values[is_kept]
    is_true = data.labels_at(rows[is_kept], scores.indices[is_kept])
    bins = np.minimum(values * 10, 9).astype(int)
    cells, sums, hits = (np.bincount(bins, one, 10) for one in (None, values, is_true))
    return [
        {"from": at / 10, "cells": n, "mean_score": sums[at] / n, "share_true": hits[at] / n}
        for at, n in enumerate(cells.tolist())
        if n
    ]
