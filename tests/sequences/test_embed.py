import hashlib
import json
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import xarray

from hemdag_dist.errors import InputError
from hemdag_dist.io import embeddings
from hemdag_dist.io.embeddings import (
    EmbeddingModel,
    check_origin,
    find_embedding_model,
    open_embeddings,
)
from hemdag_dist.io.fasta import open_fasta
from hemdag_dist.kernels.attention import rotary_attention
from hemdag_dist.workflows.sequences import embed
from tests.sequences.families import random_protein, write_fasta
from tests.support import DATA, hemdag, refusal


def attention_twin(projected, turns):
    """One sequence, as in the RoFormer paper, in float64."""
    query, key, value = projected.astype(float).transpose(1, 2, 0, 3)
    cos, sin = np.tile(turns[: len(projected)], 2).transpose(1, 0, 2)

    def turned(x):
        first, second = np.split(x, 2, axis=-1)
        return x * cos + np.concatenate([-second, first], axis=-1) * sin

    scores = turned(query) @ turned(key).transpose(0, 2, 1) / np.sqrt(query.shape[-1])
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return (weights / weights.sum(-1, keepdims=True) @ value).transpose(1, 0, 2)


@pytest.mark.parametrize(("size", "spread"), [(4, 1), (16, 1), (24, 6)])
def test_attention_equals_its_twin(size, spread):
    rng = np.random.default_rng(size)
    starts = np.cumsum([0, 259, 1, 32, 129, 3])
    projected = rng.normal(0, spread, (starts[-1], 3, 2, size)).astype(np.float32)
    angles = np.arange(259)[:, None] * rng.random(size // 2)
    turns = np.stack([np.cos(angles), np.sin(angles)], axis=1).astype(np.float32)
    out = np.empty((starts[-1], 2, size), np.float32)
    rotary_attention(projected, starts, turns, out)
    expected = [attention_twin(one, turns) for one in np.split(projected, starts[1:-1])]
    np.testing.assert_allclose(out, np.concatenate(expected), atol=1e-4 * spread**2)


def plain_loop(folder, proteins):
    """transformers' own mean over the residues, for proteins given as lists of windows."""
    import torch
    from transformers import EsmModel, EsmTokenizer

    model, tokenizer = EsmModel.from_pretrained(folder), EsmTokenizer.from_pretrained(folder)

    def states(window):
        return model(**tokenizer(window, return_tensors="pt")).last_hidden_state[0, 1:-1]

    with torch.no_grad():
        return np.array([torch.cat([*map(states, one)]).mean(0).numpy() for one in proteins])


@pytest.mark.parametrize("route", ["AVX2", "AVX512", "bfloat16", "padded"])
def test_every_route_gives_the_embeddings_of_transformers(esm, monkeypatch, route):
    import torch

    from hemdag_dist.features.language_model import PackedEsm

    if route == "bfloat16" and not torch.ops.mkldnn._is_mkldnn_bf16_supported():
        pytest.skip("this processor cannot even emulate bfloat16")
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": route == "bfloat16"})
    if route.startswith("AVX"):
        monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: route)
    if route == "padded":
        monkeypatch.setattr(PackedEsm, "suits", lambda model: False)
    monkeypatch.setattr(embeddings, "_loaded", {})
    rng = np.random.default_rng(0)
    lengths = [1], [300], [37], [1022], [512, 511]
    proteins = [[random_protein(rng, n) for n in one] for one in lengths] + [["MXUBZOXK"]]
    found = find_embedding_model(str(esm)).embed([*map("".join, proteins[:-1]), "MXUBZOJK"])
    tolerance = 0.05 if route == "bfloat16" else 1e-4
    np.testing.assert_allclose(found, plain_loop(esm, proteins), atol=tolerance)


@pytest.fixture
def proteins(tmp_path):
    rng = np.random.default_rng(1)
    records = {f"P{number}": random_protein(rng, 20 + number) for number in range(7)}
    records["twin"] = records["P0"]
    return write_fasta(tmp_path / "proteins.faa", records), records


def test_an_interrupted_run_embeds_each_sequence_once(esm, proteins, tmp_path, monkeypatch):
    from hemdag_dist.features.language_model import LanguageModel

    (fasta, records), seen, original = proteins, [], LanguageModel.mean_states

    def failing_once(self, sequences):
        if len(seen) == 4 and not (tmp_path / "failed").exists():
            (tmp_path / "failed").touch()
            raise KeyboardInterrupt
        seen.extend(sequences)
        return original(self, sequences)

    monkeypatch.setattr(LanguageModel, "mean_states", failing_once)
    monkeypatch.setattr(embeddings, "_loaded", {})
    monkeypatch.setattr(embed, "block_size", lambda _: 2)
    command = "embed", fasta, "-o", tmp_path / "e.zarr", "--embedding", esm, "--threads", 1
    hemdag(*command, status=130)
    assert "of 4 blocks were there" in hemdag(*command).stderr
    assert sorted(seen) == sorted(set(records.values()))
    model, store = open_embeddings(str(tmp_path / "e.zarr"))
    assert (model.name, list(store.proteins)) == (str(esm), list(records))
    # To the last bit, whatever else is in a batch.
    assert np.array_equal(store.read(range(8)), original(model.load(), list(records.values())))


