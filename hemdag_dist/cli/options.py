"""Options that several commands share: the method, where to run, and how to bundle them."""

from collections.abc import Callable
from functools import wraps
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from hemdag_dist.errors import InputError

if TYPE_CHECKING:
    from hemdag_dist.engine import Where
    from hemdag_dist.workflows.correct import MethodChoice

Decorator = Callable[[Callable[..., object]], Callable[..., object]]


def bundle(keyword: str, build: Callable[..., object], *options: click.Option) -> Decorator:
    """Add `options` to a command, which receives `build(**their values)` as `keyword`."""

    def decorate(command: Callable[..., object]) -> Callable[..., object]:
        @wraps(command)
        def bundled(**values: object) -> object:
            own = {str(option.name): values.pop(str(option.name)) for option in options}
            return command(**values, **{keyword: build(**own)})

        # click reads this list backwards.
        declared = getattr(command, "__click_params__", [])
        bundled.__click_params__ = [*declared, *reversed(options)]  # type: ignore[attr-defined]
        return bundled

    return decorate


def comma_list(_: click.Context, __: click.Parameter, given: tuple[str, ...]) -> tuple[str, ...]:
    """For an option with `multiple=True`: `a,b` means the same as giving it twice."""
    return tuple(part.strip() for one in given for part in one.split(",") if part.strip())


def choice(*names: str) -> click.Choice:
    """One of these names, in any letter case."""
    return click.Choice(names, case_sensitive=False)


json_option = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
force_option = click.option("--force", is_flag=True, help="Replace an output that exists.")

DEFAULT_MEMORY = "1GiB"


def _where(memory: str, **flags: Any) -> Where:
    from hemdag_dist.engine import Where

    if report_path := flags["performance_report"]:
        from hemdag_dist.io.saving import check_target

        check_target(report_path, click.get_current_context().params.get("force", False))
    if memory == DEFAULT_MEMORY:  # a small job need not import Dask
        return Where(**flags)
    from dask.utils import parse_bytes

    try:
        budget = parse_bytes(memory)
    except ValueError, OverflowError:
        raise InputError(f"--memory is '{memory}'; give a size such as 2GB") from None
    return Where(memory=budget, **flags)


where_options = bundle(
    "where",
    _where,
    click.Option(["--threads"], type=int, metavar="N", help="Local threads. [default: all cores]"),
    click.Option(["--workers"], type=int, metavar="N", help="Start N local Dask workers."),
    click.Option(["--scheduler"], metavar="ADDRESS", help="Use a running Dask scheduler."),
    click.Option(
        ["--cluster"], metavar="CONFIG", help="Start workers on SLURM, PBS, SGE or LSF (TOML file)."
    ),
    click.Option(
        ["--memory"],
        default=DEFAULT_MEMORY,
        show_default=True,
        metavar="SIZE",
        help="Memory for each thread.",
    ),
    click.Option(["--performance-report"], metavar="HTML", help="Save Dask's report on the run."),
)


def _method(threshold: str | None, params: str | None, **flags: Any) -> MethodChoice:
    from hemdag_dist.io.table import to_number
    from hemdag_dist.workflows.correct import MethodChoice

    if params is not None:
        source, default = click.get_current_context().get_parameter_source, ParameterSource.DEFAULT
        explicit = [name for name in ("threshold", *flags) if source(name) is not default]
        return MethodChoice.tuned(params, flags["solver"], explicit)
    number = None if threshold is None else to_number(threshold)
    return MethodChoice.read(threshold if number is None else number, **flags)


def _share(name: str, text: str) -> click.Option:
    return click.Option([name], type=float, metavar="X", help=f"{text} [default: 0.5]")


SOLVER = click.Option(
    ["--solver"],
    type=choice("gpav", "exact"),
    help="For gpav, the iso methods and learned. [default: gpav]",
)
MISSING = click.Option(
    ["--missing"],
    type=choice("fill", "zero"),
    default="fill",
    show_default=True,
    help="An unscored term takes its best child's score, or counts as 0.",
)

method_options = bundle(
    "method",
    _method,
    click.Option(
        ["--method"],
        default="isodescensTAU",
        show_default=True,
        metavar="NAME",
        help="htd, gpav, [iso]tpr{TF,T,W,WT}, [iso]descens{TF,T,W,WT,TAU}, "
        "or a baseline: max, and, or, midpoint.",
    ),
    click.Option(
        ["--threshold"],
        metavar="X|FILE",
        help="For T and WT: the score that a positive exceeds, or one for each term. "
        "[default: 0.5]",
    ),
    _share("--weight", "For W and WT: the share of a term's own score."),
    _share("--tau", "For TAU: the share of the children against further descendants."),
    SOLVER,
    MISSING,
    click.Option(["--term-weights"], metavar="FILE", help="Weights in the isotonic regression."),
    click.Option(["--params"], metavar="TUNED", help="Apply what `hemdag tune` chose."),
)
