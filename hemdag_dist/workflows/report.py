"""Writing the HTML report: open the scores and their sources, evaluate, and sum over blocks."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from functools import partial
from importlib.metadata import version
from typing import Any

import numpy as np

from hemdag_dist.blocks import Block, Plan, dense
from hemdag_dist.correction import Corrector, Settings
from hemdag_dist.correction.bounds import Bounds
from hemdag_dist.engine import start
from hemdag_dist.errors import InputError, examples, without_secrets
from hemdag_dist.evaluation import EvaluationResults, Reference, Rules
from hemdag_dist.io.aligned import MOST_SOURCES, AlignedSources, open_sources
from hemdag_dist.io.bounds import NO_BOUNDS, AnyBounds, on_axis
from hemdag_dist.io.importing import digests
from hemdag_dist.io.leakage import read_leakage
from hemdag_dist.io.ontologies import OntologySource
from hemdag_dist.io.saving import check_target, replacing
from hemdag_dist.io.scores import InputOptions, Scores, open_scores, require_no_overlap
from hemdag_dist.io.selection import Selection, Selector
from hemdag_dist.io.store import Store, is_store
from hemdag_dist.io.thresholds import Thresholds, read_thresholds
from hemdag_dist.io.truth import Qualifiers, TruthSource, load_reference
from hemdag_dist.ontology import Dag
from hemdag_dist.ontology.proteins import same_proteins
from hemdag_dist.report.changes import ScoreChanges
from hemdag_dist.report.functions import FunctionTables
from hemdag_dist.report.page import BASELINE, CORRECTED, FLAT, SOURCE, ReportContent, page
from hemdag_dist.report.profile import Profile, Profiler
from hemdag_dist.version import __version__
from hemdag_dist.workflows.combine import Named, name_sources, split_name
from hemdag_dist.workflows.correct import (
    AnyCorrector,
    MethodChoice,
    corrector_for,
    within_bounds,
)
from hemdag_dist.workflows.evaluate import evaluate_scores, exclude_used_labels, prediction_names
from hemdag_dist.workflows.inputs import Inputs, OpenedInputs, open_inputs, open_ontology

log = logging.getLogger(__name__)

METHODS_WITHOUT_PARAMETERS = ("htd", "gpav", "tprTF", "isotprTF", "descensTF", "isodescensTF")
DEFAULT_THRESHOLD = 0.3
DEFAULT_SLIM = "goslim_generic"
RESAMPLES = 200


@dataclass(frozen=True)
class ReportJob:
    """What `hemdag report` was asked for, beside the flat scores.

    Without the store `corrected`, the scores are corrected by `method` as they are read.
    """

    path: str
    force: bool = False
    corrected: str | None = None
    method: MethodChoice = MethodChoice()  # noqa: RUF009
    truth: TruthSource | None = None
    ia: str | None = None
    bounds: AnyBounds = NO_BOUNDS
    min_score: str | None = None
    slim: str | None = None
    rules: Rules = Rules()  # noqa: RUF009

    def check(self, inputs: Inputs) -> None:
        if not self.path.lower().endswith((".html", ".htm")):
            raise InputError(f"the name {self.path} must end in .html")
        if self.corrected and self.method != MethodChoice():
            raise InputError("--corrected is corrected already: leave out the method's options")
        if self.corrected and not is_store(self.corrected):
            raise InputError(f"--corrected takes a store, and {self.corrected} is none")
        if self.ia and not self.truth:
            raise InputError("--ia needs --truth")
        if self.rules != Rules() and not self.truth:
            raise InputError("--roots and --scored-only need --truth")
        truth = self.truth.files() if self.truth else []
        others = [self.corrected, self.ia, *truth, *self.method.files, *self.bounds.files()]
        check_target(self.path, self.force, [*inputs.files(), *others, self.slim, self.min_score])


def write_report(inputs: Inputs, job: ReportJob) -> dict[str, object]:
    """Write the report, and return its summary. A path of `inputs` may be NAME=PATH."""
    given = [split_name(path) if isinstance(path, str) else (None, path) for path in inputs.paths]
    inputs = replace(inputs, paths=tuple(path for _, path in given))
    job.check(inputs)
    thresholds = read_thresholds(job.min_score)
    if job.corrected and isinstance(inputs.ontology, OntologySource) and not inputs.ontology.path:
        inputs = replace(inputs, ontology=replace(inputs.ontology, path=job.corrected))
    made_by = Store.open(job.corrected).provenance if job.corrected else {}
    is_combined = made_by.get("command") == "combine"
    with ExitStack() as stack:
        opened, aligned = _open_flat(inputs, name_sources(given), job.corrected, is_combined, stack)
        if job.corrected:
            opened, after, bounds = _stored(opened, job.corrected, job.bounds, made_by, stack)
            parameters = made_by.get("parameters", {})
        else:
            opened, bounds = within_bounds(opened, job.bounds)
            corrector = corrector_for(opened, job.method)
            read = partial(_read_corrected, opened.scores, corrector, bounds)
            after, parameters = replace(opened.scores, read_counted=read), corrector.description()
        flat, dag = opened.scores, opened.dag or after.axis
        sources, slim = _each_source(aligned, flat), _slim(job.slim, dag, flat.axis)
        missing, evaluation = parameters.get("missing", "fill"), None
        if job.truth:
            others = () if is_combined else METHODS_WITHOUT_PARAMETERS
            reference = _load_reference(job.truth, job, opened, bounds)
            evaluation = _evaluate(opened, sources, after, reference, job.rules, others, missing)
        least = _least_scores(thresholds, evaluation).by_term(flat.axis, dag)
        profiler = Profiler(bounds, least, len(flat.proteins))
        plan = Plan(len(flat.proteins), flat.block_rows(opened.runner.memory, written_out=True))
        work = partial(_summarize_rows, flat, list(sources.values()), after, missing, profiler)
        changes, profile = opened.runner.reduce(work, plan, _merge, "proteins")
        found = ReportContent(
            title=", ".join(prediction_names(tuple(dict.fromkeys(inputs.paths)))),
            proteins=flat.proteins,
            changes=changes,
            ids=flat.ids,
            provenance=_provenance(opened, job, parameters),
            functions=FunctionTables(profiler, profile, list(sources), *slim),
            is_combined=is_combined,
            evaluation=evaluation,
            rules=job.rules,
        )
        html = page(found)
    with replacing(job.path) as file:
        file.write(html.encode(errors="replace"))
    counts: dict[str, object] = {
        "annotated_proteins": profile.annotated,
        "violations_before": int(changes.before.sum()),
        "violations_after": int(changes.after.sum()),
    }
    if evaluation:
        leaked = {
            result.namespace: result.counts["proteins_leaked"] for result in evaluation.results
        }
        counts["proteins_leaked"] = leaked
    return flat.summary() | counts | {"output": job.path}


def _open_flat(
    inputs: Inputs, named: Named, corrected: str | None, is_combined: bool, stack: ExitStack
) -> tuple[OpenedInputs, AlignedSources | None]:
    """The inputs merged by maximum and, where there are several to tell apart, as sources."""
    # `correct` normalises its inputs together, and `combine` each alone.
    can_be_apart = is_combined or inputs.options.normalize not in ("max", "quantile")
    if 1 < len(named) <= MOST_SOURCES and can_be_apart:
        dag = open_ontology(inputs.ontology, inputs.paths)
        if not is_combined:
            require_no_overlap(inputs.paths, dag, inputs.options)
        # Inputs that `correct` takes together may not each pass alone.
        with suppress(*() if is_combined else (InputError,)), ExitStack() as attempt:
            runner = attempt.enter_context(start(inputs.where))
            aligned = attempt.enter_context(
                open_sources(named, dag, runner, inputs.options, inputs.dtype)
            )
            # `correct` may have merged two spellings of an id that these sources keep apart.
            if not corrected or same_proteins(Store.open(corrected).proteins, aligned.proteins):
                stack.push(attempt.pop_all())
                return OpenedInputs(inputs, runner, dag, aligned.merged()), aligned
    return stack.enter_context(open_inputs(inputs)), None


def _stored(
    opened: OpenedInputs,
    path: str,
    asked: AnyBounds,
    made_by: Mapping[str, Any],
    stack: ExitStack,
) -> tuple[OpenedInputs, Scores, Bounds]:
    """The inputs on the terms of the store at `path`, the store's scores, and their bounds."""
    flat = opened.scores
    after = stack.enter_context(
        open_scores([path], opened.dag, opened.runner, InputOptions(), flat.dtype)
    )
    if not same_proteins(after.proteins, flat.proteins):
        raise InputError(f"{path} was made from other scores: its proteins differ")
    # Known annotations and a learned combination may have added terms.
    opened, bounds = within_bounds(replace(opened, scores=on_axis(flat, after.axis)), asked)
    if lacking := bounds.about().keys() - made_by.get("bounds", {}).keys():
        raise InputError(f"{path} was made without these bounds: {examples(sorted(lacking))}")
    if not bounds and made_by.get("bounds"):
        log.warning(f"{path} was made within bounds. Give the same, to see what they removed")
    if not after.axis.index.keys() >= {*flat.axis.terms, *bounds.axis.terms}:
        raise InputError(
            f"{path} has other terms than the flat scores. "
            "Leave out --ontology, to use the one that it was made with"
        )
    read = partial(_read_within_bounds, after, bounds, path)
    return opened, replace(after, read_counted=read), bounds


