"""The keys that `fumehood login` has got: a private file for each server, used for that server's URL alone."""

import hashlib
import json
import os
import stat
from pathlib import Path

from orchestrator.cli.terminal import Failure
from orchestrator.store.disk import write_private


def _path(url: str) -> Path:
    home = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
    return home / "fumehood" / "logins" / f"{hashlib.sha256(url.encode()).hexdigest()[:32]}.json"


def key_for(url: str) -> str | None:
    path = _path(url)
    try:
        if stat.S_IMODE(path.stat().st_mode) & 0o077:
            raise Failure(f"{path} is open to other users. Close it with chmod 600, and run `fumehood login` again.")
        saved = json.loads(path.read_bytes())
        return str(saved["key"]) if saved["url"] == url else None
    except FileNotFoundError:
        return None
    except (OSError, ValueError, KeyError, TypeError):
        raise Failure(f"Cannot read {path}. Remove it, and run `fumehood login` again.") from None


def save(url: str, key: str) -> None:
    path = _path(url)
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    write_private(path, json.dumps({"url": url, "key": key}).encode())


def forget(url: str) -> None:
    _path(url).unlink(missing_ok=True)
