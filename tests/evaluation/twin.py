"""The metrics as their definitions read, on whole dense matrices."""

import numpy as np


def propagate(scores, dag, how):
    scores = scores.copy()
    for term in reversed(range(len(dag))):
        if how != "none" and len(children := dag.children.of(term)):
            raised = np.maximum(scores[:, term], scores[:, children].max(1))
            keeps = scores[:, term] > 0 if how == "fill" else False
            scores[:, term] = np.where(keeps, scores[:, term], raised)
    return scores


def keep_best(scores, most):
    kept = np.zeros_like(scores)
    for row, out in zip(scores, kept, strict=True):
        best = sorted(range(len(row)), key=lambda term: -row[term])[:most]
        out[best] = row[best]
    return kept


def ratio(above, below):
    return above / below if below else 0.0


def at_threshold(scores, labels, weights, threshold, norm):
    """`weights` has a value for each cell, so that a known term can weigh nothing."""
    is_predicted = scores >= scores.dtype.type(threshold)
    right, predicted, true = (
        (cells * weights).sum(1) for cells in (is_predicted & labels, is_predicted, labels)
    )
    n, covered = len(labels), np.count_nonzero(predicted)
    count = covered if norm == "pred" else n
    precision = ratio(
        sum(map(ratio, right, predicted, strict=False)), n if norm == "gt" else covered
    )
    recall = ratio(sum(map(ratio, right, true, strict=False)), count)
    return {
        "coverage": covered / n,
        "precision": precision,
        "recall": recall,
        "f": ratio(2 * precision * recall, precision + recall),
        "micro_f": ratio(2 * right.sum(), predicted.sum() + true.sum()),
        "s": np.hypot(ratio((true - right).sum(), count), ratio((predicted - right).sum(), count)),
    }


def curves(scores, labels, weights, thresholds, norm="cafa"):
    points = [at_threshold(scores, labels, weights, one, norm) for one in thresholds]
    return {name: np.array([point[name] for point in points]) for name in points[0]}


def points(scores, labels):
    """True positives and predictions, at each distinct score from the top."""
    cuts = np.unique(scores)[::-1]
    return [(0, 0), *((labels[scores >= cut].sum(), (scores >= cut).sum()) for cut in cuts)]


def auprc(scores, labels, steps=2000):
    """Davis and Goadrich: between two points, false positives grow in step with true ones."""
    area, along, corners = 0.0, (np.arange(steps) + 0.5) / steps, points(scores, labels)
    for (found, passed), (more, through) in zip(corners, corners[1:], strict=False):  # noqa: RUF007
        precision = (found + along * (more - found)) / (passed + along * (through - passed))
        area += (more - found) * precision.mean()
    return area / labels.sum()


def mean_auprc(scores, labels, dag):
    terms = np.flatnonzero(labels.any(0) & ~dag.is_root)
    return np.mean([auprc(scores[:, term], labels[:, term]) for term in terms])


def precision_at(scores, labels, recall):
    corners = points(scores, labels)[1:]
    return max(found / passed for found, passed in corners if found / labels.sum() >= recall)


def information_accretion(labels, dag):
    with_parents = [labels[:, dag.parents.of(term)].all(1).sum() for term in range(len(dag))]
    return np.where(dag.is_root, 0, np.log2((1 + np.array(with_parents)) / (1 + labels.sum(0))))
