import json
import re
import shutil
from pathlib import Path

import pytest

from hemdag_dist.errors import InputError
from hemdag_dist.workflows.run.ledger import read_record
from hemdag_dist.workflows.run.plan import read_plan
from tests.support import DATA, ROOT, hemdag, needs_shared, refusal
from tests.workflows.learning import world
from tests.workflows.learning.world import LEAVES, best_leaves, stored, summary, write

START = world.DATA + 'features = "domains.tsv"\n'
CHAIN = "[induction]\nn_trees = 10\nleaf_size = 1\n[pca]\ncomponents = 20\n"
RIDGE = '[[learner]]\nname = "ridge"\n'
JUDGED = "[correction]\n[evaluation]\n"


def run(text, *more):
    Path("run.toml").write_text(text)
    return summary("run", "run.toml", *more)


def test_a_rerun_does_only_what_has_changed(leaves):
    config = START + "[split]\nfolds = 2\n" + CHAIN + RIDGE + JUDGED
    first = run(config)
    assert best_leaves("out/ridge/isodescensTAU.zarr") == leaves
    again = run("# a comment\n" + config)
    assert (again["stages_run"], again["evaluation"]) == ({}, first["evaluation"])
    config = config.replace("[correction]", "[correction]\ntau = 0.2")
    assert set(run(config)["stages_run"]) == {"ridge/isodescensTAU.zarr", "ridge/evaluation.json"}
    config = config.replace("components = 20", "components = 21")
    kept = ["work/fold-1/induction.model", "work/fold-2/induction.model", "truth.tsv.gz"]
    assert run(config)["stages_skipped"] == kept
    shutil.rmtree("out/ridge/flat.zarr/scores/c")
    assert list(run(config)["stages_run"]) == ["ridge/flat.zarr"]
    shutil.rmtree("out/ridge/flat.zarr/ontology")
    assert list(run(config)["stages_run"]) == ["ridge/flat.zarr"]
    write(Path("truth.tsv"), list(leaves.items())[1:])
    assert run(config)["stages_skipped"] == []


def test_the_learners_are_combined(leaves):
    config = START + '[split]\nkind = "holdout"\n' + RIDGE + '[[learner]]\nname = "frequency"\n'
    found = run(config + '[combine]\nrule = "learned"\n[evaluation]\n[report]\n')["evaluation"]
    assert [path.parent.name for path in Path("out").glob("*/report.html")] == ["combined"]
    assert re.search("(?s)frequency.*Fmax", Path("out/combined/report.html").read_text())
    fmax = {one["prediction"]: one["fmax"] for one in found if one["learner"] == "combined"}
    assert fmax["combined"] > fmax["ridge"] - 0.05 > fmax["frequency"]
    Path("run.toml").write_text(config + "[combine]\nweights = [1]\n")
    assert "1 weights for 2 sources" in refusal("run", "run.toml", "--check")


def test_the_figures_are_those_of_evaluate(leaves):
    ours = run(START + '[split]\nkind = "hold-out"\n' + RIDGE + "[evaluation]\n")
    (theirs,) = summary("evaluate", "out/ridge/flat.zarr", "--truth", "out/truth.tsv.gz")
    assert ours["tested"] == theirs["proteins"] == 24
    assert all(ours["evaluation"][0][key] == theirs[key] for key in ("fmax", "auprc", "micro_ap"))


@pytest.mark.parametrize("shuffled", [False, True])
def test_shuffled_labels_give_chance_and_true_ones_do_not(leaves, tmp_path, shuffled):
    world.make(tmp_path, 300, 400, shuffled)
    chain = CHAIN.replace("[induction]", '[induction]\nname = "eefi"\nomega = 3.0\njoint = true')
    learners = RIDGE + '[[learner]]\nname = "glm"\nn_selected = 5\n'
    records = run(START + "[split]\nfolds = 3\n" + chain + learners + JUDGED)["evaluation"]
    assert len(records) == 4
    assert all(
        abs(one["auroc"] - 0.5) < 0.06 if shuffled else one["auroc"] > 0.8 for one in records
    )


