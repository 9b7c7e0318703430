"""Hard shapes, at one and ten times the size. Near-linear growth shows as a ratio near 10."""

import argparse
from functools import partial

import numpy as np
from measure import best_of, print_table

import hemdag_dist as hd

N_PROTEINS, WIDTH = 16, 25
METHODS = {
    "htd": {"method": "htd"},
    "gpav": {"method": "gpav"},
    "exact": {"method": "gpav", "solver": "exact"},
    "isodescensTAU": {},
}


def chain(n: int) -> list[tuple[int, int]]:
    return [(term - 1, term) for term in range(1, n)]


def star(n: int) -> list[tuple[int, int]]:
    return [(0, term) for term in range(1, n)]


def layers(n: int) -> list[tuple[int, int]]:
    """Each term is a child of every term in the layer above."""
    return [
        (parent, term)
        for term in range(WIDTH, n)
        for parent in range(term // WIDTH * WIDTH - WIDTH, term // WIDTH * WIDTH)
    ]


def bushy(n: int) -> list[tuple[int, int]]:
    rng = np.random.default_rng(0)
    return [(int(up), term) for term in range(1, n) for up in rng.integers(0, term, 1 + term % 2)]


SCORES = {
    "reversed": lambda n: np.tile(np.linspace(0, 1, n), (N_PROTEINS, 1)),
    "noise": lambda n: np.random.default_rng(1).random((N_PROTEINS, n)),
    "equal": lambda n: np.full((N_PROTEINS, n), 0.3),
}


def cell(ontologies: dict[int, hd.Ontology], scores: str, settings: dict[str, str]) -> str:
    """Milliseconds a protein at the full size, and how many times the tenth's that is."""
    times = []
    for n, ontology in ontologies.items():
        terms = [f"{term:06}" for term in range(n)]
        work = partial(hd.correct, SCORES[scores](n), ontology, terms=terms, **settings)
        try:
            times.append(best_of(2, work))
        except hd.InputError:
            return "refused"
    return f"{times[1] / N_PROTEINS * 1e3:.3g} (×{times[1] / times[0]:.0f})"


def main(n_terms: int) -> None:
    rows = []
    for shape in (chain, star, layers, bushy):
        ontologies = {
            n: hd.Ontology.from_edges(
                [(f"{a:06}", f"{b:06}") for a, b in shape(n)], direction="parent-child"
            )
            for n in (n_terms // 10, n_terms)
        }
        for scores in SCORES:
            cells = {name: cell(ontologies, scores, one) for name, one in METHODS.items()}
            rows.append({"shape": shape.__name__, "scores": scores, **cells})
    print_table(rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--terms", type=int, default=50_000)
    main(parser.parse_args().terms)
