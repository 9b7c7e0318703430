import json
from types import SimpleNamespace

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import hemdag_dist as hd
from hemdag_dist.cli.combine import print_combination
from hemdag_dist.errors import RunError
from hemdag_dist.io.stacker import SavedCombination
from hemdag_dist.io.thresholds import read_thresholds
from hemdag_dist.workflows import combine as workflow
from hemdag_dist.workflows import stack
from tests import toy
from tests.combination import twin
from tests.combination.cases import draw_labels, predict, two_namespaces
from tests.support import DATA, SHARED, hemdag, needs_shared, refusal
from tests.toy import BIND, CAT, CELL, KINASE, NUCLEUS, OLD_PROT, PROT, ROOT

FROZEN = DATA / "frozen" / "combination-1"
FROZEN_SOURCES = FROZEN / "a.tsv", FROZEN / "b.tsv", "--ontology", FROZEN / "go.obo"


def run(out, *arguments):
    """The summary, and the scores that were written."""
    summary = json.loads(hemdag("combine", *arguments, "-o", out, "--force", "--json").stdout)
    return summary, toy.read_long(out)


@pytest.fixture
def two(tmp_path, go):
    """A scored source, and one without scores that has an older id and spells P12345 otherwise."""
    a = toy.write(tmp_path, "a.tsv", f"P12345\t{KINASE}\t0.5\nP2\t{BIND}\t0.25\n")
    b = toy.write(tmp_path, "b.tsv", f"P3\t{CAT}\nsp|P12345|X_Y\t{OLD_PROT}\n")
    return a, b, "--ontology", go


def test_the_mean_is_over_the_sources_that_saw_the_protein(tmp_path, two):
    summary, scores = run(tmp_path / "out.tsv", *two)
    assert [scores["P12345", term] for term in (KINASE, PROT, ROOT)] == [0.25, 0.75, 0.75]
    assert (scores["P2", BIND], scores["P3", CAT]) == (0.25, 1)
    overlap = [[one[key] for key in ("name", "only_here", "shared")] for one in summary["sources"]]
    assert overlap == [["a", 1, {"b": 1}], ["b", 1, {"a": 1}]]
    assert (summary["proteins"], summary["ids"]["mapped"]) == (3, 1)
    assert "also in b" in hemdag("combine", *two, "-o", tmp_path / "again.tsv").stdout


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (["--weights", "3,1"], 0.625),
        (["--rule", "max"], 1),
        (["--rule", "noisy-or", "--weights", "1,0.5"], 0.75),
    ],
)
def test_rules_and_weights(tmp_path, two, options, expected):
    assert run(tmp_path / "out.tsv", *two, *options)[1]["P12345", PROT] == expected


def test_files_of_one_name_are_one_source_and_an_empty_one_adds_nothing(tmp_path, two):
    a, b, *ontology = two
    cc = toy.write(tmp_path, "x=y.tsv", f"P12345\t{NUCLEUS}\t0.5\n")
    empty = toy.write(tmp_path, "empty.tsv", "#query\tseed_ortholog\tGOs\nP2\tx\t-\n")
    sources = empty, f"net={a}", f"net={cc}", b, b
    summary, scores = run(tmp_path / "out.tsv", *sources, *ontology, "--weights", "9,2,1,1")
    assert [one["name"] for one in summary["sources"]] == ["empty", "net", "b", "b_2"]
    assert (scores["P12345", PROT], scores["P12345", CELL]) == (0.75, 0.5)
    assert workflow.split_name(str(cc)) == (None, str(cc))


def test_correct_points_here_where_its_inputs_overlap(tmp_path, two):
    a, b, *rest = *two, "-o", tmp_path / "out.tsv", "--force"
    cc = toy.write(tmp_path, "cc.tsv", f"P12345\t{NUCLEUS}\t0.5\n")
    assert "hemdag combine" in refusal("correct", a, b, *rest)
    assert "hemdag combine" not in hemdag("correct", a, cc, *rest).stderr


