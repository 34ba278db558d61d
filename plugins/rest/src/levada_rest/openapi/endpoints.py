"""Makes an entry of `endpoints` of each list operation, with children linked to their parents."""

import re
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple
from urllib.parse import quote

from levada.contract import Json
from levada_rest import urls
from levada_rest.openapi import guesses
from levada_rest.openapi.access import HEADER_NAME, Logins
from levada_rest.openapi.operations import SLOT, Operation, Parameter, Schema, words
from levada_rest.read.children import carried_name
from levada_rest.template import text_of
from levada_toolkit.json import encode
from levada_toolkit.text import Comment, literal

_LONGEST_NAME = 56  # PostgreSQL takes 63 bytes.
_OWN_HEADERS = ("accept", "content-type", "authorization")


class Unmapped(Exception):
    """Says why."""


class Endpoint(NamedTuple):
    operation: Operation
    record: Schema
    entry: dict[str, Any]
    values: list[str]  # For each slot of its path, `${param}` or `{field}`.


def shape_of(path: str) -> str:
    return SLOT.sub("{}", path).rstrip("/")


def param_name(name: str) -> str:
    return re.sub(r"\W", "_", name, flags=re.ASCII)


class Endpoints:
    def __init__(self, reads: Sequence[Operation], logins: Logins, params: Collection[str]) -> None:
        self._by_shape = {shape_of(operation.path): operation for operation in reversed(reads)}
        self._logins, self._given = logins, params
        self.made: dict[Operation, Endpoint] = {}
        self.params: dict[str, None] = {}  # Those that the job uses.

    def add(self, operation: Operation, is_asked: bool) -> Endpoint:
        """If it `is_asked` for, what the spec cannot fill in becomes a parameter of the job."""
        if operation in self.made:
            return self.made[operation]
        if len(operation.lists) != 1 and not (is_asked and not operation.lists):
            raise Unmapped(operation.why_no_list)
        if not (is_asked or self._logins.is_open(operation) or self._logins.choices(operation)):
            raise Unmapped("Levada has no `auth` for its security schemes")
        steps, record = next(iter(operation.lists.items()), ((), operation.reply))
        paging = guesses.paging_of(operation) if operation.lists else None
        sent = self._sent(operation, paging or {}, is_asked)
        parent, values = self._filled(operation, is_asked)
        entry: dict[str, Any] = {"table": self._table(operation)} | _request(
            operation, values, sent
        )
        carried = list(dict.fromkeys(value[1:-1] for value in values if value.startswith("{")))
        if parent:
            entry |= {"for_each": parent.entry["table"], "parent_keys": carried}
        if operation.reply.types:
            entry["records"] = literal(guesses.path_of(steps))
        one = self._by_shape.get(shape_of(operation.path) + "/{}")
        if key := guesses.key_of(record, operation.path, one.slots[-1] if one else None):
            # An id may be unique only within its parent.
            entry["keys"] = [*(carried_name(entry["for_each"], name) for name in carried), key]
        if paging:
            entry["paginate"] = {k: literal(v) if type(v) is str else v for k, v in paging.items()}
        if cursor := guesses.cursor_of(operation, record):
            pairs = (f"{name}: {literal(_flow(value))}" for name, value in cursor.items())
            entry[Comment(f"incremental: {{{', '.join(pairs)}}}")] = None
        used = [*values, *(value for _, value in sent)]
        self.params |= dict.fromkeys(v[2:-1] for v in used if isinstance(v, _Placeholder))
        self.made[operation] = Endpoint(operation, record, entry, values)
        return self.made[operation]

    def _param(self, name: str, is_asked: bool, why: str) -> str:
        if not (is_asked or param_name(name) in self._given):
            raise Unmapped(why)
        return _Placeholder(f"${{{param_name(name)}}}")

    def _sent(
        self, operation: Operation, paging: dict[str, Json], is_asked: bool
    ) -> list[tuple[Parameter, Json]]:
        found = []
        for each in operation.parameters:
            is_header = each.place == "header" and each.name.lower() not in _OWN_HEADERS
            is_paged = each.name in (paging.get("param"), paging.get("size_param"))
            if is_paged or not (
                each.place == "query" or (is_header and HEADER_NAME.fullmatch(each.name))
            ):
                continue
            value = guesses.value_of(each)
            if each.is_required and (value is None or param_name(each.name) in self._given):
                value = self._param(each.name, is_asked, f'it needs a value for "{each.name}"')
            found += [(each, value)] if value is not None else []
        return found

    def _filled(self, operation: Operation, is_asked: bool) -> tuple[Endpoint | None, list[str]]:
        """The parent, and a value for each slot. The last slot that a list can fill decides."""
        path, after = operation.path, list[str]()
        stated = {p.name: guesses.value_of(p) for p in operation.parameters if p.place == "path"}
        for slot in reversed(list(SLOT.finditer(path))):
            above = self._by_shape.get(shape_of(path[: slot.start()]))
            why, is_given = f"no list gives its {slot[0]}", param_name(slot[1]) in self._given
            if above and not is_given and (field := _link(above, slot)):
                try:
                    parent = self.add(above, is_asked)
                    return parent, [*_inherited(parent), f"{{{field}}}", *after]
                except Unmapped as error:
                    why = f"its parent is left out, as {error}"
            if is_given or stated.get(slot[1]) in (None, "", ".", ".."):
                after.insert(0, self._param(slot[1], is_asked, why))
            else:
                after.insert(0, quote(text_of(stated[slot[1]]), safe=""))
        return None, after

    def _table(self, operation: Operation) -> str:
        parts = SLOT.sub("", operation.path.partition("?")[0]).removesuffix(".json").split("/")
        named = [part for part in parts if part and not re.fullmatch(r"api|rest|v\d[\d.]*", part)]
        name = "_".join(words(" ".join(named)))[-_LONGEST_NAME:].strip("_") or "records"
        name = f"api_{name}" if name.startswith("sqlite_") else name
        taken = {each.entry["table"] for each in self.made.values()}
        numbered = (name, *(f"{name}_{number}" for number in range(2, len(taken) + 2)))
        return next(each for each in numbered if each not in taken)


