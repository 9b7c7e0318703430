"""Damaged stores and interrupted runs, as each command meets them."""

import os
import shutil
from itertools import count

import pytest

from hemdag_dist.cli.main import main
from hemdag_dist.io.store import describe_store
from hemdag_dist.io.store.writer import Draft
from tests.engine.study import CELLS, COMMANDS, WRITERS, make_study, save, words
from tests.io.store.cases import DAMAGE, contents
from tests.support import hemdag, refusal


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    return make_study(tmp_path_factory.mktemp("study"))


@pytest.fixture
def folder(study, tmp_path, monkeypatch):
    monkeypatch.setattr("hemdag_dist.blocks.BEST_BYTES", 1)  # a block is one chunk
    return shutil.copytree(study, tmp_path / "study")


def test_no_command_is_left_out():
    tested = {line.split()[0] for line in COMMANDS.values()}
    assert set(main.list_commands(None)) - tested == {
        "compile",
        "demo",
        "embed",
        "inspect",
        "parts",
    }


@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_that_reads_a_store_names_its_damage(study, tmp_path, name):
    for number, (cause, spoil) in enumerate(DAMAGE.items()):
        folder = shutil.copytree(study, tmp_path / str(number))
        spoil(folder / "flat.zarr")
        spoil(folder / "features.zarr", "features")
        assert cause in refusal(*words(name, folder)).replace(str(folder), "")
        left = set(os.listdir(folder)) - set(os.listdir(study))
        assert left <= {"out", "out.zarr"}
        if "out.zarr" in left:
            assert describe_store(str(folder / "out.zarr"))["status"] == "unfinished"


def interrupt(command, monkeypatch):
    def write(*block):
        if next(written) >= 2:
            raise KeyboardInterrupt
        really(*block)

    really, written = Draft.write, count()
    with monkeypatch.context() as patch:
        patch.setattr(Draft, "write", write)
        hemdag(*command, "--threads", 1, status=130)


@pytest.mark.parametrize("name", WRITERS)
def test_every_command_that_writes_a_store_continues_its_own_only(folder, name, monkeypatch):
    command = words(name, folder)
    hemdag(*command[:-1], folder / "whole.zarr")
    interrupt(command, monkeypatch)
    for cells in (1 - CELLS, CELLS):
        save(folder / "flat.zarr", cells)
        save(folder / "features.zarr", cells, "features")
        if cells is not CELLS:
            assert "other inputs or parameters" in refusal(*command)
    assert ": 2 of " in hemdag(*command).stderr
    assert contents(folder / "out.zarr") == contents(folder / "whole.zarr")


@pytest.mark.parametrize("name", WRITERS)
def test_every_command_that_writes_a_store_runs_in_parts(folder, name):
    command, out = words(name, folder), folder / "out.zarr"
    hemdag(*command[:-1], folder / "whole.zarr")
    for step in (("plan", 2, *command), ("run", out, 1), ("run", out, 0), ("finalise", out)):
        hemdag("parts", *step)
    assert contents(out) == contents(folder / "whole.zarr")


def test_a_pipeline_continues_the_store_that_it_was_writing(folder, monkeypatch):
    command = words("run from scores", folder)
    interrupt(command, monkeypatch)
    assert "2 of 3 blocks were there" in hemdag(*command).stderr


def test_a_performance_report_replaces_no_other_file(go, flat):
    before = flat.read_bytes()
    asked = "check", flat, "--ontology", go, "--workers", 1, "--performance-report", flat
    assert "is the input" in refusal(*asked)
    assert flat.read_bytes() == before
