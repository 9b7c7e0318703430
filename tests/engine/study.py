"""One small study, and every command that reads or writes a store, for tests of them all."""

from collections import Counter
from pathlib import Path

import numpy as np

from hemdag_dist.engine import Where, start, write_store
from hemdag_dist.io.store import Layout
from tests.io.store.cases import DAG
from tests.support import hemdag

CELLS = np.random.default_rng(1).random((2500, 4), np.float32)
PROTEINS = [f"P{number}" for number in range(len(CELLS))]

_TRUTH = "--truth @truth.tsv --ontology @good.zarr"
_RUN = """output = "unused"
[data]
{}
annotations = "truth.tsv"
ontology = "good.zarr"
{}
[correction]
methods = ["htd"]
[evaluation]
"""
_LEARN = '[split]\nkind = "cross-validation"\nfolds = 2\n[[learner]]\nname = "ridge"'

# @ stands for the study's folder. Each command reads the cells of flat.zarr or of features.zarr.
COMMANDS = {
    "correct": "correct @flat.zarr --method htd -o @out.zarr",
    "correct to a table": "correct @flat.zarr --method htd --normalize max -o @out.tsv",
    "convert": "convert @flat.zarr -o @out.zarr",
    "merge": "convert @good.zarr @flat.zarr --merge -o @out.zarr",
    "combine": "combine @good.zarr @flat.zarr -o @out.zarr",
    "check": "check @flat.zarr",
    "evaluate": f"evaluate @flat.zarr {_TRUTH}",
    "tune": f"tune @flat.zarr {_TRUTH} -o @out.json",
    "explain": "explain @flat.zarr P1",
    "report": "report @flat.zarr -o @out.html",
    "report on a store": "report @good.zarr --corrected @flat.zarr -o @out.html",
    "features": "features @features.zarr --pca --components 2 -o @out.zarr",
    "train": f"train @features.zarr {_TRUTH} --learner ridge -o @out.model",
    "cross-validate": f"train @features.zarr {_TRUTH} --learner ridge --folds 2 -o @out.zarr",
    "predict": "predict @ridge.model @features.zarr -o @out.zarr",
    "run from scores": "run @scores.toml -o @out",
    "run from features": "run @features.toml -o @out",
}
WRITERS = [name for name, line in COMMANDS.items() if line.endswith("out.zarr")]


def words(name, folder):
    return [word.replace("@", f"{folder}/") for word in COMMANDS[name].split()]


def status_of(name):
    return int(name == "check")


def save(url, cells=CELLS, kind="scores"):
    columns, dag = (list(DAG.terms), DAG) if kind == "scores" else (list("wxyz"), None)
    layout = Layout(PROTEINS, columns, cells.dtype, 1024, dag, kind=kind)
    with start(Where(threads=1)) as runner:
        write_store(runner, lambda rows: (cells[rows], Counter()), layout, str(url), force=True)


def make_study(folder: Path):
    save(folder / "flat.zarr")
    save(folder / "good.zarr")
    save(folder / "features.zarr", kind="features")
    labels = zip(PROTEINS, DAG.terms[1:][CELLS[:, 1:].argmax(1)], strict=True)
    (folder / "truth.tsv").write_text("".join(f"{protein}\t{term}\n" for protein, term in labels))
    (folder / "scores.toml").write_text(_RUN.format('scores = "flat.zarr"', ""))
    (folder / "features.toml").write_text(_RUN.format('features = "features.zarr"', _LEARN))
    hemdag(*words("train", folder)[:-1], folder / "ridge.model")
    return folder
