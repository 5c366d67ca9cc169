"""Questions to a site with a million audit entries. `python -m tests.benchmarks.large_site` runs it alone."""

import argparse
import json
import random
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, redirect_stdout
from functools import partial
from io import StringIO
from itertools import islice

from orchestrator.settings.storage import StorageSettings
from orchestrator.store import audit
from orchestrator.store.site import Store
from orchestrator.tenants.audit import Who
from orchestrator.tenants.audit.content import Content
from orchestrator.tenants.audit.proof import Proof
from tests.benchmarks import spending
from tests.benchmarks.results import Results
from tests.benchmarks.timing import timed_get
from tests.support.client import ok
from tests.support.server import Server
from tests.support.storage import Storage

ENTRIES, USERS, TURNS_IN_A_SESSION, DAY = 1_000_000, 50, 5, 86400
TARGET_MS = 200
SEARCH = "/v1/audit/entries"


def turns(count):
    """When, who, the session and the response, evenly over the last 30 days."""
    rng, now = random.Random(1), time.time()
    for number in range(count):
        if number % TURNS_IN_A_SESSION == 0:
            user, session = f"dev-{number // TURNS_IN_A_SESSION % USERS}", f"hsess_{rng.getrandbits(128):032x}"
        yield now - 30 * DAY * (1 - number / count), user, session, f"resp_{rng.getrandbits(128):032x}"


def entries_of(response):
    """A turn that runs one command, which fetches one URL."""
    host, model = f"api-{response[-2:]}.example.com", {"model": "claude-sonnet-4-5"}
    call = [
        ("model_request", model | {"route": "generate"}, None),
        ("model_call", model | {"outcome": "completed", "input_tokens": 12000, "output_tokens": 300}, None),
    ]
    url = f"https://{host}/v1/items/{response[-12:]}"
    arguments = json.dumps({"command": f"curl -s {url} | jq .name", "description": "Look the item up"})
    return [
        ("api", {"action": "create_response", "object": response, "status": 200}, None),
        ("task_start", model, None),
        ("sandbox_start", {"base": "claude-code", "image": f"sha256:{response[-32:] * 2}"}, None),
        *call,
        ("tool_call", {"tool": "Bash"}, {"arguments": arguments}),
        ("egress", {"way": "api", "target": "items", "allowed": True, "host": host}, {"url": f"GET {url}"}),
        *call,
        ("task_end", {"status": "completed", "reason": None}, None),
    ]


def rows_of(proof, batch):
    """As the server writes them, and with true MACs, so that each passes its check."""
    ends = {}
    for at, user, chain, response in batch:
        number, mac = ends.get(chain, (0, ""))
        common = {"actor": Who(user, f"key_of_{user}").to_json(), "owner": user, "response": response}
        for step, (kind, own, parts) in enumerate(entries_of(response)):
            number, content = number + 1, parts and Content(parts).stored
            facts = {"at": round(at + step / 10, 3), "kind": kind, **common, **own}
            if content:
                facts["digest"] = proof.seals.digest(chain, number, content)
            mac = proof.mac(mac, chain, number, "default", entry := json.dumps(facts))
            row = {"chain": chain, "number": number, "tenant": "default", "entry": entry, "mac": mac}
            yield row | {"content": content, "content_of": content and response, **audit.index_of(facts)._asdict()}
        ends[chain] = number, mac


def fill(server, site, entries):
    """Returns the last turn."""
    storage = StorageSettings(**{name.removeprefix("storage__"): value for name, value in site.items()})
    with closing(Store(server.data, storage=storage)) as store:
        left = turns(count := entries // len(entries_of("")))
        while batch := list(islice(left, 5000)):
            rows, last = list(rows_of(Proof(store), batch)), batch[-1]
            with store.db.transaction() as tx:
                audit.add(tx, rows, to_send=False)
        with store.db.transaction() as tx:
            spending.fill(tx, "default", count)
    return last


def timed_search(client, query):
    """To the last page."""
    start, found, cursor = time.perf_counter(), [], {}
    while True:
        page = ok(client.get(SEARCH, params=query | cursor))
        found, cursor = found + page["data"], {"cursor": page["next_cursor"]}
        if not page["has_more"]:
            assert found and not any("problem" in entry for entry in found)
            return time.perf_counter() - start


def large_site(start_server, baseline, base, rounds, add, entries=ENTRIES, site=None):
    with start_server(**site or {}) as server:
        server.stop()
        _, user, session, response = fill(server, site or {}, entries)
        (server.folder / "fumehood.toml").write_text("[tenants.other]")
        made = server.command("keys", "create", "--user", user, "--role", "member", "--json", check=True)
        client, other = server.start().client(), server.client(server.new_key("other"))
        member = server.client(json.loads(made.stdout)["key"])
        day = time.strftime("%Y-%m-%d", time.gmtime(time.time() - 10 * DAY))
        of_a_day = {"user": "dev-7", "since": day, "until": day, "limit": 1000}
        first_pages = ("", "user=dev-7", f"since={day}&until={day}", "kind=egress", f"session={session}")
        first_pages += (f"host=api-{response[-2:]}.example.com", "text=jq", "user=dev-7&kind=tool_call")
        for _ in range(min(rounds, 9)):
            add("Audit: all of one user's day", TARGET_MS, timed_search(client, of_a_day))
            for label, path in spending.QUERIES.items():
                add(label, TARGET_MS, timed_get(client, path))
            for query in first_pages:
                names = " and ".join(part.partition("=")[0] for part in query.split("&")) or "nothing"
                add(f"Audit: first page by {names}", None, timed_get(client, f"{SEARCH}?{query}"))
            add("Audit: a member's first page", None, timed_get(member, SEARCH))
        with ThreadPoolExecutor(1) as beside:
            searching = beside.submit(timed_search, client, {"text": response[-12:]})
            waits = []
            while not (waits and searching.done()):
                waits.append(timed_get(other, "/v1/sessions"))
                time.sleep(0.05)
        add("Audit: a rare text, through the whole record", None, searching.result())
        add("Audit: another tenant's slowest listing meanwhile", None, max(waits))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--entries", type=int, default=ENTRIES, help="at least 100000")
    parser.add_argument("--shared", action="store_true", help="on PostgreSQL and S3")
    options, results = parser.parse_args(), Results()
    with ExitStack() as stack:
        stack.enter_context(redirect_stdout(StringIO()))
        start_server = partial(Server, stack.enter_context(tempfile.TemporaryDirectory(prefix="fumehood-bench-")))
        site = stack.enter_context(Storage()).new_site() if options.shared else None
        large_site(start_server, None, None, 9, partial(results.add, ""), options.entries, site)
    print(results.table())


if __name__ == "__main__":
    main()
