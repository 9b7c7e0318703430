"""The rules of combination, a cell at a time."""

import numpy as np

from tests.combination.cases import propagate


def find_seen(sources, row, columns):
    return np.array([not np.isnan(source[row, columns]).all() for source in sources])


def plain_rule(name, sources, weights, dag):
    scores = np.array([propagate(one.astype(float), dag) for one in sources])
    out = np.zeros(scores.shape[1:])
    for row, term in np.ndindex(out.shape):
        weighted = scores[:, row, term] * weights
        seen = find_seen(sources, row, dag.namespaces == dag.namespaces[term])
        if name == "max":
            out[row, term] = weighted.max()
        elif name == "noisy-or":
            out[row, term] = 1 - np.prod(1 - weighted)
        elif seen.any():
            out[row, term] = weighted.sum() / weights[seen].sum()
    return out


def learned_rule(model, sources, dag):
    """Before the correction."""
    scores = np.array([propagate(one.astype(float), dag) for one in sources])
    out = np.zeros(scores.shape[1:])
    for row, term in np.ndindex(out.shape):
        seen = find_seen(sources, row, model.has_prior | (dag.namespaces == dag.namespaces[term]))
        statistics, units = (
            model.statistics[dag.namespaces[term]],
            model.units[dag.namespaces[term]],
        )
        terms, mean = list(statistics.terms), scores[:, row].sum(0) / max(seen.sum(), 1)
        at = terms.index(dag.terms[term]) if dag.terms[term] in terms else len(terms)
        if mean[term] == 0 and statistics.frequency[at] < 0.1:
            continue
        shares = statistics.stand_in
        stand_in = shares[:, 0] * mean[term] + shares[:, 1] * statistics.mean_scores[at]
        own = np.where(seen, scores[:, row, term], np.minimum(stand_in, 1))
        anchors = [mean[dag.index[terms[one]]] for one in statistics.anchors]
        has_context = at < statistics.context.shape[1]
        context = np.append(anchors, 1) @ statistics.context[:, at] if has_context else 0
        inputs = [own, own**0.25, 1 - (1 - own) ** 0.25, seen, context]
        levels = units[:, :-1] @ np.hstack([*inputs, statistics.term_inputs()[at], 1])
        log_odds = levels[0] + units[1:, -1] @ (levels[1:] / (1 + np.abs(levels[1:])))
        out[row, term] = 1 / (1 + np.exp(-log_odds))
    return out
