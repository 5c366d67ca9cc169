// The tree of memories, and one of them.

import { at, call, create, get } from "../api.js";
import { resource } from "../data.js";
import { plain, plural } from "../format.js";
import { go, hrefWith } from "../model.js";
import { badge, bind, button, check, pageHead, tabs } from "../ui.js";
import { h } from "../view.js";
import { accessTab } from "./memory-access.js";
import { recordsTab } from "./memory-records.js";
import { afterAsking, answered, asked, card, fieldsOf, formDialog, link, listed, paged } from "./parts.js";

function row({ id, name, description, records, children, restricted }) {
  const about = [plural(records.count, "record"), children.count && `${children.count} inside`, plain(description)];
  return card(at`#/memories/${id}`, plain(name), about.filter(Boolean).join(" · "), restricted && badge("restricted"));
}

const cards = (list, nothing) => listed(list, nothing, (rows) => h("ul.cards", rows.map(row)));

function memoryDialog(title, { name = "", description = "", restricted = false, parent_id }, submit) {
  const json = { name, description, restricted };
  const { text, area } = fieldsOf(json);
  const fields = () => [
    text("Name", "name", { required: true }),
    area("Description", "description", { hint: "An agent reads it to choose where to look." }),
    parent_id && check("Restricted: access to the memories above does not reach it", bind(json, "restricted")),
  ];
  return formDialog(title, "Save", fields, () => submit(json));
}

async function add(parent_id) {
  const made = await memoryDialog("New memory", { parent_id }, (json) => create("/v1/memories", { ...json, parent_id }));
  if (made) go(at`/memories/${made.id}`);
}

export async function memoriesPage({ signal }) {
  const roots = paged("/v1/memories", () => ({}), { signal });
  await roots.ready;
  const view = () => [
    pageHead("Memories", "What agents and people keep from one session to the next.", button("New memory", () => add(), "primary")),
    cards(roots, ["No memories yet", "Make one, then give a harness's agent access to it."]),
  ];
  return { title: "Memories", view };
}

export async function memoryPage({ signal, id }) {
  const path = at`/v1/memories/${id}`;
  const memory = resource(() => get(path, { signal }), { signal, live: true });
  await memory.ready;
  const parent = memory.value.parent_id && resource(() => get(at`/v1/memories/${memory.value.parent_id}`, { signal }), { signal });
  const holds = (privilege) => memory.value.privileges.includes(privilege);

  function insideTab() {
    const children = paged("/v1/memories", () => ({ parent: id }), { signal });
    return { view: () => [holds("create") && h(".controls", button("New memory inside", () => add(id))), cards(children, ["No memories inside"])] };
  }

  const parts = [
    holds("read") && { tab: "records", label: "Records", open: () => recordsTab(id, holds, signal) },
    { tab: "inside", label: "Inside", open: insideTab },
    holds("delete") && { tab: "access", label: "Access", open: () => accessTab(id, signal) },
  ].filter(Boolean);
  const current = () => parts.find(({ tab }) => tab === asked("tab")) ?? parts[0];
  const opened = () => (current().opened ??= current().open());

  const edit = () => memoryDialog("Edit the memory", memory.value, (json) => call("PUT", path, { json }));
  const remove = afterAsking("Delete", "Delete this memory?", "Its records, and all the memories inside it, are erased for good.", async () => {
    await call("DELETE", path);
    go("/memories");
  });

  const view = () =>
    answered(memory, ({ name, description }) => [
      pageHead(plain(name), [parent?.value && ["In ", link(at`/memories/${parent.value.id}`, plain(parent.value.name)), ". "], plain(description)],
        holds("delete") && [button("Edit", edit), button("Delete", remove, "danger")],
      ),
      tabs("Memory", parts.map((part) => ({ label: part.label, href: hrefWith({ tab: part.tab }), current: part === current() }))),
      h(".stack", { key: current().tab }, opened().view()),
    ]);
  return { view, onquery: () => opened().onquery?.(), get title() { return plain(memory.value.name); } };
}
