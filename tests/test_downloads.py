"""Every request goes to a server of our own on loopback."""

import hashlib
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import fakes
import kagglehub
import pytest
from kagglesdk import kaggle_env

from vestige.core.errors import InputError
from vestige.datamodules import CIFAR10, BrainTumor
from vestige.datamodules.datasets import cifar
from vestige.datamodules.readers.sources import download


@pytest.fixture
def server(monkeypatch, empty_cache):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            httpd.requests += 1
            self.send_response(200 if httpd.content else 404)
            self.send_header("Content-Length", str(len(httpd.content)))
            self.end_headers()
            self.wfile.write(httpd.content)

        do_POST = do_GET

        def log_message(self, *args):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as httpd:
        httpd.content, httpd.requests = b"", 0
        url = f"http://127.0.0.1:{httpd.server_port}"
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(cifar, "URL", url + "/")
        monkeypatch.setattr(
            kaggle_env, "_env_to_endpoint", dict.fromkeys(kaggle_env.KaggleEnv, url)
        )
        threading.Thread(target=httpd.serve_forever, args=[0.01], daemon=True).start()
        yield httpd
        httpd.shutdown()


def test_a_download_is_checked_shown_and_made_once(server, tmp_path, monkeypatch, capsys):
    server.content = fakes.write(tmp_path / "a.tgz", fakes.cifar()).read_bytes()
    with pytest.raises(InputError, match="checksum is wrong"):
        _ = CIFAR10().records
    monkeypatch.setattr(CIFAR10, "checksum", "md5:" + hashlib.md5(server.content).hexdigest())
    assert len(CIFAR10().records) == len(CIFAR10().records) == 120
    assert server.requests == 2
    assert "100%" in capsys.readouterr().err


def test_a_kaggle_download_is_made_once(server, tmp_path):
    files = fakes.pictures("{s}/{c}/{i}.jpg", ("Training", "Testing"))
    server.content = fakes.write(tmp_path / "a.zip", files).read_bytes()
    assert len(BrainTumor().records) == len(BrainTumor().records) == 72
    assert server.requests == 1


def test_a_mounted_kaggle_dataset_is_read_in_place(tmp_path, monkeypatch, empty_cache):
    files = fakes.pictures("{s}/{c}/{i}.jpg", ("Training", "Testing"))
    mount = fakes.write(tmp_path / "mount", files)
    monkeypatch.setattr(kagglehub, "dataset_download", lambda *args, **options: str(mount))
    assert BrainTumor().sources() == [mount]
    assert len(BrainTumor().records) == 72


def test_a_sign_in_page_is_not_kept(server, empty_cache):
    url, page = cifar.URL + "a.zip", b"\xef\xbb\xbf\r\n<!DOCTYPE html><title>Sign in</title>"
    server.content = page
    with pytest.raises(InputError, match=r"web page.*--data\.root"):
        download(url, folder="faces")
    assert list((empty_cache / "downloads/faces").iterdir()) == []
    (empty_cache / "downloads/faces/a.zip").write_bytes(page)
    server.content = b"PK"
    assert download(url, folder="faces").read_bytes() == b"PK"


@pytest.mark.parametrize("name", ["cifar10", "brain_tumor"])
def test_a_failed_download_says_what_to_fetch_and_where_to_put_it(server, name, empty_cache):
    with pytest.raises(InputError, match=r"Could not download http.*--data\.root") as error:
        _ = {"cifar10": CIFAR10, "brain_tumor": BrainTumor}[name]().records
    assert str(empty_cache / "downloads") in str(error.value)
