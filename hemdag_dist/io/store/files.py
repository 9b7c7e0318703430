"""What a store asks of a folder or a bucket: its files, and a lock on an output."""

import errno
import logging
import os
import shutil
import sys
import threading
import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import Any

import fsspec
from fsspec.implementations.local import LocalFileSystem

from hemdag_dist.errors import InputError, RunError, format_install_advice

REQUESTS = 16  # at once, to an object store
_EXTRAS = {"s3": "s3", "s3a": "s3", "http": "http", "https": "http"}  # by protocol


def locate(url: str) -> tuple[fsspec.AbstractFileSystem, str]:
    """The file system of a path or URL, and the path on it. No name is taken for a pattern."""
    try:
        filesystem, path = fsspec.url_to_fs(url)
    except (ImportError, ValueError) as error:
        extra = _EXTRAS.get(url.partition("://")[0]) if isinstance(error, ImportError) else None
        cause = f"this needs an extra: {format_install_advice(extra)}" if extra else error
        raise InputError(f"{url}: {cause}") from None
    filesystem.invalidate_cache()  # other processes write here too
    return filesystem, path


@contextmanager
def _naming(url: str) -> Iterator[None]:
    """An object store says no more than "Forbidden"."""
    try:
        yield
    except PermissionError as error:
        if error.filename:
            raise
        raise RunError(f"{url}: {error}. Check the credentials, and what they allow") from None


def is_local(url: str) -> bool:
    return isinstance(locate(url)[0], LocalFileSystem)


def absolute(url: str) -> str:
    """Workers need not share our working directory."""
    return os.path.realpath(locate(str(url))[1]) if is_local(str(url)) else str(url).rstrip("/")


def is_file(url: str) -> bool:
    """Unlike fsspec's `isfile`, it does not take a server that is down for a "no"."""
    filesystem, path = locate(url)
    try:
        with _naming(url):
            return bool(filesystem.info(path)["type"] == "file")
    except FileNotFoundError, NotADirectoryError:
        return False


def read(url: str, start: int | None = None) -> bytes | None:
    """The file's bytes, or None if it does not exist. A negative `start` counts from the end."""
    filesystem, path = locate(url)
    try:
        with _naming(url):
            return bytes(filesystem.cat_file(path, start=start))
    except FileNotFoundError, NotADirectoryError:
        return None


def write(url: str, parts: Iterable[bytes], drafts: str) -> None:
    """All or nothing. On a disk the file is written in the folder `drafts`, which must exist."""
    filesystem, path = locate(url)
    if not isinstance(filesystem, LocalFileSystem):
        with _naming(url):
            filesystem.pipe_file(path, b"".join(parts))
        return
    draft = f"{drafts}/{uuid.uuid4().hex}.partial"
    try:
        with open(draft, "wb") as file:
            file.writelines(parts)
        os.makedirs(os.path.dirname(path), exist_ok=True)
        os.replace(draft, path)
    finally:
        with suppress(FileNotFoundError):
            os.remove(draft)


def make_folder(url: str) -> None:
    if is_local(url):
        os.makedirs(url, exist_ok=True)


def listing(url: str) -> dict[str, dict[str, Any]]:
    """Every file below `url`, by its relative name, with what the file system says of it."""
    filesystem, path = locate(url)
    found = filesystem.find(path, detail=True)
    return {name[len(path) + 1 :]: found[name] for name in found if name.startswith(f"{path}/")}


def children(url: str) -> set[str]:
    """The names in a folder; none if there is no such folder."""
    if is_local(url):
        return set(os.listdir(url)) if os.path.isdir(url) else set()
    filesystem, path = locate(url)
    try:
        with _naming(url):
            found = filesystem.ls(path, detail=False)
    except FileNotFoundError:
        return set()
    return {name[len(path) :].strip("/") for name in found} - {""}


