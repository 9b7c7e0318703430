"""Telling a store that we wrote from other people's data, so that only ours is ever removed."""

import re
from collections.abc import Iterable

from hemdag_dist.errors import InputError, examples
from hemdag_dist.io.store import files
from hemdag_dist.io.store.layout import (
    ATTRIBUTE,
    COLUMN_ARRAY,
    LEAKAGE,
    LEAKAGE_ARRAYS,
    NEW,
    OLD,
    PROGRESS,
    ROOT,
    SEQUENCE_DIGEST,
    is_as_we_wrote_it,
    read_metadata,
)
from hemdag_dist.ontology.dag import ARRAYS

# A write that was cut short, and what file browsers and NFS leave in any folder.
_LITTER = re.compile(r"(.*/)?([^/]*[0-9a-f]{32}\.partial|\.DS_Store|Thumbs\.db|\._[^/]*|\.nfs\w+)")
_NESTED_ARRAYS = [
    *(f"ontology/{name}" for name in ARRAYS),
    *(f"{LEAKAGE}/{name}" for name in LEAKAGE_ARRAYS),
]


def require_ours(url: str, every_file: bool = True) -> None:
    """Refuse to go on if removing `url` would lose anything that we did not write.

    Without `every_file`, only the top level is looked at, which is quick for a store of any size.
    """
    url = files.absolute(url)
    if cause := _foreign_content(url, every_file):
        raise InputError(
            f"{url} {cause}. Only a store that hemdag wrote is ever replaced: choose another name, "
            "or remove it yourself"
        )


def _foreign_content(url: str, every_file: bool) -> str | None:
    if files.is_file(url):
        return "exists and is not a store"
    top = {name for name in files.children(url) - {PROGRESS} if not _LITTER.fullmatch(name)}
    if not top:
        return None
    root = read_metadata(url)
    if ATTRIBUTE not in root.get("attributes", {}):
        if top & {ROOT, ".zgroup"}:
            return "is another program's store"
        # Our own working copies lose their root first when they are removed.
        if not url.endswith((NEW, OLD)):
            return "exists and is not a store"
    if added := _added(top, files.listing(url) if every_file else ()):
        return f"holds what hemdag did not write ({examples(added)})"
    nodes = [*top, *_NESTED_ARRAYS] if every_file else top
    has_notes = any(read_metadata(f"{url}/{node}").get("attributes") for node in nodes)
    if has_notes or (root and not is_as_we_wrote_it(root)):
        return "was changed or saved again by another program"
    return None


def _added(top: set[str], below: Iterable[str]) -> list[str]:
    """The names that are no part of a store of scores, or else of one of features."""
    names = [name for name in below if not (name.endswith("/") or _LITTER.fullmatch(name))]
    lists = "|".join(_NESTED_ARRAYS)
    found = []
    for matrix, column in COLUMN_ARRAY.items():
        ours = re.compile(
            rf"(ontology/|{LEAKAGE}/)?zarr\.json|{re.escape(PROGRESS)}/.*"
            rf"|{matrix}/(zarr\.json|c/\d+/0)"
            rf"|(protein|{column}|{SEQUENCE_DIGEST}|{lists})/(zarr\.json|c/\d+)"
        )
        strange = top - {ROOT, matrix, column, "protein", "ontology", LEAKAGE, SEQUENCE_DIGEST}
        found.append(sorted(strange or (name for name in names if not ours.fullmatch(name))))
    return min(found, key=len)
