"""No evaluation counts a protein whose own labels went into its scores."""

import json
import shutil
from pathlib import Path

import pytest
import xarray

import hemdag_dist as hd
from hemdag_dist.io.store import Store
from hemdag_dist.io.store.layout import read_attributes, write_attributes
from hemdag_dist.ontology.leakage import Leakage, find_trained
from tests.report.text_only import skip_figures  # noqa: F401
from tests.support import DATA, hemdag, refusal
from tests.workflows.learning import world
from tests.workflows.learning.world import LABELS, LEAVES, RARE, summary, write

ONTOLOGY = LABELS[2:]
FIRST_HALF = [f"p{index:03}" for index in range(60)]
INDUCTION = ["--trees", 5, "--leaf-size", 1, "--components", 8]
NOTHING_LEFT = "no protein is left"


@pytest.fixture
def labels(leaves):
    """flat.tsv scores the wrong leaf highest. known.tsv and half.txt cover `FIRST_HALF`."""
    rows = []
    for protein, leaf in leaves.items():
        rows += [(protein, LEAVES[LEAVES.index(leaf) - 3], 0.9), (protein, world.ROOT, 0.5)]
    write(Path("flat.tsv"), rows)
    write(Path("known.tsv"), [(protein, leaves[protein]) for protein in FIRST_HALF])
    write(Path("half.txt"), [(protein,) for protein in FIRST_HALF])
    return leaves


def correct_with_known(known="known.tsv", output="known.zarr"):
    hemdag("correct", "flat.tsv", *ONTOLOGY, "--known", known, "--method", "max", "-o", output)


def count_proteins(*arguments):
    """The evaluated and the leaked proteins, which must be the same for every prediction."""
    records = summary("evaluate", *arguments, *LABELS)
    (counts,) = {(record["proteins"], record["proteins_leaked"]) for record in records}
    return counts


def read_leakage(path, kind="scores"):
    return Store.open(path, kind).read_leakage()


def run_config(text):
    Path("run.toml").write_text(world.DATA + text)
    return summary("run", "run.toml")


def test_ids_match_by_accession():
    leakage = find_trained(["P12345", "NP_000001.1", "g1"], ["sp|P12345|A", "NP_000001.2", "g2"])
    assert leakage.trained == {"sp|P12345|A", "NP_000001.2"}
    queries = ["UniProtKB:P12345", "P12345-2", "NP_000001", "g1"]
    assert leakage.compute_mask(queries).tolist() == [True, False, True, False]


def test_scores_that_are_their_own_truth_are_refused_by_every_command(labels):
    correct_with_known("truth.tsv")
    for command in [
        ("evaluate", "known.zarr"),
        ("evaluate", "flat.tsv", "known.zarr"),
        ("evaluate", "known.zarr", "--known", "known.tsv"),
        ("tune", "known.zarr", "-o", "tuned.json"),
        ("report", "known.zarr", "-o", "report.html"),
        ("report", "flat.tsv", "--corrected", "known.zarr", "-o", "report.html"),
    ]:
        message = refusal(*command, *LABELS)
        assert NOTHING_LEFT in message
        assert "--known" in message
    with pytest.raises(hd.InputError, match=NOTHING_LEFT):
        hd.evaluate("known.zarr", "truth.tsv", "edges.tsv")
    with pytest.raises(hd.InputError, match=NOTHING_LEFT):
        hd.tune("known.zarr", "truth.tsv", "edges.tsv")
    Path("run.toml").write_text(world.DATA + 'scores = "known.zarr"\n[evaluation]\n')
    assert NOTHING_LEFT in refusal("run", "run.toml")


def test_misses_alone_are_no_evaluation(labels):
    Path("flat.tsv").write_text("".join(Path("flat.tsv").read_text().splitlines(True)[:120]))
    correct_with_known()
    assert "all 60 annotated proteins" in refusal("evaluate", "known.zarr", *LABELS)


