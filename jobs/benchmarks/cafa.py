"""`hemdag evaluate` beside cafaeval and cafaeval-protea: the same figures, and how soon.

    python jobs/benchmarks/cafa.py agreement --cafaeval VENV/bin/cafaeval
    python jobs/benchmarks/cafa.py speed --cafaeval VENV/bin/cafaeval --protea OTHER/bin/cafaeval

The two peers share an import name, so each needs an environment of its own. Install
`cafaeval-protea[fast]`, or it parses slowly.
"""

import argparse
import gzip
import json
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from measure import HEMDAG, print_table, run_process

from hemdag_dist.io.ontologies import OntologySource, load_ontology

METRICS = ("fmax", "wfmax", "smin")
# Its tables are rounded, and its "best S" is the unweighted one; so the figures come from its API.
PEER = """
import json, sys
from cafaeval.evaluation import cafa_eval
curves = cafa_eval(*sys.argv[1:5], **json.loads(sys.argv[5]))[0].groupby(level="ns")
best = curves.agg(fmax=("f", "max"), wfmax=("f_w", "max"), smin=("s_w", "min"))
print(json.dumps(best.to_dict("index")))
"""


def unpack(data, folder):
    """The peers read no compressed files, and take predictions as a folder."""
    packed = {
        "go.obo": "ontologies/go-basic.2021-12-15.obo.gz",
        "ia.tsv": "annotations/cafa6-ia.tsv.gz",
    }
    for name, path in packed.items():
        (folder / name).write_bytes(gzip.decompress((data / path).read_bytes()))


def files(folder):
    (folder / "predictions").mkdir(exist_ok=True)
    return [folder / name for name in ("go.obo", "predictions/scores.tsv", "truth.tsv", "ia.tsv")]


def ours(folder, *flags):
    """The roots count, as in cafaeval, unless `flags` has --no-roots."""
    flags = flags if "--no-roots" in flags else (*flags, "--roots")
    ontology, scores, truth, ia = files(folder)
    given = [scores, "--truth", truth, "--ontology", ontology, "--ia", ia, *flags]
    used = run_process(*HEMDAG, "evaluate", *given, "--json")
    return used, {record["namespace"]: record for record in json.loads(used.stdout)}


def theirs(program, folder, **options):
    ontology, scores, truth, ia = files(folder)
    given = [ontology, scores.parent, truth, ia, json.dumps(options)]
    used = run_process(program.with_name("python"), "-W", "ignore", "-c", PEER, *given)
    return used, json.loads(used.stdout)


def gaps(one, other):
    assert one.keys() == other.keys()
    return {key: max(abs(one[name][key] - other[name][key]) for name in one) for key in METRICS}


def write_cells(path, proteins, terms, *scores):
    pd.DataFrame(dict(enumerate([proteins, terms, *scores]))).to_csv(
        path, sep="\t", header=False, index=False, float_format="%.4f"
    )


def write_case(rng, folder, namespaces, n_proteins, n_scored):
    """Each protein has a few true terms of a namespace, and `n_scored` terms with a score.

    No score lies on a threshold, which cafaeval's grid may miss by a rounding error.
    """
    truth, scores = [], []
    for terms in namespaces:
        for protein in range(n_proteins):
            chosen = terms[rng.choice(len(terms), n_scored + 2, replace=False)]
            drawn = rng.random(n_scored) ** np.where(np.arange(n_scored) < 3, 0.3, 8)
            truth.append([np.full(5, f"P{protein}", object), chosen[:5]])
            values = (np.floor(drawn * 1000) + 0.5) / 1000
            scores.append([np.full(n_scored, f"P{protein}", object), chosen[2:], values])
    for path, parts in zip(files(folder)[1:3], (scores, truth), strict=True):
        write_cells(path, *map(np.concatenate, zip(*parts, strict=True)))


def write_ontology(rng, folder, n_terms=80):
    """Two random namespaces, and random information accretion."""
    namespaces = np.array([f"GO:{n:07}" for n in range(2 * n_terms)], object).reshape(2, -1)
    stanzas = ["format-version: 1.2\n"]
    for name, terms in zip(("first", "second"), namespaces, strict=True):
        for at, term in enumerate(terms):
            parents = terms[np.unique(rng.integers(0, at, 2))] if at else []
            links = "".join(f"is_a: {parent}\n" for parent in parents)
            stanzas.append(f"[Term]\nid: {term}\nname: {at}\nnamespace: {name}\n{links}")
    (folder / "go.obo").write_text("\n".join(stanzas))
    ia = rng.exponential(size=namespaces.shape)
    ia[:, 0] = 0  # as in any real table; cafaeval would weigh a root even with -no_orphans
    write_cells(folder / "ia.tsv", namespaces.ravel(), ia.ravel())
    return namespaces


