"""The option `incremental`, and the places in a request at which its bounds go."""

from contextlib import suppress
from datetime import timedelta

from attrs import evolve, frozen

from levada.contract import Json
from levada.errors import LevadaError
from levada.options import option
from levada.shape import Incremental
from levada_rest import urls
from levada_rest.options import FIELD, refuse
from levada_rest.read.spans import Spelling
from levada_rest.template import Template, steps_to
from levada_toolkit import paths
from levada_toolkit.json import encode
from levada_toolkit.values import duration_of


@frozen
class Bounds(Incremental):
    end_param: str | None = option(None, help="The request parameter for the upper bound.")
    window: str | None = option(None, help="The longest span to ask for at once, such as `7d`.")
    format: str | None = option(
        None, help="Of both bounds: a strftime pattern, `unix` or `unix_ms`; unset, as `start` is."
    )

    def __attrs_post_init__(self) -> None:
        if self.window and not self.longest:
            raise refuse("window", "expected a span such as 30m, 6h, 7d or 2w.")
        if self.window and self.start is None:
            raise refuse("start", "is required: the first window begins there.")
        if self.format and not self.has_end:
            raise refuse("format", "is for windows, which need `end_param`.")

    @property
    def has_end(self) -> bool:
        return bool(self.end_param or self.window)

    @property
    def longest(self) -> timedelta | None:
        return duration_of(self.window or "")

    @property
    def days_early(self) -> int:  # type: ignore[override]
        return 3 * self.has_end


def spelling_of(bounds: Bounds, since: str | None, declared: str | None) -> Spelling:
    """`declared` is the format of the cursor's type."""
    if bounds.format:
        return Spelling(bounds.format)
    example = since if bounds.start is None else bounds.start
    if example is None:
        return Spelling(declared) if declared else Spelling()
    spelling = Spelling.of(example, declared)
    is_too_coarse = bounds.longest and bounds.longest.total_seconds() < spelling.unit
    return Spelling() if is_too_coarse else spelling


def check_places(options: Incremental, template: Template) -> None:
    if isinstance(options, Bounds) and options.has_end:
        for name, mark in (("param", "since"), ("end_param", "until")):
            if not (getattr(options, name) or template.mentions(mark)):
                message = f"is required, unless the request has a place that says {{{mark}}}."
                raise refuse(f"incremental.{name}", message)
        if options.param and options.param == options.end_param and not template.mentions("until"):
            hint = 'Write its value with both, as in "{since}..{until}".'
            raise refuse("incremental.end_param", f"is the same as `param`. {hint}")
        if options.start is None and bounded(template, options, None, "0").mentions("since"):
            raise refuse("incremental.start", "is required, as the request needs {since}.")
    value = dict([*urls.params_of(template.url), *template.query]).get(options.param or "", "")
    names = set(FIELD.findall(value)) - {"until"}
    if options.start is None and names > {"since"}:
        message = f'is required, as the first run would leave out all of "{options.param}".'
        raise refuse("incremental.start", message)


def bounded(
    template: Template, options: Incremental, since: Json, until: Json, in_body: bool = False
) -> Template:
    """`in_body` says that the body is the place for a parameter that the request lacks."""
    names, marked = {"since": options.param}, dict[str, Json]()
    if has_end := isinstance(options, Bounds) and options.has_end:
        names["until"] = getattr(options, "end_param", None)
    for mark, name in names.items():
        value = since if mark == "since" else until
        query = dict([*urls.params_of(template.url), *template.query]).get(name or "")
        if name and f"{{{mark}}}" in (query or ""):
            url = urls.without_params(template.url, lambda key, _: key == name)  # noqa: B023
            template = evolve(template, url=url).with_query(
                {name: None if value is None else query}
            )
        if value is None:
            continue
        body = _body_value(template, name) if name else None
        is_marked = f"{{{mark}}}" in f"{query}{body}" or (has_end and template.mentions(mark))
        if is_marked or not name:
            marked |= {mark: value} if is_marked else {}
        elif body is not None or (in_body and not query):
            template = template.with_body_values({name: value})
        else:
            template = template.with_query({name: value})
    pinned = frozenset(filter(None, names.values()))
    return evolve(template.substituted(marked), pinned=pinned)


def _body_value(template: Template, name: str) -> str | None:
    if template.is_form:
        return dict(template.body).get(name)
    with suppress(LevadaError):
        if template.kind and (
            raw := paths.walk(encode(template.json_body()).encode(), steps_to(name))
        ):
            return bytes(raw).decode()
    return None
