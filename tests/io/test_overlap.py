"""Inputs that score a protein in the same namespace need --merge."""

import shutil

import numpy as np
import pandas as pd
import pytest

import hemdag_dist as hd
from hemdag_dist.errors import InputError
from hemdag_dist.io.batches import CellBatch
from hemdag_dist.io.importing import Numbering
from hemdag_dist.io.ontologies import read_ontology
from hemdag_dist.io.overlap import OverlapChecker
from hemdag_dist.io.readers import long
from tests.support import DATA, hemdag, refusal
from tests.toy import BIND, CAT, NUCLEUS, OLD_PROT, PROT, TOO_NEW, converted, write

GENOMES = DATA / "cases" / "genomes"


@pytest.fixture
def genomes(tmp_path):
    """A directory of two files with the same protein and different MF terms."""
    (directory := tmp_path / "genomes").mkdir()
    write(directory, "a.tsv", f"P0\t{BIND}\t0.5\nP1\t{BIND}\t0.25\n")
    write(directory, "b.tsv", f"P1\t{CAT}\t0.75\nP2\t{CAT}\t0.5\n")
    return directory


def test_the_message_names_the_files_the_protein_and_the_options(tmp_path):
    message = refusal("convert", *sorted(GENOMES.iterdir()), "-o", tmp_path / "out.tsv")
    expected = "genomeA.tsv", "genomeB.tsv", "contig_1_1", "--each", "hemdag combine", "--merge"
    assert [word for word in expected if word not in message] == []
    assert not (tmp_path / "out.tsv").exists()


@pytest.mark.parametrize("command", ["correct", "convert", "combine", "check", "evaluate"])
def test_every_command_refuses_a_directory_without_merge(tmp_path, go, genomes, command):
    arguments = [command, genomes, "--ontology", go]
    if command == "evaluate":
        arguments += ["--truth", write(tmp_path, "truth.tsv", f"P1\t{CAT}\n")]
    elif command != "check":
        arguments += ["-o", tmp_path / "out.tsv"]
    assert "both score the protein P1 in molecular_function" in refusal(*arguments)
    hemdag(*arguments, "--merge")


def test_archives_stores_and_named_sources(tmp_path, go, genomes):
    first, second = sorted(genomes.iterdir())
    hemdag("convert", first, "-o", store := tmp_path / "a.zarr")
    archive = shutil.make_archive(genomes, "zip", genomes)
    options = "--ontology", go, "-o", tmp_path / "out.tsv"
    for inputs in ([archive], [store, second], [first, first], [f"x={first}", f"x={second}"]):
        command = "combine" if "=" in str(inputs[0]) else "correct"
        assert "both score" in refusal(command, *inputs, *options)
    hemdag("combine", first, second, *options)
    assert converted(tmp_path, archive, "--merge") == converted(tmp_path, store, second, "--merge")


@pytest.mark.parametrize("has_ontology", [True, False])
@pytest.mark.parametrize(
    "second",
    [
        f"P1\t{NUCLEUS}\t0.5\nP1\t{TOO_NEW}\t0.5\n",
        f"P2\t{BIND}\t0.5\n",
        f"P2\t{BIND}\t0.5\nP1\t{NUCLEUS}\t0.5\n",
        f"id\t{PROT}\t{NUCLEUS}\nP1\tNA\t0.5\nP2\t0.5\t0.5\n",
    ],
    ids=["namespace", "protein", "both", "wide"],
)
def test_other_namespaces_and_proteins_need_no_flag(tmp_path, go, second, has_ontology):
    paths = write(tmp_path, "a", f"P1\t{BIND}\t0.25\n"), write(tmp_path, "b", second)
    options = ["--ontology", go] * has_ontology
    expected = converted(tmp_path, paths[0], *options) | converted(tmp_path, paths[1], *options)
    assert converted(tmp_path, *paths, *options) == expected


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("P1\tHP:0000001\n", "P1\tHP:0000002\n"),
        (f"P1\t{BIND}\n", f"P1\t{TOO_NEW}\n"),
        (f"P12345\t{BIND}\n", f"sp|P12345|A\t{OLD_PROT}\n"),
    ],
)
def test_unknown_namespaces_and_other_spellings_overlap(tmp_path, first, second):
    paths = write(tmp_path, "a", first), write(tmp_path, "b", second)
    assert "both score" in refusal("convert", *paths, "-o", tmp_path / "out.tsv")


