"""The top-level keys of mappings and sessions."""

from typing import Any, ClassVar, Literal

from attrs import frozen

from levada.hooks import hookimpl
from levada.options import option
from levada_engine.roles import JobFormat
from levada_toolkit.options import build
from levada_toolkit.text import Text
from levada_toolkit.values import Location, Url

VERBS = {"read": "reader", "transform": "transform", "write": "writer"}


class RawStep(dict[str, Any]):
    """A step before its connection, bindings and placeholders are applied."""

    @classmethod
    def from_option(cls, value: object) -> object:
        return value

    @staticmethod
    def json_schema() -> dict[str, Any]:
        from levada_toolkit.schema import any_of, class_schema, components, type_schema

        common = {"name": type_schema(str), "from": type_schema(list[str])}
        common["connection"] = type_schema(str)
        steps = [
            # Nothing else is required, as a connection or a session may supply it.
            class_schema(cls, **{verb: {"const": name}}, **common) | {"required": [verb]}
            for verb, kind in VERBS.items()
            for name, cls in components(kind).items()
        ]
        return any_of(steps)


@frozen
class Errors:
    max_rejects: int | None = option(0, help="Rejects to allow; null is no limit.", minimum=0)
    max_reject_ratio: float | None = option(None, help="As a share of those read.", minimum=0)


@frozen
class Expect:
    rows: int | None = option(None, help="Exactly this many rows are read.", minimum=0)
    min_rows: int = option(0, help="At least this many.", minimum=0)
    max_rows: int | None = option(None, help="At most this many.", minimum=0)


@frozen
class Speed:
    concurrency: int | None = option(None, help="Splits to read at once.", minimum=1)
    max_mb_per_second: float | None = option(None, help="A limit on reading.", minimum=0.000001)


class Place(Text):
    """A URL or a folder, which is told later."""

    @classmethod
    def from_option(cls, value: object) -> Any:
        return Url.from_option(value) if "://" in build(str, value) else Location.from_option(value)


@frozen
class StateStore:
    shorthand: ClassVar[str] = "url"
    url: Place = option(help="A database URL, or a folder on any storage.")
    storage: dict[str, Any] = option({}, help="Options of the folder's storage.")


@frozen
class Notify:
    """A channel for alerts."""

    shorthand: ClassVar[str] = "url"
    url: Url = option(help="A webhook, `smtp://` for mail, or a plugin's scheme. It is a secret.")
    on: list[Literal["failure", "success", "rejects"]] = option(["failure"], help="When to tell.")


@frozen
class MappingFormat(JobFormat):
    """A mapping: sources, transforms and targets."""

    name: str | None = option(None, help="Names the job's history; its path if unset.")
    timezone: str = option("UTC", help="The zone of date placeholders.")
    params: dict[str, Any] = option({}, help="Defaults of parameters.")
    connections: dict[str, dict[str, Any]] = option({}, help="Named sets of options.")
    profiles: dict[str, dict[str, Any]] = option({}, help="Overrides of connections, by profile.")
    steps: list[RawStep] = option(help="Each has `read`, `transform` or `write`.")
    errors: Errors = option(Errors(), help="Limits on rejects.")
    expect: Expect = option(Expect(), help="The number of rows read, checked before commit.")
    state: StateStore | None = option(
        None, help="Where the state of APIs is kept, and rotated tokens; LEVADA_HOME if unset."
    )
    speed: Speed = option(Speed(), help="Limits on speed.")
    notify: list[Notify] = option([], help="The channels that are told how a run ended.")


@frozen
class SessionFormat(JobFormat):
    """A session: a mapping, bound to one way of running it."""

    session: str = option(help="The mapping's file.")
    params: dict[str, Any] = option({}, help="Values of its parameters.")
    profile: str | None = option(None, help="The profile of its connections.")
    bind: dict[str, dict[str, Any]] = option({}, help="Options for its steps, by step name.")
    worker: str | None = option(None, help="Where to run it; this process if unset.")
    notify: list[Notify] = option([], help="The channels that are told how a run ended.")


@hookimpl
def levada_formats() -> dict[str, type[JobFormat]]:
    return {"steps": MappingFormat, "session": SessionFormat}
