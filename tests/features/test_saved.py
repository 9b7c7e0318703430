import json
import zipfile
from fractions import Fraction

import numpy as np
import pytest
from skops.io import dumps

from hemdag_dist.blocks import SERIAL
from hemdag_dist.errors import InputError
from hemdag_dist.features.chain import Chain, Model
from hemdag_dist.features.induction import EEFI
from hemdag_dist.features.pca import IncrementalPCA
from hemdag_dist.io.models import MANIFEST, read_model, save_model
from hemdag_dist.learning.catalog import ALL_TERMS, make_learner
from hemdag_dist.learning.estimator import Examples, as_labels
from hemdag_dist.learning.per_term import CLASSIFIERS
from hemdag_dist.ontology import build_dag
from tests.learning.cases import problem

FEW = {"n_estimators": 3}
QUICK = {"random-forest": FEW, "bagged-trees": FEW, "logitboost": {"max_iter": 3}}
QUICK |= {"gradient-boosting": {"max_iter": 3}, "blend": {"learners": ["ridge", "glm"]}}
X, Y = problem(n_proteins=40, n_features=40, n_terms=1)
SETTINGS = [
    ("knn", {"p": 1}),
    ("knn", {"algorithm": "ball_tree", "metric": "canberra"}),
    ("mlp", {"solver": "sgd"}),
    ("svm", {"class_weight": {"0": 1, "1": 4}}),
]


def model_of(learner, chain=Chain()):  # noqa: B008
    columns = [f"x{at}" for at in range(learner.n_features_in_ if learner else 40)]
    return Model(columns, [], chain, learner, build_dag([("root", "term")]), [1])


@pytest.mark.parametrize(
    ("name", "settings"),
    [*((name, QUICK.get(name, {})) for name in [*ALL_TERMS, *CLASSIFIERS]), *SETTINGS],
)
def test_every_learner_comes_back_the_same(name, settings, tmp_path):
    features = abs(X) if name == "neighbor-vote" else X[:, :2]
    learner = make_learner(name, settings).fit(features, Y)
    save_model(model_of(learner), str(tmp_path / "model"))
    again = read_model(str(tmp_path / "model")).learner
    np.testing.assert_array_equal(again.predict_proba(features), learner.predict_proba(features))


def test_a_chain_comes_back_the_same(tmp_path):
    chain = Chain(EEFI(4, 2, out_of_bag=True), IncrementalPCA())
    chain = chain.fitted(Examples(X, as_labels(Y, 40)), SERIAL)
    save_model(model_of(None, chain), str(tmp_path / "model"))
    np.testing.assert_allclose(read_model(str(tmp_path / "model")).chain(X), chain(X), atol=1e-6)


def test_newer_damaged_and_strange_files_are_refused(tmp_path):
    path = tmp_path / "model"
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr(MANIFEST, json.dumps({"format_version": 4}))
    with pytest.raises(InputError, match="Upgrade"):
        read_model(str(path))
    save_model(model_of(make_learner("extra-trees", {}).fit(X, Y)), str(path))
    content = bytearray(path.read_bytes())
    content[1000] ^= 1
    path.write_bytes(content)
    with pytest.raises(InputError, match="damaged"):
        read_model(str(path))
    with pytest.raises(InputError, match="cannot store Fraction"):
        save_model(Model([], [], Chain(), Fraction(1, 2)), str(tmp_path / "never"))
    assert list(tmp_path.iterdir()) == [path]
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr(MANIFEST, json.dumps({"format_version": 1}))
        archive.writestr("classifiers.skops", dumps([Fraction(1, 2)]))
    with pytest.raises(InputError, match=r"no learner of this release uses \(fractions"):
        read_model(str(path))


@pytest.mark.parametrize(
    "edit",
    [
        lambda text: text[:-20],
        lambda text: "[" * 10**5,
        lambda text: "[]",
        lambda text: '{"format_version": "1"}',
        lambda text: '{"format_version": 1, "content": 5}',
        lambda text: text.replace('"forest_"', '"forest"'),
        lambda text: text.replace('"terms": [1]', '"terms": [7]'),
        lambda text: text.replace('"x39"', "39"),
        lambda text: text.replace('"child": {"array": "2.npy"', '"child": {"array": "0.npy"'),
    ],
)
def test_a_model_with_broken_json_is_called_damaged(edit, tmp_path):
    save_model(model_of(make_learner("extra-trees", {"n_trees": 2}).fit(X, Y)), str(tmp_path / "a"))
    with zipfile.ZipFile(tmp_path / "a") as good, zipfile.ZipFile(tmp_path / "b", "w") as broken:
        for name in good.namelist():
            content = good.read(name)
            broken.writestr(name, edit(content.decode()) if name == MANIFEST else content)
    with pytest.raises(InputError, match="damaged"):
        read_model(str(tmp_path / "b"))


def test_a_model_whose_weights_are_not_numbers_is_refused(tmp_path):
    mlp = make_learner("multilabel-mlp", {"hidden": [2]}).fit(X, Y)
    mlp.networks_[0][0][:] = np.nan
    save_model(model_of(mlp), str(tmp_path / "model"))
    with pytest.raises(InputError, match="diverged"):
        read_model(str(tmp_path / "model"))
