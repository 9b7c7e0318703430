"""The options that say what is written, for every command that writes scores."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from functools import wraps
from typing import TYPE_CHECKING

import click

from hemdag_dist.cli.options import bundle, comma_list

if TYPE_CHECKING:
    from hemdag_dist.workflows.output import Output


def _output(output: str, **flags: object) -> Output:
    from hemdag_dist.workflows.output import make_output

    # The taxon's flags belong to the bounds. Where a command has them, they also fill a GAF.
    context = click.get_current_context()
    taxon = {name: context.params.get(name) for name in ("taxon", "taxon_map", "taxonomy")}
    taxon["header_taxa"] = {} if context.command.name == "predict" else None
    return make_output(output, **flags, **taxon)  # type: ignore[arg-type]


def _flag(name: str, text: str) -> click.Option:
    return click.Option([name], is_flag=True, help=text)


def _value(name: str, metavar: str, text: str, kind: type = str) -> click.Option:
    return click.Option([name], type=kind, metavar=metavar, help=text)


def _values(name: str, metavar: str, text: str) -> click.Option:
    return click.Option([name], multiple=True, callback=comma_list, metavar=metavar, help=text)


_bundle = bundle(
    "output",
    _output,
    click.Option(
        ["-o", "--output"],
        required=True,
        metavar="OUT",
        help="Its ending is its layout: .zarr, .parquet, or .tsv, .csv, .txt, .gaf, .gff3 or .gmt, "
        "also with .gz. - is standard output.",
    ),
    _flag("--force", "Replace an output that exists."),
    _value("--to", "LAYOUT", "gaf, gff3, topgo, goatools, term2gene, gmt, tsv, csv or parquet."),
    _value("--slim", "FILE|SUBSET", "Map to a slim: a file of terms, or a subset of the ontology."),
    _value(
        "--min-score",
        "X|MF=X,BP=Y|FILE",
        "Leave out lower scores. From an evaluation or tuned parameters, the thresholds of Fmax.",
    ),
    _value("--min-precision", "P", "From that file, the thresholds of this precision.", float),
    _values("--subtree", "TERMS", "Keep only these terms and their descendants."),
    _flag("--no-roots", "Leave out the ontology's roots."),
    _flag("--most-specific", "Leave out the terms that a kept descendant implies."),
    _value("--top", "K", "Of what is left, keep each protein's K highest scores.", int),
    _value("--digits", "N", "Round to N significant digits.", int),
    _flag("--wide", "A row for each protein and a column for each term."),
    _flag("--names", "Add each term's name and namespace."),
    _values("--extra-columns", "A,B", "Add any of ia, flat, ancestor and sources."),
    _value("--ia", "FILE", "Each term's information accretion."),
    _value("--ia-from", "FILE", "Annotations to compute the information accretion from."),
    _value("--gff", "FILE", "The genome's GFF3, of which the output is an annotated copy."),
    _value("--gaf-db", "NAME", "The database of the protein ids. [default: by their form]"),
    _value("--gaf-reference", "DB:ID", "What a GAF cites. [default: the HEMDAG paper]"),
    _value("--gaf-with-from", "DB:ID", "What its terms are inferred from. [default: this program]"),
    _value("--gaf-assigned-by", "NAME", "Who made the annotations. [default: hemdag]"),
    _flag("--cafa", "Obey the rules for a CAFA 5 or 6 submission."),
    _value("--cafa-author", "TEAM", "Write a CAFA 3 or 4 submission."),
    click.Option(["--cafa-model"], type=int, default=1, metavar="N", help="Its model, 1 to 3."),
    _values("--cafa-keywords", "A,B", "Its keywords."),
    _value("--dropped-ids", "FILE", "List the term ids that were mapped or dropped."),
)


def output_options(command: Callable[..., object]) -> Callable[..., object]:
    """Give a command an `Output` as the keyword `output`.

    When that is standard output, all that the command prints goes to standard error.
    """

    @wraps(command)
    def writing(output: Output, **values: object) -> None:
        with printing_beside(output):
            command(output=output, **values)

    return _bundle(writing)


@contextmanager
def printing_beside(output: Output) -> Iterator[None]:
    """Print to standard error, if `output` is standard output."""
    if output.stdout is None:
        yield
        return
    try:
        with redirect_stdout(sys.stderr):
            yield
    except BrokenPipeError:
        # The reader has had enough, as `head` does. Python flushes once more as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), output.stdout.fileno())
