"""Components that say something about themselves. The option `fault` makes it untrue."""

import datetime as dt
import json
from contextlib import suppress
from pathlib import Path

import pyarrow as pa
from attrs import evolve, frozen

from levada import contract
from levada.contract import Horizon, Receipt, Selection, Split
from levada.errors import LevadaError
from levada.options import option
from levada.shape import Field
from levada_devkit import conformance as kit
from levada_toolkit.json.text import encode
from levada_toolkit.paths import decode
from tests.devkit import faulty
from tests.devkit.faulty import fault_option, held


@frozen
class Topic(contract.Reader):
    """A file of JSON in a folder."""

    fault: str = fault_option()
    folder: str = option(help="The folder.")
    topic: str = option(help="The file.")

    @property
    def fixed_schema(self):
        return self.fault == "has two schemas"

    @property
    def cursor_per(self):
        return ["shop"] if self.fault == "groups by nothing" else []

    def selects(self):
        return Selection(self.folder if self.fault == "omits the topic" else self.topic)

    def unterminated_for(self, context, split):
        return 0 if self.fault == "never ends" else None

    def tables(self, context):
        hides = self.fault == "hides its fields"
        return {"": evolve(self, fields=[Field(name="id")]) if hides else self}

    def splits(self, context):
        size = 0 if self.fault == "has one version" else self.file.stat().st_size
        return [Split(self.topic, version=str(size))]

    @property
    def file(self):
        return Path(self.folder, self.topic)

    def read(self, context, split):
        yield Horizon(dt.datetime.now(None if self.fault == "has no zone" else dt.UTC))
        lowest = int(split.since or 0) + (self.fault == "excludes the cursor")
        records = [record for record in decode(self.file.read_bytes()) if record["id"] >= lowest]
        if self.fault == "consumes":
            self.file.write_text("[]")
        if self.fault == "caches":
            context.remember("count", count := context.recall("count") or len(records))
            records = records[:count]
        if self.fault == "drops arrays":
            records = [record | {"array": None} for record in records]
        yield records
        if self.fixed_schema:
            yield [{"id": 0}]


class Topics(kit.ReaderSuite):
    component, nests = Topic, True

    def source(self, records, topic="a"):
        (self.folder / topic).write_text(encode(records), "utf-8")
        return {"folder": str(self.folder), "topic": topic}

    def add(self, records):
        self.source(decode((self.folder / "a").read_bytes()) + records)

    def another(self, records):
        return self.source(records, "b")


class Change:
    def __init__(self, writer):
        self.writer, self.path = writer, Path(writer.path)
        self.rows, self.states, self.seen, self.is_written = [], {}, {}, False
        if writer.fault == "takes a lock":
            (self.path.parent / "lock").touch(exist_ok=False)
        self.before = held(self.path)["rows"]

    def commit(self):
        writer, now = self.writer, held(self.path)
        if writer.fault != "swaps blindly" and any(now.get(k) != v for k, v in self.seen.items()):
            raise LevadaError("the state has changed.")
        if writer.does == "upsert":
            new = {row["id"] for row in self.rows}
            known = self.before if writer.fault == "looks too early" else now["rows"]
            old = {row["id"] for row in known} & new
            now["rows"] = [row for row in now["rows"] if row["id"] not in old]
        elif writer.does == "replace" and self.is_written:
            now["rows"] = []
        now["rows"] = sorted(now["rows"] + self.rows, key=lambda row: row["id"])
        self.path.write_text(encode(now | self.states), "utf-8")
        self.abort()

    def abort(self):
        self.rows, self.states, self.seen, self.is_written = [], {}, {}, False
        (self.path.parent / "lock").unlink(missing_ok=True)


