"""A site with one object of every kind, each of them small or each of them large."""

import io
import json
import secrets
import sqlite3
import tarfile
from contextlib import closing

from tests.memories.site import Memory
from tests.protocol.checks import SKILL, plugin, upload
from tests.security.team import Team, add_approval, add_key
from tests.support.client import ok, session_of
from tests.support.environments import Environment

RESPONSES, TURNS, FILES, ROWS, MIB = 100_000, 200, 20_000, 1000, 1 << 20
MANY_FILES = f"run for d in $(seq {FILES // 100}); do mkdir d$d; (cd d$d; seq 10000 | split -l 100 -a 3); done"


def small(server):
    """A value for each parameter that a path can have."""
    return Team(server).objects("nobody")


def large(server):
    ids, client = small(server), server.client(timeout=600)
    last = client.run(MANY_FILES, after={"id": ids["response_id"]})
    for _ in range(TURNS):
        last = client.run("say {bytes:2000}", after=last)
    long = client.run("count 20000", after=last)
    skill = {f"skills/demo/{n}.md": secrets.token_hex(2000) for n in range(2000)} | {"skills/demo/SKILL.md": SKILL}
    kit = {"plugins": [plugin(skill)], "skills": [{"name": "demo", "content": SKILL}]}
    ok(client.put(f"/v1/harnesses/{ids['harness_id']}", json=kit))
    server.execute(f"UPDATE steers SET response_id = '{long['id']}'")
    environment = Environment(client, {"a.txt": secrets.token_hex(8 * MIB)})
    ok(client.post(f"{environment.url}/import", content=_tar()))
    memory = Memory(client, ids["memory_id"])
    for number in range(ROWS):
        memory.remember(f"a note on item {number}")
        ok(upload(client, f"{number}.txt", b"a"))
        add_key(server, f"dev-{number}")
        add_approval(server, ids)
    for _ in range(ROWS // 10):
        client.new_harness("claude-code")
        Environment(client)
        memory.child()
    multiply(server, client.run("say a", harness=client.ready_made("claude-code")), RESPONSES)
    return ids | {
        "response_id": long["id"],
        "environment_id": environment.id,
        "version": environment.build()["version"],
        "upload_id": ok(upload(client, "large", secrets.token_bytes(100 * MIB)))["id"],
    }


def multiply(server, response, count):
    """Copies a real session's rows until there are `count` responses, five to a session."""
    numbers = f"WITH RECURSIVE numbers(n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM numbers WHERE n + 1 < {count})"
    session, turn = "'hsess_' || (n / 5)", "'resp_' || n"
    copies = {
        "sessions": (
            f"id = '{session_of(response)}' AND n % 5 = 0",
            {"id": session, "created_at_ns": "created_at_ns - n - 1"},
        ),
        "responses": (f"id = '{response['id']}'", {"id": turn, "session_id": session, "number": "n % 5 + 1"}),
        "events": (f"response_id = '{response['id']}'", {"response_id": turn}),
        "audit": (f"chain = '{session_of(response)}'", {"chain": session, "number": "n % 5 * 10 + number"}),
    }
    with closing(sqlite3.connect(server.data / "fumehood.db", timeout=30)) as database, database:
        for table, (original, changed) in copies.items():
            columns = [changed.get(row[1], f'"{row[1]}"') for row in database.execute(f"PRAGMA table_info({table})")]
            database.execute(
                f"{numbers} INSERT INTO {table} SELECT {', '.join(columns)} FROM numbers, {table} WHERE {original}"
            )


def _tar():
    with tarfile.open(fileobj=(content := io.BytesIO()), mode="w") as archive:
        for number in range(FILES):
            member, data = tarfile.TarInfo(f"d{number // 100}/f{number}"), json.dumps([number] * 200).encode()
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return content.getvalue()
