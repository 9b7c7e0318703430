import csv
import gzip
import json
import os
import shutil
import zipfile
from pathlib import Path

import pytest

from hemdag_dist.io.source import input_name
from hemdag_dist.workflows import each
from tests.support import DATA, hemdag, refusal
from tests.toy import BIND, CAT, CELL, NUCLEUS, PROT, ROOT, read_long, write


@pytest.fixture
def genomes(tmp_path, go, monkeypatch):
    """Two genomes that share a locus tag, and the command for them."""
    monkeypatch.chdir(tmp_path)
    (folder := tmp_path / "in").mkdir()
    write(folder, "a.1.tsv", f"L1\t{PROT}\t0.75\nL2\t{NUCLEUS}\t0.5\n")
    write(folder, "b.tsv.gz", gzip.compress(f"L1\t{CAT}\t0.5\nL1\t{NUCLEUS}\t0.5\n".encode()))
    return "correct", "in", "--each", "--ontology", go, "--method", "max"


def statuses(*command, status=0):
    rows = json.loads(hemdag(*command, "--json", status=status).stdout)["genomes"]
    return {row["name"]: row["status"] for row in rows}


@pytest.mark.parametrize(
    ("path", "name"),
    [
        ("in/GCF_000005845.2.tsv.gz", "GCF_000005845.2"),
        ("GCF_000005845.2", "GCF_000005845.2"),
        ("E.coli.K12.csv", "E.coli.K12"),
        ("s3://bucket/a.zarr/", "a"),
        ("https://host/a.TSV.XZ?key=1", "a"),
    ],
)
def test_names(path, name):
    assert input_name(path) == name


def test_shared_locus_tags_never_merge(genomes):
    shown = hemdag(*genomes, "-o", "out/{name}.tsv").stdout
    assert {term for gene, term in read_long("out/a.1.tsv") if gene == "L1"} == {ROOT, BIND, PROT}
    assert {term for _, term in read_long("out/b.tsv")} == {ROOT, CAT, CELL, NUCLEUS}
    assert shown.splitlines()[1].split() == ["a.1", "written", "2", "0", "5"]


@pytest.mark.parametrize("ending", ["tsv", "zarr"])
def test_a_bad_file_is_named_and_a_rerun_does_what_is_missing(tmp_path, genomes, ending):
    command = (*genomes, "-o", f"out/{{name}}.{ending}", "--summary", "summary.csv")
    write(tmp_path / "in", "a0.tsv", f"L1\t{PROT}\t7\n")
    assert "in/a0.tsv failed" in refusal(*command)
    rows = list(csv.DictReader((tmp_path / "summary.csv").read_text().splitlines()))
    found = [(row["name"], row["status"], row["proteins"], bool(row["error"])) for row in rows]
    expected = [("a.1", "written", "2", False), ("a0", "failed", "", True)]
    assert found == [*expected, ("b", "written", "1", False)]

    write(tmp_path / "in", "a0.tsv", f"L1\t{PROT}\t0.7\n")
    written = os.stat(f"out/b.{ending}").st_mtime_ns
    assert statuses(*command, "--threads", 1) == {"a.1": "kept", "a0": "written", "b": "kept"}
    assert os.stat(f"out/b.{ending}").st_mtime_ns == written
    rows = csv.DictReader((tmp_path / "summary.csv").read_text().splitlines())
    assert [row["proteins"] for row in rows] == ["2", "1", "1"]


def test_an_output_that_is_out_of_date_is_not_taken_for_done(tmp_path, genomes):
    command = (*genomes, "-o", "out/{name}.tsv")
    hemdag(*command)
    assert "other options" in refusal(*command, "--min-score", 0)
    write(tmp_path / "in", "a.1.tsv", f"L9\t{ROOT}\t1\n")
    assert statuses(*command, status=2) == {"a.1": "failed", "b": "kept"}
    os.remove("out/a.1.tsv")
    write(tmp_path / "out", "b.tsv", "L1")
    assert "out/b.tsv has changed" in refusal(*command)
    assert read_long("out/a.1.tsv") == {("L9", ROOT): 1}
    assert statuses(*command, "--force") == {"a.1": "written", "b": "written"}


