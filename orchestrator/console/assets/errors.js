// Refusals in the page's own words, each with the next step.

const RELOAD = "Reload the page to see how things stand.";
const LATER = "Wait a little, then try again.";
const CORRECT = "Correct it and try again.";
const GONE = "It was deleted, or is not shared with you.";

// By code: what happened, or null where the server's sentence has the facts, and what to do.
const WORDS = {
  missing_credential: ["You are not signed in.", "Sign in and try again."],
  invalid_credential: [null, "Try again, or ask an admin."],
  insufficient_scope: [null, "Ask an admin."],
  session_not_found: ["There is no such session.", GONE],
  session_expired: ["This session has expired.", "Start a new task."],
  response_not_found: ["There is no such turn.", GONE],
  harness_not_found: ["There is no such harness.", "It may have been deleted. Start a new task on another."],
  environment_not_found: ["There is no such environment.", "It may have been deleted. Choose another in the harness."],
  file_not_found: ["There is no such file.", "It may have been deleted."],
  session_busy: ["This session is already running a task.", "Steer that task, or wait for it to end."],
  harness_mismatch: ["This session belongs to another harness.", "Start a new task."],
  idempotency_key_reused: ["An earlier attempt arrived after all.", RELOAD],
  input_not_pending: ["That question has been answered or passed over.", "Send your answer as a new task."],
  input_response_invalid: [null, "Give another answer."],
  resume_not_pending: ["That turn can no longer be resumed.", "Send a new task."],
  branch_unavailable: ["That turn's files were not kept, so nothing can branch from it.", "Choose another turn."],
  precondition_failed: ["Someone else changed this since you opened it.", "Your edits are still here. Discard them to see theirs."],
  environment_not_ready: ["The harness's environment is not built yet.", "Wait for its build, or ask an admin."],
  model_unavailable: ["That model is not available for this harness.", "Choose another."],
  model_not_available: ["That model is not available for this harness.", "Choose another."],
  file_too_large: [null, "Send less, or ask the server's operator to raise the limit."],
  rate_limited: [null, LATER],
  quota_exhausted: [null, "Ask an admin, or wait until the budget starts anew."],
  harness_unavailable: [null, LATER],
  environment_unavailable: [null, LATER],
  fumehood_task_ended: ["The task ended before your message reached it.", "Send it as the next task."],
  fumehood_too_many_steers: [null, "Wait for the task to end, or cancel it."],
  fumehood_approval_not_pending: ["This request has already been decided, or its task has ended.", "There is nothing left to do."],
  fumehood_approval_expired: ["This request has expired.", "Ask the agent to try again."],
  fumehood_approval_changed: ["The request is not the one that was shown.", RELOAD],
  fumehood_other_person_required: ["Someone other than the task's sender has to approve this.", "Ask a colleague: it is in their inbox."],
  fumehood_repository_refused: [null, "Ask the server's operator to allow it, or upload the repository."],
  memory_not_found: ["There is no such memory.", GONE],
  memory_forbidden: [null, "Ask the memory's owner."],
  fumehood_links_off: ["Share links are turned off here.", "Share the session with a colleague instead."],
  fumehood_price_unknown: ["This model has no price, and a budget in money applies.", "Choose another model, or ask the operator to set its price."],
  fumehood_internal_error: ["The server ran into a fault.", "Try again. If it lasts, tell the server's operator."],
};

// What the forms call the API's fields, where that is not just their words.
const LABELS = {
  input: "the task",
  previous_response_id: "the turn before",
  mcp_servers: "MCP server",
  skills: "skill",
  plugins: "plugin",
  max_step: "most steps",
  timeout_seconds: "time limit",
  fumehood_max_cost_usd: "budget",
  fumehood_expires_in: "expiry",
  fumehood_egress: "egress policy",
  auth: "bearer token",
  url: "URL",
};

const TERMS = [
  [/entries of mcp_servers/, "MCP servers"],
  [/an input_file/, "an attached file"],
  [/ \(its context_window\)/, ""],
  [/(is not valid: )(input|string|list) /, "$1it "],
];

const withoutTerms = (message) => TERMS.reduce((text, [term, words]) => text.replace(term, words), message);
const explained = (message, advice, facts) => Object.assign(new Error(message), { advice }, facts);

export const unreachable = () =>
  explained("The server cannot be reached.", "Check your connection, then try again.", { unanswered: true });

// A browser remembers that a module could not be fetched, so only a reload tries again.
export const notLoaded = () => Promise.reject(explained("A part of the console could not be loaded.", "Check your connection, then try again.", { needsReload: true }));

// Whether a request, however often it was sent, is certain not to have taken effect.
export const isFinal = ({ status }) => status < 500 && ![401, 408, 429].includes(status);

export function refusal({ status, headers }, error) {
  if (!error?.code) return explained(`The server answered ${status}.`, LATER, { status, unanswered: status >= 502 && status <= 504 });
  const { code, param, detail } = error;
  const [message, advice] = WORDS[code] ?? [null, status >= 500 ? LATER : [400, 422].includes(status) ? CORRECT : ""];
  const id = status >= 500 && headers.get("x-request-id");
  return explained(message ?? withoutTerms(withLabel(error.message, param)), advice + (id ? ` Request id: ${id}.` : ""), { status, code, param, detail });
}

// "mcp_servers[0].url" becomes "MCP server 1, URL".
function withLabel(message, param) {
  if (!param || !message.includes(param) || !(message.startsWith(param) || /[_.[]/.test(param))) return message;
  const word = (name) => (Object.hasOwn(LABELS, name) ? LABELS[name] : name.replace(/^fumehood_/, "").replaceAll("_", " "));
  const label = /^input\b/.test(param) ? (param.endsWith("filename") ? "an attachment's name" : LABELS.input) : param
    .replace(/[a-z][A-Z]/g, (pair) => `${pair[0]}_${pair[1].toLowerCase()}`)
    .replace(/[a-z_]+/g, word)
    .replace(/\[(\d+)\]|\.(\d+)/g, (_, first, second) => ` ${Number(first ?? second) + 1}`)
    .replaceAll(".", ", ");
  const sentence = message.replace(param, () => label);
  return sentence[0].toUpperCase() + sentence.slice(1);
}
