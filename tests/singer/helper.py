import json
import sys
from pathlib import Path

TAP = {"tap": sys.executable, "args": ["-IS", str(Path(__file__).with_name("tap.py"))]}


def entry(stream, keys=("id",), **properties):
    metadata = [{"breadcrumb": [], "metadata": {"table-key-properties": list(keys)}}]
    found = {"tap_stream_id": stream, "stream": stream, "metadata": metadata}
    return found | {"schema": {"type": "object", "properties": properties}}


def schema(stream, keys=("id",), **properties):
    declared = {"type": "object", "properties": properties}
    return {"type": "SCHEMA", "stream": stream, "schema": declared, "key_properties": list(keys)}


def record(stream, after=None, /, **fields):
    since = {} if after is None else {"after": after}
    return {"type": "RECORD", "stream": stream, "record": fields} | since


def state(**places):
    return {"type": "STATE", "value": {"bookmarks": {s: {"at": at} for s, at in places.items()}}}


def play(output, catalog=None, path="play.json", **more):
    """The options of a step whose tap prints this."""
    catalog = [entry("a")] if catalog is None else catalog
    script = {"output": output} | ({"catalog": catalog} if catalog else {}) | more
    Path(path).write_text(json.dumps(script), "utf-8")
    return TAP | {"config": {"play": str(Path(path).absolute())}}


def calls():
    """Those since the last look."""
    lines = Path("play.json.calls").read_text().splitlines()
    Path("play.json.calls").unlink()
    return list(map(json.loads, lines))
