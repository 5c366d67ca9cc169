// A memory's records. Agents write them, so each is shown as text, with who wrote it.

import { at, call, create, download, get, withQuery } from "../api.js";
import { listing, resource } from "../data.js";
import { openDialog } from "../dialogs.js";
import { plain, visible, when } from "../format.js";
import { badge, bind, button, check, facts } from "../ui.js";
import { h, memo } from "../view.js";
import { afterAsking, asked, fieldsOf, filters, formDialog, link, listed, paged, rowButton, same } from "./parts.js";

const TYPES = ["fact", "note", "procedure", "link", "entity"];
const LONG_TEXT = 1500;
const MOST_FOUND = 100;
const pathOf = (record) => at`/v1/memories/${record.memory_id}/records/${record.id}`;
const textOf = ({ content }) => content.map((part) => part.text ?? "").join("\n");

export function recordsTab(id, holds, signal) {
  const path = at`/v1/memories/${id}`;
  const harnesses = resource(() => get("/v1/harnesses", { signal }), { signal });
  const records = listing(load, { signal, live: true });
  const toolbar = filters(signal);

  async function load(cursor) {
    const [text, type, include] = [asked("search").trim(), asked("type"), asked("include") || "active"];
    if (!text) return get(withQuery(`${path}/records`, { type, include, cursor, limit: 30 }), { signal }).then((page) => [page.data, page.next]);
    const { results } = await call("POST", `${path}/recall`, { json: { text, include, types: type ? [type] : undefined, limit: MOST_FOUND }, signal, reads: true });
    return [results.map(({ record, memory }) => ({ ...record, memory })), null];
  }

  function writer({ kind, id, type }) {
    const name = id.replace(/^member:/, "");
    if (kind === "provider") return "The server";
    return type === "agent" ? `The agent of ${harnesses.value?.harnesses.find((each) => each.id === name)?.name ?? name}` : name;
  }

  function recordView(record) {
    const { title, type, status, content, attributes, time, version, memory } = record;
    const { standing, ...others } = attributes;
    const part = ({ type, role, text, file }, index) => [
      type === "file" && h("p", button(plain(file.name), () => download(`${pathOf(record)}/content/${index}`, file.name), "link")),
      text && h("p.as-written", { tabIndex: text.length > LONG_TEXT ? 0 : null, class: text.length > LONG_TEXT ? "long" : null }, role && h("span.muted", `${role}: `), visible(text)),
    ];
    return [
      h(".controls", title && h("b", plain(title)), badge("type", plain(type)), standing === true && badge("running", "Standing"), status !== "active" && badge("incomplete", status)),
      memo("content", [record.id, version], () => h(".stack", content.map(part), Object.keys(others).length > 0 && h("small.mono", visible(JSON.stringify(others))))),
      facts(
        plain(writer(record.written_by)),
        when(Date.parse(time.written_at) / 1000),
        version > 1 && `Version ${version}`,
        time.valid_to && `True until ${time.valid_to.slice(0, 10)}`,
        memory && memory.id !== id && link(at`/memories/${memory.id}`, `In ${plain(memory.name)}`),
      ),
    ];
  }

  async function showHistory(record) {
    const versions = paged(`${pathOf(record)}/history`, () => ({}), { signal, live: false });
    await openDialog("History", (close) =>
      h(".stack", listed(versions, ["No versions"], (rows) => h("ol.records", rows.map((each) => h("li", recordView(each))))), h(".controls", button("Close", () => close()))),
    );
  }

  function row(record) {
    const name = record.title || textOf(record).slice(0, 40);
    const isHere = record.memory_id === id;
    const mayWrite = isHere && holds("write") && record.status === "active";
    const forget = afterAsking("Forget", "Forget this record?", "Agents no longer find it. Its history stays.", () => call("DELETE", pathOf(record)));
    const erase = afterAsking("Erase", "Erase this record?", "All its versions and files are erased for good.", () =>
      call("POST", `${path}/erase`, { json: { record_ids: [record.id] } }),
    );
    return h("li", { key: record.id },
      recordView(record),
      h(".controls",
        mayWrite && record.type !== "episode" && rowButton("Edit", name, () => write(record, (json) => call("PATCH", pathOf(record), { json }))),
        record.version > 1 && rowButton("History", name, () => showHistory(record)),
        mayWrite && rowButton("Forget", name, forget),
        isHere && holds("delete") && rowButton("Erase", name, erase),
      ),
    );
  }

  const add = () => write({ type: "fact", content: [], attributes: {} }, (json) => create(`${path}/records`, json));
  const view = () => [
    toolbar("Find records",
      { name: "search", label: "Search", type: "search", placeholder: "Also in the memories inside" },
      { name: "type", label: "Type", choices: [["", "Any"], ...same([...TYPES, "episode"])] },
      { name: "include", label: "Show", choices: [["", "Active"], ["all", "Forgotten too"]] },
    ),
    holds("write") && h(".controls", button("New record", add)),
    listed(records, ["No records"], (rows) => h("ul.records.box", rows.map(row))),
    asked("search") && records.value?.length >= MOST_FOUND && h("p.muted", `These are the best ${MOST_FOUND}. Use rarer words to find others.`),
  ];
  return { view, onquery: records.restart };
}

// The form edits the first text part. Other parts and attributes go back as they were.
function write(record, submit) {
  const index = record.content.findIndex(({ type }) => type === "text");
  const form = { type: record.type, title: record.title ?? "", text: record.content[index]?.text ?? "", standing: record.attributes.standing === true };
  const before = { ...form };
  const { text, area, choice } = fieldsOf(form);
  const fields = () => [
    !record.id && choice("Type", "type", same(TYPES)),
    text("Title", "title", { maxLength: 300 }),
    area("Text", "text", { rows: 6 }),
    check("Standing: given to agents at the start of every session", bind(form, "standing")),
  ];

  function changes() {
    const { standing, ...attributes } = record.attributes;
    const part = { ...record.content[index], type: "text", text: form.text };
    return {
      ...(!record.id && { type: form.type }),
      ...(form.title !== before.title && { title: form.title }),
      ...(form.text !== before.text && { content: record.content.toSpliced(Math.max(index, 0), index < 0 ? 0 : 1, ...(form.text ? [part] : [])) }),
      ...(form.standing !== before.standing && { attributes: { ...attributes, ...(form.standing && { standing: true }) } }),
    };
  }

  return formDialog(record.id ? "Edit the record" : "New record", "Save", fields, () => Object.keys(changes()).length && submit(changes()));
}
