// The audit record. Times are in UTC, as its filters take them.

import { at, get, withQuery } from "../api.js";
import { listing } from "../data.js";
import { plain, size, visible } from "../format.js";
import { may, model } from "../model.js";
import { badge, button, note, pageHead } from "../ui.js";
import { h } from "../view.js";
import { askedOf, filters, link, listed, same } from "./parts.js";

const ACTORS = { key: "A key", operator: "The operator", server: "The server", anonymous: "A link's visitor" };
// Of an entry's facts, those that say most at a glance.
const TELLING = ["action", "tool", "host", "model", "decision", "effect", "user", "outcome", "status", "operation", "base"];
const SHOWN_APART = ["at", "kind", "actor", "content", "content_cut", "content_state", "problem", "tenant"];
const STATES = { masked: "A secret answer in its content was masked later.", erased: "Its content was deleted." };

// An entry that was tampered with may hold anything, and has to be shown all the same.
const textOf = (value) => (typeof value === "string" ? value : (JSON.stringify(value) ?? ""));

export async function auditPage({ signal }) {
  let kinds = [];
  const opened = new Set();
  const toolbar = filters(signal);
  // A search can take the server seconds, so it is repeated only on request.
  const entries = listing(load, { signal });

  async function load(cursor) {
    const query = askedOf("text", "user", "kind", "host", "session", "since", "until");
    const page = await get(withQuery("/v1/audit/entries", { ...query, cursor, limit: 50 }), { signal });
    kinds = page.kinds;
    return [page.data, page.next_cursor];
  }

  function row(entry) {
    const key = `${entry.chain} ${entry.number}`;
    const time = new Date(entry.at * 1000).toISOString();
    const telling = [...TELLING.map((name) => entry[name]), ...Object.values(entry.content ?? {})].filter((each) => each ?? false);
    const ontoggle = ({ target }) => opened[target.open ? "add" : "delete"](key);
    return h("li", { key },
      h("details", { open: opened.has(key), ontoggle },
        h("summary",
          h("time.muted", { dateTime: time }, time.slice(0, 19).replace("T", " ")),
          h("span.truncate", plain(textOf(entry.actor?.user ?? ACTORS[textOf(entry.actor?.type)] ?? "Unknown"))),
          h("code.truncate", plain(entry.kind)),
          h("span.truncate",
            entry.problem && badge("failed", "Fails its check"),
            entry.allowed === false && badge("denied"),
            plain(telling.map((each) => textOf(each).slice(0, 200).replace(/\s+/g, " ")).join(" · ")),
          ),
        ),
        opened.has(key) && details(entry),
      ),
    );
  }

  const time = { placeholder: "24h, or a date" };
  const view = () => [
    pageHead("Audit record", `${model.me.role === "member" ? "Of your own sessions. " : ""}Newest first, with times in UTC.`, button("Refresh", entries.restart)),
    toolbar("Filter the record",
      { name: "text", label: "Text", placeholder: "Command, URL or id" },
      { name: "user", label: "User" },
      { name: "kind", label: "Kind", choices: [["", "Any"], ...same(kinds)] },
      { name: "host", label: "Host" },
      { name: "session", label: "Session" },
      { name: "since", label: "Since", ...time },
      { name: "until", label: "Until", ...time },
    ),
    listed(entries, ["No entry matches"], (rows) => h("ul.record.box", rows.map(row)), "Search older entries"),
  ];
  await entries.ready.catch(() => {});
  return { title: "Audit record", view, wide: true, onquery: entries.restart };
}

function details(entry) {
  const related = { chain: "session", host: "host", response: "text", approval: "text", call: "text" };
  const value = (name, each) => {
    const text = visible(textOf(each));
    return Object.hasOwn(related, name) ? link("/audit", text, { [related[name]]: textOf(each) }) : text;
  };
  const facts = Object.entries({ actor_user: entry.actor?.user, actor_key: entry.actor?.key, ...entry }).filter(([name, each]) => (each ?? "") !== "" && !SHOWN_APART.includes(name));
  return h(".stack",
    entry.problem && note("error", `Nothing in this entry can be trusted: ${plain(entry.problem)}`),
    Object.entries((!entry.problem && entry.content) || {}).map(([name, text]) => [
      h("b", plain(name), entry.content_cut?.[name] && h("span.muted", ` (cut from ${size(entry.content_cut[name])})`)),
      h("pre", { tabIndex: 0 }, visible(text)),
    ]),
    !entry.problem && STATES[entry.content_state] && h("p.muted", STATES[entry.content_state]),
    h("dl", facts.map(([name, each]) => [h("dt", plain(name)), h("dd", value(name, each))])),
    may("work") && !entry.problem && !entry.chain.startsWith("tenant_") && h("p", link(at`/sessions/${entry.chain}`, "Open the session")),
  );
}
