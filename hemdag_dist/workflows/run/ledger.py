"""The record in a run's folder of which stages are done, and with which inputs and settings."""

import gzip
import hashlib
import io
import json
import logging
import time
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from hemdag_dist.errors import InputError
from hemdag_dist.io.saving import save_json
from hemdag_dist.io.source import Source
from hemdag_dist.io.store import describe_store, files
from hemdag_dist.io.store.layout import COLUMN_ARRAY, LEAKAGE, PROGRESS, ROOT
from hemdag_dist.version import __version__

FORMAT_VERSION = 1
NAME = "run.json"
FEATURES = "features.zarr"  # the one store of a run that carries no ontology

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class StageOutput:
    """The main output of a stage, and the digest of all that went into it."""

    path: str
    key: str


def key_of(*parts: object) -> str:
    """The digest of JSON values, arrays and outputs of stages."""
    text = json.dumps([__version__, parts], sort_keys=True, default=_digest)
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def _digest(value: StageOutput | np.ndarray) -> str:
    if isinstance(value, StageOutput):
        return value.key
    return hashlib.sha256(value.astype(np.float64).tobytes()).hexdigest()


class Ledger:
    """Runs the stages that are not current. A stage is named for its main output in `folder`."""

    def __init__(self, folder: str, force: bool = False) -> None:
        self.folder, self._force = folder.rstrip("/"), force
        self._keys, self._checksums = read_record(self.folder)
        self.seconds: dict[str, float] = {}  # of the stages that ran
        self.skipped: list[str] = []

    def path(self, name: str) -> str:
        return f"{self.folder}/{name}"

    def stage(
        self, name: str, depends: object, work: Callable[[str], object], also: tuple[str, ...] = ()
    ) -> StageOutput:
        """Call `work(path)`, unless it was done with the same `depends` and its outputs are whole.

        `also` names its other outputs.
        """
        output, names = StageOutput(self.path(name), key_of(depends)), (name, *also)
        if self._keys.get(name) == output.key and not self._force:
            if not (damaged := [name for name in names if not self._is_whole(name)]):
                self.skipped.append(name)
                return output
            log.warning(f"{self.path(damaged[0])} is missing or damaged, so it is made again")
        if name not in self._keys and not self._force:
            self._require_absent([name for name in names if name not in self._checksums])
        if name in self._keys and _is_headless_store(output.path):
            files.remove(output.path)
        self._record(name, None)
        began = time.perf_counter()
        work(output.path)
        for one in names:
            if not one.endswith(".zarr"):  # a store has checksums of its own
                self._checksums[one] = Source(self.path(one)).digest()
        self._record(name, output.key)
        self.seconds[name] = round(time.perf_counter() - began, 2)
        log.info(f"Wrote {output.path} in {self.seconds[name]:.1f} s")
        return output

    def summary(self) -> dict[str, object]:
        return {"output": self.folder, "stages_run": self.seconds, "stages_skipped": self.skipped}

    def _require_absent(self, names: list[str]) -> None:
        """Refuse to replace a file or a store that no stage of this run wrote."""
        for path in map(self.path, names):
            if files.is_file(path) or files.children(path):
                raise InputError(
                    f"{path} exists, and this run did not write it. Move it away, or replace it "
                    "with --force"
                )

    def _record(self, name: str, key: str | None) -> None:
        self._keys[name] = key
        record = {"stages": self._keys, "checksums": self._checksums}
        save_json(self.path(NAME), {"format_version": FORMAT_VERSION, **record})

    def _is_whole(self, name: str) -> bool:
        path = self.path(name)
        try:
            if name.endswith(".zarr"):
                found = describe_store(path, verify=True)
                has_ontology = bool(found.get("ontology")) or name == FEATURES
                return found["status"] == "complete" and has_ontology
            if name in self._checksums:
                return Source(path).digest() == self._checksums[name]
            return _is_well_formed(name, files.read(path) or b"")
        except ValueError, EOFError, gzip.BadGzipFile, zipfile.BadZipFile, zlib.error:
            return False


def _is_well_formed(name: str, content: bytes) -> bool:
    """For a file that the record has no checksum of. The parsers raise if it is damaged."""
    if name.endswith(".model"):
        return zipfile.ZipFile(io.BytesIO(content)).testzip() is None
    if name.endswith(".gz"):
        return bool(gzip.decompress(content))
    if name.endswith(".json"):
        return isinstance(json.loads(content), dict | list)
    return (
        content.rstrip().endswith(b"</html>") if name.endswith(".html") else content[-1:] == b"\n"
    )


def _is_headless_store(path: str) -> bool:
    """Whether only a store's arrays are left, without the root by which a writer would know it."""
    columns = {*COLUMN_ARRAY, *COLUMN_ARRAY.values()}
    store_entries = {ROOT, PROGRESS, LEAKAGE, "protein", "ontology", *columns}
    if not path.endswith(".zarr") or not files.children(path) <= store_entries:
        return False
    try:
        return "node_type" not in json.loads(files.read(f"{path}/{ROOT}") or "")
    except ValueError, TypeError, RecursionError:
        return True


@contextmanager
def open_ledger(folder: str, force: bool) -> Iterator[Ledger]:
    """The folder's ledger, under a lock: one run at a time."""
    with files.lock(files.absolute(folder)):
        yield Ledger(folder, force)


def read_record(folder: str) -> tuple[dict[str, str | None], dict[str, str]]:
    """The key of each stage and the checksum of each file. A folder of other files is refused."""
    content = files.read(f"{folder}/{NAME}")
    if content is None:
        others = (name for name in files.children(folder) if not name.startswith((".", NAME)))
        if files.is_file(folder) or any(others):
            raise InputError(f"{folder} exists and is not the output of a run. Choose another name")
        return {}, {}
    try:
        found = json.loads(content)
        if found["format_version"] <= FORMAT_VERSION:
            return dict(found["stages"]), dict(found.get("checksums", {}))
    except ValueError, KeyError, TypeError, RecursionError:
        raise InputError(f"{folder}/{NAME} is not a run's record. Choose another output") from None
    raise InputError(
        f"{folder}/{NAME} has format version {found['format_version']}, and this release reads up "
        f"to {FORMAT_VERSION}. Upgrade hemdag-dist"
    )
