"""Reading and writing the files that the commands read and write."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from os import fspath
from typing import TYPE_CHECKING, Any

import numpy as np

from hemdag_dist.api.bounds import bounds_of
from hemdag_dist.api.calls import (
    by_id,
    input_options,
    names,
    optional_path,
    path_list,
    public,
    where,
)
from hemdag_dist.api.matrices import (
    MOST_CELLS,
    AnnotationsLike,
    Path,
    ScoresLike,
    as_annotations,
    as_input,
    require_no_terms,
    to_long,
    to_wide,
)
from hemdag_dist.api.ontology import Ontology, dag_of, protect_ontology_file
from hemdag_dist.errors import InputError, unknown_choice
from hemdag_dist.io.batches import require_distinct
from hemdag_dist.io.importing import ReadOptions
from hemdag_dist.io.memory import MemoryMatrix, MemoryOutput, RowNumbers
from hemdag_dist.io.ontologies import OntologySource
from hemdag_dist.io.scores import precision_of, warn_of_dropped
from hemdag_dist.io.truth import TruthSource, load_truth
from hemdag_dist.ontology import Dag
from hemdag_dist.workflows.convert import convert_scores
from hemdag_dist.workflows.inputs import Inputs
from hemdag_dist.workflows.output import make_output, output_files

if TYPE_CHECKING:
    import pandas as pd


@public
def read_scores(
    path: Path | Iterable[Path],
    ontology: Ontology | Path | None = None,
    *,
    wide: bool = True,
    format: str | None = None,
    columns: str | Iterable[str | int] = (),
    id_map: Path | None = None,
    alias_source: str | None = None,
    normalize: str | None = None,
    merge: bool = False,
    max_unknown: float | None = None,
    dtype: str | None = None,
    scratch: Path | None = None,
    threads: int | None = None,
    memory: int | str | None = None,
) -> pd.DataFrame:
    """Read scores from any file or store that the commands read.

    Parameters
    ----------
    path : path, or list of paths
        Files as a predictor wrote them, folders, archives or stores. Those that score a protein
        in the same namespace need `merge`.
    ontology : Ontology or path, optional
        With it, older ids are renamed and unknown ones dropped.
    wide : bool
        A row for each protein and a column for each term, with NaN where there is no score. If
        False, the columns protein, term and score, which take less memory for few scores.
    format : str, default by content
    columns : list of str or int, optional
        The protein, term and score columns, by name or by number from 1.
    id_map : path, optional
        Translate protein ids: two columns, or STRING's aliases.
    alias_source : str, optional
        Use only STRING's aliases of this source.
    normalize, merge, max_unknown, threads, memory
        As for `correct`.
    dtype : {"float32", "float64"}, optional
        By default a store keeps its precision, and other files are read as float64.
    scratch : path, optional
        A folder for temporary files.

    Returns
    -------
    DataFrame

    Examples
    --------
    >>> from pathlib import Path
    >>> import hemdag_dist as hd
    >>> _ = Path("flat.csv").write_text("P1,GO:0016301,0.8\\nP2,GO:0005524,0.4\\n")
    >>> hd.read_scores("flat.csv")
             GO:0016301  GO:0005524
    protein
    P1              0.8         NaN
    P2              NaN         0.4
    """
    if not (paths := path_list(path)):
        raise InputError("give a path, or a list of paths")
    reading = _reading(format, columns, id_map, alias_source)
    options = input_options(normalize, max_unknown, reading, scratch, merge)
    kind = np.dtype(precision_of(paths[0]) if dtype is None else dtype).name
    if kind not in ("float32", "float64"):
        raise unknown_choice("dtype", kind, ("float32", "float64"))
    inputs = Inputs(paths, _optional(ontology), options, where(threads, memory), kind)
    output = MemoryOutput("live", is_sparse=not wide, most_cells=MOST_CELLS)
    convert_scores(inputs, output)
    return to_wide(output.result) if wide else to_long(output.result)


@public
def read_annotations(
    path: Path,
    ontology: Ontology | Path | None = None,
    *,
    wide: bool = False,
    evidence: str | Iterable[str] = (),
    format: str | None = None,
    columns: str | Iterable[str | int] = (),
    id_map: Path | None = None,
    alias_source: str | None = None,
    max_unknown: float | None = None,
) -> pd.DataFrame:
    """Read annotations from any file that `--truth` takes. NOT and ND rows are left out.

    Parameters
    ----------
    path : path
    ontology : Ontology or path, optional
        With it, older ids are renamed, unknown ones dropped, and all ancestors added.
    wide : bool
        If True, a row for each protein and a column of bool for each term: a learner's labels.
    evidence : str or list of str, optional
        Codes, or all, curated, experimental, cafa3 or cafa5.
    format, columns, id_map, alias_source, max_unknown
        As for `read_scores`.

    Returns
    -------
    DataFrame
        With the columns protein and term, unless `wide`.

    Examples
    --------
    >>> from pathlib import Path
    >>> import hemdag_dist as hd
    >>> _ = Path("truth.tsv").write_text("P1\\tkinase\\tIDA\\nP2\\tkinase\\tIEA\\n")
    >>> tree = hd.Ontology.from_edges([("enzyme", "kinase")])
    >>> hd.read_annotations("truth.tsv", tree, evidence="experimental")
      protein    term
    0      P1  enzyme
    1      P1  kinase
    """
    import pandas as pd

    reading = _reading(format, columns, id_map, alias_source)
    limit = input_options(max_unknown=max_unknown).max_unknown
    source = TruthSource(fspath(path), names(evidence), reading, limit)
    found = load_truth(source, None if ontology is None else dag_of(ontology))
    warn_of_dropped(found.ids, fspath(path))
    proteins, labels = pd.Index(found.proteins, name="protein"), found.labels.sorted_indices()
    if wide:
        used = np.unique(labels.indices)
        return pd.DataFrame(labels[:, used].toarray(), proteins, found.dag.terms[used].tolist())
    rows, terms = labels.nonzero()
    return pd.DataFrame({"protein": proteins[rows], "term": found.dag.terms[terms]})


@public
def write_scores(
    scores: ScoresLike,
    path: Path,
    ontology: Ontology | Path | None = None,
    *,
    terms: Sequence[str] | None = None,
    force: bool = False,
    to: str | None = None,
    slim: Path | Iterable[str] | None = None,
    min_score: float | Mapping[str, float] | Path | None = None,
    min_precision: float | None = None,
    subtree: str | Iterable[str] = (),
    no_roots: bool = False,
    most_specific: bool = False,
    top: int | None = None,
    digits: int | None = None,
    wide: bool = False,
    names: bool = False,
    extra_columns: str | Iterable[str] = (),
    ia: Mapping[str, float] | Path | None = None,
    ia_from: AnnotationsLike | None = None,
    gff: Path | None = None,
    taxon: int | str | None = None,
    taxon_map: Mapping[str, int | str] | Path | None = None,
    taxonomy: Path | None = None,
    taxon_constraints: Path | Sequence[Path] | None = None,
    gaf_db: str | None = None,
    gaf_reference: str | None = None,
    gaf_with_from: str | None = None,
    gaf_assigned_by: str | None = None,
    cafa: bool = False,
    cafa_author: str | None = None,
    cafa_model: int = 1,
    cafa_keywords: str | Iterable[str] = (),
    dropped_ids: Path | None = None,
    max_unknown: float | None = None,
    threads: int | None = None,
    memory: int | str | None = None,
) -> dict[str, Any]:
    """Write scores as a table, a store or annotations for another tool, as `hemdag convert` does.

    The selections apply in the order in which they are listed here, from `slim` to `digits`.

    Parameters
    ----------
    scores : DataFrame, array, sparse matrix, DataArray or path
        A score of 0 is written too, unless `min_score` is given.
    path : path
        Its ending is its layout: .zarr, .parquet, or .tsv, .csv, .txt, .gaf, .gff3 or .gmt, also
        with .gz.
    ontology : Ontology or path, optional
        With it, older ids are renamed and unknown ones dropped. A store then carries it.
    force : bool
        Replace an output that exists.
    to : {"gaf", "gff3", "topgo", "goatools", "term2gene", "gmt", "tsv", "csv", "parquet"}, optional
        The layout, where the ending does not tell. The first six need `min_score`.
    slim : path, str or list of str, optional
        Map to a slim: its terms, a file of them, or the name of a subset of the ontology.
    min_score : float, dict or path, optional
        Leave out lower scores: one for all terms, one for each namespace as in ``{"MF": 0.4}``,
        or the thresholds of Fmax in a saved evaluation or in tuned parameters.
    min_precision : float, optional
        From that file, take the thresholds that reach this precision.
    subtree : list of str, optional
        Keep only these terms and their descendants.
    no_roots : bool
        Leave out the ontology's roots.
    most_specific : bool
        Leave out the terms that a kept descendant implies.
    top : int, optional
        Keep so many of each protein's highest scores.
    digits : int, optional
        Round to so many significant digits.
    wide : bool
        A row for each protein and a column for each term.
    names : bool
        Add each term's name and namespace.
    extra_columns : list of {"ia", "flat", "ancestor", "sources"}, optional
    ia, ia_from : dict, Series, DataFrame or path, optional
        For the column "ia": each term's information accretion, or annotations to compute it from.
    gff : path, optional
        The genome's GFF3, of which the output is an annotated copy.
    taxon, taxon_map, taxonomy, taxon_constraints
        As for `correct`: the terms that the taxon rules out are removed. A GAF needs a taxon.
    gaf_db, gaf_reference, gaf_with_from, gaf_assigned_by : str, optional
        A GAF's database of the protein ids, its reference, its With/From, and who made it.
    cafa : bool
        Obey the rules for a CAFA 5 or 6 submission.
    cafa_author, cafa_model, cafa_keywords
        Write a CAFA 3 or 4 submission, with this team, model (1 to 3) and keywords.
    dropped_ids : path, optional
        A table of the term ids that were mapped or dropped.
    terms, max_unknown, threads, memory
        As for `correct`.

    Returns
    -------
    dict
        The keys of `hemdag convert --json`.

    Examples
    --------
    >>> from pathlib import Path
    >>> import pandas as pd
    >>> import hemdag_dist as hd
    >>> scores = pd.DataFrame({"GO:0016301": [0.8, 0.1]}, index=["P1", "P2"])
    >>> summary = hd.write_scores(scores, "kept.tsv", min_score=0.5)
    >>> Path("kept.tsv").read_text().split()
    ['P1', 'GO:0016301', '0.8']
    """
    bounds = bounds_of(taxon, taxon_map, taxonomy, taxon_constraints)
    output = make_output(
        path,
        force=force,
        to=to,
        slim=slim,
        min_score=min_score,
        min_precision=min_precision,
        subtree=subtree,
        no_roots=no_roots,
        most_specific=most_specific,
        top=top,
        digits=digits,
        wide=wide,
        names=names,
        extra_columns=extra_columns,
        ia=by_id(ia),
        ia_from=None if ia_from is None else as_annotations(ia_from, terms, "ia_from="),
        gff=gff,
        taxon=bounds.taxon,
        taxon_map=bounds.taxon_map,
        taxonomy=bounds.taxonomy,
        gaf_db=gaf_db,
        gaf_reference=gaf_reference,
        gaf_with_from=gaf_with_from,
        gaf_assigned_by=gaf_assigned_by,
        cafa=cafa,
        cafa_author=cafa_author,
        cafa_model=cafa_model,
        cafa_keywords=cafa_keywords,
        dropped_ids=dropped_ids,
    )
    protect_ontology_file(ontology, output_files(output))
    require_no_terms(scores, terms)
    source, options = as_input(scores, terms), input_options(max_unknown=max_unknown)
    if isinstance(source, MemoryMatrix):
        _require_writable_ids(source)
    place, dtype = where(threads, memory), precision_of(source).name
    inputs = Inputs((source,), _optional(ontology), options, place, dtype)
    return convert_scores(inputs, output, bounds)


def _require_writable_ids(scores: MemoryMatrix) -> None:
    """A reader of files sees to this. An index may hold anything."""
    if isinstance(scores.proteins, RowNumbers):
        return
    require_distinct(scores, scores.proteins, "protein")
    for protein in filter(re.compile(r"[\r\n]|^\s*$").search, scores.proteins):
        raise InputError(f"the protein id {protein!r} is empty or has a line break: rename it")


def _optional(ontology: Ontology | Path | None) -> OntologySource | Dag:
    """Without an ontology, a store's own is used, and other ids are taken as typed."""
    return OntologySource() if ontology is None else dag_of(ontology)


def _reading(
    format: str | None, columns: str | Iterable[str | int], id_map: Path | None, source: str | None
) -> ReadOptions:
    return ReadOptions(format, names(columns), optional_path(id_map), source)
