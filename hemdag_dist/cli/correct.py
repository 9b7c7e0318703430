"""The commands that work on scores: correct, check, convert and inspect."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

import click

from hemdag_dist.cli.command import Command
from hemdag_dist.cli.each import Dispatcher, each_options
from hemdag_dist.cli.inputs import (
    EVIDENCE,
    bounds_options,
    format_options,
    ontology_options,
    scores_options,
    taxon_options,
    truth_bundle,
)
from hemdag_dist.cli.options import MISSING, choice, json_option, method_options
from hemdag_dist.cli.output import output_options
from hemdag_dist.cli.printing import Record, print_summary
from hemdag_dist.errors import InputError

if TYPE_CHECKING:
    from hemdag_dist.io.bounds import BoundsSource
    from hemdag_dist.io.importing import ReadOptions
    from hemdag_dist.workflows.correct import MethodChoice
    from hemdag_dist.workflows.inputs import Inputs
    from hemdag_dist.workflows.output import Output


@click.command("correct", cls=Command)
@method_options
@bounds_options
@output_options
@each_options
@scores_options()
@json_option
def correct_command(
    inputs: Inputs,
    method: MethodChoice,
    bounds: BoundsSource,
    output: Output,
    dispatch: Dispatcher,
    as_json: bool,
) -> None:
    """Make scores obey the true path rule, and improve them.

    SCORES are files as a predictor wrote them, or stores. Several are the parts of one
    prediction, unless --each is given; those that score the same proteins need --merge.

    \b
    hemdag correct predictions.tsv --ontology go-basic.obo -o corrected.tsv
    hemdag correct genomes/*.tsv --each --ontology go-basic.obo -o 'out/{name}.tsv'
    """
    from hemdag_dist.workflows.correct import correct_files

    dispatch(partial(correct_files, method=method), inputs, output, bounds, as_json)


@click.command("check", cls=Command, params=[MISSING])
@bounds_options
@scores_options()
@json_option
def check_command(inputs: Inputs, missing: str, bounds: BoundsSource, as_json: bool) -> None:
    """Count the terms that outscore a parent. Exits with 1 if there are any.

    With --taxon or other bounds, also find the scores that lie outside them.

    hemdag check predictions.tsv --ontology go-basic.obo
    """
    from hemdag_dist.workflows.check import check_files

    summary = check_files(inputs, missing, bounds)
    ruled_out = [] if as_json else summary.pop("ruled_out", [])
    print_summary(summary, as_json)
    _print_ruled_out(ruled_out)
    is_sound = summary["consistent"] and summary.get("within_bounds", True)
    click.get_current_context().exit(0 if is_sound else 1)


def _print_ruled_out(terms: list[Record], most: int = 15) -> None:
    from hemdag_dist.report.explanation import printable

    if terms:
        click.echo("\nproteins  term that is ruled out")
    for one in terms[:most]:
        label = "" if one["reason"].startswith(one["term"]) else "{term} {name}, as ".format(**one)
        click.echo(printable(f"{one['proteins']:>8,}  {label}{one['reason']}"))
    if terms[most:]:
        click.echo(f"and {len(terms) - most:,} more, which --json lists")


@click.command("convert", cls=Command, params=[EVIDENCE])
@click.option("--annotations", is_flag=True, help="IN holds annotations: propagate them, as 1s.")
@taxon_options
@output_options
@each_options
@scores_options("IN...")
@json_option
def convert_command(
    inputs: Inputs,
    output: Output,
    dispatch: Dispatcher,
    annotations: bool,
    evidence: tuple[str, ...],
    bounds: BoundsSource,
    as_json: bool,
) -> None:
    """Merge, cut or reformat scores without correcting them.

    With --ontology, older ids are mapped and unknown ones dropped.

    hemdag convert corrected.zarr --min-score 0.3 --names -o annotations.tsv
    """
    from hemdag_dist.workflows.convert import convert_annotations, convert_scores, without_threshold

    if annotations or evidence:
        output = without_threshold(output)
        dispatch(partial(convert_annotations, evidence=evidence), inputs, output, bounds, as_json)
    else:
        dispatch(convert_scores, inputs, output, bounds, as_json)


@click.command("inspect", cls=Command)
@click.argument("path")
@click.option("--verify", is_flag=True, help="Read every checksum of a store; fail if one is bad.")
@click.option(
    "--as",
    "kind",
    type=choice("scores", "annotations", "ontology", "features"),
    help="What the file holds. [default: by content]",
)
@format_options
@truth_bundle(required=False)
@ontology_options
@json_option
def inspect_command(
    path: str, verify: bool, kind: str | None, reading: ReadOptions, as_json: bool, **labels: Any
) -> None:
    """Say what a file holds, or what a store lacks.

    Of features it counts the replicate rows and, with --truth, those that differ in labels.

    hemdag inspect predictions.tsv
    hemdag inspect corrected.zarr --verify
    """
    from hemdag_dist.io.ontologies import OntologySource
    from hemdag_dist.io.store import describe_store, is_store

    if labels["truth"] and kind in (None, "features"):
        kind = "features"
    elif labels["truth"] or labels["ontology"].path:
        raise click.UsageError("--truth and --ontology go together, and only with features")
    if kind is None and is_store(path) and labels["ontology"] != OntologySource():
        kind = "ontology"  # the one that the store carries
    if kind in ("features", "ontology") or not is_store(path):
        if verify:
            what = f"is read as {kind}" if is_store(path) else "is not a store"
            raise InputError(f"{path} {what}, so it has no checksums for --verify")
        print_summary(_describe(path, kind, reading, labels), as_json)
        return
    described = describe_store(path, verify)
    if not (verify and described["problems"]):
        print_summary(described, as_json)
        return
    # Not raised: under --json, stdout is to hold one object.
    problem = described["problems"][0]
    print_summary(described | ({"error": problem, "kind": "input"} if as_json else {}), as_json)
    click.echo(f"Error: {problem}", err=True)
    click.get_current_context().exit(2)


def _describe(
    path: str, kind: str | None, reading: ReadOptions, labels: dict[str, Any]
) -> Mapping[str, object]:
    from hemdag_dist.workflows.inspect import describe_file, is_features

    if not is_features(path, kind, reading):
        return describe_file(path, kind, reading, labels["ontology"])
    from hemdag_dist.io.dataset import DataSource
    from hemdag_dist.io.features import FeatureSource
    from hemdag_dist.workflows.features import describe_features

    return describe_features(DataSource(FeatureSource((path,), reading.format), **labels))
