"""Writing a file so that it is either whole or absent."""

import gzip
import json
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO
from uuid import uuid4

from hemdag_dist.errors import InputError
from hemdag_dist.io.store import is_store
from hemdag_dist.io.store.files import locate
from hemdag_dist.io.streams import is_http, is_stream


def check_target(path: str, force: bool, inputs: Iterable[str | None] = ()) -> None:
    """Refuse, before any work, an output that would harm what the user has."""
    if is_http(path):
        raise InputError(f"{path} is on a web server, which cannot be written. Give a file's name")
    require_apart(path, inputs)
    filesystem, inside = locate(path)
    if filesystem.isdir(inside):
        raise InputError(
            f"{path} is a {'store' if is_store(path) else 'folder'}. Give a file's name"
        )
    if "file" in filesystem.protocol and Path(inside).exists() and not Path(inside).is_file():
        raise InputError(f"{path} is a device or a pipe. Give a file's name")
    if filesystem.exists(inside) and not force:
        raise InputError(f"{path} exists. Choose another name, or replace it with --force")


def require_writable(path: str) -> None:
    """Refuse, before long work, an output whose folder takes no new file. Nothing is left there."""
    if is_stream(path):
        return
    filesystem, inside = locate(path)
    ending = f".{uuid4().hex[:8]}.partial"
    try:
        if "file" in filesystem.protocol:
            target = Path(inside)
            first_new = next(at for at in (target, *target.parents) if os.path.lexists(at.parent))
            inside = str(first_new.with_name(target.name))
        filesystem.pipe_file(inside + ending, b"")
        filesystem.rm_file(inside + ending)
    except (OSError, NotImplementedError) as error:
        reason = getattr(error, "strerror", None) or str(error) or "it can only be read"
        raise InputError(f"cannot write {path}: {reason}. Choose another output") from None


def check_table_target(path: str, force: bool, inputs: Iterable[str | None]) -> None:
    """Refuse a path that `save_table` must not write, or that names another format."""
    check_target(path, force, inputs)
    if path.lower().endswith((".parquet", ".zarr", ".json", ".xlsx", ".zip", ".bz2", ".xz")):
        raise InputError(f"{path} is to hold text: end its name in .tsv or .csv, also with .gz")


def require_apart(path: str, inputs: Iterable[str | None]) -> None:
    """Refuse an output that is an input, lies in one, or holds one."""
    for given in (name for name in inputs if name and not is_stream(name)):
        output_path, input_path = resolve_path(path), resolve_path(given)
        if output_path.is_relative_to(input_path) or input_path.is_relative_to(output_path):
            how = "is" if output_path == input_path else "overlaps"
            raise InputError(f"the output {path} {how} the input {given}. Choose another name")


def resolve_path(path: str) -> Path:
    """Equal for all spellings of one local file. A URL stays as it is."""
    if is_http(path):
        return Path(path)
    filesystem, inside = locate(path)
    return Path(inside).resolve() if "file" in filesystem.protocol else Path(path)


@contextmanager
def replacing(path: str) -> Iterator[IO[bytes]]:
    """A draft that takes the name `path` once it is whole."""
    filesystem, inside = locate(path)
    draft = f"{inside}.{uuid4().hex[:8]}.partial"
    is_local = "file" in filesystem.protocol
    if is_local:
        Path(inside).parent.mkdir(parents=True, exist_ok=True)
    try:
        with filesystem.open(draft, "wb") as file:
            yield file
        Path(draft).replace(inside) if is_local else filesystem.cp_file(draft, inside)
    finally:
        if filesystem.exists(draft):
            filesystem.rm_file(draft)


def save_table(path: str, header: Iterable[str], rows: Iterable[Iterable[object]]) -> None:
    """A small table for spreadsheets: CSV if the name ends so, and else TSV."""
    from hemdag_dist.io.writers import spreadsheet_lines

    name = path.lower()
    separator = "," if name.removesuffix(".gz").endswith(".csv") else "\t"
    text = b"".join(spreadsheet_lines([header, *rows], separator))
    with replacing(path) as file:
        file.write(gzip.compress(text, mtime=0) if name.endswith(".gz") else text)


def save_json(path: str, content: object, indent: int | None = 1) -> None:
    with replacing(path) as file:
        file.write(json.dumps(content, indent=indent).encode() + b"\n")
