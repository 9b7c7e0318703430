"""Reading an ontology (OBO, OBO Graphs, edges, FunCat, graphNEL), through a cache."""

import hashlib
import json
import os
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from zipfile import BadZipFile

import numpy as np

from hemdag_dist.cache import cache_folder
from hemdag_dist.errors import InputError
from hemdag_dist.io.batches import Request, texts
from hemdag_dist.io.lookups import is_r_data, load_all, load_object, read_ids, require_well_formed
from hemdag_dist.io.obo import is_obo, is_obo_graphs, read_obo, read_obo_graphs
from hemdag_dist.io.source import Source
from hemdag_dist.io.store import Store, is_store
from hemdag_dist.io.table import Table, is_comment, names, to_number
from hemdag_dist.ontology import Dag, build_dag, in_namespaces, in_order, resolve, treating_obsolete

# An edge a line: parent and child, unless a header names the columns otherwise.

_SUFFIX = "(_(go|hpo|term|node|class))?(_?ids?)?"
_PARENT = f"((go|hpo|term)_)?(parents?|ancestors?|is_?a|superclass|subclass_?of|broader){_SUFFIX}"
_CHILD = f"((go|hpo|term)_)?(child|children|descendants?|subclass|narrower){_SUFFIX}"
_TERM = f"(go|hpo|term|node|class|id){_SUFFIX}"
# These name the ends of an edge, and not its direction: obonet's `source` is the child.
_START, _END = "from|source|v1", "to|target|v2"
_HEADERS = (
    (_PARENT, _CHILD),
    (_PARENT, f"{_TERM}|{_START}|{_END}"),
    (f"{_TERM}|{_START}|{_END}", _CHILD),
    (_START, f"{_END}|{_TERM}"),
)
_KNOWN_ROOTS = ("GO:0003674", "GO:0005575", "GO:0008150", "HP:0000001", "HP:0000118", "DOID:4")


def require_parents_first(dag: Dag, advice: str, max_roots_per_leaf: int = 1) -> None:
    """Refuse edges that seem to point from children to parents.

    An ontology has no more roots than leaves, and a well-known root is never a leaf of it.
    """
    is_leaf = dag.children.sizes() == 0
    root_count, leaf_count = int(dag.is_root.sum()), int(is_leaf.sum())
    indices = [dag.index[term] for term in _KNOWN_ROOTS if term in dag.index]
    inverted = [dag.terms[index] for index in indices if is_leaf[index] and not dag.is_root[index]]
    if root_count > max_roots_per_leaf * leaf_count:
        cause = f"it has {root_count:,} roots and {leaf_count:,} leaves"
    elif inverted:
        cause = f"the root {inverted[0]} is a leaf"
    else:
        return
    raise InputError(f"the edges may be upside down: with the parent first, {cause}. {advice}")


def joins_terms(source: Source) -> bool:
    rows = [cells for _, cells in Table.of(source).sample[-3:]]
    return bool(rows) and all(len(row) == 2 and all(map(Request().is_term, row)) for row in rows)


def read_edges(source: Source, relations: Sequence[str]) -> Dag:
    table = Table.of(source)
    first, width, parent, child, has_direction = _layout(table)
    rows = [(line, table.fit(line, cells, width)) for line, cells in table.rows(first)]
    for line, cells in rows:
        if not cells[child]:
            raise source.error(
                line, "it has no child; an edge list has a parent and a child a line"
            )
    edges = [(cells[parent], cells[child]) for _, cells in rows if cells[parent]]
    dag = build_dag(edges, [cells[child] for _, cells in rows])
    if not has_direction:
        advice = "State the order of the columns in a header: `child parent` or `parent child`"
        require_parents_first(dag, advice)
    return dag


