"""The report's matplotlib figures: accuracy, what changed, and one protein's graph."""

import io
import textwrap
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import cycle, pairwise
from typing import Any

import matplotlib
import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import FancyBboxPatch, PathPatch
from matplotlib.path import Path
from matplotlib.ticker import MaxNLocator, StrMethodFormatter

from hemdag_dist.evaluation import EvaluationResults, Result, wilcoxon_test
from hemdag_dist.ontology import Dag
from hemdag_dist.ontology.ids import namespaces_of
from hemdag_dist.report.changes import BINS, ScoreChanges
from hemdag_dist.report.explanation import ProteinScores, printable

FLAT, BASELINE, CORRECTED, VIOLATION = "#777777", "#e69f00", "#0072b2", "#d62728"
MOST_NAMESPACES = 6

_STYLE: Any = {
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "text.parse_math": False,  # a `$` in an id is a `$`
    "svg.fonttype": "none",
    "svg.hashsalt": "hemdag",
}


class NotebookFigure(Figure):
    """A figure that a notebook shows without pyplot."""

    def _repr_png_(self) -> bytes:
        return rendered(self, "png")


@contextmanager
def canvas(width: float, height: float) -> Iterator[Figure]:
    with matplotlib.rc_context(_STYLE):
        yield NotebookFigure((width, height), layout="constrained")


def panels(
    figure: Figure, namespaces: Sequence[str], n_rows: int = 1, sharey: bool = False
) -> np.ndarray:
    """Rows of axes, with a column for each namespace."""
    axes = figure.subplots(n_rows, len(namespaces), squeeze=False, sharey=sharey)
    for one, namespace in zip(axes[0], namespaces, strict=True):
        one.set_title(brief(namespace.replace("_", " ")))
    return axes


def brief(text: str, most: int = 40) -> str:
    return printable(text if len(text) <= most else text[: most - 1] + "…")


def rendered(figure: Figure, kind: str) -> bytes:
    """The figure as the bytes of an `svg` or `png` file."""
    with matplotlib.rc_context(_STYLE), io.BytesIO() as file, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # a viewer of SVG has its own fonts
        figure.savefig(file, format=kind, dpi=130, metadata={"Date": None} if kind == "svg" else {})
        return file.getvalue()


SIZES = (1, 3, 10, 30, 100, 300)  # where each group of terms starts, in positives
_OTHERS = (CORRECTED, "#009e73", "#cc79a7", "#56b4e9", "#000000")


def by_namespace(evaluation: EvaluationResults) -> dict[str, dict[str, Result]]:
    """The results by namespace, and then by prediction."""
    found: dict[str, dict[str, Result]] = {}
    for result in evaluation.results:
        found.setdefault(result.namespace, {})[result.prediction] = result
    return dict(list(found.items())[:MOST_NAMESPACES])


def _colors(evaluation: EvaluationResults) -> dict[str, str]:
    first, *names = dict.fromkeys(result.prediction for result in evaluation.results)
    others = cycle(_OTHERS)
    rest = {name: BASELINE if name == evaluation.baseline else next(others) for name in names}
    return {first: FLAT, **rest}


def curves_figure(evaluation: EvaluationResults) -> Figure:
    """Precision against recall and, with information accretion, the uncertainty curves."""
    found, colors = by_namespace(evaluation), _colors(evaluation)
    n_rows = 1 + (evaluation.results[0].weighted is not None)
    with canvas(max(3.4 * len(found), 5), 3.1 * n_rows) as figure:
        for column, results in zip(
            panels(figure, list(found), n_rows).T, found.values(), strict=True
        ):
            for name, result in results.items():
                _curves(column, result, colors[name], "--" if name == evaluation.baseline else "-")
            column[0].set(xlabel="recall", ylabel="precision", xlim=(0, 1), ylim=(0, 1.02))
            for axes in column[1:]:
                axes.set(xlabel="remaining uncertainty (bits)", ylabel="misinformation (bits)")
                axes.set(xlim=(0, None), ylim=(0, max(2 * axes.get_xlim()[1], 1e-3)))
            for axes in column:
                axes.legend(loc="lower left", fontsize=7.5, handlelength=1.4, borderpad=0)
    return figure


