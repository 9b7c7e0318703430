"""Micro average precision of configs/hmc.toml on PREFIX.{train,valid,test}.arff[.gz].

The blend's weights are chosen on valid, and it is then fitted on train and valid. The figure, which
is printed last, is over all terms but the roots; a term too rare to be learned scores 0.
"""

import argparse
import sys
import tomllib
from pathlib import Path

import numpy as np
from clus import read_parts
from sklearn.metrics import average_precision_score

from hemdag_dist import engine
from hemdag_dist.correction import Corrector, Settings
from hemdag_dist.errors import InputError
from hemdag_dist.learning.catalog import make_learner

CONFIG = Path(__file__).resolve().parents[2] / "configs" / "hmc.toml"


def main(prefix, threads):
    config = tomllib.loads(CONFIG.read_text())
    settings = config["learner"][0]
    learner = make_learner(settings.pop("name"), settings)
    X, labels, dag, origins = read_parts(prefix, ["train", "valid", "test"])
    training, test = np.flatnonzero(origins != "test"), np.flatnonzero(origins == "test")
    is_common = labels[training].sum(axis=0) >= config["data"]["min_positives"]
    learned = np.flatnonzero(is_common & ~dag.is_root)
    with engine.start(engine.Where(threads=threads)) as runner:
        valid = origins[training] == "valid"
        learner.fit(X[training], labels[training][:, learned], tasks=runner, held_out=valid)
    flat = np.zeros((len(test), len(dag)), np.float32)
    flat[:, dag.is_root], flat[:, learned] = 1, learner.predict_proba(X[test])
    scores = Corrector(dag, Settings(config["correction"]["methods"][0]))(flat)
    print(f"{Path(prefix).name}: {len(learned):,} of {(~dag.is_root).sum():,} terms learned")
    print("weights", *(f"{weight:.2f}" for weight in learner.weights_))
    truth, scores = labels[test][:, ~dag.is_root], scores[:, ~dag.is_root]
    print(f"{average_precision_score(truth.ravel(), scores.ravel()):.4f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prefix", metavar="PREFIX")
    parser.add_argument("--threads", type=int)
    try:
        main(**vars(parser.parse_args()))
    except InputError as error:
        sys.exit(str(error))
