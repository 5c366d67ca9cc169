"""fumehood keys"""

from contextlib import suppress
from datetime import UTC, datetime
from typing import Annotated

import typer

from orchestrator.cli.site import Config, configured, opened
from orchestrator.cli.terminal import Failure, JsonFlag, complain, say, say_json, say_table

app = typer.Typer(help="Manage API keys. Changes apply at once, also while the server runs.", no_args_is_help=True)


@app.command()
def create(
    tenant: Annotated[str, typer.Option(help="A tenant of the settings file.")] = "default",
    name: Annotated[str, typer.Option(help="What the key is for.")] = "",
    config: Config = None,
    as_json: JsonFlag = False,
) -> None:
    """Make a key and print it. Only its hash is stored."""
    from orchestrator.tenants import keys

    with configured(config) as settings:
        if tenant not in settings.tenants:
            raise Failure(f"There is no tenant {tenant}: add [tenants.{tenant}] to fumehood.toml.")
        with opened(settings, create=True) as store, store.db.transaction() as tx:
            row, key = keys.create(tx, tenant, name)
    if as_json:
        say_json({"id": row.id, "tenant": tenant, "name": name, "key": key})
    else:
        complain(f"Created {row.id} for the tenant {tenant}. It is shown only this once.")
        say(key)


@app.command("list")
def list_keys(config: Config = None, as_json: JsonFlag = False) -> None:
    """Show the keys, without their values."""
    from orchestrator.store import keys

    with configured(config) as settings, opened(settings) as store, store.db.transaction(writes=False) as tx:
        rows = keys.listing(tx)
    if as_json:
        say_json([row.model_dump(exclude={"digest"}) for row in rows])
    else:
        cells = ((row.id, row.tenant, row.name, _day(row.created_at), _day(row.revoked_at)) for row in rows)
        say_table(("ID", "TENANT", "NAME", "CREATED", "REVOKED"), cells)


@app.command()
def revoke(
    key_id: Annotated[str, typer.Argument(help="An id from `keys list`.")],
    hand_to: Annotated[
        str | None, typer.Option(help="The id of a key that takes over its streams, tasks and links.")
    ] = None,
    config: Config = None,
) -> None:
    """Refuse a key from now on, and end its streams, running tasks and share links."""
    import asyncio

    from orchestrator.store.database import Transaction
    from orchestrator.tenants import keys
    from orchestrator.tenants.audit import OPERATOR, Audit

    def change(tx: Transaction) -> str:
        row = keys.revoke(tx, key_id, hand_to)
        audit.by(row.tenant, OPERATOR).append(tx, "key_revoked", key=row.id, successor=row.successor)
        outcome = f"belong to {row.successor}" if row.successor else "end within two seconds"
        return f"Revoked {row.id}. Its streams, tasks and links {outcome}."

    async def run() -> None:
        say(await store.db.erase(change))
        with suppress(OSError):  # A chain may run ahead of its head.
            await audit.anchor()

    with configured(config) as settings, opened(settings) as store:
        audit = Audit(store)
        try:
            asyncio.run(run())
        except keys.KeyProblem as problem:
            raise Failure(str(problem)) from None


def _day(seconds: int | None) -> str:
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M}Z" if seconds else ""
