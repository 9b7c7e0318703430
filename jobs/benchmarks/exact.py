"""The exact solver beside GPAV and the QP solver Clarabel (pip install clarabel)."""

import argparse
import time
from functools import partial

import clarabel
import numpy as np
import pandas as pd
from human import Human, edges_among, human
from measure import best_of, print_table
from scipy import sparse

import hemdag_dist as hd

QP_PROTEINS = 4


def solve_qp(flat: pd.DataFrame, ontology: hd.Ontology) -> tuple[np.ndarray, float]:
    """The fits, and the seconds a protein without building the matrices."""
    ends = flat.columns.get_indexer(np.ravel(edges_among(ontology, flat.columns)))
    n_edges = len(ends) // 2
    rule = sparse.csc_matrix((np.tile([-1.0, 1.0], n_edges), (np.arange(len(ends)) // 2, ends)))
    square, settings = sparse.identity(flat.shape[1], format="csc"), clarabel.DefaultSettings()
    settings.verbose = False
    fixed = rule, np.zeros(n_edges), [clarabel.NonnegativeConeT(n_edges)], settings
    began = time.perf_counter()
    fits = [clarabel.DefaultSolver(square, -row, *fixed).solve().x for row in flat.to_numpy()]
    return np.array(fits), (time.perf_counter() - began) / len(flat)


def compare(name: str, flat: pd.DataFrame, ontology: hd.Ontology) -> dict[str, object]:
    flat = flat.astype(np.float64)
    values, fits, seconds = np.tile(flat.to_numpy(), (4, 1)), {}, {}
    for solver in ("gpav", "exact"):
        work = partial(hd.correct, values, ontology, "gpav", terms=flat.columns, solver=solver)
        fits[solver], seconds[solver] = work()[: len(flat)], best_of(3, work) / len(values)
    fits["qp"], seconds["qp"] = solve_qp(flat[:QP_PROTEINS], ontology)
    error = {key: ((fit - values[: len(fit)]) ** 2).sum(axis=1) for key, fit in fits.items()}
    return {
        "scores": f"{name}, {flat.shape[1]:,} terms",
        **{f"{key} µs": one * 1e6 for key, one in seconds.items()},
        "qp / exact": seconds["qp"] / seconds["exact"],
        "exact / gpav": seconds["exact"] / seconds["gpav"],
        "worst error, exact / gpav": f"{(error['exact'] / error['gpav']).max():.12f}",
        "gpav's mean excess error, %": 100 * float(np.mean(error["gpav"] / error["exact"] - 1)),
        "largest difference": float(np.abs(fits["gpav"] - fits["exact"]).max()),
    }


def accuracy(data: Human) -> list[dict[str, object]]:
    flat, truth = data.scores(data.bp), data.data / "human" / "annotations.tsv.gz"
    predictions = {"flat": flat, "max": hd.correct(flat, data.bp, "max")} | {
        f"{method}, {solver}": hd.correct(flat, data.bp, method, solver=solver)
        for method in ("gpav", "isodescensTAU")
        for solver in ("gpav", "exact")
    }
    found = hd.evaluate(
        predictions, truth, data.bp, roots=True, scored_only=True, baseline=False
    ).summary
    records = found.reset_index().to_dict("records")
    return [
        {"prediction": one["prediction"], **{key: f"{one[key]:.4f}" for key in ("auprc", "fmax")}}
        for one in records
    ]


if __name__ == "__main__":
    with human(argparse.ArgumentParser(description=__doc__)) as (data, _):
        cases = {"real": data.scores(data.bp), "noisy": data.noisy(data.bp, 128)}
        print_table([compare(name, flat, data.bp) for name, flat in cases.items()])
        print_table(accuracy(data))
