// One session: its transcript, live while a turn runs, and the ways to go on from it.

import { at, call, follow, get } from "./api.js";
import { composer, start } from "./composer.js";
import { action, badge, button, cost, count, field, fill, h, plain, report, when } from "./dom.js";
import { egressPanel, filesPanel, sharePanel, usagePanel } from "./panels.js";
import { TurnView } from "./transcript.js";

const AT_ONCE = 6;

export async function sessionPage(signal, id) {
  const [session, { harnesses }] = await Promise.all([get(at`/v1/sessions/${id}`), get("/v1/harnesses")]);
  const page = new SessionPage(session, signal);
  const owns = session.fumehood_access === "own";
  const share = owns && (await sharePanel(id));
  await page.refresh();
  const title = plain(session.title) || "Untitled";
  const source = session.branched_from?.session_id;
  const facts = [
    h("span", harnesses.find((each) => each.id === session.harness_id)?.name ?? "Deleted harness"),
    when(session.created_at),
    session.fumehood_user && h("span", session.fumehood_user),
    source && h("a", { href: at`#/sessions/${source}` }, "Branched from another session"),
  ];
  const content = [
    h(".head", h("", h("h1", title), h("p.facts", page.status, facts)), owns && button("Delete", () => page.delete(), "danger")),
    h(".columns", h("", page.transcript, page.mayContinue && [page.next, page.composer.form]), h("aside", page.panels, share)),
  ];
  return { title, content, wide: true };
}

class SessionPage {
  constructor(session, signal) {
    this.id = session.id;
    this.signal = signal;
    this.mayContinue = session.fumehood_access !== "read";
    this.turns = new Map();
    this.status = h("span", { role: "status" });
    this.transcript = h(".transcript");
    this.next = h(".next");
    this.panels = h(".panels");
    this.egress = session.fumehood_access === "own" ? egressPanel(this.id) : null;
    this.composer = composer({ label: "Continue the session", onsend: (input) => this.send(input, this.branchPoint) });
  }

  get last() {
    return [...this.turns.values()].at(-1)?.response;
  }

  // Other clients may add turns too, so the server's list decides what is shown.
  async refresh() {
    const { turns } = await get(at`/v1/sessions/${this.id}/turns`);
    for (let first = 0; first < turns.length && !this.signal.aborted; first += AT_ONCE) {
      const unseen = turns.slice(first, first + AT_ONCE).filter((turn) => !this.turns.has(turn.id));
      const responses = await Promise.all(unseen.map((turn) => get(at`/v1/responses/${turn.id}`)));
      unseen.forEach((turn, index) => this.add(turn, responses[index]));
    }
    for (const turn of turns) this.drawFooter(turn);
    this.branchPoint = null;
    this.drawNext();
    const [files, egress] = await Promise.all([filesPanel(this.id), this.egress?.()]);
    fill(this.panels, files, usagePanel([...this.turns.values()].map((turn) => turn.response)), egress);
  }

  add(turn, response) {
    if (this.turns.has(turn.id)) return;
    const entry = { view: new TurnView(turn.user, this.mayContinue), response };
    this.turns.set(turn.id, entry);
    this.transcript.append(entry.view.node);
    if (turn.status === "in_progress") this.watch(entry).catch(report);
    else response.output.forEach((item, index) => entry.view.show(index, item));
  }

  async watch(entry) {
    const onconnection = (connected) => fill(this.status, badge(connected ? "in_progress" : "reconnecting"));
    for await (const event of follow(entry.response.id, this.signal, onconnection)) {
      this.keepEndInView();
      entry.view.apply(event);
      entry.response = event.response ?? entry.response;
    }
    await this.refresh();
  }

  // Measured once a frame, and only for a reader who has not scrolled away.
  keepEndInView() {
    if (this.scrolling) return;
    const top = this.next.getBoundingClientRect().top;
    this.scrolling = requestAnimationFrame(() => {
      this.scrolling = null;
      if (top > 0 && top < innerHeight) this.next.scrollIntoView({ block: "nearest" });
    });
  }

