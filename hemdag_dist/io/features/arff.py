"""ARFF as Weka writes it, with the `hierarchical` class attribute that Clus adds."""

import csv
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import PurePath

import numpy as np

from hemdag_dist.errors import InputError
from hemdag_dist.features.table import FeatureTable, compact, one_hot
from hemdag_dist.io.source import Source
from hemdag_dist.ontology import Dag, build_dag

ROOT = "root"
GO_ROOTS = {"GO0003674", "GO0005575", "GO0008150"}
_ATTRIBUTE = re.compile(r"""@attribute\s+('[^']*'|"[^"]*"|[^\s{]+)\s*(\S.*)""", re.IGNORECASE)
_NUMERIC = ("numeric", "real", "integer")

Lines = Iterator[tuple[int, str]]


@dataclass(frozen=True)
class Arff:
    """An ARFF file's features. `dag` and `pairs` (protein, term) are of its class attribute."""

    table: FeatureTable
    dag: Dag | None
    pairs: list[tuple[str, str]]


@dataclass(frozen=True)
class _Attribute:
    """An @attribute line of the header. `levels` are the values that it lists."""

    name: str
    kind: str  # numeric, nominal, string or hierarchical
    levels: list[str]


def read_arff(path: str) -> Arff:
    """The first string attribute names the proteins; without one they are `file:row`."""
    stripped = ((number, line.strip()) for number, line in Source(path).lines())
    lines = ((number, line) for number, line in stripped if line and line[0] != "%")
    attributes = list(_header(path, lines))
    rows = {number: _row(f"{path}, line {number}", line, attributes) for number, line in lines}
    if not rows:
        raise InputError(f"{path} has no rows after @DATA")
    cells = list(zip(attributes, zip(*rows.values(), strict=True), strict=True))
    stem = re.sub(r"\.arff(\.\w+)?$", "", PurePath(str(Source(path))).name, flags=re.IGNORECASE)
    numbered = (f"{stem}:{row + 1}" for row in range(len(rows)))
    proteins = list(next((texts for one, texts in cells if one.kind == "string"), numbered))
    table = _table(path, proteins, cells, list(rows))
    for attribute, texts in cells:
        if attribute.kind == "hierarchical":
            return Arff(table, *_classes(path, attribute.levels, proteins, texts, list(rows)))
    return Arff(table, None, [])


def _header(path: str, lines: Lines) -> Iterator[_Attribute]:
    for number, line in lines:
        if line.lower().startswith("@data"):
            return
        if line.lower().startswith("@relation"):
            continue
        match = _ATTRIBUTE.match(line)
        if match is None:
            raise InputError(f"{path}, line {number}: expected '@ATTRIBUTE name type' or '@DATA'")
        yield _attribute(f"{path}, line {number}", match[1].strip("'\""), match[2])
    raise InputError(f"{path} has no @DATA line: it is cut off, or it is not ARFF")


def _attribute(place: str, name: str, declared: str) -> _Attribute:
    if declared.startswith("{"):
        return _Attribute(name, "nominal", _split(declared.strip("{}")))
    kind = declared.split()[0].lower()
    if kind in _NUMERIC:
        return _Attribute(name, "numeric", [])
    if kind not in ("string", "key", "hierarchical"):
        raise InputError(
            f"{place}: {name} has the type '{kind}'. "
            "Use numeric, {a,list,of,values}, string or hierarchical"
        )
    return _Attribute(name, kind.replace("key", "string"), _split(declared[len(kind) :]))


def _split(text: str) -> list[str]:
    quote = "'" if "'" in text and '"' not in text else '"'
    cells = next(csv.reader([text], quotechar=quote, escapechar="\\", skipinitialspace=True), [])
    return [cell.strip() for cell in cells]


def _row(place: str, line: str, attributes: list[_Attribute]) -> list[str]:
    if line.startswith("{"):
        return _sparse_row(place, line, attributes)
    cells = _split(line)
    if len(cells) != len(attributes):
        raise InputError(f"{place} has {len(cells)} values for {len(attributes)} attributes")
    return cells


