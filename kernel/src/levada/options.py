"""One attrs field declares an option, for validation, help, schema, forms and the reference."""

from typing import Any

import attrs

from levada.errors import JobError, Problem


def option(default: Any = attrs.NOTHING, *, help: str, minimum: float | None = None) -> Any:
    """Declare an option; without a default it is required. `in_` is typed by users as `in`."""
    if isinstance(default, list | dict):
        default = attrs.Factory(default.copy)

    def at_least(_: object, field: "attrs.Attribute[Any]", value: Any) -> None:
        if value is not None and minimum is not None and value < minimum:
            raise JobError(Problem(f"must be at least {minimum}, not {value}.", (field.name,)))

    check = None if minimum is None else at_least
    return attrs.field(default=default, kw_only=True, validator=check, metadata={"help": help})
