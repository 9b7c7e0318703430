"""The baselines of CAFA: how common a term is, and a vote of a protein's neighbours."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from sklearn.utils import Tags

from hemdag_dist.blocks import Tasks
from hemdag_dist.errors import InputError
from hemdag_dist.learning.estimator import (
    Examples,
    Features,
    Learner,
    column_means,
    filled,
    to_dense,
)


@dataclass(eq=False, repr=False)
class Frequency(Learner):
    """A baseline that gives every protein each term's frequency among the training proteins.

    Attributes
    ----------
    frequencies_ : array of shape (n_terms,)
    classes_ : array of shape (n_terms,)
        The numbers of the columns of `y`, or its classes.
    n_features_in_ : int

    Examples
    --------
    >>> import hemdag_dist as hd
    >>> X, Y = [[0], [1], [2], [3]], [[1, 0], [1, 0], [1, 1], [0, 0]]
    >>> hd.Frequency().fit(X, Y).predict_proba([[9]]).tolist()
    [[0.75, 0.25]]
    """

    def _learn(self, examples: Examples, tasks: Tasks) -> None:
        self.frequencies_ = column_means(examples.labels)

    def _scores(self, X: Features) -> np.ndarray:
        return np.tile(self.frequencies_, (X.shape[0], 1))


@dataclass(eq=False, repr=False)
class NeighborVote(Learner):
    """A baseline: the share, by weight, of a protein's training neighbours that have the term.

    A column of `X` stands for a protein, and holds the weights of the links to it; on the bit
    scores of sequence hits this is DiamondScore. Column i is training protein i, as in a
    precomputed kernel, unless `fit` is given `own_columns`. A protein with no training neighbour
    scores 0.

    Attributes
    ----------
    columns_ : array of shape (n_voters,)
        The columns of `X` that stand for training proteins.
    labels_ : sparse matrix of shape (n_voters, n_terms)
    classes_ : array of shape (n_terms,)
        The numbers of the columns of `y`, or its classes.
    n_features_in_ : int

    Examples
    --------
    >>> import hemdag_dist as hd
    >>> links, Y = [[0, 1], [1, 0]], [[1, 0], [1, 1]]
    >>> hd.NeighborVote().fit(links, Y).predict_proba([[300, 100]]).tolist()
    [[1.0, 0.25]]
    """

    def check_shape(
        self, n_proteins: int, n_features: int, has_own_columns: bool, n_terms: int = 1
    ) -> None:
        if not has_own_columns:
            raise InputError(
                "a vote of neighbours needs features whose columns are training proteins: "
                "STRING links, or DIAMOND or BLAST hits, with no induction or PCA"
            )

    def _learn(self, examples: Examples, tasks: Tasks) -> None:
        n_proteins, n_columns = examples.X.shape
        columns = examples.own_columns
        if columns is None:
            columns = np.arange(n_proteins) if n_proteins == n_columns else np.full(n_proteins, -1)
        self.check_shape(n_proteins, n_columns, bool((columns >= 0).any()))
        voters = np.flatnonzero(columns >= 0)
        self.columns_, self.labels_ = columns[voters], examples.labels[voters]
        self._get_weights(examples.X)  # refuses negative weights before the model is saved

    def _scores(self, X: Features) -> np.ndarray:
        weights = self._get_weights(X)
        totals = weights.sum(axis=1)[:, None]
        return to_dense(weights @ self.labels_) / np.where(totals > 0, totals, 1)

    def _get_weights(self, X: Features) -> sparse.csr_array:
        links = sparse.csr_array(X[:, self.columns_])
        if (links.data < 0).any():
            raise InputError("Negative values in data: neighbor-vote needs weights of at least 0")
        return filled(links, np.zeros(len(self.columns_), np.float32))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = tags.input_tags.positive_only = True
        return tags
