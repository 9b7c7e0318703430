"""What goes through the zarr library: groups, arrays of ids, and other programs' matrices."""

import base64
from collections.abc import Sequence

import numpy as np
import zarr
from zarr.abc.store import ByteRequest
from zarr.core.buffer import Buffer, BufferPrototype
from zarr.storage import WrapperStore

from hemdag_dist.errors import InputError
from hemdag_dist.io.store.layout import DamagedError

LIST_CHUNK = 2**18
# How xarray says that it has encoded an array's values, after the CF conventions.
CF_ATTRIBUTES = {"_FillValue", "missing_value", "scale_factor", "add_offset", "_Unsigned"}


class _NoHoles(WrapperStore):
    """A Zarr store that refuses an absent chunk. We write all, and zarr would read a fill value."""

    async def get(
        self, key: str, prototype: BufferPrototype, byte_range: ByteRequest | None = None
    ) -> Buffer | None:
        found = await super().get(key, prototype, byte_range)
        if found is None and "/c/" in key:
            raise ValueError(f"chunk {key} is missing")
        return found


def open_group(url: str) -> zarr.Group:
    try:
        return zarr.open_group(url, mode="r", use_consolidated=False)
    except (ValueError, TypeError, KeyError, FileNotFoundError, RecursionError) as error:
        raise InputError(f"{url} cannot be opened as a Zarr group: {error}") from None


def without_holes(group: zarr.Group) -> zarr.Group:
    """The same group, in which reading an absent chunk is an error."""
    store = _NoHoles(group.store)
    return zarr.open_group(store, path=group.path, mode="r", use_consolidated=False)


def get_array(url: str, group: zarr.Group, name: str) -> zarr.Array | None:
    try:
        found = group.get(name)
    except (ValueError, TypeError, RecursionError) as error:
        raise InputError(f"{url}: the metadata of '{name}' is damaged: {error}") from None
    return found if isinstance(found, zarr.Array) else None


def write_list(
    group: zarr.Group, name: str, items: Sequence[str] | np.ndarray, dimension: str | None = None
) -> None:
    """A one-dimensional array, of strings unless `items` is an array of numbers."""
    is_numeric = isinstance(items, np.ndarray) and items.dtype.kind in "iuf"
    dtype = np.asarray(items[:0]).dtype if is_numeric else np.dtype(object)
    array = group.create_array(
        name,
        shape=(len(items),),
        chunks=(min(max(len(items), 1), LIST_CHUNK),),
        dtype=dtype if is_numeric else str,
        compressors=[{"name": "zstd", "configuration": {"level": 1}}, {"name": "crc32c"}],
        dimension_names=(dimension or name,),
        config={"write_empty_chunks": True},
    )
    for start in range(0, len(items), LIST_CHUNK):
        array[start : start + LIST_CHUNK] = np.asarray(items[start : start + LIST_CHUNK], dtype)


def read_part(url: str, array: zarr.Array, *part: slice) -> np.ndarray:
    try:
        return np.asarray(array[part or ...])
    except (ValueError, RuntimeError) as error:
        raise DamagedError(f"{url}: the array '{array.path}' is damaged: {error}") from None


def dimension_names(array: zarr.Array) -> list[object]:
    """An array's dimension names as Zarr v3, or xarray in v2, states them; else empty."""
    names = getattr(array.metadata, "dimension_names", None) or array.attrs.get("_ARRAY_DIMENSIONS")
    return list(names) if isinstance(names, list | tuple) else []


def decode(url: str, array: zarr.Array, stored: np.ndarray) -> np.ndarray:
    """The values that `stored`, a part of `array`, stands for: those that xarray would give."""
    stated: dict = dict(array.attrs)
    if array.metadata.zarr_format == 2 and dimension_names(array):
        stated.setdefault("_FillValue", array.metadata.fill_value)
    try:
        fills = [*_numbers(stated.get("_FillValue")), *_numbers(stated.get("missing_value"))]
        scale, offset = float(stated.get("scale_factor", 1)), float(stated.get("add_offset", 0))
    except (ValueError, TypeError) as error:
        raise InputError(f"{url}: '{array.path}' has an invalid encoding: {error}") from None
    # As a Python float, a fill value is compared in the array's own precision.
    masks = [stored == fill for fill in fills if not np.isnan(fill)]
    if stored.dtype.kind == "i" and stated.get("_Unsigned") == "true":
        stored = stored.astype(f"u{stored.itemsize}")
    if (scale, offset) != (1, 0):
        stored = stored.astype(np.float64) * scale + offset
        # A packed 0 must not come back as -1e-17, which is no score.
        stored[np.abs(stored) < abs(offset) * np.finfo(np.float32).eps] = 0
    return np.where(np.any(masks, axis=0), np.nan, stored) if masks else stored


def _numbers(stated: object) -> list[float]:
    """In Zarr v3, xarray writes a float's `_FillValue` as the base64 of its eight bytes."""
    if isinstance(stated, str) and stated.endswith("="):
        stated = np.frombuffer(base64.b64decode(stated), "<f8")
    return [] if stated is None else np.asarray(stated, np.float64).ravel().tolist()
