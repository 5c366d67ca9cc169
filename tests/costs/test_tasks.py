"""Costs, budgets and usage as users meet them, with real CLIs on the scripted model."""

import csv
import json
import re
from fractions import Fraction

import pytest

from tests.security.scripts import MODEL, model_call, run
from tests.support.client import eventually, ok, refusal, session_of
from tests.support.provider import ScriptedProvider
from tests.support.server import Server
from tests.support.storage import Storage

HELPER = "claude-haiku-4-5"
# Dollars for a million tokens: fresh input, cache reads, cache writes and output.
RATES = {MODEL: ("3", "0.3", "3.75", "15"), HELPER: ("1", "0.1", "1.25", "5"), "gpt-6.2-sol": ("2", "0.1", "2.5", "10")}
TOML = """
[prices.anthropic]
list = "anthropic"
[prices.openai]
list = "openai"
[providers.local]
wires = ["anthropic"]
base_url = "{url}"
api_key = "{key}"
models = ["unpriced"]
[egress.tools]
provider_tools = ["code_execution"]
[tenants.other]
[tenants.default]
egress = ["tools"]
[tenants.default.money.users]
capped = {{ usd_per_month = 0.3 }}
barred = {{ usd_per_day = 0 }}
"""
BULKY = model_call("say hello\n" + "word " * 8000)  # About three cents.


class Bill:
    """What the provider would charge, from the replies that it has sent."""

    def __init__(self):
        self.millionths = []

    def front(self, app):
        async def tapped(scope, receive, send):
            sent = []

            async def keep(message):
                sent.append(message.get("body", b""))
                if message["type"] == "http.response.body" and not message.get("more_body"):
                    self._add(b"".join(sent).decode())
                await send(message)

            await app(scope, receive, keep)

        return tapped

    def _add(self, reply):
        def last(name):
            return int(([0, *re.findall(rf'"{name}": ?(\d+)', reply)])[-1])

        if (model := re.search(r'"model": ?"([^"]+)"', reply)) and model[1] in RATES:
            read, written = last("cache_read_input_tokens"), last("cache_creation_input_tokens")
            cached = last("cached_tokens")  # OpenAI's input includes these.
            counts = (last("input_tokens") - cached, read + cached, written, last("output_tokens"))
            self.millionths.append(sum(n * Fraction(rate) for n, rate in zip(counts, RATES[model[1]], strict=True)))

    def take(self):
        total, self.millionths = sum(self.millionths), []
        return float(total / 10**6)


@pytest.fixture(scope="module")
def bill():
    return Bill()


@pytest.fixture(scope="module")
def provider(bill):
    with ScriptedProvider(front=bill.front) as scripted:
        yield scripted


@pytest.fixture(scope="module")
def server(tmp_path_factory, provider):
    toml = TOML.format(url=provider.url, key=provider.api_key)
    with Server(tmp_path_factory.mktemp("server"), provider, toml, capacity__sandboxes=4) as started:
        yield started


def key_of(server, user, role="member"):
    made = server.command("keys", "create", "--user", user, "--role", role, "--json", check=True)
    return json.loads(made.stdout)["key"]


def cost_of(response):
    return response["fumehood_cost"]


def usage(client, **query):
    return ok(client.get("/v1/usage", params=query))


def entries(client, response, kind):
    return [e for e in ok(client.get(f"/v1/sessions/{session_of(response)}/audit"))["data"] if e["kind"] == kind]


def test_a_task_costs_what_the_provider_bills(client, harness, bill):
    bill.take()
    response = client.run("think one two three\nrun true\nsay done", harness=harness)
    assert response["usage"]["cache_read_tokens"] and cost_of(response) == {"usd": bill.take(), "estimated": False}
    calls = [entry["cost_usd"] for entry in entries(client, response, "model_call")]
    assert len(calls) == 2 and round(sum(calls), 9) == cost_of(response)["usd"]
    assert [entry["cost_usd"] for entry in entries(client, response, "task_end")] == [cost_of(response)["usd"]]


