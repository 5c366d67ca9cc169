"""Putting a source's plugins in a harness, and saying what each will run and reach."""

import io
import json
import shlex
from contextlib import suppress
from dataclasses import dataclass, field

from orchestrator.cli.client import sources
from orchestrator.cli.client.connection import Api, Json, checked, v1
from orchestrator.cli.client.sources import Source
from orchestrator.cli.client.transfers import sending
from orchestrator.cli.terminal import Failure, complain, one_line, say
from orchestrator.plugins import published, read_plugin
from orchestrator.plugins.documents import Fault
from orchestrator.plugins.published import Converted, Entry, Unusable
from orchestrator.plugins.published.tree import inside
from orchestrator.plugins.record import Record, url_digest
from orchestrator.protocol.errors import UhpError

_SCRIPTS = (".py", ".sh", ".js", ".mjs", ".cjs", ".ts", ".rb", ".pl")


class Edit:
    """A harness as it was read. It is saved only if nobody has changed it since."""

    def __init__(self, api: Api, harness_id: str) -> None:
        self._api, self._path = api, v1("harnesses", harness_id)
        read = checked(api.get(self._path))
        self._condition = {"if-match": read.headers["etag"]} if "etag" in read.headers else {}
        self.harness: Json = {"plugins": [], "mcpServers": []} | read.json()

    def take_out(self, name: str) -> Json | None:
        """The plugin goes with the servers that its install added to the harness's own."""
        old: Json | None = next((each for each in self.harness["plugins"] if each["name"] == name), None)
        if old:
            self.harness["plugins"].remove(old)
            sealed = _record(old).sealed_servers.items()
            own = self.harness["mcpServers"]
            self.harness["mcpServers"] = [each for each in own if (each["name"], url_digest(each["url"])) not in sealed]
        return old

    def skill_owners(self) -> list[tuple[str, str | None]]:
        own = [(skill["name"], None) for skill in self.harness.get("skills", ())]
        plugins = self.harness["plugins"]
        return [*own, *((skill["name"], each["name"]) for each in plugins for skill in each.get("skills", ()))]

    def save(self, label: str) -> Json:
        body = json.dumps(self.harness).encode()
        headers = {"content-type": "application/json", "content-length": str(len(body))} | self._condition
        with sending(io.BytesIO(body), label) as tracked:
            return self._api.call("PUT", self._path, content=iter(lambda: tracked.read(65536), b""), headers=headers)


def open_at(given: str, ref: str | None, path: str) -> Source:
    source = sources.open_source(given, ref)
    try:
        if not source.tree.has_folder(folder := inside(path)):
            raise Fault(f"names {folder}, which is no folder of the source")
    except Fault as fault:
        raise Failure(one_line(f"--path {fault}.")) from None
    return Source(source.tree.under(folder), _within(source.record, folder))


def chosen(source: Source, names: list[str], everything: bool) -> list[Entry]:
    try:
        if names:
            return [published.entry_named(source.tree, name) for name in names]
        if not everything and (entry := published.default_entry(source.tree)):
            return [entry]
        offered = published.entries(source.tree)
    except Unusable as reason:
        raise Failure(one_line(str(reason))) from None
    here = [entry for entry in offered if not entry.is_elsewhere]
    if everything and here:
        if elsewhere := len(offered) - len(here):
            complain(f"Left out {elsewhere} that lie in other repositories. --plugin NAME fetches one.")
        return here
    lines = [
        one_line(f"  {entry.name}{' (in another repository)' * entry.is_elsewhere}: {entry.description}"[:120])
        for entry in offered
    ]
    advice = "Choose with --plugin NAME" + ", or take those that lie in it with --all" * bool(here)
    raise Failure("\n".join([*lines, f"This is a marketplace of {len(offered)} plugins. {advice}."]))


