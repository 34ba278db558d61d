"""OAuth 2.0: client credentials, or a refresh token that may change with every use."""

import hashlib
import math
import time
from base64 import urlsafe_b64encode
from contextlib import suppress
from urllib.parse import quote_plus, urlencode

import httpx
import msgspec
from attrs import frozen

from levada.contract import Auth, Context
from levada.errors import LevadaError
from levada.hooks import hookimpl
from levada.options import option
from levada.secrets import Secret
from levada_rest import replies
from levada_rest.auth.static import basic_header
from levada_rest.auth.tokens import (
    Grant,
    Obtaining,
    TokenAuth,
    as_json,
    logging_in,
    login_url,
    secret_at,
)
from levada_rest.envelope import contents
from levada_rest.options import refuse
from levada_rest.template import Template
from levada_toolkit import paths
from levada_toolkit.locks import Lock
from levada_toolkit.retry import Transient
from levada_toolkit.values import Pairs, Url

_LOCK_SECONDS = 120
TRUSTED_SHARE = 0.9  # Of a token's lifetime, so that it does not expire on the way.


class _Rotated(msgspec.Struct):
    """The access token is kept too, as a refresh by one run may revoke that of another."""

    refresh_token: str
    access_token: str | None = None
    expires: float | None = None
    asked: str = ""  # Jobs that share the refresh token may ask for other audiences.


@frozen
class OAuth2(TokenAuth):
    """An access token from client credentials or from a refresh token."""

    token_url: Url = option(help="The token endpoint; a relative one goes after `base_url`.")
    client_id: str = option(help="The client's id.")
    client_secret: Secret | None = option(None, help="The client's secret.")
    scopes: list[str] = option([], help="The scopes to ask for.")
    refresh_token: Secret | None = option(None, help="Use this, not the client's own access.")
    params: Pairs | None = option(None, help="Further fields of the request, such as `audience`.")

    def __attrs_post_init__(self) -> None:
        if not (self.client_secret or self.refresh_token):
            raise refuse("client_secret", "is required, unless there is a `refresh_token`.")

    def obtain(self, context: Context, request: httpx.Request, stale: Grant | None) -> Obtaining:
        url = login_url(self.token_url, request)
        if self.refresh_token is None:
            return (yield from self._ask(context, url, None))
        first = self.refresh_token.reveal().strip()
        name = hashlib.sha256(f"{url} {self.client_id} {first}".encode()).hexdigest()
        vault = _Vault(context, name, first)
        if not (lock := Lock(vault.file.with_suffix(".lock"))).acquire(_LOCK_SECONDS):
            raise Transient("another run is still refreshing the same token")
        try:
            kept = vault.load() or _Rotated(first)
            grant = Grant(kept.access_token, expires=kept.expires or math.inf)
            is_fresh = grant.token not in (None, stale and stale.token)
            if is_fresh and grant.expires > time.time() and kept.asked == self._asked:
                return grant
            return (yield from self._ask(context, url, (kept.refresh_token, vault)))
        finally:
            lock.release()

    @property
    def _asked(self) -> str:
        return urlencode(self.params.flat()) if self.params else ""

    def _ask(self, context: Context, url: str, refresh: "tuple[str, _Vault] | None") -> Obtaining:
        form = [("grant_type", "refresh_token" if refresh else "client_credentials")]
        form += [("refresh_token", refresh[0])] if refresh else []
        form += [("scope", " ".join(self.scopes))] if self.scopes else []
        secret = self.client_secret.reveal().strip() if self.client_secret else ""
        client = [("client_id", self.client_id), *([("client_secret", secret)] if secret else [])]
        asking = Template("POST", url, kind="form", body=form).with_body_values(self.params or {})
        asked_at = time.time()
        response = yield from logging_in(asking.with_body_values(dict(client)).request())
        # RFC 6749 lets a server take the client's secret only as Basic authentication.
        # It has the secret URL-encoded there, which many servers do not undo.
        pairs = (quote_plus(self.client_id), quote_plus(secret)), (self.client_id, secret)
        for pair in dict.fromkeys(pairs) if secret else ():
            if response.status_code in (400, 401) and "invalid_grant" not in response.text:
                basic = asking.with_headers({"Authorization": basic_header(*pair)})
                response = yield from logging_in(basic.request())
        grant = granted(context, response, asked_at)
        rotated = secret_at(context, response, "refresh_token")
        if refresh and rotated not in (None, refresh[0]):
            refresh[1].save(_Rotated(str(rotated), grant.token, grant.expires, self._asked))
        return grant


def granted(context: Context, response: httpx.Response, asked_at: float) -> Grant:
    """What a token endpoint has answered."""
    if not response.is_success:
        raise replies.failure(response, "the token endpoint answered")
    token, lifetime = secret_at(context, response, "access_token"), math.inf
    if token is None:
        found = contents(as_json(response))
        raise LevadaError(f'the token endpoint gave no "access_token". {found}')
    with suppress(TypeError, ValueError):
        lifetime = float(paths.find(as_json(response), "expires_in")) or math.inf
    return Grant(token, expires=asked_at + lifetime * TRUSTED_SHARE)


class _Vault:
    """In the state store, sealed with the job's first token, so that the store holds no secret."""

    def __init__(self, context: Context, name: str, first: str) -> None:
        from cryptography.fernet import Fernet

        self._context, self._key = context, f"oauth2-{name[:32]}"
        self.file = context.folder(lasting=True) / f"{self._key}.json"  # Where format 1 kept it.
        self._seal = Fernet(urlsafe_b64encode(hashlib.sha256(f"seal {first}".encode()).digest()))

    def load(self) -> _Rotated | None:
        if sealed := self._context.recall(self._key):
            kept = msgspec.json.decode(self._seal.decrypt(sealed), type=_Rotated)
        elif self.file.exists():
            self.save(kept := msgspec.json.decode(self.file.read_bytes(), type=_Rotated))
        else:
            return None
        self._context.conceal(kept.refresh_token)
        self._context.conceal(kept.access_token or "")
        return kept

    def save(self, rotated: _Rotated) -> None:
        self._context.remember(self._key, self._seal.encrypt(msgspec.json.encode(rotated)).decode())
        self.file.unlink(missing_ok=True)


@hookimpl
def levada_auths() -> dict[str, type[Auth]]:
    return {"oauth2": OAuth2}
