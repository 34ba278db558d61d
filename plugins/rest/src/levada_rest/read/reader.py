"""The REST reader: its options, its tables, and the request that each begins with."""

import codecs
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from datetime import UTC, datetime
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any

from attrs import evolve, frozen

from levada.contract import Context, Horizon, Item, Json, Paginator, Reader, Selection, Split
from levada.errors import JobError, LevadaError, Problem, suggest
from levada.hooks import hookimpl
from levada.options import option
from levada.shape import Field, Incremental
from levada_rest import urls
from levada_rest.client import Client, shown, template_of
from levada_rest.options import BODY_OPTIONS, FIELD, ClientOptions, check_paths, refuse
from levada_rest.paging.decoding import Decoding, check_format
from levada_rest.paging.discovery import Findings
from levada_rest.paging.fetching import Fetcher, Refused
from levada_rest.paging.pager import Paging
from levada_rest.paging.paginators import OnePage
from levada_rest.paging.survey import survey
from levada_rest.read import children
from levada_rest.read.bounds import Bounds, bounded, check_places, spelling_of
from levada_rest.read.poll import Poll
from levada_rest.read.spans import DAY, Span, Spelling
from levada_rest.template import Template, holds_credential
from levada_toolkit.http import same_origin
from levada_toolkit.json import encode
from levada_toolkit.options import build, given_options, override
from levada_toolkit.values import Pairs

if TYPE_CHECKING:
    from levada_rest.read.halving import Query

_DEFAULT_CONCURRENCY = 8
_LARGEST_TRIED_MB = 16
_Fill = Callable[[Template], Template]
_Fetch = Callable[[Json, _Fill, str, Json], children.Items]  # By cursor, label and checkpoint.


