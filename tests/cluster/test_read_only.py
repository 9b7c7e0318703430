import os
import sys

import pytest

from tests.cluster.processes import HEMDAG, confined, ends_with
from tests.support import ROOT

pytestmark = pytest.mark.cluster
EXAMPLE = ROOT / "hemdag_dist" / "example"


def test_it_runs_from_a_read_only_install_with_no_home_and_no_cache(work, processes):
    """Only the output's folder can be written: not /tmp, nor the working directory."""
    (data := processes.folder / "data").mkdir()
    data.chmod(0o777)
    kept = {name: os.environ[name] for name in ("PATH", "PYTHONPATH") if name in os.environ}

    def run(*command):
        fenced = (*confined(10001, data, data), *command)
        return processes.start(*fenced, env=kept | {"HOME": str(processes.folder)}, cwd=ROOT)

    probe = "from hemdag_dist.cache import cache_folder; print(cache_folder('kernels'))"
    assert ends_with(run(sys.executable, "-c", probe)) == "None\n"
    assert "Read-only file system" in ends_with(run("touch", ROOT / "hemdag_dist"), status=1)
    correct = (*HEMDAG, *work.command(data / "out.zarr"))
    assert "No usable temporary directory" in ends_with(run(*correct, "--workers", 1), status=2)
    ends_with(run(*correct), seconds=400)
    assert work.is_done(data / "out.zarr")
    table = ("convert", EXAMPLE / "scores.tsv.gz", "--ontology", EXAMPLE / "go.obo.gz")
    ends_with(run(*HEMDAG, *table, "-o", data / "table.zarr", "--scratch", data), seconds=400)
    assert sorted(os.listdir(data)) == ["out.zarr", "table.zarr"]
