// The form in which a task is written. What was typed and attached stays until the server has accepted it.

import { call, create } from "./api.js";
import { draft } from "./drafts.js";
import { plain, size } from "./format.js";
import { action, bind, button, icon, picker, problemSlot } from "./ui.js";
import { focus, h, redraw } from "./view.js";

export const startTask = (task, options) => create("/v1/responses", { ...task, background: true }, options);

// By draft, since a file cannot be stored. Each is `{file, id}`, and has its id once it is uploaded.
const attached = new WeakMap();

// `onsend` is given the task's input, and its bare text.
export function composer({ name, onsend, ontype }) {
  const typed = draft(name, { text: "", files: 0 });
  let [isSending, progress] = [false, ""];
  const files = () => attached.get(typed) ?? [];

  function attach(chosen) {
    attached.set(typed, chosen);
    typed.value.files = chosen.length; // So that closing the tab warns of them.
  }

  function remove(entry) {
    attach(files().filter((other) => other !== entry));
    focus(".composer textarea");
  }

  async function upload(entries) {
    for (const [index, entry] of entries.entries()) {
      if (entry.id) continue;
      const body = new FormData();
      body.append("purpose", "fumehood_attachment");
      body.append("file", entry.file);
      progress = `Uploading ${index + 1} of ${entries.length}`;
      redraw();
      entry.id = (await call("POST", "/v1/files", { body })).id;
    }
    return entries.map(({ id, file }) => ({ type: "input_file", file_id: id, filename: file.name }));
  }

  async function send(textOnly) {
    const [text, entries] = [typed.value.text, textOnly ? [] : files()];
    if (!text.trim() && !entries.length) return focus(".composer textarea");
    isSending = true;
    try {
      await onsend([{ role: "user", content: [{ type: "input_text", text }, ...(await upload(entries))] }], text);
    } catch (error) {
      if (error.code === "file_not_found") for (const entry of entries) entry.id = null; // An unused upload lasts a day.
      throw error;
    } finally {
      [isSending, progress] = [false, ""];
    }
    if (typed.value.text.startsWith(text)) typed.value.text = typed.value.text.slice(text.length);
    attach(files().filter((entry) => !entries.includes(entry)));
  }

  function onkeydown(event) {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) event.target.form.requestSubmit();
  }

  const chip = (entry) =>
    button([icon("file"), plain(entry.file.name), h("small", size(entry.file.size)), icon("cross")], () => remove(entry), "chip", { "aria-label": `Remove ${plain(entry.file.name)}` });

  // With `textOnly`, attachments stay for a later task.
  function view({ label, verb = "Run", controls, above, autofocus = false, textOnly = false }) {
    return h("form.composer", { onsubmit: action(() => send(textOnly)), ...(ontype && { oninput: ontype }) },
      above,
      h("textarea", { ...bind(typed.value, "text"), rows: 2, placeholder: label, "aria-label": label, autofocus, onkeydown }),
      h(".chips", files().map(chip), textOnly && files().length > 0 && h("small", "Files wait for the next task.")),
      problemSlot(),
      h(".controls",
        controls,
        !textOnly && picker(h("span.attach", icon("clip"), h("span", "Attach files")), { multiple: true }, (picked) => attach([...files(), ...picked.map((file) => ({ file }))])),
        h("button.primary.push", { title: "Ctrl+Enter" }, progress || verb),
      ),
    );
  }

  attach(files());
  return { view, draft: typed, isSending: () => isSending };
}
