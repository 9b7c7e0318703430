"""Where an input may come from, and what is said when it cannot be read."""

import base64
import bz2
import gzip
import io
import lzma
import os
import sys
import tarfile
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer

import fsspec
import numpy as np
import pytest
from click.testing import CliRunner

from hemdag_dist.cli.main import main
from hemdag_dist.errors import InputError
from hemdag_dist.io import source
from hemdag_dist.io.source import Source, expand
from tests.support import DATA, hemdag, refusal
from tests.toy import BIND, LONG, OBO, SCORES, converted, read_long, write

PACKERS = {"gz": gzip.compress, "bz2": bz2.compress, "xz": lzma.compress}


def piped(content, *arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), content, catch_exceptions=False)


@pytest.mark.parametrize("pack", [bytes, *PACKERS.values()])
def test_scores_come_from_standard_input(tmp_path, go, pack):
    out, scratch = tmp_path / "out.tsv", tmp_path / "scratch"
    scratch.mkdir()
    piped(pack(LONG.encode()), "convert", "-", "--ontology", go, "-o", out, "--scratch", scratch)
    assert read_long(out) == SCORES
    assert not list(scratch.iterdir())


def test_a_zip_in_a_pipe_is_told_from_numpys_by_its_members(tmp_path):
    with zipfile.ZipFile(archive := io.BytesIO(), "w") as members:
        for number, line in enumerate(LONG.splitlines()):
            members.writestr(f"{number}.tsv", line)
    piped(archive.getvalue(), "convert", "-", "--merge", "-o", tmp_path / "zip.tsv")
    assert read_long(tmp_path / "zip.tsv") == SCORES
    np.savez(arrays := io.BytesIO(), scores=[[0.5]], protein=["P1"], term=[BIND])
    assert piped(arrays.getvalue(), "convert", "-", "-o", "-").stdout == f"P1\t{BIND}\t0.5\n"


@pytest.mark.parametrize("row", [f"{{}}\t{BIND}\t7\n", "P1\t{}\t0.5\n"])
@pytest.mark.parametrize("word", ["xy", "x "])
def test_an_error_cuts_a_huge_id_short(tmp_path, go, row, word):
    scores = write(tmp_path, "s.tsv", row.format(word * 5000))
    assert len(refusal("check", scores, "--ontology", go)) < 1000


@pytest.mark.parametrize("name", ["table.rds", "with_function.RData"])
def test_rs_files_are_known_without_their_names(name):
    pytest.importorskip("rdata")
    path = DATA / "cases" / name
    assert piped(path.read_bytes(), "inspect", "-").stdout == hemdag("inspect", path).stdout


def test_any_one_input_may_be_standard_input(tmp_path, go, flat):
    assert piped(OBO, "check", flat, "--ontology", "-").exit_code == 1
    judged = piped(f"P1\t{BIND}\n", "evaluate", flat, "--ontology", go, "--truth", "-")
    assert "Fmax" in judged.stdout
    assert "standard input is empty" in piped("", "check", "-", "--ontology", go).stderr
    assert "only one input" in refusal("evaluate", "-", "--truth", "-", "--ontology", go)
    assert "must be a file" in refusal(
        "parts", "plan", 2, "convert", "-", "-o", tmp_path / "a.zarr"
    )


def test_a_store_made_from_a_pipe_is_the_store_made_from_the_file(tmp_path, go, flat):
    hemdag("convert", flat, "--ontology", go, "-o", tmp_path / "file.zarr")
    piped(LONG, "convert", "-", "--ontology", go, "-o", tmp_path / "pipe.zarr")
    roots = {(tmp_path / name / "zarr.json").read_text() for name in ("file.zarr", "pipe.zarr")}
    assert len(roots) == 1


def test_named_pipes_and_process_substitution(tmp_path):
    os.mkfifo(fifo := tmp_path / "fifo")
    threading.Thread(target=fifo.write_text, args=[LONG], daemon=True).start()
    reading, writing = os.pipe()
    os.write(writing, OBO.encode())
    os.close(writing)
    assert converted(tmp_path, fifo, "--ontology", f"/dev/fd/{reading}") == SCORES
    os.close(reading)


