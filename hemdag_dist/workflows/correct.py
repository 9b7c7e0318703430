"""Correcting scores: choose the method, map it over the blocks, and save the result."""

import time
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from hemdag_dist.blocks import Block, Produce, dense
from hemdag_dist.correction import Corrector, Settings
from hemdag_dist.correction.bounds import Bounds
from hemdag_dist.errors import InputError, examples
from hemdag_dist.io.bounds import NO_BOUNDS, AnyBounds, with_bounds
from hemdag_dist.io.lookups import read_values
from hemdag_dist.io.memory import InPlace, MemoryOutput, paths_among
from hemdag_dist.io.scores import MatrixReader, Scores
from hemdag_dist.ontology import Dag, resolve
from hemdag_dist.ontology.leakage import NO_LEAKAGE, Leakage, find_trained
from hemdag_dist.workflows.inputs import Inputs, OpenedInputs, open_inputs
from hemdag_dist.workflows.output import Output, check_output

if TYPE_CHECKING:  # tuning imports SciPy, which takes longer than correcting a genome
    from hemdag_dist.tuning.params import Params, TunedCorrector

type AnyCorrector = Corrector | TunedCorrector


@dataclass(frozen=True)
class MethodChoice:
    """The method that the user asked for: its settings, or parameters from `hemdag tune`."""

    settings: Settings = Settings()  # noqa: RUF009
    files: tuple[str, ...] = ()  # that the settings were read from
    params: Params | None = None  # if given, they take the place of the settings

    @classmethod
    def read(
        cls, threshold: float | str | None = None, term_weights: str | None = None, **others: object
    ) -> MethodChoice:
        """Settings from the flags. `term_weights`, and a threshold that is text, name files."""
        given = read_values(threshold, "threshold") if isinstance(threshold, str) else threshold
        settings = Settings(
            threshold=given,
            term_weights=read_values(term_weights, "weight") if term_weights else None,
            **others,  # type: ignore[arg-type]
        )
        return cls(settings, tuple(paths_among([threshold, term_weights])))

    @classmethod
    def tuned(
        cls, path: str | Params, solver: str | None = None, given: Iterable[str] = ()
    ) -> MethodChoice:
        """What `hemdag tune` saved. `given` names the settings that the user asked for too."""
        from hemdag_dist.io.params import load_params

        if clashing := [name.replace("_", " ") for name in given if name != "solver"]:
            raise InputError(
                "tuned parameters settle the method and all but its solver: "
                f"leave out {', '.join(clashing)}"
            )
        if not isinstance(path, str):
            return cls(params=path.with_solver(solver))
        return cls(files=(path,), params=load_params(path).with_solver(solver))

    def get_leakage(self, proteins: Sequence[str]) -> Leakage:
        """The record of those of `proteins` that the parameters were tuned on."""
        return find_trained(self.params.training_proteins if self.params else (), proteins)

    def corrector(
        self, dag: Dag, axis: Dag, memory: int = 2**30, normalize: str | None = None
    ) -> AnyCorrector:
        """A corrector for scores on `axis`, a part of `dag`, that were read with `normalize`."""
        if self.params is not None:
            from hemdag_dist.tuning.params import TunedCorrector

            self.params.check_scale(normalize)
            return TunedCorrector(axis, self.params.in_release(dag), memory)
        settings = self.settings
        for name in ("threshold", "term_weights"):
            if isinstance(given := getattr(settings, name), Mapping):
                settings = replace(settings, **{name: _by_live_id(dag, given, name)})  # type: ignore[arg-type]
        return Corrector(axis, settings, memory)


def _by_live_id(dag: Dag, given: Mapping[str, float], what: str) -> dict[str, float]:
    """The values by current term id. One under that id goes before one under an older id."""
    ids = resolve(dag, given)
    ids.require_any(dag, what.replace("_", " "))
    if len(ids.unknown) > len(given) / 2:
        raise InputError(
            f"most ids of the {what.replace('_', ' ')} are not in the ontology: "
            f"{examples(ids.unknown)}"
        )
    pairs = zip(ids.numbers.tolist(), given.values(), strict=True)
    found = {dag.terms[number]: value for number, value in pairs if number >= 0}
    return found | {term: value for term, value in given.items() if term in dag.index}


def correct_files(
    inputs: Inputs,
    method: MethodChoice,
    output: Output | MemoryOutput,
    bounds: AnyBounds = NO_BOUNDS,
) -> dict[str, Any]:
    """Correct the inputs and save the result. Returns the summary."""
    began = time.perf_counter()
    check_output(output, [*inputs.files(), *method.files, *bounds.files()])
    with open_inputs(inputs) as opened:
        opened, limits = within_bounds(opened, bounds)
        corrector = corrector_for(opened, method)
        made_by = {"command": "correct", "parameters": corrector.description()}
        produce = _correction(opened.scores, corrector, limits, isinstance(output, Output))
        proteins, leakage = opened.scores.proteins, NO_LEAKAGE
        if isinstance(output, Output) and output.is_store:
            leakage = limits.get_leakage(proteins) | method.get_leakage(proteins)
        counts = opened.save(produce, output, made_by | limits.provenance(), leakage=leakage)
        return {
            **opened.scores.summary(),
            "merged_scores": counts["merged_scores"],
            "parameters": corrector.description(),
            **limits.summary(counts),
            "violations_before": counts["violations_before"],
            "violations_after": counts["violations_after"],
            **output.summary(counts),
            "seconds": round(time.perf_counter() - began, 3),
        }


def within_bounds(opened: OpenedInputs, source: AnyBounds) -> tuple[OpenedInputs, Bounds]:
    """The inputs, with a column for each known term, and the bounds on their scores."""
    scores, bounds = with_bounds(opened.scores, opened.dag or opened.scores.axis, source)
    return replace(opened, scores=scores), bounds


def corrector_for(opened: OpenedInputs, method: MethodChoice) -> AnyCorrector:
    axis = opened.scores.axis
    return method.corrector(
        opened.dag or axis, axis, opened.runner.memory, opened.inputs.options.normalize
    )


def _correction(scores: Scores, corrector: AnyCorrector, bounds: Bounds, recount: bool) -> Produce:
    """The map over blocks. From matrix to matrix, a plain method needs no block in between."""
    produce = partial(correct_rows, scores, corrector, bounds=bounds, recount=recount)
    read = scores.read_counted
    if bounds or not (isinstance(read, MatrixReader) and isinstance(corrector, Corrector)):
        return produce
    return InPlace(produce, partial(_write_rows, read, corrector))


def _write_rows(
    read: MatrixReader, corrector: Corrector, rows: range, taken: np.ndarray, out: np.ndarray
) -> None:
    corrector.write(dense(read.as_given(rows)), read.places, taken, out)


def correct_rows(
    scores: Scores,
    corrector: AnyCorrector,
    rows: range,
    bounds: Bounds | None = None,
    recount: bool = True,
) -> tuple[Block, Counter[str]]:
    flat, counts = scores.produce(rows)
    corrected, more = (bounds or Bounds(scores.axis)).correct(corrector, flat, rows, recount)
    counts.update(more)
    return corrected, counts
