"""An S3 server on loopback, with made-up credentials and no way to any other."""

import io
import logging
import os
import socket
import threading
import uuid
from urllib.parse import unquote

import polars as pl
import pytest
from moto.core import DEFAULT_ACCOUNT_ID
from moto.s3.models import s3_backends
from moto.server import create_backend_app
from werkzeug.serving import make_server

from polars_outliers.io.buckets import connection
from tests.cli.conftest import run  # noqa: F401

SECRETS = {
    "AWS_ACCESS_KEY_ID": "made-up-key-id",
    "AWS_SECRET_ACCESS_KEY": "made-up-secret",
    "AWS_SESSION_TOKEN": "made-up-token",
}


class Server:
    """moto's S3, which can be told to refuse some requests, to die at one, or to misbehave."""

    def __init__(self):
        self._app = create_backend_app("s3")
        self._objects = s3_backends[DEFAULT_ACCOUNT_ID]["aws"]
        self.port, self.is_dead = 0, True

    def start(self):
        self.refuses = self.dies_at = lambda request: False
        self.answers = lambda request, environ: None  # Or a status, an error's code and headers.
        self.requests, self.signatures = [], []
        if self.is_dead:
            self._http = make_server("127.0.0.1", self.port, self._answer, threaded=True)
            self.port, self.is_dead = self._http.port, False
            self._thread = threading.Thread(target=self._http.serve_forever, args=[0.01])
            self._thread.start()
        self.bucket = uuid.uuid4().hex
        self._objects.create_bucket(self.bucket, "us-east-1")
        self.url = f"s3://{self.bucket}"

    def stop(self):
        self.is_dead = True
        self._http.shutdown()
        self._thread.join()

    def _answer(self, environ, respond):
        request = f"{environ['REQUEST_METHOD']} {unquote(environ['RAW_URI'])}"
        self.requests.append(request)
        self.signatures.append(environ.get("HTTP_AUTHORIZATION", ""))
        if self.is_dead or self.dies_at(request):
            self.stop()
            environ["werkzeug.socket"].shutdown(socket.SHUT_RDWR)
            raise ConnectionError
        refusal = ("403 Forbidden", "AccessDenied", {}) if self.refuses(request) else None
        if answer := refusal or self.answers(request, environ):
            status, code, headers = answer
            # Like Amazon's, the reply repeats what the request was signed with.
            echo = f"{environ['HTTP_AUTHORIZATION']} {environ.get('HTTP_X_AMZ_SECURITY_TOKEN')}"
            environ["wsgi.input"].read(int(environ.get("CONTENT_LENGTH") or 0))
            respond(status, [("Content-Type", "application/xml"), *headers.items()])
            return [f"<Error><Code>{code}</Code><Request>{echo}</Request></Error>".encode()]
        return self._app(environ, respond)

    def put(self, key, content):
        if isinstance(content, pl.DataFrame):
            content.write_parquet(buffer := io.BytesIO())
            content = buffer.getvalue()
        self._objects.put_object(self.bucket, key, content)

    def get(self, key):
        return self._objects.get_object(self.bucket, key).value

    def table(self, key):
        return pl.read_parquet(self.get(key))

    def names(self):
        return sorted(self._objects.get_bucket(self.bucket).keys)


@pytest.fixture(scope="session")
def server():
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = Server()
    yield server
    server.stop()


@pytest.fixture
def s3(server, monkeypatch):
    """A new, empty bucket."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    server.start()
    monkeypatch.setattr(connection, "_RETRY_SECONDS", 0.5)
    monkeypatch.setattr(connection, "_LISTING_ATTEMPTS", 1)
    settings = {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{server.port}",
        "AWS_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "NO_PROXY": "127.0.0.1",
        "no_proxy": "127.0.0.1",
    }
    for name, value in (settings | SECRETS).items():
        monkeypatch.setenv(name, value)
    return server
