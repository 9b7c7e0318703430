"""A user's file: where it is, how it begins, and what to say when it cannot be read."""

import bz2
import gzip
import hashlib
import io
import json
import lzma
import re
import tomllib
import weakref
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import PurePosixPath
from typing import IO, Any

from fsspec.compression import compr
from fsspec.spec import AbstractBufferedFile
from fsspec.utils import infer_compression

from hemdag_dist.errors import InputError, without_secrets
from hemdag_dist.io.store.files import locate
from hemdag_dist.io.streams import STDIN, is_stream, rereadable

LONGEST_LINE = 2**24
SAMPLE_LINES = 500
LARGEST_JSON, LARGEST_TOML = 2**28, 2**20  # bytes once unpacked; these are parsed whole
DEEPEST_TOML = 32  # levels of lists and tables

# By a file's first bytes, since a pipe has no name that could tell.
_COMPRESSIONS = {rb"\x1f\x8b": gzip, rb"BZh[1-9](1AY&SY|\x17rE8P)": bz2, rb"\xfd7zXZ\0": lzma}


@dataclass(frozen=True)
class Source:
    """A path, a URL or `-` for standard input; or one member of the zip archive there."""

    path: str
    member: str = ""

    def __str__(self) -> str:
        """The name for messages. It ends as the file's name does, without a URL's query."""
        name = "standard input" if self.path == STDIN else without_secrets(self.path)
        return f"{name}:{self.member}" if self.member else name

    def exists(self) -> bool:
        """A stream counts as existing until it is read."""
        if is_stream(self.path):
            return True
        filesystem, inside = locate(self.path)
        return bool(filesystem.exists(inside))

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        """The decompressed content."""
        with explained(self), self._open_packed() as packed, self._unpacked(packed) as file:
            yield file

    def _open_packed(self) -> IO[bytes]:
        if not _is_zip(self.path):
            return _open_raw(self.path)
        archive = _archive(self.path)
        return archive.open(self.member or _only_member(self, archive))

    def _unpacked(self, file: IO[bytes]) -> AbstractContextManager[IO[bytes]]:
        start = file.read(10)
        file.seek(0)
        for magic, module in _COMPRESSIONS.items():
            if re.match(magic, start):
                return module.open(file)
        if (ending := infer_compression(str(self))) in ("zstd", "lz4", "lzma"):
            return compr[ending](file, mode="r")
        return nullcontext(file)

    def lines(self, keep_ends: bool = False) -> Iterator[tuple[int, str]]:
        """Numbered from 1, and without their line breaks unless `keep_ends`."""
        with self.open() as file:
            text = io.TextIOWrapper(file, "utf-8-sig")
            for number, line in enumerate(iter(lambda: text.readline(LONGEST_LINE), ""), 1):
                if len(line) == LONGEST_LINE:
                    raise self.too_long(number)
                yield number, line if keep_ends else line.rstrip("\n")

    @cached_property
    def start(self) -> bytes:
        """The first bytes."""
        with self.open() as file:
            return file.read(512)

    @cached_property
    def head(self) -> list[tuple[int, str]]:
        """The first lines that are not blank."""
        if self.start[257:262] == b"ustar":
            raise InputError(f"{self} is a tar archive. Unpack it, and give its files or folder")
        if b"\0" in self.start:
            raise InputError(
                f"{self} is not UTF-8 text, nor a binary format that is read here. Save it as "
                "UTF-8 text, plain or compressed with gzip, bzip2 or xz"
            )
        head, size = [], 0
        for number, line in self.lines():
            if line.strip(' \t,;"'):
                head.append((number, line))
                size += len(line)
            if len(head) >= SAMPLE_LINES or (size > 2**20 and len(head) > 10):
                break
        if not head:
            raise InputError(f"{self} is empty")
        return head

    def json(self) -> Any:
        """The content of a JSON file."""
        return self._parse("JSON", json.loads, LARGEST_JSON)

    def toml(self) -> dict[str, Any]:
        """The content of a TOML file."""
        return self._parse("TOML", parse_toml, LARGEST_TOML)

    def _parse(self, language: str, parse: Callable[[str], Any], limit: int) -> Any:
        with self.open() as file:
            content = file.read(limit + 1)
            if len(content) > limit:
                raise InputError(f"{self} is over the limit of {limit >> 20} MiB for {language}")
            text = content.decode("utf-8-sig")
        del content
        try:
            return parse(text)
        except RecursionError:
            raise InputError(f"{self} is nested too deeply to be read as {language}") from None
        except ValueError as error:
            raise InputError(f"{self} is cut off, or is not {language}: {error}") from None

    def digest(self) -> str:
        """The SHA-256 of the file as it is stored."""
        with explained(self), _open_raw(self.path) as file:
            return hashlib.file_digest(file, "sha256").hexdigest()  # type: ignore[call-overload,arg-type]

    def error(self, line: int, cause: str) -> InputError:
        return InputError(f"{self}, line {line}: {cause}")

    def too_long(self, line: int) -> InputError:
        return self.error(line, f"it is longer than the limit of {LONGEST_LINE:,} characters")


