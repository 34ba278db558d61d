"""The `restapi` reader and writer, as `rest` steps."""

import json
import re
from typing import Any

from levada.errors import JobError
from levada_dataworks.block import Block
from levada_dataworks.ends import PLATFORM_KEYS, Options, Setting, Source, Target, given, type_of
from levada_dataworks.parsing import parse

_BATCH_SIZE = 512
_SIGNATURE = "the Aliyun API signature, whose scheme is not documented,"


def source(block: Block, setting: Setting) -> Source:
    method = block.word("method", "GET", "POST", default="GET")
    block.word("dataMode", "oneData", "multiData", default="multiData")
    required = block.word("dirtyData", "dirty", "null", default="dirty") == "dirty"
    columns, fields = _columns(block), list[Options]()
    for number, column in enumerate(columns, 1):
        path = column.required("name")
        repeated = any(field["name"] == path for field in fields)
        named = {"name": f"{path} ({number})", "path": path} if repeated else {"name": path}
        fields.append(named | ({"required": True} if required else {}))
    step = {
        "read": "rest",
        **_request(block, setting, method, takes_body=method == "POST"),
        "records": block.text("dataPath") or "$",
        "paginate": _loop(block, method),
        "fields": fields,
        "flatten_depth": 0,
    }
    block.finish(*PLATFORM_KEYS, "requestParam", "startIndex", "endIndex", "step")
    return Source([step], len(columns), {"columns": [type_of(column) for column in columns]})


def target(block: Block, setting: Setting) -> Target:
    method = block.word("method", "POST", "PUT", default="POST")
    batched = block.word("dataMode", "oneData", "multiData") == "multiData"
    into = [{"name": column.required("name"), **type_of(column)} for column in _columns(block)]
    step = {
        "write": "rest",
        **_request(block, setting, method, takes_body=False),
        "fields": [column["name"] for column in into],
        "records": block.text("dataPath"),
        "batch_size": block.number("batchSize", 1) or _BATCH_SIZE if batched else None,
    }
    block.finish(*PLATFORM_KEYS, "batchSize")
    return Target(given(step), {"into": into, "to": "json"})


def _columns(block: Block) -> list[Block]:
    if not (columns := block.blocks("column", shorthand="name")):
        raise block.error("column", "is required.")
    for column in columns:
        if column.required("name") == "*":
            raise block.error("column", '"*" is not supported. List the paths.')
        type_of(column)
        column.finish(*PLATFORM_KEYS)
    return columns


def _request(block: Block, setting: Setting, method: str, takes_body: bool) -> Options:
    block.word("responseType", "json", default="json")
    block.word("encoding", "utf-8", default="utf-8")
    connection, parameters = setting.connection(block), _json_or_text(block, "parameters")
    url = block.text("url", block.variables.url)
    if url is None and not connection.keys() & {"url", "base_url"}:
        raise block.error("url", "is required.")
    request: Options = {"connection": block.text("datasource"), "url": url, "method": method}
    if isinstance(parameters, str):
        if url is None and "url" in connection:
            url = block.variables.placeholder(connection["url"])
        with block.at("parameters"):
            query = block.variables.url(f"?{parameters.strip().lstrip('?&')}")[1:]
        url = (url or "").partition("#")[0]
        joint = "&" if "?" in block.variables.shown(url) else "?"
        request["url"] = url.rstrip("?&") + joint + query.replace("#", "%23")
    elif parameters is not None and not takes_body:
        request["query"] = _pairs(block, "parameters", parameters)
    if request["url"]:  # Braces would name a record's field.
        request["url"] = request["url"].replace("{", "%7B").replace("}", "%7D")
    timeout = block.number("socketTimeout", 1)
    request |= {
        "headers": _headers(block, connection),
        "auth": _auth(block),
        "timeout_seconds": timeout and timeout / 1000,
        "retries": None if "retries" in connection else 0,
    }
    if takes_body and not isinstance(parameters, str):
        return given(request) | {"json": {} if parameters is None else parameters}
    return given(request)


def _json_or_text(block: Block, key: str) -> Any:
    """An object or array, filled in, which may be written as a string; else the text as it is."""
    value = block.raw(key)
    with block.at(key):
        if isinstance(value, str) and value.lstrip().startswith(("{", "[")):
            value = parse(value, "its text", block.variables.given)
        elif isinstance(value, str) and re.fullmatch(r"\$\{[^{}]*\}", value):
            value = block.variables.text(value)
            value = parse(value, "its text", lambda _: None) if value[:1] in ("{", "[") else value
        if isinstance(value, dict | list):
            return block.variables.filled(value)
        if value is not None and not isinstance(value, str):
            raise JobError("expected an object or a text.")
    return value if value and value.strip() else None


def _pairs(block: Block, key: str, value: Any) -> Options:
    if not isinstance(value, dict):
        raise block.error(key, "expected an object of names and values.")

    def text(item: Any) -> str:
        if isinstance(item, dict | list):
            raise block.error(key, "a value cannot be an object here.")
        return json.dumps(item) if isinstance(item, bool) else str(item)

    return {
        name: list(map(text, item)) if isinstance(item, list) else text(item)
        for name, item in value.items()
        if item is not None
    }


def _headers(block: Block, connection: Options) -> Options:
    """A name keeps its first spelling, so that a later value takes the earlier one's place."""
    spellings = {name.lower(): str(name) for name in connection.get("headers") or ()}
    headers = {}
    for key in ("defaultHeader", "customHeader"):
        for name, value in _pairs(block, key, _json_or_text(block, key) or {}).items():
            headers[spellings.setdefault(name.lower(), name)] = value
    return headers


def _auth(block: Block) -> Options | None:
    stated = (block.text("authType") or "").lower()
    user, password, token = map(block.text, ("authUsername", "authPassword", "authToken"))
    if re.search("sign|aliyun", stated):
        block.refuse("authType", _SIGNATURE)
    for key in ("accessKey", "accessSecret"):
        block.raw(key) if stated else block.refuse(key, _SIGNATURE)
    if "none" in stated or re.fullmatch("no.?auth", stated):
        return None
    if stated and not re.search("basic|token|bearer", stated):
        block.refuse("authType", f'"{block.text("authType")}"')
    if not (user or password or token) and (not stated or block.has("datasource")):
        return None
    if not stated and token and user:
        raise block.error("authType", "is required, as there is both a user and a token.")
    if "basic" in stated or not (stated or token):
        return given(
            {"type": "basic", "username": block.required("authUsername"), "password": password}
        )
    return {"type": "bearer", "token": block.required("authToken")}


def _loop(block: Block, method: str) -> Options:
    if block.word("requestTimes", "single", "multiple", default="single") == "single":
        return {"type": "none"}
    name = block.required("requestParam")
    start, end = block.required("startIndex"), block.required("endIndex")
    if not block.variables.is_placeholder(start) and not block.variables.is_placeholder(end):
        start, end = (block.typed(key, int) for key in ("startIndex", "endIndex"))  # type: ignore[assignment]
        if end < start:
            raise block.error("endIndex", f"is {end}, which lies before startIndex, {start}.")
    loop = {
        "type": "page",
        "param": name,
        "start": start,
        "end": end,
        "step": block.number("step", 1),
    }
    if method == "POST":  # There the name is a path, and must lead to the top level.
        path = f"$[{json.dumps(name)}]" if re.search(r"[.\[\]$]", name) else name
        loop |= {"param": path, "in": "body"}
    return given(loop)
