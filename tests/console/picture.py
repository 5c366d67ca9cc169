"""python -m tests.console.picture: redraws docs/console.png, from a session on the scripted model."""

import base64
import tempfile
from pathlib import Path

from playwright.sync_api import sync_playwright

from tests.console.conftest import launch
from tests.support.client import ok, session_of
from tests.support.forge import checkout, git, write
from tests.support.server import Server

TASK = "Round an invoice's tax once, not on each line"
TOTALS = '''\
"""What a customer owes."""

from decimal import Decimal

CENT = Decimal("0.01")


def subtotal(lines):
    return sum(line.price * line.quantity for line in lines)


def tax(lines, rate):
    return sum((line.price * line.quantity * rate).quantize(CENT) for line in lines)


def total(lines, rate):
    return subtotal(lines) + tax(lines, rate)
'''
TESTS = """\
from decimal import Decimal
from unittest import TestCase

from invoices.lines import Line
from invoices.totals import total


class Totals(TestCase):
    def test_tax_is_added(self):
        lines = [Line("Paper", Decimal("10.00"), 2)]
        self.assertEqual(total(lines, Decimal("0.2")), Decimal("24.00"))
"""
BEFORE = {
    ".gitignore": "__pycache__\n",
    "invoices/lines.py": 'from collections import namedtuple\n\nLine = namedtuple("Line", "name price quantity")\n',
    "invoices/totals.py": TOTALS,
    "tests/test_totals.py": TESTS,
}
AFTER = {
    "invoices/totals.py": TOTALS.replace("import Decimal", "import ROUND_HALF_UP, Decimal").replace(
        "    return sum((line.price * line.quantity * rate).quantize(CENT) for line in lines)",
        "    # Rounding each line would add up its errors.\n"
        "    return (subtotal(lines) * rate).quantize(CENT, ROUND_HALF_UP)",
    ),
    "tests/test_totals.py": TESTS
    + """
    def test_tax_is_rounded_once(self):
        lines = [Line("Clip", Decimal("0.12"), 1)] * 3
        self.assertEqual(total(lines, Decimal("0.2")), Decimal("0.43"))
""",
    "upgrading.md": "# Upgrading\n\nTax is now rounded once, so a total can differ by a few cents.\n",
}


def main(folder):
    git(top := checkout(folder / "invoices", BEFORE), "bundle", "create", bundle := folder / "bundle", "--all")
    write(top, AFTER)
    git(top, "add", ".")
    patch = base64.b64encode(git(top, "diff", "--cached").encode() + b"\n").decode()
    with Server(folder / "server") as server, sync_playwright() as playwright:
        key = server.new_key("default", "--name", "laptop", "--user", "reviewer", "--role", "member")
        with server.client(key) as client:
            response = client.run(
                f"{TASK}\nrun echo {patch} | base64 -d | git apply",
                harness=client.ready_made("claude-code"),
                fumehood_repository={
                    "file_id": ok(client.post("/v1/files", files={"file": bundle.read_bytes()}))["id"]
                },
                fumehood_check="python3 -m unittest discover tests",
            )
            ok(client.post(f"/v1/sessions/{session_of(response)}", json={"title": TASK}))
        browser = launch(playwright)
        page = browser.new_page(viewport={"width": 1240, "height": 960}, device_scale_factor=1.5)
        page.goto(f"{server.url}/#/sessions/{session_of(response)}?tab=changes")
        page.get_by_label("API key").fill(key)
        page.keyboard.press("Enter")
        page.locator(".changes").get_by_text("Check passed").wait_for()
        page.locator("ins [data-kind=name]").first.wait_for()
        page.screenshot(path=Path(__file__).parents[2] / "docs/console.png")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
