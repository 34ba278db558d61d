"""The option blocks that every reader takes."""

from typing import ClassVar, Literal

from attrs import frozen

from levada.options import option

Kind = Literal[
    "text", "integer", "decimal", "float", "boolean", "date", "time", "timestamp", "binary", "json"
]


@frozen
class FieldType:
    shorthand: ClassVar[str] = "type"
    type: Kind | None = option(None, help="The type; inferred if unset.")
    format: str | None = option(None, help="A strptime pattern, `unix` or `unix_ms`.")
    timezone: str | None = option(None, help="The zone of timestamps that have no offset.")
    round: int | None = option(None, help="Round a decimal to this many places.", minimum=0)
    required: bool = option(False, help="Reject a record that lacks the field.")


@frozen
class Field(FieldType):
    shorthand: ClassVar[str] = "name"
    name: str = option(help="The field's name in the output.")
    path: str | None = option(None, help="A header or a path into JSON; the name if unset.")
    position: int | None = option(None, help="The column's number, from 1.", minimum=1)


@frozen
class Incremental:
    days_early: ClassVar[int] = 0  # How far before the cursor its reader may ask, on purpose.
    field: str = option(help="The field that grows with each change.")
    start: str | None = option(None, help="The cursor of the first run.")
    lookback: str | None = option(None, help="How far back to ask again, such as `2h` or `100`.")
    name: str | None = option(None, help="Names the feed, which then keeps its state if edited.")
    param: str | None = option(None, help="The request parameter that carries the cursor.")
