"""A sound component of each role, with its suite. The option `fault` breaks it in one way."""

import json
from base64 import b64encode
from contextlib import nullcontext, suppress
from pathlib import Path

import httpx
import pyarrow as pa
from attrs import field, frozen

from levada import contract
from levada.contract import Checkpoint, Dropped, Entry, PageRequest, Receipt
from levada.errors import LevadaError
from levada.options import option
from levada.secrets import Secret
from levada_devkit import conformance as kit
from levada_toolkit.columns import columns_of
from levada_toolkit.forms import as_typed
from levada_toolkit.globs import Glob
from levada_toolkit.json.text import encode
from levada_toolkit.paths import decode
from levada_toolkit.values import Location


def fault_option():
    return option("", help="What it does wrong.")


@frozen
class Reader(contract.Reader):
    """JSON Lines."""

    fault: str = fault_option()
    path: Location = option(help="The file.")
    password: Secret = option(help="Unused.")

    def read(self, context, split):
        fault, secret = self.fault, self.password.reveal()
        leaks = {
            "prints": lambda: print(secret),
            "encodes": lambda: context.note(b64encode(f"user:{secret}".encode()).decode()),
            "stores": lambda: (context.folder(lasting=True) / "login").write_text(secret),
        }
        leaks.get(fault, lambda: None)()
        lines = []
        with (
            open(self.path, "rb") if fault == "opens itself" else context.open(self.path) as file,
            suppress(OSError) if fault == "swallows" else nullcontext(),
        ):
            for line in file:
                lines.append(line)
        if fault == "needs rows":
            lines[0]
        start = {"starts over": 0, "skips": split.resume and split.resume + 1}.get(
            fault, split.resume
        )
        for at in range(start or 0, min(len(lines), 1000 if fault == "caps" else 9999), 8):
            try:
                records = list(map(json.loads if fault == "floats" else decode, lines[at : at + 8]))
            except ValueError:
                if fault == "hides damage":
                    return
                raise
            if fault == "nulls empty text":
                records = [{k: None if v == "" else v for k, v in r.items()} for r in records]
            if fault == "drops zones":
                records = [r | {"instant": r["instant"] and r["instant"][:-6]} for r in records]
            if fault == "checkpoints early":
                yield Checkpoint(at + 8)
            yield records
            yield Checkpoint(at + 8)


class Readers(kit.ReaderSuite):
    component = Reader

    def source(self, records):
        path = self.folder / "records"
        path.write_text("".join(f"{encode(record)}\n" for record in records), "utf-8")
        return {"path": path, "password": self.secret}

    def damaged(self, records):
        options = self.source(records)
        options["path"].write_bytes(options["path"].read_bytes()[:-9])
        return options


class Load:
    def __init__(self, writer, context):
        self.writer, self.context, self.rows, self.state = writer, context, [], {}
        self.path, self.fault = Path(writer.path), writer.fault

    def flush(self):
        self.path.write_text(
            encode(held(self.path) | self.state | {"rows": self.stored()}), "utf-8"
        )
        if self.fault != "doubles":
            self.rows = []

    def stored(self):
        return held(self.path)["rows"] + self.rows

    def commit(self):
        with suppress(OSError) if self.fault == "ignores errors" else nullcontext():
            self.flush()
        return Receipt(written=1) if self.fault == "miscounts" else None

    def abort(self):
        if self.fault == "commits on abort":
            self.flush()
        if self.fault == "empties on abort":
            self.path.unlink(missing_ok=True)
        return Receipt("unchanged") if self.fault == "hides a partial load" else None


def held(path):
    return decode(path.read_bytes()) if path.exists() else {"rows": []}


@frozen
class Writer(contract.StateKeeper):
    """Appends to a JSON file."""

    fault: str = fault_option()
    path: Location = option(help="The file.")

    @property
    def streaming(self):
        return self.fault != "hides a partial load"

    def begin(self, context):
        return Load(self, context)

    def write(self, load, stream):
        with suppress(LevadaError) if self.fault == "swallows" else nullcontext():
            for batch in stream:
                kept = [] if self.fault == "keeps the last batch" else load.rows
                load.rows = kept + batch.to_pylist()
                if self.fault in ("writes at once", "hides a partial load"):
                    load.flush()
        for row in load.rows:
            if self.fault == "rounds" and row.get("decimal"):
                row["decimal"] = float(row["decimal"])
            if self.fault == "mends names":
                row.update({name.replace('"', "_"): row.pop(name) for name in list(row)})

    def read_state(self, context, table, key):
        return None if self.fault == "forgets" else held(Path(self.path)).get(key)

    def write_state(self, load, table, key, state):
        load.state[key] = state


class Writers(kit.WriterSuite):
    component = Writer

    def options(self):
        return {"path": self.folder / "target"}

    def stored(self):
        return held(self.folder / "target")["rows"]

    def refusing(self):
        return {"path": self.folder / "absent" / "target"}


class NarrowWriters(Writers):
    cannot_hold = {"decimal"}