@pytest.mark.slow
def test_usage_is_by_user_and_model_and_outlives_the_session(server, client, bill):
    name = "=cmd|' /c calc'!a1;+1"
    harness = client.new_harness("claude-code", name=name, fumehood_helper_models=[HELPER])
    member, auditor = server.client(key_of(server, "dev-1")), server.client(key_of(server, "reviewer", "auditor"))
    bill.take()
    first = member.run(run(model_call("say hello", model=HELPER)), harness=harness)
    assert cost_of(first)["usd"] == bill.take()
    unpriced = client.run("say hello", harness=harness, model="unpriced")
    assert cost_of(unpriced) == {"usd": None, "estimated": False, "counted_usd": 0}
    ok(member.delete(f"/v1/sessions/{session_of(first)}"))

    own = usage(member, group_by="User, model")
    assert [(row["user"], row["model"], row["calls"]) for row in own["data"]] == [
        ("dev-1", HELPER, 1),
        ("dev-1", MODEL, 2),
    ]
    assert own["total"]["cost"] == cost_of(first) and own["total"]["input_tokens"] == first["usage"]["input_tokens"]
    refusal(member.get("/v1/usage?user=dev-2"), 403, "insufficient_scope")
    everyone = usage(auditor, group_by="user", harness=harness)
    assert [(row["user"], row["cost"]["usd"]) for row in everyone["data"]] == [
        (None, None),
        ("dev-1", cost_of(first)["usd"]),
    ]
    assert everyone["total"]["cost"] == {"usd": None, "estimated": False, "counted_usd": cost_of(first)["usd"]}
    assert usage(server.client(server.new_key("other")), group_by="user")["data"] == []

    query, pages = {"group_by": "day,harness,model", "harness": harness, "limit": 1}, []
    while not pages or pages[-1]["has_more"]:
        pages.append(usage(client, **query, **({"cursor": pages[-1]["next_cursor"]} if pages else {})))
    assert [page["data"][0]["model"] for page in pages] == [HELPER, MODEL, "unpriced"]
    assert all(page["total"] == everyone["total"] for page in pages)
    assert usage(client, until="2020-02-10") == usage(client, since="2020-02-01", until="2020-02-10")
    assert usage(client, month="2020-02")["until"] == "2020-02-29"

    printed = server.command("usage", "--group-by", "harness,user", "--harness", name, "--csv", check=True).stdout
    assert [(row["harness_name"], row["user"], row["cost_usd"]) for row in csv.DictReader(printed.splitlines())] == [
        ("'=cmd|' /c calc'!a1;'+1", "", "unknown"),
        ("'=cmd|' /c calc'!a1;'+1", "dev-1", str(cost_of(first)["usd"])),
    ]
    assert re.search(r"\nTotal .* unknown \(\$0\.\d{4} counted\)", server.command("usage", check=True).stdout)


@pytest.mark.parametrize(
    "query",
    [
        *(
            "group_by=tenant",
            "month=2027-13",
            "month=2027-01&since=7d",
            "since=soon",
            "since=2027-02-01&until=2027-01-31",
        ),
        *("cursor=abc", "cursor=WzFd&group_by=user", "user=a%20b", "users=a"),
    ],
)
def test_a_mistaken_query_names_its_parameter(server, client, query):
    assert refusal(client.get(f"/v1/usage?{query}"), 400, "invalid_input")["param"] == query.partition("=")[0]


