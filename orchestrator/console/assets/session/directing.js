// The ways to go on from a session: the next task, a branch, a message to the running task, an answer, or cancelling.

import { at, call, create, get } from "../api.js";
import { composer, startTask } from "../composer.js";
import { resource } from "../data.js";
import { draft } from "../drafts.js";
import { isFinal } from "../errors.js";
import { duration, plain } from "../format.js";
import { go } from "../model.js";
import { action, bind, button, check, field, icon, problemSlot, select } from "../ui.js";
import { focus, h } from "../view.js";

const WAKE_EVERY_MS = 60_000;

export class Directing {
  #answers = new Map();
  #wokenAt = -Infinity;

  constructor(session, onsent) {
    Object.assign(this, { session, onsent });
    // `unsure` is a request that got no answer. It may have arrived, so sending the same words repeats exactly it.
    this.choices = draft(`session/${session.id}/choices`, { branch: "", model: "", checks: null, unsure: null });
    this.composer = composer({ name: `session/${session.id}`, onsend: (input, text) => this.#send(input, text), ontype: () => this.#wake() });
    this.models = resource(() => get(at`/v1/harnesses/${session.info.harness_id}/models`, { signal: session.signal }));
  }

  get branchPoint() {
    return this.session.turns.find((turn) => turn.id === this.choices.value.branch);
  }

  get #previous() {
    return this.branchPoint ?? this.session.last;
  }

  get #steered() {
    return this.branchPoint ? null : this.session.running;
  }

