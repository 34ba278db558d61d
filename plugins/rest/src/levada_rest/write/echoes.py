"""Takes from a reply what only repeats the request, and so tells nothing of its fate."""

from collections.abc import Iterator
from functools import cached_property

import httpx

from levada.contract import Json
from levada_rest import failures, urls
from levada_rest.envelope import plain
from levada_rest.write.batches import Batch
from levada_rest.write.matching import folded
from levada_rest.write.refusals import (
    Members,
    gives_reason,
    has_id,
    holds_errors,
    is_refusal,
    is_remarks,
)
from levada_toolkit import paths

Pairs = set[tuple[str, str]]


class Echoes:
    def __init__(self, request: httpx.Request, batch: Batch) -> None:
        self._request, self._batch = request, batch

    def without_record(self, result: Members, index: int) -> Members:
        """And without the step's fixed values, unless a reason shows that the API means them."""
        record = paths.decode(self._batch.texts[index])
        sent = {pair for level in _levels(record) for pair in _spelt(level)}
        own = _without(result, record, sent | self._fixed)
        return _without(result, record, sent) if gives_reason(own) else own

    def without_body(self, reply: Members) -> Members:
        """Where it repeats the body around the records, as `{"errors": [...]}` may."""
        for asked in _levels(self._body):
            nested = ((k, v) for k, v in reply.items() if v and isinstance(v, dict | list))
            held = {key for key, value in nested if _repeats(value, asked.get(key))}
            beside = _spelt({key: value for key, value in asked.items() if key not in held})
            rest = {
                key: value
                for key, value in reply.items()
                if not (holds_errors(key, value) if key in held else _pair(key, value) in beside)
                or plain(key) == "id"
            }
            reply = rest if held and not gives_reason(rest) else reply
        return {k: self.without_body(v) if isinstance(v, dict) else v for k, v in reply.items()}

    @cached_property
    def _body(self) -> Json:
        if (template := self._batch.template).is_form:
            return dict(template.body)
        return paths.decode(self._request.content or b"null")

    @cached_property
    def _fixed(self) -> Pairs:
        """The single values of the query, and of the body outside its arrays."""
        levels = dict(urls.params_of(str(self._request.url))), *_levels(self._body)
        values = (pair for level in levels for pair in level.items())
        return {_pair(key, value) for key, value in values if not isinstance(value, dict | list)}


def _without(result: Members, record: Members, sent: Pairs) -> Members:
    """The members that were not sent, at any depth. One word in common is no echo."""
    same = {key for key, value in result.items() if _pair(key, value) in sent}
    is_all = bool(record) and set(map(plain, same)) >= set(map(plain, record))
    is_echo = has_id(result) or is_all or not all(map(failures.is_telling, same))
    # What has been given an id is stored, whatever is remarked of it.
    is_stored = any(plain(key) == "id" and result[key] for key in result.keys() - same)
    return {
        key: _without(value, record, sent) if isinstance(value, dict) else value
        for key, value in result.items()
        if plain(key) == "id" or not ((is_echo and key in same) or (is_stored and is_remarks(key)))
    }


def _repeats(told: Json, asked: Json) -> bool:
    """It may add the likes of an id to an object, but no complaint."""
    if isinstance(told, list) and isinstance(asked, list):
        return len(told) == len(asked) and all(map(_repeats, told, asked))
    if not (isinstance(told, dict) and isinstance(asked, dict)):
        return asked is not None and folded(told) == folded(asked)
    sent = {key: value for key, value in asked.items() if value is not None}
    added = {key: value for key, value in told.items() if key not in sent}
    is_plain = not (is_refusal(added) or gives_reason(added) or added.get("code"))
    return is_plain and all(_repeats(told.get(key), value) for key, value in sent.items())


def _levels(value: Json) -> Iterator[Members]:
    if isinstance(value, dict):
        yield value
        for member in value.values():
            yield from _levels(member)


def _spelt(members: Members) -> Pairs:
    return {_pair(key, value) for key, value in members.items()}


def _pair(key: str, value: Json) -> tuple[str, str]:
    """An API may echo `error_code: 7` as `ErrorCode: "7"`."""
    return plain(key), folded(value)
