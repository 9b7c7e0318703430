"""Plot the time of isodescensTAU on one core against proteins and against terms."""

import argparse
from functools import partial

import numpy as np
import pandas as pd
from human import Human, human
from matplotlib.figure import Figure
from measure import best_of, print_table

import hemdag_dist as hd

N_PROTEINS = 2048


def seconds(data: Human, flat: pd.DataFrame, n_proteins: int, solver: str) -> float:
    values = np.resize(flat.to_numpy(), (n_proteins, flat.shape[1]))
    return best_of(2, partial(hd.correct, values, data.go, terms=flat.columns, solver=solver))


def measure(data: Human) -> tuple[pd.DataFrame, pd.DataFrame]:
    real, noisy = data.scores(data.go), data.noisy(data.go)
    by_proteins = {
        n: {solver: seconds(data, real, n, solver) for solver in ("gpav", "exact")}
        for n in (1000, 3000, 10_000, 30_000, 100_000)
    }
    by_terms = {}
    for n in (2000, 5000, 10_000, 20_000, noisy.shape[1]):
        flat = noisy.iloc[:, :n]  # parents come first, so these hold their ancestors
        best = flat.where(flat.rank(axis=1, ascending=False, method="first") <= 100)
        by_terms[n] = {
            solver: seconds(data, flat, N_PROTEINS, solver) for solver in ("gpav", "exact")
        }
        by_terms[n]["gpav, 100 scores a protein"] = seconds(data, best, N_PROTEINS, "gpav")
    return pd.DataFrame(by_proteins).T, pd.DataFrame(by_terms).T


def plot(tables: tuple[pd.DataFrame, pd.DataFrame]) -> Figure:
    figure = Figure((9, 3.2), layout="constrained")
    labels = (
        "proteins (5,740 terms, real scores)",
        f"terms ({N_PROTEINS:,} proteins, noisy scores)",
    )
    for axes, table, label in zip(figure.subplots(1, 2), tables, labels, strict=True):
        table.plot(ax=axes, loglog=True, marker="o", xlabel=label, ylabel="seconds", grid=True)
        axes.set_xticks(table.index, [f"{n:,}" for n in table.index])
        axes.set_xticks([], minor=True)
        axes.yaxis.set_major_formatter("{x:g}")
    return figure


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-o", "--output", default="docs/scaling.png")
    with human(parser) as (data, asked):
        tables = measure(data)
    for table in tables:
        print_table(table.reset_index(names="size").to_dict("records"))
    plot(tables).savefig(asked.output, dpi=100)