@pytest.fixture
def server(monkeypatch):
    """Its `files` are served by path, whatever the query; `requests` notes what was asked."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            served.requests.append((self.path, self.headers["Authorization"]))
            content = served.files.get(self.path.partition("?")[0])
            if content is None:
                return self.send_error(404)
            self.send_response(200)
            self.send_header("Content-Length", len(content) + 9 * ("cut" in self.path))
            self.end_headers()
            return self.wfile.write(content)

        def log_message(self, *_):
            pass

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Handler) as served:
        served.files, served.requests = {}, []
        served.url = f"http://127.0.0.1:{served.server_port}"
        threading.Thread(target=served.serve_forever, args=[0.01], daemon=True).start()
        yield served
        served.shutdown()


def test_a_url_is_fetched_once_with_its_query_and_login(tmp_path, server, monkeypatch):
    monkeypatch.setitem(sys.modules, "aiohttp", None)
    server.files = {"/a.tsv.gz": gzip.compress(LONG.encode()), "/go": OBO.encode()}
    scores = f"{server.url}/a.tsv.gz?key=a%2Fb&x=[1]"
    go = server.url.replace("//", "//me:pw@") + "/go"
    assert converted(tmp_path, scores, "--ontology", go) == SCORES
    login = "Basic " + base64.b64encode(b"me:pw").decode()
    assert server.requests == [("/go", login), ("/a.tsv.gz?key=a%2Fb&x=[1]", None)]
    server.files["/a.tsv.gz"] = f"P9\t{BIND}\t1\n".encode()
    assert converted(tmp_path, scores) == {("P9", BIND): 1}


def test_a_failed_download_is_named_without_its_query(server):
    server.files = {"/cut.tsv": LONG.encode()}
    assert "cut off 9 bytes" in refusal("inspect", f"{server.url}/cut.tsv")
    message = refusal("inspect", f"{server.url}/absent.tsv?key=secret")
    assert "404" in message
    assert "secret" not in message


def test_a_web_page_or_a_store_is_not_taken_for_a_file(server):
    server.files = {"/blob/a.tsv": f"<!DOCTYPE html>\n<td>{LONG}".encode()}
    assert "is a web page" in refusal("inspect", f"{server.url}/blob/a.tsv")
    assert "end its URL with /" in refusal("inspect", f"{server.url}/store")


def test_a_tar_archive_is_named(tmp_path):
    with tarfile.open(tmp_path / "a.tgz", "w:gz") as archive:
        archive.add(write(tmp_path, "a.tsv", LONG), "a.tsv")
    assert "tar archive" in refusal("inspect", tmp_path / "a.tgz")


@pytest.mark.parametrize("url", ["s3://bucket/a.tsv", "http://127.0.0.1/a.zarr"])
def test_a_missing_library_is_named_by_its_extra(url, monkeypatch):
    def absent(_):
        raise ImportError

    monkeypatch.setattr(fsspec, "url_to_fs", absent)
    assert f"pip install '.[{url.partition(':')[0]}]" in refusal("inspect", url)


def zipped(members):
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        for name, text in members.items():
            archive.writestr(name, text)
    return content.getvalue()


def test_a_zip_s_table_of_contents_is_read_once(tmp_path, monkeypatch):
    opened, real = [], zipfile.ZipFile
    path = write(tmp_path, "a.zip", zipped({f"{n:02}": f"line {n}" for n in range(20)}))
    monkeypatch.setattr(zipfile, "ZipFile", lambda file: opened.append(file) or real(file))
    assert [one.head for one in expand([str(path)])] == [[(1, f"line {n}")] for n in range(20)]
    assert len(opened) == 1
    monkeypatch.undo()
    path.write_bytes(zipped({"new.gz": gzip.compress(b"changed")}))
    assert Source(str(path)).head == [(1, "changed")]


@pytest.mark.parametrize(("field", "value", "cause"), [(8, 1, "encrypted"), (10, 9, "Deflate64")])
def test_a_zip_that_cannot_be_unpacked(tmp_path, field, value, cause):
    content = bytearray(zipped({"a.tsv": LONG}))
    content[content.index(b"PK\x01\x02") + field] = value
    assert cause in refusal("inspect", write(tmp_path, "a.zip", bytes(content)))


@pytest.mark.parametrize("ending", PACKERS)
def test_an_archive_that_is_cut_off_or_damaged(tmp_path, go, ending):
    whole = PACKERS[ending]("".join(f"P{n}\t{BIND}\t0.5\n" for n in range(9000)).encode())
    for content in (whole[:12], whole[:-5], whole[:-60] + bytes(30) + whole[-30:]):
        path = write(tmp_path, f"a.tsv.{ending}", content)
        assert "truncated or damaged" in refusal("check", path, "--ontology", go)


def test_json_and_toml_have_limits(tmp_path, monkeypatch):
    deep = "[" * 100_000
    assert "too deeply" in refusal("inspect", write(tmp_path, "a", '{"graphs": ' + deep))
    with pytest.raises(InputError, match="too deeply"):
        Source(str(write(tmp_path, "a.toml", f"a = {deep}"))).toml()
    monkeypatch.setattr(source, "LARGEST_JSON", 2**20)
    bomb = write(tmp_path, "b.gz", gzip.compress(b'{"graphs": ' + b" " * 2**21))
    assert "limit of 1 MiB" in refusal("inspect", bomb)


def test_force_does_not_replace_a_pipe(tmp_path, flat):
    os.mkfifo(fifo := tmp_path / "out.tsv")
    arguments = "-o", tmp_path / "new.tsv", "--dropped-ids", fifo, "--force"
    assert "a pipe" in refusal("convert", flat, *arguments)
    assert fifo.is_fifo()
