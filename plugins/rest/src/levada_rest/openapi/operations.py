"""What a spec says of each operation: its parameters, and where its reply holds records."""

import re
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from levada.contract import Json
from levada_rest.openapi.documents import Node, Spec, block, listed

Steps = tuple[str, ...]
SLOT = re.compile(r"\{([^{}/]+)\}")
_METHODS = ("get", "post", "put", "patch", "delete")
_LIST_NAMES = ("data", "results", "items", "records", "value", "values", "content", "elements")
_ASIDES = re.compile(r"errors?|warnings?|links|included|facets|sort|meta(data)?|pag(ing|ination)")
_PAGING = ("page", "pagesize", "perpage", "limit", "offset", "cursor", "pagetoken")
_DEEPEST, _WIDEST = 3, 20  # Of the objects that may wrap a list.


def words(name: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+", name)]


def plain(name: str) -> str:
    """Alike for `pageSize`, `page_size` and `page[size]`."""
    return "".join(words(name))


class Schema:
    """With `allOf`, `oneOf` and `anyOf` merged. It resolves only what is asked for."""

    def __init__(self, spec: Spec, node: Json) -> None:
        self._spec, self._parts = spec, list[Node]()
        waiting, seen = [node], set()
        for each in waiting:
            if isinstance(each, dict) and id(each) not in seen:
                seen.add(id(each))
                self._parts.append(each)
                waiting += [spec.resolve(each)] if "$ref" in each else []
                for name in ("allOf", "oneOf", "anyOf"):
                    waiting += listed(each.get(name))

    def get(self, name: str) -> Json:
        return next((part[name] for part in self._parts if name in part), None)

    @cached_property
    def types(self) -> set[str]:
        stated = (part.get("type") for part in self._parts)
        found = {str(each) for kind in stated if kind for each in listed(kind) or [kind]}
        implied = {"object": "properties", "array": "items"}
        return (found - {"null"}) or {kind for kind, name in implied.items() if self.get(name)}

    @cached_property
    def items(self) -> "Schema":
        return Schema(self._spec, {"allOf": [part.get("items") for part in self._parts]})

    @cached_property
    def fields(self) -> dict[str, "Schema"]:
        nodes: dict[str, list[Json]] = {}
        for part in self._parts:
            for name, node in block(part.get("properties")).items():
                nodes.setdefault(name, []).append(node)
        return {name: Schema(self._spec, {"allOf": each}) for name, each in nodes.items()}

    @property
    def holds_records(self) -> bool:
        return "array" in self.types and ("object" in self.items.types or not self.items.types)

    def within(self, depth: int = _DEEPEST) -> Iterator[tuple[Steps, "Schema"]]:
        """Its fields, and those of the objects in it that are not things of their own."""
        for name, field in self.fields.items():
            yield (name,), field
            if depth > 1 and len(field.fields) <= _WIDEST and "id" not in field.fields:
                yield from (((name, *steps), each) for steps, each in field.within(depth - 1))


class Parameter(NamedTuple):
    name: str
    place: str
    is_required: bool
    schema: Schema


class Operation:
    def __init__(self, spec: Spec, path: str, method: str, item: Node) -> None:
        self._spec, self._item, self._own = spec, item, block(item[method])
        self.path, self.method = "/" + path.partition("#")[0].lstrip("/"), method.upper()
        self.name = f"{self.method} {path}"
        self.slots = SLOT.findall(self.path)
        self.servers = listed(self._own.get("servers")) or listed(item.get("servers"))
        self.security = listed(self._own.get("security", spec.root.get("security")))

    @cached_property
    def parameters(self) -> list[Parameter]:
        found = {}
        for given in (*listed(self._item.get("parameters")), *listed(self._own.get("parameters"))):
            node = self._spec.resolve(given)
            name, place = str(node.get("name", "")), str(node.get("in"))
            schema = Schema(self._spec, node.get("schema", node))
            found[name, place] = Parameter(name, place, node.get("required") is True, schema)
        return [each for each in found.values() if each.name]

    @cached_property
    def _response(self) -> Node:
        responses = block(self._own.get("responses"))
        codes = [code for code in ("200", "2XX", "2xx", "206", "201") if code in responses]
        return self._spec.resolve(responses.get(codes[0] if codes else "default"))

    @property
    def reply_headers(self) -> set[str]:
        return {name.lower() for name in block(self._response.get("headers"))}

    @cached_property
    def media_type(self) -> str | None:
        """Of its reply, if that is JSON."""
        produced = listed(self._own.get("produces", self._spec.root.get("produces"))) or ["*/*"]
        offered = produced if self._spec.is_swagger else block(self._response.get("content"))
        found = [each for each in map(str, offered) if re.search(r"[/+]json\b|\*/\*", each)]
        return min(found, key=lambda each: not each.startswith("application/json"), default=None)

    @cached_property
    def reply(self) -> Schema:
        own = block(self._response.get("content")).get(self.media_type or "", self._response)
        return Schema(self._spec, block(own).get("schema") if self.media_type else None)

    @cached_property
    def lists(self) -> dict[Steps, Schema]:
        """The likeliest places of its records, each with the schema of one."""
        if "array" in self.reply.types:
            return {(): self.reply.items} if self.reply.holds_records else {}
        last = self.path.partition("?")[0].rstrip("/").rpartition("/")[2]
        is_paged = any(plain(each.name) in _PAGING for each in self.parameters)
        if last.endswith("}") and not is_paged:
            return {}
        if "id" in self.reply.fields and not is_paged:  # One thing, unless it wraps its namesakes.
            return {s: field.items for s, field in self._arrays(1) if plain(s[0]) == plain(last)}
        found = {steps: field.items for steps, field in self._arrays(_DEEPEST)}
        named = [s for s in found if plain(s[-1]) in (plain(last), *_LIST_NAMES)]
        # Beside many other fields, an array without a telling name is only one of a thing's parts.
        is_envelope = is_paged or sum(map(_is_content, self.reply.fields)) <= 2
        chosen = named or [steps for steps in found if is_envelope]
        nearest = min(map(len, chosen), default=0)
        return {steps: found[steps] for steps in chosen if len(steps) == nearest}

    def _arrays(self, depth: int) -> Iterator[tuple[Steps, Schema]]:
        for steps, field in self.reply.within(depth):
            if field.holds_records and not any(_ASIDES.fullmatch(plain(s)) for s in steps):
                yield steps, field

    @property
    def why_no_list(self) -> str:
        if len(self.lists) > 1:
            return f"its reply has several lists: {', '.join('.'.join(s) for s in self.lists)}"
        if not self.reply.types:
            return "the spec does not describe a JSON reply"
        return "its reply is no list of objects" if "array" in self.reply.types else "it is no list"


def _is_content(name: str) -> bool:
    about_the_reply = "total count page next prev more limit offset cursor token size status link "
    about_the_reply += "ok success meta error message kind url object etag start max last first"
    return not any(word.startswith(tuple(about_the_reply.split())) for word in words(name))


def operations_of(spec: Spec) -> Iterator[Operation]:
    for path, given in block(spec.root.get("paths")).items():
        item = spec.resolve(given) | block(given) if not path.startswith("x-") else {}
        yield from (Operation(spec, path, method, item) for method in _METHODS if method in item)