def test_known_proteins_are_left_out_and_counted(labels):
    correct_with_known()
    (record,) = summary("evaluate", "known.zarr", *LABELS)
    assert (record["fmax"], record["proteins_without_truth"]) == (0, 0)
    assert count_proteins("flat.tsv", "known.zarr") == (60, 60)
    assert "60 proteins are left out" in hemdag("evaluate", "known.zarr", *LABELS).stdout
    (tuned,) = summary("tune", "known.zarr", *LABELS, "--method", "htd", "-o", "tuned.json")
    assert (tuned["proteins"], tuned["proteins_leaked"]) == (60, 60)
    report = summary("report", "flat.tsv", "--corrected", "known.zarr", *LABELS, "-o", "r.html")
    assert report["proteins_leaked"] == {"all": 60}
    (record,) = run_config('scores = "known.zarr"\n[evaluation]\n')["evaluation"]
    assert (record["fmax"], record["proteins"], record["proteins_leaked"]) == (0, 60, 60)
    assert read_leakage("out/given/flat.zarr") == read_leakage("known.zarr")


def test_partial_knowledge_keeps_the_proteins_without_their_known_cells(labels):
    write(Path("rare.tsv"), [(protein, RARE) for protein in labels])
    write(Path("truth.tsv"), [*labels.items(), *((protein, RARE) for protein in labels)])
    write(Path("one.tsv"), [("p000", RARE)])
    correct_with_known("rare.tsv")
    for known in ("rare.tsv", "one.tsv"):  # the store's record completes the second
        (record,) = summary("evaluate", "known.zarr", *LABELS, "--known", known)
        assert (record["fmax"], record["proteins"], record["proteins_leaked"]) == (0, 120, 0)


def test_the_record_is_inherited_and_follows_the_id_map(labels):
    correct_with_known()
    write(Path("ids.tsv"), [(protein, f"Q00{protein[1:]}") for protein in labels])
    write(Path("other.tsv"), [("sp|Q00000|A", RARE, 0.1)])
    hemdag("convert", "known.zarr", "--id-map", "ids.tsv", "-o", "mapped.zarr")
    hemdag("combine", "other.tsv", "mapped.zarr", "-o", "combined.zarr")
    hemdag("parts", "plan", 1, "correct", "combined.zarr", "-o", "parts.zarr")
    hemdag("parts", "run", "parts.zarr", 0)
    hemdag("parts", "finalise", "parts.zarr")
    assert read_leakage("parts.zarr").known["sp|Q00000|A"] == {labels["p000"]}
    assert count_proteins("parts.zarr", "--truth-id-map", "ids.tsv") == (60, 60)
    assert count_proteins("known.zarr", "--id-map", "ids.tsv", "--truth-id-map", "ids.tsv") == (
        60,
        60,
    )


def test_a_store_with_a_record_is_replaced_verified_and_read_by_xarray(labels):
    correct_with_known()
    hemdag("correct", "flat.tsv", *ONTOLOGY, "--known", "known.tsv", "-o", "known.zarr", "--force")
    assert summary("inspect", "known.zarr", "--verify")["leakage"]["known"] == 60
    xarray.open_zarr("known.zarr").drop_encoding().to_zarr("copy.zarr", consolidated=False)
    assert "--known" in refusal("evaluate", "copy.zarr", *LABELS)
    shutil.rmtree("known.zarr/leakage")
    assert "'leakage' is damaged or missing" in refusal("evaluate", "known.zarr", *LABELS)


def test_the_frozen_record_is_read():
    expected = Leakage(frozenset({"P1"}), {"P2": frozenset({"A", "B"}), "P3": frozenset()})
    assert read_leakage(str(DATA / "frozen" / "store-1-leakage.zarr")) == expected


def test_a_released_store_with_known_bounds_needs_known(labels):
    assert read_leakage(str(DATA / "frozen" / "store-1.zarr")) == Leakage()
    correct_with_known()
    shutil.rmtree("known.zarr/leakage")
    attributes = read_attributes("known.zarr")
    del attributes["leakage"]
    write_attributes("known.zarr", attributes)
    hemdag("correct", "known.zarr", "-o", "derived.zarr")
    for store in ("known.zarr", "derived.zarr"):
        assert "Give the same --known" in refusal("evaluate", store, *LABELS)
        assert count_proteins(store, "--known", "known.tsv") == (61, 0)  # p000 also has RARE


