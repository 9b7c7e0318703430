"""Models that `hemdag train`, `hemdag features` and `hemdag run` saved."""

from __future__ import annotations

from collections.abc import Iterable
from os import fspath
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import sparse

from hemdag_dist.api.bounds import bounds_of
from hemdag_dist.api.calls import optional_path, path_list, public, where
from hemdag_dist.api.matrices import Path, to_wide
from hemdag_dist.api.ontology import Ontology
from hemdag_dist.combination.predictor import SequenceModel
from hemdag_dist.errors import InputError, examples
from hemdag_dist.features.table import FeatureTable
from hemdag_dist.io.batches import require_distinct
from hemdag_dist.io.features import FeatureSource, load_features
from hemdag_dist.io.memory import MemoryOutput, RowNumbers
from hemdag_dist.io.models import read_any_model
from hemdag_dist.workflows.sequences.inputs import SequenceSource
from hemdag_dist.workflows.sequences.predict import annotate
from hemdag_dist.workflows.train import Predictor, predict_table, working

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from hemdag_dist.features.chain import Model

type FeaturesLike = pd.DataFrame | ArrayLike | sparse.sparray | Path | Iterable[Path]


@public
def load_model(path: Path) -> TrainedModel | TrainedSequenceModel:
    """Open a saved model. No code from the file is run.

    Parameters
    ----------
    path : path
        What `hemdag train`, `hemdag features --save-model` or `hemdag run` wrote.

    Returns
    -------
    TrainedModel or TrainedSequenceModel
        With `predict_proba`, `predict`, `terms` and `ontology`. A model that was trained on a FASTA
        file takes FASTA files; any other takes features, and has `transform` and `features` too.

    Examples
    --------
    After `hemdag train features.tsv --truth truth.tsv --ontology edges.tsv -o my.model`:

    >>> import hemdag_dist as hd
    >>> model = hd.load_model("my.model")
    >>> flat = model.predict_proba("features.tsv")
    >>> corrected = hd.correct(flat, model.ontology)
    >>> hd.check(corrected, model.ontology)["consistent"]
    True
    """
    if isinstance(model := read_any_model(fspath(path)), SequenceModel):
        return TrainedSequenceModel(model, fspath(path))
    return TrainedModel(model)


class TrainedModel:
    """A saved model, as `load_model` returns it.

    Its methods take features as one or more files, as a DataFrame whose columns are matched by
    name, or as an array or a sparse matrix with the columns `features`.
    """

    def __init__(self, model: Model) -> None:
        self._model = model

    @property
    def features(self) -> list[str]:
        """The names of the features that it was trained on."""
        return list(self._model.columns)

    @property
    def terms(self) -> list[str]:
        """The terms that it learned."""
        dag = self._model.dag
        return [] if dag is None else dag.terms[self._model.terms].tolist()

    @property
    def ontology(self) -> Ontology | None:
        """The ontology that it was trained with; None if it only makes features."""
        return None if self._model.dag is None else Ontology(self._model.dag)

    @public
    def predict_proba(
        self,
        features: FeaturesLike,
        *,
        format: str | None = None,
        threads: int | None = None,
        memory: int | str | None = None,
    ) -> pd.DataFrame:
        """The flat scores that `hemdag predict` writes: proteins × terms, with the roots at 1."""
        if self._model.learner is None:
            raise InputError("this model only makes features: use .transform()")
        table, output = self._table(features, format), MemoryOutput()
        with working(where(threads, memory)) as runner:
            predict_table(self._model, table, "the features", {}, output, runner)
        return _with_index(to_wide(output.result), features)

    @public
    def predict(self, features: FeaturesLike, *, format: str | None = None) -> pd.DataFrame:
        """Whether each flat score reaches 0.5."""
        return self.predict_proba(features, format=format) >= 0.5

    @public
    def transform(self, features: FeaturesLike, *, format: str | None = None) -> pd.DataFrame:
        """The features after the model's induction and PCA, as `hemdag features --model` does."""
        table = self._table(features, format)
        values = Predictor.of(self._model, table, "the features").features(
            range(len(table.proteins))
        )
        index, columns = pd.Index(list(table.proteins)), self._model.chain.names(self.features)
        if sparse.issparse(values):
            frame = pd.DataFrame.sparse.from_spmatrix(values, index, columns).fillna(0)
        else:
            frame = pd.DataFrame(values, index, columns)
        return _with_index(frame, features)

    def _table(self, features: Any, format: str | None) -> FeatureTable:
        if paths := path_list(features):
            return load_features(FeatureSource(paths, format), self._model).table
        if isinstance(features, pd.DataFrame):
            return _of_frame(features)
        is_sparse = sparse.issparse(features)
        values = (sparse.csr_array if is_sparse else np.asarray)(features, dtype=np.float32)
        if values.shape[1:] != (len(self.features),):
            raise InputError(
                f"the features have the shape {values.shape}; the model needs a column for each of "
                f"its {len(self.features):,} features"
            )
        return FeatureTable(RowNumbers(values.shape[0]), self.features, values)

    def __repr__(self) -> str:
        learner = type(self._model.learner).__name__ if self._model.learner else "no learner"
        return (
            f"<TrainedModel: {learner}, {len(self.features):,} features, {len(self.terms):,} terms>"
        )


