"""`auth: {type: old-auth}`."""

from collections.abc import Generator

import httpx
from attrs import frozen
from levada.contract import Auth, Context
from levada.hooks import hookimpl
from levada.options import option
from levada.secrets import Secret


@frozen
class OldAuthAuth(Auth):
    """A token in the Authorization header, after a word of the API's choosing."""

    token: Secret = option(help="The token.")
    scheme: str = option("Token", help="The word before it.")

    def flow(
        self, context: Context, request: httpx.Request
    ) -> Generator[httpx.Request, httpx.Response, None]:
        # To log in first: `response = yield login`, then `context.conceal` the token that it gives.
        request.headers["Authorization"] = f"{self.scheme} {self.token.reveal()}"
        yield request


@hookimpl
def levada_auths() -> dict[str, type[Auth]]:
    return {"old-auth": OldAuthAuth}
