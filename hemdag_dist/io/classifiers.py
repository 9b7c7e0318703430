"""Loading the classifiers of a model file, with a migration of trees from before scikit-learn 1.10.

That release added categorical splits to `Tree`: a constructor argument, and fields of each node.
"""

import io
import json
import warnings
import zipfile
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import InconsistentVersionWarning

SCHEMA = "schema.json"  # skops' description of the objects
LEGACY_TREE_ARGUMENT_COUNT = 3
_CATEGORICAL_ATTRIBUTES = (
    "categorical_features",
    "is_categorical_",
    "_categorical_encoder",
    "_preprocessor",
    "_categorical_counts",
)


def load_skops(content: bytes, trusted_types: list[str]) -> list[BaseEstimator]:
    """The classifiers in a skops archive, whichever release of scikit-learn fitted them."""
    from skops.io import loads

    with warnings.catch_warnings():
        # A frozen model of every named classifier is tested, and each model is tried when read.
        warnings.simplefilter("ignore", InconsistentVersionWarning)
        classifiers: list[BaseEstimator] = loads(_unwrap_legacy_trees(content), trusted_types)
    for classifier in classifiers:
        trees = getattr(classifier, "estimators_", [classifier])
        if isinstance(getattr(trees[0], "tree_", None), dict):
            for estimator in (classifier, *trees):
                vars(estimator).update(dict.fromkeys(_CATEGORICAL_ATTRIBUTES))
            for estimator in trees:
                _rebuild_tree(estimator)
    return classifiers


def _unwrap_legacy_trees(content: bytes) -> bytes:
    """The archive with each legacy `Tree` replaced by its state, a dict that skops can load."""
    legacy_tree_count = 0

    def unwrap_node(node: dict[str, Any]) -> dict[str, Any]:
        nonlocal legacy_tree_count
        is_tree = node.get("__loader__") == "TreeNode"
        if is_tree and len(node["__reduce__"]["args"]["content"]) == LEGACY_TREE_ARGUMENT_COUNT:
            legacy_tree_count += 1
            return node["content"]
        return node

    with zipfile.ZipFile(io.BytesIO(content)) as source:
        schema = json.loads(source.read(SCHEMA), object_hook=unwrap_node)
        if not legacy_tree_count:
            return content
        with zipfile.ZipFile(output := io.BytesIO(), "w") as target:
            for name in source.namelist():
                target.writestr(name, json.dumps(schema) if name == SCHEMA else source.read(name))
    return output.getvalue()


def _rebuild_tree(estimator: BaseEstimator) -> None:
    """Replace the state in `estimator.tree_` by a `Tree` whose splits are all numeric."""
    from sklearn.tree._tree import NODE_DTYPE, TREE_LEAF, Tree

    state, feature_count = estimator.tree_, estimator.n_features_in_
    nodes = np.zeros(len(state["nodes"]), NODE_DTYPE)
    for field in state["nodes"].dtype.names:
        nodes[field] = state["nodes"][field]
    nodes["split_kind"] = np.where(nodes["left_child"] == TREE_LEAF, -1, 0)
    class_counts = np.atleast_1d(estimator.n_classes_).astype(np.intp)
    category_counts = np.full(feature_count, -1, np.intp)
    estimator.tree_ = Tree(feature_count, class_counts, estimator.n_outputs_, category_counts)
    estimator.tree_.__setstate__(state | {"nodes": nodes})
