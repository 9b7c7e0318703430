"""Every way to write the same four scores reads as those four scores."""

import gzip
import json
import sys
import zipfile
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import rdata
from scipy import sparse

from hemdag_dist.io.readers import long
from tests.support import DATA, refusal
from tests.toy import BIND, LONG, PROT, SCORES, converted, write

ROWS = [(protein, term, score) for (protein, term), score in SCORES.items()]
MATRIX = np.array([[0.25, 0.75], [0.5, 0.125]])
FRAME = pd.DataFrame(MATRIX, index=["P1", "P2"], columns=[BIND, PROT])
WIDE = "P1\t0.25\t0.75\nP2\t0.5\t0.125\n"


def lines(form):
    return "".join(form.format(p=p, t=t, s=s, n=t[3:]) + "\n" for p, t, s in ROWS)


TEXTS = {
    "plain": LONG,
    "header": "protein\tterm\tscore\n" + LONG,
    "title and blank rows": "My results\n\nGene\tGO\tScore\n\n" + LONG.replace("\n", "\n\t\t\n"),
    "comments": "# made today\n" + LONG + "# the end\n",
    "crlf and bom": "\ufeff" + LONG.replace("\n", "\r\n"),
    "old mac": LONG.replace("\n", "\r"),
    "commas": LONG.replace("\t", ","),
    "spaces": LONG.replace("\t", "   "),
    "padded": lines(" {p} , {t} , {s}"),
    "decimal commas": LONG.replace("\t", ";").replace(".", ","),
    "quoted": lines('"{p}","{t}","{s}"'),
    "other order": "score,go_id,name,protein\n" + lines("{s},{t},a name,{p}"),
    "R row names": "protein term score\n" + lines('"9" "{p}" "{t}" {s}'),
    "joined files": "protein\tterm\tscore\n" + LONG + "protein\tterm\tscore\n" + LONG,
    "unscored": LONG + f"P1\t{BIND}\tNA\n",
    "cafa3": "AUTHOR Team\nMODEL 1\nKEYWORDS orthologs.\nACCURACY 1 PR=0.8; RC=0.3\n"
    + lines("{p} {t} {s}")
    + "END\n",
    "cafa6": lines("{p}\t{t}\t{s}\n{p}\tText\t0.1\tIt binds, they say"),
    "deepgoplus": f"P1\t{BIND}|0.25\t{PROT}|0.75\nP2\t{BIND}|0.5\t{PROT}|0.125\nP3\n",
    "deepfri": "### Predictions made by DeepFRI.\r\n"
    "Protein,GO_term/EC_number,Score,GO_term/EC_number name\r\n" + lines('{p},{t},{s},"a, b"'),
    "deepfri json": json.dumps(
        {"pdb_chains": ["P1", "P2"], "goterms": [BIND, PROT], "Y_hat": MATRIX.tolist()}
    ),
    "pannzer": "qpid\tontology\tgoid\tdesc\tARGOT_score\tARGOT_PPV\tARGOT_rank\n"
    + lines("{p}\tMF\t{n}\tx\t7.5\t{s}\t1"),
    "pannzer anno": "qpid\ttype\tscore\tPPV\tid\tdesc\nP1\tDE\t1\t0.9\tx\ty\n"
    + lines("{p}\tMF_ARGOT\t7.5\t{s}\t{n}\tx"),
    "wide": f"protein\t{BIND}\t{PROT}\n" + WIDE,
    "wide from pandas": FRAME.to_csv(),
    "wide from R": f'"{BIND}" "{PROT}"\n' + WIDE.replace("\t", " "),
    "wide with the ids last": FRAME.assign(gene=FRAME.index).to_csv(index=False),
    "wide with row numbers": FRAME.reset_index().to_csv(),
    "wide with names": f"id,name,{BIND},{PROT}\nP1,a,0.25,0.75\nP2,b,0.5,0.125\n",
    "long with many numbers": "protein term score a b c d\n" + lines("{p} {t} {s} 1 2 3 4"),
    "wide with a title": f"Scores\n\nid\t{BIND}\t{PROT}\n" + WIDE,
}


@pytest.mark.parametrize("name", TEXTS)
def test_text(tmp_path, name):
    assert converted(tmp_path, write(tmp_path, "in.txt", TEXTS[name])) == SCORES


