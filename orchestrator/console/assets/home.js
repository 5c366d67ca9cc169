// A new task, and the sessions so far.

import { at, get, me } from "./api.js";
import { composer, start } from "./composer.js";
import { action, badge, button, fill, h, plain, select, when } from "./dom.js";

export async function homePage() {
  const [{ harnesses }, { backends }] = await Promise.all([get("/v1/harnesses"), get("/v1/models")]);
  const names = new Map(harnesses.map((harness) => [harness.id, harness.name]));
  const sessions = await sessionList(names);
  return { title: "Sessions", content: [h("h1", "New task"), newTask(harnesses, backends), sessions] };
}

function newTask(harnesses, backends) {
  if (!harnesses.length) return h("p.note", "There is no harness yet. The server needs a provider key and a built image.");
  const model = h("select", { "aria-label": "Model" });
  const harness = select(harnesses.map((each) => [each.id, each.name]), "", { "aria-label": "Harness", onchange: offerModels });

  function offerModels() {
    const { base, defaultModel } = harnesses[harness.selectedIndex];
    const models = (backends[base]?.models ?? []).filter((each) => each.available);
    fill(model, models.map(({ id }) => h("option", { value: id, selected: id === defaultModel }, id)));
  }

  async function onsend(input) {
    const response = await start({ input, model: model.value || null, metadata: { harness_id: harness.value } });
    location.hash = at`/sessions/${response.metadata.session_id}`;
  }

  offerModels();
  const { form, text } = composer({ label: "Describe the task", controls: [harness, model], onsend });
  text.autofocus = true;
  return form;
}

async function sessionList(names) {
  let cursor = "";
  const list = h("ul.cards");
  const more = button("Show older sessions", async () => (await load(cursor))[0]?.firstChild.focus(), "quiet");
  const choices = [["", "All harnesses"], ...names];
  const filter = select(choices, "", { "aria-label": "Show the sessions of", onchange: action(() => load("")) });

  async function load(from) {
    const page = await get(at`/v1/sessions?limit=30&cursor=${from}&harness=${filter.value}`);
    const rows = page.sessions.map(row);
    fill(list, from && [...list.children], rows);
    if (!list.children.length) list.append(h("li.empty", "No sessions yet. Each task starts one, in a sandbox of its own."));
    cursor = page.next_cursor;
    more.hidden = !cursor;
    return rows;
  }

  function row(session) {
    const owner = session.fumehood_user && session.fumehood_user !== me.user && `${session.fumehood_user} · `;
    const facts = h("small", owner, names.get(session.harness_id) ?? "Deleted harness", " · ", when(session.updated_at));
    const title = h("span.title", h("b", plain(session.title) || "Untitled"), facts);
    return h("li", h("a", { href: at`#/sessions/${session.id}` }, title, badge(session.status)));
  }

  await load("");
  return h("section", h(".head", h("h2", "Sessions"), filter), list, more);
}