def test_a_term_that_is_ruled_out_lends_no_support(tmp_path, two):
    excluded = toy.write(tmp_path, "excluded.txt", KINASE + "\n")
    known = toy.write(tmp_path, "known.tsv", f"P2\t{NUCLEUS}\n")
    summary, scores = run(tmp_path / "out.tsv", *two, "--exclude-terms", excluded, "--known", known)
    assert ("P12345", KINASE) not in scores
    assert (scores["P12345", PROT], scores["P2", NUCLEUS], scores["P2", CELL]) == (0.5, 1, 1)
    assert summary["changed_by_bounds"] == {"known": 2, "excluded": 1}


def test_explain_says_which_source_or_bound_decided(tmp_path, two):
    a, b, *ontology = two

    def explained(*more):
        return json.loads(hemdag("explain", a, f"ipr={b}", *more, *ontology, "--json").stdout)

    found = explained("P12345", PROT)
    assert found["sources"] == [
        {"source": "a", "score": 0.5, "origin": KINASE, "without": 0.5},
        {"source": "ipr", "score": 1, "origin": PROT, "without": 0.25},
    ]
    assert found["decided_by"] == "ipr"
    assert explained("P12345", PROT, "--weights", "9,1")["decided_by"] == "a"
    merged = explained("P12345", PROT, "--method", "htd")
    assert (merged["parameters"]["method"], merged["decided_by"]) == ("htd", "ipr")
    excluded = "--exclude-terms", toy.write(tmp_path, "excluded.txt", KINASE + "\n")
    found = explained("P12345", KINASE, *excluded)
    assert (found["decided_by"], found["ruled_out_by"]) == (None, [KINASE])
    assert explained("P12345", PROT, *excluded)["no_support_from"] == [KINASE]
    assert [one["sources"] for one in explained("P2")["terms"]] == [{"a": 0.25, "ipr": None}] * 2
    printed = hemdag("explain", a, b, "P2", BIND, *ontology).stdout
    assert "b has no say" in printed
    assert "It scores 0.250, most of all through a." in printed
    assert "not both" in refusal("explain", *two, "P2", "--rule", "max", "--method", "htd")


def test_the_output_can_name_the_sources(tmp_path, two):
    hemdag("combine", *two, "-o", tmp_path / "out.csv", "--extra-columns", "flat,sources")
    table = pd.read_csv(tmp_path / "out.csv", index_col=["protein", "term"]).loc["P12345"]
    assert table.loc[KINASE].tolist() == [0.25, 0.5, "a"]
    assert table.loc[PROT, "sources"] == "a|b"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--weights", "1"], "1 weights for 2 sources"),
        (["--weights", "1,x"], "not a valid float"),
        (["--prior"], "--prior needs --truth or --params"),
        (["--save-params", "p.json"], "--save-params needs --truth"),
        (["--rule", "max", "--params", "p.json"], "--rule and --params exclude each other"),
        (["--params", DATA / "frozen/params-1/tuned.json"], "does not hold a combination"),
    ],
)
def test_refusals(tmp_path, two, options, message):
    assert message in refusal("combine", *two, "-o", tmp_path / "out.tsv", *options)
    assert not (tmp_path / "out.tsv").exists()


def test_little_or_foreign_truth_is_refused(tmp_path, two):
    for protein, message in {"P2": "at least 20 proteins", "Q": "no protein in common"}.items():
        truth = toy.write(tmp_path, "truth.tsv", f"{protein}\t{BIND}\n")
        assert message in refusal("combine", *two, "--truth", truth, "-o", tmp_path / "out.tsv")


def long_table(frame):
    cells = frame.rename_axis(index="protein", columns="term").stack().dropna()
    return cells.rename("score").reset_index()


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """200 proteins, of which 80 are annotated. The sources' rows come in different orders."""
    rng, folder = np.random.default_rng(0), tmp_path_factory.mktemp("study")
    dag = two_namespaces(rng, 24)
    stanzas = (
        f"[Term]\nid: {term}\nnamespace: {dag.namespaces[at]}\n"
        + "".join(f"is_a: {parent}\n" for parent in dag.terms[dag.parents.of(at)])
        for at, term in enumerate(dag.terms)
    )
    go = toy.write(folder, "go.obo", "format-version: 1.2\n\n" + "\n".join(stanzas))
    labels, proteins = draw_labels(rng, dag, 200), [f"P{number}" for number in range(200)]
    arrays = [predict(rng, labels, 2, 0.65, unseen=0.2) for _ in range(2)]
    frames = [pd.DataFrame(one, proteins, dag.terms) for one in arrays]
    long_table(frames[0]).to_csv(folder / "a.tsv", sep="\t", index=False)
    long_table(frames[1].iloc[::-1]).to_csv(folder / "b.tsv", sep="\t", index=False)
    truth = {proteins[row]: list(dag.terms[labels[row]]) for row in range(80)}
    truth |= {f"unscored{row}": list(dag.terms[labels[row]]) for row in range(10)}
    pairs = (f"{protein}\t{term}\n" for protein, terms in truth.items() for term in terms)
    toy.write(folder, "truth.tsv", "".join(pairs))
    files = folder / "a.tsv", folder / "b.tsv", "--ontology", go
    return SimpleNamespace(**locals())


