"""The cost of combining three sources, as a multiple of correcting one.

The sources are the human scores and two noisy copies: whole, in memory and in stores, and cut at
0.05 in long tables. All runs on one thread, in this process, and the time is the processor's.
"""

import argparse
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from measure import print_table

import hemdag_dist as hd
from hemdag_dist.engine import Where
from hemdag_dist.io.ontologies import OntologySource
from hemdag_dist.workflows.combine import RuleChoice, combine_files
from hemdag_dist.workflows.correct import MethodChoice, correct_files
from hemdag_dist.workflows.inputs import Inputs, open_ontology
from hemdag_dist.workflows.output import Output


def three_sources(data):
    stored, rng = np.load(data / "human/flat-scores.npz"), np.random.default_rng(0)
    scores = stored["scores"]
    noisy = (scores ** rng.lognormal(0, 0.2, scores.shape).astype(np.float32) for _ in range(2))
    return [pd.DataFrame(one, stored["protein"], stored["term"]) for one in (scores, *noisy)]


def repeated(frame, times):
    ids = [f"{protein}-{copy}" for copy in range(times) for protein in frame.index]
    return pd.DataFrame(np.tile(frame.to_numpy(), (times, 1)), ids, frame.columns)


def seconds(work, repeats):
    times = []
    for _ in range(repeats):
        began = time.process_time()
        work()
        times.append(time.process_time() - began)
    return min(times)


def compare(case, n_proteins, correct, combine, params, repeats):
    one = seconds(correct, repeats)
    rules = {"mean": {}, "learned": {"params": params}}
    ratios = {name: seconds(partial(combine, **how), repeats) / one for name, how in rules.items()}
    return {"sources": case, "proteins": n_proteins, "correct, s": one} | ratios


def on_files(paths, dag, output):
    inputs = Inputs((paths[0],), dag, where=Where(threads=1))
    named, output = {f"source_{k}": [one] for k, one in enumerate(paths, 1)}, Output(output, True)
    return (
        partial(correct_files, inputs, MethodChoice(), output),
        lambda **how: combine_files(named, inputs, RuleChoice(**how), output),
    )


def main(data, folder, copies, repeats, params):
    path, sources = data / "human/go-2022-07-01.obo.gz", three_sources(data)
    go, dag = hd.Ontology.read(path), open_ontology(OntologySource(str(path)))
    if not params.exists():
        truth = data / "human/annotations.tsv.gz"
        hd.combine([one[:200] for one in sources], go, truth=truth, folds=2, save_params=params)
    measure = partial(compare, params=str(params), repeats=repeats)
    whole = [repeated(one, copies) for one in sources]
    in_memory = (
        partial(hd.correct, whole[0], go, threads=1),
        partial(
            hd.combine, {f"source_{k}": matrix for k, matrix in enumerate(whole, 1)}, go, threads=1
        ),
    )
    rows = [measure("DataFrames", len(whole[0]), *in_memory)]
    cut = [repeated(one.where(one >= 0.05), 4 * copies) for one in sources]
    shuffled = [one.sample(frac=0.9, random_state=seed) for seed, one in enumerate(cut)]
    cases = {
        "stores": (whole, "zarr"),
        "tables": (cut, "tsv"),
        "tables, shuffled": (shuffled, "tsv"),
    }
    for case, (frames, ending) in cases.items():
        paths = [str(folder / f"{number}.{ending}") for number in range(3)]
        for frame, path in zip(frames, paths, strict=True):
            hd.write_scores(frame, path, force=True)
        rows.append(measure(case, len(frames[0]), *on_files(paths, dag, f"{folder}/out.{ending}")))
    print_table(rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path("../shared/data"))
    parser.add_argument("--copies", type=int, default=10, help="of the 512 proteins")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--params", type=Path, help="keep the learned rule here between runs")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        params = given.params or Path(scratch, "learned.json")
        main(given.data, Path(scratch), given.copies, given.repeats, params)
