"""`auto` against isodescensTAU and `max`, on yeast proteins that tuning never sees.

    python jobs/experiments/yeast_auto.py --cache FOLDER

The folder keeps the flat scores, which take about 20 minutes to make.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from yeast_scores import LEARNERS, NAMESPACES, make

sys.path.append(str(Path(__file__).parents[1] / "benchmarks"))
from measure import HEMDAG, print_table, run_process

HOLDOUT = 0.3


def write_files(saved, folder):
    scores, truth, edges = (folder / name for name in ("flat.parquet", "truth.tsv", "edges.tsv"))
    proteins, terms = saved["protein"], saved["term"]
    wide = pd.DataFrame(saved["scores"], pd.Index(proteins, name="protein"), terms)
    wide.reset_index().to_parquet(scores)
    rows, columns = np.nonzero(saved["labels"])
    np.savetxt(truth, np.column_stack([proteins[rows], terms[columns]]), "%s", "\t")
    np.savetxt(edges, terms[saved["edges"].T], "%s", "\t", header="parent\tchild", comments="")
    return scores, "--truth", truth, "--ontology", edges


def judge(path, folder):
    given = [*write_files(np.load(path), folder), "-o", folder / "tuned.json", "--force"]
    used = run_process(*HEMDAG, "tune", *given, "--holdout", HOLDOUT, "--roots", "--json")
    (record,) = json.loads(used.stdout)
    test = {entry["method"]: entry["test"] for entry in record["ranking"]}
    chosen, versus = test[record["method"]], test[record["method"]].get("against_max")
    return {
        "scores": path.stem,
        **{name: f"{test[name]['auprc']:.3f}" for name in ("flat", "max", "isodescensTAU")},
        "auto": f"{chosen['auprc']:.3f}",
        "its choice": record["method"],
        "gain": f"{chosen['auprc'] - test['isodescensTAU']['auprc']:+.3f}",
        "against max": f"{versus['outcome']} (p {versus['p_value']:.1g})" if versus else "",
        "Fmax: max, auto": f"{test['max']['fmax']:.3f}, {chosen['fmax']:.3f}",
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path("../shared/data"))
    parser.add_argument("--cache", type=Path, required=True)
    given = parser.parse_args()
    make(given.data, given.cache)
    with tempfile.TemporaryDirectory() as scratch:
        for learner in LEARNERS:
            paths = (given.cache / f"{name}-{learner.__name__}.npz" for name in NAMESPACES)
            print_table([judge(path, Path(scratch)) for path in paths])
