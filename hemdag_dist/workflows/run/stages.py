"""A run's stages: from features to flat scores, and from those to the report.

All that is fitted sees one fold's training rows. A stage on scores calls its command's workflow.
"""

import gzip
import json
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass, replace
from functools import cached_property, partial
from itertools import compress

import numpy as np
from sklearn.base import clone

from hemdag_dist.blocks import Block, dense
from hemdag_dist.correction import Settings
from hemdag_dist.correction.bounds import Bounds
from hemdag_dist.engine import Runner, Where
from hemdag_dist.evaluation import Reference, Rules
from hemdag_dist.features.chain import Chain, Model
from hemdag_dist.features.table import positions
from hemdag_dist.io.bounds import LoadedBounds
from hemdag_dist.io.dataset import Dataset, LearnedTerms
from hemdag_dist.io.models import read_model, save_model
from hemdag_dist.io.params import load_params, save_params
from hemdag_dist.io.saving import replacing, save_json, save_table
from hemdag_dist.io.scores import Scores
from hemdag_dist.io.store import Store, files
from hemdag_dist.io.truth import TruthSource
from hemdag_dist.learning.estimator import Examples, Features, Learner, rows_of
from hemdag_dist.ontology.leakage import NO_LEAKAGE, Leakage, find_trained
from hemdag_dist.tuning.params import Params, TunedCorrector
from hemdag_dist.tuning.validation import Search
from hemdag_dist.workflows.correct import MethodChoice, correct_files, within_bounds
from hemdag_dist.workflows.evaluate import evaluate_scores
from hemdag_dist.workflows.inputs import Inputs, open_inputs
from hemdag_dist.workflows.output import Output
from hemdag_dist.workflows.run.ledger import Ledger, StageOutput, key_of
from hemdag_dist.workflows.run.plan import WORK, Fold, RunPlan
from hemdag_dist.workflows.train import (
    FlatScores,
    ScoreRows,
    describe,
    model_of,
    predict_table,
)
from hemdag_dist.workflows.tune import tune_scores

FLAT, TUNED = "flat", "tuned"

ByLearner = dict[str, StageOutput]  # stores of flat scores, by the learner's label


@dataclass(frozen=True)
class LearnerStages:
    """Makes each learner's flat scores."""

    plan: RunPlan
    dataset: Dataset
    terms: LearnedTerms
    ledger: Ledger
    runner: Runner

    @cached_property
    def key(self) -> str:
        """The digest of the features, the labels and the terms."""
        return key_of(self.plan.data.description(), self.terms.learned)

    def flat_scores(self, folds: list[Fold]) -> ByLearner:
        """The scores of the test rows of all folds."""
        if len(folds) == 1:
            stages = FoldStages(self, folds[0])
            score = stages.scores if self.plan.config.split else stages.model_and_scores
            return {label: score(label, f"{label}/flat.zarr") for label in self.plan.learners}
        parts = [self.fold_scores(fold) for fold in folds]
        rows = np.concatenate([fold.test for fold in folds])
        return {
            label: self._gather(label, [part[label] for part in parts], rows)
            for label in self.plan.learners
        }

    def fold_scores(self, fold: Fold) -> ByLearner:
        """The scores of one fold's test rows."""
        stages, folder = FoldStages(self, fold), f"{WORK}/{fold.name}"
        return {
            label: stages.scores(label, f"{folder}/{label}.zarr") for label in self.plan.learners
        }

    def save(self, label: str, rows: np.ndarray, score_rows: ScoreRows, path: str) -> None:
        provenance = {"command": "run", "learner": describe(self.plan.learners[label])}
        dataset, proteins = self.dataset, self.dataset.ids(rows)
        leakage = dataset.leakage.select_proteins(proteins)
        flat = FlatScores(proteins, dataset.dag, self.terms.learned, provenance, leakage=leakage)
        flat.save(score_rows, Output(path, force=True), self.runner)

    def _gather(self, label: str, parts: list[StageOutput], rows: np.ndarray) -> StageOutput:
        def work(path: str) -> None:
            stores = [Store.open(part.path) for part in parts]
            learned = self.dataset.dag.terms[self.terms.learned].tolist()
            columns = positions(learned, stores[0].columns)
            self.save(label, rows, partial(_end_to_end, stores, columns), path)

        return self.ledger.stage(f"{label}/flat.zarr", parts, work)


def _end_to_end(stores: list[Store], columns: np.ndarray, rows: range) -> np.ndarray:
    pieces, first = [], 0
    for store in stores:
        if part := range(max(rows.start - first, 0), min(rows.stop - first, len(store.proteins))):
            pieces.append(store.read(part)[:, columns])
        first += len(store.proteins)
    return np.concatenate(pieces)