def _curves(column: Sequence[Axes], result: Result, color: str, linestyle: str) -> None:
    def line(axes: Axes, x: np.ndarray, y: np.ndarray, best: int, figure: str) -> None:
        label = f"{brief(result.prediction, 24)}: {figure}"
        shown = result.curves.coverage > 0
        axes.plot(x[shown], y[shown], linewidth=1.3, label=label, color=color, linestyle=linestyle)
        axes.plot(x[best], y[best], "o", markersize=4, color=color)

    plain, weighted = result.curves, result.weighted
    line(column[0], plain.recall, plain.precision, plain.at_fmax(), f"Fmax {plain.fmax:.3f}")
    if weighted is not None:
        line(column[1], weighted.ru, weighted.mi, weighted.at_smin(), f"Smin {weighted.smin:.2f}")


def gains_figure(evaluation: EvaluationResults, prediction: str) -> Figure:
    """Each term's gain in AUPRC over the flat scores and over `max`, by its number of positives."""
    found, colors = by_namespace(evaluation), _colors(evaluation)
    references = [one for one in (next(iter(colors)), evaluation.baseline) if one]
    labels = [f"{a}–{b - 1}" for a, b in pairwise(SIZES)] + [f"{SIZES[-1]}+"]
    with canvas(max(3.4 * len(found), 5), 3) as figure:
        row = panels(figure, list(found), sharey=True)[0]
        for axes, results in zip(row, found.values(), strict=True):
            ours = results[prediction].terms
            groups = np.searchsorted(SIZES, ours.positives, side="right") - 1
            for shift, reference in zip((-0.19, 0.19), references, strict=False):
                gains = ours.auprc - results[reference].terms.auprc
                parts = [gains[(groups == at) & ~np.isnan(gains)] for at in range(len(SIZES))]
                _boxes(axes, parts, shift, colors[reference], f"over {brief(reference, 24)}")
            ticks = [f"{text}\n({(groups == at).sum():,})" for at, text in enumerate(labels)]
            axes.set_xticks(range(len(SIZES)), ticks, fontsize=7)
            axes.set_xlabel("positives of a term (terms)")
            axes.axhline(0, color="black", linewidth=0.6, zorder=0)
        row[0].set_ylabel("gain in AUPRC")
        figure.legend(*row[0].get_legend_handles_labels(), loc="outside lower center", ncols=2)
    return figure


def _boxes(axes: Axes, parts: list[np.ndarray], shift: float, color: str, label: str) -> None:
    mean = {"marker": "D", "markersize": 3, "markerfacecolor": "black", "markeredgewidth": 0}
    axes.boxplot(
        parts,
        positions=np.arange(len(parts)) + shift,
        widths=0.32,
        whis=(10, 90),
        showfliers=False,
        showmeans=True,
        meanprops=mean,
        patch_artist=True,
        boxprops={"facecolor": color, "edgecolor": color, "alpha": 0.75},
        medianprops={"color": "black"},
        label=label,
    )


def wins_figure(evaluation: EvaluationResults) -> Figure:
    """The two heat maps of the HEMDAG paper: relative gain over flat, and wins less losses."""
    found = by_namespace(evaluation)
    names = list(_colors(evaluation))
    with canvas(3.2 + 1.15 * len(found) + 0.55 * len(names), 1.7 + 0.34 * len(names)) as figure:
        ratios = [1.15 * len(found), 0.55 * len(names)]
        left, right = figure.subplots(1, 2, width_ratios=ratios)
        cells = [[_gain(one[name], one[names[0]]) for one in found.values()] for name in names]
        gains = np.nan_to_num([[gain for gain, _ in row] for row in cells])
        texts = [[text for _, text in row] for row in cells]
        texts[0] = [""] * len(found)
        _heat_map(left, gains, texts, names, list(found), "PiYG", max(np.abs(gains).max(), 0.01))
        left.set_title(f"mean AUPRC against {brief(names[0], 24)}")
        net = np.array([[_net_wins(found, ours, theirs) for theirs in names] for ours in names])
        texts = [[f"{one:+}" if one else "0" for one in row] for row in net.tolist()]
        _heat_map(right, net, texts, names, names, "RdBu", len(found))
        right.set_title("row against column: namespaces won less lost")
    return figure


def _gain(ours: Result, theirs: Result) -> tuple[float, str]:
    greater = max(ours.record()["auprc"] or 0, theirs.record()["auprc"] or 0)
    outcome = wilcoxon_test(ours.terms.auprc, theirs.terms.auprc)
    gain = outcome.gain / greater if greater else 0.0
    return gain, f"{gain:+z.1%} {outcome.outcome}"