  get #model() {
    return this.choices.value.model || this.#previous.response.model;
  }

  get #check() {
    return this.session.turns.slice(0, this.#previous.number).findLast((turn) => turn.response.metadata.fumehood_check)?.response.metadata.fumehood_check.command;
  }

  get #checks() {
    return this.choices.value.checks ?? Boolean(this.#previous.response.metadata.fumehood_check);
  }

  // What is sent after another choice is another request.
  #choose(choice) {
    Object.assign(this.choices.value, choice, { unsure: null });
  }

  // A parked session is restored while its next task is being typed. If that fails, the task will say why.
  #wake() {
    if (this.session.running || this.branchPoint || performance.now() - this.#wokenAt < WAKE_EVERY_MS) return;
    this.#wokenAt = performance.now();
    call("POST", at`/v1/sessions/${this.session.id}/wake`).catch(() => {});
  }

  branchFrom(turn) {
    this.#choose({ branch: turn?.id ?? "" });
    focus(".composer textarea", { preventScroll: true });
  }

  #task(input, previous) {
    const effort = this.#model === previous.response.model && previous.response.reasoning?.effort;
    const command = this.#checks && this.#check;
    return { input, model: this.#model, previous_response_id: previous.id, ...(effort && { reasoning: { effort } }), ...(command && { fumehood_check: command }) };
  }

  #unsure(text) {
    const { unsure } = this.choices.value;
    return unsure?.text === text ? unsure : null;
  }

  async #send(input, text) {
    const unsure = this.#unsure(text);
    const isRepeat = unsure && input[0].content.slice(1).every((file) => JSON.stringify(unsure).includes(file.file_id));
    const request = (isRepeat && unsure) || (this.#steered
      ? { text, steers: this.#steered.id }
      : { text, task: { ...this.#task(input, this.#previous), branch: Boolean(this.branchPoint) } });
    this.choices.value.unsure = request;
    const sending = request.task ? startTask(request.task) : create(at`/v1/responses/${request.steers}/steers`, { input: text });
    const made = await sending.catch((error) => {
      const wasRefused = error.code && error.status !== 500 && !isRepeat;
      if (wasRefused || isFinal(error)) this.choices.value.unsure = null;
      throw error;
    });
    if (request.task) this.choices.clear();
    this.choices.value.unsure = null;
    if (!request.task?.branch) await this.#sent();
    else if (!this.session.signal.aborted) go(at`/sessions/${made.metadata.session_id}`);
  }

  // Until the new turn is known, another task would go on from the wrong one.
  async #sent() {
    for (const typed of this.#answers.values()) typed.clear();
    await this.session.reading.reload();
    this.onsent();
  }

  async #reply(turn, item) {
    await startTask(this.#task([item], turn), { sameAs: [turn.id, item.type] });
    await this.#sent();
    focus(".composer textarea", { preventScroll: true });
  }

  questionForm(turn) {
    const { id, kind, options } = turn.question;
    const answer = (text) => this.#reply(turn, { type: "input_response", input_request_id: id, answer: text });
    if (options) return [h(".controls", options.map((option) => button(plain(option.label), () => answer(option.id)))), problemSlot()];
    const secret = kind === "secret";
    if (!this.#answers.has(id)) this.#answers.set(id, draft(`session/${this.session.id}/answer/${id}`, { text: "" }, { secret }));
    const typed = this.#answers.get(id);
    // A browser would otherwise fill in the saved API key, for the agent to read.
    const input = h("input", { ...bind(typed.value, "text"), required: true, type: secret ? "password" : "text", autocomplete: secret ? "new-password" : "off" });
    return h("form.stack", { onsubmit: action(() => answer(typed.value.text)) },
      field("Your answer", input, secret && "The agent will be able to use this. Never give it your API key."),
      problemSlot(),
      h(".controls", h("button.primary", "Answer")),
    );
  }

  view() {
    const { branchPoint } = this;
    const steers = Boolean(this.#steered);
    const isUnsure = this.#unsure(this.composer.draft.value.text) && !this.composer.isSending();
    return [
      problemSlot(),
      this.#statusLine(),
      this.composer.view({
        label: steers ? "Steer the running task" : branchPoint ? "The branch's first task" : this.session.last.question ? "Or send a task, and pass the question over" : "Continue the session",
        verb: isUnsure ? "Send again" : steers ? "Steer" : "Run",
        textOnly: steers && !this.choices.value.unsure?.task,
        above: branchPoint && h(".note.info.branching", icon("branch"),
          h("p", `This starts a new session, as this one stood after turn ${branchPoint.number}.`),
          button("Do not branch", () => this.branchFrom(null), "link")),
        controls: !steers && [this.#modelChoice(), this.#check && this.#checkChoice()],
      }),
    ];
  }

  #statusLine() {
    const { running, last, state } = this.session;
    if (running) {
      const cancel = () => call("POST", at`/v1/responses/${running.id}/cancel`).then(() => focus(".composer textarea", { preventScroll: true }));
      const words = {
        queued: `Number ${running.place} in the queue`,
        reconnecting: "Reconnecting. The task goes on.",
        "needs approval": "Waiting for a decision",
      };
      return h(".status-line", icon(state === "in_progress" ? "spinner" : "clock"), h("span.truncate", words[state] ?? "Working in its sandbox"),
        h("small.took", duration(Math.floor(Date.now() / 1000 - running.created_at))), button("Cancel", cancel, "small push"));
    }
    const isCut = last.response.error?.detail?.reason === "interrupted" && !last.imported;
    return isCut && h(".status-line", "The last turn was cut off.", button("Resume", () => this.#reply(last, { type: "resume" }), "small primary push"));
  }

  #modelChoice() {
    const offered = this.models.value?.models.filter((each) => each.available).map((each) => each.id);
    const label = (id) => (offered && !offered.includes(id) ? `${id} (not available)` : id);
    const oninput = ({ target }) => this.#choose({ model: target.value });
    return select([...new Set([...(offered ?? []), this.#model])].map((id) => [id, label(id)]), { value: this.#model, oninput, "aria-label": "Model" });
  }

  #checkChoice() {
    const oninput = ({ target }) => this.#choose({ checks: target.checked });
    return check("Run the check again", { checked: this.#checks, oninput, title: this.#check });
  }
}
