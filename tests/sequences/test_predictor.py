"""From FASTA to annotations. But for one test, shared words stand in for DIAMOND's alignments."""

import json
import re
import shutil
import tracemalloc
import zipfile
import zlib
from dataclasses import replace
from operator import eq

import numpy as np
import pandas as pd
import pytest

import hemdag_dist as hd
from hemdag_dist.errors import RunError
from hemdag_dist.io import diamond, embeddings
from hemdag_dist.io.embeddings import EmbeddingModel
from hemdag_dist.io.fasta import open_fasta
from hemdag_dist.io.models import MANIFEST, read_sequence_model, save_model
from hemdag_dist.io.ontologies import OntologySource, load_ontology
from hemdag_dist.io.store import Store
from hemdag_dist.io.truth import TruthSource
from hemdag_dist.learning.homology import Neighbors
from hemdag_dist.workflows.sequences import predict, train, validation
from tests.sequences import families
from tests.sequences.families import (
    ACTIVITIES,
    AMINO_ACIDS,
    CATALYSIS,
    CYTOSOL,
    NUCLEUS,
    ORGANELLE,
    UNUSED,
    write_world,
)
from tests.support import DATA, hemdag, is_consistent, refusal

REAL_SEARCH = diamond.search
FROZEN_FASTA = DATA / "frozen/model-2/new.fasta"


def search_by_words(queries, training, threads):
    ours, theirs = ([{s[i : i + 4] for i in range(len(s))} for s in x] for x in (queries, training))
    shared = np.array([[len(a & b) / len(a) for b in theirs] for a in ours], np.float32)
    at = np.nonzero(shared > 0.04)
    return Neighbors.from_pairs(*at, 500 * shared[at] ** 0.25, shared[at] ** 0.25, shared.shape)


@pytest.fixture(scope="module", autouse=True)
def without_diamond():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(diamond, "search", search_by_words)
        patch.setattr(diamond, "which", lambda name: name)
        yield


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    return write_world(tmp_path_factory.mktemp("world"))


def labels_of(world):
    return "--truth", world / "truth.tsv", "--ontology", world / "go.obo"


def trained(world, path, *more):
    return hemdag("train", world / "train.fasta", *labels_of(world), "-o", path, *more).stdout


@pytest.fixture(scope="module")
def model(world):
    shown = trained(world, world / "homology.model", "--embedding", "none")
    (world / "shown.txt").write_text(shown)
    return world / "homology.model"


def predicted(model, fasta, folder, *more):
    hemdag("predict", model, fasta, *more, "-o", folder / "out.zarr", "--force")
    store = Store.open(str(folder / "out.zarr"))
    scores, dag = store.read(range(len(store.proteins))), store.dag()
    assert is_consistent(scores, dag.axis([dag.index[term] for term in store.columns]))
    return pd.DataFrame(scores, list(store.proteins), store.columns)


def test_each_fasta_file_is_a_genome(world, model, tmp_path):
    (folder := tmp_path / "genomes").mkdir()
    shutil.copy(world / "train.fasta", folder / "good.faa")
    (folder / "bad.faa").write_text("")
    options = ("--min-score", 0.5, "--to", "topgo", "-o")
    failure = refusal("predict", model, folder, "--each", *options, tmp_path / "{name}.txt")
    assert "1 of 2 inputs failed: bad" in failure
    alone = hemdag("predict", model, folder / "good.faa", *options, "-").stdout
    assert (tmp_path / "good.txt").read_text() == alone != ""


def assert_families_are_found(scores):
    own = np.eye(len(ACTIVITIES), dtype=bool)
    activities = scores[ACTIVITIES].to_numpy()[:-1]
    assert activities[own].min() > 0.7
    assert activities[~own].max() < 0.2


def test_homology_alone(model, world, tmp_path):
    scores = predicted(model, world / "new.fasta", tmp_path)
    assert_families_are_found(scores)
    assert not scores.loc["orphan"].any()
    assert np.array_equal(hd.load_model(model).predict_proba(world / "new.fasta"), scores)
    summary = hemdag("predict", model, world / "new.fasta", "-o", tmp_path / "o.tsv", "--json")
    assert json.loads(summary.stdout)["proteins_without_evidence"] == 1
    assert "No terms" in hemdag("explain", world / "new.fasta", "orphan", "--model", model).stdout
    shown = (world / "shown.txt").read_text()
    assert re.search("validation Fmax +cellular_component +molecular_function", shown)
    assert float(shown.split("combined")[1].split()[1]) > 0.95