def _read_within_bounds(
    stored: Scores, bounds: Bounds, path: str, rows: range
) -> tuple[Block, int]:
    """The page says what the bounds removed and raised, so they must hold in the store."""
    block = stored.read(rows)
    for name, n_outside in bounds.changes(bounds.clamp(block, rows)[1]).items():
        if n_outside:
            raise InputError(
                f"{path} has scores outside the bound '{name}' ({bounds.about()[name]}). Give the "
                "bounds that it was made with"
            )
    return block, 0


def _read_corrected(
    flat: Scores, corrector: AnyCorrector, bounds: Bounds, rows: range
) -> tuple[Block, int]:
    return bounds.correct(corrector, flat.read(rows), rows, recount=False)[0], 0


def _each_source(aligned: AlignedSources | None, flat: Scores) -> dict[str, Scores]:
    """Each source on the rows and columns of the flat scores; or those, if they are one."""
    if aligned is None:
        return {FLAT: flat}
    aligned = replace(aligned, axis=flat.axis)
    reads = {name: partial(_read_source, aligned, name) for name in aligned.names}
    return {name: replace(flat, read_counted=read) for name, read in reads.items()}


def _read_source(sources: AlignedSources, name: str, rows: range) -> tuple[Block, int]:
    return sources.read_one(name, rows), 0