def as_array(study, result):
    wide = (
        result.pivot(index="protein", columns="term", values="score")
        if "term" in result
        else result
    )
    return wide.reindex(index=study.proteins, columns=study.dag.terms).fillna(0).to_numpy()


def test_every_kind_of_source_gives_the_same_scores(study, tmp_path):
    expected = twin.plain_rule("mean", study.arrays, np.ones(2), study.dag)
    first, second = study.frames
    hd.write_scores(second.dropna(how="all").iloc[::-1], tmp_path / "b.zarr")
    named = [
        study.files[:2],
        [first.dropna(how="all"), tmp_path / "b.zarr"],
        [first, second.dropna(how="all")],
        [first, long_table(second)],
        [long_table(first), study.files[1]],
    ]
    for sources in named:
        result = hd.combine(sources, study.go, memory="1MiB")
        np.testing.assert_allclose(as_array(study, result), expected, atol=1e-6)
    assert list(result.columns) == ["protein", "term", "score"]
    terms, (a, b) = list(study.dag.terms), study.arrays
    lazy = hd.combine([da.from_array(a, (64, 10)), b], study.go, terms=terms)
    few = hd.combine([sparse.csr_array(np.nan_to_num(a)), b], study.go, terms=terms)
    assert (lazy.chunks[0], lazy.dtype, type(few)) == (
        (64, 64, 64, 8),
        np.float32,
        sparse.csr_array,
    )
    for result in (hd.combine([a, b], study.go, terms=terms), lazy.compute(), few.toarray()):
        np.testing.assert_allclose(result, expected, atol=1e-6)


def test_python_refusals(study):
    first, second = study.frames
    with pytest.raises(hd.InputError, match="array without protein ids"):
        hd.combine([first, second.to_numpy()], study.go, terms=list(first.columns))
    with pytest.raises(hd.InputError, match="a list or a dict"):
        hd.combine(first, study.go)
    with pytest.raises(hd.InputError, match="weights= names a, c"):
        hd.combine({"a": first, "b": second}, study.go, weights={"a": 1, "c": 2})
    with pytest.raises(hd.InputError, match="weights= must be a list"):
        hd.combine([first, second], study.go, weights="31")


@pytest.mark.parametrize("weights", [pd.Series({"b": 1, "a": 3}), pd.Series([3, 1])])
def test_a_series_of_weights_goes_by_its_names(go, weights):
    sources = {name: pd.DataFrame({BIND: [one]}, ["P1"]) for name, one in (("a", 1.0), ("b", 0.5))}
    assert hd.combine(sources, go, weights=weights).loc["P1", BIND] == pytest.approx(0.875)


@pytest.fixture(scope="module")
def learned(study):
    params, out = study.folder / "learned.json", study.folder / "learned.tsv"
    truth = "--truth", study.folder / "truth.tsv", "--folds", 2
    return *run(out, *study.files, *truth, "--save-params", params), params, out


def test_the_figures_are_those_of_the_scores_that_are_written(study, learned, capsys):
    summary, _, _, out = learned
    truth = study.folder / "truth.tsv"
    options = "--truth", truth, "--ia-from", truth, "--json"
    evaluated = json.loads(hemdag("evaluate", out, "--ontology", study.go, *options).stdout)
    for record, theirs in zip(summary["validation"], evaluated, strict=True):
        assert list(record["rules"]) == ["mean", "max", "noisy-or", "learned"]
        assert list(record["sources"]) == list(record["without"]) == ["a", "b"]
        for key in ("fmax", "wfmax", "smin"):
            ours = record["rules"]["learned"]
            assert ours[key] == pytest.approx(theirs[key])
            assert ours[f"{key}_interval"][0] < ours[key] < ours[f"{key}_interval"][1]
        assert record["gain"]["fmax"] > 0
    print_combination(summary)
    printed = capsys.readouterr().out
    assert "learned without b" in printed


