"""What combining predictors gains, and that it does no harm. docs/accuracy.md has the results.

Every figure comes from `hd.combine` with truth and its defaults, and is out of fold. The columns
of the prior are from a second run with `prior=True`.

cafa3    three sources on CAFA3's no-knowledge targets, with a reliability plot
robust   200 annotated proteins, a source that is noise, and a source given twice
human    three learners on Pfam and PROSITE domains
yeast    three learners on STRING's physical network
"""

import argparse
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse

import hemdag_dist as hd
from hemdag_dist.io.dataset import DataSource, load_dataset
from hemdag_dist.io.features import FeatureSource
from hemdag_dist.io.importing import ReadOptions
from hemdag_dist.io.ontologies import OntologySource, read_ontology
from hemdag_dist.io.truth import TruthSource, load_truth

sys.path.append(str(Path(__file__).parents[1] / "benchmarks"))

from measure import print_table

NAMESPACES = {"MF": "mfo", "BP": "bpo", "CC": "cco"}
FULL_NAMES = {"molecular_function": "MF", "biological_process": "BP", "cellular_component": "CC"}
CAFA3_GO = "cafa3/go-2016-rebuilt.obo.gz"


def read_table(path, **options):
    return pd.read_csv(path, sep="\t", header=None, keep_default_na=False, **options)


def save_table(path, frame):
    frame.to_csv(path, sep="\t", header=False, index=False, float_format="%.4g")
    return path


def long_table(scores, proteins, terms):
    cells = sparse.coo_array(scores)
    return pd.DataFrame({0: np.array(proteins)[cells.row], 1: terms[cells.col], 2: cells.data})


def write_votes(data, folder):
    """A term's share of the bit scores of a target's hits, of those annotated in its namespace."""
    dag = read_ontology(str(data / CAFA3_GO))
    train = load_truth(TruthSource(str(data / "cafa3/train-annotations.tsv.gz")), dag)
    hits = read_table(data / "cafa3/test-hits.m8.gz").groupby([0, 1])[11].max().reset_index()
    hits = hits[hits[1].isin(train.proteins)]
    for full, short in FULL_NAMES.items():
        targets = read_table(data / f"cafa3/truth-{NAMESPACES[short]}.tsv.gz")[0]
        mine = hits[hits[0].isin(targets)]
        rows, proteins = mine[0].factorize()
        columns = pd.Index(train.proteins).get_indexer(mine[1])
        bits = sparse.csr_array((mine[11], (rows, columns)), (len(proteins), len(train.proteins)))
        labels = train.labels.multiply(dag.namespaces == full).astype(float).tocsr()
        labels.eliminate_zeros()
        totals = bits @ (labels.sum(axis=1) > 0)
        votes = sparse.diags_array(1 / np.maximum(totals, 1)) @ (bits @ labels)
        save_table(folder / f"vote-{short}.tsv", long_table(votes, proteins, dag.terms))


def cafa3_sources(data, folder, namespace):
    if not (folder / "vote-CC.tsv").exists():
        write_votes(data, folder)
    runs = {run: data / f"cafa3/gopredsim-{run}-{NAMESPACES[namespace]}.tsv.gz" for run in "ab"}
    return {"vote": folder / f"vote-{namespace}.tsv"} | {f"gopredsim_{r}": runs[r] for r in runs}


def cafa3_truth(data, folder, namespace, targets, most=None):
    """Of the no-knowledge targets ("nk"), or of the others, on which the design was chosen."""
    truth = read_table(data / f"cafa3/truth-{NAMESPACES[namespace]}.tsv.gz")
    is_new = truth[0].isin(read_table(data / f"cafa3/list-{NAMESPACES[namespace]}-nk.txt.gz")[0])
    truth = truth[is_new == (targets == "nk")]
    kept = np.random.default_rng(0).permutation(truth[0].unique())[:most]
    return save_table(folder / "truth.tsv", truth[truth[0].isin(kept)])


