"""The command that combines several predictors, and the tables that it prints."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import click

from hemdag_dist.cli.command import Command
from hemdag_dist.cli.each import Dispatcher, each_options
from hemdag_dist.cli.inputs import bounds_options, scores_options, truth_bundle
from hemdag_dist.cli.options import choice, comma_list, json_option
from hemdag_dist.cli.output import output_options
from hemdag_dist.cli.printing import Record, print_json, print_summary, print_table
from hemdag_dist.errors import InputError

if TYPE_CHECKING:
    from hemdag_dist.io.bounds import BoundsSource
    from hemdag_dist.io.truth import TruthSource
    from hemdag_dist.workflows.inputs import Inputs
    from hemdag_dist.workflows.output import Output


def _numbers(
    context: click.Context, option: click.Parameter, given: tuple[str, ...]
) -> tuple[float, ...] | None:
    words = comma_list(context, option, given)
    return tuple(click.FLOAT(word, option, context) for word in words) or None


rule_option = click.option(
    "--rule",
    type=choice("mean", "max", "noisy-or"),
    help="How sources are combined without truth. [default: mean]",
)
prior_option = click.option(
    "--prior",
    is_flag=True,
    help="Also use how often each term is annotated, as a CAFA entry needs.",
)
weights_option = click.option(
    "--weights",
    multiple=True,
    callback=_numbers,
    metavar="W,...",
    help="One for each source, in their order. [default: equal]",
)


@click.command("combine", cls=Command)
@rule_option
@weights_option
@truth_bundle(required=False)
@click.option("--folds", type=int, metavar="K", help="Of the cross-validation. [default: 5]")
@click.option("--seed", type=int, metavar="N", help="Of the folds and the fit. [default: 0]")
@click.option("--save-params", metavar="FILE", help="Keep what was learned from --truth (JSON).")
@click.option("--params", metavar="FILE", help="Apply what --save-params kept.")
@prior_option
@bounds_options
@output_options
@each_options
@scores_options("[NAME=]SCORES...")
@json_option
def combine_command(
    inputs: Inputs,
    rule: str | None,
    weights: tuple[float, ...] | None,
    params: str | None,
    prior: bool,
    truth: TruthSource | None,
    bounds: BoundsSource,
    output: Output,
    dispatch: Dispatcher,
    as_json: bool,
    **learning: Any,
) -> None:
    """Combine several predictors' scores into consistent ones.

    SCORES are files as the predictors wrote them, or stores. Those of one NAME are one source.
    With --truth the combination is learned and calibrated; the predictors must not have been
    trained on those proteins.

    \b
    hemdag combine deepgo.tsv interproscan.tsv --ontology go-basic.obo -o combined.tsv
    hemdag combine a.tsv b.tsv --truth known.gaf --ontology go-basic.obo -o combined.tsv
    """
    from hemdag_dist.workflows.combine import (
        RuleChoice,
        combine_files,
        combine_named,
        name_sources,
        split_name,
    )

    learning, asked = {key: one for key, one in learning.items() if one is not None}, None
    if truth:
        from hemdag_dist.workflows.stack import LearningOptions

        asked = LearningOptions(
            truth, ia=output.ia, ia_from=output.ia_from, force=output.force, **learning
        )
    elif learning:
        raise InputError(f"--{next(iter(learning)).replace('_', '-')} needs --truth")
    given = [split_name(str(one)) for one in inputs.paths]
    rule_choice = RuleChoice(rule, weights, params, asked, prior=prior)
    if not dispatch.each:
        summary = combine_files(
            name_sources(given, not params), inputs, rule_choice, output, bounds
        )
        print_json(summary) if as_json else print_combination(summary)
        return
    patterns = tuple(path for _, path in given)
    if truth or not all("{name}" in path and (name or not params) for name, path in given):
        raise InputError(
            "with --each, give every source as a named pattern, as in "
            "'deepgo=deepgo/{name}.tsv', and --params in place of --truth"
        )
    names = [name or f"source_{number}" for number, (name, _) in enumerate(given, 1)]
    workflow = partial(combine_named, names, choice=rule_choice)
    dispatch(workflow, replace(inputs, paths=patterns), output, bounds, as_json, sources=names)


def print_combination(summary: Record) -> None:
    rest = dict(summary)
    _print_overlap(rest.pop("sources"))
    for record in rest.pop("validation", ()):
        _print_validation(record)
    if errors := rest.pop("squared_error_by_correction", None):
        marks = {summary["parameters"]["correction"]: " (chosen)"}
        print_table(
            [{"correction": n + marks.get(n, ""), "squared error": e} for n, e in errors.items()]
        )
    if "truth" in rest:
        rest["truth"] = {key: rest["truth"][key] for key in ("proteins", "with_scores", "ids")}
    print_summary(rest, as_json=False)


def _print_overlap(sources: Sequence[Record]) -> None:
    rows = [
        {"source": one["name"]}
        | {key.replace("_", " "): f"{one[key]:,}" for key in ("terms", "proteins", "only_here")}
        | {
            f"also in {other['name']}": "" if other is one else f"{one['shared'][other['name']]:,}"
            for other in sources
            if len(sources) > 1
        }
        for one in sources
    ]
    print_table(rows)


def _print_validation(record: Record) -> None:
    click.echo(
        f"{record['namespace']}: {record['proteins']:,} proteins, cross-validated, without roots, "
        "with 95% intervals"
    )
    scores = [*record["sources"].items(), *record["rules"].items()]
    changes = [(f"learned, against {record['best_source']}", record["gain"])]
    changes += [(f"learned without {name}", one) for name, one in record["without"].items()]
    print_table(
        [{"scores": n, **_cells(one), "threshold": f"{one['threshold']:g}"} for n, one in scores]
    )
    print_table([{"change": name, **_cells(one, "+z")} for name, one in changes])
    bins = {f"{one['from']:.1f}-": one for one in record["reliability"]}
    print_table(
        [
            {"learned score": "share true"}
            | {n: f"{b['share_true']:.2f}" for n, b in bins.items()},
            {"learned score": "cells"} | {n: f"{b['cells']:,}" for n, b in bins.items()},
        ]
    )


def _cells(figures: Record, sign: str = "") -> dict[str, str]:
    styles = {"fmax": ("Fmax", ".3f"), "wfmax": ("wFmax", ".3f"), "smin": ("Smin", ".2f")}
    return {
        title: "{:{s}} [{:{s}}, {:{s}}]".format(
            figures[key], *figures[f"{key}_interval"], s=sign + digits
        )
        for key, (title, digits) in styles.items()
    }