def test_the_labels_of_test_proteins_change_no_score(leaves):
    test = list(leaves)[:30]
    write(Path("test.txt"), [[protein] for protein in test])
    config = START + '[split]\nkind = "holdout"\ntest = "test.txt"\n' + CHAIN + RIDGE + JUDGED
    config += '[tuning]\nmethod = "tprW"\n'
    run(config)
    write(Path("truth.tsv"), [*(leaves | dict.fromkeys(test, LEAVES[0])).items()])
    run(config, "-o", "other")
    for name in ("flat", "isodescensTAU", "tuned"):
        assert stored(f"out/ridge/{name}.zarr") == stored(f"other/ridge/{name}.zarr")
    assert (
        Path("out/ridge/ranking.json").read_text() == Path("other/ridge/ranking.json").read_text()
    )


def test_each_fold_is_corrected_with_its_own_tuned_parameters(leaves, tmp_path):
    world.make(tmp_path, shuffled=True)
    tuning = '[tuning]\nmethod = "tprW,descensT"\n[evaluation]\n[report]\n'
    run(START + "[split]\nfolds = 2\n" + '[[learner]]\nname = "glm"\n' + tuning)
    tuned, choices = stored("out/glm/tuned.zarr"), set()
    for fold in ("fold-1", "fold-2"):
        params = Path(f"out/glm/tuned-{fold}.json")
        hemdag("correct", f"out/work/{fold}/glm.zarr", "--params", params, "-o", f"{fold}.zarr")
        assert stored(f"{fold}.zarr").items() <= tuned.items()
        assert stored(f"out/work/{fold}-tuning/glm.zarr").keys().isdisjoint(stored(f"{fold}.zarr"))
        choices.add(params.read_text())
    assert len(choices) == 2
    assert "Fmax" in Path("out/glm/report.html").read_text()


def test_a_time_lapse_tests_the_proteins_that_were_unknown(leaves):
    old, new = list(leaves.items())[:100], dict(list(leaves.items())[100:])
    write(Path("later.tsv"), [*leaves.items(), ("p001", LEAVES[5])])
    write(Path("truth.tsv"), [*old, ("p119", world.ROOT)])
    split = '[split]\nkind = "time-lapse"\n[split.later]\nannotations = "later.tsv"\n'
    assert run(START + split + RIDGE + JUDGED)["evaluation"][0]["auprc"] == 1
    assert best_leaves("out/ridge/flat.zarr") == new


def test_without_a_split_the_model_is_kept_and_its_scores_can_start_another_run(leaves):
    run(START + RIDGE)
    hemdag("predict", "out/ridge/trained.model", "domains.tsv", "-o", "flat.tsv")
    tuning = '[split]\nfolds = 2\n[tuning]\nmethod = "tprW"\n'
    found = run(world.DATA + 'scores = "flat.tsv"\n' + tuning + JUDGED, "-o", "second")
    assert stored("second/given/flat.zarr") == stored("out/ridge/flat.zarr")
    assert [one["prediction"] for one in found["evaluation"]] == ["flat", "isodescensTAU", "tuned"]


def test_annotations_reach_the_features_through_string_aliases(leaves):
    aliases = [(protein, protein.upper(), "SGD_ID") for protein in leaves]
    write(Path("aliases.tsv"), [("#string_protein_id", "alias", "source"), *aliases])
    write(Path("truth.tsv"), [(protein.upper(), leaf) for protein, leaf in leaves.items()])
    run(START + 'id_map = "aliases.tsv"\nalias_source = "SGD_ID"\n' + RIDGE)
    assert best_leaves("out/ridge/flat.zarr") == leaves