@frozen
class RestReader(ClientOptions, Reader):
    """Reads every page of a JSON API."""

    records: str | None = option(
        None, help="The path of the records in a reply; unset, its only array of objects."
    )
    paginate: Paginator | None = option(None, help="How to page; unset, it is found by trial.")
    skip_status: list[int] = option([], help="Statuses that mean there are no records.")
    allow_partial: bool = option(False, help="Accept a read that is known to be incomplete.")
    format: str | None = option(None, help="The file reader for replies; unset, by content type.")
    encoding: str | None = option(None, help="The encoding of replies; unset, JSON is UTF-8.")
    columns_path: str | None = option(None, help="Where a reply names the columns of its arrays.")
    field_names: list[str] = option([], help="The names of the columns, for rows that are arrays.")
    header: bool | None = option(None, help="Whether the first row names the columns.")
    endpoints: list[dict[str, Any]] = option(
        [], help="Several tables: each entry has `table`, and any options that differ."
    )
    for_each: str | children.Listed | None = option(
        None, help="An earlier endpoint's table, whose records fill in `{field}`; or a list."
    )
    parent_keys: list[str] = option(
        [], help="The parent's fields to carry: its `keys`, or else those in the URL."
    )
    incremental: bool | Bounds = option(False, help="Read only what is new, in windows if need be.")
    poll: Poll | None = option(None, help="The request starts an export: how to get its result.")

    def __attrs_post_init__(self) -> None:
        super().__attrs_post_init__()
        check_paths(self, "columns_path", *["records"] * (self.format != "xml"))
        for name, check in (("format", check_format), ("encoding", _check_encoding)):
            try:
                if value := getattr(self, name):
                    check(value)
            except JobError as error:
                raise JobError(*error.under(name)) from None
        if self.paginate:
            try:
                check_paths(self.paginate, "total_path", "has_more_path", "is_last_path")
                if self.paginate.has_more_path and self.paginate.is_last_path:
                    raise refuse("is_last_path", "set it or `has_more_path`, not both.")
            except JobError as error:
                raise JobError(*error.under("paginate")) from None
        if self.incremental is True:
            raise refuse("incremental", "name the field that grows: {field: updated_at}.")
        if (bounds := self._bounds) and bounds.start is not None:
            try:
                Spelling.of(bounds.start, self._cursor_format)
            except LevadaError as error:
                raise refuse("incremental.start", str(error)) from None

    @property
    def parent(self) -> str | None:
        return self.for_each if isinstance(self.for_each, str) else None

    @property
    def is_one_table(self) -> bool:
        return not self.endpoints

    @property
    def cursor_per(self) -> Sequence[str]:
        if isinstance(each := self.for_each, children.Listed):
            return [f"_{each.as_}"]
        return [children.carried_name(each, key) for key in self.parent_keys] if each else ()

    @property
    def _bounds(self) -> Bounds | None:
        """If the request has an upper bound."""
        bounds = self.incremental
        return bounds if isinstance(bounds, Bounds) and bounds.has_end else None

    @property
    def _cursor_format(self) -> str | None:
        name = self._bounds.field if self._bounds else ""
        listed = (field for field in self.fields or () if name in (field.name, field.path))
        declared = self.types.get(name) or next(listed, None)
        return declared.format if declared else None

    def selects(self) -> Selection:
        path, filters, server = self.asked()
        own = ("records", "skip_status", "for_each", "parent_keys")
        chosen = {name: value for name, value in given_options(self).items() if name in own}
        if self.incremental and isinstance(self.for_each, children.Listed):
            chosen["for_each"] = {"as": self.for_each.as_}  # Each item has its own cursor.
        endpoints = [
            {k: v for k, v in e.items() if k in ("table", "url", "query")} for e in self.endpoints
        ]
        return Selection([path, *endpoints], {**filters, **chosen}, server)

    def check(self, context: Context) -> None:
        paginators = [reader.paginate for reader in self.tables(context).values()]
        if any(each and each.size and not each.size_param for each in paginators):
            context.warn("`paginate.size` is not sent, as `size_param` does not say its name.")

    def connect(self, context: Context) -> Mapping[str, Json] | None:
        if not (self.paginate or self.endpoints or self.poll or self.for_each or self._bounds):
            self._check_request()
            client = self._client(context)
            client.most_mb = _LARGEST_TRIED_MB
            decoding, template = self._decoding(context), self._template(None)
            paging = Paging(client, template, None, decoding, Findings(), self.skip_status)
            return survey(paging, lambda why: context.warn(f"{shown(template.url)}: {why}"))
        for reader in self.tables(context).values():
            if not (reader.parent or reader.poll):  # An export would be started.
                client, template = reader._client(context), reader._sample(context.now)
                paginator, decoding = reader.paginate or OnePage(), reader._decoding(context)
                try:
                    Fetcher(client, template, paginator, decoding, reader.skip_status).take(None)
                except Refused as refusal:
                    if refusal.verdict not in ("skip", "reject"):
                        raise
        return None

    def tables(self, context: Context) -> Mapping[str, "RestReader"]:
        if not self.endpoints:
            if self.parent:
                raise refuse("for_each", "belongs in an entry of `endpoints`.")
            self._check_request()
            return {"": self._carrying()}
        readers: dict[str, RestReader] = {}
        problems: list[Problem] = []
        for index, entry in _parents_first(self.endpoints):
            try:
                table = _table_of(entry, readers)
                readers[table] = self  # So that its children are not blamed if it fails.
                readers[table] = self._endpoint(entry, table, readers)
            except JobError as error:
                problems += error.under("endpoints", index)
        if problems:
            raise JobError(*problems)
        return readers

    def read(self, context: Context, split: Split) -> Iterator[Item]:
        client, each = self._client(context), self.for_each
        fetch = self._fetching(client)
        if each is None:
            return self._with_clock(client, fetch(split.since, lambda own: own, "", split.resume))
        cursors, sample = split.since or {}, self._sample(context.now)
        fill: Callable[[Template, children.Parent], Template]
        if isinstance(each, children.Listed):
            keys, fill, noun = [each.as_], Template.substituted, "item"
            parents: Iterable[children.Parent] = [{each.as_: item} for item in each.items.value]
        else:
            keys, fill, noun = self.parent_keys, Template.filled, f"{each} record"
            names = list(dict.fromkeys([*sample.field_names, *keys]))
            parents = children.parents(context.table(each), names, each)

        def read_one(number: int, parent: children.Parent, resume: Json) -> children.Items:
            label, key = f"{noun} {number}", [parent[name] for name in keys]
            try:
                fill(sample, parent)
            except ValueError as error:
                return children.rejecting(parent, str(error), label)
            since = cursors.get(encode(key), cursors.get(""))
            items = fetch(since, lambda own: fill(own, parent), f"{label}, ", resume)
            return children.carrying(items, dict(zip(self.cursor_per, key, strict=True)))

        items = children.in_order(
            parents, read_one, client.concurrency, split.resume, not self.parent
        )
        return self._with_clock(client, items)

    def _fetching(self, client: Client) -> _Fetch:
        """How to get all records from a cursor on: by windows, of exports or of pages."""
        context, bounds, template = client.context, self._bounds, lru_cache(64)(self._template)
        decoding, findings = self._decoding(context), Findings()

        def paging(request: Template, label: str, skipped: Sequence[int] = ()) -> Paging:
            lenience = skipped, self.allow_partial
            made = Paging(client, request, self.paginate, decoding, findings, *lenience, label)
            made.gathers = not (bounds or self.poll or self.for_each)
            return made

        def query(request: Template, label: str) -> "Query":
            if not self.poll:
                return paging(request, label, self.skip_status)
            from levada_rest.read.exports import Export

            export = Export(
                client, request, self.poll, decoding, partial(paging, label=label), label
            )
            export.skip_status, export.allow_partial = self.skip_status, self.allow_partial
            export.is_paged = self.paginate is not None
            return export

        if not bounds:
            return lambda since, fill, label, at: query(fill(template(since)), label).read(at)
        from levada_rest.read.windows import Windows

        keys = [key for key in self.keys if key not in self.cursor_per]
        windows = Windows(
            context,
            bounds,
            self._cursor_format,
            keys,
            client.concurrency,
            shown(client.home.copy_with(userinfo=b"")),
        )

        def fetch(since: Json, fill: _Fill, label: str, resume: Json) -> children.Items:
            def ask(start: Json, end: Json) -> "Query":
                return query(fill(template(start, end)), label + f"from {start}, " * bool(start))

            return windows.read(ask, since, resume, is_resumable=not self.parent)

        return fetch

    def _with_clock(self, client: Client, items: children.Items) -> Iterator[Item]:
        """The API's clock, once a reply has told it."""
        began, told = datetime.now(UTC), not self.incremental
        with closing(items):
            for item in items:
                if not told and client.clock_ahead is not None:
                    told = True
                    yield Horizon(began + client.clock_ahead)
                yield item

    def _decoding(self, context: Context) -> Decoding:
        names = self.columns_path, self.field_names, self.header
        cursor = given_options(self.paginate).get("cursor_path") if self.paginate else None
        own = self.keys, cursor in ("nextPageToken", "next_page_token")
        return Decoding(context, self.records, self.format, self.encoding, *names, *own)

    def _client(self, context: Context) -> Client:
        concurrency = self.concurrency or context.concurrency or _DEFAULT_CONCURRENCY
        return Client(context, self, concurrency)

    def _check_request(self) -> None:
        self.check_address()
        if isinstance(self.incremental, Incremental):
            check_places(self.incremental, template_of(self))
        each = self.for_each
        if isinstance(each, children.Listed) and not template_of(self).mentions(each.as_):
            raise refuse("for_each", f"the request has no {{{each.as_}}} to fill in.")
        path = self._sample(datetime.now(UTC)).url.partition("?")[0]
        if not self.parent and (field := FIELD.search(path)):
            hint = "It needs an endpoint with `for_each`; a parameter is written ${name}."
            raise refuse("url", f"nothing fills in {field[0]}. {hint}")
        if self.paginate and self.paginate.in_ == "body":
            template_of(self).with_body_values({})  # Refuses a body that takes no values.

    def _endpoint(
        self, entry: Mapping[str, Any], table: str, earlier: Mapping[str, "RestReader"]
    ) -> "RestReader":
        changes = {key: value for key, value in entry.items() if key != "table"}
        if "endpoints" in changes:
            raise refuse("endpoints", "an endpoint cannot have endpoints of its own.")
        if changes.keys() & BODY_OPTIONS:
            changes = dict.fromkeys(BODY_OPTIONS) | changes
        reader, shared = override(self, changes | {"endpoints": []}), self
        if "base_url" not in changes and self._is_elsewhere(reader):
            # What the step's credentials were given for is another origin.
            query = {
                k: v for k, v in (self.query or {}).items() if not any(map(holds_credential, v))
            }
            shared = evolve(self, base_url=None, auth=None, headers=None, query=Pairs(query))
            shared = evolve(shared, client_cert=None, client_key=None)
            reader = override(shared, changes | {"endpoints": []})
        reader = evolve(
            reader,
            headers=_merged(shared.headers, reader.headers, ignore_case=True),
            query=_merged(shared.query, reader.query),
        )
        reader._check_request()
        parents = {name: each for name, each in earlier.items() if name != table}
        return (reader._child_of(reader.parent, parents) if reader.parent else reader)._carrying()

    def _is_elsewhere(self, endpoint: "RestReader") -> bool:
        try:
            return not same_origin(urls.parsed(self.address), urls.parsed(endpoint.address))
        except LevadaError:  # The step names no origin, or the endpoint's own check will fail.
            return False

    def _child_of(self, table: str, earlier: Mapping[str, "RestReader"]) -> "RestReader":
        if table not in earlier:
            hint = suggest(table, earlier, "It can follow")
            raise refuse(
                "for_each", f'no endpoint gives the table "{table}" before this one. {hint}'
            )
        used = self._sample(datetime.now(UTC)).field_names
        if not used:
            raise refuse("for_each", "neither the URL nor the query has a {field} to fill in.")
        return evolve(self, parent_keys=self.parent_keys or earlier[table].keys or used)

    def _carrying(self) -> "RestReader":
        """With what `for_each` adds among its `fields`."""
        if self.fields is None or not self.for_each:
            return self
        chosen = {name for field in self.fields for name in (field.name, field.path)}
        carried = (Field(name=name) for name in self.cursor_per if name not in chosen)
        return evolve(self, fields=[*self.fields, *carried])

    def _template(self, since: Json, until: Json = None) -> Template:
        """The step's request, with the incremental bounds in their places."""
        if not isinstance(self.incremental, Incremental):
            return template_of(self)
        in_body = bool(self.paginate and self.paginate.in_ == "body" and not self.poll)
        return bounded(template_of(self), self.incremental, since, until, in_body)

    def _sample(self, now: datetime) -> Template:
        """A request that it might send, but for a parent's fields."""
        since: Json = getattr(self.incremental, "start", None)
        until = None
        if bounds := self._bounds:
            spelling = spelling_of(bounds, None, self._cursor_format)
            end = int(now.timestamp()) - DAY
            since, until = Span(end - spelling.unit, end, spelling).bounds
        template, each = self._template(since, until), self.for_each
        return template.substituted(
            {each.as_: each.items.value[0]} if isinstance(each, children.Listed) else {}
        )


