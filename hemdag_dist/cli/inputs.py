"""The options that say how files are read, and those that bound each protein's scores."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import TYPE_CHECKING, Any

import click

from hemdag_dist.cli.options import Decorator, bundle, choice, comma_list, where_options

if TYPE_CHECKING:
    from hemdag_dist.engine import Where
    from hemdag_dist.io.bounds import BoundsSource
    from hemdag_dist.io.importing import ReadOptions
    from hemdag_dist.io.ontologies import OntologySource
    from hemdag_dist.io.scores import InputOptions
    from hemdag_dist.io.truth import TruthSource


def _list_option(flag: str, name: str, metavar: str, text: str) -> click.Option:
    return click.Option(
        [flag, name], multiple=True, callback=comma_list, metavar=metavar, help=text
    )


def _ontology(ontology: str | None, **view: Any) -> OntologySource:
    from hemdag_dist.io.ontologies import OntologySource

    return OntologySource(ontology, **view)


ontology_options = bundle(
    "ontology",
    _ontology,
    click.Option(
        ["--ontology"],
        metavar="FILE",
        help="OBO, OBO Graphs JSON, or parent-child edges. [default: the one in the input store]",
    ),
    _list_option("--relations", "relations", "A,B", "Edges to follow. [default: is_a,part_of]"),
    _list_option("--namespace", "namespaces", "N", "Keep only these, such as BP or MF,CC."),
    click.Option(["--order"], metavar="FILE", help="Visit the terms in this order, parents first."),
    click.Option(
        ["--obsolete"],
        type=choice("replace", "drop", "refuse"),
        default="replace",
        show_default=True,
        help="What to do with obsolete term ids. Without a replacement, replace drops them too.",
    ),
)

_FORMAT = click.Option(["--format"], metavar="NAME", help="Input format. [default: by content]")
_COLUMNS = _list_option(
    "--columns",
    "columns",
    "P,T,S",
    "Protein, term and score columns, by name or number from 1. With P,T each term scores 1; "
    "with P alone the others are detected.",
)


def _reading(**asked: Any) -> ReadOptions:
    from hemdag_dist.io.importing import ReadOptions

    return ReadOptions(**asked)


format_options = bundle("reading", _reading, _FORMAT, _COLUMNS)

_ID_MAP = click.Option(
    ["--id-map"], metavar="FILE", help="Translate protein ids: two columns, or STRING's aliases."
)
_ALIAS_SOURCE = click.Option(
    ["--alias-source"], metavar="NAME", help="Use only STRING's aliases of this source."
)


def _input(
    normalize: str | None, max_unknown: float, scratch: str | None, merge: bool, **flags: object
) -> InputOptions:
    from hemdag_dist.io.scores import InputOptions

    return InputOptions(_reading(**flags), normalize, max_unknown, scratch, merge=merge)


input_options = bundle(
    "reading",
    _input,
    _FORMAT,
    _COLUMNS,
    _ID_MAP,
    _ALIAS_SOURCE,
    click.Option(
        ["--merge"],
        is_flag=True,
        help="Let several files score the same proteins; the greatest score wins.",
    ),
    click.Option(
        ["--normalize"],
        type=choice("percent", "max", "quantile", "sigmoid"),
        help="Bring scores of another scale into [0, 1].",
    ),
    click.Option(
        ["--max-unknown"],
        type=click.FloatRange(0, 1),
        default=0.25,
        show_default=True,
        metavar="SHARE",
        help="Stop if more of the term ids are not in the ontology.",
    ),
    click.Option(["--scratch"], metavar="DIR", help="For temporary files. [default: $TMPDIR]"),
)

dtype_option = click.option(
    "--dtype",
    type=choice("float32", "float64"),
    default="float32",
    help="The precision in which scores are kept. [default: float32]",
)


def scores_options(metavar: str = "SCORES...", nargs: int = -1) -> Decorator:
    """The files of scores and all options on reading them, as the keyword `inputs`."""

    def gather(command: Callable[..., object]) -> Callable[..., object]:
        def gathered(
            scores: str | tuple[str, ...],
            ontology: OntologySource,
            reading: InputOptions,
            where: Where,
            dtype: str,
            **rest: object,
        ) -> object:
            from hemdag_dist.workflows.inputs import Inputs

            paths = (scores,) if isinstance(scores, str) else scores
            return command(inputs=Inputs(paths, ontology, reading, where, dtype), **rest)

        decorated: Callable[..., object] = wraps(command)(gathered)
        for decorate in (where_options, dtype_option, input_options, ontology_options):
            decorated = decorate(decorated)
        return click.argument("scores", nargs=nargs, required=True, metavar=metavar)(decorated)

    return gather


def _truth(truth: str | None, evidence: tuple[str, ...], **asked: object) -> TruthSource | None:
    from hemdag_dist.io.truth import TruthSource

    reading = _reading(**{name.removeprefix("truth_"): value for name, value in asked.items()})
    if truth is None and (evidence or any(asked.values())):
        raise click.UsageError("--evidence and the --truth-... options need --truth")
    return None if truth is None else TruthSource(truth, evidence, reading)


EVIDENCE = _list_option(
    "--evidence", "evidence", "CODES", "Codes, or all, curated, experimental, cafa3 or cafa5."
)


def truth_bundle(required: bool) -> Decorator:
    """A `TruthSource`, or None, as the keyword `truth`."""
    return bundle(
        "truth",
        _truth,
        click.Option(["--truth"], required=required, metavar="FILE", help="Known annotations."),
        EVIDENCE,
        click.Option(["--truth-format"], metavar="NAME", help="[default: by content]"),
        _list_option("--truth-columns", "truth_columns", "P,T", "Its protein and term columns."),
        click.Option(["--truth-id-map"], metavar="FILE", help="As --id-map, for --truth."),
        click.Option(["--truth-alias-source"], metavar="NAME", help="As --alias-source."),
    )


truth_options = truth_bundle(required=True)


def _bounds(**asked: Any) -> BoundsSource:
    from hemdag_dist.io.bounds import BoundsSource

    return BoundsSource(**asked)


def file_option(flag: str, text: str, multiple: bool = False) -> click.Option:
    return click.Option([flag], metavar="FILE", help=text, multiple=multiple)


_TAXON_OPTIONS = (
    click.Option(
        ["--taxon"],
        metavar="ID|NAME",
        help="Remove the terms that GO rules out in this taxon, such as 9606 or Bacteria.",
    ),
    file_option("--taxon-map", "The same with a taxon for each protein: two columns."),
    file_option("--taxonomy", "NCBI's taxdump.tar.gz, for a species that is not built in."),
    file_option(
        "--taxon-constraints", "GO's newer constraint files, or their folder.", multiple=True
    ),
)

taxon_options = bundle("bounds", _bounds, *_TAXON_OPTIONS)

bounds_options = bundle(
    "bounds",
    _bounds,
    *_TAXON_OPTIONS,
    file_option("--known", "Annotations that hold: they score 1, and NOT annotations 0."),
    file_option("--exclude-terms", "Remove these terms and their descendants."),
)
