"""Counting the violations of the true path rule, and the scores that lie outside their bounds."""

from collections import Counter
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from hemdag_dist.blocks import Matrix, Plan
from hemdag_dist.correction import ViolationCounter
from hemdag_dist.correction.bounds import Bounds
from hemdag_dist.io.bounds import NO_BOUNDS, BoundsSource
from hemdag_dist.workflows.correct import within_bounds
from hemdag_dist.workflows.inputs import Inputs, open_inputs


@dataclass(frozen=True)
class _CheckCounts:
    """The violations in some blocks, and their scores that lie outside the bounds."""

    counts: Counter[str]
    proteins: Counter[int]  # for each term: how many score above 0 where it is ruled out
    first_row: dict[int, int]  # and one of them

    def merged(self, later: _CheckCounts) -> _CheckCounts:
        counts, proteins = self.counts + later.counts, self.proteins + later.proteins
        return _CheckCounts(counts, proteins, later.first_row | self.first_row)


def check_files(
    inputs: Inputs, missing: str = "fill", bounds: BoundsSource = NO_BOUNDS
) -> dict[str, Any]:
    """Count the inputs' violations, and their scores outside `bounds`. Returns the summary."""
    with open_inputs(inputs) as opened:
        opened, limits = within_bounds(opened, bounds)
        scores, runner = opened.scores, opened.runner
        work = partial(_check, scores, ViolationCounter(scores.axis, missing), limits)
        plan = Plan(len(scores.proteins), scores.block_rows(runner.memory))
        found = runner.reduce(work, plan or [range(0)], _CheckCounts.merged, "proteins")
        violations = found.counts["violations"]
        summary = scores.summary() | {"violations": violations, "consistent": violations == 0}
        return summary | (_outside(limits, found, scores) if limits else {})


def _check(scores: Matrix, counter: ViolationCounter, bounds: Bounds, rows: range) -> _CheckCounts:
    block = scores.read(rows)
    counts = Counter(violations=counter(block))
    if not bounds:
        return _CheckCounts(counts, Counter(), {})
    counts.update(bounds.clamp(block, rows)[1])
    at, terms = bounds.removed(block, rows)
    terms, first, sizes = np.unique(terms, return_index=True, return_counts=True)
    proteins = Counter(dict(zip(terms.tolist(), sizes.tolist(), strict=True)))
    first_row = dict(zip(terms.tolist(), (rows.start + at[first]).tolist(), strict=True))
    return _CheckCounts(counts, proteins, first_row)


def _outside(bounds: Bounds, found: _CheckCounts, scores: Matrix) -> dict[str, object]:
    """The summary's keys about bounds. The commonest terms that are ruled out come first."""
    outside, axis = bounds.changes(found.counts), bounds.axis
    ruled_out = [
        {
            "term": axis.terms[term],
            "name": axis.names[term],
            "proteins": n_proteins,
            "example": scores.proteins[found.first_row[term]],
            "reason": bounds.sentence(bounds.reasons(found.first_row[term], term)[0]),
        }
        for term, n_proteins in sorted(found.proteins.items(), key=lambda one: (-one[1], one[0]))
    ]
    return {
        "bounds": bounds.about(),
        "outside_bounds": outside,
        "within_bounds": not any(outside.values()),
        "ruled_out": ruled_out,
    }
