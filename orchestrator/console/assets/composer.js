// The form that starts a task. What was typed stays until the server has accepted it.

import { at, call } from "./api.js";
import { action, button, fill, h, picker, plain } from "./dom.js";

export const start = (task) => call("POST", "/v1/responses", { json: { ...task, background: true } });

export function composer({ label, controls, onsend }) {
  let files = [];
  const text = h("textarea", { rows: 3, placeholder: label, "aria-label": label, onkeydown: sendOnShortcut });
  const chips = h(".chips");
  const submit = h("button.primary", { title: "Ctrl+Enter" }, "Run");
  const attach = picker("Attach files", { multiple: true }, (picked) => choose([...files, ...picked]));
  const form = h("form.composer", { onsubmit: action(send) }, text, chips, h(".controls", controls, attach, submit));

  function choose(chosen) {
    files = chosen;
    fill(chips, files.map(chip));
  }

  function chip(file) {
    const remove = () => (choose(files.filter((other) => other !== file)), text.focus());
    return Object.assign(button(`${plain(file.name)} ×`, remove), { ariaLabel: `Remove ${file.name}` });
  }

  function sendOnShortcut(event) {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey) && !submit.disabled) form.requestSubmit();
  }

  async function send() {
    if (!text.value.trim() && !files.length) return text.focus();
    const [typed, uploads] = [text.value, []];
    try {
      for (const file of files) {
        const body = new FormData();
        body.append("file", file);
        submit.textContent = `Uploading ${uploads.length + 1} of ${files.length}`;
        uploads.push({ type: "input_file", file_id: (await call("POST", "/v1/files", { body })).id });
      }
      await onsend([{ role: "user", content: [{ type: "input_text", text: typed }, ...uploads] }]);
    } catch (error) {
      // Only after a refusal is it certain that no task needs them.
      if (error.status < 500) await Promise.allSettled(uploads.map((part) => call("DELETE", at`/v1/files/${part.file_id}`)));
      throw error;
    } finally {
      submit.textContent = "Run";
    }
    if (text.value === typed) text.value = "";
    choose([]);
  }

  return { form, text, submit };
}