def _sparse_row(place: str, line: str, attributes: list[_Attribute]) -> list[str]:
    """What is not listed is 0, or a category's first value. Clus counts from 1, Weka from 0."""
    first = any(attribute.kind == "hierarchical" for attribute in attributes)
    blanks = {"numeric": "0", "string": "?", "hierarchical": "?"}
    cells = [blanks.get(attribute.kind) or attribute.levels[0] for attribute in attributes]
    for entry in filter(None, _split(line.strip("{}"))):
        at, _, value = entry.partition(" ")
        if not (at.isdecimal() and 0 <= int(at) - first < len(cells)):
            raise InputError(
                f"{place}: '{entry}' must be an attribute's number, from {first:d}, and its value"
            )
        cells[int(at) - first] = value.strip(" '\"")
    return cells


def _table(
    path: str, proteins: list[str], cells: list[tuple[_Attribute, tuple]], lines: list[int]
) -> FeatureTable:
    used = [(one, texts) for one, texts in cells if one.kind in ("numeric", "nominal")]
    if not used:
        raise InputError(f"{path} has no numeric or nominal attribute")
    names, parts = zip(*(_columns(path, one, texts, lines) for one, texts in used), strict=True)
    columns = [name for some in names for name in some]
    measured = [one.name for one, _ in used if one.kind == "numeric"]
    return FeatureTable(proteins, columns, compact(np.hstack(parts)), measured)


def _columns(
    path: str, attribute: _Attribute, texts: Iterable[str], lines: list[int]
) -> tuple[list[str], np.ndarray]:
    is_numeric = attribute.kind == "numeric"
    codes = {level: code for code, level in enumerate(attribute.levels)} | {"?": -1}
    values = []
    for line, text in zip(lines, texts, strict=True):
        try:
            values.append(float(text.replace("?", "nan")) if is_numeric else codes[text])
        except ValueError, KeyError:
            wanted = "a number" if is_numeric else f"one of {', '.join(attribute.levels)}"
            raise InputError(
                f"{path}, line {line}: {attribute.name} is '{text}'; it must be {wanted}, or ?"
            ) from None
    if is_numeric:
        for at in np.flatnonzero(np.abs(values) > np.finfo(np.float32).max)[:1]:
            raise InputError(f"{path}, line {lines[at]}: {attribute.name} must be finite")
        return [attribute.name], np.array(values, np.float32)[:, None]
    return one_hot(attribute.name, np.array(values), attribute.levels)


def _classes(
    path: str, entries: list[str], proteins: list[str], texts: Iterable[str], lines: list[int]
) -> tuple[Dag, list[tuple[str, str]]]:
    labels = [[one.strip() for one in text.split("@")] for text in texts]
    has_paths = any("/" in term for terms in labels for term in terms)
    dag = build_dag(_edges(entries, has_paths))
    pairs = []
    for line, protein, terms in zip(lines, proteins, labels, strict=True):
        for term in terms:
            if term in dag.index:
                pairs.append((protein, term))
            elif term not in ("?", "", ROOT):
                raise InputError(f"{path}, line {line}: the class '{term}' is not in the hierarchy")
    return dag, pairs


def _edges(entries: list[str], has_paths: bool) -> list[tuple[str, str]]:
    """A DAG is listed as parent/child; a tree as paths from the top, to which a root is added."""
    paths = [entry.split("/") for entry in entries]
    if not has_paths and all(len(path) == 2 for path in paths):
        is_go = {child for parent, child in paths if parent == ROOT} <= GO_ROOTS
        return [(parent, child) for parent, child in paths if not (is_go and parent == ROOT)]
    return [
        ("/".join(path[:depth]) or ROOT, "/".join(path[: depth + 1]))
        for path in paths
        for depth in range(len(path))
        if path != [ROOT]
    ]
