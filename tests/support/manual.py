"""Reads the tables and code blocks of a page in docs/, so that tests can hold the page to the product."""

import re
from pathlib import Path

DOCS = Path(__file__).parents[2] / "docs"


def section(page, heading):
    """Up to the next heading of any level."""
    return re.search(rf"^#+ {re.escape(heading)}\n(.*?)(?=^##+ |\Z)", (DOCS / page).read_text(), re.M | re.S)[1]


def table(page, heading):
    """The section's first table, without its heading or backticks."""
    lines = re.search(r"(^\|.*\n)+", section(page, heading), re.M)[0].splitlines()[2:]
    return [[cell.strip().replace("`", "") for cell in line.split("|")[1:-1]] for line in lines]


def blocks(page, heading):
    """By language."""
    return dict(re.findall(r"^```(\w+)\n(.*?)^```", section(page, heading), re.M | re.S))
