"""Time and memory on the human proteome.

`run` is configs/human.toml from start to end, and checks that the result is consistent. `efi` is
`hemdag features` with its defaults: it chooses the leaf size, and writes every protein's nodes.
"""

import argparse
import json
import tempfile
from pathlib import Path

from shipped import copy_config

# isort: split
from measure import HEMDAG, print_table, run_process

FIGURES = ("namespace", "prediction", "fmax", "wfmax", "smin", "auprc", "auroc", "micro_ap")


def measured(*arguments):
    usage = run_process(*HEMDAG, *arguments, "--json")
    found = json.loads(usage.stdout)
    counts = {key: one for key, one in found.items() if isinstance(one, int)}
    print_table([counts | {"seconds": usage.seconds, "peak MB": usage.megabytes}])
    return found


def run(data, folder):
    found = measured("run", copy_config("human.toml", data, folder))
    print_table([{key: one[key] for key in FIGURES} for one in found["evaluation"]])
    for store in Path(found["output"]).glob("*/isodescensTAU.zarr"):
        print(run_process(*HEMDAG, "check", store).stdout)


def efi(data, folder):
    human = data / "human"
    labels = "--truth", human / "annotations.tsv.gz", "--ontology", human / "go-2022-07-01.obo.gz"
    measured("features", human / "domains.tsv.gz", *labels, "-o", folder / "nodes.tsv.gz")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["run", "efi"])
    parser.add_argument("--data", type=Path, default=Path("../shared/data"))
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        {"run": run, "efi": efi}[given.what](given.data, Path(scratch))