def _layout(table: Table) -> tuple[int, int, int, int, bool]:
    """The first line of edges, the number of columns, and those of the parent and the child.

    The last value is whether a header states the direction.
    """
    line, last = table.sample[-1] if table.sample else (1, [])
    for number, text in table.source.head[:20]:
        header = names(table.split_header(text))
        for patterns in _HEADERS:
            parents, children = (
                [index for index, name in enumerate(header) if re.fullmatch(pattern, name)]
                for pattern in patterns
            )
            # A comment may be a sentence with these words in it.
            is_sentence = is_comment(text) and len(header) != len(last)
            if parents and children and not is_sentence:
                shift = len(last) == len(header) + 1  # R's row names
                columns = parents[0] + shift, children[0] + shift
                return number + 1, len(header) + shift, *columns, patterns != _HEADERS[-1]
    if len(last) < 2 or any(last[2:]):
        is_scores = len(last) > 2 and to_number(last[-1]) is not None
        raise table.source.error(
            line,
            (
                "this looks like scores, not an ontology"
                if is_scores
                else "this is no known ontology format"
            )
            + ". Give OBO, OBO Graphs JSON, FunCat paths, or two columns: parent and child",
        )
    (line, cells), *below = (row for row in table.sample if sum(map(bool, row[1])) == 2)
    ids = [cell for _, row in below for cell in row[:2]]
    is_header = bool(ids) and all(map(Request().is_term, ids)) and ":" not in "".join(cells)
    return line + (is_header and not any(map(Request().is_term, cells))), 2, 0, 1, False


# FunCat: a category a line, as its path (01.02.03 or 01/02/03), and perhaps its name.

ROOT = "root"  # without one, the top categories would be left out of the metrics as roots
_LINE = re.compile(r'"?(\d\d(?:[./]\d\d+)*)"?(?:[\s,;]+"?((?![\d\s./]+$).*?)"?)?\s*')


def is_funcat(source: Source) -> bool:
    matches = [_LINE.fullmatch(line) for _, line in source.head if not is_comment(line)]
    return all(matches[2:]) and any(match and len(match[1]) > 2 for match in matches)


def read_funcat(source: Source, relations: Sequence[str]) -> Dag:
    names: dict[str, str] = {}
    for number, line in source.lines():
        if match := _LINE.fullmatch(line):
            names[match[1]] = match[2] or ""
        elif names and line.strip(" \t,;") and not is_comment(line):
            raise source.error(number, f"'{line[:60]}' does not start with a FunCat path")
    prefixes = {path[: part.end()] for path in names for part in re.finditer(r"\d+", path)}
    return build_dag(
        [(re.sub(r"[./]?\d+$", "", prefix) or ROOT, prefix) for prefix in prefixes], names=names
    )


# A graphNEL saved by R, with edges from parents to children.


def holds_graph(source: Source) -> bool:
    return any(map(_is_graph, load_all(source).values()))


def _is_graph(saved: object) -> bool:
    return hasattr(saved, "edgeL")


def read_r_graph(source: Source, relations: Sequence[str]) -> Dag:
    graph = load_object(source, "graph", _is_graph)
    terms = texts(graph.nodes)
    edges = [
        (str(parent), terms[int(child) - 1])
        for parent, children in graph.edgeL.items()
        for child in children["edges"]
    ]
    dag = build_dag(edges, terms)
    require_parents_first(
        dag,
        "Reverse the graph with graph::reverseEdgeDirections, or save its edges as a table with "
        "the header `child parent` or `parent child`",
    )
    return dag


# Any format. The cache is keyed by the file's content, so an edited file is parsed again.


_READERS = (
    (is_r_data, read_r_graph),
    (is_obo_graphs, read_obo_graphs),
    (is_obo, read_obo),
    (is_funcat, read_funcat),
)


def read_ontology(path: str, relations: Sequence[str] = ()) -> Dag:
    """The whole ontology in a file of any known format."""
    source = Source(path)
    cached = _cache_file(source, relations)
    if cached is None:
        return _parse(source, relations)
    # A cache that is absent, damaged or full costs only time.
    with suppress(OSError, ValueError, EOFError, KeyError, BadZipFile):
        return _load(cached)
    dag = _parse(source, relations)
    with suppress(OSError):
        _save(dag, cached)
    return dag


