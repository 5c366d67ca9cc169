"""fumehood login"""

import typer

app = typer.Typer()
