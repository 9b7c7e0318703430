"""Score thresholds for each namespace: typed, or taken from an evaluation or tuned parameters."""

import logging
import math
import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from hemdag_dist.errors import InputError, unknown_choice
from hemdag_dist.io.source import Source
from hemdag_dist.io.table import Table, to_number
from hemdag_dist.ontology import Dag
from hemdag_dist.ontology.ids import go_namespace

log = logging.getLogger(__name__)

_TYPED = re.compile(r"\s*([A-Za-z][\w ]*[=:])?\s*([-+]?[\d.][\d.eE+-]*%?)\s*")
_ADVICE = (
    "Give a score such as 0.3, one for each namespace such as MF=0.4,BP=0.3, or the file that "
    "`hemdag evaluate --json`, `hemdag evaluate --curves` or `hemdag tune` wrote"
)


@dataclass(frozen=True)
class Thresholds:
    """The least score that is kept, for named namespaces and for all others."""

    by_namespace: Mapping[str, float] = field(default_factory=dict)
    others: float | None = None
    path: str | None = None  # of the file that they were taken from

    def by_term(self, axis: Dag, dag: Dag) -> np.ndarray:
        """The threshold of each term of `axis`, which is a part of `dag`."""
        least = np.full(len(axis), self.others or 0.0)
        for name, threshold in self.by_namespace.items():
            is_in = _in_namespace(axis, name)
            if not (is_in.any() or go_namespace(name) or _in_namespace(dag, name).any()):
                raise unknown_choice("namespace", name, sorted(set(dag.namespaces) - {""}))
            least[is_in] = threshold
        return least

    def left_open(self, axis: Dag, is_kept: np.ndarray) -> list[str]:
        """The namespaces of kept terms that have no threshold."""
        is_open = is_kept & (self.others is None)
        for name in self.by_namespace:
            is_open &= ~_in_namespace(axis, name)
        return sorted({name or "all" for name in axis.namespaces[is_open]})


def _in_namespace(dag: Dag, name: str) -> np.ndarray:
    spellings = {name.lower(), go_namespace(name)}
    named = [one for one in set(dag.namespaces) if (one or "all").lower() in spellings]
    return np.isin(dag.namespaces, named)


def read_thresholds(
    given: float | str | os.PathLike[str] | Mapping[str, float] | None,
    precision: float | None = None,
) -> Thresholds | None:
    """The thresholds that `--min-score` gives. A file gives those of Fmax or `precision`."""
    if isinstance(given, Mapping):
        pairs = [(str(name), str(score)) for name, score in given.items()]
    else:
        parts = [_TYPED.fullmatch(one) for one in re.split("[,;]", str(given)) if one.strip()]
        if given is not None and not (parts and all(parts)):
            return _from_file(str(given), precision)
        pairs = [((part[1] or "").strip("=: "), part[2]) for part in parts if part]
    if precision is not None:
        raise InputError("--min-precision needs an evaluation or tuned parameters as --min-score")
    return None if given is None else _typed(pairs)


def _typed(pairs: Iterable[tuple[str, str]]) -> Thresholds:
    """From namespaces and scores; the namespace "" stands for all others."""
    scores: dict[str, float] = {}
    for name, text in pairs:
        score, key = to_number(text), go_namespace(name) or name
        if key in scores:
            raise InputError(f"--min-score has two scores for {key or 'all terms'}. {_ADVICE}")
        if score is None or not 0 <= score <= 1:
            raise InputError(f"--min-score is {text}; it must be from 0 to 1")
        scores[key] = score
    others = scores.pop("", None)
    return Thresholds(scores, others)


class CurvePoint(NamedTuple):
    """A threshold, and the protein-centric precision and recall that were measured at it."""

    threshold: float
    precision: float
    recall: float

    @property
    def f(self) -> float:
        return 2 * self.precision * self.recall / (self.precision + self.recall or 1)


Points = dict[str, list[CurvePoint]]  # by namespace