def test_a_missing_side_file_is_made_again(genomes):
    command = (*genomes, "--to", "term2gene", "--min-score", 0.5, "-o", "{name}.tsv")
    hemdag(*command)
    os.remove("b.term2name.tsv")
    assert statuses(*command) == {"a.1": "kept", "b": "written"}


def test_a_receipt_gives_no_right_to_the_users_files(tmp_path, genomes):
    hemdag(*genomes, "-o", "{name}.tsv")
    for name in ("a.1.tsv", "b.tsv"):
        os.remove(name)
    mine = write(tmp_path, "b.term2name.tsv", "mine")
    command = (*genomes, "--to", "term2gene", "--min-score", 0.5, "-o", "{name}.tsv")
    assert statuses(*command, status=2) == {"a.1": "written", "b": "failed"}
    assert mine.read_text() == "mine"


def test_a_folder_of_annotations_counts_by_its_content(tmp_path, genomes):
    for name in ("a.1", "b"):
        (known := tmp_path / "known" / name).mkdir(parents=True)
        write(known, "k.tsv", f"L1\t{BIND}\n")
    hemdag(*(command := (*genomes, "--known", "known/{name}", "-o", "{name}.tsv")))
    write(known, "k.tsv", f"L1\t{CAT}\n")
    assert "other options" in refusal(*command)


@pytest.mark.parametrize("receipt", ["receipt-1", "receipt-2"])
def test_an_output_of_another_release_is_made_again(tmp_path, monkeypatch, receipt):
    monkeypatch.chdir(shutil.copytree(DATA / "frozen" / receipt, tmp_path / "copy"))
    monkeypatch.setattr(each, "__version__", "999")
    command = ("correct", "a.tsv", "--each", "--ontology", "edges.tsv", "--top", 2)
    command += ("-o", "{name}.out.tsv")
    expected = Path("a.out.tsv").read_text()
    Path("a.out.tsv").write_text("edited")
    assert "has changed" in refusal(*command)
    Path("a.out.tsv").write_text(expected)
    assert [statuses(*command)["a"] for _ in range(2)] == ["written", "kept"]
    assert Path("a.out.tsv").read_text() == expected


def test_a_store_of_another_release_is_made_again(genomes, monkeypatch):
    hemdag(*(command := (*genomes, "-o", "{name}.zarr")))
    monkeypatch.setattr(each, "__version__", "999")
    assert statuses(*command) == {"a.1": "written", "b": "written"}


def test_a_flag_at_its_default_changes_no_receipt(genomes):
    hemdag(*(command := (*genomes, "-o", "{name}.tsv")))
    assert statuses(*command, "--missing", "fill") == {"a.1": "kept", "b": "kept"}


def test_a_summary_replaces_only_the_same_runs_summary(tmp_path, genomes):
    command = (*genomes, "--summary", "summary.tsv", "-o")
    summary = write(tmp_path, "summary.tsv", "name\tstatus\tnote\nstrain 1\tsequenced\tmine\n")
    assert "--force" in refusal(*command, "out/{name}.tsv")
    assert "mine" in summary.read_text()
    hemdag(*command, "out/{name}.tsv", "--force")
    hemdag(*command, "out/{name}.tsv")
    assert "--force" in refusal(*command, "other/{name}.tsv")
    summary.write_text(summary.read_text() + "my note\n")
    assert "--force" in refusal(*command, "out/{name}.tsv")


