"""What tests in several folders use: sample data, random DAGs, and the command."""

from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

from hemdag_dist.cli.main import main
from hemdag_dist.ontology import build_dag

ROOT = Path(__file__).parent.parent
DATA = ROOT / "tests" / "data"
REFERENCE = DATA / "reference"
SHARED = ROOT.parent / "shared" / "data"

needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="needs other people's files")


def hemdag(*arguments, status=0):
    """Run the command in this process; the result has `stdout` and `stderr`."""
    result = CliRunner().invoke(main, [str(one) for one in arguments], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def refusal(*arguments):
    """The message of a command that must end with status 2."""
    return hemdag(*arguments, status=2).stderr


def random_edges(rng, n_terms, most_parents=3):
    """Edges (parent, child) of a DAG with a few roots, whose ids say nothing of its shape."""
    ids = [f"T:{number:04}" for number in rng.permutation(n_terms)]
    edges = [(ids[0], ids[1])]
    for child in range(2, n_terms):
        n_parents = 0 if rng.random() < 0.05 else rng.integers(1, most_parents + 1)
        edges += [(ids[parent], ids[child]) for parent in set(rng.integers(0, child, n_parents))]
    return edges


def random_dag(rng, n_terms, most_parents=3):
    return build_dag(random_edges(rng, n_terms, most_parents))


def is_consistent(scores, dag):
    parent, child = dag.edges()
    return bool(np.all(scores[:, parent] >= scores[:, child]))
