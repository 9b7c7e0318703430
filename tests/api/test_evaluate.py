import json

import dask.array as da
import numpy as np
import pytest

import hemdag_dist as hd
from tests.evaluation.files import write_files
from tests.support import hemdag

KEYS = ["fmax", "wfmax", "smin", "auprc", "auroc", "micro_ap", "proteins"]


@pytest.fixture
def case(tmp_path):
    return write_files(tmp_path)


@pytest.mark.parametrize("kind", ["frames", "sets", "arrays", "dask", "paths"])
def test_every_kind_of_input_gives_the_commands_figures(case, kind):
    path, values, labels = case.against[1], case.scores.to_numpy(), case.labels.to_numpy()
    scores, truth = {
        "frames": (case.scores, case.labels[::-1].astype(int)),
        "sets": (case.scores, {key: set(row.index[row]) for key, row in case.labels.iterrows()}),
        "arrays": (values, labels),
        "dask": (da.from_array(values, (30, 9)), labels),
        "paths": (case.flat, path),
    }[kind]
    terms = case.scores.columns if kind in ("arrays", "dask") else None
    found = hd.evaluate(scores, truth, case.ontology[1], terms=terms, ia_from=truth, norm="gt")
    asked = case.flat, *case.against, "--ia-from", path, "--norm", "gt", "--json"
    theirs = [[one[key] for key in KEYS] for one in json.loads(hemdag("evaluate", *asked).stdout)]
    np.testing.assert_allclose(found.summary[KEYS], theirs)


def test_several_predictions_come_back_as_frames(case):
    named = {"flat": case.scores, "better": (case.scores + case.labels) / 2}
    found = hd.evaluate(named, case.labels, hd.Ontology.read(case.ontology[1]), step=0.1)
    summary, by = found.summary, ["prediction", "namespace"]
    assert list(summary.index.unique("prediction")) == ["flat", "better", "max(flat)"]
    assert list(found.comparisons.loc["better"].outcome) == ["win"] * 4
    np.testing.assert_allclose(found.curves.groupby(by, sort=False).f.max(), summary.fmax)
    np.testing.assert_allclose(found.terms.groupby(by, sort=False).auprc.mean(), summary.auprc)
    assert len(repr(found).splitlines()) == 8


def test_only_the_named_proteins_are_judged(case):
    some, go = case.labels.index[::2], case.ontology[1]
    named = hd.evaluate(case.scores, case.labels, go, proteins=some).summary
    cut = hd.evaluate(case.scores, case.labels.loc[some], go).summary
    np.testing.assert_allclose(named[["fmax", "auprc"]], cut[["fmax", "auprc"]])
    assert named.proteins.max() <= len(some)


def test_mistakes_are_named(case):
    go, terms = case.ontology[1], case.scores.columns
    with pytest.raises(hd.InputError, match="Are these scores"):
        hd.evaluate(case.labels, case.scores, go)
    with pytest.raises(hd.InputError, match="same number of rows"):
        hd.evaluate(case.scores.to_numpy(), case.labels.to_numpy()[1:], go, terms=terms)
    with pytest.raises(hd.InputError, match="from 0 to 1"):
        hd.evaluate(case.scores * 100, case.labels, go)
    with pytest.raises(hd.InputError, match="more than one row for P0000"):
        hd.evaluate(case.scores.iloc[[0, 0, 1]], case.labels, go)
