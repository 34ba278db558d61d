import io
import os
import socket
import uuid
from functools import cache
from pathlib import Path

import pytest

from tests.servers import shared
from tests.storage.relay import Relay
from tests.storage.servers import AZURITE, AZURITE_HINT, PROVIDERS, serving

PAGE_SIZE = 3


@pytest.fixture(autouse=True)
def loopback_only(monkeypatch, tmp_path):
    """No SDK finds this machine's credentials, or gets to ask a metadata service for some."""
    for name in list(os.environ):
        if name.startswith(("AWS_", "AZURE_", "GOOGLE_", "STORAGE_EMULATOR")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("NO_GCE_CHECK", "true")
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "CLOUDSDK_CONFIG"):
        monkeypatch.setenv(name, str(tmp_path / name.lower()))
    resolve = socket.getaddrinfo

    def resolve_loopback(host, *arguments, **options):
        if host != "127.0.0.1":
            pytest.fail(f"a client tried to reach {host}")
        return resolve(host, *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", resolve_loopback)


@pytest.fixture(scope="session")
def server():
    """Starts each server when it is first needed."""

    @cache
    def start(scheme):
        if scheme == "az" and not AZURITE.exists():
            (pytest.fail if os.environ.get("LEVADA_REQUIRE_SERVERS") else pytest.skip)(AZURITE_HINT)
        provider = PROVIDERS[scheme]
        port = shared(serving, provider, PAGE_SIZE)
        return port, provider(f"http://127.0.0.1:{port}{provider.path}")

    return start


class Store:
    """A test's own folder in a bucket. Levada goes through `relay`; the test goes direct."""

    def __init__(self, bare, relay):
        self.bare, self.relay, self.scheme = bare, relay, bare.scheme
        self.folder = f"{uuid.uuid4().hex[:8]}/"
        self.endpoint = f"http://127.0.0.1:{relay.server_port}{bare.path}"
        self.options = {"endpoint": self.endpoint, "retries": 1, **bare.credentials}

    def url(self, name):
        return f"{self.scheme}://lake/{self.folder}{name}"

    def put(self, name, data):
        data = data.encode() if isinstance(data, str) else data
        return self.bare.put(self.folder + name, io.BytesIO(data)).strip('"')

    def get(self, name):
        self.bare.get(self.folder + name, file := io.BytesIO())
        return file.getvalue()

    def names(self):
        return [key.removeprefix(self.folder) for key in self.bare.keys(self.folder)]

    def step(self, name, **options):
        return {"path": self.url(name), "storage": self.options, **options}

    def job(self, text, name="t.csv", format="csv", **options):
        """Writes these CSV records."""
        source = Path(f"{uuid.uuid4().hex}.csv").absolute()
        source.write_text(text)
        target = {"write": format, **self.step(name, **options)}
        return {"name": "export", "steps": [{"read": "csv", "path": str(source)}, target]}

    def reading(self, name, format="csv", **options):
        source = {"read": format, **self.step(name, **options)}
        return {"name": "import", "steps": [source, {"write": "csv", "path": "got.csv"}]}


@pytest.fixture(params=PROVIDERS)
def store(request, server):
    port, bare = server(request.param)
    with Relay(port) as relay:
        yield Store(bare, relay)
        relay.shutdown()
