"""One small task with a tool call, on each of the operator's real providers and each base that it serves."""

import asyncio
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Literal

import httpx

from orchestrator.checks.provider_faults import Remedies
from orchestrator.checks.subject import Json, items, text
from orchestrator.checks.trial_server import trial_server
from orchestrator.gateway.providers import Providers
from orchestrator.harnesses.catalog import Catalog
from orchestrator.sandbox.engine import Engine
from orchestrator.sandbox.engines import create_engine
from orchestrator.settings.providers import Provider
from orchestrator.settings.server import Settings, SettingsError
from orchestrator.settings.tenants import DEFAULT_TENANT

TASK, PRINTS = "Run the command `uname -s` with your shell tool, and reply with what it printed.", "Linux"
USUAL_CALLS = 2  # One that calls the tool, and one that answers.
STEPS, TOKENS, OUTPUT_TOKENS, SECONDS = 3, 100_000, 4_000, 600
RETRY_SECONDS = 5
MAX_TEXT = 700
# What another CLI would meet too, with the same model on the same wire.
_LASTING = {"not_allowed", "quota_spent", "unreachable", "not_found", "redirected", "silent"}


@dataclass(frozen=True, slots=True)
class Finding:
    provider: str
    base: str | None
    model: str | None
    result: Literal["ok", "failed", "skipped", "planned"]
    text: str = ""
    advice: str = ""
    calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0


@dataclass(frozen=True, slots=True)
class Choice:
    """What the operator asked for. Nothing stands for all, and for each base's default model."""

    providers: Collection[str]
    bases: Collection[str]
    models: Sequence[str]
    tenant: str


@dataclass(frozen=True, slots=True)
class Task:
    name: str
    provider: Provider  # With the tenant's key.
    base: str
    model: str


def plan(settings: Settings, choice: Choice) -> tuple[list[Task], list[Finding]]:
    """The tasks to run, and what is known without spending anything."""
    chosen = {name: each for name, each in settings.all_providers().items() if name in (choice.providers or [name])}
    listed = [model.name for provider in chosen.values() for model in provider.models]
    for model in choice.models:
        if model not in listed:
            raise SettingsError(f"The model {model} is not in the settings. These are: {', '.join(listed)}.")
    engine = create_engine(settings, "check")
    images = Catalog(settings, engine, Providers({}, {}).offers)
    asyncio.run(images.refresh())
    found = [each for name in chosen for each in _plan_provider(settings, choice, name, engine, images)]
    return [each for each in found if isinstance(each, Task)], [each for each in found if isinstance(each, Finding)]


def _plan_provider(
    settings: Settings, choice: Choice, name: str, engine: Engine, images: Catalog
) -> Iterator[Task | Finding]:
    tenant, provider = choice.tenant, settings.all_providers()[name]
    alone = Providers({name: provider}, settings.tenants, settings.providers.keys())
    catalog, remedies = Catalog(settings, engine, alone.offers), Remedies(settings, name, tenant)
    # Only a provider that was asked for by name has to be usable.
    unusable = Finding(name, None, None, "failed" if choice.providers else "skipped")
    models = [model for model in choice.models if any(model == each.name for each in provider.models)]
    wired = {base: profile.wire for base, profile in settings.bases.items() if profile.wire}
    offers = {base: catalog.models(tenant, base) for base in wired if base in (choice.bases or [base])}
    served = [base for base in offers if offers[base].keys() & (choice.models or offers[base])]
    if not served:
        wires = " or ".join(dict.fromkeys(wired[base] for base in offers)) or "of a base that has none"
        problem = f"It does not serve {' or '.join(choice.models) or 'a model'} with tools on the wire {wires}"
        advice = f"Choose another base or model: see {remedies.setting('models')}."
        if choice.providers or models:  # Otherwise --base or --model has merely left it out.
            yield replace(unusable, text=problem, advice=advice)
    elif not (served := [base for base in served if any(map(offers[base].get, models or offers[base]))]):
        yield replace(unusable, text="It has no key", advice=f"Set {remedies.key}.")
    elif not choice.bases and not set(served) & set(images.built()):
        others = f" These would do too: {', '.join(served[1:])}." if served[1:] else ""
        advice = f"Run `fumehood images build {served[0]}`.{others}"
        yield Finding(name, None, None, "failed", "No image is built for a base that it serves", advice)
    else:
        for base in served:
            if not (unbuilt := images.image_problem(base)):
                for model in models or [catalog.default_model(tenant, base)]:
                    if offer := offers[base].get(model):
                        yield Task(name, alone.with_credentials(tenant, offer), base, model)
            elif choice.bases:
                yield Finding(name, base, None, "failed", unbuilt)