def test_predictions_for_training_proteins_are_left_out(labels):
    training = "train", "domains.tsv", *LABELS, "--learner", "ridge", "--min-positives", 2
    hemdag(*training, "--proteins", "half.txt", "-o", "ridge.model")
    hemdag("predict", "ridge.model", "domains.tsv", "-o", "predicted.zarr")
    assert read_leakage("predicted.zarr").trained == set(FIRST_HALF)
    assert count_proteins("predicted.zarr", "--known", "known.tsv") == (60, 1)
    assert count_proteins("predicted.zarr") == (60, 60)
    hemdag(*training, "--folds", 2, "-o", "folds.zarr")
    assert count_proteins("folds.zarr") == (120, 0)


def test_induced_features_test_only_the_other_proteins(labels):
    inducing = "features", "domains.tsv", *LABELS, *INDUCTION, "--min-positives", 2
    folds = *LABELS, "--learner", "ridge", "--min-positives", 2, "--folds", 2, "-o", "folds.zarr"
    hemdag(*inducing, "-o", "all.zarr")
    assert "--induce" in refusal("train", "all.zarr", *folds)
    hemdag(*inducing, "--proteins", "half.txt", "-o", "half.zarr", "--save-model", "efi.model")
    hemdag("features", "domains.tsv", "--model", "efi.model", "-o", "applied.zarr")
    hemdag("features", "applied.zarr", "--components", 6, "-o", "reduced.zarr")
    assert read_leakage("reduced.zarr", "features").trained == set(FIRST_HALF)
    assert summary("train", "reduced.zarr", *folds)["proteins_leaked"] == 60
    assert set(Store.open("folds.zarr").proteins) == labels.keys() - set(FIRST_HALF)
    config = 'features = "half.zarr"\n[split]\nfolds = 2\n[[learner]]\nname = "ridge"\n'
    (record,) = run_config(config + "[evaluation]\n")["evaluation"]
    assert (record["proteins"], record["proteins_leaked"]) == (60, 60)
    assert count_proteins("out/ridge/flat.zarr") == (60, 60)


def test_tuned_parameters_leak_only_the_proteins_that_chose_them(labels):
    tuning = "tune", "flat.tsv", *LABELS, "--method", "tprW", "--test", "half.txt"
    hemdag(*tuning, "-o", "tuned.json", "--corrected", "crossed.zarr")
    assert count_proteins("crossed.zarr") == (120, 0)
    hemdag("correct", "flat.tsv", *ONTOLOGY, "--params", "tuned.json", "-o", "tuned.zarr")
    assert read_leakage("tuned.zarr").trained == labels.keys() - set(FIRST_HALF)
    report = summary("report", "flat.tsv", *LABELS, "--params", "tuned.json", "-o", "r.html")
    assert report["proteins_leaked"] == {"all": 60}
    content = json.loads(Path("tuned.json").read_text()) | {"training_proteins": 3}
    Path("tuned.json").write_text(json.dumps(content))
    assert "damaged" in refusal("correct", "tuned.zarr", "--params", "tuned.json", "-o", "x.zarr")


@pytest.mark.parametrize(
    ("split", "leaked_count"),
    [
        ("", 120),
        ("[split]\nfolds = 2\n", 0),
        ('[split]\nkind = "holdout"\ntest = "half.txt"\n', 60),
    ],
)
def test_a_run_records_the_proteins_that_are_not_out_of_fold(labels, split, leaked_count):
    run_config('scores = "flat.tsv"\n' + split + '[tuning]\nmethod = "tprW"\n')
    assert len(read_leakage("out/given/tuned.zarr").trained) == leaked_count


def test_a_run_without_a_split_records_its_training_set(labels):
    run_config('features = "domains.tsv"\n[[learner]]\nname = "ridge"\n[correction]\n')
    assert NOTHING_LEFT in refusal("evaluate", "out/ridge/isodescensTAU.zarr", *LABELS)
