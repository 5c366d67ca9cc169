"""Traces, as a collector on loopback receives them."""

import json
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.support.client import eventually, ok, session_of
from tests.support.server import Server

TRACE, PARENT = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"
JOINED = {"traceparent": f"00-{TRACE}-{PARENT}-01"}


class Receiver(BaseHTTPRequestHandler):
    def do_POST(self):
        body, collector = self.rfile.read(int(self.headers["content-length"])), self.server
        collector.is_up.wait(60)
        is_ours = (self.path, self.headers["content-type"]) == ("/v1/traces", "application/x-protobuf")
        if is_taken := is_ours and self.headers["authorization"] == "Bearer made-up":
            collector.raw += body + str(self.headers).encode()
            for resource in ExportTraceServiceRequest.FromString(body).resource_spans:
                collector.spans += [span for scope in resource.scope_spans for span in scope.spans]
        self.send_response(200 if is_taken else 400)
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def collector():
    with ThreadingHTTPServer(("127.0.0.1", 0), Receiver) as server:
        server.spans, server.raw, server.is_up = [], b"", threading.Event()
        server.is_up.set()
        server.toml = f"""
            [traces]
            endpoint = "http://127.0.0.1:{server.server_port}"
            headers = {{ authorization = "Bearer made-up" }}
        """
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.is_up.set()
        server.shutdown()


def attributes(span):
    return {each.key: getattr(each.value, each.value.WhichOneof("value")) for each in span.attributes}


def trace_of(collector, response):
    """The task's span, and its children in the order of their start."""
    [task] = eventually(
        lambda: [span for span in collector.spans if attributes(span).get("gen_ai.response.id") == response["id"]]
    )
    parts = [span for span in collector.spans if (span.trace_id, span.parent_span_id) == (task.trace_id, task.span_id)]
    for part in parts:
        assert task.start_time_unix_nano <= part.start_time_unix_nano <= part.end_time_unix_nano
        assert part.end_time_unix_nano <= task.end_time_unix_nano
    return task, sorted(parts, key=lambda span: span.start_time_unix_nano)


def kinds(spans):
    return [span.name.split()[0] for span in spans]


@pytest.mark.slow
def test_a_task_joins_its_callers_trace_with_no_content(collector, provider, tmp_path):
    server = Server(tmp_path, provider, collector.toml, tenants__default__concurrent_tasks=1)
    server.environment |= {
        "OTEL_SDK_DISABLED": "true",
        "OTEL_EXPORTER_OTLP_HEADERS": "x-other=private-1",
        "OTEL_RESOURCE_ATTRIBUTES": "other=private-2",
    }
    with server, server.client() as client:
        first = client.start("run sleep 1; echo private-3\nsay private-4", headers=JOINED, fumehood_check="true")
        second = client.start("fail 400", headers={"traceparent": "nonsense"})
        first, second = client.finished(first), client.finished(second)
        task, parts = trace_of(collector, first)
        assert (task.name, task.trace_id.hex(), task.parent_span_id.hex()) == ("invoke_agent", TRACE, PARENT)
        assert sorted(kinds(parts)) == ["chat", "chat", "check", "execute_tool", "start_sandbox"]
        assert attributes(task)["gen_ai.conversation.id"] == session_of(first)
        calls = [attributes(span) for span in parts if span.name == f"chat {first['model']}"]
        assert sum(call["gen_ai.usage.input_tokens"] for call in calls) == first["usage"]["input_tokens"]
        assert {call["gen_ai.provider.name"] for call in calls} == {"anthropic"}

        task, parts = trace_of(collector, second)
        assert (f"resp_{task.trace_id.hex()}", task.parent_span_id) == (second["id"], b"")
        assert kinds(parts)[:3] == ["queue", "start_sandbox", "chat"]
        assert attributes(task)["error.type"] == "provider_error" and task.status.code == parts[2].status.code == 2

        count = len(collector.spans)
        client.run("say hi", after=first, headers={"traceparent": f"00-{TRACE}-{PARENT}-00"})
        collector.is_up.clear()
        last = [client.run("say hi", after=first) for _ in range(2)][-1]
        assert len(collector.spans) == count
        collector.is_up.set()
        trace_of(collector, last)
        assert TRACE not in [span.trace_id.hex() for span in collector.spans[count:]]
    assert b"private" not in collector.raw


@pytest.mark.slow
def test_a_trace_goes_on_after_a_restart_and_can_hold_content(collector, start_server):
    server = start_server(collector.toml + "content = true")
    with server.client() as client:
        started = client.start("run sleep 2; echo one", headers=JOINED)
        client.wait_for(started, "response.function_call_arguments.done")
        eventually(lambda: "chat" in kinds(collector.spans))
    server.kill()
    with server.start().client() as client:
        task, parts = trace_of(collector, done := client.finished(started))
        assert (task.trace_id.hex(), task.parent_span_id.hex()) == (TRACE, PARENT)
        assert kinds(parts) == ["start_sandbox", "chat", "execute_tool", "chat"]
        assert attributes(parts[2])["gen_ai.tool.call.result"].strip() == "one"

        asked = client.run('call ask_user {"kind": "secret", "prompt": "Token?"}', after=done, status="incomplete")
        answer = {"type": "input_response", "input_request_id": asked["output"][-1]["id"], "answer": "private-1"}
        told = client.run("say it is private-1", after=client.run([answer], after=asked))
        ok(client.post_task("run echo private-2", after=told, store=False))
    server.stop()  # It sends what is left.
    said = attributes(trace_of(collector, told)[0])
    assert json.loads(said["gen_ai.input.messages"])[0]["parts"][0]["content"] == "say it is [redacted]"
    assert json.loads(said["gen_ai.output.messages"])[0]["parts"][0]["content"] == "it is [redacted]"
    assert kinds(collector.spans).count("invoke_agent") == 5 and b"private" not in collector.raw


def test_the_sdk_is_needed_only_when_traces_are_on():
    program = """if True:
        import sys
        sys.modules["opentelemetry.sdk"] = sys.modules["opentelemetry.exporter"] = None
        from orchestrator.app.wiring import Settings, Tracing
        assert Tracing(Settings(), print).observe is print
        Tracing(Settings(traces={"endpoint": "http://127.0.0.1:9"}), print)
    """
    failed = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, env={})
    assert "SettingsError: traces.endpoint needs an extra: install fumehood[traces]" in failed.stderr
