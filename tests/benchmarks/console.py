"""How soon the console shows large things in Chromium, from a new page load, and how it takes keys during a stream."""

import shlex
import tempfile
from pathlib import Path
from statistics import quantiles

from playwright.sync_api import sync_playwright

from tests.benchmarks.timing import settle
from tests.console.conftest import launch
from tests.support.client import ok, session_of
from tests.support.forge import checkout, git

TURNS, DIFF_FILES, DIFF_LINES, FILES = 200, 25, 5000, 20_000
OPEN_MS, KEY_MS = 1000, 50
ANSWER = """\
## Step {number}

The **parser** read `limit` as a string, so the page was cut short. It now reads an integer, and refuses any other.

| Case | Before | After |
|---|---|---|
| `limit=10` | 1 row | 10 rows |

```python
def limit_of(query):
    return int(query.get("limit", {number}))
```"""
NEXT_PAINT = "new Promise((done) => requestAnimationFrame(() => setTimeout(() => done(performance.now()))))"
WHEN_SHOWN = f"""async ([selector, count]) => {{
    while (document.querySelectorAll(selector).length < count && performance.now() < 30000) await {NEXT_PAINT};
    return {NEXT_PAINT};
}}"""
TIME_KEYS = f"""window.waits = [];
    addEventListener("keydown", async (key) => waits.push(await {NEXT_PAINT} - key.timeStamp));"""


def console(start_server, baseline, base, rounds, add):
    """Once, since no CLI differs here."""
    if base == "claude-code":
        with start_server() as server, server.client(timeout=600) as client:
            measure(server, client, *fill(client, client.ready_made(base)), min(rounds, 9), add)


def fill(client, harness):
    """The last responses of a long session, and of one with a large diff in a large workspace."""
    long = None
    for number in range(TURNS):
        answer = shlex.quote(ANSWER.format(number=number).replace("\n", "\\n"))
        long = client.run(f"run printf {answer}", harness=harness, after=long)
    lines = DIFF_LINES // DIFF_FILES // 2
    program = "".join(f'total_{number} = count("before", {number})  # A comment.\n' for number in range(lines))
    files = {f"data/{number % 100}/{number}.txt": "" for number in range(FILES - DIFF_FILES)}
    with tempfile.TemporaryDirectory() as folder:
        top = checkout(Path(folder, "app"), files | {f"src/{number}.py": program for number in range(DIFF_FILES)})
        git(top, "bundle", "create", bundle := Path(folder, "bundle"), "--all")
        upload = ok(client.post("/v1/files", files={"file": bundle.read_bytes()}))["id"]
    return long, client.run(
        "run sed -i s/before/after/ src/*", harness=harness, fumehood_repository={"file_id": upload}
    )


def measure(server, client, long, large, rounds, add):
    views = {
        f"{TURNS} turns": (long, "", "article.turn:last-child .prose[data-state=formatted]", 1),
        f"a diff of {DIFF_LINES:,} lines": (large, "?tab=changes", ".line", DIFF_LINES),
        f"a workspace of {FILES:,} files": (large, "?tab=files", ".side .entry", 2),
    }
    with sync_playwright() as playwright:
        page = launch(playwright).new_page()
        page.goto(server.url)
        page.get_by_label("API key").fill(server.key)
        page.keyboard.press("Enter")
        page.get_by_role("button", name="Sign out").wait_for()
        for name, (response, query, *wanted) in views.items():
            for _ in range(rounds):
                page.goto("about:blank")
                settle()
                page.goto(f"{server.url}/#/sessions/{session_of(response)}{query}", wait_until="commit")
                add(f"Console: opening {name}", OPEN_MS, page.evaluate(WHEN_SHOWN, wanted) / 1000)

        running = client.start("count 100000 slowly", after=long)
        page.goto(f"{server.url}/#/sessions/{session_of(long)}")
        page.locator(".prose", has_text="10 11 12").wait_for()
        page.evaluate(TIME_KEYS)
        page.locator(".composer textarea").press_sequentially("Now add a test for it. " * rounds, delay=60)
        waits = [wait / 1000 for wait in page.evaluate("waits")]
        ok(client.post(f"/v1/responses/{running['id']}/cancel"))
    for wait in waits:
        add("Console: a key to its paint, during a stream", KEY_MS, wait)
    add("Console: a key to its paint, during a stream: p95", KEY_MS, quantiles(waits, n=20)[-1])
