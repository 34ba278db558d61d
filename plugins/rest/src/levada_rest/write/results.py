"""Reads from a reply what became of each record of a request."""

import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import httpx
from attrs import frozen

from levada.contract import Json
from levada.errors import LevadaError
from levada.options import option
from levada.secrets import redact
from levada_rest import failures, replies
from levada_rest.envelope import lone_elements, plain, whole_number
from levada_rest.options import check_paths
from levada_rest.write import refusals
from levada_rest.write.batches import Batch
from levada_rest.write.echoes import Echoes
from levada_rest.write.matching import places_of
from levada_rest.write.refusals import DEPTH, has_id, is_refusal
from levada_toolkit import paths
from levada_toolkit.json import encode

REASON_LENGTH = 2000
_NO: Json = {"ok": False}
_FALSE = re.compile(rb'(?i)\s*(<\?xml[^>]*>\s*)?(<boolean[^>]*>|")?false("|</boolean>)?\s*')
_OUT_OF_ORDER = "its results are not in the order of the records, and do not show which is whose"
# It matches a key in lower case, without its punctuation.
_STORED = re.compile(
    r"(num|total)?(created|inserted|accepted|stored|saved|imported|written|succeeded|success)(count)?"
)


@frozen
class Results:
    path: str = option(help="Where a reply lists one result for each record; `$` is the reply.")
    error_path: str | None = option(
        None, help="The place in a result at which a value marks its record as refused."
    )

    def __attrs_post_init__(self) -> None:
        check_paths(self, "path", "error_path")


class Outcome(NamedTuple):
    """By the records' places in the request. Those in neither are delivered."""

    refused: dict[int, str] = {}
    unsent: Sequence[int] = ()  # Not stored, through no fault of their own.


class Unclear(LevadaError):
    """Some of the records may have been stored, and the reply does not say which."""