def _h5ad(path, matrix):
    h5py = pytest.importorskip("h5py")
    with h5py.File(path, "w") as file:
        for frame, ids in (("obs", FRAME.index), ("var", FRAME.columns)):
            file.create_group(frame).attrs["_index"] = "_index"
            file[frame]["_index"] = list(ids)
        if isinstance(matrix, np.ndarray):
            file["X"] = matrix
            return
        for part in ("data", "indices", "indptr"):
            file[f"X/{part}"] = getattr(matrix, part)
        file["X"].attrs.update({"encoding-type": f"{matrix.format}_matrix", "shape": matrix.shape})


def _with_lists(save):
    def write_all(path):
        save(path)
        path.with_suffix(".proteins.txt").write_text("P1\nP2\n")
        path.with_suffix(".terms.txt").write_text(f"{BIND}\n{PROT}\n")

    return write_all


def _zip(path):
    with zipfile.ZipFile(path, "w") as archive:
        for protein in ("P1", "P2"):
            mine = "".join(line for line in LONG.splitlines(True) if line.startswith(protein))
            archive.writestr(f"team/{protein}.txt", f"AUTHOR T\nMODEL 1\n{mine}END\n")
        archive.writestr("__MACOSX/team/._P1.txt", b"\0\5")


BINARY = {
    "a.tsv.gz": lambda path: path.write_bytes(gzip.compress(LONG.encode())),
    "a.zip": _zip,
    "long.parquet": pd.DataFrame(ROWS, columns=["protein", "term", "score"]).to_parquet,
    "wide.parquet": FRAME.to_parquet,
    "a.npz": lambda path: np.savez(path, scores=MATRIX, protein=["P1", "P2"], term=[BIND, PROT]),
    "a.npy": _with_lists(lambda path: np.save(path, MATRIX)),
    "fortran.npy": _with_lists(lambda path: np.save(path, np.asfortranarray(MATRIX))),
    "sparse.npz": _with_lists(lambda path: sparse.save_npz(path, sparse.csc_array(MATRIX))),
    "dense.h5ad": lambda path: _h5ad(path, MATRIX),
    "csr.h5ad": lambda path: _h5ad(path, sparse.csr_array(MATRIX)),
    "csc.h5ad": lambda path: _h5ad(path, sparse.csc_array(MATRIX)),
    "a.rda": lambda path: rdata.write_rda(path, {"S": FRAME.set_axis(FRAME.index.astype(object))}),
}


@pytest.mark.parametrize("name", BINARY)
def test_binary(tmp_path, name):
    BINARY[name](tmp_path / name)
    assert converted(tmp_path, tmp_path / name) == SCORES


@pytest.mark.parametrize(
    "text",
    [
        "## emapper-2.1\n#query\tseed_ortholog\tGOs\tEC\n"
        + f"P1\tx\t{BIND},{PROT}\t-\nP2\tx\t-\t-\n",
        f"P1\t{'a' * 32}\t9\tPfam\tPF1\td\t1\t9\t1e-5\tT\t01-01-2024\tIPR1\td\t"
        f"{BIND}(InterPro)|{PROT}(PANTHER)\n"
        f"P2\t{'b' * 32}\t9\tCoils\tC\td\t1\t9\t-\tT\t01-01-2024\n",
    ],
)
def test_listed_terms_score_one(tmp_path, text):
    assert converted(tmp_path, write(tmp_path, "in", text)) == {("P1", BIND): 1, ("P1", PROT): 1}


def test_ids_stay_as_typed(tmp_path):
    ids = ["NA", "007", "1e5", "nan", "None", "β-1", "END"]
    text = "".join(f"{one}\t{BIND}\t0.5\n" for one in ids)
    assert list(converted(tmp_path, write(tmp_path, "in", text))) == [(one, BIND) for one in ids]


@pytest.mark.parametrize(
    "text", ["P1 01.02 0.5\nP2 01 0.25\n", "id 01.02 01\nP1 0.5 NA\nP2 NA 0.25\n"]
)
def test_terms_that_look_like_numbers(tmp_path, text):
    funcat = write(tmp_path, "funcat", "01\n01.02\n")
    found = converted(tmp_path, write(tmp_path, "in", text), "--ontology", funcat)
    assert found == {("P1", "01.02"): 0.5, ("P2", "01"): 0.25}


def test_chosen_columns(tmp_path):
    path = write(tmp_path, "in", "a,b,c,d\n" + lines("0.9,{t},{s},{p}"))
    assert "--columns" in refusal("convert", path, "-o", tmp_path / "out.tsv")
    assert converted(tmp_path, path, "--columns", "d,b,c") == SCORES
    assert converted(tmp_path, path, "--columns", "4,2,3") == SCORES