  drawFooter(turn) {
    const { view, response } = this.turns.get(turn.id) ?? {};
    if (!view || response.status === "in_progress") return;
    const facts = [
      turn.imported ? "Copied turn" : response.model,
      response.metadata.fumehood_scripted_model && "scripted model",
      response.usage && `${count(response.usage.total_tokens)} tokens`,
      response.fumehood_cost && cost(response.fumehood_cost),
    ];
    const branch = this.mayContinue && turn.branchable && button("Branch from here", () => this.chooseBranch(response), "link");
    fill(view.footer, notes(response), h("p.facts", facts.filter(Boolean).map((fact) => h("span", fact)), branch));
  }

  chooseBranch(response) {
    this.branchPoint = response;
    this.drawNext();
    this.composer.text.focus();
  }

  drawNext() {
    const last = this.last;
    const running = last?.status === "in_progress";
    const question = last?.output.findLast((item) => item.type === "input_request");
    const hadFocus = this.next.contains(document.activeElement);
    fill(this.status, last && badge(question ? "input_required" : last.status));
    this.composer.submit.disabled = !last || (running && !this.branchPoint);
    const number = [...this.turns.keys()].indexOf(this.branchPoint?.id) + 1;
    const resume = button("Resume", () => this.send([{ type: "resume" }]), "primary");
    fill(
      this.next,
      running && h("p.running", "Working in its sandbox", button("Cancel", () => call("POST", at`/v1/responses/${last.id}/cancel`))),
      question && questionForm(question, (answer) => this.send([{ type: "input_response", input_request_id: question.id, answer }])),
      last?.error?.detail?.reason === "interrupted" && h("p.note", "This turn was cut off.", resume),
      this.branchPoint && h("p.note", `The next task starts a new session, as this one stood after turn ${number}.`,
        button("Do not branch", () => this.chooseBranch(null))),
    );
    if (hadFocus) this.composer.text.focus();
  }

  async send(input, branchPoint) {
    const previous = branchPoint ?? this.last;
    const model = previous.usage ? previous.model : null;
    const response = await start({ input, model, previous_response_id: previous.id, branch: Boolean(branchPoint) });
    if (branchPoint) location.hash = at`/sessions/${response.metadata.session_id}`;
    else this.refresh().then(() => this.next.scrollIntoView({ block: "nearest" }), report);
  }

  async delete() {
    if (!confirm("Delete this session and its files for good?")) return;
    await call("DELETE", at`/v1/sessions/${this.id}`);
    location.hash = "/";
  }
}

function notes({ id, status, error, incomplete_details: stop, metadata }) {
  const limit = metadata.fumehood_limit ? ` (${metadata.fumehood_limit})` : "";
  return [
    (metadata.fumehood_denials ?? []).map((denial) => h("p.note.warning", `Denied: ${denial.reason || denial.target}`)),
    (metadata.fumehood_unavailable_mcp_servers ?? []).map(({ name, reason }) => h("p.note.warning", `${name} was unavailable: ${reason}`)),
    (metadata.fumehood_left_out ?? [])
      .filter((item) => item.response_id === id)
      .map(({ kind, reason }) => h("p.note.warning", `Left out of the conversation (${kind}): ${reason}`)),
    error && h("p.note.error", error.message),
    status === "cancelled" && h("p.note", "The task was cancelled."),
    stop && stop.reason !== "input_required" && h("p.note.warning", `Stopped early: ${stop.reason}${limit}.`),
  ];
}

function questionForm({ kind, prompt, options }, answer) {
  const heading = h("h2", "The agent asks");
  if (options) {
    return h(".question", heading, h("p", prompt), h(".controls", options.map(({ id, label }) => button(label, () => answer(id)))));
  }
  // A browser would otherwise fill in the saved API key, for the agent to read.
  const secret = kind === "secret" && { type: "password", autocomplete: "new-password" };
  const input = h("input", { required: true, autocomplete: "off", ...secret });
  const hint = secret && "The agent will be able to use this. Never give it your API key.";
  const onsubmit = action(() => answer(input.value));
  return h("form.question", { onsubmit }, heading, field(prompt, input, hint), h(".controls", h("button.primary", "Answer")));
}