@dataclass
class Installer:
    api: Api
    harness_id: str
    values: dict[str, str]
    secrets: dict[str, str] = field(repr=False)
    dry_run: bool
    as_json: bool
    _variables: set[str] = field(default_factory=set)

    def install_each(self, source: Source, entries: list[Entry]) -> tuple[list[Json], bool]:
        """Those that were installed, and whether that is all. A refusal does not stop the others."""
        installed = []
        for entry in entries:
            try:
                installed.append(self._install(source, entry))
            except (Unusable, Failure, UhpError) as reason:
                lines = reason.lines if isinstance(reason, Unusable) else str(reason).split("\n")
                complain(one_line(f"{entry.name} was not installed. ") + "\n  ".join(map(one_line, lines)))
        if len(entries) > 1:
            complain(f"{len(installed)} of {len(entries)} {'can be' if self.dry_run else 'were'} installed.")
        for name in (*self.values, *self.secrets) if installed else ():
            if name not in self._variables:
                complain(one_line(f"No server that was read has the variable {name}."))
        return installed, len(installed) == len(entries)

    def refuse_shared_secrets(self, source: Source, entries: list[Entry]) -> None:
        """For plugins that nobody has chosen by name: any of them could name the variable that is meant for another."""
        takers: dict[str, list[str]] = {name: [] for name in self.secrets}
        edit = Edit(self.api, self.harness_id)
        for entry in entries:
            with suppress(Unusable, UhpError):  # Installing it says why.
                converted = self._convert(source, entry, edit)
                for name in converted.variables.intersection(takers) if converted.sealed_servers else ():
                    takers[name].append(entry.name)
        for name, plugins in takers.items():
            if len(plugins) > 1:
                advice = "Choose with --plugin NAME. Nothing was installed"
                raise Failure(one_line(f"The secret {name} would go to each of {', '.join(plugins)}. {advice}."))

    def _install(self, source: Source, entry: Entry) -> Json:
        if entry.is_elsewhere:
            source = sources.open_listed(entry.remote, source)
        edit = Edit(self.api, self.harness_id)
        converted = self._convert(source, entry, edit)
        name, sealed = converted.name, converted.sealed_servers
        switched_off = [each["name"] for each in edit.harness["mcpServers"] if not each.get("enabled", True)]
        enabled = (edit.take_out(name) or {}).get("enabled", True)
        if self.dry_run:
            plugin = read_plugin(converted.bundle, name=name, param="plugin").model_dump(by_alias=True)
        else:
            edit.harness["plugins"].append({"name": name, "enabled": enabled, "files": converted.bundle.to_wire()})
            edit.harness["mcpServers"] += [
                server | {"enabled": enabled and server["name"] not in switched_off} for server in sealed
            ]
            [plugin] = [each for each in edit.save(name)["plugins"] if each["name"] == name]
        if not self.as_json:
            servers = len(plugin.get("mcpServers", ())) + len(sealed)
            parts = f"skills: {len(plugin.get('skills', ()))}, MCP servers: {servers}"
            did = "Would install" if self.dry_run else "Installed"
            say(one_line(f"{did} {name} in {edit.harness['name']} ({parts}){', still disabled' * (not enabled)}."))
            for line in _account(plugin, converted):
                say(one_line(f"  {line}"))
        for note in _record(plugin).notes:
            complain(one_line(f"  {note.path}: {note.reason}"))
        report_skipped(plugin)
        return dict(plugin)

    def _convert(self, source: Source, entry: Entry, edit: Edit) -> Converted:
        record = _within(source.record, entry.folder())
        limits = sources.MAX_BYTES, sources.MAX_ENTRIES
        options = published.Options(*limits, edit.skill_owners(), record, self.values, self.secrets)
        converted = published.convert(source.tree, entry, options)
        self._variables |= converted.variables
        return converted


def report_skipped(plugin: Json) -> None:
    for entry in plugin.get("skipped", ()):
        complain(one_line(f"Skipped {entry['path']}: {entry['reason']}"))


def origin(plugin: Json) -> str:
    source = _record(plugin).source
    where = " ".join(source[key] for key in ("url", "archive", "path") if key in source)
    version = " ".join(source[key] for key in ("ref", "commit", "sha256") if key in source)
    return f"{where} at {version}" if version else where


def _account(plugin: Json, converted: Converted) -> list[str]:
    lines = [f"From {where}"] if (where := origin(plugin)) else []
    if skills := [skill["name"] for skill in plugin.get("skills", ())]:
        renamed = _record(plugin).renamed
        lines.append("Skills: " + ", ".join(f"{plugin['name']}:{renamed.get(name, name)}" for name in skills))
    for server in plugin.get("mcpServers", ()):
        if server["transport"] == "stdio":
            own = (pair for pair in server.get("env", {}).items() if pair not in published.PLACES.items())
            settings = [f"{key}={value}" for key, value in own]
            command = shlex.join([*settings, server["command"], *server.get("args", ())])
            lines.append(f"Runs in the sandbox, as the server {server['name']}: {command}")
        else:
            lines.append(f"Reaches, if the egress policy allows it, the server {server['name']}: {server['url']}")
    for server in converted.sealed_servers:
        lines.append(f"Reaches with your secret, as the harness's own server {server['name']}: {server['url']}")
    bundle = converted.bundle
    if programs := sum(path.endswith(_SCRIPTS) or bundle.is_executable(path) for path in bundle.contents):
        lines.append(f"Programs among its files, which only the agent or its servers can start: {programs}")
    return lines


def _record(plugin: Json) -> Record:
    return Record.of(plugin.get("manifest", {}))


def _within(record: dict[str, str], folder: str) -> dict[str, str]:
    """A folder on this machine has no record."""
    return record | {"path": f"{record.get('path', '')}/{folder}".strip("/")} if record and folder else record
