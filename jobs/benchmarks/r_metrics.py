"""How far `hemdag evaluate` is from the figures of R HEMDAG 2.7.4 in tests/data/reference."""

import json
import tempfile
from pathlib import Path

import pandas as pd
from measure import HEMDAG, print_table, run_process

REFERENCE = Path(__file__).parents[2] / "tests" / "data" / "reference"
R_FMAX = 0.665980827419

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        table = Path(scratch) / "terms.tsv"
        given = [REFERENCE / "metrics-scores.tsv.gz", "--ontology", REFERENCE / "edges.tsv"]
        given += ["--truth", REFERENCE / "metrics-labels.tsv.gz", "--per-term", table]
        (record,) = json.loads(
            run_process(*HEMDAG, "evaluate", *given, "--r-fmax", "--roots", "--json").stdout
        )
        ours = pd.read_table(table, index_col="term")
    theirs = pd.read_table(REFERENCE / "metrics-terms.tsv", index_col="term").loc[ours.index]
    gaps = {name: float((ours[name] - theirs[name]).abs().max()) for name in ("auroc", "auprc")}
    print_table([{"terms": len(ours), "fmax": abs(record["r_hemdag"]["fmax"] - R_FMAX), **gaps}])
