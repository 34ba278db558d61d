"""Makes a job of an OpenAPI spec, and lists what it leaves out."""

import re
import sys
from collections import Counter
from collections.abc import Sequence
from typing import Any

from attrs import frozen

from levada.contract import Json
from levada.errors import JobError, suggest
from levada.hooks import hookimpl
from levada.options import option
from levada.secrets import redact
from levada_rest import urls
from levada_rest.openapi.access import Logins, Servers, origin_of
from levada_rest.openapi.documents import Spec, block
from levada_rest.openapi.endpoints import Endpoint, Endpoints, Unmapped, param_name, shape_of
from levada_rest.openapi.guesses import narrowing
from levada_rest.openapi.operations import Operation, operations_of
from levada_toolkit.text import Comment, literal
from levada_toolkit.values import Pairs


@frozen
class OpenApiImporter:
    """Turns an OpenAPI spec into a job that loads each of the API's lists into SQLite."""

    endpoint: list[str] = option([], help="Only these paths, and their parents.")
    base_url: str | None = option(None, help="The API's address, in place of the spec's server.")
    params: dict[str, str] = option({}, help="Values for parameters that no list gives.")
    headers: Pairs | None = option(None, help="Headers for fetching the spec.")

    def __attrs_post_init__(self) -> None:
        if self.base_url:
            urls.parsed(self.base_url)

    def convert(self, source: str) -> Json:
        spec = Spec(source, self.headers)
        servers = Servers(spec, self.base_url)
        logins, operations = Logins(spec, servers), list(operations_of(spec))
        reads = [operation for operation in operations if operation.method == "GET"]
        given = {param_name(name): value for name, value in self.params.items()}
        endpoints, lines = Endpoints(reads, logins, given), []
        for operation in self._asked(reads) or operations:
            try:
                if operation.method != "GET":
                    raise Unmapped("only GET is known to change nothing")
                endpoints.add(operation, bool(self.endpoint))
            except Unmapped as why:
                lines.append(f"Left out {operation.name}: {why}.")
        made = list(endpoints.made.values())
        for operation in endpoints.made:
            if defaults := ", ".join(narrowing(operation)):
                lines.append(f"{operation.name} may leave records out, by the default {defaults}.")
        lines += [f"Could not follow {ref}: {why}." for ref, why in spec.unresolved.items()]
        if not made:
            _say(lines)
            raise JobError("the spec has no list to read as it is. Name a path with --endpoint.")
        step = _step(made, servers, logins)
        _say(
            [*lines, *_advice(made, step, logins, [p for p in endpoints.params if p not in given])]
        )
        title = str(block(spec.root.get("info")).get("title") or "").lower()
        name = "_".join(re.findall("[a-z0-9]+", title))[:40] or "api"
        target = {"url": f"sqlite:///{name}.db", "mode": "replace", "allow_empty": True}
        params = {name: literal(given[name]) for name in endpoints.params if name in given}
        return ({"params": params} if params else {}) | {"steps": [step, {"write": "sql"} | target]}

    def secrets(self, source: str) -> dict[str, str]:
        return {}

    def _asked(self, reads: Sequence[Operation]) -> list[Operation]:
        found = []
        for path in self.endpoint:
            same = [each for each in reads if each.path == path]
            alike = [
                each for each in reads if shape_of(each.path) == shape_of(f"/{path.lstrip('/')}")
            ]
            if not alike:
                hint = suggest(path, [each.path for each in reads])
                raise JobError(f'the spec has no GET for "{path}". {hint}')
            found += same or alike
        return found


def _step(made: Sequence[Endpoint], servers: Servers, logins: Logins) -> dict[str, Any]:
    """What most endpoints share goes on the step."""
    operations = [each.operation for each in made]
    places = {operation: servers.of(operation) for operation in operations}
    home = Counter(places.values()).most_common(1)[0][0]
    usual = logins.usual(operations)
    users = [each for each in operations if usual in logins.choices(each)]
    shared = logins.options(usual, users)
    for operation, _, entry, _ in made:
        if origin_of(places[operation]) != origin_of(home) and logins.is_open(operation):
            # As a whole URL, it inherits no credentials.
            entry["url"] = literal(places[operation].rstrip("/")) + entry["url"]
            continue
        if places[operation] != home:
            entry["base_url"] = literal(places[operation])
        own = shared
        if logins.choices(operation) and not (logins.is_open(operation) or operation in users):
            own = logins.options(logins.choices(operation)[0], [operation])
            entry["auth"] = own["auth"]
        entry |= {name: entry.get(name, {}) | own[name] for name in own if name != "auth"}
    auth = {"auth": shared["auth"]} if shared else {}
    return {"read": "rest", "base_url": literal(home), **auth, "endpoints": [e.entry for e in made]}


def _advice(
    made: Sequence[Endpoint], step: dict[str, Any], logins: Logins, params: Sequence[str]
) -> list[str]:
    lines = [f"The job reads {len(made):,} of the spec's operations."]
    if any(isinstance(key, Comment) for each in made for key in each.entry):
        lines.append("To load only changes, uncomment `incremental`, and `upsert` into new tables.")
    if logins.variables:
        parts = (step, *step["endpoints"])
        places = [p.get("base_url") or "" for p in parts]
        places += [p.get("auth", {}).get("token_url", "") for p in parts]
        hosts = ", ".join(dict.fromkeys(origin_of(place) for place in places if place))
        names = ", ".join(logins.variables.values())
        lines.append(f"Set in the environment before running: {names}. They go to {hosts}.")
    else:
        lines.append("The spec demands no sign-in. Add `auth` if users see more than visitors.")
    flags = " ".join(f"-p {name}=VALUE" for name in params)
    return lines + [f"Run it with {flags}."] * bool(params)


def _say(lines: Sequence[str]) -> None:
    for line in redact(lines):  # A terminal would obey a spec's control characters.
        print(line if line.isprintable() else ascii(line)[1:-1], file=sys.stderr)


@hookimpl
def levada_importers() -> dict[str, type[OpenApiImporter]]:
    return {"openapi": OpenApiImporter}