def _slim(slim: str | None, dag: Dag, axis: Dag) -> tuple[np.ndarray, str]:
    """A mask of the slim's terms, and words for them."""
    if slim := slim or (DEFAULT_SLIM if DEFAULT_SLIM in dag.subsets else None):
        selector = Selector(Selection(slim), axis, dag, keep_zeros=False)
        return selector.is_kept, f"the terms of {without_secrets(slim)}"
    if axis.levels.max() < 3:
        return ~axis.is_root, "the terms"
    return axis.levels == 2, "the terms that lie two steps under a root"


def _least_scores(given: Thresholds | None, evaluation: EvaluationResults | None) -> Thresholds:
    """The thresholds that were given, or else those of Fmax; the default for other namespaces."""
    if given:
        return given if given.others is not None else replace(given, others=DEFAULT_THRESHOLD)
    results = evaluation.results if evaluation else []
    best = {r.namespace: r.record()["threshold"] for r in results if r.prediction == CORRECTED}
    return Thresholds(best, DEFAULT_THRESHOLD)


def _summarize_rows(
    flat: Scores,
    sources: Sequence[Scores],
    after: Scores,
    missing: str,
    profiler: Profiler,
    rows: range,
) -> tuple[ScoreChanges, Profile]:
    before, final = dense(flat.read(rows)), dense(after.read(rows))
    parts = [dense(source.read(rows)) for source in sources] if len(sources) > 1 else [before]
    changes = ScoreChanges.of(flat.axis, before, final, rows.start, missing)
    return changes, profiler(parts, final, rows)


