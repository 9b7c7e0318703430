"""Combining sources: align them, choose or learn the rule, and map it over the blocks."""

import logging
import os
import re
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from hemdag_dist.blocks import Block
from hemdag_dist.combination.rules import PlainCombiner, PlainRule
from hemdag_dist.combination.stacking import NONE_HELD_OUT, HeldOut, StackedCombiner, Stacker
from hemdag_dist.correction.bounds import Bounds
from hemdag_dist.engine import Runner, start
from hemdag_dist.errors import InputError
from hemdag_dist.io.aligned import AlignedSources, open_sources
from hemdag_dist.io.bounds import NO_BOUNDS, AnyBounds, load_bounds
from hemdag_dist.io.memory import Input, MemoryOutput
from hemdag_dist.io.saving import check_target, require_writable
from hemdag_dist.io.source import Source, input_name
from hemdag_dist.io.stacker import SavedCombination, load_combination, save_combination
from hemdag_dist.ontology import Dag
from hemdag_dist.ontology.leakage import NO_LEAKAGE, find_trained
from hemdag_dist.workflows.inputs import Inputs, OpenedInputs, open_ontology
from hemdag_dist.workflows.output import Output, check_output, output_files

if TYPE_CHECKING:
    from hemdag_dist.workflows.stack import LearningOptions

log = logging.getLogger(__name__)

Combiner = PlainCombiner | StackedCombiner
Named = Mapping[str, Sequence[Input]]  # the inputs of each source


def split_name(argument: str) -> tuple[str | None, str]:
    """`NAME=PATH` as its two parts. A file that has this very name is not split."""
    found = re.fullmatch(r"([^=/\\]+)=(.+)", argument)
    return (found[1], found[2]) if found and not os.path.exists(argument) else (None, argument)


def name_sources(
    named_inputs: Sequence[tuple[str | None, Input]], allow_positional: bool = True
) -> dict[str, list[Input]]:
    """Inputs that were given one name are one source. The others are named after their files.

    Equal file names and matrices in memory are numbered by position, if `allow_positional`.
    """
    named, taken = dict[str, list[Input]](), {name for name, _ in named_inputs}
    for name, source in named_inputs:
        if name is None:
            stem = input_name(source) if isinstance(source, str) else source.name
            if (
                not allow_positional
                and len(named_inputs) > 1
                and (stem in taken or not isinstance(source, str))
            ):
                raise InputError(
                    f"--params matches sources by name, and {source} has no name of its own. Give "
                    "each source its saved name: NAME=FILE, or in Python a dict"
                )
            numbered = (f"{stem}_{number}" for number in range(2, len(named_inputs) + 2))
            name = next(one for one in (stem, *numbered) if one not in taken)
            taken.add(name)
        named.setdefault(name, []).append(source)
    return named


@dataclass(frozen=True)
class RuleChoice:
    """A plain rule, a saved combination, or one to be learned. The names are those of the flags."""

    rule: str | None = None
    weights: tuple[float, ...] | None = None
    params: str | None = None
    learning: LearningOptions | None = None
    held_out: HeldOut = NONE_HELD_OUT  # with `params`: other models, for some of the proteins
    prior: bool = False
    is_normalized: bool = False  # with `params`: the sources have the saved normalisation already

    def __post_init__(self) -> None:
        plain = "--rule" if self.rule else "--weights" if self.weights else None
        given = [plain, self.params and "--params", self.learning and "--truth"]
        if len(flags := [str(one) for one in given if one]) > 1:
            raise InputError(
                f"{flags[0]} and {flags[1]} exclude each other: the rule is a plain one, a saved "
                "one, or learned now"
            )
        if self.prior and not (self.params or self.learning):
            raise InputError(
                "--prior needs --truth or --params, which say how often each term is annotated"
            )

    def files(self) -> list[str | None]:
        return [self.params, *(self.learning.files() if self.learning else ())]