def remove(url: str) -> None:
    """A file, or a folder with all that it holds, if it is there."""
    filesystem, path = locate(url)
    if is_file(url):
        filesystem.rm_file(path)
    elif not is_local(url):
        for_each(lambda name: filesystem.rm_file(f"{path}/{name}"), listing(url))
    elif os.path.isdir(path):
        # A task that still runs may add a file meanwhile, but not once the folder is gone.
        shutil.rmtree(path, ignore_errors=True)
        with suppress(FileNotFoundError):
            shutil.rmtree(path)


def copy(source: str, target: str, names: Iterable[str]) -> None:
    """Copy a file within one object store, which moves the bytes itself."""
    (filesystem, old), (_, new) = locate(source), locate(target)
    for_each(lambda name: filesystem.cp_file(f"{old}/{name}", f"{new}/{name}"), names)


def for_each[Name, Answer](
    request: Callable[[Name], Answer], names: Iterable[Name]
) -> list[Answer]:
    """Make many requests side by side."""
    with ThreadPoolExecutor(REQUESTS) as pool:
        return list(pool.map(request, names))


# One run at a time on an output. A run that was killed holds nobody up for long.

log = logging.getLogger(__name__)

BEAT = 2.0  # seconds between renewals of a lease
BEATS_MISSED = 8  # after which its holder counts as dead
_NO_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)


def lock(url: str, shared: bool = False) -> AbstractContextManager[None]:
    """The parts of an array job share the lock; where there is only a lease, they take none."""
    name = f"{url}.hemdag-lock"
    if is_local(url):
        os.makedirs(os.path.dirname(name), exist_ok=True)
        descriptor = _flock(url, name, shared)
        if descriptor is not None:
            return _holding(url, name, descriptor)
    return nullcontext() if shared else _lease(url, name)


def _busy(url: str) -> RunError:
    return RunError(f"another run is writing {url}. Wait for it, or choose another output")


def _flock(url: str, name: str, shared: bool) -> int | None:
    """The locked file, which the system frees when we die; None where it has no such locks."""
    if sys.platform == "win32":
        return None
    import fcntl

    while True:
        descriptor = os.open(name, os.O_RDWR | os.O_CREAT, 0o666)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_SH if shared else fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            os.close(descriptor)
            if error.errno in _NO_LOCKS:
                return None
            raise _busy(url) if isinstance(error, BlockingIOError) else error from None
        with suppress(FileNotFoundError):
            if os.path.samestat(os.fstat(descriptor), os.stat(name)):
                return descriptor
        os.close(descriptor)  # its last holder removed it meanwhile


@contextmanager
def _holding(url: str, name: str, descriptor: int) -> Iterator[None]:
    try:
        yield
    finally:
        os.close(descriptor)
        with suppress(OSError):  # whoever is last removes the file
            if (last := _flock(url, name, shared=False)) is not None:
                os.remove(name)
                os.close(last)


@contextmanager
def _lease(url: str, name: str) -> Iterator[None]:
    """A file that changes for as long as its holder lives, so no two clocks need agree."""
    holder, done = uuid.uuid4().hex.encode(), threading.Event()
    _await_expiry(url, name)
    filesystem, path = locate(name)
    try:
        filesystem.pipe_file(path, holder, mode="create")
    except FileExistsError:
        raise _busy(url) from None
    renewing = threading.Thread(target=_renew, args=(name, holder, done), daemon=True)
    renewing.start()
    try:
        yield
    finally:
        done.set()
        renewing.join()
        with suppress(Exception):  # a lease that is left expires
            if (read(name) or b"").startswith(holder):
                remove(name)


def _await_expiry(url: str, name: str) -> None:
    seen = read(name)
    if seen:
        log.info("%s is locked; watching whether that run is still alive", url)
        for _ in range(BEATS_MISSED):
            time.sleep(BEAT)
            if (now := read(name)) is None:
                return
            if now != seen:
                raise _busy(url)
    if seen is not None:
        remove(name)


def _renew(name: str, holder: bytes, done: threading.Event) -> None:
    filesystem, path = locate(name)
    while not done.wait(BEAT):
        with suppress(Exception):  # the server may be back by the next beat
            if (read(name) or holder).startswith(holder):
                filesystem.pipe_file(path, holder + uuid.uuid4().hex.encode())