class TrainedSequenceModel:
    """A model that `hemdag train` made of a FASTA file, as `load_model` returns it."""

    def __init__(self, model: SequenceModel, path: str) -> None:
        self._model, self._path = model, path

    @property
    def terms(self) -> list[str]:
        """The terms that it scores."""
        return self._model.sources.training.axis.terms.tolist()

    @property
    def ontology(self) -> Ontology:
        """The ontology that it was trained with."""
        return Ontology(self._model.dag)

    @public
    def predict_proba(
        self,
        fasta: Path | Iterable[Path],
        *,
        embedding: Path | None = None,
        taxon: int | str | None = None,
        prior: bool = False,
        threads: int | None = None,
        memory: int | str | None = None,
    ) -> pd.DataFrame:
        """The consistent scores that `hemdag predict` writes, for the files that it takes."""
        source = SequenceSource.among(path_list(fasta) or (), optional_path(embedding))
        if source is None:
            raise InputError(f"{self._path} was trained on sequences: give it a FASTA file")
        output, bounds = MemoryOutput(), bounds_of(taxon)
        annotate(self._model, self._path, source, output, where(threads, memory), bounds, prior)
        return to_wide(output.result)

    @public
    def predict(
        self,
        fasta: Path | Iterable[Path],
        *,
        embedding: Path | None = None,
        taxon: int | str | None = None,
        prior: bool = False,
    ) -> pd.DataFrame:
        """Whether each score reaches 0.5."""
        return self.predict_proba(fasta, embedding=embedding, taxon=taxon, prior=prior) >= 0.5

    def __repr__(self) -> str:
        sources = ", ".join(self._model.sources.names())
        return f"<TrainedSequenceModel: {sources}; {len(self.terms):,} terms>"


def _of_frame(frame: pd.DataFrame) -> FeatureTable:
    if text := [name for name, kind in frame.dtypes.items() if kind.kind not in "biuf"]:
        raise InputError(
            f"the feature {examples(text)} does not hold numbers. Proteins belong in the index, "
            "and a category needs pd.get_dummies(prefix_sep='=')"
        )
    proteins, columns = (list(map(str, axis)) for axis in (frame.index, frame.columns))
    require_distinct("the features", columns, "column")
    return FeatureTable(proteins, columns, frame.to_numpy(np.float32, na_value=np.nan))


def _with_index(result: pd.DataFrame, features: object) -> pd.DataFrame:
    return result.set_axis(features.index) if isinstance(features, pd.DataFrame) else result
