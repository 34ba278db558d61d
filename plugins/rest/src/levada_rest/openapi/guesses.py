"""What an operation's names tell: its paging, its keys, its cursor and its link to a parent."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from levada.contract import Json
from levada_rest.openapi.operations import Operation, Parameter, Schema, Steps, plain, words
from levada_toolkit.json import encode

_SIZE = r"perpage|pagesize|pagelimit|limit|size|maxresults|top"
_PAGE = r"page|page(number|num|no|index)"
_OFFSET = r"(page)?offset|skip|startat"
_TOKEN = r"(next)?(page)?(cursor|token)|(page)?after|continuation(token)?|startcursor|marker"
_NEXT_TOKEN = r".*(next(page)?(cursor|token|marker)|endcursor|continuationtoken|nextafter)"
_NEXT_URL = r"(.*(links|paging|pagination|meta|odata))?next(page)?(url|uri|link|href)?"
_CHANGED = r"(date)?(last)?(updated?|modified|changed|edited)(at|on|date|time|timestamp)?"
_STATE = r"\w*(status|state)|type|visibility"
_HIDDEN = r"(include|with|show)?(archived|deleted|inactive|disabled|hidden|closed|drafts?)"
_ALL = ("all", "any", "ALL", "ANY", "All", "Any")
_FROM = r"since|after|from|gte?|min|start"
_VAGUE = ("size", "top", "limit", "after", "token")  # Beside a clearer name, these are filters.
_FIELD_NAME = re.compile(r"[\w-]+")


def path_of(steps: Steps) -> str:
    if steps and all(map(_FIELD_NAME.fullmatch, steps)):
        return ".".join(steps)
    return "$" + "".join(f"[{encode(step)}]" for step in steps)


def _query(operation: Operation, pattern: str) -> Parameter | None:
    own = (each for each in operation.parameters if each.place == "query")
    found = [each for each in own if re.fullmatch(pattern, plain(each.name))]
    return min(found, key=lambda each: plain(each.name) in _VAGUE, default=None)


def paging_of(operation: Operation) -> dict[str, Any] | None:
    """None where the spec leaves a doubt, as the reader then finds the paging by trying it."""
    values = [(s, f) for s, f in operation.reply.within() if f.types and f.types <= {"string"}]

    def named(pattern: str) -> list[tuple[Steps, Schema]]:
        return [(s, field) for s, field in values if re.fullmatch(pattern, plain(" ".join(s)))]

    links = [
        steps
        for steps, field in named(_NEXT_URL)
        if str(field.get("format")).startswith("ur")
        or re.search("url|uri|link|href", plain(str(steps)))
    ]
    token, tokens = _query(operation, _TOKEN), named(_NEXT_TOKEN)
    page, offset = _query(operation, _PAGE), _query(operation, _OFFSET)
    found: dict[str, Any]
    if len(links) == 1:
        found = {"type": "next_url", "next_path": path_of(links[0])}
    elif token and len(tokens) == 1:
        found = {"type": "cursor", "cursor_path": path_of(tokens[0][0]), "cursor_param": token.name}
    elif "link" in operation.reply_headers:
        found = {"type": "link_header"}
    elif token or (page and offset):
        return None
    elif page and page.schema.types <= {"integer", "number"}:
        first = page.schema.get("minimum")
        found = {"type": "page", "param": page.name} | ({"start": 1} if first == 1 else {})
    elif (
        offset and offset.schema.types <= {"integer", "number"} and not offset.schema.get("minimum")
    ):
        found = {"type": "offset", "param": offset.name}
    else:
        return None
    size = _query(operation, _SIZE)
    if size and type(most := size.schema.get("maximum")) is int and most > 0:
        found |= {"size": min(most, 1000), "size_param": size.name}
    return found


def value_of(parameter: Parameter) -> Json:
    """What to send for a parameter, if the spec tells."""
    choices, usual = parameter.schema.get("enum"), parameter.schema.get("default")
    choices = choices if isinstance(choices, list) else []
    every = next((each for each in choices if each in _ALL), None)
    if every and (parameter.is_required or usual not in (None, every)):
        return every  # Its default would leave records out.
    if not parameter.is_required:
        return None
    start = 100 if re.fullmatch(_SIZE, plain(parameter.name)) else None
    if start and type(most := parameter.schema.get("maximum")) is int:
        start = min(start, most)
    only = choices[0] if len(choices) == 1 else "json" if "json" in choices else None
    known = (usual, parameter.schema.get("const"), only, start)
    return next((each for each in known if isinstance(each, str | int | float)), None)


def narrowing(operation: Operation) -> Iterator[str]:
    """The filters whose default may leave records out, and that the job does not widen."""
    for each in operation.parameters:
        name, usual = plain(each.name), each.schema.get("default")
        is_choice = re.fullmatch(_STATE, name) and each.schema.get("enum") and usual is not None
        is_flag = re.fullmatch(_HIDDEN, name) and usual is False
        if (
            each.place == "query"
            and (is_choice or is_flag)
            and (value_of(each) or usual) not in _ALL
        ):
            yield f"{each.name}={encode(usual)}"


def _field(record: Schema, names: Iterable[str]) -> str | None:
    scalars = {
        plain(name) if name != "_id" else name: name
        for name, field in reversed(record.fields.items())
        if _FIELD_NAME.fullmatch(name) and not field.types & {"object", "array"}
    }
    return next((scalars[name] for name in names if name in scalars), None)


def _thing(path: str) -> str:
    """What a list's records are called: `category` at `/categories`."""
    last = plain(path.rstrip("/").rpartition("/")[2])
    return re.sub(r"(?<=ch|sh|ss)es$|s$", "", re.sub("ies$", "y", last))


def key_of(record: Schema, path: str, slot: str | None) -> str | None:
    """`slot` is the name by which another path picks one of these records."""
    thing = _thing(path)
    own = _field(record, ["id", "_id", "uuid", "guid", "pk", f"{thing}id", f"{thing}uuid"])
    return own or (field_for(slot, record, path) if slot else None)


def field_for(slot: str, record: Schema, path: str) -> str | None:
    """The field of the records at `path` that a slot means, as `number` for `issue_number`."""
    parts = words(slot)
    endings = ["".join(parts[start:]) for start in range(len(parts))]
    found = _field(record, [*endings, *["login"] * (parts == ["username"])])
    if found or not (parts[-1:] in (["id"], ["pk"]) or plain(slot) == _thing(path)):
        return found
    key, label = key_of(record, path, None), _field(record, ["slug", "name"])
    # A bare `{branch}` may mean either.
    return key if plain(slot) != _thing(path) else None if key and label else key or label


def cursor_of(operation: Operation, record: Schema) -> dict[str, str] | None:
    changed = (name for name in record.fields if re.fullmatch(_CHANGED, plain(name)))
    if not (field := next(filter(_FIELD_NAME.fullmatch, changed), None)):
        return None
    asks = _query(operation, rf"{_CHANGED}({_FROM})|({_FROM}){_CHANGED}") or _query(
        operation, "since"
    )
    is_time = asks and (plain(asks.name) != "since" or asks.schema.types == {"string"})
    return {"field": field} | ({"param": asks.name} if asks and is_time else {})
