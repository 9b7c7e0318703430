"""Evaluating predictions: open them, read the truth, and reduce their blocks to metrics."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import PurePosixPath

from hemdag_dist import engine
from hemdag_dist.correction.bounds import Bounds
from hemdag_dist.errors import InputError, examples, without_secrets
from hemdag_dist.evaluation import EvaluationResults, Reference, Rules, evaluate
from hemdag_dist.evaluation.truth import exclude_leakage
from hemdag_dist.io.bounds import AnyBounds, BoundsSource, load_bounds
from hemdag_dist.io.leakage import read_leakage
from hemdag_dist.io.memory import Input, paths_among
from hemdag_dist.io.ontologies import OntologySource
from hemdag_dist.io.saving import check_table_target, save_table
from hemdag_dist.io.scores import InputOptions, Scores, open_scores, precision_of
from hemdag_dist.io.truth import Qualifiers, TruthSource, load_reference
from hemdag_dist.ontology import Dag
from hemdag_dist.ontology.leakage import Leakage
from hemdag_dist.ontology.proteins import match_proteins
from hemdag_dist.workflows.inputs import ontology_files, open_ontology


@dataclass(frozen=True)
class EvaluationJob:
    """The inputs and the rules of an evaluation. Each of `scores` is one prediction."""

    scores: tuple[Input, ...]
    truth: TruthSource
    ontology: OntologySource | Dag = OntologySource()  # noqa: RUF009
    reading: InputOptions = InputOptions()  # noqa: RUF009
    qualifiers: Qualifiers = Qualifiers()  # noqa: RUF009
    rules: Rules = Rules()  # noqa: RUF009
    baseline: bool | None = None  # None: when there are several predictions
    names: tuple[str, ...] = ()  # of the predictions; by default, those of their files

    def inputs(self) -> list[str | None]:
        scores = paths_among([*self.scores, self.reading.reading.id_map])
        others = *self.truth.files(), *ontology_files(self.ontology), *self.qualifiers.paths()
        return [*scores, *others]


@dataclass(frozen=True)
class MetricTables:
    """The paths of the tables of metrics by threshold and by term, if they are wanted."""

    curves: str | None = None
    per_term: str | None = None
    force: bool = False

    def check(self, inputs: Sequence[str | None]) -> None:
        if self.curves:
            check_table_target(self.curves, self.force, inputs)
        if self.per_term:
            check_table_target(self.per_term, self.force, [*inputs, self.curves])

    def save(self, evaluation: EvaluationResults) -> None:
        if self.curves:
            save_table(self.curves, *evaluation.curve_table())
        if self.per_term:
            save_table(self.per_term, *evaluation.term_table())


def evaluate_files(job: EvaluationJob, where: engine.Where) -> EvaluationResults:
    """Evaluate each prediction of the job against its truth."""
    names = job.names or prediction_names(job.scores)
    dag = open_ontology(job.ontology, job.scores)
    with engine.start(where) as runner, ExitStack() as stack:
        opened = [
            stack.enter_context(open_scores([path], dag, runner, job.reading, precision_of(path)))
            for path in job.scores
        ]
        seed, rows = job.rules.seed, opened[0].proteins
        source = replace(job.truth, max_unknown=job.reading.max_unknown)
        scored = None if _needs_each_protein(job) else [scores.proteins for scores in opened]
        reference, truth = load_reference(
            source,
            dag,
            job.qualifiers,
            seed,
            rows,
            scored,
            not job.rules.scored_only,
            job.rules.roots,
        )
        reference = exclude_leakage(reference, read_leakage(job.scores, job.reading.reading))
        predictions = dict(zip(names, opened, strict=True))
        found = evaluate_scores(predictions, reference, job.rules, runner, job.baseline)
    ids = {name: scores.ids.summary() for name, scores in predictions.items()}
    consider = {name: scores.ids.consider for name, scores in predictions.items()}
    return replace(found, truth=truth, ids=ids, consider=consider)


def _needs_each_protein(job: EvaluationJob) -> bool:
    """Whether unscored proteins must be held one by one, not only as counts by term."""
    rules, has_folds = job.rules, job.qualifiers.folds is not None
    return not rules.scored_only and bool(has_folds or rules.bootstrap or rules.r_fmax)


def exclude_used_labels(
    reference: Reference,
    leakage: Leakage,
    proteins: Sequence[str],
    bounds: Bounds,
    source: AnyBounds,
) -> Reference:
    """The reference of a job with `bounds` on the rows `proteins`, loaded from `source`.

    As in `hemdag evaluate --known`, the known terms leave the truth of unscored proteins too.
    """
    if not bounds.has_labels:
        return exclude_leakage(reference, leakage)
    scored_rows = set(match_proteins(proteins, reference.proteins)[1].tolist())
    if unscored := [id_ for row, id_ in enumerate(reference.proteins) if row not in scored_rows]:
        proteins = [*proteins, *unscored]
        source = BoundsSource(known=source.known) if isinstance(source, BoundsSource) else source
        bounds = load_bounds(source, reference.dag, proteins)
    return exclude_leakage(reference, leakage | bounds.get_leakage(proteins), has_known=True)


def evaluate_scores(
    predictions: Mapping[str, Scores],
    reference: Reference,
    rules: Rules,
    runner: engine.Runner,
    baseline: bool | None = None,
) -> EvaluationResults:
    """Evaluate opened scores. The baseline is `max` applied to the first prediction."""
    evaluated, name = dict(predictions), None
    if len(evaluated) > 1 if baseline is None else baseline:
        from hemdag_dist.correction import Corrector, Settings

        first, flat = next(iter(evaluated.items()))
        name = f"max({first})"
        evaluated[name] = flat.transformed(Corrector(flat.axis, Settings("max"), runner.memory))
    rows = partial(Scores.block_rows, memory=runner.memory)
    provenance = {"ontology": reference.dag.summary(), "ia": reference.ia_origin}
    results = evaluate(evaluated, reference, rules, rows, runner)
    return EvaluationResults(results, name, provenance=provenance)


def prediction_names(inputs: Sequence[Input]) -> list[str]:
    """The files' names or, where these clash, their paths."""
    paths = list(map(str, inputs))
    names = [PurePosixPath(without_secrets(path)).name for path in paths]
    if len(set(names)) < len(names) or not all(names):
        names = list(map(without_secrets, paths))
    if twice := sorted({name for name in names if names.count(name) > 1}):
        raise InputError(f"{examples(twice)} is given twice; give each prediction once")
    return names
