"""Loads a spec, and the files of the same origin that it refers to."""

import re
from contextlib import closing
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urldefrag, urljoin, urlsplit
from urllib.request import url2pathname

import httpx
import msgspec

from levada.contract import Json
from levada.errors import JobError, LevadaError
from levada_rest import urls
from levada_toolkit.http import HttpClient, same_origin
from levada_toolkit.values import Pairs, Url, scheme_of

Node = dict[str, Any]
_MOST_MB, _SECONDS, _MOST_REDIRECTS, _MOST_FILES = 128, 60, 10, 5000
_WORDS = {"true": True, "True": True, "false": False, "False": False, "null": None, "~": None}
_INTEGER = re.compile(r"0|-?[1-9]\d{0,30}")


def block(value: Json) -> Node:
    """Specs are often wrong, and one fault should not cost the other operations."""
    return value if isinstance(value, dict) else {}


def listed(value: Json) -> list[Json]:
    return value if isinstance(value, list) else []


class Spec:
    def __init__(self, source: str, headers: Pairs | None) -> None:
        self._headers = headers.flat() if headers else []
        self.address: str | None = None  # If it is on the web.
        if "\n" in source or source.lstrip().startswith("{"):
            self._place, content = Path("-").absolute().as_uri(), source.encode()
        elif scheme_of(source) in ("http", "https"):
            self._home = urls.parsed(Url.from_option(source))
            found, content = self._fetched(self._home, anywhere=True)
            self._place = self.address = str(found.copy_with(userinfo=b"", query=None))
        else:
            self._place, content = Path(source).absolute().as_uri(), _read(source)
        self.root = block(_parsed(content))
        self.is_swagger = "swagger" in self.root
        if not re.match(r"[23](\.|$)", str(self.root.get("openapi") or self.root.get("swagger"))):
            raise JobError("this is no OpenAPI spec: it has neither `openapi: 3` nor `swagger: 2`.")
        self._documents: dict[str, Json] = {"": self.root, self._place: self.root}
        self.unresolved: dict[str, str] = {}  # Why, for each reference.

    def resolve(self, value: Json) -> Node:
        """What a node stands for; empty if its reference leads nowhere."""
        seen = set()
        while isinstance(reference := block(value).get("$ref"), str) and reference not in seen:
            seen.add(reference)
            value = self._target(reference)
        return block(value)

    def _target(self, reference: str) -> Json:
        place, _, pointer = reference.partition("#")
        try:
            found = self._documents[place] if place in self._documents else self._document(place)
            for step in unquote(pointer).split("/")[1:]:
                step = step.replace("~1", "/").replace("~0", "~")
                found = found[int(step) if isinstance(found, list) else step]
            if pointer and not pointer.startswith("/"):
                raise LookupError
            return found
        except (LookupError, TypeError, ValueError):
            self.unresolved.setdefault(reference, "it leads nowhere")
        except LevadaError as error:
            self.unresolved[reference] = str(error).rstrip(".")
        return None

    def _document(self, reference: str) -> Json:
        if (place := urljoin(self._place, reference)) in self._documents:
            return self._documents[place]
        parts, is_web = urlsplit(place), scheme_of(place) in ("http", "https")
        if len(self._documents) > _MOST_FILES:
            raise LevadaError(f"the spec has more than {_MOST_FILES:,} files")
        if self.address and is_web and same_origin(httpx.URL(self.address), urls.parsed(place)):
            self._documents[place] = None  # So that one that fails is asked for only once.
            content = self._fetched(urls.parsed(place))[1]
        elif not self.address and parts.scheme == "file" and not parts.netloc:
            if not Path(path := url2pathname(parts.path)).is_file():
                raise LevadaError("there is no such file")
            content = _read(path)
        else:
            raise LevadaError("it lies on another origin, and is not fetched")
        self._documents[place] = _anchored(_parsed(content), place)
        return self._documents[place]

    def _fetched(self, url: httpx.URL, anywhere: bool = False) -> tuple[httpx.URL, bytes]:
        first = url
        with closing(HttpClient()) as client:
            for _ in range(_MOST_REDIRECTS):
                accept = "application/json, application/yaml;q=0.9, */*;q=0.8"
                usual = {"Accept": accept, "Accept-Encoding": "gzip", "User-Agent": "levada"}
                headers = httpx.Headers(usual)
                headers.update(self._headers if same_origin(self._home, url) else [])
                reply = client.send(httpx.Request("GET", url, headers=headers), _SECONDS, _MOST_MB)
                if not reply.has_redirect_location:
                    break
                url = urls.parsed(reply.headers["location"], url)
                if not (anywhere or same_origin(first, url)):
                    raise LevadaError("it redirects to another origin, and is not fetched")
        if reply.status_code != 200:
            hint = " Give a header with -o headers.NAME=VALUE." * (reply.status_code in (401, 403))
            raise LevadaError(f"{url.host}{url.path} answered {reply.status_code}.{hint}")
        return url, reply.content