@frozen
class Claimer(contract.StateKeeper):
    """A JSON file. It `says` one thing, and `does` the same unless it has that fault."""

    fault: str = fault_option()
    path: str = option(help="The file.")
    says: str = option("append", help="Or upsert, replace, repeatable, all.")

    @property
    def does(self):
        return {"appends": "append", "replaces": "replace"}.get(self.fault, self.says)

    @property
    def upserts(self):
        return self.says == "upsert"

    @property
    def overwrites(self):
        return self.says == "replace"

    @property
    def rerun_takes(self):
        return "all" if self.fault == "takes all again" else "missing"

    @property
    def repeatable(self):
        return self.fault == "is not repeatable" or self.says != "append"

    def begin(self, context):
        return Change(self)

    def write(self, change, stream):
        change.is_written = True
        for batch in stream:
            change.rows += batch.to_pylist()
        if self.fault == "keeps the old version":
            old = {row["id"] for row in change.before}
            change.rows = [row for row in change.rows if row["id"] not in old]
        if self.fault == "prints arrays":
            change.rows = [row | {"array": str(json.loads(row["array"]))} for row in change.rows]

    def read_back(self, context, table):
        rows = held(Path(self.path))["rows"][: 5 if self.fault == "reads a sample" else None]
        return iter([pa.record_batch({"id": [row["id"] for row in rows]})] if rows else [])

    def read_state(self, context, table, key):
        return held(Path(self.path)).get(key)

    def write_state(self, change, table, key, state):
        change.states[key] = state

    def update_state(self, context, transaction, table, key, change):
        old = transaction.seen.setdefault(key, self.read_state(context, table, key))
        transaction.states[key] = change(transaction.states.get(key, old))


class Appenders(kit.WriterSuite):
    component, says = Claimer, "append"

    def options(self):
        return {"path": str(self.folder / "target"), "says": self.says}

    def stored(self):
        return held(self.folder / "target")["rows"]


class Upserters(Appenders):
    says = "upsert"


class Replacers(Appenders):
    says = "replace"


class Sent:
    rows = 0

    def commit(self):
        return None

    def abort(self):
        return Receipt("partly written" if self.rows else "unchanged", self.rows)


@frozen
class Sender(contract.Writer):
    """Adds each batch to a file at once."""

    streaming, itemized, rerun_takes = False, True, "missing"
    fault: str = fault_option()
    path: str = option(help="The file.")

    @property
    def resumable(self):
        return self.fault == "doubles what is resent"

    def begin(self, context):
        return Sent()

    def write(self, sent, stream):
        for batch in stream:
            rows = range(sent.rows, sent.rows + batch.num_rows)
            if self.fault not in ("logs nothing", "logs afterwards"):
                stream.log.send(rows)
            with open(self.path, "a", encoding="utf-8") as file:
                file.writelines(f"{encode(record)}\n" for record in batch.to_pylist())
            sent.rows += batch.num_rows
            if self.fault != "logs nothing":
                stream.log.settle(rows, arrived=True)


class Senders(kit.WriterSuite):
    component = Sender

    def options(self):
        return {"path": str(self.folder / "target")}

    def stored(self):
        with suppress(FileNotFoundError):
            return list(map(decode, (self.folder / "target").read_bytes().splitlines()))
        return []


@frozen
class Numbering(contract.Transform):
    """Numbers the records, or adds how many there are."""

    fault: str = fault_option()

    @property
    def depends_on(self):
        return "row" if self.fault == "says row" else "table"

    def apply(self, context, inputs):
        batch = pa.concat_batches(list(inputs["source"]))
        rows = batch.num_rows
        if self.fault == "drops arrays" and "array" in batch.schema.names:
            batch = batch.drop_columns("array")
        numbers = [rows] * rows if self.fault == "counts all" else range(rows)
        yield batch.append_column("number", pa.array(numbers, pa.int64()))


class Numberings(kit.TransformSuite):
    component = Numbering

    def expected(self, records):
        counts = self.options().get("fault") == "counts all"
        return [r | {"number": len(records) if counts else n} for n, r in enumerate(records)]


@frozen
class Foreseeing(faulty.Storage):
    """Tells of an upload before it is published."""

    def check_upload(self, upload, written):
        if upload.path.exists() and (not upload.replace or self.fault == "fears every file"):
            raise LevadaError("it exists")

    def coming_version(self, upload):
        return "0" if self.fault == "guesses" else str(upload.staged.stat().st_size)


class Foreseers(faulty.Storages):
    component = Foreseeing
