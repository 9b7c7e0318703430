import gzip
import pickle
import shutil

import numpy as np
import pytest

from hemdag_dist.errors import InputError
from hemdag_dist.io.fasta import is_fasta, open_fasta
from tests.support import DATA

CLEAN = """\
>sp|P04637|P53_HUMAN Cellular tumor antigen p53 OS=Homo sapiens OX=9606 GN=TP53
MEEPQSDPSVXUBEPPLSQ
>NP_414543.1 fused aspartate kinase [Escherichia coli]
MRVLKFGGTS
>UniRef90_Q8WZ42 Titin n=5 Tax=Mus musculus TaxID=10090
GATC
"""
SAVED_AS = {
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last newline": CLEAN.strip(),
    "wrapped": CLEAN.replace("MEEPQ", "MEE\nPQ\n"),
    "in tens": CLEAN.replace("MEEPQSDPSV", "  MEEPQSDPSV "),
    "lower case": CLEAN.replace("MRVLKF", "mrvlkf"),
    "stops": CLEAN.replace("GGTS", "GGTS*").replace("PLSQ", "PLSQ\n."),
    "inner stop": CLEAN.replace("VXU", "V*U"),
    "aligned": CLEAN.replace("MRVL", "--MR-VL"),
    "blank lines and comments": "# made today\n\n" + CLEAN.replace("\n>", "\n\n;note\n> "),
    "joined with marks": CLEAN.replace(">", "\ufeff>"),
}


def read(*paths):
    with open_fasta([str(path) for path in paths]) as fasta:
        sequences = fasta.residues.read(range(len(fasta.proteins)))
        return fasta.proteins, fasta.taxa.tolist(), sequences, fasta.digest


def saved(tmp_path, text, name="proteins.txt"):
    (path := tmp_path / name).write_bytes(text.encode())
    return path


def test_ids_taxa_and_sequences(tmp_path):
    assert read(saved(tmp_path, CLEAN))[:3] == (
        ["sp|P04637|P53_HUMAN", "NP_414543.1", "UniRef90_Q8WZ42"],
        [9606, 0, 10090],
        ["MEEPQSDPSVXUBEPPLSQ", "MRVLKFGGTS", "GATC"],
    )


@pytest.mark.parametrize("form", SAVED_AS)
def test_every_form_reads_the_same(tmp_path, form):
    path = saved(tmp_path, SAVED_AS[form], "other.txt")
    assert is_fasta(str(path))
    assert read(path) == read(saved(tmp_path, CLEAN))


def test_packed_and_split_files(tmp_path):
    first, rest = CLEAN.split(">NP")
    (packed := tmp_path / "rest.gz").write_bytes(gzip.compress(f">NP{rest}".encode()))
    assert read(saved(tmp_path, first, "first"), packed) == read(saved(tmp_path, CLEAN))


def test_a_folder_or_an_archive_stands_for_its_files(tmp_path):
    (folder := tmp_path / "proteomes").mkdir()
    first, rest = CLEAN.split(">NP")
    saved(folder, first, "first")
    saved(folder, f">NP{rest}", "rest")
    for path in (str(folder), shutil.make_archive(folder, "zip", folder)):
        assert is_fasta(path)
        assert read(path) == read(saved(tmp_path, CLEAN))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (">a x\nMK\n>b\nMK\n>a y\nMR\n", "line 5: the id a is on line 1 too"),
        (">a\n>b\n*\n", "holds no sequences"),
        (f">a\nMK\n>b,{'mkvlw' * 9}\n", "line 3: the sequence is on the header line"),
        (">a\nMK\nKilled\nMK\n", "line 3: .*'Killed'"),
        (">a\nConnection reset\nMK\n", "line 2: .*'Connection reset'"),
        (">a\nMK\nconnection refused\n", "line 3: .*'connection refused'"),
        (">a\nMK\nNO SPACE LEFT\n", "line 3: .*groups of equal length"),
        (">a\nMK\n>\nMK\n", "line 3: the header has no id"),
        (">a\nMK\n>b\natggcgtacgttagcnnnatcgatcga\n", "line 3: b looks like DNA"),
        (">a\nMK\n>b\nAUGGCGUACGUUAGCRYAUCGAUCGA\n", "line 3: b looks like DNA"),
        (">a\nACGT\n>b\nTTAG\n", "line 1: a looks like DNA"),
        (">a\nMK\nMK>b\nMK\n", "line 3: '>' is no amino acid. Start each header on a new line"),
        (">a\n1 MKV\n", "line 2: '1' is no amino acid"),
        ("MKV\n>a\nMK\n", "line 1: FASTA starts with '>'"),
        ("# nothing\n", "holds no sequences"),
        ("", "is empty"),
    ],
)
def test_faults_are_named_with_their_line(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read(saved(tmp_path, text))


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("header_sequence.faa", "line 1: the sequence is on the header line"),
        ("log_line.faa", "line 3: .*'Connection reset by peer'"),
        ("log_line_with_code.faa", r"line 3: .*'Read timed out \(110\)'"),
    ],
)
def test_damaged_files_are_refused(name, message):
    with pytest.raises(InputError, match=message):
        read(DATA / "cases" / name)


@pytest.mark.parametrize(
    ("name", "proteins", "counts"),
    [
        ("empty_record.faa", ["g1.t1", "g3.t1", "g5.t1"], {"without_residues": 2}),
        ("repeated_ids.faa", [f"WP_90000000{n}.1" for n in (1, 2, 3)], {"repeated_records": 1}),
    ],
)
def test_skipped_records_are_counted(name, proteins, counts):
    with open_fasta([str(DATA / "cases" / name)]) as fasta:
        assert fasta.proteins == proteins
        assert fasta.summary().items() > counts.items()


def test_skipped_records_change_nothing_else(tmp_path):
    text = ">e\nSequence unavailable\n" + CLEAN + CLEAN
    assert read(saved(tmp_path, text, "other")) == read(saved(tmp_path, CLEAN))


def test_a_protein_in_two_taxa_has_neither(tmp_path):
    assert read(saved(tmp_path, ">a OX=562\nMK\n>a OX=9606\nMK\n>a OX=562\nMK\n"))[1] == [0]


def test_repetitive_proteins_are_not_dna(tmp_path):
    silk, prion = "M" + "GAGAGA" * 20 + "S", "M" + "NNNNTN" * 20
    assert read(saved(tmp_path, f">a\n{silk}\n>b\n{prion}\n"))[2] == [silk, prion]


def test_tables_are_not_fasta(tmp_path):
    assert not is_fasta(str(saved(tmp_path, "protein\t>5kDa\nP1\t1\n")))
    assert not is_fasta(str(tmp_path))


def test_workers_get_no_residues_but_their_own(tmp_path):
    path = saved(tmp_path, f">a\nMK\n>titin\n{'MTTQAPKFE' * 4000}\n>c\nMW\n")
    with open_fasta([str(path)]) as fasta:
        part = fasta.take(np.array([0, 2]))
        assert (part.proteins, part.residues.read(range(2))) == (["a", "c"], ["MK", "MW"])
        assert len(pickle.dumps(fasta.residues)) < 1000
        assert fasta.summary() == {"proteins": 3, "residues": 36_004}
