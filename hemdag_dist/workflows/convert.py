"""Scores or annotations from one format to another."""

from collections import Counter
from dataclasses import replace
from functools import partial

import numpy as np
from scipy.sparse import csr_array

from hemdag_dist.blocks import Block, SparseBlock
from hemdag_dist.correction.bounds import Bounds
from hemdag_dist.engine import block_rows, start
from hemdag_dist.errors import InputError
from hemdag_dist.io.bounds import NO_BOUNDS, BoundsSource, load_bounds
from hemdag_dist.io.memory import MemoryOutput
from hemdag_dist.io.scores import Scores
from hemdag_dist.io.store import Layout
from hemdag_dist.io.thresholds import Thresholds
from hemdag_dist.io.truth import TruthSource, load_listed
from hemdag_dist.ontology.annotations import Annotations, propagated
from hemdag_dist.workflows.inputs import Inputs, open_inputs, open_ontology
from hemdag_dist.workflows.output import Output, check_output, save, save_id_changes


def convert_scores(
    inputs: Inputs, output: Output | MemoryOutput, bounds: BoundsSource = NO_BOUNDS
) -> dict[str, object]:
    """Save scores in another format, without those that a taxon rules out.

    The others stay as they are, and a listed zero stays listed.
    """
    check_output(output, [*inputs.files(), *bounds.files()])
    with open_inputs(inputs, needs_ontology=bounds.has_taxa) as opened:
        scores = opened.scores
        limits = load_bounds(bounds, opened.dag or scores.axis, scores.proteins).on(scores.axis)
        produce = scores.produce
        if limits:
            is_matrix = isinstance(output, MemoryOutput) or output.is_store or output.wide
            produce = partial(_read_bounded, scores, limits, is_matrix)
        provenance = {"command": "convert", **limits.provenance()}
        counts = opened.save(produce, output, provenance, keep_zeros=True)
        return {
            **scores.summary(),
            "merged_scores": counts["merged_scores"],
            **limits.summary(counts),
            **output.summary(counts),
        }


def _read_bounded(
    scores: Scores, bounds: Bounds, is_matrix: bool, rows: range
) -> tuple[Block, Counter[str]]:
    """A cell that is ruled out is 0 in a matrix, and has no line in a long table."""
    block, counts = scores.produce(rows)
    block, changes = (bounds.clamp if is_matrix else bounds.hide)(block, rows)
    counts.update(changes)
    return block, counts


def convert_annotations(
    inputs: Inputs, evidence: tuple[str, ...], output: Output, bounds: BoundsSource = NO_BOUNDS
) -> dict[str, object]:
    """Save annotations as scores: 1 for a protein's terms and their ancestors, else 0."""
    if len(inputs.paths) > 1 or inputs.options.normalize:
        raise InputError("--annotations takes one file, folder or archive, and no --normalize")
    check_output(output, [*inputs.files(), *bounds.files()])
    dag, options = open_ontology(inputs.ontology, inputs.paths), inputs.options
    source = TruthSource(
        inputs.paths[0], evidence, options.reading, options.max_unknown, options.merge
    )
    listed = load_listed(source, dag)
    limits = load_bounds(bounds, dag, listed.proteins)
    truth, changes = _propagate_within_bounds(listed, limits)
    used = np.unique(truth.labels.indices)
    axis, labels = dag.axis(used), truth.labels[:, used].astype(inputs.dtype).sorted_indices()
    made_by = {"command": "convert", "evidence": sorted(evidence), **inputs.provenance(dag)}
    made_by |= limits.provenance()
    with start(inputs.where) as runner:
        size = block_rows(len(axis) * labels.dtype.itemsize, runner.memory)
        layout = Layout(truth.proteins, axis.terms.tolist(), labels.dtype, size, dag, made_by)
        counts = save(runner, partial(_labels, labels), layout, axis, output)
    save_id_changes(output, truth.ids)
    return {
        **truth.summary(),
        "terms": len(axis),
        "ontology": dag.summary(),
        **limits.summary(changes),
        **output.summary(counts),
    }


def _propagate_within_bounds(
    listed: Annotations, bounds: Bounds
) -> tuple[Annotations, Counter[str]]:
    """Terms that are ruled out go first, so that they add no ancestors."""
    labels, rows, changes = listed.labels, range(len(listed.proteins)), Counter[str]()
    if bounds:
        block, _ = _labels(labels.astype(np.float32).sorted_indices(), rows)
        kept, changes = bounds.hide(block, rows)
        assert isinstance(kept, SparseBlock)
        labels = csr_array((kept.values, kept.indices, kept.indptr), labels.shape)
    labels = propagated(listed.dag, labels)
    if bounds and not labels.nnz:
        raise InputError("the taxon rules out every annotation. Check --taxon or --taxon-map")
    counts = {**listed.counts, "propagated": labels.nnz}
    return replace(listed, labels=labels, counts=counts), changes


def without_threshold(output: Output) -> Output:
    """The output with a threshold of 0 unless one is set, as annotations are 0 or 1."""
    if output.is_store or output.selection.min_score:
        return output
    return replace(output, selection=replace(output.selection, min_score=Thresholds(others=0)))


def _labels(labels: csr_array, rows: range) -> tuple[SparseBlock, Counter[str]]:
    part = labels[rows.start : rows.stop]
    starts, terms = part.indptr.astype(np.int64), part.indices.astype(np.uint32)
    return SparseBlock(starts, terms, part.data, part.shape[1], absent=0.0), Counter()
