"""Evaluating predictions against annotations."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property

import pandas as pd

from hemdag_dist import evaluation
from hemdag_dist.api.bounds import as_known
from hemdag_dist.api.calls import by_id, id_list, input_options, public, where
from hemdag_dist.api.matrices import (
    AnnotationsLike,
    Path,
    ScoresLike,
    as_annotations,
    as_input,
    require_same_rows,
    truth_source,
)
from hemdag_dist.api.ontology import Ontology, dag_of
from hemdag_dist.errors import InputError
from hemdag_dist.evaluation import Rules
from hemdag_dist.io.truth import Qualifiers, load_accretion
from hemdag_dist.workflows.evaluate import EvaluationJob, evaluate_files


class Evaluation:
    """What `evaluate` finds, as DataFrames that are indexed by prediction and namespace.

    Attributes
    ----------
    summary, comparisons, curves, terms : DataFrame
    provenance : dict
        The ontology's release and relations, and where information accretion came from.
    """

    def __init__(self, found: evaluation.EvaluationResults) -> None:
        self._found = found
        self.provenance = found.provenance

    @cached_property
    def summary(self) -> pd.DataFrame:
        """The keys of `hemdag evaluate --json`, with a row for the baseline too."""
        return _indexed(pd.json_normalize([result.record() for result in self._found.results]))

    @cached_property
    def comparisons(self) -> pd.DataFrame:
        """Each prediction against the first, and against the baseline."""
        rows = [
            {"prediction": one.prediction, "namespace": one.namespace, **one.record()}
            for one in self._found.comparisons()
        ]
        return _indexed(pd.DataFrame(rows or {"prediction": [], "namespace": []}))

    @cached_property
    def curves(self) -> pd.DataFrame:
        """A row for each threshold."""
        header, rows = self._found.curve_table()
        return _indexed(pd.DataFrame(rows, columns=header))

    @cached_property
    def terms(self) -> pd.DataFrame:
        """A row for each term that the means cover."""
        header, rows = self._found.term_table()
        return _indexed(pd.DataFrame(rows, columns=header))

    def __repr__(self) -> str:
        shown = ["fmax", "threshold", "wfmax", "smin", "auprc", "auroc"]
        return self.summary.filter(shown).to_string(max_rows=20, float_format="{:.4f}".format)


def _indexed(frame: pd.DataFrame) -> pd.DataFrame:
    return frame.set_index(["prediction", "namespace"])


@public
def evaluate(
    scores: ScoresLike | Mapping[str, ScoresLike],
    truth: AnnotationsLike,
    ontology: Ontology | Path,
    *,
    terms: Sequence[str] | None = None,
    ia: Mapping[str, float] | Path | None = None,
    ia_from: AnnotationsLike | None = None,
    known: AnnotationsLike | None = None,
    terms_of_interest: Iterable[str] | Path | None = None,
    proteins: Iterable[str] | Path | None = None,
    folds: int | Mapping[str, object] | Path | None = None,
    evidence: str | Sequence[str] = (),
    normalize: str | None = None,
    merge: bool = False,
    baseline: bool | None = None,
    step: float = 0.01,
    propagate: str = "max",
    norm: str = "cafa",
    roots: bool = False,
    max_terms: int | None = None,
    scored_only: bool = False,
    min_positives: int = 1,
    recalls: Sequence[float] = Rules.recalls,
    precision: float | None = None,
    r_fmax: bool = False,
    bootstrap: int = 0,
    seed: int = 0,
    max_unknown: float | None = None,
    threads: int | None = None,
    memory: int | str | None = None,
) -> Evaluation:
    """Measure predictions against annotations, as `hemdag evaluate` does.

    Parameters
    ----------
    scores : DataFrame, array, sparse matrix, DataArray, path, or a dict of them by name
        The others are compared with the first, so give the flat scores first. The proteins of an
        array are its rows, by number.
    truth : DataFrame, array, sparse matrix, dict, Series or path
        A matrix of 0 and 1, the columns protein and term, or each protein's terms.
    ontology : Ontology or path
    terms : list of str, optional
        The id of each column of the arrays.
    ia : dict, Series or path, optional
        Information accretion by term, for weighted Fmax and Smin.
    ia_from : as `truth`, optional
        Compute information accretion from these annotations.
    known : as `truth`, optional
        Annotations known beforehand, which count neither for nor against.
    terms_of_interest, proteins : list of str or path, optional
        Evaluate only these.
    folds : int, dict, Series or path, optional
        Average each term's figures over folds of proteins: their number, or each protein's fold.
    evidence : str or list of str, optional
        Of a `truth` file: codes, or all, curated, experimental, cafa3 or cafa5.
    baseline : bool, default if there are several predictions
        Also evaluate the first prediction after the method `max`.
    step : float
        Between the thresholds of Fmax.
    propagate : {"max", "fill", "none"}
        How scores reach ancestors, for Fmax and Smin.
    norm : {"cafa", "pred", "gt"}
        Which proteins precision and recall are averaged over.
    roots : bool
        Count the roots in Fmax and Smin, and the proteins that have only a root.
    max_terms : int, optional
        Evaluate only so many of each protein's best terms in a namespace.
    scored_only : bool
        Evaluate only the proteins that all predictions have. Otherwise the others are misses.
    min_positives : int
        Average over the terms with so many positives.
    recalls : list of float
        Give each term's precision at these recalls.
    precision : float, optional
        Find the threshold with this precision.
    r_fmax : bool
        Also give Fmax as R HEMDAG computes it.
    bootstrap : int
        Give 95% intervals, from so many resamples of the proteins.
    seed : int
        For the folds and the resamples.
    normalize, merge, max_unknown, threads, memory
        As for `correct`.

    Returns
    -------
    Evaluation
        With the DataFrames `summary`, `comparisons`, `curves` and `terms`, and `provenance`.

    Examples
    --------
    >>> import pandas as pd
    >>> import hemdag_dist as hd
    >>> tree = hd.Ontology.from_edges([("enzyme", "kinase"), ("enzyme", "ligase")])
    >>> flat = pd.DataFrame({"kinase": [0.9, 0.2], "ligase": [0.1, 0.7]}, index=["P1", "P2"])
    >>> found = hd.evaluate(flat, {"P1": ["kinase"], "P2": ["ligase"]}, tree)
    >>> found.summary.fmax.item()
    1.0
    """
    protein_centric = step, propagate, norm, roots, max_terms, scored_only
    term_centric = min_positives, tuple(recalls)
    rules = Rules(*protein_centric, *term_centric, precision, r_fmax, bootstrap, seed)
    named = dict(scores) if isinstance(scores, Mapping) else {"scores": scores}
    if not named:
        raise InputError("give at least one prediction")
    sources = tuple(as_input(value, terms, str(key)) for key, value in named.items())
    source = truth_source(truth, terms, evidence)
    require_same_rows([*sources, source.path])
    if ia_from is not None:
        ia_from = source.path if ia_from is truth else as_annotations(ia_from, terms, "ia_from=")
    qualifiers = Qualifiers(
        ia=by_id(ia),
        ia_from=ia_from,
        known=None if known is None else as_known(known, terms),
        terms_of_interest=id_list(terms_of_interest),
        proteins=id_list(proteins),
        folds=by_id(folds),
    )
    options, labels = input_options(normalize, max_unknown, merge=merge), tuple(map(str, named))
    job = EvaluationJob(
        sources, source, dag_of(ontology), options, qualifiers, rules, baseline, labels
    )
    return Evaluation(evaluate_files(job, where(threads, memory)))


@public
def information_accretion(
    annotations: AnnotationsLike,
    ontology: Ontology | Path,
    *,
    terms: Sequence[str] | None = None,
    evidence: str | Sequence[str] = (),
) -> pd.Series:
    """Each term's information accretion in bits, as `hemdag evaluate --ia-from` computes it.

    That is log2((1 + proteins with all of the term's parents) / (1 + proteins with the term)).

    Parameters
    ----------
    annotations : DataFrame, array, sparse matrix, dict, Series or path
    ontology : Ontology or path
    terms, evidence
        As for `evaluate`.

    Returns
    -------
    Series
        By term, for all terms of the ontology. `evaluate` takes it as `ia`.

    Examples
    --------
    >>> import hemdag_dist as hd
    >>> tree = hd.Ontology.from_edges([("enzyme", "kinase")])
    >>> truth = {"P1": ["kinase"], "P2": ["enzyme"], "P3": ["enzyme"]}
    >>> hd.information_accretion(truth, tree).to_dict()
    {'enzyme': 0.0, 'kinase': 1.0}
    """
    dag = dag_of(ontology)
    source = truth_source(annotations, terms, evidence, "annotations")
    ia = load_accretion(source, dag)
    return pd.Series(ia, pd.Index(dag.terms.tolist(), name="term"), name="ia")
