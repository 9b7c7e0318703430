import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from hemdag_dist.errors import InputError
from hemdag_dist.features.chain import Chain, Model
from hemdag_dist.io.features import FeatureSource, load_features
from hemdag_dist.io.features.text import holds_features
from hemdag_dist.io.source import Source
from hemdag_dist.learning.estimator import to_dense
from tests.support import SHARED, needs_shared

TABLE = "protein\tmass\tplace\tlength\na\t1.5\tin\t10\nb\t\tout\t20\nNA\t-2\t\t30\n"
TABLE_CELLS = {
    "a": {"mass": 1.5, "place=in": 1, "length": 10},
    "b": {"mass": "missing", "place=out": 1, "length": 20},
    "NA": {"mass": -2, "length": 30},
}
PAIRS = "protein\tdomain\na\tPF1\nb\tPF2\na\tPF2\n"
PAIR_CELLS = {"a": {"PF1": 1, "PF2": 1}, "b": {"PF2": 1}}
LINKS = "protein1 protein2 combined_score\na b 500\nb a 500\nb c 250\n"
LINK_CELLS = {"a": {"b": 0.5}, "b": {"a": 0.5, "c": 0.25}, "c": {"b": 0.25}}
ARFF = """% a comment
@RELATION toy
@ATTRIBUTE size numeric
@attribute 'the place' {in, out}
@ATTRIBUTE class hierarchical 01,01/01,02
@DATA
1.5,in,01/01@02
?,out,01
"""
SAVED_AS = {
    "clean": lambda text: text,
    "windows": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "commas": lambda text: text.replace("\t", ",").replace(" ", ","),
    "european": lambda text: text.replace("\t", ";").replace(" ", ";").replace(".", ","),
    "stray separator": lambda text: text.replace(" ", "\t").replace("\n", "\t\n"),
    "title": lambda text: "Exported features\n\n" + text,
    "empty rows": lambda text: text.replace("\n", "\n\n") + "\t\t\n",
}


@pytest.fixture
def load(tmp_path):
    def load(*texts, ending="txt", format=None):
        paths = [tmp_path / f"f{number}.{ending}" for number in range(len(texts))]
        for path, text in zip(paths, texts, strict=True):
            path.write_bytes(text.encode())
        return load_features(FeatureSource(tuple(map(str, paths)), format))

    return load


def cells(files):
    table = files.table
    return {
        protein: {
            name: "missing" if np.isnan(value) else value
            for name, value in zip(table.columns, row.tolist(), strict=True)
            if value
        }
        for protein, row in zip(table.proteins, to_dense(table.values), strict=True)
    }


@pytest.mark.parametrize("saved", SAVED_AS)
@pytest.mark.parametrize(
    ("text", "expected"),
    [(TABLE, TABLE_CELLS), (PAIRS, PAIR_CELLS), (LINKS, LINK_CELLS)],
    ids=["table", "pairs", "links"],
)
def test_text_as_people_save_it(load, text, expected, saved):
    assert cells(load(SAVED_AS[saved](text))) == expected


def test_pairs_stay_sparse_and_a_repeat_keeps_the_greater_value(load):
    files = load("a\tPF1\t2\na\tPF1\t3\nb\tPF2\t1\nc\t\t\n")
    assert sparse.issparse(files.table.values)
    assert cells(files) == {"a": {"PF1": 3}, "b": {"PF2": 1}, "c": {}}


def test_further_columns_of_named_pairs_are_ignored(load):
    text = PAIRS.replace("\n", "\t5\t90\n").replace("5\t90", "start\tend", 1)
    assert cells(load(text)) == PAIR_CELLS


