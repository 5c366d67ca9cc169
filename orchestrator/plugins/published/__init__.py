"""Turns plugins and skills, as people publish them, into Agent Plugins packages. See docs/plugins.md."""

from orchestrator.plugins.published.conversion import Converted, convert
from orchestrator.plugins.published.draft import Options
from orchestrator.plugins.published.marketplace import Entry, Remote, default_entry, entries, entry_named
from orchestrator.plugins.published.mcp import PLACES
from orchestrator.plugins.published.tree import Tree, Unusable, is_litter

__all__ = [
    "PLACES",
    "Converted",
    "Entry",
    "Options",
    "Remote",
    "Tree",
    "Unusable",
    "convert",
    "default_entry",
    "entries",
    "entry_named",
    "is_litter",
]
