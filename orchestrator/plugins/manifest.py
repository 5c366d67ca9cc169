"""plugin.json, by Agent Plugins 1.0.0."""

import re

from pydantic import Field

from orchestrator.plugins.documents import Fault, Json, Shape, pointer, quote, read_object, skip

FILE = "plugin.json"
SCHEMA = "https://agent-plugins.org/schemas/1.0.0/plugin.schema.json"
PLUGIN_SCHEMAS = [SCHEMA]
MAX_NAME = 64
NAME = re.compile(r"(?!.*(?:--|\.\.))[a-z0-9](?:[a-z0-9.-]*[a-z0-9])?")


class UnsupportedSchema(Fault):
    pass


class Author(Shape):
    name: str = ""
    email: str = ""
    url: str = ""


class Manifest(Shape):
    schema_url: str = Field(alias="$schema")
    name: str
    version: str = ""
    description: str = ""
    homepage: str = ""
    repository: str = ""
    license: str = ""
    author: Author = Author()
    keywords: list[str] = Field(default_factory=list)
    extensions: dict[str, Json] = Field(default_factory=dict)


FIELDS = {field.alias or name for name, field in Manifest.model_fields.items()}


def read_manifest(content: bytes) -> tuple[Json, list[dict[str, str]]]:
    """The manifest without the fields that are only ignored, and a record of those."""
    manifest = read_object(content)
    schema = manifest.get("$schema")
    if isinstance(schema, str) and schema not in PLUGIN_SCHEMAS:
        raise UnsupportedSchema(f"has the $schema {quote(schema)}, and this server supports {SCHEMA}")
    ignored = {key: "is not part of Agent Plugins 1.0.0" for key in manifest if key not in FIELDS}
    if not isinstance(manifest.get("extensions", {}), dict):
        ignored["extensions"] = "is not an object"
    manifest = {key: value for key, value in manifest.items() if key not in ignored}
    Manifest.check(manifest)
    if len(name := manifest["name"]) > MAX_NAME or not NAME.fullmatch(name):
        raise Fault(
            f"has the name {quote(name)}, but a name is 1 to {MAX_NAME} of a-z, 0-9, '-' and '.', "
            "with a letter or digit at each end and no '--' or '..'"
        )
    return manifest, [skip(pointer(FILE, key), "The field", why) for key, why in ignored.items()]


def name_from(text: str) -> str:
    """The nearest valid name, or an empty one."""
    name = re.sub(r"\.+", ".", re.sub(r"[^a-z0-9.]+", "-", text.lower()))
    return name.strip(".-")[:MAX_NAME].rstrip(".-")
