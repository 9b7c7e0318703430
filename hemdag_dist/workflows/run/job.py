"""A whole run: every input is read and checked, and then the stages follow in order."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from hemdag_dist.engine import Runner, Where
from hemdag_dist.errors import InputError
from hemdag_dist.evaluation import Reference
from hemdag_dist.evaluation.truth import exclude_leakage, ia_by_term
from hemdag_dist.features.table import FeatureTable
from hemdag_dist.io.bounds import LoadedBounds, load_bounds
from hemdag_dist.io.dataset import Dataset, annotations_for, load_dataset
from hemdag_dist.io.features import load_features
from hemdag_dist.io.importing import digests
from hemdag_dist.io.lookups import read_values
from hemdag_dist.io.memory import paths_among
from hemdag_dist.io.saving import require_writable
from hemdag_dist.io.scores import InputOptions
from hemdag_dist.io.store.files import is_local
from hemdag_dist.io.truth import load_truth
from hemdag_dist.ontology import Dag
from hemdag_dist.ontology.annotations import Annotations
from hemdag_dist.ontology.leakage import make_leakage_error
from hemdag_dist.ontology.proteins import respelled
from hemdag_dist.tuning.validation import WEIGHTED
from hemdag_dist.workflows.combine import RuleChoice, open_combination
from hemdag_dist.workflows.features import InductionJob, make_features
from hemdag_dist.workflows.inputs import Inputs, OpenedInputs, open_inputs
from hemdag_dist.workflows.output import Output
from hemdag_dist.workflows.run.combine import CombineStages
from hemdag_dist.workflows.run.config import advising_keys
from hemdag_dist.workflows.run.ledger import FEATURES, NAME, Ledger, open_ledger, read_record
from hemdag_dist.workflows.run.plan import COMBINED, WORK, Fold, RunPlan, Splits, split_proteins
from hemdag_dist.workflows.run.sequences import run_sequences
from hemdag_dist.workflows.run.stages import (
    TUNED,
    ByLearner,
    LearnerStages,
    ScoreStages,
    TuningSet,
    save_truth,
    truth_key,
)
from hemdag_dist.workflows.train import check_fits, describe_chain, working

GIVEN = "given"  # the label of scores that the run starts from

Summary = dict[str, Any]  # JSON


@dataclass(frozen=True)
class RunOptions:
    """How to run a plan, as the flags of `hemdag run` say."""

    where: Where
    force: bool = False  # do the stages that are current too
    only_check: bool = False


@advising_keys()
def run(plan: RunPlan, options: RunOptions) -> Summary:
    """Run the stages that are not current. The summary's `evaluation` has all the records."""
    folder = plan.config.output
    read_record(folder)
    _require_writable_folders(plan)
    if plan.config.sequences:
        return run_sequences(plan, options.where, options.force, options.only_check)
    if plan.config.data.scores:
        return _from_scores(plan, options)
    return _from_features(plan, options) if plan.learners else _only_features(plan, options)


@dataclass(frozen=True)
class RunInputs:
    """All inputs, read and checked. `truth` is None without an evaluation."""

    plan: RunPlan
    dataset: Dataset
    splits: Splits
    truth: Reference | None
    bounds: LoadedBounds
    tuning_ia: np.ndarray | None  # from the file that [tuning] names

    @classmethod
    def of(cls, plan: RunPlan, dataset: Dataset) -> RunInputs:
        splits, asked = split_proteins(plan, dataset), plan.config.evaluation
        dag, proteins, truth = dataset.dag, dataset.table.proteins, None
        bounds = LoadedBounds(load_bounds(plan.bounds, dag, proteins), proteins)
        if asked is not None:
            ia = _read_ia(dag, asked.ia) if asked.ia else _accretion_of(dataset.truth)
            origin = {"read_from": asked.ia} if asked.ia else {"computed_from": "the annotations"}
            truth = replace(splits.reference(dataset), ia=ia, ia_origin=origin)
            truth = _exclude_used_labels(truth, dataset, bounds)
        path = plan.config.tuning and plan.config.tuning.ia
        return cls(plan, dataset, splits, truth, bounds, _read_ia(dag, path) if path else None)

    def summary(self) -> Summary:
        tested = {"tested": len(self.splits.tested)} if self.plan.config.split else {}
        return self.dataset.summary() | tested

    def tuning_set(self, fold: Fold, scores: ByLearner, rows: np.ndarray) -> TuningSet:
        """The information accretion that tuning needs comes from no test protein."""
        dataset, search, ia = self.dataset, self.plan.search, self.tuning_ia
        if ia is None and search and search.metric in WEIGHTED:
            ia = _accretion_of(dataset.truth.take(fold.train))
        truth = Reference(dataset.dag, dataset.ids(rows), dataset.labels[rows], ia=ia)
        truth = exclude_leakage(truth, dataset.leakage, self.bounds.bounds.has_labels)
        return TuningSet(fold.name, scores, truth, dataset.leakage)


