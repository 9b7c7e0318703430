"""The login and the query of an input's URL appear in nothing that a command writes."""

import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

from hemdag_dist.errors import without_secrets
from tests.support import hemdag
from tests.toy import BIND, CAT, OBO, PROT, TOO_NEW, write

SECRET = "s3cr3t"
FILES = {
    "go.obo": OBO,
    "a.tsv": f"P1\t{PROT}\t0.9\nP2\t{CAT}\t0.8\nP2\t{BIND}\t0.4\n",
    "b.tsv": f"P1\t{PROT}\t0.5\nP2\t{CAT}\t0.6\n",
    "known.tsv": f"P1\t{PROT}\nP2\t{CAT}\nP2\t{BIND}\nP9\t{TOO_NEW}\n",
    "taxa.tsv": "P1\t562\nP2\t3133091\n",
    "genomes.tsv": "a\t3133091\n",
    "slim.txt": f"{CAT}\n",
    "ia.tsv": f"{CAT}\t1.5\n{PROT}\t0.5\n",
    "genome.gff3": "c\tx\tCDS\t1\t9\t.\t+\t0\tID=P1\n",
}


class QuietHandler(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def port(tmp_path_factory):
    directory = tmp_path_factory.mktemp("served")
    for name, text in FILES.items():
        write(directory, name, text)
    with HTTPServer(("127.0.0.1", 0), partial(QuietHandler, directory=directory)) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server.server_port
        server.shutdown()


@pytest.mark.parametrize(
    "command",
    [
        "correct a.tsv --taxon-map taxa.tsv --slim slim.txt --min-score 0.3 -o out.gaf",
        "correct a.tsv --gff genome.gff3 --min-score 0.3 -o out.gff3",
        "correct a.tsv --known known.tsv --exclude-terms slim.txt -o out.zarr",
        "correct a.tsv --extra-columns sources,ia --ia ia.tsv -o out.parquet",
        "correct a.tsv --each --taxon-map genomes.tsv -o {folder}_{name}.tsv --summary out.tsv",
        "convert known.tsv --annotations -o out.zarr",
        "combine a.tsv b.tsv --extra-columns sources -o out.tsv",
        "evaluate a.tsv b.tsv --truth known.tsv --ia ia.tsv --curves out.tsv --per-term out.csv",
        "explain a.tsv P1 --known known.tsv",
        "inspect a.tsv",
    ],
)
def test_no_output_holds_a_secret(tmp_path, monkeypatch, port, command):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    words = command.split() + ["--ontology", "go.obo"] * (not command.startswith("inspect"))
    url = f"http://user:{SECRET}@127.0.0.1:{port}/{{}}?token={SECRET}"
    result = hemdag(*(url.format(word) if word in FILES else word for word in words), "--json")
    assert SECRET not in result.stdout + result.stderr
    for path in tmp_path.rglob("*"):
        assert SECRET not in path.name
        assert path.is_dir() or SECRET.encode() not in path.read_bytes()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("https://me:p@ss@host/a.tsv?key=1&b=2", "https://host/a.tsv"),
        ("https://host/a.tsv?TOKEN is empty", "https://host/a.tsv is empty"),
        ("https://host/a.tsv#access_token=1: line 2", "https://host/a.tsv: line 2"),
        ("s3://bucket/part?.tsv", "s3://bucket/part?.tsv"),
    ],
)
def test_secrets_are_removed_from_text(text, expected):
    assert without_secrets(text) == expected
