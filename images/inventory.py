"""Runs in an image, and prints the packages that it finds there as JSON: a list of [source, name, version, folder]."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from email.parser import HeaderParser
from pathlib import Path

Package = tuple[str, str, str, str]

# A package.json anywhere else is a part of some package, such as an example or a test's fixture.
NPM_FOLDER = re.compile(r"/opt/[^/]+|.*/node_modules/(@[^/]+/)?[^/@.][^/]*")


def debian() -> Iterator[Package]:
    status = Path("/var/lib/dpkg/status")
    for paragraph in status.read_text("utf-8", "replace").split("\n\n") if status.exists() else ():
        fields = HeaderParser().parsestr(paragraph)
        if fields.get("Status", "").endswith(" installed"):
            yield "debian", fields["Package"], fields["Version"], "/"


def described_by(file: Path) -> Package | None:
    folder = file.parent
    if (folder.suffix, file.name) in ((".dist-info", "METADATA"), (".egg-info", "PKG-INFO")):
        headers = HeaderParser().parsestr(file.read_text("utf-8", "replace"))
        return "python", headers["Name"], headers["Version"], str(folder.parent)
    if file.name == "package.json" and NPM_FOLDER.fullmatch(str(folder)):
        fields = json.loads(file.read_bytes())
        return "npm", fields["name"], fields["version"], str(folder)
    if folder.name == "conda-meta" and file.suffix == ".json":
        fields = json.loads(file.read_bytes())
        return "conda", fields["name"], fields["version"], str(folder.parent)
    return None


def others() -> Iterator[Package]:
    for folder, subfolders, names in os.walk("/"):
        if folder == "/":
            subfolders[:] = set(subfolders) - {"dev", "proc", "sys"}
        for name in names:
            if name.endswith((".json", "METADATA", "PKG-INFO")):
                with suppress(OSError, ValueError, LookupError, TypeError):  # It only has the name of such a file.
                    package = described_by(Path(folder, name))
                    if package and all(isinstance(field, str) for field in package):
                        yield package


if __name__ == "__main__":
    print(json.dumps(sorted({*debian(), *others()})))