def test_a_prior_scores_every_protein_by_its_taxon(model, world, tmp_path):
    scores = predicted(model, world / "new.fasta", tmp_path, "--prior")
    assert_families_are_found(scores)
    assert (scores[NUCLEUS] > scores[CYTOSOL] + 0.3)[:-1].all()
    assert 0 < scores.loc["orphan", CATALYSIS] < 0.9
    assert np.array_equal(
        hd.load_model(model).predict_proba(world / "new.fasta", prior=True), scores
    )
    # --taxon stands in for the OX= that a header lacks.
    scores = predicted(model, world / "new.fasta", tmp_path, "--prior", "--taxon", 562)
    assert scores.loc["orphan", CYTOSOL] > 0.7 > scores.loc["new0", CYTOSOL]


def test_a_hit_gives_no_ancestor_of_a_term_that_the_taxon_rules_out(model, world, tmp_path):
    human = predicted(model, world / "new.fasta", tmp_path)
    assert human[ORGANELLE][:-1].min() > 0.3
    by_flag = predicted(model, world / "new.fasta", tmp_path, "--taxon", 562)
    assert not by_flag[ORGANELLE].any()
    assert by_flag[CYTOSOL][:-1].min() > 0.3
    fasta = tmp_path / "bacterium.fasta"
    fasta.write_text((world / "new.fasta").read_text().replace("OX=9606", "OX=562"))
    assert predicted(model, fasta, tmp_path).equals(by_flag)
    assert np.array_equal(
        hd.load_model(model).predict_proba(world / "new.fasta", taxon=562), by_flag
    )
    hemdag("predict", model, fasta, "--min-score", 0.3, "-o", tmp_path / "out.gaf")
    assert "\ttaxon:562\t" in (tmp_path / "out.gaf").read_text()


def test_training_proteins_are_not_evaluated_under_any_id(model, world, tmp_path):
    for name in ("train.fasta", "truth.tsv"):
        (tmp_path / name).write_text(re.sub(r"P(\d{5})", r"Q\1", (world / name).read_text()))
    for directory in (world, tmp_path):
        predicted(model, directory / "train.fasta", tmp_path)
        command = "evaluate", tmp_path / "out.zarr", "--truth", directory / "truth.tsv"
        assert "no protein is left" in refusal(*command)


@families.needs_diamond
def test_with_diamond_on_workers(world, tmp_path, monkeypatch):
    monkeypatch.setattr(diamond, "search", REAL_SEARCH)
    shown = trained(world, tmp_path / "m.model", "--embedding", "none")
    assert "tested 200, with_a_term_from_0.3 0" in shown
    scores = predicted(tmp_path / "m.model", world / "new.fasta", tmp_path, "--workers", 1)
    assert_families_are_found(scores)


def test_validation_sees_no_protein_s_own_labels(world, tmp_path):
    """Each sequence is unrelated to the others, and comes twice: only a leak could predict it."""
    rng, records, truth = np.random.default_rng(0), {}, []
    for number in range(90):
        sequence = families.random_protein(rng, 150)
        records |= {f"a{number}": sequence, f"b{number}": sequence}
        truth += [f"{copy}{number}\t{ACTIVITIES[3 + number % 3]}\n" for copy in "ab"]
    families.write_fasta(tmp_path / "train.fasta", records)
    (tmp_path / "truth.tsv").write_text("".join(truth))
    shutil.copy(world / "go.obo", tmp_path)
    summary = json.loads(trained(tmp_path, tmp_path / "m.model", "--embedding", "none", "--json"))
    assert summary["validation_proteins"] == 90
    assert summary["validation_fmax"]["combined"] == {}
    assert summary["validation_fmax"]["combined, with --prior"]["molecular_function"] < 0.6


