import gzip
import hashlib
import io
import tarfile
import threading
import traceback
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from kgdb.errors import InputError
from kgdb.sources import download, load
from kgdb.sources.loader_file import read_loader
from kgdb.utils import progress

FILES = {"train.txt": b"a\tr\tb\nb\tr\tc\n", "test.txt": b"a\tr\tc\n"}


def create_tar(files):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as tar:
        for name, content in files.items():
            entry = tarfile.TarInfo(f"./set/{name}")
            entry.size = len(content)
            tar.addfile(entry, io.BytesIO(content))
    return buffer.getvalue()


def create_zip(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


class FileRequestHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        if (body := self.server.files.get(self.path)) is None:
            self.send_error(404)
            return
        self.send_response(200)
        self.send_header("Content-Length", str(len(body) + self.server.missing_bytes))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        """Suppress the request log."""


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setenv("KGDB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.delenv("KGDB_DATA", raising=False)
    with HTTPServer(("127.0.0.1", 0), FileRequestHandler) as server:
        server.files, server.requests, server.missing_bytes = {}, [], 0
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


@pytest.fixture
def loader_path(server, tmp_path):
    path = tmp_path / "set.toml"
    path.write_text(
        "".join(
            f'[[triples]]\npath = "set/{name}"\nsplit = "{name[:-4]}"\nmember = "{name}"\n'
            f'url = "{server.url}/set"\nsha256 = "{hashlib.sha256(content).hexdigest()}"\n'
            for name, content in FILES.items()
        )
    )
    return path


def list_cached_files(tmp_path):
    return [path for path in (tmp_path / "cache").rglob("*") if path.is_file()]


@pytest.mark.parametrize("create_archive", [create_tar, create_zip])
def test_archive_is_downloaded_once_with_progress(server, loader_path, create_archive):
    server.files["/set"] = archive = create_archive(FILES)
    events = []
    with progress.use_listener(events.append):
        assert load(loader_path).statistics.splits == {"train": 2, "test": 1}
    download = events[0]
    assert (download.done, download.total, download.finished) == (len(archive), len(archive), True)
    assert len(load(loader_path).triples) == 3
    assert server.requests == ["/set"]


def test_corrupt_cache_entry_is_downloaded_again(server, loader_path, tmp_path):
    server.files["/set"] = create_tar(FILES)
    load(loader_path)
    list_cached_files(tmp_path)[0].write_text("x\ty\tz\n")
    assert load(loader_path).entities == ["a", "b", "c"]


@pytest.mark.parametrize(
    ("body", "missing_bytes", "message"),
    [
        (None, 0, "HTTP 404.*KGDB_DATA"),
        (create_tar(FILES), 50, "Cannot download"),
        (create_tar(FILES)[:-60], 0, "damaged gzip"),
        (b"<html>Sign in</html>", 0, "not a valid tar or zip"),
        (create_tar({"train.txt": FILES["train.txt"]}), 0, "0 files called test.txt"),
        (create_tar(FILES | {"test.txt": b"a\tr\tz\n"}), 0, "test.txt from .* checksum"),
    ],
    ids=["missing", "interrupted", "truncated", "web page", "no member", "changed"],
)
def test_failed_download_leaves_cache_empty(
    server, loader_path, tmp_path, body, missing_bytes, message
):
    server.files["/set"], server.missing_bytes = body, missing_bytes
    with pytest.raises(InputError, match=message):
        load(loader_path)
    assert list_cached_files(tmp_path) == []


def test_download_is_verified_by_line_count(server, loader_path, tmp_path):
    loader_path.write_text(f'[[triples]]\npath = "a.txt"\nurl = "{server.url}/a.gz"\nlines = 2')
    server.files["/a.gz"] = gzip.compress(FILES["test.txt"])
    with pytest.raises(InputError, match="1 lines, not 2"):
        load(loader_path)
    server.files["/a.gz"] = gzip.compress(FILES["train.txt"])
    assert len(load(loader_path).triples) == 2


def test_failed_label_download_only_emits_note(server, loader_path):
    labels = f'[[labels]]\npath = "names.txt"\nof = "entity"\nurl = "{server.url}/names"'
    loader_path.write_text(loader_path.read_text() + labels)
    server.files["/set"] = create_tar(FILES)
    events = []
    with progress.use_listener(events.append):
        assert load(loader_path).entity_labels == {}
    assert "without entity labels" in events[-1].text


def test_kgdb_data_directory_replaces_downloads(server, loader_path, tmp_path, monkeypatch):
    directory = tmp_path / "data" / "set"
    monkeypatch.setenv("KGDB_DATA", str(directory.parent))
    with pytest.raises(InputError, match="not a directory"):
        load(loader_path)
    directory.mkdir(parents=True)
    (directory / "train.txt.gz").write_bytes(gzip.compress(FILES["train.txt"]))
    (directory / "test.txt").write_bytes(FILES["test.txt"])
    assert len(load(loader_path).triples) == 3
    assert server.requests == []


@pytest.mark.parametrize(
    "body",
    [None, b"<html>", create_tar({}), create_tar(dict.fromkeys(FILES, b"x"))],
    ids=["absent", "html", "empty", "wrong"],
)
def test_url_credentials_are_redacted(server, loader_path, body):
    secret = "hunter" + "2"
    url = server.url.replace("//", f"//me:{secret}@") + f"/set?access={secret}"
    loader_path.write_text(loader_path.read_text().replace(f"{server.url}/set", url))
    server.files[f"/set?access={secret}"], events = body, []
    with progress.use_listener(events.append), pytest.raises(InputError, match="/set") as raised:
        load(loader_path)
    assert server.requests
    assert secret not in repr(
        [traceback.format_exception(raised.value), events, read_loader(loader_path)]
    )


@pytest.mark.parametrize("create_archive", [create_tar, create_zip])
def test_size_limit_applies_to_downloads_and_members(
    server, loader_path, tmp_path, monkeypatch, create_archive
):
    monkeypatch.setattr(download, "MAX_DECOMPRESSED_BYTES", 2000)
    server.files["/set"] = create_archive(FILES | {"train.txt": b"a" * 3000})
    with pytest.raises(InputError, match="more than the limit"):
        load(loader_path)
    assert list_cached_files(tmp_path) == []