def _merge(
    one: tuple[ScoreChanges, Profile], other: tuple[ScoreChanges, Profile]
) -> tuple[ScoreChanges, Profile]:
    return one[0] + other[0], one[1].merge(other[1])


def _load_reference(
    truth: TruthSource, job: ReportJob, opened: OpenedInputs, bounds: Bounds
) -> Reference:
    """The truth as `hemdag evaluate` counts it for the flat and the corrected scores together."""
    proteins, dag, rules = opened.scores.proteins, opened.dag or opened.scores.axis, job.rules
    weights = Qualifiers(ia=job.ia, ia_from=None if job.ia else truth.path)
    reference, _ = load_reference(
        truth,
        dag,
        weights,
        scored=[proteins],
        count_misses=not rules.scored_only,
        roots=rules.roots,
    )
    leakage = opened.inputs.read_leakage() | job.method.get_leakage(proteins)
    leakage |= read_leakage([job.corrected] if job.corrected else [])
    return exclude_used_labels(reference, leakage, proteins, bounds, job.bounds)


def _evaluate(
    opened: OpenedInputs,
    sources: Mapping[str, Scores],
    after: Scores,
    reference: Reference,
    rules: Rules,
    methods: Sequence[str],
    missing: str,
) -> EvaluationResults:
    """Each prediction once: the flat scores first, and `BASELINE` last.

    Only the sources and the final scores are resampled, for the interval of the gain.
    """
    flat, runner = opened.scores, opened.runner
    settings = {name: Settings(name, missing=missing) for name in methods}
    others = {
        name: flat.transformed(Corrector(flat.axis, one, runner.memory))
        for name, one in (settings | {BASELINE: Settings("max")}).items()
    }
    inputs = {SOURCE + name: one for name, one in sources.items()} if len(sources) > 1 else sources
    groups = [
        ({FLAT: flat} if len(sources) > 1 else {}, rules),
        ({**inputs, CORRECTED: after}, replace(rules, bootstrap=RESAMPLES)),
        (others, rules),
    ]
    results = [
        result
        for group, how in groups
        if group
        for result in evaluate_scores(group, reference, how, runner, baseline=False).results
    ]
    return EvaluationResults(results, BASELINE)


def _provenance(
    opened: OpenedInputs, job: ReportJob, parameters: Mapping[str, object]
) -> dict[str, str]:
    inputs, dag = opened.inputs, opened.dag or opened.scores.axis
    libraries = ", ".join(f"{name} {version(name)}" for name in ("numpy", "numba", "dask", "zarr"))
    stated = {
        "flat scores": "; ".join(_named(str(path)) for path in inputs.paths),
        "read as": ", ".join(dict.fromkeys(opened.scores.formats)),
        "normalised by": inputs.options.normalize,
        "corrected scores": job.corrected and _named(job.corrected),
        "parameters": ", ".join(f"{key} {value}" for key, value in parameters.items()),
        "ontology": f"{dag.release or 'no release stated'}, {len(dag):,} terms",
        "annotations": job.truth and _named(str(job.truth.path)),
        "evidence": job.truth and ", ".join(job.truth.evidence),
        "information accretion": job.truth
        and (_named(job.ia) if job.ia else "from the annotations"),
        "software": f"hemdag-dist {__version__}, {libraries}",
    }
    return {name: text for name, text in stated.items() if text}


def _named(path: str) -> str:
    return f"{without_secrets(path)} (digest {', '.join(one[:16] for one in digests([path]))})"
