"""Tree-induced features: EFI and EEFI (Pliakos and Vens)."""

from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np
from scipy import sparse

from hemdag_dist.blocks import SERIAL, Plan, Tasks
from hemdag_dist.kernels.trees import label_variances, nearest_kept, paths
from hemdag_dist.learning.estimator import (
    COUNT,
    FLAG,
    NOT_NEGATIVE,
    SEED,
    Examples,
    Features,
    Labels,
    MatrixLike,
    RandomState,
    Rule,
    Transformer,
    as_features,
    as_labels,
    as_seed,
    filled,
    one_above_another,
    one_of,
    side_by_side,
)
from hemdag_dist.learning.ridge import squared_distances
from hemdag_dist.learning.scaling import Scaler
from hemdag_dist.learning.trees import N_TREES, Forest, TreeSettings, as_csr, grow_forest
from hemdag_dist.learning.validation import hold_out, micro_average_precision


@dataclass(frozen=True)
class NodeFeatures:
    """A column for each node that is kept, which holds its weight for the proteins that pass it."""

    forest: Forest
    last: np.ndarray  # for each node, the lowest column on the path to it, or -1
    above: np.ndarray  # for each column, the next one up, or -1
    weights: np.ndarray

    @classmethod
    def of(cls, forest: Forest, kept: np.ndarray, weights: np.ndarray) -> NodeFeatures:
        """The features of the nodes whose numbers are in `kept`, ascending."""
        column, last = np.full((2, len(forest.feature)), -1, np.int32)
        column[kept] = np.arange(len(kept))
        above = np.full(len(kept), -1, np.int32)
        nearest_kept(forest.nodes, column, last, above)
        return cls(forest, last, above, weights.astype(np.float32))

    def __call__(self, X: Features, skipped: np.ndarray | None = None) -> sparse.csr_array:
        """`skipped` (n_proteins × n_trees) marks trees that give a protein no features."""
        ends = self.last[self.forest.leaves(X)]
        if skipped is not None:
            ends[skipped] = -1
        indptr, indices = paths(ends, self.above)
        indptr = indptr.astype(np.int32) if len(indices) < 2**31 else indptr
        return sparse.csr_array((self.weights[indices], indices, indptr), (len(ends), len(self)))

    def __len__(self) -> int:
        return len(self.weights)


def distinct_nodes(forest: Forest, max_share: float) -> np.ndarray:
    """The nodes that hold at most `max_share` of their parent's proteins, a root being its own.

    On sparse features most splits peel off a few proteins, and the rest repeat their parent
    thousands of times over. Without these repeats a path is of logarithmic length.
    """
    sizes = forest.stop - forest.start
    inner, parent_sizes = np.flatnonzero(forest.feature >= 0), sizes.copy()
    parent_sizes[forest.child[inner]] = parent_sizes[forest.child[inner] + 1] = sizes[inner]
    kept = np.flatnonzero(sizes <= max_share * parent_sizes)
    return kept if len(kept) else forest.roots


def relative_variances(forest: Forest, nodes: np.ndarray, labels: Labels) -> np.ndarray:
    """The variance of the label vectors in each node, in units of that of all proteins."""
    ranges = forest.start[nodes], forest.stop[nodes]
    variances = label_variances(*ranges, forest.members, as_csr(labels), labels.shape[1])
    frequencies = labels.sum(axis=0, dtype=np.float64) / labels.shape[0]
    return variances / (frequencies @ (1 - frequencies) or 1)


LEAF_SIZES = (1, 3, 5, 10, 30, 50, 100)
MAX_SHARE = 0.9  # of its parent's proteins; a fuller node only repeats the parent
IN_BAG = 0.5
MOST_JUDGED = 1000  # held-out proteins by which a leaf size is chosen


