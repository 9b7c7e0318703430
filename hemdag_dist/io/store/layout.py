"""A store's layout: its arrays' names, its root `zarr.json`, and its chunks."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

import google_crc32c
import numpy as np

from hemdag_dist.errors import InputError, without_secrets
from hemdag_dist.io.store import files
from hemdag_dist.io.streams import is_stream
from hemdag_dist.ontology import Dag
from hemdag_dist.ontology.leakage import NO_LEAKAGE, Leakage
from hemdag_dist.version import __version__

if TYPE_CHECKING:
    from numcodecs import Blosc

JsonObject = dict[str, Any]

FORMAT_VERSION = 1
ROOT = "zarr.json"
ATTRIBUTE = "hemdag"  # the one root attribute that holds all of ours
COLUMN_ARRAY = {"scores": "term", "features": "feature"}  # by the name of the matrix
LEAKAGE = "leakage"  # the optional group, and its key in our attribute
LEAKAGE_ARRAYS = ("trained", "known_protein", "known_term")
SEQUENCE_DIGEST = "sequence_digest"  # the optional array of a store of embeddings
PROGRESS = ".hemdag-progress"  # inside a store, until it is finished
NEW, OLD = ".hemdag-new", ".hemdag-old"  # endings of its neighbours, while it is being replaced


class DamagedError(InputError):
    """A part of a store is lost or spoilt. A good copy lets the same job go on."""


@dataclass(frozen=True)
class Layout:
    """All of a matrix but its cells. `dag` is the whole ontology, not only the columns' part."""

    proteins: Sequence[str]
    columns: Sequence[str]
    dtype: np.dtype
    block_rows: int
    dag: Dag | None = None
    provenance: Mapping[str, object] = field(default_factory=dict)
    kind: str = "scores"
    leakage: Leakage = NO_LEAKAGE
    sequence_digests: np.ndarray | None = None  # uint64, one for each protein


def is_store(url: str) -> bool:
    """Whether `url` is a Zarr group, ours or not, finished or not."""
    # A web server may answer to any name below a file's, so there the name has to tell.
    if is_stream(url) and not without_secrets(url).endswith((".zarr", "/")):
        return False
    if is_stream(url) and "?" in url:
        raise InputError(f"{url} is a store of many files, so its URL can have no query")
    return any(files.is_file(f"{url}/{name}") for name in ("zarr.json", ".zgroup"))


HASHED_IDS = 2**20  # beyond these, the digests of the inputs stand for the ids


def describe(layout: Layout) -> JsonObject:
    """The attributes of a store that has just been begun. They hold no time, host or secret."""
    provenance = _public(json.loads(json.dumps(dict(layout.provenance))))
    libraries = {name: version(name) for name in ("numpy", "numba", "zarr", "dask")}
    leakage = layout.leakage.summarize()
    return {
        "format_version": FORMAT_VERSION,
        "complete": False,
        "job": _job(layout, [provenance, leakage]),
        "provenance": provenance,
        LEAKAGE: leakage,
        "versions": {"hemdag-dist": __version__, **libraries},
    }


def read_metadata(url: str) -> JsonObject:
    """The `zarr.json` of a group or an array; empty if there is none that can be read."""
    try:
        found = json.loads(files.read(f"{url}/{ROOT}") or "")
    except ValueError, RecursionError:
        return {}
    return found if isinstance(found, dict) and isinstance(found.get("attributes"), dict) else {}


def read_attributes(url: str) -> JsonObject:
    """Ours; empty if there is no store, or another program's, or one past reading."""
    found = read_metadata(url).get("attributes", {}).get(ATTRIBUTE)
    return found if isinstance(found, dict) else {}


def is_as_we_wrote_it(root: JsonObject) -> bool:
    """Whether no other program has written a store's root `zarr.json`.

    A copy by xarray has our attribute too. But zarr puts the attributes first, and we do not.
    """
    return list(root)[:1] == ["zarr_format"] and list(root["attributes"]) == [ATTRIBUTE]


def check_version(url: str, attributes: object) -> None:
    """Refuse a store of a newer format."""
    found = attributes.get("format_version") if isinstance(attributes, dict) else None
    if not isinstance(found, int):
        raise InputError(f"{url}: {ROOT} is damaged: it states no format version")
    if found > FORMAT_VERSION:
        raise InputError(
            f"{url} has format version {found}, and this release reads up to {FORMAT_VERSION}. "
            "Upgrade hemdag-dist"
        )


def write_attributes(url: str, attributes: JsonObject, nodes: tuple[str, ...] = ()) -> None:
    """Write the root's attributes, with the consolidated metadata that xarray looks for."""
    root = {"zarr_format": 3, "node_type": "group", "attributes": {ATTRIBUTE: attributes}}
    if nodes:
        metadata = {node: json.loads(files.read(f"{url}/{node}/{ROOT}") or "") for node in nodes}
        inline = {"kind": "inline", "must_understand": False, "metadata": metadata}
        root["consolidated_metadata"] = inline
    files.make_folder(f"{url}/{PROGRESS}")
    files.write(f"{url}/{ROOT}", [json.dumps(root, indent=2).encode()], f"{url}/{PROGRESS}")


