// A session's page: the conversation, with tabs for its changes and its files.

import { at } from "../api.js";
import { resource } from "../data.js";
import { notLoaded } from "../errors.js";
import { ago, cost, duration, plain, plural } from "../format.js";
import { model } from "../model.js";
import { checkView } from "../review/check.js";
import { badge, button, facts, icon, loaded, pageHead, problem, tabs } from "../ui.js";
import { drawn, h, memo, redraw } from "../view.js";
import { details } from "./details.js";
import { Directing } from "./directing.js";
import { ownerButtons } from "./managing.js";
import { endKeeper } from "./scrolling.js";
import { Session } from "./session.js";
import { transcript } from "./transcript.js";

const NARROW = matchMedia("(max-width: 60rem)");
const TABS = {
  changes: () => import("../review/changes.js").then((module) => module.changesTab),
  files: () => import("../review/files.js").then((module) => module.filesTab),
};

export async function sessionPage({ signal, id }) {
  const session = new Session(id, signal);
  await session.reading.ready;
  return new SessionPage(session);
}

class SessionPage {
  wide = true;
  #opened = new Map(); // The other tabs, which keep their state while they are hidden.
  #scrolled = new Map();

  constructor(session) {
    const { signal } = (this.session = session);
    this.end = endKeeper(signal, () => this.tab === "" && model.page === this);
    this.directing = new Directing(session, this.end.toEnd);
    this.details = details(session);
    this.onquery();
    session.onwork = () => [this.details, ...[...this.#opened.values()].map((each) => each.value)].forEach((each) => each?.refresh?.());
    const clock = setInterval(() => session.running && redraw(), 1000);
    signal.addEventListener("abort", () => clearInterval(clock));
    NARROW.addEventListener("change", redraw, { signal });
  }

  get title() {
    return plain(this.session.info.title) || "Untitled";
  }

  href(query) {
    return at`#/sessions/${this.session.id}` + (query ? `?${new URLSearchParams(query)}` : "");
  }

  onshown() {
    this.end.toEnd();
  }

  onquery() {
    const [was, wanted] = [this.tab, model.query.get("tab")];
    const tab = (this.tab = ["details", ...Object.keys(TABS)].includes(wanted) ? wanted : "");
    const { session } = this;
    if (this.#opened.has(tab)) this.#opened.get(tab).value?.onquery?.();
    else if (tab in TABS) this.#opened.set(tab, resource(async () => (await TABS[tab]().catch(notLoaded))({ session, signal: session.signal })));
    if (was === undefined || was === tab) return;
    this.#scrolled.set(was, scrollY);
    drawn().then(() => (tab === "" && this.end.follows ? this.end.toEnd() : scrollTo(0, this.#scrolled.get(tab) ?? 0)));
  }

  view() {
    const { session, tab } = this;
    const { state, info, reading, turns } = session;
    const entry = (label, name) => ({ label, href: this.href(name && { tab: name }), current: tab === name });
    const status = h("span", { role: "status" }, state && badge(state));
    return h(".session",
      pageHead(this.title, facts(status, plural(turns.length, "turn"), info.fumehood_user, ["Updated ", ago(info.updated_at)]), session.isOwn && ownerButtons(session)),
      tabs("Session", [entry("Conversation", ""), entry("Changes", "changes"), entry("Files", "files"), (NARROW.matches || tab === "details") && entry("Details", "details")]),
      h(".columns", { hidden: tab !== "" }, this.#conversation(), !NARROW.matches && tab === "" && this.#aside()),
      tab !== "" && reading.error && problem(reading.error, reading.reload),
      tab === "details" && this.#aside(),
      [...this.#opened].map(([name, opened]) => {
        if (name === tab) opened.shown = h(".stack", loaded(opened, (made) => made.view()));
        return h("", { key: name, hidden: name !== tab }, opened.shown && memo(name, [opened.shown], () => opened.shown));
      }),
    );
  }

  #aside() {
    return h("aside.details", { "aria-label": "Details" }, this.details.view());
  }

  #conversation() {
    const { session, directing, end } = this;
    const { mayContinue, reading } = session;
    const reader = {
      mayContinue,
      fileHref: (path) => this.href({ tab: "files", path }),
      footer: (turn, state) => this.#footer(turn, state),
      question: (turn) => mayContinue && turn.isSettled && !turn.imported && directing.questionForm(turn),
    };
    return h(".conversation", { oncreate: end.watch },
      transcript(session.turns, reader),
      h(".dock",
        session.running && !end.follows && button([icon("down"), "Follow"], end.toEnd, "small to-end"),
        // While a task runs, its status says that the connection is lost.
        reading.error && session.state !== "reconnecting" && problem(reading.error, !session.isGone && reading.reload),
        mayContinue && session.last && directing.view(),
      ),
    );
  }

  #footer(turn, state) {
    const { response, imported, branchable, created_at: began, completed_at: ended } = turn;
    const { metadata, usage, fumehood_cost: spent } = response;
    return [
      metadata.fumehood_check && checkView(metadata.fumehood_check),
      facts(
        state,
        imported ? "Copied turn" : plain(response.model) + (metadata.fumehood_scripted_model ? " (scripted model)" : ""),
        ended && (ended > began ? duration(ended - began) : "under 1 s"),
        usage && plural(usage.total_tokens, "token"),
        spent && cost(spent),
        branchable && !imported && h("a", { href: this.href({ tab: "changes", turn: turn.id }), "aria-label": `Changes of turn ${turn.number}` }, "Changes"),
        branchable && this.session.mayContinue && button("Branch from here", () => this.directing.branchFrom(turn), "link"),
      ),
    ];
  }
}