@frozen
class Paginator(contract.Paginator):
    """Follows `next`."""

    fault: str = fault_option()
    remembered: dict[str, str] = field(init=False, factory=dict)

    def request(self, token):
        return PageRequest({"at": self.remembered.get(token, token)})

    def next(self, token, page):
        following = page.find("next")
        ends = {
            "stops when short": page.count < self.size,
            "stops when empty": not page.count,
            "stops at a repeat": bool(token and following and following < token),
            "stops at the first": True,
        }
        if self.fault == "keeps state" and following:
            self.remembered[handle := f"handle of {following}"] = following
            return handle
        return None if ends.get(self.fault) else following


class Paginators(kit.PaginatorSuite):
    component = Paginator

    def reply(self, request, book):
        records, token = book.at_token(request.url.params.get("at"))
        return httpx.Response(200, json={"data": records, "next": token})


@frozen
class Auth(contract.Auth):
    """Logs in."""

    fault: str = fault_option()
    url: str = option(help="The login.")

    def flow(self, context, request):
        session = context.shared("session", lambda: nullcontext({}))
        for _ in range({"never renews": 1, "hammers": 20}.get(self.fault, 2)):
            if not session or self.fault == "always logs in":
                session["token"] = (yield httpx.Request("POST", self.url)).text
                if self.fault != "bares its token":
                    context.conceal(session["token"])
            if self.fault == "drops the body":
                request = httpx.Request(request.method, request.url)
            request.headers["X-Token"] = session["token"]
            if (yield request).status_code != 401:
                return
            session.clear()


class Auths(kit.AuthSuite):
    component = Auth

    def options(self):
        return {"url": f"{self.url}/login"}

    def accepts(self, request):
        return request.headers["X-Token"] == self.token

    def login(self, request):
        return httpx.Response(200, text=self.new_token())


class Upload:
    def __init__(self, path, fault, replace):
        path.parent.mkdir(parents=True, exist_ok=True)
        self.path, self.fault, self.replace, self.done = path, fault, replace, False
        self.staged = path if fault == "writes in place" else path.with_name(f".{id(self)}")
        self.file = self.staged.open("wb")

    def publish(self):
        if not self.done or self.fault == "publishes once":
            self.file.close()
            if self.path.exists() and not (
                self.replace or self.fault in ("races", "writes in place")
            ):
                raise LevadaError("it exists")
            if self.fault == "translates":
                self.staged.write_bytes(self.staged.read_bytes().replace(b"\r\n", b"\n"))
            if self.fault == "appends" and self.path.exists():
                self.staged.write_bytes(self.path.read_bytes() + self.staged.read_bytes())
            self.staged.replace(self.path)
            self.done = True
        return {}

    def discard(self):
        self.file.close()
        self.staged.unlink()


@frozen
class Storage(contract.Storage):
    """Local files."""

    conditions = frozenset({"if_absent", "overwrite"})
    fault: str = fault_option()
    root: Location = option(help="The folder.")

    def find(self, context, pattern):
        if self.fault != "ignores errors":
            Path(self.root).stat()
        glob, found = Glob.of(pattern), []
        for path in sorted(filter(Path.is_file, Path(self.root).rglob("*"))):
            url = f"tested://files/{path.relative_to(self.root).as_posix()}"
            by_prefix = self.fault == "matches by prefix" and url.startswith(pattern)
            if url == pattern or glob.matches(url) or by_prefix:
                version = "1" if self.fault == "has one version" else str(path.stat().st_size)
                found.append(Entry(url, version=version))
        return sorted(found)

    def local(self, url):
        return Path(self.root, url.removeprefix("tested://files/"))

    def open(self, context, entry):
        return self.local(entry.path).open("rb")

    def create(self, context, path, condition):
        return Upload(self.local(path), self.fault, condition.kind != "if_absent")

    def remove(self, context, entry):
        self.local(entry.path).unlink(missing_ok=self.fault != "removes once")


class Storages(kit.StorageSuite):
    component = Storage

    def options(self):
        return {"root": self.folder}

    def refusing(self):
        return {"root": self.folder / "absent"}

    def url(self, name):
        return f"tested://files/{name}"


@frozen
class Transform(contract.Transform):
    """Keeps the even ids."""

    fault: str = fault_option()

    def apply(self, context, inputs):
        with suppress(LevadaError) if self.fault == "swallows" else nullcontext():
            for batch in inputs["source"]:
                if self.fault == "needs its field":
                    batch["id"]
                column = columns_of(batch)[0]
                ids = (column if self.fault == "expects types" else as_typed(column)).values
                odd = [number % 2 == 1 for number in ids.to_pylist()]
                if self.fault == "counts by batch":
                    odd = [row % 2 == 0 for row in range(len(ids))]
                yield batch.take(pa.array([n for n, o in enumerate(odd) if not o], pa.int64()))
                if self.fault != "drops silently":
                    yield Dropped(batch.filter(pa.array(odd, pa.bool_())))


class Transforms(kit.TransformSuite):
    component = Transform

    def expected(self, records):
        return records[1::2]
