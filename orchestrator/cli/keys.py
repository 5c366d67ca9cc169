"""fumehood keys"""

from collections.abc import Callable
from contextlib import suppress
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, TypeVar

import typer

from orchestrator.cli.site import Config, configured, has_site, opened
from orchestrator.cli.terminal import Failure, JsonFlag, complain, say, say_json, say_table
from orchestrator.cli.times import expiry, in_utc

if TYPE_CHECKING:
    from orchestrator.settings.server import Settings
    from orchestrator.store.database import Transaction
    from orchestrator.store.tables import KeyRow
    from orchestrator.tenants.audit import Audit

app = typer.Typer(help="Manage API keys. Changes apply at once, also while the server runs.", no_args_is_help=True)

T = TypeVar("T")
Tenant = Annotated[str, typer.Option(help="A tenant of the settings file.")]


class RoleChoice(StrEnum):
    MEMBER = "member"
    ADMIN = "admin"
    AUDITOR = "auditor"


@app.command()
def create(
    tenant: Tenant = "default",
    name: Annotated[str, typer.Option(help="What the key is for.")] = "",
    user: Annotated[str | None, typer.Option(help="Whose it is. A new name makes a new user.")] = None,
    role: Annotated[
        RoleChoice | None, typer.Option(case_sensitive=False, help="Default: member with --user, otherwise admin.")
    ] = None,
    expires: Annotated[
        str, typer.Option(metavar="WHEN", help="A length of time (12h, 90d, 1y), or a date in UTC (2031-01-31).")
    ] = "never",
    config: Config = None,
    as_json: JsonFlag = False,
) -> None:
    """Make a key and print it. Only its hash is stored."""
    from orchestrator.tenants import keys
    from orchestrator.tenants.audit import OPERATOR

    expires_at = None if expires.strip().lower() == "never" else int(expiry(expires))

    def change(tx: "Transaction", audit: "Audit") -> tuple["KeyRow", str]:
        row, key = keys.create(tx, tenant, name, user=user, role=role.value if role else None, expires_at=expires_at)
        facts = row.model_dump(include={"user", "role", "expires_at"})
        audit.by(tenant, OPERATOR).append(tx, "key_created", key=row.id, **facts)
        return row, key

    with configured(config) as settings:
        require_tenant(settings, tenant)
        is_first = not has_site(settings)
        row, key = audited(settings, change, create=True)
    if is_first:  # Right before a first start, but as often the wrong user, folder or machine.
        complain(
            f"{settings.data_dir} held no Fumehood data, so this key is only for a server that starts there. "
            "For an existing server, run this on its machine, with FUMEHOOD_DATA_DIR set as for it."
        )
    if as_json:
        say_json(row.model_dump(include={"id", "tenant", "name", "user", "role", "expires_at"}) | {"key": key})
    else:
        terms = f"user {row.user or 'none'}, role {row.role}, expires {in_utc(row.expires_at) or 'never'}"
        complain(f"Created {row.id} for the tenant {tenant} ({terms}). It is shown only this once.")
        say(key)


@app.command("list")
def list_keys(config: Config = None, as_json: JsonFlag = False) -> None:
    """Show the keys, without their values."""
    from orchestrator.store import keys

    with configured(config) as settings, opened(settings) as store, store.db.transaction(writes=False) as tx:
        rows = keys.listing(tx)
    if as_json:
        return say_json([row.model_dump(exclude={"digest"}) for row in rows])
    cells = (
        (
            row.id,
            row.tenant,
            row.name,
            row.user or "",
            row.role,
            *map(in_utc, (row.created_at, row.expires_at, row.revoked_at)),
        )
        for row in rows
    )
    return say_table(("ID", "TENANT", "NAME", "USER", "ROLE", "CREATED", "EXPIRES", "REVOKED"), cells)


@app.command()
def revoke(
    key_id: Annotated[str, typer.Argument(help="An id from `keys list`.")],
    hand_to: Annotated[
        str | None,
        typer.Option(help="The id of a key, of the same user and role, that takes over its streams, tasks and links."),
    ] = None,
    config: Config = None,
) -> None:
    """Refuse a key from now on, and end its streams, running tasks and share links."""
    from orchestrator.tenants import keys
    from orchestrator.tenants.audit import OPERATOR

    def change(tx: "Transaction", audit: "Audit") -> str:
        row = keys.find(tx, key_id)
        keys.revoke(tx, audit.by(row.tenant, OPERATOR), row, hand_to)
        outcome = f"belong to {row.successor}" if row.successor else "end within two seconds"
        return f"Revoked {row.id}. Its streams, tasks and links {outcome}."

    with configured(config) as settings:
        say(audited(settings, change))


def require_tenant(settings: "Settings", tenant: str) -> None:
    if tenant not in settings.tenants:
        raise Failure(f"There is no tenant {tenant}: add [tenants.{tenant}] to fumehood.toml.")


def audited(settings: "Settings", change: Callable[["Transaction", "Audit"], T], *, create: bool = False) -> T:
    """Makes a change to keys or users, which goes through even on a full disk."""
    import asyncio

    from orchestrator.protocol.errors import UhpError
    from orchestrator.tenants.audit import Audit
    from orchestrator.tenants.keys import KeyProblem

    async def run() -> T:
        result = await store.db.erase(lambda tx: change(tx, audit))
        with suppress(OSError):  # A chain may run ahead of its head.
            await audit.anchor()
        return result

    with opened(settings, create=create) as store:
        audit = Audit(store)
        try:
            return asyncio.run(run())
        except (KeyProblem, UhpError) as problem:
            raise Failure(str(problem)) from None
