"""Python's functions take the flags' names as keywords, and speak of keywords."""

import ast
import inspect
import re

import pandas as pd
import pytest

import hemdag_dist as hd
from hemdag_dist.api.calls import in_python
from hemdag_dist.cli.main import main
from tests.support import ROOT
from tests.toy import BIND, PROT, write

# Flags that are no keywords: those of clusters, of printing, and of a loop over files.
NOT_IN_PYTHON = {"workers", "scheduler", "cluster", "performance_report", "json", "each", "summary"}


def keywords(*functions):
    return {name for function in functions for name in inspect.signature(function).parameters}


@pytest.mark.parametrize(
    ("command", "functions", "others"),
    [
        ("correct", (hd.correct, hd.read_scores, hd.write_scores), {"output"}),
        ("combine", (hd.combine, hd.read_scores, hd.write_scores), {"output"}),
        ("check", (hd.check, hd.read_scores), set()),
        (
            "convert",
            (hd.read_scores, hd.read_annotations, hd.write_scores),
            {"output", "annotations"},
        ),
        ("tune", (hd.tune, hd.read_scores), set()),
        # These two tables are attributes of the result.
        ("evaluate", (hd.evaluate, hd.read_scores), {"curves", "per_term", "force"}),
    ],
)
def test_each_flag_is_a_keyword(command, functions, others):
    flags = [flag for one in main.get_command(None, command).params for flag in one.opts]
    names = {flag[2:].replace("-", "_") for flag in flags if flag.startswith("--")}
    of_truth = {f"truth_{name}" for name in keywords(hd.read_annotations)}
    assert names - keywords(*functions, hd.Ontology.read) - of_truth - NOT_IN_PYTHON <= others


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("give --max-unknown 1", "give max_unknown=1"),
        ("give --normalize max or sigmoid, or less", "give normalize='max' or 'sigmoid', or less"),
        (
            "such as --min-score MF=0.4,BP=0.3.",
            "such as hd.write_scores(min_score='MF=0.4,BP=0.3').",
        ),
        ("--tau and --threads exclude", "tau= and threads= exclude"),
        ("Raise --memory to 8", "Raise memory= to 8"),
        ("Check --namespace", "Check hd.Ontology.read(namespace=...)"),
        ("give --columns 1,2", "give hd.read_scores(columns='1,2')"),
        ("run `hemdag tune`, then give --params", "run hd.tune, then give params="),
        ("a--b.tsv and --x.tsv and x/--tau", "a--b.tsv and --x.tsv and x/--tau"),
        ("InterProScan needs --goterms", "InterProScan needs --goterms"),
    ],
)
def test_flags_become_keywords(message, expected):
    assert in_python(message, keywords(hd.correct)) == expected


def test_errors_and_warnings_from_below_advise_keywords(go, tmp_path):
    with pytest.raises(hd.InputError, match="normalize=") as raised:
        hd.correct(pd.DataFrame({BIND: [7.0]}), go)
    assert "--" not in str(raised.value)
    with pytest.raises(hd.InputError, match="force=True"):
        hd.write_scores(pd.DataFrame({BIND: [0.5]}), write(tmp_path, "there.tsv", ""))
    with pytest.warns(UserWarning, match="matched by accession") as caught:
        hd.evaluate(pd.DataFrame({PROT: [0.5]}, ["sp|P12345|A"]), {"P12345": [PROT]}, go)
    assert caught[0].filename == __file__


def test_no_public_name_can_speak_of_flags():
    functions = [getattr(hd, name) for name in hd.__all__]
    functions += [getattr(hd.plot, name) for name in hd.plot.__all__]
    assert [
        one for one in filter(inspect.isfunction, functions) if not hasattr(one, "__wrapped__")
    ] == []
    # The estimators are not wrapped, so their own messages must hold none.
    homes = {inspect.getfile(one) for one in functions if hasattr(one, "fit")}
    for path in {*map(ROOT.joinpath, homes), *(ROOT / "hemdag_dist" / "learning").glob("*.py")}:
        raises = (
            one for one in ast.walk(ast.parse(path.read_text())) if isinstance(one, ast.Raise)
        )
        assert [text for text in map(ast.unparse, raises) if re.search(r"--[a-z]", text)] == []


def test_an_empty_normalization_is_refused():
    ontology = hd.Ontology.from_edges([("A", "B")])
    with pytest.raises(hd.InputError, match="unknown normalisation ''"):
        hd.correct([[0.5, 0.5]], ontology, terms=["A", "B"], normalize="")
