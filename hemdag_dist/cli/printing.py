"""Summaries, evaluations and tuning results on stdout, as tables or as JSON."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    import numpy as np

    from hemdag_dist.evaluation import Comparison, EvaluationResults, Result

Record = dict[str, Any]  # as `--json` prints it
MOST_ADVICE = 5  # obsolete ids whose candidates are printed


def print_json(result: object) -> None:
    click.echo(json.dumps(result, indent=2))


def print_summary(summary: Mapping[str, object], as_json: bool) -> None:
    """Print a summary as JSON, or as a line for each of the same keys."""
    if as_json:
        print_json(summary)
        return
    width = max(map(len, summary))
    for key, value in summary.items():
        text = (
            _advice(value) if key == "consider" and isinstance(value, Mapping) else _readable(value)
        )
        click.echo(f"{key.replace('_', ' '):<{width}}  {text}")


def _advice(consider: Mapping[str, Sequence[str]]) -> str:
    """The candidates that the ontology suggests for obsolete ids."""
    shown = [f"{' or '.join(terms)} for {id_}" for id_, terms in consider.items()][:MOST_ADVICE]
    n_more = len(consider) - len(shown)
    return "; ".join(shown) + (f"; and {n_more:,} more, which --json lists" if n_more else "")


def _readable(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int):
        return f"{value:,}"
    if isinstance(value, float):
        return f"{value:.4g}"
    if isinstance(value, Mapping):
        # A key that holds a list would otherwise run into the next one.
        separator = "; " if any(isinstance(one, list | Mapping) for one in value.values()) else ", "
        return separator.join(f"{key} {_readable(item)}" for key, item in value.items()) or "none"
    if isinstance(value, list | tuple):
        return ", ".join(map(_readable, value)) or "none"
    return "none" if value is None else str(value)


_TITLES = {"fmax": "Fmax", "wfmax": "wFmax", "smin": "Smin"}
_LEFT_OUT = {
    "proteins_without_scores": "proteins with truth have no scores: misses, unless --scored-only",
    "proteins_without_truth": "scored proteins have no truth, and are left out",
    "proteins_leaked": "proteins are left out, as their own labels went into the scores",
    "terms_without_positives": "terms have no positive, and are left out of the means",
    "terms_without_scores": "true terms have no scores",
}


def print_table(rows: Sequence[Mapping[str, object]]) -> None:
    """Print rows under their keys: the first column flush left, and the others right."""
    names = list(dict.fromkeys(name for row in rows for name in row))
    lines = [names, *([_cell(row.get(name, "")) for name in names] for row in rows)]
    first, *widths = (max(map(len, column)) for column in zip(*lines, strict=True))
    for label, *cells in lines:
        click.echo(
            "  ".join([label.ljust(first), *map(str.rjust, cells, widths, strict=False)]).rstrip()
        )
    click.echo()


def _cell(value: object) -> str:
    return "-" if value is None else f"{value:.4f}" if isinstance(value, float) else str(value)


def print_evaluation(evaluation: EvaluationResults) -> None:
    """Print the tables of `hemdag evaluate`, for each namespace."""
    comparisons = evaluation.comparisons()
    for namespace in dict.fromkeys(result.namespace for result in evaluation.results):
        results = [result for result in evaluation.results if result.namespace == namespace]
        counts = results[0].counts
        click.echo(f"{namespace}: {counts['proteins']:,} proteins, {counts['terms']:,} terms")
        print_table([_figures(result.record()) for result in results])
        print_table([row for result in results for row in _thresholds(result)])
        if rows := [_difference(one) for one in comparisons if one.namespace == namespace]:
            print_table(rows)
        _print_left_out([result for result in results if result.prediction != evaluation.baseline])
    print_dropped_ids({**evaluation.ids, "the truth": evaluation.truth.get("ids", {})})
    consider = dict(evaluation.truth.get("consider", {}))
    for candidates in evaluation.consider.values():
        consider |= candidates
    if consider:
        click.echo(f"Consider {_advice(consider)}.")
    if provenance := {key: value for key, value in evaluation.provenance.items() if value}:
        print_summary(provenance, as_json=False)


def _figures(record: Record) -> Record:
    row = {"prediction": record["prediction"]}
    for key, title in _TITLES.items():
        if key in record:
            row[title] = _cell(record[key]) + _range(record.get(f"{key}_interval"), ".4f")
    if "r_hemdag" in record:
        row["R's Fmax"] = record["r_hemdag"]["fmax"]
    areas = {"AUPRC": "auprc", "AP": "average_precision", "AUROC": "auroc", "micro AP": "micro_ap"}
    return row | {title: record[key] for title, key in areas.items()}


def _range(ends: Sequence[float] | np.ndarray | None, style: str) -> str:
    return "" if ends is None else f" [{ends[0]:{style}}, {ends[1]:{style}}]"


def _thresholds(result: Result) -> list[Record]:
    record = result.record()
    points = {"Fmax": record}
    if result.wanted_precision is not None:
        points[f"precision {result.wanted_precision:g}"] = record["at_precision"]
    return [
        {"prediction": result.prediction, "at": at, **_point(point)} for at, point in points.items()
    ]


def _point(point: Record | None) -> Record:
    if point is None or point["threshold"] is None:
        return {"threshold": "none"}
    shares = {key: point[key] for key in ("precision", "recall", "coverage")}
    return {"threshold": f"{point['threshold']:g}", **shares}


def _difference(comparison: Comparison) -> Record:
    row = {"prediction": comparison.prediction, "against": comparison.against}
    terms = comparison.auprc
    for key, gain in comparison.gains.items():
        row[_TITLES[key]] = f"{gain:+z.4f}" + _range(comparison.intervals.get(key), "+z.4f")
    return row | {
        "AUPRC": f"{terms.gain:+z.4f}" if terms.gain == terms.gain else None,
        "terms up/same/down": f"{terms.wins}/{terms.ties}/{terms.losses}",
        "Wilcoxon": f"{terms.outcome} (p {terms.p_value:.2g})",
    }


def _print_left_out(results: Sequence[Result]) -> None:
    for key, text in _LEFT_OUT.items():
        counts = {result.prediction: result.counts[key] for result in results}
        if len(set(counts.values())) > 1:
            click.echo("\n".join(f"{name}: {n:,} {text}." for name, n in counts.items() if n))
        elif results[0].counts[key]:
            click.echo(f"{results[0].counts[key]:,} {text}.")
    click.echo()


def print_dropped_ids(ids: Mapping[str, Mapping[str, int]], err: bool = False) -> None:
    for name, counts in ids.items():
        if found := [f"{counts[k]:,} {k}" for k in ("obsolete", "unknown") if counts.get(k)]:
            click.echo(f"Term ids left out of {name}: {', '.join(found)}.", err=err)


_TUNING_TITLES = {"auprc": "AUPRC", **_TITLES}


def print_ranking(record: Record) -> None:
    """Print the methods that `hemdag tune` tried in one namespace, and its choice."""
    click.echo(
        f"{record['namespace']}: {record['proteins']:,} proteins in {record['folds']} folds, "
        f"{record['test_proteins']:,} test proteins, {record['proteins_without_truth']:,} without "
        f"truth; {record['terms']:,} terms"
    )
    for key in ("proteins_without_scores", "proteins_leaked"):
        if record[key]:
            click.echo(f"{record[key]:,} {_LEFT_OUT[key]}.")
    print_table([_row(entry, record["metric"]) for entry in record["ranking"]])
    if record["nothing_to_tune"]:
        click.echo(
            f"The scores are consistent already: {record['method']} is saved, with no gain.\n"
        )
        return
    chosen = " with ".join(filter(None, [record["method"], _parameters(record)]))
    click.echo(f"Chosen by cross-validated {_TUNING_TITLES[record['metric']]}: {chosen}")
    best = next(entry for entry in record["ranking"] if entry["method"] == record["method"])
    print_table(
        [
            {"its gain, with a 95% interval": f"over {other}{rows}"}
            | {_TUNING_TITLES[key]: _gain(one) for key, one in figures[f"over_{other}"].items()}
            for rows, figures in {"": best, ", on test proteins": best.get("test", {})}.items()
            for other in ("flat", "max")
            if f"over_{other}" in figures
        ]
    )


def _gain(gain: Record) -> str:
    size = gain["gain"]
    return "-" if size is None else f"{size:+z.4f}" + _range(gain["interval"], "+z.4f")


def _parameters(entry: Record) -> str:
    return ", ".join(f"{name} {value}" for name, value in entry["parameters"].items())


def _row(entry: Record, metric: str) -> Record:
    row = {"method": entry["method"], "parameters": _parameters(entry)}
    for prefix, figures in {"": entry, "test ": entry.get("test", {})}.items():
        row |= {
            prefix + title: figures[key] for key, title in _TUNING_TITLES.items() if key in figures
        }
        if metric in figures:
            gain = figures.get("over_max", {}).get(metric)
            row[f"{prefix}{_TUNING_TITLES[metric]} over max"] = _gain(gain) if gain else ""
        if "auprc" in figures:
            versus = figures.get("against_max")
            verdict = f"{versus['outcome']} (p {versus['p_value']:.2g})" if versus else ""
            row[f"{prefix}against max"] = verdict
    return row
