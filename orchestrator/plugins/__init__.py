"""Reads, composes and exports plugin packages and skill folders, all in memory. See docs/plugins.md."""

from orchestrator.plugins.bundle import Bundle
from orchestrator.plugins.compose import check_conflicts, cli_name, materialise
from orchestrator.plugins.export import export_plugin
from orchestrator.plugins.manifest import PLUGIN_SCHEMAS
from orchestrator.plugins.package import Plugin, read_plugin
from orchestrator.plugins.skills import check_skill

__all__ = [
    "PLUGIN_SCHEMAS",
    "Bundle",
    "Plugin",
    "check_conflicts",
    "check_skill",
    "cli_name",
    "export_plugin",
    "materialise",
    "read_plugin",
]
