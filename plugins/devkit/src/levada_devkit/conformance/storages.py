"""The promises of a storage."""

import random
from collections.abc import Callable
from typing import ClassVar

from levada.contract import Condition, Context, Entry, Item, Storage, Upload
from levada.errors import LevadaError
from levada_devkit.conformance import stand_ins
from levada_devkit.conformance.suite import Options, Seen, Suite, require, require_failure

_CONTENTS = {
    "empty.bin": b"",
    "it's 100% größe+😀.bin": bytes(range(256)) + b"\r\n",
    "inner/large.bin": random.Random(0).randbytes(300_000),
}
_WRITING = ("isolation", "discard", "repeated_publish", "if_absent", "overwrite", "remove")


class _Access:
    """The storage within one run, by names in the suite's folder."""

    def __init__(self, suite: "StorageSuite", context: Context) -> None:
        self.url, self.context = suite.url, context
        self.storage: Storage = context.storage(suite.url("any"), suite.options())

    def find(self, pattern: str) -> list[Entry]:
        return list(self.storage.find(self.context, self.url(pattern)))

    def entry(self, name: str) -> Entry:
        found = self.find(name)
        paths = [entry.path for entry in found]
        require(paths == [self.url(name)], f"find({self.url(name)!r}) gave {paths}")
        return found[0]

    def read(self, name: str) -> bytes:
        with self.storage.open(self.context, self.entry(name)) as file:
            return file.read()

    def stage(self, name: str, content: bytes, replace: bool = False) -> Upload:
        condition = Condition("if_absent" if "if_absent" in self.storage.conditions else None)
        if replace:
            kind = "overwrite" in self.storage.conditions
            condition = Condition("overwrite", self.entry(name).version) if kind else Condition()
        key = random.randbytes(8).hex() if "idempotency_key" in self.storage.conditions else ""
        upload = self.storage.create(
            self.context, self.url(name), condition._replace(idempotency_key=key)
        )
        upload.file.write(content)
        return upload

    def require_holds(self, name: str, content: bytes, when: str) -> None:
        found = self.read(name)
        seen = (
            f"{len(found):,} bytes, {found[:20]!r}, in place of {len(content):,}, {content[:20]!r}"
        )
        require(found == content, f"{when}, {name} holds {seen}")