def is_ontology(source: Source) -> bool:
    """Whether the content is an ontology. Edges count only if both columns hold ids like GO's."""
    if is_r_data(source):
        return holds_graph(source)
    if b"\0" in source.start:
        return False
    if is_obo_graphs(source):
        return b'"graphs"' in source.start
    return is_obo(source) or is_funcat(source) or joins_terms(source)


def _parse(source: Source, relations: Sequence[str]) -> Dag:
    read = next((read for recognises, read in _READERS if recognises(source)), read_edges)
    if relations and read not in (read_obo, read_obo_graphs):
        raise InputError(f"{source} has one kind of edge: leave out --relations")
    try:
        return read(source, relations)
    except InputError as error:
        raise error if str(source) in str(error) else InputError(f"{source}: {error}") from None


def _cache_file(source: Source, relations: Sequence[str]) -> Path | None:
    key = hashlib.sha256(f"{source.digest()} {sorted(relations)}".encode())
    # Another release of the readers may read the same file differently.
    package = Path(__file__).parents[1]
    for code in ("io/obo.py", "io/ontologies.py", "io/table.py", "ontology/dag.py"):
        key.update((package / code).read_bytes())
    folder = cache_folder("ontologies")
    return folder and folder / f"{key.hexdigest()[:32]}.npz"


def _save(dag: Dag, path: Path) -> None:
    arrays = dag.to_arrays()
    texts = {
        name: arrays.pop(name).tolist() for name in list(arrays) if arrays[name].dtype == object
    }
    arrays["texts"] = np.frombuffer(json.dumps(texts).encode(), np.uint8)
    draft = path.with_suffix(f".{os.getpid()}.npz")
    np.savez(draft, **arrays)  # type: ignore[arg-type]
    draft.replace(path)


def _load(path: Path) -> Dag:
    with np.load(path) as saved:
        texts = json.loads(saved["texts"].tobytes())
        return Dag.from_arrays(
            {**saved, **{name: np.array(text, object) for name, text in texts.items()}}
        )


@dataclass(frozen=True)
class OntologySource:
    """Where a job's ontology comes from, and which part of it is used."""

    path: str | None = None
    relations: tuple[str, ...] = ()
    namespaces: tuple[str, ...] = ()
    order: str | None = None  # a file of terms, parents first
    obsolete: str = "replace"  # or "drop" or "refuse"


def load_ontology(source: OntologySource, inputs: Iterable[str] = ()) -> Dag:
    """Read the ontology or, without a path, take the one that a store among `inputs` carries."""
    dag = find_ontology(source, inputs)
    if dag is None:
        raise InputError("give --ontology: only a store that hemdag wrote carries its own")
    return dag


def find_ontology(source: OntologySource, inputs: Iterable[str] = ()) -> Dag | None:
    if source.path is not None and not is_store(source.path):
        dag: Dag | None = read_ontology(source.path, source.relations)
    elif source.relations:
        raise InputError("--relations needs the ontology's file: give it with --ontology")
    else:
        dag = _carried([source.path] if source.path else inputs)
    if dag is None:
        if source != OntologySource():
            raise InputError("give the ontology's file with --ontology")
        return None
    dag = treating_obsolete(dag, source.obsolete)
    dag = in_namespaces(dag, source.namespaces) if source.namespaces else dag
    return in_order(dag, read_order(source.order, dag)) if source.order else dag


def read_order(path: str, dag: Dag) -> list[str]:
    """The terms of `--order`. A line without a digit is a header, if it is no term."""
    terms = read_ids(path)
    unknown = [term for term in resolve(dag, terms).unknown if re.search(r"\d", term)]
    require_well_formed(unknown, dag, path)
    return terms


def _carried(paths: Iterable[str]) -> Dag | None:
    dags = [dag for path in paths if is_store(path) and (dag := Store.open(path).dag())]
    if dags[1:] and len({dag.digest for dag in dags}) > 1:
        raise InputError("the stores carry different ontologies: choose one with --ontology")
    return dags[0] if dags else None