HIT = "\t90.5" + "\t50" * 7 + "\t1e-80\t200"
BOTH = {"PF00069": 1, "PF07714": 1}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            "rRNA 7\tPF1\nrRNA 9\tPF2\nrRNA 11\n",
            {"rRNA 7": {"PF1": 1}, "rRNA 9": {"PF2": 1}, "rRNA 11": {}},
        ),
        ("p1\t\np2\tPF1\np3\tPF1\n", {"p1": {}, "p2": {"PF1": 1}, "p3": {"PF1": 1}}),
        ("'-P4\tPF1\n'=P5\tPF1\n", {"-P4": {"PF1": 1}, "=P5": {"PF1": 1}}),
        (
            "a\tPF00069\tkinase\nb\tPF00069\tkinase\nb\tPF07714\tother\n",
            {"a": {"PF00069": 1}, "b": BOTH},
        ),
        (
            "geneA\tin\tred\ngeneB\tout\tblue\n",
            {
                "geneA": {"column2=in": 1, "column3=red": 1},
                "geneB": {"column2=out": 1, "column3=blue": 1},
            },
        ),
        ("V1\tV2\np1\tPF1\np2\tPF2\n", {"p1": {"PF1": 1}, "p2": {"PF2": 1}}),
        (
            "Entry\tPfam\na\tPF00069;PF07714;\nb\tPF00069;\nc\t\n",
            {"a": BOTH, "b": {"PF00069": 1}, "c": {}},
        ),
        ("a\tPF00069, PF07714\nb\tPF00069|PF07714\n", {"a": BOTH, "b": BOTH}),
        (
            "a\tPF00069\tPF07714\nb\tPF00069\nc\tPF07714\n",
            {"a": BOTH, "b": {"PF00069": 1}, "c": {"PF07714": 1}},
        ),
        (
            "a\tZinc finger, C2H2\nb\tSH2; SH3\n",
            {"a": {"Zinc finger, C2H2": 1}, "b": {"SH2": 1, "SH3": 1}},
        ),
        (
            "Entry\tLength\tPfam\na\t5\tPF1;PF2;\nb\t7\tPF2;\n",
            {"a": {"Length": 5, "Pfam=PF1": 1, "Pfam=PF2": 1}, "b": {"Length": 7, "Pfam=PF2": 1}},
        ),
        (f"a\tb{HIT}\t300\t310\nb\ta{HIT}\t310\t300\n", {"a": {"b": 200}, "b": {"a": 200}}),
    ],
)
def test_rows_ids_and_lists_that_are_easily_misread(load, text, expected):
    assert cells(load(text)) == expected


@pytest.mark.parametrize(
    ("text", "whole", "parts"),
    [
        ("p1\tPF00001;PF00002\np2\tPF00001\n", "PF00001;PF00002", "PF00002"),
        ("id\tx\tat\np1\t1\tin;out\np2\t2\tin\n", "at=in;out", "at=out"),
    ],
)
def test_lists_stay_whole_for_a_model_that_learned_them_whole(tmp_path, text, whole, parts):
    (tmp_path / "f.tsv").write_text(text)
    source = FeatureSource((str(tmp_path / "f.tsv"),))
    for known, other in ((whole, parts), (parts, whole)):
        found = cells(load_features(source, Model([known], [], Chain())))["p1"]
        assert (found[known], other in found) == (1, False)


@pytest.mark.parametrize("name", ["E-value", "distance", "Taxon ID"])
def test_a_number_that_is_no_weight_is_left_out_with_a_warning(load, name, caplog):
    assert cells(load(PAIRS.replace("\n", "\t1e-80\n").replace("1e-80", name, 1))) == PAIR_CELLS
    assert "is no weight" in caplog.text


def test_a_header_of_numbers_is_found_and_a_doubtful_one_is_refused(load):
    rows = "".join(f"p{at}\t1\t2\n" for at in range(12))
    assert cells(load("sample\t10\t30\n" + rows))["p0"] == {"10": 1, "30": 2}
    assert list(cells(load("seq\tplace\tcolour\na1\tin\tred\nb2\tout\tred\n"))) == ["a1", "b2"]
    with pytest.raises(InputError, match="begins 'seq' is the header or a protein"):
        load("seq\tplace\tcolour\na\tin\tred\nb\tout\tred\n")


def test_files_that_spell_proteins_differently_join(load):
    files = load(
        "P12345\tPF1\nP54321\tPF2\n", "id,x,y\nsp|P12345|A_HUMAN,1,2\nsp|P54321|B_HUMAN,3,4\n"
    )
    assert cells(files)["P54321"] == {"PF2": 1, "x": 3, "y": 4}


def test_a_table_from_r_has_no_name_above_its_ids(load):
    assert cells(load('"x" "y"\n"a" 1 2\n"b" 3 NA\n')) == {
        "a": {"x": 1, "y": 2},
        "b": {"x": 3, "y": "missing"},
    }


def test_files_join_by_protein_or_continue_each_other(load):
    joined = cells(load(PAIRS, "protein,x,y\nb,1,2\nc,3,4\n"))
    assert joined["b"] == {"PF2": 1, "x": 1, "y": 2}
    assert joined["a"] == {"PF1": 1, "PF2": 1, "x": "missing", "y": "missing"}
    more = "protein\tdomain\nc\tPF2\nc\tPF3\n"
    assert cells(load(PAIRS, more)) == PAIR_CELLS | {"c": {"PF2": 1, "PF3": 1}}
    with pytest.raises(InputError, match="share no protein"):
        load(PAIRS, "protein,x,y\nB,1,2\n")