def test_one_long_protein_does_not_widen_all_others(world, tmp_path):
    path = tmp_path / "long.fasta"
    path.write_text((world / "train.fasta").read_text().replace("\n>", "W" * 200_000 + "\n>", 1))
    ontology = OntologySource(str(world / "go.obo"))
    job = train.SequenceJob(None, TruthSource(str(world / "truth.tsv")), ontology)
    dag = load_ontology(ontology)
    with open_fasta([str(path)]) as fasta:
        train.annotated_proteins(fasta, job, dag)  # imports and compiles
        tracemalloc.start()
        train.annotated_proteins(fasta, job, dag)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < 72 * 4 * 200_000 / 2


def test_bounds_and_layouts(model, world, tmp_path):
    (known := tmp_path / "known.tsv").write_text(f"orphan\t{UNUSED}\n")
    scores = predicted(model, world / "new.fasta", tmp_path, "--known", known, "--taxon", 562)
    assert scores[UNUSED].tolist() == [0] * 6 + [1]
    assert not scores[NUCLEUS].any()
    command = "predict", model, world / "new.fasta", "--min-score", 0.7, "-o"
    hemdag(*command, tmp_path / "out.gaf", "--taxon", 9606)
    assert f"\tnew4\tnew4\tenables\t{ACTIVITIES[4]}\t" in (tmp_path / "out.gaf").read_text()
    lines = hemdag(*command, "-", "--extra-columns", "sources").stdout.splitlines()
    assert "homology" in next(one for one in lines if one.startswith(f"new4\t{ACTIVITIES[4]}"))


def test_explain_names_the_training_proteins(model, world, tmp_path):
    command = "explain", world / "new.fasta", "new1", "activity 1", "--model", model
    (found,) = json.loads(hemdag(*command, "--json").stdout)["terms"]
    expected = predicted(model, world / "new.fasta", tmp_path).loc["new1", ACTIVITIES[1]]
    assert found["score"] == pytest.approx(expected)
    assert {one["protein"][:5] for one in found["hits"]} == {"sp|P1"}
    assert sum(one["share"] for one in found["hits"]) == pytest.approx(found["sources"]["homology"])
    assert f"hit {found['hits'][0]['protein']}: identity × coverage" in hemdag(*command).stdout
    assert "catalytic activity" in hemdag(*command[:3], *command[4:]).stdout
    assert "has no protein new9" in refusal(*command[:2], "new9", *command[3:])


def test_with_embeddings(esm, other_esm, world, tmp_path, monkeypatch):
    monkeypatch.setattr(validation, "LEAST_GAIN", -1)  # keeps EEFI
    home, path, new = (
        shutil.copytree(esm, tmp_path / "esm"),
        tmp_path / "m.model",
        world / "new.fasta",
    )
    monkeypatch.setattr(validation, "MIN_DECOYS", 90)
    summary = json.loads(trained(world, path, "--embedding", home, "--min-positives", 3, "--json"))
    assert summary["sources"][3:] == ["neighbors", "mlp", "kernel-ridge", "eefi"]
    for source in summary["sources"][3:]:
        assert summary["validation_fmax"][source]["molecular_function"] > 0.6
    assert sorted(one.name for one in tmp_path.iterdir()) == ["esm", "m.model"]
    scores = predicted(path, new, tmp_path)
    assert_families_are_found(scores)

    moved = home.rename(tmp_path / "moved")
    assert "Give --embedding" in refusal("predict", path, new, "-o", tmp_path / "a.tsv")
    assert predicted(path, new, tmp_path, "--embedding", moved).equals(scores)
    hemdag("embed", new, "-o", tmp_path / "e.zarr", "--embedding", moved)
    assert predicted(path, new, tmp_path, tmp_path / "e.zarr").equals(scores)
    command = "predict", path, world / "train.fasta", "-o", tmp_path / "a.tsv"
    assert "lacks 73 proteins" in refusal(*command, tmp_path / "e.zarr")
    assert "cannot be mixed" in refusal(*command, "--embedding", other_esm)
    shown = hemdag(
        "explain", new, "new1", CATALYSIS, "--model", path, "--embedding", moved, "--prior"
    ).stdout
    assert "neighbor sp|P1" in shown


