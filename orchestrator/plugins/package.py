"""A whole package, read into the protocol's plugin object."""

from pydantic import BaseModel, ConfigDict, Field

from orchestrator.plugins.bundle import Bundle
from orchestrator.plugins.documents import Fault, Json, quote
from orchestrator.plugins.manifest import FILE, PLUGIN_SCHEMAS, UnsupportedSchema, read_manifest
from orchestrator.plugins.servers import read_servers
from orchestrator.plugins.skills import read_skills
from orchestrator.protocol.errors import UhpError


class Plugin(BaseModel):
    """What the server derives from a package. `model_dump(by_alias=True)` gives the protocol's field names."""

    model_config = ConfigDict(frozen=True, populate_by_name=True)

    name: str
    manifest: Json
    mcp_servers: list[Json] = Field(alias="mcpServers")
    skills: list[dict[str, str]]
    skipped: list[dict[str, str]]


def read_plugin(bundle: Bundle, *, name: str | None, param: str) -> Plugin:
    """Only a fault in the manifest refuses a package. A faulty server or skill is left out and recorded."""

    def refusal(reason: str) -> UhpError:
        return UhpError("plugin_invalid", reason, param=param, detail={"path": FILE, "reason": reason})

    if FILE not in bundle.contents:
        raise refusal(f"The package {bundle.missing(FILE)}.")
    try:
        manifest, ignored = read_manifest(bundle.contents[FILE])
    except UnsupportedSchema as fault:
        supported = {"supported": list(PLUGIN_SCHEMAS)}
        raise UhpError("unsupported_plugin_schema", f"{FILE} {fault}.", param=param, detail=supported) from fault
    except Fault as fault:
        raise refusal(f"{FILE} {fault}.") from fault
    if name is not None and name != manifest["name"]:
        raise refusal(f"The plugin was sent as {quote(name)}, but {FILE} names it {quote(manifest['name'])}.")
    servers, skipped_servers = read_servers(bundle)
    skills, skipped_skills = read_skills(bundle)
    skipped = [*ignored, *skipped_servers, *skipped_skills]
    return Plugin(name=manifest["name"], manifest=manifest, mcp_servers=servers, skills=skills, skipped=skipped)