def test_without_a_learner_features_are_written(leaves):
    run(START + CHAIN)
    assert len(stored("out/features.zarr", "features")["p000"]) == 20
    assert run(START + CHAIN)["stages_skipped"] == ["features.zarr"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (START + "min_positive = 3\n" + RIDGE, "Did you mean min_positives?"),
        (START + RIDGE + "[evalution]\n", "Did you mean evaluation?"),
        (START + "folds = 3\n" + RIDGE, "it belongs in [split]"),
        (START + RIDGE + "alpa = 1\n", "Did you mean alpha?"),
        (START + RIDGE + "[induction]\ntrees = 3\n", "Did you mean n_trees?"),
        (START + RIDGE + '[split]\nfolds = "5"\n', "folds in [split] is '5'"),
        (START + RIDGE + '[split]\ntest = "truth.tsv"\n', 'needs kind = "holdout"'),
        (START + RIDGE + '[split]\nkind = "holdout"\ntest = "truth.tsv"\n', "none is left"),
        (START + RIDGE + '[correction]\nmethods = "htd"\ntau = 0.1\n', "uses tau"),
        (START + RIDGE + "[evaluation]\n", "needs [split]"),
        (START + RIDGE + '[split]\n[evaluation]\nia = "edges.tsv"\n', "edges.tsv"),
        (START + RIDGE + '[[learner]]\nname = "neighbor-vote"\n', "STRING links"),
        (START + RIDGE + '[tuning]\nmetric = "fmx"\n', "Did you mean fmax?"),
        (START + RIDGE + '[tuning]\nmethod = ["htd", "gpv"]\n', "Did you mean gpav?"),
        (START + RIDGE + '[correction]\n[bounds]\ntaxon = "zzz"\n', "as taxonomy in [bounds]"),
        (START + RIDGE + RIDGE, "its own label"),
        (START + RIDGE + 'label = "../up"\n', "name a folder"),
        (START.replace("domains", "nowhere") + RIDGE, "cannot find nowhere.tsv"),
        (START.replace('"out"', '"."') + RIDGE, "overlaps the input"),
        (START + "[learner\n", "not TOML"),
        (START.replace('"out"', '"edges.tsv.d/a"') + RIDGE, "cannot write edges.tsv.d/a"),
        pytest.param(START + "a = " + "[" * 5000 + "]" * 5000, "too deeply", id="lists"),
        pytest.param(START + RIDGE + "alpha" + ".a" * 99 + " = 1", "too deeply", id="key"),
        pytest.param(START + "a" + ".a" * 10**5 + " = 1", "too deeply", id="long key"),
        pytest.param("seed = " + "9" * 5000, "not TOML", id="long number"),
    ],
)
def test_a_bad_config_is_refused_before_any_work(leaves, text, message):
    Path("run.toml").write_text(text)
    Path("edges.tsv.d").touch()
    assert message in refusal("run", "run.toml")
    assert not Path("out").exists()


def test_a_folder_of_other_files_is_left_alone(leaves):
    Path("out").mkdir()
    Path("out/notes.txt").touch()
    Path("run.toml").write_text(START + RIDGE)
    assert "not the output of a run" in refusal("run", "run.toml", "--force")


def test_the_record_of_format_1_is_read_and_a_newer_one_refused(tmp_path):
    assert list(read_record(str(DATA / "frozen" / "run-1"))[0]) == [
        "ridge/trained.model",
        "ridge/flat.zarr",
    ]
    (tmp_path / "run.json").write_text(json.dumps({"format_version": 2}))
    with pytest.raises(InputError, match="Upgrade"):
        read_record(str(tmp_path))


EVERY_STAGE = "[split]\nfolds = 2\n" + CHAIN + RIDGE + JUDGED + '[tuning]\nmethod = "tprW"\n'


def test_the_stages_of_a_released_run_and_damaged_outputs_are_made_again(leaves):
    """The frozen record, which has no checksums, is of the same config on the same files."""
    first = run(START + EVERY_STAGE)
    tuned = stored("out/ridge/tuned.zarr")
    record = Path("out/run.json").read_text()
    shutil.copy(DATA / "frozen" / "run-1-every-stage.json", "out/run.json")
    upgraded = run(START + EVERY_STAGE)
    assert {"ridge/evaluation.json", "ridge/tuned.zarr"} <= upgraded["stages_run"].keys()
    assert upgraded["evaluation"] == first["evaluation"]
    cut = ["work/fold-1/pca.model", "truth.tsv.gz", "ridge/evaluation.json"]
    for name in [*cut, "ridge/flat.zarr/scores/c/0/0", "ridge/tuned.zarr/zarr.json"]:
        Path("out", name).write_bytes(Path("out", name).read_bytes()[:-9])
    again = run(START + EVERY_STAGE)
    assert set(again["stages_run"]) == {*cut, "ridge/flat.zarr", "ridge/tuned.zarr"}
    assert (again["evaluation"], stored("out/ridge/tuned.zarr")) == (first["evaluation"], tuned)
    Path("out/run.json").write_text(record)
    Path("out/ridge/ranking-fold-2.json").write_text("[]")
    assert "ridge/tuned-fold-2.json" in run(START + EVERY_STAGE)["stages_run"]


