import json
from base64 import b64encode
from urllib.parse import parse_qs

import httpx
import jwt

from levada_devkit.conformance import AuthSuite
from tests.contrib.signatures import is_signed


class TestBasic(AuthSuite):
    component = "basic"

    def options(self):
        return {"username": "ann", "password": self.secret}

    def accepts(self, request):
        encoded = b64encode(f"ann:{self.secret}".encode()).decode()
        return request.headers["Authorization"] == f"Basic {encoded}"


class TestBearer(AuthSuite):
    component = "bearer"

    def options(self):
        return {"token": self.secret}

    def accepts(self, request):
        return request.headers["Authorization"] == f"Bearer {self.secret}"


class TestApiKeyInHeader(AuthSuite):
    component = "api_key"

    def options(self):
        return {"key": self.secret, "header": "X-Pass"}

    def accepts(self, request):
        return request.headers["X-Pass"] == self.secret


class TestApiKeyInQuery(AuthSuite):
    component = "api_key"

    def options(self):
        return {"key": self.secret, "param": "pass"}

    def accepts(self, request):
        return request.url.params["pass"] == self.secret


class TokenSuite(AuthSuite):
    def accepts(self, request):
        return request.headers["Authorization"] == f"Bearer {self.token}"


class TestLogin(TokenSuite):
    component = "login"

    def options(self):
        return {"url": f"{self.url}/login", "json": {"user": "ann", "password": self.secret}}

    def login(self, request):
        assert json.loads(request.content)["password"] == self.secret
        return httpx.Response(200, json={"token": self.new_token()})


class TestOAuth2(TokenSuite):
    component = "oauth2"

    def options(self):
        return {"token_url": f"{self.url}/token", "client_id": "c", "client_secret": self.secret}

    def login(self, request):
        assert parse_qs(request.content.decode())["client_secret"] == [self.secret]
        return httpx.Response(200, json={"access_token": self.new_token(), "expires_in": 3600})


class TestJwt(TokenSuite):
    component = "jwt"

    def options(self):
        return {"token_url": f"{self.url}/token", "algorithm": "HS256", "key": self.secret * 2}

    def login(self, request):
        assertion = parse_qs(request.content.decode())["assertion"][0]
        assert jwt.decode(assertion, self.secret * 2, ["HS256"], audience=str(request.url))["exp"]
        return httpx.Response(200, json={"access_token": self.new_token(), "expires_in": 3600})


class TestSigV4(AuthSuite):
    component = "sigv4"

    def options(self):
        keys = {"access_key": "dummy-id", "secret_key": "dummy-secret"}
        return keys | {"session_token": self.secret, "region": "eu-west-1"}

    def accepts(self, request):
        has_token = request.headers["X-Amz-Security-Token"] == self.secret
        return has_token and is_signed(request, "dummy-secret")
