"""Annotate E. coli as a new genome, beside shuffled sequences, and count what cannot be right.

    python jobs/experiments/genome.py --work DIRECTORY

The model is trained on Swiss-Prot's experimental annotations, without any protein of E. coli. All
steps are the commands that a user types. DIRECTORY keeps the model, and a repeated run uses it.
Embedding all training proteins takes hours; with `--embed N` the others serve only as homologues.
"""

import argparse
import gzip
import hashlib
import json
import random
import re
import subprocess
from pathlib import Path

import shipped  # noqa: F401
from measure import HEMDAG, print_table

import hemdag_dist as hd

E_COLI_TAXA = re.compile(r"\bOX=(562|83333)\b")  # the species, and its strain K-12
MIN_SCORE, DECOY_COUNT = 0.3, 500
COUNTED_TERMS = {"membrane-bounded organelle": "GO:0043227", "protein binding": "GO:0005515"}
NAMESPACES = {"molecular_function": "MF", "biological_process": "BP", "cellular_component": "CC"}
RECA, ATP_BINDING = "b2699", "GO:0005524"
MODES = {"default": (), "--prior": ("--prior",)}


def run_command(*arguments):
    command = [*map(str, (*HEMDAG, *arguments)), "--json"]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def read_fasta(path):
    with gzip.open(path, "rt") as file:
        records = (record.partition("\n") for record in file.read().split(">")[1:])
    return {header: sequence.replace("\n", "") for header, _, sequence in records}


def write_fasta(path, records):
    path.write_text("".join(f">{header}\n{sequence}\n" for header, sequence in records.items()))
    return path


def make_shuffled_records(records):
    rng = random.Random(0)
    sequences = rng.sample(list(records.values()), DECOY_COUNT)
    return {
        f"shuffled{n}": "".join(rng.sample(sequence, len(sequence)))
        for n, sequence in enumerate(sequences)
    }


def embed_fasta(options, fasta):
    """The further argument of `train` or `predict`, if there are embeddings: their store."""
    if options.embedding == "none":
        return []
    if not (store := options.work / f"{fasta.name}.zarr").exists():
        run_command("embed", fasta, "--embedding", options.embedding, "-o", store)
    return [store]


def train_model(options, ontology):
    if not (path := options.work / "swissprot.model").exists():
        records = read_fasta(options.data / "swissprot/experimental-2025.fasta.gz")
        others = {
            header: sequence
            for header, sequence in records.items()
            if not E_COLI_TAXA.search(header)
        }
        fasta = write_fasta(options.work / "swissprot.fasta", others)
        labels = "--truth", options.data / "swissprot/experimental-2025.tsv.gz", *ontology
        sample = sorted(others, key=lambda header: hashlib.sha1(others[header].encode()).digest())
        subset = {header: others[header] for header in sample[: options.embed]}
        store = embed_fasta(options, write_fasta(options.work / "embedded.fasta", subset))
        inputs = fasta, *store, "--embedding", options.embedding
        print(run_command("train", *inputs, *labels, "-o", path))
    return path


def describe_store(path, truth):
    """The store's scores, and its row of counts from `MIN_SCORE` and of Fmax."""
    scores = hd.read_scores(path)
    counts = {name: int((scores[term] >= MIN_SCORE).sum()) for name, term in COUNTED_TERMS.items()}
    records = {record["namespace"]: record for record in run_command("evaluate", path, *truth)}
    fmax = {short: f"{records[name]['fmax']:.3f}" for name, short in NAMESPACES.items()}
    return scores, {"proteins": len(scores), **counts, **fmax}


def measure_prediction(options, ontology, truth):
    model, genome = train_model(options, ontology), options.data / "ecoli/proteins.faa.gz"
    decoys = write_fasta(options.work / "shuffled.faa", make_shuffled_records(read_fasta(genome)))
    decoy_inputs, inputs = ([fasta, *embed_fasta(options, fasta)] for fasta in (decoys, genome))
    store, rows = options.work / "predicted.zarr", []
    for mode, flags in MODES.items():
        common = "--taxon", 562, *flags, "--force", "-o"
        selection = options.work / "shuffled.tsv", "--min-score", MIN_SCORE
        shuffled = run_command("predict", model, *decoy_inputs, *common, *selection)[
            "proteins_written"
        ]
        summary = run_command("predict", model, *inputs, *common, store)
        rows.append(
            {"predict": mode, f"shuffled with a term, of {DECOY_COUNT}": shuffled}
            | {"without evidence": summary.get("proteins_without_evidence", "")}
            | describe_store(store, truth)[1]
        )
    print_table(rows)


def measure_combination(options, ontology, truth):
    names = "eggnog.emapper.annotations.gz", "interproscan-go.tsv.gz"
    sources, store = [options.data / "ecoli" / name for name in names], options.work / "both.zarr"
    rows = []
    for mode, flags in MODES.items():
        run_command("combine", *sources, *ontology, *truth, *flags, "--force", "-o", store)
        scores, row = describe_store(store, truth)
        atp_binding = f"{scores.loc[RECA, ATP_BINDING]:.3f}"
        rows.append({"combine --truth": mode, "RecA's ATP binding": atp_binding} | row)
    print_table(rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--data", type=Path, default=Path("../shared/data"))
    parser.add_argument("--embedding", default="none", help="an ESM model, or none")
    parser.add_argument("--embed", type=int, help="only so many training sequences, at random")
    options = parser.parse_args()
    options.work.mkdir(parents=True, exist_ok=True)
    ontology = "--ontology", options.data / "ontologies/go.2024-09-08.obo.gz"
    truth = "--truth", options.data / "ecoli/truth-experimental-2025.tsv.gz"
    measure_prediction(options, ontology, truth)
    measure_combination(options, ontology, truth)


if __name__ == "__main__":
    main()
