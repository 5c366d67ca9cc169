// The list of harnesses.

import { at, get } from "../api.js";
import { resource } from "../data.js";
import { plain, plural } from "../format.js";
import { may } from "../model.js";
import { badge, pageHead } from "../ui.js";
import { h } from "../view.js";
import { card, listed } from "./parts.js";

function row({ id, name, base, defaultModel, plugins, skills, mcpServers, fumehood_approvals, fumehood_warnings }) {
  const parts = { plugin: plugins, skill: skills, "MCP server": mcpServers, "approval rule": fumehood_approvals };
  const counts = Object.entries(parts).map(([noun, { length }]) => length && plural(length, noun));
  const about = [base, defaultModel, ...counts].filter(Boolean).join(" · ");
  return card(at`#/harnesses/${id}`, plain(name), about, fumehood_warnings && badge("incomplete", plural(fumehood_warnings.length, "warning")));
}

export async function harnessesPage({ signal }) {
  const harnesses = resource(async () => (await get("/v1/harnesses", { signal })).harnesses, { signal, live: true });
  await harnesses.ready;
  const view = () => [
    pageHead("Harnesses", "A harness is an agent CLI with its model, instructions and tools.",
      may("configure") && h("a.button.primary", { href: "#/harnesses/new" }, "New harness"),
    ),
    listed(harnesses, ["No harnesses yet"], (rows) => h("ul.cards", rows.map(row))),
  ];
  return { title: "Harnesses", view };
}