@pytest.mark.parametrize(
    "options",
    [
        ("--known", "k/{name}.tsv", "--summary", "k/b.tsv", "-o", "out/{name}.tsv"),
        ("--exclude-terms", "k/b.tsv", "--summary", "k/b.tsv", "-o", "out/{name}.tsv"),
        ("--term-weights", "k/b.tsv", "--summary", "./k/b.tsv", "-o", "out/{name}.tsv"),
        ("--taxon-map", "k/b.tsv", "-o", "k/{name}.tsv"),
        ("--known", "k/{name}.tsv", "--dropped-ids", "k/{name}.tsv", "-o", "out/{name}.tsv"),
    ],
)
def test_no_output_replaces_an_input_even_with_force(tmp_path, genomes, options):
    (tmp_path / "k").mkdir()
    path = write(tmp_path / "k", "b.tsv", f"L1\t{BIND}\n")
    assert "input" in refusal(*genomes, *options, "--force")
    assert path.read_text() == f"L1\t{BIND}\n"


@pytest.mark.parametrize("path", ["a.txt", "{folder}/a.txt"])
@pytest.mark.parametrize("flag", ["--known", "--gff", "--id-map"])
def test_a_file_of_protein_ids_serves_one_genome(genomes, flag, path):
    message = refusal(*genomes, flag, path, "--min-score", 0.5, "-o", "out/{name}.gff3")
    assert f"{flag} " in message
    assert "own file with {name}" in message


@pytest.mark.parametrize("inputs", [["in"], ["in/b.tsv.gz"]])
def test_a_genome_does_not_take_the_taxon_of_a_shared_directory(tmp_path, go, genomes, inputs):
    taxa = write(tmp_path, "taxa.tsv", "in\t9606\na.1\t9606\ngenome_b\t562\n")
    options = ("--each", "--ontology", go, "--taxon-map", taxa, "-o", "out/{name}.tsv")
    assert "taxon" in refusal("correct", *inputs, *options)
    assert not (tmp_path / "out" / "b.tsv").exists()
    assert (tmp_path / "out" / "a.1.tsv").exists() == (inputs == ["in"])


