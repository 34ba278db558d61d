"""Adds an endpoint to a source. One that asks for a single URL keeps that as its first."""

import re
from typing import Any

from levada_monitor.jobs.prompts import variables_in
from levada_toolkit.text import Text

# The other options say how to reach the API, and stay with the source for all endpoints.
_OF_ONE_TABLE = (
    *("url", "method", "query", "json", "form", "multipart", "body", "poll", "for_each"),
    *("records", "paginate", "format", "columns_path", "field_names", "header", "skip_status"),
    *("fields", "types", "exclude", "keys", "incremental"),
)
_ORIGIN = re.compile(r"(\w+://[^/?#]+)(.*)", re.DOTALL)


def add_endpoint(source: dict[str, Any], table: str | None) -> None:
    """`table` is the name that the source's records have, if they were ever loaded under it."""
    if source.get("endpoints") or not isinstance(source.get("url"), str):
        source["endpoints"] = [*source.get("endpoints", []), {}]
        return
    first = {key: source.pop(key) for key in _OF_ONE_TABLE if key in source}
    if "base_url" not in source and (found := _ORIGIN.fullmatch(first["url"])):
        source["base_url"], first["url"] = Text.of(found[1]), Text.of(found[2] or "/")
    query = first["query"] if isinstance(first.get("query"), dict) else {}
    if credentials := {name: value for name, value in query.items() if variables_in(value)}:
        source["query"] = credentials
        first["query"] = {name: query[name] for name in query if name not in credentials}
    words = re.findall(r"(?:^|/)([^\W\d][\w-]*)", first["url"].partition("?")[0])
    first = {key: value for key, value in first.items() if value != {}}
    source["endpoints"] = [{"table": table or (words or ["first"])[-1]} | first, {}]
