"""The report as one HTML page that needs nothing else."""

from base64 import b64encode
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import jinja2
import numpy as np
from matplotlib.figure import Figure

from hemdag_dist.evaluation import EvaluationResults, Result, Rules
from hemdag_dist.evaluation.results import jsonable
from hemdag_dist.ontology import Dag, Resolution
from hemdag_dist.report.changes import ChangedProtein, ScoreChanges
from hemdag_dist.report.explanation import ProteinScores
from hemdag_dist.report.figures import (
    MOST_TERMS,
    brief,
    by_namespace,
    curves_figure,
    dag_figure,
    gains_figure,
    moves_figure,
    rendered,
    violations_figure,
    wins_figure,
)
from hemdag_dist.report.functions import FunctionTables

# The predictions' names in the evaluation. That of one among several sources starts with SOURCE.
FLAT, CORRECTED, BASELINE, SOURCE = "flat", "corrected", "max(flat)", "source, "
# These keep the page under 5 MB, but for its list of proteins.
MOST_TABLE_ROWS, MOST_IDS = 15_000, 300
PRECISIONS = (0.5, 0.8, 0.95)


@dataclass(frozen=True)
class FmaxGain:
    """The final scores' Fmax in one namespace, against the best input's, with a 95% interval."""

    namespace: str
    proteins: int
    leaked_count: int
    against: str
    before: float
    after: float
    low: float
    high: float

    @classmethod
    def of(cls, results: Mapping[str, Result]) -> FmaxGain:
        ours, inputs = results[CORRECTED], _sources(results) or [results[FLAT]]
        best = max(inputs, key=lambda one: one.record()["fmax"])
        low, high = np.percentile(ours.resamples["fmax"] - best.resamples["fmax"], [2.5, 97.5])
        against = f"the best {best.prediction}" if len(inputs) > 1 else "the scores as they came"
        before, after = (one.record()["fmax"] for one in (best, ours))
        counts = ours.counts["proteins"], ours.counts["proteins_leaked"]
        return cls(ours.namespace, *counts, against, before, after, low, high)


def _sources(results: Mapping[str, Result]) -> list[Result]:
    return [result for name, result in results.items() if name.startswith(SOURCE)]


@dataclass(frozen=True)
class ReportContent:
    """All that the report shows."""

    title: str
    proteins: Sequence[str]
    changes: ScoreChanges
    ids: Resolution
    provenance: Mapping[str, str]
    functions: FunctionTables
    is_combined: bool
    evaluation: EvaluationResults | None
    rules: Rules

    @property
    def axis(self) -> Dag:
        return self.functions.axis

    @property
    def gains(self) -> list[FmaxGain]:
        found = by_namespace(self.evaluation) if self.evaluation else {}
        return list(map(FmaxGain.of, found.values()))


def page(found: ReportContent) -> str:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("hemdag_dist.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {"count": "{:,}".format, "image": _image, "brief": brief}
    templates.filters |= {"fixed": _fixed, "percent": _percent}
    templates.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "ensure_ascii": False}
    has_violations = bool(found.changes.before.any() or found.changes.after.any())
    return templates.get_template("report.html").render(
        found=found,
        functions=found.functions,
        namespaces=found.functions.namespaces(),
        bounds=found.functions.bounds(),
        agreement=found.functions.agreement(),
        finder=found.functions.finder(found.proteins),
        violations=has_violations and violations_figure(found.changes, found.axis),
        moves=moves_figure(found.changes),
        changed=[_changed(found, protein) for protein in found.changes.most_changed],
        id_changes=found.ids.changes()[:MOST_IDS],
        accuracy=found.evaluation and _accuracy(found.evaluation),
    )


def _image(figure: Figure) -> str:
    return "data:image/svg+xml;base64," + b64encode(rendered(figure, "svg")).decode()


def _fixed(number: float | None, digits: int = 3) -> str:
    return "–" if number is None else f"{number:.{digits}f}"


def _percent(share: float) -> str:
    """Only all is 100%, and only none is 0%."""
    return f"{min(max(share, 0.01), 0.99) if 0 < share < 1 else share:.0%}"


def _changed(found: ReportContent, one: ChangedProtein) -> dict[str, object]:
    scores = ProteinScores(found.proteins[one.row], found.axis, one.flat, one.corrected)
    return {
        "protein": scores.protein,
        "moved": one.moved,
        "terms": int(np.count_nonzero(scores.moved)),
        "figure": dag_figure(scores, scores.around(MOST_TERMS)),
    }


def _accuracy(everything: EvaluationResults) -> dict[str, object]:
    names, found = (FLAT, BASELINE, CORRECTED), by_namespace(everything).values()
    three = replace(everything, results=[r for r in everything.results if r.prediction in names])
    trios = [[results[name] for name in names] for results in found]
    rows = sorted((row for trio in trios for row in _term_rows(*trio)), key=lambda row: -row[3])
    shown = ([*_sources(results), *trio] for results, trio in zip(found, trios, strict=True))
    return {
        "records": [result.record() for results in shown for result in results],
        "thresholds": [row for trio in trios for row in _thresholds(trio[2])],
        "curves": curves_figure(three),
        "gains": gains_figure(three, CORRECTED),
        "wins": wins_figure(everything),
        "terms": rows[:MOST_TABLE_ROWS],
        "n_terms": len(rows),
    }


def _thresholds(result: Result) -> list[dict[str, object]]:
    curves = result.curves
    places: dict[str, int | None] = {"the best F": curves.at_fmax()}
    places |= {f"precision {wanted:g}": curves.at_precision(wanted) for wanted in PRECISIONS}
    shown = ("threshold", "precision", "recall", "coverage")
    return [
        {"namespace": result.namespace, "aim": aim}
        | {key: None if at is None else getattr(curves, key)[at] for key in shown}
        for aim, at in places.items()
    ]


def _term_rows(flat: Result, baseline: Result, corrected: Result) -> list[list[Any]]:
    areas = [one.terms.auprc for one in (flat, baseline, corrected)]
    numbers = np.column_stack([*areas, areas[2] - areas[0], areas[2] - areas[1]]).round(4)
    terms, namespace = corrected.terms, brief(corrected.namespace, 20)
    return [
        [brief(term, 24), brief(name, 100), namespace, positives, *figures]
        for term, name, positives, figures in zip(
            terms.term, terms.name, terms.positives.tolist(), jsonable(numbers), strict=True
        )
    ]
