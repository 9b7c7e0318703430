"""What the user asks of an output, and what every writer has in common."""

import gzip
import os
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from pathlib import PurePosixPath
from typing import IO, ClassVar

from hemdag_dist.errors import InputError, without_secrets
from hemdag_dist.io.memory import Input, paths_among
from hemdag_dist.io.selection import SelectedBlock, Selection, Selector
from hemdag_dist.ontology import Dag

STDOUT = ("-", "/dev/stdout")
COUNTED = "output:"  # the start of the keys that a writer counts for the summary
_OF_LAYOUTS = (
    "wide",
    "names",
    "extra_columns",
    "gff",
    "gaf_db",
    "gaf_reference",
    "gaf_with_from",
    "gaf_assigned_by",
)


@dataclass(frozen=True)
class Submission:
    """A CAFA 5 or 6 submission or, with an author, one for CAFA 3 or 4."""

    author: str | None = None
    model: int = 1
    keywords: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.author is None and (self.keywords or self.model != 1):
            raise InputError("--cafa-model and --cafa-keywords need --cafa-author")
        if self.author is not None and not re.fullmatch(r"\S+", self.author):
            raise InputError("--cafa-author must be one word: the team's name")
        if self.author and not (self.keywords and all(map(str.isprintable, self.keywords))):
            raise InputError("--cafa-author needs --cafa-keywords, such as 'machine learning'")
        if self.model not in (1, 2, 3):
            raise InputError("--cafa-model must be 1, 2 or 3")


@dataclass(frozen=True)
class Output:
    """Where scores go, in which layout, and which of them. The fields are named as the flags."""

    path: str
    force: bool = False
    selection: Selection = Selection()  # noqa: RUF009
    to: str | None = None
    wide: bool = False
    names: bool = False
    extra_columns: tuple[str, ...] = ()
    ia: str | Mapping[str, float] | None = None
    ia_from: Input | None = None
    submission: Submission | None = None
    gff: str | None = None
    gaf_db: str | None = None
    gaf_reference: str | None = None
    gaf_with_from: str | None = None
    gaf_assigned_by: str | None = None
    taxon: str | None = None
    taxon_map: str | Mapping[str, str] | None = None
    taxonomy: str | None = None
    # As in `BoundsSource`. Empty, and not None, while a FASTA file is still to be read.
    header_taxa: Mapping[str, str] | None = None
    dropped_ids: str | None = None  # a table of the term ids that were mapped or dropped
    stdout: IO[bytes] | None = None  # what the path `-` stands for

    @property
    def ending(self) -> str:
        """Such as `zarr` or `tsv.gz`."""
        suffixes = PurePosixPath(self.path.lower()).suffixes
        return "".join(suffixes[-2:] if suffixes[-1:] == [".gz"] else suffixes[-1:])[1:]

    @property
    def is_store(self) -> bool:
        return self.ending == "zarr" and self.to is None

    @property
    def is_stream(self) -> bool:
        """Whether it is standard output, a pipe or a device, which no file may replace."""
        is_ordinary = os.path.isfile(self.path) or os.path.isdir(self.path)
        return self.path in STDOUT or (os.path.exists(self.path) and not is_ordinary)

    def layout_flags(self) -> list[str]:
        """Those of the flags given that only some layouts have."""
        given = [f"--{name.replace('_', '-')}" for name in _OF_LAYOUTS if getattr(self, name)]
        return given + ["--cafa"] * bool(self.submission)

    def files(self) -> list[str]:
        """All that is read in order to write it."""
        thresholds = self.selection.min_score
        tables = self.ia, self.ia_from, self.taxon_map, self.taxonomy
        return paths_among([self.gff, self.selection.slim, thresholds and thresholds.path, *tables])

    def summary(self, counts: Mapping[str, int]) -> dict[str, object]:
        """The output's lines of a command's summary, from the counts that saving it returned."""
        ours = {key: count for key, count in counts.items() if key.startswith(COUNTED)}
        written = {key.removeprefix(COUNTED): count for key, count in ours.items()}
        return written | {"output": without_secrets(self.path)}


