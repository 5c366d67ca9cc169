"""The `fumehood` command. Each command imports what it needs when it runs, so that the others start quickly."""

import gc
import sys

import typer

from orchestrator.cli import audit, authority, backup, client, doctor, images, keys, providers, serve, tenants, users
from orchestrator.cli.terminal import Failure, complain

app = typer.Typer(
    help="A Unified Harness Protocol server that runs each agent session in a sealed container.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,  # A rich traceback could show a key among the locals.
)
app.command()(serve.serve)
app.add_typer(client.app)
app.add_typer(doctor.app)
app.add_typer(backup.app)
app.add_typer(images.app, name="images")
app.add_typer(providers.app, name="providers")
app.add_typer(keys.app, name="keys")
app.add_typer(users.app, name="users")
app.add_typer(tenants.app, name="tenants")
app.add_typer(audit.app, name="audit")
app.add_typer(authority.app, name="authority")


def main() -> None:
    gc.set_threshold(50_000)  # Imports make much that lasts, and collecting took a fifth of a start.
    try:
        app()
    except Failure as failure:
        complain(str(failure))
        sys.exit(1)
