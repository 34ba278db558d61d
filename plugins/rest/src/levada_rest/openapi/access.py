"""Where an operation is served, and how to sign in to it."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any
from urllib.parse import urljoin

from levada.contract import Json
from levada.errors import JobError, LevadaError
from levada_rest import urls
from levada_rest.openapi.documents import Node, Spec, block, listed
from levada_rest.openapi.operations import SLOT, Operation
from levada_toolkit.text import literal
from levada_toolkit.values import scheme_of

HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_BEST_FIRST = ("bearer", "header", "client", "basic", "query", "token", "cookie")


class Servers:
    def __init__(self, spec: Spec, given: str | None) -> None:
        self._spec, self._given = spec, given
        self._stated = _first(self._swagger() if spec.is_swagger else spec.root.get("servers"))

    def _swagger(self) -> list[Node]:
        root, own = self._spec.root, scheme_of(self._spec.address or "") or "https"
        schemes = [each for each in ("https", "http") if each in listed(root.get("schemes"))]
        scheme = own if own in schemes or not schemes else schemes[0]
        start = f"{scheme}://{root['host']}" if root.get("host") else ""
        return [{"url": f"{start}/{str(root.get('basePath') or '').lstrip('/')}"}]

    def of(self, operation: Operation) -> str:
        if not operation.servers:
            return self._given or self.whole(self._stated, self._spec.address)
        own = _first(operation.servers)
        if self._given and (own == self._stated or "{" in own):
            return self._given
        return self.whole(own, self._given or self._spec.address or self._stated)

    def whole(self, url: str, base: str | None) -> str:
        """Without any password. Raises JobError if the spec does not tell it."""
        if self._given and origin_of(url) == origin_of(self._stated):
            url = url.removeprefix(origin_of(url))  # It moves with the spec's own server.
        try:
            found = urls.parsed(urljoin(base or "", url)) if "{" not in url else None
        except (LevadaError, ValueError):
            found = None
        if found is None:
            raise JobError(f'the spec\'s server "{url}" is no whole address. Give --base-url.')
        return str(found.copy_with(userinfo=b"", fragment=None))


def origin_of(url: str) -> str:
    return re.sub(r"(?s)^([^/]*//[^/?]*)?.*", r"\1", url, count=1)


def _first(servers: Json) -> str:
    server = block(next(iter(listed(servers)), None))

    def filled(slot: re.Match[str]) -> str:
        variable = block(block(server.get("variables")).get(slot[1]))
        return str(variable.get("default", next(iter(listed(variable.get("enum"))), slot[0])))

    return SLOT.sub(filled, str(server.get("url") or "/"))


class Logins:
    """The names of the variables owe nothing to the spec, which could so ask for any secret."""

    def __init__(self, spec: Spec, servers: Servers) -> None:
        found = block(spec.root.get("components")).get("securitySchemes")
        found = block(found or spec.root.get("securityDefinitions"))
        self._schemes = {name: spec.resolve(node) for name, node in found.items()}
        self._servers = servers
        self.variables: dict[tuple[str, str], str] = {}

    def _kind(self, name: str) -> str | None:
        scheme = self._schemes.get(name, {})
        kind = str(scheme.get("scheme" if scheme.get("type") == "http" else "type")).lower()
        if kind == "apikey":
            is_named = HEADER_NAME.fullmatch(str(scheme.get("name", "")))
            kind = str(scheme.get("in")) if is_named else ""
        elif kind in ("oauth2", "openidconnect"):
            kind = "client" if _token_url(scheme) else "token"
        return kind if kind in _BEST_FIRST else None

    def choices(self, operation: Operation) -> list[tuple[str, ...]]:
        """The sets of schemes that Levada can satisfy, the best first."""
        found = (tuple(block(each)) for each in operation.security)
        known = [names for names in found if names and all(map(self._kind, names))]
        return sorted(known, key=lambda n: max(_BEST_FIRST.index(self._kind(x) or "") for x in n))

    def is_open(self, operation: Operation) -> bool:
        return not operation.security or {} in operation.security

    def usual(self, operations: Sequence[Operation]) -> tuple[str, ...]:
        counts = Counter(c for o in operations if not self.is_open(o) for c in self.choices(o))
        return max(counts, key=counts.__getitem__, default=())

    def options(self, names: Sequence[str], users: Sequence[Operation]) -> dict[str, Any]:
        """A step has one `auth`, so further keys go into its headers or query."""
        found: dict[str, Any] = {}
        for name in sorted(names, key=lambda each: self._schemes[each].get("type") == "apiKey"):
            auth = self._auth(name, users)
            if "auth" not in found:
                found["auth"] = auth
            elif auth["type"] == "api_key":
                part, place = ("headers", "header") if "header" in auth else ("query", "param")
                found.setdefault(part, {})[auth[place]] = auth["key"]
        return found

    def _auth(self, name: str, users: Sequence[Operation]) -> dict[str, Any]:
        scheme, kind = self._schemes[name], self._kind(name)

        def secrets(*options: str) -> dict[str, str]:
            return {each: self._variable(name, each) for each in options}

        if kind in ("bearer", "token"):
            return {"type": "bearer"} | secrets("token")
        if kind == "basic":
            return {"type": "basic"} | secrets("username", "password")
        if kind == "client":
            url = self._servers.whole(_token_url(scheme), self._servers.of(users[0]))
            found = {"type": "oauth2", "token_url": literal(url)} | secrets(
                "client_id", "client_secret"
            )
            scopes = list(dict.fromkeys(_scopes(name, users)))
            return found | ({"scopes": scopes} if scopes else {})
        key, label = self._variable(name, "key"), literal(str(scheme["name"]))
        if kind == "cookie":
            return {"type": "api_key", "header": "Cookie", "key": f"{label}={key}"}
        prefix = re.search(r'prefix "(\w+)"', str(scheme.get("description")))  # As Django says it.
        place = "header" if kind == "header" else "param"
        return {"type": "api_key", place: label, "key": f"{prefix[1]} {key}" if prefix else key}

    def _variable(self, scheme: str, option: str) -> str:
        if (scheme, option) not in self.variables:
            earlier = sum(each == option for _, each in self.variables)
            suffix = f"_{earlier + 1}" if earlier else ""
            self.variables[scheme, option] = f"API_{option.upper()}{suffix}"
        return f"${{env:{self.variables[scheme, option]}}}"


def _token_url(scheme: Node) -> str:
    """Of the client credentials flow, the only one that needs no person."""
    flows = {"clientCredentials": scheme} if scheme.get("flow") == "application" else {}
    return str(
        block(block(scheme.get("flows", flows)).get("clientCredentials")).get("tokenUrl") or ""
    )


def _scopes(name: str, operations: Sequence[Operation]) -> Iterator[str]:
    for operation in operations:
        asked = (block(each)[name] for each in operation.security if name in block(each))
        yield from (literal(str(scope)) for scope in listed(next(asked, None)))