def _require_writable_folders(plan: RunPlan) -> None:
    folder = plan.config.output
    if not is_local(folder):  # a bucket has no folders, though some servers would keep the probe's
        require_writable(folder)
        return
    require_writable(f"{folder}/{NAME}")
    given = plan.sources() if plan.config.combine else [GIVEN]
    for name in (WORK, *(plan.learners or given), *[COMBINED] * bool(plan.config.combine)):
        require_writable(f"{folder}/{name}/{NAME}")


def _accretion_of(truth: Annotations) -> np.ndarray:
    """From the run's own proteins, without the annotated ones that have no features."""
    return replace(truth, others=None).information_accretion()


def _read_ia(dag: Dag, path: str) -> np.ndarray:
    return ia_by_term(dag, read_values(path, "information accretion"), path)


def _exclude_used_labels(truth: Reference, dataset: Dataset, bounds: LoadedBounds) -> Reference:
    """Labels that went into the inputs or the bounds count neither for nor against any scores."""
    leakage = dataset.leakage | bounds.bounds.get_leakage(bounds.proteins)
    truth = exclude_leakage(truth, leakage, bounds.bounds.has_labels)
    if truth.is_leaked is not None and truth.is_leaked.all():
        raise make_leakage_error(len(truth.proteins), "the inputs of [data]")
    if truth.known is not None and not (truth.labels > truth.known).nnz:
        raise InputError(
            "every annotation of the test proteins is among the known ones of [bounds], so none "
            "is left to evaluate. Give only what was known beforehand, or leave out [evaluation]"
        )
    return truth


def _from_features(plan: RunPlan, options: RunOptions) -> Summary:
    inputs = RunInputs.of(plan, load_dataset(plan.data))
    dataset, folds = inputs.dataset, inputs.splits.folds
    terms = dataset.terms(inputs.splits.trained, plan.config.data.min_positives)
    for learner in plan.learners.values():
        check_fits(learner, plan.chain, dataset, terms, folds[0].train)
    summary = inputs.summary() | terms.summary()
    if options.only_check:
        return summary
    with open_ledger(plan.config.output, options.force) as ledger, working(options.where) as runner:
        learners = LearnerStages(plan, dataset, terms, ledger, runner)
        flat, tuning = learners.flat_scores(folds), []
        for fold in folds if plan.needs_validation else ():
            # The learners are fitted again, to score training proteins that they have not seen.
            inner = fold.inner(dataset, plan.config.seed)
            tuning.append(inputs.tuning_set(fold, learners.fold_scores(inner), inner.test))
        fold_of_row = np.repeat(np.arange(len(folds)), [len(fold.test) for fold in folds])
        return summary | _after_flat(inputs, flat, tuning, fold_of_row, ledger, runner)


def _from_scores(plan: RunPlan, options: RunOptions) -> Summary:
    with _open_given(plan, options.where) as given:
        first = next(iter(given.values()))
        assert first.dag is not None
        dataset = _make_dataset(plan, first.dag, [*first.scores.proteins])
        inputs = RunInputs.of(plan, replace(dataset, leakage=first.inputs.read_leakage()))
        row_count = len(first.scores.proteins)
        summary = {key: one for key, one in inputs.summary().items() if "features" not in key}
        summary["proteins"] = row_count
        if options.only_check:
            return summary
        with open_ledger(plan.config.output, options.force) as ledger:
            depends: list[object] = [
                digests(plan.config.data.scores),
                plan.config.data.normalize,
                first.dag.digest,
            ]
            if plan.config.combine:  # each store has the proteins of all
                depends += [[name, digests(paths_among(s))] for name, s in plan.sources().items()]
            flat = {
                label: ledger.stage(f"{label}/flat.zarr", depends, partial(_copy, opened))
                for label, opened in given.items()
            }
            with working(options.where) as runner:
                tuning, fold_of_row = _tuning_on_given(inputs, flat)
                fold_of_row = fold_of_row[:row_count]
                return summary | _after_flat(inputs, flat, tuning, fold_of_row, ledger, runner)


@contextmanager
def _open_given(plan: RunPlan, where: Where) -> Iterator[dict[str, OpenedInputs]]:
    """The scores by label, all with the same proteins. Only [combine] keeps the files apart."""
    # Files are read on this machine, so that no cluster is started for a run that will be refused.
    data, here = plan.config.data, Where(threads=where.threads, memory=where.memory)
    reading = InputOptions(normalize=data.normalize, merge=data.merge)
    inputs = Inputs(tuple(data.scores), plan.data.ontology, reading, here)
    if plan.config.combine is None:
        with open_inputs(inputs) as opened:
            yield {GIVEN: opened}
        return
    with open_combination(plan.sources(), inputs, RuleChoice()) as job:
        yield {
            name: OpenedInputs(inputs, job.runner, job.dag, job.sources.apart(name))
            for name in job.sources.names
        }