def differences(old: JsonObject, new: JsonObject) -> str:
    """What tells two jobs apart, for a message."""
    before, now = (
        _flat({**one.get("provenance", {}), "release": one["versions"]["hemdag-dist"]})
        for one in (old, new)
    )
    changed = [key for key in {**before, **now} if before.get(key) != now.get(key)]
    told = [f"{key} was {before.get(key)!s:.40}, is {now.get(key)!s:.40}" for key in changed[:3]]
    return "; ".join(told) or "the proteins, columns, precision, ontology or labels differ"


def _job(layout: Layout, provenance: object) -> str:
    """Equal for runs that make the same cells, however they cut them into blocks."""
    shape = [layout.kind, np.dtype(layout.dtype).name, len(layout.proteins)]
    ids = [list(layout.proteins[:HASHED_IDS]), list(layout.columns)]
    ontology = None if layout.dag is None else layout.dag.digest
    described = json.dumps([__version__, provenance, shape, ids, ontology], sort_keys=True)
    return hashlib.sha256(described.encode()).hexdigest()[:32]


def _public(value: object) -> object:
    """Without the logins and queries of any URLs in it."""
    if isinstance(value, dict):
        return {without_secrets(key): _public(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_public, value))
    return without_secrets(value) if isinstance(value, str) else value


def _flat(value: object, name: str = "") -> JsonObject:
    if not isinstance(value, dict | list):
        return {name: value}
    parts = value.items() if isinstance(value, dict) else enumerate(value)
    nested = (_flat(one, f"{name}.{key}" if name else str(key)) for key, one in parts)
    return {key: value for part in nested for key, value in part.items()}


# The chunks of a matrix that we wrote, read and written whole.
#
# These are ordinary Zarr chunks. Going to them directly spares a block zarr's copies and its event
# loop, and lets a missing or damaged chunk be named; zarr would fill a missing one in, silently.

SAMPLE = 1024  # chunks; every part of an array job looks at as many before it starts


def codecs(dtype: np.dtype) -> list[JsonObject]:
    """The same encoding, as Zarr's metadata states it."""
    blosc = {"cname": "lz4", "clevel": 5, "shuffle": "shuffle", "blocksize": 0}
    return [
        {"name": "blosc", "configuration": {"typesize": dtype.itemsize, **blosc}},
        {"name": "crc32c"},
    ]


@dataclass(frozen=True)
class Chunks:
    """Chunk `i` holds rows from `i * chunk_rows`, with all columns; the last is padded with NaN."""

    url: str  # of the array
    n_columns: int
    chunk_rows: int
    dtype: np.dtype

    def name(self, number: int) -> str:
        return f"{self.url}/c/{number}/0"

    def read(self, number: int) -> np.ndarray:
        encoded = self._checked(number)[:-4]
        block = np.empty((self.chunk_rows, self.n_columns), self.dtype)
        _blosc().decode(encoded, block)
        return block

    def verify(self, number: int) -> bytes:
        """The chunk's checksum, if it holds."""
        return self._checked(number)[-4:].tobytes()

    def sample(self, n_chunks: int) -> list[str]:
        """The stated checksums of evenly spaced chunks: of all, unless there are very many."""

        def stated(number: int) -> str:
            if (found := files.read(self.name(number), -4)) is None:
                raise self._damaged(number, "is missing")
            return found.hex()

        return files.for_each(stated, range(0, n_chunks, n_chunks // (SAMPLE + 1) + 1))

    def encode(self, block: np.ndarray) -> tuple[bytes, bytes]:
        """The two parts of a chunk: the cells and their checksum."""
        block = np.ascontiguousarray(block, self.dtype)
        if len(block) < self.chunk_rows:
            padding = ((0, self.chunk_rows - len(block)), (0, 0))
            block = np.pad(block, padding, constant_values=np.nan)
        encoded = _blosc().encode(block)
        return encoded, _checksum(encoded)

    def _checked(self, number: int) -> np.ndarray:
        found = files.read(self.name(number))
        if found is None:
            raise self._damaged(number, "is missing")
        stored = np.frombuffer(found, np.uint8)
        # Blosc's header of 16 bytes states the length of the cells at 4, and of itself at 12.
        if len(stored) >= 16 and _checksum(stored[:-4]) == found[-4:]:
            n_bytes = self.chunk_rows * self.n_columns * self.dtype.itemsize
            if int.from_bytes(found[4:8], "little") != n_bytes:
                raise self._damaged(number, "does not have the shape that the array states")
            return stored
        if len(stored) < max(int.from_bytes(found[12:16], "little"), 16) + 4:
            raise self._damaged(number, "is truncated, and fails its checksum")
        raise self._damaged(number, "is damaged: it fails its checksum")

    def _damaged(self, number: int, how: str) -> DamagedError:
        return DamagedError(
            f"{self.url}: chunk {number} (from row {number * self.chunk_rows:,}) {how}. "
            "Copy the store again, or make it again with --force"
        )


def _checksum(encoded: bytes | np.ndarray) -> bytes:
    return int(google_crc32c.value(encoded)).to_bytes(4, "little")


@cache
def _blosc() -> Blosc:
    from numcodecs import blosc

    # Its own threads, which it uses when called from the main one, order the bytes by chance.
    blosc.use_threads = False
    return blosc.Blosc("lz4", clevel=5, shuffle=blosc.SHUFFLE)
