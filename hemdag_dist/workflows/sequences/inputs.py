"""What training, prediction and explanation share: sequences, their embeddings and their hits."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

from hemdag_dist.blocks import Plan
from hemdag_dist.engine import Runner, Where
from hemdag_dist.errors import InputError
from hemdag_dist.io import diamond
from hemdag_dist.io.embeddings import NO_EMBEDDING
from hemdag_dist.io.fasta import NO_TAXON, Fasta, Residues, is_fasta
from hemdag_dist.io.store import is_store
from hemdag_dist.learning.homology import Neighbors

# Proteins in one call of DIAMOND, which indexes the training set anew each time.
FEWEST_QUERIES, MOST_QUERIES = 10_000, 50_000
# Proteins in a block: seconds of work for the smallest language model, and minutes for large ones.
SMALLEST_BLOCK, LARGEST_BLOCK = 16, 128

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class SequenceSource:
    """FASTA files, and what gives their embeddings: a store of `hemdag embed`, or a model."""

    fasta: tuple[str, ...]
    store: str | None = None
    embedding: str | None = None  # a name, a folder or "none"; None for the default
    scratch: str | None = None

    @classmethod
    def among(
        cls, paths: Sequence[str], embedding: str | None = None, scratch: str | None = None
    ) -> SequenceSource | None:
        """Sort a command's inputs into FASTA files and a store. None if there is no FASTA file."""
        stores = [path for path in paths if is_store(path)]
        fasta = tuple(path for path in paths if path not in stores and is_fasta(path))
        if not fasta:
            return None
        if others := [path for path in paths if path not in (*fasta, *stores[:1])]:
            raise InputError(
                f"{others[0]} is not a FASTA file. Beside FASTA files, give at most one store "
                "that `hemdag embed` wrote"
            )
        return cls(fasta, next(iter(stores), None), embedding, scratch)

    def __post_init__(self) -> None:
        if self.store and self.has_no_embedding:
            raise InputError(f"--embedding none has no use for {self.store}: leave one out")

    @property
    def has_no_embedding(self) -> bool:
        return (self.embedding or "").lower() == NO_EMBEDDING

    def paths(self) -> list[str]:
        return [*self.fasta, *filter(None, [self.store])]


def shared_scratch(scratch: str | None, where: Where) -> str | None:
    """The scratch folder: for remote workers, which cannot see $TMPDIR, the working one."""
    is_remote = where.scheduler or where.cluster or (where.runner and where.runner.is_remote)
    return scratch or ("." if is_remote else None)


def block_size(fasta: Fasta) -> int:
    """The proteins in a block. A small file gets small blocks, so that all cores have work."""
    return int(np.clip(len(fasta.proteins) // 32, SMALLEST_BLOCK, LARGEST_BLOCK))


def get_header_taxa(fasta: Fasta) -> dict[str, str]:
    """The `OX=` of each protein that has one, as `BoundsSource.header_taxa` takes it."""
    pairs = zip(fasta.proteins, fasta.taxa.tolist(), strict=True)
    return {protein: str(taxon) for protein, taxon in pairs if taxon != NO_TAXON}


def get_lengths(fasta: Fasta) -> NDArray[np.int64]:
    return fasta.residues.stops - fasta.residues.starts


def find_hits(queries: Residues | list[str], training: list[str], runner: Runner) -> Neighbors:
    """DIAMOND's hits of all queries. Few queries make one call, which gets all the cores."""
    runner.check(diamond.require_diamond)
    size = int(np.clip(-(-len(queries) // runner.slots), FEWEST_QUERIES, MOST_QUERIES))
    plan, parts = Plan(len(queries), size), list[Neighbors]()
    threads = 1 if runner.is_remote else max(runner.slots // len(plan), 1)
    log.info(f"Searching {len(training):,} training proteins for {len(queries):,} with DIAMOND")
    runner.each(partial(_search, queries, training, threads), plan, parts.append, "searched")
    return Neighbors.joined(parts)


def _search(
    queries: Residues | list[str], training: list[str], threads: int, rows: range
) -> Neighbors:
    sequences = queries[rows.start : rows.stop] if isinstance(queries, list) else queries.read(rows)
    return diamond.search(sequences, training, threads)