def _read(path: str) -> bytes:
    try:
        with open(path, "rb") as file:
            content = file.read((_MOST_MB << 20) + 1)
    except OSError as error:
        raise JobError(f"cannot read {path}: {error.strerror}.") from None
    if len(content) > _MOST_MB << 20:
        raise JobError(f"{path} is larger than {_MOST_MB} MB.")
    return content


def _anchored(document: Json, place: str) -> Json:
    """With its references made absolute, as its nodes will be used far from it."""
    waiting, seen = [document], set()
    while waiting:
        if isinstance(node := waiting.pop(), dict | list) and id(node) not in seen:
            seen.add(id(node))
            waiting += node.values() if isinstance(node, dict) else node
            if isinstance(node, dict) and isinstance(node.get("$ref"), str):
                file, pointer = urldefrag(node["$ref"])
                node["$ref"] = f"{urljoin(place, file)}#{pointer}"
    return document


def _parsed(content: bytes) -> Json:
    try:
        return msgspec.json.decode(content.removeprefix(b"\xef\xbb\xbf"))
    except (ValueError, RecursionError):
        import yaml

    try:
        return _from_yaml(content)
    except (yaml.YAMLError, KeyError) as error:
        mark = getattr(error, "problem_mark", None)
        where = f" (line {mark.line + 1})" if mark else ""
        raise JobError(f"the spec is neither JSON nor YAML{where}.") from None


def _from_yaml(content: bytes) -> Json:
    """From the parser's events: quicker than `yaml.load`, and `on` or `1.10` stays as written."""
    import yaml

    anchors: dict[str, Json] = {}
    stack: list[tuple[Any, list[Json]]] = [(None, [])]
    for event in yaml.parse(content, getattr(yaml, "CBaseLoader", yaml.BaseLoader)):
        value: Json
        if isinstance(event, yaml.ScalarEvent):
            start, text = event, event.value
            value = int(text) if _INTEGER.fullmatch(text) else _WORDS.get(text, text)
            is_key = isinstance(stack[-1][0], yaml.MappingStartEvent) and not len(stack[-1][1]) % 2
            value = text if event.style or is_key else value
        elif isinstance(event, yaml.CollectionStartEvent):
            stack.append((event, []))
            continue
        elif isinstance(event, yaml.CollectionEndEvent):
            start, value = stack.pop()
            if isinstance(event, yaml.MappingEndEvent):
                pairs = zip(value[::2], value[1::2], strict=True)
                value = {key: item for key, item in pairs if isinstance(key, str)}
                merged = value.pop("<<", [])
                for each in merged if isinstance(merged, list) else [merged]:
                    value = block(each) | value
        elif isinstance(event, yaml.AliasEvent):
            stack[-1][1].append(anchors[event.anchor or ""])
            continue
        else:
            continue
        if start.anchor:
            anchors[start.anchor] = value
        stack[-1][1].append(value)
    return next(iter(stack[0][1]), None)
