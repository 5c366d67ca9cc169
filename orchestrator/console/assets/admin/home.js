// A new task, and the sessions so far.

import { at, call, get, withQuery } from "../api.js";
import { listing, resource } from "../data.js";
import { ago, plain } from "../format.js";
import { may, model } from "../model.js";
import { badge, pageHead } from "../ui.js";
import { h } from "../view.js";
import { newTask } from "./new-task.js";
import { asked, askedOf, byName, fieldsOf, filters, formDialog, listed, rowButton, same } from "./parts.js";

const STATES = {
  needs_approval: "Needs approval",
  needs_answer: "Needs an answer",
  running: "Running",
  queued: "Queued",
  completed: "Completed",
  incomplete: "Stopped early",
  failed: "Failed",
  cancelled: "Cancelled",
};

export async function homePage({ signal }) {
  const harnesses = resource(async () => (await get("/v1/harnesses", { signal })).harnesses, { signal });
  const users = may("manage") && resource(() => get("/v1/users?limit=1000", { signal }), { signal });
  const nameOf = (id) => harnesses.value.find((each) => each.id === id)?.name;
  const lookedFor = new Set();
  const sessions = listing(load, { signal, live: true });
  const [composer] = await Promise.all([newTask(harnesses, signal), sessions.ready.catch(() => {})]);
  const toolbar = filters(signal);

  async function load(cursor) {
    const { search, state, harness, user } = askedOf("search", "state", "harness", "user");
    const query = { limit: 30, cursor, harness, fumehood_search: search, fumehood_state: state, fumehood_user: user };
    const page = await get(withQuery("/v1/sessions", query), { signal });
    // One that is not known may be new, and not deleted.
    await harnesses.ready;
    const unknown = page.sessions.map((each) => each.harness_id).filter((id) => !nameOf(id) && !lookedFor.has(id));
    if (unknown.length && !(await harnesses.reload()).error) for (const id of unknown) lookedFor.add(id);
    return [page.sessions, page.next_cursor];
  }

  function row(session) {
    const { id, fumehood_user: owner, fumehood_state: state } = session;
    const title = plain(session.title) || "Untitled";
    const harness = plain(nameOf(session.harness_id) ?? "Deleted harness");
    return h("li", { key: id },
      h("a", { href: at`#/sessions/${id}` },
        h("span.title", h("b", title), h("small", owner && owner !== model.me.user && `${owner} · `, harness, " · ", ago(session.updated_at))),
        badge(state, STATES[state]),
      ),
      session.fumehood_access === "own" && rowButton("Rename", title, () => rename(session)),
    );
  }

  function view() {
    const owners = [model.me.user, ...(users?.value?.data ?? []).map(({ id }) => id), ...(sessions.value ?? []).map((each) => each.fumehood_user)];
    const names = new Set(owners.filter(Boolean));
    const nothing = model.query.size ? ["No session matches"] : ["No sessions yet", "Each task starts one, in a sandbox of its own."];
    return [
      pageHead("New task"),
      composer(),
      h("section.stack", { "aria-label": "Sessions" },
        h("h2", "Sessions"),
        toolbar("Find sessions",
          { name: "search", label: "Search", type: "search", maxLength: 200, placeholder: "Titles and prompts" },
          { name: "state", label: "State", choices: [["", "Any"], ...Object.entries(STATES)] },
          { name: "harness", label: "With harness", choices: [["", "Any"], ...byName(harnesses.value)] },
          (names.size || asked("user")) && { name: "user", label: "Owner", choices: [["", "Anyone"], ...same(names)] },
        ),
        listed(sessions, nothing, (rows) => h("ul.cards.with-actions", rows.map(row)), asked("search") ? "Search older sessions" : "Show older sessions"),
      ),
    ];
  }

  return { title: "Sessions", view, onquery: sessions.restart };
}

function rename({ id, title }) {
  const json = { title };
  const fields = () => fieldsOf(json).text("Title", "title", { maxLength: 200, hint: "With none, it comes from the first prompt." });
  return formDialog("Rename the session", "Rename", fields, () => call("POST", at`/v1/sessions/${id}`, { json }));
}
