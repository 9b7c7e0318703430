"""The errors that users are meant to read."""

import re
import sys
from collections.abc import Iterable
from contextvars import ContextVar
from difflib import get_close_matches
from importlib import import_module
from itertools import islice
from types import ModuleType


class InputError(ValueError):
    """Bad input or usage. The message says where, what is wrong, and what to do.

    Parameters
    ----------
    message : str

    Examples
    --------
    >>> import hemdag_dist as hd
    >>> try:
    ...     hd.correct([[0.2]], hd.Ontology.from_edges([("enzyme", "kinase")]))
    ... except hd.InputError as error:
    ...     print(error)
    scores: an array needs terms=, a list with the id of each column
    """

    def __str__(self) -> str:
        # A file of the wrong kind may have a whole long line where an id belongs.
        message = re.sub(r"(?<!\S)(\S{60})\S{500,}", r"\1...", super().__str__())
        return re.sub(r"(?m)^(.{300}).{2000,}(.{300})$", r"\1 ... \2", message)


class RunError(OSError):
    """The input is good, but a disk, a server or the cluster let the run down."""


# While a public Python function runs, the warnings that it will give when it ends.
PYTHON_WARNINGS: ContextVar[list[str] | None] = ContextVar("python_warnings", default=None)


def warn_in_python(message: str) -> bool:
    """Have the public function that is running give this warning. False under a command."""
    if (pending := PYTHON_WARNINGS.get()) is not None:
        pending.append(message)
    return pending is not None


def without_secrets(text: str) -> str:
    """`text` without the logins and the queries of its URLs, which may hold keys."""
    text = re.sub(r"(?<=://)[^/\s]*@", "", text)
    text = re.sub(r"(?i)(https?://[^\s?#]*)[?#][^\s'\"]*[^\s'\",.:;)]", r"\1", text)
    # Elsewhere, a `?` without `=` after it is a wildcard.
    return re.sub(r"(://[^\s?]*)\?[^\s'\"]*=[^\s'\"]*", r"\1", text)


def examples(ids: Iterable[object], most: int = 3) -> str:
    """The first few ids, for a message."""
    shown = [str(id_) for id_ in islice(ids, most + 1)]
    return ", ".join(shown[:most]) + (", ..." if len(shown) > most else "")


def unknown_choice(what: str, given: str, choices: Iterable[str]) -> InputError:
    """The error for a name that is not among `choices`, with the nearest one suggested."""
    known = {choice.lower(): choice for choice in choices}
    near = get_close_matches(given.lower(), known, n=1)
    hint = f" Did you mean {known[near[0]]}?" if near else ""
    return InputError(f"unknown {what} '{given}'.{hint} Choose from: {', '.join(known.values())}")


def format_install_advice(extra: str) -> str:
    """The package is not on PyPI, so the command names the path of a clone."""
    if extra == "hdf5" and sys.version_info >= (3, 15):
        return (
            "it has no wheel for this Python, so use Python 3.14. In your clone of hemdag-dist, "
            "run python3.14 -m venv .venv-3.14 && .venv-3.14/bin/pip install '.[hdf5]', then use "
            ".venv-3.14/bin/hemdag"
        )
    return f"in your clone of hemdag-dist, run pip install '.[{extra}]'"


def needs_extra(module: str, extra: str) -> ModuleType:
    """Import a library that only some users install."""
    try:
        return import_module(module)
    except ImportError:
        raise InputError(f"this needs {module}: {format_install_advice(extra)}") from None