def _check_encoding(name: str) -> None:
    try:
        b"".decode(codecs.lookup(name).name)
    except LookupError:
        raise JobError(f'"{name}" is not a text encoding.') from None


def _parents_first(entries: list[dict[str, Any]]) -> list[tuple[int, dict[str, Any]]]:
    """In their order, but that an entry waits for the one whose records it needs."""
    places = {str(entry.get("table")): index for index, entry in enumerate(entries)}

    def turn(index: int) -> tuple[int, int]:
        line = [index]
        while (parent := places.get(str(entries[line[-1]].get("for_each")), index)) not in line:
            line.append(parent)
        return max(line), len(line)

    return [(index, entries[index]) for index in sorted(range(len(entries)), key=turn)]


def _table_of(entry: Mapping[str, Any], earlier: Mapping[str, object]) -> str:
    table = build(str, entry.get("table") or "")
    if not table:
        raise refuse("table", "is required.")
    if table in earlier:
        raise refuse("table", f'"{table}" is the table of an earlier endpoint too.')
    return table


def _merged(shared: Pairs | None, own: Pairs | None, ignore_case: bool = False) -> Pairs | None:
    if not (shared and own):
        return own
    fold = str.lower if ignore_case else str
    replaced = set(map(fold, own))
    return Pairs({name: v for name, v in shared.items() if fold(name) not in replaced} | own)


@hookimpl
def levada_readers() -> dict[str, type[Reader]]:
    return {"rest": RestReader}
