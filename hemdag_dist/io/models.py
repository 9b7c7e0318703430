"""Saved models: a zip of JSON and NumPy arrays, with scikit-learn's classifiers in skops.

Loading runs no code from the file: it builds only the kinds of object that are listed here.
"""

import io
import json
import zipfile
from dataclasses import replace
from importlib import import_module
from typing import IO, Any

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator

from hemdag_dist.combination.predictor import EvidenceModel, SequenceModel
from hemdag_dist.combination.sequences import (
    EmbeddingSpace,
    NamespaceLearner,
    SequenceSources,
    TaxonFrequencies,
    TrainingProteins,
)
from hemdag_dist.errors import InputError, examples
from hemdag_dist.features.chain import INDUCTIONS, Chain, Model
from hemdag_dist.features.induction import NodeFeatures
from hemdag_dist.features.pca import IncrementalPCA
from hemdag_dist.io.classifiers import load_skops
from hemdag_dist.io.saving import replacing
from hemdag_dist.io.source import LARGEST_JSON
from hemdag_dist.io.store.files import locate
from hemdag_dist.io.streams import rereadable
from hemdag_dist.learning.catalog import ALL_TERMS
from hemdag_dist.learning.per_term import PerTerm, TermModel
from hemdag_dist.learning.scaling import Scaler
from hemdag_dist.learning.trees import ExtraTrees, Forest
from hemdag_dist.ontology import Dag
from hemdag_dist.version import __version__

FORMAT_VERSION = 3  # of models from sequences; all others are still written as version 1
MANIFEST, CLASSIFIERS = "hemdag-model.json", "classifiers.skops"

KINDS: dict[str, type] = {
    **ALL_TERMS,
    **INDUCTIONS,
    "model": Model,
    "chain": Chain,
    "pca": IncrementalPCA,
    "nodes": NodeFeatures,
    "forest": Forest,
    "scaler": Scaler,
    "per-term": PerTerm,
    "term-model": TermModel,
    "sequence-model": SequenceModel,
    "evidence-model": EvidenceModel,
    "sequence-sources": SequenceSources,
    "training-proteins": TrainingProteins,
    "taxon-frequencies": TaxonFrequencies,
    "embedding-space": EmbeddingSpace,
    "namespace-learner": NamespaceLearner,
}
_NAMES = {kind: name for name, kind in KINDS.items()}
# The modules of the types that the named classifiers hold, beyond those that skops itself trusts.
# Which types these are depends on the settings, and on the releases of both libraries.
TRUSTED_MODULES = {
    "_loss",
    "sklearn._loss._loss",
    "sklearn._loss.link",
    "sklearn._loss.loss",
    "sklearn.ensemble._hist_gradient_boosting.binning",
    "sklearn.ensemble._hist_gradient_boosting.predictor",
    "sklearn.metrics._dist_metrics",
    "sklearn.neighbors._ball_tree",
    "sklearn.neighbors._kd_tree",
    "sklearn.neural_network._stochastic_optimizers",
    "sklearn.tree._tree",
}


def save_model(model: Model | SequenceModel, path: str) -> None:
    """Write a model file, whole or not at all."""
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        writer = _ModelWriter(archive)
        content = writer.encode(model)
        if writer.classifiers:
            archive.writestr(
                CLASSIFIERS, _dump_classifiers(writer.classifiers), zipfile.ZIP_DEFLATED, 1
            )
        version = FORMAT_VERSION if isinstance(model, SequenceModel) else 1
        manifest = {"format_version": version, "written_by": __version__, "content": content}
        archive.writestr(MANIFEST, json.dumps(manifest), zipfile.ZIP_DEFLATED)


def read_model(path: str) -> Model:
    """Read a model that takes features."""
    if isinstance(model := read_any_model(path), SequenceModel):
        raise InputError(f"{path} was trained on sequences: give it a FASTA file")
    return model


def read_sequence_model(path: str) -> SequenceModel:
    """Read a model that takes FASTA files."""
    if isinstance(model := read_any_model(path), Model):
        raise InputError(f"{path} was trained on features, not on a FASTA file: give it features")
    return model


def read_any_model(path: str) -> Model | SequenceModel:
    """Read a model file, and check it."""
    filesystem, inside = locate(rereadable(path))
    if not filesystem.isfile(inside):
        raise InputError(f"there is no file {path}. `hemdag train` writes a model")
    with filesystem.open(inside) as file:
        try:
            model = _read(path, file)
            if isinstance(model, SequenceModel):
                _require(model.is_valid())
            else:
                _check(model)
        except _Unreadable, MemoryError:
            raise
        # A fault in the JSON can surface as any error of the objects that are built from it.
        except Exception as error:
            cause = f" ({error})" if isinstance(error, InputError) else ""
            raise InputError(
                f"{path} is not a model, or it is damaged{cause}. `hemdag train` writes one"
            ) from error
    return model


class _Unreadable(InputError):
    """A model file that may be whole, but that this release does not load."""


def _read(path: str, file: IO[bytes]) -> Model | SequenceModel:
    with zipfile.ZipFile(file) as archive, archive.open(MANIFEST) as text:
        manifest = json.loads(text.read(LARGEST_JSON))
        if manifest["format_version"] > FORMAT_VERSION:
            raise _Unreadable(
                f"{path} has format version {manifest['format_version']}, and this release "
                f"reads up to {FORMAT_VERSION}. Upgrade hemdag-dist"
            )
        has_any = CLASSIFIERS in archive.namelist()
        classifiers = _load_classifiers(path, archive.read(CLASSIFIERS)) if has_any else []
        model = _ModelReader(archive, classifiers).decode(manifest["content"])
    if manifest["format_version"] == 2:  # it has only the combination with a prior
        return replace(model, evidence=EvidenceModel.create_unfitted(model.sources))
    return model