def combine(sources, truth, ontology):
    """The records of the cross-validation, by namespace."""
    default, with_prior = (
        hd.combine(sources, ontology, truth=truth, prior=prior, return_summary=True)[1][
            "validation"
        ]
        for prior in (False, True)
    )
    pairs = zip(default, with_prior, strict=True)
    return {
        FULL_NAMES[record["namespace"]]: record | {"prior": with_prior}
        for record, with_prior in pairs
    }


def change(figures, key="fmax"):
    return "{:+z.3f} [{:+z.3f}, {:+z.3f}]".format(figures[key], *figures[f"{key}_interval"])


def row(case, namespace, record):
    best, bins = record["sources"][record["best_source"]], record["reliability"][1:]
    errors = [abs(one["share_true"] - one["mean_score"]) for one in bins]
    return (
        {"case": case, "namespace": namespace, "proteins": record["proteins"]}
        | {"best source": f"{best['fmax']:.3f}"}
        | {name: f"{one['fmax']:.3f}" for name, one in record["rules"].items()}
        | {"gain": change(record["gain"])}
        | {"Smin": f"{best['smin']:.2f} to {record['rules']['learned']['smin']:.2f}"}
        | {"calibration error": f"{np.average(errors, weights=[b['cells'] for b in bins]):.3f}"}
        | {"with the prior": f"{record['prior']['rules']['learned']['fmax']:.3f}"}
        | {"its gain": change(record["prior"]["gain"])}
    )


def print_sources(records):
    for part, show in {"sources": lambda one: f"{one['fmax']:.3f}", "without": change}.items():
        names = next(iter(records.values()))[part]
        print_table(
            [{part: n} | {ns: show(r[part][n]) for ns, r in records.items()} for n in names]
        )


def cafa3(given):
    records = {}
    for namespace in NAMESPACES:
        sources = cafa3_sources(given.data, given.folder, namespace)
        truth = cafa3_truth(given.data, given.folder, namespace, given.targets)
        records |= combine(sources, truth, given.data / CAFA3_GO)
    report("CAFA3", records)
    print_table([{"namespace": ns} | one for ns, r in records.items() for one in r["reliability"]])
    plot_reliability(records, given.plot or given.folder / "reliability.png")


def plot_reliability(records, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(4.4, 4.2), layout="constrained")
    axes = figure.add_subplot(xlim=(0, 1), ylim=(0, 1), aspect=1)
    axes.plot([0, 1], [0, 1], color="0.7", linewidth=1)
    for (namespace, record), marker in zip(records.items(), "os^", strict=True):
        bins = pd.DataFrame(record["reliability"])
        axes.plot(bins["mean_score"], bins["share_true"], marker=marker, label=namespace)
        for one in bins[bins["cells"] < 200].itertuples():
            where = {"xytext": (-7, 3), "textcoords": "offset points", "ha": "right", "fontsize": 8}
            axes.annotate(f"n = {one.cells}", (one.mean_score, one.share_true), **where)
    axes.set(xlabel="out-of-fold score", ylabel="share of the annotations that are true")
    axes.legend(frameon=False)
    figure.savefig(path, dpi=110)


def write_noise(source, path):
    """The source's own cells, dealt to other proteins and given random scores."""
    rng, table = np.random.default_rng(0), read_table(source)
    rows, proteins = table[0].factorize()
    table[0], table[2] = rng.permutation(proteins)[rows], rng.random(len(table))
    return save_table(path, table)


def robust(given):
    rows = []
    for namespace in NAMESPACES:
        three = cafa3_sources(given.data, given.folder, namespace)
        noise = {"noise": write_noise(three["vote"], given.folder / "noise.tsv")}
        cases = {
            "200 proteins": (three, 200),
            "three and noise": (three | noise, None),
            "one and noise": ({"gopredsim_b": three["gopredsim_b"]} | noise, None),
            "one twice": (three | {"again": three["gopredsim_a"]}, None),
        }
        for case, (sources, most) in cases.items():
            truth = cafa3_truth(given.data, given.folder, namespace, given.targets, most)
            found = combine(sources, truth, given.data / CAFA3_GO)
            rows.append(row(case, namespace, found[namespace]))
    print_table(sorted(rows, key=lambda one: list(cases).index(one["case"])))