def test_a_saved_combination_serves_with_and_without_a_prior(study, learned, tmp_path, capsys):
    _, scores, params, _ = learned
    out, other_params = tmp_path / "out.tsv", tmp_path / "prior.json"
    truth = "--truth", study.folder / "truth.tsv", "--folds", 2
    summary, with_prior = run(out, *study.files, *truth, "--prior", "--save-params", other_params)
    print_combination(summary)
    assert f"{summary['parameters']['correction']} (chosen)" in capsys.readouterr().out
    assert scores.keys() == run(out, *study.files)[1].keys() < with_prior.keys()
    by_default = run(out, *study.files, "--params", params)[1]
    assert run(out, *study.files, "--params", other_params)[1] == by_default
    assert run(out, *study.files, "--params", params, "--prior")[1].keys() > by_default.keys()
    mismatched = "--params", params, "--min-score", params, "--prior", "-o", "-"
    assert "were measured without --prior" in refusal("combine", *study.files, *mismatched)


def test_saved_parameters_bring_their_normalization(study, tmp_path):
    sources = {name: 100 * frame for name, frame in zip("ab", study.frames, strict=True)}
    options = {"truth": study.truth, "folds": 2, "save_params": (params := tmp_path / "p.json")}
    learned = hd.combine(sources, study.go, normalize="percent", **options)
    assert hd.combine(sources, study.go, params=params).iloc[80:].equals(learned.iloc[80:])
    with pytest.raises(hd.InputError, match=r"learned with normalize=.?percent"):
        hd.combine(sources, study.go, params=params, normalize="max")
    saved = params.read_bytes()
    with pytest.raises(hd.InputError, match="exists"):
        hd.combine(sources, study.go, normalize="percent", seed=1, **options)
    assert params.read_bytes() == saved
    hd.combine(sources, study.go, normalize="percent", seed=1, force=True, **options)
    assert params.read_bytes() != saved


def test_proteins_whose_labels_went_into_a_source_are_not_learned_from(study, learned, tmp_path):
    a, b, *ontology = study.files
    truth, store = study.folder / "truth.tsv", tmp_path / "known.zarr"
    known = toy.write(
        tmp_path, "known.tsv", "".join(f"P{n}\t{study.truth[f'P{n}'][-1]}\n" for n in range(30))
    )
    hemdag("combine", a, *ontology, "--known", known, "-o", store)
    summary, _ = run(tmp_path / "out.tsv", store, b, "--truth", truth, "--folds", 2)
    assert 25 <= summary["truth"]["proteins_leaked"] <= 30
    assert summary["truth"]["learned_from"] <= 80 - summary["truth"]["proteins_leaked"]
    # Saved parameters were fitted on the proteins of the truth.
    hemdag("combine", *study.files, "--params", learned[2], "-o", store, "--force")
    assert "no protein is left" in refusal("combine", store, "--truth", truth, "-o", "-")


def test_a_protein_has_no_say_in_its_own_scores(study, learned):
    summary, scores, *_ = learned
    truth = study.truth | {"P0": list(study.dag.terms)}
    again, its = hd.combine(study.files[:2], study.go, truth=truth, folds=2, return_summary=True)
    assert its["parameters"]["correction"] == summary["parameters"]["correction"]
    before = pd.Series(scores).unstack().reindex_like(again).fillna(0)
    np.testing.assert_allclose(again.loc["P0"], before.loc["P0"], atol=1e-5)
    assert np.abs(again - before).to_numpy().max() > 0.01


