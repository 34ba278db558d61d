"""The REST reader: its options, its tables, and the request that each begins with."""

import codecs
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from datetime import UTC, datetime
from functools import cache
from typing import Any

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
from levada_rest.template import Template, holds_credential, steps_to, text_of
from levada_toolkit import paths
from levada_toolkit.http import same_origin
from levada_toolkit.json import encode
from levada_toolkit.options import build, given_options, override
from levada_toolkit.values import Pairs

_DEFAULT_CONCURRENCY = 8
_LARGEST_TRIED_MB = 16
_SINCE = "{since}"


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
    for_each: str | None = option(
        None, help="In an endpoint: an earlier table, whose records fill in `{field}`."
    )
    parent_keys: list[str] = option(
        [], help="The parent's fields to carry: its `keys`, or else those in the URL."
    )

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

    @property
    def parent(self) -> str | None:
        return self.for_each

    @property
    def is_one_table(self) -> bool:
        return not self.endpoints

    @property
    def cursor_per(self) -> Sequence[str]:
        table = self.for_each
        return [children.carried_name(table, key) for key in self.parent_keys] if table else ()

    def selects(self) -> Selection:
        path, filters, server = self.asked()
        own = ("records", "skip_status", "for_each", "parent_keys")
        chosen = {name: value for name, value in given_options(self).items() if name in own}
        endpoints = [
            {k: v for k, v in e.items() if k in ("table", "url", "query")} for e in self.endpoints
        ]
        return Selection([path, *endpoints], {**filters, **chosen}, server)

    def check(self, context: Context) -> None:
        paginators = [reader.paginate for reader in self.tables(context).values()]
        if any(each and each.size and not each.size_param for each in paginators):
            context.warn("`paginate.size` is not sent, as `size_param` does not say its name.")

    def connect(self, context: Context) -> Mapping[str, Json] | None:
        if not (self.paginate or self.endpoints):
            self._check_request()
            client = self._client(context)
            client.most_mb = _LARGEST_TRIED_MB
            decoding, template = self._decoding(context), self._template(None)
            paging = Paging(client, template, None, decoding, Findings(), self.skip_status)
            return survey(paging, lambda why: context.warn(f"{shown(template.url)}: {why}"))
        for reader in self.tables(context).values():
            if not reader.for_each:
                client, template = reader._client(context), reader._template(None)
                paginator, decoding = reader.paginate or OnePage(), reader._decoding(context)
                try:
                    Fetcher(client, template, paginator, decoding, reader.skip_status).take(None)
                except Refused as refusal:
                    if refusal.verdict not in ("skip", "reject"):
                        raise
        return None

    def tables(self, context: Context) -> Mapping[str, "RestReader"]:
        if not self.endpoints:
            if self.for_each:
                raise refuse("for_each", "belongs in an entry of `endpoints`.")
            self._check_request()
            return {"": self}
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
        client, table = self._client(context), self.for_each
        decoding, findings = self._decoding(context), Findings()

        def paging(template: Template, label: str = "") -> Paging:
            lenience = self.skip_status, self.allow_partial
            return Paging(client, template, self.paginate, decoding, findings, *lenience, label)

        if table is None:
            return self._with_clock(client, paging(self._template(split.since)).read(split.resume))
        cursors = split.since or {}
        template = cache(self._template)

        def read_one(number: int, parent: children.Parent) -> children.Items:
            label = f"{table} record {number}"
            group = encode([parent[name] for name in self.parent_keys])
            try:
                filled = template(cursors.get(group, cursors.get(""))).filled(parent)
            except ValueError as error:
                return children.rejecting(parent, str(error), label)
            key = {children.carried_name(table, name): parent[name] for name in self.parent_keys}
            return children.carrying(paging(filled, f"{label}, ").read(), key)

        names = list(dict.fromkeys([*template(None).field_names, *self.parent_keys]))
        parents = children.parents(context.table(table), names, table)
        items = children.in_order(parents, read_one, client.concurrency, split.resume or 0)
        return self._with_clock(client, items)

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
        return Decoding(context, self.records, self.format, self.encoding, *names, self.keys)

    def _client(self, context: Context) -> Client:
        concurrency = self.concurrency or context.concurrency or _DEFAULT_CONCURRENCY
        return Client(context, self, concurrency)

    def _check_request(self) -> None:
        self.check_address()
        if not self.for_each and (field := FIELD.search(self.address.partition("?")[0])):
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
            reader = override(shared, changes | {"endpoints": []})
        reader = evolve(
            reader,
            headers=_merged(shared.headers, reader.headers, ignore_case=True),
            query=_merged(shared.query, reader.query),
        )
        reader._check_request()
        parents = {name: each for name, each in earlier.items() if name != table}
        return reader._child_of(reader.for_each, parents) if reader.for_each else reader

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
        used = self._template(None).field_names
        if not used:
            raise refuse("for_each", "neither the URL nor the query has a {field} to fill in.")
        keys = self.parent_keys or earlier[table].keys or used
        fields = self.fields
        if fields is not None:
            chosen = {name for field in fields for name in (field.name, field.path)}
            carried = (children.carried_name(table, key) for key in keys)
            fields = [*fields, *(Field(name=name) for name in carried if name not in chosen)]
        return evolve(self, parent_keys=keys, fields=fields)

    def _template(self, since: Json) -> Template:
        """The step's request, with the incremental cursor in its place."""
        template = template_of(self)
        param = self.incremental.param if isinstance(self.incremental, Incremental) else None
        if param is None:
            return template
        pattern = dict([*urls.params_of(template.url), *template.query]).get(param, "")
        if _SINCE in pattern:
            url = urls.without_params(template.url, lambda name, _: name == param)
            value = None if since is None else pattern.replace(_SINCE, text_of(since))
            return evolve(template, url=url).with_query({param: value})
        if since is None:
            return template
        in_json = template.kind == "json" and paths.walk(
            encode(template.body).encode(), steps_to(param)
        )
        in_form = param in (self.form_ or self.multipart or ())
        if in_json or in_form or (self.paginate and self.paginate.in_ == "body" and not pattern):
            return template.with_body_values({param: since})
        return template.with_query({param: since})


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