def _net_wins(found: dict[str, dict[str, Result]], ours: str, theirs: str) -> int:
    outcomes = [
        wilcoxon_test(results[ours].terms.auprc, results[theirs].terms.auprc).outcome
        for results in found.values()
    ]
    return outcomes.count("win") - outcomes.count("loss")


def _heat_map(
    axes: Axes,
    values: np.ndarray,
    texts: list[list[str]],
    rows: list[str],
    columns: list[str],
    colors: str,
    most: float,
) -> None:
    """Draw a labelled heat map. Its scale goes past `most`, so that black text stays readable."""
    axes.pcolormesh(values, cmap=colors, vmin=-1.8 * most, vmax=1.8 * most, edgecolors="white")
    axes.set_yticks(np.arange(len(rows)) + 0.5, [brief(name, 24) for name in rows])
    labels = [brief(name, 24) for name in columns]
    axes.set_xticks(np.arange(len(columns)) + 0.5, labels, rotation=30, ha="right")
    axes.tick_params(length=0)
    axes.set(ylim=(len(rows), 0), frame_on=False)
    for row, column in np.ndindex(values.shape):
        axes.text(column + 0.5, row + 0.5, texts[row][column], ha="center", va="center", fontsize=8)


DEEPEST = 40  # deeper terms share the last bar


def violations_figure(changes: ScoreChanges, axis: Dag) -> Figure:
    namespaces = dict(list(namespaces_of(axis).items())[:MOST_NAMESPACES])
    depths = np.minimum(axis.levels, DEEPEST)
    with canvas(max(3.4 * len(namespaces), 6), 2.7) as figure:
        row = panels(figure, list(namespaces))[0]
        for axes, terms in zip(row, namespaces.values(), strict=True):
            sides = ((changes.before, "flat", VIOLATION), (changes.after, "corrected", CORRECTED))
            for shift, (counts, name, color) in zip((-0.2, 0.2), sides, strict=True):
                heights = np.bincount(depths[terms], counts[terms])
                label = f"{name}: {int(heights.sum()):,}"
                axes.bar(np.arange(len(heights)) + shift, heights, 0.4, color=color, label=label)
            axes.set(xlabel="depth of the child", ylim=(0, max(axes.get_ylim()[1] * 1.3, 1)))
            axes.xaxis.set_major_locator(MaxNLocator(integer=True))
            axes.yaxis.set_major_locator(MaxNLocator(5, integer=True))
            axes.legend(loc="upper right")
        row[0].set_ylabel("violated edges")
    return figure


def moves_figure(changes: ScoreChanges) -> Figure:
    middles = (np.arange(BINS) + 0.5) / BINS * 2 - 1
    with canvas(7, 2.6) as figure:
        axes = figure.subplots()
        axes.bar(middles, changes.moves, 2 / BINS, color=CORRECTED)
        span = min(np.abs(middles[changes.moves > 0]).max(initial=0) + 0.05, 1)
        axes.set(xlim=(-span, span), xlabel="corrected minus flat", ylabel="scores that moved")
        axes.set_ylim(0.7, max(changes.moves.max() * 1.5, 10))
        axes.set_yscale("log")
        axes.yaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
        axes.tick_params(which="minor", labelleft=False)
        axes.axvline(0, color="black", linewidth=0.6)
    return figure


MOST_TERMS = 12
ACROSS = 4  # boxes in a row
PITCH, BOX = (1.4, 0.92), (1.24, 0.6)  # inches

Places = dict[int, tuple[float, int]]  # by term: its column and its row


def dag_figure(scores: ProteinScores, terms: Sequence[int], marked: int | None = None) -> Figure:
    """One protein's `terms` (ascending) as a graph, flat and corrected. Violations are red."""
    parents = {t: [p for p in scores.axis.parents.of(t).tolist() if p in terms] for t in terms}
    places = _layout(parents)
    columns, rows = np.array(list(places.values())).T
    size = (max(float(np.ptp(columns)), 1) + 1.2) * PITCH[0], (rows.max() + 1) * PITCH[1]
    with canvas(2 * size[0], size[1] + 0.75) as figure:
        sides = zip(figure.subplots(1, 2), (scores.flat, scores.corrected), strict=True)
        for (axes, values), title in zip(sides, ("flat", "corrected"), strict=True):
            middle = (columns.min() + columns.max()) / 2 * PITCH[0]
            axes.set(xlim=(middle - size[0] / 2, middle + size[0] / 2), xticks=[], yticks=[])
            axes.set(ylim=(size[1] - PITCH[1] / 2, -PITCH[1] / 2), frame_on=False)
            axes.set_title(f"{brief(scores.protein)}: {title}".lstrip(": "), weight="bold")
            for term in terms:
                _box(axes, scores, term, values[term], places[term], term == marked)
                for parent in parents[term]:
                    _edge(axes, places, parent, term, values[term] > values[parent])
        key = Line2D([], [], color=VIOLATION, linewidth=2.2, label="child above its parent")
        figure.legend(handles=[key], loc="outside lower left", fontsize=8)
    return figure


