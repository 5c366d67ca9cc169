"""The conversion of `fumehood plugins install`, for a client that cannot run it, such as the console."""

import asyncio
from functools import partial
from typing import Annotated, Any, cast

from fastapi import APIRouter, Depends
from pydantic import BaseModel, ConfigDict, Field, StringConstraints

from orchestrator.api.bodies import JsonBody, Takes
from orchestrator.api.callers import MayConfigure
from orchestrator.api.listings import JsonStream
from orchestrator.api.routing import Route
from orchestrator.plugins import Bundle, read_plugin
from orchestrator.protocol.answers.harnesses import Conversion, PackageFile, Plugin
from orchestrator.protocol.errors import UhpError
from orchestrator.protocol.validation import DescribedAs
from orchestrator.settings.limits import Limits

router = APIRouter(prefix="/v1/plugins", tags=["harnesses"], route_class=Route)

_Name = Annotated[str, StringConstraints(max_length=255)]


class PublishedFolder(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid")

    name: _Name = Field(description="The folder's, for a plugin that has none of its own.", examples=["kit"])
    files: Annotated[list[Any], DescribedAs(list[PackageFile])] = Field(
        examples=[[{"path": "SKILL.md", "content": "Tidy up."}]]
    )
    plugin: _Name | None = Field(default=None, description="One of a marketplace's plugins.")
    taken: list[_Name] = Field(default=[], max_length=10_000, description="The names of the harness's other skills.")


@router.post("/convert")
async def convert_plugin(
    caller: MayConfigure, body: Annotated[JsonBody[PublishedFolder], Depends(Takes(PublishedFolder, status=422))]
) -> JsonStream[Conversion]:
    """Gives a folder in any published layout as a plugin that a harness takes. Nothing is stored or fetched."""
    # One at a time for a tenant, since a small folder can list its files many times.
    async with body.read(caller) as folder, caller.allowance.answers.turn(caller.visit):
        answer = await asyncio.to_thread(_convert, folder, caller.allowance.limits)
    return JsonStream(caller, lambda: answer)


def _convert(folder: PublishedFolder, limits: Limits) -> Conversion:
    from orchestrator.plugins import published

    most_bytes, most_files = limits.package_bytes, limits.package_files
    sent = Bundle.from_wire(
        folder.files, max_bytes=most_bytes, max_files=most_files, param="files", code="plugin_invalid"
    )
    folder.files.clear()  # Or the largest file would be in memory three times.
    files = {path: partial(sent.contents.__getitem__, path) for path in sent.contents if not published.is_litter(path)}
    tree = published.Tree(folder.name, files)
    try:
        entry = published.default_entry(tree) if folder.plugin is None else published.entry_named(tree, folder.plugin)
        if entry is None:
            here = [each for each in published.entries(tree) if not each.is_elsewhere]
            if here:
                return {"plugin": None, "choices": [{"name": e.name, "description": e.description} for e in here]}
        if entry is None or entry.is_elsewhere:
            raise published.Unusable("The plugin lies in another repository, which `fumehood plugins install` fetches.")
        options = published.Options(most_bytes, most_files, [(name, None) for name in folder.taken])
        bundle = published.convert(tree, entry, options).bundle
    except published.Unusable as error:
        reason = f"The folder gives no plugin. {error}"
        raise UhpError("plugin_invalid", reason, param="files", detail={"path": "", "reason": reason}) from None
    plugin = read_plugin(bundle, name=None, param="files").model_dump(by_alias=True)
    return {"plugin": cast(Plugin, plugin | {"enabled": True, "files": bundle.to_wire()}), "choices": []}
