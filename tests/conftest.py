import pytest

from tests import toy


@pytest.fixture
def go(tmp_path):
    return toy.write(tmp_path, "go.obo", toy.OBO)


@pytest.fixture
def flat(tmp_path):
    return toy.write(tmp_path, "flat.tsv", toy.LONG)
