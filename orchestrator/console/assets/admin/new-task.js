// The form that starts a session.

import { BASE, at, call, get } from "../api.js";
import { composer, startTask } from "../composer.js";
import { draft } from "../drafts.js";
import { plain } from "../format.js";
import { go } from "../model.js";
import { bind, button, note, picker, select } from "../ui.js";
import { focus, h } from "../view.js";
import { byName, fieldsOf, same } from "./parts.js";

const CHOICE = `fumehood choice ${BASE}`;

export async function newTask(harnesses, signal) {
  const [{ backends }] = await Promise.all([get("/v1/models", { signal }), harnesses.ready]);
  if (!harnesses.value.length) return () => note("warning", "There is no harness yet. The server needs a provider key and a built image.");
  const options = draft("new-task/repository", { url: "", ref: "", check: "", upload: null });
  const prompt = composer({ name: "new-task", onsend });
  // It stays for the next task, so it is no draft, which would warn when the tab is closed.
  const chosen = { ...JSON.parse(sessionStorage.getItem(CHOICE)) };
  let isOpen = options.changed;

  const harness = () => harnesses.value.find(({ id }) => id === chosen.harness) ?? harnesses.value[0] ?? {};
  const models = () => (backends[harness().base]?.models ?? []).filter(({ available }) => available).map(({ id }) => id);

  function settle(model) {
    chosen.harness = harness().id;
    chosen.model = [model, harness().defaultModel].find((id) => models().includes(id)) ?? models()[0] ?? "";
    sessionStorage.setItem(CHOICE, JSON.stringify(chosen));
  }

  async function onsend(input) {
    const { upload } = options.value;
    const [url, ref, check] = ["url", "ref", "check"].map((name) => options.value[name].trim() || undefined);
    if (ref && !url && !upload) throw new Error("A branch needs a repository: give its URL too.");
    const repository = upload ? { file_id: upload.id } : url && { url, ref };
    const task = { input, model: chosen.model || undefined, metadata: { harness_id: chosen.harness } };
    const response = await startTask({ ...task, fumehood_repository: repository, fumehood_check: check });
    options.clear();
    if (!signal.aborted) go(at`/sessions/${response.metadata.session_id}`);
  }

  async function useBundle([file]) {
    const body = new FormData();
    body.append("purpose", "fumehood_attachment");
    body.append("file", file);
    const { id } = await call("POST", "/v1/files", { body });
    options.value.upload = { id, name: file.name };
    focus(".repository button");
  }

  async function dropBundle() {
    await call("DELETE", at`/v1/files/${options.value.upload.id}`).catch((error) => error.status === 404 || Promise.reject(error));
    options.value.upload = null;
    focus(".repository input");
  }

  function repository() {
    const { url, check, upload } = options.value;
    const { text } = fieldsOf(options.value);
    const source = upload
      ? h(".controls.across", h("b", plain(upload.name)), button("Remove the bundle", dropBundle, "small"))
      : [
          text("Repository URL", "url", { inputMode: "url", spellcheck: false, hint: "The harness's egress policy has to allow it." }),
          text("Branch, tag or commit", "ref", { spellcheck: false, placeholder: "The default branch" }),
          h(".controls.across",
            picker("Upload a git bundle instead", {}, useBundle),
            h("small.muted", "Make one with ", h("code", "git bundle create repo.bundle HEAD"), "."),
          ),
        ];
    // Enter in a field would send the task before its text is written.
    const onkeydown = (event) => void (event.key === "Enter" && event.target.matches("input") && event.preventDefault());
    return h("details.repository", { open: isOpen, ontoggle: ({ target }) => (isOpen = target.open) },
      h("summary", "Repository and check", !isOpen && h("span.muted", [upload?.name ?? url, check].filter(Boolean).map((each) => ` · ${plain(each)}`))),
      h(".grid", { onkeydown },
        source,
        h(".across", text("Check", "check", { spellcheck: false, placeholder: "make test", hint: "A command that the server runs once the agent has finished." })),
      ),
    );
  }

  settle(chosen.model);
  return () =>
    prompt.view({
      label: "Describe the task",
      verb: "Run",
      autofocus: true,
      above: repository(),
      controls: [
        select(byName(harnesses.value), { ...bind(chosen, "harness", { after: () => settle() }), "aria-label": "Harness" }),
        select(same(models()), { ...bind(chosen, "model", { after: settle }), "aria-label": "Model" }),
      ],
    });
}
