"""fumehood authority"""

import typer

from orchestrator.cli.site import Config, configured, opened
from orchestrator.cli.terminal import say

app = typer.Typer(help="Manage the certificate authority that sandboxes trust.", no_args_is_help=True)


@app.command()
def rotate(config: Config = None) -> None:
    """Replace its key. Running turns keep the old one."""
    from orchestrator.gateway.origins.keeper import AuthorityKeeper

    with configured(config) as settings, opened(settings) as store, store.db.transaction() as tx:
        AuthorityKeeper(store).rotate(tx)
    say(f"Made a new authority. Servers give it to new turns within {settings.reconcile_seconds:g} seconds.")