@pytest.mark.parametrize("command", ["correct", "convert"])
def test_a_genomes_own_directory_gives_its_taxon(tmp_path, go, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    for name in ("coli", "novel"):
        (tmp_path / name).mkdir()
        write(tmp_path / name, "x.tsv", f"L1\t{NUCLEUS}\t1\nL1\t{CAT}\t1\n")
    write(tmp_path, "taxa.tsv", "coli\t562\nnovel\t3133091\n")
    options = ("--each", "--ontology", go, "--taxon-map", "taxa.tsv", "-o", "{folder}.tsv")
    assert "novel/x: 1 taxon ids" in hemdag(command, "coli", "novel", *options).stderr
    assert ("L1", NUCLEUS) not in read_long("coli.tsv")
    assert ("L1", NUCLEUS) in read_long("novel.tsv")


def test_an_error_of_all_genomes_is_spelt_out_once(genomes):
    shown = refusal(*genomes, "--taxon", "Bactera", "-o", "{name}.tsv")
    assert shown.count("The nearest is Bacteria") == 1
    assert "in/b.tsv.gz failed: as in/a.1.tsv did" in shown


def test_a_table_gives_each_genome_its_taxon(tmp_path, genomes):
    taxa = write(tmp_path, "taxa.csv", "genome,taxon\na.1,9606\n")
    command = (*genomes, "--taxon-map", taxa, "--min-score", 0.5, "-o", "{name}.gaf")
    assert "no taxon for b" in refusal(*command)
    taxa.write_text("genome,taxon\na.1,9606\nb.tsv.gz,Bacteria\n")
    assert statuses(*command) == {"a.1": "kept", "b": "written"}
    for name, taxon, has_nucleus in [("a.1", 9606, True), ("b", 2, False)]:
        text = (tmp_path / f"{name}.gaf").read_text()
        assert f"\ttaxon:{taxon}\t" in text
        assert (NUCLEUS in text) == has_nucleus


@pytest.mark.parametrize(
    "where", ["--threads", pytest.param("--workers", marks=pytest.mark.cluster)]
)
def test_each_genome_has_its_own_gff3(tmp_path, genomes, where):
    feature = "c\tx\tCDS\t1\t9\t.\t+\t0\tID=L1"
    for name in ("a.1", "b"):
        write(tmp_path, f"{name}.gff", f"#{name}\n{feature}\n")
    options = ("--gff", "{name}.gff", "--min-score", "MF=0.5,CC=1", "--most-specific")
    done = hemdag(*genomes, *options, where, 2, "-o", "out/{name}.gff3")
    assert "a.1: 1 protein ids match no feature" in done.stderr
    for name, term in [("a.1", PROT), ("b", CAT)]:
        expected = f"#{name}\n{feature};Ontology_term={term}\n"
        assert (tmp_path / "out" / f"{name}.gff3").read_text() == expected


def test_inputs_of_one_name_go_by_their_folders(tmp_path, genomes):
    (tmp_path / "other").mkdir()
    write(tmp_path / "other", "b.tsv", f"L1\t{BIND}\t1\n")
    command = ("convert", "in/b.tsv.gz", "other", "--each", "-o")
    assert "{folder}" in refusal(*command, "out/{name}.tsv")
    rows = json.loads(hemdag(*command, "out/{folder}.tsv", "--json").stdout)["genomes"]
    assert [row["name"] for row in rows] == ["in/b", "other/b"]
    assert read_long("out/other.tsv") == {("L1", BIND): 1}


@pytest.mark.parametrize(
    ("command", "names", "options"),
    [("correct", ("", ""), ("--merge",)), ("combine", ("x=", ""), ("--weights", "3,1"))],
)
def test_patterns_give_a_genome_several_inputs(tmp_path, go, monkeypatch, command, names, options):
    monkeypatch.chdir(tmp_path)
    for name, score in [("a", 0.5), ("b[1]", 0.25), ("c", 1), (".hidden", 1)]:
        (tmp_path / name).mkdir()
        write(tmp_path / name, f"{name}.tsv", f"L1\t{PROT}\t{score}\n")
        write(tmp_path, f"y_{name}.tsv", f"L1\t{CAT}\t{score}\n")
    os.remove("c/c.tsv")
    patterns = [names[0] + "{name}/{name}.tsv", names[1] + "y_{name}.tsv"]
    shared = ("--ontology", go, *options)
    each = (command, *patterns, *shared, "--each", "-o", "out/{name}.tsv")
    assert statuses(*each, status=2) == {"a": "written", "b[1]": "written", "c": "failed"}
    assert "c/c.tsv does not exist" in refusal(*each)
    alone = hemdag(command, *(one.format(name="b[1]") for one in patterns), *shared, "-o", "-")
    assert (tmp_path / "out" / "b[1].tsv").read_text() == alone.stdout


def test_an_archive_of_genomes_is_not_merged(genomes):
    with zipfile.ZipFile("in/all.zip", "w") as archive:
        archive.write("in/a.1.tsv")
        archive.write("in/b.tsv.gz")
    assert "Unpack it" in refusal(*genomes, "-o", "out/{name}.tsv")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (("-o", "out/all.tsv"), "needs {name}"),
        (("-o", "in/{name}.tsv", "--force"), "is an input"),
        (("-o", "out/{name}.gmt"), "needs a threshold"),
        (("-o", "out/{name}.tsv", "--summary", "-"), "needs a file's name"),
        (("-o", "out/{name}.tsv", "--dropped-ids", "ids.tsv"), "--dropped-ids needs {name}"),
        (("-o", "out/{name}.tsv", "--summary", "in/a.1.tsv"), "the input"),
    ],
)
def test_what_is_wrong_for_all_is_said_once(tmp_path, genomes, options, cause):
    assert refusal(*genomes, *options).count(cause) == 1
    assert not (tmp_path / "out").exists()
