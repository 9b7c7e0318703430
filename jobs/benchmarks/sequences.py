"""Embedding beside a plain transformers loop, and annotating 4,000 proteins.

    python jobs/benchmarks/sequences.py embed
    python jobs/benchmarks/sequences.py annotate --work FOLDER

FOLDER holds the models that jobs/experiments/cafa3.py wrote, with and without embeddings.
"""

import argparse
import time
from functools import partial
from operator import itemgetter
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np
from measure import HEMDAG, print_table, run_process

from hemdag_dist.blocks import Plan
from hemdag_dist.engine import Where, start
from hemdag_dist.io.embeddings import DEFAULT_EMBEDDING, find_embedding_model
from hemdag_dist.io.fasta import open_fasta

CORES = 2


def read_sequences(*paths: Path) -> list[str]:
    with open_fasta(list(map(str, paths))) as fasta:
        return fasta.residues.read(range(len(fasta.proteins)))


def plain_loop(name: str, sequences: list[str], cores: int) -> tuple[float, np.ndarray]:
    """Seconds and embeddings: one protein at a time, which wastes nothing on padding."""
    import torch
    from transformers import AutoModel, AutoTokenizer

    model, tokenizer = AutoModel.from_pretrained(name), AutoTokenizer.from_pretrained(name)
    torch.set_num_threads(cores)
    began = time.perf_counter()
    with torch.inference_mode():
        states = (model(**tokenizer(one, return_tensors="pt"))[0] for one in sequences)
        means = np.array([one[0, 1:-1].mean(0).numpy() for one in states])
    return time.perf_counter() - began, means


def ours(model: object, sequences: list[str], cores: int) -> tuple[float, np.ndarray]:
    def work(rows: range) -> np.ndarray:
        return model.mean_states(sequences[rows.start : rows.stop])

    work(range(1))  # loads the kernel
    parts, began = [], time.perf_counter()
    with start(Where(threads=cores)) as runner:
        runner.each(work, Plan(len(sequences), 8), parts.append, "proteins")
    return time.perf_counter() - began, np.vstack(parts)


def compare_embedding(data: Path, name: str, n_proteins: int, cores: int) -> None:
    """On proteins that fit one window, so that both do the same work. The best of three rounds."""
    import torch
    from transformers import AutoModel, AutoTokenizer

    from hemdag_dist.features.language_model import WINDOW, LanguageModel

    fitting = [one for one in read_sequences(data / "test.fasta.gz") if len(one) <= WINDOW]
    sequences = fitting[:: len(fitting) // n_proteins][:n_proteins]
    models = {"hemdag": find_embedding_model(name).load()}
    with patch.object(torch.cpu, "get_capabilities", dict):
        parts = AutoModel.from_pretrained(name), AutoTokenizer.from_pretrained(name)
        models["hemdag, without bfloat16"] = LanguageModel(*parts)
    works = {"plain loop": partial(plain_loop, name)}
    works |= {label: partial(ours, model) for label, model in models.items()}
    rounds = [{label: work(sequences, cores) for label, work in works.items()} for _ in range(3)]
    runs = {label: min((one[label] for one in rounds), key=itemgetter(0)) for label in works}
    (plain_seconds, expected), rows = runs["plain loop"], []
    for label, (seconds, found) in runs.items():
        a, b = found - expected.mean(0), expected - expected.mean(0)
        cosines = (a * b).sum(1) / np.linalg.norm(a, axis=1) / np.linalg.norm(b, axis=1)
        speed = {"residues a second": sum(map(len, sequences)) / seconds}
        speed |= {"× the plain loop": plain_seconds / seconds}
        rows.append({"": label, **speed, "least cosine, centred": f"{cosines.min():.4f}"})
    print_table(rows)


def time_annotation(data: Path, work: Path, cores: int) -> None:
    """The CAFA3 targets, filled up with training proteins."""
    sequences = read_sequences(data / "test.fasta.gz", data / "train.fasta.gz")
    sequences, rows = list(dict.fromkeys(sequences))[:4000], []
    with TemporaryDirectory() as folder:
        fasta = Path(folder, "proteins.fasta")
        fasta.write_text("".join(f">P{at}\n{one}\n" for at, one in enumerate(sequences)))
        for name in ("homology", "embeddings"):
            command = "predict", work / f"{name}.model", fasta, "--min-score", 0.1
            used = run_process(*HEMDAG, *command, "--threads", cores, "-o", f"{folder}/{name}.tsv")
            sizes = {"model, MB": (work / f"{name}.model").stat().st_size / 1e6}
            rows.append({"model": name, "seconds": used.seconds, "MB": used.megabytes, **sizes})
    print(f"{len(sequences):,} proteins, {sum(map(len, sequences)):,} residues")
    print_table(rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["embed", "annotate"])
    parser.add_argument("--data", type=Path, default=Path("../shared/data/cafa3"))
    parser.add_argument("--work", type=Path)
    parser.add_argument("--embedding", default=DEFAULT_EMBEDDING)
    parser.add_argument("--proteins", type=int, default=128, help="to embed")
    parser.add_argument("--cores", type=int, default=CORES)
    given = parser.parse_args()
    if given.what == "embed":
        compare_embedding(given.data, given.embedding, given.proteins, given.cores)
    else:
        time_annotation(given.data, given.work, given.cores)


if __name__ == "__main__":
    main()