class FoldStages:
    """One fold's stages. Induction and PCA run at once; features are made when they are needed."""

    def __init__(self, run: LearnerStages, fold: Fold) -> None:
        self.run, self.fold = run, fold
        self._chain_file: str | None = None
        self._key = key_of(run.key, fold.train, fold.valid)
        induction, pca = run.plan.chain.induction, run.plan.chain.pca
        if induction is not None:
            self._fit("induction", describe(induction), self._induce)
        if pca is not None:
            self._fit("pca", describe(pca), self._reduce)

    def scores(self, label: str, name: str) -> StageOutput:
        """The scores of the test rows, by a model that is not kept."""
        run, learner = self.run, self.run.plan.learners[label]

        def work(path: str) -> None:
            scores = clone(learner).score_once(self._training, self._test, run.runner)
            run.save(label, self.fold.test, partial(rows_of, scores), path)

        return run.ledger.stage(name, [self._key, self.fold.test, describe(learner)], work)

    def model_and_scores(self, label: str, name: str) -> StageOutput:
        """The scores of every protein, by a model that is saved."""
        run, learner = self.run, self.run.plan.learners[label]

        def train(path: str) -> None:
            fitted: Learner = clone(learner).learn(self._training, run.runner)
            save_model(model_of(run.dataset, run.terms, self._chain(), fitted), path)

        def predict(path: str) -> None:
            provenance = {"command": "run", "learner": describe(learner), "model": model.key}
            output, table = Output(path, force=True), run.dataset.table
            fitted, leakage = read_model(model.path), run.dataset.leakage
            predict_table(
                fitted, table, "features", provenance, output, run.runner, leakage=leakage
            )

        model = run.ledger.stage(f"{label}/trained.model", [self._key, describe(learner)], train)
        return run.ledger.stage(name, model, predict)

    def _fit(self, step: str, settings: object, fit: Callable[[], Chain]) -> None:
        dataset, table = self.run.dataset, self.run.dataset.table

        def work(path: str) -> None:
            model = Model(list(table.columns), list(table.measured), fit())
            proteins = dataset.list_training_proteins(self.fold.train)
            save_model(replace(model, training_proteins=proteins), path)

        name = f"{WORK}/{self.fold.name}/{step}.model"
        output = self.run.ledger.stage(name, [self._key, settings], work)
        self._chain_file, self._key = output.path, output.key

    def _induce(self) -> Chain:
        return Chain(self.run.plan.chain.induction).fitted(self._original, self.run.runner)

    def _reduce(self) -> Chain:
        chain = replace(self._chain(), pca=self.run.plan.chain.pca)
        return chain.with_pca(self._original.X, self.run.runner)

    def _chain(self) -> Chain:
        return Chain() if self._chain_file is None else read_model(self._chain_file).chain

    @cached_property
    def _original(self) -> Examples:
        train, valid = self.fold.train, self.fold.valid
        examples = self.run.dataset.examples(train, self.run.terms)
        return replace(examples, held_out=None if valid is None else np.isin(train, valid))

    @cached_property
    def _training(self) -> Examples:
        return self._chain().for_learner(self._original, self.run.runner)

    @cached_property
    def _test(self) -> Features:
        return self._chain().whole(self.run.dataset.table.values[self.fold.test], self.run.runner)


@dataclass(frozen=True)
class TuningSet:
    """What one fold is tuned on: each learner's flat scores, and the truth of training proteins."""

    fold: str
    scores: ByLearner
    truth: Reference
    leakage: Leakage  # the record of the run's inputs


