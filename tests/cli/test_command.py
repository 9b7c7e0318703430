import json
import re
import shlex

import click
import pytest

from hemdag_dist.cli.main import COMMANDS, main
from tests.support import hemdag, refusal

PATHS = [*([name] for name in COMMANDS), *(["parts", one] for one in ("plan", "run", "finalise"))]


def command_at(path):
    command = main
    for name in path:
        command = command.get_command(click.Context(command), name)
    return command


@pytest.mark.parametrize("path", PATHS, ids=" ".join)
def test_help_opens_with_an_example_and_groups_every_flag(path):
    text = hemdag(*path, "--help").stdout
    _, example, *_ = text.split("\n\n")
    assert example.startswith(f"Example:\n  hemdag {' '.join(path)}")
    ungrouped = re.findall(r"^  (-[\w, -]+?)  ", text.partition("\nOptions:\n")[2], re.M)
    assert ungrouped == ["-h, --help"], "add the others to FLAG_GROUPS in cli/command.py"
    for option in command_at(path).params:
        assert not isinstance(option, click.Option) or option.opts[-1] in text


@pytest.mark.parametrize("path", PATHS, ids=" ".join)
def test_the_examples_parse(path):
    for line in re.findall(r"^  hemdag (.*)", hemdag(*path, "--help").stdout, re.M):
        words = shlex.split(line, comments=True)
        depth = 1 + (words[0] == "parts")
        assert command_at(words[:depth]).make_context("example", words[depth:]).params is not None


@pytest.mark.parametrize(
    ("arguments", "kind", "cause"),
    [
        (["inspect", "absent.tsv", "--json"], "input", "absent.tsv does not exist"),
        (["correct", "--json"], "usage", "Missing"),
        (["check", "a.tsv", "--json", "--bogus"], "usage", "--bogus"),
        (["check", "a.tsv", "--threads", "many", "--json"], "usage", "--threads"),
        (["bogus", "--json"], "usage", "bogus"),
        (["--json", "check"], "usage", "--json"),
        (["parts", "run", "absent.zarr", "0", "--json"], "input", "has no plan"),
    ],
)
def test_an_error_is_json_too(arguments, kind, cause):
    result = hemdag(*arguments, status=2)
    error = json.loads(result.stdout)
    assert error["kind"] == kind
    assert cause in error["error"]
    assert error["error"] in result.stderr


def test_without_json_an_error_leaves_stdout_empty():
    assert hemdag("inspect", "absent.tsv", status=2).stdout == ""


@pytest.mark.parametrize(
    ("flag", "number"),
    [
        ("--memory", "1e400"),
        ("--memory", "1e400GB"),
        ("--weight", "nan"),
        ("--max-unknown", "nan"),
        ("--tau", "1e400"),
        ("--top", "9" * 30),
        ("--threads", "9" * 30),
    ],
)
def test_a_number_out_of_all_range_is_refused(tmp_path, go, flat, flag, number):
    out = tmp_path / "out.tsv"
    assert flag in refusal("correct", flat, "--ontology", go, "-o", out, flag, number)


@pytest.mark.parametrize("path", PATHS, ids=" ".join)
def test_no_single_valued_option_may_be_repeated(path):
    for option in command_at(path).params:
        if isinstance(option, click.Option) and not (option.multiple or option.is_flag):
            first, last = option.opts[0], option.opts[-1]
            assert f"{last} takes one value" in refusal(*path, first, "a", f"{last}=b")


def test_a_list_option_and_a_switch_may_be_repeated(go, flat):
    flags = ("--namespace", "MF", "--namespace", "CC", "--force", "--force")
    assert hemdag("convert", flat, "--ontology", go, *flags, "-o", "-").stdout


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("report FLAT --slim x.html -o x.html --force", "is the input"),
        (
            "combine a=x.html FLAT --workers 1 --performance-report ./x.html -o o.tsv",
            "is the input",
        ),
        ("correct FLAT --cluster x.html --to tsv -o x.html --force", "is the input"),
        ("correct FLAT --workers 1 --performance-report x.html -o o.tsv", "x.html exists"),
        ("report FLAT --workers 1 --performance-report o.html -o o.html", "are both o.html"),
    ],
)
def test_an_output_replaces_no_other_file(tmp_path, monkeypatch, go, flat, arguments, cause):
    monkeypatch.chdir(tmp_path)
    (path := tmp_path / "x.html").write_text("Dask Performance Report")
    words = [flat if word == "FLAT" else word for word in arguments.split()]
    assert cause in refusal(*words, "--ontology", go)
    assert path.read_text() == "Dask Performance Report"