class _Placeholder(str):
    """Of the importer's own making, unlike any text of the spec."""


def _link(above: Operation, slot: re.Match[str]) -> str | None:
    """The field of a parent's records that fills a slot."""
    if len(above.lists) != 1:
        return None
    (record,) = above.lists.values()
    field = guesses.field_for(slot[1], record, above.path)
    # `/books/{genre}` filters that same list, and would be read again for each book.
    is_filter = not slot.string[slot.end() :].strip("/")
    return None if is_filter and field != guesses.key_of(record, above.path, None) else field


def _inherited(parent: Endpoint) -> list[str]:
    """A parent's records carry the fields with which its own path was filled."""
    return [
        f"{{{carried_name(parent.entry['for_each'], value[1:-1])}}}" if value[0] == "{" else value
        for value in parent.values
    ]


def _request(
    operation: Operation, values: list[str], sent: list[tuple[Parameter, Json]]
) -> dict[str, Any]:
    # Encoded, the spec's text can spell neither a placeholder nor a field.
    texts = (quote(text, safe="/?=&:@,;+%") for text in SLOT.split(operation.path)[::2])
    url = "".join(text + value for text, value in zip(texts, [*values, ""], strict=True))
    found: dict[str, Any] = {"query": {}, "headers": {}}
    for parameter, value in sent:
        part, text = "query" if parameter.place == "query" else "headers", text_of(value)
        if isinstance(value, _Placeholder):
            found[part][parameter.name] = text
        elif "{" in text and part == "query":  # In `query` it would stand for a parent's field.
            url = urls.with_params(url, [(parameter.name, text)])
        else:
            found[part][parameter.name] = literal(" ".join(text.splitlines()))
    if not (media_type := operation.media_type or "*").startswith(("application/json", "*")):
        found["headers"]["Accept"] = literal(" ".join(media_type.split()))
    return {"url": url} | {name: part for name, part in found.items() if part}


def _flow(text: str) -> str:
    return text if re.fullmatch(r"\w+", text) else encode(text)
