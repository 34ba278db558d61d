import httpx
from levada_devkit.conformance import AuthSuite, Options

from levada_old_auth.auth import OldAuthAuth


class TestOldAuthAuth(AuthSuite):
    component = OldAuthAuth

    def options(self) -> Options:
        return {"token": self.secret}

    def accepts(self, request: httpx.Request) -> bool:
        return f"Token {self.secret}" in request.headers.get_list("Authorization")
