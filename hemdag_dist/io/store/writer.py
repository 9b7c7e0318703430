"""Writing a store: the unfinished draft, what a run may continue or replace, and publishing."""

import json
import os
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from hemdag_dist.errors import InputError, RunError
from hemdag_dist.io.store import files
from hemdag_dist.io.store.layout import (
    COLUMN_ARRAY,
    LEAKAGE,
    LEAKAGE_ARRAYS,
    NEW,
    OLD,
    PROGRESS,
    ROOT,
    SEQUENCE_DIGEST,
    Chunks,
    DamagedError,
    JsonObject,
    Layout,
    check_version,
    codecs,
    describe,
    differences,
    is_store,
    read_attributes,
    write_attributes,
)
from hemdag_dist.io.store.ownership import require_ours

HEADER = "header.json"  # written once everything but the cells is there


@dataclass(frozen=True)
class Receipt:
    """The record that a block was written."""

    checksum: str  # of the chunk
    counts: Counter[str]


@dataclass(frozen=True)
class Draft:
    """An unfinished store, into which tasks write their blocks.

    Receipts and half-written files lie in a folder that is named after the job. A task that
    outlives its run finds that folder gone, and so cannot write into another job's store.
    """

    url: str
    job: str
    n_proteins: int
    chunks: Chunks

    @classmethod
    def begin(cls, url: str, layout: Layout, attributes: JsonObject) -> Draft:
        """Replace any store of ours at `url`. From the first write on, it reads as unfinished."""
        require_ours(url)
        files.remove(f"{url}/{PROGRESS}")
        write_attributes(url, attributes)
        for name in files.children(url) - {ROOT, PROGRESS}:
            files.remove(f"{url}/{name}")
        draft = cls._of(url, attributes["job"], layout, layout.block_rows)
        nodes = _write_header(url, layout, draft.chunks)
        files.make_folder(draft.folder)
        draft.note(HEADER, {"chunk_rows": draft.chunks.chunk_rows, "nodes": nodes})
        return draft

    @classmethod
    def find(cls, url: str, layout: Layout, job: str) -> Draft | None:
        """The draft that an earlier run of this job left, in the blocks that it chose."""
        header = read_note(url, job, HEADER)
        return cls._of(url, job, layout, header["chunk_rows"]) if header else None

    @classmethod
    def _of(cls, url: str, job: str, layout: Layout, block_rows: int) -> Draft:
        n_proteins, dtype = len(layout.proteins), np.dtype(layout.dtype)
        chunk_rows = max(min(block_rows, n_proteins), 1)
        chunks = Chunks(f"{url}/{layout.kind}", len(layout.columns), chunk_rows, dtype)
        return cls(url, job, n_proteins, chunks)

    @property
    def folder(self) -> str:
        return f"{self.url}/{PROGRESS}/{self.job}"

    @property
    def n_blocks(self) -> int:
        return -(-self.n_proteins // self.chunks.chunk_rows)

    def check_visible(self) -> None:
        if not files.is_file(f"{self.folder}/{HEADER}"):
            raise RunError(
                f"cannot see the unfinished store {self.url}. It must lie on storage that all "
                "workers share, under the same name, and no other run may remove or replace it"
            )

    def write(self, number: int, block: np.ndarray, counts: Counter[str]) -> None:
        """Atomic and repeatable, since a task may run twice."""
        encoded, checksum = self.chunks.encode(block)
        self.check_visible()
        files.write(self.chunks.name(number), [encoded, checksum], self.folder)
        counted = {key: np.asarray(count).item() for key, count in counts.items()}
        self.note(str(number), {"checksum": checksum.hex(), "counts": counted})

    def receipt(self, number: int, verify: bool = False) -> Receipt | None:
        """A chunk's receipt, or None if it is not the one written. `verify` reads all of it."""
        noted = read_note(self.url, self.job, str(number))
        if not noted:
            return None
        try:
            name = self.chunks.name(number)
            found = self.chunks.verify(number) if verify else files.read(name, -4) or b""
        except DamagedError:
            return None
        is_same = found.hex() == noted["checksum"]
        return Receipt(noted["checksum"], Counter(noted["counts"])) if is_same else None

    def note(self, name: str, content: JsonObject) -> None:
        files.write(f"{self.folder}/{name}", [json.dumps(content).encode()], self.folder)

    def complete(self, digest: str, counts: Counter[str]) -> None:
        self.check_visible()
        nodes = tuple(read_note(self.url, self.job, HEADER)["nodes"])
        ending = {"complete": True, "digest": digest, "counts": dict(counts)}
        write_attributes(self.url, read_attributes(self.url) | ending, nodes)


def read_note(url: str, job: str, name: str) -> JsonObject:
    """A small record of a run in progress. Empty if absent, or cut short by a power failure."""
    try:
        return json.loads(files.read(f"{url}/{PROGRESS}/{job}/{name}") or "")
    except ValueError:
        return {}


def _write_header(url: str, layout: Layout, chunks: Chunks) -> list[str]:
    """Returns the names of the arrays and groups."""
    import zarr

    from hemdag_dist.io.store.groups import write_list

    group, column = zarr.open_group(url, mode="r+"), COLUMN_ARRAY[layout.kind]
    group.create_array(
        layout.kind,
        shape=(len(layout.proteins), chunks.n_columns),
        chunks=(chunks.chunk_rows, chunks.n_columns),
        dtype=chunks.dtype,
        fill_value=np.nan,
        compressors=codecs(chunks.dtype),
        dimension_names=("protein", column),
    )
    write_list(group, "protein", layout.proteins)
    write_list(group, column, layout.columns)
    nodes = [layout.kind, "protein", column]
    if layout.sequence_digests is not None:
        write_list(group, SEQUENCE_DIGEST, layout.sequence_digests, "protein")
        nodes.append(SEQUENCE_DIGEST)
    if layout.dag is not None:
        ontology, arrays = group.create_group("ontology"), layout.dag.to_arrays()
        for name, array in arrays.items():
            write_list(ontology, name, array)
        nodes += ["ontology", *(f"ontology/{name}" for name in arrays)]
    if layout.leakage.trained or layout.leakage.known:
        record, pairs = group.create_group(LEAKAGE), layout.leakage.list_known_pairs()
        lists = sorted(layout.leakage.trained), [p for p, _ in pairs], [t for _, t in pairs]
        for name, ids in zip(LEAKAGE_ARRAYS, lists, strict=True):
            write_list(record, name, ids)
        nodes += [LEAKAGE, *(f"{LEAKAGE}/{name}" for name in LEAKAGE_ARRAYS)]
    return nodes


class StoreWriter:
    """The steps of writing one store. Each may be cut short and done again.

    It is made and used under `files.lock(url)`. A finished store is replaced by writing its
    successor beside it.
    """

    def __init__(self, url: str, layout: Layout, force: bool) -> None:
        self.url, self._layout = url, layout
        self._attributes = describe(layout)
        self._job = self._attributes["job"]
        check_target(url, force)
        found = read_attributes(url)
        if found and not force and found.get("job") != self._job:
            raise self._other_job(found) if _is_unfinished(found) else _exists(url)
        is_kept = is_store(url) and not _is_unfinished(found)
        is_begun_beside = read_attributes(url + NEW).get("job") == self._job
        self._at = url + NEW if force and (is_kept or is_begun_beside) else url

    def counts_if_complete(self) -> Counter[str] | None:
        """The counts of a run that was stopped when only `publish` was left to do."""
        found = read_attributes(self._at)
        is_complete = found.get("job") == self._job and found["complete"]
        return Counter(found["counts"]) if is_complete else None

    def find(self) -> Draft | None:
        return Draft.find(self._at, self._layout, self._job)

    def begin(self) -> Draft:
        self._require_all_ours()
        return Draft.begin(self._at, self._layout, self._attributes)

    def publish(self) -> None:
        """Give the finished store its name, and remove what it replaces."""
        self._require_all_ours()  # again, as the run may have taken days
        files.remove(f"{self._at}/{PROGRESS}")
        files.remove(self.url + OLD)
        if self._at != self.url:
            (self._rename if files.is_local(self.url) else self._copy)()
        _remove_store(self.url + NEW)

    def discard(self) -> None:
        """Remove the draft, unless somebody has put something into it."""
        with suppress(InputError):
            require_ours(self._at)
            _remove_store(self._at)

    def _require_all_ours(self) -> None:
        """Check every place, other than the draft's own, that this run will clear."""
        for place in (self.url, self.url + NEW, self.url + OLD):
            if place != self._at:
                require_ours(place)

    def _rename(self) -> None:
        if os.path.exists(self.url):
            os.rename(self.url, self.url + OLD)
        os.rename(self._at, self.url)
        files.remove(self.url + OLD)

    def _copy(self) -> None:
        """Object stores cannot rename. Meanwhile the output reads as unfinished."""
        write_attributes(self.url, self._attributes)
        for name in files.children(self.url) - {ROOT}:
            files.remove(f"{self.url}/{name}")
        files.copy(self._at, self.url, files.listing(self._at).keys() - {ROOT})
        files.copy(self._at, self.url, [ROOT])

    def _other_job(self, found: JsonObject) -> InputError:
        return InputError(
            f"{self.url} is unfinished, and was begun with other inputs or parameters "
            f"({differences(found, self._attributes)}). Run the command that began it, or "
            "start afresh with --force"
        )


def check_target(url: str, force: bool) -> None:
    """Refuse an output that a run can neither begin, continue nor replace."""
    url = files.absolute(url)
    found = read_attributes(url)
    is_resumable = _is_unfinished(found) or (found and files.children(f"{url}/{PROGRESS}"))
    if is_resumable and not force:
        check_version(url, found)
        return
    require_ours(url, every_file=False)
    if found and not force:
        raise _exists(url)


def _is_unfinished(attributes: JsonObject) -> bool:
    return attributes.get("complete") is False


def _exists(url: str) -> InputError:
    return InputError(f"{url} exists. Choose another name, or replace it with --force")


def _remove_store(url: str) -> None:
    """In an order that never leaves something that could be taken for finished or resumed."""
    if files.children(url):
        files.remove(f"{url}/{PROGRESS}")
        if url.endswith(NEW):
            files.remove(f"{url}/{ROOT}")
        for name in files.children(url) - {ROOT}:
            files.remove(f"{url}/{name}")
    files.remove(url)
