// Why a turn did not finish, and what to do about it.

import { plain } from "../format.js";
import { note } from "../ui.js";
import { h } from "../view.js";

const AGAIN = "Send the task again.";
const GO_ON = "Send a message to let it go on.";
const OPERATOR = "Tell the server's operator.";

// By the error's reason, or else its code.
const FAILURES = {
  busy: ["The model's provider stayed busy.", "Try again in a few minutes, or choose another model."],
  server_error: ["The model's provider had a fault.", "Try again, or choose another model."],
  unreachable: ["The model's provider could not be reached.", "Try again. If it lasts, tell the server's operator."],
  quota_spent: ["The account with the model's provider has no credit left.", "Tell the server's operator, or choose another provider's model."],
  not_allowed: ["The model's provider refused the server's key.", "Ask the server's operator to check it, or choose another model."],
  not_found: ["The provider does not have this model.", "Choose another model."],
  redirected: ["The provider's address is wrong.", OPERATOR],
  silent: ["The model's provider stopped answering.", AGAIN],
  request_refused: ["The model's provider refused the request.", "Reword the task, or choose another model."],
  empty_reply: ["The model answered with nothing.", AGAIN],
  stopped: ["The model broke off its answer.", GO_ON],
  cut: ["The model's answer kept being cut off.", AGAIN],
  interrupted: ["This turn was cut off.", "Resume it, or send a new task."],
  provider_error: ["The model's provider gave no usable answer.", AGAIN],
  harness_error: ["The agent could not finish.", "Try again. If it fails in the same way, tell the server's operator."],
  fumehood_checkpoint_failed: ["The files could not be saved.", "Ask the agent to remove what is too large."],
  fumehood_repository_failed: ["The repository could not be set up.", "Check its address and branch, and start a new task."],
  fumehood_price_unknown: ["This model has no price, and a budget in money applies.", "Choose another model."],
  fumehood_queue_timeout: ["The task waited too long for room, and never started.", AGAIN],
  fumehood_queue_refused: ["The task could not start when its turn came.", "Check that its harness and model are still there."],
  fumehood_internal_error: ["The server ran into a fault.", "Try again. If it lasts, tell the server's operator."],
};

const STOPS = {
  timeout: ["The task reached its time limit.", GO_ON],
  max_steps: ["The task reached its limit of steps.", GO_ON],
  max_output_tokens: ["The answer reached its longest allowed length.", GO_ON],
  quota_exhausted: ["A budget is used up.", "Ask an admin, or wait until it starts anew."],
  content_filter: ["The provider's content filter stopped the answer.", "Reword the task."],
  context_window: ["The conversation no longer fits the model.", "Branch from this turn to go on with a shorter one."],
};

// Only the latest turn has a next step, and only for a reader who can take it.
export function endingNote({ status, error, incomplete_details: stop, metadata = {} }, advises) {
  const say = (tone, [cause, advice], detail) => note(tone, h("p", h("b", cause), advises && ` ${advice}`), detail && h("p.muted", plain(detail)));
  if (error) return say("error", FAILURES[error.detail?.reason] ?? FAILURES[error.code] ?? ["The task failed.", AGAIN], error.message);
  if (status === "cancelled") return note("", metadata.fumehood_key_revoked ? "The task was cancelled, because its sender's key ended." : "The task was cancelled.");
  if (!stop || stop.reason === "input_required") return null;
  return say("warning", STOPS[stop.reason] ?? ["The task stopped early.", GO_ON], metadata.fumehood_limit && `The limit is ${metadata.fumehood_limit}.`);
}

// What the turn went without, or did otherwise than asked.
export function remarks({ id, metadata = {} }) {
  const leftOut = metadata.fumehood_left_out?.filter((item) => item.response_id === id);
  return [
    metadata.fumehood_unavailable_mcp_servers?.map(({ name, reason }) => note("warning", plain(`The MCP server ${name} was unavailable: ${reason}`))),
    leftOut?.map(({ kind, reason }) => note("warning", plain(`Left out of the conversation (${kind}): ${reason}`))),
    metadata.fumehood_new_conversation && note("warning", "The agent's own record of the conversation could not be used. It was given the earlier tasks and answers as text."),
    metadata.fumehood_checkpoint_error && note("warning", plain(`This turn's files were not saved: ${metadata.fumehood_checkpoint_error}`)),
  ];
}
