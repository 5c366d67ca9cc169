"""fumehood audit"""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer

from orchestrator.cli import audit_query
from orchestrator.cli.site import Config, configured, opened
from orchestrator.cli.terminal import Failure, complain, say

app = typer.Typer(help="Search, read and check the audit record.", no_args_is_help=True)
app.command()(audit_query.query)

_HELP = "A session's id, or tenant_NAME for what a tenant did outside sessions."
Chain = Annotated[str | None, typer.Argument(help=f"{_HELP} Default: all.")]


@app.command()
def show(chain: Annotated[str, typer.Argument(help=_HELP)], config: Config = None) -> None:
    """Print one chain for reading."""
    for entry in _entries(config, chain):
        facts = audit_query.facts_of(entry) + (f" by={audit_query.actor_of(entry)}" if "actor" in entry else "")
        say(f"{entry['number']:>5}  {audit_query.time_of(entry)}  {entry['kind']:<13} {facts}")


@app.command()
def export(chain: Chain = None, config: Config = None) -> None:
    """Print entries as JSON Lines, without their content."""
    for entry in _entries(config, chain):
        print(json.dumps(entry))


@app.command()
def verify(chain: Chain = None, config: Config = None) -> None:
    """Check that no entry was changed, moved or removed."""
    from orchestrator.tenants.audit.proof import Proof

    with configured(config) as settings, opened(settings) as store:
        proof = Proof(store)
        chains = _chosen(proof.chains(), chain)
        problems = {name: problem for name in chains if (problem := proof.verify(name))}
    for name, problem in problems.items():
        complain(f"{name}: {problem}")
    if problems:
        raise Failure(f"{len(problems)} of {len(chains)} chains are broken.")
    say(f"Chains checked: {len(chains)}. All are intact.")


def _entries(config: Path | None, chain: str | None) -> Iterator[dict[str, Any]]:
    from orchestrator.store.audit import entries, parsed
    from orchestrator.tenants.audit.proof import Proof, to_json

    with configured(config) as settings, opened(settings) as store:
        for name in _chosen(Proof(store).chains(), chain):
            with store.db.transaction(writes=False) as tx:
                for row in entries(tx, name):
                    if not parsed(row.entry):
                        raise Failure(f"Entry {row.number} of {name} is damaged: run `fumehood audit verify`.")
                    yield to_json(row)


def _chosen(chains: list[str], chain: str | None) -> list[str]:
    if chain and chain.strip() not in chains:
        raise Failure(f"There is no audit chain {chain}.")
    return [chain.strip()] if chain else chains
