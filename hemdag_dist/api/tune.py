"""Choosing a method and its parameters on proteins with truth."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from os import fspath
from typing import TYPE_CHECKING

import numpy as np

from hemdag_dist.api.bounds import bounds_of
from hemdag_dist.api.calls import by_id, id_list, inputs_of, names, optional_path, public
from hemdag_dist.api.matrices import (
    AnnotationsLike,
    Path,
    ScoresLike,
    as_annotations,
    as_input,
    require_same_rows,
    truth_source,
)
from hemdag_dist.api.ontology import Ontology, dag_of, protect_ontology_file
from hemdag_dist.errors import InputError
from hemdag_dist.io.saving import check_target

if TYPE_CHECKING:
    import pandas as pd

    from hemdag_dist.tuning.results import Tuning

Grid = float | Sequence[float] | None


class TunedParameters:
    """What `tune` chose for each namespace. `correct` takes it as `params`.

    Attributes
    ----------
    summary : DataFrame
        A row for each namespace, with the chosen method and its parameters.
    ranking : DataFrame
        A row for each namespace and method, the best first, with the cross-validated figures.
    """

    def __init__(
        self, tuning: Tuning, normalize: str | None, input_files: Sequence[str | None]
    ) -> None:
        import pandas as pd

        self._input_files = input_files
        self._params = replace(tuning.params, normalize=normalize)
        records = tuning.records()
        ranked = [
            {"namespace": record["namespace"], **entry}
            for record in records
            for entry in record.pop("ranking")
        ]
        self.summary: pd.DataFrame = pd.DataFrame(records).set_index("namespace")
        self.ranking: pd.DataFrame = pd.json_normalize(ranked).set_index(["namespace", "method"])

    @public
    def save(self, path: Path, *, force: bool = False) -> None:
        """Write the JSON file that `hemdag correct --params` reads. `force` replaces a file."""
        from hemdag_dist.io.params import save_params

        check_target(fspath(path), force, self._input_files)
        save_params(fspath(path), self._params)

    def __repr__(self) -> str:
        return self.summary[["metric", "method", "parameters", "proteins"]].to_string()


@public
def tune(
    scores: ScoresLike,
    truth: AnnotationsLike,
    ontology: Ontology | Path,
    method: str | Iterable[str] = "auto",
    *,
    terms: Sequence[str] | None = None,
    metric: str = "auprc",
    folds: int = 5,
    threshold: Grid | str = None,
    weight: Grid = None,
    tau: Grid = None,
    solver: str | None = None,
    missing: str = "fill",
    min_positives: int = 1,
    step: float = 0.01,
    seed: int = 0,
    roots: bool = False,
    scored_only: bool = False,
    test: Iterable[str] | Path | None = None,
    holdout: float | None = None,
    evidence: str | Sequence[str] = (),
    ia: Mapping[str, float] | Path | None = None,
    ia_from: AnnotationsLike | None = None,
    taxon: int | str | None = None,
    taxon_map: Mapping[str, int | str] | Path | None = None,
    taxonomy: Path | None = None,
    taxon_constraints: Path | Sequence[Path] | None = None,
    known: AnnotationsLike | None = None,
    exclude_terms: Iterable[str] | Path | None = None,
    output: Path | None = None,
    corrected: Path | None = None,
    force: bool = False,
    normalize: str | None = None,
    merge: bool = False,
    max_unknown: float | None = None,
    threads: int | None = None,
    memory: int | str | None = None,
) -> TunedParameters:
    """Choose a method and its parameters by cross-validation, as `hemdag tune` does.

    Parameters
    ----------
    scores : DataFrame, array, sparse matrix, DataArray or path
        From a predictor that was not trained on these proteins.
    truth : DataFrame, array, sparse matrix, dict, Series or path
    ontology : Ontology or path
    method : str or list of str
        Methods of `correct`, "learned", or "auto" for all.
    metric : str
        What the choice aims at: "auprc", "fmax", or with `ia` or `ia_from` "wfmax" or "smin".
    folds : int
        Of the cross-validation.
    threshold, weight, tau : float or list of float, default 0.1 to 0.9
        The values to try. `threshold="learned"` fits one for each term.
    test : list of str or path, optional
        Keep these proteins out of the choice, and evaluate on them too.
    holdout : float, optional
        The same for a random share of the proteins.
    output : path, optional
        Also save the parameters, as JSON.
    corrected : path, optional
        Also save the cross-validated scores.
    force : bool
        Replace these files if they exist.
    taxon, taxon_map, taxonomy, taxon_constraints, known, exclude_terms
        Bounds, as for `correct`. Known terms count neither for nor against a method.
    min_positives, step, seed, roots, scored_only, evidence, ia, ia_from
        As for `evaluate`.
    terms, solver, missing, normalize, merge, max_unknown, threads, memory
        As for `correct`.

    Returns
    -------
    TunedParameters
        For `correct(params=...)`, with the DataFrames `summary` and `ranking`, and `save(path)`.

    Examples
    --------
    >>> import hemdag_dist as hd
    >>> terms = ["protein", "enzyme", "kinase"]
    >>> chain = hd.Ontology.from_edges([("protein", "enzyme"), ("enzyme", "kinase")])
    >>> flat = [[1, 0.1, 0.9], [1, 0.3, 0.2]] * 10
    >>> truth = [[1, 1, 1], [1, 1, 0]] * 10
    >>> tuned = hd.tune(flat, truth, chain, ["htd", "gpav"], terms=terms)
    >>> tuned.summary.method.item()
    'gpav'
    >>> hd.correct(flat[0], chain, terms=terms, params=tuned).tolist()
    [1.0, 0.5, 0.5]
    """
    from hemdag_dist.io.truth import Qualifiers
    from hemdag_dist.tuning.validation import Search
    from hemdag_dist.workflows.tune import TuningJob, tune_files

    is_learned = isinstance(threshold, str) and threshold.lower() == "learned"
    search = Search(
        ",".join(names(method)),
        metric,
        folds,
        threshold=None if is_learned else _grid(threshold),
        weight=_grid(weight),
        tau=_grid(tau),
        learn_thresholds=is_learned,
        solver=solver,
        missing=missing,
        min_positives=min_positives,
        step=step,
        seed=seed,
        roots=roots,
        scored_only=scored_only,
    )
    source, labels = as_input(scores, terms), truth_source(truth, terms, evidence)
    require_same_rows([source, labels.path])
    job = TuningJob(
        labels,
        optional_path(output),
        search,
        test=id_list(test),
        holdout=holdout,
        corrected=optional_path(corrected),
        force=force,
        bounds=bounds_of(
            taxon, taxon_map, taxonomy, taxon_constraints, known, exclude_terms, terms
        ),
        weights=Qualifiers(
            by_id(ia), None if ia_from is None else as_annotations(ia_from, terms, "ia_from=")
        ),
    )
    protect_ontology_file(ontology, [corrected, output])
    inputs = inputs_of([source], dag_of(ontology), normalize, max_unknown, threads, memory, merge)
    ontology_path = None if isinstance(ontology, Ontology) else fspath(ontology)
    input_files = [*inputs.files(), *job.list_input_files(), ontology_path]
    return TunedParameters(tune_files(inputs, job), normalize, input_files)


def _grid(given: Grid | str) -> tuple[float, ...] | None:
    try:
        return None if given is None else tuple(np.array(given, float, ndmin=1).tolist())
    except TypeError, ValueError:
        raise InputError(f"{given!r} is not a number or a list of numbers") from None
