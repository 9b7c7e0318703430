"""What all public functions share: messages in Python's words, and the options of a job."""

import inspect
import logging
import re
import warnings
from annotationlib import Format
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import wraps
from operator import attrgetter
from os import PathLike, fspath
from typing import Any

import hemdag_dist
from hemdag_dist.engine import Where
from hemdag_dist.errors import (
    PYTHON_WARNINGS,
    InputError,
    RunError,
    warn_in_python,
    without_secrets,
)
from hemdag_dist.io.importing import ReadOptions
from hemdag_dist.io.memory import Input
from hemdag_dist.io.scores import InputOptions, precision_of
from hemdag_dist.io.streams import keeping_copies
from hemdag_dist.ontology import Dag
from hemdag_dist.ontology.ids import MOST_UNKNOWN
from hemdag_dist.workflows.inputs import Inputs

# Words after a flag that are its values, and not the rest of the sentence.
_WORD = r"(?:max|quantile|sigmoid|percent|zero|exact|gpav|drop|replace|refuse|Bacteria)\b"
_LIST = r"(?:[A-Z]+=)?[\d.]*\d(?:,(?:[A-Z]+=)?[\d.]*\d)+|[A-Z]+=[\d.]*\d"
_VALUE = rf"{_WORD}(?:(?:,| or) {_WORD})*|{_LIST}|\d+(?:\.\d+)?\b"
_FLAG = re.compile(rf"(?<![^\s(])--([a-z]+(?:-[a-z]+)*)\b(?![./-]\w)(?: ({_VALUE}))?")
_OUTPUT = re.compile(r"(?<= )-o\b(?![./-]\w)")
_COMMAND = re.compile(r"`hemdag (\w+)`")
# Where to look for a keyword that the function at hand lacks.
_READERS = ("Ontology.read", "read_scores", "read_annotations")


def public[**Parameters, Returned](
    function: Callable[Parameters, Returned],
) -> Callable[Parameters, Returned]:
    """Decorates each public function, so that the code below it can speak of flags alone.

    Errors advise keywords in place of flags, and logged warnings become Python's warnings.
    """
    keywords = _get_parameter_names(function)

    @wraps(function)
    def call(*arguments: Parameters.args, **given: Parameters.kwargs) -> Returned:
        if PYTHON_WARNINGS.get() is not None:  # called by another public function
            return function(*arguments, **given)
        _log.addHandler(_handler)
        notices: list[str] = []
        token = PYTHON_WARNINGS.set(notices)
        try:
            with keeping_copies(None):
                return function(*arguments, **given)
        except (InputError, RunError) as error:
            error.args = (in_python(str(error), keywords),)
            raise
        finally:
            PYTHON_WARNINGS.reset(token)
            for notice in dict.fromkeys(notices):
                warnings.warn(in_python(notice, keywords), stacklevel=2)

    return call


class _LoggedWarnings(logging.Handler):
    """A logging handler that turns a public function's log records into Python warnings.

    Outside a public function it leaves a record to the other handlers, or to Python's own.
    """

    def emit(self, record: logging.LogRecord) -> None:
        is_alone = _log.handlers == [self] and not logging.root.handlers
        if not warn_in_python(record.getMessage()) and is_alone and logging.lastResort:
            logging.lastResort.handle(record)


_log, _handler = logging.getLogger("hemdag_dist"), _LoggedWarnings(logging.WARNING)


def in_python(message: str, keywords: Iterable[str]) -> str:
    """`--max-unknown 1` becomes `max_unknown=1`, and `hemdag tune` becomes `hd.tune`."""

    def keyword(match: re.Match[str]) -> str:
        name, value = match[1].replace("-", "_"), match[2] or ""
        value = re.sub(rf"{_WORD}|{_LIST}", r"'\g<0>'", value)
        value = "True" if name in ("force", "merge") else value
        if name in keywords:
            return f"{name}={value}"
        # What no function takes is another program's flag, or the user's own text.
        owner = _function_with(name)
        return f"hd.{owner}({name}={value or '...'})" if owner else match[0]

    def function(match: re.Match[str]) -> str:
        return f"hd.{match[1]}" if match[1] in hemdag_dist.__all__ else match[0]

    message = _OUTPUT.sub("the output", message)
    return _COMMAND.sub(function, _FLAG.sub(keyword, without_secrets(message)))


def _function_with(keyword: str) -> str | None:
    for name in (*_READERS, *filter(re.compile("[a-z]").match, hemdag_dist.__all__)):
        function = attrgetter(name)(hemdag_dist) if name != "plot" else None
        if function and keyword in _get_parameter_names(function):
            return name
    return None


def names(given: str | Iterable[object]) -> tuple[str, ...]:
    """A list, or a text with commas as on the command line."""
    parts = given.split(",") if isinstance(given, str) else map(str, given)
    return tuple(part.strip() for part in parts if part.strip())


def optional_path(path: str | PathLike[str] | None) -> str | None:
    return None if path is None else fspath(path)


def path_list(given: object) -> tuple[str, ...]:
    """One path or several as a tuple, which is empty for anything else."""
    is_file = hasattr(given, "read")
    items = given if isinstance(given, list | tuple | Iterator) and not is_file else [given]
    return tuple(fspath(item) for item in items if isinstance(item, str | PathLike))


def id_list(given: Iterable[str] | PathLike[str] | None) -> str | list[str] | None:
    """The path of a file of ids as text, or the ids themselves as a list."""
    if given is None or isinstance(given, str | PathLike):
        return optional_path(given)
    return list(map(str, given))


def by_id(given: Any) -> Any:
    """A path as text, a Series as a dict, and a number or None as it is."""
    if hasattr(given, "items"):
        return {str(key): value for key, value in given.items()}
    return fspath(given) if isinstance(given, PathLike) else given


def input_options(
    normalize: str | None = None,
    max_unknown: float | None = None,
    reading: ReadOptions | None = None,
    scratch: str | PathLike[str] | None = None,
    merge: bool = False,
) -> InputOptions:
    """Without `max_unknown`, files get the command's limit, and matrices in memory a warning."""
    if max_unknown is not None and not 0 <= max_unknown <= 1:
        raise InputError(f"--max-unknown is {max_unknown}; give a share from 0 to 1")
    limit = MOST_UNKNOWN if max_unknown is None else max_unknown
    folder = optional_path(scratch)
    return InputOptions(
        reading or ReadOptions(), normalize, limit, folder, max_unknown is None, merge
    )


def where(threads: int | None, memory: int | str | None) -> Where:
    from dask.utils import parse_bytes

    try:
        budget = Where.memory if memory is None else parse_bytes(memory)
    except ValueError, OverflowError:
        raise InputError(f"--memory is '{memory}'; give a size such as '2GB'") from None
    return Where(threads, memory=budget)


def inputs_of(
    sources: Sequence[Input],
    dag: Dag,
    normalize: str | None = None,
    max_unknown: float | None = None,
    threads: int | None = None,
    memory: int | str | None = None,
    merge: bool = False,
) -> Inputs:
    """What a workflow reads. The scores keep the precision of the first source."""
    options = input_options(normalize, max_unknown, merge=merge)
    dtype = precision_of(sources[0]).name
    return Inputs(tuple(sources), dag, options, where(threads, memory), dtype)


def _get_parameter_names(function: Callable[..., object]) -> list[str]:
    """Annotations stay unevaluated: they may name a class that is still being defined."""
    return list(inspect.signature(function, annotation_format=Format.STRING).parameters)
