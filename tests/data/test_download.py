"""Downloading and reading published data sets, against a local mock server."""

import errno
import gzip
import hashlib
import io
import json
import shutil
import threading
import zipfile
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pandas as pd
import pytest
import requests

from recutils.data import (
    DataUnavailableError,
    amazon,
    catalog,
    download,
    fetch,
    glove_path,
    load_dataset,
    movielens,
)

ML_1M_FILES = {
    "ml-1m/ratings.dat": b"1::10::5::978300760\n2::10::3::978302109\n",
    "ml-1m/movies.dat": b'10::Caf\xe9: "2001" (1995)::Comedy|Drama\n',
    "ml-1m/users.dat": b"1::F::25::10::48067\n2::M::56::16::70072\n",
}
REVIEWS = [
    {"reviewerID": "007", "asin": "1", "overall": 2, "reviewText": "new", "unixReviewTime": 9},
    {"reviewerID": "007", "asin": "1", "overall": 5.0, "reviewText": "old", "unixReviewTime": 1},
    {"reviewerID": "007", "asin": "2", "overall": 4.0, "reviewText": "new", "unixReviewTime": 9},
    {"reviewerID": "NA", "asin": "1", "overall": 3.0, "unixReviewTime": 5, "style": {"a": "b"}},
]
TOYS = "amazon-2018/Toys"


def compress_records(records):
    return gzip.compress("\n".join(map(json.dumps, records)).encode())


