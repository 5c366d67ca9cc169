"""fumehood users"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from orchestrator.cli.keys import Tenant, audited, require_tenant
from orchestrator.cli.site import Config, configured, opened
from orchestrator.cli.terminal import JsonFlag, say, say_json, say_table
from orchestrator.cli.times import in_utc

if TYPE_CHECKING:
    from orchestrator.store.database import Transaction
    from orchestrator.tenants.audit import Audit

app = typer.Typer(help="Manage a tenant's users. One exists from their first key or sign-in.", no_args_is_help=True)

Name = Annotated[str, typer.Argument(help="A name from `users list`.")]


@app.command("list")
def list_users(tenant: Tenant = "default", config: Config = None, as_json: JsonFlag = False) -> None:
    """Show the users. `keys list` shows their roles."""
    from orchestrator.store import users

    with configured(config) as settings, opened(settings) as store, store.db.transaction(writes=False) as tx:
        require_tenant(settings, tenant)
        rows = users.page(tx, tenant)
    if as_json:
        return say_json([row.model_dump() for row in rows])
    cells = ((row.name, in_utc(row.created_at), in_utc(row.disabled_at)) for row in rows)
    return say_table(("NAME", "CREATED", "DISABLED"), cells)


@app.command()
def disable(name: Name, tenant: Tenant = "default", config: Config = None) -> None:
    """Refuse all of a user's keys and sign-ins, and end their streams, running tasks and share links."""
    name = _set_disabled(config, tenant, name, disabled=True)
    say(f"Disabled {name} in the tenant {tenant}. Their streams, tasks and links end within two seconds.")


@app.command()
def enable(name: Name, tenant: Tenant = "default", config: Config = None) -> None:
    """Take a disabled user's keys and sign-ins again. Their links stay closed."""
    say(f"Enabled {_set_disabled(config, tenant, name, disabled=False)} in the tenant {tenant}.")


def _set_disabled(config: Path | None, tenant: str, name: str, *, disabled: bool) -> str:
    from orchestrator.tenants import users
    from orchestrator.tenants.audit import OPERATOR

    def change(tx: "Transaction", audit: "Audit") -> str:
        row = users.find(tx, tenant, name)
        users.set_disabled(tx, audit.by(tenant, OPERATOR), row, disabled=disabled)
        return row.name

    with configured(config) as settings:
        require_tenant(settings, tenant)
        return audited(settings, change)
