"""fumehood approvals"""

import typer

app = typer.Typer()
