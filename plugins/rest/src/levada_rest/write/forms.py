"""The three requests of a mirror: how each is written, and what it needs of a record."""

import re
from collections.abc import Iterator
from typing import Any, Literal

from attrs import evolve, frozen

from levada.contract import Json
from levada.errors import JobError
from levada.options import option
from levada_rest.client import template_of
from levada_rest.options import FIELD, ClientOptions, refuse
from levada_rest.template import Template
from levada_toolkit.replicas import Action
from levada_toolkit.values import Body, Url

REMOTE_ID = "remote_id"


@frozen
class RequestForm:
    url: Url | None = option(None, help="Its address, with `{remote_id}` or a `{field}`.")
    method: Literal["POST", "PUT", "PATCH", "DELETE"] | None = option(
        None, help="Unset: POST to create, PUT to update, DELETE to delete."
    )
    json: Body | None = option(None, help="Fixed values for its body, in place of the step's.")


class Request:
    """One of the three."""

    def __init__(self, step: ClientOptions, form: RequestForm, method: str) -> None:
        changes: dict[str, Any] = {"method": form.method or method, "url": form.url or step.address}
        # As `base_url`, the step's origin keeps the credentials from any other.
        changes |= {"base_url": step.base_url or origin_of(step.address), "create": None}
        if form.json or changes["method"] == "DELETE":
            changes |= {"json": form.json, "form_": None, "multipart": None, "body": None}
        (options := evolve(step, **changes)).check_address()
        self.template = template_of(options)
        self.in_url = self.template.field_names
        self._in_body = list(_names_in(form.json.value)) if form.json else []
        self.names = list(dict.fromkeys(self.in_url + self._in_body))

    @property
    def is_for_one(self) -> bool:
        """Whether its form names a record, so that it can take no batch."""
        return any(name != "table" for name in self.names)

    def filled(self, values: dict[str, Json]) -> Template:
        """Raises ValueError if a value is unfit."""
        values = {name: values.get(name) for name in self.names}
        for name in (name for name in self._in_body if values[name] is None):
            raise ValueError(f'the field "{name}", which the request needs, has no value')
        template = self.template.filled(values) if self.in_url else self.template
        if not self._in_body:
            return template
        body = evolve(self.template, url="", query=(), headers=()).substituted(values).body
        return evolve(template, body=body)


def origin_of(url: str) -> str:
    return re.sub(r"(?s)(://[^/?]*).*", r"\1", url)


def requests_of(
    step: ClientOptions,
    method: str,
    create: RequestForm | None,
    update: RequestForm | None,
    delete: RequestForm | None,
    is_repeatable: bool,
) -> dict[Action, Request]:
    """A create that `is_repeatable` also serves as an update."""
    found: dict[Action, Request] = {}
    first = evolve(create or RequestForm(), url=None)
    forms: dict[Action, tuple[RequestForm | None, str]] = {
        "create": (first, method),
        "update": (update, "PUT") if update or not is_repeatable else (first, method),
        "delete": (delete, "DELETE"),
    }
    for action, (form, usual) in forms.items():
        try:
            found[action] = request = Request(step, form or RequestForm(), usual)
        except JobError as error:
            raise JobError(*error.under(action)) from None
        needs_one = action == "delete" or (action == "update" and not is_repeatable)
        if needs_one and not (form and request.is_for_one):
            raise refuse(action, 'must name one record, as in `{url: "/items/{remote_id}"}`.')
    if REMOTE_ID in found["create"].names:
        raise refuse("create", "cannot use {remote_id}, which only its reply gives.")
    return found


def _names_in(value: Json) -> Iterator[str]:
    if isinstance(value, str):
        yield from FIELD.findall(value)
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _names_in(item)