class Answer:
    def __init__(self, response: httpx.Response, batch: Batch) -> None:
        self._response, self._sent = response, batch.texts
        self._echoes = Echoes(response.request, batch)
        self._reply = _NO if _FALSE.fullmatch(response.content) else failures.decoded(response)

    def outcome(self, results: Results | None) -> Outcome | None:
        """None if the request was refused as a whole."""
        count, is_success = len(self._sent), self._response.is_success
        listed = self._listed(results) if results else None
        for each in self._arrays(self._reply) if listed is None else [listed]:
            error_path = results.error_path if results and each is listed else None
            told = each if error_path else list(map(_as_result, each))
            if len(told) == count and (outcome := self._itemized(told, error_path)):
                return outcome
        if is_success and not self.failure:
            if results and listed is None:
                raise self._unclear(f'there is no list of results at "{results.path}"')
            if listed is None and self._lists_some_failure:
                raise self._unclear("it lists a failure, and not a result for each record")
            return Outcome()
        if count > 1 and (named := self._named()):
            return named
        if count > 1 and self._stored:
            raise self._unclear("some records were refused, and it does not say which")
        return None

    @property
    def _lists_some_failure(self) -> bool:
        """An API may list only what it refused, or stop at the first."""
        count = len(self._sent)
        few = (each for each in self._arrays(self._reply) if len(each) < count)
        # A result that echoes a record is soonest found to do so from its own place on.
        return any(
            all(self._has_failed(result, (at + step) % count) for step in range(count))
            for each in few
            for at, result in enumerate(map(_as_result, each))
        )

    @property
    def may_be_partial(self) -> bool:
        """Of a refusal with the status of a success. A list of errors may be about a few."""
        denied = isinstance(self._reply, dict) and any(
            failures.denies_success(key) and failures.failure_in({key: value})
            for key, value in self._reply.items()
        )
        return len(self._sent) > 1 and self._response.is_success and not denied

    @property
    def is_auth_failure(self) -> bool:
        return bool(self.failure) and failures.is_about_credentials(self.failure)

    @cached_property
    def failure(self) -> Json:
        """What the reply says to have gone wrong."""
        return self._failure_in(self._reply) if isinstance(self._reply, dict) else None

    @property
    def complains(self) -> bool:
        """In plain text or XML."""
        if complaint := failures.complaint(self._response):
            return is_refusal(complaint)
        return bool(self._failure_in(lone_elements(self._response.content)))

    def _failure_in(self, reply: dict[str, Json]) -> Json:
        if not (is_refusal(reply) and is_refusal(rest := self._echoes.without_body(reply))):
            return None
        own = self._own(reply if rest == reply else rest, 0)
        if self._response.status_code == httpx.codes.CREATED:
            own = {key: value for key, value in own.items() if not refusals.is_remarks(key)}
        if has_id(own) and self._is_the_record(reply, own):
            own = refusals.without_status(own)
        return own if is_refusal(own) else None

    def _is_the_record(self, reply: dict[str, Json], own: dict[str, Json]) -> bool:
        """As it was stored. Then a status is the record's, as that of a payment which failed."""
        if self._response.status_code == httpx.codes.CREATED:
            return True
        if self._sent[1:] or refusals.gives_reason(own):
            return False
        if self._response.request.method == "POST":
            return "object" in own and len(own) < len(reply)  # As Stripe marks its records.
        is_whole = own.keys().isdisjoint(sent := paths.decode(self._sent[0]).keys() - {"id"})
        return is_whole and bool(sent) and sent <= reply.keys() and own.get("status") != "error"

    def _own(self, result: dict[str, Json], index: int) -> dict[str, Json]:
        """Without what only repeats the record, which may have a field `error` of its own."""
        if result is _NO or not any(refusals.may_tell(*member) for member in result.items()):
            return result
        return self._echoes.without_record(result, index)

    def _listed(self, results: Results) -> list[Json] | None:
        found = (
            None if self._reply is None else paths.find(encode(self._reply).encode(), results.path)
        )
        if isinstance(found, dict) and len(self._sent) == 1:
            return [found]
        if not isinstance(found, list) or (not found and (self.failure or self._response.is_error)):
            return None
        if len(found) != len(self._sent):
            counts = f"{len(found):,} results for {len(self._sent):,} records"
            raise self._unclear(f'"{results.path}" lists {counts}')
        return found

    def _arrays(
        self, value: Json, depth: int = DEPTH, name: str = "results"
    ) -> Iterator[list[Json]]:
        """Those that may hold a result for each record."""
        if isinstance(value, list):
            may_be_flags = refusals.is_payload(name) or failures.denies_success(name)
            kinds = (dict, bool) if may_be_flags else dict
            if all(item is None or isinstance(item, kinds) for item in value):
                yield value
        elif (
            isinstance(value, dict)
            and value
            and self._response.is_error
            and _are_places(value, len(self._sent))
        ):
            yield [value.get(str(place)) for place in range(len(self._sent))]
        elif isinstance(value, dict) and depth and not ("id" in value and len(self._sent) == 1):
            own = self._own(value, 0) if value is self._reply and len(self._sent) == 1 else value
            for key, member in own.items():
                is_errors = failures.failure_in({key: member}) and isinstance(member, list)
                if not (is_errors or key == "warnings" or refusals.is_remarks(key)):
                    yield from self._arrays(member, depth - 1, key)

    def _itemized(self, listed: list[Json], error_path: str | None) -> Outcome | None:
        """None if no result tells of a refusal."""
        if not (outcome := self._by_place(listed, error_path)):
            return None
        if ordered := self._in_order(listed):
            return outcome if ordered == listed else self._by_place(ordered, error_path)
        if len(outcome.refused) < len(listed):
            raise self._unclear(_OUT_OF_ORDER)
        return outcome

    def _by_place(self, listed: list[Json], error_path: str | None) -> Outcome | None:
        # Beside a refusal of the whole, a blank result only says that its record has no fault.
        is_check = self._response.is_error and not all(listed)
        refused, unsent = {}, list[int]()
        for index, result in enumerate(listed):
            if error_path:
                failed = _marks(error_path, paths.find(encode(result).encode(), error_path))
            else:
                failed = bool(result) and (is_check or self._has_failed(result, index))
            if failed:
                refused[index] = _reason(result)
            elif self._response.is_error and not self._says_stored(result):
                unsent.append(index)
        if refused and any(listed[index] for index in unsent):
            raise self._unclear("it names the records at fault, and not what became of the others")
        return Outcome(refused, unsent) if refused else None

    def _in_order(self, listed: list[Json], own_id: str = "id") -> list[Json] | None:
        """That of the records."""
        if len(listed) == 1:
            return listed
        places = places_of(listed, list(map(paths.decode, self._sent)), own_id)
        if places is None:
            return None
        return [listed[at] for at in sorted(range(len(places)), key=places.__getitem__)]

    def ids(self, path: str, results: Results | None) -> list[Json]:
        """The API's id for each record, or None. In a batch, `path` is within each result."""
        outer, star, inner = path.rpartition("[*]")
        inner = inner.lstrip(".") if star else path
        if star:
            lists = [self._listed(Results(path=outer or "$")) or []]
        elif len(self._sent) == 1 and (found := _id_at(self._reply, path)) is not None:
            return [found]
        else:
            lists = [self._listed(results) or []] if results else list(self._arrays(self._reply))
        for listed in (each for each in lists if len(each) == len(self._sent)):
            if any(_id_at(result, inner) is not None for result in listed):
                own_id = str((paths.steps_of(inner) or ("id",))[-1])
                if not (ordered := self._in_order(listed, own_id)):
                    raise self._unclear(_OUT_OF_ORDER)
                return [_id_at(result, inner) for result in ordered]
        return [None] * len(self._sent)

    def _has_failed(self, result: Json, index: int) -> bool:
        def says_so(told: dict[str, Json]) -> bool:
            if len(result) == 1 and isinstance(inner := next(iter(told.values()), None), dict):
                told = inner  # Wrapped in the name of its action.
            is_skipped = told.get("status") == "skipped" and told.get("reasons")  # By Marketo.
            return bool(is_skipped or refusals.says_no(told))

        return isinstance(result, dict) and says_so(result) and says_so(self._own(result, index))

    def _says_stored(self, result: Json) -> bool:
        told = result.items() if isinstance(result, dict) else ()
        return any(failures.is_telling(k) and re.fullmatch(r"True|20\d", str(v)) for k, v in told)

    def _named(self) -> Outcome | None:
        """From a list of errors, each with the index of its record."""
        count = len(self._sent)
        for errors in refusals.error_lists(self._reply):
            places = [failures.index_in(error) for error in errors]
            refused = {
                place: _reason(error)
                for place, error in zip(places, errors, strict=True)
                if place is not None and place < count
            }
            if not errors or len(set(places)) != len(refused):
                continue
            if self._stored not in (None, 0, count - len(refused)):
                return None
            if self._stored or (self._stored is None and self.may_be_partial):
                return Outcome(refused)
            if self._stored == 0 or self._response.status_code in (400, 422):
                return Outcome(refused, [index for index in range(count) if index not in refused])
            raise self._unclear("it names the records at fault, and not what became of the others")
        return None

    @cached_property
    def _stored(self) -> int | None:
        """How many records the reply says were stored."""
        for key, value in self._reply.items() if isinstance(self._reply, dict) else ():
            if _STORED.fullmatch(plain(key)) and not isinstance(value, bool):
                return len(value) if isinstance(value, list) else whole_number(value)
        return None

    def _unclear(self, why: str) -> Unclear:
        return unclear(self._response, why)


def unclear(response: httpx.Response, why: str) -> Unclear:
    return Unclear(
        f"{why}: {replies.described(response)}. `results` and `replies` say how to read such a "
        "reply; without `batch_size`, each record gets its own."
    )


def _id_at(result: Json, path: str) -> Json:
    found = paths.find(encode(result).encode(), path)
    return None if isinstance(found, dict | list | bool) or found == "" else found


def _are_places(errors: dict[str, Json], count: int) -> bool:
    return all(key.isdecimal() and int(key) < count for key in errors)


def _as_result(value: Json) -> Json:
    """A flag may stand for a whole reply, or for one record's result."""
    return _NO if value is False else {"ok": True} if value is True else value


def _marks(path: str, value: Json) -> bool:
    """A flag such as `success` marks by being false, and a status by being a bad one."""
    name = str((paths.steps_of(path) or ("",))[-1])
    if failures.denies_success(name) or plain(name) in ("status", "statuscode"):
        return bool(failures.failure_in({name: value}))
    return bool(value)


def _reason(result: Json) -> str:
    return str(redact(encode(result)))[:REASON_LENGTH]