def test_a_table_of_embeddings(esm, proteins, tmp_path):
    fasta, records = proteins
    shown = hemdag("embed", fasta, "-o", tmp_path / "e.tsv", "--embedding", esm, "--json").stdout
    assert json.loads(shown)["features"] == 24
    table = pd.read_csv(tmp_path / "e.tsv", sep="\t", index_col=0)
    expected = find_embedding_model(str(esm)).embed(list(records.values()))
    assert list(table.index) == list(records)
    np.testing.assert_allclose(table, expected, atol=1e-5)
    piped = hemdag("embed", fasta, "-o", "-", "--embedding", esm).stdout
    assert piped == (tmp_path / "e.tsv").read_text()
    for name in ("e.h5", "e.gaf"):
        assert "end in .zarr, .tsv, .csv or .parquet" in refusal("embed", fasta, "-o", name)


def test_a_folder_that_is_no_whole_model_is_refused(esm, proteins, tmp_path):
    command = "embed", proteins[0], "-o", tmp_path / "e.zarr", "--embedding"
    assert "is not a folder" in refusal(*command, tmp_path / "absent")
    assert "is not a folder with a config.json" in refusal(*command, tmp_path)
    assert "is for `hemdag train`" in refusal(*command, "none")
    shutil.copy(esm / "config.json", tmp_path)
    assert "cannot be loaded" in refusal(*command, tmp_path)
    config = shutil.copytree(esm, tmp_path / "deeper") / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"num_hidden_layers": 3}))
    assert "it lacks the weights encoder.layer.2" in refusal(*command, config.parent)


def test_without_the_extra(proteins, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    message = refusal("embed", proteins[0], "-o", tmp_path / "e.zarr")
    assert "pip install '.[embedding]'" in message
    assert not (tmp_path / "e.zarr").exists()


def test_the_process_prints_nothing_at_exit(esm, proteins, tmp_path):
    arguments = "embed", proteins[0], "-o", tmp_path / "e.tsv", "--embedding", esm
    command = [sys.executable, "-m", "hemdag_dist", *arguments]
    assert (
        "leaked" not in subprocess.run(command, capture_output=True, text=True, check=True).stderr
    )


FROZEN = DATA / "frozen" / "embeddings-1"
GENOME = {"TAG_1": "MKVLAAGIEDE", "TAG_2": "MSTNPKPQRKF", "TAG_3": "MEEPQSDPSVE"}


class LengthModel:
    """Stands in for a language model, and needs no torch."""

    record = EmbeddingModel("length", "1", "0" * 64, 1)

    def embed(self, sequences):
        return np.array([[len(sequence)] for sequence in sequences], np.float32)


@pytest.fixture
def genome_store(tmp_path, monkeypatch):
    monkeypatch.setattr(embeddings, "_load", lambda *_: (LengthModel.record, LengthModel()))
    monkeypatch.setattr(embeddings, "_DIGEST_BLOCK_ROWS", 2)
    hemdag("embed", write_fasta(tmp_path / "genome.faa", GENOME), "-o", tmp_path / "e.zarr")
    return tmp_path / "e.zarr"


def check_records(store_path, records, directory):
    with open_fasta([str(write_fasta(directory / "query.faa", records))]) as fasta:
        check_origin(open_embeddings(str(store_path))[1], fasta)


@pytest.mark.parametrize(
    "records",
    [
        {"TAG_3": GENOME["TAG_3"], "TAG_1": GENOME["TAG_1"]},
        {"TAG_0": "MDDDIAALVVD", **GENOME},
        {f"{protein} OX=562": f"{sequence.lower()}*" for protein, sequence in GENOME.items()},
    ],
    ids=["subset", "superset", "other formatting and taxa"],
)
def test_a_store_is_refused_only_for_an_id_with_another_sequence(genome_store, tmp_path, records):
    changed = {
        header: f"W{sequence}" if "TAG_3" in header else sequence
        for header, sequence in records.items()
    }
    for store_path in (genome_store, FROZEN / "with-digests.zarr"):
        check_records(store_path, records, tmp_path)
        with pytest.raises(InputError, match=r"for 1 of their \d shared ids: TAG_3\. Run"):
            check_records(store_path, changed, tmp_path)


def test_a_store_without_digests_fits_only_its_own_records(tmp_path):
    check_records(FROZEN / "release-0.1.zarr", GENOME, tmp_path)
    with pytest.raises(InputError, match="has no sequence digests"):
        check_records(FROZEN / "release-0.1.zarr", {"TAG_1": GENOME["TAG_1"]}, tmp_path)


def test_digests_are_a_documented_part_of_the_store(genome_store, tmp_path):
    expected = [
        int(hashlib.sha256(sequence.encode()).hexdigest()[:16], 16) for sequence in GENOME.values()
    ]
    digests = xarray.open_zarr(genome_store).sequence_digest
    assert (digests.dims, digests.values.tolist()) == (("protein",), expected)
    hemdag("embed", tmp_path / "genome.faa", "-o", genome_store, "--force")
    (genome_store / "sequence_digest/c/0").unlink()
    with pytest.raises(InputError, match="sequence_digest"):
        check_records(genome_store, {"TAG_1": GENOME["TAG_1"]}, tmp_path)
    assert "sequence_digest" in hemdag("inspect", genome_store, "--verify", status=2).output