@dataclass(frozen=True)
class Combination:
    """Opened sources, on an axis that holds every term of the result, and what combines them."""

    inputs: Inputs  # as they were read
    runner: Runner
    dag: Dag
    sources: AlignedSources
    bounds: Bounds
    combiner: Combiner
    parameters: dict[str, object]
    learned: dict[str, Any] = field(default_factory=dict)  # the summary's keys about learning
    saved: SavedCombination | None = None  # what was loaded, or is to be saved


@contextmanager
def open_combination(
    named: Named, inputs: Inputs, choice: RuleChoice, bounds: AnyBounds = NO_BOUNDS
) -> Iterator[Combination]:
    """Open the sources, and make their combiner. `inputs` says how to read and where to run."""
    rule = PlainRule(choice.rule or "mean", choice.weights)
    rule.weights_for(len(named))
    saved = load_combination(choice.params) if choice.params else None
    indices = saved.match_source_indices(list(named)) if saved else []
    if saved and not choice.is_normalized:
        normalize = saved.resolve_normalization(inputs.options.normalize)
        inputs = replace(inputs, options=replace(inputs.options, normalize=normalize))
    dag = open_ontology(inputs.ontology, inputs.paths)
    with (
        start(inputs.where) as runner,
        open_sources(named, dag, runner, inputs.options, inputs.dtype) as sources,
    ):
        limits = load_bounds(bounds, dag, sources.proteins)
        sources = sources.with_terms(dag, limits.known_terms())
        model, held_out, learned = None, choice.held_out, {}
        if saved:
            sources = _in_saved_order(saved, sources, indices)
            model = saved.get_model(choice.prior)
            if model is None:
                log.warning(
                    f"{choice.params} has only a network with a prior, so the scores are the mean "
                    "of the sources. Learn it again with --truth, or give --prior"
                )
        elif choice.learning:
            from hemdag_dist.workflows.stack import learn  # scipy.sparse is slow to import

            result = learn(
                choice.learning, sources, dag, limits, runner, choice.prior, inputs.read_leakage()
            )
            model, held_out, learned = result.model, result.held_out, result.summary
            saved = result.saved and replace(result.saved, normalize=inputs.options.normalize)
        if model is None:
            limits, parameters = limits.on(sources.axis), rule.description()
            combiner: Combiner = PlainCombiner(sources.axis, rule, limits)
        else:
            model = model.in_release(dag)
            sources = _prepare_sources(dag, sources, model, held_out)
            limits = limits.on(sources.axis)
            parameters = model.description() | held_out.description()
            combiner = StackedCombiner(sources.axis, model, sources.covers(), limits, held_out)
        yield Combination(
            inputs, runner, dag, sources, limits, combiner, parameters, learned, saved
        )


def _in_saved_order(
    saved: SavedCombination, sources: AlignedSources, indices: Sequence[int]
) -> AlignedSources:
    """The sources in the saved order, with an empty one for each that was not given."""
    name_by_index = dict(zip(indices, sources.names, strict=True))
    names = [name_by_index.get(index, name) for index, name in enumerate(saved.sources)]
    return replace(sources, sources={name: sources.sources.get(name) for name in names})


def _prepare_sources(
    dag: Dag, sources: AlignedSources, model: Stacker, held_out: HeldOut
) -> AlignedSources:
    """Check that the model fits the sources, and add columns for the terms of its prior."""
    predicted = {name or "all" for name in sources.axis.namespaces}
    if not predicted & set(model.units):
        raise InputError(
            f"the combination was learned for {', '.join(model.units)}, and the sources predict "
            f"{', '.join(sorted(predicted))}"
        )
    if lacking := sorted(predicted - set(model.units)):
        log.warning(
            f"Too few annotated proteins to learn from in {' and '.join(lacking)}: the scores "
            "there are the mean of the sources, and are not calibrated"
        )
    frequent = {term for one in (model, *held_out.models) for term in one.frequent_terms()}
    terms = [dag.index[term] for term in frequent if term in dag.index]
    return sources.with_terms(
        dag, np.array([one for one in terms if (dag.namespaces[one] or "all") in predicted])
    )