def test_saved_parameters_give_the_other_proteins_the_same_scores(study, learned, tmp_path):
    _, scores, params, _ = learned
    a, b, *ontology = study.files
    _, again = run(tmp_path / "out.tsv", b, a, *ontology, "--params", params)
    differing = {
        protein for protein, term in scores if again.get((protein, term)) != scores[protein, term]
    }
    assert differing
    assert differing <= set(study.truth)
    rest = *ontology, "--params", params, "-o", tmp_path / "less.tsv"
    assert "none of them is named like x, y" in refusal("combine", f"x={a}", f"y={b}", *rest)
    assert "has no name of its own" in refusal("combine", a, a, *rest)
    with pytest.raises(hd.InputError, match="has no name of its own"):
        hd.combine(study.frames, study.go, params=params)
    assert run(tmp_path / "out.tsv", a, *ontology, "--params", params)[1] != again


@pytest.mark.parametrize(
    ("saved", "given", "places"),
    [
        ("yeast_blast yeast_deepgo", "coli.DeepGO coli.blast", [1, 0]),
        ("blast deepgo ipr", "new_ipr new_blast", [2, 0]),
        ("only", "another", [0]),
        ("a_x a_y", "a_y x", [1, 0]),
        ("Blast blast ipr", "ipr Blast blast", [2, 0, 1]),
        ("blast deepgo", "DeepGO", [1]),
    ],
)
def test_saved_sources_are_found_by_like_names(saved, given, places):
    assert SavedCombination(None, None, saved.split()).match_source_indices(given.split()) == places


def test_saved_parameters_give_the_thresholds_of_fmax(learned):
    from_file = read_thresholds(learned[2]).by_namespace
    records = learned[0]["validation"]
    assert from_file == {one["namespace"]: one["rules"]["learned"]["threshold"] for one in records}


def test_explain_gives_the_learned_scores(study, learned):
    _, scores, params, _ = learned
    protein = next(protein for protein, _ in scores if protein not in study.truth)
    found = json.loads(
        hemdag("explain", *study.files, protein, "--params", params, "--json").stdout
    )
    final = {(protein, one["term"]): one["final"] for one in found["terms"]}
    assert len(final) > 5
    assert final == pytest.approx({cell: scores[cell] for cell in final}, abs=1e-6)


def test_a_run_combines_given_scores(study, tmp_path):
    def run_with(text):
        data = f"scores = {[str(one) for one in study.files[:2]]}\nontology = '{study.go}'\n"
        text = f"output = 'out'\n[data]\n{data}annotations = '{study.folder}/truth.tsv'\n{text}"
        summary = hemdag("run", toy.write(tmp_path, "run.toml", text), "--json").stdout
        return json.loads(summary), hd.read_scores(tmp_path / "out/combined/scores.zarr")

    _, scores = run_with("[combine]\nweights = [3, 1]\n")
    expected = twin.plain_rule("mean", study.arrays, np.array([3, 1]), study.dag)
    np.testing.assert_allclose(as_array(study, scores), expected, atol=1e-6)

    learned = "[combine]\nrule = 'learned'\n[split]\nfolds = 2\n[evaluation]\n"
    summary, scores = run_with(learned)
    assert {"a/flat.zarr", "b/flat.zarr"} <= set(summary["stages_skipped"])
    records = [one for one in summary["evaluation"] if one["learner"] == "combined"]
    fmax = {one["prediction"]: one["fmax"] for one in records if one["namespace"] == "A"}
    assert fmax["combined"] > max(fmax["a"], fmax["b"])
    # Each annotated protein has the scores of one fold's model, and both are used.
    by_fold = [
        hd.combine(
            study.files[:2], study.go, params=tmp_path / f"out/combined/learned-fold-{k}.json"
        )
        for k in (1, 2)
    ]
    agrees = np.array([(one - scores).abs().max(axis=1)[scores.index] < 1e-5 for one in by_fold])
    assert agrees.any(axis=0).all()
    assert (agrees.sum(axis=1) > 20).all()
    assert run_with(learned)[0]["stages_run"] == {}


def test_bounds_hold_under_the_learned_rule(study, learned):
    dag, params = study.dag, learned[2]
    frequent, leaf = dag.terms[dag.children.of(0)[0]], dag.terms[dag.namespaces == "B"][-1]
    bounds = {"exclude_terms": [frequent], "known": {"P0": [leaf]}}
    result = hd.combine(study.files[:2], study.go, params=params, **bounds)
    assert (result[frequent] == 0).all()
    assert result.loc["P0", leaf] == 1
    assert hd.check(result, study.go, **bounds)["within_bounds"]
    assert hd.check(result, study.go)["consistent"]


