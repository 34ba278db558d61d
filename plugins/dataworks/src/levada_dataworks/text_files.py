"""Delimited files, here or in an object store, as `csv` steps."""

import re
from typing import NamedTuple

from levada_dataworks.block import Block
from levada_dataworks.ends import PLATFORM_KEYS, Options, Setting, Source, Target, given, type_of
from levada_dataworks.variables import PLACEHOLDER

_MAX_INDEX = 16_383
_COMPRESSIONS = {"none": None, "gzip": "gz", "bzip2": "bz2", "zip": "zip"}
_WILDCARDS = {"*": ".*", "?": ".?"}


class _Place(NamedTuple):
    root: str  # Empty for local files, else the URL that object names go after.
    options: Options


def source(plugin: str, block: Block, setting: Setting) -> Source:
    place, key = _place(plugin, block, setting), "path" if plugin == "txtfile" else "object"
    if not (patterns := block.texts(key)):
        raise block.error(key, "is required.")
    columns = _columns(block)
    width = max((column.get("position", 1) for column in columns), default=0)
    options = given(
        {
            **place.options,
            **_dialect(block, setting),
            "unpack": block.choice("compress", _COMPRESSIONS, "none"),
            "header": False,
            "header_row": 2 if block.flag("skipHeader") else None,
            "field_names": [f"column_{number}" for number in range(1, width + 1)],
            "ragged": bool(columns) or None,
            "partition_fields": None if columns else False,  # `*` is only the file's own.
            "keep_null_rows": True,
            "quoted_nulls": False,
        }
    )
    paths = (place.root + p.lstrip("/") if place.root else setting.local(p) for p in patterns)
    steps = [{"read": "csv", **_selection(path), **options} for path in dict.fromkeys(paths)]
    cells = {"columns": columns, "cells": True, "null_format": block.literal("nullFormat")}
    block.finish(*PLATFORM_KEYS, "bufferSize", "fieldDelimiterOrigin")
    return Source(steps, len(columns) or None, given(cells))


def _selection(path: str) -> Options:
    """In a script, `*` reaches across folders, and a folder means every file in it."""
    if not (wildcard := re.search(r"[*?]", path)):
        return {"path": path, "path_regex": ".*"}
    cut = path.rfind("/", 0, wildcard.start()) + 1
    pattern = "".join(_WILDCARDS.get(char) or re.escape(char) for char in path)
    return {"path": path[:cut], "path_regex": pattern}


def _columns(block: Block) -> list[Options]:
    listed = block.blocks("column", shorthand="index")
    if [column.raw("index") for column in listed] == ["*"]:
        return []
    columns = []
    for column in listed:
        index, value = column.number("index", 0), column.literal("value")
        if (index is None and value is None) or (index is not None and value):
            raise column.error("index", "a column has exactly one of `index` and `value`.")
        if index is not None and index > _MAX_INDEX:
            raise column.error("index", f"must be at most {_MAX_INDEX:,}.")
        origin = {"value": value} if index is None else {"position": index + 1}
        columns.append(origin | type_of(column))
        column.finish(*PLATFORM_KEYS, "name")
    return columns


def _dialect(block: Block, setting: Setting) -> Options:
    """DataX reads `text` just as it reads `csv`."""
    quoted = block.word("fileFormat", "csv", "text", default="csv") == "csv" or setting.is_datax
    if _character(block, "lineDelimiter") not in (None, "\n", "\r\n", "\r"):
        block.refuse("lineDelimiter", "a line end other than LF, CRLF or CR")
    delimiter = _character(block, "fieldDelimiter") or ","
    if not _is_simple(delimiter):
        block.refuse("fieldDelimiter", "reading with anything but one ASCII character")
    config = block.block("csvReaderConfig")
    quoted, quote = config.flag("useTextQualifier", quoted), config.text("textQualifier")
    dialect = {
        "delimiter": delimiter,
        "quote": (quote or '"') if quoted else "none",
        "escape": config.choice("escapeMode", {"1": None, "2": "\\"}, "1"),
        "encoding": block.text("encoding"),
        "trim_unquoted": config.flag("trimWhitespace", True) or None,
    }
    if not config.flag("skipEmptyRecords", True):
        raise config.error("skipEmptyRecords", "false is not supported: empty lines are skipped.")
    config.finish("safetySwitch", "captureRawRecord")
    return dialect


def _character(block: Block, key: str) -> str | None:
    """The platform's editor spells these with a backslash of their own."""

    def unescaped(escape: re.Match[str]) -> str:
        return (
            chr(int(escape[1], 16)) if escape[1] else {"t": "\t", "r": "\r", "n": "\n"}[escape[2]]
        )

    text = block.text(key)
    return text and re.sub(r"\\u([0-9a-cA-C][0-9a-fA-F]{3})|\\([trn])", unescaped, text)