def test_a_run(model, world, tmp_path):
    shutil.copytree(world, tmp_path / "in")
    (config := tmp_path / "in/run.toml").write_text(
        'output = "../run"\n[data]\nannotations = "truth.tsv"\nontology = "go.obo"\n'
        '[sequences]\ntrain = "train.fasta"\nembedding = "none"\npredict = "new.fasta"\n'
    )

    def stages_run():
        return list(json.loads(hemdag("run", config, "--json").stdout)["stages_run"])

    assert stages_run() == ["trained.model", "predicted.zarr"]
    found = Store.open(str(tmp_path / "run/predicted.zarr")).read(range(7))
    assert np.array_equal(found, predicted(model, world / "new.fasta", tmp_path))
    assert stages_run() == []
    config.write_text(config.read_text() + "[bounds]\ntaxon = 562\n")
    assert stages_run() == ["predicted.zarr"]
    config.write_text(config.read_text() + "[pca]\n")
    assert "[pca] does not go with [sequences]" in refusal("run", config)


def test_an_interrupted_training_keeps_its_embeddings(esm, world, tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(validation, "find_hits", interrupt)
    command = "train", world / "train.fasta", *labels_of(world), "--embedding", esm
    hemdag(*command, "-o", tmp_path / "m.model", status=130)
    monkeypatch.setattr(EmbeddingModel, "embed", lambda *_: pytest.fail("embedded again"))
    hemdag(*command, "-o", tmp_path / "m.model", status=130)
    assert len(Store.open(str(tmp_path / "m.model.embeddings.zarr"), "features").proteins) == 72


def test_bounds_on_a_model_of_features(world, tmp_path):
    rows = "".join(f"P{f}00{m:02}\tdomain{f}\n" for f in range(6) for m in range(12))
    (table := tmp_path / "domains.tsv").write_text(rows)
    (known := tmp_path / "known.tsv").write_text(f"P00000\t{UNUSED}\n")
    hemdag("train", table, *labels_of(world), "--learner", "frequency", "-o", tmp_path / "f.model")
    command = "predict", tmp_path / "f.model", table, "-o", "-", "--taxon", 562, "--known", known
    shown = hemdag(*command).stdout
    scores = {(p, t): float(s) for p, t, s in re.findall(r"(P\d+)\t(\S+)\t(\S+)", shown)}
    assert [scores["P00000", term] for term in (UNUSED, NUCLEUS, CYTOSOL)] == [1, 0, 0.5]
    assert ("P00001", UNUSED) not in scores


def test_refusals(model, world, tmp_path, monkeypatch):
    table, out = tmp_path / "features.tsv", tmp_path / "out.tsv"
    table.write_text("protein\ta\tb\nP1\t1\t2\n")
    training = "train", world / "train.fasta", "--embedding", "none", "-o", tmp_path / "m.model"
    assert "needs --truth" in refusal(*training)
    training += labels_of(world)
    assert "--learner is for features" in refusal(*training, "--learner", "ridge")
    assert "is not a FASTA file" in refusal(*training, table)
    (few := tmp_path / "few.txt").write_text("P00001\nP00002\n")
    assert "at least 60 different sequences" in refusal(*training, "--proteins", few)
    assert "was trained on sequences" in refusal("predict", model, table, "-o", out)
    predicting = world / "new.fasta", "-o", out
    assert "was trained on features" in refusal(
        "predict", DATA / "frozen/model-1.model", *predicting
    )
    assert "uses homology alone" in refusal("predict", model, *predicting, "--embedding", "esm")
    in_parts = "parts", "plan", 2, "predict", model, predicting[0], "-o", tmp_path / "p.zarr"
    assert "Run `hemdag embed` in parts" in refusal(*in_parts)
    monkeypatch.setattr(diamond, "which", lambda name: None)
    assert "apt install diamond-aligner" in refusal(*training)
    assert "apt install diamond-aligner" in refusal("predict", model, *predicting)
    assert sorted(one.name for one in tmp_path.iterdir()) == ["features.tsv", "few.txt"]


class Composition:
    """Stands in for a language model, and needs no torch."""

    record = EmbeddingModel("composition", "1", "0" * 64, 20)

    def embed(self, sequences):
        shares = [[one.count(letter) / len(one) for letter in AMINO_ACIDS] for one in sequences]
        return np.array(shares, np.float32)


@pytest.fixture
def composition(monkeypatch):
    monkeypatch.setattr(embeddings, "_load", lambda *_: (Composition.record, Composition()))


class FamilyRecognizer:
    """A stand-in for a language model, which notices the order of the residues as a real one does.

    The members of a family get nearly equal embeddings, and any other sequence a random one.
    """

    record = EmbeddingModel("families", "1", "1" * 64, 20)

    def __init__(self, members):
        self.members = members
        self.centres = np.random.default_rng(0).normal(size=(len(members), 20))

    def embed(self, sequences):
        identities = np.array(
            [[sum(map(eq, a, b, strict=False)) / 80 for b in self.members] for a in sequences]
        )
        seeds = (zlib.crc32(sequence.encode()) for sequence in sequences)
        noise = np.array([np.random.default_rng(seed).normal(size=20) for seed in seeds])
        near_centre = self.centres[identities.argmax(1)] + 0.01 * noise
        return np.where(identities.max(1, keepdims=True) > 0.45, near_centre, noise).astype("f4")


def find_no_hits(queries, training, threads):
    return Neighbors.from_pairs(*np.empty((4, 0), np.float32), (len(queries), len(training)))


@pytest.mark.parametrize(("version", "flags"), [(2, ["--prior"]), (3, [])])
def test_the_frozen_model_gives_the_same_scores(composition, tmp_path, version, flags):
    """That of version 2 has every source, EEFI included."""
    frozen = DATA / f"frozen/model-{version}"
    scores = predicted(frozen / "sequences.model", FROZEN_FASTA, tmp_path, *flags)
    expected = pd.read_csv(frozen / "scores.tsv", sep="\t", index_col=0)
    pd.testing.assert_frame_equal(scores, expected, check_dtype=False, atol=1e-3)
    assert_families_are_found(scores)


def test_a_model_of_version_2_scores_by_its_hits_alone_by_default(tmp_path):
    scores = predicted(DATA / "frozen/model-2/sequences.model", FROZEN_FASTA, tmp_path)
    assert_families_are_found(scores)
    assert not scores.loc["orphan"].any()


def test_embeddings_are_evidence_where_decoys_do_not_reach(world, tmp_path, monkeypatch):
    sequences = (world / "new.fasta").read_text().split("\n")[1::2]
    language_model = FamilyRecognizer(sequences[:6])
    monkeypatch.setattr(embeddings, "_load", lambda *_: (language_model.record, language_model))
    monkeypatch.setattr(diamond, "search", find_no_hits)
    trained(world, path := tmp_path / "m.model", "--min-positives", 3)
    scores = predicted(path, world / "new.fasta", tmp_path)
    assert_families_are_found(scores)
    assert not scores.loc["orphan"].any()
    explaining = "explain", world / "new.fasta", "new1", CATALYSIS, "--model", path
    assert "neighbor sp|P1" in hemdag(*explaining).stdout
    prefixes = {f"length{length}": sequences[0][:length] for length in (39, 80)}
    scores = predicted(path, families.write_fasta(tmp_path / "short.fasta", prefixes), tmp_path)
    assert scores.any(axis=1).tolist() == [False, True]
    rng = np.random.default_rng(1)
    shuffled = {f"s{n}": "".join(rng.permutation(list(sequences[n % 6]))) for n in range(200)}
    fasta = families.write_fasta(tmp_path / "shuffled.fasta", shuffled)
    assert (predicted(path, fasta, tmp_path) >= 0.3).any(axis=1).mean() <= 0.02
    assert (predicted(path, fasta, tmp_path, "--prior") >= 0.3).any(axis=1).all()


def test_training_on_a_part_of_the_embeddings(composition, world, tmp_path, monkeypatch):
    monkeypatch.setattr(validation, "LEAST_GAIN", 1)
    lines = (world / "train.fasta").read_text().splitlines()
    (tmp_path / "some.fasta").write_text("\n".join(lines[6:]))
    hemdag("embed", tmp_path / "some.fasta", "-o", tmp_path / "some.zarr")
    given = tmp_path / "some.zarr", "--min-positives", 3, "--json"
    summary = json.loads(trained(world, tmp_path / "m.model", *given))
    assert (summary["annotated"], summary["validation_proteins"]) == (72, 69)
    assert summary["sources"][3:] == ["neighbors", "mlp", "kernel-ridge"]
    assert summary["validation_fmax"]["neighbors"]["molecular_function"] > 0.9
    assert "with eefi" in summary["validation_fmax"]
    assert summary["decoys"]["tested"] == 200
    assert_families_are_found(predicted(tmp_path / "m.model", world / "new.fasta", tmp_path))


def test_a_store_must_be_of_the_same_sequences(composition, world, tmp_path):
    model, new = DATA / "frozen/model-2/sequences.model", world / "new.fasta"
    hemdag("embed", new, "-o", store := tmp_path / "e.zarr")
    explaining = "new1", "activity 1", "--model", model, "--prior"
    shown = hemdag("explain", new, store, *explaining)
    assert shown.stdout == hemdag("explain", new, *explaining).stdout
    (other := tmp_path / "other.fasta").write_text(new.read_text().replace("K", "R"))
    assert "made from other sequences" in refusal(
        "predict", model, other, store, "--prior", "-o", "-"
    )
    training = "train", other, store, *labels_of(world), "-o", tmp_path / "m.model"
    assert "made from other sequences" in refusal(*training)
    other.write_text(other.read_text().partition(">orphan")[0])
    predicting = "predict", model, other, "--prior", "-o", "-"
    assert "made from other sequences" in refusal(*predicting, store)
    other.write_text(new.read_text().partition(">orphan")[0])
    assert hemdag(*predicting, store).stdout == hemdag(*predicting).stdout


@pytest.mark.parametrize("flags", [[], ["--force"]])
def test_training_leaves_a_store_with_the_temporary_name_alone(composition, world, tmp_path, flags):
    fasta, store = world / "train.fasta", tmp_path / "m.model.embeddings.zarr"
    hemdag("embed", fasta, "-o", store)
    command = "train", fasta, *labels_of(world), "-o", tmp_path / "m.model", *flags
    assert "needs that name for a temporary store" in refusal(*command)
    assert len(Store.open(str(store), "features").proteins) == 73


def test_diamond_is_tried_before_anything_is_embedded(composition, world, tmp_path, monkeypatch):
    def fail(*_, **__):
        raise RunError("too old")

    monkeypatch.setattr(diamond, "search", fail)
    command = "train", world / "train.fasta", *labels_of(world), "-o", tmp_path / "m.model"
    assert "does not work (too old)" in refusal(*command)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--min-score", "CC=0.3"], "has no threshold"),
        (["--min-score", 0.3, "--slim", "goslim_none"], "goslim_none"),
    ],
)
def test_a_selection_is_refused_before_the_search(
    model, world, tmp_path, monkeypatch, options, cause
):
    monkeypatch.setattr(predict, "find_hits", lambda *_: pytest.fail("searched"))
    command = "predict", model, world / "new.fasta", "-o", tmp_path / "out.gmt"
    assert cause in refusal(*command, *options)