def test_what_is_learned_from_is_bounded(study, monkeypatch):
    monkeypatch.setattr(stack, "MOST_SCORES", 400)
    options = {"truth": study.truth, "folds": 2, "return_summary": True}
    scores, summary = hd.combine(study.files[:1], study.go, **options)
    assert 20 <= summary["truth"]["learned_from"] < summary["truth"]["with_scores"]
    monkeypatch.setattr("hemdag_dist.blocks.BEST_BYTES", 1)
    assert hd.combine(study.files[:1], study.go, **options)[0].equals(scores)


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("anchors", [10**6], "an anchor is amiss"),
        ("frequency", [0.5], "differ in length"),
        ("units", [[1.0]], "units are amiss"),
        ("context", "x", "damaged"),
    ],
)
def test_damaged_parameters_are_refused(study, learned, tmp_path, key, value, message):
    content = json.loads(learned[2].read_text())
    content["models"]["prior"]["namespaces"]["A"][key] = value
    params = toy.write(tmp_path, "params.json", json.dumps(content))
    assert message in refusal("combine", *study.files, "--params", params, "-o", tmp_path / "o.tsv")


@pytest.mark.parametrize(
    ("version", "flags", "expected"),
    [(1, ["--prior"], "combined.tsv"), (2, ["--prior"], "prior.tsv"), (2, [], "combined.tsv")],
)
def test_the_frozen_parameters_give_the_frozen_scores(tmp_path, version, flags, expected):
    directory = DATA / "frozen" / f"combination-{version}"
    _, scores = run(
        tmp_path / "out.tsv", *FROZEN_SOURCES, "--params", directory / "learned.json", *flags
    )
    assert scores == pytest.approx(toy.read_long(directory / expected), abs=1e-5)


def test_parameters_that_have_only_a_prior_give_the_mean_by_default(tmp_path):
    _, scores = run(tmp_path / "out.tsv", *FROZEN_SOURCES, "--params", FROZEN / "learned.json")
    assert scores == run(tmp_path / "out.tsv", *FROZEN_SOURCES)[1]


@needs_shared
@pytest.mark.filterwarnings("ignore:.* terms are obsolete")
def test_e_coli_gets_only_supported_terms_and_keeps_atp_binding():
    names = "eggnog.emapper.annotations.gz", "interproscan-go.tsv.gz"
    sources = [SHARED / "ecoli" / name for name in names]
    go = hd.Ontology.read(SHARED / "ontologies/go.2024-09-08.obo.gz", namespace="MF")
    scores = hd.combine(sources, go, truth=SHARED / "ecoli/truth-experimental-2025.tsv.gz", folds=2)
    assert (scores > 0).equals(hd.combine(sources, go) > 0)
    assert scores.loc["b2699", "GO:0005524"] >= 0.2


def test_a_store_resumes_unless_the_sources_change_places(study, tmp_path, monkeypatch):
    rest = *study.files[2:], "--weights", "3,1", "-o", tmp_path / "out.zarr", "--threads", 1
    calls, combine_rows = [], workflow.combine_rows

    def failing(*given):
        calls.append(given[-1])
        if len(calls) == 2:
            raise RunError("interrupted")
        return combine_rows(*given)

    # In stores, both sources have all the proteins in one order.
    a, b = tmp_path / "a.zarr", tmp_path / "b.zarr"
    monkeypatch.setattr("hemdag_dist.blocks.BEST_BYTES", 1)
    for frame, path in zip(study.frames, (a, b), strict=True):
        hd.write_scores(frame, path)
    monkeypatch.setattr(workflow, "combine_rows", failing)
    assert "interrupted" in refusal("combine", a, b, *rest)
    assert "--force" in refusal("combine", f"a={b}", f"b={a}", *rest)
    hemdag("combine", a, b, *rest)
    assert calls.count(calls[0]) == 1
    expected = twin.plain_rule("mean", study.arrays, np.array([3, 1]), study.dag)
    stored = hd.read_scores(tmp_path / "out.zarr")
    np.testing.assert_allclose(as_array(study, stored), expected, atol=1e-6)