def _from_file(path: str, precision: float | None) -> Thresholds:
    if precision is not None and not 0 < precision <= 1:
        raise InputError(f"--min-precision is {precision}; it must be above 0 and at most 1")
    curves = _read_points(path)
    chosen = {name: _choose(points, precision) for name, points in curves.items()}
    best = {name: max(point.precision for point in points) for name, points in curves.items()}
    if not any(chosen.values()):
        reached = ", ".join(f"{one:.3f} in {name}" for name, one in best.items())
        raise InputError(
            f"no threshold in {path} reaches a precision of {precision:g}; the best is {reached}. "
            "Ask for less, or use the file of `hemdag evaluate --curves`, which has all thresholds"
        )
    for name, point in chosen.items():
        if point is None:
            log.warning(f"{name}: left out, since its best precision in {path} is {best[name]:.3f}")
        else:
            measured = f"precision {point.precision:.3f}, recall {point.recall:.3f}"
            log.info(f"{name}: keeping scores from {point.threshold:g} ({measured} in {path})")
    scores = {name: point.threshold if point else math.inf for name, point in chosen.items()}
    others = scores.pop("all", None)
    return Thresholds(scores, others, path)


def _choose(points: list[CurvePoint], precision: float | None) -> CurvePoint | None:
    """The lowest threshold among those that qualify, as `hemdag evaluate` chooses it."""
    if precision is None:
        fmax = max(point.f for point in points)
        return min(point for point in points if point.f >= fmax - 1e-12)
    return min((point for point in points if point.precision >= precision - 1e-12), default=None)


def _read_points(path: str) -> Points:
    source = Source(path)
    try:
        is_json = source.head[0][1].lstrip().startswith(("[", "{"))
    except InputError as error:
        raise InputError(f"--min-score: {error}. {_ADVICE}") from None
    try:
        curves = _from_json(source) if is_json else _from_records(source, _table_rows(source))
    except InputError:
        raise
    except AttributeError, KeyError, OverflowError, TypeError, ValueError:
        curves = {}
    numbers = [number for points in curves.values() for point in points for number in point]
    if not numbers or not all(0 <= number <= 1 for number in numbers):
        raise InputError(f"--min-score: {path} holds no thresholds. {_ADVICE}")
    return {name: points for name, points in curves.items() if points}


def _from_json(source: Source) -> Points:
    content = source.json()
    if isinstance(content, list):
        wanted = [one | one["at_precision"] for one in content if one.get("at_precision")]
        return _from_records(source, [*content, *wanted])
    if "curves" not in content and str(content.get("format")).startswith("hemdag"):
        raise InputError(
            f"{source} holds parameters, but no thresholds. Make it again, or give --min-score "
            "the file that `hemdag evaluate --json` wrote for the corrected scores"
        )
    return {
        name: [
            CurvePoint(*map(float, numbers))
            for numbers in zip(*(curve[key] for key in CurvePoint._fields), strict=True)
        ]
        for name, curve in content["curves"].items()
    }


def _table_rows(source: Source) -> list[dict[str, str | float]]:
    table, keys = Table.of(source), ("prediction", "namespace", *CurvePoint._fields)
    if table.header(*keys) is None:
        return []
    return [
        dict(zip(keys, [*cells[:2], *(table.number(line, one) for one in cells[2:])], strict=True))
        for line, cells in table.named(*keys)
    ]


def _from_records(source: Source, records: list[dict]) -> Points:
    """Of several predictions, the last: an evaluation lists the flat scores first."""
    names = list(dict.fromkeys(record["prediction"] for record in records))
    names = [name for name in names if name != f"max({names[0]})"]
    if len(names) > 1:
        log.info(f"{source} evaluates {len(names)} predictions; the thresholds are of {names[-1]}")
    curves: Points = {}
    for one in records:
        if one["prediction"] == names[-1] and one["threshold"] is not None:
            point = CurvePoint(*(float(one[key]) for key in CurvePoint._fields))
            curves.setdefault(str(one["namespace"]), []).append(point)
    return curves
