// The lists in a harness's form: plugins, skills, MCP servers and approval rules.

import { plain, plural } from "../format.js";
import { may } from "../model.js";
import { bind, button, check, note, panel, picker, problemSlot } from "../ui.js";
import { focus, h } from "../view.js";
import { readPlugin, readSkill } from "./packages.js";
import { fieldsOf, rowButton } from "./parts.js";

const RULE_FIELDS = {
  commands: ["Commands", "terraform apply"],
  tools: ["Tools", "mcp__tracker__close"],
  pushes: ["Pushes to", "main"],
  writes: ["Writes to an API", "DELETE"],
};
export const RULE_LISTS = Object.keys(RULE_FIELDS);

export function collections(form) {
  const folder = (label, read) => (add) => picker(label, { webkitdirectory: true }, async (files) => add(await read(files, form)));
  const blank = (label, entry) => (add) => button(label, () => add({ ...entry }));
  const server = { name: "", url: "", transport: "http", enabled: true, auth: "" };
  const rule = { ...Object.fromEntries(RULE_LISTS.map((name) => [name, ""])), other_person: false };
  return [
    collection("plugins", "Plugins", form.plugins, pluginView, folder("Add a plugin folder", readPlugin)),
    collection("skills", "Skills", form.skills, packageView, folder("Add a skill folder", readSkill)),
    collection("servers", "MCP servers", form.mcpServers, serverView, blank("Add a server", server)),
    collection("rules", "Approval rules", form.fumehood_approvals, ruleView, blank("Add a rule", rule)),
  ];
}

function collection(id, title, entries, describe, adder) {
  // A package that is added again takes the place of the old one, and stays disabled if that was.
  function add(entry) {
    if (!entry) return;
    const found = entry.name ? entries.findIndex(({ name }) => name === entry.name) : -1;
    const index = found < 0 ? entries.length : found;
    entries[index] = found < 0 ? entry : { ...entry, enabled: entries[found].enabled };
    focus(`#${id} > li:nth-child(${index + 1}) :is(input, textarea)`);
  }

  function remove(index) {
    entries.splice(index, 1);
    focus(`#${id} ~ .controls button`);
  }

  const row = (entry, index) =>
    h("li",
      describe(entry),
      h(".controls",
        "enabled" in entry && check("Enabled", bind(entry, "enabled")),
        may("configure") && rowButton("Remove", entry.name || `entry ${index + 1}`, () => remove(index)),
      ),
    );

  return panel(title, h("ul.entries", { id }, entries.map(row)), may("configure") ? [problemSlot(), h(".controls", adder(add))] : !entries.length && h("p.muted", "None."));
}

const packageView = ({ name, files }, ...about) =>
  h(".title", h("b", plain(name)), files && h("small", `${plural(files.length, "file")}, to be installed on saving`), about);

function pluginView(plugin) {
  const { manifest, skills, mcpServers, skipped } = plugin;
  // A manifest is a stranger's JSON, so any part of it may be of any type.
  const text = (value) => (typeof value === "string" ? plain(value) : "");
  const notes = manifest.extensions?.["local.fumehood"]?.notes;
  const does = ({ name, url, command, args = [] }) => `Server ${name}` + (url ? ` reaches ${url}` : command ? ` runs ${[command, ...args].join(" ")}` : "");
  return packageView(plugin,
    h("small", text(manifest.description)),
    skills.length > 0 && h("small", `Skills: ${skills.map(({ name }) => text(name)).join(", ")}`),
    mcpServers.map((server) => h("small", text(does(server)))),
    [...skipped, ...(Array.isArray(notes) ? notes : [])].map((each) => note("warning", `${text(each?.path)}: ${text(each?.reason)}`)),
  );
}

function serverView(server) {
  const { text, choice } = fieldsOf(server);
  const placeholder = server.fumehood_credentials?.includes("auth") ? "Stored" : "None";
  return h(".grid",
    text("Server name", "name", { required: true }),
    text("URL", "url", { type: "url", required: true }),
    choice("Transport", "transport", [["http", "Streamable HTTP"], ["sse", "SSE"]]),
    text("Bearer token", "auth", { type: "password", autocomplete: "new-password", placeholder }),
  );
}

const ruleView = (rule) =>
  h(".grid",
    Object.entries(RULE_FIELDS).map(([name, [label, example]]) => fieldsOf(rule).area(label, name, { rows: 2, placeholder: `One a line, such as ${example}` })),
    h(".across", check("Someone other than the task's sender has to approve", bind(rule, "other_person"))),
  );