def test_an_unknown_price_cannot_pass_a_budget(server, client):
    base, before = {"base": "claude-code"}, server.container_ids()
    for fields, model, setting in (
        (base, "unpriced", 'prices.local.models."unpriced"'),
        (base | {"fumehood_helper_models": ["unpriced"]}, MODEL, 'prices.local.models."unpriced"'),
        (base | {"fumehood_egress": "tools"}, MODEL, "prices.anthropic.tools.code_execution"),
    ):
        reply = client.post_task("say a", harness=client.new_harness(**fields), model=model, fumehood_max_cost_usd=1)
        detail = refusal(reply, 422, "fumehood_price_unknown")["detail"]
        assert detail == {"limit": "fumehood_max_cost_usd", "setting": setting}
    for wrong in (0, -1, "1", True):
        refusal(client.post_task("say a", fumehood_max_cost_usd=wrong), 400, "invalid_input")
    error = refusal(server.client(key_of(server, "barred")).post_task("say a"), 429, "quota_exhausted")
    assert error["detail"] == {"limit": "money.users.barred.usd_per_day"} and server.container_ids() <= before


def test_calls_from_the_shell_stop_at_the_budget_of_run(server, bill):
    bill.take()
    script = run(f"for _ in $(seq 12); do {BULKY} >/dev/null & done; wait")
    done = server.command("run", "--harness", "claude-code", "--max-cost", "$0.25", script)
    assert done.returncode == 4 and "quota_exhausted (fumehood_max_cost_usd)" in done.stderr, done.stderr
    assert 0.15 < (billed := bill.take()) <= 0.25 and f"cost ${billed:.3f}"[:-1] in done.stderr


def spend_a_month(members, bill):
    """Each runs a task at once, until `capped` has no more."""
    bill.take()
    script = run(f"for _ in $(seq 30); do {BULKY} >/dev/null; done")
    tasks = [member.start(script, harness=member.ready_made("claude-code")) for member in members]
    ended = [member.finished(task) for member, task in zip(members, tasks, strict=True)]
    assert {each["metadata"]["fumehood_limit"] for each in ended} == {"money.users.capped.usd_per_month"}
    for each in ended:
        ok(members[0].delete(f"/v1/sessions/{session_of(each)}"))
    report = usage(members[0])
    assert 0.2 < (spent := report["total"]["cost"]["usd"]) <= 0.3 and spent == bill.take()
    assert [(each["user"], each["left_usd"]) for each in report["budgets"]] == [("capped", round(0.3 - spent, 9))]


@pytest.mark.slow
def test_a_users_tasks_share_their_budget(server, bill):
    spend_a_month([server.client(key_of(server, "capped"))] * 2, bill)


@pytest.fixture
def site():
    with Storage() as storage:
        yield storage.new_site()


@pytest.mark.slow
def test_replicas_share_a_users_budget(site, start_server, provider, bill):
    pair = [start_server(TOML.format(url=provider.url, key=provider.api_key), **site) for _ in range(2)]
    key = key_of(pair[0], "capped")
    spend_a_month(members := [server.client(key) for server in pair], bill)
    assert usage(members[1], group_by="day,harness,user", since="40d")["data"][0]["harness_name"] == "Claude Code"
    assert not usage(members[1], model="\0")["total"]["calls"]


@pytest.mark.slow
def test_a_call_that_is_cut_is_charged_once_however_that_happens(start_server):
    server = start_server(provider=None)
    client = server.client()
    harness = client.ready_made("claude-code")

    def streaming():
        running = client.start("count 100 slowly", harness=harness)
        client.wait_for(running, "response.output_text.delta")
        return running

    cut = client.run("say one two three four\ncut", harness=harness)
    killed = streaming()
    server.kill()
    server.start()
    costs = [cost_of(cut), cost_of(client.finished(killed))]
    total = usage(client)["total"]
    assert (total["calls"], total["estimated_calls"]) == (4, 2) and all(cost["estimated"] for cost in costs)
    assert total["cost"]["usd"] == round(sum(cost["usd"] for cost in costs), 9)

    ok(client.delete(f"/v1/sessions/{session_of(streaming())}"))
    eventually(lambda: usage(client)["total"]["estimated_calls"] == 3)
    branch = client.run("say a", after=cut, branch=True)
    copied = ok(client.get(f"/v1/responses/{branch['previous_response_id']}"))
    assert copied["id"] == cut["id"] or "fumehood_cost" not in copied