def run(settings: Settings, tasks: Sequence[Task], tenant: str) -> Iterator[Finding]:
    """Each provider gets a server that knows no other, since two may list the same model."""
    waits = {"retry_seconds": min(RETRY_SECONDS, settings.gateway.retry_seconds)}
    impatient = settings.model_copy(update={"gateway": settings.gateway.model_copy(update=waits)})
    budget = {DEFAULT_TENANT: {"tokens_per_task": TOKENS}}
    for (name, provider), own in groupby(tasks, lambda task: (task.name, task.provider)):
        remedies, lasting = Remedies(settings, name, tenant), dict[tuple[str | None, str], str]()
        with trial_server(impatient, {name: provider}, tenants=budget, capacity={"wait_seconds": 120}) as client:
            for task in own:
                route = settings.bases[task.base].wire, task.model
                if route in lasting:
                    yield Finding(name, task.base, task.model, "skipped", f"It would fail as {lasting[route]} did")
                    continue
                finding, reason = _attempt(client, task, remedies)
                if reason in _LASTING:
                    lasting[route] = task.base
                yield replace(finding, text=" ".join(finding.text.split())[:MAX_TEXT])


def _attempt(client: httpx.Client, task: Task, remedies: Remedies) -> tuple[Finding, str]:
    """With the gateway's reason, if the provider failed."""
    failed = Finding(task.name, task.base, task.model, "failed")
    limits = {"max_step": STEPS, "max_output_tokens": OUTPUT_TOKENS, "timeout_seconds": SECONDS}
    try:
        metadata = {"harness_id": _ask(client, "POST", "/v1/harnesses", {"base": task.base})["id"]}
        body = {"input": TASK, "model": task.model, "metadata": metadata, **limits}
        response = _ask(client, "POST", "/v1/responses", body)
        session = f"/v1/sessions/{response['metadata']['session_id']}"
        # Unlike `usage`, the audit record has the calls that failed or were cut off.
        calls = [entry for entry in _ask(client, "GET", f"{session}/audit")["data"] if entry["kind"] == "model_call"]
        _ask(client, "DELETE", session)
    except httpx.HTTPError as refusal:
        return replace(failed, text=f"The task did not run: {refusal}", advice="Run `fumehood doctor`."), ""
    inputs, outputs = (sum(call[key] for call in calls) for key in ("input_tokens", "output_tokens"))
    finding = replace(failed, calls=len(calls), input_tokens=inputs, output_tokens=outputs)
    if (error := response["error"]) and error["code"] == "provider_error":
        reason = (error["detail"] or {}).get("reason", "")
        return replace(finding, text=error["message"], advice=remedies.of(reason, error["message"], task.base)), reason
    if fault := _fault(response, task.base, remedies):
        return replace(finding, text=fault[0], advice=fault[1]), ""
    return replace(finding, result="ok", text="The model called a tool and answered"), ""


def _fault(response: Json, base: str, remedies: Remedies) -> tuple[str, str] | None:
    """What is wrong with a turn in which the provider reported no error, and what to do."""
    if response["error"]:
        return response["error"]["message"], f"Run `fumehood images check {base}`, which tries the CLI at no cost."
    if response["status"] != "completed":
        reason = (response["incomplete_details"] or {}).get("reason", response["status"])
        limit = response["metadata"].get("fumehood_limit", reason)
        return f"The task was stopped before its end ({limit})", remedies.of("unfinished", "", base)
    if not (outputs := [str(item["output"]) for item in items(response, "function_call_output")]):
        return f"The model called no tool. It said: {text(response)[:200]}", remedies.of("no_call", "", base)
    if not any(PRINTS in output for output in outputs):
        return f"The model's tool call did not run the command: {outputs[-1][:200]}", remedies.of("no_call", "", base)
    return None


def _ask(client: httpx.Client, method: str, path: str, body: Json | None = None) -> Json:
    reply = client.request(method, path, json=body, timeout=2 * SECONDS)
    if reply.is_error:
        raise httpx.HTTPError(reply.json()["error"]["message"])
    return dict(reply.json())
