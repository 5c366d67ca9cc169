"""A client for any UHP server."""

import typer

from orchestrator.cli.client import environments, harnesses, plugins, run, sessions

app = typer.Typer()
app.command()(run.run)
app.add_typer(sessions.app, name="sessions")
app.add_typer(harnesses.app, name="harnesses")
app.add_typer(environments.app, name="environments")
app.add_typer(plugins.app, name="plugins")
