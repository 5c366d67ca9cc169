"""What the server counts and times, for Prometheus."""

from collections.abc import Iterable, Mapping
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector, disable_created_metrics

SECONDS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 600, 1800, 3600)
TOKEN_KINDS = ("input", "output", "cache_read", "cache_write", "reasoning")


class Metrics:
    """No label takes a value that a client or an agent chose freely, so the number of series is bounded."""

    def __init__(self, tenants: Iterable[str]) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        ours: dict[str, Any] = {"namespace": "fumehood", "registry": self.registry}
        timed: dict[str, Any] = ours | {"buckets": SECONDS}
        self._requests = Counter("http_requests", "Requests answered", ["route", "status"], **ours)
        self._request_seconds = Histogram("http_request_seconds", "Time to an answer's headers", ["route"], **timed)
        self._turns = Counter("turns", "Turns that ended", ["tenant", "status"], **ours)
        self._turn_seconds = Histogram("turn_seconds", "Time from a turn's admission to its end", **timed)
        self._first_output = Histogram("first_output_seconds", "Time from admission to the first output", **timed)
        self._model_calls = Counter("model_calls", "Calls to model providers", ["tenant", "outcome"], **ours)
        self._tokens = Counter("tokens", "Tokens charged to budgets", ["tenant", "model", "kind"], **ours)
        self._cost = Counter("cost_usd", "Dollars that priced model calls cost", ["tenant", "model"], **ours)
        self._unpriced = Counter("unpriced_calls", "Model calls of unknown cost", ["tenant", "model"], **ours)
        self._decisions = Counter("gateway_decisions", "Policy decisions", ["tenant", "way", "decision"], **ours)
        self._sandbox_starts = Counter("sandbox_starts", "Sandboxes given to a session", ["base"], **ours)
        self._running = Gauge("turns_running", "Turns in progress", **ours)
        self.queued = Gauge("tasks_queued", "Tasks of the whole site that wait for room", **ours)
        self._slots = Gauge("sandbox_slots", "Turns that could run at once", **ours)
        self._sandboxes = Gauge("sandboxes", "Live sandboxes", ["state"], **ours)
        self.reload_failed = Gauge("reload_failed", "1 while the settings file is not the one in force", **ours)
        self.know(tenants)

    def know(self, tenants: Iterable[str]) -> None:
        for tenant in tenants:  # A series that starts at 1 would hide its first event.
            for status in ("completed", "incomplete", "failed", "cancelled"):
                self._turns.labels(tenant, status)

    def answered(self, route: str, status: int, seconds: float) -> None:
        self._requests.labels(route, status).inc()
        self._request_seconds.labels(route).observe(seconds)

    def measure(self, running: int, slots: int, sandboxes: Mapping[str, int]) -> None:
        self._running.set(running)
        self._slots.set(slots)
        for state, count in sandboxes.items():
            self._sandboxes.labels(state).set(count)

    def observe(self, tenant: str, kind: str, facts: dict[str, Any]) -> None:
        match kind:
            case "task_end":
                self._turns.labels(tenant, facts["status"]).inc()
            case "turn_time":
                self._turn_seconds.observe(facts["seconds"])
            case "first_output":
                self._first_output.observe(facts["seconds"])
            case "model_call":
                self._model_calls.labels(tenant, facts["outcome"]).inc()
                for name in TOKEN_KINDS:
                    self._tokens.labels(tenant, facts["model"], name).inc(facts[f"{name}_tokens"])
                if (usd := facts["cost_usd"]) is None:
                    self._unpriced.labels(tenant, facts["model"]).inc()
                elif usd:
                    self._cost.labels(tenant, facts["model"]).inc(usd)
            case "egress":
                self._decisions.labels(tenant, facts["way"], "allowed" if facts["allowed"] else "denied").inc()
            case "sandbox_start":
                self._sandbox_starts.labels(facts["base"]).inc()
