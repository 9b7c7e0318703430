"""Classifiers that an earlier scikit-learn fitted."""

import pandas as pd
import pytest

from hemdag_dist.io.models import read_model, save_model
from hemdag_dist.learning.per_term import CLASSIFIERS
from tests.support import DATA, hemdag

FROZEN = DATA / "frozen" / "model-1-scikit-learn-1.9"


@pytest.mark.filterwarnings("error::sklearn.exceptions.InconsistentVersionWarning")
def test_a_blend_of_every_classifier_from_release_0_1_gives_its_scores(tmp_path):
    model = read_model(str(FROZEN / "blend.model"))
    assert {learner.classifier for learner in model.learner.learners} == set(CLASSIFIERS)
    save_model(model, str(tmp_path / "saved-again.model"))
    expected = pd.read_csv(FROZEN / "scores.tsv", sep="\t", header=None)
    for path in (FROZEN / "blend.model", tmp_path / "saved-again.model"):
        hemdag("predict", path, FROZEN / "features.tsv", "-o", tmp_path / "scores.tsv", "--force")
        scores = pd.read_csv(tmp_path / "scores.tsv", sep="\t", header=None)
        pd.testing.assert_frame_equal(scores, expected, atol=1e-6)