def build_zip(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


class MockHandler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        if self.server.fault == "connect timeout":
            self.server.finished.wait()
        self.send_response(404 if self.server.fault == "404" else 200)
        self.send_header("Content-Length", str(len(self.server.body)))
        self.end_headers()

    def do_GET(self):
        self.server.requests.append(self.path)
        self.do_HEAD()
        body = self.server.body
        self.wfile.write(
            body[: len(body) // 2] if self.server.fault in ("partial", "read timeout") else body
        )
        if self.server.fault == "read timeout":
            self.server.finished.wait()

    def log_message(self, *_):
        pass


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Mock every publisher's server, with empty data and cache directories."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), MockHandler)
    server.body, server.fault, server.requests = compress_records(REVIEWS), None, []
    server.finished = threading.Event()
    server.handle_error = lambda *_: None  # raised when a client disconnects
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    root = f"http://127.0.0.1:{server.server_port}/"

    def get_mock_url(url):
        return root + url.rpartition("/")[2]

    for edition, url in amazon.URL_TEMPLATES.items():
        monkeypatch.setitem(amazon.URL_TEMPLATES, edition, get_mock_url(url))
    for name, source in movielens.SOURCES.items():
        monkeypatch.setitem(movielens.SOURCES, name, replace(source, url=get_mock_url(source.url)))
    glove = catalog.GLOVE_MIRROR
    monkeypatch.setattr(catalog, "GLOVE_MIRROR", replace(glove, url=get_mock_url(glove.url)))
    monkeypatch.setenv("RECUTILS_DATA", str(tmp_path / "data"))
    monkeypatch.setenv("RECUTILS_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    yield server
    server.finished.set()
    server.shutdown()
    server.server_close()


def list_files(directory):
    return sorted(
        path.relative_to(directory).as_posix() for path in directory.rglob("*") if path.is_file()
    )


def serve_ml_1m(server, files):
    server.body = build_zip(files)
    md5 = hashlib.md5(server.body).hexdigest()
    movielens.SOURCES["ml-1m"] = replace(movielens.SOURCES["ml-1m"], md5=md5)


def test_load_dataset_downloads_amazon_once_and_deduplicates(server):
    data = load_dataset(TOYS)
    assert data.ratings.iloc[:, :4].to_numpy().tolist() == [
        ["007", "1", 2.0, "new"],
        ["007", "2", 4.0, "new"],
        ["NA", "1", 3.0, ""],
    ]
    report = data.report
    assert (report.repeated_pairs, report.repeated_texts, report.empty_texts) == (1, 2, 1)
    assert len(load_dataset(TOYS, keep_duplicates=True).ratings) == 4
    assert server.requests == ["/Toys_5.json.gz"]


def test_amazon_2023_uses_parent_asin_and_milliseconds(server):
    review = {"user_id": "u", "asin": "red", "parent_asin": "cap", "rating": 4.0, "text": "好"}
    server.body = compress_records([review | {"timestamp": 1588687728923}])
    row = load_dataset("amazon-2023/Hats").ratings.iloc[0].tolist()
    assert row == ["u", "cap", 4.0, "好", pd.Timestamp("2020-05-05 14:08:48.923")]


def test_amazon_reader_replaces_lone_surrogate(server):
    review = {"reviewerID": "u", "asin": "a", "overall": 4.0, "reviewText": "cut \ud83d"}
    server.body = compress_records([review | {"unixReviewTime": 1588687728}])
    assert load_dataset(TOYS).ratings["text"].tolist() == ["cut ?"]


def test_load_dataset_reads_ml_1m_and_ignores_path_traversal(server, tmp_path):
    serve_ml_1m(server, ML_1M_FILES | {"../x": b"", "../../x": b"", "ml-1m/../../../x": b""})
    data = load_dataset("ml-1m")
    assert data.ratings.iloc[0].tolist() == [1, 10, 5.0, pd.Timestamp("2000-12-31 22:12:40")]
    assert data.items.loc[10].tolist() == ['Café: "2001" (1995)', 1995, "Comedy|Drama"]
    assert data.users.loc[2].tolist() == [56, "M", "16"]
    assert list_files(tmp_path) == sorted(f"cache/{name}" for name in ML_1M_FILES)


def test_fetch_rejects_zip_with_wrong_hash_or_missing_member(server, tmp_path):
    server.body = build_zip(ML_1M_FILES)
    with pytest.raises(DataUnavailableError, match="MD5"):
        fetch("ml-1m")
    with pytest.raises(DataUnavailableError, match=r"has no ml-100k/u\.data"):
        fetch("ml-100k")
    server.body = build_zip(dict.fromkeys(movielens.SOURCES["ml-100k"].files, b"other data"))
    with pytest.raises(DataUnavailableError, match="SHA-256"):
        fetch("ml-100k")
    assert list_files(tmp_path) == []


@pytest.mark.parametrize(
    "fault",
    [
        "404",
        "partial",
        "connect timeout",
        "read timeout",
        "HTML",
        "truncated",
        "empty",
        "certificate",
        "disk full",
    ],
)
def test_failed_fetch_reports_url_leaves_no_files_and_can_be_retried(
    server, tmp_path, monkeypatch, fault
):
    def build_failing_mock(error):
        def raise_error(*_, **__):
            raise error

        return raise_error

    valid_body = server.body
    server.fault = fault
    bodies = {"HTML": b"<html>Sign in</html>", "truncated": valid_body[:-20], "empty": b""}
    server.body = bodies.get(fault, valid_body)
    with monkeypatch.context() as patch:
        if fault == "connect timeout":
            patch.setattr(download, "CONNECT_TIMEOUT_SECONDS", 0.2)
        if fault == "read timeout":
            patch.setattr(download, "READ_TIMEOUT_SECONDS", 0.2)
        if fault == "certificate":
            patch.setattr(
                requests.Session,
                "send",
                build_failing_mock(requests.exceptions.SSLError("expired")),
            )
        if fault == "disk full":
            patch.setattr(
                requests.Response, "iter_content", build_failing_mock(OSError(errno.ENOSPC, "full"))
            )
        with pytest.raises(DataUnavailableError) as exception_info:
            fetch(TOYS)
    assert amazon.build_source(TOYS).url in str(exception_info.value)
    assert str(tmp_path / "data" / "amazon" / "Toys_5.json.gz") in str(exception_info.value)
    assert list_files(tmp_path) == []
    server.fault, server.body = None, valid_body
    assert len(load_dataset(TOYS).ratings) == 3


def test_data_directory_has_precedence_and_is_verified_and_read_only(
    server, tmp_path, monkeypatch, caplog
):
    content = gzip.decompress(server.body)
    monkeypatch.setitem(amazon.HASHES, TOYS, hashlib.sha256(content).hexdigest())
    local_path = tmp_path / "data" / "amazon" / "Toys_5.json.gz"
    local_path.parent.mkdir(parents=True)
    local_path.write_bytes(
        gzip.compress(content, compresslevel=1)
    )  # recompressed, and with the same SHA-256
    assert len(load_dataset(TOYS).ratings) == 3 and server.requests == []

    local_path.write_bytes(other := compress_records(REVIEWS[:1]))
    assert len(load_dataset(TOYS).ratings) == 3 and len(server.requests) == 1
    assert "corrupt copy" in caplog.text and local_path.read_bytes() == other


def test_load_dataset_reads_local_files_without_writable_cache(server, tmp_path):
    fetch(TOYS)
    shutil.move(tmp_path / "cache", tmp_path / "data")
    (tmp_path / "cache").touch()  # a file, so nothing can be written below it
    assert len(load_dataset(TOYS).ratings) == 3


@pytest.mark.parametrize("name", [TOYS, "ml-100k", "glove"])
def test_fetch_without_download_sends_no_request(server, name):
    with pytest.raises(DataUnavailableError, match=r"Download http://127\.0\.0\.1"):
        fetch(name, download=False)
    assert server.requests == []


def test_fetch_prints_nothing_for_short_download(server, capsys):
    fetch(TOYS)
    assert capsys.readouterr() == ("", "")


def test_fetch_reports_invalid_line_number(server):
    server.body = compress_records([*REVIEWS[:2], REVIEWS[2] | {"overall": "five"}])
    with pytest.raises(DataUnavailableError, match=r"line 3: .*overall"):
        fetch(TOYS)


def test_fetch_validates_glove_vector_count(server):
    server.body = gzip.compress(b"2 2\nthe 0.1 0.2\n")
    with pytest.raises(DataUnavailableError, match="2 vectors"):
        fetch("glove")
    server.body = gzip.compress(b"2 2\nthe 0.1 0.2\nof 0.3 0.4\n")
    assert glove_path().read_bytes() == server.body


@pytest.mark.parametrize("name", ["ml-100K", "amazon-2018", "amazon-2018/../x", "no.csv", ""])
def test_unknown_dataset_name_is_rejected_without_request(server, name):
    for call in (load_dataset, fetch):
        with pytest.raises(ValueError, match=r"one of the data sets|needs a category"):
            call(name)
    assert server.requests == []
