"""Every route and command, on a large site against a small one."""

import json
import re
import shlex
import time
from pathlib import Path

from typer.main import get_command

from orchestrator.cli import app
from tests.benchmarks import sites
from tests.protocol.checks import SKILL, nonce
from tests.security.team import HOOK, WEBHOOKS, add_approval, add_key
from tests.security.test_roles import TABLE, Row

METRICS_KEY = "made-up-metrics-key"
# The table has no request for these, or one that is made to be refused.
OWN_ROWS = {
    "GET /console/{name:path}": Row(None, path="/console/main.js"),
    "GET /metrics": Row(None, {"headers": {"authorization": f"Bearer {METRICS_KEY}"}}),
    "POST /v1/responses": Row(None, {"json": {"input": "say a", "metadata": {"harness_id": "<harness_id>"}}}),
    "POST /v1/chat/completions": Row(
        None, {"json": {"model": "<harness_id>", "messages": [{"role": "user", "content": "say <nonce>"}]}}
    ),
}
# In this order, since some undo what another needs.
COMMANDS = """
--help
sessions list
sessions list --search private
sessions show {session_id}
sessions rename {session_id} Renamed
sessions queue
sessions download {session_id} --out downloaded
sessions diff {session_id}
sessions share {session_id}
sessions collaborators {session_id}
sessions links
sessions exec {session_id} -- true
sessions put {session_id} kit/SKILL.md note.md
sessions rm {session_id} note.md
run 'say a' --session {session_id}
run 'say a'
sessions steer {running} 'say a' --no-wait
sessions cancel {running}
approvals list
approvals show {approval_id}
approvals approve {one_approval} --yes
approvals deny {another_approval}
webhooks create {receiver}
webhooks list
webhooks update {webhook_id} --name Renamed
webhooks rotate {webhook_id}
webhooks test {webhook_id}
webhooks deliveries {webhook_id}
webhooks resend {webhook_id} {delivery_id}
usage
harnesses list
harnesses create Spare --base claude-code
plugins install kit --harness Spare
plugins list
plugins export exported --harness {harness_id} --plugin demo
plugins remove notes --harness Spare
harnesses delete Spare --yes
environments list
environments build Spare kit
environments delete Spare --yes
memories list
memories create spare
memories update spare --description Spare
memories grant {memory_id} --everyone
memories grants {memory_id}
memories revoke {memory_id} --everyone
memories harness {harness_id}
memories remember {memory_id} note
memories recall {memory_id} note
memories records {memory_id}
memories show {memory_id} {record_id}
memories revise {memory_id} {record_id} --title Revised
memories forget {memory_id} {one_record}
memories erase {memory_id} {one_record} --yes
memories delete spare --yes
keys create
keys list
keys revoke {one_key}
users list
users disable {user}
users enable {user}
audit query --kind task_start
audit show {session_id}
audit export
audit verify
images list
images packages claude-code
providers check anthropic
doctor
backup site.backup
restore site.backup
authority rotate
webhooks delete {one_webhook} --yes
sessions delete {one_session} --yes
tenants erase other --yes
"""
# These wait for a person, a download or a provider, or have rows of their own.
UNTIMED = {"serve", "login", "logout", "sessions shell", "sessions forward", "images build", "images check"}
UNTIMED |= {"images pin", "images try"}


def interfaces(start_server, baseline, base, rounds, add):
    if base != "claude-code":
        return
    lines = COMMANDS.strip().splitlines()
    missing = [name for name in _names(get_command(app)) if not any(line.startswith(name) for line in lines)]
    assert set(missing) <= UNTIMED, set(missing) - UNTIMED
    times = []
    for fill in (sites.large, sites.small):
        with start_server(toml=f"[tenants.other]\n{WEBHOOKS}", metrics_key=METRICS_KEY) as server:
            ids = fill(server)
            server.client(server.new_key("other")).run("write a.txt a")
            server.stop()
            settings = server.folder / "fumehood.toml"
            settings.write_text(settings.read_text().replace("[tenants.other]", ""))
            start = _timed(server.start)
            times.append([("fumehood serve", start), *_commands(server, ids, lines), *_routes(server, ids, rounds)])
    for (name, on_large), (_, on_small) in zip(*times, strict=True):
        add(name, None, on_large, on_small)


def _commands(server, ids, lines):
    client = server.client()
    (kit := Path(server.folder, "kit")).mkdir()
    (kit / "SKILL.md").write_text(SKILL)
    ids = ids | {
        "receiver": HOOK["url"],
        "one_approval": add_approval(server, ids),
        "another_approval": add_approval(server, ids),
        "one_key": add_key(server)[0],
        "one_record": client.post(f"/v1/memories/{ids['memory_id']}/records", json={"content": "a"}).json()["id"],
        "one_webhook": client.post("/v1/webhook_endpoints", json=HOOK).json()["id"],
        "one_session": client.run("say a", harness=ids["harness_id"])["metadata"]["session_id"],
        "running": client.start("run sleep 600", harness=ids["harness_id"])["metadata"]["session_id"],
    }
    for line in lines:
        elsewhere = {"FUMEHOOD_DATA_DIR": str(server.folder / "restored")} if line.startswith("restore") else {}
        start = time.perf_counter()
        done = server.command(*shlex.split(line.format(**ids)), env=server.environment | elsewhere, input="")
        seconds = time.perf_counter() - start
        # The receiver is one that may not be dialled, and the copied audit entries have the original's proof.
        assert not done.returncode or line.startswith(("webhooks test", "audit verify", "audit query")), done
        yield "fumehood " + re.sub(r" ?\{\w+\}", "", line), seconds


def _routes(server, ids, rounds):
    client = server.client(timeout=600)

    def send(method, path, row):
        def fill(value):
            return json.loads(re.sub(r"<(\w+)>", lambda name: (ids | {"nonce": nonce()})[name[1]], json.dumps(value)))

        options = {name: fill(value) if name in ("json", "params") else value for name, value in row.request.items()}
        with client.stream(method, re.sub(r":path}", "}", row.path or path).format(**ids), **options) as reply:
            if reply.status_code != 101 and not path.endswith("/events"):
                for _ in reply.iter_raw():
                    pass
        assert reply.status_code == row.status, (method, path, reply.status_code)

    def order(route):
        """Reads come first, and deletions last, each before that of the object that holds it."""
        return not route.startswith("GET"), route.startswith("DELETE") or route.endswith("/erase"), -len(route)

    for route in sorted(TABLE, key=order):
        if "sign-in" in route or "/traces/" in route:  # They need a provider; it is a session's other name.
            continue
        rows = OWN_ROWS.get(route, TABLE[route])
        for number, row in enumerate(rows if isinstance(rows, list) else [rows]):
            for _ in range(min(rounds, 5) if route.startswith("GET") else 1):
                yield route + f" ({number + 1})" * bool(number), _timed(send, *route.split(), row)


def _timed(work, *arguments):
    start = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - start


def _names(command, path=()):
    if not hasattr(command, "commands"):
        return [" ".join(path)]
    return [name for own, each in command.commands.items() for name in _names(each, (*path, own))]