@pytest.mark.parametrize("name", ["ridge/evaluation.json", "ridge/terms.tsv", "truth.tsv.gz"])
def test_a_file_that_the_run_did_not_write_is_replaced_only_with_force(leaves, name):
    config = START + "[split]\nfolds = 2\n" + RIDGE
    run(config)
    Path("out", name).write_text("mine")
    Path("run.toml").write_text(config + "[evaluation]\n")
    assert "this run did not write it" in refusal("run", "run.toml")
    assert Path("out", name).read_text() == "mine"
    assert run(config + "[evaluation]\n", "--force")["evaluation"]


def test_tuned_parameters_keep_the_normalisation(leaves):
    write(Path("bits.tsv"), [(one, leaf, 50 + at) for at, (one, leaf) in enumerate(leaves.items())])
    run(world.DATA + 'scores = "bits.tsv"\nnormalize = "max"\n[tuning]\nmethod = "tprW"\n')
    assert json.loads(Path("out/given/tuned.json").read_text())["normalize"] == "max"


def test_an_error_advises_keys_and_no_flags(leaves):
    Path("run.toml").write_text(world.DATA + 'scores = "flat.tsv"\n[correction]\n')
    write(Path("flat.tsv"), [("p000", LEAVES[0], 50)])
    assert 'normalize = "percent" in [data]' in refusal("run", "run.toml")
    write(Path("flat.tsv"), [("p000", f"GO:00000{at}", 0.5) for at in range(10, 50)])
    assert "prepare the file with `hemdag convert`" in refusal("run", "run.toml")


def test_the_example_config_passes_the_check():
    found = summary("run", ROOT / "configs" / "example.toml", "--check")
    assert found["tested"] == found["annotated"] > 1000


@needs_shared
@pytest.mark.parametrize(
    "path", sorted((ROOT / "configs").glob("*.toml")), ids=lambda one: one.stem
)
def test_every_shipped_config_is_valid(path):
    plan = read_plan(str(path))
    assert plan.learners or plan.config.sequences


def test_bounds_hold_in_every_fold_and_known_terms_are_not_hits(leaves):
    write(Path("known.tsv"), [(protein, world.RARE) for protein in list(leaves)[::2]])
    write(Path("excluded.txt"), [[LEAVES[0]]])
    config = START + "[split]\nfolds = 2\n" + RIDGE + JUDGED + "[report]\n"
    config += '[tuning]\nmethod = "htd,max"\nmetric = "wfmax"\n'
    config += '[bounds]\nknown = "known.tsv"\nexclude_terms = "excluded.txt"\n'
    ours = run(config)["evaluation"][-1]
    for name in ("isodescensTAU", "tuned"):
        for protein, row in stored(f"out/ridge/{name}.zarr").items():
            assert (row[LEAVES[0]], row[world.RARE]) == (0, int(protein[1:]) % 2 == 0)
    flags = "--truth", "out/truth.tsv.gz", "--known", "known.tsv"
    (theirs,) = summary("evaluate", "out/ridge/tuned.zarr", *flags)
    assert ours["fmax"] == theirs["fmax"]
    assert f"{ours['fmax']:.3f}" in Path("out/ridge/report.html").read_text()
    write(Path("excluded.txt"), [[LEAVES[1]]])
    again = run(config.replace("[report]\n", ""))
    assert "ridge/flat.zarr" in again["stages_skipped"]
    assert {"ridge/isodescensTAU.zarr", "ridge/tuned.zarr"} <= again["stages_run"].keys()
    Path("run.toml").write_text(config + "taxon = 999999999\n")
    assert "999999999" in refusal("run", "run.toml", "--check")


def test_annotated_proteins_without_features_change_no_figure(leaves):
    config = START + "[split]\nfolds = 2\n" + RIDGE + JUDGED
    before = run(config)["evaluation"]
    with open("truth.tsv", "a") as truth:
        truth.writelines(f"absent{number}\t{LEAVES[0]}\n" for number in range(50))
    assert run(config, "--force")["evaluation"] == before
