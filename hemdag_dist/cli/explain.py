"""The command that shows how one protein's scores come about."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import replace
from functools import wraps
from typing import TYPE_CHECKING

import click
from click.core import ParameterSource

from hemdag_dist.cli import sequences
from hemdag_dist.cli.combine import prior_option, rule_option, weights_option
from hemdag_dist.cli.command import Command
from hemdag_dist.cli.inputs import bounds_options, scores_options
from hemdag_dist.cli.options import force_option, json_option, method_options
from hemdag_dist.cli.printing import print_json
from hemdag_dist.errors import InputError

if TYPE_CHECKING:
    from hemdag_dist.io.bounds import BoundsSource
    from hemdag_dist.workflows.correct import MethodChoice
    from hemdag_dist.workflows.explain import Explanation
    from hemdag_dist.workflows.inputs import Inputs


def _either_params(command: Callable[..., object]) -> Callable[..., object]:
    """If `--params` names a saved combination, the command gets it as `combination`."""

    @wraps(command)
    def sorting(params: str | None, **values: object) -> object:
        from hemdag_dist.io.source import Source
        from hemdag_dist.io.stacker import is_combination

        if params and is_combination(Source(params).json()):
            return command(params=None, combination=params, **values)
        return command(params=params, combination=None, **values)

    return sorting


@click.command("explain", cls=Command)
@_either_params
@method_options
@rule_option
@weights_option
@bounds_options
@scores_options("[NAME=]FLAT...", nargs=1)
@click.argument("second", metavar="PROTEIN")
@click.argument("rest", nargs=-1, metavar="[TERM]")
@click.option("--model", metavar="FILE", help="Of `hemdag train FASTA`; FLAT is then a FASTA file.")
@sequences.moved_embedding_option
@prior_option
@click.option(
    "--top",
    type=click.IntRange(min=1),
    default=40,
    show_default=True,
    metavar="K",
    help="Without TERM, show the K highest scores and their ancestors.",
)
@click.option(
    "-o", "--output", metavar="OUT", help="Draw the terms before and after: .svg or .png."
)
@force_option
@json_option
def explain_command(
    inputs: Inputs,
    second: str,
    rest: tuple[str, ...],
    method: MethodChoice,
    rule: str | None,
    weights: tuple[float, ...] | None,
    combination: str | None,
    bounds: BoundsSource,
    model: str | None,
    embedding: str | None,
    prior: bool,
    top: int,
    output: str | None,
    force: bool,
    as_json: bool,
) -> None:
    """Show how one protein's scores are corrected, or combined.

    With a TERM (id or name), also say why it ends where it does. Several sources are treated as by
    `hemdag combine` or, given a --method, as by `hemdag correct`. With --model, name the training
    proteins behind the scores that `hemdag predict` gives a protein of a FASTA file.

    \b
    hemdag explain predictions.tsv P12345 GO:0016301 --ontology go-basic.obo
    hemdag explain deepgo.tsv interproscan.tsv P12345 GO:0016301 --ontology go-basic.obo
    """
    from hemdag_dist.workflows.combine import RuleChoice, name_sources, split_name
    from hemdag_dist.workflows.correct import MethodChoice
    from hemdag_dist.workflows.explain import check_picture, explain, explain_sources, save_picture

    sources, protein, term = _split_arguments((str(inputs.paths[0]), second, *rest))
    if model:
        sequences.explain_sequence(
            model, sources, embedding, protein, term, top, bounds, as_json, prior=prior
        )
        return
    sequences.refuse_flags("--embedding", "needs --model")
    if not combination:
        sequences.refuse_flags("--prior", "needs --model, or the --params of a combination")
    given = [split_name(source) for source in sources]
    inputs = replace(inputs, paths=tuple(path for _, path in given))
    if output:
        check_picture(output, force, [*inputs.files(), *method.files, combination, *bounds.files()])
    origin = click.get_current_context().get_parameter_source("method")
    has_method = method != MethodChoice() or origin is not ParameterSource.DEFAULT
    has_rule = bool(rule or weights or combination)
    if has_rule and has_method:
        raise InputError("give the options of `hemdag combine` or of `hemdag correct`, not both")
    if has_rule or len(given) > 1:
        choice = method if has_method else RuleChoice(rule, weights, combination, prior=prior)
        found = explain_sources(
            name_sources(given, not combination), inputs, choice, protein, term, bounds
        )
    else:
        found = explain(inputs, method, protein, term, bounds)
    if output:
        save_picture(found, output)
    print_json(found.record(top)) if as_json else _print(found, top)


def _split_arguments(words: tuple[str, ...]) -> tuple[tuple[str, ...], str, str | None]:
    """The sources, the protein and the term. The last but one is a source if it is a file."""
    from hemdag_dist.io.source import Source
    from hemdag_dist.io.store import is_store
    from hemdag_dist.workflows.combine import split_name

    path, is_term = split_name(words[-2])[1], words[-1].upper().startswith("GO:")
    is_file = (
        Source(path).exists() or is_store(path) or re.search(r"\.(tsv|csv|txt|gz|zarr)$", path)
    )
    if len(words) == 2 or (is_file and not is_term):
        return words[:-1], words[-1], None
    return words[:-2], words[-2], words[-1]


def _print(found: Explanation, top: int) -> None:
    from hemdag_dist.report.explanation import printable, source_tree_lines, tree_lines

    scores, shown = found.scores, found.shown(top)
    name = found.parameters.get("method") or f"the {found.parameters['rule']} rule"
    click.echo(
        f"{printable(scores.protein)} under {name}: "
        f"{len(shown):,} terms shown; {int((scores.corrected > 0).sum()):,} score above 0"
    )
    if found.is_combination:
        click.echo("\n".join(source_tree_lines(scores, found.sources, shown, found.bounded(shown))))
        click.echo("The sources are propagated; - has no say")
    else:
        click.echo("\n".join(tree_lines(scores, found.raised, shown, found.bounded(shown))))
        click.echo("! above a parent, - not scored")
    if found.term is not None:
        click.echo(f"\n{printable(scores.label(found.term))}")
        _print_sources(found, found.term)
        _print_steps(found)


def _print_sources(found: Explanation, term: int) -> None:
    from hemdag_dist.report.explanation import printable

    for contribution in found.contributions:
        click.echo(f"  {printable(contribution.text(found.scores, term))}.")
    final = found.scores.corrected[term]
    if found.decided_by:
        click.echo(f"  It scores {final:.3f}, most of all through {printable(found.decided_by)}.")
    elif found.is_combination and final > 0 and not found.bounded([term]):
        click.echo(f"  It scores {final:.3f} by its frequency, and by the protein's other terms.")


def _print_steps(found: Explanation) -> None:
    from hemdag_dist.report.explanation import printable, score_text
    from hemdag_dist.workflows.explain import MOST_RELATIVES

    for step in found.steps:
        click.echo(f"  {step.text}{':' if step.terms else '.'}")
        for other in step.terms[:MOST_RELATIVES]:
            label = printable(found.scores.label(other))
            click.echo(f"    {score_text(found.raised[other])}  {label}")
        if len(step.terms) > MOST_RELATIVES:
            click.echo(f"    and {len(step.terms) - MOST_RELATIVES:,} more, which --json lists")
