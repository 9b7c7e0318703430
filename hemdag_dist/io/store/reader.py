"""Reading and describing a store: ours, or any Zarr group with the same three arrays."""

import hashlib
import json
import re
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import TYPE_CHECKING, Any, overload

import numpy as np

from hemdag_dist.errors import InputError, RunError
from hemdag_dist.io.store import files
from hemdag_dist.io.store.layout import (
    ATTRIBUTE,
    COLUMN_ARRAY,
    LEAKAGE,
    LEAKAGE_ARRAYS,
    NEW,
    PROGRESS,
    ROOT,
    SEQUENCE_DIGEST,
    Chunks,
    DamagedError,
    JsonObject,
    check_version,
    codecs,
    is_as_we_wrote_it,
    is_store,
    read_attributes,
    read_metadata,
)
from hemdag_dist.ontology import Dag
from hemdag_dist.ontology.dag import ARRAYS
from hemdag_dist.ontology.leakage import Leakage, group_terms

if TYPE_CHECKING:
    import zarr

_LITTLE_ENDIAN = {"name": "bytes", "configuration": {"endian": "little"}}
_STAMPS = ("size", "mtime", "ETag", "etag")


class Store:
    """A `Matrix` on a Zarr group. One of ours that is unfinished, holed or damaged is refused."""

    def __init__(self, url: str, kind: str, group: zarr.Group) -> None:
        from hemdag_dist.io.store.groups import without_holes

        self.url, self.kind = url, kind
        self.attributes: JsonObject = read_attributes(url)
        self._cells = _required_array(url, kind, group, kind)
        is_ours = self._is_ours(group)
        self._group = without_holes(group) if is_ours else group
        rows, columns = (
            _required_array(url, kind, self._group, name)
            for name in ("protein", COLUMN_ARRAY[kind])
        )
        self._is_transposed = _is_transposed(self._cells, rows, columns)
        self._check_shape(rows, columns)
        self.proteins: Sequence[str] = _Ids(url, rows)
        self.columns: Sequence[str] = _Ids(url, columns)[:]
        self.dtype = np.dtype(np.float64 if self._cells.dtype.str[1:] == "f8" else np.float32)
        self.chunk_rows: int = self._cells.chunks[self._is_transposed]
        chunks = Chunks(f"{url}/{kind}", len(self.columns), self.chunk_rows, self.dtype)
        self.chunks = chunks if is_ours else None

    @classmethod
    def open(cls, url: str, kind: str = "scores", allow_unfinished: bool = False) -> Store:
        from hemdag_dist.io.store.groups import open_group

        url = files.absolute(url)
        group = open_group(url)
        if ATTRIBUTE in group.attrs:
            attributes: Any = group.attrs[ATTRIBUTE]  # a copy in Zarr 2 has no `zarr.json`
            check_version(url, attributes)
            if not (attributes.get("complete") or allow_unfinished):
                raise InputError(f"{url} is unfinished. Run the command that began it again")
        return cls(url, kind, group)

    def _is_ours(self, group: zarr.Group) -> bool:
        """Not so for a copy that xarray saved, though that keeps our attribute and our codecs."""
        from hemdag_dist.io.store.groups import CF_ATTRIBUTES

        cells, stated = self._cells, read_metadata(f"{self.url}/{self.kind}")
        return (
            bool(self.attributes)
            and cells.dtype in (np.float32, np.float64)
            and cells.chunks[1:] == cells.shape[1:]
            and stated.get("dimension_names") == ["protein", COLUMN_ARRAY[self.kind]]
            and stated["codecs"] == [_LITTLE_ENDIAN, *codecs(cells.dtype)]
            and cells.metadata.encode_chunk_key((0, 0)) == "c/0/0"
            and not CF_ATTRIBUTES & stated["attributes"].keys()
            # If a program has only added to the root, the ontology is still there.
            and (is_as_we_wrote_it(read_metadata(self.url)) or "ontology/term" in group)
        )

    def _check_shape(self, rows: zarr.Array, columns: zarr.Array) -> None:
        cells = self._cells
        shape = cells.shape[::-1] if self._is_transposed else cells.shape
        if (
            (rows.shape, columns.shape) != (shape[:1], shape[1:])
            or cells.ndim != 2
            or cells.dtype.kind not in "biuf"
        ):
            raise InputError(
                f"{self.url}: '{self.kind}' must hold numbers, a row for each of the "
                f"{rows.size:,.0f} proteins and a column for each of the {columns.size:,.0f} "
                f"{columns.basename}s, but it is {cells.dtype} of shape {cells.shape}"
            )

    def __setstate__(self, state: JsonObject) -> None:
        # On a worker that cannot see the store, zarr would read every cell as not scored.
        self.__dict__.update(state)
        if not is_store(self.url):
            raise RunError(
                f"cannot see the store {self.url}. It must lie on storage that all workers share, "
                "under the same name"
            )

    @property
    def provenance(self) -> JsonObject:
        return dict(self.attributes.get("provenance", {}))

    @cached_property
    def fingerprint(self) -> str:
        """Stands for the content, without reading the cells.

        Ours state a digest, and a sample of their checksums shows an edit in place. Of other stores
        there is only what the file system says, so a copy counts as another store.
        """
        if self.chunks:
            stamps: object = self.chunks.sample(-(-len(self.proteins) // self.chunk_rows))
        else:
            found = files.listing(f"{self.url}/{self.kind}")
            stamps = {name: [str(found[name].get(fact)) for fact in _STAMPS] for name in found}
        described = [self.attributes, self._cells.shape, list(self.columns), stamps]
        return hashlib.sha256(json.dumps(described, sort_keys=True).encode()).hexdigest()

    def dag(self) -> Dag | None:
        """The ontology that the store carries, if any."""
        from hemdag_dist.io.store.groups import get_array, read_part

        # xarray saves a tree of groups without the ontology's ids, which it takes for the root's.
        needed = "ontology" if self.chunks else "ontology/term"
        if not self.attributes or needed not in self._group:
            return None
        found = {name: get_array(self.url, self._group, f"ontology/{name}") for name in ARRAYS}
        arrays = {name: read_part(self.url, one) for name, one in found.items() if one is not None}
        try:
            return Dag.from_arrays(arrays)
        except (KeyError, ValueError, TypeError, AttributeError) as error:
            raise InputError(f"{self.url}: the ontology is damaged or missing: {error}") from None

    def read_leakage(self) -> Leakage:
        """The proteins whose labels went into the store. Empty for another program's store."""
        from hemdag_dist.io.store.groups import get_array

        summary = self.attributes.get(LEAKAGE)
        if not isinstance(summary, dict):  # release 0.1 kept no record
            return Leakage(has_unrecorded_known="known" in self.provenance.get("bounds", {}))
        is_unrecorded = bool(summary.get("unrecorded_known"))
        if not (summary.get("trained") or summary.get("known")):
            return Leakage(has_unrecorded_known=is_unrecorded)
        arrays = [get_array(self.url, self._group, f"{LEAKAGE}/{name}") for name in LEAKAGE_ARRAYS]
        lists = [_Ids(self.url, array)[:] for array in arrays if array is not None]
        if len(lists) == len(arrays) and len(lists[1]) == len(lists[2]):
            pairs = zip(lists[1], lists[2], strict=True)
            known = group_terms((protein, [term] if term else []) for protein, term in pairs)
            return Leakage(frozenset(lists[0]), known, is_unrecorded)
        if self.chunks is None:  # xarray saves a dataset without its groups
            return Leakage(has_unrecorded_known=is_unrecorded or bool(summary.get("known")))
        raise DamagedError(
            f"{self.url}: the group '{LEAKAGE}' is damaged or missing. Copy the store again, or "
            "make it again with --force"
        )

    def read_sequence_digests(self) -> np.ndarray | None:
        """A digest of each protein's sequence, if `hemdag embed` recorded them."""
        from hemdag_dist.io.store.groups import get_array, read_part

        array = get_array(self.url, self._group, SEQUENCE_DIGEST)
        if array is not None and array.shape != (len(self.proteins),):
            raise DamagedError(f"{self.url}: '{SEQUENCE_DIGEST}' must have a row for each protein")
        return None if array is None else read_part(self.url, array)

    def read(self, rows: range) -> np.ndarray:
        if self.chunks is None:
            return self._read_any_chunking(slice(rows.start, rows.stop))
        size = self.chunk_rows
        parts = [
            self.chunks.read(start // size)[max(rows.start - start, 0) : rows.stop - start]
            for start in range(rows.start - rows.start % size, rows.stop, size)
        ]
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def _read_any_chunking(self, rows: slice) -> np.ndarray:
        from hemdag_dist.io.store.groups import decode, read_part

        if self._is_transposed:
            stored = read_part(self.url, self._cells, slice(None), rows).T
        else:
            stored = read_part(self.url, self._cells, rows)
        return np.ascontiguousarray(decode(self.url, self._cells, stored), self.dtype)


@dataclass(frozen=True)
class _Ids(Sequence[str]):
    """Ids that are read when they are asked for."""

    url: str
    array: zarr.Array

    def __len__(self) -> int:
        return int(self.array.shape[0])

    @overload
    def __getitem__(self, part: int) -> str: ...
    @overload
    def __getitem__(self, part: slice) -> list[str]: ...
    def __getitem__(self, part: int | slice) -> str | list[str]:
        from hemdag_dist.io.store.groups import read_part

        if not isinstance(part, slice):
            at = range(len(self))[part]
            return self[at : at + 1][0]
        ids = read_part(self.url, self.array, part)
        return (ids if ids.dtype.kind in "OTU" else ids.astype(str)).tolist()

    def __iter__(self) -> Iterator[str]:
        step = max(self.array.chunks[0], 2**16)
        for start in range(0, len(self), step):
            yield from self[start : start + step]


def _required_array(url: str, kind: str, group: zarr.Group, name: str) -> zarr.Array:
    from hemdag_dist.io.store.groups import get_array

    array = get_array(url, group, name)
    if array is None:
        names = (kind, "protein", COLUMN_ARRAY[kind])
        raise InputError(f"{url} has no array '{name}'; a store of {kind} needs {names}")
    return array


def _is_transposed(cells: zarr.Array, rows: zarr.Array, columns: zarr.Array) -> bool:
    """A dimension goes by the name of its array of ids, or by the name that this array gives it."""
    from hemdag_dist.io.store.groups import dimension_names

    of_rows, of_columns = ([ids.basename, *dimension_names(ids)] for ids in (rows, columns))
    names = dimension_names(cells)
    if len(names) != 2 or (names[0] in of_rows and names[1] in of_columns):
        return False
    return any(name and name in ids for name, ids in zip(names, (of_columns, of_rows), strict=True))


MOST_SPANS = 20
ROWS = 2**12  # read at once from another program's store


def describe_store(url: str, verify: bool = False) -> JsonObject:
    """A store's summary. `status` is complete, unfinished or damaged; `problems` says why."""
    url = files.absolute(url)
    attributes = read_attributes(url)
    if attributes:
        check_version(url, attributes)
    is_unfinished = attributes.get("complete") is False
    if is_unfinished and not files.children(f"{url}/{PROGRESS}/{attributes.get('job')}"):
        return _with_status(url, attributes, ["no block has been written"], {})
    kind = "features" if _holds(url, "features") and not _holds(url, "scores") else "scores"
    store = Store.open(url, kind, allow_unfinished=True)
    blocks, problems = _blocks(store, verify)
    described = _shape(store) | blocks
    try:
        described |= _ontology(store)
        if verify:
            _read_the_rest(store)
    except InputError as error:
        problems.append(str(error))
    return _with_status(url, attributes, problems, described | {"verified": verify})


def spans(numbers: Iterable[int]) -> list[str]:
    """Ascending numbers as runs, such as 3 and 5-9."""
    runs = ([n for _, n in run] for _, run in groupby(enumerate(numbers), lambda p: p[1] - p[0]))
    return [f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs]


def _holds(url: str, array: str) -> bool:
    return any(files.is_file(f"{url}/{array}/{name}") for name in (ROOT, ".zarray"))


def _with_status(
    url: str, attributes: JsonObject, problems: list[str], facts: JsonObject
) -> JsonObject:
    status = "damaged" if problems else "complete"
    if attributes.get("complete") is False:
        status = "unfinished"
        problems = [f"{url} is unfinished. Run the command that began it again", *problems]
    stated = ("format_version", "provenance", LEAKAGE, "versions")
    described = {"type": "store", "status": status, **facts, "problems": problems}
    if read_attributes(url + NEW):
        described["replacement_begun"] = url + NEW
    return described | {key: attributes[key] for key in stated if key in attributes}


def _shape(store: Store) -> JsonObject:
    return {
        "holds": store.kind,
        "proteins": len(store.proteins),
        f"{COLUMN_ARRAY[store.kind]}s": len(store.columns),
        "dtype": store.dtype.name,
        "block_rows": store.chunk_rows,
    }


def _ontology(store: Store) -> JsonObject:
    dag = store.dag()
    nodes = (read_metadata(store.url).get("consolidated_metadata") or {}).get("metadata", {})
    if dag is None and store.chunks and "ontology" in nodes:
        raise InputError(f"{store.url}: the ontology is missing")
    return {"ontology": dag and dag.summary() | {"release": dag.release, "terms": len(dag)}}


def _blocks(store: Store, verify: bool) -> tuple[JsonObject, list[str]]:
    found = files.listing(f"{store.url}/{store.kind}")
    n_blocks = -(-len(store.proteins) // store.chunk_rows)
    facts: JsonObject = {"blocks": n_blocks, "bytes": sum(f["size"] for f in found.values())}
    if store.chunks is None:
        return facts, []
    present = {int(match[1]) for name in found if (match := re.fullmatch(r"c/(\d+)/0", name))}
    missing = [number for number in range(n_blocks) if number not in present]
    facts |= {"blocks_missing": len(missing), "missing": spans(missing)[:MOST_SPANS]}
    problems = (
        [f"{store.url}: chunks are missing: {', '.join(facts['missing'])}"] if missing else []
    )
    if verify:
        digest, damage = _verify(store.chunks, sorted(present))
        facts["blocks_damaged"] = len(damage)
        problems += damage[:MOST_SPANS]
        if not problems and digest != store.attributes.get("digest", digest):
            problems.append(f"{store.url}: chunks were edited or exchanged after it was finished")
    return facts, problems


def _verify(chunks: Chunks, numbers: list[int]) -> tuple[str, list[str]]:
    def check(number: int) -> bytes | str:
        try:
            return chunks.verify(number)
        except DamagedError as error:
            return str(error)

    found: list[bytes | str] = []
    with ThreadPoolExecutor(4) as pool:
        for first in range(0, len(numbers), 1024):
            found += pool.map(check, numbers[first : first + 1024])
    digest = hashlib.sha256(b"".join(one for one in found if isinstance(one, bytes)))
    return digest.hexdigest(), [one for one in found if isinstance(one, str)]


def _read_the_rest(store: Store) -> None:
    deque(store.proteins, maxlen=0)
    store.read_sequence_digests()
    store.read_leakage()
    if store.chunks is None:
        for start in range(0, len(store.proteins), ROWS):
            store.read(range(start, min(start + ROWS, len(store.proteins))))
