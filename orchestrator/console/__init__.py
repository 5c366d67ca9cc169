"""The web console: static files that use only the public API."""

from pathlib import Path

_FOLDER = Path(__file__).parent
_ASSETS = _FOLDER / "assets"

PAGES = {name: (_FOLDER / name).read_text("utf-8") for name in ("index.html", "share.html")}
ASSETS = {file.relative_to(_ASSETS).as_posix(): file.read_bytes() for file in _ASSETS.rglob("*.*")}