def predict(learner, dataset, is_test, path):
    """Save the test proteins' scores, cut at 0.01, from a learner that never saw their labels."""
    train, test = (dataset.annotated[is_test[dataset.annotated] == one] for one in (False, True))
    terms = np.flatnonzero(dataset.labels[train].sum(axis=0) >= 10)
    features = dataset.table.values
    if isinstance(learner, hd.NeighborVote):
        features = features[:, pd.Index(dataset.table.columns).get_indexer(dataset.ids(train))]
    scores = learner.fit(features[train], dataset.labels[train][:, terms]).predict_proba(
        features[test]
    )
    cut = np.where(scores >= 0.01, scores, 0)
    return save_table(path, long_table(cut, dataset.ids(test), dataset.dag.terms[terms]))


def report(case, records):
    print_table([row(case, *one) for one in records.items()])
    print_sources(records)


def human(given):
    """The shipped logistic regression's 512 genes, and a forest on each kind of domain."""
    folder = given.data / "human"
    ontology, annotations = folder / "go-2022-07-01.obo.gz", folder / "annotations.tsv.gz"
    sources, domains = (
        {"logistic": folder / "flat-scores.npz"},
        read_table(folder / "domains.tsv.gz"),
    )
    for name, prefix in {"pfam": "PF", "prosite": "PS"}.items():
        features = save_table(
            given.folder / "domains.tsv", domains[domains[1].str.startswith(prefix)]
        )
        truth, go = TruthSource(str(annotations)), OntologySource(str(ontology))
        dataset = load_dataset(DataSource(FeatureSource((str(features),), "pairs"), truth, go))
        is_test = np.isin(dataset.table.proteins, np.load(sources["logistic"])["protein"])
        sources[name] = predict(hd.ExtraTrees(30), dataset, is_test, given.folder / f"{name}.tsv")
    truth = read_table(annotations)
    scored = truth[truth[0].isin(np.load(sources["logistic"])["protein"])]
    report("human", combine(sources, save_table(given.folder / "truth.tsv", scored), ontology))


def yeast(given):
    """A random fifth of the proteins, scored by learners that were trained on the others."""
    folder, ontology = given.data / "yeast", given.data / "ontologies/go-basic.2021-12-15.obo.gz"
    aliases = ReadOptions(None, (), str(folder / "4932.protein.aliases.v12.0.txt.gz"), "SGD_ID")
    truth = TruthSource(str(folder / "sgd-2011.gaf.gz"), ("experimental",), aliases)
    links = FeatureSource((str(folder / "4932.protein.physical.links.v12.0.txt.gz"),))
    dataset = load_dataset(DataSource(links, truth, OntologySource(str(ontology))))
    is_test = np.random.default_rng(0).random(len(dataset.table.proteins)) < 0.2
    learners = {"vote": hd.NeighborVote(), "forest": hd.ExtraTrees(30), "ridge": hd.Ridge()}
    sources = {
        name: predict(learner, dataset, is_test, given.folder / f"yeast-{name}.tsv")
        for name, learner in learners.items()
    }
    labels = long_table(dataset.labels, dataset.table.proteins, dataset.dag.terms)[[0, 1]]
    labels = labels[labels[0].isin(np.array(dataset.table.proteins)[is_test])]
    report("yeast", combine(sources, save_table(given.folder / "truth.tsv", labels), ontology))


if __name__ == "__main__":
    jobs = {one.__name__: one for one in (cafa3, robust, human, yeast)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("what", choices=jobs)
    parser.add_argument("--data", type=Path, default=Path("../shared/data"))
    parser.add_argument("--folder", type=Path, default=Path("combine-results"))
    parser.add_argument("--targets", choices=["nk", "others"], default="nk")
    parser.add_argument("--plot", type=Path, help="default: reliability.png in the folder")
    given = parser.parse_args()
    given.folder.mkdir(parents=True, exist_ok=True)
    jobs[given.what](given)
