"""The SDK's providers, set up by the standard variables. They are ours, not the process's."""

import os
import sys
from importlib.metadata import entry_points
from typing import Any

from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import PeriodicExportingMetricReader
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

from levada.errors import LevadaError
from levada_toolkit.secrets import mask

_MOST_WAITING_SPANS = 65_536


def providers() -> tuple[TracerProvider, MeterProvider]:
    for name, value in os.environ.items():
        for header in value.split(",") if name.startswith("OTEL_") and "HEADERS" in name else ():
            mask(header.partition("=")[2])
    resource = Resource.create()
    if str(resource.attributes["service.name"]).startswith("unknown_service"):
        resource = resource.merge(Resource({"service.name": "levada"}))
    traces = TracerProvider(resource=resource, shutdown_on_exit=False)
    for exporter in _exporters("TRACES"):
        room = None if "OTEL_BSP_MAX_QUEUE_SIZE" in os.environ else _MOST_WAITING_SPANS
        traces.add_span_processor(BatchSpanProcessor(exporter, room))
    readers = [PeriodicExportingMetricReader(each) for each in _exporters("METRICS")]
    return traces, MeterProvider(readers, resource, shutdown_on_exit=False)


def _exporters(signal: str) -> list[Any]:
    """Nothing goes to the default address unless the exporter is asked for by name."""

    def setting(name: str) -> str | None:
        own, shared = f"OTEL_EXPORTER_OTLP_{signal}_{name}", f"OTEL_EXPORTER_OTLP_{name}"
        return os.environ.get(own) or os.environ.get(shared)

    asked = os.environ.get(f"OTEL_{signal}_EXPORTER") or ("otlp" if setting("ENDPOINT") else "none")
    otlp = "otlp_proto_grpc" if setting("PROTOCOL") == "grpc" else "otlp_proto_http"
    made = []
    for name in {name.strip() for name in asked.split(",")} - {"none"}:
        group, name = f"opentelemetry_{signal.lower()}_exporter", otlp if name == "otlp" else name
        if not (found := [*entry_points(group=group, name=name)]):
            raise LevadaError(f"the exporter {name} is not installed.")
        # Standard output may carry the records, or the report.
        made.append(found[0].load()(**{"out": sys.stderr} if name == "console" else {}))
    return made
