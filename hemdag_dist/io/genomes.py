"""The genomes of a run with `--each`: their files, their names and their taxa."""

import glob
import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath

from hemdag_dist.errors import InputError, examples, without_secrets
from hemdag_dist.io.source import Source, input_name
from hemdag_dist.io.store import files, is_store
from hemdag_dist.io.streams import is_http, is_stream
from hemdag_dist.io.taxa import read_taxon_map

NAME, FOLDER = "{name}", "{folder}"


@dataclass(frozen=True)
class Genome:
    """The inputs that make one output of many."""

    name: str
    paths: tuple[str, ...]

    @property
    def folder(self) -> str:
        """The name of the folder that holds its first input."""
        path = without_secrets(self.paths[0])
        return PurePosixPath(os.path.abspath(path) if files.is_local(path) else path).parent.name

    def fill(self, pattern: str) -> str:
        return self.name.join(one.replace(FOLDER, self.folder) for one in pattern.split(NAME))


def is_pattern(path: str) -> bool:
    return NAME in path or FOLDER in path


def find_genomes(paths: Sequence[str]) -> list[Genome]:
    """A genome for each file or, if the paths have `{name}`, for each name that fits any."""
    if not any(NAME in path for path in paths):
        genomes = [Genome(input_name(path), (path,)) for path in _files(paths)]
    elif plain := [path for path in paths if NAME not in path]:
        raise InputError(f"if one input has {NAME} in it, all must; {examples(plain)} has not")
    else:
        names = sorted({name for path in paths for name in _names(path)})
        genomes = [Genome(name, tuple(one.replace(NAME, name) for one in paths)) for name in names]
    if not genomes:
        raise InputError(f"there are no files at {examples(paths)}")
    return genomes


def _files(paths: Sequence[str]) -> Iterator[str]:
    """A folder stands for the files and stores in it."""
    for path in paths:
        if is_http(path):
            yield path
            continue
        if is_stream(path):
            raise InputError(f"--each names outputs after files, and {Source(path)} is none")
        filesystem, inside = files.locate(path)
        if filesystem.isdir(inside) and not is_store(path):
            names = sorted(name for name in files.children(path) if not name.startswith("."))
            yield from _files([f"{path.rstrip('/')}/{name}" for name in names])
        else:
            yield path


def _names(pattern: str) -> list[str]:
    """What `{name}` can stand for, so that the pattern is a path that exists."""
    filesystem, inside = files.locate(pattern)
    parts = inside.split(NAME)
    first, *others = map(re.escape, parts)
    fits = re.compile(f"{first}(?P<name>[^/.][^/]*)" + "(?P=name)".join(others)).fullmatch
    found = map(fits, filesystem.glob("*".join(map(glob.escape, parts))))
    return [match["name"] for match in found if match]


def read_genome_taxa(
    path: str, genomes: Sequence[Genome], output_pattern: str
) -> dict[Genome, str]:
    """Each genome's taxon, from a table with its path, file name, name or folder.

    A folder counts only where it identifies the genome: it holds no other, and either the other
    genomes have folders of their own or `output_pattern` names outputs after folders.
    """
    table, taxa = read_taxon_map(path, of="genome"), {}
    folder_sizes = Counter(genome.folder for genome in genomes)
    has_own_folders = len(folder_sizes) == len(genomes) > 1 or FOLDER in output_pattern
    for one in genomes:
        keys = [
            one.paths[0],
            f"{one.folder}/{one.name}",
            PurePosixPath(one.paths[0]).name,
            one.name,
        ]
        keys += [one.folder] * (has_own_folders and folder_sizes[one.folder] == 1)
        if found := [table[key] for key in keys if key in table]:
            taxa[one] = found[0]
    if not taxa:
        raise InputError(
            f"with --each, {path} must give the taxon of each input. Its names: {examples(table)}; "
            f"the inputs': {examples(one.name for one in genomes)}. For a taxon for each protein, "
            "give each input its own table, as in --taxon-map 'taxa/{name}.tsv'"
        )
    return taxa