def random_case(program, folder, seed):
    rng = np.random.default_rng(seed)
    write_case(rng, folder, write_ontology(rng, folder), 60, 20)
    scores = files(folder)[1]  # some proteins go without, so that the norms differ
    scores.write_text("".join(scores.read_text().splitlines(True)[100:]))
    norm, how = ("cafa", "pred", "gt")[seed % 3], ("max", "fill")[seed // 3 % 2]
    step, no_roots = (0.01, 0.001, 0.05)[seed // 6 % 3], seed % 2 == 1
    flags = ["--norm", norm, "--propagate", how, "--step", step, *["--no-roots"] * no_roots]
    peer = theirs(program, folder, norm=norm, prop=how, th_step=step, no_orphans=no_roots)
    return gaps(ours(folder, *flags)[1], peer[1])


def cafa3(program, data, folder, is_edited):
    """The edit takes out what cafaeval reads otherwise: obsolete ids, and scores on thresholds."""
    unpack(data, folder)
    dag = load_ontology(OntologySource(str(folder / "go.obo")))
    sources = ("predictors/gopredsim-cafa3-mf.txt", "annotations/cafa3-truth-mf.txt")
    for source, target in zip(sources, files(folder)[1:3], strict=True):
        rows = [line.split() for line in (data / source).read_text().splitlines()]
        rows = [row for row in rows if row[1:] and row[1].startswith("GO:")]
        if is_edited:
            live = (row for row in rows if row[1] in dag.index)
            rows = [
                [*row[:2], *(f"{float(x) + 1e-7 * (x < '1'):.7f}" for x in row[2:])] for row in live
            ]
        target.write_text("".join("\t".join(row) + "\n" for row in rows))
    mine, peer = ours(folder)[1], theirs(program, folder)[1]
    print(
        "CAFA3", {key: [one["molecular_function"][key] for one in (mine, peer)] for key in METRICS}
    )
    return gaps(mine, peer)


def agreement(given, folder):
    found = [random_case(given.cafaeval, folder, seed) for seed in range(18)]
    rows = {"18 random cases": {key: max(one[key] for one in found) for key in METRICS}}
    rows["CAFA3, as it is"] = cafa3(given.cafaeval, given.data, folder, False)
    rows["CAFA3, live ids, off the thresholds"] = cafa3(given.cafaeval, given.data, folder, True)
    print_table([{"greatest difference": name, **row} for name, row in rows.items()])


def race(given, folder, namespaces, n_proteins, peer):
    write_case(np.random.default_rng(0), folder, namespaces, n_proteins, 500)
    runs = [ours(folder, "--step", 0.001, "--threads", given.threads) for _ in range(3)]
    best, figures = min(runs, key=lambda run: run[0].seconds)
    yield {"program": "hemdag", "proteins": n_proteins, "s": best.seconds, "MB": best.megabytes}
    if program := getattr(given, peer):
        used, found = theirs(program, folder, th_step=0.001, n_cpu=given.threads)
        row = {"program": peer, "proteins": n_proteins, "s": used.seconds, "MB": used.megabytes}
        yield row | {"greatest difference": max(gaps(figures, found).values())}


def speed(given, folder):
    unpack(given.data, folder)
    dag = load_ontology(OntologySource(str(folder / "go.obo")))
    namespaces = [dag.terms[dag.namespaces == name] for name in sorted(set(dag.namespaces))]
    print_table(list(race(given, folder, namespaces, given.proteins, "protea")))
    if given.cafaeval:
        print_table(list(race(given, folder, namespaces, given.cafaeval_proteins, "cafaeval")))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=["agreement", "speed"])
    parser.add_argument("--cafaeval", type=Path)
    parser.add_argument("--protea", type=Path)
    parser.add_argument("--proteins", type=int, default=5000)
    parser.add_argument("--cafaeval-proteins", type=int, default=1000, help="it is slow")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--data", type=Path, default=Path("../shared/data"))
    given = parser.parse_args()
    if given.table == "agreement" and not given.cafaeval:
        parser.error("agreement needs --cafaeval")
    with tempfile.TemporaryDirectory() as scratch:
        (agreement if given.table == "agreement" else speed)(given, Path(scratch))
