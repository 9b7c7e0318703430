"""The step that ends every map: saving its blocks as a store, or in a layout of `io.writers`."""

import logging
import os
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import IO, Any

import numpy as np

from hemdag_dist.blocks import Block, Plan, Produce
from hemdag_dist.engine import Runner, write_store
from hemdag_dist.errors import InputError
from hemdag_dist.io import store
from hemdag_dist.io.memory import MemoryOutput, paths_among
from hemdag_dist.io.saving import (
    check_table_target,
    check_target,
    replacing,
    require_apart,
    save_table,
)
from hemdag_dist.io.selection import SelectedBlock, Selection
from hemdag_dist.io.source import Source
from hemdag_dist.io.store import Layout
from hemdag_dist.io.thresholds import read_thresholds
from hemdag_dist.io.writers import Output, Writer, writer_for
from hemdag_dist.io.writers.base import COUNTED, STDOUT, Submission
from hemdag_dist.ontology import Dag, Resolution

log = logging.getLogger(__name__)

# By name, how to read each source's flat scores, on the rows and the axis of the output.
Sources = Mapping[str, Callable[[range], Block]]


def make_output(
    path: str | os.PathLike[str],
    *,
    slim: str | os.PathLike[str] | Iterable[str] | None = None,
    min_score: float | str | os.PathLike[str] | Mapping[str, float] | None = None,
    min_precision: float | None = None,
    subtree: str | Iterable[str] = (),
    no_roots: bool = False,
    most_specific: bool = False,
    top: int | None = None,
    digits: int | None = None,
    extra_columns: str | Iterable[str] = (),
    cafa: bool = False,
    cafa_author: str | None = None,
    cafa_model: int = 1,
    cafa_keywords: str | Iterable[str] = (),
    **fields: Any,
) -> Output:
    """An `Output` from the values of the flags. `fields` are those that it takes as they are."""
    terms = _path_as_text(slim) if isinstance(slim, str | os.PathLike | None) else _words(slim)
    thresholds = read_thresholds(min_score, min_precision)
    selection = Selection(terms, thresholds, _words(subtree), no_roots, most_specific, top, digits)
    submission = Submission(cafa_author, cafa_model, _words(cafa_keywords))
    return Output(
        os.fspath(path),
        selection=selection,
        extra_columns=tuple(dict.fromkeys(name.lower() for name in _words(extra_columns))),
        submission=submission if cafa or cafa_author is not None else None,
        stdout=sys.stdout.buffer if path in STDOUT else None,
        **{name: _path_as_text(value) for name, value in fields.items()},
    )


def _path_as_text(value: Any) -> Any:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _words(given: str | Iterable[str]) -> tuple[str, ...]:
    words = given.split(",") if isinstance(given, str) else given
    return tuple(word.strip() for word in words if word.strip())


def check_output(output: Output | MemoryOutput, inputs: Iterable[str | None]) -> None:
    """Refuse, before any work, an output that cannot be written or would harm a file.

    A store is left to its writer, which may find one that it can continue.
    """
    if isinstance(output, MemoryOutput):
        return
    check_options(output)
    inputs = [*inputs, *output.files()]
    if output.is_store:
        require_apart(output.path, inputs)
        store.check_target(output.path, output.force)
    elif not output.is_stream:
        for path in [output.path, *writer_for(output).side_files(output)]:
            check_target(path, output.force, inputs)
    if output.dropped_ids:
        check_table_target(output.dropped_ids, output.force, [*inputs, *output_files(output)[:-1]])
    for path in paths_among([output.gff, output.ia, output.ia_from]):
        if not Source(path).exists():
            raise InputError(f"{Source(path)} does not exist")


def check_options(output: Output) -> None:
    """Refuse options that do not go together. No file is looked at."""
    if output.path in STDOUT and output.stdout is None:
        raise InputError("this output cannot be standard output. Give a file's name")
    if "{name}" in output.path:
        raise InputError(f"{output.path} has {{name}} in it, which only --each fills in")
    if not output.is_store:
        writer_for(output).check(output)
    elif output.selection != Selection() or output.layout_flags():
        raise InputError("a store holds all scores as they are: these options need a table as -o")