def _layout(parents: dict[int, list[int]]) -> Places:
    """Each term in the first row below its parents that has room, and as near them as it can be."""
    rows: dict[int, int] = {}
    for term, above in parents.items():
        rows[term] = max((rows[parent] + 1 for parent in above), default=0)
    for term in (one for one in parents if not parents[one]):  # these move down to their children
        below = [rows[one] - 1 for one, above in parents.items() if term in above]
        rows[term] = min(below, default=rows[term])
    filled = Counter[int]()
    for term in sorted(parents, key=lambda one: (rows[one], one)):
        row = max([rows[term], *(rows[one] + 1 for one in parents[term])])
        rows[term] = next(one for one in range(row, row + len(rows)) if filled[one] < ACROSS)
        filled[rows[term]] += 1
    return _untangled(parents, rows)


def _untangled(parents: dict[int, list[int]], rows: dict[int, int]) -> Places:
    """Sweep down and up, sorting each row by the mean column of its terms' neighbours."""
    near = {t: [*above, *(c for c in parents if t in parents[c])] for t, above in parents.items()}
    columns = dict.fromkeys(rows, 0.0)
    levels = sorted(set(rows.values()))
    for level in [*levels, *levels[::-1]] * 3:
        pull = {t: np.mean([columns[o] for o in near[t]] or 0) for t in rows if rows[t] == level}
        for place, term in enumerate(sorted(pull, key=pull.__getitem__)):
            columns[term] = place - (len(pull) - 1) / 2
    return {term: (columns[term], levels.index(rows[term])) for term in rows}


def _box(
    axes: Axes,
    scores: ProteinScores,
    term: int,
    score: float,
    at: tuple[float, int],
    is_marked: bool,
) -> None:
    x, y = np.multiply(at, PITCH)
    shade = "white" if np.isnan(score) else colormaps["Blues"](0.04 + 0.5 * score)
    outline: dict[str, Any] = {
        "edgecolor": "black" if is_marked else "#888888",
        "linewidth": 2 if is_marked else 0.7,
    }
    corner = x - BOX[0] / 2, y - BOX[1] / 2
    axes.add_patch(FancyBboxPatch(corner, *BOX, boxstyle="round,pad=0.01", fc=shade, **outline))
    name = textwrap.fill(brief(scores.axis.names[term], 90), 23, max_lines=3, placeholder="…")
    axes.text(x, y + 0.08, name, ha="center", va="center", fontsize=6.5, linespacing=1.05)
    top = {"y": y - BOX[1] / 2 + 0.1, "va": "center"}
    axes.text(corner[0] + 0.04, s=brief(scores.axis.terms[term], 12), fontsize=6, **top)
    number = "none" if np.isnan(score) else f"{score:.3f}"
    axes.text(corner[0] + BOX[0] - 0.04, s=number, ha="right", weight="bold", fontsize=8, **top)


def _edge(axes: Axes, places: Places, parent: int, child: int, is_violated: bool) -> None:
    """Draw an edge. Where it passes a row, it goes through the nearest gap between boxes."""
    (left, top), (right, bottom) = places[parent], places[child]
    points = [(left * PITCH[0], top * PITCH[1] + BOX[1] / 2)]
    for row in range(top + 1, bottom):
        wish = left + (right - left) * (row - top) / (bottom - top)
        gaps = [x + side for x, y in places.values() if y == row for side in (-0.5, 0.5)]
        x = min(gaps, key=lambda gap: abs(gap - wish)) * PITCH[0]
        points += [(x, row * PITCH[1] - BOX[1] / 2 - 0.05), (x, row * PITCH[1] + BOX[1] / 2 + 0.05)]
    points.append((right * PITCH[0], bottom * PITCH[1] - BOX[1] / 2))
    color, width = (VIOLATION, 2.2) if is_violated else ("#999999", 0.9)
    axes.add_patch(
        PathPatch(Path(points), fill=False, ec=color, lw=width, zorder=0.5 + is_violated / 4)
    )
