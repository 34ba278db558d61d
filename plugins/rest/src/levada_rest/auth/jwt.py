"""Service accounts: a JWT that is signed anew for each sign-in."""

import time
import uuid
from contextlib import nullcontext, suppress
from typing import Any, Literal

import httpx
import msgspec
from attrs import define, frozen

from levada.contract import Auth, Context
from levada.errors import LevadaError
from levada.hooks import hookimpl
from levada.options import option
from levada.secrets import Secret, conceal
from levada_rest import replies
from levada_rest.auth.oauth2 import TRUSTED_SHARE, granted
from levada_rest.auth.tokens import Grant, Obtaining, TokenAuth, logging_in, login_url
from levada_rest.options import refuse
from levada_rest.template import Template
from levada_toolkit.json import encode
from levada_toolkit.values import Body, Pairs, Url

Algorithm = Literal[
    "RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA",
    "HS256", "HS384", "HS512",
]  # fmt: skip
_JWT_GRANT = "urn:ietf:params:oauth:grant-type:jwt-bearer"
_JWT_CLIENT = "urn:ietf:params:oauth:client-assertion-type:jwt-bearer"
_CLOCKS_AGREE_SECONDS = 3  # A Date header is cut to the second, and takes a while to arrive.


@define
class _Clock:
    """The time to sign with: this machine's, until a server that disagrees refuses it."""

    ahead: float = 0

    def corrected_by(self, context: Context, refusal: httpx.Response) -> bool:
        told = replies.clock_ahead(refusal)
        if told is None or abs(told.total_seconds() - self.ahead) <= _CLOCKS_AGREE_SECONDS:
            return False
        self.ahead = told.total_seconds()
        context.warn(f"{self.difference} Tokens are signed by the server's.")
        return True

    @property
    def difference(self) -> str:
        side = "behind" if self.ahead > 0 else "ahead of"
        return f"This machine's clock is {abs(self.ahead):,.0f} s {side} the server's."

    @property
    def advice(self) -> str:
        if self.ahead:
            return f"{self.difference} The server's time was refused too: check `key` and `claims`."
        now = time.strftime("%Y-%m-%d %H:%M:%S", time.gmtime())
        return f"Check `key`, `claims` and this machine's clock, which says {now} UTC."


@frozen
class Jwt(TokenAuth):
    """A signed JWT: exchanged for an access token (RFC 7523), or else sent as the bearer token."""

    key: Secret = option(help="A private key in PEM, a Google key file's JSON, or an HMAC secret.")
    algorithm: Algorithm = option("RS256", help="How to sign.")
    claims: Body | None = option(None, help="Such as `iss`, `sub` and `scope`; times are added.")
    token_url: Url | None = option(None, help="Where to exchange it; the default for `aud`.")
    key_id: str | None = option(None, help="The `kid` of its header.")
    params: Pairs | None = option(None, help="Further fields of the request to `token_url`.")
    lifetime_seconds: int = option(180, help="How long each JWT is valid.", minimum=1)

    def __attrs_post_init__(self) -> None:
        if self.claims and not isinstance(self.claims.value, dict):
            raise refuse("claims", "expected a block of names and values.")
        if self.claims and self.claims.value.keys() & {"iat", "exp"}:
            raise refuse("claims", "`iat` and `exp` are set at each signing: see lifetime_seconds.")
        if self.params and not self.token_url:
            raise refuse("params", "needs a `token_url` to go to.")

    def obtain(self, context: Context, request: httpx.Request, stale: Grant | None) -> Obtaining:
        clock, began = self._clock(context), time.time()
        if not self.token_url:
            expires = int(began) + self.lifetime_seconds * TRUSTED_SHARE
            return Grant(self._signed(clock, {}), expires=expires)
        url = login_url(self.token_url, request)
        response = yield from logging_in(self._exchange(url, clock))
        if response.status_code in (400, 401, 403) and clock.corrected_by(context, response):
            response = yield from logging_in(self._exchange(url, clock))
        if response.status_code in (400, 401, 403):
            failure = replies.failure(response, "the token endpoint answered")
            raise type(failure)(f"{failure} {clock.advice}")
        return granted(context, response, began)

    def refused(self, context: Context, response: httpx.Response, is_final: bool) -> None:
        if self.token_url:
            return
        clock = self._clock(context)
        if is_final:
            raise LevadaError(f"{replies.failure(response)} {clock.advice}")
        clock.corrected_by(context, response)

    def _clock(self, context: Context) -> _Clock:
        return context.shared(("rest.jwt", id(self)), lambda: nullcontext(_Clock()))

    def _exchange(self, url: str, clock: _Clock) -> httpx.Request:
        signed, params = self._signed(clock, {"aud": url}), self.params or Pairs()
        if params.get("grant_type") == ["client_credentials"]:
            form = {"client_assertion_type": _JWT_CLIENT, "client_assertion": signed}
        else:
            form = {"grant_type": _JWT_GRANT, "assertion": signed}
        return Template("POST", url, kind="form", body=[]).with_body_values(form | params).request()

    def _signed(self, clock: _Clock, defaults: dict[str, Any]) -> str:
        import jwt

        key, account = self._key()
        # A little early, as a server whose clock is a second behind would refuse the present.
        now = int(time.time() + clock.ahead) - min(self.lifetime_seconds // 20, 5)
        claims = defaults | {"iat": now, "exp": now + self.lifetime_seconds}
        claims |= {"iss": account["client_email"]} if "client_email" in account else {}
        claims |= {"jti": str(uuid.uuid4())} | (self.claims.value if self.claims else {})
        key_id = self.key_id or account.get("private_key_id")
        try:
            # Unlike `jwt.encode`, this takes a number as `iss`, and keeps a decimal's digits.
            signed = jwt.PyJWS().encode(
                encode(claims).encode(), key, self.algorithm, {"kid": key_id} if key_id else None
            )
        except (jwt.PyJWTError, ValueError, TypeError, AttributeError):
            raise LevadaError(
                f"`auth.key` cannot sign with {self.algorithm}. Give the text of an unencrypted "
                "private key, as by ${file:key.pem}, and the `algorithm` that it is for."
            ) from None
        conceal(signed)
        return signed

    def _key(self) -> tuple[str, dict[str, Any]]:
        """With the key file that held it, if any."""
        key, account = self.key.reveal(), dict[str, Any]()
        if self.algorithm.startswith("HS"):
            return key, account
        with suppress(msgspec.DecodeError):
            account = msgspec.json.decode(key, type=dict[str, Any])
        # A variable often holds a key on one line.
        return str(account.get("private_key", key)).replace("\\n", "\n").strip(), account


@hookimpl
def levada_auths() -> dict[str, type[Auth]]:
    return {"jwt": Jwt}
