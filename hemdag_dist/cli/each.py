"""`--each`: running a command's workflow once for every input, and the table of the results."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

import click

from hemdag_dist.cli.options import bundle
from hemdag_dist.cli.printing import print_json, print_summary, print_table
from hemdag_dist.errors import InputError, examples

if TYPE_CHECKING:
    from hemdag_dist.io.bounds import BoundsSource
    from hemdag_dist.workflows.each import SummaryRow
    from hemdag_dist.workflows.inputs import Inputs
    from hemdag_dist.workflows.output import Output

# The flags that make no difference to what an output holds.
_INCIDENTAL = {
    *("scores", "features", "output", "dropped_ids", "force", "as_json", "summary", "scratch"),
    *("threads", "workers", "scheduler", "cluster", "memory", "performance_report"),
}
# The columns that fit on a screen; --summary and --json have all.
_SHOWN = ("name", "status", "taxon", "proteins", "violations_before", "annotations_written")
_SHOWN_IF_ANY = ("ids_unknown", "ids_without_feature")


@dataclass(frozen=True)
class Dispatcher:
    """Runs a workflow on all inputs together or, with `--each`, on each; and prints the summary."""

    each: bool
    summary: str | None

    def __post_init__(self) -> None:
        if self.summary and not self.each:
            raise InputError("--summary is the table of --each. For one job, use --json")
        if self.summary == "-":
            raise InputError("--summary needs a file's name. To print the table, use --json")

    def __call__(
        self,
        workflow: Callable[..., Mapping[str, object]],
        inputs: Inputs,
        output: Output,
        bounds: BoundsSource,
        as_json: bool,
        **settings: object,
    ) -> None:
        """`settings` are what decides the outputs besides the flags."""
        if not self.each:
            print_summary(workflow(inputs=inputs, output=output, bounds=bounds), as_json)
            return
        from hemdag_dist.workflows.each import EachJob, run_each

        context = click.get_current_context()
        settings |= {"command": context.command.name}
        settings |= {
            name: value for name, value in context.params.items() if name not in _INCIDENTAL
        }
        rows = run_each(EachJob(workflow, inputs, output, bounds, settings), self.summary)
        _print(rows, as_json)
        if failed := [row["name"] for row in rows if row["status"] == "failed"]:
            click.echo(
                f"Error: {len(failed):,} of {len(rows):,} inputs failed: {examples(failed)}. The "
                "same command will do only what is missing",
                err=True,
            )
            context.exit(2)


def _print(rows: list[SummaryRow], as_json: bool) -> None:
    found = Counter(row["status"] for row in rows)
    totals = {status: found[status] for status in ("written", "kept", "failed")}
    if as_json:
        print_json({"genomes": rows, **totals})
        return
    shown = [key for key in _SHOWN if any(key in row for row in rows)]
    shown += [key for key in _SHOWN_IF_ANY if any(row.get(key) for row in rows)]
    print_table([{key.replace("_", " "): row.get(key) for key in shown} for row in rows])
    click.echo(", ".join(f"{count:,} {status}" for status, count in totals.items()))


each_options = bundle(
    "dispatch",
    Dispatcher,
    click.Option(
        ["--each"],
        is_flag=True,
        help="Treat each input as a genome of its own. {name} in a path stands for its name.",
    ),
    click.Option(["--summary"], metavar="FILE", help="With --each, save a row for each input."),
)
