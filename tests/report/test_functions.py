import json
import re
from functools import reduce

import numpy as np
import pytest

from hemdag_dist.correction import Corrector, Settings
from hemdag_dist.correction.bounds import Bounds
from hemdag_dist.report import page, profile
from hemdag_dist.report.profile import Profile, Profiler
from tests.support import hemdag, random_dag, refusal
from tests.toy import write

OBO = "".join(
    f"[Term]\nid: GO:{number}\nname: {name}\nnamespace: cellular_component\n{more}\n\n"
    for number, name, more in [
        ("0005575", "cellular_component", ""),
        ("0043226", "organelle", "is_a: GO:0005575\nsubset: goslim_generic"),
        ("0005634", "nucleus", "is_a: GO:0043226"),
        ("0005840", "ribosome", "is_a: GO:0043226"),
        ("0016020", "membrane", "is_a: GO:0005575\nsubset: goslim_generic"),
    ]
)
FIRST = "P1\tGO:0005634\t0.9\nP1\tGO:0016020\t0.8\nP2\tGO:0005840\t0.6\nP3\tGO:0016020\t0.1\n"
SECOND = "P1\tGO:0016020\t0.4\nP2\tGO:0016020\t0.8\nP4\tGO:0005634\t0.7\n"


@pytest.fixture(autouse=True)
def without_pictures(monkeypatch):
    """Drawing takes nearly all of a small report's time, and test_page.py covers it."""
    for name in ["_image", *(name for name in vars(page) if name.endswith("_figure"))]:
        monkeypatch.setattr(page, name, lambda *_: "picture")


@pytest.fixture
def job(tmp_path):
    sources = f"one={write(tmp_path, 'a', FIRST)}", f"two={write(tmp_path, 'b', SECOND)}"
    return *sources, "--merge", "--ontology", write(tmp_path, "cc.obo", OBO)


def report(tmp_path, *arguments):
    """The page's words, and each listed protein's terms with their scores."""
    hemdag("report", *arguments, "-o", tmp_path / "report.html", "--force")
    html = (tmp_path / "report.html").read_text()
    data = json.loads(re.search(r'id="finder"[^>]*>(.*?)</script>', html)[1])
    listed = {
        protein: {
            data["terms"][str(term)][1]: scores
            for term, *scores in np.reshape(numbers[1:], (-1, 2 + data["sources"])).tolist()
        }
        for protein, numbers in zip(data["proteins"], data["lists"], strict=True)
    }
    text = re.sub(r"<(script|style).*?</\1>|<[^>]*>", " ", html, flags=re.S)
    return " ".join(text.split()), listed


def test_a_combination_within_a_taxon(tmp_path, job):
    out, taxon = tmp_path / "out.zarr", ("--taxon", "Bacteria")
    hemdag("combine", *job, *taxon, "-o", out)
    text, listed = report(tmp_path, *job, *taxon, "--corrected", out)
    assert listed == {
        "P1": {"membrane": [60, 80, 40]},
        "P2": {"membrane": [40, -1, 80], "ribosome": [30, 60, -1]},
        "P3": {},
        "P4": {},
    }
    for words in (
        "2 of 4 proteins (50%) have at least one term",
        "The scores of 2 sources were combined",
        "2 scores of 2 proteins were ruled out as impossible in Bacteria",
        "That was not measured",
        "nucleus GO:0005634 2 GO:0005634 nucleus is only in Eukaryota",
        "of goslim_generic. A protein counts under every term that it has. cellular component "
        "membrane GO:0016020 2 organelle GO:0043226 1",
        "one two 2 1 2 1 25%",
    ):
        assert words in text
    assert text.index("What was annotated") < text.index("Find a protein")
    more = ("--exclude-terms", write(tmp_path, "no", "GO:0016020\n"), "-o", tmp_path / "r.html")
    assert "without these bounds" in refusal("report", *job, "--corrected", out, *more)


def test_the_page_claims_no_taxon_that_the_store_breaks(tmp_path, job):
    out = tmp_path / "out.zarr"
    hemdag("combine", *job, "--taxon", 9606, "-o", out)
    options = ("--corrected", out, "--taxon", 562, "-o", tmp_path / "r.html")
    assert "outside the bound 'taxon' (Escherichia coli" in refusal("report", *job, *options)


def test_what_was_known_is_no_hit(tmp_path, job):
    """`--evidence` filters the truth, and not the known annotations."""
    truth = write(tmp_path, "truth", "P1\tGO:0005634\tIDA\nP2\tGO:0005840\tIDA\n")
    known = write(tmp_path, "known", "P1\tGO:0016020\tIDA\nP2\tGO:0005840\tTAS\n")
    options = ("--truth", truth, "--evidence", "IDA", "--known", known, "--method", "max")
    text, _ = report(tmp_path, *job, *options)
    assert "What was known already (2 annotations) was given the score 1" in text
    assert "Fmax is 1.000, against 1.000 for the best source, one" in text
    assert "; 1 proteins)" in text


def test_an_input_that_only_passes_with_the_others(tmp_path, job):
    other = write(tmp_path, "newer", "P5\tGO:9999999\t0.5\n")
    assert "4 of 5 proteins" in report(tmp_path, other, *job, "--min-score", 0.05)[0]


def test_the_list_of_proteins_has_limits_and_says_so(tmp_path, job, monkeypatch):
    monkeypatch.setattr(profile, "MOST_PROTEINS", 2)
    monkeypatch.setattr(profile, "MOST_NUMBERS", 2 * 4)
    text, listed = report(tmp_path, *job, "--method", "max", "--min-score", 0.05)
    assert listed == {"P1": {"nucleus": [90, 90, -1]}, "P2": {"membrane": [80, -1, 80]}}
    assert "Only the first 2 proteins" in text
    assert "4 of 4 proteins" in text


def test_the_profile_equals_its_slow_twin():
    rng = np.random.default_rng(0)
    dag = random_dag(rng, 40)
    shape = 2, 30, len(dag)
    sources = np.where(rng.random(shape) < 0.9, np.nan, rng.random(shape))
    final = Corrector(dag, Settings("max"))(np.fmax(*sources))
    profiler = Profiler(Bounds(dag), np.full(len(dag), 0.8), 30)
    parts = (profiler([one[r] for one in sources], final[r], r) for r in (range(7), range(7, 30)))
    found = reduce(Profile.merge, parts)

    def with_ancestors(scores):
        terms = dag.with_ancestors(np.flatnonzero(scores >= 0.8))
        return set(terms[~dag.is_root[terms]].tolist())

    terms = list(map(with_ancestors, final))
    leaves = [one - {up for term in one for up in dag.ancestors.of(term)} for one in terms]
    assert found.annotated == sum(map(bool, terms))
    assert found.by_term.tolist() == [sum(term in one for one in terms) for term in range(len(dag))]
    assert [set(one[1::4]) for one in found.lists] == leaves
    deepest = [max((dag.levels[term] for term in one), default=0) for one in terms]
    assert np.trim_zeros(found.deepest[0], "b").tolist() == np.bincount(deepest).tolist()
    both = sum(len(with_ancestors(a) & with_ancestors(b)) for a, b in zip(*sources, strict=True))
    assert found.both[0, 0, 1] == both
