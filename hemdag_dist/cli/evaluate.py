"""The commands that compare scores with the truth: evaluate, tune and report."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal

import click

from hemdag_dist.cli.command import Command
from hemdag_dist.cli.inputs import (
    bounds_options,
    file_option,
    input_options,
    ontology_options,
    scores_options,
    truth_bundle,
    truth_options,
)
from hemdag_dist.cli.options import (
    MISSING,
    SOLVER,
    bundle,
    choice,
    force_option,
    json_option,
    method_options,
    where_options,
)
from hemdag_dist.cli.printing import print_dropped_ids, print_json, print_summary

if TYPE_CHECKING:
    from hemdag_dist.engine import Where
    from hemdag_dist.evaluation import Rules
    from hemdag_dist.io.ontologies import OntologySource
    from hemdag_dist.io.scores import InputOptions
    from hemdag_dist.io.truth import Qualifiers
    from hemdag_dist.tuning.validation import Search
    from hemdag_dist.workflows.inputs import Inputs


Grid = tuple[float, ...] | None  # the values to try; None for the usual ones


def number_list(
    _: click.Context, __: click.Parameter, given: str | None
) -> tuple[float, ...] | None:
    try:
        return None if given is None else tuple(map(float, given.split(",")))
    except ValueError:
        raise click.BadParameter(f"'{given}' is not a list of numbers such as 0.1,0.5") from None


def _qualifiers(**paths: Any) -> Qualifiers:
    from hemdag_dist.io.truth import Qualifiers

    return Qualifiers(**paths)


IA_OPTIONS = (
    file_option("--ia", "Information accretion, for weighted Fmax and Smin: term and value."),
    file_option("--ia-from", "Compute information accretion from these annotations."),
)

qualifier_options = bundle(
    "qualifiers",
    _qualifiers,
    *IA_OPTIONS,
    file_option("--known", "Annotations known beforehand, which count neither for nor against."),
    file_option("--terms-of-interest", "Evaluate only these terms."),
    file_option("--proteins", "Evaluate only these proteins."),
    click.Option(
        ["--folds"], metavar="N|FILE", help="Average each term's figures over folds of proteins."
    ),
)


def _rules(**flags: Any) -> Rules:
    from hemdag_dist.evaluation.truth import Rules

    return Rules(**{name: value for name, value in flags.items() if value is not None})


def count_option(flag: str, text: str, default: int | None = None) -> click.Option:
    return click.Option(
        [flag], type=int, default=default, show_default=True, metavar="N", help=text
    )


MIN_POSITIVES = count_option("--min-positives", "Average over terms with so many positives.", 1)
STEP = click.Option(["--step"], default=0.01, show_default=True, help="Between Fmax's thresholds.")
SEED = count_option("--seed", "For all that is drawn at random.", 0)
ROOTS = click.Option(
    ["--roots/--no-roots"], default=False, help="Count the roots in Fmax and Smin. [default: no]"
)
SCORED_ONLY = click.Option(
    ["--scored-only"],
    is_flag=True,
    help="Leave out annotated proteins without scores. [default: they are misses]",
)

rule_options = bundle(
    "rules",
    _rules,
    STEP,
    click.Option(
        ["--propagate"],
        type=choice("max", "fill", "none"),
        help="How scores reach ancestors, for Fmax and Smin. [default: max]",
    ),
    click.Option(
        ["--norm"],
        type=choice("cafa", "pred", "gt"),
        help="Which proteins precision and recall are averaged over. [default: cafa]",
    ),
    ROOTS,
    count_option("--max-terms", "Evaluate each protein's N best terms of a namespace."),
    SCORED_ONLY,
    MIN_POSITIVES,
    click.Option(
        ["--recalls"],
        callback=number_list,
        metavar="X,Y",
        help="Give each term's precision at these recalls. [default: 0.1,0.2,...,1]",
    ),
    click.Option(
        ["--precision"], type=float, metavar="X", help="Find the threshold with this precision."
    ),
    click.Option(["--r-fmax"], is_flag=True, help="Also give Fmax as R HEMDAG computes it."),
    count_option("--bootstrap", "Give 95% intervals, from N resamples of the proteins."),
    SEED,
)


@click.command("evaluate", cls=Command)
@click.argument("scores", nargs=-1, required=True)
@truth_options
@ontology_options
@qualifier_options
@rule_options
@click.option(
    "--baseline/--no-baseline",
    default=None,
    help="Also evaluate the first of SCORES after `max`. [default: if there are several]",
)
@click.option("--curves", metavar="FILE", help="Save the figures at every threshold (TSV or CSV).")
@click.option("--per-term", metavar="FILE", help="Save the figures of every term (TSV or CSV).")
@force_option
@input_options
@where_options
@json_option
def evaluate_command(
    curves: str | None, per_term: str | None, force: bool, where: Where, as_json: bool, **job: Any
) -> None:
    """Evaluate scores against annotations.

    Each of SCORES is one prediction. The others are compared with the first, so give the flat
    scores first.

    \b
    hemdag evaluate flat.tsv corrected.tsv --truth annotations.gaf --ontology go-basic.obo
    """
    from hemdag_dist.cli.printing import print_evaluation
    from hemdag_dist.workflows.evaluate import EvaluationJob, MetricTables, evaluate_files

    asked, tables = EvaluationJob(**job), MetricTables(curves, per_term, force)
    tables.check(asked.inputs())
    evaluation = evaluate_files(asked, where)
    tables.save(evaluation)
    if as_json:
        print_json(evaluation.records())
        print_dropped_ids({"the truth": evaluation.truth["ids"]}, err=True)  # no record holds them
    else:
        print_evaluation(evaluation)


def _search(threshold: Grid | Literal["learned"], **asked: Any) -> Search:
    from hemdag_dist.tuning.validation import Search

    if threshold == "learned":
        return Search(learn_thresholds=True, **asked)
    return Search(threshold=threshold, **asked)


def _thresholds(
    context: click.Context, option: click.Parameter, given: str | None
) -> Grid | Literal["learned"]:
    return "learned" if str(given).lower() == "learned" else number_list(context, option, given)


def _grid(flag: str, text: str, callback: Callable[..., object] = number_list) -> click.Option:
    return click.Option([flag], callback=callback, metavar="X,Y", help=text)


search_options = bundle(
    "search",
    _search,
    click.Option(
        ["--method"],
        default="auto",
        show_default=True,
        metavar="NAME",
        help="A method of `hemdag correct`, learned, several with commas, or auto for all.",
    ),
    click.Option(
        ["--metric"],
        type=choice("auprc", "fmax", "wfmax", "smin"),
        default="auprc",
        show_default=True,
        help="What the choice aims at. wfmax and smin need --ia or --ia-from.",
    ),
    count_option("--folds", "Of the cross-validation.", 5),
    _grid("--threshold", "Values to try, or `learned` for one for each term.", _thresholds),
    _grid("--weight", "Values to try."),
    _grid("--tau", "Values to try. [default for all three: 0.1 to 0.9]"),
    *(SOLVER, MISSING, MIN_POSITIVES, STEP, SEED, ROOTS, SCORED_ONLY),
)


@click.command("tune", cls=Command)
@click.argument("scores", nargs=-1, required=True)
@truth_options
@click.option("-o", "--output", required=True, metavar="TUNED", help="For the parameters (JSON).")
@search_options
@bundle("weights", _qualifiers, *IA_OPTIONS)
@bounds_options
@click.option("--test", metavar="FILE", help="Keep these proteins out, and evaluate on them too.")
@click.option("--holdout", type=float, metavar="SHARE", help="The same for a random share.")
@click.option("--corrected", metavar="OUT", help="Also save the cross-validated scores.")
@force_option
@ontology_options
@input_options
@where_options
@json_option
def tune_command(
    scores: tuple[str, ...],
    ontology: OntologySource,
    reading: InputOptions,
    where: Where,
    as_json: bool,
    **job: Any,
) -> None:
    """Choose a method and its parameters, on proteins with truth.

    SCORES must come from a predictor that was not trained on these proteins.
    Terms that are --known count neither for nor against a method.

    \b
    hemdag tune held-out.tsv --truth annotations.gaf --ontology go-basic.obo -o tuned.json
    hemdag correct proteome.tsv --params tuned.json --ontology go-basic.obo -o corrected.tsv
    """
    from hemdag_dist.cli.printing import print_ranking
    from hemdag_dist.workflows.inputs import Inputs
    from hemdag_dist.workflows.tune import TuningJob, tune_files

    records = tune_files(Inputs(scores, ontology, reading, where), TuningJob(**job)).records()
    if as_json:
        print_json(records)
        return
    for record in records:
        print_ranking(record)
    if all(record["nothing_to_tune"] for record in records):
        return
    click.echo(f"Apply it with: hemdag correct SCORES --params {job['output']} -o OUT")
    if job["bounds"].has_taxa or job["bounds"].files():
        click.echo("The bounds are not saved with the parameters: give those of SCORES too.")


@click.command("report", cls=Command)
@click.option("-o", "--output", required=True, metavar="OUT", help="The page, as NAME.html.")
@force_option
@click.option(
    "--corrected", metavar="STORE", help="FLAT after correct or combine. [default: correct now]"
)
@truth_bundle(required=False)
@click.option("--ia", metavar="FILE", help="Information accretion. [default: from --truth]")
@bundle("rules", _rules, ROOTS, SCORED_ONLY)
@click.option(
    "--min-score",
    metavar="SCORE",
    help="From which a term counts, as for `correct`. [default: that of Fmax, or 0.3]",
)
@click.option("--slim", metavar="FILE|SUBSET", help="Of the profile. [default: goslim_generic]")
@method_options
@bounds_options
@scores_options("[NAME=]FLAT...")
@json_option
def report_command(inputs: Inputs, output: str, as_json: bool, **job: Any) -> None:
    """Write an HTML page on what the proteins do, and on what was changed.

    With --truth, it also says whether that helped. For a combination, give its sources as FLAT.

    hemdag report predictions.tsv --ontology go-basic.obo -o report.html
    """
    from hemdag_dist.workflows.report import ReportJob, write_report

    print_summary(write_report(inputs, ReportJob(output, **job)), as_json)