def _copy(opened: OpenedInputs, path: str) -> None:
    opened.save(opened.scores.produce, Output(path, force=True), {"command": "run"})


def _make_dataset(plan: RunPlan, dag: Dag, proteins: list[str]) -> Dataset:
    """A dataset without features: the scored `proteins`, then any annotated misses."""
    table = _make_featureless_table(proteins)
    if plan.data.truth is None:
        labels = sparse.csr_array((len(proteins), len(dag)), dtype=bool)
        return Dataset(table, Annotations(dag, proteins, labels))
    truth = annotations_for(table, plan.data.truth, dag, "scores")
    counts_misses = any(rules and not rules.scored_only for rules in (plan.rules, plan.search))
    if counts_misses and truth.others and truth.others.n_annotated:
        truth = load_truth(plan.data.truth, dag)
        proteins = [*proteins, *sorted(set(respelled(truth.proteins, proteins)) - set(proteins))]
        table, truth = _make_featureless_table(proteins), truth.for_proteins(proteins)
    return Dataset(table, truth)


def _make_featureless_table(proteins: list[str]) -> FeatureTable:
    return FeatureTable(proteins, [], np.empty((len(proteins), 0), np.float32))


def _tuning_on_given(inputs: RunInputs, flat: ByLearner) -> tuple[list[TuningSet], np.ndarray]:
    """What each fold is tuned on, and each row's fold. A row that none tests has the first."""
    tuning, fold_of_row = [], np.zeros(len(inputs.dataset.table.proteins), np.int64)
    for number, fold in enumerate(inputs.splits.folds if inputs.plan.needs_validation else ()):
        fold_of_row[fold.test] = number
        rows = fold.train if fold.valid is None else fold.valid
        tuning.append(inputs.tuning_set(fold, flat, rows))
    return tuning, fold_of_row


def _after_flat(
    inputs: RunInputs,
    flat: ByLearner,
    tuning: list[TuningSet],
    fold_of_row: np.ndarray,
    ledger: Ledger,
    runner: Runner,
) -> Summary:
    """Correct, tune, evaluate and report each store of flat scores; then combine them."""
    plan, truth, records, truth_file = inputs.plan, inputs.truth, [], None
    ia = plan.config.evaluation.ia if plan.config.evaluation else None
    if truth is not None:
        truth_file = ledger.stage("truth.tsv.gz", truth_key(truth), partial(save_truth, truth))
    for label, scores in flat.items():
        stages = ScoreStages(label, scores, ledger, runner, inputs.bounds)
        corrected = {name: stages.correct(name, one) for name, one in plan.methods.items()}
        if plan.search is not None:
            normalize = plan.config.data.normalize
            params = [stages.tune(one, plan.search, normalize, len(tuning) == 1) for one in tuning]
            corrected[TUNED] = stages.correct_by_fold(params, fold_of_row)
        if truth is not None and plan.rules is not None:
            records += stages.evaluate(corrected, truth, plan.rules)
        if plan.config.report and corrected:
            stages.report(list(corrected.values())[-1], truth_file, ia, plan.rules)
    if plan.config.combine:
        combined = CombineStages(plan, ledger, runner, inputs.bounds).combine(
            flat, tuning, fold_of_row
        )
        stages = ScoreStages(COMBINED, combined, ledger, runner, inputs.bounds)
        if truth is not None and plan.rules is not None:
            records += stages.evaluate(flat, truth, plan.rules, COMBINED)
        if plan.config.report:
            stages.report(combined, truth_file, ia, plan.rules, flat)
    return ledger.summary() | ({"evaluation": records} if records else {})


def _only_features(plan: RunPlan, options: RunOptions) -> Summary:
    job = InductionJob(plan.data, plan.chain, plan.config.data.min_positives)
    if plan.chain.induction:
        dataset = load_dataset(plan.data)
        summary = dataset.summary() | dataset.terms(dataset.annotated, job.min_positives).summary()
    else:
        table = load_features(plan.data.features).table
        summary = {"proteins": len(table.proteins), "features": len(table.columns)}
    if options.only_check:
        return summary

    def work(path: str) -> None:
        saving = replace(job, save_model=ledger.path("features.model"))
        make_features(saving, Output(path, force=True), options.where)

    name = FEATURES if plan.chain.pca else "features.tsv.gz"
    depends = [plan.data.description(), describe_chain(plan.chain), job.min_positives]
    with open_ledger(plan.config.output, options.force) as ledger:
        ledger.stage(name, depends, work, also=("features.model",))
    return summary | ledger.summary()
