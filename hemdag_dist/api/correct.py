"""Correcting scores, and checking whether they obey the true path rule."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from os import PathLike, fspath
from typing import Any

from hemdag_dist.api.bounds import bounds_of
from hemdag_dist.api.calls import inputs_of, public
from hemdag_dist.api.matrices import (
    AnnotationsLike,
    Path,
    ScoresLike,
    as_input,
    like,
    output_for,
    require_no_terms,
)
from hemdag_dist.api.ontology import Ontology, dag_of
from hemdag_dist.api.tune import TunedParameters
from hemdag_dist.correction import Settings
from hemdag_dist.io.lookups import read_values
from hemdag_dist.workflows.check import check_files
from hemdag_dist.workflows.correct import MethodChoice, correct_files


@public
def correct(
    scores: ScoresLike,
    ontology: Ontology | Path,
    method: str = "isodescensTAU",
    *,
    terms: Sequence[str] | None = None,
    threshold: float | Mapping[str, float] | Path | None = None,
    weight: float | None = None,
    tau: float | None = None,
    solver: str | None = None,
    missing: str = "fill",
    normalize: str | None = None,
    merge: bool = False,
    term_weights: Mapping[str, float] | Path | None = None,
    params: TunedParameters | Path | None = None,
    taxon: int | str | None = None,
    taxon_map: Mapping[str, int | str] | Path | None = None,
    taxonomy: Path | None = None,
    taxon_constraints: Path | Sequence[Path] | None = None,
    known: AnnotationsLike | None = None,
    exclude_terms: Iterable[str] | Path | None = None,
    max_unknown: float | None = None,
    threads: int | None = None,
    memory: int | str | None = None,
) -> Any:
    """Make scores obey the true path rule, as `hemdag correct` does.

    Parameters
    ----------
    scores : DataFrame, array, sparse matrix, DataArray or path
        A row for each protein and a column for each term, or a long DataFrame with the columns
        protein, term and score. NaN, and an entry that a sparse matrix does not store, is unscored.
    ontology : Ontology or path
    method : str
        htd, gpav, [iso]tpr{TF,T,W,WT}, [iso]descens{TF,T,W,WT,TAU}, max, and, or, or midpoint.
    terms : list of str, optional
        The id of each column of a NumPy, SciPy or Dask array.
    threshold : float, dict, Series or path, default 0.5
        For T and WT: the score that a positive exceeds, or one for each term.
    weight : float, default 0.5
        For W and WT: the share of a term's own score.
    tau : float, default 0.5
        For TAU: the share of the children against further descendants.
    solver : {"gpav", "exact"}, default "gpav"
        Of the isotonic regression.
    missing : {"fill", "zero"}
        An unscored term takes its best child's score, or counts as 0.
    normalize : {"percent", "max", "quantile", "sigmoid"}, optional
        Bring scores of another scale into [0, 1].
    merge : bool
        Let several files, as of a folder, score a protein in the same namespace. The greatest
        score wins.
    term_weights : dict, Series or path, optional
        Weights in the isotonic regression.
    params : TunedParameters or path, optional
        What `tune` chose. It takes the place of the method and its parameters.
    taxon : int or str, optional
        An NCBI id or a name. The terms that GO rules out in it score 0, and lend no support.
    taxon_map : dict, Series or path, optional
        The same with a taxon for each protein.
    taxonomy : path, optional
        NCBI's taxdump.tar.gz, for a species that is not built in.
    taxon_constraints : path or list of paths, optional
        GO's newer constraint files.
    known : dict of lists, DataFrame, array or path, optional
        Annotations that hold. They and their ancestors score 1, and a file's NOT annotations and
        their descendants 0. An array keeps its shape, so it gains no column for a known term.
    exclude_terms : list of str or path, optional
        These terms and their descendants score 0.
    max_unknown : float, optional
        Refuse scores with a greater share of term ids that are not in the ontology. By default
        scores in memory only get a warning, and a file is held to 0.25.
    threads : int, default all cores
    memory : int or str, default "1GiB"
        The budget of a thread.

    Returns
    -------
    DataFrame, array, sparse matrix or DataArray
        Of the same kind and precision as `scores`; a path gives a wide DataFrame. A DataFrame has
        older ids renamed, unknown ones dropped, and the ancestors that it lacked added. An array
        keeps its shape, with the columns of unknown ids unscored. Dask stays lazy.

    Examples
    --------
    >>> import pandas as pd
    >>> import hemdag_dist as hd
    >>> tree = hd.Ontology.from_edges([("enzyme", "kinase")])
    >>> flat = pd.DataFrame({"enzyme": [0.2], "kinase": [0.8]}, index=["P1"])
    >>> hd.correct(flat, tree, "gpav")
        enzyme  kinase
    P1     0.5     0.5
    >>> hd.correct(flat, tree, "gpav", exclude_terms=["kinase"])
        enzyme  kinase
    P1     0.2     0.0
    """
    by_term = _by_term(threshold, "threshold"), _by_term(term_weights, "weight")
    settings = Settings(method, by_term[0], weight, tau, solver, missing, by_term[1])
    choice = MethodChoice(settings) if params is None else _tuned(params, settings)
    require_no_terms(scores, terms)
    source, output = as_input(scores, terms), output_for(scores)
    inputs = inputs_of([source], dag_of(ontology), normalize, max_unknown, threads, memory, merge)
    bounds = bounds_of(taxon, taxon_map, taxonomy, taxon_constraints, known, exclude_terms, terms)
    correct_files(inputs, choice, output, bounds)
    return like(scores, output.result)


def _tuned(params: TunedParameters | Path, settings: Settings) -> MethodChoice:
    given = [name for name, value in vars(settings).items() if value != getattr(Settings, name)]
    tuned = params._params if isinstance(params, TunedParameters) else fspath(params)
    return MethodChoice.tuned(tuned, settings.solver, given)


def _by_term(given: Any, what: str) -> Any:
    """A Series or a file is as good as a dict."""
    if isinstance(given, str | PathLike):
        return read_values(fspath(given), what)
    return dict(given.items()) if hasattr(given, "items") else given


@public
def check(
    scores: ScoresLike,
    ontology: Ontology | Path,
    *,
    terms: Sequence[str] | None = None,
    missing: str = "fill",
    normalize: str | None = None,
    merge: bool = False,
    taxon: int | str | None = None,
    taxon_map: Mapping[str, int | str] | Path | None = None,
    taxonomy: Path | None = None,
    taxon_constraints: Path | Sequence[Path] | None = None,
    known: AnnotationsLike | None = None,
    exclude_terms: Iterable[str] | Path | None = None,
    max_unknown: float | None = None,
    threads: int | None = None,
    memory: int | str | None = None,
) -> dict[str, Any]:
    """Count the terms that outscore a parent, as `hemdag check` does.

    Parameters
    ----------
    scores : DataFrame, array, sparse matrix, DataArray or path
    ontology : Ontology or path
    terms, missing, normalize, merge, max_unknown, threads, memory
        As for `correct`.
    taxon, taxon_map, taxonomy, taxon_constraints, known, exclude_terms
        Bounds, as for `correct`. The result then has "within_bounds" and "ruled_out" too.

    Returns
    -------
    dict
        The keys of `hemdag check --json`, among them "violations" and "consistent".

    Examples
    --------
    >>> import hemdag_dist as hd
    >>> tree = hd.Ontology.from_edges([("enzyme", "kinase")])
    >>> found = hd.check([[0.2, 0.8], [0.9, 0.1]], tree, terms=["enzyme", "kinase"])
    >>> found["violations"], found["consistent"]
    (1, False)
    """
    require_no_terms(scores, terms)
    source = as_input(scores, terms)
    inputs = inputs_of([source], dag_of(ontology), normalize, max_unknown, threads, memory, merge)
    bounds = bounds_of(taxon, taxon_map, taxonomy, taxon_constraints, known, exclude_terms, terms)
    return check_files(inputs, Settings(missing=missing).missing, bounds)
