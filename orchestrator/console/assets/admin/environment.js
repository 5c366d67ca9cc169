// One environment: its builds, its source and its settings.

import { at, call, download, get } from "../api.js";
import { resource } from "../data.js";
import { draft } from "../drafts.js";
import { count, plain, plural, size, visible, when } from "../format.js";
import { go, hrefWith, may, notify } from "../model.js";
import { action, badge, button, empty, loaded, note, pageHead, panel, picker, problemSlot } from "../ui.js";
import { h } from "../view.js";
import { afterAsking, asked, fieldsOf, formDialog, lines, rowButton, rowsTable, saveBar } from "./parts.js";

const FILES_AT_ONCE = 50;

function toForm({ name, description, entry, fumehood_egress, fumehood_base, declared }) {
  const [pip, npm] = [declared.pip, declared.npm].map((packages) => packages.map(({ spec }) => spec).join("\n"));
  return { name, description, entry, fumehood_egress, fumehood_base, pip, npm };
}

export async function environmentPage({ signal, id }) {
  const path = at`/v1/environments/${id}`;
  const fileAt = (name) => `${path}/files/${name.split("/").map(encodeURIComponent).join("/")}`;
  const environment = resource(load, { signal, live: true });
  const source = resource(() => get(`${path}/files`, { signal }), { signal });
  await environment.ready;
  const edits = draft(`environment/${id}`, toForm(environment.value));
  const mayChange = may("configure");
  let filesShown = FILES_AT_ONCE;
  let status;

  async function load() {
    const found = await get(path, { signal });
    const version = asked("build") || found.latestVersion;
    return { ...found, shown: version && (await get(path + at`/builds/${version}`, { signal })) };
  }

  async function save() {
    const { pip, npm, ...json } = edits.value;
    edits.clear(toForm(await call("PUT", path, { json: { ...json, packages: { pip: lines(pip), npm: lines(npm) } } })));
    status = "Saved. Packages reach sessions with the next build.";
  }

  async function build() {
    if (edits.changed) throw new Error("The settings below have changes. Save or discard them first.");
    await call("POST", `${path}/build`);
    go(at`/environments/${id}`);
  }

  const remove = afterAsking("Delete", "Delete this environment?", "Its source and all its versions are erased.", async () => {
    await call("DELETE", path);
    edits.clear();
    go("/environments");
  });

  async function take(request) {
    const { written, skipped } = await call("POST", `${path}/import`, request);
    notify(`Imported ${plural(written, "file")}${skipped ? `, and left out ${count(skipped)}` : ""}.`);
    await source.reload();
  }

  async function upload(files) {
    try {
      for (const file of files) await call("PUT", fileAt(file.name), { body: file });
    } finally {
      await source.reload();
    }
  }

  function clone() {
    const git = { url: "", ref: "" };
    const { text } = fieldsOf(git);
    const fields = () => [text("Repository URL", "url", { type: "url", required: true }), text("Branch, tag or commit", "ref")];
    return formDialog("Import a repository", "Import", fields, () => take({ json: { git } }));
  }

  function builds({ versions, version: active, shown }) {
    const activate = (version) => rowButton("Activate", `version ${version}`, () => call("POST", path + at`/versions/${version}/activate`));
    const columns = [
      { label: "Version", cell: ({ version }) => h("a", { href: hrefWith({ build: version }) }, `Version ${version}`) },
      { label: "State", cell: (each) => badge(each.status) },
      { label: "Started", cell: (each) => each.started_at && when(each.started_at) },
      { label: "Size", cell: (each) => size(each.bytes), numeric: true },
      { label: "In use", cell: (each) => (each.version === active ? "Active" : mayChange && each.status === "ready" && activate(each.version)) },
    ];
    if (!shown) return empty("Not built yet", "Add its source or its packages, then build it.");
    return [
      rowsTable("Versions", columns, versions.toSorted((one, other) => other.version - one.version), (each) => each.version),
      h("h3", `Log of version ${shown.version}`),
      shown.error && note("error", visible(shown.error)),
      h("pre.log", { tabIndex: 0 }, visible(shown.log.replace(/\r\n?/g, "\n")) || "It is empty."),
      shown.packages.length > 0 && h("details", h("summary", `${plural(shown.packages.length, "package")} installed`),
        h("p.mono", shown.packages.map(({ name, version }) => plain(`${name} ${version}`)).join(", ")),
      ),
    ];
  }

  function files({ entries }) {
    const all = entries.filter(({ dir }) => !dir);
    const drop = (name) => afterAsking("Delete", "Delete this file?", plain(name), () => call("DELETE", fileAt(name)).then(source.reload));
    const columns = [
      { label: "File", cell: (file) => button(plain(file.path), () => download(fileAt(file.path), file.path), "link") },
      { label: "Size", cell: (file) => size(file.bytes), numeric: true },
      mayChange && { cell: (file) => rowButton("Delete", file.path, drop(file.path)) },
    ].filter(Boolean);
    return [
      all.length ? rowsTable("Source files", columns, all.slice(0, filesShown), (file) => file.path) : h("p.muted", "No files."),
      all.length > filesShown && button(`Show more of the ${count(all.length)} files`, () => (filesShown *= 4), "quiet"),
    ];
  }

  function settings() {
    const { text, area } = fieldsOf(edits.value);
    return h("form.stack.in-place", { onsubmit: action(save) },
      panel("Settings",
        h("fieldset.grid", { disabled: !mayChange },
          text("Name", "name", { required: true, maxLength: 200 }),
          text("How to run it", "entry", { placeholder: "python3 $PROJECT_ROOT/report.py" }),
          h(".across", area("Description", "description", { rows: 2 })),
          area("Python packages", "pip", { placeholder: "One a line" }),
          area("npm packages", "npm", { placeholder: "One a line" }),
          text("Egress policy of its builds", "fumehood_egress", { placeholder: "The default" }),
          text("Base to build in", "fumehood_base", { placeholder: "The first" }),
        ),
      ),
      mayChange && saveBar(edits, status, () => edits.clear(toForm(environment.value))),
    );
  }

  const view = () =>
    loaded(environment, (found) => [
      pageHead(plain(found.name), ["Sessions get it at ", h("code", found.mount), "."], mayChange && [button("Build", build, "primary"), button("Delete", remove, "danger")]),
      panel("Builds", builds(found)),
      panel("Source", loaded(source, files),
        mayChange && [
          problemSlot(),
          h(".controls",
            picker("Add files", { multiple: true }, upload),
            picker("Import a ZIP or tar", {}, ([file]) => take({ body: file, headers: { "content-type": "application/octet-stream" } })),
            button("Import a repository", clone),
          ),
        ],
      ),
      settings(),
    ]);
  return { view, onquery: environment.reload, get title() { return plain(environment.value.name); } };
}