@dataclass(eq=False, repr=False)
class EFI(Transformer):
    """Tree-induced features: each node of a forest is a feature of the proteins that pass it.

    The forest is of extremely randomized trees from features to label vectors (Pliakos and Vens).

    Parameters
    ----------
    n_trees : int, default=100
        At most 100,000.
    leaf_size : int or "auto", default="auto"
        The fewest training proteins in a leaf. "auto" takes the size whose forest best predicts
        held-out training proteins.
    weighting : {"variance", "size", "none"}, default="variance"
        A node's weight: exp(-its label variance / the root's), 1 / ln(1 + its proteins), or 1.
    joint : bool, default=False
        Append the original features.
    out_of_bag : bool, default=False
        Grow each tree on half the proteins. `fit_transform` then describes a protein only by the
        trees that never saw its labels.
    random_state : int, RandomState or None, default=0
        The seed. None gives another result each time.

    Attributes
    ----------
    leaf_size_ : int
        The size that was used.
    n_features_out : int
    n_features_in_ : int

    Examples
    --------
    >>> import numpy as np
    >>> import hemdag_dist as hd
    >>> X = np.random.default_rng(0).normal(size=(200, 5))
    >>> Y = X[:, :3] > 0.5
    >>> from sklearn.pipeline import make_pipeline
    >>> model = make_pipeline(hd.EFI(n_trees=10, leaf_size=10), hd.Ridge()).fit(X, Y)
    >>> model.predict_proba(X[:4]).shape
    (4, 3)
    """

    n_trees: int = 100
    leaf_size: int | str = "auto"
    weighting: str = "variance"
    joint: bool = False
    out_of_bag: bool = False
    random_state: RandomState = 0

    rules: ClassVar[dict[str, Rule]] = {
        "n_trees": N_TREES,
        "leaf_size": COUNT.or_else("auto"),
        "weighting": one_of("variance", "size", "none"),
        "joint": FLAG,
        "out_of_bag": FLAG,
        "random_state": SEED,
    }

    def fit(self, X: MatrixLike, y: MatrixLike | None, *, tasks: Tasks = SERIAL) -> Self:
        """Grow the forest.

        Parameters
        ----------
        X : array or sparse matrix of shape (n_proteins, n_features)
            NaN is a missing value, and counts as its column's mean.
        y : array or sparse matrix of shape (n_proteins, n_terms), or array of shape (n_proteins,)
            1 where the protein has the term, and else 0. Or one class for each protein.
        tasks : Tasks, optional
            What runs the parts of the work. By default they run here, in turn.

        Returns
        -------
        self
        """
        self.check()
        features = as_features(self, X, reset=True)
        return self.learn(Examples(features, as_labels(y, features.shape[0])), tasks)

    def fit_transform(
        self, X: MatrixLike, y: MatrixLike | None = None, **options: Tasks
    ) -> sparse.csr_array:
        """Grow the forest, and induce the features of the training proteins.

        Parameters
        ----------
        X, y, **options
            As in `fit`.

        Returns
        -------
        sparse matrix of shape (n_proteins, n_features_out)
        """
        features = as_features(self.fit(X, y, **options), X)
        return self.induce(features, np.arange(features.shape[0]))

    def transform(self, X: MatrixLike) -> sparse.csr_array:
        """Induce the features of proteins that were not in the training set.

        Parameters
        ----------
        X : array or sparse matrix of shape (n_proteins, n_features)

        Returns
        -------
        sparse matrix of shape (n_proteins, n_features_out)
        """
        features = as_features(self, X)
        return self.induce(features, np.full(features.shape[0], -1))

    def learn(self, examples: Examples, tasks: Tasks) -> Self:
        """`fit`, for data that have been checked."""
        self.n_features_in_ = examples.X.shape[1]
        is_given = self.leaf_size != "auto"
        self.leaf_size_ = int(self.leaf_size) if is_given else self._best_leaf_size(examples, tasks)
        forest = self._grow(examples, self.leaf_size_, tasks)
        kept = distinct_nodes(forest, MAX_SHARE)
        self.nodes_ = NodeFeatures.of(forest, kept, self._weights(forest, kept, examples))
        self.in_bag_ = _in_bag(forest, examples.X.shape[0]) if self.out_of_bag else None
        return self

    def induce(self, X: Features, seen: np.ndarray) -> sparse.csr_array:
        """The new features. `seen` holds each protein's row in the training set, or -1."""
        original = [filled(X, self.nodes_.forest.means)] if self.joint else []
        return side_by_side([*self._induced(X, seen), *original])

    @property
    def n_features_out(self) -> int:
        return len(self.nodes_) + self.joint * self.n_features_in_

    @property
    def _n_features_out(self) -> int:
        return self.n_features_out

    def _induced(self, X: Features, seen: np.ndarray) -> list[sparse.csr_array]:
        if self.in_bag_ is None:
            return [self.nodes_(X)]
        skipped = self.in_bag_[seen] & (seen >= 0)[:, None]
        induced = self.nodes_(X, skipped)
        # Scaled up, a protein's features have the same expectation as if it were new.
        factors = self.n_trees / np.maximum(self.n_trees - skipped.sum(axis=1), 1)
        induced.data *= np.repeat(factors.astype(np.float32), np.diff(induced.indptr))
        return [induced]

    def _grow(self, examples: Examples, leaf_size: int, tasks: Tasks) -> Forest:
        share = IN_BAG if self.out_of_bag else 1.0
        settings = TreeSettings(self.n_trees, leaf_size, None, share, as_seed(self.random_state))
        return grow_forest(examples.X, examples.labels, settings, tasks)

    def _best_leaf_size(self, examples: Examples, tasks: Tasks) -> int:
        if examples.X.shape[0] < 2:
            return 1
        training, held = hold_out(examples, as_seed(self.random_state))
        drawn = np.random.default_rng(as_seed(self.random_state)).permutation(held.X.shape[0])
        held = held.take(drawn[:MOST_JUDGED])

        def quality(leaf_size: int) -> float:
            scores = self._grow(training, leaf_size, tasks).votes(held.X, training.labels)
            return micro_average_precision(held.labels, scores)

        return max(LEAF_SIZES, key=quality)

    def _weights(self, forest: Forest, kept: np.ndarray, examples: Examples) -> np.ndarray:
        if self.weighting == "variance":
            return np.exp(-relative_variances(forest, kept, examples.labels))
        sizes = (forest.stop - forest.start)[kept]
        return 1 / np.log1p(sizes) if self.weighting == "size" else np.ones(len(kept))


