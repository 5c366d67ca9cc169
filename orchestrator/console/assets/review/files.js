// The workspace as it is now: its tree, and one file of it.

import { at, download, get, withQuery } from "../api.js";
import { resource } from "../data.js";
import { count, plural, size } from "../format.js";
import { hrefWith, model } from "../model.js";
import { bind, button, empty, loaded } from "../ui.js";
import { drawn, h, memo } from "../view.js";
import { pathView } from "./marks.js";
import { staleness } from "./staleness.js";
import { viewer } from "./viewer.js";

const STEP = 200;
const byName = new Intl.Collator(undefined, { numeric: true }).compare;
const parentOf = (path) => path.slice(0, Math.max(0, path.lastIndexOf("/")));
const ancestorsOf = (path) => [...path.matchAll(/\//g)].map(({ index }) => path.slice(0, index));

export function filesTab({ session, signal }) {
  const base = at`/v1/sessions/${session.id}`;
  const state = { filter: "", path: null, version: 0 };
  const stale = staleness(session, ".files");
  const opened = new Set();
  const limits = new Map();
  const tree = resource(load, { signal });
  const file = viewer(base, signal);

  // A folder such as node_modules is listed only when it is asked for.
  async function load() {
    const [entries, children, folders] = [new Map(), new Map([["", []]]), [""]];
    for (const folder of folders) {
      for (const entry of (await get(withQuery(`${base}/workspace`, { folder }), { signal })).entries) {
        entries.set(entry.path, entry);
        children.get(parentOf(entry.path))?.push(entry);
        if (entry.type !== "folder" || !(entry.listed || opened.has(entry.path))) continue;
        children.set(entry.path, []);
        if (!entry.listed) folders.push(entry.path);
      }
    }
    const files = [...entries.values()].filter((entry) => entry.type !== "folder");
    return { entries, children, files, sorted: new Set() };
  }

  const lacks = (path) => tree.value?.entries.get(path)?.type === "folder" && !tree.value.children.has(path);

  function toggle(path) {
    if (!opened.delete(path)) opened.add(path);
    state.version++;
    if (lacks(path)) tree.reload();
  }

  function view() {
    const path = model.query.get("path") ?? "";
    if (path !== state.path) {
      const folders = [...ancestorsOf(path), path];
      for (const folder of folders) opened.add(folder);
      if (folders.some(lacks)) stale.expire();
      if (state.path !== null && path) drawn().then(file.reveal);
      state.path = path;
    }
    if (!tree.loading && stale.take()) tree.reload();
    return h(".stack.files", loaded(tree, treeView));
  }

  function treeView({ entries, files }) {
    if (!entries.size) return empty("No files", "The workspace is empty.");
    const deps = [tree.value, state.filter, state.path, state.version];
    const entry = entries.get(state.path);
    return [
      h(".controls",
        h("input", { ...bind(state, "filter"), type: "search", placeholder: "Find a file", "aria-label": "Find a file" }),
        h("span.muted", plural(files.length, "file")),
        h(".push", button("Download all", () => download(`${base}/files/archive`, `${session.id}.zip`))),
      ),
      h(".beside",
        memo("tree", deps, () => h("nav.box.side", { "aria-label": "Workspace" }, state.filter.trim() ? found(files) : folderView(""))),
        entry && entry.type !== "folder" ? file.view(entry)
          : !state.path || entry || tree.loading ? empty("Choose a file", "Text, Markdown and images are shown here.")
          : empty("No such file", ["The workspace does not have ", pathView(state.path), " now."]),
      ),
    ];
  }

  function found(files) {
    const words = state.filter.toLowerCase().trim().split(/\s+/);
    const matches = files.filter((entry) => words.every((word) => entry.path.toLowerCase().includes(word)));
    return [h("p.muted", { role: "status" }, `${count(matches.length)} found`), some("/", matches, (entry) => fileRow(entry, entry.path))];
  }

  function folderView(path) {
    const { children, sorted } = tree.value;
    const entries = children.get(path);
    if (!entries?.length) return h("p.muted", entries ? "Empty" : "Loading…");
    if (!sorted.has(path)) entries.sort((a, b) => (b.type === "folder") - (a.type === "folder") || byName(a.path, b.path));
    sorted.add(path);
    return some(path, entries, (entry) => {
      const name = entry.path.slice(path ? path.length + 1 : 0);
      if (entry.type !== "folder") return fileRow(entry, name);
      const isOpen = opened.has(entry.path);
      const props = { type: "button", "aria-expanded": isOpen, onclick: () => toggle(entry.path) };
      return [h("button.entry.fold", props, pathView(name)), isOpen && folderView(entry.path)];
    });
  }

  function fileRow(entry, name) {
    const props = { href: hrefWith({ tab: "files", path: entry.path }), "aria-current": entry.path === state.path ? "true" : null };
    return h("a.entry", props, h("span.name", pathView(name)), h("small", entry.type === "link" ? "link" : size(entry.bytes)));
  }

  // A folder can hold more than a page should draw at once.
  function some(key, entries, row) {
    const limit = limits.get(key) ?? STEP;
    async function more({ currentTarget }) {
      const list = currentTarget.closest("ul");
      limits.set(key, limit * 2);
      state.version++;
      await drawn();
      list.children[limit]?.firstChild.focus();
    }
    return h("ul",
      entries.slice(0, limit).map((entry) => h("li", { key: entry.path }, row(entry))),
      entries.length > limit && h("li", { key: "/" }, h("button.more", { type: "button", onclick: more }, `Show more of the other ${count(entries.length - limit)}`)),
    );
  }

  return { view, refresh: stale.refresh, onquery: stale.onquery };
}
