"""A span for each run, step, request and statement, and a run's counts as metrics."""

import os
import threading
import time
from collections.abc import Iterator
from concurrent.futures import wait
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any

from attrs import define, field
from opentelemetry import trace
from opentelemetry.trace import Span, SpanKind, StatusCode
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from levada.hooks import hookimpl
from levada_toolkit.logs import Facts, Kind, log, place
from levada_toolkit.threads import in_background

_COUNTS = ("read", "written", "rejected", "filtered", "in_doubt", "deleted")
_FLUSH_SECONDS = 3
_NAMES = {"method": "http.request.method", "status": "http.response.status_code"}


@define
class _Step:
    span: Span
    report: Any
    last_seen: int = 0


@define
class _Run:
    span: Span
    steps: dict[str, _Step] = field(factory=dict)


_run = ContextVar[_Run | None]("run", default=None)


@define(slots=False)
class Telemetry:
    """Exports traces and metrics, as the OTEL_* variables say."""

    def __attrs_post_init__(self) -> None:
        from levada_otel.providers import providers

        self._providers = traces, metrics = providers()
        self._tracer, meter = traces.get_tracer("levada"), metrics.get_meter("levada")
        self._counters = {
            n: meter.create_counter(f"levada.records.{n}", "{record}") for n in _COUNTS
        }
        self._duration = meter.create_histogram("levada.run.duration", "s")
        self._lock = threading.Lock()
        self._open: dict[int, _Run] = {}

    def span(self, kind: Kind, name: str, facts: Facts) -> AbstractContextManager[object]:
        if kind == "run":
            return self._of_run(name, facts)
        if (run := _run.get()) is None:
            return nullcontext()
        if kind == "step":
            return self._of_step(run, name, facts["report"])
        step = run.steps.get(place.get()[1] or "")
        return self._of_call(step.span if step else run.span, kind, name, facts)

    def close(self) -> None:
        """A collector that is down must not hold the run up."""
        for run in list(self._open.values()):  # They are stuck, and the process is leaving.
            self._end(run, None)
        closing = [in_background(provider.shutdown) for provider in self._providers]
        if wait(closing, _FLUSH_SECONDS).not_done:
            log.warning("Warning: the telemetry collector did not answer in %d s.", _FLUSH_SECONDS)

    @contextmanager
    def _of_run(self, name: str, facts: Facts) -> Iterator[None]:
        if outer := _run.get():
            parent = trace.set_span_in_context(outer.span)
        elif trace.get_current_span().get_span_context().is_valid:
            parent = None  # That of the program which has called.
        else:
            given = {key: os.environ.get(key.upper(), "") for key in ("traceparent", "tracestate")}
            parent = TraceContextTextMapPropagator().extract(given)
        run = _Run(self._tracer.start_span(f"levada {name}", parent))
        entered, self._open[id(run)] = _run.set(run), run
        try:
            yield
        finally:
            _run.reset(entered)
            self._end(run, facts.get("report"))

    def _end(self, run: _Run, report: Any) -> None:
        """An error's text stays out, as it may quote a record."""
        if self._open.pop(id(run), None) is None:
            return
        for step in list(run.steps.values()):
            step.span.set_attributes(_counts(step.report))
            step.span.end(step.last_seen or None)
        if report is None or report.status != "succeeded":
            run.span.set_status(StatusCode.ERROR)
        if report is not None:
            labels = {"levada.job": report.job, "levada.status": report.status}
            labels["levada.kind"] = report.kind
            run.span.set_attributes(labels | _counts(report) | {"levada.run": report.run or ""})
            self._duration.record(report.seconds, labels)
            # A workflow's records are those of its tasks, which have counted them.
            for name, counter in self._counters.items() if report.kind == "mapping" else ():
                counter.add(getattr(report, name), labels)
        run.span.end()

    @contextmanager
    def _of_step(self, run: _Run, name: str, report: Any) -> Iterator[None]:
        """One span, from the step's first work to its last."""
        with self._lock:
            if name not in run.steps:
                labels = {"levada.step.kind": report.kind, "levada.component": report.component}
                parent = trace.set_span_in_context(run.span)
                span = self._tracer.start_span(name, parent, attributes=labels)
                run.steps[name] = _Step(span, report)
        try:
            yield
        except Exception as error:
            if getattr(error, "step", None) in (None, name):
                run.steps[name].span.set_status(StatusCode.ERROR)
            raise
        finally:
            run.steps[name].last_seen = time.time_ns()

    @contextmanager
    def _of_call(self, parent: Span, kind: Kind, name: str, facts: Facts) -> Iterator[None]:
        is_sql, context = kind == "statement", trace.set_span_in_context(parent)
        title = name.partition(" ")[0] if is_sql else facts.get("method", kind)
        span = self._tracer.start_span(title, context, SpanKind.CLIENT)
        url = name.removeprefix(f"{title} ")
        span.set_attributes({"db.query.text": name} if is_sql else {"url.full": url})
        try:
            yield
        finally:
            span.set_attributes({_NAMES[key]: facts[key] for key in facts.keys() & _NAMES})
            if "failure" in facts or facts.get("status", 0) >= 400:
                span.set_status(StatusCode.ERROR)
                span.set_attribute("error.type", str(facts.get("failure") or facts["status"]))
            span.end()


def _counts(report: Any) -> dict[str, Any]:
    return {f"levada.records.{name}": getattr(report, name) for name in _COUNTS}


@hookimpl
def levada_observers() -> dict[str, type]:
    return {"otel": Telemetry}
