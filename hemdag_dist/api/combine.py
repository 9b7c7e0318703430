"""Combining several predictors' scores."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from hemdag_dist.api.bounds import bounds_of
from hemdag_dist.api.calls import by_id, inputs_of, optional_path, public
from hemdag_dist.api.matrices import (
    AnnotationsLike,
    Path,
    ScoresLike,
    as_annotations,
    as_input,
    like,
    output_for,
    require_same_rows,
    to_long,
    to_wide,
    truth_source,
)
from hemdag_dist.api.ontology import Ontology, dag_of, protect_ontology_file
from hemdag_dist.blocks import dense
from hemdag_dist.errors import InputError, examples
from hemdag_dist.io.memory import Input, MemoryMatrix, RowNumbers
from hemdag_dist.workflows.combine import RuleChoice, combine_files, name_sources
from hemdag_dist.workflows.stack import LearningOptions


@public
def combine(
    sources: Sequence[ScoresLike] | Mapping[str, ScoresLike],
    ontology: Ontology | Path,
    rule: str | None = None,
    *,
    terms: Sequence[str] | None = None,
    weights: Sequence[float] | Mapping[str, float] | None = None,
    truth: AnnotationsLike | None = None,
    evidence: str | Sequence[str] = (),
    folds: int = 5,
    seed: int = 0,
    ia: Mapping[str, float] | Path | None = None,
    ia_from: AnnotationsLike | None = None,
    save_params: Path | None = None,
    force: bool = False,
    params: Path | None = None,
    prior: bool = False,
    return_summary: bool = False,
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
) -> Any:
    """Combine several predictors' scores into consistent ones, as `hemdag combine` does.

    Parameters
    ----------
    sources : list or dict
        The scores of each predictor, of any kind that `correct` takes. A dict names them. They may
        differ in their proteins and terms; bare arrays are matched row by row.
    ontology : Ontology or path
    rule : {"mean", "max", "noisy-or"}, default "mean"
        The mean is over the sources that have any score for the protein in the namespace.
    terms : list of str, optional
        The id of each column of the NumPy, SciPy or Dask arrays.
    weights : list, dict or Series, optional
        One for each source. For max and noisy-or, the factor on its scores.
    truth : dict of lists, DataFrame, array or path, optional
        Annotations to learn a calibrated combination from, in place of a rule. Their proteins get
        out-of-fold scores. The predictors must not have been trained on them.
    evidence : str or list of str, optional
        The evidence codes of `truth` that count, or a preset such as "experimental".
    folds : int, default 5
    seed : int, default 0
    ia : dict, Series or path, optional
        Information accretion, for the summary's figures.
    ia_from : dict of lists, DataFrame, array or path, default `truth`
        Annotations to compute it from.
    save_params : path, optional
        Keep what was learned in this JSON file.
    force : bool, default False
        Replace the file `save_params` if it exists.
    params : path, optional
        Apply what `save_params` kept. Sources are matched by name, so name matrices with a dict.
    prior : bool, default False
        With `truth` or `params`, also use how often each term is annotated, as a CAFA entry needs.
        Frequent terms then get scores without any support.
    return_summary : bool, default False
        Also return the keys of `hemdag combine --json`: how the sources overlap and, with `truth`,
        the cross-validated figures.
    normalize, merge, max_unknown, threads, memory
        As for `correct`.
    taxon, taxon_map, taxonomy, taxon_constraints, known, exclude_terms
        Bounds, as for `correct`.

    Returns
    -------
    scores : DataFrame, array, sparse matrix or DataArray
        Of the kind and precision of the first source, with the proteins and terms of all. Where an
        array has no room for them, a DataFrame. Dask stays lazy.
    summary : dict
        Only with `return_summary`.

    Examples
    --------
    >>> import pandas as pd
    >>> import hemdag_dist as hd
    >>> tree = hd.Ontology.from_edges([("enzyme", "kinase")])
    >>> blast = pd.DataFrame({"kinase": [0.8, 0.4]}, index=["P1", "P2"])
    >>> domains = pd.DataFrame({"enzyme": [1.0]}, index=["P1"])
    >>> hd.combine({"blast": blast, "domains": domains}, tree)
        kinase  enzyme
    P1     0.4     0.9
    P2     0.4     0.4
    """
    given = _with_names(sources)
    first = given[0][1]
    inputs = _as_inputs(given, terms)
    pairs = [(name, source) for (name, _), source in zip(given, inputs, strict=True)]
    named = name_sources(pairs, allow_positional=params is None)
    protect_ontology_file(ontology, [save_params])
    learning = None
    if truth is not None:
        source = truth_source(truth, terms, evidence)
        others = None if ia_from is None else as_annotations(ia_from, terms, "ia_from=")
        learning = LearningOptions(
            source, folds, seed, by_id(ia), others, optional_path(save_params), force
        )
    elif evidence or any(one is not None for one in (save_params, ia, ia_from)):
        raise InputError("--save-params, --ia, --ia-from and --evidence need --truth")
    choice = RuleChoice(
        rule, _in_order(weights, list(named)), optional_path(params), learning, prior=prior
    )
    output = output_for(first)
    if output.columns == "given" and not all(_has_shape_of(given, inputs[0]) for given in inputs):
        first, output = "", output_for("")  # as for a path: a wide DataFrame
    job = inputs_of(inputs, dag_of(ontology), normalize, max_unknown, threads, memory, merge)
    bounds = bounds_of(taxon, taxon_map, taxonomy, taxon_constraints, known, exclude_terms, terms)
    summary = combine_files(named, job, choice, output, bounds)
    result = output.result
    if len(getattr(inputs[0], "proteins", result.proteins)) == len(result.proteins):
        scores = like(first, result)
    else:
        scores = to_long(result) if output.is_sparse else to_wide(result)
    return (scores, summary) if return_summary else scores


def _with_names(
    sources: Sequence[ScoresLike] | Mapping[str, ScoresLike],
) -> list[tuple[str | None, ScoresLike]]:
    if not isinstance(sources, Mapping | list | tuple) or not sources:
        raise InputError("sources must be a list or a dict, with the scores of each predictor")
    if isinstance(sources, Mapping):
        return [(str(name), source) for name, source in sources.items()]
    return [(None, source) for source in sources]


def _as_inputs(
    given: Sequence[tuple[str | None, ScoresLike]], terms: Sequence[str] | None
) -> list[Input]:
    """Beside a Dask array in the first place, the other arrays become lazy too."""
    inputs = [
        as_input(one, terms, name or (f"source_{number}" if len(given) > 1 else "source"))
        for number, (name, one) in enumerate(given, 1)
    ]
    require_same_rows(inputs)
    first = inputs[0]
    is_bare = [isinstance(getattr(given, "proteins", None), RowNumbers) for given in inputs]
    if any(is_bare) and not all(is_bare):
        raise InputError(
            f"{inputs[is_bare.index(True)]} is an array without protein ids, so its rows cannot be "
            f"matched with those of {inputs[is_bare.index(False)]}. Make it a DataFrame"
        )
    if isinstance(first, MemoryMatrix) and first.is_lazy:
        return [_lazy_like(one, first) if _has_shape_of(one, first) else one for one in inputs]
    return inputs


def _lazy_like(source: Any, first: MemoryMatrix) -> MemoryMatrix:
    from dask.array import asarray

    values = source.values if source.is_lazy else asarray(dense(source.values))
    return replace(source, values=values.rechunk(first.whole_rows().chunks))


def _has_shape_of(source: Input, first: Input) -> bool:
    if not (isinstance(source, MemoryMatrix) and isinstance(first, MemoryMatrix)):
        return False
    return source.proteins == first.proteins and source.columns == first.columns


def _in_order(
    weights: Sequence[float] | Mapping[str, float] | None, sources: Sequence[str]
) -> tuple[float, ...] | None:
    """A dict goes by its names, and so does a Series unless it is merely numbered."""
    if weights is None:
        return None
    if isinstance(weights, str) or not isinstance(weights, Iterable):
        raise InputError("--weights must be a list or a dict, with a number for each source")
    named = by_id(weights)
    if not isinstance(named, dict):
        return tuple(map(float, weights))
    if named.keys() == set(sources):
        return tuple(float(named[name]) for name in sources)
    if list(named) == list(map(str, range(len(named)))):
        return tuple(map(float, named.values()))
    raise InputError(
        f"--weights names {examples(named, 8)}, and the sources are {examples(sources, 8)}"
    )
