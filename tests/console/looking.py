"""What every page is held to: axe-core, a phone's width, the keyboard, and hostile text."""

import os
from functools import cache
from pathlib import Path

from tests.testbed.programs import node_packages

HOSTILE = "<img src=x onerror=alert(1)><b id=made>![i](http://127.0.0.1:1/i.png) [a](javascript:alert(1)) \u202etxt.exe"
SIZES = {"wide": {"width": 1280, "height": 800}, "phone": {"width": 360, "height": 720}}
FIND_FAULTS = """async () => (await axe.run({ resultTypes: ["violations"] })).violations
    .filter(({ impact }) => ["serious", "critical"].includes(impact))
    .flatMap(({ id, nodes }) => nodes.map((node) => `${id}: ${node.html.slice(0, 200)} ${node.failureSummary}`))"""
TWO_FRAMES = "new Promise((resolve) => requestAnimationFrame(() => requestAnimationFrame(resolve)))"


@cache
def axe_source():
    return (node_packages(Path(__file__).parent / "axe") / "node_modules/axe-core/axe.min.js").read_text()


def look(page, name):
    """Checks the page as it stands. With SHOTS set to a folder, it also saves a picture of each size and scheme."""
    size = page.viewport_size
    if not page.evaluate("'axe' in window"):
        page.evaluate(f"() => {{ {axe_source()} }}")
    for width, scheme in (("wide", "light"), ("phone", "dark")):
        _show(page, width, scheme)
        assert page.evaluate(FIND_FAULTS) == [], (name, width, scheme)
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth"), (name, width)
    for width in SIZES if (folder := os.environ.get("SHOTS")) else ():
        for scheme in ("light", "dark"):
            _show(page, width, scheme)
            height = min(page.evaluate("document.documentElement.scrollHeight"), 2400)
            page.set_viewport_size(SIZES[width] | {"height": height})  # So that what is sticky covers nothing.
            page.screenshot(path=f"{folder}/{name}-{width}-{scheme}.png")
    page.set_viewport_size(size)
    page.emulate_media(color_scheme="light")


def _show(page, width, scheme):
    page.set_viewport_size(SIZES[width])
    page.emulate_media(color_scheme=scheme)
    page.evaluate(TWO_FRAMES)


def tab_to(page, control):
    """Presses Tab until it has the focus."""
    control.wait_for()
    for _ in range(150):
        if control.evaluate("(node) => node === document.activeElement"):
            return
        page.keyboard.press("Tab")
    raise AssertionError(f"Tab never reaches {control}")
