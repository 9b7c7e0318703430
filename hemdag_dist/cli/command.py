"""What all commands have in common: the layout of `--help`, and checks of their arguments."""

import inspect
import math
import os
from collections import Counter

import click

from hemdag_dist.errors import InputError
from hemdag_dist.io.streams import STDIN, keeping_copies

# The heading under which `--help` lists each flag. A test holds that no flag is without one.
FLAG_GROUPS = {
    "Input": """
        --format --columns --id-map --alias-source --normalize --max-unknown --feature-format
        --as --annotations --model --merge
        --ontology --relations --namespace --order --obsolete
        --truth --evidence --truth-format --truth-columns --truth-id-map --truth-alias-source
        --ia --ia-from --proteins --terms-of-interest --test --holdout
    """,
    "Method": """
        --method --threshold --weight --tau --solver --missing --term-weights --params
        --rule --weights --prior
        --taxon --taxon-map --taxonomy --taxon-constraints --known --exclude-terms
        --embedding
        --learner --set --induce --joint --trees --leaf-size --out-of-bag --omega --neighbors
        --pca --components
        --metric --folds --min-positives --step --propagate --norm --roots --no-roots --max-terms
        --scored-only --recalls --precision --r-fmax --bootstrap --baseline --seed
        --verify --check
    """,
    "Output": """
        --output --force --json --dtype --wide --names --digits --dropped-ids
        --min-score --top --most-specific --cafa --cafa-author --cafa-model --cafa-keywords
        --to --slim --each --min-precision --subtree --extra-columns --summary
        --gff --gaf-db --gaf-reference --gaf-with-from --gaf-assigned-by
        --curves --per-term --corrected --save-model --save-params --shared
    """,
    "Where to run": """
        --threads --workers --scheduler --cluster --memory --scratch --performance-report
    """,
}
UNGROUPED = "Options"
_HEADINGS = {flag: heading for heading, flags in FLAG_GROUPS.items() for flag in flags.split()}
# The options that name a file to write. `--corrected` does so in `tune`, and is read in `report`.
_OUTPUT_PATHS = {
    *("output", "summary", "dropped_ids", "curves", "per_term", "corrected"),
    *("save_model", "save_params", "performance_report"),
}


class Command(click.Command):
    """A command whose help opens with its examples, and lists its flags in groups.

    An example is a paragraph of the docstring that starts with `hemdag`.
    """

    def format_help_text(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        paragraphs = inspect.cleandoc(self.help or "").split("\n\n")
        examples = [one for one in paragraphs if one.lstrip("\b\n").startswith("hemdag ")]
        with formatter.section("Example"):
            formatter.write_text("\n\n".join("\b\n" + one.lstrip("\b\n") for one in examples))
        formatter.write_paragraph()
        formatter.write_text("\n\n".join(one for one in paragraphs if one not in examples))

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        groups: dict[str, list[tuple[str, str]]] = {one: [] for one in (*FLAG_GROUPS, UNGROUPED)}
        for option in self.get_params(ctx):
            if isinstance(option, click.Option) and (row := option.get_help_record(ctx)):
                groups[_HEADINGS.get(option.opts[-1], UNGROUPED)].append(row)
        for heading, rows in groups.items():
            if rows:
                with formatter.section(heading):
                    formatter.write_dl(rows)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        self._refuse_repeats(ctx, args)
        rest = super().parse_args(ctx, args)
        for parameter in self.params:
            if any(map(_is_out_of_range, _values(ctx, parameter))):
                raise click.BadParameter("the number is too large, or not finite", ctx, parameter)
        inputs = (param for param in self.params if _HEADINGS.get(param.opts[-1]) != "Output")
        if sum(_values(ctx, given).count(STDIN) for given in inputs) > 1:
            ctx.fail("only one input can be `-`, standard input")
        return rest

    def _refuse_repeats(self, ctx: click.Context, args: list[str]) -> None:
        """click would keep the last value of a single-valued option, and drop the others."""
        _, _, occurrences = self.make_parser(ctx).parse_args(list(args))
        options = (parameter for parameter in occurrences if isinstance(parameter, click.Option))
        for option, count in Counter(options).items():
            if count > 1 and not (option.multiple or option.is_flag):
                flag = "/".join(option.opts)
                ctx.fail(f"{flag} takes one value, and is given {count} times. Give it once")

    def _refuse_shared_paths(self, ctx: click.Context) -> None:
        """No file to write may be named by another parameter too, whichever step reads that one."""
        outputs, inputs = dict[str, tuple[str, str]](), list[str]()
        for parameter in self.params:
            for value in _values(ctx, parameter):
                if not isinstance(value, str) or value == STDIN:
                    continue
                if parameter.name not in _OUTPUT_PATHS:
                    inputs += [value, value.partition("=")[2]]  # a source may be NAME=PATH
                    continue
                flag = parameter.opts[0]
                other_flag, _ = outputs.setdefault(os.path.realpath(value), (flag, value))
                if other_flag != flag:
                    raise InputError(f"{other_flag} and {flag} are both {value}. Rename one")
        for path in filter(os.path.isfile, inputs):
            if output := outputs.get(os.path.realpath(path)):
                raise InputError(f"the output {output[1]} is the input {path}. Choose another name")

    def invoke(self, ctx: click.Context) -> object:
        self._refuse_shared_paths(ctx)
        with keeping_copies(ctx.params.get("scratch")):
            return super().invoke(ctx)


class Group(Command, click.Group):
    """A group of commands, with the same layout of its help."""

    command_class = Command

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        click.Group.format_options(self, ctx, formatter)


def _values(ctx: click.Context, parameter: click.Parameter) -> tuple[object, ...]:
    given = ctx.params.get(str(parameter.name))
    return given if isinstance(given, tuple) else (given,)


def _is_out_of_range(value: object) -> bool:
    """Python reads `1e400`, `nan` and integers of any length, which NumPy cannot work with."""
    if isinstance(value, float):
        return not math.isfinite(value)
    return isinstance(value, int) and abs(value) >= 2**63
