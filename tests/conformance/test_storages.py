import ssl
import sys
import uuid
from contextlib import ExitStack
from urllib.parse import quote

import httpx
import pytest
import trustme

from levada_devkit.conformance import StorageSuite, serving
from tests.contrib import sftp_server


class TestFile(StorageSuite):
    component = "file"

    def url(self, name):
        return f"{self.folder.as_posix()}/{name}"


class TestStandardInput(StorageSuite):
    component, lists = "stdio", False

    @pytest.fixture(autouse=True)
    def _restored(self, monkeypatch):
        monkeypatch.setattr(sys, "stdin", None)
        with ExitStack() as self.files:
            yield

    def url(self, name):
        return "-"

    def put(self, name, content):
        (self.folder / "input").write_bytes(content)
        sys.stdin = self.files.enter_context((self.folder / "input").open())


@pytest.mark.usefixtures("web")
class TestHttp(StorageSuite):
    component, lists = "http", False

    def setup_method(self):
        self.files = {}

    def answer(self, request):
        if "X-Refuse" in request.headers:
            return httpx.Response(403, text=request.headers["Authorization"])
        return httpx.Response(200, content=self.files[request.url.path[1:]])

    def options(self):
        return {"headers": {"Authorization": self.secret}}

    def refusing(self):
        return {"headers": {"Authorization": self.secret, "X-Refuse": "yes"}}

    def url(self, name):
        return f"{self.address}/{quote(name)}"

    def put(self, name, content):
        self.files[name] = content


class TestHttps(TestHttp):
    component = "https"

    @pytest.fixture
    def web(self, tmp_path):
        authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        authority.issue_cert("127.0.0.1").configure_cert(tls)
        self.trusted = tmp_path / "authority.pem"
        authority.cert_pem.write_to_path(self.trusted)
        with serving(self.answer, tls) as running:
            self.address = running.url
            yield

    def options(self):
        return super().options() | {"verify": self.trusted}


class ObjectSuite(StorageSuite):
    @pytest.fixture(autouse=True)
    def _bucket(self, server):
        port, self.bare = server(self.component)
        self.endpoint, self.prefix = f"http://127.0.0.1:{port}{self.bare.path}", uuid.uuid4().hex

    def options(self):
        planted = {self.unchecked: self.secret} if self.unchecked else {}
        return {"endpoint": self.endpoint, **self.bare.credentials, **planted}

    def url(self, name):
        return f"{self.component}://lake/{self.prefix}/{name}"


class TestS3(ObjectSuite):
    component, unchecked = "s3", "secret_key"


class TestGcs(ObjectSuite):
    component, unchecked = "gs", None


class TestAzure(ObjectSuite):
    component, unchecked = "az", None


class TestSftp(StorageSuite):
    component = "sftp"

    @pytest.fixture(autouse=True)
    def _server(self, tmp_path):
        with sftp_server.serving(tmp_path / "served") as self.server:
            yield

    def options(self):
        self.server.password = self.secret
        return self.server.options

    def refusing(self):
        self.server.password = "another"
        return {}

    def url(self, name):
        return self.server.url(f"kit/{name}")
