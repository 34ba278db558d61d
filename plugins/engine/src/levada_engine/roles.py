"""The roles that the engine adds to the kernel's, and their hooks."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Protocol

from attrs import frozen

from levada.contract import Change, Component, Context, Json
from levada.hooks import hookspec

if TYPE_CHECKING:
    from levada_toolkit.logs import Facts, Kind


@frozen
class JobFormat(Component):
    """A kind of job file. Its name is a top-level key that tells it, its options are its keys.

    It either translates to a mapping or runs itself. Requests and reports are JSON, as
    `levada_engine.Request` and `levada_engine.Report` spell them.
    """

    kind: ClassVar[str] = "format"

    @classmethod
    def translate(cls, text: str, request: Json) -> dict[str, Json] | None:
        """The mapping for a file of a claimed extension, or None if it is of another format."""
        return None

    def run(self, request: Json, watch: Callable[[Json], None]) -> Json:
        """Shows `watch` the report now and then, and returns the last one."""


class Importer(Protocol):
    """A frozen attrs class. It need not name this one, so a connector can have an importer."""

    def convert(self, source: str) -> Json:
        """The job for `levada import NAME SOURCE`, given the argument or standard input."""

    def secrets(self, source: str) -> Mapping[str, str]:
        """The credentials in `source`, by the variables that `convert` put in their place."""
        return {}


@frozen
class Executor(Component):
    """Runs jobs elsewhere; chosen by the scheme of a worker's address."""

    kind: ClassVar[str] = "executor"

    def run(self, request: Json, watch: Callable[[Json], None]) -> Json:
        """As `JobFormat.run`. The request holds a mapping in `job`, with placeholders unfilled."""


class Store(Protocol):
    """Keeps state for targets that can keep none. It is named like the writer of its `url`."""

    def get(self, context: Context, target: str, key: str) -> Json: ...
    def put(self, context: Context, target: str, key: str, value: Json) -> None:
        """A value that never changes; None removes it."""

    def swap(self, context: Context, target: str, key: str, change: Change) -> None:
        """Store `change(value)`, as one step for all who use the store."""


class Listener(Protocol):
    """A channel of `notify`, chosen by its URL's scheme: an attrs class with the option `url`."""

    def send(self, text: str, report: Json, seconds: float) -> None:
        """Deliver one alert within `seconds`, or raise. Escape `text` as the channel needs."""


class SecretSource(Protocol):
    """Gives `${NAME:reference}` its value, which the engine masks."""

    def get(self, reference: str, folder: Path) -> str:
        """Raise JobError if there is none. `folder` holds the file that names it."""


class Observer(Protocol):
    """Sees a call's work, if a variable is set whose name begins as its entry point says."""

    def span(self, kind: "Kind", name: str, facts: "Facts") -> AbstractContextManager[object]:
        """Around a run, a request, a statement, and each spell of a step's work."""

    def close(self) -> None: ...


@hookspec
def levada_listeners() -> Any:
    """Listener classes, by name."""


@hookspec
def levada_secrets() -> Any:
    """SecretSource classes, by the name before the colon."""


@hookspec
def levada_observers() -> Any:
    """Observer classes, by name."""


@hookspec
def levada_stores() -> Any:
    """Store classes, by name."""


@hookspec
def levada_formats() -> Any:
    """JobFormat classes, by the top-level key that tells them."""


@hookspec
def levada_importers() -> Any:
    """Importer classes, by the name that follows `levada import`."""


@hookspec
def levada_executors() -> Any:
    """Executor classes, by name."""