def parse_toml(text: str) -> dict[str, Any]:
    """`tomllib.loads`, with a RecursionError for all that is nested too deeply to be used."""
    # The parser follows a dotted key without recursion, in time and memory quadratic in its parts.
    if re.search(r"(?:\.[^.,=\n]++){200}", text):
        raise RecursionError
    try:
        content = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        hint = ". In a Windows path, use / or 'single quotes'" * ("\\" in text)
        error.args = (f"{error}{hint}",)
        raise
    level: list[object] = [content]
    for _ in range(DEEPEST_TOML):
        nested = ([*one.values()] if isinstance(one, dict) else one for one in level)
        level = [item for one in nested if isinstance(one, list) for item in one]
    if level:
        raise RecursionError
    return content


def input_name(path: str) -> str:
    """A file's name without its endings: `GCF_000005845.2` for `in/GCF_000005845.2.tsv.gz`."""
    name = PurePosixPath(without_secrets(path)).name
    return re.sub(r"(?i)(?<=.)(\.[a-z]\w*)?(\.(gz|bz2|xz|zst|zip))?$", "", name, count=1)


def expand(paths: Iterable[str]) -> Iterator[Source]:
    """The files at these paths; a folder or a zip archive stands for the files in it."""
    for path in paths:
        if (names := _names_in_folder(path)) is not None:
            found = list(expand(f"{path.rstrip('/')}/{name}" for name in _visible(names)))
        elif _is_zip(path):
            with explained(Source(path)):
                found = [Source(path, name) for name in _visible(_archive(path).namelist())]
        else:
            found = [Source(path)]
        if not found:
            raise InputError(f"{Source(path)} holds no files")
        yield from found


def _names_in_folder(path: str) -> list[str] | None:
    if is_stream(path):
        return None
    filesystem, inside = locate(path)
    if not filesystem.isdir(inside):
        return None
    return [PurePosixPath(one).name for one in filesystem.ls(inside, detail=False)]


def _visible(names: Iterable[str]) -> list[str]:
    """Without folders, and without what macOS and editors leave beside a file."""
    return sorted(name for name in names if name.rpartition("/")[2][:1] not in ("", "."))


def _is_zip(path: str) -> bool:
    """By name, as a workbook and NumPy's npz are zips too; a stream, which has none, by content."""
    if without_secrets(path).lower().endswith(".zip"):
        return True
    if not is_stream(path):
        return False
    with explained(Source(path)), _open_raw(path) as file:
        return file.read(4) == b"PK\3\4" and _holds_plain_files(_archive(path))


@lru_cache(maxsize=2)
def _holds_plain_files(archive: zipfile.ZipFile) -> bool:
    ends = (".npy", "[Content_Types].xml", "mimetype")
    return not any(name.endswith(ends) for name in archive.namelist())


def _only_member(source: Source, archive: zipfile.ZipFile) -> str:
    names = _visible(archive.namelist())
    if len(names) != 1:
        raise InputError(f"{source} holds {len(names)} files where one is expected. Unpack it")
    return names[0]


def _archive(path: str) -> zipfile.ZipFile:
    """The archive stays open: to read its table of contents for each member takes squared time."""
    filesystem, inside = locate(path := rereadable(path))
    return _open_archive(path, filesystem.ukey(inside))


@lru_cache(maxsize=2)
def _open_archive(path: str, version: str) -> zipfile.ZipFile:
    archive = zipfile.ZipFile(file := _open_raw(path))
    weakref.finalize(archive, file.close)
    return archive


def _open_raw(path: str) -> IO[bytes]:
    # Not fsspec.open, which would take a `*` or `[` in a name for a pattern.
    filesystem, inside = locate(rereadable(path))
    if "file" in filesystem.protocol:  # fsspec's wrapper would be asked `closed` for every line
        return open(inside, "rb")
    file = filesystem.open(inside)
    # A remote file's own `readline` takes no limit.
    return io.BufferedReader(file) if isinstance(file, AbstractBufferedFile) else file


@contextmanager
def explained(source: Source) -> Iterator[None]:
    """Turn what goes wrong in opening, unpacking or decoding a file into one message."""
    try:
        yield
    except FileNotFoundError:
        raise InputError(f"{source} does not exist") from None
    except IsADirectoryError:
        raise InputError(f"{source} is a folder where a file is expected") from None
    except UnicodeDecodeError as error:
        around = error.object[max(error.start - 20, 0) : error.end]
        raise InputError(f"{source} is not UTF-8 text, at {around!r}. Save it as UTF-8") from None
    except Exception as error:
        if _is_damage(error):
            raise InputError(
                f"{source} is a truncated or damaged archive ({error}). Copy or download it again"
            ) from None
        if isinstance(error, RuntimeError) and re.search(_UNSUPPORTED_ZIP, str(error)):
            what = "encrypted" if "encrypt" in str(error) else "Deflate64 or another rare zip"
            raise InputError(f"{source} is {what}. Unpack it, and give its files") from None
        raise


# zipfile and bz2 have no exceptions of their own for these.
_UNSUPPORTED_ZIP = "is encrypted|strong encryption|compression (method|type)|zip file version"
_DAMAGE = (EOFError, gzip.BadGzipFile, zlib.error, zipfile.BadZipFile, lzma.LZMAError)


def _is_damage(error: Exception) -> bool:
    return isinstance(error, _DAMAGE) or str(error) == "Invalid data stream"