@dataclass(frozen=True)
class ScoreStages:
    """The stages that start from one store of flat scores. They write to the folder `label`."""

    label: str
    flat: StageOutput
    ledger: Ledger
    runner: Runner
    bounds: LoadedBounds

    @property
    def bounds_key(self) -> list[object]:
        """What the bounds add to a stage's digest: without any, nothing."""
        return list(self.bounds.bounds.provenance().values())

    def inputs(self, scores: StageOutput) -> Inputs:
        """A stage's store as the input of a workflow, which then works on this run's workers."""
        return Inputs((scores.path,), where=Where(memory=self.runner.memory, runner=self.runner))

    def correct(self, name: str, settings: Settings) -> StageOutput:
        def work(path: str) -> None:
            output = Output(path, force=True)
            correct_files(self.inputs(self.flat), MethodChoice(settings), output, self.bounds)

        depends = [self.flat, settings.description(), *self.bounds_key]
        return self.ledger.stage(f"{self.label}/{name}.zarr", depends, work)

    def tune(
        self, data: TuningSet, search: Search, normalize: str | None, is_only: bool
    ) -> StageOutput:
        """One fold's parameters. `normalize` is what was done to the scores when they were read."""
        ending = ".json" if is_only else f"-{data.fold}.json"
        flat, ranking = data.scores[self.label], f"{self.label}/ranking{ending}"

        def work(path: str) -> None:
            with open_inputs(self.inputs(flat)) as opened:
                opened, bounds = within_bounds(opened, self.bounds)
                tuning = tune_scores(opened.scores, data.truth, search, self.runner, bounds=bounds)
            save_json(self.ledger.path(ranking), tuning.records())
            save_params(path, replace(tuning.params, normalize=normalize))

        depends = [flat, truth_key(data.truth), asdict(search), normalize, *self.bounds_key]
        return self.ledger.stage(f"{self.label}/{TUNED}{ending}", depends, work, (ranking,))

    def correct_by_fold(self, params: list[StageOutput], fold_of_row: np.ndarray) -> StageOutput:
        """Correct each protein with the tuned parameters of the fold that tests it."""
        parameters = {"method": TUNED, "tuning": key_of(params, fold_of_row, *self.bounds_key)}

        def work(path: str) -> None:
            with open_inputs(self.inputs(self.flat)) as opened:
                opened, bounds = within_bounds(opened, self.bounds)
                axis, memory = opened.scores.axis, self.runner.memory
                loaded = [load_params(stage.path) for stage in params]
                proteins = opened.scores.proteins
                correctors = [TunedCorrector(axis, fold_params, memory) for fold_params in loaded]
                leakage = bounds.get_leakage(proteins) | _find_tuned(loaded, proteins, fold_of_row)
                produce = partial(_by_fold, opened.scores, correctors, fold_of_row, bounds)
                provenance = {"command": "run", "parameters": parameters} | bounds.provenance()
                opened.save(produce, Output(path, force=True), provenance, leakage=leakage)

        return self.ledger.stage(f"{self.label}/{TUNED}.zarr", [self.flat, parameters], work)

    def evaluate(
        self,
        corrected: Mapping[str, StageOutput],
        truth: Reference,
        rules: Rules,
        first: str = FLAT,
    ) -> list[dict[str, object]]:
        """The records of `hemdag evaluate`, with tests against `self.flat`, named `first`."""
        stores, terms = {first: self.flat, **corrected}, f"{self.label}/terms.tsv"

        def work(path: str) -> None:
            with ExitStack() as stack:
                predictions = {
                    name: stack.enter_context(open_inputs(self.inputs(store))).scores
                    for name, store in stores.items()
                }
                results = evaluate_scores(predictions, truth, rules, self.runner)
            save_table(self.ledger.path(terms), *results.term_table())
            save_json(path, results.records())

        depends = [list(stores.items()), truth_key(truth), asdict(rules), *self.bounds_key]
        output = self.ledger.stage(f"{self.label}/evaluation.json", depends, work, (terms,))
        return [{"learner": self.label, **one} for one in json.loads(files.read(output.path) or "")]

    def report(
        self,
        corrected: StageOutput,
        truth: StageOutput | None,
        ia: str | None,
        rules: Rules | None,
        sources: ByLearner | None = None,
    ) -> None:
        """Report on `self.flat`, or on a combination's `sources`. It is made on this machine."""
        from hemdag_dist.workflows.report import ReportJob, write_report

        def work(path: str) -> None:
            runner, source = self.runner, TruthSource(truth.path) if truth else None
            here = Where(None if runner.is_remote else runner.slots, memory=runner.memory)
            job = ReportJob(path, True, corrected.path, truth=source, ia=ia, bounds=self.bounds)
            job = replace(job, rules=replace(rules, bootstrap=0)) if rules else job
            named = tuple(f"{name}={one.path}" for name, one in (sources or {}).items())
            write_report(Inputs(named or (self.flat.path,), where=here), job)

        self.ledger.stage(
            f"{self.label}/report.html", [corrected, truth, rules and asdict(rules)], work
        )


def _find_tuned(
    params: Sequence[Params], proteins: Sequence[str], fold_of_row: np.ndarray
) -> Leakage:
    """The proteins that are corrected by the parameters that they were tuned on."""
    leakage = NO_LEAKAGE
    for fold, fold_params in enumerate(params):
        fold_proteins = compress(proteins, fold_of_row == fold)
        leakage |= find_trained(fold_params.training_proteins, fold_proteins)
    return leakage


def _by_fold(
    scores: Scores,
    correctors: list[TunedCorrector],
    fold_of_row: np.ndarray,
    bounds: Bounds,
    rows: range,
) -> tuple[Block, Counter[str]]:
    flat, folds = dense(scores.read(rows)), fold_of_row[rows.start : rows.stop]
    corrected, counts = np.empty_like(flat), Counter[str]()
    for fold in np.unique(folds).tolist():
        mine = np.flatnonzero(folds == fold)
        theirs = bounds.take(rows.start + mine)
        part, violations = theirs.correct(correctors[fold], flat[mine], range(len(mine)))
        corrected[mine] = dense(part)
        counts.update(violations)
    return corrected, counts


def truth_key(truth: Reference) -> str:
    labels = truth.labels.sorted_indices()
    arrays = labels.indptr, labels.indices, truth.ia, truth.is_leaked
    return key_of(list(truth.proteins), *arrays, truth.dag.digest)


def save_truth(truth: Reference, path: str) -> None:
    """Write the labels, so that `hemdag evaluate` and `hemdag report` can assess a run's scores."""
    labels, terms = truth.labels, truth.dag.terms
    with replacing(path) as file, gzip.GzipFile("", "wb", 1, file, mtime=0) as packed:
        for row, protein in enumerate(truth.proteins):
            own = terms[labels.indices[labels.indptr[row] : labels.indptr[row + 1]]]
            packed.write("".join(f"{protein}\t{term}\n" for term in own).encode())