@pytest.mark.parametrize("ending", ["arff", "txt"])
def test_arff_brings_its_hierarchy_and_labels(load, ending):
    files = load(ARFF, ending=ending)
    assert list(cells(files).values()) == [
        {"size": 1.5, "the place=in": 1},
        {"size": "missing", "the place=out": 1},
    ]
    labels = [set(files.dag.terms[row]) for row in files.labels().toarray()]
    assert labels == [{"root", "01", "01/01", "02"}, {"root", "01"}]
    with pytest.raises(InputError, match="line 8: the class '03'"):
        load(ARFF.replace("out,01", "out,03"), ending="arff")


def test_arff_files_of_one_name_are_not_taken_for_the_same_proteins(tmp_path):
    paths = [tmp_path / part / "data.arff" for part in ("train", "test")]
    for path in paths:
        path.parent.mkdir()
        path.write_text(ARFF)
    with pytest.raises(InputError, match="different names"):
        load_features(FeatureSource(tuple(map(str, paths))))


def test_binary_files(tmp_path):
    h5py = pytest.importorskip("h5py")
    values, ids = np.array([[1, 2], [3, 4]], np.float16), ["a", "b"]
    with h5py.File(tmp_path / "f.h5", "w") as file:
        file["a"], file["b"] = values
    np.savez(tmp_path / "f.npz", features=values, protein=ids, feature=["x", "y"])
    pd.DataFrame(values.astype(float), ids, ["x", "y"]).to_parquet(tmp_path / "f.parquet")
    for path in tmp_path.iterdir():
        table = load_features(FeatureSource((str(path),))).table
        assert (table.proteins, table.values.tolist()) == (ids, values.tolist())
    with h5py.File(tmp_path / "f.h5", "a") as file:
        file["c"] = np.ones((7, 2))
    with pytest.raises(InputError, match="per-residue"):
        load_features(FeatureSource((str(tmp_path / "f.h5"),)))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (TABLE + "a\t1\tin\t5\n", "line 5: a is also on line 2"),
        (TABLE.replace("\t20", "\t2O"), "line 3: length is '2O'"),
        (TABLE.replace("\t20", "\tinf"), "line 3: length is 'inf'"),
        (TABLE.replace("\t20", "\t1,200"), "line 3: the length '1,200' is ambiguous"),
        ("a\tPF1\t0.5\nb\tPF1\t1,250\n", "line 2: the value '1,250' is ambiguous"),
        ("id\tmass\na\t1,250,000\nb\t2,500,000\n", "line 2: write '1,250,000' without"),
        ("id\tx\ty\na\t1 250\t1\nb\t2 500\t2\n", "line 2: write '1 250' without"),
        ("a\tPF1\t1e-5\nb\tPF1\t1e-80\n", "line 2: the value '1e-80' would count as 0"),
        ("p1\t1\tn.d.\np2\t2\t3\np3\t2\t4\n", "line 1: column3 is 'n.d.'"),
        ("p1\t1\np2\t2\t3\np3\t2\t4\n", "line 1: it has 2 cells"),
        (TABLE.replace("length", "mass"), "2 columns named 'mass'"),
        (
            TABLE.replace("1.5", "1,5").replace("\t20", "\t1.200"),
            "line 3: the length '1.200' is ambiguous",
        ),
        (TABLE.replace("out", "In"), "both 'In' and 'in'"),
        (TABLE + "Total\t-0.5\t\t60\n", "line 5: a row of totals"),
        (PAIRS + "Total\t\n", "line 5: a row of totals"),
        (PAIRS + "```\n", "line 5: it names no protein"),
        (TABLE + "c\t1\n", "line 5: it has 2 cells"),
        (LINKS + "a c high\n", "line 5: the value 'high'"),
        ("a\nb\n", "must have a column"),
    ],
)
def test_faults_are_named(load, text, message):
    with pytest.raises(InputError, match=message):
        load(text)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        *((text, True) for text in (TABLE, PAIRS, LINKS, "a\tPF00001\nb\tIPR000002\n")),
        ("a\tGO:0000001\nb\tGO:0000002\n", False),
        ("id,GO:0000001,GO:0000002,GO:0000003\na,1,0,5\n", False),
    ],
)
def test_features_are_told_from_scores_and_annotations(tmp_path, text, expected):
    (tmp_path / "f").write_text(text)
    assert holds_features(Source(str(tmp_path / "f"))) == expected


@needs_shared
def test_real_files():
    drugs = load_features(FeatureSource((str(SHARED / "features" / "dpi-drugs.tsv.gz"),))).table
    assert len(np.unique(to_dense(drugs.values), axis=0)) == 1779


@needs_shared
def test_real_hdf5_embeddings():
    pytest.importorskip("h5py")
    vectors = load_features(FeatureSource((str(SHARED / "features" / "prott5.h5"),))).table
    assert len(vectors.columns) == 1024