def test_inputs_merge_and_the_greater_score_wins(tmp_path, flat):
    wide = write(tmp_path, "wide.csv", f"id,{BIND},{PROT}\nP3,0.5,NA\nP1,0.5,0.5\n")
    assert converted(tmp_path, flat, wide, "--merge") == SCORES | {
        ("P1", BIND): 0.5,
        ("P3", BIND): 0.5,
    }


def test_many_pieces_in_any_row_order(tmp_path, monkeypatch):
    monkeypatch.setattr(long, "PIECE_BYTES", 4096)
    rng = np.random.default_rng(0)
    cells = {(f"P{n // 9}", f"GO:{n % 9:07}"): n % 16 / 16 for n in rng.permutation(3000).tolist()}
    text = "".join(f"{p}\t{t}\t{s}\n" for (p, t), s in cells.items())
    assert converted(tmp_path, write(tmp_path, "in", text)) == cells
    message = refusal("convert", write(tmp_path, "in", text + "P\tx\n"), "-o", tmp_path / "o.tsv")
    assert "line 3001" in message


BAD = {
    "": "is empty",
    TEXTS["cafa3"][:-4]: "has no END",
    TEXTS["cafa3"] + TEXTS["cafa3"][:-4]: "no END after its scores",
    "protein\tterm\tscore\n": "no rows",
    LONG + f"P3\t{BIND}\n": "line 5: it has 2 cells",
    LONG + f"P3\t{BIND}\t0.5\t0.7\n": "line 5: it has 4 cells",
    LONG + f"P3\t{BIND}\thigh\n": "line 5: the score 'high' is not a number",
    LONG + f"P3\t{BIND}\t1.5\n": f"P3 for {BIND} is 1.5",
    LONG + f"P3\t{BIND}\tinf\n": "finite",
    LONG + f"\t{BIND}\t0.5\n": "line 5: it has no protein",
    lines("{t}\t{p}\t{s}"): "swapped",
    FRAME.T.to_csv(): "swapped",
    "protein,term,p-value\n" + lines("{p},{t},{s}"): "p-value is no score",
    f"id,{BIND},{BIND}\nP1,0.5,0.5\n": f"line 1: the column '{BIND}' appears more than once",
    f"id,{BIND},{PROT}\nP1,0.5,0.5\nP1,0.5,0.5\n": "protein 'P1' appears more than once",
    f"id,{BIND},{PROT}\nP1,0.5,0.5\nP2,0.5\n": "line 3",
    f"id,{BIND},{PROT}\nP1,0.5,0.5\nTotal,0.5,0.5\n": "line 3: a row of totals",
    f"{BIND},{PROT}\n0.5,0.5\n": "proteins' ids",
    LONG.encode("utf-16"): "not UTF-8",
}


@pytest.mark.parametrize(("text", "cause"), BAD.items(), ids=BAD.values())
def test_bad_input_names_the_file_and_the_cause(tmp_path, go, text, cause):
    path = write(tmp_path, "in.txt", text)
    message = refusal("correct", path, "--ontology", go, "-o", tmp_path / "out.tsv")
    assert cause in message
    assert "in.txt" in message
    assert sorted(one.name for one in tmp_path.iterdir()) == ["go.obo", "in.txt"]


@pytest.mark.parametrize("name", ["a.tsv.gz", "a.zip", "long.parquet", "a.npz", "a.npy", "a.rda"])
def test_a_truncated_file_is_refused(tmp_path, name):
    BINARY[name](path := tmp_path / name)
    path.write_bytes(path.read_bytes()[:-20])
    message = refusal("convert", path, "-o", tmp_path / "out.tsv")
    assert name in message
    assert "damaged" in message


def test_a_line_past_the_limit_is_refused(tmp_path):
    path = write(tmp_path, "in", LONG + "x" * 2**24)
    assert "line 5: it is longer than the limit" in refusal("inspect", path)


@pytest.mark.parametrize("minor_version", [14, 15])
def test_install_advice_for_hdf5_fits_the_python_version(tmp_path, monkeypatch, minor_version):
    monkeypatch.setitem(sys.modules, "h5py", None)
    monkeypatch.setattr("hemdag_dist.errors.sys", SimpleNamespace(version_info=(3, minor_version)))
    message = refusal("convert", DATA / "cases/categorical.h5ad", "-o", tmp_path / "out.tsv")
    assert "pip install '.[hdf5]'" in message
    assert ("use Python 3.14" in message) == (minor_version == 15)