@pytest.mark.parametrize("by_line", [False, True])
@pytest.mark.parametrize("column", ["method", "genome"])
def test_one_table_of_several_predictors_or_genomes(tmp_path, monkeypatch, column, by_line):
    monkeypatch.setattr(long, "PIECE_BYTES", 4096)
    if by_line:
        monkeypatch.setattr(long._ArrowReader, "_parse", lambda *_: None)
    text = f"{column}\tgene\tGO\tscore\n" + "".join(f"a\tP{n}\t{BIND}\t0.5\n" for n in range(600))
    assert len(converted(tmp_path, write(tmp_path, "in", f"{text}b\tQ1\t{CAT}\t1\n"))) == 601
    path = write(tmp_path, "in", f"{text}b\tP1\t{BIND}\t1\n")
    message = refusal("convert", path, "-o", tmp_path / "out.tsv")
    assert f"P1 has rows with 'a' and 'b' in the column {column}" in message
    assert converted(tmp_path, path, "--merge")["P1", BIND] == 1


def test_reports_and_annotations(tmp_path, go, genomes):
    report = "report", *genomes.iterdir(), "--ontology", go, "-o", tmp_path / "out.html"
    assert "both score" in refusal(*report)
    labels = write(genomes, "a.tsv", f"P1\t{BIND}\n"), write(genomes, "b.tsv", f"P1\t{CAT}\n")
    options = labels[0].parent, "--annotations", "--ontology", go
    assert "both score" in refusal("convert", *options, "-o", tmp_path / "out.tsv")
    assert {("P1", BIND), ("P1", CAT)} < set(converted(tmp_path, *options, "--merge"))


@pytest.mark.parametrize("function", [hd.read_scores, hd.correct, hd.check])
def test_the_python_keyword(go, genomes, function):
    with pytest.raises(hd.InputError, match="give merge=True"):
        function(genomes, go)
    assert len(function(genomes, go, merge=True)) >= 3


def test_the_config_key(tmp_path, go, genomes):
    config = f'output = "out"\n[correction]\n[data]\nontology = "{go}"\nscores = "genomes"\n'
    assert "merge in [data]" in refusal("run", write(tmp_path, "run.toml", config))
    hemdag("run", write(tmp_path, "run.toml", config + "merge = true\n"))


def test_a_parquet_table_of_several_predictors(tmp_path):
    frame = pd.DataFrame({"gene": "P1", "go": BIND, "score": [0.5, 1], "model": ["a", "b"]})
    frame.to_parquet(path := tmp_path / "in.parquet")
    assert "in the column model" in refusal("convert", path, "-o", tmp_path / "out.tsv")


def test_a_submission_of_several_models(tmp_path):
    text = f"AUTHOR T\nMODEL 1\nP1\t{BIND}\t0.25\nMODEL 2\nP1\t{BIND}\t0.50\nEND\n"
    path = write(tmp_path, "in", text)
    assert "has MODEL 1 and 2" in refusal("convert", path, "-o", tmp_path / "out.tsv")
    assert converted(tmp_path, path, "--merge") == {("P1", BIND): 0.5}


@pytest.mark.parametrize("seed", range(20))
def test_the_checker_agrees_with_sets_of_pairs(go, seed):
    rng, dag = np.random.default_rng(seed), read_ontology(str(go))
    checker, proteins, terms = OverlapChecker(dag, list("abcd")), Numbering(), Numbering()
    owners = {}
    for input_index in np.repeat(range(4), 2).tolist():
        ids = [f"P{number}" for number in rng.integers(0, 60, 3)]
        columns = rng.choice(dag.terms, 3, replace=False).tolist()
        batch = CellBatch(ids, columns, np.arange(3), np.arange(3), np.ones(3))
        arguments = input_index, batch, proteins.of(ids), terms.of(columns)
        pairs = zip(ids, (dag.namespaces[dag.index[term]] for term in columns), strict=True)
        if any(owners.setdefault(pair, input_index) != input_index for pair in pairs):
            with pytest.raises(InputError, match="both score"):
                checker.add_batch(*arguments)
            return
        checker.add_batch(*arguments)