def test_a_namespace_without_a_combination_is_named(world, tmp_path):
    rows = (world / "truth.tsv").read_text().splitlines(keepends=True)
    (truth := tmp_path / "truth.tsv").write_text("".join([*rows[::2], rows[1]]))
    command = "train", world / "train.fasta", "--truth", truth, "--ontology", world / "go.obo"
    notices = hemdag(*command, "--embedding", "none", "-o", tmp_path / "m.model").stderr
    assert "Too few proteins are annotated in cellular_component to learn" in notices


def test_a_model_whose_parts_do_not_fit_is_refused(model, world, tmp_path):
    frozen = read_sequence_model(str(DATA / "frozen/model-2/sequences.model"))
    mixed = replace(read_sequence_model(str(model)), combination=frozen.combination)
    save_model(mixed, path := str(tmp_path / "mixed.model"))
    assert "do not fit" in refusal("predict", path, world / "new.fasta", "-o", tmp_path / "o.tsv")


def test_a_mistyped_name_is_not_taken_for_features(model, tmp_path):
    assert "proteome does not exist" in refusal("predict", model, tmp_path / "proteome", "-o", "-")


def test_a_model_holds_only_json_and_arrays(model):
    with zipfile.ZipFile(model) as archive:
        assert {name.rpartition(".")[2] for name in archive.namelist()} == {"json", "npy"}
        assert json.loads(archive.read(MANIFEST))["format_version"] == 3
    assert len(read_sequence_model(str(model)).sources.training.ids) == 72
