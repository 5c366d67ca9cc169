"""What the operator's commands start from: the settings and the data folder."""

import os
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from orchestrator.cli.terminal import Failure

if TYPE_CHECKING:
    from orchestrator.settings.server import Settings
    from orchestrator.store.site import Store

Config = Annotated[
    Path | None,
    typer.Option(
        "--config", envvar="FUMEHOOD_CONFIG", help="The settings file. Default: ./fumehood.toml, if it exists."
    ),
]


@contextmanager
def configured(path: Path | None) -> Iterator["Settings"]:
    """Turns the errors that are written for an operator into the command's failure."""
    from orchestrator.sandbox.engine import EngineError
    from orchestrator.sandbox.images import ImageError
    from orchestrator.settings.server import SettingsError, load_settings
    from orchestrator.store.database import StoreError, StoreUnavailable

    os.umask(0o077)
    try:
        yield load_settings(path)
    except (SettingsError, StoreError, StoreUnavailable, EngineError, ImageError) as error:
        raise Failure(str(error)) from None


def has_site(settings: "Settings") -> bool:
    """A shared store is taken to have one: its settings are nobody's by accident."""
    from orchestrator.store.site import DATABASE

    return settings.storage.shared or os.path.exists(settings.data_dir / DATABASE)


@contextmanager
def opened(settings: "Settings", *, create: bool = False) -> Iterator["Store"]:
    from orchestrator.store.site import open_store

    with closing(open_store(settings, create=create)) as store:
        yield store
