"""One set of scores gets the same figures from evaluate, report, tune, run and Python."""

import json
import re

import pytest

import hemdag_dist as hd
from tests.evaluation.files import write_files, write_long, write_pairs
from tests.report.text_only import skip_figures  # noqa: F401
from tests.support import hemdag, refusal


@pytest.fixture
def case(tmp_path):
    """A quarter of the annotated proteins have no scores, and one has only a root."""
    case = write_files(tmp_path)
    case.labels.iloc[0] = False
    case.labels.iloc[0, 0] = True
    write_pairs(tmp_path / "truth.tsv", case.labels)
    write_long(case.flat, case.scores[:60])
    return case


def read_records(*arguments):
    return json.loads(hemdag(*arguments, "--json").stdout)


def get_figures(records, *keys):
    return [record[key] for record in records for key in keys]


def test_roots_and_proteins_with_only_a_root_count_only_on_request(case):
    default, without, counted = (
        read_records("evaluate", case.flat, *case.against, *flags)[0]
        for flags in ([], ["--no-roots"], ["--roots"])
    )
    dag = hd.Ontology.read(case.ontology[1])._dag
    terms = dag.terms[(dag.namespaces == default["namespace"]) & ~dag.is_root]
    assert default == without
    assert default["proteins"] == case.labels[terms].any(axis=1).sum() < counted["proteins"]
    assert default["fmax"] < counted["fmax"]


def test_a_streamed_truth_counts_no_miss_that_has_only_a_root(case, monkeypatch):
    write_long(case.flat, case.scores[1:60])
    held = read_records("evaluate", case.flat, *case.against)
    monkeypatch.setattr("hemdag_dist.io.truth.FEW_ROWS", 100)
    streamed = read_records("evaluate", case.flat, *case.against)
    assert get_figures(streamed, "proteins") == get_figures(held, "proteins")


@pytest.mark.parametrize("option", [None, "roots", "scored_only", "known"])
def test_every_command_gives_the_figures_of_evaluate(case, option):
    directory, truth = case.folder, case.against[1]
    flags, keywords, rules, bounds = [], {}, "", ""
    if option == "known":
        known = write_pairs(directory / "known.tsv", case.labels.iloc[::3, :3])
        flags, keywords, bounds = ["--known", known], {"known": known}, f'known = "{known}"'
    elif option:
        flags, keywords, rules = (
            [f"--{option.replace('_', '-')}"],
            {option: True},
            f"{option} = true",
        )
    store, bound_flags = directory / "max.zarr", flags if bounds else []
    hemdag("correct", case.flat, *case.ontology, "--method", "max", *bound_flags, "-o", store)
    records = read_records("evaluate", store, *case.against, *flags)
    keys = "proteins", "fmax", "auprc"
    expected = pytest.approx(get_figures(records, *keys), abs=1e-6)

    in_python = hd.evaluate(store, truth, case.ontology[1], **keywords).summary
    assert get_figures(in_python.to_dict("records"), *keys) == expected

    tuning = "tune", case.flat, *case.against, "--method", "max,htd", "-o", directory / "tuned.json"
    tuned = [
        record | next(entry for entry in record["ranking"] if entry["method"] == "max")
        for record in read_records(*tuning, *flags)
    ]
    assert get_figures(tuned, *keys) == expected

    config = f'output = "out"\n[data]\nscores = "{case.flat}"\nannotations = "{truth}"\n'
    config += f'ontology = "go.obo"\n[correction]\nmethods = "max"\n[evaluation]\n{rules}\n'
    (directory / "run.toml").write_text(config + (f"[bounds]\n{bounds}" if bounds else "[report]"))
    in_run = read_records("run", directory / "run.toml")["evaluation"]
    max_records = [record for record in in_run if record["prediction"] == "max"]
    assert get_figures(max_records, *keys) == expected

    hemdag(
        "report", case.flat, "--corrected", store, *case.against, *flags, "-o", directory / "r.html"
    )
    for page in directory.rglob("*.html"):
        shown = re.findall(r"Fmax is ([\d.]+),.*\n.*; (\d+) proteins", page.read_text())
        assert shown == [(f"{record['fmax']:.3f}", str(record["proteins"])) for record in records]


@pytest.mark.parametrize("is_streamed", [False, True])
def test_tuning_counts_misses_among_the_test_proteins_too(case, monkeypatch, is_streamed):
    test_ids = case.scores.index[: 60 if is_streamed else None : 2]
    (case.folder / "test.txt").write_text("\n".join(test_ids))
    (case.folder / "rest.txt").write_text("\n".join(case.scores.index.difference(test_ids)))
    test, rest = (
        read_records("evaluate", case.flat, *case.against, "--proteins", case.folder / name)
        for name in ("test.txt", "rest.txt")
    )
    if is_streamed:
        monkeypatch.setattr("hemdag_dist.io.truth.FEW_ROWS", 100)
    tuning = "tune", case.flat, *case.against, "--method", "max,htd", "-o", case.folder / "t.json"
    records = read_records(*tuning, "--test", case.folder / "test.txt")
    flat = [next(entry for entry in r["ranking"] if entry["method"] == "flat") for r in records]
    for actual, expected in [(flat, rest), ([entry["test"] for entry in flat], test)]:
        figures = get_figures(expected, "fmax", "auprc")
        assert get_figures(actual, "fmax", "auprc") == pytest.approx(figures, abs=1e-6)


@pytest.mark.parametrize(
    ("methods", "outcome", "chosen"),
    [("isodescensTAU", "changes them", "isodescensTAU"), ("and,max", "improves them", "max")],
)
def test_tune_reports_no_winner_for_consistent_scores(case, methods, outcome, chosen):
    store, output = case.folder / "htd.zarr", case.folder / "tuned.json"
    hemdag("correct", case.flat, *case.ontology, "--method", "htd", "-o", store)
    tuning = *case.against, "--method", methods, "--metric", "fmax", "-o", output, "--force"
    result = hemdag("tune", store, *tuning)
    assert f"are consistent already, and no parameter {outcome}" in result.stderr
    assert "Chosen" not in result.stdout
    assert "training_proteins" not in json.loads(output.read_text())
    keys = "method", "already_consistent", "nothing_to_tune"
    assert get_figures(read_records("tune", store, *tuning)[:1], *keys) == [chosen, True, True]
    assert not any(get_figures(read_records("tune", case.flat, *tuning), *keys[1:]))


def test_no_output_replaces_an_input_or_without_force_a_file(case):
    truth, existing = case.against[1], case.folder / "existing.tsv"
    existing.write_text("mine")
    tuning = "tune", case.flat, *case.against, "--method", "htd"
    for command in [
        ("evaluate", case.flat, *case.against, "--curves"),
        ("evaluate", case.flat, *case.against, "--per-term"),
        (*tuning, "-o"),
        (*tuning, "-o", case.folder / "tuned.json", "--corrected"),
    ]:
        assert "exists" in refusal(*command, existing)
        assert "is the input" in refusal(*command, truth, "--force")
    tuned = hd.tune(case.flat, truth, case.ontology[1], "htd")
    for path in (case.flat, truth, case.ontology[1]):
        with pytest.raises(hd.InputError, match="is the input"):
            tuned.save(path, force=True)
    assert existing.read_text() == "mine"
