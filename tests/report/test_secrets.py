"""No URL's login or query reaches the page."""

import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

from tests.evaluation.files import write_files, write_pairs
from tests.report.text_only import skip_figures  # noqa: F401
from tests.support import hemdag


class QuietHandler(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


@pytest.fixture
def address(tmp_path, monkeypatch):
    """The host and port of a loopback server of `tmp_path`."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), partial(QuietHandler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.parametrize("query", ["token=SECRET&part=a/SECRET.b", "SECRET"])
def test_the_page_shows_no_login_or_query(tmp_path, address, query):
    case = write_files(tmp_path, 20)
    terms = case.labels.columns
    write_pairs(tmp_path / "known.tsv", case.labels.iloc[:5, :2])
    (tmp_path / "terms.txt").write_text("\n".join(terms[-2:]))
    (tmp_path / "values.tsv").write_text("".join(f"{term}\t0.5\n" for term in terms))
    (tmp_path / "taxa.tsv").write_text("".join(f"{id_}\t9606\n" for id_ in case.labels.index))
    hemdag("evaluate", case.flat, *case.against, "--curves", tmp_path / "curves.tsv")

    def make_url(name):
        return f"http://SECRET:SECRET@{address}/{name}?{query}"

    options = {
        "--ontology": "go.obo",
        "--truth": "truth.tsv",
        "--known": "known.tsv",
        "--taxon-map": "taxa.tsv",
        "--min-score": "curves.tsv",
        **dict.fromkeys(["--slim", "--exclude-terms"], "terms.txt"),
        **dict.fromkeys(["--ia", "--threshold", "--term-weights"], "values.tsv"),
    }
    flags = [word for flag, name in options.items() for word in (flag, make_url(name))]
    hemdag("report", make_url("flat.tsv"), *flags, "--method", "isotprT", "-o", tmp_path / "r.html")
    page = (tmp_path / "r.html").read_text()
    assert f"the terms of http://{address}/terms.txt" in page
    assert "SECRET" not in page