class Writer[Part]:
    """Writes blocks of scores in one layout.

    `encode` turns a block into a part. It runs in tasks, so a writer must pickle, and not change.
    `appending` takes the parts in the order of the proteins, in the process that has the file.
    """

    title: ClassVar[str]  # for messages
    endings: ClassVar[tuple[str, ...]] = ()  # that choose this layout
    other_endings: ClassVar[tuple[str, ...]] = ("tsv", "txt")  # that it may have with --to
    flags: ClassVar[tuple[str, ...]] = ()  # those of `Output.layout_flags` that it takes
    has_scores: ClassVar[bool] = False
    needs_ontology: ClassVar[bool] = False
    needs_ancestors: ClassVar[bool] = False  # the programs that read it do not propagate terms
    not_in_ids: ClassVar[dict[str, str]] = {}  # for a layout without quoting: name → pattern

    def __init__(self, output: Output, axis: Dag, dag: Dag, keep_zeros: bool) -> None:
        """For blocks on `axis`, which is a part of `dag`."""
        self.output, self.axis = replace(output, stdout=None), axis
        self.selector = self.make_selector(dag, keep_zeros and self.has_scores)

    @classmethod
    def check(cls, output: Output) -> None:
        """Refuse, before any work, what this layout cannot do."""
        for flag in output.layout_flags():
            if flag not in cls.flags:
                raise InputError(f"{flag} does not go with {cls.title}")
        if cls.needs_ancestors and output.selection.most_specific:
            raise InputError(
                f"--most-specific does not go with {cls.title}: GSEA and clusterProfiler add no "
                "ancestors, so each gene set would lack the genes of its descendants. Leave it out"
            )
        if not (cls.has_scores or output.selection.min_score or output.selection.top):
            raise InputError(
                f"{cls.title} holds no scores, so it needs a threshold: give --min-score, such as "
                "--min-score 0.3 or --min-score MF=0.4,BP=0.3,CC=0.5"
            )

    @classmethod
    def side_files(cls, output: Output) -> list[str]:
        """What it writes beside the output."""
        return []

    def make_selector(self, dag: Dag, keep_zeros: bool) -> Selector:
        """A layout with rules of its own adds them to the user's selection here."""
        return Selector(self.output.selection, self.axis, dag, keep_zeros)

    def prepare(self, proteins: Sequence[str]) -> None:
        """Look at all protein ids before the first block, and refuse what cannot be written."""
        for what, pattern in self.not_in_ids.items():
            for protein in filter(re.compile(pattern).search, proteins):
                raise InputError(
                    f"the id {protein!r} has {what}, which {self.title} does not allow. Give such "
                    "proteins other ids with --id-map"
                )

    def encode(self, block: SelectedBlock) -> Part:
        raise NotImplementedError

    def appending(
        self, file: IO[bytes], counts: Counter[str]
    ) -> AbstractContextManager[Callable[[Part], object]]:
        """Yields the function that takes the next part. It may add `COUNTED` keys to `counts`."""
        raise NotImplementedError

    def compressed(self, text: bytes) -> bytes:
        """The parts of a gzip file may simply be joined, so tasks compress them side by side."""
        is_gzip = self.output.path.lower().endswith(".gz")
        return gzip.compress(text, 4, mtime=0) if is_gzip else text


class LineWriter(Writer[bytes]):
    """A layout in which each block has its own lines, between a header and a footer."""

    def header(self) -> bytes:
        return b""

    def lines(self, block: SelectedBlock) -> bytes:
        raise NotImplementedError

    def footer(self) -> bytes:
        return b""

    def encode(self, block: SelectedBlock) -> bytes:
        return self.compressed(self.lines(block))

    @contextmanager
    def appending(
        self, file: IO[bytes], counts: Counter[str]
    ) -> Iterator[Callable[[bytes], object]]:
        file.write(self.compressed(self.header()))
        yield file.write
        file.write(self.compressed(self.footer()))
