"""The `embed` command, and what `train`, `predict` and `explain` do with a FASTA file."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

import click
from click.core import ParameterSource

from hemdag_dist.cli.command import Command
from hemdag_dist.cli.options import Decorator, force_option, json_option, where_options
from hemdag_dist.cli.output import printing_beside
from hemdag_dist.cli.printing import print_json, print_summary, print_table

if TYPE_CHECKING:
    from hemdag_dist.engine import Where
    from hemdag_dist.io.bounds import BoundsSource
    from hemdag_dist.workflows.sequences.explain import TermEvidence, Voter

MOST_VOTERS = 8  # that are shown for one term
_OF_SCORES = """
    --output --method --threshold --weight --tau --solver --missing --term-weights --params
    --format --columns --id-map --normalize --ontology --relations --namespace --order
"""

scratch_option = click.option(
    "--scratch", metavar="DIR", help="For the sequences of a FASTA file. [default: $TMPDIR]"
)


def embedding_option(text: str, metavar: str = "NAME|FOLDER") -> Decorator:
    return click.option("--embedding", metavar=metavar, help=text)


moved_embedding_option = embedding_option(
    "Where the model's language model now is. [default: where it was in training]"
)


def refuse_flags(flags: str, reason: str) -> None:
    """Raise if the user gave one of these flags, which would otherwise be ignored."""
    context = click.get_current_context()
    for option in context.command.params:
        is_given = context.get_parameter_source(str(option.name)) is ParameterSource.COMMANDLINE
        if is_given and option.opts[-1] in flags.split():
            raise click.UsageError(f"{option.opts[-1]} {reason}")


@click.command("embed", cls=Command)
@click.argument("fasta", nargs=-1, required=True, metavar="FASTA...")
@click.option("-o", "--output", required=True, metavar="OUT", help=".zarr, .tsv, .csv or .parquet.")
@embedding_option("An ESM model. [default: facebook/esm2_t6_8M_UR50D]")
@force_option
@where_options
@scratch_option
@json_option
def embed_command(
    fasta: tuple[str, ...],
    output: str,
    embedding: str | None,
    force: bool,
    where: Where,
    scratch: str | None,
    as_json: bool,
) -> None:
    """Turn protein sequences into a language model's embeddings.

    An interrupted .zarr output is continued. `train` and `predict` take it beside the FASTA file.

    hemdag embed proteins.fasta -o embeddings.zarr
    """
    from hemdag_dist.workflows.output import make_output
    from hemdag_dist.workflows.sequences.embed import embed

    target = make_output(output, force=force)
    with printing_beside(target):
        print_summary(embed(fasta, embedding, target, where, scratch), as_json)


def print_training(summary: Mapping[str, object], as_json: bool) -> None:
    """The summary, and under it the validation figures as a table."""
    figures = summary.get("validation_fmax")
    if as_json or not isinstance(figures, Mapping):
        print_summary(summary, as_json)
        return
    print_summary({key: one for key, one in summary.items() if one is not figures}, as_json)
    click.echo()
    print_table([{"validation Fmax": name, **row} for name, row in figures.items()])


def explain_sequence(
    model: str,
    paths: tuple[str, ...],
    embedding: str | None,
    protein: str,
    term: str | None,
    top: int,
    bounds: BoundsSource,
    as_json: bool,
    prior: bool = False,
) -> None:
    """`hemdag explain --model`."""
    from hemdag_dist.workflows.sequences.explain import explain_prediction
    from hemdag_dist.workflows.sequences.inputs import SequenceSource

    refuse_flags(_OF_SCORES, "is for a file of scores, not for --model")
    source = SequenceSource.among(paths, embedding) or SequenceSource(paths, embedding=embedding)
    terms = explain_prediction(model, source, protein, term, top, bounds, prior)
    print_json({"protein": protein, "terms": terms}) if as_json else _print_evidence(terms)


def _print_evidence(terms: list[TermEvidence]) -> None:
    from hemdag_dist.report.explanation import printable

    if not terms:
        click.echo("No terms: no training protein resembles this one more than chance explains.")
    most = MOST_VOTERS if len(terms) == 1 else 2
    for one in terms:
        sources = ", ".join(f"{name} {score:.2f}" for name, score in one["sources"].items())
        lines = [
            f"{one['score']:.3f}  {one['term']} {one['name']}",
            f"  sources: {sources}",
            *(f"  bound: {sentence}" for sentence in one["bounds"]),
            *_voter_lines("hit", "identity × coverage", one["hits"], most),
            *_voter_lines("neighbor", "cosine", one["neighbors"], most),
        ]
        click.echo("\n".join(map(printable, lines)))


def _voter_lines(kind: str, measure: str, voters: list[Voter], most: int) -> list[str]:
    line = "  {kind} {protein}: {measure} {similarity:.2f}, {share:.0%} of the vote"
    lines = [line.format(kind=kind, measure=measure, **one) for one in voters[:most]]
    return lines + [f"  and {len(voters) - most:,} more, which --json lists"] * (len(voters) > most)
