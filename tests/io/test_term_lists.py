"""Lists of terms: a typing error is refused, and an id of another release is not."""

import pytest

from hemdag_dist.errors import InputError
from hemdag_dist.io.ontologies import read_ontology
from hemdag_dist.io.term_lists import find_terms, read_term_list
from tests.support import DATA, refusal
from tests.toy import BIND, CAT, GONE, TOO_NEW, write


def read_terms(directory, ontology_path, text):
    dag = read_ontology(str(ontology_path))
    return set(dag.terms[read_term_list(str(write(directory, "terms", text)), dag)])


@pytest.mark.parametrize("flag", ["--exclude-terms", "--slim"])
def test_the_commands_name_a_mistyped_id(tmp_path, go, flat, flag):
    terms = write(tmp_path, "terms", (DATA / "cases" / "mistyped_terms.txt").read_text() + BIND)
    message = refusal("correct", flat, "--ontology", go, flag, terms, "-o", tmp_path / "out.tsv")
    assert "'GO:00163011'" in message


def test_terms_of_interest_name_a_mistyped_id(tmp_path, go, flat):
    terms = write(tmp_path, "terms", f"{BIND}\nGO:00163011\n")
    options = "--truth", write(tmp_path, "truth", f"P1\t{BIND}\n"), "--terms-of-interest", terms
    assert "'GO:00163011'" in refusal("evaluate", flat, "--ontology", go, *options)


@pytest.mark.parametrize("template", ["{}\n{}\n", "{1}\n{0}\n", "{}, {}\n", "{}\ta\n{}\tb c\n"])
@pytest.mark.parametrize("entry", ["GO:000382", "GO0003824", "G0:0003824", "0003824", "GO:OOO3824"])
def test_a_mistyped_id_is_refused_in_any_position(tmp_path, go, template, entry):
    with pytest.raises(InputError, match=f"no term '{entry}"):
        read_terms(tmp_path, go, template.format(BIND, entry))


@pytest.mark.parametrize("text", ["binding\ncatalytic activty\n", "catalytic activty\nbinding\n"])
def test_a_mistyped_name_is_refused(tmp_path, go, text):
    with pytest.raises(InputError, match="no term 'catalytic activty'"):
        read_terms(tmp_path, go, text)


def test_a_mistyped_id_in_memory_is_refused(go):
    with pytest.raises(InputError, match="no term 'GO:123'"):
        find_terms([BIND, "GO:123"], read_ontology(str(go)), "exclude_terms")


@pytest.mark.parametrize(
    "text",
    [
        f"{BIND}\n{TOO_NEW}\n{GONE}\n{CAT}\n",
        f"Exported in 2024\n{TOO_NEW}\ta new term\n{BIND}\tbinding\n{CAT}\tcatalytic activity\n",
        "GO term\nbinding\nCatalytic Activity\n",
    ],
)
def test_titles_and_ids_of_other_releases_are_accepted(tmp_path, go, text):
    assert read_terms(tmp_path, go, text) == {BIND, CAT}
