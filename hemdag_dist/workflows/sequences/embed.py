"""`hemdag embed`: a protein language model's mean embedding of each sequence."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from hemdag_dist.engine import Runner, Where, start
from hemdag_dist.errors import InputError
from hemdag_dist.io.embeddings import (
    DEFAULT_EMBEDDING,
    EmbeddingModel,
    compute_sequence_digests,
    find_embedding_model,
)
from hemdag_dist.io.fasta import Fasta, Residues, open_fasta
from hemdag_dist.io.store import Layout, Store
from hemdag_dist.io.store.layout import read_attributes
from hemdag_dist.io.writers import as_axis
from hemdag_dist.workflows.output import Output, check_output, save
from hemdag_dist.workflows.sequences.inputs import block_size, shared_scratch

_TABLE = re.compile(r"\.(parquet|(tsv|csv|txt)(\.gz)?)$", re.IGNORECASE)


def embed(
    paths: Sequence[str],
    embedding: str | None,
    output: Output,
    where: Where,
    scratch: str | None = None,
) -> dict[str, object]:
    """Write a row of features for each protein. Returns the summary."""
    if not (output.is_store or output.is_stream or _TABLE.search(output.path)):
        raise InputError(f"the name {output.path} must end in .zarr, .tsv, .csv or .parquet")
    output = output if output.is_store else replace(output, wide=True)
    check_output(output, paths)
    model = find_embedding_model(embedding or DEFAULT_EMBEDDING)
    with open_fasta(paths, shared_scratch(scratch, where)) as fasta, start(where) as runner:
        save_embeddings(fasta, model, output, runner)
    return {
        **fasta.summary(),
        "embedding": model.name,
        "revision": model.revision,
        "features": model.n_features,
        "output": output.path,
    }


def save_embeddings(
    fasta: Fasta, model: EmbeddingModel, output: Output, runner: Runner, command: str = "embed"
) -> None:
    """Embed and save. A store that was begun with the same sequences and model is continued."""
    columns = [f"e{number + 1}" for number in range(model.n_features)]
    dtype, provenance = np.dtype(np.float32), _provenance(fasta, model, command)
    layout = Layout(fasta.proteins, columns, dtype, block_size(fasta), None, provenance, "features")
    if output.is_store:
        layout = replace(layout, sequence_digests=compute_sequence_digests(fasta))
    work = partial(_embed_rows, model, fasta.residues)
    save(runner, work, layout, as_axis(columns), output, keep_zeros=True)


def store_of_embeddings(
    fasta: Fasta, model: EmbeddingModel, path: str, runner: Runner, command: str = "embed"
) -> Store:
    """The store at `path`, which is finished or replaced unless it has these embeddings."""
    found = read_attributes(path)
    if not (found.get("complete") and found["provenance"] == _provenance(fasta, model, command)):
        save_embeddings(fasta, model, Output(path, force=True), runner, command)
    return Store.open(path, "features")


def _provenance(fasta: Fasta, model: EmbeddingModel, command: str) -> dict[str, object]:
    return {"command": command, "embedding": asdict(model), "inputs": [fasta.digest]}


def _embed_rows(
    model: EmbeddingModel, residues: Residues, rows: range
) -> tuple[NDArray[np.float32], Counter[str]]:
    return model.embed(residues.read(rows)), Counter()
