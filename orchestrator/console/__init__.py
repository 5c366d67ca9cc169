"""The web console: static files that use only the public API."""

from importlib.resources import files

_FOLDER = files(__name__)

PAGES = {name: (_FOLDER / name).read_text("utf-8") for name in ("index.html", "share.html")}
ASSETS = {file.name: file.read_bytes() for file in (_FOLDER / "assets").iterdir()}