def _check(model: Model) -> None:
    """Raise unless the parts fit together, and can score a protein."""
    _require(isinstance(model, Model) and isinstance(model.chain, Chain))
    names = [*model.columns, *model.measured]
    _require(isinstance(model.columns, list) and all(isinstance(name, str) for name in names))
    features = model.chain(np.zeros((1, len(model.columns)), np.float32))
    if model.learner is None:
        return
    n_terms = model.learner.predict_proba(features).shape[1]
    if not hasattr(model.learner, "classes_"):  # the format does not require it
        model.learner.classes_ = np.arange(n_terms)
    assert model.dag is not None
    terms = np.array(model.terms)
    _require(terms.shape == (n_terms,) and np.isin(terms, range(len(model.dag))).all())


def _check_indices(part: object) -> None:
    """The kernels do not check bounds."""
    if isinstance(part, Forest):
        _require(part.is_valid())
    elif isinstance(part, ExtraTrees) and hasattr(part, "forest_"):
        _require(part.forest_.members.max() < part.labels_.shape[0])
    elif isinstance(part, NodeFeatures):
        _require(part.last.shape == part.forest.feature.shape and part.last.max() < len(part))
        _require(part.above.shape == (len(part),) and (part.above < np.arange(len(part))).all())


def _require(condition: object) -> None:
    if not condition:
        raise InputError("its parts do not fit together")


class _ModelWriter:
    """Turns a model into JSON, and puts its arrays in the archive and its classifiers aside."""

    def __init__(self, archive: zipfile.ZipFile) -> None:
        self.archive = archive
        self.classifiers: list[BaseEstimator] = []

    def encode(self, value: object) -> object:
        """Every JSON object has one key, which says what it stands for."""
        if value is None or isinstance(value, bool | int | float | str | np.generic):
            return value.item() if isinstance(value, np.generic) else value
        if isinstance(value, list | tuple):
            return list(map(self.encode, value))
        if isinstance(value, dict):
            return {"table": {key: self.encode(item) for key, item in value.items()}}
        if isinstance(value, np.ndarray):
            return {"texts": value.tolist()} if value.dtype == object else self._array(value)
        if isinstance(value, sparse.csr_array):
            return {"csr": self.encode([value.data, value.indices, value.indptr, value.shape])}
        if isinstance(value, Dag):
            return {"ontology": self.encode(value.to_arrays())}
        if isinstance(value, TrainingProteins):
            value = replace(value)  # without what it has cached
        if type(value) in _NAMES:
            return {_NAMES[type(value)]: self.encode(vars(value))}
        self.classifiers.append(value)
        return {"classifier": len(self.classifiers) - 1}

    def _array(self, array: np.ndarray) -> dict[str, str]:
        name = f"{len(self.archive.filelist)}.npy"
        with self.archive.open(name, "w", force_zip64=True) as member:
            np.save(member, array, allow_pickle=False)
        return {"array": name}


class _ModelReader:
    """Builds a model from its JSON."""

    def __init__(self, archive: zipfile.ZipFile, classifiers: list[BaseEstimator]) -> None:
        self.archive, self.classifiers = archive, classifiers

    def decode(self, value: Any) -> Any:
        if not isinstance(value, dict):
            return list(map(self.decode, value)) if isinstance(value, list) else value
        ((kind, content),) = value.items()
        match kind:
            case "table":
                return {key: self.decode(value) for key, value in content.items()}
            case "texts":
                return np.array(content, object)
            case "array":
                return np.load(io.BytesIO(self.archive.read(content)), allow_pickle=False)
            case "csr":
                *parts, shape = self.decode(content)
                matrix = sparse.csr_array(tuple(parts), tuple(shape))
                matrix.check_format()
                return matrix
            case "ontology":
                return Dag.from_arrays(self.decode(content))
            case "classifier":
                return self.classifiers[content]
        part: object = object.__new__(KINDS[kind])
        vars(part).update(self.decode(content))
        _check_indices(part)
        return part


def _dump_classifiers(classifiers: list[BaseEstimator]) -> bytes:
    """One classifier of each class is loaded back, so that no model is saved that will not load."""
    from skops.io import dumps

    for one in {type(classifier): classifier for classifier in classifiers}.values():
        try:
            _load_classifiers("the model", dumps([one]))
        except Exception as error:
            raise InputError(
                f"skops cannot store {type(one).__name__} with these settings. Leave out those "
                "that hold functions or transformers, such as scoring and categorical_features"
            ) from error
    return dumps(classifiers)


def _load_classifiers(path: str, content: bytes) -> list[BaseEstimator]:
    from skops.io import get_untrusted_types

    types = get_untrusted_types(data=content)
    if strange := [name for name in types if not _is_trusted(name)]:
        raise _Unreadable(
            f"{path} holds objects that no learner of this release uses ({examples(strange)}), so "
            "it was not loaded. Train the model again"
        )
    return load_skops(content, types)


def _is_trusted(name: str) -> bool:
    """Only the classes that these modules define: they also import other modules' functions."""
    module, _, attribute = name.rpartition(".")
    if module not in TRUSTED_MODULES:
        return False
    found = getattr(
        import_module("sklearn._loss._loss" if module == "_loss" else module), attribute, None
    )
    return isinstance(found, type) and found.__module__ == module
