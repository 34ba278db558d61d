"""Makes steps of the paths and URLs that `copy`, `preview` and the Python API are given."""

import os
import re
from collections.abc import Iterable
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import parse_qsl

from levada.errors import JobError
from levada.registry import registry
from levada.secrets import redact
from levada_engine.jobs import databases
from levada_engine.jobs.document import assignments, merged
from levada_toolkit import installed
from levada_toolkit.file_reader import files_within, unpacked_name
from levada_toolkit.globs import is_pattern
from levada_toolkit.options import options_of
from levada_toolkit.secrets import hide
from levada_toolkit.values import scheme_of

DELTA_LOG = "_delta_log/"
_CONDITIONS = {"if_absent", "if_etag", "if_generation", "overwrite"}


def _file_name(location: str) -> PurePosixPath:
    if scheme := scheme_of(location):
        location = location.partition("://")[2].partition("/")[2]
        if scheme in ("http", "https"):  # An object's key is taken as written.
            location = re.split("[?#]", location)[0]
    return PurePosixPath(unpacked_name(location.replace(os.sep, "/").rstrip("/")))


def _extension(location: str) -> str:
    return "jsonl" if location == "-" else _file_name(location).suffix[1:].lower()


def _for_databases(kind: str) -> list[str]:
    return installed.claims(kind, "role").get(databases.KIND, [])


def component_for(kind: str, location: str, remote_files: Iterable[str] = ()) -> str:
    if os.path.isdir(os.path.join(location, DELTA_LOG)):
        return "delta"
    scheme = scheme_of(location).partition("+")[0]
    by_extension = installed.claims(kind, "extension")
    names = installed.claims(kind, "scheme").get(scheme, [])
    names = names or (_for_databases(kind) if databases.is_url(location) else [])
    if not names or (kind == "reader" and scheme in registry().names("storage")):
        names = by_extension.get(_extension(location), names)
    if not names and databases.is_path(location):
        names = _for_databases(kind)
    if not names and kind == "reader":
        inside = set(map(_extension, remote_files or files_within(location)))
        names = sorted({name for each in inside for name in by_extension.get(each, [])})
    flag = "--from" if kind == "reader" else "--to"
    if len(names) > 1:
        raise JobError(f"{' and '.join(names)} could each take {location}. Choose with {flag}.")
    if not names:
        for name, value in parse_qsl(location.partition("?")[2]):
            hide(name, value)
        raise JobError(
            f"no installed {kind} knows {redact(location)} by its extension or scheme. "
            f"Name one with {flag}: {', '.join(registry().names(kind)) or 'none is installed'}. "
            "A database is given as a URL, such as sqlite:///shop.db."
        )
    return names[0]


def may_be_folder(location: str) -> bool:
    suffix = _extension(location)
    is_bare = location.endswith("/") and suffix not in installed.claims("reader", "extension")
    return (is_bare or not suffix) and not is_pattern(location)


def _step(
    verb: str, kind: str, location: str, options: dict[str, Any]
) -> tuple[dict[str, Any], Any]:
    name = options.get(verb) or component_for(kind, location)
    if name in _for_databases(kind) and databases.is_path(location):
        location = databases.url_of(location)
    known = options_of(installed.component(kind, name))
    place = (
        {"path" if "path" in known else "url": location} if known.keys() & {"path", "url"} else {}
    )
    place = place or ({"table": location} if "catalog" in known else {})
    return {verb: name} | place | options, known


def source_options(
    pairs: Iterable[str] = (),
    table: str | None = None,
    reader: str | None = None,
    query: str | None = None,
) -> dict[str, Any]:
    """The options that `-r`, `--source-table`, `--from` and `--query` give."""
    given = {"read": reader, "table": table, "query": query}
    return merged({k: v for k, v in given.items() if v}, assignments(pairs, "-r"))  # type: ignore[no-any-return]


def _plain_part(location: str) -> str:
    """The file's stem, or else the last folder, that has no wildcard."""
    name = _file_name(location)
    is_literal = scheme_of(location) in ("http", "https") or os.path.exists(location)
    parts = (name.stem, *(folder.name for folder in name.parents))
    return next((part for part in parts if is_literal or not is_pattern(part)), "")


def source_step(location: str, options: dict[str, Any]) -> dict[str, Any]:
    step, known = _step("read", "reader", location, options)
    if "table" in step and "table" not in known and "sheets" in known:
        step["sheets"] = step.pop("table")
    if "tables" in known and not step.keys() & {"table", "tables", "query"}:
        step["tables"] = "*"
    stem = _plain_part(location)
    # The step's name is the name of its table, unless the reader has one.
    return {"name": re.sub(r"[.${}%]", "_", stem) if stem not in ("", "-") else "records"} | step


def target_step(location: str, options: dict[str, Any], once: bool = False) -> dict[str, Any]:
    """`once` is for a job that never runs again, of which the target need keep no record."""
    step, known = _step("write", "writer", location, options)
    if "table" in step and "table" not in known:
        if "sheet" not in known:
            raise JobError(f"{redact(location)} has no tables, so leave out the table's name.")
        step["sheet"] = step.pop("table")
    if once and "remember" in known:
        step.setdefault("remember", False)
    is_dataset = step.get("partition_by") or (location.endswith("/") and step.get("mode"))
    if "if_absent" in known and "partition_by" in known and not is_dataset:
        mode = step.pop("mode", None)
        if mode not in (None, "replace"):
            raise JobError(
                f"a file is written whole, so its only mode is replace, not {mode}. "
                "A folder, as in `out/`, can gain files."
            )
        if location != "-" and not step.keys() & _CONDITIONS:
            step["overwrite" if mode else "if_absent"] = True
    return step


def copy_job(source: dict[str, Any], target: dict[str, Any]) -> dict[str, Any]:
    ends = (
        redact(str(step.get("path") or step.get("url") or "records")) for step in (source, target)
    )
    name = "copy " + " to ".join(ends)
    return {"name": name.replace("${", "$${").replace("(%", "(%%"), "steps": [source, target]}


def is_job_file(location: str) -> bool:
    """A `.json` file may be either; it is a job if it opens with a job's keys."""
    path = Path(location)
    if path.suffix.lower() in (".yaml", ".yml"):
        return True
    if path.suffix.lower() != ".json" or not os.path.isfile(path) or path.stat().st_size > 10**6:
        return False
    text = path.read_text("utf-8-sig", "replace").lstrip()
    marks = r'"steps"\s*:\s*\[.*"(read|stepType)"\s*:|"content"\s*:.*"reader"\s*:'
    marks += r'|^\{\s*"session"\s*:\s*"[^"]*\.(json|ya?ml)"'
    return not text.startswith("[") and bool(re.search(marks, text[:20_000], re.DOTALL))
