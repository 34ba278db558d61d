"""What all suites share: promises as tests, each with its own folder, journal and secret."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, ClassVar
from unittest.mock import patch

import attrs

import levada_engine
from levada.contract import Context, Item
from levada.errors import JobError
from levada.registry import registry
from levada_devkit.conformance import stand_ins
from levada_devkit.conformance.leaks import LeakDetector
from levada_devkit.conformance.samples import Record, difference
from levada_engine import Report
from levada_toolkit.options import members, options_of
from levada_toolkit.schema import class_schema
from levada_toolkit.secrets import is_secret_name

Options = dict[str, Any]
_PROMISE = "promise_"
_NO_LEAK = 'the promise "secrets" (No secret appears in any output or stored file.)'


class Broken(AssertionError):
    """A component broke a promise. The message names it, and says what was seen."""


class Seen(AssertionError):
    """What shows that the promise under test is broken."""


class Refused(Seen):
    """The job did not start, which some promises allow."""


class Suite:
    """Each method `promise_NAME` is a test, and its docstring is the promise."""

    kind: ClassVar[str]
    component: ClassVar[str | type]  # An installed component's name, or any class.
    waived: ClassVar[Mapping[str, str]] = {}  # Promises that cannot apply, each with the reason.

    folder: Path  # Empty at the start of each promise.
    secret: str  # To be given wherever the component takes one.

    def options(self) -> Options:
        """The component's options, as a job would state them."""
        return {}

    def pytest_generate_tests(self, metafunc: Any) -> None:
        if metafunc.function is Suite.test_keeps:
            metafunc.parametrize("promise", self.promises())

    def test_keeps(self, promise: str) -> None:
        __tracebackhide__ = True
        check = getattr(self, _PROMISE + promise)
        try:
            with self._sandbox():
                check()
                self._require_no_leak({})
        except Seen as seen:
            raise self._broken(f'the promise "{promise}" ({check.__doc__})', str(seen)) from None

    def promises(self) -> list[str]:
        """The names of those that apply to this component."""
        known = [name.removeprefix(_PROMISE) for name in dir(self) if name.startswith(_PROMISE)]
        if unknown := self.waived.keys() - set(known):
            raise ValueError(f"waived: there is no promise {min(unknown)}. Known: {known}.")
        return [name for name in known if name not in self.waived and self._applies(name)]

    def _applies(self, promise: str) -> bool:
        return True

    def _overrides(self, method: str) -> bool:
        return sum(method in vars(cls) for cls in type(self).__mro__) > 1

    def _defines(self, *members: str, besides: type = object) -> bool:
        """Whether the component has one of these from a class that is not the contract's."""
        own = (cls for cls in self.tested.__mro__ if cls not in besides.__mro__)
        return any(
            vars(cls).keys() & members and not cls.__module__.startswith("levada.") for cls in own
        )

    def promise_options(self) -> None:
        """It has a summary, each option has help, and a secret's type is Secret."""
        cls = self.tested
        require(
            getattr(cls, "kind", None) == self.kind, f"it is no subclass of {self.kind.title()}"
        )
        require("__attrs_attrs__" in vars(cls), "the class lacks the decorator @frozen")
        require(vars(cls).get("__doc__"), "the class has no docstring")
        schema = class_schema(cls)["properties"]
        for name, field in options_of(cls).items():
            require(schema[name]["description"], f"`{name}` is not declared with option(help=...)")
            is_text = str in (field.type, *members(field.type))
            hides = is_secret_name(name) and name not in ("key", "auth")
            require(not (is_text and hides), f"`{name}` is a str, so nothing would mask it")

    @property
    def name(self) -> str:
        """What the kit's jobs call the component; for a storage, its URL scheme."""
        return self.component if isinstance(self.component, str) else "tested"

    @property
    def tested(self) -> Any:
        given = self.component
        return registry().load(self.kind, given) if isinstance(given, str) else given

    def run(
        self, *steps: Options, seen: Sequence[Record] = (), name: str = "kit", **request: Any
    ) -> Report:
        """Run a job of these steps. No secret may be in its output, nor in the list `seen`."""
        try:
            report = levada_engine.run({"name": name, "steps": list(steps)}, check=False, **request)
        except JobError as error:
            raise Refused(f"the job was refused: {error}") from None
        self._require_no_leak({"the report": report.to_dict(), "the records": seen})
        return report

    def collect(
        self, *steps: Options, target: str = "", **request: Any
    ) -> tuple[Report, list[Record]]:
        """Run these steps, and take the records that come out of the last."""
        found: list[Record] = []
        return self.run(*steps, stand_ins.sink(found, target), seen=found, **request), found

    def _in_context(self, work: Callable[[Context], object], job: str = "kit") -> None:
        """Calls the component directly, with the context that the engine would give it."""
        failures: list[AssertionError] = []

        def items(context: Context) -> list[Item]:
            try:
                work(context)
            except AssertionError as failure:
                failures.append(failure)
            return []

        report, _ = self.collect(stand_ins.source(items), target=job, name=job)
        if failures:
            raise failures[0]
        require_success(report)

    def _new_secret(self) -> str:
        # Its own each time, as Levada goes on masking what an earlier run concealed.
        self._secrets.append(f"kit+{os.urandom(12).hex()}/s")
        return self._secrets[-1]

    @contextmanager
    def _sandbox(self) -> Iterator[None]:
        with ExitStack() as stack:
            root = Path(stack.enter_context(TemporaryDirectory(prefix="levada-kit-")))
            self.folder, self._watch = root / "files", LeakDetector(root / "home")
            self.folder.mkdir()
            self._secrets: list[str] = []
            self.secret = self._new_secret()
            home = {"LEVADA_HOME": str(self._watch.home), "LEVADA_SPOOL": ""}
            stack.enter_context(patch.dict(os.environ, home))
            stack.enter_context(self._watch.listening())
            for kind, cls in stand_ins.STAND_INS.items():
                stack.enter_context(standing_in(kind, stand_ins.NAME, cls))
            stack.enter_context(standing_in(self.kind, self.name, self.tested))
            yield

    def _require_no_leak(self, shown: dict[str, object]) -> None:
        if place := self._watch.place_of(self._secrets, shown):
            raise self._broken(_NO_LEAK, f"a secret stands in {place}")

    def _broken(self, promise: str, seen: str) -> Broken:
        name = self.component.__name__ if isinstance(self.component, type) else self.component
        return Broken(f"The {self.kind} {name} broke {promise}\nSeen: {seen}")


@contextmanager
def standing_in(kind: str, name: str, cls: type) -> Iterator[None]:
    """Within the block this class has the name, whatever is installed."""
    before = registry().stand_ins
    registry().stand_ins = before | {(kind, name): cls}
    try:
        yield
    finally:
        registry().stand_ins = before


@contextmanager
def altered(kind: str, name: str, **methods: Callable[..., Any]) -> Iterator[None]:
    """Within the block, jobs get a subclass of the component with these methods."""
    base = registry().load(kind, name)
    with standing_in(kind, name, attrs.frozen(type(base.__name__, (base,), methods))):
        yield


def require(holds: object, otherwise: str) -> None:
    if not holds:
        raise Seen(otherwise)


def require_success(report: Report) -> None:
    require(report.status == "succeeded", f"the run failed: {report.error}")


def require_failure(report: Report, despite: str) -> None:
    require(report.status == "failed", f"the run succeeded, though {despite}")


def require_same(expected: Sequence[Record], found: Sequence[Record], when: str = "") -> None:
    if wrong := difference(expected, found):
        raise Seen(f"{when}, {wrong}" if when else wrong)