def output_files(output: Output) -> list[str]:
    """All that saving writes."""
    beside = [] if output.is_store else writer_for(output).side_files(output)
    return [output.path, *beside, *filter(None, [output.dropped_ids])]


def save_id_changes(output: Output, ids: Resolution) -> None:
    if output.dropped_ids:
        save_table(output.dropped_ids, ("id", "fate", "term"), ids.changes())


def save(
    runner: Runner,
    produce: Produce,
    layout: Layout,
    axis: Dag,
    output: Output | MemoryOutput,
    keep_zeros: bool = False,
    sources: Sources | None = None,
    writer: Writer | None = None,
) -> Counter[str]:
    """Save the blocks that `produce` makes. Returns the sum of their counts, and the writer's.

    A long table lists zeros only with `keep_zeros`. `sources` are for `--extra-columns`.
    `writer` is the table's, if it was made ahead.
    """
    if isinstance(output, MemoryOutput):
        return output.fill(runner, produce, layout, keep_zeros=keep_zeros)
    if output.is_store:
        return write_store(runner, produce, layout, output.path, output.force)
    writer = writer or table_writer(output, layout.proteins, axis, layout.dag, keep_zeros)
    counts = Counter[str]()
    work = partial(_encode, writer, produce, layout.proteins, _needed(output, sources))
    with open_output(output) as file, writer.appending(file, counts) as append:

        def take(result: tuple[object, Counter[str]]) -> None:
            append(result[0])
            counts.update(result[1])

        runner.each(work, Plan(len(layout.proteins), layout.block_rows), take, "proteins")
    if counts.get(COUNTED + "annotations_written") == 0:
        log.warning(f"No score passes the selection, so {output.path} lists no annotation")
    return counts


def table_writer(
    output: Output, proteins: Sequence[str], axis: Dag, dag: Dag | None, keep_zeros: bool = False
) -> Writer:
    """The writer of a table. Making it refuses a selection or a layout that does not fit."""
    layout = writer_for(output)
    needs = output.selection.ontology_flags() + ["--names"] * output.names
    needs += ["--extra-columns"] * bool(output.extra_columns)
    needs += [layout.title] * layout.needs_ontology
    if dag is None and needs:
        raise InputError(f"to write this ({', '.join(needs)}), you need --ontology")
    writer = layout(output, axis, dag or axis, keep_zeros)
    thresholds = output.selection.min_score
    if thresholds and (lacking := thresholds.left_open(axis, writer.selector.is_kept)):
        what = f"--min-score has no threshold for {' and '.join(lacking)}"
        if not (layout.has_scores or output.selection.top):
            raise InputError(
                f"{what}, and {layout.title} holds no scores. Give one, or leave those terms out "
                "with --subtree or --namespace"
            )
        log.info(f"{what}, where it leaves out nothing")
    writer.prepare(proteins)
    return writer


def _needed(output: Output, sources: Sources | None) -> Sources:
    wanted = [name for name in output.extra_columns if name != "ia"]
    if wanted and not sources:
        raise InputError(f"there are no flat scores here for --extra-columns {','.join(wanted)}")
    return sources if wanted and sources else {}


def _encode[Part](
    writer: Writer[Part], produce: Produce, proteins: Sequence[str], sources: Sources, rows: range
) -> tuple[Part, Counter[str]]:
    scores, counts = produce(rows)
    flat = {name: read(rows) for name, read in sources.items()}
    block = SelectedBlock(list(proteins[rows.start : rows.stop]), scores, writer.selector, flat)
    if not writer.output.wide:
        cell_rows = block.cells.rows
        counts[COUNTED + "proteins_written"] = int(np.count_nonzero(np.diff(cell_rows, prepend=-1)))
        counts[COUNTED + "annotations_written"] = len(cell_rows)
    return writer.encode(block), counts


@contextmanager
def open_output(output: Output) -> Iterator[IO[bytes]]:
    if output.stdout is not None:
        yield output.stdout
        output.stdout.flush()
        return
    with open(output.path, "wb") if output.is_stream else replacing(output.path) as file:
        yield file
