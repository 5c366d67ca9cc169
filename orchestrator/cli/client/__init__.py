"""A client for any UHP server."""

import typer

from orchestrator.cli.client import (
    approvals,
    environments,
    harnesses,
    login,
    memories,
    plugins,
    records,
    run,
    sessions,
    usage,
    webhooks,
)

app = typer.Typer()
app.command()(run.run)
app.add_typer(sessions.app, name="sessions")
app.add_typer(approvals.app, name="approvals")
app.add_typer(webhooks.app, name="webhooks")
app.add_typer(usage.app)
app.add_typer(login.app)
app.add_typer(harnesses.app, name="harnesses")
app.add_typer(environments.app, name="environments")
memories.app.add_typer(records.app)
app.add_typer(memories.app, name="memories")
app.add_typer(plugins.app, name="plugins")