def _in_bag(forest: Forest, n_proteins: int) -> np.ndarray:
    """Whether each tree was grown on each protein: n_proteins × n_trees."""
    n_trees = len(forest.roots)
    in_bag = np.zeros((n_proteins, n_trees), np.bool_)
    in_bag[forest.members.reshape(n_trees, -1).T, np.arange(n_trees)] = True
    return in_bag


TERMS_TRIED = 100  # at a split of the clustering tree
STRIP = 256  # proteins whose distances are held at once


@dataclass(eq=False, repr=False)
class EEFI(EFI):
    """`EFI`, and the nodes of one clustering tree on the label vectors as further features.

    `fit_transform` gives each protein its own clusters; `transform`, which has no labels, gives it
    the mean of its nearest training proteins.

    Parameters
    ----------
    n_trees, leaf_size, weighting, joint, out_of_bag, random_state
        As for `EFI`.
    omega : float, default=0.3
        The weight of the clusters.
    n_neighbors : int, default=50
        The training proteins that stand in for a new protein.

    Attributes
    ----------
    clusters_ : sparse matrix of shape (n_proteins, n_clusters)
    leaf_size_ : int
        The size that was used.
    n_features_out : int
    n_features_in_ : int

    Examples
    --------
    >>> import numpy as np
    >>> import hemdag_dist as hd
    >>> X = np.random.default_rng(0).normal(size=(200, 5))
    >>> Y = X[:, :3] > 0.5
    >>> eefi = hd.EEFI(n_trees=10, leaf_size=10).fit(X, Y)
    >>> eefi.transform(X[:4]).shape == (4, eefi.n_features_out)
    True
    """

    omega: float = 0.3
    n_neighbors: int = 50

    rules: ClassVar[dict[str, Rule]] = EFI.rules | {"omega": NOT_NEGATIVE, "n_neighbors": COUNT}

    def learn(self, examples: Examples, tasks: Tasks) -> Self:
        super().learn(examples, tasks)
        seed = as_seed(self.random_state)
        self.clusters_ = _clusters(examples.labels, seed)
        self.scaler_ = Scaler.of(examples.X, "standard")
        # Among equally near proteins the first win, so they must not come in the file's order.
        self.order_ = np.random.default_rng(seed).permutation(examples.X.shape[0])
        self.training_ = self.scaler_(examples.X[self.order_])
        return self

    @property
    def n_features_out(self) -> int:
        return super().n_features_out + self.clusters_.shape[1]

    def _induced(self, X: Features, seen: np.ndarray) -> list[sparse.csr_array]:
        strips = (slice(rows.start, rows.stop) for rows in Plan(len(seen), STRIP))
        sources = one_above_another([self._sources(X[rows], seen[rows]) for rows in strips])
        clusters = (sources @ self.clusters_).sorted_indices() * np.float32(self.omega)
        return [*super()._induced(X, seen), clusters]

    def _sources(self, X: Features, seen: np.ndarray) -> sparse.csr_array:
        """The share that each training protein has in each protein's clusters."""
        n_nearest = min(self.n_neighbors, len(self.order_))
        sources = np.repeat(seen[:, None], n_nearest, axis=1)
        if (is_new := seen < 0).any():
            distances = squared_distances(self.scaler_(X[np.flatnonzero(is_new)]), self.training_)
            nearest = np.argsort(distances.round(3), axis=1, kind="stable")[:, :n_nearest]
            sources[is_new] = self.order_[nearest]
        cells = np.repeat(np.arange(len(seen)), n_nearest), sources.ravel()
        counts = np.ones(sources.size, np.float32), cells
        return sparse.csr_array(counts, (len(seen), len(self.order_))) / np.float32(n_nearest)


def _clusters(labels: Labels, seed: int) -> sparse.csr_array:
    """Each protein's nodes in a tree on the labels, grown until equal label vectors are left."""
    settings = TreeSettings(1, 1, min(TERMS_TRIED / labels.shape[1], 1), 1.0, seed)
    tree = grow_forest(labels, labels, settings, SERIAL)
    kept = distinct_nodes(tree, MAX_SHARE)
    return NodeFeatures.of(tree, kept, np.ones(len(kept)))(labels)
