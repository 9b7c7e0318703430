"""Tuning, from files to a file of parameters."""

import hashlib
import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from hemdag_dist.blocks import Block
from hemdag_dist.correction.bounds import Bounds
from hemdag_dist.engine import Runner
from hemdag_dist.errors import InputError
from hemdag_dist.evaluation import Reference
from hemdag_dist.evaluation.truth import among, shuffled_places
from hemdag_dist.io.bounds import NO_BOUNDS, BoundsSource
from hemdag_dist.io.memory import RowNumbers, paths_among
from hemdag_dist.io.params import save_params
from hemdag_dist.io.saving import check_target, require_writable
from hemdag_dist.io.scores import Scores
from hemdag_dist.io.truth import Qualifiers, TruthSource, listed_ids, load_reference
from hemdag_dist.tuning.results import CrossCorrector, Tuning
from hemdag_dist.tuning.search import tune
from hemdag_dist.tuning.validation import Search
from hemdag_dist.workflows.correct import within_bounds
from hemdag_dist.workflows.evaluate import exclude_used_labels
from hemdag_dist.workflows.inputs import Inputs, OpenedInputs, open_inputs
from hemdag_dist.workflows.output import Output, check_output


@dataclass(frozen=True)
class TuningJob:
    """What `hemdag tune` was asked for, beside the scores."""

    truth: TruthSource
    output: str | None  # for the parameters
    search: Search = Search()  # noqa: RUF009
    test: str | Sequence[str] | None = None  # proteins to keep out, or a file of them
    holdout: float | None = None  # or their share
    corrected: str | None = None  # where the cross-validated scores go
    force: bool = False
    bounds: BoundsSource = NO_BOUNDS
    weights: Qualifiers = Qualifiers()  # noqa: RUF009 (its `ia` or `ia_from`)

    def __post_init__(self) -> None:
        if self.test and self.holdout is not None:
            raise InputError("--test and --holdout exclude each other: give one of them")
        if self.holdout is not None and not 0 < self.holdout < 1:
            raise InputError(f"--holdout is {self.holdout}; give a share between 0 and 1")
        if self.output and self.output.rstrip("/").lower().endswith(".zarr"):
            raise InputError(f"tuned parameters are JSON, not a store: rename {self.output}")

    def list_input_files(self) -> list[str]:
        test_files = paths_among([self.test])
        return [*self.truth.files(), *test_files, *self.bounds.files(), *self.weights.paths()]


def tune_files(inputs: Inputs, job: TuningJob) -> Tuning:
    """Tune on the inputs, and save the parameters and scores that the job asks for."""
    read = [*inputs.files(), *job.list_input_files()]
    if job.output:
        check_target(job.output, job.force, read)
    if job.corrected:
        check_output(Output(job.corrected, job.force), [*read, job.output])
    for path in filter(None, [job.output, job.corrected]):
        require_writable(path)
    with open_inputs(replace(inputs, dtype="float32")) as opened:
        opened, bounds = within_bounds(opened, job.bounds)
        scores, dag = opened.scores, opened.dag or opened.scores.axis
        source = replace(job.truth, max_unknown=inputs.options.max_unknown)
        reference, _ = load_reference(
            source,
            dag,
            job.weights,
            scored=[scores.proteins],
            count_misses=not job.search.scored_only,
            roots=job.search.roots,
        )
        leakage = inputs.read_leakage()
        reference = exclude_used_labels(reference, leakage, scores.proteins, bounds, job.bounds)
        is_test = _test_proteins(job, reference, scores)
        tuning = tune_scores(scores, reference, job.search, opened.runner, is_test, bounds)
        if job.corrected:
            _save_corrected(opened, tuning, bounds, Output(job.corrected, job.force))
    if job.output:
        save_params(job.output, replace(tuning.params, normalize=inputs.options.normalize))
    return tuning


def tune_scores(
    scores: Scores,
    reference: Reference,
    search: Search,
    runner: Runner,
    is_test: np.ndarray | None = None,
    bounds: Bounds | None = None,
) -> Tuning:
    """Tune on opened float32 scores. `is_test` marks proteins of the reference."""
    size = scores.block_rows(runner.memory)
    tuning = tune(
        scores, scores.axis, reference, search, size, is_test, runner, runner.memory, bounds
    )
    # The row numbers of an array identify no protein in other scores.
    has_ids = not isinstance(scores.proteins, RowNumbers)
    return tuning if has_ids else replace(tuning, training_proteins=())


def _test_proteins(job: TuningJob, reference: Reference, scores: Scores) -> np.ndarray | None:
    if job.test:
        return among(reference.proteins, *listed_ids(job.test, "--test", scores.proteins))
    if job.holdout is None:
        return None
    # Another order than that of the folds.
    places = shuffled_places(reference.proteins, job.search.seed + 1)
    return places < job.holdout * len(places)


def _save_corrected(opened: OpenedInputs, tuning: Tuning, bounds: Bounds, output: Output) -> None:
    correct = CrossCorrector(opened.scores.axis, tuning.rankings, opened.runner.memory)
    used = {
        one.namespace: [choice.description() for choice in one.choices] for one in tuning.rankings
    }
    dealt = b"".join(one.rows.tobytes() + one.folds.tobytes() for one in tuning.rankings)
    digest = hashlib.sha256(json.dumps(used).encode() + dealt).hexdigest()[:16]
    parameters = {"method": "cross-validated", "choices": f"sha256 {digest}"}
    produce = partial(_produce, opened.scores, correct, bounds)
    made_by = {"command": "tune", "parameters": parameters, **bounds.provenance()}
    # No row is corrected by a choice that saw its labels, so tuning itself leaks none.
    opened.save(produce, output, made_by, leakage=bounds.get_leakage(opened.scores.proteins))


def _produce(
    scores: Scores, correct: CrossCorrector, bounds: Bounds, rows: range
) -> tuple[Block, Counter[str]]:
    block, counts = scores.produce(rows)
    return correct(bounds.mark(block, rows)[0], rows), counts
