"""A feed is known by what it selects, not by its job's file, step names or layout."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

from levada.contract import Reader, Writer
from levada.secrets import redact
from levada.shape import Incremental
from levada_engine.jobs.graph import Step
from levada_engine.jobs.mapping import Job, digest, placeholders_in
from levada_engine.jobs.selection import as_json, selection_of
from levada_engine.state.model import Digests, Feed, Signature
from levada_toolkit.options import given_options

_SHAPE = ("fields", "types", "exclude", "flatten_depth")
_SHOWN = 200


class Route(NamedTuple):
    """From a source's table through transforms to a writer, all as of the same date."""

    source: Step
    reader: Reader
    table: str
    is_named: bool  # Whether only that name tells it from the step's other tables.
    transforms: Sequence[Step]
    target: Step
    writer: Writer

    @property
    def steps(self) -> list[Step]:
        return [self.source, *self.transforms, self.target]


def target_key(step: Step, writer: Writer, table: str) -> str:
    """Under which a store keeps this target's state."""
    source = json.dumps(as_json(selection_of(writer, Writer).source))
    return digest(step.component_name, source.replace("{table}", table))


def _transform(step: Step) -> Any:
    """With numbers for the names of its inputs."""
    text = json.dumps(as_json(selection_of(step.component, object).source))
    for number, link in enumerate(step.inputs, 1):
        name = re.escape(json.dumps(link.step)[1:-1])
        text = re.sub(rf'(?i)(?<![\w"]){name}(?!\w)|(?<="){name}(?!\w|":)', f"#{number}", text)
    return {step.component_name: json.loads(text)}


def signature_of(route: Route, job: Job, dated_target: bool = False) -> Signature:
    """`job` is the one that runs; the route may be that of a fixed day."""
    reader, secrets = route.reader, list[str]()
    own, writing = selection_of(reader, Reader), selection_of(route.writer, Writer)
    options = reader.incremental if isinstance(reader.incremental, Incremental) else None
    shape = {name: value for name, value in given_options(reader).items() if name in _SHAPE}
    more = {
        "incremental": options.field if options else reader.incremental,
        "transforms": list(map(_transform, route.transforms)),
        "loaded for": as_json(writing.filters),
    }
    source = as_json(
        [route.source.component_name, own.source, route.is_named and route.table], secrets
    )
    filters = as_json({**own.filters, **shape, **{k: v for k, v in more.items() if v}}, secrets)
    server = as_json(own.server, secrets)
    server = list(filter(None, server)) if isinstance(server, list) else server
    names = [step.name for step in route.steps]
    steps = [job.steps[name] for name in names]
    values = list(placeholders_in([step.raw for step in steps]))
    dated = placeholders_in([step.raw for step in steps[: None if dated_target else -1]])
    params = {name: job.params[name] for step in steps for name in step.uses}
    params = as_json({name: v for name, v in params.items() if job.redact(v) == v})
    selected = json.dumps([source, filters])
    variables = [v.text for v in values if v.source == "env" and v.text in selected]
    bound = [job.redact(job.request.bind.get(name)) for name in names]
    digests = Digests(
        source=digest(source)[:8],
        filters=digest(filters)[:8],
        target=digest(more["loaded for"])[:8],
        server=digest(server)[:8],
        account=digest(secrets)[:3],  # Too little to try passwords against.
        params=digest(params)[:8],
        environment=digest(variables, list(filter(None, bound)))[:8],
        dates=digest(sorted({v.text for v in dated if v.source == "date"}))[:8],
    )
    name = (options and options.name) or ""
    in_filters = any(text in json.dumps(filters) for text in variables)
    source, filters, server, params = redact([list(filter(None, source)), filters, server, params])
    transforms = digest(more["transforms"])[:8] if route.transforms else ""
    dated_source = has_dates(steps[0])
    return Signature(
        digests,
        source,
        filters,
        server,
        params,
        redact(name),
        in_filters,
        transforms,
        dated_source,
        job.logins[route.target.name],
    )


def has_dates(step: Step) -> bool:
    return any(value.source == "date" for value in placeholders_in([step.raw]))


def job_digest(name: str) -> str:
    return digest(name)[:8]


def _outline(signature: Signature) -> str:
    """How it shapes its records, whatever values it compares them with."""
    shape = [signature.filters.get(name) for name in (*_SHAPE, "incremental", "transforms")]
    return re.sub(r"'[^']*'|\d+", "", json.dumps(shape))


Relation = Literal["same", "moved", "edited"]


def find_feed(
    feeds: Mapping[str, Feed], wanted: Signature, job: str
) -> tuple[str, Relation] | None:
    """The feed that a job goes on with, or was before an edit. None if it is a new one."""
    new = wanted.digests

    def relation(feed: Feed) -> tuple[int, Relation] | None:
        known, old = feed.signature, feed.signature.digests
        if wanted.login.is_anothers(known.login):
            return None
        same_server = (old.server, old.account) == (new.server, new.account)
        if known.name or wanted.name:
            if (known.name, old.params) == (wanted.name, new.params):
                return 0, "same"
            if known.name:
                return None
        if old.source != new.source:
            return None
        if old.filters == new.filters and same_server:
            return 1, "same"
        if wanted.name or old.params != new.params:
            return None
        if old.filters == new.filters:
            return 2 + (old.server != new.server) + 2 * (feed.job != job), "moved"
        if old.environment != new.environment:
            return None
        if feed.job == job:
            return 6, "edited"
        # Another job that only picks other records of this source has a feed of its own.
        return None if _outline(known) == _outline(wanted) else (7, "edited")

    # Of several that fit as well, the one that ran last.
    ranked = ((relation(feeds[key]), key) for key in reversed(list(feeds)))
    best = min(
        ((*fit, key) for fit, key in ranked if fit), key=lambda found: found[0], default=None
    )
    return best and (best[2], best[1])


def differences(old: Signature, new: Signature) -> str:
    def shown(value: Any) -> str:
        text = "unset" if value is None else json.dumps(value, ensure_ascii=False)
        return text if len(text) <= _SHOWN else f"{text[:_SHOWN]}..."

    before, after = ({"server": each.server, **each.filters} for each in (old, new))
    changes = [
        f"{name} was {shown(before.get(name))} and is now {shown(after.get(name))}"
        for name in sorted(before.keys() | after.keys())
        if before.get(name) != after.get(name)
    ]
    return "; ".join(changes) or "a credential or a masked value has changed"