def _is_simple(delimiter: str) -> bool:
    return len(delimiter) == 1 and delimiter.isascii()


def target(plugin: str, block: Block, setting: Setting) -> Target:
    place = _place(plugin, block, setting)
    if place.root:
        prefix = place.root + block.required("object").lstrip("/")
    else:
        prefix = setting.local(f"{block.required('path')}/{block.required('fileName')}_")[:-1]
    header = block.texts("header")
    if block.flag("writeHeader") and not header:
        header = [column.required("name") for column in block.blocks("column", shorthand="name")]
        if not header:
            raise block.error("writeHeader", "needs the names, in `header` or `column`.")
    layout = _layout(block, "text" if setting.is_datax or not place.root else "csv")
    step = layout | _output(block, setting, prefix) | place.options | {"header": bool(header)}
    if not block.flag("generateEmptyFile", True):
        raise block.error("generateEmptyFile", "false is not supported: a run writes its file.")
    options = {
        "into": header,
        "to": "text",
        "date_format": block.text("dateFormat") or block.text("format"),
        # Without quotes, a script that spells null as nothing has no other spelling for "".
        "empty_as_null": (layout.get("quoting"), layout["null_value"]) == ("none", "") or None,
    }
    block.finish(*PLATFORM_KEYS, "column", "fieldDelimiterOrigin", "blockSizeInMB")
    return Target(given(step), given(options))


def _layout(block: Block, usual: str) -> Options:
    plain = block.word("fileFormat", "csv", "text", default=usual) == "text"
    null, ending = block.literal("nullFormat"), _character(block, "lineDelimiter") or "\n"
    delimiter, encoding = _character(block, "fieldDelimiter") or ",", block.text("encoding")
    layout = {"delimiter": delimiter, "null_value": "null" if null is None else null}
    if _is_simple(delimiter) and ending in ("\n", "\r\n"):
        quoting, ending = "none" if plain else "minimal", "lf" if ending == "\n" else "crlf"
        return {
            "write": "csv",
            **layout,
            "quoting": quoting,
            "line_ending": ending,
            "encoding": encoding,
        }
    if not plain or (encoding or "utf-8").lower() not in ("utf-8", "utf8"):
        key = "lineDelimiter" if _is_simple(delimiter) else "fieldDelimiter"
        raise block.error(key, 'this delimiter needs `"fileFormat": "text"` and UTF-8.')
    return {"write": "stream", **layout, "line_delimiter": ending}


def _output(block: Block, setting: Setting, prefix: str) -> Options:
    usual = None if setting.is_datax else "truncate"
    mode = block.word("writeMode", "truncate", "append", "nonConflict", default=usual)
    packing, size = block.choice("compress", _COMPRESSIONS, "none"), block.number("maxFileSize", 1)
    suffix = (block.text("suffix") or "") + (f".{packing}" if packing else "")
    if re.search(r"\{(table|part|uuid)\}", prefix):
        key = "object" if "://" in prefix else "fileName"
        raise block.error(key, "cannot hold {table}, {part} or {uuid}.")
    if block.flag("writeSingleObject"):
        if mode == "append":
            raise block.error("writeMode", "append cannot add to a single object.")
        path = prefix if prefix.endswith(suffix) else prefix + suffix
        return {"path": path, "overwrite" if mode == "truncate" else "if_absent": True}
    option = {"truncate": "replace_prefix", "nonConflict": "if_no_prefix"}.get(mode)
    path = f"{prefix}__{{uuid}}{'_{part}' if size else ''}{suffix}"
    return {"path": path, "max_file_mb": size} | ({option: prefix} if option else {})


def _place(plugin: str, block: Block, setting: Setting) -> _Place:
    if plugin == "txtfile":
        return _Place("", {})
    connection, bucket = setting.connection(block), block.text("bucket")
    if bucket:
        root = f"s3://{bucket}/"
    elif isinstance(base := connection.get("path"), str):
        base = base.rstrip("/")
        root = (block.variables.placeholder(base) if "${" in base else base) + "/"
    else:
        raise block.error("bucket", "is required, unless the connection has `path: s3://BUCKET`.")
    endpoint = block.text("endpoint")
    if endpoint and not re.match(rf"https?://|{PLACEHOLDER}", endpoint):
        endpoint = f"https://{endpoint}"
    if not connection:  # Never Amazon, or this machine's own credentials, by an oversight.
        for key in ("accessId", "accessKey", *(["endpoint"] if plugin == "oss" else [])):
            block.required(key)
    storage = {
        "endpoint": endpoint,
        "region": block.text("region") or block.text("regionId"),
        "access_key": block.text("accessId"),
        "secret_key": block.text("accessKey"),
        "addressing": "path" if block.flag("pathStyleAccessEnabled") else None,
    }
    return _Place(root, {"connection": block.text("datasource"), "storage": given(storage)})
