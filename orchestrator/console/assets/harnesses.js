// The list of harnesses, and the editor of one. Nothing changes until Save.

import { at, call, get, may, send } from "./api.js";
import { action, button, field, fill, h, picker, select } from "./dom.js";
import { readPlugin, readSkill } from "./packages.js";

export async function harnessesPage() {
  const { harnesses } = await get("/v1/harnesses");
  const row = (harness) => {
    const parts = { plugin: harness.plugins, skill: harness.skills, "MCP server": harness.mcpServers };
    const counts = Object.entries(parts).flatMap(([name, { length }]) => (length ? `${length} ${name}${length > 1 ? "s" : ""}` : []));
    const facts = [harness.base, harness.defaultModel, ...counts].filter(Boolean).join(" · ");
    return h("li", h("a", { href: at`#/harnesses/${harness.id}` }, h("span.title", h("b", harness.name), h("small", facts))));
  };
  const head = h(".head", h("h1", "Harnesses"), may("configure") && h("a.button.primary", { href: "#/harnesses/new" }, "New harness"));
  const list = h("ul.cards", harnesses.length ? harnesses.map(row) : h("li.empty", "None yet."));
  return { title: "Harnesses", content: [head, h("p.muted", "A harness is an agent CLI with its model, instructions and tools."), list] };
}

export async function harnessPage(signal, id) {
  const [{ backends }, { environments }] = await Promise.all([get("/v1/models"), get("/v1/environments")]);
  const holder = h("fieldset", { disabled: !may("configure") });
  const blank = { name: "", base: Object.keys(backends)[0], mcpServers: [], skills: [], plugins: [], disabledTools: [] };
  const draw = (harness, etag, status) => fill(holder, editor(harness, { backends, environments }, status, (changed) => save(changed, etag)));

  async function save(json, etag) {
    if (id === "new") return (location.hash = at`/harnesses/${(await call("POST", "/v1/harnesses", { json })).id}`);
    // A proxy that compresses makes the tag weak.
    const reply = await send("PUT", at`/v1/harnesses/${id}`, { json, headers: { "if-match": etag.replace(/^W\//, "") } });
    draw(await reply.json(), reply.headers.get("etag"), "Saved.").querySelector(".primary").focus();
  }

  const reply = id !== "new" && (await send("GET", at`/v1/harnesses/${id}`));
  const harness = reply ? await reply.json() : blank;
  return { title: harness.name || "New harness", content: draw(harness, reply && reply.headers.get("etag")) };
}

function editor(harness, { backends, environments }, status, save) {
  const text = (name, properties) => bound("input", harness, name, properties);
  const number = (name) => text(name, { type: "number", min: 1, placeholder: "Server's default" });
  const model = bound("select", harness, "defaultModel");
  const tools = h("input", { value: harness.disabledTools.join(", ") });
  const bases = [...new Set([harness.base, ...Object.keys(backends)])].map((base) => [base, base]);
  const base = select(bases, harness.base, { disabled: Boolean(harness.id), onchange: changeBase });
  const known = new Map([[harness.environment ?? "", "Deleted"], ["", "None"], ...environments.map(({ id, name }) => [id, name])]);
  const environment = select([...known], harness.environment ?? "", { onchange: () => (harness.environment = environment.value) });
  const saved = h("span.muted", { role: "status" }, may("configure") ? status : "Only an admin can change a harness.");
  tools.oninput = () => (harness.disabledTools = tools.value.split(",").map((name) => name.trim()).filter(Boolean));

  function changeBase() {
    Object.assign(harness, { base: base.value, defaultModel: "" });
    offerModels();
  }

  function offerModels() {
    const ids = new Set(["", harness.defaultModel ?? "", ...(backends[harness.base]?.models ?? []).map((each) => each.id)]);
    fill(model, [...ids].map((id) => h("option", { value: id, selected: id === harness.defaultModel }, id || "The base's default")));
  }

  async function remove() {
    if (!confirm("Delete this harness? Its sessions stay readable, but cannot be continued.")) return;
    await call("DELETE", at`/v1/harnesses/${harness.id}`);
    location.hash = "/harnesses";
  }

  const changed = () => fill(saved, "Not saved yet.");
  const folder = (label, read) => (add) => picker(label, { webkitdirectory: true }, async (files) => add(await read(files)));
  const addServer = (add) => button("Add a server", () => add({ url: "" }));
  offerModels();
  return h("form.stack", { onsubmit: action(() => save(harness)), oninput: changed },
    h(".head", h("h1", harness.name || "New harness"), harness.id && button("Delete", remove, "danger")),
    h("section.panel.grid",
      field("Name", text("name")),
      field("Base", base),
      field("Default model", model),
      field("Egress policy", text("fumehood_egress", { placeholder: "default" })),
      field("Most steps", number("maxStep")),
      field("Time limit, in seconds", number("timeoutSeconds")),
      field("Environment", environment),
      field("Disabled tools", tools, "The base's own names, separated by commas."),
      h(".across", field("System prompt", bound("textarea", harness, "systemPrompt", { rows: 4 }))),
    ),
    collection("Plugins", harness.plugins, describePackage, folder("Add a plugin folder", readPlugin), changed),
    collection("Skills", harness.skills, describePackage, folder("Add a skill folder", readSkill), changed),
    collection("MCP servers", harness.mcpServers, describeServer, addServer, changed),
    h(".controls.save", saved, h("button.primary", "Save")),
  );
}

function bound(tag, target, name, properties) {
  const control = h(tag, { ...properties, value: target[name] ?? "" });
  // Null leaves a stored token as it is, and anything else unset.
  control.oninput = () => (target[name] = control.value === "" ? null : control.type === "number" ? Number(control.value) : control.value);
  return control;
}

function collection(title, entries, describe, adder, changed) {
  const list = h("ul.entries");
  const controls = h(".controls", adder(add));

  function add(entry) {
    const same = entry.name ? entries.findIndex((other) => other.name === entry.name) : -1;
    entries[same < 0 ? entries.length : same] = entry;
    draw().children[entries.indexOf(entry)].querySelector("input").focus();
    changed();
  }

  function remove(entry) {
    entries.splice(entries.indexOf(entry), 1);
    draw();
    changed();
    controls.firstChild.focus();
  }

  function row(entry) {
    const toggle = h("input", { type: "checkbox", checked: entry.enabled !== false, onchange: () => (entry.enabled = toggle.checked) });
    return h("li", describe(entry), h(".controls", h("label.check", toggle, "Enabled"), button("Remove", () => remove(entry), "quiet")));
  }

  const draw = () => fill(list, entries.map(row));
  return h("section.panel", { "aria-label": title }, h("h2", title), draw(), controls);
}

function describePackage({ name, manifest, files, skipped = [] }) {
  const about = files ? `${files.length} files, to be installed on saving` : manifest?.description;
  const problems = skipped.map(({ path, reason }) => h("p.note.warning", `Skipped ${path}: ${reason}`));
  return h("span.title", h("b", name), about && h("small", about), problems);
}

function describeServer(server) {
  const placeholder = server.fumehood_credentials?.includes("auth") ? "Stored" : "None";
  const transport = select([["http", "Streamable HTTP"], ["sse", "SSE"]], server.transport, { onchange: () => (server.transport = transport.value) });
  return h(".grid",
    field("Server name", bound("input", server, "name", { required: true })),
    field("URL", bound("input", server, "url", { type: "url", required: true })),
    field("Transport", transport),
    field("Bearer token", bound("input", server, "auth", { type: "password", autocomplete: "new-password", placeholder })),
  );
}
