"""The public face of an ontology."""

from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cached_property
from os import PathLike, fspath
from typing import Self

import numpy as np

from hemdag_dist.api.calls import id_list, names, public
from hemdag_dist.api.matrices import Path
from hemdag_dist.errors import InputError, unknown_choice
from hemdag_dist.io.ontologies import (
    OntologySource,
    load_ontology,
    read_order,
    require_parents_first,
)
from hemdag_dist.io.saving import require_apart
from hemdag_dist.ontology import Dag, Relation, build_dag, in_order, resolve

_DIRECTIONS = ("parent-child", "child-parent")


class Ontology:
    """Terms and the edges between them. Make one with `read` or `from_edges`.

    It has a length, and iterates over its terms. Its methods take an older id for the term that
    replaced it, and raise `KeyError` for an id that it lacks.

    Parameters
    ----------
    dag : Dag
        The package's private form of it.

    Attributes
    ----------
    terms : list of str
    release : str

    Examples
    --------
    >>> import hemdag_dist as hd
    >>> tree = hd.Ontology.from_edges([("enzyme", "kinase"), ("enzyme", "ligase")])
    >>> len(tree), "kinase" in tree, tree.terms
    (3, True, ['enzyme', 'kinase', 'ligase'])
    """

    def __init__(self, dag: Dag) -> None:
        if not isinstance(dag, Dag):
            raise InputError("make an ontology with Ontology.read or Ontology.from_edges")
        self._dag = dag

    @classmethod
    @public
    def read(
        cls,
        path: Path,
        *,
        relations: str | Iterable[str] = (),
        namespace: str | Iterable[str] = (),
        order: Path | Iterable[str] | None = None,
        obsolete: str = "replace",
    ) -> Ontology:
        """Read OBO, OBO Graphs JSON, a list of edges, FunCat paths, R's graph or a store.

        Parameters
        ----------
        path : path
        relations : str or list of str, default is_a and part_of
            The edges to follow.
        namespace : str or list of str, optional
            Keep only these, such as "BP" or ["MF", "CC"].
        order : list of str or path, optional
            The order in which GPAV visits the terms, parents first.
        obsolete : {"replace", "drop", "refuse"}
            What every function that is given this ontology does with an obsolete id.

        Returns
        -------
        Ontology

        Examples
        --------
        >>> from pathlib import Path
        >>> import hemdag_dist as hd
        >>> _ = Path("tree.csv").write_text("parent,child\\nenzyme,kinase\\n")
        >>> hd.Ontology.read("tree.csv")
        <Ontology: 2 terms, 1 edges>
        """
        source = OntologySource(fspath(path), names(relations), names(namespace), obsolete=obsolete)
        dag, listed = load_ontology(source), id_list(order)
        if listed is not None:
            dag = in_order(dag, read_order(listed, dag) if isinstance(listed, str) else listed)
        return cls(dag)

    @classmethod
    @public
    def from_edges(
        cls, edges: Iterable[tuple[str, str]], *, direction: str | None = None
    ) -> Ontology:
        """Make an ontology from its edges.

        Parameters
        ----------
        edges : iterable of (parent, child)
        direction : {"parent-child", "child-parent"}, optional
            The order within each pair. By default the parent is first, and edges that seem to be
            upside down are refused.

        Returns
        -------
        Ontology

        Examples
        --------
        >>> import hemdag_dist as hd
        >>> hd.Ontology.from_edges([("enzyme", "kinase"), ("enzyme", "ligase")])
        <Ontology: 3 terms, 2 edges>
        """
        if direction is not None and direction not in _DIRECTIONS:
            raise unknown_choice("direction", direction, _DIRECTIONS)
        pairs = [(str(first), str(second)) for first, second in edges]
        dag = build_dag([pair[::-1] for pair in pairs] if direction == "child-parent" else pairs)
        if direction is None:
            advice = "Give direction='child-parent' or direction='parent-child'"
            require_parents_first(dag, advice, max_roots_per_leaf=2)
        return cls(dag)

    @property
    def terms(self) -> list[str]:
        """The ids of the live terms, parents first."""
        return self._dag.terms.tolist()

    @property
    def release(self) -> str:
        """The release that its file names, or ""."""
        return self._dag.release

    def name(self, term: str) -> str:
        """A term's name.

        Parameters
        ----------
        term : str

        Returns
        -------
        str
            Empty if the ontology has no names.

        Examples
        --------
        >>> import hemdag_dist as hd
        >>> hd.Ontology.read("go.obo").name("GO:0005515")
        'protein binding'
        """
        return self._dag.names[self._number(term)]

    def namespace(self, term: str) -> str:
        """A term's namespace.

        Parameters
        ----------
        term : str

        Returns
        -------
        str
            Empty if the ontology has no namespaces.

        Examples
        --------
        >>> import hemdag_dist as hd
        >>> hd.Ontology.read("go.obo").namespace("GO:0005515")
        'molecular_function'
        """
        return self._dag.namespaces[self._number(term)]

    def parents(self, term: str) -> list[str]:
        """The terms directly above a term.

        Parameters
        ----------
        term : str

        Returns
        -------
        list of str

        Examples
        --------
        >>> import hemdag_dist as hd
        >>> hd.Ontology.from_edges([("a", "b"), ("b", "c")]).parents("c")
        ['b']
        """
        return self._dag.terms[self._dag.parents.of(self._number(term))].tolist()

    def children(self, term: str) -> list[str]:
        """The terms directly below a term.

        Parameters
        ----------
        term : str

        Returns
        -------
        list of str

        Examples
        --------
        >>> import hemdag_dist as hd
        >>> hd.Ontology.from_edges([("a", "b"), ("b", "c")]).children("a")
        ['b']
        """
        return self._dag.terms[self._dag.children.of(self._number(term))].tolist()

    def ancestors(self, term: str) -> list[str]:
        """All terms above a term.

        Parameters
        ----------
        term : str

        Returns
        -------
        list of str
            Parents before their children, and without the term itself.

        Examples
        --------
        >>> import hemdag_dist as hd
        >>> hd.Ontology.from_edges([("a", "b"), ("b", "c")]).ancestors("c")
        ['a', 'b']
        """
        return self._dag.terms[np.sort(self._dag.ancestors.of(self._number(term)))].tolist()

    def descendants(self, term: str) -> list[str]:
        """All terms below a term.

        Parameters
        ----------
        term : str

        Returns
        -------
        list of str
            Parents before their children, and without the term itself.

        Examples
        --------
        >>> import hemdag_dist as hd
        >>> hd.Ontology.from_edges([("a", "b"), ("b", "c")]).descendants("a")
        ['b', 'c']
        """
        return self._dag.terms[self._descendants.of(self._number(term))].tolist()

    @cached_property
    def _descendants(self) -> Relation:
        return self._dag.ancestors.inverse()

    def _number(self, term: str) -> int:
        number = int(resolve(self._dag, [term]).numbers[0])
        if number < 0:
            raise KeyError(term)
        return number

    def __len__(self) -> int:
        return len(self._dag)

    def __iter__(self) -> Iterator[str]:
        return iter(self.terms)

    def __contains__(self, term: object) -> bool:
        return term in self._dag.index

    def __deepcopy__(self, memo: object) -> Self:
        """It never changes, so the copies of an estimator in a grid search can share it."""
        return self

    def __repr__(self) -> str:
        dag = self._dag
        sizes = sorted(Counter(filter(None, dag.namespaces)).items())
        parts = ", ".join(f"{name} {size:,}" for name, size in sizes[:5])
        release = f" {dag.release}" if dag.release else ""
        counts = f"{len(dag):,} terms, {len(dag.parents.indices):,} edges"
        return f"<Ontology{release}: {counts}{f' ({parts})' if parts else ''}>"


def protect_ontology_file(ontology: Ontology | Path | None, outputs: Iterable[Path | None]) -> None:
    """Refuse an output that is the ontology's file, of which a workflow sees only the content."""
    if isinstance(ontology, str | PathLike):
        for path in filter(None, outputs):
            require_apart(fspath(path), [fspath(ontology)])


def dag_of(ontology: Ontology | Path) -> Dag:
    if not isinstance(ontology, Ontology | str | PathLike):
        kind = type(ontology).__name__
        raise InputError(f"the ontology is of type {kind}: give an hd.Ontology or a path")
    return (ontology if isinstance(ontology, Ontology) else Ontology.read(ontology))._dag