def combine_files(
    named: Named,
    inputs: Inputs,
    choice: RuleChoice,
    output: Output | MemoryOutput,
    bounds: AnyBounds = NO_BOUNDS,
) -> dict[str, Any]:
    """Combine the sources in `named`, which replace `inputs.paths`. Returns the summary."""
    began = time.perf_counter()
    inputs = replace(inputs, paths=tuple(one for some in named.values() for one in some))
    read = [*inputs.files(), *choice.files(), *bounds.files()]
    check_output(output, read)
    params = choice.learning and choice.learning.save_params
    if choice.learning and params:
        written = output_files(output) if isinstance(output, Output) else []
        check_target(params, choice.learning.force, [*read, *written])
        require_writable(params)
    with open_combination(named, inputs, choice, bounds) as job:
        if choice.params and job.saved:
            _check_thresholds(output, choice, job.saved)
        counts = _save(job, named, choice, output)
        # Last, so that it does not stand in the way of resuming an interrupted run.
        if params and job.saved:
            save_combination(params, job.saved)
        return {
            **job.sources.summary(),
            **job.learned,
            "parameters": job.parameters,
            **job.bounds.summary(counts),
            **output.summary(counts),
            **({"saved_params": params} if params else {}),
            "seconds": round(time.perf_counter() - began, 3),
        }


def _check_thresholds(
    output: Output | MemoryOutput, choice: RuleChoice, saved: SavedCombination
) -> None:
    """The two networks of a saved combination differ in scale, so its curves fit only one."""
    thresholds = output.selection.min_score if isinstance(output, Output) else None
    if not (thresholds and thresholds.path) or saved.curves_have_prior == choice.prior:
        return
    if Source(thresholds.path).digest() == Source(str(choice.params)).digest():
        raise InputError(
            f"the thresholds in {thresholds.path} were measured "
            f"{'without' if choice.prior else 'with'} --prior, and do not fit these scores. Give "
            "--min-score a number, or save the parameters again with the same choice of --prior"
        )


def combine_named(
    names: Sequence[str], inputs: Inputs, choice: RuleChoice, output: Output, bounds: AnyBounds
) -> dict[str, Any]:
    """Combine one genome's sources under `--each`: `names` has one for each of `inputs.paths`."""
    named = name_sources(list(zip(names, inputs.paths, strict=True)))
    return combine_files(named, inputs, choice, output, bounds)


def _save(
    job: Combination, named: Named, choice: RuleChoice, output: Output | MemoryOutput
) -> Mapping[str, int]:
    sources, inputs, leakage = job.sources, job.inputs, NO_LEAKAGE
    made_by: dict[str, object] = {"command": "combine", "parameters": job.parameters}
    made_by |= job.bounds.provenance()
    if isinstance(output, Output) and output.is_store:
        # Which input is which source, and their order, decide the result too.
        own = {name: replace(inputs, paths=tuple(some)) for name, some in named.items()}
        digests = {name: source.digests() for name, source in own.items()}
        made_by["sources"] = [[name, *digests.get(name, ())] for name in sources.names]
        leakage = job.bounds.get_leakage(sources.proteins)
        if choice.params and job.saved and not choice.held_out.models:
            leakage |= find_trained(job.saved.proteins, sources.proteins)
    flat = {name: partial(sources.read_one, name) for name in sources.names}
    opened = OpenedInputs(inputs, job.runner, job.dag, sources.merged())
    return opened.save(
        partial(combine_rows, sources, job.combiner), output, made_by, sources=flat, leakage=leakage
    )


def combine_rows(
    sources: AlignedSources, combiner: Combiner, rows: range
) -> tuple[Block, Counter[str]]:
    return combiner.with_counts(sources.read(rows), rows)