class StorageSuite(Suite):
    """`options` is a step's `storage` block. A storage that only reads overrides `put`."""

    kind = "storage"
    lists: ClassVar[bool] = True  # False if it has neither folders nor globs.

    def url(self, name: str) -> str:
        """The address of a file in a folder that is empty at the start of each promise."""
        raise NotImplementedError

    def put(self, name: str, content: bytes) -> None:
        """Make a file appear, without the plugin's help."""
        raise NotImplementedError

    def refusing(self) -> Options:
        """Optional: changes to `options` that make the server refuse, repeating `self.secret`."""
        raise NotImplementedError

    def promise_refusal(self) -> None:
        """A refusal is an error, and never looks like a missing file."""

        def look(context: Context) -> list[Item]:
            storage = context.storage(self.url("a"), self.options() | self.refusing())
            for entry in storage.find(context, self.url("a")):
                with storage.open(context, entry) as file:
                    file.read()
            return []

        self._with_access(lambda access: self._place(access, "a", b"old"))
        require_failure(self.collect(stand_ins.source(look))[0], "the server refused")

    def promise_bytes(self) -> None:
        """A file reads back byte for byte, whatever its name or size."""

        def check(access: _Access) -> None:
            for name, content in _CONTENTS.items():
                self._place(access, name, content)
                access.require_holds(name, content, "once written")

        self._with_access(check)

    def promise_find(self) -> None:
        """A folder or a glob gives just its files, in a stable order; a missing file gives none."""
        names = ["b.csv", "a.csv", "a.csv.old", "d.txt", "in/c.csv", "inner/e.csv", "c.csv"]
        wanted = {
            "*.csv": ["a.csv", "b.csv", "c.csv"],
            "**/c.csv": ["c.csv", "in/c.csv"],
            "in": ["in/c.csv"],
            "a.csv": ["a.csv"],
            "a": [],
            "absent/*.csv": [],
        }

        def check(access: _Access) -> None:
            for name in names:
                self._place(access, name, b"x")
            for pattern, files in wanted.items():
                found = [entry.path for entry in access.find(pattern)]
                expected = [self.url(name) for name in files]
                require(found == expected, f"{pattern} gave {found}, not {expected}")

        self._with_access(check)

    def promise_version(self) -> None:
        """A file's version, if it has one, changes when the file does, and only then."""
        versions = []

        def look(access: _Access) -> None:
            versions.append(access.entry("a").version)

        self._with_access(lambda access: self._place(access, "a", b"old"), look)
        self._with_access(look, lambda access: self._place(access, "a", b"newer", replace=True))
        self._with_access(look)
        first, again, changed = versions
        if first and again:  # What follows a "~" may change alone.
            again = first if first.split("~")[0] == again.split("~")[0] else again
        require(first == again, f"an unchanged file had the versions {first} and {again}")
        require(first is None or first != changed, f"a changed file kept the version {first}")

    def promise_isolation(self) -> None:
        """A file shows only once it is published, even if it was closed before."""

        def check(access: _Access) -> None:
            upload = access.stage("a", b"new")
            upload.file.close()
            require(not access.find("a"), "the file was found before `publish`")
            upload.publish()
            access.require_holds("a", b"new", "once published")

        self._with_access(check)

    def promise_discard(self) -> None:
        """A discarded upload leaves nothing, and keeps the file that it would have replaced."""

        def check(access: _Access) -> None:
            self._place(access, "a", b"old")
            access.stage("a", b"new", replace=True).discard()
            access.stage("b", b"new").discard()
            patterns = [""] if self.lists else ["a", "b"]
            left = [entry.path for pattern in patterns for entry in access.find(pattern)]
            require(left == [self.url("a")], f"after `discard`, the folder holds {left}")
            access.require_holds("a", b"old", "after `discard`")

        self._with_access(check)

    def promise_repeated_publish(self) -> None:
        """Publishing twice is the same as publishing once."""

        def check(access: _Access) -> None:
            upload = access.stage("a", b"new")
            for _ in range(2):
                upload.publish()
            access.require_holds("a", b"new", "after the second `publish`")

        self._with_access(check)

    def promise_if_absent(self) -> None:
        """Of two writers that both found a name free, the second fails and changes nothing."""

        def check(access: _Access) -> None:
            first, second = access.stage("a", b"first"), access.stage("a", b"second")
            first.publish()
            try:
                second.publish()
            except LevadaError:
                second.discard()
            else:
                raise Seen("the second `publish` succeeded too")
            access.require_holds("a", b"first", "after the conflict")

        self._with_access(check)

    def promise_overwrite(self) -> None:
        """Replacing a file leaves just the new content."""

        def check(access: _Access) -> None:
            self._place(access, "a", b"old and long")
            self._place(access, "a", b"new", replace=True)
            access.require_holds("a", b"new", "once replaced")

        self._with_access(check)

    def promise_check_upload(self) -> None:
        """`check_upload` sees no conflict where `publish` would see none, and publishes nothing."""

        def check(access: _Access) -> None:
            self._place(access, "a", b"old")
            for upload in (access.stage("a", b"new", replace=True), access.stage("b", b"new")):
                access.storage.check_upload(upload, written=False)
                access.storage.check_upload(upload, written=True)
                upload.discard()
            require(not access.find("b"), "a file that was only checked is found")
            access.require_holds("a", b"old", "after `check_upload`")

        self._with_access(check)

    def promise_coming_version(self) -> None:
        """`coming_version` is the version that the file has once it is published."""

        def check(access: _Access) -> None:
            upload = access.stage("a", b"new")
            upload.file.close()
            coming = access.storage.coming_version(upload)
            upload.publish()
            found = access.entry("a").version or ""
            is_true = coming is None or coming.split("~")[0] == found.split("~")[0]
            require(is_true, f"it foretold {coming}, and the version is {found}")

        self._with_access(check)

    def promise_remove(self) -> None:
        """A removed file is gone, and removing it again is no error."""

        def check(access: _Access) -> None:
            self._place(access, "a", b"old")
            entry = access.entry("a")
            for _ in range(2):
                access.storage.remove(access.context, entry)
            require(not access.find("a"), "the file is still found")

        self._with_access(check)

    @property
    def _writes(self) -> bool:
        return not self._overrides("put")

    def _applies(self, promise: str) -> bool:
        if promise == "refusal":
            return self._overrides("refusing")
        if promise in ("check_upload", "coming_version"):
            return self._writes and self._defines(promise)
        conditions = self.tested.conditions  # A property, where they depend on the options.
        if promise == "if_absent" and isinstance(conditions, frozenset | set):
            return self._writes and promise in conditions
        return self.lists if promise == "find" else self._writes or promise not in _WRITING

    def _place(self, access: _Access, name: str, content: bytes, replace: bool = False) -> None:
        if self._writes:
            access.stage(name, content, replace).publish()
        else:
            self.put(name, content)

    def _with_access(self, *steps: Callable[[_Access], None]) -> None:
        """One run, as a storage may remember what it saw until the run ends."""

        def work(context: Context) -> None:
            for step in steps:
                step(_Access(self, context))

        self._in_context(work)
