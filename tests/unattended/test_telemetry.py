import socket
from pathlib import Path

import pytest
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import (
    ExportMetricsServiceRequest as Metrics,
)
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTraceServiceRequest as Traces,
)

import levada_engine
from levada_engine.observing import close_observers, observing
from levada_otel import observer
from levada_toolkit.logs import timed
from tests.rest.server import Reply

TRACE, PARENT = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"


@pytest.fixture
def flow(serve):
    api = serve({"data": [{"id": 1}, {"id": 2}], "has_more": False})
    source = f"{{name: shop, read: rest, url: '{api.url}?api_key=s3cret-key'}}"
    Path("load.yaml").write_text(
        f"steps: [{source}, {{name: db, write: sql, url: 'sqlite:///a.db'}}]"
    )
    Path("flow.yaml").write_text("workflow: [{run: load.yaml}]")
    return "flow.yaml"


def test_spans_join_the_scheduler_s_trace(serve, flow, monkeypatch):
    collector = serve(Reply(b""))
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", collector.url)
    monkeypatch.setenv("TRACEPARENT", f"00-{TRACE}-{PARENT}-01")
    levada_engine.run(flow)
    sent = (Traces.FromString(request.body) for request in collector.at("/v1/traces"))
    spans = [s for t in sent for r in t.resource_spans for c in r.scope_spans for s in c.spans]
    names = {span.span_id.hex(): span.name for span in spans} | {PARENT: "scheduler"}
    assert {span.trace_id.hex() for span in spans} == {TRACE}
    assert {(names[span.parent_span_id.hex()], span.name) for span in spans} >= {
        ("scheduler", "levada run"),
        ("levada run", "levada load"),
        ("levada load", "shop"),
        ("shop", "GET"),
        ("db", "CREATE"),
    }
    (resource,) = Metrics.FromString(collector.at("/v1/metrics")[-1].body).resource_metrics
    counts = {m.name: m.sum.data_points for m in resource.scope_metrics[0].metrics}
    assert [point.as_int for point in counts["levada.records.written"]] == [2]
    assert not any(b"s3cret" in request.body for request in collector.requests)


def test_it_is_off_unless_asked_for(serve, flow, monkeypatch):
    collector = serve(Reply(b""))
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", collector.url)
    monkeypatch.setenv("OTEL_SDK_DISABLED", "true")
    levada_engine.run(flow)
    assert not collector.requests


def test_the_console_exporter_leaves_standard_output_to_the_records(monkeypatch, capfd):
    monkeypatch.setenv("OTEL_TRACES_EXPORTER", "console")
    monkeypatch.setenv("OTEL_METRICS_EXPORTER", "console")
    levada_engine.write([{"id": 1}], "-")
    printed = capfd.readouterr()
    assert printed.out == '{"id":1}\n' and "trace_id" in printed.err


def test_a_collector_that_is_down_only_warns(flow, monkeypatch, caplog):
    monkeypatch.setattr(observer, "_FLUSH_SECONDS", 0.1)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        address = f"http://127.0.0.1:{silent.getsockname()[1]}"
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", address)
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_TIMEOUT", "1")
        assert levada_engine.run(flow).written == 2
    assert "collector did not answer" in caplog.text


def test_a_run_that_is_stuck_is_exported_as_the_process_leaves(serve, monkeypatch):
    collector = serve(Reply(b""))
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", collector.url)
    with observing(), timed("run", lambda: "stuck"):
        close_observers()
        assert b"levada stuck" in collector.at("/v1/traces")[0].body
